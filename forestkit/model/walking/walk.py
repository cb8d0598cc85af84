"""Taking rows to their leaves.

One row's steps depend on each other and its turns cannot be predicted. So many walkers, each one row in one tree, take
a step in turn, without a branch, and the walkers that have reached a leaf are dropped every few steps.
"""

from typing import Any, NamedTuple

import numpy as np

from forestkit.compiled.buffers import Floats, Ints, Longs, Records, local_longs, offset, prefetch
from forestkit.compiled.jit import CHECKS_BOUNDS, as_int, generic, helper
from forestkit.compiled.vectors import LANES, convert, lanes_below, load, select, splat, store, total
from forestkit.model.trees.nodes import LEAF, goes_left, sends_missing_left, tested_feature
from forestkit.model.trees.tree_set import category_order_of, nodes_of, position_in

MAX_WALKERS = 1024  # A multiple of LANES. More walkers hide more memory latency, and fewer stay in the cache.
MAX_PENDING = 256  # Nodes on the stack of `route_top_nodes`. A tree can be deeper, and then the walkers take over.
_STEPS_PER_ROUND = 4  # A longer round wastes steps on walkers at a leaf, and a shorter one wastes time dropping them.
_ROWS_ABREAST = 12  # About as many as there are spare registers.
_STRAGGLERS = 4  # Rows stay abreast while more than this many of them are still walking.
_VECTOR_ROWS_PER_STEP = 9  # A walker's step costs as much as this many rows in a vector pass.
_ROWS_OF_OVERHEAD = 64  # Starting a vector pass costs as much as this many rows in it.


class Block(NamedTuple):
    """Rows to walk, stored column by column.

    Feature -1, which a leaf's test names, is a column of NaN. NaN goes right, and a leaf is its own right child, so a
    walker that has reached a leaf stays there.
    """

    cells: Floats  # The column of NaN, then the features of X, then any columns of category positions.
    stride: int  # The distance from one column to the next.
    n_columns: int  # Without the NaN column. A feature from here on is a category order that has to be looked up.
    n_features: int  # The columns of X.


class Walkers(NamedTuple):
    ids: Ints  # The walkers that have not reached a leaf. The route says which row and tree an id stands for.
    node_ids: Ints  # The current node of each walker in `ids`.
    leaves: Ints  # By walker id: the node reached so far, which is a leaf when `descend` returns.


@helper
def column_of(block: Block, feature: int) -> Floats:
    if CHECKS_BOUNDS:  # The same address, since the checks refuse a negative offset for feature -1.
        return offset(block.cells, (feature + 1) * block.stride)
    return offset(offset(block.cells, block.stride), feature * block.stride)  # One addition fewer in each step.


@helper
def value_of(block: Block, handle: Records, feature: int, row: int) -> float:
    """A row's value for a tested feature. For a category order, that is the position of the row's level."""
    if feature < block.n_columns:
        return column_of(block, feature)[row]
    column, category_positions, size = category_order_of(handle, feature - block.n_features)
    return position_in(category_positions, size, as_int(column_of(block, column)[row]))


@helper
def next_node(node: Records, node_id: int, value: float) -> int:
    """The index of the child that a row with this value goes to."""
    return select(goes_left(node.test, node.threshold, value), node_id + 1, as_int(node.right))


@generic
def step(route: Any, block: Block, walker: int, node_id: int) -> int:
    """The node that a walker moves to from `node_id`. Each route implements this as a method."""
    raise NotImplementedError


@generic
def nodes_for(route: Any, walker: int) -> Records:
    """The nodes of a walker's tree. A route through several trees overrides this."""
    return route.nodes


class PlainRoute(NamedTuple):
    """Each walker is a row, in one tree, with nothing missing and nothing to look up."""

    nodes: Records

    def step(self, block: Block, walker: int, node_id: int) -> int:
        node = self.nodes[node_id]
        value = column_of(block, tested_feature(as_int(node.test)))[walker]
        return select(value <= node.threshold, node_id + 1, as_int(node.right))


class MissingAwareRoute(NamedTuple):
    """Each walker is a row, in one tree, with nothing to look up. Values may be missing."""

    nodes: Records

    def step(self, block: Block, walker: int, node_id: int) -> int:
        node = self.nodes[node_id]
        return next_node(node, node_id, column_of(block, tested_feature(as_int(node.test)))[walker])


class RowRoute(NamedTuple):
    """Each walker is a tree, for a block of one row with nothing to look up."""

    handles: Records

    def step(self, block: Block, walker: int, node_id: int) -> int:
        node = nodes_of(self.handles[walker])[node_id]
        return next_node(node, node_id, block.cells[tested_feature(as_int(node.test)) + 1])

    def nodes_for(self, walker: int) -> Records:
        return nodes_of(self.handles[walker])


class AnyRoute(NamedTuple):
    """Each walker is a tree and a row, with the id `tree << row_bits | row`."""

    handles: Records
    row_bits: int

    def step(self, block: Block, walker: int, node_id: int) -> int:
        handle = self.handles[walker >> self.row_bits]
        row = walker & ((1 << self.row_bits) - 1)
        node = nodes_of(handle)[node_id]
        return next_node(node, node_id, value_of(block, handle, tested_feature(as_int(node.test)), row))

    def nodes_for(self, walker: int) -> Records:
        return nodes_of(self.handles[walker >> self.row_bits])


@helper
def descend(route: NamedTuple, block: Block, walkers: Walkers, n_walkers: int) -> None:
    """Move the first `n_walkers` walkers to their leaves, and write those to `walkers.leaves`."""
    ids, node_ids, leaves = walkers
    while n_walkers > 0:
        for _ in range(_STEPS_PER_ROUND):
            for i in range(n_walkers):
                walker = as_int(ids[i])
                nodes = nodes_for(route, walker)
                node_id = step(route, block, walker, as_int(node_ids[i]))
                node_ids[i] = node_id
                prefetch(nodes, node_id)  # The node is fetched while the other walkers take their steps.
        n_walking = 0
        for i in range(n_walkers):
            walker = as_int(ids[i])
            node_id = as_int(node_ids[i])
            leaves[walker] = node_id
            ids[n_walking] = walker
            node_ids[n_walking] = node_id
            n_walking += nodes_for(route, walker)[node_id].test != LEAF
        n_walkers = n_walking


@helper
def rows_from(block: Block, first: int) -> Block:
    return Block(offset(block.cells, first), block.stride, block.n_columns, block.n_features)


@helper
def descend_abreast(route: Any, block: Block, n_rows: int, node_ids: Ints) -> None:
    """Move most rows to their leaves in one tree, a few neighbours at a time, and update `node_ids`.

    Their nodes stay in registers and their cells lie at fixed distances, so a step costs less than in `descend`.
    """
    at = local_longs(_ROWS_ABREAST)
    for first in range(0, n_rows - _ROWS_ABREAST + 1, _ROWS_ABREAST):
        rows = rows_from(block, first)
        for row in range(_ROWS_ABREAST):
            at[row] = node_ids[first + row]
        while _count_walking(route.nodes, at) > _STRAGGLERS:
            for _ in range(_STEPS_PER_ROUND):
                for row in range(_ROWS_ABREAST):
                    at[row] = step(route, rows, row, at[row])
        for row in range(_ROWS_ABREAST):
            node_ids[first + row] = at[row]


@helper
def _count_walking(nodes: Records, at: Longs) -> int:
    n_walking = 0
    for row in range(_ROWS_ABREAST):
        n_walking += nodes[at[row]].test != LEAF
    return n_walking


@helper
def route_top_nodes(nodes: Records, block: Block, n_rows: int, node_ids: Ints, pending: Ints) -> None:
    """Move all rows through the top of a tree, and write the node where each stops to `node_ids`.

    At a node that many rows reach, one vector pass over all the rows beats those rows' single steps. `pending` is a
    stack of pairs: a node, and the number of rows at it.
    """
    for start in range(0, n_rows, LANES):
        store(node_ids, start, convert(select(lanes_below(start, n_rows), 0, -1), np.int32))
    pending[0] = 0
    pending[1] = n_rows
    n_pending = 1
    while n_pending > 0:
        n_pending -= 1
        node_id = as_int(pending[2 * n_pending])
        n_here = pending[2 * n_pending + 1]
        node = nodes[node_id]
        has_few_rows = n_here * _VECTOR_ROWS_PER_STEP < n_rows + _ROWS_OF_OVERHEAD
        if node.test == LEAF or has_few_rows or n_pending + 2 > MAX_PENDING:
            continue
        n_left = _route_past(node, node_id, column_of(block, tested_feature(as_int(node.test))), n_rows, node_ids)
        children = offset(pending, 2 * n_pending)
        children[0] = node.right
        children[1] = n_here - n_left
        children[2] = node_id + 1
        children[3] = n_left
        n_pending += 2


@helper
def _route_past(node: Records, node_id: int, values: Floats, n_rows: int, node_ids: Ints) -> int:
    """Move the rows that are at this node to its children, and return the number that go left."""
    left = splat(np.int32(node_id + 1))
    right = splat(node.right)
    threshold = node.threshold
    missing_left = sends_missing_left(node.test)
    n_left = splat(np.int32(0))
    for start in range(0, n_rows, LANES):
        # NaN fails every comparison, so one is enough if it asks for the side that NaN does not take.
        if missing_left:
            child = select(load(values, start) > threshold, right, left)
        else:
            child = select(load(values, start) <= threshold, left, right)
        current = load(node_ids, start)
        # Children come after their parent. A plain `select` would become a masked store, which is slow before Zen 4.
        current = max(current, select(current == node_id, child, 0))
        store(node_ids, start, current)
        n_left = select(current == left, n_left + 1, n_left)
    return as_int(total(n_left))


@helper
def write_category_positions(block: Block, handle: Records, n_rows: int) -> bool:
    """Fill a column after the features for each of the tree's category orders. Returns whether any position is NaN."""
    any_missing = False
    for index in range(handle.n_category_orders):
        column, category_positions, size = category_order_of(handle, index)
        codes = column_of(block, column)
        positions = column_of(block, block.n_features + index)
        # If every code has a record, as in a forest's trees, a code is the index of its record.
        if category_positions[size - 1].code == size - 1:
            for row in range(n_rows):
                code = as_int(codes[row])
                positions[row] = category_positions[code].position if code < size else np.nan
        else:
            for row in range(n_rows):
                positions[row] = position_in(category_positions, size, as_int(codes[row]))
        for row in range(n_rows):
            any_missing |= np.isnan(positions[row])
    return any_missing
