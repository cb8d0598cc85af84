"""Choosing a node's split: which features are tried, and by which search."""

from typing import NamedTuple

from forestkit.compiled.buffers import Ints, Longs
from forestkit.compiled.jit import as_int, generic, helper, optional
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
from forestkit.tree.features.random_thresholds import reduce_to_sides
from forestkit.tree.features.sparse_keys import SparseLookup, enter_node, has_no_entry, is_marked
from forestkit.tree.search.best_cuts import BestCuts, best_of, no_cuts, unpack_tag
from forestkit.tree.search.histogram import choose_bins, search_histogram
from forestkit.tree.search.lanes import search_lanes
from forestkit.tree.search.node_feature import LeafLimits, NodeFeature, Workspace
from forestkit.tree.search.single_cut import search_single_cut
from forestkit.tree.search.sweep import search_sweep
from forestkit.tree.search.tiny_node import MAX_TINY_ROWS, TinyNodeSearch, search_tiny_node
from forestkit.tree.search.zeros import search_around_zeros


class SearchCrossovers(NamedTuple):
    """The sizes at which one search becomes faster than another. They trade only speed: all find the same split."""

    # The tiny-node search takes a node with at most this many rows for each feature of the batch.
    tiny_rows_per_feature: int = 1
    # Replaces `tiny_rows_per_feature` with random thresholds, where a feature has only one or two cuts.
    tiny_rows_per_random_feature: int = 8
    # The lanes search takes any node with at most this many rows.
    always_lane_rows: int = 24
    # The lanes search takes a node with at most this many rows if the keys lie far apart. See `_lanes_are_cheaper`.
    max_lane_rows: int = 64
    # The lanes search takes a feature whose keys span at most this many cuts, in a node of any size.
    always_lane_cuts: int = 8
    # The single-cut search takes a feature with two adjacent keys in a node with at least this many rows.
    single_cut_rows: int = 16
    # A histogram has a bin for each key up to this many bins for each row: empty bins cost less than sorting.
    exact_bins_per_row: float = 1.5
    # Otherwise a histogram has at most this many bins for each row. Fewer bins leave more rows to be sorted.
    coarse_bins_per_row: float = 0.6
    # The limit on coarse bins in a node of any size.
    max_coarse_bins: int = 1024
    # A sparse column's zeros are added in bulk if less than this fraction of the node's rows have stored entries.
    max_stored_fraction: float = 0.25


# The cost of a histogram, for `_lanes_are_cheaper`. Higher values give more nodes to the lanes search.
_LANE_STEPS_PER_BIN = 24  # One bin costs as much as this many steps of the lanes search, each one row for one cut.
_HISTOGRAM_SETUP_BINS = 20  # The fixed cost of a histogram, counted in bins.


SEARCHES = "tiny node", "zeros", "sweep", "single", "lanes", "exact bins", "coarse bins"
_TINY_NODE, _ZEROS, _SWEEP, _SINGLE, _LANES, _EXACT_BINS, _COARSE_BINS = range(len(SEARCHES))


class Splitter(NamedTuple):
    """Everything that finding a split needs. One thread reuses it for every node."""

    criterion: Criterion
    features: Features
    batch: FeatureBatch
    tiny_search: TinyNodeSearch | None  # None with sparse ranks or monotonic constraints.
    workspace: Workspace
    crossovers: SearchCrossovers
    n_runs: Longs  # How often each of the SEARCHES has run, so that a test can see which did.


class BestCut(NamedTuple):
    gain: float  # Far below zero if no cut is allowed, and then the other fields mean nothing.
    draw: int  # The feature's position in `Features.order`.
    missing_left: int  # 1 if missing values go left.
    cut: int  # Rows with this key or a lower one go left.
    # The batch slot that still holds the feature's keys. Negative if the keys must be read again: either a later batch
    # has replaced them, or the tiny-node search, which does not fill the batch, ran last.
    slot: int


class SearchState(NamedTuple):
    """What the search of one node carries from batch to batch."""

    best_cuts: BestCuts
    found_varying: bool  # Whether any feature so far is not constant in the node.
    first_in_batch: int  # The draw whose keys are in slot 0, or `n_features` if the batch is out of date.


@generic
def find_best_cut(splitter: Splitter, node: NodeStats, ids: Ints, limits: LeafLimits) -> BestCut:
    """The best cut among `max_features` features. If all of them are constant, more are drawn until one is not."""
    features = splitter.features
    enter_node(features.lookup, ids, node.n, features.ranks, features.n_features)
    # Two rows have only one split, so the first feature that tells them apart will do. This does not hold under
    # constraints, which may refuse that feature. Nor is it used with random thresholds, where repeating a row must
    # consume the same random numbers as doubling its weight.
    any_feature_will_do = node.n == 2 and features.constraints is None and not features.random_thresholds.are_drawn
    n_wanted = 1 if any_feature_will_do else features.max_features
    state = SearchState(no_cuts(), False, 0)
    first = 0
    n_drawn = 0
    while first < n_wanted or (not state.found_varying and first < features.n_features):
        while n_drawn < max(n_wanted, first + 1):
            draw_feature(features, n_drawn)
            n_drawn += 1
        stop = min(first + BATCH_SIZE, n_drawn)
        if is_marked(features.lookup):
            # Nearly all columns are empty in a small sparse node, so take one at a time and skip the empty ones.
            stop = first + 1
            if has_no_entry(features.lookup, as_int(features.order[first])):
                first = stop
                continue
        if splitter.tiny_search is not None and _is_tiny(splitter, node, stop - first):
            state = _search_together(splitter.tiny_search, state, splitter, first, stop, node, ids, limits)
        else:
            state = _search_in_turn(splitter, state, first, stop, node, ids, limits)
        first = stop
    gain, tag = best_of(state.best_cuts, node)
    draw, missing_left, cut = unpack_tag(tag)
    return BestCut(gain, draw, missing_left, cut, draw - state.first_in_batch)


@helper
def _is_tiny(splitter: Splitter, node: NodeStats, n_features: int) -> bool:
    """Whether the tiny-node search should take a batch of `n_features` features."""
    if splitter.features.random_thresholds.are_drawn:
        rows_per_feature = splitter.crossovers.tiny_rows_per_random_feature
    else:
        rows_per_feature = splitter.crossovers.tiny_rows_per_feature
    is_small = node.n <= min(rows_per_feature * n_features, MAX_TINY_ROWS)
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
    """Search the draws from `first` up to `stop` all at once, with the tiny-node search."""
    splitter.n_runs[_TINY_NODE] += 1
    features = splitter.features
    best_cuts, varies = search_tiny_node(
        tiny_search, splitter.criterion, state.best_cuts, features, first, stop, node, ids, limits, splitter.workspace
    )
    past_every_draw = features.n_features  # The batch was not filled, so `BestCut.slot` must come out negative.
    return SearchState(best_cuts, state.found_varying | varies, past_every_draw)


@helper
def _search_in_turn(
    splitter: Splitter, state: SearchState, first: int, stop: int, node: NodeStats, ids: Ints, limits: LeafLimits
) -> SearchState:
    """Read the draws from `first` up to `stop` into the batch, and search each feature that varies."""
    features = splitter.features
    batch = splitter.batch
    best_cuts = state.best_cuts
    key_limit = 0 if uses_sweep(splitter.criterion, node) else int(splitter.crossovers.max_stored_fraction * node.n)
    n_varying = read_batch(features, batch, first, stop, ids, node.n, key_limit)
    for i in range(n_varying):
        slot = batch.varying[i]
        draw = first + slot
        keys = keys_in(features, batch, slot, node.n)
        present, has_missing = prepare_keys(splitter, node, draw, keys, key_range_in(batch, slot))
        present = reduce_to_sides(features.random_thresholds, present, draw, keys, values_at(features, draw))
        value_bounds = value_bounds_of(features.constraints, as_int(features.order[draw]))
        for missing_left in range(1 + has_missing):
            # Missing values are tried on the right, then on the left. So their key is first MISSING_KEY, which is 0,
            # and then the key above `present` that the first pass gave them.
            missing_key = missing_left * (present.high + 1)
            key_range = move_missing(keys, present, missing_key, missing_left) if has_missing else present
            node_feature = NodeFeature(
                node, keys, key_range.low, key_range.high, draw, missing_left, limits, value_bounds, splitter.workspace
            )
            best_cuts = _search(splitter, best_cuts, node_feature, key_range.n_keys)
    return SearchState(best_cuts, state.found_varying | (n_varying > 0), first)


@helper
def prepare_keys(
    splitter: Splitter, node: NodeStats, draw: int, keys: Ints, key_range: KeyRange
) -> tuple[KeyRange, bool]:
    """Turn the ranks of a feature that varies into keys, which puts a category's levels in order.

    Returns the range of the keys that are not missing, and whether any key is missing.
    """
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
    """`search_around_zeros`, compiled only for sparse ranks."""
    return search_around_zeros(criterion, best_cuts, node_feature, n_keys)


@helper
def _search(splitter: Splitter, best_cuts: BestCuts, node_feature: NodeFeature, n_keys: int) -> BestCuts:
    """Update `best_cuts` with one feature's cuts, by the search that is fastest for this node and feature."""
    criterion = splitter.criterion
    crossovers = splitter.crossovers
    n = node_feature.node.n
    if n_keys < n:  # A sparse column in compact form.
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
    """Whether the lanes search beats a histogram. Lanes cost rows times cuts, and a histogram rows plus bins."""
    if n <= crossovers.always_lane_rows or n_cuts <= crossovers.always_lane_cuts:
        return True
    histogram_cost = _LANE_STEPS_PER_BIN * (n_cuts + _HISTOGRAM_SETUP_BINS)
    return n <= crossovers.max_lane_rows and n * min(n, n_cuts) < histogram_cost
