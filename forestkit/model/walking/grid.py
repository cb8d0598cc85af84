"""Predicting each row at every point of a grid over some columns, with one walk for all the points.

Which points reach a node does not depend on the row. So each tree is first rewired for the grid: the splits on the
grid's columns are taken out, each leaf notes its points, and a leaf leads on to the next subtree that other points
reach. A row then tours its leaves in one walk, and passes each node once however many points share it.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from forestkit.compiled.buffers import Floats, Ints, Longs, Records, as_buffers, offset, prefetch
from forestkit.compiled.jit import as_int, helper, unrolled_kernel
from forestkit.compiled.vectors import (
    LANES,
    bit_length,
    bits_of,
    convert,
    lane_numbers,
    load,
    select,
    splat,
    store,
    whole_vectors,
)
from forestkit.data.matrix.blocks import Matrix, Window, copy_window, source_of
from forestkit.data.matrix.parts import dense
from forestkit.model.trees.nodes import LEAF, NODE, goes_left, sends_missing_left, tested_feature
from forestkit.model.trees.tree_set import TreeSet, category_order_of, entries_of, nodes_of, position_in
from forestkit.model.walking.predict import EVERY_ROW, Sink, visit_leaves
from forestkit.model.walking.walk import Block, next_node, value_of, write_category_positions
from forestkit.threads import run_on_threads

MAX_POINTS = 64  # In one pass. A set of points is the bits of an int64.
_WALKERS = 256  # Rows that tour together. Their totals should stay in the cache.
_STEPS_PER_ROUND = 8
_CELLS_PER_TASK = 1 << 20  # Each task rewires every tree, so it should have many rows.
_STEPS_PER_CALL = 1 << 20  # Rows times trees. A kernel cannot see Ctrl-C.
# Rewiring does not pay for few rows or few points. These give its cost in ordinary walks of one row through one tree.
_NODES_PER_WALK = 6
_WALKS_PER_TOUR = 3
_MAX_REPEATED_CELLS = 1 << 24
_END = 0  # In a rewired tree: a node that leads to itself, where every tour ends. The root follows it.

# A subtree that is still to be copied. `parent` is the new node whose right child it is, or 0 if it follows a fork.
_PENDING = np.dtype([("points", "i8"), ("node", "i4"), ("parent", "i4"), ("fork", "i4"), ("own_fork", "i4")])


class Grid(NamedTuple):
    columns: list[int]
    points: np.ndarray  # (n_points, len(columns)), in the units of the matrix.


class _Work(NamedTuple):
    slot_by_column: Ints  # A column's index among the grid's columns, or -1.
    points: Floats  # (n_slots, MAX_POINTS)
    n_points: int
    nodes: Records  # The rewired tree. A leaf's `right` is where the tour goes on.
    points_by_node: Longs  # For its leaves.
    fork_starts: Ints  # By fork, a split that the points take both ways: the new node at which its right side begins.
    pending: Records
    rows: Ints  # Those that are still on their tour.
    node_ids: Ints
    visits: Ints  # Pairs of a row and a leaf.
    totals: Floats  # (n_rows, n_values, stride)
    n_values: int
    stride: int


def sum_on_grid(tree_set: TreeSet, matrix: Matrix, grid: Grid, n_threads: int) -> np.ndarray:
    """The sum of the trees' leaf values, of shape (n_rows, n_points, n_values). Both ways give the same bits."""
    n_rows, n_features = matrix.shape
    rewiring = tree_set.handles["n_nodes"].mean() / _NODES_PER_WALK * n_threads
    is_small = n_rows * len(grid.points) * n_features <= _MAX_REPEATED_CELLS
    if is_small and n_rows * len(grid.points) < rewiring + n_rows * _WALKS_PER_TOUR:
        return _sum_point_by_point(tree_set, matrix, grid, n_threads)
    return _sum_by_tours(tree_set, matrix, grid, n_threads)


def _sum_point_by_point(tree_set: TreeSet, matrix: Matrix, grid: Grid, n_threads: int) -> np.ndarray:
    """A copy of each row for each point, in one ordinary walk."""
    rows = dense(matrix)
    copies = np.repeat(rows[:, None].astype(np.float64), len(grid.points), axis=1)
    copies[:, :, grid.columns] = grid.points
    sums = np.zeros((*copies.shape[:2], tree_set.meta.n_values))
    visit_leaves(tree_set, copies.reshape(-1, rows.shape[1]), Sink(EVERY_ROW, sums.ravel(), sums.shape[2]), n_threads)
    return sums


def _sum_by_tours(tree_set: TreeSet, matrix: Matrix, grid: Grid, n_threads: int) -> np.ndarray:
    n_rows, n_features = matrix.shape
    n_values = tree_set.meta.n_values
    handles = tree_set.handles
    n_columns = n_features + (tree_set.max_category_orders if tree_set.max_category_orders <= n_features else 0)
    max_nodes = int(handles["n_nodes"].max()) + 1
    slot_by_column = np.full(n_features, -1, np.int32)
    slot_by_column[grid.columns] = range(len(grid.columns))
    passes = range(0, len(grid.points), MAX_POINTS)
    task_rows = min(-(-n_rows * len(passes) // n_threads), _CELLS_PER_TASK // max(n_columns, MAX_POINTS * n_values))
    task_rows = max(task_rows, 1)
    sums = np.empty((n_rows, len(grid.points), n_values))
    source = source_of(matrix)

    def work(tasks: Iterable[tuple[int, int]]) -> None:
        tree = np.empty(max_nodes, NODE), np.empty(max_nodes, np.int64), np.empty(max_nodes, np.int32)
        rows, node_ids = np.empty((2, _WALKERS), np.int32)
        walkers = rows, node_ids, np.empty(2 * (_WALKERS * _STEPS_PER_ROUND + 1), np.int32)
        pending = np.empty(max_nodes, _PENDING)
        for first_row, first_point in tasks:
            n = min(task_rows, n_rows - first_row)
            cells = np.zeros((n_columns + 1, n))
            cells[0] = np.nan
            copy_window(source, Window(first_row, n, 0, n_features), cells[1:], n)
            own = grid.points[first_point : first_point + MAX_POINTS]
            points = np.zeros((len(grid.columns), MAX_POINTS))
            points[:, : len(own)] = own.T
            totals = np.zeros((n, n_values, stride := whole_vectors(len(own))))
            state = _Work(slot_by_column, points, len(own), *tree, pending, *walkers, totals, n_values, stride)
            for first in range(0, len(handles), step := max(1, _STEPS_PER_CALL // n)):
                _add_trees(Block(cells, n, n_columns, n_features), state, handles[first:], len(handles[first:][:step]))
            by_point = totals[:, :, : len(own)].transpose(0, 2, 1)
            sums[first_row : first_row + n, first_point : first_point + len(own)] = by_point

    run_on_threads(work, [(row, point) for row in range(0, n_rows, task_rows) for point in passes], n_threads)
    return sums


@unrolled_kernel
def _add_trees(block: Block, work: _Work, handles: Records, n_trees: int) -> None:
    block, work, handles = as_buffers((block, work, handles))
    for tree in range(n_trees):
        if block.n_columns > block.n_features:
            write_category_positions(block, handles[tree], block.stride)
        _rewire(handles[tree], block.n_features, work)
        for first in range(0, block.stride, _WALKERS):
            _tour(block, handles[tree], work, first, min(_WALKERS, block.stride - first))


@helper
def _rewire(handle: Records, n_features: int, work: _Work) -> None:
    """Copy to `work.nodes` the nodes that some point reaches, except the splits on the grid's columns."""
    nodes = nodes_of(handle)
    _set_node(work.nodes[_END], 0.0, LEAF, _END)
    work.points_by_node[_END] = 0
    n_new = 1
    n_forks = 1  # Fork 0 stands for none, and leads to the end.
    _set_pending(work.pending[0], as_int(-1) if work.n_points == MAX_POINTS else (1 << work.n_points) - 1, 0, 0, 0, 0)
    n_pending = 1
    while n_pending > 0:
        n_pending -= 1
        subtree = work.pending[n_pending]
        points, node_id, fork = subtree.points, as_int(subtree.node), as_int(subtree.fork)
        work.nodes[subtree.parent].right = n_new
        work.fork_starts[subtree.own_fork] = n_new
        while nodes[node_id].test != LEAF:
            node = nodes[node_id]
            feature = tested_feature(as_int(node.test))
            column = feature if feature < n_features else category_order_of(handle, feature - n_features)[0]
            if work.slot_by_column[column] < 0:
                _set_node(work.nodes[n_new], node.threshold, as_int(node.test), _END)
                work.points_by_node[n_new] = 0
                _set_pending(work.pending[n_pending], points, as_int(node.right), n_new, fork, 0)
                n_pending += 1
                n_new += 1
                node_id += 1
                continue
            values = offset(work.points, work.slot_by_column[column] * MAX_POINTS)
            left = points & _points_going_left(handle, node, feature - n_features, values, points)
            _set_pending(work.pending[n_pending], points & ~left, as_int(node.right), 0, fork, n_forks)
            is_fork = (left != 0) & (left != points)
            fork = select(is_fork, n_forks, fork)
            n_pending += is_fork
            n_forks += is_fork
            node_id = select(left != 0, node_id + 1, as_int(node.right))
            points = select(left != 0, left, points)
        _set_node(work.nodes[n_new], nodes[node_id].threshold, LEAF, fork)
        work.points_by_node[n_new] = points
        n_new += 1
    work.fork_starts[0] = _END
    work.nodes[_END].right = 0
    for index in range(n_new):
        node = work.nodes[index]
        node.right = select(node.test == LEAF, work.fork_starts[select(node.test == LEAF, node.right, 0)], node.right)


@helper
def _set_node(node: Records, threshold: float, test: int, right: int) -> None:
    node.threshold = threshold
    node.test = test
    node.right = right


@helper
def _set_pending(subtree: Records, points: int, node: int, parent: int, fork: int, own_fork: int) -> None:
    """`fork` is the nearest fork that has the subtree on its left, and `own_fork` the one whose right side it is."""
    subtree.points = points
    subtree.node = node
    subtree.parent = parent
    subtree.fork = fork
    subtree.own_fork = own_fork


@helper
def _span_of(points: int) -> tuple[int, int]:
    """The start of the vector that holds the first of the points, and the index after the last."""
    first = bit_length((points & -points) - 1) if points << 1 != 0 else MAX_POINTS - 1
    return first & -LANES, select(points < 0, MAX_POINTS, bit_length(points))


@helper
def _points_going_left(handle: Records, node: Records, category_order: int, values: Floats, points: int) -> int:
    """The bits of the points that go left. Only those in `points` are meaningful."""
    first, stop = _span_of(points)
    left = 0
    if category_order >= 0:
        _, positions, size = category_order_of(handle, category_order)
        for point in range(first, stop):
            position = position_in(positions, size, as_int(values[point]))
            left |= as_int(goes_left(node.test, node.threshold, position)) << point
        return left
    for start in range(first, stop, LANES):
        # NaN fails every comparison, so one is enough if it asks for the side that NaN does not take.
        missing_left = ~as_int(bits_of(load(values, start) > node.threshold)) & ((1 << LANES) - 1)
        missing_right = as_int(bits_of(load(values, start) <= node.threshold))
        left |= select(sends_missing_left(node.test), missing_left, missing_right) << start
    return left


@helper
def _tour(block: Block, handle: Records, work: _Work, first_row: int, n_rows: int) -> None:
    """Take some rows through the rewired tree, and add each leaf that they pass to its points."""
    for i in range(n_rows):
        work.rows[i] = first_row + i
        work.node_ids[i] = _END + 1
    while n_rows > 0:
        n_visits = 0
        for _ in range(_STEPS_PER_ROUND):
            for i in range(n_rows):
                row = as_int(work.rows[i])
                node_id = as_int(work.node_ids[i])
                node = work.nodes[node_id]
                work.visits[2 * n_visits] = row
                work.visits[2 * n_visits + 1] = node_id
                n_visits += (node.test == LEAF) & (node_id != _END)
                node_id = next_node(node, node_id, value_of(block, handle, tested_feature(as_int(node.test)), row))
                work.node_ids[i] = node_id
                prefetch(work.nodes, node_id)
        for visit in range(n_visits):
            _add_leaf(handle, work, as_int(work.visits[2 * visit]), as_int(work.visits[2 * visit + 1]))
        n_walking = 0
        for i in range(n_rows):
            work.rows[n_walking] = work.rows[i]
            work.node_ids[n_walking] = work.node_ids[i]
            n_walking += work.node_ids[i] != _END
        n_rows = n_walking


@helper
def _add_leaf(handle: Records, work: _Work, row: int, leaf: int) -> None:
    totals = offset(work.totals, row * work.n_values * work.stride)
    stored = work.nodes[leaf].threshold
    points = work.points_by_node[leaf]
    if work.n_values == 1:
        _add_to_points(totals, points, stored)
        return
    entry = as_int(stored)
    is_last = False
    while not is_last:
        item = entries_of(handle)[entry]
        _add_to_points(offset(totals, item.column * work.stride), points, item.value)
        is_last = item.is_last != 0
        entry += 1


@helper
def _add_to_points(totals: Floats, points: int, value: float) -> None:
    first, stop = _span_of(points)
    lane_bits = splat(as_int(1)) << convert(lane_numbers(), np.int64)
    for start in range(first, stop, LANES):
        store(totals, start, load(totals, start) + select((lane_bits & (points >> start)) != 0, splat(value), 0.0))
