"""The weekday, the day of the year and the time of day of a date."""

import datetime as dt
from typing import Any, NamedTuple

import numpy as np

from forestkit.data.extractors.parts import CALENDAR_PARTS, Part
from forestkit.data.tables.cells import DAY, EPOCH, MINUTE, Cells, Kind, find_zone

EPOCH_WEEKDAY = EPOCH.weekday()
DAYS_PER_MONTH = 31  # Every month gets as many, so that 1 March is the same day in a leap year.
PERIODS = 7 * DAY, 366 * DAY, DAY  # By part: the time after which it repeats.

_CHANGE_STEP = 15  # In minutes. Clocks are changed on a quarter of an hour.
_ZONED_MINUTES = [(dt.datetime(year, 1, 1) - EPOCH) // dt.timedelta(minutes=1) for year in (2, 9999)]


def _days_of_year() -> np.ndarray:
    days = np.arange(146_097).astype("M8[D]")
    months = days.astype("M8[M]")
    return (months.view(np.int64) % 12 * DAYS_PER_MONTH + (days - months).view(np.int64) + 1).astype(np.int16)


DAYS_OF_YEAR = _days_of_year()  # For the 400 years from EPOCH, after which the calendar repeats.


class Calendar(NamedTuple):
    """Gives the weekday from 0 for Monday, DAYS_PER_MONTH * (month - 1) + day, and the time to the minute."""

    zone: str | None  # That of the fit, whichever zone a date comes in later.

    @property
    def parts(self) -> tuple[Part, ...]:
        return CALENDAR_PARTS

    def __call__(self, cells: Cells) -> list[Cells]:
        is_missing = np.isnan(times := cells.by_row())
        values = np.where(
            is_missing, np.nan, self._parts_of((np.where(is_missing, 0, times) // MINUTE).astype(np.int64))
        )
        return [Cells(kind, own) for kind, own in zip((Kind.NUMBER, Kind.NUMBER, Kind.TIME), values, strict=True)]

    def of_cell(self, cell: float) -> list[float]:
        return [float(own) for own in self._parts_of(int(cell // MINUTE))] if cell == cell else [cell] * 3

    def _parts_of(self, minutes: Any) -> tuple[Any, Any, Any]:
        """For minutes since EPOCH: an integer, or an array of them."""
        if (zone := find_zone(self.zone)) is not dt.UTC:
            minutes = minutes + offsets_at(np.asarray(minutes), zone)
        days, minutes = divmod(minutes, DAY // MINUTE)
        return (days + EPOCH_WEEKDAY) % 7, DAYS_OF_YEAR[days % len(DAYS_OF_YEAR)], minutes * MINUTE


def offsets_at(minutes: np.ndarray, zone: dt.tzinfo) -> np.ndarray:
    """The minutes by which a zone's clocks are ahead of UTC, at these minutes since EPOCH."""
    steps, by_row = np.unique(minutes.clip(*_ZONED_MINUTES) // _CHANGE_STEP, return_inverse=True)
    minute = dt.timedelta(minutes=1)
    moments = (EPOCH.replace(tzinfo=dt.UTC) + step * _CHANGE_STEP * minute for step in steps.tolist())
    return np.array([(own.astimezone(zone).utcoffset() or 0 * minute) // minute for own in moments], np.int64)[by_row]
