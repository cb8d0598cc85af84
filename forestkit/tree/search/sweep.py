"""The search that needs no sums: sort the rows, and grow each side one row at a time."""

import numpy as np

from forestkit.compiled.buffers import Floats, onward
from forestkit.compiled.jit import as_int, helper, optional
from forestkit.compiled.sorting import POSITION_BITS, POSITION_MASK, sort
from forestkit.compiled.vectors import LANES, convert, lane_numbers, lanes_below, load, whole_vectors
from forestkit.tree.criteria.protocol import Criterion, start_sweep, sweep_row, swept_side
from forestkit.tree.monotonic import keeps_to
from forestkit.tree.rows import output_count
from forestkit.tree.search.candidate import Candidate, SweepRoom, keeps_limits, offer_gains
from forestkit.tree.search.leaders import Leaders


@optional(inline=False)
def search_sweep(room: SweepRoom, leaders: Leaders, criterion: Criterion, candidate: Candidate) -> Leaders:
    node, items, stride = candidate.node, candidate.scratch.items, whole_vectors(candidate.node.n)
    # Place i of each stands for the cut after item i.
    gains, weights = room.cells, onward(room.cells, stride)
    values = onward(weights, stride)  # Those of the right sides, then those of the left sides.
    for row in range(node.n):
        items[row], gains[row] = as_int(candidate.keys[row]) << POSITION_BITS | row, node.loss
    sort(items, node.n, POSITION_BITS)
    for output in range(output_count(criterion.n_outputs)):
        for is_left in range(2):
            _sweep_side(criterion, candidate, output, is_left, gains, weights, onward(values, is_left * stride))

    for start in range(0, node.n - 1, LANES):
        keys = load(items, start) >> POSITION_BITS
        allowed = (keys < load(items, start + 1) >> POSITION_BITS) & lanes_below(start, node.n - 1)
        allowed &= keeps_limits(candidate, convert(lane_numbers() + (start + 1), np.float64), load(weights, start))
        allowed = keeps_to(candidate.corridor, allowed, load(values, stride + start), load(values, start))
        leaders = offer_gains(leaders, candidate, load(gains, start), convert(keys, np.int32), allowed)
    return leaders


@helper
def _sweep_side(
    criterion: Criterion,
    candidate: Candidate,
    output: int,
    is_left: int,
    gains: Floats,
    weights: Floats,
    values: Floats,
) -> None:
    node, items = candidate.node, candidate.scratch.items
    place, step = (0, 1) if is_left else (node.n - 1, -1)
    state, weight = 0.0, 0.0
    start_sweep(criterion, node)
    for _ in range(node.n - 1):
        row = items[place] & POSITION_MASK
        state = sweep_row(criterion, node, output, row, state)
        weight += criterion.weights[row]
        if items[place] >> POSITION_BITS != items[place + step] >> POSITION_BITS:
            cut = min(place, place + step)
            loss, values[cut] = swept_side(criterion, node, output, state, weight)
            gains[cut], weights[cut] = gains[cut] - loss, weight
        place += step
