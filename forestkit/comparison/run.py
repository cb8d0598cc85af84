"""Cross-validating several models on the same folds."""

import contextlib
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.pipeline import Pipeline
from sklearn.utils import indexable
from sklearn.utils.validation import has_fit_parameter
from tqdm.auto import tqdm

from forestkit.comparison.result import Comparison
from forestkit.comparison.scoring import DEFAULT_METRIC, METRICS_BY_TASK, classifier_scores, hand_costs
from forestkit.comparison.task import CLASSIFICATION, REGRESSION, infer_task
from forestkit.data.tables.opening import in_memory, open_table, take_rows
from forestkit.data.tables.text_formats import TextFormat
from forestkit.data.targets.folds import Fold, make_folds
from forestkit.data.targets.outputs import Outputs
from forestkit.data.targets.reading import read_groups, read_y, warn_of_misaligned_rows
from forestkit.data.targets.weights import read_weights
from forestkit.data.training import ReadOptions, read_training_set
from forestkit.ensemble import OOBSearch, RandomForestClassifier, RandomForestRegressor
from forestkit.ensemble.blending.estimator import BlendedForest
from forestkit.ensemble.forest.estimator import Forest, forest_params
from forestkit.estimators.decision_tree import DecisionTree, DecisionTreeClassifier, DecisionTreeRegressor
from forestkit.estimators.model import ModelEstimator
from forestkit.estimators.stored import fitted_model
from forestkit.inspection.metrics import METRIC_TITLES, regression_scores
from forestkit.parameters import NONE, PARAMETERS, draw_seed, is_integer, one_of
from forestkit.threads import map_on_threads, thread_count, threads_worth

_CELLS_PER_FOLD = 4000  # The cells for each fold that runs at once. With fewer, threads only wait for the GIL.
_MAX_CELLS_AT_ONCE = 1 << 20  # On a larger table one fit can use all the threads, and several would take much memory.


class _Data(NamedTuple):
    """The arguments of `compare` that have an entry for each row, or the part of them that is in a fold."""

    X: Any
    y: np.ndarray
    weights: np.ndarray | None
    groups: np.ndarray | None
    duplicate_ids: np.ndarray | None = None  # As in `TrainingSet`: only for the rows that have weight.
    text_formats: dict[int, TextFormat | None] | None = None  # Learned on all rows: a fold's might be ambiguous.

    def take(self, rows: np.ndarray) -> _Data:
        weights, groups = (None if column is None else column[rows] for column in (self.weights, self.groups))
        return _Data(take_rows(self.X, rows), self.y[rows], weights, groups, None, self.text_formats)


def compare(
    X: Any,
    y: Any,
    models: Mapping[str, Any] | None = None,
    *,
    task: str | None = None,
    cv: Any = 5,
    scoring: Any = None,
    costs: Any = None,
    groups: Any = None,
    sample_weight: Any = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
    verbose: int = 0,
) -> Comparison:
    """Cross-validate a constant, a full tree, a pruned tree and a forest, and say which wins and how surely.

    The pruned tree chooses its size, and the forest its shrinkage, within each fold.

    Parameters
    ----------
    X, y : a table and one column of targets
    models : a dict of scikit-learn estimators by name, default=None
        In place of the four.
    task : 'classification' or 'regression', default=None
        None infers it from the models, or else from y. The result reports it.
    cv : an int, a scikit-learn splitter or a list of splits, default=5
        A number of folds is shuffled, and stratified for classes.
    scoring : default=None
        What ranks the models: 'accuracy', 'auc', 'brier', 'rmse', 'mae', 'r2', or a scikit-learn scorer or its name.
        None is the Brier score or RMSE or, with costs, 'cost'.
    costs : a dict of dicts or a square array, default=None
        costs[true][predicted], as classifiers take it. It is given to each forestkit model that has none, the constant
        is the cheapest one, and every model gets a mean cost.
    groups : a label for each row, default=None
        A group stays within one fold, also where the pruned tree chooses its size.
    sample_weight : a weight for each row, default=None
        For fitting and for scoring.
    n_jobs : int, default=None
        Given to each model whose own n_jobs is None. Models take turns, so that their times can be compared.
        On a small table the four default models run several folds at once, which share the threads.
    random_state : default=0
        Seeds the folds and the default models.
    verbose : int, default=0
        Show a progress bar.
    """
    shared = {"cv": cv, "costs": costs, "n_jobs": n_jobs, "random_state": random_state, "verbose": verbose}
    for name, value in shared.items():
        PARAMETERS[name].allowed.check(name, value)
    X = in_memory(X)
    warn_of_misaligned_rows(X, y=y, sample_weight=sample_weight, groups=groups)
    n_rows, n_columns = open_table(X).shape
    seed = draw_seed(random_state) % 2**32
    task = _choose_task(task or (None if costs is None or models else CLASSIFICATION), models, y, n_rows)
    if costs is not None and task != CLASSIFICATION:
        raise ValueError("costs are for classes, but the task is regression. Leave them out.")
    is_ranked_by_cost = costs is not None and (scoring is None or scoring == "cost")
    metric, scorer = ("cost", None) if is_ranked_by_cost else _choose_metric(scoring, task)
    data = _read(X, y, sample_weight, groups, task, n_rows)
    classifies = task == CLASSIFICATION
    outputs = Outputs(1, [np.unique(data.y)] if classifies else None).with_costs(costs)
    # A fault in X is better told by its row in the whole table than in a fold. Given models may accept what we do not.
    with contextlib.suppress(*(() if models is None else (TypeError, ValueError))):
        data = _with_duplicates_and_formats(data, classifies)
    folds = _folds_of(cv, data, classifies, seed)
    wave_size = _folds_at_once(n_rows * n_columns, n_jobs) if models is None else 1  # Others may not be thread-safe.
    if models is None:
        has_rows_out_of_bag = data.groups is None or all(np.ptp(data.groups[train]) > 0 for train, _ in folds)
        models = _default_models(classifies, has_rows_out_of_bag, seed)

    def evaluate_fold(n_threads: int | None, fold: Fold) -> dict[str, dict[str, float]]:
        training, testing = map(data.take, fold)
        by_model = {}
        for name, model in models.items():
            prepared = _prepare(model, n_threads, training)
            hand_costs(prepared, outputs, training.y)
            by_model[name] = _evaluate(name, prepared, training, testing, outputs, scorer, metric)
            bar.update()
        return by_model

    with (
        tqdm(total=len(folds) * len(models), unit="fit", disable=not verbose) as bar,
        warnings.catch_warnings(),
    ):
        # A fold's test rows often have new levels or a gap, and what concerns the whole table has been said.
        warnings.filterwarnings(
            "ignore",
            ".*(as missing|not seen at fit|missing in every|use a regressor|the separator|repeat an earlier)",
        )
        results = []
        for first in range(0, len(folds), wave_size):
            wave = folds[first : first + wave_size]
            n_threads = n_jobs if len(wave) == 1 else thread_count(n_jobs) // len(wave)
            results += map_on_threads(partial(evaluate_fold, n_threads), wave, len(wave))

    scores = {
        name: {key: np.array([result[name][key] for result in results]) for key in results[0][name]} for name in models
    }
    if all(np.isnan(by_metric[metric]).all() for by_metric in scores.values()):
        raise ValueError(f"No fold has a score for {metric!r}. Use fewer folds, or another scoring.")
    fit_time, predict_time, leaves = [
        {name: by_metric.pop(key) for name, by_metric in scores.items()} for key in ("fit", "predict", "leaves")
    ]
    test_ratio = float(np.mean([len(test) / len(train) for train, test in folds]))
    return Comparison(task, metric, scores, fit_time, predict_time, leaves, n_rows, test_ratio)


def _folds_at_once(n_cells: int, n_jobs: int | None) -> int:
    """On a small table, much of a fit cannot be shared among threads, so they take a fold each."""
    return threads_worth(thread_count(n_jobs), n_cells, _CELLS_PER_FOLD) if n_cells <= _MAX_CELLS_AT_ONCE else 1


def _choose_task(task: str | None, models: Mapping[str, Any] | None, y: Any, n_rows: int) -> str:
    (one_of(CLASSIFICATION, REGRESSION) | NONE).check("task", task)
    if models is None:
        return task or infer_task(y, n_rows)
    if not isinstance(models, Mapping) or not models:
        raise TypeError("models must be a dict of scikit-learn estimators by name.")
    tasks = {
        CLASSIFICATION if is_classifier(model) else REGRESSION if is_regressor(model) else task
        for model in models.values()
    }
    known = {name for name in (*tasks, task) if name is not None}
    if len(known) > 1:
        raise ValueError("models must be all classifiers or all regressors, and agree with task.")
    return known.pop() if known else infer_task(y, n_rows)


def _choose_metric(scoring: Any, task: str) -> tuple[str, Any]:
    """The name of the ranking metric, and its scorer unless it is built in."""
    if scoring is None or (isinstance(scoring, str) and scoring in METRICS_BY_TASK[task]):
        return scoring or DEFAULT_METRIC[task], None
    if callable(scoring):
        return "score", scoring
    if isinstance(scoring, str) and scoring in get_scorer_names() and scoring not in METRIC_TITLES:
        return scoring, get_scorer(scoring)
    raise ValueError(
        f"For {task}, scoring must be one of {METRICS_BY_TASK[task]} or a scikit-learn scorer, but it is {scoring!r}."
    )


def _read(X: Any, y: Any, sample_weight: Any, groups: Any, task: str, n_rows: int) -> _Data:
    codes, outputs = read_y(y, n_rows, task == CLASSIFICATION)
    targets = outputs.to_user_form(codes).reshape(n_rows, -1)
    if targets.shape[1] > 1:
        raise ValueError(f"compare takes one target, but y has {targets.shape[1]} columns. Compare on each in turn.")
    return _Data(indexable(X)[0], targets[:, 0], read_weights(sample_weight, n_rows), read_groups(groups, n_rows))


def _with_duplicates_and_formats(data: _Data, classifies: bool) -> _Data:
    whole = read_training_set(data.X, data.y, data.weights, ReadOptions("compare", classifies, None, None), data.groups)
    text_formats = {index: column.text_format for index, column in enumerate(whole.schema.columns)}
    return data._replace(duplicate_ids=whole.duplicate_ids, text_formats=text_formats)


def _folds_of(cv: Any, data: _Data, stratifies: bool, seed: int) -> list[Fold]:
    """The folds, as indices into all the rows. Rows of zero weight are in none."""
    has_weight = np.ones(len(data.y), bool) if data.weights is None else data.weights > 0
    rows = np.flatnonzero(has_weight)
    labels = np.unique(data.y[rows], return_inverse=True)[1] if stratifies else None
    folds = make_folds(
        cv,
        data.X,
        data.y,
        seed=seed,
        has_weight=has_weight,
        labels=labels,
        groups=data.groups,
        duplicate_ids=data.duplicate_ids,
    )
    return [(rows[train], rows[test]) for train, test in folds]


def _default_models(classifies: bool, tunes_forest: bool, seed: int) -> dict[str, Any]:
    tree = DecisionTreeClassifier if classifies else DecisionTreeRegressor
    forest = RandomForestClassifier if classifies else RandomForestRegressor
    return {
        "baseline": DummyClassifier() if classifies else DummyRegressor(),
        "tree": tree(),
        "pruned tree": tree(ccp_alpha="cv", random_state=seed),
        "forest": forest(shrinkage="oob" if tunes_forest else 0.0, random_state=seed),
    }


def _prepare(model: Any, n_jobs: int | None, training: _Data) -> Any:
    """A copy to fit. A tree that prunes itself gets no more inner folds than these rows allow."""
    unset = [name for name, value in model.get_params().items() if name.split("__")[-1] == "n_jobs" and value is None]
    model = clone(model).set_params(**dict.fromkeys(unset, n_jobs))
    last = model[-1] if isinstance(model, Pipeline) else model
    if isinstance(last, DecisionTree) and isinstance(last.ccp_alpha, str) and is_integer(last.cv):
        last.cv = min(last.cv, len(training.y if training.groups is None else np.unique(training.groups)))
        if last.cv < 2:
            last.set_params(ccp_alpha=np.inf, cv=2)
    return model


def _evaluate(
    name: str, model: Any, training: _Data, testing: _Data, outputs: Outputs, scorer: Any, metric: str
) -> dict[str, float]:
    """Fit the model on one fold, and return its scores, its times and its number of leaves."""
    last, prefix = (model[-1], f"{model.steps[-1][0]}__") if isinstance(model, Pipeline) else (model, "")
    weighted = training.weights is not None
    if weighted and not has_fit_parameter(last, "sample_weight"):
        raise ValueError(f"The model {name!r} takes no sample_weight. Leave out the model or the weights.")
    options = {f"{prefix}sample_weight": training.weights} if weighted else {}
    if training.groups is not None and (
        isinstance(last, OOBSearch | BlendedForest)
        or (isinstance(last, DecisionTree) and is_integer(last.cv))
        or (isinstance(last, Forest) and forest_params(last).tunes_itself)
    ):
        options[f"{prefix}groups"] = training.groups
    X = training.X
    start = time.perf_counter()
    if isinstance(model, ModelEstimator | OOBSearch) and type(model).__module__.startswith("forestkit."):
        X = open_table(X)._replace(text_formats=training.text_formats)
    elif isinstance(model, DummyClassifier | DummyRegressor):  # It ignores X, yet refuses labels of mixed types.
        X = np.empty((len(training.y), 0))
    with _noting(f"That was in fitting the model {name!r}. Most that are not forestkit's take only numbers."):
        model.fit(X, training.y, **options)
    fitted = time.perf_counter()
    predicted = np.ravel(model.predict(testing.X))
    result = {"fit": fitted - start, "predict": time.perf_counter() - fitted, "leaves": _count_leaves(last)}
    if outputs.classes is None:
        result |= regression_scores(testing.y, predicted, testing.weights)
    else:
        result |= classifier_scores(model, testing.X, testing.y, predicted, outputs, testing.weights)
    if scorer is not None:
        with _noting(f"That was in scoring the model {name!r}. 'auc' and 'brier' work with any classes in any fold."):
            result[metric] = scorer(
                model, testing.X, testing.y, **({"sample_weight": testing.weights} if weighted else {})
            )
    return result


@contextmanager
def _noting(note: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(note)
        raise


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
