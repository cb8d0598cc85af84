"""Drawing each tree's rows, and growing the trees in parallel."""
