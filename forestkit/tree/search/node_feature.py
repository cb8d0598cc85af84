"""One feature of one node, as the searches see it, and the rules that a cut of it must keep."""

from typing import NamedTuple

import numpy as np

from forestkit.compiled.buffers import Floats, Ints, Longs, working_array
from forestkit.compiled.jit import helper, optional
from forestkit.compiled.sorting import POSITION_BITS, sorting_workspace
from forestkit.compiled.vectors import LANES, Vector, convert, select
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
from forestkit.tree.features.monotonic import ValueBounds, keeps_bounds
from forestkit.tree.rows import padded
from forestkit.tree.search.best_cuts import BestCuts, update_best

MAX_BINS = 2048  # Of a histogram: two channels of this many still fit the fastest cache.
SCAN_COLUMNS = 64


class SweepWorkspace(NamedTuple):
    cells: Floats  # Four for each row.


class Workspace(NamedTuple):
    columns: Ints  # Of the node's rows, in the histogram.
    histogram: Floats
    histogram_pairs: Floats  # The room of `fill_histogram`.
    contends: Ints  # By column of the histogram: whether a cut inside its bin could win.
    items: Longs
    skipped_from: Ints
    skipped_to: Ints
    scanned: Floats
    carried: Floats
    sweep: SweepWorkspace | None  # None if no node will sweep, which is then not compiled.


def allocate_workspace(n_rows: int, n_channels: int, may_sweep: bool) -> Workspace:
    n = padded(n_rows)
    n_columns = MAX_BINS + 3 * LANES
    return Workspace(
        columns=working_array(n, np.int32),
        histogram=working_array(n_channels * n_columns),
        histogram_pairs=working_array(2 * n_columns),
        contends=working_array(n_columns, np.int32),
        items=sorting_workspace(n),
        skipped_from=np.empty(n, np.int32),
        skipped_to=np.empty(n, np.int32),
        scanned=working_array(n_channels * SCAN_COLUMNS),
        carried=np.empty(n_channels),
        sweep=SweepWorkspace(np.empty(4 * n)) if may_sweep else None,
    )


class LeafLimits(NamedTuple):
    min_rows: int
    min_weight: float
    apply: bool  # False if every cut keeps to them.


class NodeFeature(NamedTuple):
    node: NodeStats
    keys: Ints  # Of its rows. The places just past the last row hold anything.
    low: int  # The lowest and the highest key. A cut sends the keys up to its own to the left.
    high: int
    number: int
    limits: LeafLimits
    value_bounds: ValueBounds | None
    workspace: Workspace


@helper
def first_channel(node_feature: NodeFeature) -> int:
    """Rows are counted only if a limit asks."""
    return ROW_COUNT if node_feature.limits.apply else FIRST_CHANNEL


@helper
def keeps_limits(node_feature: NodeFeature, left_rows: Vector, left_weight: Vector) -> Vector:
    node = node_feature.node
    limits = node_feature.limits
    enough_rows = min(left_rows, node.n - left_rows) >= limits.min_rows
    return enough_rows & (min(left_weight, node.weight - left_weight) >= limits.min_weight)


@helper
def consider_gains(
    best_cuts: BestCuts, node_feature: NodeFeature, gains: Vector, cuts: Vector, allowed: Vector
) -> BestCuts:
    tags = convert(cuts, np.int64) + (node_feature.number << POSITION_BITS)
    return update_best(best_cuts, node_feature.node, select(allowed & (cuts < node_feature.high), gains, -np.inf), tags)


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
    """Offer the cuts whose left sides are summed in the first columns of `sums`."""
    node = node_feature.node
    if node_feature.limits.apply:
        allowed &= keeps_limits(node_feature, channel_of(sums, ROW_COUNT), left_weights(criterion, node, sums))
    allowed = _within_bounds(node_feature.value_bounds, allowed, criterion, node, sums)
    return consider_gains(best_cuts, node_feature, cut_gains(criterion, node, sums), cuts, allowed)
