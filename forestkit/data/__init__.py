"""From the arguments of `fit` and `predict` to the arrays that kernels read. X goes one way, through four stages:

1. `tables/` reads the cells of an array, a frame, a sparse matrix or records.
2. `columns/` learns a `Schema` from them at fit, and encodes any table by it. `extraction/` adds the features
   that the `extractors/` take from dates and text.
3. The result is a matrix of floats, which `matrix/` hands to kernels. Predicting needs no more.
4. `ranks/` ranks the matrix, once `duplicates.py` has found copied rows and `columns/pooling.py` has pooled levels.

`targets/` reads y, weights and groups. Start at `read_training_set` in `training.py`, or at `Schema.encode`.
"""
