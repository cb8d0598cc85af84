"""How the out-of-bag loss falls as trees are added, and how many are enough."""

import math
from typing import NamedTuple

import numpy as np

from forestkit.compiled.buffers import Floats, Longs, Records, as_buffers, onward
from forestkit.compiled.jit import as_int, kernel
from forestkit.ensemble.out_of_bag import OutOfBag
from forestkit.tree.grove import Grove, add_leaf_values
from forestkit.tree.losses import Truth, leaf_loss, row_loss

FEWEST_AUTO_TREES, MOST_AUTO_TREES = 50, 1000
_TOLERANCE = 0.01
_STEP = 10


class _Rows(NamedTuple):
    totals: Floats
    n_trees: Floats
    losses: Floats  # Of the mean so far,
    single_losses: Floats  # and the sum of those of the trees alone.
    leaf_values: Floats


class LossTracker:
    def __init__(self, truth: Truth) -> None:
        n_trees, losses, single_losses = np.zeros((3, len(truth.weights)))
        totals, leaf_values = np.zeros((len(losses), truth.n_values)), np.zeros(truth.n_values)
        self._truth, self._rows = truth, _Rows(totals, n_trees, losses, single_losses, leaf_values)
        self.curve: list[float] = []  # After each tree, over the rows that have been out of bag so far.

    def add(self, out_of_bag: OutOfBag) -> None:
        for trees, by_tree in out_of_bag.leaves():
            grove = Grove(trees)
            for index, leaves in enumerate(by_tree):
                self.curve.append(_add_tree(grove.handles, index, leaves, len(leaves), self._truth, self._rows))

    def trees_needed(self) -> int:
        """With t trees the loss is L + V / t, where V is the variance between trees. V / t must be under 1% of it."""
        usable = self._rows.n_trees > 1
        if not usable.any():
            return len(self.curve)
        n_trees, losses, weights = self._rows.n_trees[usable], self._rows.losses[usable], self._truth.weights[usable]
        # Trees alone lose more than their mean does, by exactly their spread about it.
        variances = (self._rows.single_losses[usable] / n_trees - losses) * n_trees / (n_trees - 1)
        variance, limit = (
            np.average(variances, weights=weights),
            np.average(losses - variances / n_trees, weights=weights),
        )
        if variance <= 1e-24:  # The trees agree, up to rounding.
            return len(self.curve)
        needed = variance * (1 - _TOLERANCE) / _TOLERANCE / max(limit, variance / MOST_AUTO_TREES)
        return min(_STEP * math.ceil(needed / _STEP), MOST_AUTO_TREES)


@kernel
def _add_tree(handles: Records, tree: int, leaves: Longs, n_rows: int, truth: Truth, rows: _Rows) -> float:
    handles, leaves, truth, rows = as_buffers((handles, leaves, truth, rows))
    loss, weight = 0.0, 0.0
    for row in range(n_rows):
        if leaves[row] >= 0:
            totals = onward(rows.totals, row * truth.n_values)
            rows.single_losses[row] += leaf_loss(truth, row, handles[tree], as_int(leaves[row]), rows.leaf_values)
            add_leaf_values(totals, truth.n_values, handles[tree], as_int(leaves[row]))
            rows.n_trees[row] += 1
            rows.losses[row] = row_loss(truth, row, totals, rows.n_trees[row])
        loss += truth.weights[row] * rows.losses[row]
        weight += truth.weights[row] * (rows.n_trees[row] > 0)
    return loss / weight
