"""The scores that comparisons and reports give."""

import numpy as np
from sklearn import metrics

from forestkit.data.targets.outputs import Outputs
from forestkit.model.losses import LOSS_TITLES, POWERS, deviances, make_loss_targets

METRIC_TITLES = {
    "cost": "mean cost",
    "accuracy": "accuracy",
    "auc": "AUC",
    "brier": "Brier",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
}
DEVIANCE_TITLES = {f"{name}_deviance": LOSS_TITLES[name] for name in POWERS}
LOSSES = {"cost", "brier", "rmse", "mae"}  # Lower is better for these, and higher for all others.


def regression_scores(y: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None) -> dict[str, float]:
    return {
        "rmse": metrics.root_mean_squared_error(y, predicted, sample_weight=weights),
        "mae": metrics.mean_absolute_error(y, predicted, sample_weight=weights),
        "r2": metrics.r2_score(y, predicted, sample_weight=weights) if len(y) > 1 else np.nan,
    }


def deviance_score(loss: str, y: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> dict[str, float]:
    """The mean deviance, if the loss is one and it is defined for these rows."""
    if loss not in POWERS or y.min() < 0 or predicted.min() <= 0 or (loss == "gamma" and y.min() == 0):
        return {}
    return {f"{loss}_deviance": float(np.average(deviances(y, predicted, POWERS[loss]), weights=weights))}


def _area_under_curve(is_positive: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> float:
    """The chance that a positive row outranks a negative one. scikit-learn's checks take too long for many classes."""
    order = np.argsort(scores[is_positive])
    positives = scores[is_positive][order]
    weights = weights / weights.max()
    # `weight_below[i]` is the weight of the i lowest positive rows. A tie with a negative row counts half.
    weight_below = np.append(0, np.cumsum(weights[is_positive][order]))
    negatives = scores[~is_positive]
    beaten = (
        weight_below[positives.searchsorted(negatives)] + weight_below[positives.searchsorted(negatives, "right")]
    ) / 2
    return 1 - float(np.average(beaten, weights=weights[~is_positive]) / weight_below[-1])


def class_scores(
    y: np.ndarray,
    predicted: np.ndarray,
    probabilities: np.ndarray,
    outputs: Outputs,
    weights: np.ndarray | None,
    ranking: np.ndarray | None = None,
) -> dict[str, float]:
    """Any mean cost, accuracy, one-vs-rest AUC and the Brier score. `y` and `predicted` hold indices of classes.

    `ranking` takes the place of the probabilities in the AUC.
    """
    ranking = probabilities if ranking is None else ranking
    row_weights = np.ones(len(y)) if weights is None else weights
    present = np.unique(y[row_weights > 0])
    areas = [_area_under_curve(y == own, ranking[:, own], row_weights) for own in present if len(present) > 1]
    values = probabilities[:, 1:].sum(axis=1, keepdims=True) if outputs.is_binary else probabilities
    cost = {} if outputs.costs is None else {"cost": float(np.average(outputs.costs[y, predicted], weights=weights))}
    return cost | {
        "accuracy": float(np.average(predicted == y, weights=weights)),
        "auc": float(np.mean(areas)) if areas else np.nan,
        "brier": float(np.average(make_loss_targets(y[:, None], None, outputs).row_losses(values), weights=weights)),
    }
