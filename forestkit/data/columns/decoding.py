"""From the floats of the matrix back to a column's own values."""

import datetime as dt
from functools import partial

import numpy as np

from forestkit.data.columns.codes import FIRST_LEVEL
from forestkit.data.columns.column import Column
from forestkit.data.tables.cells import EPOCH, Kind, find_zone


def levels_of(column: Column, encoded: np.ndarray) -> np.ndarray:
    """The cells as `Cells` hold them: text or floats, with None or NaN for missing and for a pooled level."""
    if column.levels is None:
        return encoded
    missing = None if column.kind == Kind.TEXT else np.nan
    by_code = np.array([*[missing] * (0 if column.is_ordered else FIRST_LEVEL), *column.levels, missing])
    return by_code.astype(object if missing is None else np.float64)[np.nan_to_num(encoded, nan=-1).astype(np.intp)]


def decode(column: Column, encoded: np.ndarray) -> np.ndarray:
    """The cells as a user would hold them. Booleans, times of day and dates with a time zone are Python's."""
    values = levels_of(column, encoded)
    if column.kind in (Kind.NUMBER, Kind.TEXT, Kind.EMPTY):
        return values
    is_missing = np.isnan(values)
    if column.kind == Kind.BOOLEAN:
        return np.where(is_missing, None, values > 0) if is_missing.any() else values > 0  # type: ignore[call-overload]
    whole = np.floor(np.nan_to_num(values))
    times = whole.astype(np.int64).astype("m8[us]")
    if not column.tick and column.kind in (Kind.DATETIME, Kind.DURATION) and (values > whole).any():
        times = times + np.rint(np.nan_to_num(values - whole) * 1000).astype("m8[ns]")
    times[is_missing] = np.timedelta64("NaT", "us")
    if column.kind == Kind.DURATION:
        return times
    if column.kind == Kind.DATETIME:
        return np.datetime64(EPOCH) + times
    as_object = dt.datetime.time if column.kind == Kind.TIME else partial(in_zone, column=column)
    return np.array([None if span is None else as_object(EPOCH + span) for span in times.tolist()], object)


def in_zone(moment: dt.datetime, column: Column) -> dt.datetime:
    """A moment in UTC, as the column shows it. `fromtimestamp` would fail on Windows for dates before 1970."""
    return moment.replace(tzinfo=dt.UTC).astimezone(find_zone(column.zone))
