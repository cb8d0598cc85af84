"""The search for few rows or few keys: each cut has a lane, which sums all the rows. It needs no sort and no branch."""

from typing import Any

from forestkit.compiled.jit import optional
from forestkit.compiled.masked import add_below
from forestkit.compiled.vectors import LANES, Vector, lane_numbers, lanes_below, load, select, splat, store, zeros_like
from forestkit.tree.criteria.protocol import ROW_COUNT, Criterion, LeftSums, key_of, sum_lanes
from forestkit.tree.search.best_cuts import BestCuts
from forestkit.tree.search.node_feature import NodeFeature, consider_cuts


@optional(needs="cut_gains")
def search_lanes(criterion: Criterion, best_cuts: BestCuts, node_feature: NodeFeature) -> BestCuts:
    node = node_feature.node
    keys = node_feature.keys
    # The cuts are the rows' keys or all the integers from `low` up to `high`, whichever are fewer.
    n_cuts = min(node.n, node_feature.high - node_feature.low)
    for start in range(0, n_cuts, LANES):
        cuts = select(splat(n_cuts) == node.n, load(keys, start), lane_numbers() + (node_feature.low + start))
        best_cuts = consider_lanes(criterion, best_cuts, node_feature, keys, cuts, lanes_below(start, n_cuts))
    return best_cuts


@optional(needs="cut_gains")
def consider_lanes(
    criterion: Criterion, best_cuts: BestCuts, node_feature: NodeFeature, keys: Any, cuts: Vector, allowed: Vector
) -> BestCuts:
    """Update `best_cuts` with one cut in each lane. `keys` is one feature's keys, or a `KeysByRow`."""
    node = node_feature.node
    sums = LeftSums(node_feature.workspace.left_sums, LANES)
    ends = cuts + 1  # LLVM makes one masked addition of `<`, and not of `<=`.
    if node_feature.limits.are_active:
        n_left = zeros_like(sums.cells)
        for row in range(node.n):
            n_left = add_below(key_of(keys, row), ends, n_left, 1)
        store(sums.cells, ROW_COUNT * LANES, n_left)
    sum_lanes(criterion, node, keys, ends, sums)
    return consider_cuts(criterion, best_cuts, node_feature, sums, cuts, allowed)
