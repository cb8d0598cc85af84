"""The grower, which serves every criterion, the single tree and every forest."""

from typing import NamedTuple

import numpy as np

from forestkit.compiled import heap
from forestkit.compiled.buffers import Floats, Ints, Records, as_buffers, onward
from forestkit.compiled.jit import as_int, helper, kernel, optional
from forestkit.compiled.vectors import reinterpret
from forestkit.tree.criteria.protocol import EPSILON, Summary, summarize
from forestkit.tree.draft import Draft, add_node
from forestkit.tree.keys import read_keys
from forestkit.tree.levels import N_PLACEMENTS, Levels, forget_orderings, order_levels
from forestkit.tree.monotonic import Constraints, clip, divide_range
from forestkit.tree.rows import Rows, other_half, output_count, partition, rows_from, take_rows
from forestkit.tree.search.candidate import LeafLimits
from forestkit.tree.search.leaders import with_rounding
from forestkit.tree.split import Searcher, best_cut, settle

_WORK_PER_CALL = 1 << 23  # Rows times features. A kernel cannot see Ctrl-C, so it returns after this many.
_WORK_PER_FEATURE = 16
_NOISY_BITS = 22  # Of a gain. Without them, equal gains are tied whatever the order of the rows.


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
def plant(rows: Rows, draft: Draft, order: Ints, weights: Floats, targets: Floats, n_rows: int) -> None:
    """Start a tree whose root has the rows with weight."""
    rows, draft, order, weights, targets = as_buffers((rows, draft, order, weights, targets))
    progress = draft.progress[0]
    progress.n_nodes = progress.n_visited = progress.n_pending = 0
    add_node(draft, 0, take_rows(rows, order, weights, targets, n_rows), 0)


@kernel
def grow(growth: Growth, most_placements: int) -> int:
    """Go on growing. Returns the number of nodes once the tree is complete, and 0 if it needs another call."""
    growth = as_buffers(growth)
    draft, features, progress = growth.draft, growth.searcher.features, growth.draft.progress[0]
    work = 0
    while work < _WORK_PER_CALL and _has_room(features.levels, True, most_placements):
        if progress.n_visited == progress.n_nodes:
            if progress.n_pending == 0 or progress.n_nodes >= 2 * growth.limits.max_leaves - 1:
                return progress.n_nodes
            _add_children(growth, _pop(draft, growth.limits.best_first))
        work += (draft.nodes[progress.n_visited].n_rows + _WORK_PER_FEATURE) * features.n_tried
        _visit(growth, progress.n_visited)
        progress.n_visited += 1
    return 0


@helper
def _visit(growth: Growth, index: int) -> None:
    """Summarise a node. If it has a split that gains enough, divide its rows and queue it to get children."""
    searcher, draft, limits = growth.searcher, growth.draft, growth.limits
    record, progress = draft.nodes[index], draft.progress[0]
    rows, values = (
        rows_from(growth.rows, record.start),
        onward(draft.values, index * output_count(growth.rows.n_outputs)),
    )
    node = summarize(searcher.criterion, rows, as_int(record.n_rows), values)
    record.weight, record.loss, record.is_pure = node.weight, node.loss, node.is_pure
    _clip_value(searcher.features.constraints, values, index)
    if index == 0:
        progress.total_weight = node.weight
        _start_orderings(searcher.features.levels, node, searcher, rows.ids)

    min_weight = limits.min_weight_in_leaf * progress.total_weight * (1 - 16 * EPSILON)
    if (
        node.is_pure
        | (record.depth >= limits.max_depth)
        | (node.n < limits.min_rows_to_split)
        | (node.weight < 2 * min_weight)
    ):
        return
    leaf_limits = LeafLimits(limits.min_rows_in_leaf, min_weight, (limits.min_rows_in_leaf > 1) | (min_weight > 0))
    choice = best_cut(searcher, index, node, rows.ids, leaf_limits)
    if with_rounding(node, choice.gain) < limits.min_gain * progress.total_weight:
        return

    split = settle(searcher, node, rows.ids, choice)
    children = rows_from(growth.rows, other_half(growth.rows, record.start))
    partition(rows, children, node.n, searcher.scratch.keys, split.cut, split.n_left)
    record.test, record.threshold, record.saw_missing = split.test, split.threshold, split.saw_missing
    record.lower, record.upper = split.lower, split.upper
    record.n_left, record.gain = split.n_left, choice.gain if choice.gain > with_rounding(node, 0.0) else 0.0
    _push(draft, limits.best_first, index)


@helper
def _add_children(growth: Growth, index: int) -> None:
    draft, parent = growth.draft, growth.draft.nodes[index]
    start = other_half(growth.rows, parent.start)
    parent.left = draft.progress[0].n_nodes
    add_node(draft, start, as_int(parent.n_left), parent.depth + 1)
    add_node(draft, start + parent.n_left, as_int(parent.n_rows - parent.n_left), parent.depth + 1)
    _constrain_children(growth.searcher.features.constraints, index, growth)


@helper
def _push(draft: Draft, best_first: bool, index: int) -> None:
    """A stack keeps the next node's rows in the cache. A heap lets the best split go first."""
    progress = draft.progress[0]
    if best_first:
        rounded = (reinterpret(draft.nodes[index].gain, np.int64) + (1 << _NOISY_BITS - 1)) >> _NOISY_BITS
        heap.push(draft.pending, progress.n_pending, np.float64(rounded), index)
    else:
        draft.pending[progress.n_pending].item = index
    progress.n_pending += 1


@helper
def _pop(draft: Draft, best_first: bool) -> int:
    progress = draft.progress[0]
    progress.n_pending -= 1
    return heap.pop(draft.pending, progress.n_pending + 1) if best_first else draft.pending[progress.n_pending].item


@optional()
def _has_room(levels: Levels, otherwise: bool, most_placements: int) -> bool:
    return levels.counts[N_PLACEMENTS] <= most_placements


@optional()
def _start_orderings(levels: Levels, root: Summary, searcher: Searcher, ids: Ints) -> Summary:
    features, keys = searcher.features, searcher.scratch.keys
    forget_orderings(levels, features.n_features)
    if not (levels.per_node or root.is_pure):
        for feature in range(features.n_features):
            column = features.ranks.columns[feature]
            if column.is_categorical:
                read_keys(features.ranks, features.lookup, column, ids, root.n, keys, as_int(0))
                order_levels(levels, searcher.criterion, root, feature, as_int(column.n_ranks), keys)
    return root


@optional()
def _clip_value(constraints: Constraints, values: Floats, index: int) -> Floats:
    values[0] = clip(constraints, index, values[0])
    return values


@optional()
def _constrain_children(constraints: Constraints, index: int, growth: Growth) -> int:
    draft, feature = growth.draft, growth.draft.nodes[index].test >> 1
    left = as_int(draft.nodes[index].left)
    direction, middle = constraints.directions[feature] if feature < growth.searcher.features.n_features else 0, 0.0
    if direction != 0:
        for child in range(left, left + 2):
            record: Records = draft.nodes[child]
            rows = rows_from(growth.rows, record.start)
            summarize(growth.searcher.criterion, rows, as_int(record.n_rows), onward(draft.values, child))
            middle += draft.values[child] / 2
    divide_range(constraints, index, left, direction, clip(constraints, index, middle))
    return index
