"""Fitted trees as arrays, and all that needs only those: predicting, node statistics and pruning at an alpha."""
