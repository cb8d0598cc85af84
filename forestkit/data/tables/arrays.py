"""Reading one column from a NumPy array, or from Python objects."""

import contextlib
import datetime as dt
import numbers
from collections.abc import Sequence
from decimal import Decimal
from itertools import repeat
from typing import Any

import numpy as np

from forestkit.data.tables.cells import DAY, EPOCH, NUMERIC, Cells, Kind, Spelled

_EXACT_INTEGERS = 2.0**53  # From here on, a float64 cannot hold every integer.
_MICROSECOND = dt.timedelta(microseconds=1)
_FURTHEST_TIME = 290_000 * 366 * DAY  # About the most microseconds that fit 64 bits.


def is_missing(value: Any) -> bool:
    """Whether a Python object is None, NaN, NaT, masked or pandas' NA."""
    if value is None or value is np.ma.masked or type(value).__name__ in ("NAType", "NaTType"):
        return True
    return isinstance(value, numbers.Number | np.datetime64) and bool(value != value)


def read_array(array: np.ndarray, name: str) -> Cells:
    """The cells of a 1-D array of any dtype. `name` describes the array in errors."""
    if np.ma.is_masked(array) and array.dtype != object:  # Masked objects become None in a list.
        present = np.flatnonzero(~np.ma.getmaskarray(array))
        cells = read_array(np.asarray(array)[present], name)
        codes = np.full(len(array), -1)
        distinct, codes[present] = cells.coded()
        return cells._replace(values=distinct, codes=codes, unmerged=None)
    array = array if array.dtype == object else np.asarray(array)
    if array.dtype.kind in "biuf":
        floats = array.astype(np.float64, copy=False)
        kind = Kind.BOOLEAN if array.dtype.kind == "b" else Kind.NUMBER
        at_risk = array.itemsize > 8 or (array.dtype.kind in "iu" and reaches_inexact_integers(floats))
        return Cells(kind, floats, loses_digits=at_risk and len(np.unique(floats)) < len(np.unique(array)))
    if array.dtype.kind in "mM":
        return _read_times(array, name)
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} is complex. Use its real and imaginary parts as columns.")
    return read_objects(array.tolist(), name)


def read_objects(objects: Sequence[Any], name: str) -> Cells:
    """The cells of a list of Python objects."""
    types = set(map(type, objects)) - {type(None)}
    if types and types <= {float, int}:  # Plain numbers need no loop in Python.
        with contextlib.suppress(OverflowError):
            floats = np.array(objects, np.float64)
            if not (np.isnan(floats).all() or (int in types and reaches_inexact_integers(floats))):
                return Cells(Kind.NUMBER, floats)
    distinct, codes = code_objects(objects, name)
    if len(types) > 1 and not types.isdisjoint((bool, np.bool_)):  # A dict takes True for 1.
        pairs, codes = code_objects([(type(cell), cell) for cell in objects], name)
        distinct = [cell for _, cell in pairs]
    return read_distinct(distinct, codes, name)


def reaches_inexact_integers(floats: np.ndarray) -> bool:
    """Whether any float is so large that converting it from an integer may have rounded it."""
    return floats.size > 0 and max(np.fmax.reduce(floats, None), -np.fmin.reduce(floats, None)) >= _EXACT_INTEGERS


def _read_times(array: np.ndarray, name: str) -> Cells:
    """The cells of a datetime64 or timedelta64 array, in microseconds."""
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
    """The distinct objects in the order of appearance, and each row's index into them."""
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
    """The cells of a column of Python objects. Row i holds `distinct[codes[i]]`, or is missing if its code is -1.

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
    lookup = np.full(len(distinct) + 1, -1)
    unmerged = None
    found = set(kinds)
    if found == set(NUMERIC) or (may_mix and Kind.TEXT in found and len(found) > 1 and None not in found):
        texts = tuple(map(_spell, (distinct[code] for code in present), kinds, values, strict=True))
        lookup[present] = range(len(present))
        unmerged = Cells(Kind.TEXT, np.array(texts, object), lookup[codes], is_category)
        kind, values = (Kind.TEXT, texts) if Kind.TEXT in found else (Kind.NUMBER, values)
        kinds = (kind,) * len(kinds)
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
    lookup[present] = recoded
    zone = getattr(distinct[present[0]], "tzinfo", None)
    return Cells(
        kind=kinds[0],
        values=np.array(merged, object if kinds[0] == Kind.TEXT else np.float64),
        codes=lookup[codes],
        is_category=is_category,
        zone=zone and str(zone),
        loses_digits=kinds[0] == Kind.NUMBER and len(merged) < len({distinct[code] for code in present}),
        unmerged=unmerged,
    )


def as_text(cells: Cells) -> Cells:
    """A column as text, in which numbers are `Spelled`. A CSV reader makes numbers of a batch without words."""
    if cells.is_empty():
        return Cells(Kind.TEXT, np.empty(0, object), np.full(len(cells.by_row()), -1))
    if cells.unmerged or cells.kind not in NUMERIC:
        return cells.unmerged or cells
    values, codes = cells.coded()
    originals = values.astype(bool) if cells.kind == Kind.BOOLEAN else values
    texts = map(_spell, originals.tolist(), repeat(cells.kind), values.tolist())
    return Cells(Kind.TEXT, np.fromiter(texts, object), codes)


def _spell(original: Any, kind: Kind, value: Any) -> str:
    """The text for an object in a mixed column. `kind` and `value` are from `_read_object`."""
    if kind == Kind.TEXT:
        return value
    is_fraction = kind == Kind.NUMBER and not isinstance(original, numbers.Integral)
    text = Spelled(repr(value).removesuffix(".0") if is_fraction else original)
    text.kind, text.value = kind, value
    return text


def _read_object(value: Any, is_category: bool) -> tuple[Kind | None, Any]:
    """An object's kind and its value as a number or text, or `(None, None)` if the object cannot be read."""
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
            return Kind.NUMBER, float(Decimal(value) if isinstance(value, int) else value)  # A huge int becomes inf.
        case dt.datetime():
            epoch = EPOCH if value.tzinfo is None else EPOCH.replace(tzinfo=dt.UTC)
            whole = dt.datetime.__sub__(value, epoch) // _MICROSECOND
            return Kind.DATETIME if value.tzinfo is None else Kind.ZONED, whole + getattr(value, "nanosecond", 0) / 1000
        case dt.date():
            return Kind.DATETIME, (value - EPOCH.date()) / _MICROSECOND
        case dt.time(tzinfo=None):
            return Kind.TIME, (dt.datetime.combine(EPOCH, value) - EPOCH) / _MICROSECOND
        case dt.timedelta() if hasattr(value, "to_numpy"):  # A pandas Timedelta may look like zero to Python.
            return _read_object(value.to_numpy(), is_category)
        case dt.timedelta():
            return Kind.DURATION, value // _MICROSECOND
    if type(value).__name__ == "Period":
        return _read_object(value.start_time, is_category)
    # A category's levels may be anything, such as the intervals of pandas.cut.
    return (Kind.TEXT, str(value)) if is_category or type(value).__name__ in ("Interval", "UUID") else (None, None)
