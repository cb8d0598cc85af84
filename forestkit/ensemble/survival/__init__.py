"""Random survival forests (Ishwaran et al., 2008), grown as regression forests on log-rank scores."""
