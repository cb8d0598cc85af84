"""The rows that a comparison is made on, and its folds."""

from difflib import get_close_matches
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import indexable

from forestkit.data.columns.column import list_some
from forestkit.data.tables.cells import DATES, Kind
from forestkit.data.tables.opening import open_table, take_column, take_rows
from forestkit.data.tables.series import read_column
from forestkit.data.tables.text_formats import TextFormat, Use, parse_column, parse_numbers
from forestkit.data.tables.text_values import fold_spelling
from forestkit.data.targets.folds import Fold, forward_folds, make_folds
from forestkit.data.targets.outputs import Outputs
from forestkit.data.targets.reading import read_groups, read_y, refuse_missing, split_columns
from forestkit.data.targets.weights import read_weights
from forestkit.parameters import is_integer

_MAX_COLUMNS_LISTED = 10


class Rows(NamedTuple):
    """The arguments of `compare` that have an entry for each row, or the part of them that is in a fold."""

    X: Any
    y: np.ndarray
    weights: np.ndarray | None
    groups: np.ndarray | None
    text_formats: dict[int, TextFormat | None] | None = None  # Learned on all rows: a fold's might be ambiguous.

    def take(self, rows: np.ndarray) -> Rows:
        weights, groups = (None if column is None else column[rows] for column in (self.weights, self.groups))
        return Rows(take_rows(self.X, rows), self.y[rows], weights, groups, self.text_formats)


def is_label(value: Any) -> bool:
    return isinstance(value, str | Integral)


def named_column(X: Any, label: Any, argument: str) -> tuple[Any, Any]:
    """The column that an argument names, and X without it. Anything but a label is the column itself."""
    if not is_label(label):
        return label, X
    if (labels := open_table(X).labels) is None:
        raise ValueError(f"{argument} is {label!r}, but X has no column names. Pass the column itself.")
    if label not in labels:
        by_spelling = {fold_spelling(str(own)): own for own in labels}
        near = get_close_matches(fold_spelling(str(label)), by_spelling, n=1)
        advice = (
            f"Did you mean {by_spelling[near[0]]!r}?"
            if near
            else f"Its columns are {list_some(labels, _MAX_COLUMNS_LISTED)}."
        )
        raise ValueError(f"{argument} is {label!r}, but the table has no such column. {advice}")
    return take_column(X, label)


def read_rows(X: Any, y: Any, sample_weight: Any, groups: Any, classifies: bool, n_rows: int) -> tuple[Rows, Outputs]:
    codes, outputs = read_y(y, n_rows, classifies)
    targets = outputs.to_user_form(codes).reshape(n_rows, -1)
    if targets.shape[1] > 1:
        raise ValueError(f"compare takes one target, but y has {targets.shape[1]} columns. Compare on each in turn.")
    rows = Rows(indexable(X)[0], targets[:, 0], read_weights(sample_weight, n_rows), read_groups(groups, n_rows))
    return rows, outputs


def read_times(time: Any, n_rows: int) -> np.ndarray:
    """A number for each row, in the order of time. Dates and numbers may be text."""
    column, *others = split_columns(time, "time", n_rows)
    cells = read_column(column, "time")
    if cells.is_ordered:
        cells = cells.with_values(Kind.NUMBER, np.flatnonzero(cells.counts()))
    elif cells.kind == Kind.TEXT:
        cells = parse_column(cells._replace(is_category=False), "time", Use.COLUMN)[0]
        cells = parse_numbers(cells, "time") if cells.kind == Kind.TEXT else cells
    if others or cells.kind not in (*DATES, Kind.NUMBER, Kind.DURATION, Kind.TIME, Kind.EMPTY):
        raise ValueError(f"time must be one column of dates or numbers, but it holds {cells.kind}.")
    refuse_missing(np.isnan(times := cells.by_row()), "time")
    return times


def folds_of(
    cv: Any, data: Rows, times: np.ndarray | None, duplicate_ids: np.ndarray | None, stratifies: bool, seed: int
) -> list[Fold]:
    """The folds, as indices into all the rows. Rows of zero weight are in none, and have no `duplicate_ids`."""
    has_weight = np.ones(len(data.y), bool) if data.weights is None else data.weights > 0
    rows = np.flatnonzero(has_weight)
    if times is None:
        labels = np.unique(data.y[rows], return_inverse=True)[1] if stratifies else None
        options = {"labels": labels, "groups": data.groups, "duplicate_ids": duplicate_ids}
        folds = make_folds(cv, data.X, data.y, seed=seed, has_weight=has_weight, **options)
    elif is_integer(cv):
        folds = forward_folds(int(cv), times[rows], None if data.groups is None else data.groups[rows])
    else:
        raise ValueError("time makes the folds, so cv must be their number.")
    return [(rows[train], rows[test]) for train, test in folds]
