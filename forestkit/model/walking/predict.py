"""Predictions of one tree or many. Threads divide the rows and never the trees, so every sum has one order."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn import get_config

from forestkit.compiled.buffers import Bytes, Floats, Ints, Longs, Records, as_buffers, offset
from forestkit.compiled.jit import as_int, helper, kernel, unrolled_kernel
from forestkit.compiled.vectors import bit_length
from forestkit.data.matrix.blocks import (
    HAS_INFINITY,
    HAS_NAN,
    InfiniteValue,
    Matrix,
    Window,
    read_block,
    release_block,
    source_of,
)
from forestkit.model.trees.nodes import LEAF
from forestkit.model.trees.statistics import node_depths, node_parents
from forestkit.model.trees.tree import Tree
from forestkit.model.trees.tree_set import TreeSet, add_leaf_values, nodes_of
from forestkit.model.walking.single_row import mean_values_of_row
from forestkit.model.walking.walk import (
    MAX_PENDING,
    MAX_WALKERS,
    AnyRoute,
    Block,
    MissingAwareRoute,
    PlainRoute,
    Walkers,
    descend,
    descend_abreast,
    route_top_nodes,
    rows_from,
    write_category_positions,
)
from forestkit.threads import run_on_threads, thread_count

# Each tree is read once per block, and each block once per tree: larger blocks read the trees less often, and smaller
# ones stay in the cache.
_CELLS_PER_BLOCK = 1 << 18
_MIN_ROWS_PER_TREE = 32  # A block with fewer rows walks several trees together, to have enough walkers.
_NODES_PER_ROW = 8  # A larger tree is mostly out of the cache, and only many walkers hide the wait for its nodes.
_ORDERS_PER_FEATURE = 4  # A forest's tree has one, and more with fallbacks. A single tree may have one for each split.
_STEPS_PER_THREAD = 1 << 17  # Less work than this takes less time than waking a thread.
_MIN_ROWS_PER_CALL = 256  # Wide tables have small blocks, so one call of the kernel takes several.

# Where each part of a thread's int32 workspace starts.
_IDS_START = 0  # `Walkers.ids`.
_NODE_IDS_START = MAX_WALKERS  # `Walkers.node_ids`.
_LEAVES_START = 2 * MAX_WALKERS  # `Walkers.leaves`.
_WANTED_START = 3 * MAX_WALKERS  # The rows whose leaves the sink wants.
_PENDING_START = 4 * MAX_WALKERS  # The stack of `route_top_nodes`, with two numbers for each node.
_WORKSPACE_SIZE = _PENDING_START + 2 * MAX_PENDING

NO_BITS = np.empty(0, np.uint8)
NO_TOTALS = np.empty(0)
NO_LEAVES = np.empty(0, np.int64)


class OutOfBagMask(NamedTuple):
    bits: Bytes  # (n_trees, bytes_per_tree): a bit for each row, lowest bit first, set if the row is out of bag.
    bytes_per_tree: int  # 0 means no mask: every row counts in every tree.


EVERY_ROW = OutOfBagMask(NO_BITS, 0)


@helper
def is_out_of_bag(mask: OutOfBagMask, tree: int, row: int) -> bool:
    return (mask.bits[tree * mask.bytes_per_tree + (row >> 3)] >> (row & 7)) & 1 == 1


class Sink(NamedTuple):
    """Where a walk puts the leaves that it finds. One type serves all uses, so that the walk is compiled once."""

    mask: OutOfBagMask  # A tree reports only the rows that are out of its bag.
    totals: Floats = NO_TOTALS  # (n_rows, n_values): each leaf's values are added to its row.
    n_values: int = 0  # 0 asks for leaf indices in `leaves`, and not for sums in `totals`.
    leaves: Longs = NO_LEAVES  # The leaf's node index for each row and tree.
    row_stride: int = 0  # The distance in `leaves` from one row to the next.
    tree_stride: int = 0  # The distance in `leaves` from one tree to the next.


@helper
def _record_leaf(sink: Sink, handle: Records, tree: int, row: int, leaf: int) -> None:
    if sink.n_values:
        add_leaf_values(offset(sink.totals, row * sink.n_values), sink.n_values, handle, leaf)
    else:
        sink.leaves[row * sink.row_stride + tree * sink.tree_stride] = leaf


def mean_values(tree_set: TreeSet, matrix: Matrix, n_jobs: int | None = 1) -> np.ndarray:
    """The mean of the trees' leaf values, with shape (n_rows, n_values)."""
    if matrix.shape[0] == 1 and isinstance(matrix, np.ndarray):
        return mean_values_of_row(tree_set, matrix)
    totals = np.zeros((matrix.shape[0], tree_set.meta.n_values))
    visit_leaves(tree_set, matrix, Sink(EVERY_ROW, totals.ravel(), tree_set.meta.n_values), n_jobs)
    totals /= len(tree_set.trees)
    return totals


def find_leaves(tree_set: TreeSet, matrix: Matrix, n_jobs: int | None = 1) -> np.ndarray:
    """The node index of the leaf that each row reaches in each tree, with shape (n_rows, n_trees)."""
    n_trees = len(tree_set.trees)
    leaves = np.empty((matrix.shape[0], n_trees), np.int64)
    visit_leaves(tree_set, matrix, Sink(EVERY_ROW, leaves=leaves.ravel(), row_stride=n_trees, tree_stride=1), n_jobs)
    return leaves


def visit_leaves(tree_set: TreeSet, matrix: Matrix, sink: Sink, n_jobs: int | None) -> None:
    """Record in `sink` the leaf of each row in each tree, as its mask allows. Each row gets its trees in order."""
    n_rows, n_features = matrix.shape
    handles = tree_set.handles
    n_trees = len(handles)
    source = source_of(matrix)
    if n_rows == 0:
        return
    max_threads = n_rows * n_trees * len(tree_set.trees[0].nodes).bit_length() // _STEPS_PER_THREAD
    n_threads = min(thread_count(n_jobs), max_threads) if max_threads > 1 else 1
    # Category orders get columns of their own in the block, unless there are many more of them than features.
    n_orders = tree_set.max_category_orders
    n_columns = n_features + (n_orders if n_orders <= _ORDERS_PER_FEATURE * n_features else 0)
    # The blocks are of equal size, and their number is a multiple of the threads'. `-(-a // b)` rounds up.
    n_blocks = n_threads * -(-n_rows // (n_threads * max(1, _CELLS_PER_BLOCK // n_columns)))
    block_rows = -(-n_rows // n_blocks)
    # For `route_top_nodes`, a column is padded to whole vectors. An odd number of cache lines spreads columns over the
    # cache.
    stride = block_rows if block_rows < _MIN_ROWS_PER_TREE else (block_rows + 15) // 16 * 16 + 8
    call_rows = block_rows * -(-min(_MIN_ROWS_PER_CALL, n_rows // n_threads or 1) // block_rows)

    def walk_rows(first_rows: Iterable[int]) -> None:
        cells = (np.zeros if sparse.issparse(matrix) else np.empty)((n_columns + 1) * stride)
        workspace = np.empty(_WORKSPACE_SIZE, np.int32)
        for first in first_rows:
            stop = min(first + call_rows, n_rows)
            if _walk(
                source, handles, n_trees, sink, cells, workspace, stride, n_columns, n_features, first, stop, block_rows
            ):
                raise InfiniteValue

    run_on_threads(walk_rows, range(0, n_rows, call_rows), n_threads)


@unrolled_kernel
def _walk(
    source: Any,
    handles: Records,
    n_trees: int,
    sink: Sink,
    cells: Floats,
    workspace: Ints,
    stride: int,
    n_columns: int,
    n_features: int,
    first: int,
    stop: int,
    block_rows: int,
) -> bool:
    """Walk the rows from `first` to `stop`, `block_rows` at a time. Returns True, early, if they hold an infinity.

    The fields of `Block` are passed singly: one more tuple to build and dispatch on slows a call of a few rows.
    """
    source, handles, sink, cells, workspace = as_buffers((source, handles, sink, cells, workspace))
    for row in range(stride):
        cells[row] = np.nan
    block = Block(cells, stride, n_columns, n_features)
    feature_cells = offset(cells, stride)
    for first_row in range(first, stop, block_rows):
        window = Window(first_row, min(block_rows, stop - first_row), 0, n_features)
        found = read_block(source, window, feature_cells, stride)
        if found & HAS_INFINITY:
            return True
        if window.n_rows < _MIN_ROWS_PER_TREE:
            _walk_trees_together(handles, n_trees, block, window, workspace, sink)
        else:
            for tree in range(n_trees):
                _walk_tree(offset(handles, tree), tree, block, window, found & HAS_NAN != 0, workspace, sink)
        release_block(source, window, feature_cells, stride)
    return False


@helper
def _walkers_in(workspace: Ints) -> Walkers:
    return Walkers(offset(workspace, _IDS_START), offset(workspace, _NODE_IDS_START), offset(workspace, _LEAVES_START))


@helper
def _walk_tree(
    handles: Records, tree: int, whole: Block, window: Window, has_nan: bool, workspace: Ints, sink: Sink
) -> None:
    """Walk a block's rows through the one tree `handles[0]`, whose index in the tree set is `tree`."""
    handle = handles[0]
    walkers = _walkers_in(workspace)
    wanted = offset(workspace, _WANTED_START)
    nodes = nodes_of(handle)
    for first in range(0, window.n_rows, MAX_WALKERS):
        block = rows_from(whole, first)
        n_rows = min(MAX_WALKERS, window.n_rows - first)
        first_row = window.first_row + first
        # Without columns for the tree's category orders, each step has to look its category position up.
        needs_lookup = block.n_features + handle.n_category_orders > block.n_columns
        has_missing = needs_lookup or write_category_positions(block, handle, n_rows) or has_nan
        if needs_lookup:
            for row in range(n_rows):
                walkers.leaves[row] = 0
        else:
            route_top_nodes(nodes, block, n_rows, walkers.leaves, offset(workspace, _PENDING_START))
            # Rows out of bag are not neighbours.
            if sink.mask.bytes_per_tree == 0 and handle.n_nodes <= _NODES_PER_ROW * window.n_rows:
                if has_missing:
                    descend_abreast(MissingAwareRoute(nodes), block, n_rows, walkers.leaves)
                else:
                    descend_abreast(PlainRoute(nodes), block, n_rows, walkers.leaves)
        for row in range(n_rows):
            wanted[row] = row
        n = n_rows if sink.mask.bytes_per_tree == 0 else _keep_out_of_bag(sink, tree, first_row, wanted, n_rows)
        n_walking = 0
        for i in range(n):
            row = wanted[i]
            walkers.ids[n_walking] = row
            walkers.node_ids[n_walking] = walkers.leaves[row]
            n_walking += nodes[walkers.leaves[row]].test != LEAF
        if needs_lookup:
            descend(AnyRoute(handles, bit_length(MAX_WALKERS)), block, walkers, n_walking)
        elif has_missing:
            descend(MissingAwareRoute(nodes), block, walkers, n_walking)
        else:
            descend(PlainRoute(nodes), block, walkers, n_walking)
        if sink.n_values == 1:  # The commonest case gets a loop without tests.
            for i in range(n):
                sink.totals[first_row + wanted[i]] += nodes[walkers.leaves[wanted[i]]].threshold
        else:
            for i in range(n):
                _record_leaf(sink, handle, tree, first_row + wanted[i], as_int(walkers.leaves[wanted[i]]))


@helper
def _keep_out_of_bag(sink: Sink, tree: int, first_row: int, rows: Ints, n_rows: int) -> int:
    """Write the tree's out-of-bag rows to `rows`, counted from `first_row`, and return their number."""
    n_kept = 0
    for row in range(n_rows):
        rows[n_kept] = row
        n_kept += is_out_of_bag(sink.mask, tree, first_row + row)
    return n_kept


@helper
def _walk_trees_together(
    handles: Records, n_trees: int, whole: Block, window: Window, workspace: Ints, sink: Sink
) -> None:
    """Walk a block of few rows through many trees at once, with a walker for each tree and row."""
    walkers = _walkers_in(workspace)
    row_bits = bit_length(window.n_rows - 1)
    block = Block(whole.cells, whole.stride, whole.n_features, whole.n_features)
    for first in range(0, n_trees, MAX_WALKERS >> row_bits):
        trees = range(first, min(first + (MAX_WALKERS >> row_bits), n_trees))
        n = 0
        for tree in trees:
            for row in range(window.n_rows):
                walkers.ids[n] = (tree - first) << row_bits | row
                walkers.node_ids[n] = 0
                n += 1
        descend(AnyRoute(offset(handles, first), row_bits), block, walkers, n)
        for tree in trees:
            for row in range(window.n_rows):
                if sink.mask.bytes_per_tree == 0 or is_out_of_bag(sink.mask, tree, window.first_row + row):
                    leaf = as_int(walkers.leaves[(tree - first) << row_bits | row])
                    _record_leaf(sink, handles[tree], tree, window.first_row + row, leaf)


def paths_to(tree: Tree, leaves: np.ndarray) -> sparse.csr_matrix:
    """An indicator matrix of shape (n_rows, n_nodes), with 1 for the nodes from the root to each row's leaf."""
    starts = np.append(0, np.cumsum(node_depths(tree)[leaves] + 1))
    visited = np.empty(starts[-1], np.int64)
    _climb(node_parents(tree), np.array(leaves), len(leaves), starts, visited)
    matrix_class = sparse.csr_array if get_config().get("sparse_interface") == "sparray" else sparse.csr_matrix
    return matrix_class((np.ones_like(visited), visited, starts), (len(leaves), len(tree.nodes)))


@kernel
def _climb(parents: Longs, leaves: Longs, n_rows: int, starts: Longs, visited: Longs) -> None:
    """Write each row's path, root first, to `visited[starts[row] : starts[row + 1]]`."""
    parents, leaves, starts, visited = as_buffers((parents, leaves, starts, visited))
    for row in range(n_rows):
        node = leaves[row]
        for position in range(starts[row + 1] - 1, starts[row] - 1, -1):
            visited[position] = node
            node = parents[node]
