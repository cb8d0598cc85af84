"""Choosing a node's split: which features are tried, and by which search."""

from typing import NamedTuple

from forestkit.compiled.buffers import Ints, Longs
from forestkit.compiled.jit import as_int, helper, optional
from forestkit.compiled.sorting import POSITION_BITS, POSITION_MASK
from forestkit.tree.criteria.protocol import Criterion, Summary, prefers_sweep
from forestkit.tree.drawn import keep_sides
from forestkit.tree.features import (
    BATCH_SIZE,
    Batch,
    Features,
    column_at,
    draw_feature,
    keys_in,
    read_batch,
    span_in,
    values_at,
)
from forestkit.tree.keys import MISSING_KEY, Span, move_missing, span_of
from forestkit.tree.levels import order_keys
from forestkit.tree.monotonic import corridor_of
from forestkit.tree.search.across import MOST_ROWS_ACROSS, Across, search_across
from forestkit.tree.search.candidate import Candidate, LeafLimits, Scratch
from forestkit.tree.search.histogram import choose_bins, search_histogram
from forestkit.tree.search.lanes import search_lanes
from forestkit.tree.search.leaders import Leaders, best_of, no_leaders
from forestkit.tree.search.single import search_single_cut
from forestkit.tree.search.sweep import search_sweep
from forestkit.tree.search.zeros import search_around_zeros
from forestkit.tree.sparse_keys import SparseLookup, enter_node, has_no_entry, is_marked


class Tuning(NamedTuple):
    """Which search a node gets. These trade speed only: every search finds the same split."""

    rows_across: int = 1  # Rows for each feature of a batch, up to which a lane for each feature is fastest,
    drawn_rows_across: int = 8  # and the same with drawn thresholds.
    always_lanes: int = 24  # Rows up to which a lane for each cut is,
    most_lanes: int = 64  # and up to which it is if the keys lie far apart.
    lane_keys: int = 8  # Keys up to which it is for any number of rows.
    single_cut_rows: int = 16  # Rows from which a feature with two keys is summed a vector at a time.
    exact_bins_per_row: float = 1.5  # An empty bin costs less than bounding and sorting, up to this many.
    coarse_bins_per_row: float = 0.6
    most_coarse_bins: int = 1024
    stored_share: float = 0.25  # Of a node's rows, up to which a sparse column's zeros are handled in bulk.


SEARCHES = "across", "zeros", "sweep", "single", "lanes", "exact bins", "coarse bins"
_ACROSS, _ZEROS, _SWEEP, _SINGLE, _LANES, _EXACT_BINS, _COARSE_BINS = range(len(SEARCHES))


class Searcher(NamedTuple):
    criterion: Criterion
    features: Features
    batch: Batch
    across: Across | None
    scratch: Scratch
    tuning: Tuning
    n_runs: Longs  # Of each of the SEARCHES, so that a test can see which ran.


class Winner(NamedTuple):
    gain: float
    draw: int
    missing_left: int
    cut: int
    slot: int  # In which the batch still has the feature's keys, unless this is negative.


class Round(NamedTuple):
    """How the search of a node stands."""

    leaders: Leaders
    found_varying: bool
    first_in_batch: int  # The draw whose keys are in the first slot.


@helper
def best_cut(searcher: Searcher, node: Summary, ids: Ints, limits: LeafLimits) -> Winner:
    """Try `n_tried` features, and more until one is not constant."""
    features = searcher.features
    enter_node(features.lookup, ids, node.n, features.ranks, features.n_features)
    # Two rows have only one split, so the first feature that tells them apart will do. Not so under constraints,
    # which may refuse it, or with random thresholds, where a repeated row must change no draw.
    n_wanted = 1 if node.n == 2 and features.constraints is None and features.drawn is None else features.n_tried
    state, first, n_drawn = Round(no_leaders(), False, 0), 0, 0
    while first < n_wanted or (not state.found_varying and first < features.n_features):
        while n_drawn < max(n_wanted, first + 1):
            draw_feature(features, n_drawn)
            n_drawn += 1
        stop = min(first + BATCH_SIZE, n_drawn)
        if is_marked(features.lookup, False):  # Nearly all columns are empty then.
            stop = first + 1
            if has_no_entry(features.lookup, False, as_int(features.order[first])):
                first = stop
                continue
        if searcher.across is not None and _suits_across(searcher, node, stop - first):
            state = _search_together(searcher.across, state, searcher, first, stop, node, ids, limits)
        else:
            state = _search_in_turn(searcher, state, first, stop, node, ids, limits)
        first = stop
    gain, tag = best_of(state.leaders, node)
    draw = tag >> (POSITION_BITS + 1)
    return Winner(gain, draw, (tag >> POSITION_BITS) & 1, tag & POSITION_MASK, draw - state.first_in_batch)


@helper
def _suits_across(searcher: Searcher, node: Summary, n_features: int) -> bool:
    rows_across = searcher.tuning.rows_across if searcher.features.drawn is None else searcher.tuning.drawn_rows_across
    is_small = node.n <= min(rows_across * n_features, MOST_ROWS_ACROSS)
    return is_small and not prefers_sweep(searcher.criterion, node)


@optional()
def _search_together(
    across: Across,
    state: Round,
    searcher: Searcher,
    first: int,
    stop: int,
    node: Summary,
    ids: Ints,
    limits: LeafLimits,
) -> Round:
    searcher.n_runs[_ACROSS] += 1
    leaders, varies = search_across(
        across, searcher.criterion, state.leaders, searcher.features, first, stop, node, ids, limits, searcher.scratch
    )
    return Round(leaders, state.found_varying | varies, searcher.features.n_features)


@helper
def _search_in_turn(
    searcher: Searcher, state: Round, first: int, stop: int, node: Summary, ids: Ints, limits: LeafLimits
) -> Round:
    features, batch, leaders = searcher.features, searcher.batch, state.leaders
    most_stored = 0 if prefers_sweep(searcher.criterion, node) else int(searcher.tuning.stored_share * node.n)
    n_varying = read_batch(features, batch, first, stop, ids, node.n, most_stored)
    for i in range(n_varying):
        slot = batch.varying[i]
        draw, keys = first + slot, keys_in(features, batch, slot, node.n)
        present, has_missing = prepare_keys(searcher, node, draw, keys, span_in(batch, slot))
        present = keep_sides(features.drawn, present, draw, keys, values_at(features, draw))
        corridor = corridor_of(features.constraints, None, as_int(features.order[draw]))
        for missing_left in range(1 + has_missing):
            span = (
                move_missing(keys, present, missing_left * (present.high + 1), missing_left) if has_missing else present
            )
            number = 2 * draw + missing_left
            candidate = Candidate(node, keys, span.low, span.high, number, limits, corridor, searcher.scratch)
            leaders = _search(searcher, leaders, candidate, span.n_keys)
    return Round(leaders, state.found_varying | (n_varying > 0), first)


@helper
def prepare_keys(searcher: Searcher, node: Summary, draw: int, keys: Ints, span: Span) -> tuple[Span, bool]:
    """Order the ranks of a feature that varies. Returns the span of those present, and whether any are missing."""
    features, column = searcher.features, column_at(searcher.features, draw)
    has_missing = column.has_missing & (span.low == MISSING_KEY)
    if has_missing:
        span = span_of(keys, span.n_keys, MISSING_KEY)
    feature = as_int(features.order[draw])
    return order_keys(features.levels, span, searcher.criterion, node, column, feature, keys), has_missing


@optional()
def _search_sparse(
    lookup: SparseLookup, leaders: Leaders, criterion: Criterion, candidate: Candidate, n_keys: int
) -> Leaders:
    return search_around_zeros(criterion, leaders, candidate, n_keys)


@helper
def _search(searcher: Searcher, leaders: Leaders, candidate: Candidate, n_keys: int) -> Leaders:
    criterion, tuning, n = searcher.criterion, searcher.tuning, candidate.node.n
    if n_keys < n:
        searcher.n_runs[_ZEROS] += 1
        return _search_sparse(searcher.features.lookup, leaders, criterion, candidate, n_keys)
    if prefers_sweep(criterion, candidate.node):
        searcher.n_runs[_SWEEP] += 1
        return search_sweep(searcher.scratch.sweep, leaders, criterion, candidate)
    if candidate.high - candidate.low == 1 and n >= tuning.single_cut_rows:
        searcher.n_runs[_SINGLE] += 1
        return search_single_cut(criterion, leaders, candidate)
    if _lanes_are_cheaper(tuning, n, candidate.high - candidate.low):
        searcher.n_runs[_LANES] += 1
        return search_lanes(criterion, leaders, candidate)
    most_coarse = min(int(tuning.coarse_bins_per_row * n), tuning.most_coarse_bins)
    bins = choose_bins(candidate, int(tuning.exact_bins_per_row * n), most_coarse)
    searcher.n_runs[_COARSE_BINS if bins.shift else _EXACT_BINS] += 1
    return search_histogram(criterion, leaders, candidate, bins)


@helper
def _lanes_are_cheaper(tuning: Tuning, n: int, n_cuts: int) -> bool:
    """Lanes cost a step for each row and vector of cuts, and a histogram a few for each row and for each cut."""
    if n <= tuning.always_lanes or n_cuts <= tuning.lane_keys:
        return True
    return n <= tuning.most_lanes and n * min(n, n_cuts) < 24 * (n_cuts + 20)
