"""The models of a comparison: the default ones, and fitting and scoring any one on a fold."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from forestkit import ensemble
from forestkit.comparison.inputs import Rows
from forestkit.comparison.scoring import Metric, classifier_scores, hand_costs
from forestkit.data.tables.opening import open_table
from forestkit.data.targets.outputs import Outputs
from forestkit.ensemble.blending.estimator import BlendedForest
from forestkit.ensemble.forest.estimator import Forest, forest_params
from forestkit.estimators.decision_tree import DecisionTree, DecisionTreeClassifier, DecisionTreeRegressor
from forestkit.estimators.model import ModelEstimator
from forestkit.estimators.stored import fitted_model
from forestkit.inspection.metrics import regression_scores
from forestkit.parameters import is_integer


def default_models(classifies: bool, seed: int, *, tunes_forest: bool = True, blends: bool = True) -> dict[str, Any]:
    tree = DecisionTreeClassifier if classifies else DecisionTreeRegressor
    forest = ensemble.RandomForestClassifier if classifies else ensemble.RandomForestRegressor
    blend = ensemble.BlendedForestClassifier if classifies else ensemble.BlendedForestRegressor
    return {
        "baseline": DummyClassifier() if classifies else DummyRegressor(),
        "tree": tree(),
        "pruned tree": tree(ccp_alpha="cv", random_state=seed),
        "forest": forest(shrinkage="oob" if tunes_forest else 0.0, random_state=seed),
    } | ({"blend": blend(random_state=seed)} if blends else {})


@contextmanager
def naming(name: str, step: str) -> Iterator[None]:
    """Put the model's name in the message of any error, which keeps its type."""
    try:
        yield
    except Exception as error:
        said = f"The model {name!r} failed in {step}"
        if len(error.args) == 1 and str(error) == error.args[0]:
            error.args = (f"{said}: {error}",)
        else:
            error.add_note(f"{said}.")
        raise


def _last_step(model: Any) -> Any:
    return model[-1] if isinstance(model, Pipeline) else model


def _prepare(model: Any, n_jobs: int | None, training: Rows) -> Any:
    """A copy to fit. A tree that prunes itself gets no more inner folds than these rows allow."""
    unset = [name for name, value in model.get_params().items() if name.split("__")[-1] == "n_jobs" and value is None]
    model = clone(model).set_params(**dict.fromkeys(unset, n_jobs))
    last = _last_step(model)
    if isinstance(last, DecisionTree) and isinstance(last.ccp_alpha, str) and is_integer(last.cv):
        last.cv = min(last.cv, len(training.y if training.groups is None else np.unique(training.groups)))
        if last.cv < 2:
            last.set_params(ccp_alpha=np.inf, cv=2)
    return model


def fit_copy(name: str, model: Any, training: Rows, outputs: Outputs, n_jobs: int | None) -> tuple[Any, float]:
    """A fitted copy of the model, and the seconds that the fit took."""
    with naming(name, "fitting"):
        model = _prepare(model, n_jobs, training)
        hand_costs(model, outputs, training.y)
        last, prefix = _last_step(model), f"{model.steps[-1][0]}__" if isinstance(model, Pipeline) else ""
        options = {}
        if training.weights is not None:
            if not has_fit_parameter(last, "sample_weight"):
                raise ValueError("It takes no sample_weight. Leave out the model or the weights.")
            options[f"{prefix}sample_weight"] = training.weights
        if training.groups is not None and (
            isinstance(last, ensemble.OOBSearch | BlendedForest)
            or (isinstance(last, DecisionTree) and is_integer(last.cv))
            or (isinstance(last, Forest) and forest_params(last).tunes_itself)
        ):
            options[f"{prefix}groups"] = training.groups
        X = training.X
        start = perf_counter()
        if isinstance(model, ModelEstimator | ensemble.OOBSearch) and type(model).__module__.startswith("forestkit."):
            X = open_table(X)._replace(text_formats=training.text_formats)
        elif isinstance(model, DummyClassifier | DummyRegressor):  # It ignores X, yet refuses labels of mixed types.
            X = np.empty((len(training.y), 0))
        model.fit(X, training.y, **options)
    return model, perf_counter() - start


def evaluate(name: str, model: Any, testing: Rows, outputs: Outputs, metric: Metric) -> dict[str, float]:
    """A fitted model's scores on the test rows, the seconds that it takes to predict them, and its leaves."""
    with naming(name, "predicting"):
        start = perf_counter()
        predicted = np.ravel(model.predict(testing.X))
        result = {"predict": perf_counter() - start, "leaves": _count_leaves(_last_step(model))}
        if outputs.classes is None:
            result |= regression_scores(testing.y, predicted, testing.weights)
        else:
            result |= classifier_scores(model, testing.X, testing.y, predicted, outputs, testing.weights)
    if metric.scorer is not None:
        with naming(name, f"being scored by {metric.name!r}"):
            result[metric.name] = metric.score(model, testing)
    return result


def _count_leaves(model: Any) -> float:
    if isinstance(model, DummyClassifier | DummyRegressor):
        return 1
    if isinstance(model, Forest | BlendedForest):  # A forest's `estimators_` would shrink every tree.
        return sum(len(tree.leaf_sizes) for tree in fitted_model(model).tree_set.trees)
    if hasattr(model, "get_n_leaves"):
        return model.get_n_leaves()
    if hasattr(model, "best_estimator_"):
        return _count_leaves(model.best_estimator_)
    return (
        sum(map(_count_leaves, model.estimators_)) if isinstance(getattr(model, "estimators_", None), list) else np.nan
    )
