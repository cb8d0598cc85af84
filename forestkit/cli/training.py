"""From a file and the options that name its columns to the arguments of a fit."""

from argparse import Namespace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from forestkit.cli import say
from forestkit.cli.numbers import refuse_thousands_points, with_plain_numbers
from forestkit.cli.reading import header_advice, is_parquet, open_batches
from forestkit.cli.target import read_target
from forestkit.comparison.inputs import named_column
from forestkit.comparison.task import infer_task
from forestkit.data.tables.opening import take_rows


class Training(NamedTuple):
    X: pa.Table
    y: Any
    task: str
    groups: pa.ChunkedArray | None
    time: pa.ChunkedArray | None


def read_training(arguments: Namespace) -> Training:
    path, target = arguments.file, arguments.target
    with open_batches(path, arguments.encoding, arguments.skip) as batches:
        table = batches.read_all()
    try:
        column = _column(table, target, "--target")
    except ValueError as error:
        raise ValueError(f"{error} {header_advice(table.column_names)}") from None
    for name in arguments.ignore:
        _column(table, name, "--ignore")
    unused = [*{*arguments.ignore} - {target}]
    if not is_parquet(path):
        refuse_thousands_points(table.drop_columns(unused))

    has_target, y = read_target(column, target, arguments.task)
    if not has_target.any():
        raise ValueError(f"No row of {path} has a value of {target!r}.")
    if n_dropped := len(has_target) - np.count_nonzero(has_target):
        say(f"Dropped {n_dropped:,} of {len(has_target):,} rows, which have no {target!r}.")
        table = take_rows(table, np.flatnonzero(has_target))
    table = table if is_parquet(path) else with_plain_numbers(table)
    if not (X := table.drop_columns([target, *unused])).num_columns:
        raise ValueError(f"{path} has no column left to predict {target!r} from.")
    groups, time = _column(table, arguments.groups, "--groups"), _column(table, arguments.time, "--time")
    return Training(X, y, arguments.task or infer_task(y, len(y)), groups, time)


def _column(table: pa.Table, name: str | None, option: str) -> Any:
    """Unlike `compare`, an option may also name the index that pandas has stored."""
    return table[name] if name in table.column_names else named_column(table, name, option)[0]
