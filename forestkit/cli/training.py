"""From a file and the options that name its columns to the arguments of a fit."""

from argparse import Namespace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from forestkit.cli import say
from forestkit.cli.reading import SKIP_ADVICE, open_batches
from forestkit.comparison.inputs import named_column
from forestkit.comparison.task import CLASSIFICATION, infer_task
from forestkit.data.tables.cells import Kind
from forestkit.data.tables.opening import open_table, take_rows
from forestkit.data.tables.text_formats import parse_numbers
from forestkit.data.tables.text_values import NULL_SPELLINGS, fold_spelling, is_null_marker, read_number
from forestkit.warning import warn


class Training(NamedTuple):
    X: pa.Table
    y: Any
    task: str
    groups: Any
    time: Any  # The column's name if it is in X, and otherwise the column.


def read_training(arguments: Namespace) -> Training:
    with open_batches(arguments.file, arguments.encoding, arguments.skip, types_numbers=True) as batches:
        table = batches.read_all()
    try:
        target = named_column(table, arguments.target, "--target")[0]
    except ValueError as error:
        raise ValueError(f"{error} {SKIP_ADVICE}") from None
    has_target, y = _read_target(target, arguments)
    if not has_target.any():
        raise ValueError(f"No row of {arguments.file} has a value of {arguments.target!r}.")
    if n_dropped := len(has_target) - np.count_nonzero(has_target):
        say(f"Dropped {n_dropped:,} of {len(has_target):,} rows, which have no {arguments.target!r}.")
        table = take_rows(table, np.flatnonzero(has_target))
    groups = named_column(table, arguments.groups, "--groups")[0]
    time = named_column(table, arguments.time, "--time")[0]
    for label in arguments.ignore:
        named_column(table, label, "--ignore")
    X = table.drop_columns([*{arguments.target, *arguments.ignore}])
    if not X.num_columns:
        raise ValueError(f"{arguments.file} has no column left to predict {arguments.target!r} from.")
    task = arguments.task or infer_task(y, len(y))
    return Training(X, y, task, groups, arguments.time if arguments.time in X.column_names else time)


def _read_target(column: pa.ChunkedArray, arguments: Namespace) -> tuple[np.ndarray, Any]:
    """Which rows have a target, and theirs. Text that spells numbers becomes what a clean file would have given."""
    cells = open_table(pa.table({arguments.target: column})).read_column(0)
    if cells.kind == Kind.TEXT and not cells.is_category:
        texts, codes = cells.coded()
        present = [text for text in texts if not is_null_marker(text)]
        spells_numbers = all(map(read_number, present))
        # Among labels, "None" or "NA" may well be one.
        is_gap = np.array([*(is_null_marker(text) if spells_numbers else not text.strip() for text in texts), True])
        cells = cells._replace(codes=np.where(is_gap[codes], -1, codes))
        is_labels = arguments.task == CLASSIFICATION or any(text[:1] == "0" and text[1:].isdigit() for text in present)
        if spells_numbers and not is_labels:
            numbers = parse_numbers(cells, f"The target {arguments.target!r}").by_row()
            y = numbers[has_target := ~np.isnan(numbers)]
            return has_target, y.astype(np.int64) if (np.abs(y) < 2**53).all() and (y == y.round()).all() else y
        if doubtful := NULL_SPELLINGS.intersection(texts[~is_gap[:-1]]):
            warn(f"{min(doubtful)!r} counts as a class of {arguments.target!r}. If it means no value, empty its cells.")
        if len({*map(fold_spelling, present)}) < len(present):
            warn(f"Some labels of {arguments.target!r} differ only in letter case or spacing, and each is a class.")
    has_target = cells.coded()[1] >= 0
    return has_target, take_rows(pa.table({"y": column}), np.flatnonzero(has_target))["y"]
