"""A range of weekdays, of days of the year or of times of day, as a person would say it."""

from bisect import bisect_right
from functools import cache

import numpy as np

from forestkit.data.columns.features import Feature
from forestkit.data.extractors.calendar import DAYS_OF_YEAR, DAYS_PER_MONTH, Calendar
from forestkit.data.extractors.parts import Part
from forestkit.data.tables.cells import DAY, MINUTE
from forestkit.inspection.formats import MONTHS, WEEKDAYS, format_level


@cache
def _values_of(part: Part) -> range | list[int]:
    """All that a part can be. The numbering of the days has gaps, such as 30 February."""
    if part == Part.DAY_OF_YEAR:
        return np.unique(DAYS_OF_YEAR).tolist()
    return range(len(WEEKDAYS)) if part == Part.WEEKDAY else range(0, DAY, MINUTE)


def describe_period(feature: Feature, above: float, up_to: float) -> str:
    """The end of "sold is ...", for `above < value <= up_to`. Both ends of the text are included."""
    values = _values_of(feature.part)
    first, last = values[bisect_right(values, above)], values[bisect_right(values, up_to) - 1]
    if feature.part == Part.WEEKDAY:
        days = WEEKDAYS[first : last + 1]
        return f"on {', '.join(days)}" if len(days) <= 3 else f"on {days[0]} to {days[-1]}"
    if feature.part == Part.DAY_OF_YEAR:
        start, end = (
            f"{(day - 1) % DAYS_PER_MONTH + 1} {MONTHS[(day - 1) // DAYS_PER_MONTH]}" for day in (first, last)
        )
        return f"on {start}" if first == last else f"from {start} to {end}"
    assert isinstance(feature.extractor, Calendar)
    start, end = (format_level(time, feature.column) for time in (first, last))
    zone = f" {feature.extractor.zone}" if feature.extractor.zone else ""
    return (f"at {start}" if first == last else f"from {start} to {end}") + zone
