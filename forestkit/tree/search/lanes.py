"""The search for small nodes: every cut sums all the rows, in a lane of its own. It has no sort and no branch."""

from typing import Any

from forestkit.compiled.jit import optional
from forestkit.compiled.vectors import LANES, Vector, add_where, lane_numbers, lanes_below, load, select, splat, store
from forestkit.tree.criteria.protocol import ROW_COUNT, Criterion, Sums, sum_lanes
from forestkit.tree.keys import key_of
from forestkit.tree.search.candidate import Candidate, offer_cuts
from forestkit.tree.search.leaders import Leaders


@optional(needs="cut_gains")
def search_lanes(criterion: Criterion, leaders: Leaders, candidate: Candidate) -> Leaders:
    node, keys = candidate.node, candidate.keys
    # The cuts are the rows' keys or all the keys in the span, whichever are fewer.
    n_cuts = min(node.n, candidate.high - candidate.low)
    for start in range(0, n_cuts, LANES):
        cuts = select(splat(n_cuts) == node.n, load(keys, start), lane_numbers() + (candidate.low + start))
        leaders = offer_lanes(criterion, leaders, candidate, keys, cuts, lanes_below(start, n_cuts))
    return leaders


@optional(needs="cut_gains")
def offer_lanes(
    criterion: Criterion, leaders: Leaders, candidate: Candidate, keys: Any, cuts: Vector, allowed: Vector
) -> Leaders:
    node, sums = candidate.node, Sums(candidate.scratch.scanned, LANES)
    ends = cuts + 1  # LLVM makes one masked addition of `<`, and not of `<=`.
    if candidate.limits.apply:
        n_left = splat(0.0)
        for row in range(node.n):
            n_left = add_where(key_of(keys, row) < ends, n_left, 1.0)
        store(sums.cells, ROW_COUNT * LANES, n_left)
    sum_lanes(criterion, node, keys, ends, sums)
    return offer_cuts(criterion, leaders, candidate, sums, cuts, allowed)
