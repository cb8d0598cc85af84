"""Choosing a node's split: which features are tried, and by which search."""

from typing import NamedTuple

from forestkit.compiled.buffers import Ints, Longs
from forestkit.compiled.jit import as_int, helper, optional
from forestkit.compiled.sorting import POSITION_BITS, POSITION_MASK
from forestkit.tree.criteria.protocol import Criterion, NodeStats, uses_sweep
from forestkit.tree.features.batch import (
    BATCH_SIZE,
    FeatureBatch,
    Features,
    column_at,
    draw_feature,
    key_range_in,
    keys_in,
    read_batch,
    values_at,
)
from forestkit.tree.features.categories import order_keys
from forestkit.tree.features.keys import MISSING_KEY, KeyRange, key_range_of, move_missing
from forestkit.tree.features.monotonic import value_bounds_of
from forestkit.tree.features.random_thresholds import keep_sides
from forestkit.tree.features.sparse_keys import SparseLookup, enter_node, has_no_entry, is_marked
from forestkit.tree.search.best_cuts import BestCuts, best_of, no_cuts
from forestkit.tree.search.histogram import choose_bins, search_histogram
from forestkit.tree.search.lanes import search_lanes
from forestkit.tree.search.node_feature import LeafLimits, NodeFeature, Workspace
from forestkit.tree.search.single_cut import search_single_cut
from forestkit.tree.search.sweep import search_sweep
from forestkit.tree.search.tiny_node import MAX_TINY_ROWS, TinyNodeSearch, search_tiny_node
from forestkit.tree.search.zeros import search_around_zeros


class SearchCrossovers(NamedTuple):
    """Which search a node gets. These trade speed only: every search finds the same split."""

    tiny_rows_per_feature: int = 1  # Rows for each feature of a batch, up to which a lane for each feature is fastest,
    tiny_rows_per_random_feature: int = 8  # and the same with drawn thresholds.
    always_lane_rows: int = 24  # Rows up to which a lane for each cut is,
    max_lane_rows: int = 64  # and up to which it is if the keys lie far apart.
    always_lane_keys: int = 8  # Keys up to which it is for any number of rows.
    single_cut_rows: int = 16  # Rows from which a feature with two keys is summed a vector at a time.
    exact_bins_per_row: float = 1.5  # An empty bin costs less than bounding and sorting, up to this many.
    coarse_bins_per_row: float = 0.6
    max_coarse_bins: int = 1024
    max_stored_fraction: float = 0.25  # Of a node's rows, up to which a sparse column's zeros are handled in bulk.


SEARCHES = "tiny node", "zeros", "sweep", "single", "lanes", "exact bins", "coarse bins"
_TINY_NODE, _ZEROS, _SWEEP, _SINGLE, _LANES, _EXACT_BINS, _COARSE_BINS = range(len(SEARCHES))


class Splitter(NamedTuple):
    criterion: Criterion
    features: Features
    batch: FeatureBatch
    tiny_search: TinyNodeSearch | None
    workspace: Workspace
    crossovers: SearchCrossovers
    n_runs: Longs  # Of each of the SEARCHES, so that a test can see which ran.


class BestCut(NamedTuple):
    gain: float
    draw: int
    missing_left: int
    cut: int
    slot: int  # In which the batch still has the feature's keys, unless this is negative.


class SearchState(NamedTuple):
    """How the search of a node stands."""

    best_cuts: BestCuts
    found_varying: bool
    first_in_batch: int  # The draw whose keys are in the first slot.


@helper
def find_best_cut(splitter: Splitter, node: NodeStats, ids: Ints, limits: LeafLimits) -> BestCut:
    """Try `max_features` features, and more until one is not constant."""
    features = splitter.features
    enter_node(features.lookup, ids, node.n, features.ranks, features.n_features)
    # Two rows have only one split, so the first feature that tells them apart will do. Not so under constraints,
    # which may refuse it, or with random thresholds, where a repeated row must change no draw.
    n_wanted = (
        1
        if node.n == 2 and features.constraints is None and features.random_thresholds is None
        else features.max_features
    )
    state = SearchState(no_cuts(), False, 0)
    first = 0
    n_drawn = 0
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
        if splitter.tiny_search is not None and _is_tiny(splitter, node, stop - first):
            state = _search_together(splitter.tiny_search, state, splitter, first, stop, node, ids, limits)
        else:
            state = _search_in_turn(splitter, state, first, stop, node, ids, limits)
        first = stop
    gain, tag = best_of(state.best_cuts, node)
    draw = tag >> (POSITION_BITS + 1)
    return BestCut(gain, draw, (tag >> POSITION_BITS) & 1, tag & POSITION_MASK, draw - state.first_in_batch)


@helper
def _is_tiny(splitter: Splitter, node: NodeStats, n_features: int) -> bool:
    tiny_rows_per_feature = (
        splitter.crossovers.tiny_rows_per_feature
        if splitter.features.random_thresholds is None
        else splitter.crossovers.tiny_rows_per_random_feature
    )
    is_small = node.n <= min(tiny_rows_per_feature * n_features, MAX_TINY_ROWS)
    return is_small and not uses_sweep(splitter.criterion, node)


@optional()
def _search_together(
    tiny_search: TinyNodeSearch,
    state: SearchState,
    splitter: Splitter,
    first: int,
    stop: int,
    node: NodeStats,
    ids: Ints,
    limits: LeafLimits,
) -> SearchState:
    splitter.n_runs[_TINY_NODE] += 1
    best_cuts, varies = search_tiny_node(
        tiny_search,
        splitter.criterion,
        state.best_cuts,
        splitter.features,
        first,
        stop,
        node,
        ids,
        limits,
        splitter.workspace,
    )
    return SearchState(best_cuts, state.found_varying | varies, splitter.features.n_features)


@helper
def _search_in_turn(
    splitter: Splitter, state: SearchState, first: int, stop: int, node: NodeStats, ids: Ints, limits: LeafLimits
) -> SearchState:
    features = splitter.features
    batch = splitter.batch
    best_cuts = state.best_cuts
    max_stored = 0 if uses_sweep(splitter.criterion, node) else int(splitter.crossovers.max_stored_fraction * node.n)
    n_varying = read_batch(features, batch, first, stop, ids, node.n, max_stored)
    for i in range(n_varying):
        slot = batch.varying[i]
        draw = first + slot
        keys = keys_in(features, batch, slot, node.n)
        present, has_missing = prepare_keys(splitter, node, draw, keys, key_range_in(batch, slot))
        present = keep_sides(features.random_thresholds, present, draw, keys, values_at(features, draw))
        value_bounds = value_bounds_of(features.constraints, None, as_int(features.order[draw]))
        for missing_left in range(1 + has_missing):
            key_range = (
                move_missing(keys, present, missing_left * (present.high + 1), missing_left) if has_missing else present
            )
            number = 2 * draw + missing_left
            node_feature = NodeFeature(
                node, keys, key_range.low, key_range.high, number, limits, value_bounds, splitter.workspace
            )
            best_cuts = _search(splitter, best_cuts, node_feature, key_range.n_keys)
    return SearchState(best_cuts, state.found_varying | (n_varying > 0), first)


@helper
def prepare_keys(
    splitter: Splitter, node: NodeStats, draw: int, keys: Ints, key_range: KeyRange
) -> tuple[KeyRange, bool]:
    """Order the ranks of a feature that varies. Returns the span of those present, and whether any are missing."""
    features = splitter.features
    column = column_at(splitter.features, draw)
    has_missing = column.has_missing & (key_range.low == MISSING_KEY)
    if has_missing:
        key_range = key_range_of(keys, key_range.n_keys, MISSING_KEY)
    feature = as_int(features.order[draw])
    return order_keys(features.categories, key_range, splitter.criterion, node, column, feature, keys), has_missing


@optional()
def _search_sparse(
    lookup: SparseLookup, best_cuts: BestCuts, criterion: Criterion, node_feature: NodeFeature, n_keys: int
) -> BestCuts:
    return search_around_zeros(criterion, best_cuts, node_feature, n_keys)


@helper
def _search(splitter: Splitter, best_cuts: BestCuts, node_feature: NodeFeature, n_keys: int) -> BestCuts:
    criterion = splitter.criterion
    crossovers = splitter.crossovers
    n = node_feature.node.n
    if n_keys < n:
        splitter.n_runs[_ZEROS] += 1
        return _search_sparse(splitter.features.lookup, best_cuts, criterion, node_feature, n_keys)
    if uses_sweep(criterion, node_feature.node):
        splitter.n_runs[_SWEEP] += 1
        return search_sweep(splitter.workspace.sweep, best_cuts, criterion, node_feature)
    if node_feature.high - node_feature.low == 1 and n >= crossovers.single_cut_rows:
        splitter.n_runs[_SINGLE] += 1
        return search_single_cut(criterion, best_cuts, node_feature)
    if _lanes_are_cheaper(crossovers, n, node_feature.high - node_feature.low):
        splitter.n_runs[_LANES] += 1
        return search_lanes(criterion, best_cuts, node_feature)
    max_coarse = min(int(crossovers.coarse_bins_per_row * n), crossovers.max_coarse_bins)
    bins = choose_bins(node_feature, int(crossovers.exact_bins_per_row * n), max_coarse)
    splitter.n_runs[_COARSE_BINS if bins.shift else _EXACT_BINS] += 1
    return search_histogram(criterion, best_cuts, node_feature, bins)


@helper
def _lanes_are_cheaper(crossovers: SearchCrossovers, n: int, n_cuts: int) -> bool:
    """Lanes cost a step for each row and vector of cuts, and a histogram a few for each row and for each cut."""
    if n <= crossovers.always_lane_rows or n_cuts <= crossovers.always_lane_keys:
        return True
    return n <= crossovers.max_lane_rows and n * min(n, n_cuts) < 24 * (n_cuts + 20)
