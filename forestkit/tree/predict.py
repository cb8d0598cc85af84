"""Predictions of one tree or many. Threads divide the rows and never the trees, so every sum has one order."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn import get_config

from forestkit.compiled.buffers import Bytes, Floats, Ints, Longs, Records, as_buffers, onward
from forestkit.compiled.jit import as_int, helper, kernel, unrolled_kernel
from forestkit.compiled.vectors import LANES, bit_length
from forestkit.data.blocks import (
    HAS_INFINITY,
    HAS_NAN,
    InfiniteValue,
    Matrix,
    Window,
    read_block,
    release_block,
    source_of,
)
from forestkit.threads import share, thread_count
from forestkit.tree.grove import Grove, add_leaf_values, nodes_of
from forestkit.tree.nodes import LEAF, Tree
from forestkit.tree.serve import mean_values_of_row
from forestkit.tree.statistics import node_depths, node_parents
from forestkit.tree.walk import (
    MOST_WALKERS,
    AnyRoute,
    Block,
    GappedRoute,
    PlainRoute,
    Walkers,
    descend,
    sweep_top,
    write_orderings,
)

_CELLS_PER_BLOCK = 1 << 18  # A tree is fetched once for each block, and the block once for each tree.
_FEWEST_ROWS_PER_TREE = 32  # With fewer, several trees are walked together.
_WALKS_PER_THREAD = 1 << 13  # Less work than this takes less time than waking a thread.
_FEWEST_ROWS_PER_CALL = 256


NO_BITS, NO_TOTALS, NO_LEAVES = np.empty(0, np.uint8), np.empty(0), np.empty(0, np.int64)


class Membership(NamedTuple):
    bits: Bytes  # Trees by rows: whether the row is out of bag.
    bytes_per_tree: int  # 0 stands for every row in every tree.


EVERY_ROW = Membership(NO_BITS, 0)


@helper
def is_out_of_bag(membership: Membership, tree: int, row: int) -> bool:
    return (membership.bits[tree * membership.bytes_per_tree + (row >> 3)] >> (row & 7)) & 1 == 1


class Sink(NamedTuple):
    """What becomes of the leaves that a walk finds. It is one type for all uses, so that the walk is compiled once."""

    membership: Membership  # Only the rows that are out of bag are walked.
    totals: Floats = NO_TOTALS  # Rows by values: each leaf's values are added here,
    n_values: int = 0  # or, if this is 0, its index is written to `leaves`.
    leaves: Longs = NO_LEAVES
    row_step: int = 0  # In `leaves`.
    tree_step: int = 0


@helper
def _take(sink: Sink, handle: Records, tree: int, row: int, leaf: int) -> None:
    if sink.n_values:
        add_leaf_values(onward(sink.totals, row * sink.n_values), sink.n_values, handle, leaf)
    else:
        sink.leaves[row * sink.row_step + tree * sink.tree_step] = leaf


def mean_values(grove: Grove, matrix: Matrix, n_jobs: int | None = 1) -> np.ndarray:
    """Rows by values: the mean over the trees."""
    if matrix.shape[0] == 1 and isinstance(matrix, np.ndarray):
        return mean_values_of_row(grove, matrix)
    totals = np.zeros((matrix.shape[0], grove.layout.n_values))
    visit_leaves(grove, matrix, Sink(EVERY_ROW, totals.ravel(), grove.layout.n_values), n_jobs)
    totals /= len(grove.trees)
    return totals


def find_leaves(grove: Grove, matrix: Matrix, n_jobs: int | None = 1) -> np.ndarray:
    """Rows by trees."""
    leaves = np.empty((matrix.shape[0], len(grove.trees)), np.int64)
    visit_leaves(grove, matrix, Sink(EVERY_ROW, leaves=leaves.ravel(), row_step=len(grove.trees), tree_step=1), n_jobs)
    return leaves


def visit_leaves(grove: Grove, matrix: Matrix, sink: Sink, n_jobs: int | None) -> None:
    """Hand the sink the leaf of each row in each tree that it wants. For one row, the trees come in order."""
    (n_rows, n_features), n_trees, source = matrix.shape, len(grove.trees), source_of(matrix)
    if n_rows == 0:
        return
    most_threads = n_rows * n_trees // _WALKS_PER_THREAD
    n_threads = min(thread_count(n_jobs), most_threads) if most_threads > 1 else 1
    n_columns = n_features + (grove.most_orderings if grove.most_orderings <= n_features else 0)
    # Blocks of equal size, in a number that the threads divide.
    n_blocks = n_threads * -(-n_rows // (n_threads * max(1, _CELLS_PER_BLOCK // n_columns)))
    block_rows = -(-n_rows // n_blocks)
    stride = block_rows if block_rows < _FEWEST_ROWS_PER_TREE else (block_rows + 15) // 16 * 16 + 8
    call_rows = block_rows * -(-min(_FEWEST_ROWS_PER_CALL, n_rows // n_threads or 1) // block_rows)

    def walk_rows(firsts: Iterable[int]) -> None:
        cells = (np.zeros if sparse.issparse(matrix) else np.empty)((n_columns + 1) * stride)
        room = np.empty(6 * MOST_WALKERS + LANES, np.int32)
        for first in firsts:
            stop = min(first + call_rows, n_rows)
            if _walk(
                source,
                grove.handles,
                n_trees,
                sink,
                cells,
                room,
                stride,
                n_columns,
                n_features,
                first,
                stop,
                block_rows,
            ):
                raise InfiniteValue

    share(walk_rows, range(0, n_rows, call_rows), n_threads)


@unrolled_kernel
def _walk(
    source: Any,
    handles: Records,
    n_trees: int,
    sink: Sink,
    cells: Floats,
    room: Ints,
    stride: int,
    n_columns: int,
    n_features: int,
    first: int,
    stop: int,
    block_rows: int,
) -> bool:
    """Returns whether it met an infinity."""
    source, handles, sink, cells, room = as_buffers((source, handles, sink, cells, room))
    for row in range(stride):
        cells[row] = np.nan
    block = Block(cells, stride, n_columns, n_features)
    for first_row in range(first, stop, block_rows):
        window = Window(first_row, min(block_rows, stop - first_row), 0, n_features)
        found = read_block(source, window, onward(cells, stride), stride)
        if found & HAS_INFINITY:
            return True
        if window.n_rows < _FEWEST_ROWS_PER_TREE:
            _walk_trees_together(handles, n_trees, block, window, room, sink)
        else:
            for tree in range(n_trees):
                _walk_tree(onward(handles, tree), tree, block, window, found & HAS_NAN != 0, room, sink)
        release_block(source, window, onward(cells, stride), stride)
    return False


@helper
def _walkers_in(room: Ints) -> Walkers:
    return Walkers(room, onward(room, MOST_WALKERS), onward(room, 2 * MOST_WALKERS))


@helper
def _walk_tree(
    handles: Records, tree: int, whole: Block, window: Window, has_nan: bool, room: Ints, sink: Sink
) -> None:
    handle, walkers, wanted = handles[0], _walkers_in(room), onward(room, 3 * MOST_WALKERS)
    nodes = nodes_of(handle)
    for first in range(0, window.n_rows, MOST_WALKERS):
        block = Block(onward(whole.cells, first), whole.stride, whole.n_columns, whole.n_features)
        n_rows, first_row = min(MOST_WALKERS, window.n_rows - first), window.first_row + first
        looks_up = block.n_features + handle.n_orderings > block.n_columns
        has_gaps = looks_up or write_orderings(block, handle, n_rows) or has_nan
        if looks_up:
            for row in range(n_rows):
                walkers.leaves[row] = 0
        else:
            sweep_top(nodes, block, n_rows, walkers.leaves, onward(room, 4 * MOST_WALKERS))
        for row in range(n_rows):
            wanted[row] = row
        n = n_rows if sink.membership.bytes_per_tree == 0 else _keep_out_of_bag(sink, tree, first_row, wanted, n_rows)
        n_walking = 0
        for i in range(n):
            row = wanted[i]
            walkers.ids[n_walking], walkers.places[n_walking] = row, walkers.leaves[row]
            n_walking += nodes[walkers.leaves[row]].test != LEAF
        if looks_up:
            descend(AnyRoute(handles, bit_length(MOST_WALKERS)), block, walkers, n_walking)
        elif has_gaps:
            descend(GappedRoute(nodes), block, walkers, n_walking)
        else:
            descend(PlainRoute(nodes), block, walkers, n_walking)
        if sink.n_values == 1:  # The commonest case gets a loop without tests.
            for i in range(n):
                sink.totals[first_row + wanted[i]] += nodes[walkers.leaves[wanted[i]]].threshold
        else:
            for i in range(n):
                _take(sink, handle, tree, first_row + wanted[i], as_int(walkers.leaves[wanted[i]]))


@helper
def _keep_out_of_bag(sink: Sink, tree: int, first_row: int, rows: Ints, n_rows: int) -> int:
    """List the rows that are out of bag, counted from `first_row`, and return their number."""
    n_kept = 0
    for row in range(n_rows):
        rows[n_kept] = row
        n_kept += is_out_of_bag(sink.membership, tree, first_row + row)
    return n_kept


@helper
def _walk_trees_together(handles: Records, n_trees: int, whole: Block, window: Window, room: Ints, sink: Sink) -> None:
    walkers, row_bits = _walkers_in(room), bit_length(window.n_rows - 1)
    block = Block(whole.cells, whole.stride, whole.n_features, whole.n_features)
    for first in range(0, n_trees, MOST_WALKERS >> row_bits):
        trees, n = range(first, min(first + (MOST_WALKERS >> row_bits), n_trees)), 0
        for tree in trees:
            for row in range(window.n_rows):
                walkers.ids[n], walkers.places[n] = (tree - first) << row_bits | row, 0
                n += 1
        descend(AnyRoute(onward(handles, first), row_bits), block, walkers, n)
        for tree in trees:
            for row in range(window.n_rows):
                if sink.membership.bytes_per_tree == 0 or is_out_of_bag(sink.membership, tree, window.first_row + row):
                    leaf = as_int(walkers.leaves[(tree - first) << row_bits | row])
                    _take(sink, handles[tree], tree, window.first_row + row, leaf)


def paths_to(tree: Tree, leaves: np.ndarray) -> sparse.csr_matrix:
    """Rows by nodes: 1 on the way to each row's leaf."""
    starts = np.append(0, np.cumsum(node_depths(tree)[leaves] + 1))
    visited = np.empty(starts[-1], np.int64)
    _climb(node_parents(tree), np.array(leaves), len(leaves), starts, visited)
    kind = sparse.csr_array if get_config().get("sparse_interface") == "sparray" else sparse.csr_matrix
    return kind((np.ones_like(visited), visited, starts), (len(leaves), len(tree.nodes)))


@kernel
def _climb(parents: Longs, leaves: Longs, n_rows: int, starts: Longs, visited: Longs) -> None:
    parents, leaves, starts, visited = as_buffers((parents, leaves, starts, visited))
    for row in range(n_rows):
        node = leaves[row]
        for place in range(starts[row + 1] - 1, starts[row] - 1, -1):
            visited[place], node = node, parents[node]
