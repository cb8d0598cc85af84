"""Learning a schema from a training table, or from the parts of one."""

import re
import warnings
from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from forestkit.data.blocks import Matrix
from forestkit.data.cells import DAY, MINUTE, SECOND, Cells, Kind
from forestkit.data.codes import FEWEST_ROWS_UNPOOLED, MOST_LEVELS_UNPOOLED
from forestkit.data.schema import NUMBERS, NUMERIC, Column, Schema, find_columns, for_each_column, infinity_error
from forestkit.data.tables import Table, describe_column

_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")
_DATE = re.compile(r"(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[/.]\d\d?[/.]\d{4})([ T].*)?")
_FRACTION = re.compile(r"[-+]?\d+\.\d+")
_GAP_MARKERS = {"", "-", "--", ".", "?", "#n/a", "missing", "n/a", "na", "nan", "none", "null", "unknown"}


class Survey(NamedTuple):
    """What some rows show of a column."""

    kind: Kind
    zone: str | None = None
    tick: int = 0
    is_ordered: bool = False
    counts: dict[Any, int] | None = None  # Of the levels, in their order if they have one.
    is_complete: bool = True  # Or else rare levels are left out.

    def to_column(self, fewest_rows: int = FEWEST_ROWS_UNPOOLED) -> Column:
        column = Column(self.kind, zone=self.zone, tick=self.tick)
        if self.counts is None:
            return column
        used = [level for level, count in self.counts.items() if count]
        if self.is_ordered:
            return replace(
                column,
                levels=tuple(self.counts),
                is_ordered=True,
                unused_levels=frozenset(self.counts).difference(used),
            )
        pools = len(used) > MOST_LEVELS_UNPOOLED or not self.is_complete
        levels = tuple(sorted(level for level in used if not pools or self.counts[level] >= fewest_rows))
        return replace(column, levels=levels, is_pooled=len(levels) < len(used) or not self.is_complete)

    def joined(self, other: "Survey", name: str) -> "Survey":
        if Kind.EMPTY in (self.kind, other.kind):
            return other if self.kind == Kind.EMPTY else self
        if (self.kind, self.is_ordered, self.counts is None) != (other.kind, other.is_ordered, other.counts is None):
            raise TypeError(f"{name} has different types in different parts of the table. Give it one type.")
        if self.is_ordered and list(self.counts or ()) != list(other.counts or ()):
            raise ValueError(f"{name} is ordered, but parts of the table list different levels. Give it one list.")
        counts = None if self.counts is None else Counter(self.counts)
        if counts is not None:
            counts.update(other.counts)
        return self._replace(
            tick=min(self.tick, other.tick), counts=counts, is_complete=self.is_complete and other.is_complete
        )


def marked_columns(table: Table, categorical_features: Any) -> set[int]:
    marks = () if categorical_features is None or isinstance(categorical_features, str) else categorical_features
    return find_columns(marks, table.labels, table.shape[1], "categorical_features")


def learn_schema(
    table: Table, categorical_features: Any, rows: np.ndarray | None, n_jobs: int | None
) -> tuple[Schema, Matrix]:
    """The schema and the matrix of the given rows, or of all."""
    marked = marked_columns(table, categorical_features)
    if table.numbers is not None and not marked:
        return Schema(table.labels, [NUMBERS] * table.shape[1]), table.numbers if rows is None else table.numbers[rows]
    if sparse.issparse(table.numbers):
        raise ValueError("categorical_features cannot be used with a sparse X. Pass X as an array or a frame.")
    matrix = np.empty((table.shape[0] if rows is None else len(rows), table.shape[1]), order="F")

    def learn(index: int) -> Column:
        cells, name = table.read_column(index), describe_column(table.labels, index)
        cells = cells if rows is None else cells.take(rows)
        column = survey_column(cells, name, index in marked).to_column()
        column.encode(cells, name, matrix[:, index])
        return column

    return Schema(table.labels, for_each_column(learn, matrix.shape, n_jobs)), matrix


def survey_column(cells: Cells, name: str, is_marked: bool) -> Survey:
    if cells.loses_digits:
        raise ValueError(
            f"{name} holds values too close to tell apart as 64-bit floats. Subtract an offset from large integers, "
            "round times to microseconds, or convert identifiers to text."
        )
    if cells.is_empty():
        return Survey(Kind.EMPTY)
    survey = Survey(cells.kind, cells.zone, 0 if cells.kind in (*NUMERIC, Kind.TEXT) else _tick_of(cells.values))
    if not (is_marked or cells.is_category):
        if cells.kind != Kind.TEXT:
            return survey
        _refuse_numbers_read_as_text(cells, name)
        _warn_of_unparsed_text(cells, name)
    refuse_infinity(cells, name)
    distinct, codes = cells.coded()
    counts = np.bincount(codes.astype(np.intp) + 1, minlength=len(distinct) + 1)[1:]
    return survey._replace(
        is_ordered=cells.is_ordered and not is_marked, counts=dict(zip(distinct.tolist(), counts.tolist(), strict=True))
    )


def refuse_infinity(cells: Cells, name: str) -> None:
    if cells.kind == Kind.NUMBER and (is_infinite := np.isinf(cells.by_row())).any():
        raise infinity_error(name, int(is_infinite.argmax()))


def _tick_of(times: np.ndarray) -> int:
    times = times[~np.isnan(times)]
    for tick in (DAY, MINUTE, SECOND, 1):
        if all((np.rint(part / tick) * tick == part).all() for part in (times[:100], times)):
            return tick
    return 0


def _refuse_numbers_read_as_text(cells: Cells, name: str) -> None:
    """One marker such as "n/a" makes a CSV reader take measurements for text, which would lose their order."""
    distinct, codes = cells.coded()
    markers, n_numbers, has_fractions = [], 0, False
    for code, level in enumerate(distinct):
        if _NUMBER.fullmatch(level):
            n_numbers, has_fractions = n_numbers + 1, has_fractions or "." in level
        elif level.strip().lower() in _GAP_MARKERS:
            markers.append(code)
        else:
            return
    if markers and (n_numbers > MOST_LEVELS_UNPOOLED or (has_fractions and n_numbers > 1)):
        row = np.argmax(np.isin(codes, markers))
        raise TypeError(
            f"{name} mixes numbers with text ({distinct[codes[row]]!r}, first in row {row}). Convert it to numbers "
            "with None or NaN for missing values or, if it holds codes, name it in categorical_features."
        )


def _warn_of_unparsed_text(cells: Cells, name: str) -> None:
    for pattern, kind in ((_DATE, "dates"), (_FRACTION, "numbers")):
        if len(cells.values) > MOST_LEVELS_UNPOOLED and all(map(pattern.fullmatch, cells.values)):
            warnings.warn(
                f"{name} holds text such as {cells.values[0]!r}, so its values count as levels without an order. "
                f"Convert it to {kind}, or name it in categorical_features.",
                stacklevel=2,
            )
