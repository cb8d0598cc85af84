"""A naive CART, short enough to check by eye. It shares no code with forestkit."""

from itertools import combinations

import numpy as np
from scipy.special import xlogy


def shares(y, w):
    return np.array([w[y == label].sum() for label in np.unique(y)]) / w.sum()


IMPURITIES = {
    "gini": lambda y, w: 1 - (shares(y, w) ** 2).sum(),
    "entropy": lambda y, w: -(shares(y, w) * np.log2(shares(y, w))).sum(),
    "misclassification": lambda y, w: 1 - shares(y, w).max(),
    "squared_error": lambda y, w: np.average((y - np.average(y, weights=w)) ** 2, weights=w),
    "absolute_error": lambda y, w: (np.abs(y[:, None] - y) @ w).min() / w.sum(),
    "poisson": lambda y, w: np.average(xlogy(y, y / (np.average(y, weights=w) or 1)), weights=w),
}


def loss(criterion, y, w):
    """Weight times impurity, averaged over the outputs."""
    return w.sum() * np.mean([IMPURITIES[criterion](output, w) for output in y.reshape(len(y), -1).T])


def gain(criterion, y, w, left):
    return loss(criterion, y, w) - loss(criterion, y[left], w[left]) - loss(criterion, y[~left], w[~left])


def cuts(column):
    """Every way to cut a column, in the order that decides ties: with missing on the right, then on the left."""
    missing, values = np.isnan(column), np.unique(column[~np.isnan(column)])
    if not missing.any():
        return [column <= value for value in values[:-1]]
    return [column <= value for value in values] + [(column <= value) | missing for value in values[:-1]]


def subsets(column):
    levels = sorted(set(column))
    return [np.isin(column, chosen) for size in range(1, len(levels)) for chosen in combinations(levels, size)]


def best_split(criterion, X, y, w, min_rows=1, min_weight=0.0, ways=cuts):
    """The first split with the highest gain, as (gain, feature, rows that go left), or None if there is none."""
    splits = [
        (gain(criterion, y, w, left), feature, left)
        for feature in range(X.shape[1])
        for left in ways(X[:, feature])
        if all(side.sum() >= min_rows and w[side].sum() >= min_weight for side in (left, ~left))
        and (criterion != "poisson" or (y[left].sum(axis=0).all() and y[~left].sum(axis=0).all()))
    ]
    top = max((split[0] for split in splits), default=None)
    return next((split for split in splits if split[0] >= top - 1e-11 * w.sum()), None)


def subtrees(arrays, node=0):
    """The (leaves, total impurity) of every way to prune the tree below a node."""
    own = [(1, arrays.impurity[node] * arrays.weighted_n_node_samples[node] / arrays.weighted_n_node_samples[0])]
    if arrays.children_left[node] < 0:
        return own
    lefts, rights = subtrees(arrays, arrays.children_left[node]), subtrees(arrays, arrays.children_right[node])
    return own + [(left[0] + right[0], left[1] + right[1]) for left in lefts for right in rights]


def leaf_of(arrays, row):
    node = 0
    while arrays.children_left[node] >= 0:
        value = float(row[arrays.feature[node]])
        goes_left = arrays.missing_go_to_left[node] if np.isnan(value) else value <= arrays.threshold[node]
        node = arrays.children_left[node] if goes_left else arrays.children_right[node]
    return node
