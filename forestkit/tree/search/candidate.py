"""One feature of one node, as the searches see it, and the rules that a cut of it must keep."""

from typing import NamedTuple

import numpy as np

from forestkit.compiled.buffers import Floats, Ints, Longs, working_array
from forestkit.compiled.jit import helper, optional
from forestkit.compiled.sorting import POSITION_BITS, sorting_room
from forestkit.compiled.vectors import LANES, Vector, convert, select
from forestkit.tree.criteria.protocol import (
    FIRST_CHANNEL,
    ROW_COUNT,
    Criterion,
    Summary,
    Sums,
    channel_of,
    cut_gains,
    left_weights,
    side_values,
)
from forestkit.tree.monotonic import Corridor, keeps_to
from forestkit.tree.rows import padded
from forestkit.tree.search.leaders import Leaders, offer

MOST_COLUMNS = 2048  # Of a histogram: two channels of this many still fit the fastest cache.
SCAN_COLUMNS = 64


class SweepRoom(NamedTuple):
    cells: Floats  # Four for each row.


class Scratch(NamedTuple):
    columns: Ints  # Of the node's rows, in the histogram.
    histogram: Floats
    tallied: Floats  # The room of `tally`.
    contends: Ints  # By column of the histogram: whether a cut inside its bin could win.
    items: Longs
    skipped_from: Ints
    skipped_to: Ints
    scanned: Floats
    carried: Floats
    sweep: SweepRoom | None  # None if no node will sweep, which is then not compiled.


def allocate_scratch(n_rows: int, n_channels: int, may_sweep: bool) -> Scratch:
    n, n_columns = padded(n_rows), MOST_COLUMNS + 3 * LANES
    return Scratch(
        columns=working_array(n, np.int32),
        histogram=working_array(n_channels * n_columns),
        tallied=working_array(2 * n_columns),
        contends=working_array(n_columns, np.int32),
        items=sorting_room(n),
        skipped_from=np.empty(n, np.int32),
        skipped_to=np.empty(n, np.int32),
        scanned=working_array(n_channels * SCAN_COLUMNS),
        carried=np.empty(n_channels),
        sweep=SweepRoom(np.empty(4 * n)) if may_sweep else None,
    )


class LeafLimits(NamedTuple):
    min_rows: int
    min_weight: float
    apply: bool  # False if every cut keeps to them.


class Candidate(NamedTuple):
    node: Summary
    keys: Ints  # Of its rows. The places just past the last row hold anything.
    low: int  # The lowest and the highest key. A cut sends the keys up to its own to the left.
    high: int
    number: int
    limits: LeafLimits
    corridor: Corridor | None
    scratch: Scratch


@helper
def first_channel(candidate: Candidate) -> int:
    """Rows are counted only if a limit asks."""
    return ROW_COUNT if candidate.limits.apply else FIRST_CHANNEL


@helper
def keeps_limits(candidate: Candidate, left_rows: Vector, left_weight: Vector) -> Vector:
    node, limits = candidate.node, candidate.limits
    enough_rows = min(left_rows, node.n - left_rows) >= limits.min_rows
    return enough_rows & (min(left_weight, node.weight - left_weight) >= limits.min_weight)


@helper
def offer_gains(leaders: Leaders, candidate: Candidate, gains: Vector, cuts: Vector, allowed: Vector) -> Leaders:
    tags = convert(cuts, np.int64) + (candidate.number << POSITION_BITS)
    return offer(leaders, candidate.node, select(allowed & (cuts < candidate.high), gains, -np.inf), tags)


@optional()
def _within_corridor(corridor: Corridor, allowed: Vector, criterion: Criterion, node: Summary, sums: Sums) -> Vector:
    left, right = side_values(criterion, node, sums)
    return keeps_to(corridor, allowed, left, right)


@helper
def offer_cuts(
    criterion: Criterion, leaders: Leaders, candidate: Candidate, sums: Sums, cuts: Vector, allowed: Vector
) -> Leaders:
    """Offer the cuts whose left sides are summed in the first columns of `sums`."""
    node = candidate.node
    if candidate.limits.apply:
        allowed &= keeps_limits(candidate, channel_of(sums, ROW_COUNT), left_weights(criterion, node, sums))
    allowed = _within_corridor(candidate.corridor, allowed, criterion, node, sums)
    return offer_gains(leaders, candidate, cut_gains(criterion, node, sums), cuts, allowed)
