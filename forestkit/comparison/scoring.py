"""The metric that ranks the models, the scores of any classifier, and handing it the costs."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.dummy import DummyClassifier
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.utils.metaestimators import available_if

from forestkit.comparison.inputs import Rows
from forestkit.comparison.task import CLASSIFICATION, REGRESSION
from forestkit.data.targets.costs import cheapest
from forestkit.data.targets.outputs import Outputs
from forestkit.estimators.supervised import Classifier
from forestkit.inspection.metrics import METRIC_TITLES, class_scores

# By task: the metrics that are always computed.
METRICS_BY_TASK = {CLASSIFICATION: ["accuracy", "auc", "brier"], REGRESSION: ["rmse", "mae", "r2"]}
DEFAULT_METRIC = {CLASSIFICATION: "brier", REGRESSION: "rmse"}  # By task: the metric that ranks the models.
# The names of scikit-learn's scorers that treat two classes differently.
_ONE_SIDED = {"average_precision", "f1", "jaccard", "precision", "recall"}
_ONE_SIDED |= {"positive_likelihood_ratio", "neg_negative_likelihood_ratio"}


class Metric(NamedTuple):
    name: str
    scorer: Any = None  # None for a metric that is always computed.
    positive: Any = None  # For a scorer's name and two classes: the rarer label.

    @property
    def note(self) -> str:
        is_told = self.positive is not None and self.name in _ONE_SIDED
        return f"{self.name} takes the rarer class, {self.positive!r}, as positive." if is_told else ""

    def score(self, model: Any, rows: Rows) -> float:
        y = rows.y
        if self.positive is not None:
            model, y = _OneAgainstRest(model, self.positive), (y == self.positive).astype(int)
            if self.name in _ONE_SIDED and not y.any():  # There is nothing to find.
                return np.nan
        return float(self.scorer(model, rows.X, y, **({} if rows.weights is None else {"sample_weight": rows.weights})))


class _OneAgainstRest(ClassifierMixin, BaseEstimator):
    """A fitted classifier, with the label 1 for one of its two classes and 0 for the other."""

    classes_ = np.arange(2)

    def __init__(self, model: Any, positive: Any) -> None:
        self.model = model
        self.positive = positive

    def predict(self, X: Any) -> np.ndarray:
        return (self.model.predict(X) == self.positive).astype(int)

    @available_if(lambda self: hasattr(self.model, "predict_proba"))
    def predict_proba(self, X: Any) -> np.ndarray:
        is_positive = self.model.classes_ == self.positive
        return self.model.predict_proba(X) @ np.column_stack([~is_positive, is_positive])

    @available_if(lambda self: hasattr(self.model, "decision_function"))
    def decision_function(self, X: Any) -> np.ndarray:
        return self.model.decision_function(X) * (1 if self.model.classes_[-1] == self.positive else -1)


def choose_metric(scoring: Any, task: str, outputs: Outputs) -> Metric:
    if outputs.costs is not None and (scoring is None or scoring == "cost"):
        return Metric("cost")
    if scoring is None or (isinstance(scoring, str) and scoring in METRICS_BY_TASK[task]):
        return Metric(scoring or DEFAULT_METRIC[task])
    if callable(scoring):
        return Metric("score", scoring)
    if isinstance(scoring, str) and scoring in get_scorer_names() and scoring not in METRIC_TITLES:
        positive = outputs.names[outputs.rarer_class] if outputs.n_classes == [2] else None
        if positive is None and scoring in _ONE_SIDED - {"average_precision"}:
            raise ValueError(f"scoring={scoring!r} needs two classes. For {task}, use one of {METRICS_BY_TASK[task]}.")
        return Metric(scoring, get_scorer(scoring), positive)
    raise ValueError(
        f"For {task}, scoring must be one of {METRICS_BY_TASK[task]} or a scikit-learn scorer, but it is {scoring!r}."
    )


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
