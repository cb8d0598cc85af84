"""Each row's mean over the trees that have been added for it so far."""

from typing import Any, NamedTuple, Self

import numpy as np

from forestkit.compiled.buffers import Floats, Longs, Records, as_buffers, offset
from forestkit.compiled.jit import generic, helper, kernel
from forestkit.compiled.vectors import LANES, load, store
from forestkit.model.trees.tree_set import add_leaf_values
from forestkit.threads import map_on_threads, threads_worth

IN_BAG = -1  # In a table of leaves: the row is not to be counted in this tree.
ROWS_PER_TASK = 1024  # Fixed, so that sums over the tasks do not depend on the number of threads.
CELLS_PER_THREAD = 1 << 16  # In a table of leaves. Less work takes less time than waking a thread.


@generic
def add_leaf(trees: Any, tree: int, leaf: int, n_values: int, totals: Floats) -> None:
    """Add the values of one leaf to `totals`. `trees` is a `StoredValues`, a `DenseValues` or a `Pieces`."""
    raise NotImplementedError


class StoredValues(NamedTuple):
    """The values that the trees' leaves hold."""

    handles: Records

    def add_leaf(self, tree: int, leaf: int, n_values: int, totals: Floats) -> None:
        add_leaf_values(totals, n_values, self.handles[tree], leaf)


class DenseValues(NamedTuple):
    values: Floats  # (n_nodes, n_values), for the nodes of all the trees.
    first_nodes: Longs  # By tree.

    def add_leaf(self, tree: int, leaf: int, n_values: int, totals: Floats) -> None:
        values = offset(self.values, (self.first_nodes[tree] + leaf) * n_values)
        column = 0
        while column + LANES <= n_values:  # LLVM's own vector loop is too wide for a few dozen classes.
            store(totals, column, load(totals, column) + load(values, column))
            column += LANES
        for rest in range(n_values & (LANES - 1)):
            totals[column + rest] += values[column + rest]


class Accumulator(NamedTuple):
    """Running sums of leaf values. Every out-of-bag prediction, curve and choice of shrinkage is made with one."""

    totals: Floats  # (n_rows, n_values)
    n_trees: Floats  # By row.
    n_rows: int
    n_values: int

    @classmethod
    def zeros(cls, n_rows: int, n_values: int) -> Self:
        return cls(np.zeros((n_rows, n_values)), np.zeros(n_rows), n_rows, n_values)

    def add(self, trees: Any, leaves: np.ndarray, n_threads: int = 1) -> None:
        """Add some trees. `leaves` has the shape (n_trees, n_rows), and holds each row's leaf or IN_BAG."""
        n_tasks = -(-self.n_rows // ROWS_PER_TASK)
        n_threads = threads_worth(n_threads, leaves.size, CELLS_PER_THREAD)
        n_rows = ROWS_PER_TASK * -(-n_tasks // n_threads)  # One call for each thread.

        def add_rows(first: int) -> None:
            stop = min(first + n_rows, self.n_rows)
            _add_trees(self, trees, leaves, len(leaves), first, stop, np.empty(ROWS_PER_TASK, np.int64))

        map_on_threads(add_rows, range(0, self.n_rows, n_rows), n_threads)

    def finish(self) -> np.ndarray:
        """The means, which take the memory of the totals. A row without trees gets NaN."""
        return np.divide(self.totals, np.where(self.n_trees > 0, self.n_trees, np.nan)[:, None], out=self.totals)


@helper
def add_tree(sums: Accumulator, trees: Any, tree: int, leaves: Longs, first: int, rows: Longs) -> int:
    """Add one tree, whose row of the table of leaves is `leaves`, for one task's rows.

    The rows that count are written to `rows`, and their number is returned. Listing them first takes no branch.
    """
    n = 0
    for row in range(first, min(first + ROWS_PER_TASK, sums.n_rows)):
        rows[n] = row
        n += leaves[row] != IN_BAG
    for i in range(n):
        add_leaf(trees, tree, leaves[rows[i]], sums.n_values, offset(sums.totals, rows[i] * sums.n_values))
        sums.n_trees[rows[i]] += 1
    return n


@kernel
def _add_trees(sums: Accumulator, trees: Any, leaves: Longs, n_trees: int, first: int, stop: int, rows: Longs) -> None:
    sums, trees, leaves, rows = as_buffers((sums, trees, leaves, rows))
    for tree in range(n_trees):
        for start in range(first, stop, ROWS_PER_TASK):
            add_tree(sums, trees, tree, offset(leaves, tree * sums.n_rows), start, rows)
