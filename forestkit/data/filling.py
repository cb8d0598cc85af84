"""Writing values into the gaps of a user's table, in a copy of the same kind and with the same types."""

import datetime as dt
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from forestkit.data.cells import DAY, Kind
from forestkit.data.columns import NUMERIC, Column
from forestkit.data.decoding import decode, levels_of
from forestkit.data.tables.opening import as_array
from forestkit.data.tables.text_formats import read_value, spell_number


class Fill(NamedTuple):
    """The values for the gaps of one column."""

    label: Any  # As the table has it, or the column's position in an array.
    column: Column
    given_kind: Kind  # What the table's own column holds.
    rows: np.ndarray
    encoded: np.ndarray

    def values(self, like: Any) -> np.ndarray:
        """The values, in the form of the present cell `like`, if there is one."""
        column = self.column
        encoded = self.encoded
        if column.tick and column.levels is None:
            encoded = np.rint(encoded / column.tick) * column.tick
        if self.given_kind == Kind.TEXT and column.kind != Kind.TEXT:
            return np.array([_spelled(value, column) for value in decode(column, encoded)], object)
        values = decode(column, encoded)
        if column.kind == Kind.TEXT and self.given_kind in (Kind.NUMBER, Kind.BOOLEAN):  # Codes that were text at fit.
            values = np.array([read_value(text, self.given_kind)[0] for text in levels_of(column, encoded)])
        if isinstance(like, bool | np.bool_):
            return values.astype(np.float64) > 0.5
        if isinstance(like, int | np.integer):
            return np.rint(values.astype(np.float64)).astype(np.int64)
        if isinstance(like, Decimal):
            return np.array([Decimal(value).quantize(like) for value in values.tolist()], object)
        return values.astype("M8[D]") if type(like) is dt.date else values


def _spelled(value: Any, column: Column) -> str:
    """A value as text that the column reads back."""
    if column.kind == Kind.NUMBER:
        return spell_number(value, column.text_format) if column.levels is None else f"{value:.17g}"
    if column.kind == Kind.DATETIME:
        return str(np.datetime_as_string(value, "D" if column.tick == DAY else "auto"))
    return str(value.item() if isinstance(value, np.generic) else value)


def fill_table(X: Any, fills: list[Fill]) -> Any:
    """A list of rows becomes an array."""
    if isinstance(X, list | tuple) and (not X or isinstance(X[0], Mapping)):
        return _fill_records(X, fills)
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        array = as_array(X, "X").copy()
        for fill in fills:
            like = _present_cell(array[:, fill.label], fill) if array.dtype.kind != "f" else None
            array[fill.rows, fill.label] = fill.values(like)
        return array
    texts = {label for label, dtype in frame.schema.items() if dtype == nw.String}
    fills = [
        fill._replace(given_kind=Kind.TEXT) if fill.label in texts and fill.given_kind == Kind.EMPTY else fill
        for fill in fills
    ]
    if frame.implementation.is_pandas():
        X = X.copy()
        for fill in fills:
            X[fill.label] = _fill_pandas(X[fill.label], fill, nw.get_native_namespace(frame))
        return X
    fill_series = _fill_polars if frame.implementation.is_polars() else _fill_arrow
    library = nw.get_native_namespace(frame)
    filled = {fill.label: fill_series(X[fill.label], fill, library) for fill in fills}
    return frame.with_columns(
        nw.from_native(own, series_only=True).alias(label) for label, own in filled.items()
    ).to_native()


def _present_cell(cells: Any, fill: Fill) -> Any:
    """The first cell that is no gap, or None. The rows ascend."""
    row = int(np.count_nonzero(fill.rows == np.arange(len(fill.rows))))
    return cells[row] if row < len(cells) else None


def _fill_records(records: Any, fills: list[Fill]) -> list[dict[Any, Any]]:
    filled = [dict(record) for record in records]
    for fill in fills:
        key = fill.label if fill.label in filled[0] else str(fill.label)
        cells = [record[key] for record in records]
        # In JSON, 3 may be a float, and a date is text.
        like = next((cell for cell in cells if type(cell) is float and cell == cell), _present_cell(cells, fill))
        if like is None and fill.column.kind not in (Kind.NUMBER, Kind.BOOLEAN):
            fill = fill._replace(given_kind=Kind.TEXT)
        for row, value in zip(fill.rows.tolist(), fill.values(like).tolist(), strict=True):
            filled[row][key] = value
    return filled


def _like(series: Any, fill: Fill, cell: Any) -> Any:
    """A present cell of a typed column or, if there is none, one that is made up from its type."""
    if cell is not None:
        return cell
    dtype = nw.from_native(series, series_only=True).dtype
    return 0 if dtype.is_integer() and _suits(series, fill) else dt.date.min if dtype == nw.Date else None


def _fill_pandas(series: Any, fill: Fill, pandas: Any) -> Any:
    if hasattr(series.dtype, "pyarrow_dtype"):
        filled = _fill_arrow(series.array.__arrow_array__(), fill, nw.dependencies.get_pyarrow())
        return pandas.Series(pandas.arrays.ArrowExtensionArray(filled), series.index)
    values = fill.values(_like(series, fill, _present_cell(series.array, fill)))
    cells = series.array.copy()
    if series.dtype.name == "category":
        by_text = {str(level): level for level in cells.categories}  # Levels such as intervals are read as their text.
        levels = [
            by_text.get(value, value) if isinstance(value, str) else value for value in pandas.Series(values).tolist()
        ]
        cells = cells.add_categories([level for level in dict.fromkeys(levels) if level not in cells.categories])
        cells[fill.rows] = levels
    elif fill.given_kind == Kind.EMPTY and not _suits(series, fill):
        cells = pandas.Series(values).array
    else:
        own = values.tolist() if series.dtype == object or values.dtype == "M8[D]" else values
        cells[fill.rows] = (
            pandas.Series(own, dtype=object if series.dtype == object else None).astype(series.dtype).array
        )
    return pandas.Series(cells, series.index, dtype=cells.dtype if series.dtype != object else object)


def _suits(series: Any, fill: Fill) -> bool:
    """Whether a column without any value has a type that can hold the values."""
    dtype = nw.from_native(series, series_only=True).dtype
    kind = fill.column.kind
    if dtype in (nw.String, nw.Categorical, nw.Enum):
        return kind == Kind.TEXT or fill.given_kind == Kind.TEXT
    if dtype.is_numeric() or dtype == nw.Boolean:
        return kind == (Kind.BOOLEAN if dtype == nw.Boolean else Kind.NUMBER) and dtype != nw.Decimal
    return dtype == nw.Object or (dtype.is_temporal() and kind not in (Kind.TEXT, *NUMERIC))


def _order(n_rows: int, fill: Fill) -> np.ndarray:
    """The indices that put the values in the gaps, in a column that has them at its end."""
    order = np.arange(n_rows)
    order[fill.rows] = n_rows + np.arange(len(fill.rows))
    return order


def _fill_polars(series: Any, fill: Fill, polars: Any) -> Any:
    values = fill.values(_like(series, fill, _present_cell(series, fill)))
    added = polars.Series(series.name, values.tolist() if values.dtype == object else values)
    if len(added) == len(series) and not _suits(series, fill):
        return added
    return polars.concat([series, added.cast(series.dtype)]).gather(_order(len(series), fill))


def _fill_arrow(chunked: Any, fill: Fill, arrow: Any) -> Any:
    cell = _present_cell(chunked, fill)
    added = arrow.array(fill.values(_like(chunked, fill, None if cell is None else cell.as_py())))
    if len(added) == len(chunked) and not _suits(chunked, fill):
        return arrow.chunked_array([added])
    kind = chunked.type
    is_coded = arrow.types.is_dictionary(kind)
    plain = kind.value_type if is_coded else arrow.large_string() if kind == arrow.string_view() else kind
    whole = arrow.chunked_array([*chunked.cast(plain).chunks, added.cast(plain, safe=False)]).take(
        _order(len(chunked), fill)
    )
    if not is_coded:
        return whole.cast(kind)
    from pyarrow import compute

    levels = (
        arrow.concat_arrays([*(chunk.dictionary for chunk in chunked.chunks), added.cast(plain)]).unique().drop_null()
    )
    indices = compute.index_in(whole.combine_chunks(), levels).cast(kind.index_type)
    return arrow.chunked_array([arrow.DictionaryArray.from_arrays(indices, levels, ordered=kind.ordered)])
