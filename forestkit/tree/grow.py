"""The grower, which serves every criterion, the single tree and every forest.

A bud is a stretch of rows. Visiting it makes a leaf, and if the leaf has a split that is worth making, a fork too.
Branching turns the fork's leaf into that split, and adds a bud for each side.
"""

from typing import NamedTuple

from forestkit.compiled.buffers import Ints, Records, as_buffers, onward
from forestkit.compiled.jit import as_int, helper, kernel, optional
from forestkit.tree.criteria.protocol import EPSILON, Summary, summarize
from forestkit.tree.draft import (
    Draft,
    add_fork,
    add_leaf,
    add_split,
    count_leaves,
    has_fork,
    plant,
    pop_bud,
    pop_fork,
    values_of,
)
from forestkit.tree.features import read_keys
from forestkit.tree.levels import N_PLACEMENTS, Levels, forget_orderings, is_ordered_per_node, order_levels
from forestkit.tree.monotonic import Constraints, divide_range, enter_range
from forestkit.tree.rows import Rows, Sample, other_half, partition, rows_from, take_rows
from forestkit.tree.search.candidate import LeafLimits
from forestkit.tree.search.leaders import with_rounding
from forestkit.tree.settle import settle
from forestkit.tree.split import Searcher, best_cut

_WORK_PER_CALL = 1 << 23  # Rows times features. A kernel cannot see Ctrl-C, so it returns after this many.
_WORK_PER_FEATURE = 16


class Limits(NamedTuple):
    max_depth: int
    max_leaves: int
    best_first: bool
    min_rows_to_split: int
    min_rows_in_leaf: int
    min_weight_in_leaf: float  # These two are shares of the root's weight.
    min_gain: float


class Growth(NamedTuple):
    searcher: Searcher
    rows: Rows
    draft: Draft
    limits: Limits


@kernel
def grow(growth: Growth, sample: Sample, is_new: bool, most_placements: int) -> int:
    """Start a tree, or go on with it. Returns the number of nodes once it is complete, and 0 to be called again."""
    growth, sample = as_buffers((growth, sample))
    draft, features, work = growth.draft, growth.searcher.features, 0
    if is_new:
        plant(draft, take_rows(growth.rows, sample))
    while work < _WORK_PER_CALL and _has_room(features.levels, True, most_placements):
        if has_fork(draft) and count_leaves(draft) < growth.limits.max_leaves:
            _branch(growth, pop_fork(draft))
        if draft.progress[0].n_buds == 0:
            return draft.progress[0].n_nodes
        bud = pop_bud(draft)
        work += (bud.n_rows + _WORK_PER_FEATURE) * features.n_tried
        _visit(growth, bud)
    return 0


@helper
def _visit(growth: Growth, bud: Records) -> None:
    """Make the bud a leaf. If it has a split that gains enough, divide its rows and queue it as a fork."""
    searcher, draft, limits = growth.searcher, growth.draft, growth.limits
    progress, rows = draft.progress[0], rows_from(growth.rows, bud.start)
    values = values_of(draft, as_int(progress.n_nodes))
    node = summarize(searcher.criterion, rows, as_int(bud.n_rows), values)
    enter_range(searcher.features.constraints, values, as_int(bud.number))
    add_leaf(draft, bud, node)
    if bud.number == 0:
        progress.total_weight = node.weight
        _start_orderings(searcher.features.levels, node, searcher, rows.ids)

    min_weight = limits.min_weight_in_leaf * progress.total_weight * (1 - 16 * EPSILON)
    if _must_stop(limits, draft, bud, node, min_weight):
        return
    leaf_limits = LeafLimits(limits.min_rows_in_leaf, min_weight, (limits.min_rows_in_leaf > 1) | (min_weight > 0))
    winner = best_cut(searcher, node, rows.ids, leaf_limits)
    if with_rounding(node, winner.gain) < limits.min_gain * progress.total_weight:
        return

    split = settle(searcher, node, rows.ids, winner)
    children = rows_from(growth.rows, other_half(growth.rows, bud.start))
    partition(rows, children, node.n, split.keys, split.cut, split.n_left)
    add_fork(draft, bud, split, winner.gain if winner.gain > with_rounding(node, 0.0) else 0.0)


@helper
def _must_stop(limits: Limits, draft: Draft, bud: Records, node: Summary, min_weight: float) -> bool:
    is_small = (node.n < limits.min_rows_to_split) | (node.weight < 2 * min_weight)
    return node.is_pure | is_small | (bud.depth >= limits.max_depth) | (count_leaves(draft) >= limits.max_leaves)


@helper
def _branch(growth: Growth, fork: Records) -> None:
    start = other_half(growth.rows, fork.start)
    left = add_split(growth.draft, fork, start)
    _constrain_children(growth.searcher.features.constraints, left, growth, fork, start)


@optional()
def _has_room(levels: Levels, otherwise: bool, most_placements: int) -> bool:
    return levels.counts[N_PLACEMENTS] <= most_placements


@optional()
def _start_orderings(levels: Levels, root: Summary, searcher: Searcher, ids: Ints) -> None:
    features, keys = searcher.features, searcher.batch.keys
    forget_orderings(levels, features.n_features)
    if not root.is_pure:
        for feature in range(features.n_features):
            column = features.ranks.columns[feature]
            if column.is_categorical and not is_ordered_per_node(levels, feature):
                read_keys(features.ranks, features.lookup, column, ids, root.n, keys, as_int(0))
                order_levels(levels, searcher.criterion, root, feature, as_int(column.n_ranks), keys)


@optional()
def _constrain_children(constraints: Constraints, left: int, growth: Growth, fork: Records, start: int) -> None:
    direction, middle, value = as_int(constraints.directions[fork.feature]), 0.0, onward(constraints.current, 2)
    if direction != 0:
        for first, n in ((start, as_int(fork.n_left)), (start + fork.n_left, as_int(fork.n_rows - fork.n_left))):
            summarize(growth.searcher.criterion, rows_from(growth.rows, first), n, value)
            middle += value[0] / 2
    divide_range(constraints, as_int(fork.number), left, direction, middle)
