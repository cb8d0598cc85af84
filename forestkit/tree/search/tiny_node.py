"""The search for the smallest nodes: each lane is a feature, and each row in turn gives all of them a cut."""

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
from forestkit.tree.features.random_thresholds import LEFT_KEY, RIGHT_KEY, RandomThresholds, sides_of, threshold_at
from forestkit.tree.search.best_cuts import BestCuts
from forestkit.tree.search.lanes import consider_lanes
from forestkit.tree.search.node_feature import LeafLimits, NodeFeature, Workspace

MAX_TINY_ROWS = 64
_LAST_KEY = int(NO_KEY) - 1  # Of missing values that go right.


class TinyNodeSearch(NamedTuple):
    """Only for dense columns whose keys do not depend on the node."""

    # By feature.
    starts: Longs
    steps: Ints
    masks: Ints
    missing_keys: Ints  # NO_KEY if there is none.
    first_values: Longs
    first_codes: Longs  # -1 unless it is a category.

    places: Longs  # By lane.
    keys: Ints  # By row and lane.


def allocate_tiny_search(columns: np.ndarray, categories: Categories | None) -> TinyNodeSearch:
    return TinyNodeSearch(
        starts=columns["start"].copy(),
        steps=columns["step"].copy(),
        masks=((1 << 8 * columns["width"].astype(np.int64)) - 1).astype(np.int32),
        missing_keys=np.where(columns["has_missing"], MISSING_KEY, NO_KEY).astype(np.int32),
        first_values=columns["first_value"].copy(),
        first_codes=np.where(columns["is_categorical"], categories.first_codes if categories else 0, -1).astype(
            np.int64
        ),
        places=working_array(LANES, np.int64),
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
    """Search the features from draw `first` up to `stop`. Also returns whether any of them varies."""
    low, high = _read_rows(tiny_search, features, first, stop, ids, node.n)
    has_missing = (low == gather(tiny_search.missing_keys, features.order, first)) & (low < high)
    low, high = _keep_sides(features.random_thresholds, (low, high), has_missing, tiny_search, features, first, node.n)
    numbers = 2 * convert(lane_numbers() + first, np.int64)
    keys = KeysByRow(tiny_search.keys)
    for missing_left in range(1, -1, -1):
        # Rank 0 puts missing values on the left already. The other features wait for the last turn.
        takes_part = has_missing if missing_left else low < high
        if not bits_of(takes_part):
            continue
        node_feature = NodeFeature(node, tiny_search.keys, low, high, numbers + missing_left, limits, None, workspace)
        # Sides have one cut between them, and one more with missing values beyond them.
        for row in range(node.n if features.random_thresholds is None else 1 + (bits_of(high > RIGHT_KEY) != 0)):
            cuts = (
                load(tiny_search.keys, row * LANES)
                if features.random_thresholds is None
                else splat(np.int32(LEFT_KEY + row))
            )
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
    """Fill in the keys, and return the lowest and the highest of each lane. Spare lanes are constant."""
    starts = gather(tiny_search.starts, features.order, first)
    steps = convert(gather(tiny_search.steps, features.order, first), np.int64)
    masks = select(lane_numbers() < stop - first, gather(tiny_search.masks, features.order, first), 0)
    first_codes = gather(tiny_search.first_codes, features.order, first)
    low, high = splat(NO_KEY), splat(np.int32(-NO_KEY))
    for row in range(n):
        store(tiny_search.places, 0, starts + steps * as_int(ids[row]))
        ranks = gather_packed(features.ranks.ranks, tiny_search.places, 0, 1) & masks
        keys = _as_positions(features.categories, ranks, first_codes, tiny_search.places)
        store(tiny_search.keys, row * LANES, keys)
        low, high = min(low, keys), max(high, keys)
    return low, high


@optional()
def _as_positions(categories: Categories, ranks: Vector, first_codes: Vector, places: Longs) -> Vector:
    store(places, 0, select(first_codes < 0, 0, first_codes + convert(ranks, np.int64)))
    return select(first_codes < 0, ranks, gather(categories.positions, places, 0))


@optional()
def _keep_sides(
    random_thresholds: RandomThresholds,
    key_range: tuple[Vector, Vector],
    has_missing: Vector,
    tiny_search: TinyNodeSearch,
    features: Features,
    first: int,
    n: int,
) -> tuple[Vector, Vector]:
    """As `keep_sides`, for all the lanes."""
    low, high = key_range
    rows = range(0, n * LANES, LANES)
    present = high
    for start in rows:
        keys = load(tiny_search.keys, start)
        present = select(has_missing & (keys == MISSING_KEY), present, min(present, keys))
    firsts = gather(tiny_search.first_values, features.order, first)
    cuts = present
    extremes = (
        _values_of(features, firsts, present, tiny_search.places),
        _values_of(features, firsts, high, tiny_search.places),
    )
    thresholds = threshold_at(load(random_thresholds.fractions, first), *extremes)
    for start in rows:
        keys = load(tiny_search.keys, start)
        cuts = select(_values_of(features, firsts, keys, tiny_search.places) <= thresholds, max(cuts, keys), cuts)
    for start in rows:
        store(tiny_search.keys, start, sides_of(load(tiny_search.keys, start), present, cuts))
    store(random_thresholds.thresholds, first, thresholds)
    store(random_thresholds.cuts, first, convert(cuts, np.int64))
    return sides_of(low, present, cuts), sides_of(high, present, cuts)


@helper
def _values_of(features: Features, firsts: Vector, keys: Vector, places: Longs) -> Vector:
    store(places, 0, firsts + convert(max(keys, 0), np.int64))  # A spare lane may hold a level that has no position.
    return gather(features.ranks.values, places, 0)
