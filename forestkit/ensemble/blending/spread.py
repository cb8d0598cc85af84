"""A blend's intervals and quantiles. A small forest learns the size of its errors, and that is the local spread."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from forestkit.data.matrix.blocks import Matrix
from forestkit.data.matrix.parts import sample_rows
from forestkit.data.training import take_rows
from forestkit.ensemble.blending.forests import N_FIRST_TREES, Forest, filled
from forestkit.ensemble.blending.task import IN_BAG_SHARE, BlendTask
from forestkit.ensemble.out_of_bag.intervals import Calibration, make_calibration, warn_of_forecasts
from forestkit.model.losses import POWERS
from forestkit.model.model import Model
from forestkit.model.trees.tree_set import TreeSet
from forestkit.model.walking.predict import mean_values

_MIN_ROWS = 10  # In a leaf.
_MAX_ROWS = 10_000  # Of more rows, a sample is enough: this many, or one in _ROWS_PER_SAMPLED.
_ROWS_PER_SAMPLED = 20
_ROUNDING = 1e-12  # The smallest error, in the task's units.


class Spread(NamedTuple):
    """An error is measured against a `power` of the prediction, so that a small price gets a narrow interval."""

    tree_set: TreeSet  # Predicts the absolute size of such errors, in a unit of its own.
    calibration: Calibration  # Its errors are in the units of y, so the multiple that it gives converts the spread.
    power: float
    lowest: float  # 0 if no target was negative, and otherwise minus infinity.

    def around(self, model: Model, width: tuple[float, np.ndarray], matrix: Matrix, n_jobs: int | None) -> np.ndarray:
        """For each row, the prediction plus each of the width's multiples of the spread."""
        floor, multiples = width
        warn_of_forecasts(self.calibration, matrix, model.schema)
        predicted = model.values(matrix, n_jobs)
        spreads = (mean_values(self.tree_set, matrix, n_jobs) + floor) * np.abs(predicted) ** self.power
        return np.maximum(predicted + multiples * spreads, self.lowest)


def fit_spread(task: BlendTask, predicted: np.ndarray, noisier: np.ndarray) -> Spread:
    """For one numeric output. The arrays are the blend's held-out predictions in the task's units, as in `Member`."""
    power = POWERS.get(task.loss.name, 0) / 2
    # An exact target may be missed by this much, and a new row on either side.
    rounding = (_ROUNDING + 4 * np.abs(np.spacing(task.centre)) / task.unit) * np.resize([-1, 1], predicted.shape)
    errors, noisier_errors = (
        np.where(np.abs(task.targets - own) > np.abs(rounding), task.targets - own, rounding) / np.abs(own) ** power
        for own in (predicted, noisier)
    )
    rows = sample_rows(len(errors), max(_MAX_ROWS, len(errors) // _ROWS_PER_SAMPLED))
    data = take_rows(replace(task.data, y=np.abs(errors)), rows, task.params.n_jobs)
    forest = Forest(task, data, "spread", "best", None, max_samples=0.5, min_samples_leaf=_MIN_ROWS, monotonic_cst=None)
    trees, out_of_bag = forest.grow(N_FIRST_TREES)
    spreads = filled(out_of_bag.mean_values(trees), task.weights @ np.abs(errors))
    whole, halved = both = np.full((2, 2, len(errors)), np.nan)
    both[:, :, rows] = [
        np.hstack([own[rows] * task.unit ** (1 - power), spreads]).T for own in (errors, noisier_errors)
    ]
    lowest = 0.0 if task.is_never_negative else -np.inf
    return Spread(TreeSet(trees), make_calibration(whole, halved, IN_BAG_SHARE, task.data), power, lowest)
