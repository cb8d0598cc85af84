"""Results that print as a table and can be plotted."""
