"""The weekday, the day of the year and the time of day of a date."""

import datetime as dt
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from forestkit.data.extractors.parts import CALENDAR_PARTS, Part
from forestkit.data.tables.cells import DAY, EPOCH, MINUTE, Cells, Kind, find_zone

EPOCH_WEEKDAY = EPOCH.weekday()
DAYS_PER_MONTH = 31  # Every month gets as many, so that 1 March is the same day in a leap year.
PERIODS = 7 * DAY, 366 * DAY, DAY  # By part: the time after which it repeats.

_MINUTES_PER_DAY = DAY // MINUTE
_ONE_MINUTE = dt.timedelta(minutes=1)
_FIRST_MINUTE, _LAST_MINUTE = ((dt.datetime(year, 1, 1) - EPOCH) // _ONE_MINUTE for year in (2, 9999))  # Of Python.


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
            minutes = minutes + offsets_at(minutes, zone)
        days, minutes = divmod(minutes, _MINUTES_PER_DAY)
        return (days + EPOCH_WEEKDAY) % 7, DAYS_OF_YEAR[days % len(DAYS_OF_YEAR)], minutes * MINUTE


def _offset_at(minute: int, zone: dt.tzinfo) -> int:
    moment = EPOCH.replace(tzinfo=dt.UTC) + min(max(int(minute), _FIRST_MINUTE), _LAST_MINUTE) * _ONE_MINUTE
    return (moment.astimezone(zone).utcoffset() or dt.timedelta()) // _ONE_MINUTE


def offsets_at(minutes: Any, zone: dt.tzinfo) -> Any:
    """The minutes by which a zone's clocks are ahead of UTC, at one or at an array of minutes since EPOCH."""
    if isinstance(minutes, int):
        return _offset_at(minutes, zone)
    ask_zone = np.vectorize(partial(_offset_at, zone=zone), [np.int64])
    days, by_row = np.unique(minutes // _MINUTES_PER_DAY, return_inverse=True)
    offsets, at_end = (ask_zone(own * _MINUTES_PER_DAY)[by_row] for own in (days, days + 1))
    is_changing = offsets != at_end  # Only on the days on which clocks change is the zone asked for each row.
    offsets[is_changing] = ask_zone(minutes[is_changing])
    return offsets
