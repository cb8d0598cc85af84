"""Whatever was passed as X, behind one interface."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
from scipy import sparse

from forestkit.data.matrix.blocks import Matrix
from forestkit.data.tables.arrays import reaches_inexact_integers, read_array, read_objects
from forestkit.data.tables.cells import Cells, Kind
from forestkit.data.tables.records import record_labels, record_rows
from forestkit.data.tables.series import read_pandas_series, read_series
from forestkit.data.tables.text_formats import TextFormat

MAX_ROWS = 500_000_000  # Kernels index twice the rows, and their ranks with some margin, in 32 bits.
_MAX_CELLS_AS_OBJECTS = 500  # Up to this size, reading cell by cell beats asking a library for each column.


class Table(NamedTuple):
    shape: tuple[int, int]
    labels: list[Hashable] | None  # The column labels, if X has any.
    read_column: Callable[[int], Cells]
    numbers: Matrix | None = None  # The whole table as floats, if it is numeric and can be converted at once.
    read_rows: Callable[[], Any] = lambda: None  # Gives a small table's rows as Python objects, and otherwise None.
    # Formats by column index that were learned elsewhere, as on a table that this one is part of. A format of None
    # keeps its column as text.
    text_formats: dict[int, TextFormat | None] | None = None
    has_column_order: bool = True  # False for records, whose keys may come in any order.

    def select(self, positions: list[int]) -> Table:
        """The columns at these positions, in this order and without their labels."""
        return Table(
            shape=(self.shape[0], len(positions)),
            labels=None,
            read_column=lambda index: self.read_column(positions[index]),
            numbers=None if self.numbers is None else self.numbers[:, positions],
            read_rows=lambda: (rows := self.read_rows()) and [[row[index] for index in positions] for row in rows],
        )


def describe_column(labels: list[Hashable] | None, index: int) -> str:
    """A column's name at the start of a message, such as "Column 'age' of X"."""
    return f"Column {index if labels is None else labels[index]!r} of X"


def as_array(data: Any, name: str) -> np.ndarray:
    """`np.asarray(data)`, except that a mask is kept, and so are a list's objects if NumPy would alter them."""
    if isinstance(data, np.ndarray):
        return data if np.ma.is_masked(data) else np.asarray(data)
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"The rows of {name} differ in length. Use None for a missing value.") from error
    # NumPy would turn the numbers into text if a list holds both, and round large integers beside floats.
    keeps_objects = array.dtype.kind in "SU" or (array.dtype.kind == "f" and reaches_inexact_integers(array))
    return np.asarray(data, object) if keeps_objects and isinstance(data, list | tuple) else array


def in_memory(X: Any) -> Any:
    """X in a form that can be read more than once. An Arrow record batch, or a stream of them, becomes a table."""
    arrow = nw.dependencies.get_pyarrow()
    return arrow.table(X) if arrow and isinstance(X, arrow.RecordBatch | arrow.RecordBatchReader) else X


def take_rows(X: Any, rows: np.ndarray) -> Any:
    """Some rows of a table, in a table of the same library."""
    if isinstance(X, list | tuple):
        return [X[row] for row in rows]
    if (arrow := nw.dependencies.get_pyarrow()) and isinstance(X, arrow.Table):  # It cannot take rows of string views.
        fields = [old.with_type(arrow.large_string()) if old.type == arrow.string_view() else old for old in X.schema]
        X = X.cast(arrow.schema(fields, X.schema.metadata))
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    return frame[rows].to_native() if isinstance(frame, nw.DataFrame) else X[rows]


def take_column(X: Any, label: Hashable) -> tuple[Any, Any]:
    """One column of a table that has labels, and the table without it. Both are of the table's own library."""
    if isinstance(X, list | tuple):
        return [row.get(label) for row in X], [{key: row[key] for key in row if key != label} for row in X]
    frame: Any = nw.from_native(X, eager_only=True)
    return frame.get_column(label).to_native(), frame.drop([label]).to_native()


def open_table(X: Any, wanted_labels: list[Hashable] | None = None) -> Table:
    """X as a Table, or an error that says why it cannot be one.

    `wanted_labels` are a fitted model's column labels. They are the keys that are read from records, and they stay
    columns even if an Arrow table calls them its index.
    """
    if isinstance(X, Table):
        return X
    if isinstance(X, list | tuple) and (isinstance(X[0], Mapping) if X else wanted_labels):
        return _open_records(X, wanted_labels or record_labels(X))
    if sparse.issparse(X):
        return _open_sparse(X)
    if not isinstance(X, np.ndarray | list | tuple):
        X = in_memory(X)
        if hasattr(X, "__dask_graph__"):
            raise TypeError("X is a Dask collection. Use X.compute(), or fit with forestkit.ensemble.fit_sharded.")
        try:
            frame = nw.from_native(X, pass_through=True)
        except nw.exceptions.DuplicateError as error:
            raise ValueError(f"X has duplicate column labels, so rename or drop them. {error}") from None
        if isinstance(frame, nw.LazyFrame):
            raise TypeError("X is a lazy table. Load it first, with X.collect().")
        if isinstance(frame, nw.DataFrame):
            return _open_frame(without_stored_index(frame, wanted_labels or []))
        if hasattr(X, "to_frame"):
            raise ValueError(
                "X is a series, which could be a row or a column. Reshape your data into a table, "
                "as in frame.iloc[[row]] or frame[[label]]."
            )
    if isinstance(X, Mapping):
        raise TypeError("X is a dict. Pass one record as [record], or make a table of a dict of columns.")
    return _open_array(as_array(X, "X"))


def open_training_table(X: Any, wanted_labels: list[Hashable] | None = None) -> Table:
    """`open_table`, checked to be neither empty nor too tall."""
    table = open_table(X, wanted_labels)
    for count, noun in zip(table.shape, ("sample", "feature"), strict=True):
        if count == 0:
            raise ValueError(f"X has 0 {noun}(s) (shape={table.shape}) while a minimum of 1 is required.")
    if (n_rows := table.shape[0]) > MAX_ROWS:
        raise ValueError(f"X has {n_rows:,} rows, and the limit is {MAX_ROWS:,}. Fit on a sample of them.")
    return table


def _open_records(records: Sequence[Any], labels: list[Hashable]) -> Table:
    rows = record_rows(records, labels)

    def read_column(index: int) -> Cells:
        return read_objects([row[index] for row in rows], describe_column(labels, index))

    small_rows = rows if len(rows) * len(labels) <= _MAX_CELLS_AS_OBJECTS else None
    return Table((len(rows), len(labels)), labels, read_column, read_rows=lambda: small_rows, has_column_order=False)


def without_stored_index(frame: nw.DataFrame[Any], wanted_labels: list[Hashable]) -> nw.DataFrame[Any]:
    """The frame without the columns in which Arrow and Parquet keep a pandas index.

    An index is not a feature, and may give the target away.
    """
    if frame.implementation.is_pandas():
        return frame
    metadata = frame.to_native().schema.pandas_metadata if frame.implementation.is_pyarrow() else None
    named = [label for label in (metadata or {}).get("index_columns", ()) if label not in wanted_labels]
    stored = [label for label in frame.columns if label.startswith("__index_level_") or label in named]
    return frame.drop(stored) if stored else frame


def _check_two_dimensions(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise ValueError(
            f"X must be a table of rows and columns, but it has shape {shape}. "
            "Reshape your data with X.reshape(-1, 1) if it is one column, or X.reshape(1, -1) if it is one row."
        )


def _as_floats(array: np.ndarray) -> np.ndarray | None:
    """The array as the floats that kernels read, or None if its columns must be read one by one."""
    if array.dtype.kind not in "biuf" or array.itemsize > 8 or np.ma.is_masked(array):
        return None
    floats = array.astype(np.float32 if np.can_cast(array.dtype, np.float32) else np.float64, copy=False)
    if array.dtype.kind != "f" and array.itemsize == 8 and reaches_inexact_integers(floats):
        return None
    return floats if floats.flags.forc and floats.flags.aligned else np.array(floats, order="C")


def _open_array(array: np.ndarray) -> Table:
    _check_two_dimensions(array.shape)

    def read_column(index: int) -> Cells:
        return read_array(array[:, index], describe_column(None, index))

    return Table(array.shape, labels=None, read_column=read_column, numbers=_as_floats(array))


def _open_frame(frame: nw.DataFrame[Any]) -> Table:
    labels: list[Any] = frame.columns
    native = frame.to_native()
    shape = frame.shape
    is_pandas = frame.implementation.is_pandas()
    is_small = shape[0] * shape[1] <= _MAX_CELLS_AS_OBJECTS
    numbers = _as_numbers(native) if is_pandas and not is_small else None

    def read_column(index: int) -> Cells:
        name = describe_column(labels, index)
        if numbers is not None:
            return Cells(Kind.NUMBER, numbers[:, index].astype(np.float64))
        if not is_pandas:
            return read_series(frame.get_column(labels[index]), name)
        return read_pandas_series(native[labels[index]], name)

    def read_rows() -> Any:
        try:
            return (native.to_numpy(object).tolist() if is_pandas else frame.rows()) if is_small else None
        except NotImplementedError:  # pandas cannot convert every Arrow type.
            return None

    return Table(shape, labels, read_column, numbers, read_rows)


def _as_numbers(frame: Any) -> np.ndarray | None:
    """A numeric pandas frame as floats, or else None. One call converts what may be thousands of columns."""
    dtypes = set(frame.dtypes)
    if not all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" and dtype.itemsize <= 8 for dtype in dtypes):
        return None
    numbers = _as_floats(frame.to_numpy())
    has_integers = any(dtype.kind != "f" for dtype in dtypes)
    return None if numbers is None or (has_integers and reaches_inexact_integers(numbers)) else numbers


def _open_sparse(X: Any) -> Table:
    _check_two_dimensions(X.shape)
    try:
        if X.format in ("bsr", "coo", "csc", "csr"):  # scipy converts these formats without checking indices.
            X = type(X)(X)
            if X.format != "coo":
                X.check_format(full_check=True)
    except ValueError as error:
        raise ValueError(f"X is a damaged sparse matrix: {error}. Build it again.") from None
    matrix = sparse.csr_array(X)  # Duplicate entries are summed in the matrix's own type, as `toarray` would.
    if read_array(matrix.data, "X").loses_digits:
        raise ValueError("X holds integers too large to tell apart as floats. Subtract an offset from them.")
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()

    def read_column(index: int) -> Cells:
        raise ValueError("A sparse X holds only numbers, but categories are expected. Pass it as an array or a frame.")

    return Table(matrix.shape, None, read_column, matrix.astype(np.float64, copy=False))
