"""Learning a schema from a training table, or from the parts of one."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from forestkit.data.columns.codes import MAX_LEVELS_UNPOOLED, MIN_CODES_OF_NAMES, MISSING
from forestkit.data.columns.column import NUMBERS, Column, describe_strays
from forestkit.data.columns.schema import Schema, for_each_column, infinity_error, resolve_columns
from forestkit.data.matrix.blocks import Matrix
from forestkit.data.matrix.parts import take
from forestkit.data.tables.cells import DAY, MINUTE, NUMERIC, SECOND, Cells, Kind
from forestkit.data.tables.opening import Table, describe_column
from forestkit.data.tables.text_formats import Use, apply_format, parse_column, strays_in
from forestkit.data.tables.text_values import NULL_SPELLINGS
from forestkit.warning import warn

# A single is a level seen once, and a pair is a level seen twice. If singles outnumber pairs by this factor then, by
# Good and Turing's estimate, a new row is twice as likely to bring a new level as to repeat a single. The singles are
# then identifiers. They are pooled, and the pool stands for new levels too.
_SINGLES_PER_PAIR = 4
# Singles must exceed that bound by more than this, so that chance does not pool a small table.
_MIN_POOLED_SINGLES = 10
# A spelling such as "NA" that makes up this fraction of all nulls, spelled or real, stands for the real nulls too.
_NULL_LEVEL_FRACTION = 0.8
_N_TIMES_CHECKED_FIRST = 100  # A look at so few times rules out most ticks without a pass over the column.
_N_SAMPLED = 256  # The rows that are checked for numbers too large to be fractions. See `Schema.takes_percent`.
_LARGEST_FRACTION = 2.0  # A column with a larger number does not hold fractions. Above 1, since a ratio may pass 100%.


class ColumnStats(NamedTuple):
    """What some rows show of a column. The statistics of a table's partitions are `joined` before `to_column`."""

    kind: Kind
    zone: str | None = None
    tick: int = 0  # See `Column.tick`.
    is_ordered: bool = False
    counts: dict[Any, int] | None = None  # Rows by level, in the levels' order if they have one. None without levels.
    n_nulls: int = 0  # The number of missing rows. It is counted only in an empty column or one with levels.
    may_spell_values: bool = False  # The levels are plain text, which may spell numbers or times.
    is_complete: bool = True  # False if there were too many levels to count them all.

    def to_column(self) -> Column:
        """The column that a model learns from these rows. Levels seen once are pooled if they are identifiers."""
        column = Column(self.kind, zone=self.zone, tick=self.tick)
        if self.counts is None:
            return column
        nulls = {text: count for text in sorted(NULL_SPELLINGS) if (count := self.counts.get(text))}
        if nulls and max(nulls.values()) >= _NULL_LEVEL_FRACTION * (sum(nulls.values()) + self.n_nulls):
            column = replace(column, null_level=max(nulls, key=nulls.__getitem__))
        counts = np.fromiter(self.counts.values(), np.int64, len(self.counts))

        def levels_where(is_wanted: np.ndarray) -> list[Any]:
            wanted = compress(self.counts or (), is_wanted.tolist())
            return list(map(str, wanted) if self.kind == Kind.TEXT else wanted)  # Turns a Spelled into a str.

        if self.is_ordered:
            levels = tuple(levels_where(counts >= 0))
            unused = frozenset(levels_where(counts == 0))
            return replace(column, levels=levels, is_ordered=True, unused_levels=unused)
        n_singles = np.count_nonzero(counts == 1)
        n_pairs = np.count_nonzero(counts == 2)
        has_many = np.count_nonzero(counts) > MAX_LEVELS_UNPOOLED
        expects_new = not self.is_complete or bool(has_many and is_mostly_new(counts))
        if self.is_complete and not (has_many and n_singles > _SINGLES_PER_PAIR * n_pairs + _MIN_POOLED_SINGLES):
            return replace(column, levels=tuple(sorted(levels_where(counts > 0))), expects_new=expects_new)
        rare = frozenset(() if expects_new else levels_where(counts == 1))
        levels = tuple(sorted(levels_where(counts > 1)))
        return replace(column, levels=levels, is_pooled=True, rare_levels=rare, expects_new=expects_new)

    def joined(self, other: ColumnStats, name: str) -> ColumnStats:
        """The statistics of both sets of rows together. `name` describes the column in errors."""
        if Kind.EMPTY in (self.kind, other.kind):
            filled = other if self.kind == Kind.EMPTY else self
            return filled._replace(n_nulls=self.n_nulls + other.n_nulls)
        if (self.kind, self.is_ordered, self.counts is None) != (other.kind, other.is_ordered, other.counts is None):
            raise TypeError(f"{name} has different types in different parts of the table. Give it one type.")
        if self.is_ordered and list(self.counts or ()) != list(other.counts or ()):
            raise ValueError(f"{name} is ordered, but parts of the table list different levels. Give it one list.")
        counts = None if self.counts is None else Counter(self.counts)
        if counts is not None:
            counts.update(other.counts)
        return self._replace(
            tick=min(self.tick, other.tick),
            counts=counts,
            n_nulls=self.n_nulls + other.n_nulls,
            is_complete=self.is_complete and other.is_complete,
        )


def is_mostly_new(counts: np.ndarray) -> bool:
    """Whether most rows have a level of their own, given each level's number of rows."""
    return bool(2 * np.count_nonzero(counts == 1) > counts.sum())


def marked_columns(table: Table, categorical_features: Any) -> set[int]:
    """The indices of the columns that `categorical_features` lists. None or a string lists no column."""
    marks = () if categorical_features is None or isinstance(categorical_features, str) else categorical_features
    return resolve_columns(marks, table.labels, table.shape[1], "categorical_features")


def learn_schema(
    table: Table, categorical_features: Any, rows: np.ndarray | None, n_jobs: int | None, use: Use
) -> tuple[Schema, Matrix]:
    """The schema learned from the given rows (all, if None), and those rows encoded as a matrix."""
    columns, matrix, strays = _learn_columns(table, categorical_features, rows, n_jobs, use)
    if strays:
        warn(" ".join(strays))
    return Schema(table.labels, columns), matrix


def warn_of_identifiers(schema: Schema) -> None:
    """Warn if X is nothing but unique texts, and either they gave no features or they look like whole lines."""
    is_unsplit = len(schema.columns) == 1 and not set(schema.name_of(0)).isdisjoint(",;|\t")
    if (is_unsplit or not schema.extractions) and all(own.expects_new and not own.levels for own in schema.columns):
        result = "" if schema.extractions else ", so the model is a constant"
        warn(
            f"{describe_column(schema.labels, 0)} has another value in every row, and X has no other kind of "
            f"column{result}. If X comes from a CSV file, check the separator."
        )


def continue_schema(
    schema: Schema, table: Table, categorical_features: Any, rows: np.ndarray | None, n_jobs: int | None
) -> Schema:
    """An earlier fit's schema for a warm start, checked against the new table. Only ticks can change."""
    placed = zip(schema.positions_in(table), schema.columns, strict=True)
    formats = {position: old.text_format for position, old in placed if old.text_format or old.kind == Kind.TEXT}
    learned, _, _ = _learn_columns(table._replace(text_formats=formats), categorical_features, rows, n_jobs, Use.COLUMN)
    if len(learned) != len(schema.columns):
        raise ValueError(
            f"warm_start needs the {len(schema.columns)} columns of the first fit, but X has {len(learned)}."
        )
    by_label = dict(zip(table.labels or (), learned, strict=False))
    columns = []
    for index, old in enumerate(schema.columns):
        new = by_label.get(schema.labels[index], old) if by_label and schema.labels else learned[index]
        if new.kind != Kind.EMPTY and (old.kind == Kind.EMPTY or (old.levels is None) != (new.levels is None)):
            raise ValueError(
                f"{describe_column(schema.labels, index)} has another type than at first. Set warm_start=False."
            )
        columns.append(old if new.kind == Kind.EMPTY else replace(old, tick=min(old.tick, new.tick)))
    return replace(schema, columns=columns)


def _learn_columns(
    table: Table, categorical_features: Any, rows: np.ndarray | None, n_jobs: int | None, use: Use
) -> tuple[list[Column], Matrix, list[str]]:
    """The columns, their matrix, and what is to be said of each column in which some text became a gap."""
    marked = marked_columns(table, categorical_features)
    if table.numbers is not None and not marked:
        return [NUMBERS] * table.shape[1], take(table.numbers, rows), []
    if sparse.issparse(table.numbers):
        raise ValueError("categorical_features cannot be used with a sparse X. Pass X as an array or a frame.")
    matrix = np.empty((table.shape[0] if rows is None else len(rows), table.shape[1]), order="F")
    given_formats = table.text_formats or {}
    strays: list[str | None] = [None] * table.shape[1]

    def learn(index: int) -> Column:
        cells = table.read_column(index)
        name = describe_column(table.labels, index)
        text_format = None
        if cells.kind == Kind.TEXT and index not in marked:
            cells = texts = cells if rows is None else cells.only(rows)  # Errors still name the table's own row.
            if index not in given_formats:
                cells, text_format = parse_column(cells, name, use)
            elif text_format := given_formats[index]:
                cells = apply_format(cells, text_format.kind, text_format, takes_percent=False, name=name)
            if text_format:
                strays[index] = describe_strays(name, text_format, strays_in(texts, cells))
        cells = cells if rows is None else cells.take(rows)
        column = column_stats_of(cells, name, index in marked).to_column()
        column = column if column.kind == Kind.EMPTY else replace(column, text_format=text_format)
        column.encode(cells, name, matrix[:, index])
        return column

    return for_each_column(learn, matrix.shape, n_jobs), matrix, [*filter(None, strays)]


def with_missing_and_percent_columns(schema: Schema, matrix: Matrix, with_nan: np.ndarray) -> Schema:
    """The schema with `with_missing` and `takes_percent` filled in. `with_nan` lists the columns that hold a NaN."""
    coded = [index for index in np.flatnonzero(schema.n_codes).tolist() if matrix[:, index].min() == MISSING]
    large = []
    if schema.labels is not None:
        is_large = (np.abs(matrix[:: len(matrix) // _N_SAMPLED + 1, : len(schema.columns)]) > _LARGEST_FRACTION).any(
            axis=0
        )
        large = [index for index in np.flatnonzero(is_large).tolist() if schema.columns[index].kind == Kind.NUMBER]
    with_missing = schema.with_missing.union(coded, with_nan.tolist())
    return replace(schema, with_missing=with_missing, takes_percent=schema.takes_percent.union(large))


def with_new_levels_apart(schema: Schema) -> Schema:
    """A new name must reach a tree's fallback, so it cannot count as missing where the trees have learned that."""
    columns = list(schema.columns)
    for index in schema.with_missing:
        if index < len(columns) and columns[index].n_codes >= MIN_CODES_OF_NAMES:
            columns[index] = replace(columns[index], is_pooled=True)
    return replace(schema, columns=columns)


def learn_unlabelled_schema(
    table: Table,
    categorical_features: Any,
    rows: np.ndarray | None,
    n_jobs: int | None,
    revise: Callable[[Schema], Schema],
) -> tuple[Schema, Matrix]:
    """`learn_schema` for a model without a target, which may `revise` the schema before it is final.

    A new level always gets the code RARE, so that it can be told from a missing one.
    """
    schema, matrix = learn_schema(table, categorical_features, rows, n_jobs, Use.COLUMN)
    warn_of_identifiers(schema)
    cells = matrix.data if sparse.issparse(matrix) else matrix
    with_nan = np.empty(0, np.intp)
    if not np.isfinite(cells).all():
        schema.refuse_infinity(matrix, rows)  # No later step need read every cell.
        is_nan = np.isnan(cells)
        with_nan = matrix.indices[is_nan] if sparse.issparse(matrix) else np.flatnonzero(is_nan.any(axis=0))
    columns = [replace(column, is_pooled=True) if column.n_codes else column for column in schema.columns]
    revised = revise(replace(with_missing_and_percent_columns(schema, matrix, with_nan), columns=columns))
    if revised.columns != columns:
        matrix = take(revised.encode(table, "the model", n_jobs, is_training=True), rows)
    return revised, matrix


def column_stats_of(cells: Cells, name: str, is_marked: bool) -> ColumnStats:
    """The statistics of one column. `is_marked` says that `categorical_features` lists the column."""
    if cells.loses_digits:
        raise ValueError(
            f"{name} holds values too close to tell apart as 64-bit floats. Subtract an offset from large integers, "
            "round times to microseconds, or convert identifiers to text."
        )
    if cells.is_empty():
        return ColumnStats(Kind.EMPTY, n_nulls=len(cells.by_row()))
    stats = ColumnStats(cells.kind, cells.zone, 0 if cells.kind in (*NUMERIC, Kind.TEXT) else _tick_of(cells.values))
    if not (is_marked or cells.is_category or cells.kind == Kind.TEXT):
        return stats
    refuse_infinity(cells, name)
    distinct, codes = cells.coded()
    counts = cells._replace(values=distinct, codes=codes).counts()
    return stats._replace(
        is_ordered=cells.is_ordered and not is_marked,
        counts=dict(zip(distinct.tolist(), counts.tolist(), strict=True)),
        n_nulls=len(codes) - int(counts.sum()),
        may_spell_values=cells.kind == Kind.TEXT and not (is_marked or cells.is_category),
    )


def refuse_infinity(cells: Cells, name: str) -> None:
    if cells.kind == Kind.NUMBER and (is_infinite := np.isinf(cells.by_row())).any():
        raise infinity_error(name, int(is_infinite.argmax()))


def _tick_of(times: np.ndarray) -> int:
    """The largest of a day, a minute, a second and a microsecond that divides all the times, or 0 if none does."""
    times = times[~np.isnan(times)]
    for tick in (DAY, MINUTE, SECOND, 1):
        if all((np.rint(part / tick) * tick == part).all() for part in (times[:_N_TIMES_CHECKED_FIRST], times)):
            return tick
    return 0
