"""Choosing a node's split: which features are tried, by which search, and where the threshold goes."""

from typing import NamedTuple

import numpy as np

from forestkit.compiled.buffers import Floats, Ints, Longs, onward, prefetch
from forestkit.compiled.jit import as_int, helper, optional
from forestkit.compiled.random import random_below
from forestkit.compiled.sorting import POSITION_MASK
from forestkit.data.ranks import Ranks
from forestkit.tree.criteria.protocol import Criterion, Summary, prefers_sweep, sums_in_lanes
from forestkit.tree.keys import (
    LEFT_KEY,
    MISSING_KEY,
    Span,
    SparseLookup,
    around_cut,
    cut_at_random,
    highest_key_up_to,
    locate_rows,
    move_missing,
    prefetch_keys,
    read_keys,
    span_of,
)
from forestkit.tree.levels import Levels, keep_ordering, order_keys
from forestkit.tree.monotonic import Constraints, corridor_of
from forestkit.tree.search.candidate import TAG_KEY_BITS, Candidate, LeafLimits, Scratch
from forestkit.tree.search.histogram import choose_bins, search_histogram
from forestkit.tree.search.lanes import search_lanes
from forestkit.tree.search.leaders import Leaders, no_leaders, winner
from forestkit.tree.search.sweep import search_sweep
from forestkit.tree.search.zeros import search_around_zeros

_DRAWS_AHEAD = 8


class Tuning(NamedTuple):
    """Which search a node gets. These trade speed only: every search finds the same split."""

    always_lanes: int = 32  # Rows up to which lanes are fastest,
    most_lanes: int = 96  # and up to which they are if the keys lie far apart.
    lane_keys: int = 8  # Keys up to which they are for any number of rows.
    exact_bins_per_row: float = 1.5  # An empty bin costs less than bounding and sorting, up to this many.
    coarse_bins_per_row: float = 0.6
    most_coarse_bins: int = 1024
    stored_share: float = 0.25  # Of a node's rows, up to which a sparse column's zeros are handled in bulk.


class Drawn(NamedTuple):
    """For thresholds that are drawn at random."""

    thresholds: Floats  # Of the node's features so far.


class Features(NamedTuple):
    """The columns, and the way in which a node draws from them."""

    ranks: Ranks
    lookup: SparseLookup | None
    levels: Levels | None
    constraints: Constraints | None
    n_features: int
    n_tried: int
    shuffles: bool
    exceeds_cache: bool
    order: Ints  # The node's features so far come first.
    drawn: Drawn | None
    random_state: Longs


class Searcher(NamedTuple):
    criterion: Criterion
    features: Features
    scratch: Scratch
    tuning: Tuning


class Choice(NamedTuple):
    gain: float
    draw: int
    missing_left: int
    cut: int


class Split(NamedTuple):
    """How a chosen cut divides the keys in the scratch, and the same as a test on values."""

    cut: int
    n_left: int
    test: int
    lower: int  # Where the nearest value on each side is, in the values of the ranks.
    upper: int
    threshold: float  # NaN for their midpoint.
    saw_missing: bool


@helper
def best_cut(searcher: Searcher, index: int, node: Summary, ids: Ints, limits: LeafLimits) -> Choice:
    """Try `n_tried` features, and more until one is not constant."""
    criterion, features, scratch, tuning = searcher
    locate_rows(features.lookup, ids, node.n)
    # Two rows have only one split, so the first feature that tells them apart will do. Random thresholds skip this:
    # their draws must be the same whether a row is weighted or repeated.
    n_wanted = 1 if node.n == 2 and features.constraints is None and features.drawn is None else features.n_tried
    most_stored = 0 if prefers_sweep(criterion, node, False) else int(tuning.stored_share * node.n)
    leaders, draw, n_drawn, found = no_leaders(), 0, 0, False
    while draw < n_wanted or (not found and draw < features.n_features):
        # Drawing ahead lets the next features' keys arrive from memory while this one is searched.
        while n_drawn <= draw or n_drawn < min(n_wanted, draw + _DRAWS_AHEAD):
            _draw_feature(features, n_drawn)
            n_drawn += 1
        if features.exceeds_cache:
            prefetch_keys(
                features.ranks, features.ranks.columns[features.order[min(draw + 2, n_drawn - 1)]], ids, node.n
            )
        feature = as_int(features.order[draw])
        span, has_missing = _keys_of(searcher, node, feature, ids, most_stored)
        if span.low < span.high or has_missing:
            found = True
            present = _draw_threshold(features.drawn, span, features, draw, scratch.keys)
            corridor = corridor_of(features.constraints, None, index, feature)
            for missing_left in range(1 + has_missing):
                if has_missing:
                    span = move_missing(scratch.keys, present, missing_left * (present.high + 1), missing_left)
                else:
                    span = present
                candidate = Candidate(node, span.low, span.high, 2 * draw + missing_left, limits, corridor, scratch)
                leaders = _search(searcher, leaders, candidate, span.n_keys)
        draw += 1
    gain, tag = winner(leaders, node)
    return Choice(gain, tag >> (TAG_KEY_BITS + 1), (tag >> TAG_KEY_BITS) & 1, tag & POSITION_MASK)


@helper
def _draw_feature(features: Features, draw: int) -> None:
    order = features.order
    if features.shuffles:
        other = draw + random_below(features.random_state, features.n_features - draw)
        order[draw], order[other] = order[other], order[draw]
    prefetch(features.ranks.columns, order[draw])


@helper
def _keys_of(searcher: Searcher, node: Summary, feature: int, ids: Ints, most_stored: int) -> tuple[Span, bool]:
    """Fill the scratch with keys. Returns the span of those present, and whether some but not all are missing."""
    features, keys = searcher.features, searcher.scratch.keys
    column = features.ranks.columns[feature]
    span = read_keys(features.ranks, features.lookup, column, ids, node.n, keys, most_stored)
    has_missing = column.has_missing & (span.low == MISSING_KEY) & (span.high != MISSING_KEY)
    if has_missing:
        span = span_of(keys, span.n_keys, MISSING_KEY)
    return order_keys(features.levels, span, searcher.criterion, node, column, feature, keys), has_missing


@helper
def _values_of(features: Features, feature: int) -> Floats:
    return onward(features.ranks.values, features.ranks.columns[feature].first_value)


@optional()
def _draw_threshold(drawn: Drawn, present: Span, features: Features, draw: int, keys: Ints) -> Span:
    sides, drawn.thresholds[draw] = cut_at_random(
        keys, present, _values_of(features, features.order[draw]), features.random_state
    )
    return sides


@optional()
def _search_sparse(
    lookup: SparseLookup, leaders: Leaders, criterion: Criterion, candidate: Candidate, n_keys: int
) -> Leaders:
    return search_around_zeros(criterion, leaders, candidate, lookup.rows, n_keys)


@helper
def _search(searcher: Searcher, leaders: Leaders, candidate: Candidate, n_keys: int) -> Leaders:
    criterion, tuning, n = searcher.criterion, searcher.tuning, candidate.node.n
    if n_keys < n:
        return _search_sparse(searcher.features.lookup, leaders, criterion, candidate, n_keys)
    if prefers_sweep(criterion, candidate.node, n <= tuning.always_lanes):
        return search_sweep(criterion, leaders, candidate)
    if sums_in_lanes(criterion) and _lanes_are_cheaper(tuning, n, candidate.high - candidate.low):
        return search_lanes(criterion, leaders, candidate)
    most_coarse = min(int(tuning.coarse_bins_per_row * n), tuning.most_coarse_bins)
    return search_histogram(
        criterion, leaders, candidate, choose_bins(candidate, int(tuning.exact_bins_per_row * n), most_coarse)
    )


@helper
def _lanes_are_cheaper(tuning: Tuning, n: int, n_keys: int) -> bool:
    """Lanes cost a step for each row and vector of cuts, and a histogram a few for each row and for each key."""
    if n <= tuning.always_lanes or n_keys <= tuning.lane_keys:
        return True
    return n <= tuning.most_lanes and n * min(n, n_keys) < 24 * (n_keys + 20)


@helper
def settle(searcher: Searcher, node: Summary, ids: Ints, choice: Choice) -> Split:
    """Read the chosen feature's keys again, and find the threshold."""
    features, keys = searcher.features, searcher.scratch.keys
    feature = as_int(features.order[choice.draw])
    present, has_missing = _keys_of(searcher, node, feature, ids, 0)
    cut = _drawn_cut(features.drawn, choice.cut, choice.draw, keys, present, _values_of(features, feature))
    if has_missing:
        move_missing(keys, present, MISSING_KEY, choice.missing_left)
    n_left, lower, upper = around_cut(keys, node.n, cut)

    if upper > present.high:
        threshold, upper = np.inf, lower  # Only missing values go right,
    elif lower < present.low:
        threshold, lower = -np.inf, upper  # or left.
    else:
        threshold = _drawn_threshold(features.drawn, np.nan, choice.draw)
    first_value = features.ranks.columns[feature].first_value
    tested = keep_ordering(features.levels, feature, features.ranks.columns[feature], features.n_features)
    test = 2 * tested + choice.missing_left
    return Split(cut, n_left, test, first_value + lower, first_value + upper, threshold, has_missing)


@optional()
def _drawn_cut(drawn: Drawn, cut: int, draw: int, keys: Ints, present: Span, values: Floats) -> int:
    """The cut among the feature's own keys, which `cut_at_random` had replaced."""
    if cut != LEFT_KEY:
        return present.low - 1 if cut < LEFT_KEY else present.high
    return highest_key_up_to(keys, present.n_keys, values, drawn.thresholds[draw])


@optional()
def _drawn_threshold(drawn: Drawn, otherwise: float, draw: int) -> float:
    return drawn.thresholds[draw]
