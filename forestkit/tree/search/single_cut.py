"""The search for a feature with two keys, and so one cut: a sum over the rows, a vector of them at a time."""

from forestkit.compiled.jit import optional
from forestkit.compiled.masked import add_where
from forestkit.compiled.vectors import LANES, lane_numbers, lanes_below, load, store, total, zeros_like
from forestkit.tree.criteria.protocol import ROW_COUNT, Criterion, LeftSums, sum_one_cut
from forestkit.tree.search.best_cuts import BestCuts
from forestkit.tree.search.node_feature import NodeFeature, consider_cuts


@optional(needs="cut_gains")
def search_single_cut(criterion: Criterion, best_cuts: BestCuts, node_feature: NodeFeature) -> BestCuts:
    node = node_feature.node
    keys = node_feature.keys
    sums = LeftSums(node_feature.workspace.left_sums, LANES)
    if node_feature.limits.are_active:
        n_left = zeros_like(sums.cells)
        for start in range(0, node.n, LANES):
            n_left = add_where(lanes_below(start, node.n) & (load(keys, start) < node_feature.high), n_left, 1)
        store(sums.cells, ROW_COUNT * LANES, total(n_left))
    sum_one_cut(criterion, node, keys, node_feature.high, sums)
    return consider_cuts(criterion, best_cuts, node_feature, sums, lane_numbers() + node_feature.low, lanes_below(0, 1))
