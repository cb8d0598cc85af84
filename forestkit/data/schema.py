"""What a model knows of its columns, and how it turns any table with those columns into a matrix of floats."""

import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from forestkit.data.blocks import InfiniteValue, Matrix
from forestkit.data.cells import Cells, Kind
from forestkit.data.codes import FEWEST_ROWS_UNPOOLED, FIRST_LEVEL, MISSING, RARE
from forestkit.data.tables import Table, describe_column
from forestkit.threads import map_on_threads, thread_count

NUMERIC = Kind.NUMBER, Kind.BOOLEAN
_FEWEST_ROWS_FOR_THREADS = 4096


@dataclass(frozen=True)
class Column:
    """A column with levels enters the matrix as their codes or, if they are ordered, as their indices."""

    kind: Kind
    levels: tuple[Any, ...] | None = None
    is_ordered: bool = False
    unused_levels: frozenset[Any] = frozenset()  # Of an ordered category: no row had them, but they have their place.
    is_pooled: bool = False  # Rare levels are not listed, and share a code with unseen ones.
    zone: str | None = None  # In which dates are shown.
    tick: int = 0  # For times: the microseconds in a day, minute or second, or else 1, if all were whole ones.

    @property
    def n_codes(self) -> int:
        """0 unless the column is split by subsets."""
        return 0 if self.levels is None or self.is_ordered else FIRST_LEVEL + len(self.levels)

    @cached_property
    def _code_by_level(self) -> dict[Any, int]:
        return {level: code for code, level in enumerate(self.levels or (), 0 if self.is_ordered else FIRST_LEVEL)}

    def encode_plain(self, cell: Any) -> float | None:
        """The code of a null, or of a plain number or a known text in a column of that kind. Otherwise None."""
        kind = type(cell)
        if cell is None or (kind is float and cell != cell):
            return MISSING if self.n_codes else np.nan
        if self.levels is None:
            return cell if self.kind in NUMERIC and kind in (float, int, bool) and abs(cell) < 1e308 else None
        return (
            self._code_by_level.get(cell, RARE if self.is_pooled else None)
            if kind is str and self.kind == Kind.TEXT
            else None
        )

    def encode(self, cells: Cells, name: str, encoded: np.ndarray) -> str | None:
        """Fill `encoded`. Returns a warning if there is cause for one."""
        missing = MISSING if self.n_codes else np.nan
        if cells.kind != self.kind and not (cells.kind in NUMERIC and self.kind in NUMERIC):
            if self.kind != Kind.EMPTY and not cells.is_empty():
                advice = "Convert it to match" + ", or have the CSV reader keep it as text" * (self.kind == Kind.TEXT)
                raise TypeError(f"{name} held {self.kind} at fit, but now holds {cells.kind}. {advice}.")
            encoded[:] = missing
            return None
        if self.levels is None:
            encoded[:] = cells.by_row()
            return None
        distinct, codes = cells.coded()
        lookup = np.array([*(self._code_by_level.get(value, -1) for value in distinct.tolist()), missing], np.float64)
        is_unseen = lookup == -1
        lookup[is_unseen] = RARE if self.is_pooled else missing
        lookup.take(codes, out=encoded, mode="wrap")
        return self._warning(name, distinct, codes[is_unseen[codes]], len(codes)) if is_unseen.any() else None

    def _warning(self, name: str, distinct: np.ndarray, unseen_codes: np.ndarray, n_rows: int) -> str | None:
        """A pool expects new levels, but not that most rows have new ones that are common."""
        counts = np.bincount(unseen_codes)
        unseen = np.flatnonzero(counts >= (FEWEST_ROWS_UNPOOLED if self.is_pooled else 1))
        if counts[unseen].sum() <= self.is_pooled * n_rows / 2 or not self.levels:
            return None
        examples = ", ".join(map(repr, distinct[unseen[:5]].tolist())) + ", ..." * (len(unseen) > 5)
        counted_as = "rare" if self.is_pooled else "missing"
        return f"{name} has levels that were not seen at fit, which count as {counted_as}: {examples}."


NUMBERS = Column(Kind.NUMBER)


@dataclass(frozen=True)
class Schema:
    labels: list[Hashable] | None
    columns: list[Column]
    with_missing: frozenset[int] = frozenset()  # The columns that had missing values.

    @cached_property
    def holds_only_numbers(self) -> bool:
        return all(column.kind in NUMERIC and column.levels is None for column in self.columns)

    @cached_property
    def plain_row_shape(self) -> tuple[int, int] | None:
        """That of an array of floats that is one row, and that `encode` would pass on without a word."""
        return (1, len(self.columns)) if self.holds_only_numbers and self.feature_names is None else None

    @property
    def n_codes(self) -> np.ndarray:
        return np.array([column.n_codes for column in self.columns])

    def name_of(self, index: int) -> str:
        """For people to read."""
        label = index if self.labels is None else self.labels[index]
        return f"x{label}" if isinstance(label, Integral) else str(label)

    @property
    def feature_names(self) -> np.ndarray | None:
        """As scikit-learn has them."""
        is_named = self.labels is not None and all(isinstance(label, str) for label in self.labels)
        return np.array(self.labels, object) if is_named else None

    def encode(self, table: Table, model_name: str, n_jobs: int | None = 1) -> Matrix:
        places = self._find_columns(table, model_name)
        if table.numbers is not None and self.holds_only_numbers:
            return table.numbers if places is None else table.numbers[:, places]
        if table.read_rows is not None and (matrix := self._encode_plain_cells(table.read_rows(), places)) is not None:
            return matrix
        return self._encode_columns(
            lambda i: table.read_column(i if places is None else places[i]), table.shape[0], n_jobs
        )

    def continued_by(self, other: "Schema") -> "Schema":
        """This schema, for a warm start on a table whose own is `other`."""
        if len(other.columns) != len(self.columns):
            raise ValueError(
                f"warm_start needs the {len(self.columns)} columns of the first fit, but X has {len(other.columns)}."
            )
        by_label, columns = dict(zip(other.labels or (), other.columns, strict=False)), []
        for index, old in enumerate(self.columns):
            new = by_label.get(self.labels[index], old) if by_label and self.labels else other.columns[index]
            if new.kind != Kind.EMPTY and (old.kind == Kind.EMPTY or (old.levels is None) != (new.levels is None)):
                raise ValueError(
                    f"{describe_column(self.labels, index)} has another type than at first. Set warm_start=False."
                )
            columns.append(old if new.kind == Kind.EMPTY else replace(old, tick=min(old.tick, new.tick)))
        return replace(self, columns=columns)

    def read_levels(self, table: Table) -> dict[int, Cells]:
        """The columns with levels as the table has them, rare and unseen ones too. `encode` has accepted the table."""
        places = {label: place for place, label in enumerate(table.labels or ())}
        wanted = [index for index, column in enumerate(self.columns) if column.levels is not None]
        return {i: table.read_column(places[self.labels[i]] if places and self.labels else i) for i in wanted}

    def _find_columns(self, table: Table, model_name: str) -> list[int] | None:
        """Where each column is in the table, or None if each is in its own place."""
        if self.labels is not None and table.labels is not None:
            if table.labels == self.labels:
                return None
            places = {label: place for place, label in enumerate(table.labels)}
            if absent := [label for label in self.labels if label not in places]:
                listed = ", ".join(map(repr, absent[:10])) + ", ..." * (len(absent) > 10)
                others = [str(label) for label in places.keys() - set(self.labels)]
                near = get_close_matches(str(absent[0]), others, n=1)
                advice = f"Is {near[0]!r} one of them under another name?" if near else "Add them, even if empty."
                raise ValueError(f"X lacks columns that {model_name} was fitted with: {listed}. {advice}")
            return [places[label] for label in self.labels]
        if table.shape[1] != len(self.columns):
            raise ValueError(
                f"X has {table.shape[1]} features, but {model_name} is expecting {len(self.columns)} features as input."
            )
        if self.feature_names is not None:
            message = f"X does not have valid feature names, but {model_name} was fitted with feature names"
            warnings.warn(f"{message}, so its columns are matched by position.", stacklevel=5)
        return None

    def _encode_plain_cells(self, rows: Any, places: list[int] | None) -> np.ndarray | None:
        """A short cut for serving. At any cell that needs a closer look, it gives up and returns None."""
        codes = []
        for row in rows:
            for column, cell in zip(self.columns, row if places is None else map(row.__getitem__, places), strict=True):
                if (code := column.encode_plain(cell)) is None:
                    return None
                codes.append(code)
        return np.array(codes, np.float64).reshape(-1, len(self.columns))

    def _encode_columns(self, read_column: Callable[[int], Cells], n_rows: int, n_jobs: int | None) -> np.ndarray:
        matrix = np.empty((n_rows, len(self.columns)), order="F")

        def encode(index: int) -> str | None:
            return self.columns[index].encode(read_column(index), describe_column(self.labels, index), matrix[:, index])

        for message in filter(None, for_each_column(encode, matrix.shape, n_jobs)):
            warnings.warn(message, stacklevel=5)
        return matrix

    @contextmanager
    def naming_infinity(self, matrix: Matrix, rows: np.ndarray | None = None) -> Iterator[None]:
        """Turn a kernel's report of an infinity into an error that says where. `rows` are the matrix's in the table."""
        try:
            yield
        except InfiniteValue:
            where_rows, where_columns = (abs(matrix) == np.inf).nonzero()
            first = np.argmin(where_rows)
            row = where_rows[first] if rows is None else rows[where_rows[first]]
            raise infinity_error(describe_column(self.labels, int(where_columns[first])), row) from None


def infinity_error(name: str, row: int) -> ValueError:
    return ValueError(f"{name} holds infinity in row {row}. Use NaN for a missing value, or clip it.")


def for_each_column(function: Callable[[int], Any], shape: tuple[int, ...], n_jobs: int | None) -> list[Any]:
    return map_on_threads(
        function, range(shape[1]), thread_count(n_jobs) if shape[0] >= _FEWEST_ROWS_FOR_THREADS else 1
    )


def find_columns(wanted: Iterable[Any], labels: list[Hashable] | None, n_columns: int, argument: str) -> set[int]:
    """The indices of the columns that an argument gives by label, by index or as a mask."""
    marks = list(wanted)
    if marks and all(isinstance(mark, bool | np.bool_) for mark in marks):
        if len(marks) != n_columns:
            raise ValueError(f"{argument} is a mask of length {len(marks)}, but X has {n_columns} columns.")
        return set(np.flatnonzero(marks).tolist())
    places, marked = {label: place for place, label in enumerate(labels or ())}, set()
    for mark in marks:
        is_index = isinstance(mark, int | np.integer) and not isinstance(mark, bool) and 0 <= mark < n_columns
        if is_index and places.get(mark, mark) != mark:
            raise ValueError(f"In {argument}, {mark} is one column's label and another's index. Pass a mask.")
        if not is_index and not (isinstance(mark, Hashable) and mark in places):
            raise ValueError(f"{argument} has {mark!r}, which is neither a label nor an index of X's columns.")
        marked.add(int(mark) if is_index else places[mark])
    return marked
