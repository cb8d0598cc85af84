"""Scoring predictions that are already made."""

import warnings
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer, get_scorer_names

from forestkit.data.outputs import Outputs, accuracy
from forestkit.data.training import TrainingSet

_SCORER_BY_METRIC = {
    "auc": "roc_auc",
    "brier": "neg_brier_score",
    "mae": "neg_mean_absolute_error",
    "rmse": "neg_root_mean_squared_error",
}


class _Echo(BaseEstimator):
    """Lets a scorer ask for the predictions: its X is the values."""

    def __init__(self, outputs: Outputs) -> None:
        self.outputs = outputs

    def predict(self, values: np.ndarray) -> np.ndarray:
        return self.outputs.predictions(values)


class _RegressorEcho(RegressorMixin, _Echo):
    @property
    def predict_proba(self) -> Any:
        raise ValueError("This score needs probabilities, which a regressor has not. Use one such as 'r2'.")


class _ClassifierEcho(ClassifierMixin, _Echo):
    @property
    def classes_(self) -> Any:
        return self.outputs.one_or_all(self.outputs.classes or [])

    def predict_proba(self, values: np.ndarray) -> Any:
        return self.outputs.one_or_all(self.outputs.probabilities(values))


def check_scorer_name(argument: str, scoring: Any) -> None:
    if isinstance(scoring, str) and scoring not in get_scorer_names():
        advice = f"Use {_SCORER_BY_METRIC[scoring]!r}." if scoring in _SCORER_BY_METRIC else "See get_scorer_names()."
        raise ValueError(f"{argument} is {scoring!r}, which is not a scorer of sklearn.metrics. {advice}")


def score_values(scoring: Any, values: np.ndarray, data: TrainingSet) -> float:
    """By a scorer or its name or, if True, by accuracy or R². Rows count by their sample weights, and NaN rows not."""
    is_scored, outputs = ~np.isnan(values[:, 0]), data.outputs
    if not is_scored.any():
        return np.nan
    y, values, options = outputs.as_given(data.y[is_scored]), values[is_scored], {}
    if data.sample_weight is not None:
        options["sample_weight"] = data.sample_weight[is_scored] / data.sample_weight.max()
    echo = (_RegressorEcho if outputs.classes is None else _ClassifierEcho)(outputs)
    if isinstance(scoring, str) or callable(scoring):
        try:
            return get_scorer(scoring)(echo, values, y, **options)
        except ValueError as error:
            if outputs.classes is not None and not outputs.is_binary:
                error.add_note("y has over two classes, which need a scorer such as 'roc_auc_ovr' or 'f1_macro'.")
            raise
    if outputs.classes is None:
        return echo.score(values, y, **options)
    return accuracy(y, outputs.predictions(values), options.get("sample_weight"))


def out_of_bag_attributes(oob_score: Any, values: np.ndarray, data: TrainingSet) -> dict[str, Any]:
    if n_unscored := np.count_nonzero(np.isnan(values[:, 0])):
        warnings.warn(
            f"{n_unscored} of {len(values)} rows were never out of bag. Their out-of-bag predictions are NaN and the "
            "score leaves them out. Use more trees.",
            stacklevel=4,
        )
    scoring = (lambda echo, X, y, **_: oob_score(y, echo.predict(X))) if callable(oob_score) else oob_score
    outputs, by_given_row = data.outputs, np.full((data.n_given, values.shape[1]), np.nan)
    by_given_row[slice(None) if data.rows is None else data.rows] = values
    attributes: dict[str, Any] = {"oob_score_": score_values(scoring, values, data)}
    if outputs.classes is None:
        return attributes | {"oob_prediction_": outputs.predictions(by_given_row)}
    shares = outputs.padded_probabilities(by_given_row).transpose(0, 2, 1)
    return attributes | {"oob_decision_function_": shares[:, :, 0] if outputs.n_outputs == 1 else shares}
