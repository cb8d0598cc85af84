"""The CART algorithm, for every criterion and for single trees and forests alike.

Start with one pending node, the root, which holds all the rows. Then, until no node is pending:

1. Take a pending node, compute its value and its loss, and add it to the tree as a leaf.
2. Leave it a leaf if it is pure, too small or too deep, or if the tree has all the leaves that it may have.
3. Otherwise find the cut with the highest gain. If that gain is large enough, partition the node's rows and queue
   the split.
4. Apply the best queued split, if any: its leaf becomes an inner node, and its two children become pending nodes.

Depth first, step 4 follows at once, so the queue never holds more than one split. Best first (with `max_leaf_nodes`),
step 4 waits until no node is pending, so that the splits of all the leaves compete.

`grow` is the loop, `_visit` is steps 1 to 3, and `_apply_split` is step 4. `builder.py` keeps the tree and the queues.
The steps that look at rows are generic, and `binned.py` has other ones for boosted trees.
"""

from typing import NamedTuple

from forestkit.compiled.buffers import Floats, Ints, Records, as_buffers
from forestkit.compiled.jit import as_int, generic, helper, kernel, optional
from forestkit.compiled.random import random_bits
from forestkit.tree.criteria.protocol import EPSILON, NodeStats, summarize
from forestkit.tree.features.batch import read_keys, reseed
from forestkit.tree.features.categories import (
    Categories,
    has_capacity,
    is_ordered_per_node,
    order_levels,
)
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
from forestkit.tree.growing.split import Split, make_split
from forestkit.tree.rows import Rows, Sample, other_half, partition, rows_from, take_rows
from forestkit.tree.search.best_cuts import with_rounding
from forestkit.tree.search.node_feature import LeafLimits
from forestkit.tree.search.splitter import BestCut, Splitter, find_best_cut

# Each child of a node with this many rows gets a seed of its own, so that it can grow on any thread at any time.
MIN_ROWS_TO_RESEED = 4096
_WORK_PER_FEATURE = 16  # The fixed cost of trying one feature in one node, counted in rows.
_WEIGHT_TOLERANCE = 16 * EPSILON  # Relative. Rounding must not refuse a leaf that has exactly the minimum weight.


class Limits(NamedTuple):
    """The rules for stopping, from the estimator's parameters."""

    max_depth: int
    max_leaves: int
    best_first: bool
    min_rows_to_split: int
    min_rows_in_leaf: int
    min_weight_fraction_in_leaf: float  # A fraction of the root's weight.
    min_gain: float  # For each unit of the root's weight.


class GrowerState(NamedTuple):
    splitter: Splitter
    rows: Rows
    builder: TreeBuilder
    limits: Limits


@kernel
def grow(state: GrowerState, sample: Sample, is_new: bool, max_work: int, max_positions: int) -> bool:
    """Start a tree if `is_new`, or else continue it. Returns whether no node is pending any more.

    The kernel returns early after `max_work`, in rows times features, and when more than `max_positions` category
    positions are stored, so that Python can enlarge their array.
    """
    state, sample = as_buffers((state, sample))
    builder = state.builder
    features = state.splitter.features
    progress = builder.progress[0]
    work = 0
    if is_new:
        reset(builder, take_rows(state.rows, sample))
    while progress.n_pending_nodes > 0 and work < max_work and has_capacity(features.categories, max_positions):
        pending_node = pop_pending_node(builder)
        work += (pending_node.n_rows + _WORK_PER_FEATURE) * features.max_features
        if pending_node.seed != 0:
            reseed(features, pending_node.seed)
        _visit(state, pending_node)
        if has_pending_split(builder) and count_leaves(builder) < state.limits.max_leaves:
            _apply_split(state, pop_pending_split(builder))
    return progress.n_pending_nodes == 0


@helper
def _visit(state: GrowerState, pending_node: Records) -> None:
    """Add the node as a leaf. If it has a split that gains enough, partition its rows and queue that split."""
    splitter = state.splitter
    builder = state.builder
    limits = state.limits
    progress = builder.progress[0]
    rows = rows_from(state.rows, pending_node.start)
    values = values_of(builder, as_int(progress.n_nodes))
    node = enter_node(splitter, builder, pending_node, rows, pending_node.depth < limits.max_depth, values)
    enter_bounds(splitter.features.constraints, values, as_int(pending_node.number))
    add_leaf(builder, pending_node, node)
    if pending_node.number == 0:  # The root.
        progress.total_weight = node.weight
        _order_categories_at_root(splitter.features.categories, node, splitter, rows.ids)

    min_weight = limits.min_weight_fraction_in_leaf * progress.total_weight * (1 - _WEIGHT_TOLERANCE)
    if _must_stop(limits, builder, pending_node, node, min_weight):
        return
    leaf_limits = LeafLimits(limits.min_rows_in_leaf, min_weight, (limits.min_rows_in_leaf > 1) | (min_weight > 0))
    best = find_best_cut(splitter, node, rows.ids, leaf_limits)
    if with_rounding(node, best.gain) < limits.min_gain * progress.total_weight:
        return

    split = divide(splitter, node, rows, rows_from(state.rows, other_half(state.rows, pending_node.start)), best)
    gain = best.gain if best.gain > with_rounding(node, 0.0) else 0.0  # A gain within rounding of zero is zero.
    queue_split(builder, pending_node, split, gain)


@generic
def enter_node(
    splitter: Splitter, builder: TreeBuilder, pending: Records, rows: Rows, may_split: bool, values: Floats
) -> NodeStats:
    """Write the node's values, and prepare the splitter to search it."""
    return summarize(splitter.criterion, rows, as_int(pending.n_rows), values)


@generic
def write_values(splitter: Splitter, rows: Rows, n: int, values: Floats) -> None:
    """The values that a node of these rows would have."""
    summarize(splitter.criterion, rows, n, values)


@generic
def order_category(splitter: Splitter, categories: Categories, root: NodeStats, ids: Ints, feature: int) -> None:
    features, keys = splitter.features, splitter.batch.keys
    column = features.ranks.columns[feature]
    read_keys(features.ranks, features.lookup, column, ids, root.n, keys, as_int(0))
    order_levels(categories, splitter.criterion, root, feature, as_int(column.n_ranks), keys)


@generic
def divide(splitter: Splitter, node: NodeStats, rows: Rows, children: Rows, best: BestCut) -> Split:
    """Make a split of the best cut, and copy the node's rows to `children` by their sides."""
    split = make_split(splitter, node, rows.ids, best)
    partition(rows, children, node.n, split.keys, split.cut, split.n_left)
    return split


@helper
def _must_stop(limits: Limits, builder: TreeBuilder, pending_node: Records, node: NodeStats, min_weight: float) -> bool:
    is_small = (node.n < limits.min_rows_to_split) | (node.weight < 2 * min_weight)
    is_deep = pending_node.depth >= limits.max_depth
    is_tree_full = count_leaves(builder) >= limits.max_leaves
    return node.is_pure | is_small | is_deep | is_tree_full


@helper
def _apply_split(state: GrowerState, pending_split: Records) -> None:
    start = other_half(state.rows, pending_split.start)
    left = add_split(state.builder, pending_split, start)
    features = state.splitter.features
    _constrain_children(features.constraints, left, state, pending_split, start)
    if features.shuffles & (pending_split.n_rows >= MIN_ROWS_TO_RESEED):
        n_pending = state.builder.progress[0].n_pending_nodes
        for child in range(n_pending - 2, n_pending):
            state.builder.pending_nodes[child].seed = random_bits(features.random_state)


@optional()
def _order_categories_at_root(categories: Categories, root: NodeStats, splitter: Splitter, ids: Ints) -> None:
    """Order the levels of each categorical feature that is ordered once for the whole tree."""
    features = splitter.features
    if not root.is_pure:
        for feature in range(features.n_features):
            if features.ranks.columns[feature].is_categorical and not is_ordered_per_node(categories, feature):
                order_category(splitter, categories, root, ids, feature)


@optional()
def _constrain_children(
    constraints: MonotonicConstraints, left: int, state: GrowerState, pending_split: Records, start: int
) -> None:
    """Set the children's bounds. A constrained split divides the parent's range midway between their values."""
    direction = as_int(constraints.directions[pending_split.feature])
    middle = 0.0
    if direction != 0:
        n_left = as_int(pending_split.n_left)
        n_right = as_int(pending_split.n_rows - pending_split.n_left)
        for child_start, n in ((start, n_left), (start + n_left, n_right)):
            write_values(state.splitter, rows_from(state.rows, child_start), n, constraints.child_value)
            middle += constraints.child_value[0] / 2
    divide_bounds(constraints, as_int(pending_split.number), left, direction, middle)
