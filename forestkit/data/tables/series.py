"""Reading one column of a pandas, polars or Arrow table."""

from typing import Any

import narwhals as nw
import numpy as np

from forestkit.data.tables.arrays import code_objects, reaches_inexact_integers, read_array, read_distinct, read_objects
from forestkit.data.tables.cells import Cells, Kind


def read_series(series: nw.Series[Any], name: str) -> Cells:
    """The cells of a narwhals series. `name` describes the column in errors."""
    native = series.to_native()
    if series.implementation.is_pandas() and hasattr(native.dtype, "pyarrow_dtype"):
        return read_series(nw.from_native(native.array.__arrow_array__(), series_only=True), name)
    dtype = series.dtype
    if dtype == nw.Time:  # Python's own times would be slow, and lose nanoseconds.
        nanoseconds = native.cast("time64[ns]") if series.implementation.is_pyarrow() else native
        return Cells(Kind.TIME, nw.from_native(nanoseconds, series_only=True).cast(nw.Int64).to_numpy() / 1000)
    if dtype == nw.Boolean:
        return Cells(Kind.BOOLEAN, series.cast(nw.Float64).to_numpy())
    if dtype.is_integer() or dtype.is_float():
        if dtype in (nw.Int128, nw.UInt128):  # NumPy has no such types.
            floats = series.cast(nw.Float64).to_numpy()
        else:
            floats = series.to_numpy().astype(np.float64, copy=False)
        at_risk = dtype.is_integer() and reaches_inexact_integers(floats)
        return Cells(Kind.NUMBER, floats, loses_digits=at_risk and len(np.unique(floats)) < series.n_unique())
    if isinstance(dtype, nw.Datetime | nw.Duration | nw.Date):
        cells = read_array(series.to_numpy(), name)
        zone = getattr(dtype, "time_zone", None)
        return cells._replace(kind=Kind.ZONED, zone=zone) if zone else cells
    if dtype.is_nested():
        raise TypeError(f"{name} holds lists or structs. Give each of their fields a column, or leave the column out.")
    is_category = isinstance(dtype, nw.Categorical | nw.Enum)
    cells = read_distinct(*code_series(series, name), name, is_category)
    return cells._replace(is_ordered=is_category and nw.is_ordered_categorical(series))


def read_pandas_series(series: Any, name: str) -> Cells:
    """The cells of a pandas series. Common dtypes bypass narwhals, whose overhead dominates on a small column."""
    if series.dtype.name in ("object", "str"):
        distinct, codes = _code_pandas_series(series, name)
        if series.dtype == object and not {False, True}.isdisjoint(distinct):  # pandas takes True for 1.
            return read_objects(series.tolist(), name)
        return read_distinct(distinct, codes, name)
    if isinstance(series.dtype, np.dtype):
        return read_array(series.to_numpy(), name)
    return read_series(nw.from_native(series, series_only=True), name)


def read_column(column: nw.Series[Any] | np.ndarray, name: str) -> Cells:
    return read_series(column, name) if isinstance(column, nw.Series) else read_array(column, name)


def code_series(series: nw.Series[Any], name: str) -> tuple[list[Any], np.ndarray]:
    """The distinct values, in a category's own order, and each row's index into them. narwhals has no call for this.

    A missing row has the index -1, or that of a distinct value that is itself missing.
    """
    native = series.to_native()
    library = nw.get_native_namespace(series)
    if series.implementation.is_pyarrow():
        if len(native) == 0 or library.types.is_null(native.type):
            return [], np.full(len(native), -1)
        if isinstance(native.type, library.BaseExtensionType) or library.types.is_run_end_encoded(native.type):
            return code_objects(_objects_in(native), name)
        if library.types.is_dictionary(native.type) and native.num_chunks > 1:
            return _code_chunks(native, name)
        if library.types.is_decimal(native.type) and native.type.bit_width < 128:  # Arrow cannot encode these.
            native = native.cast(library.decimal128(native.type.precision, native.type.scale))
        coded = native.dictionary_encode().combine_chunks()
        return _objects_in(coded.dictionary), coded.indices.cast("int32").fill_null(-1).to_numpy()
    if series.implementation.is_polars():
        if series.dtype not in (nw.String, nw.Categorical, nw.Enum):
            return code_objects(native.to_list(), name)
        if series.dtype != nw.Enum:
            native = native.cast(library.Enum(native.unique().drop_nulls().cast(library.String)))
        return native.dtype.categories.to_list(), native.to_physical().cast(library.Int32).fill_null(-1).to_numpy()
    return _code_pandas_series(native, name)


def _code_pandas_series(native: Any, name: str) -> tuple[list[Any], np.ndarray]:
    if native.dtype.name == "category":
        return native.array.categories.tolist(), native.array.codes
    try:
        codes, distinct = native.array.factorize()
    except TypeError:
        return code_objects(native.tolist(), name)
    return distinct.tolist(), codes


def _objects_in(arrow: Any) -> list[Any]:
    """An Arrow array's Python objects. Arrow alone would give pandas' intervals and periods as dicts and numbers."""
    is_from_pandas = getattr(arrow.type, "extension_name", "").startswith("pandas.")
    return arrow.to_pandas().tolist() if is_from_pandas else arrow.to_pylist()


def _code_chunks(chunked: Any, name: str) -> tuple[list[Any], np.ndarray]:
    """`code_series` for an Arrow dictionary column in several chunks.

    Each chunk has its own dictionary of levels, and Arrow cannot unify dictionaries that hold a null.
    """
    all_levels = [level for chunk in chunked.chunks for level in _objects_in(chunk.dictionary)]
    distinct, recoded = code_objects(all_levels, name)
    lookups = np.split(recoded, np.cumsum([len(chunk.dictionary) for chunk in chunked.chunks])[:-1])
    if chunked.type.ordered:
        # The longest dictionary gives the order, and must hold every other dictionary's levels in that order.
        longest = max(lookups, key=len)
        positions = np.full(len(distinct), -1)
        positions[longest] = np.arange(len(longest))
        if positions.min() < 0 or any((np.diff(positions[lookup]) < 0).any() for lookup in lookups):
            raise ValueError(f"{name} is ordered, but its chunks list different levels. Give them one dictionary.")
        distinct = [distinct[code] for code in longest]
        lookups = [positions[lookup] for lookup in lookups]
    codes = [chunk.indices.cast("int32").fill_null(-1).to_numpy() for chunk in chunked.chunks]
    return distinct, np.concatenate([np.append(lookup, -1)[part] for lookup, part in zip(lookups, codes, strict=True)])
