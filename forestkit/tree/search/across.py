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
from forestkit.tree.criteria.protocol import Criterion, Summary
from forestkit.tree.drawn import LEFT_KEY, RIGHT_KEY, Drawn, sides_of, threshold_at
from forestkit.tree.features import Features
from forestkit.tree.keys import MISSING_KEY, NO_KEY, KeysByRow
from forestkit.tree.levels import Levels
from forestkit.tree.search.candidate import Candidate, LeafLimits, Scratch
from forestkit.tree.search.lanes import offer_lanes
from forestkit.tree.search.leaders import Leaders

MOST_ROWS_ACROSS = 64
_LAST_KEY = int(NO_KEY) - 1  # Of missing values that go right.


class Across(NamedTuple):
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


def allocate_across(columns: np.ndarray, levels: Levels | None) -> Across:
    return Across(
        starts=columns["start"].copy(),
        steps=columns["step"].copy(),
        masks=((1 << 8 * columns["width"].astype(np.int64)) - 1).astype(np.int32),
        missing_keys=np.where(columns["has_missing"], MISSING_KEY, NO_KEY).astype(np.int32),
        first_values=columns["first_value"].copy(),
        first_codes=np.where(columns["is_categorical"], levels.first_codes if levels else 0, -1).astype(np.int64),
        places=working_array(LANES, np.int64),
        keys=working_array((MOST_ROWS_ACROSS + 1) * LANES, np.int32),
    )


@helper
def search_across(
    across: Across,
    criterion: Criterion,
    leaders: Leaders,
    features: Features,
    first: int,
    stop: int,
    node: Summary,
    ids: Ints,
    limits: LeafLimits,
    scratch: Scratch,
) -> tuple[Leaders, bool]:
    """Search the features from draw `first` up to `stop`. Also returns whether any of them varies."""
    low, high = _read_rows(across, features, first, stop, ids, node.n)
    has_missing = (low == gather(across.missing_keys, features.order, first)) & (low < high)
    low, high = _keep_sides(features.drawn, (low, high), has_missing, across, features, first, node.n)
    numbers, keys = 2 * convert(lane_numbers() + first, np.int64), KeysByRow(across.keys)
    for missing_left in range(1, -1, -1):
        # Rank 0 puts missing values on the left already. The other features wait for the last turn.
        takes_part = has_missing if missing_left else low < high
        if not bits_of(takes_part):
            continue
        candidate = Candidate(node, across.keys, low, high, numbers + missing_left, limits, None, scratch)
        # Sides have one cut between them, and one more with missing values beyond them.
        for row in range(node.n if features.drawn is None else 1 + (bits_of(high > RIGHT_KEY) != 0)):
            cuts = load(across.keys, row * LANES) if features.drawn is None else splat(np.int32(LEFT_KEY + row))
            leaders = offer_lanes(criterion, leaders, candidate, keys, cuts, takes_part)
        if missing_left:
            for start in range(0, node.n * LANES, LANES):
                row_keys = load(across.keys, start)
                store(across.keys, start, select(has_missing & (row_keys == MISSING_KEY), _LAST_KEY, row_keys))
            high = select(has_missing, _LAST_KEY, high)
    return leaders, bits_of(low < high) != 0


@helper
def _read_rows(across: Across, features: Features, first: int, stop: int, ids: Ints, n: int) -> tuple[Vector, Vector]:
    """Fill in the keys, and return the lowest and the highest of each lane. Spare lanes are constant."""
    starts = gather(across.starts, features.order, first)
    steps = convert(gather(across.steps, features.order, first), np.int64)
    masks = select(lane_numbers() < stop - first, gather(across.masks, features.order, first), 0)
    first_codes = gather(across.first_codes, features.order, first)
    low, high = splat(NO_KEY), splat(np.int32(-NO_KEY))
    for row in range(n):
        store(across.places, 0, starts + steps * as_int(ids[row]))
        ranks = gather_packed(features.ranks.ranks, across.places, 0, 1) & masks
        keys = _as_positions(features.levels, ranks, first_codes, across.places)
        store(across.keys, row * LANES, keys)
        low, high = min(low, keys), max(high, keys)
    return low, high


@optional()
def _as_positions(levels: Levels, ranks: Vector, first_codes: Vector, places: Longs) -> Vector:
    store(places, 0, select(first_codes < 0, 0, first_codes + convert(ranks, np.int64)))
    return select(first_codes < 0, ranks, gather(levels.positions, places, 0))


@optional()
def _keep_sides(
    drawn: Drawn,
    span: tuple[Vector, Vector],
    has_missing: Vector,
    across: Across,
    features: Features,
    first: int,
    n: int,
) -> tuple[Vector, Vector]:
    """As `keep_sides`, for all the lanes."""
    (low, high), rows = span, range(0, n * LANES, LANES)
    present = high
    for start in rows:
        keys = load(across.keys, start)
        present = select(has_missing & (keys == MISSING_KEY), present, min(present, keys))
    firsts, cuts = gather(across.first_values, features.order, first), present
    extremes = _values_of(features, firsts, present, across.places), _values_of(features, firsts, high, across.places)
    thresholds = threshold_at(load(drawn.fractions, first), *extremes)
    for start in rows:
        keys = load(across.keys, start)
        cuts = select(_values_of(features, firsts, keys, across.places) <= thresholds, max(cuts, keys), cuts)
    for start in rows:
        store(across.keys, start, sides_of(load(across.keys, start), present, cuts))
    store(drawn.thresholds, first, thresholds)
    store(drawn.cuts, first, convert(cuts, np.int64))
    return sides_of(low, present, cuts), sides_of(high, present, cuts)


@helper
def _values_of(features: Features, firsts: Vector, keys: Vector, places: Longs) -> Vector:
    store(places, 0, firsts + convert(max(keys, 0), np.int64))  # A spare lane may hold a level that has no position.
    return gather(features.ranks.values, places, 0)
