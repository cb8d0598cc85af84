"""A full tree, a pruned tree and a forest on the Wisconsin breast cancer table, which comes with scikit-learn."""

from sklearn.datasets import load_breast_cancer

from forestkit import compare

X, y = load_breast_cancer(return_X_y=True)
print(compare(X, y, verbose=1))
