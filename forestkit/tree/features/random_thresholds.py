"""Thresholds drawn at random. The searches then see only which side of its threshold each row is on."""

from typing import NamedTuple

import numpy as np

from forestkit.compiled.buffers import Floats, Ints, Longs
from forestkit.compiled.jit import as_int, helper
from forestkit.compiled.random import random_fraction
from forestkit.compiled.vectors import LANES, Vector, bit_length, convert, gather, highest, load, select, splat, store
from forestkit.tree.features.keys import MISSING_KEY, KeyRange

LEFT_KEY = 1  # The key of the rows at or below the threshold. Missing values keep MISSING_KEY.
RIGHT_KEY = 2  # The key of the rows above the threshold.
_ROWS_PER_HALVING = 10  # Looking up the values of this many rows costs as much as a step of a binary search.


class RandomThresholds(NamedTuple):
    """The thresholds of the current node. Each array is indexed by draw."""

    # If not, the functions below change nothing. It is no type of its own, so all kinds of tree share one kernel.
    are_drawn: bool
    fractions: Floats  # How far the threshold lies from the node's lowest value toward its highest.
    thresholds: Floats
    cuts: Longs  # The key that divides the rows as the threshold does.


def allocate_random_thresholds(are_drawn: bool, n_features: int) -> RandomThresholds:
    n = n_features + LANES
    return RandomThresholds(are_drawn, np.zeros(n), np.empty(n), np.empty(n, np.int64))


@helper
def draw_fraction(random_thresholds: RandomThresholds, draw: int, random_state: Longs) -> None:
    if random_thresholds.are_drawn:
        random_thresholds.fractions[draw] = random_fraction(random_state)


@helper
def threshold_at(fraction: Vector, low: Vector, high: Vector) -> Vector:
    """The value at `fraction` of the way from `low` to `high`, or `low` if rounding puts it outside [low, high)."""
    threshold = low * (1 - fraction) + high * fraction
    return select((low <= threshold) & (threshold < high), threshold, low)


@helper
def sides_of(keys: Vector, lowest_present: Vector, cut: Vector) -> Vector:
    """MISSING_KEY, LEFT_KEY or RIGHT_KEY for each key."""
    return select(keys < lowest_present, MISSING_KEY, convert(select(keys <= cut, LEFT_KEY, RIGHT_KEY), np.int32))


@helper
def reduce_to_sides(
    random_thresholds: RandomThresholds, present: KeyRange, draw: int, keys: Ints, values: Floats
) -> KeyRange:
    """Set the feature's threshold, replace the keys by their sides, and return the range of the sides."""
    if not random_thresholds.are_drawn:
        return present
    threshold = random_thresholds.thresholds[draw] = threshold_at(
        random_thresholds.fractions[draw], values[present.low], values[present.high]
    )
    cut = random_thresholds.cuts[draw] = _cut_at(threshold, keys, present, values)
    for start in range(0, present.n_keys, LANES):
        store(keys, start, sides_of(load(keys, start), present.low, cut))
    return KeyRange(present.n_keys, LEFT_KEY, RIGHT_KEY if present.low < present.high else LEFT_KEY)


@helper
def _cut_at(threshold: float, keys: Ints, present: KeyRange, values: Floats) -> int:
    """A key that divides the rows as `threshold` does, found by binary search or, for few rows, by a scan."""
    n_halvings = bit_length(present.high - present.low)
    cut = present.low
    if present.n_keys > _ROWS_PER_HALVING * n_halvings:
        for bit in range(n_halvings - 1, -1, -1):
            further = min(cut + (1 << bit), present.high)
            cut = select(values[further] <= threshold, further, cut)
        return cut
    cuts = splat(np.int32(cut))
    store(keys, present.n_keys, cut)  # The lanes past the last row are looked up too.
    for start in range(0, present.n_keys, LANES):
        cuts = select(gather(values, keys, start) <= threshold, max(cuts, load(keys, start)), cuts)
    return as_int(highest(cuts))


@helper
def original_cut(random_thresholds: RandomThresholds, cut: int, draw: int, present: KeyRange) -> int:
    """Translate a cut between sides back to the keys that the feature had before `reduce_to_sides`."""
    if not random_thresholds.are_drawn:
        return cut
    if cut != LEFT_KEY:  # The cut only separates the missing values from the rest.
        return present.low - 1 if cut < LEFT_KEY else present.high
    return random_thresholds.cuts[draw]


@helper
def random_threshold(random_thresholds: RandomThresholds, draw: int) -> float:
    return random_thresholds.thresholds[draw] if random_thresholds.are_drawn else np.nan
