"""The encoded table: a dense or sparse matrix of floats."""
