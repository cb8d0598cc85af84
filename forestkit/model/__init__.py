"""Fitted trees as arrays, and what needs only the arrays: predicting, node statistics and pruning at an alpha."""
