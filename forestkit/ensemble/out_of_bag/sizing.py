"""How the out-of-bag loss falls as trees are added, and how many are enough."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from forestkit.compiled.buffers import Floats, Longs, Records, as_buffers, offset
from forestkit.compiled.jit import kernel
from forestkit.ensemble.out_of_bag.rows import OutOfBag
from forestkit.ensemble.prediction.accumulator import (
    CELLS_PER_THREAD,
    ROWS_PER_TASK,
    Accumulator,
    StoredValues,
    add_tree,
)
from forestkit.model.losses import LossTargets, leaf_loss, row_loss
from forestkit.model.trees.tree import Tree
from forestkit.model.trees.tree_set import TreeSet
from forestkit.threads import map_on_threads, threads_worth

MIN_AUTO_TREES = 50
MAX_AUTO_TREES = 1000
_TOLERANCE = 0.01  # The fraction of the loss that more trees could still remove, at which the forest is large enough.
_STEP = 10  # The number of trees is rounded up to a multiple of this.
_NO_VARIANCE = 1e-24  # Trees that differ by less agree but for rounding, since targets are scaled to near 1.


class _RowLosses(NamedTuple):
    of_mean: Floats  # By row: the loss of the mean of its trees so far.
    of_trees: Floats  # By row: the sum of the losses of those trees, each by itself.


class LossTracker:
    """Takes trees in order, and keeps the out-of-bag loss of the forest so far."""

    def __init__(self, targets: LossTargets) -> None:
        n_rows = len(targets.weights)
        self._targets = targets
        self._sums = Accumulator.zeros(n_rows, targets.n_values)
        self._losses = _RowLosses(of_mean=np.zeros(n_rows), of_trees=np.zeros(n_rows))
        self.curve: list[float] = []  # The loss after each tree, over the rows that have been out of bag so far.

    def add(self, out_of_bag: OutOfBag, trees: Sequence[Tree]) -> None:
        for tree_set, leaves in out_of_bag.leaves(trees):
            n_threads = threads_worth(out_of_bag.n_threads, leaves.size, CELLS_PER_THREAD)
            firsts = range(0, out_of_bag.n_rows, ROWS_PER_TASK)
            by_task = map_on_threads(partial(self._add_rows, tree_set, leaves), firsts, n_threads)
            losses, weights = np.sum(by_task, axis=0).T
            self.curve += np.divide(losses, weights, out=np.full(len(losses), np.nan), where=weights > 0).tolist()

    def _add_rows(self, tree_set: TreeSet, leaves: np.ndarray, first: int) -> np.ndarray:
        rows = np.empty(ROWS_PER_TASK, np.int64)
        by_tree = np.empty((len(leaves), 2))
        zeros = np.zeros(self._targets.n_values)
        _track(
            self._sums, self._losses, self._targets, tree_set.handles, leaves, len(leaves), first, rows, zeros, by_tree
        )
        return by_tree

    def trees_needed(self) -> int:
        """The number of trees t at which V / t is the tolerated part of the loss L + V / t.

        L is the loss of infinitely many trees, and V the variance between trees.
        """
        usable = self._sums.n_trees > 1
        if not usable.any():
            return len(self.curve)
        n_trees = self._sums.n_trees[usable]
        losses = self._losses.of_mean[usable]
        weights = self._targets.weights[usable]
        # Trees alone lose more than their mean does, by exactly their spread about it.
        variances = (self._losses.of_trees[usable] / n_trees - losses) * n_trees / (n_trees - 1)
        variance = np.average(variances, weights=weights)
        limit = np.average(losses - variances / n_trees, weights=weights)
        if variance <= _NO_VARIANCE:
            return len(self.curve)
        needed = variance * (1 - _TOLERANCE) / _TOLERANCE / max(limit, variance / MAX_AUTO_TREES)
        return min(_STEP * math.ceil(needed / _STEP), MAX_AUTO_TREES)


@kernel
def _track(
    sums: Accumulator,
    losses: _RowLosses,
    targets: LossTargets,
    handles: Records,
    leaves: Longs,
    n_trees: int,
    first: int,
    rows: Longs,
    zeros: Floats,
    by_tree: Floats,
) -> None:
    """Add the trees for one task's rows. After each, write the rows' weighted loss and their weight to `by_tree`."""
    sums, losses, targets, handles, leaves = as_buffers((sums, losses, targets, handles, leaves))
    rows, zeros, by_tree = as_buffers((rows, zeros, by_tree))
    for tree in range(n_trees):
        tree_leaves = offset(leaves, tree * sums.n_rows)
        for i in range(add_tree(sums, StoredValues(handles), tree, tree_leaves, first, rows)):
            row = rows[i]
            losses.of_trees[row] += leaf_loss(targets, row, handles[tree], tree_leaves[row], zeros)
            losses.of_mean[row] = row_loss(targets, row, offset(sums.totals, row * sums.n_values), sums.n_trees[row])
        loss = 0.0
        weight = 0.0
        for row in range(first, min(first + ROWS_PER_TASK, sums.n_rows)):
            loss += targets.weights[row] * losses.of_mean[row]
            weight += targets.weights[row] * (sums.n_trees[row] > 0)
        by_tree[2 * tree] = loss
        by_tree[2 * tree + 1] = weight
