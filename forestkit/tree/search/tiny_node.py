"""The search for the smallest nodes: each lane is a feature, and each row's keys in turn are the cuts."""

from typing import NamedTuple

import numpy as np

from forestkit.compiled.buffers import Ints, Longs, working_array
from forestkit.compiled.jit import as_int, helper, optional
from forestkit.compiled.vectors import (
    LANES,
    Vector,
    bits_of,
    convert,
    gather,
    gather_packed,
    lane_numbers,
    load,
    select,
    splat,
    store,
)
from forestkit.tree.criteria.protocol import Criterion, NodeStats
from forestkit.tree.features.batch import Features
from forestkit.tree.features.categories import Categories
from forestkit.tree.features.keys import MISSING_KEY, NO_KEY, KeysByRow
from forestkit.tree.features.random_thresholds import LEFT_KEY, RIGHT_KEY, sides_of, threshold_at
from forestkit.tree.search.best_cuts import BestCuts
from forestkit.tree.search.lanes import consider_lanes
from forestkit.tree.search.node_feature import LeafLimits, NodeFeature, Workspace

MAX_TINY_ROWS = 64  # Sizes `TinyNodeSearch.keys`. The search takes time quadratic in the number of rows.
_LAST_KEY = int(NO_KEY) - 1  # The key of missing values while they go right.


class TinyNodeSearch(NamedTuple):
    """The columns' descriptions, as separate arrays that lanes can gather from, and the search's scratch arrays.

    The search serves only dense columns, and only categories that are ordered once for the whole tree.
    """

    starts: Longs  # By feature: where the column begins in the packed ranks.
    steps: Ints  # By feature: the bytes from one row's rank to the next.
    masks: Ints  # By feature: the bits of a four-byte read that belong to the rank.
    missing_keys: Ints  # By feature: MISSING_KEY, or NO_KEY if the column has no missing values.
    first_values: Longs  # By feature: where the column begins in `ranks.values`.
    first_codes: Longs  # By feature: where the column begins in `categories.positions`, or -1 if it is numeric.

    indices: Longs  # By lane: scratch for the indices of one gather.
    keys: Ints  # (n_rows, LANES)


def allocate_tiny_search(columns: np.ndarray, categories: Categories | None) -> TinyNodeSearch:
    first_codes = categories.first_codes if categories else 0
    return TinyNodeSearch(
        starts=columns["start"].copy(),
        steps=columns["step"].copy(),
        masks=((1 << 8 * columns["width"].astype(np.int64)) - 1).astype(np.int32),
        missing_keys=np.where(columns["has_missing"], MISSING_KEY, NO_KEY).astype(np.int32),
        first_values=columns["first_value"].copy(),
        first_codes=np.where(columns["is_categorical"], first_codes, -1).astype(np.int64),
        indices=working_array(LANES, np.int64),
        keys=working_array((MAX_TINY_ROWS + 1) * LANES, np.int32),
    )


@helper
def search_tiny_node(
    tiny_search: TinyNodeSearch,
    criterion: Criterion,
    best_cuts: BestCuts,
    features: Features,
    first: int,
    stop: int,
    node: NodeStats,
    ids: Ints,
    limits: LeafLimits,
    workspace: Workspace,
) -> tuple[BestCuts, bool]:
    """Search the features from draw `first` up to `stop`. Returns the best cuts, and whether any feature varies."""
    low, high = _read_rows(tiny_search, features, first, stop, ids, node.n)
    has_missing = (low == gather(tiny_search.missing_keys, features.order, first)) & (low < high)
    is_random = features.random_thresholds.are_drawn
    if is_random:
        low, high = _reduce_lanes_to_sides(tiny_search, features, low, high, has_missing, first, node.n)
    draws = convert(lane_numbers() + first, np.int64)
    keys = KeysByRow(tiny_search.keys)
    for missing_left in range(1, -1, -1):
        # The first pass is only for features with missing values, which MISSING_KEY already puts on the left.
        # The second pass is for every feature that varies, with any missing values moved to the right.
        takes_part = has_missing if missing_left else low < high
        if not bits_of(takes_part):
            continue
        node_feature = NodeFeature(node, tiny_search.keys, low, high, draws, missing_left, limits, None, workspace)
        # With random thresholds the keys are sides. LEFT_KEY is then the only cut, unless missing values have been
        # moved above RIGHT_KEY, which makes RIGHT_KEY a second cut.
        n_cuts = 1 + (bits_of(high > RIGHT_KEY) != 0) if is_random else node.n
        for i in range(n_cuts):
            cuts = splat(np.int32(LEFT_KEY + i)) if is_random else load(tiny_search.keys, i * LANES)
            best_cuts = consider_lanes(criterion, best_cuts, node_feature, keys, cuts, takes_part)
        if missing_left:
            for start in range(0, node.n * LANES, LANES):
                row_keys = load(tiny_search.keys, start)
                store(tiny_search.keys, start, select(has_missing & (row_keys == MISSING_KEY), _LAST_KEY, row_keys))
            high = select(has_missing, _LAST_KEY, high)
    return best_cuts, bits_of(low < high) != 0


@helper
def _read_rows(
    tiny_search: TinyNodeSearch, features: Features, first: int, stop: int, ids: Ints, n: int
) -> tuple[Vector, Vector]:
    """Fill `tiny_search.keys`, and return each lane's lowest and highest key. Unused lanes get a constant key."""
    starts = gather(tiny_search.starts, features.order, first)
    steps = convert(gather(tiny_search.steps, features.order, first), np.int64)
    masks = select(lane_numbers() < stop - first, gather(tiny_search.masks, features.order, first), 0)
    first_codes = gather(tiny_search.first_codes, features.order, first)
    low, high = splat(NO_KEY), splat(np.int32(-NO_KEY))
    for row in range(n):
        store(tiny_search.indices, 0, starts + steps * as_int(ids[row]))
        ranks = gather_packed(features.ranks.ranks, tiny_search.indices, 0, 1) & masks
        keys = _as_positions(features.categories, ranks, first_codes, tiny_search.indices)
        store(tiny_search.keys, row * LANES, keys)
        low, high = min(low, keys), max(high, keys)
    return low, high


@optional()
def _as_positions(categories: Categories, ranks: Vector, first_codes: Vector, indices: Longs) -> Vector:
    """`ranks`, with the codes in the categorical lanes replaced by their positions."""
    store(indices, 0, select(first_codes < 0, 0, first_codes + convert(ranks, np.int64)))
    return select(first_codes < 0, ranks, gather(categories.positions, indices, 0))


@helper
def _reduce_lanes_to_sides(
    tiny_search: TinyNodeSearch, features: Features, low: Vector, high: Vector, has_missing: Vector, first: int, n: int
) -> tuple[Vector, Vector]:
    """`reduce_to_sides` for a feature in each lane. Returns each lane's new lowest and highest key."""
    random_thresholds = features.random_thresholds
    rows = range(0, n * LANES, LANES)
    lowest_present = high
    for start in rows:
        keys = load(tiny_search.keys, start)
        lowest_present = select(has_missing & (keys == MISSING_KEY), lowest_present, min(lowest_present, keys))
    first_values = gather(tiny_search.first_values, features.order, first)
    cuts = lowest_present
    low_values = _values_of(features, first_values, lowest_present, tiny_search.indices)
    high_values = _values_of(features, first_values, high, tiny_search.indices)
    thresholds = threshold_at(load(random_thresholds.fractions, first), low_values, high_values)
    for start in rows:
        keys = load(tiny_search.keys, start)
        cuts = select(
            _values_of(features, first_values, keys, tiny_search.indices) <= thresholds, max(cuts, keys), cuts
        )
    for start in rows:
        store(tiny_search.keys, start, sides_of(load(tiny_search.keys, start), lowest_present, cuts))
    store(random_thresholds.thresholds, first, thresholds)
    store(random_thresholds.cuts, first, convert(cuts, np.int64))
    return sides_of(low, lowest_present, cuts), sides_of(high, lowest_present, cuts)


@helper
def _values_of(features: Features, first_values: Vector, keys: Vector, indices: Longs) -> Vector:
    """The value that each lane's key stands for."""
    # An unused lane may hold a level that has no position, and so a negative key.
    store(indices, 0, first_values + convert(max(keys, 0), np.int64))
    return gather(features.ranks.values, indices, 0)
