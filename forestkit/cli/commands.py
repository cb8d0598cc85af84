"""What each command does."""

import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import forestkit
from forestkit.cli import say
from forestkit.cli.numbers import refuse_thousands_points
from forestkit.cli.reading import header_advice, is_parquet, open_batches
from forestkit.cli.training import Training, read_training
from forestkit.cli.writing import with_predictions, write_csv, write_parquet
from forestkit.comparison.inputs import folds_of, read_rows, read_times
from forestkit.comparison.models import default_models
from forestkit.comparison.task import CLASSIFICATION
from forestkit.data.tables.opening import open_table
from forestkit.data.training import ReadOptions, read_training_set
from forestkit.inspection.formats import one_line
from forestkit.io.files import replacing
from forestkit.progress import progress

_CSV_SUFFIXES = "", ".csv", ".txt"


def _is_watched() -> bool:
    return sys.stderr.isatty()


def _print(result: object) -> None:
    """Standard output may have no code for a character, as in a pipe on Windows."""
    print(str(result).encode(encoding := sys.stdout.encoding or "utf-8", "replace").decode(encoding), flush=True)


def _check_outputs(inputs: list[Path], outputs: list[Path | None]) -> None:
    taken = [path.resolve() for path in inputs]
    for path in filter(None, outputs):
        if path.is_dir() or path.resolve() in taken:
            raise ValueError(f"Cannot write {path}: it is {'a folder' if path.is_dir() else 'named twice'}.")
        taken.append(path.resolve())


def compare(arguments: Namespace) -> None:
    X, y, task, groups, time = read_training(arguments)
    time = arguments.time if arguments.time in (open_table(X).labels or ()) else time  # By name, it is no leak.
    options = {
        "cv": arguments.folds,
        "n_jobs": arguments.jobs,
        "random_state": arguments.seed,
        "verbose": int(_is_watched()),
    }
    models: Any = None if arguments.no_blend else "all"
    _print(forestkit.compare(X, y, models, task=task, scoring=arguments.scoring, groups=groups, time=time, **options))


def fit(arguments: Namespace) -> None:
    _check_outputs([arguments.file], [arguments.output, arguments.report])
    with ExitStack() as stack:  # The outputs are opened first, so that a bad path is told before a long fit.
        model_file = stack.enter_context(replacing(arguments.output))
        report_file = arguments.report and stack.enter_context(replacing(arguments.report))
        data = read_training(arguments)
        model = _fitted(arguments, data.task, data.X, data.y, data.groups)
        model.save(model_file)
        report = _assess(arguments, data, model) if report_file or arguments.time else None
        if report and report_file:
            report_file.write(report.html.encode())
    classes = f" (classes: {model.n_classes_:,})" if data.task == CLASSIFICATION else ""
    _print(
        f"Saved a {arguments.model} for the {data.task} of {one_line(arguments.target)}{classes} to "
        f"{arguments.output}. Rows: {len(data.y):,}. Columns: {model.n_features_in_:,}."
    )
    if report:
        _print(report)


def _fitted(arguments: Namespace, task: str, X: pa.Table, y: Any, groups: Any) -> Any:
    """The model of that name in `compare`."""
    name = "pruned tree" if arguments.model == "tree" else arguments.model
    model = default_models(task == CLASSIFICATION, arguments.seed)[name].set_params(n_jobs=arguments.jobs)
    if arguments.model == "tree":
        return model.set_params(cv=arguments.folds).fit(X, y, groups=groups)
    return model.set_params(verbose=int(_is_watched())).fit(X, y, groups=groups).set_params(verbose=0)


def _assess(arguments: Namespace, data: Training, model: Any) -> forestkit.Report:
    """A forest is scored out of bag, and a tree shows itself. For a blend or a forecast, a copy leaves rows out."""
    if arguments.model != "blend" and data.time is None:
        return model.report(data.X, data.y)
    n_rows, classifies = len(data.y), data.task == CLASSIFICATION
    times = None if data.time is None else read_times(data.time, n_rows)
    rows, _ = read_rows(data.X, data.y, None, data.groups, classifies, n_rows)
    options = ReadOptions("fit", classifies, None, None, arguments.jobs)
    copies = read_training_set(rows.X, rows.y, None, options, rows.groups).duplicate_ids if times is None else None
    train, test = folds_of(arguments.folds, rows, times, copies, classifies, arguments.seed)[-1]
    training = rows.take(train)
    copy = _fitted(arguments, data.task, training.X, training.y, training.groups)
    if classifies and not (is_known := np.isin(rows.y[test], copy.classes_)).all():
        say(f"The scores leave out {np.count_nonzero(~is_known):,} rows, whose class is only among those held out.")
        test = test[is_known]
    return copy.report((testing := rows.take(test)).X, testing.y) if len(test) else model.report(data.X, data.y)


def predict(arguments: Namespace) -> None:
    output: Path | None = arguments.output
    _check_outputs([arguments.model, arguments.file], [output])
    model = forestkit.load(arguments.model)
    if not hasattr(model, "predict"):
        raise ValueError(f"{arguments.model} holds a {type(model).__name__}, which does not predict.")
    model.set_params(n_jobs=arguments.jobs)
    as_parquet = output is not None and is_parquet(output)
    if output and not as_parquet and output.suffix.lower() not in _CSV_SUFFIXES:
        raise ValueError(f"Cannot write {output}: its name must end in .csv or .parquet.")
    with (
        nullcontext(sys.stdout.buffer) if output is None else replacing(output) as file,
        open_batches(arguments.file, arguments.encoding, arguments.skip) as batches,
        progress(_is_watched() and (output is not None or not sys.stdout.isatty()), None, "row") as advance,
    ):
        tables = _scored(arguments.file, batches, model, not as_parquet, advance)
        (write_parquet if as_parquet else write_csv)(tables, file)


def _scored(
    path: Path, batches: pa.RecordBatchReader, model: Any, for_spreadsheets: bool, advance: Callable[[int], object]
) -> Iterator[pa.Table]:
    """Each batch with its predictions. A file without rows gives one empty table."""
    names = batches.schema.names
    wanted = set(getattr(model, "feature_names_in_", names))
    if not (used := [name for name in names if name in wanted]):
        raise ValueError(f"{path} has none of the model's columns, such as {min(wanted)!r}. {header_advice(names)}")
    n_done = 0
    for table in map(pa.table, batches):
        try:
            if not is_parquet(path):
                refuse_thousands_points(table.select(used))
            scored = with_predictions(table, model, for_spreadsheets)
        except (ValueError, TypeError) as error:
            raise ValueError(f"After the first {n_done:,} rows: {error}" if n_done else str(error)) from None
        yield scored
        n_done += table.num_rows
        advance(table.num_rows)
    if not n_done:
        yield with_predictions(batches.schema.empty_table(), model, for_spreadsheets)
