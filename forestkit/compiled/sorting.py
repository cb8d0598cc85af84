"""Sorting in kernels. An item is a key packed above a payload, so items are distinct and ties keep their order."""

import numpy as np

from forestkit.compiled.buffers import Longs, working_array
from forestkit.compiled.jit import helper, subroutine
from forestkit.compiled.vectors import LANES, Vector, convert, load, select, splat, store

PAYLOAD_BITS = 32  # An item is `key << PAYLOAD_BITS | payload`.

_MAX_TO_COUNT = 96  # Up to this many items, n^2 / 8 vector steps beat the passes of a radix sort.
_DIGIT_BITS = 8  # The bits that one radix pass sorts by. More would mean fewer passes, but more counters to clear.
_N_DIGITS = 1 << _DIGIT_BITS
_PADDING = np.iinfo(np.int64).max  # Fills the last vector, and sorts after every item.


@helper
def make_item(key: Vector, payload: Vector) -> Vector:
    """The item, or a vector of items, that sorts by `key` and carries `payload`, which is usually a row."""
    return convert(key, np.int64) << PAYLOAD_BITS | convert(payload, np.int64)


@helper
def item_key(item: Vector) -> Vector:
    return item >> PAYLOAD_BITS


@helper
def item_payload(item: int) -> int:
    return item & ((1 << PAYLOAD_BITS) - 1)


def sorting_workspace(n: int) -> np.ndarray:
    """A buffer for `n` items, followed by the scratch space that `sort` needs: a copy, and the counters."""
    return working_array(2 * (n + LANES) + _N_DIGITS, np.int64)


@subroutine
def sort(items: Longs, n: int, first_key_bit: int) -> None:
    """Sort `n` non-negative items in place, at the start of a `sorting_workspace`.

    The bits below `first_key_bit` hold the payloads, which must already ascend.
    """
    if n <= _MAX_TO_COUNT:
        _sort_by_counting(items, n)
    else:
        _sort_by_digits(items, n, first_key_bit)


@helper
def _sort_by_counting(items: Longs, n: int) -> None:
    """Move each item to its sorted index, which is the number of smaller items and takes no branch to count."""
    copy_start = n + LANES
    indices_start = 2 * (n + LANES)
    store(items, n, _PADDING)
    for start in range(0, n, LANES):
        block = load(items, start)
        smaller = splat(0)
        for i in range(n):
            smaller = select(items[i] < block, smaller + 1, smaller)
        store(items, copy_start + start, block)
        store(items, indices_start + start, smaller)
    for i in range(n):
        items[items[indices_start + i]] = items[copy_start + i]


@helper
def _sort_by_digits(items: Longs, n: int, first_key_bit: int) -> None:
    """A stable radix sort from the lowest digit of the keys up, which skips the digits in which all items agree."""
    # `source`, `target` and `cursors_start` are offsets of regions in the workspace.
    source = 0
    target = n + LANES
    cursors_start = 2 * (n + LANES)
    varying = 0
    for i in range(n):
        varying |= items[i] ^ items[0]
    for shift in range(first_key_bit, 63, _DIGIT_BITS):
        if (varying >> shift) & (_N_DIGITS - 1) == 0:
            continue
        for digit in range(_N_DIGITS):
            items[cursors_start + digit] = 0
        for i in range(n):
            items[cursors_start + ((items[source + i] >> shift) & (_N_DIGITS - 1))] += 1
        # Turn each digit's count into the index where its first item goes.
        destination = target
        for digit in range(_N_DIGITS):
            count = items[cursors_start + digit]
            items[cursors_start + digit] = destination
            destination += count
        for i in range(n):
            item = items[source + i]
            cursor = cursors_start + ((item >> shift) & (_N_DIGITS - 1))
            destination = items[cursor]
            items[destination] = item
            items[cursor] = destination + 1
        source, target = target, source
    if source != 0:
        for i in range(n):
            items[i] = items[source + i]


@helper
def first_not_below(values: Longs, start: int, stop: int, wanted: float) -> int:
    """The first index in the sorted `values[start:stop]` that holds `wanted` or more, or else `stop`."""
    while start < stop:
        middle = (start + stop) >> 1
        below = values[middle] < wanted
        start, stop = select(below, middle + 1, start), select(below, stop, middle)
    return start
