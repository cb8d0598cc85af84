"""One feature of one node, as the searches see it, and the limits that its cuts must respect."""

from typing import Any, NamedTuple

import numpy as np

from forestkit.compiled.buffers import Floats, Ints, Longs, working_array
from forestkit.compiled.jit import helper, optional
from forestkit.compiled.sorting import sorting_workspace
from forestkit.compiled.vectors import LANES, Vector, select
from forestkit.tree.criteria.protocol import (
    FIRST_CHANNEL,
    ROW_COUNT,
    Criterion,
    LeftSums,
    NodeStats,
    channel_of,
    cut_gains,
    left_weights,
    side_values,
)
from forestkit.tree.features.keys import NO_KEY
from forestkit.tree.features.monotonic import ValueBounds, keeps_bounds
from forestkit.tree.rows import padded
from forestkit.tree.search.best_cuts import BestCuts, make_tags, update_best

MAX_BINS = 2048  # A histogram with two channels of this many bins still fits the fastest cache.
SCAN_COLUMNS = 64  # The cuts that `scan_items` sums at a time. More take fewer passes, and more of the cache.


class SweepWorkspace(NamedTuple):
    cells: Floats  # Four arrays with an item for each cut: gains, left weights, right values and left values.


class Workspace(NamedTuple):
    """The scratch arrays of the searches. No result is carried in them from one feature to the next."""

    row_columns: Ints  # By row of the node: its column in the histogram.
    histogram: Floats  # The cells of the histogram's `LeftSums`. The search around zeros keeps its bulk sums here.
    histogram_pairs: Floats  # The `workspace` of `fill_histogram`, all zero between calls.
    bounds: Floats  # By column of the histogram: the most that a cut in that bin could gain.
    is_promising: Ints  # By column of the histogram: 1 if a cut inside that bin could be the best.
    items: Longs  # Rows to be sorted by key, each packed as `make_item(key, row)`.
    bulk_from: Ints  # By sorted item: the column of the bulk sums that `scan_items` subtracts.
    bulk_to: Ints  # By sorted item: the column of the bulk sums that `scan_items` adds.
    left_sums: Floats  # The cells of a `LeftSums` for the cuts being scored, up to SCAN_COLUMNS of them.
    scan_totals: Floats  # By channel: the running total that `scan_items` carries from one block of cuts to the next.
    sweep: SweepWorkspace | None  # None if no node will be swept, and then the sweep is not compiled.


def allocate_workspace(n_rows: int, n_channels: int, may_sweep: bool, sum_type: type) -> Workspace:
    n = padded(n_rows)
    n_columns = MAX_BINS + 3 * LANES  # Also a vector for the lowest key, a vector of zeros, and a spare one.
    return Workspace(
        row_columns=working_array(n, np.int32),
        histogram=working_array(n_channels * n_columns, sum_type),
        histogram_pairs=working_array(2 * n_columns, sum_type),
        bounds=working_array(n_columns),
        is_promising=working_array(n_columns, np.int32),
        items=sorting_workspace(n),
        bulk_from=np.empty(n, np.int32),
        bulk_to=np.empty(n, np.int32),
        left_sums=working_array(n_channels * SCAN_COLUMNS, sum_type),
        scan_totals=np.empty(n_channels, sum_type),
        sweep=SweepWorkspace(np.empty(4 * n)) if may_sweep else None,
    )


class LeafLimits(NamedTuple):
    """What each side of a cut must have at least."""

    min_rows: int
    min_weight: float
    are_active: bool  # False if no cut can break the limits, so that the searches need not check them.


class NodeFeature(NamedTuple):
    """The input of a search: one feature's keys in one node, with the missing values on one side.

    In the tiny-node search each lane is a feature, and `low`, `high` and `draw` are vectors.
    """

    node: NodeStats
    keys: Ints  # By row of the node. The padding past the last row may hold anything.
    low: int  # The lowest key, which is also the lowest cut: a cut sends the keys at or below it to the left.
    high: int  # The highest key. Only cuts below it leave rows on the right.
    draw: int  # The feature's position in `Features.order`.
    missing_left: int  # 1 if missing values have the lowest key. 0 if they have the highest, or if there are none.
    limits: LeafLimits
    value_bounds: ValueBounds | None  # None without monotonic constraints.
    workspace: Any  # A `Workspace`. None for kept histograms, which need none.


@helper
def first_channel(node_feature: NodeFeature) -> int:
    """The first channel that a search must sum. Rows are counted only if the leaf limits are active."""
    return ROW_COUNT if node_feature.limits.are_active else FIRST_CHANNEL


@helper
def keeps_limits(node_feature: NodeFeature, left_rows: Vector, left_weight: Vector) -> Vector:
    """Whether each cut leaves enough rows and enough weight on both sides."""
    node = node_feature.node
    limits = node_feature.limits
    enough_rows = min(left_rows, node.n - left_rows) >= limits.min_rows
    return enough_rows & (min(left_weight, node.weight - left_weight) >= limits.min_weight)


@helper
def consider_gains(
    best_cuts: BestCuts, node_feature: NodeFeature, gains: Vector, cuts: Vector, allowed: Vector
) -> BestCuts:
    """Update `best_cuts` with cuts whose gains are known, skipping any that is not allowed or has no right side."""
    tags = make_tags(node_feature.draw, node_feature.missing_left, cuts)
    return update_best(
        best_cuts, node_feature.node, select(select(allowed, cuts, NO_KEY) < node_feature.high, gains, -np.inf), tags
    )


@optional()
def _within_bounds(
    value_bounds: ValueBounds, allowed: Vector, criterion: Criterion, node: NodeStats, sums: LeftSums
) -> Vector:
    left, right = side_values(criterion, node, sums)
    return keeps_bounds(value_bounds, allowed, left, right)


@helper
def consider_cuts(
    criterion: Criterion, best_cuts: BestCuts, node_feature: NodeFeature, sums: LeftSums, cuts: Vector, allowed: Vector
) -> BestCuts:
    """Update `best_cuts` with the cuts in the first `LANES` columns of `sums` that respect the limits and bounds."""
    node = node_feature.node
    gains = cut_gains(criterion, node, sums)
    if node_feature.limits.are_active:
        keeps = keeps_limits(node_feature, channel_of(sums, ROW_COUNT), left_weights(criterion, node, sums))
        gains = select(keeps, gains, -np.inf)
    allowed = _within_bounds(node_feature.value_bounds, allowed, criterion, node, sums)
    return consider_gains(best_cuts, node_feature, gains, cuts, allowed)
