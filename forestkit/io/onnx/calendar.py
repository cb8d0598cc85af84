"""The part of an ONNX graph that does what `Calendar` does. ONNX has no dates, so it counts minutes and days."""

import datetime as dt

import numpy as np

from forestkit.data.columns.features import Feature
from forestkit.data.extractors.calendar import DAYS_OF_YEAR, EPOCH_WEEKDAY
from forestkit.data.extractors.parts import Part
from forestkit.data.tables.cells import DAY, EPOCH, MINUTE
from forestkit.io.extracted import clock_changes, zone_of
from forestkit.io.onnx.graph import Graph

_MARCH = (dt.datetime(2000, 3, 1) - EPOCH).days  # A year that is counted from March has its leap day last.
_CYCLES = 146_097, 1461  # The days in four centuries, and in four years.


def add_calendar_part(graph: Graph, microseconds: str, feature: Feature) -> str:
    """The feature, from its column of dates in the matrix."""
    is_missing = graph.apply("IsNaN", microseconds)
    minutes = _floor_divide(graph, graph.apply("Where", is_missing, 0.0, microseconds), MINUTE)
    minutes = graph.apply("Add", minutes, _offsets(graph, minutes, zone_of(feature)))
    if feature.part == Part.TIME_OF_DAY:
        part = graph.apply("Mul", graph.apply("Mod", minutes, DAY // MINUTE), MINUTE)
    else:
        days = _floor_divide(graph, graph.cast(minutes, np.float64), DAY // MINUTE)
        part = _weekday(graph, days) if feature.part == Part.WEEKDAY else _day_of_year(graph, days)
    return graph.apply("Where", is_missing, np.nan, graph.cast(part, np.float64))


def _floor_divide(graph: Graph, doubles: str, divisor: int) -> str:
    """As integers. A division of integers would round a date before 1970 up."""
    return graph.cast(graph.apply("Floor", graph.apply("Div", doubles, float(divisor))), np.int64)


def _offsets(graph: Graph, minutes: str, zone: dt.tzinfo) -> str:
    """A binary search, unrolled, for the number of the zone's changes that have passed."""
    changes, offsets = clock_changes(zone)
    n_steps = len(changes).bit_length()
    padded = np.pad(changes, (1, 2**n_steps - len(changes) - 1), constant_values=np.iinfo(np.int64).max)
    starts = graph.apply("Identity", padded)
    n_passed = graph.apply("Mul", minutes, 0)
    for step in reversed(range(n_steps)):
        more = graph.apply("Add", n_passed, 2**step)
        is_ahead = graph.apply("Greater", graph.apply("Gather", starts, more), minutes)
        n_passed = graph.apply("Where", is_ahead, n_passed, more)
    return graph.apply("Gather", offsets, n_passed)


def _weekday(graph: Graph, days: str) -> str:
    return graph.apply("Mod", graph.apply("Add", days, EPOCH_WEEKDAY), 7)


def _day_of_year(graph: Graph, days: str) -> str:
    """The day within its century, and then within its year. Of each cycle's four parts, the last has one day more."""
    days = graph.apply("Sub", days, _MARCH)
    for cycle in _CYCLES:
        quarters = graph.apply("Add", graph.apply("Mul", days, 4), 3)
        days = graph.apply("Div", graph.apply("Mod", quarters, cycle), 4)
    return graph.apply("Gather", DAYS_OF_YEAR[_MARCH - 366 : _MARCH].astype(np.int64), days)
