"""The search for a feature with two keys, and so one cut: a sum over the rows, a vector of them at a time."""

from forestkit.compiled.jit import optional
from forestkit.compiled.vectors import LANES, add_where, lane_numbers, lanes_below, load, splat, store, total
from forestkit.tree.criteria.protocol import ROW_COUNT, Criterion, Sums, sum_one_cut
from forestkit.tree.search.candidate import Candidate, offer_cuts
from forestkit.tree.search.leaders import Leaders


@optional(needs="cut_gains")
def search_single_cut(criterion: Criterion, leaders: Leaders, candidate: Candidate) -> Leaders:
    node, keys, sums = candidate.node, candidate.keys, Sums(candidate.scratch.scanned, LANES)
    if candidate.limits.apply:
        n_left = splat(0.0)
        for start in range(0, node.n, LANES):
            n_left = add_where(lanes_below(start, node.n) & (load(keys, start) < candidate.high), n_left, 1.0)
        store(sums.cells, ROW_COUNT * LANES, total(n_left))
    sum_one_cut(criterion, node, keys, candidate.high, sums)
    return offer_cuts(criterion, leaders, candidate, sums, lane_numbers() + candidate.low, lanes_below(0, 1))
