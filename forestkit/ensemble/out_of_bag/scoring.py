"""Scoring out-of-bag predictions, by scikit-learn's scorers or by the user's function."""

import inspect
import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer, get_scorer_names

from forestkit.data.targets.outputs import Outputs, accuracy
from forestkit.data.training import TrainingSet
from forestkit.ensemble.out_of_bag.rows import OutOfBag
from forestkit.ensemble.out_of_bag.shrinkage import shrunk_predictions
from forestkit.ensemble.prediction.voting import PiecewiseModel
from forestkit.model.model import Model
from forestkit.warning import warn

# The short names that `compare` takes, which users may try here too.
_SCORER_BY_METRIC = {
    "auc": "roc_auc",
    "brier": "neg_brier_score",
    "mae": "neg_mean_absolute_error",
    "rmse": "neg_root_mean_squared_error",
}


class OutOfBagScore(NamedTuple):
    score: float
    predictions: np.ndarray  # For each row of the user's table: numbers, or the probabilities of the classes.


class _PrecomputedPredictor(BaseEstimator):
    """Stands in for the forest before a scikit-learn scorer. The X that it is given holds the forest's values."""

    def __init__(self, outputs: Outputs) -> None:
        self.outputs = outputs

    def predict(self, values: np.ndarray) -> np.ndarray:
        return self.outputs.predictions(values)


class _PrecomputedRegressor(RegressorMixin, _PrecomputedPredictor):
    @property
    def predict_proba(self) -> Any:
        raise ValueError("This score needs probabilities, which a regressor has not. Use one such as 'r2'.")


class _PrecomputedClassifier(ClassifierMixin, _PrecomputedPredictor):
    @property
    def classes_(self) -> Any:
        return self.outputs.one_or_all(self.outputs.classes_by_output)

    def predict_proba(self, values: np.ndarray) -> Any:
        return self.outputs.one_or_all(self.outputs.probabilities(values))


def check_scorer_name(argument: str, scoring: Any) -> None:
    if isinstance(scoring, str) and scoring not in get_scorer_names():
        advice = f"Use {_SCORER_BY_METRIC[scoring]!r}." if scoring in _SCORER_BY_METRIC else "See get_scorer_names()."
        raise ValueError(f"{argument} is {scoring!r}, which is not a scorer of sklearn.metrics. {advice}")


def _as_scorer(scoring: Any) -> Any:
    """`scoring` as a scorer, which takes a model, X and y. A metric, which takes y and the predictions, is wrapped."""
    try:
        inspect.signature(scoring).bind(None, None)
    except TypeError:
        return scoring
    return lambda model, X, y, **_: scoring(y, model.predict(X))


def try_scorer(argument: str, scoring: Any, data: TrainingSet) -> None:
    """Score a plain prediction of a few rows, so that a scorer that does not suit y fails before any tree grows."""
    if not (isinstance(scoring, str) or getattr(scoring, "__module__", "").startswith("sklearn.")):
        return  # A user's own function is called for the score only.
    outputs = data.outputs
    if outputs.classes is None:
        rows = np.unique([0, len(data.y) // 2, *data.y.argmin(axis=0), *data.y.argmax(axis=0)])
    else:
        rows = np.unique(np.concatenate([np.unique(output, return_index=True)[1] for output in data.y.T]))
    y = data.y[rows]
    values = np.broadcast_to(y.mean(axis=0), y.shape) if outputs.classes is None else outputs.one_hot(y).toarray()
    try:
        with warnings.catch_warnings(action="ignore"):
            score_values(_as_scorer(scoring), values.astype(np.float64), replace(data, y=y, sample_weight=None))
    except (ValueError, TypeError, AttributeError) as error:
        raise ValueError(f"{argument}={scoring!r} cannot score this y. {_advice(outputs)} ({error})") from error


def _advice(outputs: Outputs) -> str:
    if outputs.classes is None:
        return "For numbers, use a scorer such as 'r2'."
    if not outputs.is_binary:
        return "For over two classes, use a scorer such as 'roc_auc_ovr' or 'f1_macro'."
    positive = outputs.classes[0].tolist()[-1]
    return f"If it needs a positive class, name that, as in make_scorer(f1_score, pos_label={positive!r})."


def score_values(scoring: Any, values: np.ndarray, data: TrainingSet) -> float:
    """The score of the rows whose values are not NaN, by a scorer or its name or, if True, by accuracy or R²."""
    is_scored = ~np.isnan(values[:, 0])
    outputs = data.outputs
    if not is_scored.any():
        return np.nan
    y = outputs.to_user_form(data.y[is_scored])
    values = values[is_scored]
    options = {}
    if data.sample_weight is not None:
        options["sample_weight"] = data.sample_weight[is_scored] / data.sample_weight.max()
    model = (_PrecomputedRegressor if outputs.classes is None else _PrecomputedClassifier)(outputs)
    if isinstance(scoring, str) or callable(scoring):
        return get_scorer(scoring)(model, values, y, **options)
    if outputs.classes is None:
        return model.score(values, y, **options)
    return accuracy(y, outputs.predictions(values), options.get("sample_weight"))


def out_of_bag_values(out_of_bag: OutOfBag, model: Model) -> np.ndarray:
    """What the model gives each training row from the trees that left it out, or NaN if none did."""
    if isinstance(model, PiecewiseModel):
        return next(shrunk_predictions(out_of_bag, model.tree_set.trees, [model.shrinkage]))
    return out_of_bag.mean_values(model.trees)


def by_table_row(values: np.ndarray, data: TrainingSet) -> np.ndarray:
    """Out-of-bag values for the rows of the user's table, with a warning if some row has none."""
    if n_unscored := np.count_nonzero(np.isnan(values[:, 0])):
        warn(
            f"{n_unscored} of {len(values)} rows were never out of bag. Their out-of-bag predictions are NaN and the "
            "score leaves them out. Use more trees."
        )
    by_given_row = np.full((data.n_table_rows, values.shape[1]), np.nan)
    by_given_row[data.table_rows] = values
    return by_given_row


def score_out_of_bag(oob_score: Any, values: np.ndarray, data: TrainingSet) -> OutOfBagScore:
    outputs = data.outputs
    by_given_row = by_table_row(values, data)
    score = score_values(_as_scorer(oob_score), values, data)
    if outputs.classes is None:
        return OutOfBagScore(score, outputs.predictions(by_given_row))
    return OutOfBagScore(score, as_decision_function(by_given_row, outputs))


def as_decision_function(values: np.ndarray, outputs: Outputs) -> np.ndarray:
    """Probabilities in the shape of scikit-learn's `oob_decision_function_`: rows by classes, and by any outputs."""
    probabilities = outputs.padded_probabilities(values).transpose(0, 2, 1)
    return probabilities[:, :, 0] if outputs.n_outputs == 1 else probabilities
