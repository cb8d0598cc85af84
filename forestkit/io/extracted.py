"""What ONNX and SQL both need for extracted features."""

import datetime as dt
from dataclasses import replace
from functools import cache

import numpy as np

from forestkit.data.columns.column import Column
from forestkit.data.columns.features import Feature
from forestkit.data.extractors.calendar import Calendar, offsets_at
from forestkit.data.tables.cells import DAY, MINUTE, Kind, find_zone
from forestkit.model.split import level_codes

# No zone changed its clocks before the first of these, and the last offset is kept after the second.
_YEARS = np.array(["1840", "2100"], "M8[m]").view(np.int64)


def as_numbers(feature: Feature) -> Column:
    """An extracted feature as an export sees it: numbers, of which a shape's levels are its codes."""
    codes = level_codes(feature.column)
    return replace(feature.column, kind=Kind.NUMBER, levels=None if codes is None else tuple(codes.tolist()))


def zone_of(feature: Feature) -> dt.tzinfo:
    assert isinstance(feature.extractor, Calendar)
    return find_zone(feature.extractor.zone)


@cache
def clock_changes(zone: dt.tzinfo) -> tuple[np.ndarray, np.ndarray]:
    """In minutes: when a zone's offset from UTC changes, and the offset before each change and after the last."""
    day = DAY // MINUTE
    days = np.arange(_YEARS[0], _YEARS[1] + 1, day) if zone is not dt.UTC else _YEARS
    # Only a day that ends with another offset than it began with is searched minute by minute.
    searched = days[:-1][np.diff(offsets_at(days, zone)) != 0]
    minutes = np.append(days[0], searched[:, None] + np.arange(1, day + 1))
    offsets = offsets_at(minutes, zone)
    changes = np.flatnonzero(np.diff(offsets)) + 1
    return minutes[changes], offsets[np.append(0, changes)]
