"""What `fit` takes beside X: y, weights, costs and folds."""
