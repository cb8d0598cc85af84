"""Taking rows to their leaves.

One row's steps depend on each other and its turns cannot be predicted. So many walkers each take a step in turn,
without a branch, and those that have arrived are dropped every few steps.
"""

from typing import Any, NamedTuple

import numpy as np

from forestkit.compiled.buffers import Floats, Ints, Records, offset, prefetch
from forestkit.compiled.jit import as_int, generic, helper
from forestkit.compiled.vectors import LANES, convert, lanes_below, load, select, splat, store, total
from forestkit.model.nodes import LEAF, goes_left, sends_missing_left, tested_feature
from forestkit.model.tree_set import category_order_of, nodes_of, position_in

MAX_WALKERS = 1024
_STEPS_PER_ROUND = 4  # More waste steps on walkers that have arrived, and fewer waste time on dropping them.
# A walker's step costs as much as sweeping so many rows past a node.
_SWEPT_PER_STEP = 14
_ROWS_OF_OVERHEAD = 64


class Block(NamedTuple):
    """Rows to walk. The features follow a column of NaN, which leaves test: it goes right, and so back to the leaf."""

    cells: Floats
    stride: int
    n_columns: int  # Features from here on are orderings that must be looked up.
    n_features: int


class Walkers(NamedTuple):
    ids: Ints  # Of those still walking,
    node_ids: Ints  # and the nodes where they are.
    leaves: Ints  # By id.


@helper
def column_of(block: Block, feature: int) -> Floats:
    return offset(block.cells, (feature + 1) * block.stride)


@helper
def value_of(block: Block, handle: Records, feature: int, row: int) -> float:
    if feature < block.n_columns:
        return column_of(block, feature)[row]
    column, category_positions, size = category_order_of(handle, feature - block.n_features)
    return position_in(category_positions, size, as_int(column_of(block, column)[row]))


@helper
def next_node(node: Records, node_id: int, value: float) -> int:
    return select(goes_left(node.test, node.threshold, value), node_id + 1, as_int(node.right))


@generic
def step(route: Any, block: Block, walker: int, node_id: int) -> int:
    raise NotImplementedError


@generic
def nodes_for(route: Any, walker: int) -> Records:
    return route.nodes


class PlainRoute(NamedTuple):
    """Each walker is a row, in one tree, with nothing missing and nothing to look up."""

    nodes: Records

    def step(self, block: Block, walker: int, node_id: int) -> int:
        node = self.nodes[node_id]
        return select(
            column_of(block, tested_feature(node.test))[walker] <= node.threshold, node_id + 1, as_int(node.right)
        )


class MissingAwareRoute(NamedTuple):
    """The same, with missing values."""

    nodes: Records

    def step(self, block: Block, walker: int, node_id: int) -> int:
        node = self.nodes[node_id]
        return next_node(node, node_id, column_of(block, tested_feature(node.test))[walker])


class RowRoute(NamedTuple):
    """Each walker is a tree, for a block of one row with nothing to look up."""

    handles: Records

    def step(self, block: Block, walker: int, node_id: int) -> int:
        node = nodes_of(self.handles[walker])[node_id]
        return next_node(node, node_id, block.cells[tested_feature(node.test) + 1])

    def nodes_for(self, walker: int) -> Records:
        return nodes_of(self.handles[walker])


class AnyRoute(NamedTuple):
    """Each walker is a tree and a row: the row is in its low bits."""

    handles: Records
    row_bits: int

    def step(self, block: Block, walker: int, node_id: int) -> int:
        handle = self.handles[walker >> self.row_bits]
        row = walker & ((1 << self.row_bits) - 1)
        node = nodes_of(handle)[node_id]
        return next_node(node, node_id, value_of(block, handle, tested_feature(node.test), row))

    def nodes_for(self, walker: int) -> Records:
        return nodes_of(self.handles[walker >> self.row_bits])


@helper
def descend(route: NamedTuple, block: Block, walkers: Walkers, n: int) -> None:
    ids, node_ids, leaves = walkers
    while n > 0:
        for _ in range(_STEPS_PER_ROUND):
            for i in range(n):
                walker = as_int(ids[i])
                nodes = nodes_for(route, walker)
                node_id = step(route, block, walker, as_int(node_ids[i]))
                node_ids[i] = node_id
                prefetch(nodes, node_id)  # It arrives while the other walkers take their steps.
        n_walking = 0
        for i in range(n):
            walker = as_int(ids[i])
            node_id = as_int(node_ids[i])
            leaves[walker] = node_id
            ids[n_walking] = walker
            node_ids[n_walking] = node_id
            n_walking += nodes_for(route, walker)[node_id].test != LEAF
        n = n_walking


@helper
def sweep_top(nodes: Records, block: Block, n_rows: int, node_ids: Ints, pending: Ints) -> None:
    """Take all the rows past the nodes that many of them reach, where one pass of vectors beats their single steps."""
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
        if node.test == LEAF or n_here * _SWEPT_PER_STEP < n_rows + _ROWS_OF_OVERHEAD:
            continue
        left = splat(np.int32(node_id + 1))
        right = splat(node.right)
        n_left = splat(np.int32(0))
        values = column_of(block, tested_feature(node.test))
        if_missing = left if sends_missing_left(node.test) else right
        for start in range(0, n_rows, LANES):
            value = load(values, start)
            now = load(node_ids, start)
            now = select(
                now == node_id,
                select(value <= node.threshold, left, select(value > node.threshold, right, if_missing)),
                now,
            )
            store(node_ids, start, now)
            n_left = select(now == left, n_left + 1, n_left)
        children = offset(pending, 2 * n_pending)
        children[0] = node.right
        children[1] = n_here - total(n_left)
        children[2] = node_id + 1
        children[3] = total(n_left)
        n_pending += 2


@helper
def write_category_positions(block: Block, handle: Records, n_rows: int) -> bool:
    """Give each of the tree's orderings a column after the features. Returns whether any position is missing."""
    any_missing = False
    for index in range(handle.n_category_orders):
        column, category_positions, size = category_order_of(handle, index)
        codes = column_of(block, column)
        positions = column_of(block, block.n_features + index)
        if (
            category_positions[size - 1].code == size - 1
        ):  # Every code is in its own place, as in all of a forest's trees.
            for row in range(n_rows):
                code = as_int(codes[row])
                positions[row] = category_positions[code].position if code < size else np.nan
        else:
            for row in range(n_rows):
                positions[row] = position_in(category_positions, size, as_int(codes[row]))
        for row in range(n_rows):
            any_missing |= np.isnan(positions[row])
    return any_missing
