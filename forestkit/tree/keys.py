"""A node's keys for one feature: the integers that a search compares. They start as the rows' ranks."""

from typing import Any, NamedTuple

import numpy as np

from forestkit.compiled.buffers import Floats, Ints, Longs, Records, onward, prefetch
from forestkit.compiled.jit import as_int, dispatch, generic, helper, optional
from forestkit.compiled.random import random_fraction
from forestkit.compiled.sorting import POSITION_BITS, first_not_below
from forestkit.compiled.vectors import (
    LANES,
    Vector,
    bit_length,
    convert,
    gather,
    gather_packed,
    highest,
    lanes_below,
    load,
    lowest,
    select,
    splat,
    store,
    total,
    whole_vectors,
)
from forestkit.data.ranks import DenseRanks, Ranks, SparseRanks

NO_KEY = np.int32(np.iinfo(np.int32).max)
MISSING_KEY = 0
LEFT_KEY = 1  # After `cut_at_random`, the key of the values that go left. The others have the next one.


class Span(NamedTuple):
    n_keys: int
    low: int
    high: int


class SparseLookup(NamedTuple):
    place_by_id: Ints  # Where a row is in the current node, if it is there.


class KeysByRow(NamedTuple):
    """A vector of keys for each row: those of several features."""

    vectors: Ints

    def key_of(self, row: int) -> Vector:
        return load(self.vectors, row * LANES)


@generic
def key_of(keys: Any, row: int) -> Any:
    return keys[row]


@helper
def key_room(n: int) -> int:
    return whole_vectors(n) + LANES


@helper
def stored_rows(keys: Ints, n: int) -> Ints:
    """The rows to which a sparse column's keys belong, if they are fewer than the node's `n`."""
    return onward(keys, key_room(n))


@optional()
def locate_rows(lookup: SparseLookup, ids: Ints, n: int) -> Ints:
    for row in range(n):
        lookup.place_by_id[ids[row]] = row
    return ids


def read_keys(ranks: Ranks, lookup: Any, column: Records, ids: Ints, n: int, keys: Ints, most: int) -> Span:
    """Read the ranks of the rows `ids`. A sparse column has one key for all its zeros, if that makes under `most`."""
    raise NotImplementedError


dispatch(read_keys, lambda ranks, *_: _read_dense if ranks.instance_class is DenseRanks else _read_sparse)


def prefetch_keys(ranks: Ranks, column: Records) -> None:
    """Start to fetch a sparse column's entries, which `read_keys` would have to wait for."""


dispatch(prefetch_keys, lambda ranks, *_: prefetch_keys if ranks.instance_class is DenseRanks else _prefetch_sparse)


def _prefetch_sparse(ranks: SparseRanks, column: Records) -> None:
    for entry in (column.start, column.start + column.n_entries - 1):
        prefetch(ranks.rows, entry)
        prefetch(ranks.ranks, entry)


def _read_dense(ranks: DenseRanks, lookup: None, column: Records, ids: Ints, n: int, keys: Ints, most: int) -> Span:
    packed, step, mask = onward(ranks.ranks, column.start), as_int(column.step), (1 << 8 * column.width) - 1
    low, high = splat(NO_KEY), splat(np.int32(0))
    for start in range(0, n, LANES):
        block, inside = gather_packed(packed, ids, start, step) & mask, lanes_below(start, n)
        store(keys, start, block)
        low, high = select(inside, min(low, block), low), select(inside, max(high, block), high)
    return Span(n, as_int(lowest(low)), as_int(highest(high)))


def _read_sparse(
    ranks: SparseRanks, lookup: SparseLookup, column: Records, ids: Ints, n: int, keys: Ints, most: int
) -> Span:
    entry_rows, entry_ranks = onward(ranks.rows, column.start), onward(ranks.ranks, column.start)
    n_entries, n_found, rows = as_int(column.n_entries), 0, stored_rows(keys, n)
    if n * bit_length(n_entries) * 2 < n_entries:
        for row in range(n):
            entry = min(first_not_below(entry_rows, 0, n_entries, ids[row]), n_entries - 1)
            keys[n_found], rows[n_found] = entry_ranks[entry], row
            n_found += entry_rows[entry] == ids[row]
    else:
        for entry in range(n_entries):
            row = min(lookup.place_by_id[entry_rows[entry]], n - 1)
            keys[n_found], rows[n_found] = entry_ranks[entry], row
            n_found += ids[row] == entry_rows[entry]
    if n_found == 0:
        return Span(0, as_int(column.zero_rank), as_int(column.zero_rank))
    if n_found + 1 < most:
        keys[n_found], rows[n_found] = column.zero_rank, n
        return span_of(keys, n_found + 1, -1)

    found = onward(lookup.place_by_id, ranks.n_rows)  # Spare room.
    for i in range(n_found):
        found[i] = keys[i]
    for start in range(0, n, LANES):
        store(keys, start, column.zero_rank)
    for i in range(n_found):
        keys[rows[i]] = found[i]
    return span_of(keys, n, -1)


@helper
def span_of(keys: Ints, n: int, ignored: int) -> Span:
    low, high = splat(NO_KEY), splat(np.int32(0))
    for start in range(0, n, LANES):
        block = load(keys, start)
        counts = lanes_below(start, n) & (block != ignored)
        low, high = select(counts, min(low, block), low), select(counts, max(high, block), high)
    return Span(n, as_int(lowest(low)), as_int(highest(high)))


@helper
def move_missing(keys: Ints, present: Span, old_key: int, to_left: int) -> Span:
    """Give the missing values a key just below, or just above, those that are present."""
    new_key = present.low - 1 if to_left else present.high + 1
    for start in range(0, present.n_keys, LANES):
        block = load(keys, start)
        store(keys, start, select(block == old_key, new_key, block))
    return Span(present.n_keys, min(present.low, new_key), max(present.high, new_key))


@helper
def cut_at_random(keys: Ints, present: Span, values: Floats, random_state: Longs) -> tuple[Span, float]:
    """Draw a threshold between the extreme values, and leave only the keys that tell its two sides apart."""
    low, high, fraction = values[present.low], values[present.high], random_fraction(random_state)
    threshold = low * (1 - fraction) + high * fraction
    threshold = threshold if low <= threshold < high else low
    store(keys, present.n_keys, present.low)
    for start in range(0, present.n_keys, LANES):
        sides = convert(select(gather(values, keys, start) <= threshold, LEFT_KEY, LEFT_KEY + 1), np.int32)
        store(keys, start, select(load(keys, start) < present.low, MISSING_KEY, sides))
    return Span(present.n_keys, LEFT_KEY, LEFT_KEY + (present.low < present.high)), threshold


@helper
def highest_key_up_to(keys: Ints, n: int, values: Floats, threshold: float) -> int:
    found = splat(np.int32(0))
    store(keys, n, keys[0])  # The lanes past the last row are looked up too.
    for start in range(0, n, LANES):
        counts = lanes_below(start, n) & (gather(values, keys, start) <= threshold)
        found = select(counts, max(found, load(keys, start)), found)
    return as_int(highest(found))


@helper
def around_cut(keys: Ints, ids: Ints, n: int, cut: int) -> tuple[int, int, int]:
    """The number of keys up to `cut`, the highest of them and the lowest of the others, each packed above its row."""
    n_left, lower, upper = splat(np.int32(0)), splat(0), splat(as_int(NO_KEY) << POSITION_BITS)
    for start in range(0, n, LANES):
        block, inside = load(keys, start), lanes_below(start, n)
        items = convert(block, np.int64) << POSITION_BITS | convert(load(ids, start), np.int64)
        left = inside & (block <= cut)
        n_left, lower = select(left, n_left + 1, n_left), select(left, max(lower, items), lower)
        upper = select(inside & (block > cut), min(upper, items), upper)
    return as_int(total(n_left)), highest(lower), lowest(upper)
