"""A blend's prediction intervals. A small forest learns the size of its errors, and that is the local spread."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from forestkit.ensemble.blending.forests import ForestRecipe, filled, grow_forest
from forestkit.ensemble.blending.task import IN_BAG_SHARE, BlendTask
from forestkit.ensemble.out_of_bag.intervals import Calibration, make_calibration
from forestkit.model.tree_set import TreeSet

_RECIPE = ForestRecipe("spread", "best", None, max_samples=0.5, min_rows=10)
_N_TREES = 16


class Spread(NamedTuple):
    tree_set: TreeSet  # Predicts the absolute error, in the blend's standard units.
    calibration: Calibration


def fit_spread(task: BlendTask, held_out: np.ndarray, noisier: np.ndarray) -> Spread:
    """For one numeric output. The arrays are the blend's predictions for every row, as in `Member`."""
    errors = np.abs(held_out - task.targets)
    trees, out_of_bag = grow_forest(task, _RECIPE, replace(task.data, y=errors), _N_TREES)
    spreads = filled(out_of_bag.mean_values(trees), task.weights @ errors)
    whole, halved = (
        np.hstack([np.abs(values - task.targets) * task.unit, spreads]).T for values in (held_out, noisier)
    )
    return Spread(TreeSet(trees), make_calibration(whole, halved, IN_BAG_SHARE, task.data))
