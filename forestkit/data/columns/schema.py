"""What a model knows of its columns, and how it turns any table with those columns into a matrix of floats."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from forestkit.data.columns.codes import MISSING
from forestkit.data.columns.column import list_some
from forestkit.data.columns.features import Extraction, Layout
from forestkit.data.matrix.blocks import InfiniteValue, Matrix
from forestkit.data.tables.arrays import as_text
from forestkit.data.tables.cells import NUMERIC, Cells, Kind
from forestkit.data.tables.opening import Table, describe_column, open_table
from forestkit.threads import map_on_threads, thread_count
from forestkit.warning import warn

_MIN_ROWS_FOR_THREADS = 16_384  # A shorter column is read in less time than it takes to hand it to a thread.
_MAX_COLUMNS_LISTED = 10  # In a warning or an error.
_FLOATS = np.dtype(np.float64), np.dtype(np.float32)


@dataclass(frozen=True)
class Schema(Layout):
    """The columns that a model was fitted on, and what it saw of them."""

    with_missing: frozenset[int] = frozenset()  # The indices of the features that had missing values at fit.
    # The columns whose numbers were too large to be fractions, so that "5%" can only mean 5 there.
    takes_percent: frozenset[int] = frozenset()
    # `hash_rows` of a few training rows, by which a report knows them in another table.
    row_hashes: tuple[int, ...] = field(default=(), compare=False)
    # By feature: its lowest and highest value at fit. None if that is not known, as for a model from release 0.2.
    ranges: np.ndarray | None = field(default=None, compare=False)

    def find_column(self, label: Any, argument: str) -> int:
        """The index of the column that an argument gives by label, by index, or by its `name_of`."""
        if isinstance(label, Hashable) and not isinstance(label, bool | np.bool_):
            for names in (self.labels or (), [*map(self.name_of, range(len(self.columns)))]):
                if label in names:
                    return list(names).index(label)
        if isinstance(label, bool | np.bool_):
            raise ValueError(f"{argument} has {label!r}, which is neither a label nor an index of X's columns.")
        return resolve_columns([label], self.labels, len(self.columns), argument).pop()

    def of_columns(self, indices: list[int]) -> Schema:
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

    def encode(self, X: Any, model_name: str, n_jobs: int | None = 1, is_training: bool = False) -> Matrix:
        """Any table with the schema's columns, opened or not, as a matrix. `model_name` is for messages."""
        # For one row of floats, or one dict as a web handler has it, opening a table takes longer than predicting.
        if type(X) is np.ndarray and X.shape == self._plain_row_shape and X.dtype in _FLOATS:
            return X
        if type(X) is list and len(X) == 1 and type(X[0]) is dict and self.labels is not None:
            try:
                if (matrix := self._encode_rows([map(X[0].__getitem__, self.labels)])) is not None:
                    return matrix
            except KeyError:
                pass  # `open_table` knows other spellings of a key, and words the error.

        table = self._match_columns(open_table(X, self.labels), model_name)
        if table.numbers is not None and self._holds_only_numbers:
            matrix = table.numbers
        elif (rows := table.read_rows()) is None or (matrix := self._encode_rows(rows)) is None:
            matrix = self._encode_columns(table, n_jobs)
        # A missing value in a single row is ordinary, and no sign of a column that was lost.
        if table.shape[0] > 1 and isinstance(matrix, np.ndarray) and not is_training:
            self._warn_of_empty_columns(matrix, table, model_name)
        return matrix

    @cached_property
    def _holds_only_numbers(self) -> bool:
        return all(column.kind in NUMERIC and column.levels is None for column in self.columns)

    @cached_property
    def _plain_row_shape(self) -> tuple[int, int] | None:
        """The shape of a one-row float array, or None if encoding would change that or warn of it."""
        return (1, len(self.columns)) if self._holds_only_numbers and self.feature_names is None else None

    @cached_property
    def _cell_encoders(self) -> list[Callable[[Any], float | None]]:
        return [column.encode_cell for column in self.columns]

    def _encode_rows(self, rows: Any) -> np.ndarray | None:
        """A fast path for serving: the matrix of a few rows of Python objects, or None if a cell needs more care."""
        rows = [list(row) for row in rows] if self.extractions else rows
        codes = [encode(cell) for row in rows for encode, cell in zip(self._cell_encoders, row, strict=True)]
        if None in codes:
            return None
        matrix = np.array(codes, np.float64).reshape(-1, len(self.columns))
        if not self.extractions:
            return matrix
        extracted: list[list[float | None]] = [[] for _ in rows]
        for source, extractor, kept in self.extractions:
            is_text = self.columns[source].kind == Kind.TEXT
            for row, values, own in zip(rows, matrix.tolist(), extracted, strict=True):
                if is_text and type(row[source]) is not str:  # Only a null can have come so far.
                    own += [column.null_code for column in kept.values()]
                    continue
                results = extractor.of_cell(row[source] if is_text else values[source])
                own += [it.encode_cell(results[index]) if it.n_codes else results[index] for index, it in kept.items()]
        return np.hstack([matrix, np.array(extracted, np.float64).reshape(len(rows), len(self.extracted))])

    def _encode_columns(self, table: Table, n_jobs: int | None) -> np.ndarray:
        matrix = np.empty((table.shape[0], len(self.feature_columns)), order="F")

        def encode(index: int) -> str | None:
            return self.encode_column(index, table.read_column(index), describe_column(self.labels, index), matrix)

        for message in filter(None, for_each_column(encode, table.shape, n_jobs)):
            warn(message)
        return matrix

    @cached_property
    def _placed_extractions(self) -> dict[int, list[tuple[Extraction, int]]]:
        """By column: its extractions, each with the index of its first feature."""
        placed: dict[int, list[tuple[Extraction, int]]] = {}
        first = len(self.columns)
        for extraction in self.extractions:
            placed.setdefault(extraction.source, []).append((extraction, first))
            first += len(extraction.kept)
        return placed

    def encode_column(self, index: int, cells: Cells, name: str, matrix: np.ndarray) -> str | None:
        """Write all the features of one column into the matrix. Returns the text of a warning, or None."""
        column = self.columns[index]
        placed = self._placed_extractions.get(index, ())
        if placed and column.kind == Kind.TEXT:
            cells = as_text(cells)
            if cells.kind != Kind.TEXT:
                raise TypeError(f"{name} held text at fit, but now holds {cells.kind}. Keep it as text.")
        message = column.encode(cells, name, matrix[:, index], index in self.takes_percent)
        for extraction, first in placed:
            own = cells if column.kind == Kind.TEXT else Cells(column.kind, matrix[:, index])
            extraction.encode(own, matrix[:, first : first + len(extraction.kept)])
        return message

    def _match_columns(self, table: Table, model_name: str) -> Table:
        """The table with just the schema's columns, in order. They match by label if both sides have labels."""
        if self.labels is not None and table.labels is not None:
            return table if table.labels == self.labels else table.select(self.positions_in(table, model_name))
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
        return table

    def positions_in(self, table: Table, model_name: str = "the model") -> list[int]:
        """Each column's position in a table: by its label, or its own index if either side has no labels."""
        if self.labels is None or table.labels is None:
            return list(range(len(self.columns)))
        positions = {label: position for position, label in enumerate(table.labels)}
        if not all(label in positions for label in self.labels):
            # A CSV or Arrow file spells the label 0 as "0".
            fitted_labels = set(self.labels)
            spelled = {str(label): position for label, position in positions.items() if label not in fitted_labels}
            positions = {label: spelled[str(label)] for label in self.labels if str(label) in spelled} | positions
        if absent := [label for label in self.labels if label not in positions]:
            listed = list_some(absent, _MAX_COLUMNS_LISTED)
            near = get_close_matches(str(absent[0]), list(spelled), n=1)
            advice = f"Is {near[0]!r} one of them under another name?" if near else "Add them, even if empty."
            raise ValueError(f"X lacks columns that {model_name} was fitted with: {listed}. {advice}")
        return [positions[label] for label in self.labels]

    def read_levels(self, table: Table) -> dict[int, Cells]:
        """The cells of each column with levels, by index, with rare and unseen levels as the table has them.

        `encode` must have accepted the table.
        """
        return {
            index: column.parsed(table.read_column(position), "X", index in self.takes_percent)
            for index, (column, position) in enumerate(zip(self.columns, self.positions_in(table), strict=True))
            if column.levels is not None
        }

    @cached_property
    def _coded_columns(self) -> np.ndarray:
        return np.flatnonzero(self.n_codes)

    def _warn_of_empty_columns(self, matrix: np.ndarray, table: Table, model_name: str) -> None:
        """Warn of columns that are missing in every row, but had no missing value at fit."""

        def is_empty(index: int) -> bool:
            column = self.columns[index]
            if not (matrix[:, index] == MISSING if column.n_codes else np.isnan(matrix[:, index])).all():
                return False
            if column.levels is None:
                return True
            # New levels are coded as missing too, but have their own warning, so the table itself is asked.
            return column.parsed(table.read_column(index), "X", index in self.takes_percent).is_empty()

        suspects = np.isnan(matrix[0])  # Only a column that is missing in the first row needs a full look.
        if len(coded := self._coded_columns):
            suspects[coded] = matrix[0, coded] == MISSING
        if empty := sorted(
            filter(is_empty, set(suspects[: len(self.columns)].nonzero()[0].tolist()) - self.with_missing)
        ):
            others = list_some([*map(self.name_of, empty[1:])], _MAX_COLUMNS_LISTED - 1)
            warn(
                f"{describe_column(self.labels, empty[0])} is missing in every row, but never was when {model_name} "
                f"was fitted{f', and so are {others}' if others else ''}. Check how the table was read or joined."
            )

    def missing_cells(self, matrix: np.ndarray) -> np.ndarray:
        return np.isnan(matrix) | ((matrix == MISSING) & (self.n_codes > 0))

    def refuse_infinity(self, matrix: Matrix, rows: np.ndarray | None = None) -> None:
        """Raise a ValueError that names the column and the row of the first infinity, if there is one.

        `rows` gives each matrix row's index in the user's table, if the matrix holds only some of the rows.
        """
        if np.isinf(matrix.data if sparse.issparse(matrix) else matrix).any():
            where_rows, where_columns = (abs(matrix) == np.inf).nonzero()
            first = np.argmin(where_rows)
            row = where_rows[first] if rows is None else rows[where_rows[first]]
            raise infinity_error(describe_column(self.labels, int(self.sources[where_columns[first]])), row) from None

    @contextmanager
    def locating_infinity(self, matrix: Matrix, rows: np.ndarray | None = None) -> Iterator[None]:
        """Turn a kernel's InfiniteValue into the error of `refuse_infinity`."""
        try:
            yield
        except InfiniteValue:
            self.refuse_infinity(matrix, rows)
            raise


def widest(*ranges: np.ndarray) -> np.ndarray:
    """The `Schema.ranges` of several sets of rows together. A feature without values has -inf at both ends."""
    lows, highs = np.transpose(ranges)
    highest = highs.max(axis=1)
    return np.column_stack([np.minimum(np.where(highs > -np.inf, lows, np.inf).min(axis=1), highest), highest])


def infinity_error(name: str, row: int) -> ValueError:
    return ValueError(f"{name} holds infinity in row {row}. Use NaN for a missing value, or clip it.")


def for_each_column(function: Callable[[int], Any], shape: tuple[int, ...], n_jobs: int | None) -> list[Any]:
    """`function(index)` for each column of a table of this shape, on several threads if the table is tall.

    If it refuses several columns, one error lists them.
    """
    errors = {}

    def attempt(index: int) -> Any:
        try:
            return function(index)
        except (TypeError, ValueError) as error:
            errors[index] = error

    results = map_on_threads(attempt, range(shape[1]), thread_count(n_jobs) if shape[0] >= _MIN_ROWS_FOR_THREADS else 1)
    if not errors:
        return results
    first, *others = (errors[index] for index in sorted(errors))
    if others:
        n_unlisted = len(errors) - _MAX_COLUMNS_LISTED
        listed = [*map(str, [first, *others][:_MAX_COLUMNS_LISTED]), *[f"And {n_unlisted:,} more."] * (n_unlisted > 0)]
        first.args = ("\n".join([f"{len(errors):,} columns cannot be read.", *listed]),)
    raise first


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
