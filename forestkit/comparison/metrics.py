"""The scores of one model on one fold."""

from typing import Any

import numpy as np
from sklearn import metrics

from forestkit.comparison.task import CLASSIFICATION, REGRESSION
from forestkit.data.outputs import Outputs
from forestkit.model.losses import make_loss_targets

METRIC_TITLES = {"accuracy": "accuracy", "auc": "AUC", "brier": "Brier", "rmse": "RMSE", "mae": "MAE", "r2": "R²"}
# By task: the metrics that are always computed.
METRICS_BY_TASK = {CLASSIFICATION: ["accuracy", "auc", "brier"], REGRESSION: ["rmse", "mae", "r2"]}
DEFAULT_METRIC = {CLASSIFICATION: "brier", REGRESSION: "rmse"}  # By task: the metric that ranks the models.
LOSSES = {"brier", "rmse", "mae"}  # Lower is better for these, and higher for all others.


def regression_scores(y: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None) -> dict[str, float]:
    return {
        "rmse": metrics.root_mean_squared_error(y, predicted, sample_weight=weights),
        "mae": metrics.mean_absolute_error(y, predicted, sample_weight=weights),
        "r2": metrics.r2_score(y, predicted, sample_weight=weights) if len(y) > 1 else np.nan,
    }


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


def _brier_score(y: np.ndarray, probabilities: np.ndarray, classes: np.ndarray, weights: np.ndarray | None) -> float:
    """The loss by which trees and forests tune themselves. `y` holds indices into `classes`."""
    outputs = Outputs(1, [classes])
    values = probabilities[:, 1:].sum(axis=1, keepdims=True) if outputs.is_binary else probabilities
    return float(np.average(make_loss_targets(y[:, None], None, outputs).row_losses(values), weights=weights))


def classification_scores(
    model: Any, X: Any, y: np.ndarray, predicted: np.ndarray, classes: np.ndarray, weights: np.ndarray | None
) -> dict[str, float]:
    """Accuracy, one-vs-rest AUC and Brier score. A model without probabilities counts as sure of its predictions."""
    y_one_hot = np.searchsorted(classes, y)[:, None] == np.arange(len(classes))
    probabilities = (np.searchsorted(classes, predicted)[:, None] == np.arange(len(classes))).astype(np.float64)
    known = np.searchsorted(classes, model.classes_)  # A fold's training rows may lack a class.
    if hasattr(model, "predict_proba"):
        probabilities[:, known] = model.predict_proba(X)
    ranking = probabilities
    if not hasattr(model, "predict_proba") and hasattr(model, "decision_function") and len(known) == len(classes):
        margins = model.decision_function(X)
        ranking = np.column_stack([-margins, margins]) if margins.ndim == 1 else margins
    present = y_one_hot if weights is None else y_one_hot[weights > 0]
    areas = [
        _area_under_curve(y_one_hot[:, column], ranking[:, column], np.ones(len(y)) if weights is None else weights)
        for column in np.flatnonzero(present.any(axis=0) & ~present.all(axis=0))
    ]
    return {
        "accuracy": float(np.average(predicted == y, weights=weights)),
        "auc": float(np.mean(areas)) if areas else np.nan,
        "brier": _brier_score(y_one_hot.argmax(axis=1), probabilities, classes, weights),
    }
