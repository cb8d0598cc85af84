"""A fitted tree: plain arrays, with the nodes in depth-first order.

A node's left child is the next node, so a subtree is a contiguous run of nodes. Only leaves keep their weights and
values; `statistics.py` derives the inner nodes' weights and values.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from forestkit.model.trees.nodes import LEAF, tested_feature

# One non-zero value of a leaf that has several, such as a class's probability. A leaf's entries are consecutive.
LEAF_VALUE = np.dtype([("value", "f8"), ("column", "i4"), ("is_last", "i4")], align=True)

# A split on a category is a threshold on the position of the row's level in a category order. An order is the slice
# `category_positions[start : start + size]`, sorted by code. A level without a position counts as missing.
CATEGORY_ORDER = np.dtype([("start", "i8"), ("size", "i4"), ("feature", "i4")], align=True)
CATEGORY_POSITION = np.dtype([("code", "i4"), ("position", "f4")], align=True)

# A training row in a leaf: its weight, and the rank of its target among the distinct targets.
LEAF_SAMPLE = np.dtype([("weight", "f8"), ("rank", "i4")])

NO_SAMPLES = np.empty(0, LEAF_SAMPLE)
NO_STARTS = np.empty(0, np.int32)
NO_ENTRIES = np.empty(0, LEAF_VALUE)
NO_ORDERS = np.empty(0, CATEGORY_ORDER)
NO_POSITIONS = np.empty(0, CATEGORY_POSITION)


def copy_records(records: np.ndarray) -> np.ndarray:
    """NumPy copies bytes much faster than records."""
    return records.view(np.uint8).copy().view(records.dtype)


class TreeMeta(NamedTuple):
    """What the trees of one fit have in common."""

    n_features: int
    n_values: int  # Values in a leaf. Two classes need only one: the probability of the second.
    weight_unit: float  # A stored weight times this is in the units of `sample_weight`.
    loss_unit: float  # A stored loss times this, divided by the node's stored weight, is the node's impurity.


class Tree(NamedTuple):
    meta: TreeMeta
    nodes: np.ndarray  # NODE records.
    losses: np.ndarray  # By node: a split's gain, or a leaf's own loss. A node's loss is the sum over its subtree.
    # By node, for printing: a threshold t can move by |t| / 2^precision and still divide the training rows alike.
    precisions: np.ndarray
    leaf_weights: np.ndarray  # By leaf, from left to right.
    leaf_sizes: np.ndarray  # By leaf: the number of training rows, each counted once however often it was drawn.
    entries: np.ndarray = NO_ENTRIES  # LEAF_VALUE records. Pure leaves of the same class share one.
    category_orders: np.ndarray = NO_ORDERS  # CATEGORY_ORDER records. Order i is tested as feature `n_features + i`.
    category_positions: np.ndarray = NO_POSITIONS  # CATEGORY_POSITION records of all the orders.
    samples: np.ndarray = NO_SAMPLES  # LEAF_SAMPLE records, kept only with `store_targets`.
    sample_starts: np.ndarray = NO_STARTS  # Node i has `samples[sample_starts[i] : sample_starts[i + 1]]`.
    node_values: np.ndarray | None = None  # Kept only if an inner node's value is not the mean of its leaves'.

    @property
    def is_leaf(self) -> np.ndarray:
        return np.asarray(self.nodes["test"] == LEAF)

    @property
    def leaves(self) -> np.ndarray:
        """The indices of the leaves, which select from an array several times faster than `is_leaf` does."""
        return np.flatnonzero(self.is_leaf)

    @property
    def features(self) -> np.ndarray:
        """The column that each node tests, and -1 for leaves."""
        features = tested_feature(self.nodes["test"]).astype(np.intp)
        is_subset = features >= self.meta.n_features
        features[is_subset] = self.category_orders["feature"][features[is_subset] - self.meta.n_features]
        return features

    def category_order(self, index: int) -> tuple[int, np.ndarray]:
        """The column that a category order belongs to, and the order's CATEGORY_POSITION records."""
        start, size, column = self.category_orders[index].tolist()
        return column, self.category_positions[start : start + size]

    def leaf_values(self) -> sparse.csr_array:
        """A matrix with a row for each leaf, from left to right, and a column for each value."""
        stored = self.nodes["threshold"][self.leaves]
        if self.meta.n_values == 1:
            return sparse.csr_array(stored[:, None])
        firsts, lasts = stored.astype(np.intp), np.flatnonzero(self.entries["is_last"])
        sizes = lasts[np.searchsorted(lasts, firsts)] + 1 - firsts
        starts = np.concatenate([[0], np.cumsum(sizes)])
        entries = self.entries[np.arange(starts[-1]) + np.repeat(firsts - starts[:-1], sizes)]
        return sparse.csr_array((entries["value"], entries["column"], starts), (len(stored), self.meta.n_values))

    def scaled(self, factors: np.ndarray) -> Tree:
        """A copy of the tree with each of its leaves' values multiplied by that value's factor."""
        return self.map_leaves(lambda values: values * factors[self.entries["column"] if len(factors) > 1 else 0])

    def map_leaves(self, function: Callable[[np.ndarray], np.ndarray]) -> "Tree":
        """A copy of the tree with a function applied to the values that its leaves store."""
        if self.meta.n_values == 1:
            nodes = copy_records(self.nodes)
            nodes["threshold"][self.leaves] = function(nodes["threshold"][self.leaves])
            return self._replace(nodes=nodes, node_values=None)
        entries = copy_records(self.entries)
        entries["value"] = function(entries["value"])
        return self._replace(entries=entries, node_values=None)

    def with_leaf_values(self, values: sparse.csr_array) -> Tree:
        """A copy of the tree with these values in its leaves, in the form that `leaf_values` returns."""
        nodes = self.nodes.copy()
        if self.meta.n_values == 1:
            nodes["threshold"][self.leaves] = values.toarray()[:, 0]
            return self._replace(nodes=nodes)
        entries = np.zeros(values.nnz + 1, LEAF_VALUE)  # The extra entry serves leaves whose values are all zero.
        entries["value"][:-1] = values.data
        entries["column"][:-1] = values.indices
        entries["is_last"][values.indptr[1:] - 1] = entries["is_last"][-1] = 1
        nodes["threshold"][self.leaves] = np.where(np.diff(values.indptr), values.indptr[:-1], values.nnz)
        return self._replace(nodes=nodes, entries=entries)
