"""A fitted tree: plain arrays, with the nodes in depth-first order.

A node's left child is the next node, so a subtree is a contiguous stretch. Rows go left if their value is at most the
threshold. Only leaves keep statistics; `forestkit.model.statistics` derives those of the inner nodes.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

NODE = np.dtype(
    [
        # In a leaf: its value if the tree has one value for each leaf, or else the index of its first entry.
        ("threshold", "f8"),
        # Twice the feature, plus one if missing values go left. LEAF in a leaf.
        ("test", "i4"),
        # A leaf points to itself, so a walk may take too many steps without harm.
        ("right", "i4"),
    ],
    align=True,
)
LEAF = -2

# The non-zero values of a leaf. Leaves of a single class share their entry.
LEAF_VALUE = np.dtype([("value", "f8"), ("column", "i4"), ("is_last", "i4")], align=True)

# A split on a category tests the position of a row's level in an ordering, which is a stretch of placements sorted by
# code. Ordering i counts as feature `n_features + i`. A level that it does not place is missing.
CATEGORY_ORDER = np.dtype([("start", "i8"), ("size", "i4"), ("feature", "i4")], align=True)
CATEGORY_POSITION = np.dtype([("code", "i4"), ("position", "f4")], align=True)

# A row of the tree's sample: its weight, and the rank of its target. Each node's members are a stretch of them.
LEAF_SAMPLE = np.dtype([("weight", "f8"), ("rank", "i4")])

NO_SAMPLES = np.empty(0, LEAF_SAMPLE)
NO_STARTS = np.empty(0, np.int32)
NO_ENTRIES = np.empty(0, LEAF_VALUE)
NO_ORDERS = np.empty(0, CATEGORY_ORDER)
NO_POSITIONS = np.empty(0, CATEGORY_POSITION)


class TreeMeta(NamedTuple):
    """What the trees of one fit share."""

    n_features: int
    n_values: int  # In a leaf. Two classes need one: the share of the second.
    weight_unit: float  # Stored weights times this are the user's,
    loss_unit: float  # and stored losses times this, over the stored weight, are impurities.


class Tree(NamedTuple):
    meta: TreeMeta
    nodes: np.ndarray
    losses: np.ndarray  # What each split removes and each leaf keeps, so a node's loss is the sum over its subtree.
    precisions: np.ndarray  # A threshold t divides the training rows in the same way if it is off by t / 2^precision.
    leaf_weights: np.ndarray
    leaf_sizes: np.ndarray
    entries: np.ndarray = NO_ENTRIES
    category_orders: np.ndarray = NO_ORDERS
    category_positions: np.ndarray = NO_POSITIONS
    samples: np.ndarray = NO_SAMPLES  # Only for quantiles.
    sample_starts: np.ndarray = NO_STARTS  # By node, and then their number.
    node_values: np.ndarray | None = None  # Only if they are not the weighted means of the leaves'.

    @property
    def is_leaf(self) -> np.ndarray:
        return np.asarray(self.nodes["test"] == LEAF)

    @property
    def leaves(self) -> np.ndarray:
        """Their indices, which index an array several times faster than the mask does."""
        return np.flatnonzero(self.is_leaf)

    @property
    def features(self) -> np.ndarray:
        """The column that each node tests, and -1 for leaves."""
        features = (self.nodes["test"] >> 1).astype(np.intp)
        is_subset = features >= self.meta.n_features
        features[is_subset] = self.category_orders["feature"][features[is_subset] - self.meta.n_features]
        return features

    def leaf_values(self) -> sparse.csr_array:
        """Leaves, from left to right, by values."""
        stored = self.nodes["threshold"][self.leaves]
        if self.meta.n_values == 1:
            return sparse.csr_array(stored[:, None])
        firsts, lasts = stored.astype(np.intp), np.flatnonzero(self.entries["is_last"])
        sizes = lasts[np.searchsorted(lasts, firsts)] + 1 - firsts
        starts = np.concatenate([[0], np.cumsum(sizes)])
        entries = self.entries[np.arange(starts[-1]) + np.repeat(firsts - starts[:-1], sizes)]
        return sparse.csr_array((entries["value"], entries["column"], starts), (len(stored), self.meta.n_values))

    def with_leaf_values(self, values: sparse.csr_array) -> "Tree":
        nodes = self.nodes.copy()
        if self.meta.n_values == 1:
            nodes["threshold"][self.leaves] = values.toarray()[:, 0]
            return self._replace(nodes=nodes)
        entries = np.zeros(values.nnz + 1, LEAF_VALUE)  # The extra one serves the leaves whose values are all zero.
        entries["value"][:-1] = values.data
        entries["column"][:-1] = values.indices
        entries["is_last"][values.indptr[1:] - 1] = entries["is_last"][-1] = 1
        nodes["threshold"][self.leaves] = np.where(np.diff(values.indptr), values.indptr[:-1], values.nnz)
        return self._replace(nodes=nodes, entries=entries)
