"""One column of any table as numbers or text, whichever library held it. The readers are in `tables/`."""

import datetime as dt
import re
import zoneinfo
from enum import StrEnum
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

# Times of every kind are held as microseconds, and dates as microseconds since EPOCH.
SECOND = 10**6
MINUTE = 60 * 10**6
DAY = 86_400 * 10**6
EPOCH = dt.datetime(1970, 1, 1)

_FIXED_OFFSET = re.compile(r"(?:UTC)?([-+])(0[0-9]|1[0-4]):([0-5][0-9])")


class Kind(StrEnum):
    """The type of a column's values. Each value completes the sentence 'the column holds ...' in error messages."""

    NUMBER = "numbers"
    BOOLEAN = "booleans"
    TEXT = "text"
    DATETIME = "dates without a time zone"
    ZONED = "dates with a time zone"
    TIME = "times of day"
    DURATION = "durations"
    EMPTY = "only missing values"


NUMERIC = Kind.NUMBER, Kind.BOOLEAN
DATES = Kind.DATETIME, Kind.ZONED


@lru_cache
def find_zone(name: str | None) -> dt.tzinfo:
    """The time zone of this name, or of an offset such as "+05:30". UTC stands in for one that is not known."""
    if fixed := _FIXED_OFFSET.fullmatch(name or ""):
        hours, minutes = int(fixed[1] + fixed[2]), int(fixed[1] + fixed[3])
        if minutes or not hours:
            return dt.timezone(dt.timedelta(hours=hours, minutes=minutes))
        name = f"Etc/GMT{-hours:+}"  # Databases know these names, whose signs are reversed.
    elif name and name.startswith("tzfile("):  # dateutil gives the path of the zone's file.
        name = name.rpartition("zoneinfo/")[2].removesuffix("')")
    try:
        return dt.UTC if name in (None, "UTC") else zoneinfo.ZoneInfo(name or "")
    except zoneinfo.ZoneInfoNotFoundError, ValueError, OSError:  # The name is looked up as a file's path.
        return dt.UTC


class Spelled(str):
    """A number, boolean or time in a column of mixed objects. It equals its spelling, so 7 and "7" are one level."""

    kind: Kind
    value: float


class Cells(NamedTuple):
    """A column's values: either one float for each row, or the distinct values and one code for each row."""

    kind: Kind
    values: np.ndarray  # Without `codes`, floats with NaN for missing. With `codes`, the distinct floats or texts.
    codes: np.ndarray | None = None  # Each row's index into `values`, or -1 for missing. Text always has codes.
    is_category: bool = False  # The column has a categorical dtype.
    is_ordered: bool = False  # The column is an ordered category, and `values` are in its order.
    zone: str | None = None  # The time zone's name, for Kind.ZONED.
    loses_digits: bool = False  # Some values that differ became the same float.
    # For mixed objects: the column as text in which 7 and "7", or 1 and True, are still apart. Predicting reads this,
    # so that each cell means what it would mean alone.
    unmerged: Cells | None = None

    def by_row(self) -> np.ndarray:
        """Each row's value, with NaN for missing."""
        return self.values if self.codes is None else np.append(self.values, np.nan)[self.codes]

    def coded(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct values, and each row's index into them, or -1 for missing."""
        if self.codes is not None:
            return self.values, self.codes
        distinct, codes = np.unique(self.values, return_inverse=True)
        is_missing = np.isnan(self.values)
        return distinct[~np.isnan(distinct)], np.where(is_missing, -1, codes)

    def is_empty(self) -> bool:
        """Whether every row is missing."""
        return bool(np.isnan(self.values).all() if self.codes is None else (self.codes < 0).all())

    def counts(self) -> np.ndarray:
        """The number of rows for each of the distinct values."""
        distinct, codes = self.coded()
        return np.bincount(codes.astype(np.intp) + 1, minlength=len(distinct) + 1)[1:]

    def used_values(self) -> tuple[list[Any], np.ndarray]:
        """The distinct values that some row has, and their numbers of rows."""
        counts = self.counts()
        return self.coded()[0][counts > 0].tolist(), counts[counts > 0]

    def with_values(self, kind: Kind, values: np.ndarray) -> Cells:
        """The same rows, with each of the `used_values` replaced by the corresponding float in `values`."""
        by_code = np.full(len(self.coded()[0]) + 1, np.nan)
        by_code[:-1][self.counts() > 0] = values
        return Cells(kind, by_code[self.coded()[1]])

    def only(self, rows: np.ndarray) -> Cells:
        """A column of the same length, in which all but the given rows are missing."""
        distinct, codes = self.coded()
        kept = np.full(len(codes), -1)
        kept[rows] = codes[rows]
        return self._replace(values=distinct, codes=kept, unmerged=None)

    def take(self, rows: np.ndarray) -> Cells:
        if self.codes is None:
            return self._replace(values=self.values[rows])
        return self._replace(codes=self.codes[rows], unmerged=None)
