"""CART: growing one tree, and pruning it by cross-validation."""
