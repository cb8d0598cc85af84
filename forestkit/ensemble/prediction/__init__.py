"""What a forest predicts besides the plain mean of its trees: shrunk values, votes and quantiles."""
