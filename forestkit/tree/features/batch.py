"""The columns as a node meets them: drawn in some order, and read a batch at a time."""

from typing import Any, NamedTuple

import numpy as np

from forestkit.compiled.buffers import Floats, Ints, Longs, Records, offset, prefetch, working_array
from forestkit.compiled.jit import as_int, dispatch, helper
from forestkit.compiled.random import random_below
from forestkit.compiled.vectors import LANES, select
from forestkit.data.ranks.arrays import DenseRanks, Ranks
from forestkit.tree.features.categories import Categories
from forestkit.tree.features.keys import NO_KEY, KeyRange, keys_length, read_dense
from forestkit.tree.features.monotonic import MonotonicConstraints
from forestkit.tree.features.random_thresholds import RandomThresholds, draw_fraction
from forestkit.tree.features.sparse_keys import SparseLookup, prefetch_entries, read_sparse
from forestkit.tree.rows import padded

BATCH_SIZE = LANES
_ROWS_PER_PASS = 512  # Their ranks stay in the cache while each feature of a batch is read.
_KEY_RANGE = np.dtype([("n_keys", "i8"), ("low", "i8"), ("high", "i8")], align=True)


class Features(NamedTuple):
    ranks: Ranks
    lookup: SparseLookup | None
    categories: Categories | None
    constraints: MonotonicConstraints | None
    random_thresholds: RandomThresholds | None
    n_features: int
    max_features: int
    shuffles: bool
    order: Ints  # The node's features so far come first.
    random_state: Longs


class FeatureBatch(NamedTuple):
    """The keys of some features that were drawn one after another, each in a slot."""

    keys: Ints
    key_ranges: Records  # By slot.
    varying: Longs  # The slots whose keys are not all the same.


def allocate_batch(n_rows: int, max_features: int, is_sparse: bool) -> FeatureBatch:
    n_slots = min(max_features, BATCH_SIZE) * (1 + is_sparse)
    keys = working_array(n_slots * padded(n_rows), np.int32)
    return FeatureBatch(keys, np.empty(BATCH_SIZE, _KEY_RANGE), np.empty(BATCH_SIZE, np.int64))


def read_keys(ranks: Ranks, lookup: Any, column: Records, ids: Ints, n: int, keys: Ints, most: int) -> KeyRange:
    """Read the ranks of the rows `ids`. A sparse column has one key for all its zeros, if that makes under `most`."""
    raise NotImplementedError


dispatch(read_keys, lambda ranks, *_: read_dense if ranks.instance_class is DenseRanks else read_sparse)


@helper
def draw_feature(features: Features, draw: int) -> None:
    order = features.order
    if features.shuffles:
        other = draw + random_below(features.random_state, features.n_features - draw)
        order[draw], order[other] = order[other], order[draw]
    draw_fraction(features.random_thresholds, draw, features.random_state)
    prefetch(features.ranks.columns, order[draw])


@helper
def column_at(features: Features, draw: int) -> Records:
    return features.ranks.columns[features.order[draw]]


@helper
def values_at(features: Features, draw: int) -> Floats:
    return offset(features.ranks.values, max(column_at(features, draw).first_value, 0))


@helper
def _slot_start(features: Features, slot: int, n: int) -> int:
    return slot * keys_length(n) * (1 if features.lookup is None else 2)


@helper
def keys_in(features: Features, batch: FeatureBatch, slot: int, n: int) -> Ints:
    return offset(batch.keys, _slot_start(features, slot, n))


@helper
def key_range_in(batch: FeatureBatch, slot: int) -> KeyRange:
    return KeyRange(batch.key_ranges[slot].n_keys, batch.key_ranges[slot].low, batch.key_ranges[slot].high)


@helper
def read_batch(
    features: Features, batch: FeatureBatch, first: int, stop: int, ids: Ints, n: int, max_stored: int
) -> int:
    """Read the features from draw `first` up to `stop`, and return how many of them vary.

    No branch here waits for a key, so the reads of different features overlap.
    """
    for draw in range(stop, 2 * stop - first):
        prefetch_entries(features.lookup, column_at(features, draw), features.ranks)
    start = 0
    n_varying = 0
    pass_rows = _ROWS_PER_PASS if features.lookup is None else n
    while start < n:
        n_varying = 0
        part_ids = offset(ids, start)
        n_part = min(pass_rows, n - start)
        for slot in range(stop - first):
            keys = offset(keys_in(features, batch, slot, n), start)
            whole = batch.key_ranges[slot]
            column = column_at(features, first + slot)
            part = read_keys(features.ranks, features.lookup, column, part_ids, n_part, keys, max_stored)
            whole.n_keys = start + part.n_keys
            whole.low = min(part.low, select(start > 0, whole.low, as_int(NO_KEY)))
            whole.high = max(part.high, select(start > 0, whole.high, 0))
            batch.varying[n_varying] = slot
            n_varying += whole.low < whole.high
        start += pass_rows
    return n_varying
