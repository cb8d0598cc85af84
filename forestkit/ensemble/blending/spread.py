"""A blend's prediction intervals. A small forest learns the size of its errors, and that is the local spread."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from forestkit.ensemble.blending.forests import ForestRecipe, filled, grow_forest
from forestkit.ensemble.blending.task import IN_BAG_SHARE, BlendTask
from forestkit.ensemble.out_of_bag.intervals import Calibration, make_calibration
from forestkit.model.trees.tree_set import TreeSet

_RECIPE = ForestRecipe("spread", "best", None, max_samples=0.5, min_rows=10)
_N_TREES = 16
_ROUNDING = 1e-12


class Spread(NamedTuple):
    tree_set: TreeSet  # Predicts the absolute error, in units of `BlendTask.unit`.
    calibration: Calibration  # Its errors are in the units of y, so the multiple that it gives converts the spread.


def fit_spread(task: BlendTask, held_out: np.ndarray, noisier: np.ndarray) -> Spread:
    """For one numeric output. The arrays are the blend's predictions for every row, as in `Member`."""
    rounding = (
        _ROUNDING + 4 * np.abs(np.spacing(task.centre)) / task.unit
    )  # An exact target may be missed by this much.
    either_side = rounding * np.resize([-1, 1], task.targets.shape)  # A new row may be rounded the other way.
    errors, noisier_errors = (
        np.where(np.abs(own) > rounding, own, either_side) for own in (task.targets - held_out, task.targets - noisier)
    )
    trees, out_of_bag = grow_forest(task, _RECIPE, replace(task.data, y=np.abs(errors)), _N_TREES)
    spreads = filled(out_of_bag.mean_values(trees), task.weights @ np.abs(errors))
    whole, halved = (np.hstack([own * task.unit, spreads]).T for own in (errors, noisier_errors))
    return Spread(TreeSet(trees), make_calibration(whole, halved, IN_BAG_SHARE, task.data))
