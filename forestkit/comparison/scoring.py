"""The scores of any classifier on one fold, and handing it the costs by which it will be scored."""

from typing import Any

import numpy as np
from sklearn.dummy import DummyClassifier

from forestkit.comparison.task import CLASSIFICATION, REGRESSION
from forestkit.data.targets.costs import cheapest
from forestkit.data.targets.outputs import Outputs
from forestkit.estimators.supervised import Classifier
from forestkit.inspection.metrics import class_scores

# By task: the metrics that are always computed.
METRICS_BY_TASK = {CLASSIFICATION: ["accuracy", "auc", "brier"], REGRESSION: ["rmse", "mae", "r2"]}
DEFAULT_METRIC = {CLASSIFICATION: "brier", REGRESSION: "rmse"}  # By task: the metric that ranks the models.


def hand_costs(model: Any, outputs: Outputs, y: np.ndarray) -> None:
    """Give the costs to each of our classifiers in the model that has none. It will be fitted on the labels `y`."""
    if outputs.costs is None:
        return
    is_present = np.isin(outputs.classes_by_output[0], y)
    costs = outputs.costs[np.ix_(is_present, is_present)]
    for part in (model, *model.get_params().values()):
        if isinstance(part, Classifier) and part.costs is None and (costs != costs.diagonal()[:, None]).any():
            part.costs = costs


def classifier_scores(
    model: Any, X: Any, y: np.ndarray, predicted: np.ndarray, outputs: Outputs, weights: np.ndarray | None
) -> dict[str, float]:
    """A model without probabilities counts as sure of its predictions."""
    classes = outputs.classes_by_output[0]
    chosen = np.searchsorted(classes, predicted)
    probabilities = (chosen[:, None] == np.arange(len(classes))).astype(np.float64)
    known = np.searchsorted(classes, model.classes_)  # A fold's training rows may lack a class.
    ranking = None
    if hasattr(model, "predict_proba"):
        probabilities[:, known] = model.predict_proba(X)
    elif hasattr(model, "decision_function") and len(known) == len(classes):
        margins = model.decision_function(X)
        ranking = np.column_stack([-margins, margins]) if margins.ndim == 1 else margins
    if outputs.costs is not None and isinstance(model, DummyClassifier) and model.strategy == "prior":
        chosen = cheapest(probabilities, outputs.costs)  # The constant to beat is the cheapest one.
    return class_scores(np.searchsorted(classes, y), chosen, probabilities, outputs, weights, ranking)
