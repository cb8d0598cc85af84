"""The search that needs no sums: sort the rows, and grow each side one row at a time."""

import numpy as np

from forestkit.compiled.buffers import Floats, offset
from forestkit.compiled.jit import as_int, helper, optional
from forestkit.compiled.sorting import PAYLOAD_BITS, item_key, item_payload, make_item, sort
from forestkit.compiled.vectors import LANES, convert, highest, lane_numbers, lanes_below, load, whole_vectors
from forestkit.tree.criteria.protocol import Criterion, start_sweep, sweep_row, swept_side
from forestkit.tree.features.monotonic import keeps_bounds
from forestkit.tree.rows import output_count
from forestkit.tree.search.best_cuts import BestCuts, with_rounding
from forestkit.tree.search.node_feature import NodeFeature, SweepWorkspace, consider_gains, keeps_limits


@optional(inline=False)
def search_sweep(
    workspace: SweepWorkspace, best_cuts: BestCuts, criterion: Criterion, node_feature: NodeFeature
) -> BestCuts:
    node = node_feature.node
    items = node_feature.workspace.items
    stride = whole_vectors(node_feature.node.n)
    # Index i of each array below stands for the cut after sorted item i.
    gains = workspace.cells
    weights = offset(workspace.cells, stride)  # The left side's weight, because the left side is swept last.
    values = offset(weights, stride)  # (2, stride): the right sides' values, then the left sides'.
    for row in range(node.n):
        items[row] = make_item(as_int(node_feature.keys[row]), row)
        gains[row] = node.loss
    sort(items, node.n, PAYLOAD_BITS)
    best = highest(best_cuts.gains)
    for output in range(output_count(criterion.n_outputs)):
        for is_left in range(2):
            side_values = offset(values, is_left * stride)
            _sweep_side(criterion, node_feature, output, is_left, best, gains, weights, side_values)

    for start in range(0, node.n - 1, LANES):
        keys = item_key(load(items, start))
        allowed = (keys < item_key(load(items, start + 1))) & lanes_below(start, node.n - 1)
        allowed &= keeps_limits(node_feature, convert(lane_numbers() + (start + 1), np.float64), load(weights, start))
        allowed = keeps_bounds(node_feature.value_bounds, allowed, load(values, stride + start), load(values, start))
        best_cuts = consider_gains(best_cuts, node_feature, load(gains, start), convert(keys, np.int32), allowed)
    return best_cuts


@helper
def _sweep_side(
    criterion: Criterion,
    node_feature: NodeFeature,
    output: int,
    is_left: int,
    best: float,
    gains: Floats,
    weights: Floats,
    values: Floats,
) -> None:
    """Grow one side row by row. At each cut, subtract the side's loss from `gains`, and write its weight and value.

    A row never lowers the loss of the side that it joins. So the last loss that was computed may already show that a
    cut cannot reach the gain `best`.
    """
    node = node_feature.node
    items = node_feature.workspace.items
    position, step = (0, 1) if is_left else (node.n - 1, -1)
    state = 0.0
    weight = 0.0
    loss = 0.0
    start_sweep(criterion, node)
    for _ in range(node.n - 1):
        row = item_payload(items[position])
        state = sweep_row(criterion, node, output, row, state)
        weight += criterion.weights[row]
        if item_key(items[position]) != item_key(items[position + step]):
            cut = min(position, position + step)
            if with_rounding(node, gains[cut] - loss) >= best:
                loss, values[cut] = swept_side(criterion, node, output, state, weight)
                gains[cut] -= loss
            else:
                gains[cut] = -np.inf
            weights[cut] = weight
        position += step
