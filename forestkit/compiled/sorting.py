"""Sorting in kernels. An item is a key packed above a position, so items are distinct and ties keep their order."""

import numpy as np

from forestkit.compiled.buffers import Longs, working_array
from forestkit.compiled.jit import helper, subroutine
from forestkit.compiled.vectors import LANES, load, select, splat, store

POSITION_BITS = 32
POSITION_MASK = (1 << POSITION_BITS) - 1

_MAX_TO_COUNT = 96  # Up to here, n^2 / 8 vector steps beat the passes of a radix sort.
_DIGIT_BITS = 8
_N_DIGITS = 1 << _DIGIT_BITS
_LAST = np.iinfo(np.int64).max


def sorting_workspace(n: int) -> np.ndarray:
    """Room for `n` items, with the spare space that `sort` needs behind them."""
    return working_array(2 * (n + LANES) + _N_DIGITS, np.int64)


@subroutine
def sort(items: Longs, n: int, first_key_bit: int) -> None:
    """Sort non-negative items, at the start of a `sorting_workspace`, whose positions already ascend."""
    if n <= _MAX_TO_COUNT:
        _sort_by_counting(items, n)
    else:
        _sort_by_digits(items, n, first_key_bit)


@helper
def _sort_by_counting(items: Longs, n: int) -> None:
    """An item's place is the number of smaller ones, which takes no branch to count."""
    copy = n + LANES
    places = 2 * (n + LANES)
    store(items, n, _LAST)
    for start in range(0, n, LANES):
        block = load(items, start)
        smaller = splat(0)
        for i in range(n):
            smaller = select(items[i] < block, smaller + 1, smaller)
        store(items, copy + start, block)
        store(items, places + start, smaller)
    for i in range(n):
        items[items[places + i]] = items[copy + i]


@helper
def _sort_by_digits(items: Longs, n: int, first_key_bit: int) -> None:
    source = 0
    target = n + LANES
    places = 2 * (n + LANES)
    varying = 0
    for i in range(n):
        varying |= items[i] ^ items[0]
    for shift in range(first_key_bit, 63, _DIGIT_BITS):
        if (varying >> shift) & (_N_DIGITS - 1) == 0:
            continue
        for digit in range(_N_DIGITS):
            items[places + digit] = 0
        for i in range(n):
            items[places + ((items[source + i] >> shift) & (_N_DIGITS - 1))] += 1
        place = target
        for digit in range(_N_DIGITS):
            items[places + digit], place = place, place + items[places + digit]
        for i in range(n):
            item = items[source + i]
            cursor = places + ((item >> shift) & (_N_DIGITS - 1))
            place = items[cursor]
            items[place] = item
            items[cursor] = place + 1
        source, target = target, source
    if source != 0:
        for i in range(n):
            items[i] = items[source + i]


@helper
def first_not_below(values: Longs, start: int, stop: int, wanted: float) -> int:
    """The first place in the sorted `values[start:stop]` that holds `wanted` or more, or else `stop`."""
    while start < stop:
        middle = (start + stop) >> 1
        below = values[middle] < wanted
        start, stop = select(below, middle + 1, start), select(below, stop, middle)
    return start
