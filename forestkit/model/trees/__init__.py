"""Fitted trees as arrays, and what needs only the arrays: node statistics, pruning and grafting."""
