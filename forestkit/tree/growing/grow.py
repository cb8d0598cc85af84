"""The grower, which serves every criterion, the single tree and every forest.

A bud is a stretch of rows. Visiting it makes a leaf, and if the leaf has a split that is worth making, a fork too.
Branching turns the fork's leaf into that split, and adds a bud for each side.
"""

from typing import NamedTuple

from forestkit.compiled.buffers import Ints, Records, as_buffers, offset
from forestkit.compiled.jit import as_int, helper, kernel, optional
from forestkit.tree.criteria.protocol import EPSILON, NodeStats, summarize
from forestkit.tree.features.batch import read_keys
from forestkit.tree.features.categories import N_POSITIONS, Categories, forget_orders, is_ordered_per_node, order_levels
from forestkit.tree.features.monotonic import MonotonicConstraints, divide_bounds, enter_bounds
from forestkit.tree.growing.builder import (
    TreeBuilder,
    add_leaf,
    add_split,
    count_leaves,
    has_pending_split,
    pop_pending_node,
    pop_pending_split,
    queue_split,
    reset,
    values_of,
)
from forestkit.tree.growing.split import make_split
from forestkit.tree.rows import Rows, Sample, other_half, partition, rows_from, take_rows
from forestkit.tree.search.best_cuts import with_rounding
from forestkit.tree.search.node_feature import LeafLimits
from forestkit.tree.search.splitter import Splitter, find_best_cut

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


class GrowerState(NamedTuple):
    splitter: Splitter
    rows: Rows
    builder: TreeBuilder
    limits: Limits


@kernel
def grow(state: GrowerState, sample: Sample, is_new: bool, max_positions: int) -> int:
    """Start a tree, or go on with it. Returns the number of nodes once it is complete, and 0 to be called again."""
    state, sample = as_buffers((state, sample))
    builder = state.builder
    features = state.splitter.features
    work = 0
    if is_new:
        reset(builder, take_rows(state.rows, sample))
    while work < _WORK_PER_CALL and _has_capacity(features.categories, True, max_positions):
        if has_pending_split(builder) and count_leaves(builder) < state.limits.max_leaves:
            _apply_split(state, pop_pending_split(builder))
        if builder.progress[0].n_pending_nodes == 0:
            return builder.progress[0].n_nodes
        pending_node = pop_pending_node(builder)
        work += (pending_node.n_rows + _WORK_PER_FEATURE) * features.max_features
        _visit(state, pending_node)
    return 0


@helper
def _visit(state: GrowerState, pending_node: Records) -> None:
    """Make the bud a leaf. If it has a split that gains enough, divide its rows and queue it as a fork."""
    splitter = state.splitter
    builder = state.builder
    limits = state.limits
    progress = builder.progress[0]
    rows = rows_from(state.rows, pending_node.start)
    values = values_of(builder, as_int(progress.n_nodes))
    node = summarize(splitter.criterion, rows, as_int(pending_node.n_rows), values)
    enter_bounds(splitter.features.constraints, values, as_int(pending_node.number))
    add_leaf(builder, pending_node, node)
    if pending_node.number == 0:
        progress.total_weight = node.weight
        _order_categories_at_root(splitter.features.categories, node, splitter, rows.ids)

    min_weight = limits.min_weight_in_leaf * progress.total_weight * (1 - 16 * EPSILON)
    if _must_stop(limits, builder, pending_node, node, min_weight):
        return
    leaf_limits = LeafLimits(limits.min_rows_in_leaf, min_weight, (limits.min_rows_in_leaf > 1) | (min_weight > 0))
    best = find_best_cut(splitter, node, rows.ids, leaf_limits)
    if with_rounding(node, best.gain) < limits.min_gain * progress.total_weight:
        return

    split = make_split(splitter, node, rows.ids, best)
    children = rows_from(state.rows, other_half(state.rows, pending_node.start))
    partition(rows, children, node.n, split.keys, split.cut, split.n_left)
    queue_split(builder, pending_node, split, best.gain if best.gain > with_rounding(node, 0.0) else 0.0)


@helper
def _must_stop(limits: Limits, builder: TreeBuilder, pending_node: Records, node: NodeStats, min_weight: float) -> bool:
    is_small = (node.n < limits.min_rows_to_split) | (node.weight < 2 * min_weight)
    return (
        node.is_pure
        | is_small
        | (pending_node.depth >= limits.max_depth)
        | (count_leaves(builder) >= limits.max_leaves)
    )


@helper
def _apply_split(state: GrowerState, pending_split: Records) -> None:
    start = other_half(state.rows, pending_split.start)
    left = add_split(state.builder, pending_split, start)
    _constrain_children(state.splitter.features.constraints, left, state, pending_split, start)


@optional()
def _has_capacity(categories: Categories, otherwise: bool, max_positions: int) -> bool:
    return categories.counts[N_POSITIONS] <= max_positions


@optional()
def _order_categories_at_root(categories: Categories, root: NodeStats, splitter: Splitter, ids: Ints) -> None:
    features = splitter.features
    keys = splitter.batch.keys
    forget_orders(categories, features.n_features)
    if not root.is_pure:
        for feature in range(features.n_features):
            column = features.ranks.columns[feature]
            if column.is_categorical and not is_ordered_per_node(categories, feature):
                read_keys(features.ranks, features.lookup, column, ids, root.n, keys, as_int(0))
                order_levels(categories, splitter.criterion, root, feature, as_int(column.n_ranks), keys)


@optional()
def _constrain_children(
    constraints: MonotonicConstraints, left: int, state: GrowerState, pending_split: Records, start: int
) -> None:
    direction = as_int(constraints.directions[pending_split.feature])
    middle = 0.0
    value = offset(constraints.current, 2)
    if direction != 0:
        for first, n in (
            (start, as_int(pending_split.n_left)),
            (start + pending_split.n_left, as_int(pending_split.n_rows - pending_split.n_left)),
        ):
            summarize(state.splitter.criterion, rows_from(state.rows, first), n, value)
            middle += value[0] / 2
    divide_bounds(constraints, as_int(pending_split.number), left, direction, middle)
