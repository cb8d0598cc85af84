"""Replacing each column's values by their ranks, which are all that growing a tree compares."""
