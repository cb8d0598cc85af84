"""How the out-of-bag loss falls as trees are added, and how many are enough."""

import math
from typing import NamedTuple

import numpy as np

from forestkit.compiled.buffers import Floats, Longs, Records, as_buffers, offset
from forestkit.compiled.jit import as_int, kernel
from forestkit.ensemble.out_of_bag.rows import OutOfBag
from forestkit.model.losses import LossTargets, leaf_loss, row_loss
from forestkit.model.tree_set import TreeSet, add_leaf_values

MIN_AUTO_TREES = 50
MAX_AUTO_TREES = 1000
_TOLERANCE = 0.01
_STEP = 10


class _Rows(NamedTuple):
    totals: Floats
    n_trees: Floats
    losses: Floats  # Of the mean so far,
    single_losses: Floats  # and the sum of those of the trees alone.
    leaf_values: Floats


class LossTracker:
    def __init__(self, loss_targets: LossTargets) -> None:
        n_trees, losses, single_losses = np.zeros((3, len(loss_targets.weights)))
        totals = np.zeros((len(losses), loss_targets.n_values))
        leaf_values = np.zeros(loss_targets.n_values)
        self._loss_targets = loss_targets
        self._rows = _Rows(totals, n_trees, losses, single_losses, leaf_values)
        self.curve: list[float] = []  # After each tree, over the rows that have been out of bag so far.

    def add(self, out_of_bag: OutOfBag) -> None:
        for trees, by_tree in out_of_bag.leaves():
            tree_set = TreeSet(trees)
            for index, leaves in enumerate(by_tree):
                self.curve.append(
                    _add_tree(tree_set.handles, index, leaves, len(leaves), self._loss_targets, self._rows)
                )

    def trees_needed(self) -> int:
        """With t trees the loss is L + V / t, where V is the variance between trees. V / t must be under 1% of it."""
        usable = self._rows.n_trees > 1
        if not usable.any():
            return len(self.curve)
        n_trees = self._rows.n_trees[usable]
        losses = self._rows.losses[usable]
        weights = self._loss_targets.weights[usable]
        # Trees alone lose more than their mean does, by exactly their spread about it.
        variances = (self._rows.single_losses[usable] / n_trees - losses) * n_trees / (n_trees - 1)
        variance = np.average(variances, weights=weights)
        limit = np.average(losses - variances / n_trees, weights=weights)
        if variance <= 1e-24:  # The trees agree, up to rounding.
            return len(self.curve)
        needed = variance * (1 - _TOLERANCE) / _TOLERANCE / max(limit, variance / MAX_AUTO_TREES)
        return min(_STEP * math.ceil(needed / _STEP), MAX_AUTO_TREES)


@kernel
def _add_tree(handles: Records, tree: int, leaves: Longs, n_rows: int, loss_targets: LossTargets, rows: _Rows) -> float:
    handles, leaves, loss_targets, rows = as_buffers((handles, leaves, loss_targets, rows))
    loss = 0.0
    weight = 0.0
    for row in range(n_rows):
        if leaves[row] >= 0:
            totals = offset(rows.totals, row * loss_targets.n_values)
            rows.single_losses[row] += leaf_loss(
                loss_targets, row, handles[tree], as_int(leaves[row]), rows.leaf_values
            )
            add_leaf_values(totals, loss_targets.n_values, handles[tree], as_int(leaves[row]))
            rows.n_trees[row] += 1
            rows.losses[row] = row_loss(loss_targets, row, totals, rows.n_trees[row])
        loss += loss_targets.weights[row] * rows.losses[row]
        weight += loss_targets.weights[row] * (rows.n_trees[row] > 0)
    return loss / weight
