"""How the out-of-bag loss falls as trees are added, and how many are enough."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from forestkit.compiled.buffers import Floats, Longs, Records, as_buffers, offset
from forestkit.compiled.jit import kernel
from forestkit.ensemble.out_of_bag.rows import OutOfBag
from forestkit.ensemble.prediction.accumulator import Accumulator, StoredValues
from forestkit.model.losses import LossTargets, leaf_loss, row_loss
from forestkit.model.tree import Tree

MIN_AUTO_TREES = 50
MAX_AUTO_TREES = 1000
_TOLERANCE = 0.01  # The fraction of the loss that more trees could still remove, at which the forest is large enough.
_STEP = 10  # The number of trees is rounded up to a multiple of this.
_NO_VARIANCE = 1e-24  # Trees that differ by less agree but for rounding, since targets are scaled to near 1.


class _RowLosses(NamedTuple):
    totals: Floats  # The accumulator's.
    n_trees: Floats  # The accumulator's.
    of_mean: Floats  # By row: the loss of the mean of its trees so far.
    of_trees: Floats  # By row: the sum of the losses of those trees, each by itself.
    zeros: Floats  # Workspace for one leaf's values.


class LossTracker:
    """Takes trees in order, and keeps the out-of-bag loss of the forest so far."""

    def __init__(self, targets: LossTargets) -> None:
        n_rows = len(targets.weights)
        self._targets = targets
        self._accumulator = Accumulator(n_rows, targets.n_values)
        self._losses = _RowLosses(
            totals=self._accumulator.totals,
            n_trees=self._accumulator.n_trees,
            of_mean=np.zeros(n_rows),
            of_trees=np.zeros(n_rows),
            zeros=np.zeros(targets.n_values),
        )
        self.curve: list[float] = []  # The loss after each tree, over the rows that have been out of bag so far.

    def add(self, out_of_bag: OutOfBag, trees: Sequence[Tree]) -> None:
        for tree_set, reached in out_of_bag.leaves(trees):
            for index, (rows, leaves) in enumerate(reached):
                handles = tree_set.handles[index:]
                self._accumulator.add(StoredValues(handles), rows, leaves)
                loss = _update_losses(handles, rows, leaves, len(rows), out_of_bag.n_rows, self._targets, self._losses)
                self.curve.append(loss)

    def trees_needed(self) -> int:
        """The number of trees t at which V / t is the tolerated part of the loss L + V / t.

        L is the loss of infinitely many trees, and V the variance between trees.
        """
        usable = self._losses.n_trees > 1
        if not usable.any():
            return len(self.curve)
        n_trees = self._losses.n_trees[usable]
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
def _update_losses(
    handles: Records, rows: Longs, leaves: Longs, n_added: int, n_rows: int, targets: LossTargets, losses: _RowLosses
) -> float:
    """Account for the tree that was just added for `rows`, and return the forest's mean loss."""
    handles, rows, leaves, targets, losses = as_buffers((handles, rows, leaves, targets, losses))
    for i in range(n_added):
        row = rows[i]
        losses.of_trees[row] += leaf_loss(targets, row, handles[0], leaves[i], losses.zeros)
        losses.of_mean[row] = row_loss(targets, row, offset(losses.totals, row * targets.n_values), losses.n_trees[row])
    loss = 0.0
    weight = 0.0
    for row in range(n_rows):
        loss += targets.weights[row] * losses.of_mean[row]
        weight += targets.weights[row] * (losses.n_trees[row] > 0)
    return loss / weight
