"""Cross-validating several models on the same folds."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from sklearn.base import clone, is_classifier, is_regressor

from forestkit.comparison.inputs import Rows, folds_of, is_label, named_column, read_rows, read_times
from forestkit.comparison.leaks import find_leaks
from forestkit.comparison.models import default_models, evaluate, fit_copy
from forestkit.comparison.result import Comparison, corrected_interval
from forestkit.comparison.scoring import Metric, choose_metric
from forestkit.comparison.task import CLASSIFICATION, REGRESSION, infer_task
from forestkit.comparison.tree_sizes import TreeSizes, losses_by_size, make_tree_sizes
from forestkit.data.columns.column import list_some
from forestkit.data.tables.cells import DATES
from forestkit.data.tables.opening import in_memory, open_table
from forestkit.data.targets.folds import Fold
from forestkit.data.targets.outputs import Outputs
from forestkit.data.targets.reading import warn_of_misaligned_rows
from forestkit.data.training import ReadOptions, read_training_set
from forestkit.estimators.stored import fitted_model
from forestkit.parameters import BOOLEAN, NONE, PARAMETERS, draw_seed, is_integer, one_of
from forestkit.progress import progress
from forestkit.threads import map_on_threads, thread_count, threads_worth
from forestkit.warning import warn

_CELLS_PER_FOLD = 4000  # The cells for each fold that runs at once. With fewer, threads only wait for the GIL.
_MAX_CELLS_AT_ONCE = 1 << 20  # On a larger table one fit can use all the threads, and several would take much memory.
_MAX_LEAKS_LISTED = 5
# A fold's test rows often have new levels or a gap, and what concerns the whole table has been said.
_SAID_ALREADY = ".*(as missing|not seen at fit|missing in every|use a regressor|the separator|repeat an earlier)"


class _Survey(NamedTuple):
    """What a read of the whole table shows."""

    text_formats: Any = None
    duplicate_ids: np.ndarray | None = None
    leaks: tuple[str, ...] = ()
    dates: tuple[str, ...] = ()


class _FoldResult(NamedTuple):
    by_model: dict[str, dict[str, float]]  # The scores, and "fit", "predict" and "leaves".
    losses_by_size: list[float]  # Empty if the models were given.


def compare(
    X: Any,
    y: Any,
    models: Mapping[str, Any] | Literal["all"] | None = None,
    *,
    task: str | None = None,
    cv: Any = 5,
    scoring: Any = None,
    costs: Any = None,
    groups: Any = None,
    time: Any = None,
    sample_weight: Any = None,
    refit: bool = False,
    n_jobs: int | None = None,
    random_state: Any = 0,
    verbose: int = 0,
) -> Comparison:
    """Cross-validate a constant, a full tree, a pruned tree and a forest, and say which wins and how surely.

    The pruned tree chooses its size, and the forest its shrinkage, within each fold. The result also says how large
    a tree must be, and a warning names any column that by itself predicts y almost perfectly.

    Parameters
    ----------
    X : a table
    y : the name of one of its columns, or a column of targets
    models : 'all' or a dict of scikit-learn estimators by name, default=None
        'all' adds a blend to the four, and a dict replaces them.
    task : 'classification' or 'regression', default=None
        None infers it from the models, or else from y. The result reports it.
    cv : an int, a scikit-learn splitter or a list of splits, default=5
        A number of folds is shuffled, and stratified for classes.
    scoring : default=None
        What ranks the models: 'accuracy', 'auc', 'brier', 'rmse', 'mae', 'r2', or a scikit-learn scorer or its name.
        None is the Brier score or RMSE or, with costs, 'cost'.
        Names such as 'f1' take the rarer of two classes as positive.
    costs : a dict of dicts or a square array, default=None
        costs[true][predicted], as classifiers take it. It is given to each forestkit model that has none, the constant
        is the cheapest one, and every model gets a mean cost.
    groups : the name of a column, or a label for each row, default=None
        A group stays within one fold, also where the pruned tree chooses its size.
    time : the name of a column, or a date or number for each row, default=None
        Each fold then trains on the past and scores the rows that come next. A named column stays in X.
    sample_weight : a weight for each row, default=None
        For fitting and for scoring.
    refit : bool, default=False
        Fit the winner on all rows, as the result's `model`.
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
    BOOLEAN.check("refit", refit)
    seed = draw_seed(random_state) % 2**32
    time_label = time if is_label(time) else None
    X = in_memory(X)
    time, groups = named_column(X, time, "time")[0], named_column(X, groups, "groups")[0]
    y, X = named_column(X, y, "y")
    warn_of_misaligned_rows(X, y=y, sample_weight=sample_weight, groups=groups, time=time)
    n_rows, n_columns = open_table(X).shape
    given = _given_models(models)
    task = _choose_task(task or (None if costs is None or given else CLASSIFICATION), given, y, n_rows)
    if not (classifies := task == CLASSIFICATION) and costs is not None:
        raise ValueError("costs are for classes, but the task is regression. Leave them out.")
    data, outputs = read_rows(X, y, sample_weight, groups, classifies, n_rows)
    outputs = outputs.with_costs(costs)
    metric = choose_metric(scoring, task, outputs)
    times = None if time is None else read_times(time, n_rows)

    try:  # A fault in X is better told by its row in the whole table than in a fold.
        survey = _survey(data, classifies, time_label, n_jobs)
    except TypeError, ValueError:
        if not given:
            raise
        survey = _Survey()  # The given models may accept what we do not.
    if survey.leaks:
        warn(_leak_warning(survey.leaks))
    data = data._replace(text_formats=survey.text_formats)
    folds = folds_of(cv, data, times, survey.duplicate_ids, classifies, seed)
    has_rows_out_of_bag = data.groups is None or all(np.ptp(data.groups[train]) > 0 for train, _ in folds)
    chosen = given or default_models(classifies, seed, tunes_forest=has_rows_out_of_bag, blends=models == "all")

    def evaluate_fold(n_threads: int | None, fold: Fold) -> _FoldResult:
        training, testing = map(data.take, fold)
        result = _FoldResult({}, [])
        for name, model in chosen.items():
            fitted, seconds = fit_copy(name, model, training, outputs, n_threads)
            result.by_model[name] = evaluate(name, fitted, testing, outputs, metric) | {"fit": seconds}
            if name == "tree" and not given:
                result.losses_by_size.extend(losses_by_size(fitted_model(fitted), testing, outputs))
            report(1)
        return result

    with progress(verbose, len(folds) * len(chosen) + refit, "fit") as report, warnings.catch_warnings():
        warnings.filterwarnings("ignore", _SAID_ALREADY)
        results = []
        wave_size = 1 if given else _folds_at_once(n_rows * n_columns, n_jobs)  # Others may not be thread-safe.
        for first in range(0, len(folds), wave_size):
            wave = folds[first : first + wave_size]
            n_threads = n_jobs if len(wave) == 1 else thread_count(n_jobs) // len(wave)
            results += map_on_threads(partial(evaluate_fold, n_threads), wave, len(wave))
        notes = _note_on_time(times, survey.dates if is_integer(cv) else ()), metric.note
        result = _gather(task, metric, results, folds, n_rows, outputs)
        result = replace(result, leaks=survey.leaks, notes=tuple(filter(None, notes)))
        if refit:
            winner = chosen[result.best]
            if result.best == "baseline" and not given:  # A tree of one leaf is the same constant, and can be saved.
                winner = clone(chosen["tree"]).set_params(min_samples_split=n_rows + 1)
            result = replace(result, model=fit_copy(result.best, winner, data, outputs, n_jobs)[0])
            report(1)
    return result


def _given_models(models: Any) -> Mapping[str, Any] | None:
    if models is None or (isinstance(models, str) and models == "all"):
        return None
    if not isinstance(models, Mapping) or not models:
        raise TypeError(f"models must be 'all' or a dict of scikit-learn estimators by name, but it is {models!r}.")
    for name, model in models.items():
        if isinstance(model, type) or not hasattr(model, "fit"):
            raise TypeError(f"The model {name!r} must be a scikit-learn estimator, but it is {model!r}.")
    return models


def _folds_at_once(n_cells: int, n_jobs: int | None) -> int:
    """On a small table, much of a fit cannot be shared among threads, so they take a fold each."""
    return threads_worth(thread_count(n_jobs), n_cells, _CELLS_PER_FOLD) if n_cells <= _MAX_CELLS_AT_ONCE else 1


def _choose_task(task: str | None, models: Mapping[str, Any] | None, y: Any, n_rows: int) -> str:
    (one_of(CLASSIFICATION, REGRESSION) | NONE).check("task", task)
    if models is None:
        return task or infer_task(y, n_rows)
    tasks = {
        CLASSIFICATION if is_classifier(model) else REGRESSION if is_regressor(model) else task
        for model in models.values()
    }
    known = {name for name in (*tasks, task) if name is not None}
    if len(known) > 1:
        raise ValueError("models must be all classifiers or all regressors, and agree with task.")
    return known.pop() if known else infer_task(y, n_rows)


def _survey(data: Rows, classifies: bool, time_label: Any, n_jobs: int | None) -> _Survey:
    """The time is no leak, however well it predicts y: its folds never train on the times that they test."""
    options = ReadOptions("compare", classifies, None, None, n_jobs)
    whole = read_training_set(data.X, data.y, data.weights, options, data.groups)
    schema = whole.schema
    leaks = [index for index in find_leaks(whole) if not schema.labels or schema.labels[index] != time_label]
    return _Survey(
        text_formats={index: column.text_format for index, column in enumerate(schema.columns)},
        duplicate_ids=whole.duplicate_ids,
        leaks=tuple(map(schema.name_of, leaks)),
        dates=tuple(schema.name_of(index) for index, column in enumerate(schema.columns) if column.kind in DATES),
    )


def _leak_warning(leaks: tuple[str, ...]) -> str:
    listed = list_some(list(leaks), _MAX_LEAKS_LISTED)
    subject = f"The column {listed} by itself" if len(leaks) == 1 else f"Each of the columns {listed} by itself"
    return (
        f"{subject} predicts the target almost perfectly, which is likely a leak. Leave out any column that is made "
        "from the target, or is not known when a prediction is needed."
    )


def _note_on_time(times: np.ndarray | None, shuffled_dates: tuple[str, ...]) -> str:
    if times is not None:
        return "Each fold trained on the past and scored the rows that came next."
    if not shuffled_dates:
        return ""
    advice = f"To score a forecast, give {shuffled_dates[0]!r} as the time."
    return f"These scores are for shuffled rows, and later dates may do worse. {advice}"


def _gather(
    task: str, metric: Metric, results: list[_FoldResult], folds: list[Fold], n_rows: int, outputs: Outputs
) -> Comparison:
    scores = {
        name: {key: np.array([result.by_model[name][key] for result in results]) for key in first}
        for name, first in results[0].by_model.items()
    }
    if all(np.isnan(by_metric[metric.name]).all() for by_metric in scores.values()):
        raise ValueError(f"No fold has a score for {metric.name!r}. Use fewer folds, or another scoring.")
    fit_time, predict_time, leaves = [
        {name: by_metric.pop(key) for name, by_metric in scores.items()} for key in ("fit", "predict", "leaves")
    ]
    test_ratio = float(np.mean([len(test) / len(train) for train, test in folds]))
    sizes: TreeSizes | None = None
    if results[0].losses_by_size:
        constant, forest = (
            scores[name]["rmse"] ** 2 if task == REGRESSION else scores[name]["brier"]
            for name in ("baseline", "forest")
        )
        is_clear = corrected_interval(np.sqrt(constant) - np.sqrt(forest), test_ratio).is_clear
        sizes = make_tree_sizes([result.losses_by_size for result in results], constant, forest, outputs, is_clear)
    return Comparison(task, metric.name, scores, fit_time, predict_time, leaves, n_rows, test_ratio, tree_sizes=sizes)
