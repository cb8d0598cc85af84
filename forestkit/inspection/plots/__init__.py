"""Pictures, for matplotlib and for Graphviz."""
