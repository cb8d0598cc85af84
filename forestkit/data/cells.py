"""One column of any table, read into numbers or text, whichever library holds it."""

import datetime as dt
import numbers
from collections.abc import Sequence
from decimal import Decimal
from enum import StrEnum
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

_EXACT_INTEGERS = 2.0**53
_MICROSECOND = dt.timedelta(microseconds=1)
SECOND = 10**6
MINUTE = 60 * 10**6
DAY = 86_400 * 10**6
_FURTHEST_TIME = 290_000 * 366 * DAY  # Microseconds that still fit 64 bits.
EPOCH = dt.datetime(1970, 1, 1)


class Kind(StrEnum):
    """Times of every kind are held as microseconds. Each value completes the sentence 'the column holds ...'."""

    NUMBER = "numbers"
    BOOLEAN = "booleans"
    TEXT = "text"
    DATETIME = "dates without a time zone"
    ZONED = "dates with a time zone"
    TIME = "times of day"
    DURATION = "durations"
    EMPTY = "only missing values"


class SpelledNumber(str):
    """A number in a column that also holds text. It equals its spelling, so that 7 and "7" are one level."""


class Cells(NamedTuple):
    kind: Kind
    values: np.ndarray  # Floats with NaN for missing, or text. With `codes`, the distinct values.
    codes: np.ndarray | None = None  # -1 for missing.
    is_category: bool = False
    is_ordered: bool = False
    zone: str | None = None
    loses_digits: bool = False  # Some values that differ became the same float.

    def by_row(self) -> np.ndarray:
        return self.values if self.codes is None else np.append(self.values, np.nan)[self.codes]

    def coded(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct values, and each row's index into them."""
        if self.codes is not None:
            return self.values, self.codes
        distinct, codes = np.unique(self.values, return_inverse=True)
        is_missing = np.isnan(self.values)
        return distinct[~np.isnan(distinct)], np.where(is_missing, -1, codes)

    def is_empty(self) -> bool:
        return bool(np.isnan(self.values).all() if self.codes is None else (self.codes < 0).all())

    def counts(self) -> np.ndarray:
        """The number of rows for each of the distinct values."""
        distinct, codes = self.coded()
        return np.bincount(codes.astype(np.intp) + 1, minlength=len(distinct) + 1)[1:]

    def used_values(self) -> tuple[list[Any], np.ndarray]:
        """The distinct values that some row has, and their numbers of rows."""
        counts = self.counts()
        return self.coded()[0][counts > 0].tolist(), counts[counts > 0]

    def with_values(self, kind: Kind, values: np.ndarray) -> "Cells":
        """The same rows, with floats in place of the `used_values`."""
        by_code = np.full(len(self.coded()[0]) + 1, np.nan)
        by_code[:-1][self.counts() > 0] = values
        return Cells(kind, by_code[self.coded()[1]])

    def only(self, rows: np.ndarray) -> "Cells":
        """With all other rows missing."""
        distinct, codes = self.coded()
        kept = np.full(len(codes), -1)
        kept[rows] = codes[rows]
        return self._replace(values=distinct, codes=kept)

    def take(self, rows: np.ndarray) -> "Cells":
        return self._replace(values=self.values[rows]) if self.codes is None else self._replace(codes=self.codes[rows])


def is_missing(value: Any) -> bool:
    if value is None or value is np.ma.masked or type(value).__name__ in ("NAType", "NaTType"):
        return True
    return isinstance(value, numbers.Number | np.datetime64) and bool(value != value)


def read_array(array: np.ndarray, name: str) -> Cells:
    """`name` says in an error what was being read."""
    if np.ma.is_masked(array):
        present = np.flatnonzero(~np.ma.getmaskarray(array))
        cells = read_array(np.asarray(array)[present], name)
        codes = np.full(len(array), -1)
        distinct, codes[present] = cells.coded()
        return cells._replace(values=distinct, codes=codes)
    array = np.asarray(array)
    if array.dtype.kind in "biuf":
        floats = array.astype(np.float64, copy=False)
        kind = Kind.BOOLEAN if array.dtype.kind == "b" else Kind.NUMBER
        at_risk = array.itemsize > 8 or (array.dtype.kind in "iu" and reaches_inexact_integers(floats))
        return Cells(kind, floats, loses_digits=at_risk and len(np.unique(floats)) < len(np.unique(array)))
    if array.dtype.kind in "mM":
        return _read_times(array, name)
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} is complex. Use its real and imaginary parts as columns.")
    return read_distinct(*code_objects(array.tolist(), name), name)


def reaches_inexact_integers(floats: np.ndarray) -> bool:
    return floats.size > 0 and max(np.fmax.reduce(floats, None), -np.fmin.reduce(floats, None)) >= _EXACT_INTEGERS


def _read_times(array: np.ndarray, name: str) -> Cells:
    family = f"{array.dtype.kind}8"
    unit = np.datetime_data(array.dtype)[0]
    is_finer = unit in ("ns", "ps", "fs", "as")
    if not is_finer and unit != "us":
        furthest = np.array(_FURTHEST_TIME, f"{family}[us]").astype(array.dtype).astype(np.int64)
        if (is_beyond := (abs(array.astype(np.int64)) > furthest) & ~np.isnat(array)).any():
            raise ValueError(f"{name} holds a time beyond 290,000 years in row {is_beyond.argmax()}. Check its unit.")
    whole = array.astype(f"{family}[us]", copy=False)
    floats = whole.view(np.int64).astype(np.float64)
    loses_digits = False
    if is_finer and (rest := np.nan_to_num((array - whole) / np.timedelta64(1, "us"))).any():
        floats += rest
        loses_digits = len(np.unique(floats)) < len(np.unique(array))
    floats[np.isnat(array)] = np.nan
    return Cells(Kind.DATETIME if family == "M8" else Kind.DURATION, floats, loses_digits=loses_digits)


def code_objects(objects: Sequence[Any], name: str) -> tuple[list[Any], np.ndarray]:
    codes: dict[Any, int] = {}
    try:
        by_row = np.fromiter((codes.setdefault(value, len(codes)) for value in objects), np.intp, len(objects))
    except TypeError:
        row = next(row for row, value in enumerate(objects) if type(value).__hash__ is None or isinstance(value, tuple))
        raise _unreadable(objects[row], name, row) from None
    return list(codes), by_row


def _unreadable(value: Any, name: str, row: int) -> TypeError:
    return TypeError(
        f"{name} holds a {type(value).__name__} in row {row}. "
        "Every cell of the argument must be a string, a date, a time or a number: convert the column or leave it out."
    )


def read_distinct(
    distinct: Sequence[Any], codes: np.ndarray, name: str, is_category: bool = False, may_mix: bool = True
) -> Cells:
    """Read Python objects, of which each row holds the one that its code names, or none if that is -1.

    With `may_mix`, a column that holds some text is read as text throughout.
    """
    if set(map(type, distinct)) == {str}:
        return Cells(Kind.TEXT, np.array(distinct, object), codes, is_category)
    present = [code for code, value in enumerate(distinct) if not is_missing(value)]
    if is_category and len({isinstance(distinct[code], str) for code in present}) > 1:
        present = np.intersect1d(present, codes).tolist()  # A level that no row has, such as "n/a", does not count.
    if not present:
        return Cells(Kind.EMPTY, np.empty(0), np.full(len(codes), -1))
    kinds, values = zip(*(_read_object(distinct[code], is_category) for code in present), strict=True)
    if {Kind.BOOLEAN, Kind.NUMBER} == set(kinds):
        kinds = (Kind.NUMBER,) * len(kinds)
    elif may_mix and Kind.TEXT in kinds and None not in kinds:
        values = tuple(map(_spell, (distinct[code] for code in present), kinds, values))
        kinds = (Kind.TEXT,) * len(kinds)
    for code, kind in zip(present, kinds, strict=True):
        if kind is None:
            raise _unreadable(distinct[code], name, int(np.argmax(codes == code)))
        if kind != kinds[0]:
            raise TypeError(
                f"{name} mixes {kinds[0]} ({distinct[present[0]]!r}) with {kind} ({distinct[code]!r}, first in row "
                f"{np.argmax(codes == code)}). Give it one type, and use None or NaN for missing values."
            )
    # Different objects may be the same value, such as a date and the midnight that begins it.
    merged, recoded = code_objects(values, name)
    lookup = np.full(len(distinct) + 1, -1)
    lookup[present] = recoded
    zone = getattr(distinct[present[0]], "tzinfo", None)
    return Cells(
        kind=kinds[0],
        values=np.array(merged, object if kinds[0] == Kind.TEXT else np.float64),
        codes=lookup[codes],
        is_category=is_category,
        zone=zone and str(zone),
        loses_digits=kinds[0] == Kind.NUMBER and len(merged) < len({distinct[code] for code in present}),
    )


def _spell(original: Any, kind: Kind, value: Any) -> str:
    if kind == Kind.NUMBER:
        return SpelledNumber(original if isinstance(original, numbers.Integral) else repr(value).removesuffix(".0"))
    return value if kind == Kind.TEXT else str(original)


def _read_object(value: Any, is_category: bool) -> tuple[Kind | None, Any]:
    match value:
        case str():
            return Kind.TEXT, str.__str__(value)
        case bytes():
            return Kind.TEXT, value.decode(errors="backslashreplace")
        case bool() | np.bool_():
            return Kind.BOOLEAN, float(value)
        case np.datetime64() | np.timedelta64():
            cells = _read_times(np.array([value]), "X")
            return cells.kind, cells.values[0]
        case numbers.Real() | Decimal():
            return Kind.NUMBER, float(Decimal(value) if isinstance(value, int) else value)  # Too large is infinite.
        case dt.datetime():
            epoch = EPOCH if value.tzinfo is None else EPOCH.replace(tzinfo=dt.UTC)
            whole = dt.datetime.__sub__(value, epoch) // _MICROSECOND
            return Kind.DATETIME if value.tzinfo is None else Kind.ZONED, whole + getattr(value, "nanosecond", 0) / 1000
        case dt.date():
            return Kind.DATETIME, (value - EPOCH.date()) / _MICROSECOND
        case dt.time(tzinfo=None):
            return Kind.TIME, (dt.datetime.combine(EPOCH, value) - EPOCH) / _MICROSECOND
        case dt.timedelta() if hasattr(value, "to_numpy"):  # To Python, one from pandas may look like zero.
            return _read_object(value.to_numpy(), is_category)
        case dt.timedelta():
            return Kind.DURATION, value // _MICROSECOND
    if type(value).__name__ == "Period":
        return _read_object(value.start_time, is_category)
    # A category's levels may be anything, such as the intervals of pandas.cut.
    return (Kind.TEXT, str(value)) if is_category or type(value).__name__ in ("Interval", "UUID") else (None, None)


def read_series(series: nw.Series[Any], name: str) -> Cells:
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
        floats = (
            series.to_numpy().astype(np.float64, copy=False)
            if dtype not in (nw.Int128, nw.UInt128)
            else series.cast(nw.Float64).to_numpy()
        )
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
    # Older polars calls a Categorical ordered, by the order in which its levels happened to come.
    has_order = dtype == nw.Enum or (is_category and not series.implementation.is_polars())
    return cells._replace(is_ordered=has_order and nw.is_ordered_categorical(series))


def read_pandas_series(series: Any, name: str) -> Cells:
    """The common types go past narwhals, which takes longer to wrap a small column than this takes to read it."""
    if series.dtype.name in ("object", "str"):
        return read_distinct(*_code_pandas_series(series, name), name)
    if isinstance(series.dtype, np.dtype):
        return read_array(series.to_numpy(), name)
    return read_series(nw.from_native(series, series_only=True), name)


def read_column(column: nw.Series[Any] | np.ndarray, name: str) -> Cells:
    return read_series(column, name) if isinstance(column, nw.Series) else read_array(column, name)


def code_series(series: nw.Series[Any], name: str) -> tuple[list[Any], np.ndarray]:
    """The distinct values, in a category's own order, and each row's code. narwhals has no call for this."""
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
    """Arrow alone would give the intervals and periods of pandas as dicts and bare numbers."""
    is_from_pandas = getattr(arrow.type, "extension_name", "").startswith("pandas.")
    return arrow.to_pandas().tolist() if is_from_pandas else arrow.to_pylist()


def _code_chunks(chunked: Any, name: str) -> tuple[list[Any], np.ndarray]:
    """Each chunk of an Arrow dictionary column has its own levels, and Arrow cannot unify those that hold a null."""
    distinct, recoded = code_objects(
        [level for chunk in chunked.chunks for level in _objects_in(chunk.dictionary)], name
    )
    lookups = np.split(recoded, np.cumsum([len(chunk.dictionary) for chunk in chunked.chunks])[:-1])
    if chunked.type.ordered:
        longest = max(lookups, key=len)
        places = np.full(len(distinct), -1)
        places[longest] = np.arange(len(longest))
        if places.min() < 0 or any((np.diff(places[lookup]) < 0).any() for lookup in lookups):
            raise ValueError(f"{name} is ordered, but its chunks list different levels. Give them one dictionary.")
        distinct = [distinct[code] for code in longest]
        lookups = [places[lookup] for lookup in lookups]
    codes = [chunk.indices.cast("int32").fill_null(-1).to_numpy() for chunk in chunked.chunks]
    return distinct, np.concatenate([np.append(lookup, -1)[part] for lookup, part in zip(lookups, codes, strict=True)])
