"""The search for small nodes: each row's key is a cut, in a lane of its own. It takes n^2 steps but no sort."""

from forestkit.compiled.jit import optional
from forestkit.compiled.vectors import LANES, lanes_below, load, select, splat, store
from forestkit.tree.criteria.protocol import ROW_COUNT, Criterion, Sums, sum_lanes
from forestkit.tree.search.candidate import Candidate, offer_cuts
from forestkit.tree.search.leaders import Leaders


@optional(needs="cut_gains")
def search_lanes(criterion: Criterion, leaders: Leaders, candidate: Candidate) -> Leaders:
    node, keys, sums = candidate.node, candidate.scratch.keys, Sums(candidate.scratch.scanned, LANES)
    for start in range(0, node.n, LANES):
        cuts = load(keys, start)
        if candidate.limits.apply:
            n_left = splat(0.0)
            for row in range(node.n):
                n_left += select(keys[row] <= cuts, 1.0, 0.0)
            store(sums.cells, ROW_COUNT * LANES, n_left)
        sum_lanes(criterion, node, keys, cuts, sums)
        leaders = offer_cuts(criterion, leaders, candidate, sums, cuts, lanes_below(start, node.n))
    return leaders
