"""What a model knows of its columns, and how it turns any table with those columns into a matrix of floats."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from forestkit.data.columns.codes import MISSING
from forestkit.data.columns.column import Column
from forestkit.data.matrix.blocks import InfiniteValue, Matrix
from forestkit.data.tables.cells import NUMERIC, Cells, Kind
from forestkit.data.tables.opening import Table, describe_column
from forestkit.threads import map_on_threads, thread_count
from forestkit.warning import warn

_MIN_ROWS_FOR_THREADS = 16_384  # A shorter column is read in less time than it takes to hand it to a thread.
_MAX_COLUMNS_LISTED = 10  # In a warning or an error.


@dataclass(frozen=True)
class Schema:
    """The columns that a model was fitted on, in the order of the matrix.

    `positions` below gives each of these columns' index in another table, or is None if the indices are the same.
    """

    labels: list[Hashable] | None  # None for a table without column labels, such as an array.
    columns: list[Column]
    with_missing: frozenset[int] = frozenset()  # The indices of the columns that had missing values at fit.
    # The columns whose numbers were too large to be fractions, so that "5%" can only mean 5 there.
    takes_percent: frozenset[int] = frozenset()
    # `hash_rows` of a few training rows, by which a report knows them in another table.
    row_hashes: tuple[int, ...] = field(default=(), compare=False)

    @cached_property
    def holds_only_numbers(self) -> bool:
        return all(column.kind in NUMERIC and column.levels is None for column in self.columns)

    @cached_property
    def plain_row_shape(self) -> tuple[int, int] | None:
        """The shape of a one-row float array that can skip `encode`, or None if `encode` would change it or warn."""
        return (1, len(self.columns)) if self.holds_only_numbers and self.feature_names is None else None

    @cached_property
    def n_codes(self) -> np.ndarray:
        """`Column.n_codes` for each column."""
        return np.array([column.n_codes for column in self.columns])

    def name_of(self, index: int) -> str:
        """A column's name for display: its label, or "x3" for an integer label or index."""
        label = index if self.labels is None else self.labels[index]
        return f"x{label}" if isinstance(label, Integral) else str(label)

    def find_column(self, label: Any, argument: str) -> int:
        """The index of the column that an argument gives by label, by index, or by its `name_of`."""
        if isinstance(label, Hashable) and not isinstance(label, bool | np.bool_):
            for names in (self.labels or (), [*map(self.name_of, range(len(self.columns)))]):
                if label in names:
                    return list(names).index(label)
        if isinstance(label, bool | np.bool_):
            raise ValueError(f"{argument} has {label!r}, which is neither a label nor an index of X's columns.")
        return resolve_columns([label], self.labels, len(self.columns), argument).pop()

    def of_columns(self, indices: list[int]) -> "Schema":
        """The schema of a matrix with only these columns."""
        return Schema(
            labels=[*indices] if self.labels is None else [self.labels[index] for index in indices],
            columns=[self.columns[index] for index in indices],
            with_missing=frozenset(new for new, old in enumerate(indices) if old in self.with_missing),
            takes_percent=frozenset(new for new, old in enumerate(indices) if old in self.takes_percent),
        )

    @property
    def feature_names(self) -> np.ndarray | None:
        """scikit-learn's `feature_names_in_`: the labels if all are strings, or else None."""
        is_named = self.labels is not None and all(isinstance(label, str) for label in self.labels)
        return np.array(self.labels, object) if is_named else None

    def encode(self, table: Table, model_name: str, n_jobs: int | None = 1, is_training: bool = False) -> Matrix:
        """The table as a matrix with the schema's columns in order. `model_name` is for messages."""
        positions = self._find_columns(table, model_name)
        matrix = self._encode(table, positions, n_jobs)
        # A missing value in a single row is ordinary, and no sign of a column that was lost.
        if table.shape[0] > 1 and isinstance(matrix, np.ndarray) and not is_training:
            self._warn_of_empty_columns(matrix, table, positions, model_name)
        return matrix

    def encode_record(self, X: Any) -> np.ndarray | None:
        """`encode` for a list of one dict, as a web handler has it, without opening a table. None for any other X."""
        if type(X) is not list or len(X) != 1 or type(record := X[0]) is not dict or self.labels is None:
            return None
        try:
            return self._encode_plain_cells([map(record.__getitem__, self.labels)], None)
        except KeyError:
            return None

    def _encode(self, table: Table, positions: list[int] | None, n_jobs: int | None) -> Matrix:
        if table.numbers is not None and self.holds_only_numbers:
            return table.numbers if positions is None else table.numbers[:, positions]
        rows = None if table.read_rows is None else table.read_rows()
        if rows is not None and (matrix := self._encode_plain_cells(rows, positions)) is not None:
            return matrix

        def read_column(index: int) -> Cells:
            return table.read_column(index if positions is None else positions[index])

        return self._encode_columns(read_column, table.shape[0], n_jobs)

    @cached_property
    def _coded_columns(self) -> np.ndarray:
        return np.flatnonzero(self.n_codes)

    def _warn_of_empty_columns(
        self, matrix: np.ndarray, table: Table, positions: list[int] | None, model_name: str
    ) -> None:
        """Warn of columns that are missing in every row, but had no missing value at fit."""
        suspects = np.isnan(matrix[0])  # Only a column that is missing in the first row needs a full look.
        if len(coded := self._coded_columns):
            suspects[coded] = matrix[0, coded] == MISSING
        empty = []
        for index in set(suspects.nonzero()[0].tolist()) - self.with_missing:
            column = self.columns[index]
            encoded = matrix[:, index]
            if not column.n_codes and not np.isnan(encoded).all():
                continue
            if column.levels is not None and np.any(encoded > 0):
                continue
            # New levels are coded as missing too, but have their own warning, so the table itself is asked.
            if column.levels is None or self._cells_of(table, positions, index).is_empty():
                empty.append(index)
        if empty:
            ellipsis = ", ..." if len(empty) > _MAX_COLUMNS_LISTED else ""
            others = ", ".join(repr(self.name_of(index)) for index in sorted(empty)[1:_MAX_COLUMNS_LISTED]) + ellipsis
            warn(
                f"{describe_column(self.labels, min(empty))} is missing in every row, but never was when {model_name} "
                f"was fitted{f', and so are {others}' if others else ''}. Check how the table was read or joined."
            )

    def with_learned_formats(self, table: Table) -> Table:
        """The table, set to read its text columns by the formats that this schema has learned."""
        positions = self.positions_in(table)
        formats = {
            position: column.text_format
            for position, column in zip(positions, self.columns, strict=True)
            if column.text_format or column.kind == Kind.TEXT
        }
        return table._replace(text_formats=formats)

    def continued_by(self, other: "Schema") -> "Schema":
        """This schema for a warm start, checked against `other`, the new table's schema. Only ticks can change."""
        if len(other.columns) != len(self.columns):
            raise ValueError(
                f"warm_start needs the {len(self.columns)} columns of the first fit, but X has {len(other.columns)}."
            )
        by_label = dict(zip(other.labels or (), other.columns, strict=False))
        columns = []
        for index, old in enumerate(self.columns):
            new = by_label.get(self.labels[index], old) if by_label and self.labels else other.columns[index]
            if new.kind != Kind.EMPTY and (old.kind == Kind.EMPTY or (old.levels is None) != (new.levels is None)):
                raise ValueError(
                    f"{describe_column(self.labels, index)} has another type than at first. Set warm_start=False."
                )
            columns.append(old if new.kind == Kind.EMPTY else replace(old, tick=min(old.tick, new.tick)))
        return replace(self, columns=columns)

    def read_levels(self, table: Table) -> dict[int, Cells]:
        """The cells of each column with levels, by index, with rare and unseen levels as the table has them.

        `encode` must have accepted the table.
        """
        positions = self._find_labels(table.labels, "the model")
        wanted = [index for index, column in enumerate(self.columns) if column.levels is not None]
        return {index: self._cells_of(table, positions, index) for index in wanted}

    def positions_in(self, table: Table) -> list[int]:
        """Each column's position in a table that `encode` has accepted."""
        return self._find_labels(table.labels, "the model") or list(range(len(self.columns)))

    def _cells_of(self, table: Table, positions: list[int] | None, index: int) -> Cells:
        """The table's cells for the schema's column `index`. Text is parsed if the column held values at fit."""
        cells = table.read_column(index if positions is None else positions[index])
        return self.columns[index].parsed(cells, "X", index in self.takes_percent)

    def _find_labels(self, labels: list[Hashable] | None, model_name: str) -> list[int] | None:
        """Each column's position among a table's `labels`, or None if the labels are equal or either side has none."""
        if self.labels is None or labels is None or labels == self.labels:
            return None
        positions = {label: position for position, label in enumerate(labels)}
        if not all(label in positions for label in self.labels):
            # A CSV or Arrow file spells the label 0 as "0".
            fitted_labels = set(self.labels)
            spelled = {str(label): position for label, position in positions.items() if label not in fitted_labels}
            positions = {label: spelled[str(label)] for label in self.labels if str(label) in spelled} | positions
        if absent := [label for label in self.labels if label not in positions]:
            ellipsis = ", ..." if len(absent) > _MAX_COLUMNS_LISTED else ""
            listed = ", ".join(map(repr, absent[:_MAX_COLUMNS_LISTED])) + ellipsis
            near = get_close_matches(str(absent[0]), list(spelled), n=1)
            advice = f"Is {near[0]!r} one of them under another name?" if near else "Add them, even if empty."
            raise ValueError(f"X lacks columns that {model_name} was fitted with: {listed}. {advice}")
        return [positions[label] for label in self.labels]

    def _find_columns(self, table: Table, model_name: str) -> list[int] | None:
        """Each column's position in the table, by label if both have labels. None if the columns match by position."""
        if self.labels is not None and table.labels is not None:
            return self._find_labels(table.labels, model_name)
        if not table.has_column_order:
            raise ValueError(f"X holds dicts, but {model_name} was fitted without column names. Pass rows as lists.")
        if table.shape[1] != len(self.columns):
            raise ValueError(
                f"X has {table.shape[1]} features, but {model_name} is expecting {len(self.columns)} features as input."
            )
        if self.feature_names is not None:
            message = f"X does not have valid feature names, but {model_name} was fitted with feature names"
            warn(f"{message}, so its columns are matched by position.")
        elif table.labels is not None and [*map(str, table.labels)] != [*map(str, range(len(self.columns)))]:
            message = f"X has feature names, but {model_name} was fitted without feature names"
            warn(f"{message}, so its columns are matched by position.")
        return None

    def _encode_plain_cells(self, rows: Any, positions: list[int] | None) -> np.ndarray | None:
        """A fast path for serving: the matrix of a few rows of Python objects, or None if a cell needs more care."""
        if positions is not None:
            rows = [[row[position] for position in positions] for row in rows]
        codes = [encode(cell) for row in rows for encode, cell in zip(self._plain_encoders, row, strict=True)]
        return None if None in codes else np.array(codes, np.float64).reshape(-1, len(self.columns))

    @cached_property
    def _plain_encoders(self) -> list[Callable[[Any], float | None]]:
        return [column.encode_plain for column in self.columns]

    def _encode_columns(self, read_column: Callable[[int], Cells], n_rows: int, n_jobs: int | None) -> np.ndarray:
        matrix = np.empty((n_rows, len(self.columns)), order="F")

        def encode(index: int) -> str | None:
            name = describe_column(self.labels, index)
            takes_percent = index in self.takes_percent
            return self.columns[index].encode(read_column(index), name, matrix[:, index], takes_percent)

        for message in filter(None, for_each_column(encode, matrix.shape, n_jobs)):
            warn(message)
        return matrix

    @contextmanager
    def locating_infinity(self, matrix: Matrix, rows: np.ndarray | None = None) -> Iterator[None]:
        """Turn a kernel's InfiniteValue into a ValueError that names the column and the row.

        `rows` gives each matrix row's index in the user's table, if the matrix holds only some of the rows.
        """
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
    """`function(index)` for each column of a table of this shape, on several threads if the table is tall."""
    return map_on_threads(function, range(shape[1]), thread_count(n_jobs) if shape[0] >= _MIN_ROWS_FOR_THREADS else 1)


def resolve_columns(wanted: Iterable[Any], labels: list[Hashable] | None, n_columns: int, argument: str) -> set[int]:
    """The indices of the columns that an argument gives by label, by index or as a mask."""
    marks = list(wanted)
    if marks and all(isinstance(mark, bool | np.bool_) for mark in marks):
        if len(marks) != n_columns:
            raise ValueError(f"{argument} is a mask of length {len(marks)}, but X has {n_columns} columns.")
        return set(np.flatnonzero(marks).tolist())
    positions = {label: position for position, label in enumerate(labels or ())}
    marked = set()
    for mark in marks:
        is_index = isinstance(mark, int | np.integer) and not isinstance(mark, bool) and 0 <= mark < n_columns
        if is_index and positions.get(mark, mark) != mark:
            raise ValueError(f"In {argument}, {mark} is one column's label and another's index. Pass a mask.")
        if not is_index and not (isinstance(mark, Hashable) and mark in positions):
            raise ValueError(f"{argument} has {mark!r}, which is neither a label nor an index of X's columns.")
        marked.add(int(mark) if is_index else positions[mark])
    return marked
