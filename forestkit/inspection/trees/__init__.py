"""One tree as nodes, arrays, text and rules."""
