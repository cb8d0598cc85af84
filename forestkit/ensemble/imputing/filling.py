"""Writing values into the gaps of a user's table, in a copy of the same kind and with the same types."""

import datetime as dt
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from decimal import Decimal
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from forestkit.data.columns.column import Column
from forestkit.data.columns.decoding import decode, levels_of
from forestkit.data.tables.arrays import is_missing, read_distinct
from forestkit.data.tables.cells import DAY, NUMERIC, Cells, Kind
from forestkit.data.tables.opening import as_array
from forestkit.data.tables.text_formats import Unreadable, read_value
from forestkit.ensemble.imputing.spelling import spell_date, spell_number

MAX_DECIMALS = 8
MANY_DECIMALS = -1

# The class of the cells that each type of column is given. Any other type converts `decode`'s values itself.
_CELL_TYPES = {nw.Boolean: bool, nw.String: str, nw.Binary: bytes, nw.Decimal: Decimal, nw.Date: dt.date}
_ARRAY_TYPES = {"b": bool, "i": int, "u": int, "f": float, "U": str, "S": bytes}


def count_decimals(values: np.ndarray) -> int:
    """The fewest decimal places that spell all the values, or MANY_DECIMALS."""
    with np.errstate(over="ignore"):
        return next((n for n in range(MAX_DECIMALS + 1) if (values.round(n) == values).all()), MANY_DECIMALS)


class Fill(NamedTuple):
    """The values for the gaps of one column."""

    label: Any  # As the table has it, or the column's position in an array.
    column: Column
    decimals: int  # `count_decimals` of the column at fit. Text and Decimals get as many.
    given: Cells  # The table's own column.
    rows: np.ndarray
    encoded: np.ndarray
    texts: np.ndarray | None  # The values as the column spelled them at fit, if it did.

    @property
    def kind(self) -> Kind:
        """What the new cells are. Text at fit is text again if the table's own column shows no other kind."""
        is_untyped = self.given.kind in (Kind.EMPTY, Kind.NUMBER) and self.given.is_empty()
        return Kind.TEXT if self.texts is not None and is_untyped else self.column.kind

    @property
    def needs_another_type(self) -> bool:
        """Whether the column has no value and a type of another kind, as a reader gives floats for an empty one."""
        return self.given.kind not in (Kind.EMPTY, Kind.TEXT, self.kind) and self.given.is_empty()

    def values(self, cell_type: type | None = None) -> np.ndarray:
        """The values as cells of this class, or as `decode` gives them."""
        column = self.column
        if self.texts is not None and cell_type is None and self.kind == Kind.TEXT:
            return self.texts
        encoded = self.encoded
        if column.tick and column.levels is None:
            encoded = np.rint(encoded / column.tick) * column.tick
        values = decode(column, encoded)
        if cell_type in (str, bytes):
            example = max(self.given.values.tolist(), key=len, default="") if self.given.kind == Kind.TEXT else ""
            texts = [self._spelled(value, example) for value in values] if self.texts is None else self.texts
            return np.array(texts if cell_type is str else [text.encode() for text in texts], object)
        if column.kind == Kind.TEXT and cell_type in (bool, int, float):  # Codes that were text at fit.
            values = np.array([read_value(text, Kind.BOOLEAN)[0] for text in values])
        if cell_type is bool:
            return values.astype(np.float64) > 0.5
        if cell_type is int:
            return np.array([round(value) for value in values.astype(np.float64).tolist()], object)
        if cell_type is Decimal:
            spell = repr if self.decimals == MANY_DECIMALS else f"{{:.{self.decimals}f}}".format
            return np.array([Decimal(spell(value)) for value in values.astype(np.float64).tolist()], object)
        return values.astype("M8[D]") if cell_type is dt.date else values

    def values_among(self, levels: Sequence[Any]) -> list[Any]:
        """The values as a category's own objects, such as intervals, or integers that no float holds."""
        cells = read_distinct(levels, np.arange(len(levels)), "X", is_category=True)
        by_value = dict(zip(cells.by_row().tolist(), levels, strict=True))
        values = _objects(self.values(self.cell_type_among(levels)))
        keys = levels_of(self.column, self.encoded).tolist() if self.column.levels else values
        return [by_value.get(key, value) for key, value in zip(keys, values, strict=True)]

    def cell_type_among(self, cells: Any) -> type | None:
        """The class for new cells among these objects. It is int only if the numbers at fit were whole too."""
        examples = {type(cell): cell for cell in cells if not is_missing(cell)}.values()
        types = {type(cell.item() if isinstance(cell, np.number | np.bool_ | np.str_) else cell) for cell in examples}
        if len(types) > 1:
            return next((own for own in (str, Decimal, float) if own in types), None)
        if self.kind == Kind.NUMBER and types <= {int}:
            return float if self.decimals else int
        return next(iter(types), None)

    def _spelled(self, value: Any, example: str) -> str:
        """A value as text that the column reads back, where no spelling is known from the fit."""
        column = self.column
        if column.kind == Kind.NUMBER and column.levels is None:
            return spell_number(value, column.text_format, None if self.decimals == MANY_DECIMALS else self.decimals)
        if column.kind == Kind.NUMBER:
            return np.format_float_positional(value, trim="-")
        if column.kind == Kind.DATETIME:
            iso = str(np.datetime_as_string(value, "D" if column.tick == DAY else "auto"))
            return spell_date(iso, column.text_format, example)
        return str(value.item() if isinstance(value, np.generic) else value)


def _objects(values: np.ndarray) -> list[Any]:
    """`tolist`, except that times in nanoseconds, which Python lacks, do not become integers."""
    return list(values) if values.dtype in ("M8[ns]", "m8[ns]") else values.tolist()


def fill_table(X: Any, fills: list[Fill]) -> Any:
    """A list of rows becomes an array."""
    if isinstance(X, list | tuple) and (not X or isinstance(X[0], Mapping)):
        return _fill_records(X, fills)
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        return _fill_array(as_array(X, "X").copy(), fills)
    library = nw.get_native_namespace(frame)
    if frame.implementation.is_pandas():
        X = X.copy()
        for fill in fills:
            X[fill.label] = _fill_pandas(X[fill.label], fill, library)
        return X
    fill_series = _fill_polars if frame.implementation.is_polars() else _fill_arrow
    filled = (
        nw.from_native(fill_series(X[own.label], own, library), series_only=True).alias(own.label) for own in fills
    )
    return frame.with_columns(filled).to_native()


@contextmanager
def _converting(fill: Fill, dtype: Any, library_error: type[Exception] = ValueError) -> Iterator[None]:
    try:
        yield
    except (OverflowError, TypeError, Unreadable, ValueError, library_error) as error:
        raise ValueError(
            f"Column {fill.label!r} of X has the type {dtype}, which cannot hold the values for its gaps. Widen it."
        ) from error


def _fill_array(array: np.ndarray, fills: list[Fill]) -> np.ndarray:
    for fill in fills:
        if fill.needs_another_type and fill.kind not in NUMERIC:
            array = array.astype(object)
        kind = array.dtype.kind
        with _converting(fill, array.dtype):
            values = fill.values(fill.cell_type_among(array[:, fill.label]) if kind == "O" else _ARRAY_TYPES.get(kind))
            if kind in "SU":  # NumPy would cut longer texts short.
                array = array.astype(np.promote_types(array.dtype, values.astype(kind).dtype), copy=False)
            array[fill.rows, fill.label] = _objects(values)
    return array


def _fill_records(records: Any, fills: list[Fill]) -> list[dict[Any, Any]]:
    filled = [dict(record) for record in records]
    for fill in fills:
        key = fill.label if fill.label in filled[0] else str(fill.label)
        cell_type = fill.cell_type_among(record[key] for record in records)
        if cell_type is None and fill.kind not in NUMERIC and fill.given.is_empty():  # In JSON, a date is text.
            cell_type = str
        for row, value in zip(fill.rows.tolist(), _objects(fill.values(cell_type)), strict=True):
            filled[row][key] = value
    return filled


def _typed_values(fill: Fill, series: Any) -> np.ndarray:
    """The values for a series of any library that has a type."""
    dtype = nw.from_native(series, series_only=True).dtype
    if dtype == nw.Decimal and not 0 <= fill.decimals <= dtype.scale:
        fill = fill._replace(decimals=dtype.scale)
    return fill.values(int if dtype.is_integer() else float if dtype.is_float() else _CELL_TYPES.get(type(dtype)))


def _fill_pandas(series: Any, fill: Fill, pandas: Any) -> Any:
    if hasattr(series.dtype, "pyarrow_dtype"):
        filled = _fill_arrow(series.array.__arrow_array__(), fill, nw.dependencies.get_pyarrow())
        return pandas.Series(pandas.arrays.ArrowExtensionArray(filled), series.index)
    if isinstance(series.dtype, pandas.SparseDtype):
        return _fill_pandas(series.sparse.to_dense(), fill, pandas).astype(series.dtype)
    if fill.needs_another_type:
        return pandas.Series(fill.values(), series.index)
    cells = series.array.copy()
    if series.dtype.name == "category":
        values = fill.values_among(cells.categories.tolist())
        if added := [value for value in dict.fromkeys(values) if value not in cells.categories]:
            cells = cells.add_categories(added)
        cells[fill.rows] = values
    elif series.dtype == object:
        cells[fill.rows] = _objects(fill.values(fill.cell_type_among(cells)))
    else:
        with _converting(fill, series.dtype):
            cells[fill.rows] = pandas.Series(_typed_values(fill, series)).astype(series.dtype).array
    return pandas.Series(cells, series.index, series.dtype if series.dtype == object else None)


def _order(n_rows: int, fill: Fill) -> np.ndarray:
    """The indices that put the values in the gaps, in a column that has them at its end."""
    order = np.arange(n_rows)
    order[fill.rows] = n_rows + np.arange(len(fill.rows))
    return order


def _fill_polars(series: Any, fill: Fill, polars: Any) -> Any:
    def as_series(values: np.ndarray) -> Any:
        return polars.Series(series.name, values.tolist() if values.dtype == object else values)

    if fill.needs_another_type or series.dtype == polars.Null:
        return as_series(fill.values())
    with _converting(fill, series.dtype, polars.exceptions.PolarsError):
        added = as_series(_typed_values(fill, series)).cast(series.dtype)
    return polars.concat([series, added]).gather(_order(len(series), fill))


def _fill_arrow(chunked: Any, fill: Fill, arrow: Any) -> Any:
    kind = chunked.type
    if fill.needs_another_type or kind == arrow.null():
        return arrow.chunked_array([arrow.array(fill.values())])
    is_coded = arrow.types.is_dictionary(kind)
    plain = kind.value_type if is_coded else arrow.large_string() if kind == arrow.string_view() else kind
    cells = chunked.cast(plain)
    with _converting(fill, kind, arrow.ArrowException):
        values = _typed_values(fill, cells)
        if values.dtype == object and not arrow.types.is_temporal(plain):
            added = arrow.array(values, plain)
        else:  # Only times may be cut to a coarser unit.
            added = arrow.array(values).cast(plain, safe=not arrow.types.is_temporal(plain))
    whole = arrow.chunked_array([*cells.chunks, added]).take(_order(len(chunked), fill))
    if not is_coded:
        return whole.cast(kind)
    from pyarrow import compute

    levels = arrow.concat_arrays([*(chunk.dictionary for chunk in chunked.chunks), added]).unique().drop_null()
    indices = compute.index_in(whole.combine_chunks(), levels).cast(kind.index_type)
    return arrow.chunked_array([arrow.DictionaryArray.from_arrays(indices, levels, ordered=kind.ordered)])
