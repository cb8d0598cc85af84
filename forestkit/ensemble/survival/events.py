"""Censored times: reading them, and the scores on which trees are grown."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from forestkit.data.tables.opening import in_memory, without_stored_index
from forestkit.data.targets.reading import read_numbers

N_HORIZONS = 4  # The log-rank scores stop at the quartiles of the event times.


class Events(NamedTuple):
    times: np.ndarray
    is_event: np.ndarray  # False if the row was censored at its time.

    def take(self, rows: np.ndarray | slice) -> Events:
        return Events(self.times[rows], self.is_event[rows])


def read_events(y: Any, n_rows: int) -> Events:
    """From a structured array of a boolean and a time, or from a table with the columns "time" and "event"."""
    table = nw.from_native(in_memory(y), eager_only=True, pass_through=True)
    names = y.dtype.names if isinstance(y, np.ndarray) else None
    if isinstance(table, nw.DataFrame):
        names = without_stored_index(table, ["time", "event"]).columns
    names = list(y if isinstance(y, Mapping) else names or ())
    by_lower_case = {str(name).lower(): name for name in names}
    if {"time", "event"} <= by_lower_case.keys():
        time, event = by_lower_case["time"], by_lower_case["event"]
    elif isinstance(y, np.ndarray) and len(names) == 2 and (y.dtype[0].kind == "b") != (y.dtype[1].kind == "b"):
        event, time = names if y.dtype[0].kind == "b" else names[::-1]
    else:
        raise ValueError(
            "y must be a table with the columns 'time' and 'event', or a structured array of a boolean for the event "
            f"and a time, but it is a {type(y).__name__}{f' with {names[:10]}' if names else ''}."
        )
    if others := [name for name in names if name not in (time, event)]:
        raise ValueError(
            f"y has the column {others[0]!r} besides {time!r} and {event!r}. Late entries, intervals and competing "
            f"risks are not supported. If it is none of those, pass only {time!r} and {event!r}."
        )
    times = read_numbers(table[time], f"Column {time!r} of y", n_rows)[:, 0]
    events = read_numbers(table[event], f"Column {event!r} of y (1 for an event, 0 if censored)", n_rows)[:, 0]
    if (is_odd := (events != 0) & (events != 1)).any():
        raise ValueError(
            f"Column {event!r} of y holds {events[is_odd][0]:g} in row {is_odd.argmax()}. "
            "Use True or 1 for an event, and False or 0 for a row that was censored."
        )
    if (times < 0).any():
        raise ValueError(
            f"Column {time!r} of y is negative in row {(times < 0).argmax()}. Count from each row's start."
        )
    return Events(times + 0.0, events == 1)


class Timeline(NamedTuple):
    """The distinct times of a training set. A row's rank is twice its time's index, plus 1 if it was censored."""

    times: np.ndarray
    is_event_time: np.ndarray
    scores: np.ndarray  # (2 * n_times, N_HORIZONS), by rank.


def make_timeline(events: Events, weights: np.ndarray | None) -> tuple[Timeline, np.ndarray]:
    """The timeline and each row's rank.

    A row's log-rank score is its event minus the Nelson-Aalen hazard up to its time, and squared error on those scores
    approximates the log-rank test. Stopping them at several horizons lets a split see curves that cross.
    """
    if not events.is_event.any():
        raise ValueError("No row with weight has an event, so there is nothing to learn. Check y and the weights.")
    times, indices = np.unique(events.times, return_inverse=True)
    ranks = (2 * indices + ~events.is_event).astype(np.int32)
    died, censored = np.bincount(ranks, weights, 2 * len(times)).reshape(-1, 2).T
    hazards = np.cumsum(died / np.cumsum((died + censored)[::-1])[::-1])
    n_died = np.cumsum(died)
    horizons = np.searchsorted(n_died, n_died[-1] * (np.arange(1, N_HORIZONS + 1) / N_HORIZONS))
    all_ranks = np.arange(2 * len(times))[:, None]
    has_died = (all_ranks % 2 == 0) & (all_ranks // 2 <= horizons)
    return Timeline(times, died > 0, has_died - hazards[np.minimum(all_ranks // 2, horizons)]), ranks
