"""Drawing a node's features, and reading their keys a batch at a time.

A `draw` is a position in the order in which the node tries features: draw d is the feature `features.order[d]`.
"""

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
_ROWS_PER_PASS = 512  # Few enough that these rows' ranks stay in the cache until the whole batch is read.
# A `KeyRange` as a record.
_KEY_RANGE = np.dtype([("n_keys", "i8"), ("low", "i8"), ("high", "i8")], align=True)


class Features(NamedTuple):
    """The training columns, and the state for drawing and reading them.

    Code for a field that is None is not compiled.
    """

    ranks: Ranks
    lookup: SparseLookup | None  # None for dense ranks.
    categories: Categories | None
    constraints: MonotonicConstraints | None
    random_thresholds: RandomThresholds
    n_features: int
    max_features: int
    shuffles: bool  # If False, every node tries the features in column order.
    order: Ints  # By draw: the feature. BATCH_SIZE valid features follow the last, since a batch reads past its end.
    random_state: Longs


class FeatureBatch(NamedTuple):
    """The keys of up to BATCH_SIZE consecutive draws. Slot s holds the draw `first + s`."""

    keys: Ints  # The slots one after another. See `keys_in`.
    key_ranges: Records  # By slot.
    varying: Longs  # The slots whose keys are not all equal. `read_batch` returns their number.


def allocate_batch(n_rows: int, max_features: int, is_sparse: bool) -> FeatureBatch:
    n_slots = min(max_features, BATCH_SIZE) * (1 + is_sparse)
    keys = working_array(n_slots * padded(n_rows), np.int32)
    return FeatureBatch(keys, np.empty(BATCH_SIZE, _KEY_RANGE), np.empty(BATCH_SIZE, np.int64))


def read_keys(ranks: Ranks, lookup: Any, column: Records, ids: Ints, n: int, keys: Ints, key_limit: int) -> KeyRange:
    """Write one column's ranks for the `n` rows `ids` to `keys`, and return their range.

    A sparse column is read in compact form if that takes fewer than `key_limit` keys: one key for each stored entry,
    and a last one for all the zeros. A `key_limit` of 0 asks for a key for each row.
    """
    raise NotImplementedError


dispatch(read_keys, lambda ranks, *_: read_dense if ranks.instance_class is DenseRanks else read_sparse)


@helper
def reseed(features: Features, seed: int) -> None:
    """Make all later draws depend on this seed alone, and not on the nodes that came before."""
    features.random_state[0] = seed
    for feature in range(features.n_features):
        features.order[feature] = feature


@helper
def draw_feature(features: Features, draw: int) -> None:
    """Choose `order[draw]` by one step of a Fisher-Yates shuffle, and draw for its random threshold, if any."""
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
    """The drawn feature's values, by rank. Meaningless for a column whose values are not kept."""
    return offset(features.ranks.values, max(column_at(features, draw).first_value, 0))


@helper
def _slot_start(features: Features, slot: int, n: int) -> int:
    """Where a slot begins in `batch.keys`. A sparse slot is twice as long, to hold `stored_rows` after the keys."""
    return slot * keys_length(n) * (1 if features.lookup is None else 2)


@helper
def keys_in(features: Features, batch: FeatureBatch, slot: int, n: int) -> Ints:
    """The keys in one slot, for a node of `n` rows."""
    return offset(batch.keys, _slot_start(features, slot, n))


@helper
def key_range_in(batch: FeatureBatch, slot: int) -> KeyRange:
    return KeyRange(batch.key_ranges[slot].n_keys, batch.key_ranges[slot].low, batch.key_ranges[slot].high)


@helper
def read_batch(
    features: Features, batch: FeatureBatch, first: int, stop: int, ids: Ints, n: int, key_limit: int
) -> int:
    """Read the features from draw `first` up to `stop`, and return how many of them vary.

    No branch here waits for a key, so the reads of different features overlap.
    """
    for draw in range(stop, 2 * stop - first):  # The columns that the next batch may read.
        prefetch_entries(features.lookup, column_at(features, draw), features.ranks)
    start = 0
    n_varying = 0
    pass_rows = _ROWS_PER_PASS if features.lookup is None else n
    while start < n:
        n_varying = 0
        pass_ids = offset(ids, start)
        n_in_pass = min(pass_rows, n - start)
        for slot in range(stop - first):
            keys = offset(keys_in(features, batch, slot, n), start)
            slot_range = batch.key_ranges[slot]
            column = column_at(features, first + slot)
            pass_range = read_keys(features.ranks, features.lookup, column, pass_ids, n_in_pass, keys, key_limit)
            slot_range.n_keys = start + pass_range.n_keys
            slot_range.low = min(pass_range.low, select(start > 0, slot_range.low, as_int(NO_KEY)))
            slot_range.high = max(pass_range.high, select(start > 0, slot_range.high, 0))
            batch.varying[n_varying] = slot
            n_varying += slot_range.low < slot_range.high
        start += pass_rows
    return n_varying
