"""The loss by which trees and forests are tuned: squared error, which on class probabilities is the Brier score.

The deviances are for blends.
"""

from typing import NamedTuple

import numpy as np

from forestkit.compiled.buffers import Floats, Records, as_buffers, offset
from forestkit.compiled.jit import as_int, helper, kernel
from forestkit.data.targets.outputs import Outputs
from forestkit.model.trees.tree_set import add_leaf_values, nodes_of

POWERS = {"poisson": 1.0, "tweedie": 1.5, "gamma": 2.0}  # By deviance: the variance grows with this power of the mean.
LOSS_TITLES = {
    "squared_error": "squared error",
    "absolute_error": "absolute error",
    "poisson": "Poisson deviance",
    "tweedie": "Tweedie deviance",
    "gamma": "gamma deviance",
}

_MIN_EXPONENT = -1000  # The reciprocal of a smaller unit would overflow.
# Up to MAX_WILD targets are wild, if they are _WILD_FACTOR times as far from the median as all the others.
MAX_WILD = 3
_WILD_FACTOR = 3
_MIN_ROWS_TO_TAME = 30  # Fewer do not show what is usual.


class LossTargets(NamedTuple):
    """The targets that predictions are scored against.

    Losses are in units of `unit` squared, so that they stay in the range of a float.
    """

    # (n_rows, n_outputs): targets divided by `unit` or, if there is a value per class, the true class's value column.
    y: Floats
    weights: Floats  # By row.
    n_outputs: int
    n_values: int  # Values in a prediction: one per output or, with over two classes, one per class.
    unit: float  # `unit_of(y)` for regression, and 1 for classification.
    max_error: float = np.inf  # A larger error counts as this one.

    def tamed(self) -> LossTargets:
        """For making a choice: the same loss, unless a wild target would decide it alone. See `usual_range`."""
        low, high = usual_range(self.y)
        has_wild = self.n_values == self.n_outputs and np.isfinite([low, high]).any()
        return self._replace(max_error=float(np.ptp(self.y.clip(low, high), axis=0).max())) if has_wild else self

    def take(self, rows: np.ndarray | slice) -> LossTargets:
        return self._replace(y=self.y[rows], weights=self.weights[rows])

    def in_users_units(self, loss: np.ndarray) -> np.ndarray:
        return loss * self.unit * self.unit

    def row_losses(self, values: np.ndarray) -> np.ndarray:
        """Each row's unweighted loss, for predictions of shape (n_rows, n_values)."""
        losses = np.empty(len(values))
        _find_losses(self, np.ascontiguousarray(values), len(values), losses)
        return losses

    def mean_loss(self, values: np.ndarray) -> float:
        """The weighted mean loss over the rows whose values are not NaN."""
        losses = self.row_losses(values)
        known = ~np.isnan(losses)
        return float(np.average(losses[known], weights=self.weights[known])) if known.any() else np.nan


def deviances(y: np.ndarray, means: np.ndarray, power: float) -> np.ndarray:
    """Each row's Tweedie deviance, for one of POWERS."""
    if power == POWERS["tweedie"]:
        return 4 * np.square(np.sqrt(y) - np.sqrt(means)) / np.sqrt(means)
    ratios = y / means  # In their terms, little cancels where y is nearly its mean.
    logs = np.log(np.where(y > 0, ratios, 1))
    halves = means * (ratios * logs - (ratios - 1)) if power == POWERS["poisson"] else ratios - 1 - logs
    return np.maximum(2 * halves, 0)


def unit_of(y: np.ndarray) -> float:
    """A power of two near the largest |y|. Dividing by it is exact, and keeps y's squares in the range of a float."""
    exponent = int(np.frexp(np.abs(y).max())[1])
    return 2.0 ** (max(exponent, _MIN_EXPONENT) - 1)


def usual_range(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each column of y, the bounds beyond which a target is wild, as a mistyped one is. Infinite if none is."""
    median = np.quantile(y, 0.5, axis=0, method="lower")
    distances = np.abs(y - median)
    # Among a few claims and many zeros, only the claims show what is usual. So fewer of them can be wild.
    n_wild = np.minimum(np.count_nonzero(distances, axis=0) * MAX_WILD // _MIN_ROWS_TO_TAME, MAX_WILD)
    ranks = len(y) - 1 - n_wild
    reach = _WILD_FACTOR * np.partition(distances, np.unique(ranks), axis=0)[ranks, np.arange(y.shape[1])]
    has_wild = (reach > 0) & (distances.max(axis=0) > reach) & (len(y) >= _MIN_ROWS_TO_TAME)
    reach = np.where(has_wild, reach, np.inf)
    return median - reach, median + reach


def make_loss_targets(y: np.ndarray, weights: np.ndarray | None, outputs: Outputs) -> LossTargets:
    unit = unit_of(y) if outputs.classes is None else 1.0
    targets = y / unit if outputs.n_values == outputs.n_outputs else y + outputs.class_starts[:-1]
    weights = np.ones(len(y)) if weights is None else np.array(weights)
    return LossTargets(np.ascontiguousarray(targets, np.float64), weights, outputs.n_outputs, outputs.n_values, unit)


def mean_and_error(sums: np.ndarray, weight: float, squared_weight: float) -> tuple[np.ndarray, np.ndarray]:
    """A weighted mean and its standard error.

    `sums` holds the weighted sums of the terms and of their squares. `weight` and `squared_weight` are the sums of the
    weights and of their squares.
    """
    means, squares = sums / weight
    n_effective = weight**2 / squared_weight  # Kish's effective sample size.
    return means, np.sqrt(np.maximum(squares - means**2, 0) / max(n_effective - 1, 1))


def loss_name(outputs: Outputs) -> str:
    return "squared error" if outputs.classes is None else "Brier score"


@helper
def _square(value: float) -> float:
    return value * value  # `** 2` would compile a general power.


@helper
def _squared_error(loss_targets: LossTargets, error: float) -> float:
    return _square(loss_targets.max_error if abs(error) > loss_targets.max_error else error)


@helper
def row_loss(loss_targets: LossTargets, row: int, totals: Floats, n_summed: float) -> float:
    """The loss of the prediction `totals / n_summed` for a row, averaged over the outputs.

    With two classes, only the second class's probability counts.
    """
    y = offset(loss_targets.y, row * loss_targets.n_outputs)
    scale = 1 / (n_summed * loss_targets.unit)
    loss = 0.0
    if loss_targets.n_values == loss_targets.n_outputs:
        for output in range(loss_targets.n_outputs):
            loss += _squared_error(loss_targets, totals[output] * scale - y[output])
    else:
        for column in range(loss_targets.n_values):
            loss += _square(totals[column] * scale)
        for output in range(loss_targets.n_outputs):
            loss += 1 - 2 * totals[as_int(y[output])] * scale
    return loss / loss_targets.n_outputs


@helper
def leaf_loss(loss_targets: LossTargets, row: int, handle: Records, leaf: int, zeros: Floats) -> float:
    """The loss of a leaf's values for a row. `zeros` is a buffer of `n_values` zeros, and is left as it was."""
    if loss_targets.n_values == 1:
        value = nodes_of(handle)[leaf].threshold * (1 / loss_targets.unit)
        return _squared_error(loss_targets, value - loss_targets.y[row])
    add_leaf_values(zeros, loss_targets.n_values, handle, leaf)
    loss = row_loss(loss_targets, row, zeros, 1.0)
    for column in range(loss_targets.n_values):
        zeros[column] = 0.0
    return loss


@kernel
def _find_losses(loss_targets: LossTargets, values: Floats, n_rows: int, losses: Floats) -> None:
    loss_targets, values, losses = as_buffers((loss_targets, values, losses))
    for row in range(n_rows):
        losses[row] = row_loss(loss_targets, row, offset(values, row * loss_targets.n_values), 1.0)
