"""Each row's mean over the trees that have been added for it so far."""

from typing import Any, NamedTuple

import numpy as np

from forestkit.compiled.buffers import Floats, Longs, Records, as_buffers, offset
from forestkit.compiled.jit import generic, kernel
from forestkit.compiled.vectors import LANES, load, store
from forestkit.model.tree_set import add_leaf_values


@generic
def add_leaf(tree: Any, leaf: int, n_values: int, totals: Floats) -> None:
    """Add the values of one leaf to `totals`. `tree` is a `StoredValues`, a `DenseValues` or a `Pieces`."""
    raise NotImplementedError


class StoredValues(NamedTuple):
    """The values that a tree's leaves hold."""

    handles: Records  # The tree's handle is the first.

    def add_leaf(self, leaf: int, n_values: int, totals: Floats) -> None:
        add_leaf_values(totals, n_values, self.handles[0], leaf)


class DenseValues(NamedTuple):
    values: Floats  # (n_nodes, n_values)

    def add_leaf(self, leaf: int, n_values: int, totals: Floats) -> None:
        values = offset(self.values, leaf * n_values)
        column = 0
        while column + LANES <= n_values:  # LLVM's own vector loop is too wide for a few dozen classes.
            store(totals, column, load(totals, column) + load(values, column))
            column += LANES
        for rest in range(n_values & (LANES - 1)):
            totals[column + rest] += values[column + rest]


class Accumulator:
    """Running sums of leaf values. Every out-of-bag prediction, curve and choice of shrinkage is made with one."""

    def __init__(self, n_rows: int, n_values: int) -> None:
        self.totals = np.zeros((n_rows, n_values))
        self.n_trees = np.zeros(n_rows)

    def add(self, tree: Any, rows: np.ndarray, leaves: np.ndarray) -> None:
        """Add one tree, in which these rows reach these leaves."""
        _accumulate(tree, rows, leaves, len(rows), self.totals.shape[1], self.totals, self.n_trees)

    def finish(self) -> np.ndarray:
        """The means, which take the memory of the totals. A row without trees gets NaN."""
        self.totals /= np.where(self.n_trees > 0, self.n_trees, np.nan)[:, None]
        return self.totals


@kernel
def _accumulate(
    tree: Any, rows: Longs, leaves: Longs, n_rows: int, n_values: int, totals: Floats, n_trees: Floats
) -> None:
    tree, rows, leaves, totals, n_trees = as_buffers((tree, rows, leaves, totals, n_trees))
    for i in range(n_rows):
        add_leaf(tree, leaves[i], n_values, offset(totals, rows[i] * n_values))
        n_trees[rows[i]] += 1
