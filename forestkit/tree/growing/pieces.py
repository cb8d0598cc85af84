"""One tree on several threads, which gives the bits that one thread gives.

A piece is one large node, whose children become pieces, or the whole subtree of a smaller node. A subtree of n rows has
at most n leaves, so each piece knows from the start which part of the builder's arrays is its own. The threads write
there, and the gaps between the parts are closed at the end.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from forestkit.model.trees.nodes import make_test, sends_missing_left, tested_feature
from forestkit.threads import GrowingQueue, TaskQueue, run_on_threads
from forestkit.tree.features.categories import Categories, forget_orders, is_ordered_per_node
from forestkit.tree.growing.builder import NO_PARENT, TreeBuilder, with_default_side
from forestkit.tree.growing.grow import MIN_ROWS_TO_RESEED
from forestkit.tree.growing.worker import Worker
from forestkit.tree.rows import Sample

# A node with fewer rows is never divided between threads: its children go on with its random numbers.
MIN_PIECE_ROWS = MIN_ROWS_TO_RESEED
_PIECES_PER_THREAD = 12  # More leave less of a wait for the last piece, and each costs some calls from Python.

Orders = tuple[np.ndarray, np.ndarray]  # A tree's `category_orders` and `category_positions`.


@dataclass
class _Piece:
    pending_node: np.ndarray  # One PENDING_NODE record.
    # Where the piece's parts of the builder's arrays begin.
    first_node: int
    first_leaf: int
    first_split: int
    # The results.
    n_nodes: int = 0
    weight: float = 0.0
    orders: Orders | None = None  # The piece's nodes test these as if they were all the tree's.
    children: list[_Piece] = field(default_factory=list)

    @property
    def n_rows(self) -> int:
        return self.pending_node["n_rows"].item()


def grow_in_pieces(
    workers: list[Worker], sample: Sample, is_cancelled: Callable[[], bool]
) -> tuple[int, Orders | None]:
    """Grow a tree into the first worker's builder.

    Returns the number of nodes, and the orders if there are categories.
    """
    leader = workers[0]
    leader.grow_some(sample, is_new=True, max_work=1)
    root = _Piece(leader.state.builder.pending_nodes[:0], 0, 0, 0)
    _collect(leader, root)
    for worker in workers[1:]:
        worker.state.builder.progress["total_weight"] = root.weight
        if worker.features.categories and leader.features.categories:  # The orders that were made at the root.
            worker.features.categories.positions[:] = leader.features.categories.positions

    n_rows = sum(child.n_rows for child in root.children)
    max_rows = max(n_rows // (_PIECES_PER_THREAD * len(workers)), MIN_PIECE_ROWS)
    if n_rows < MIN_PIECE_ROWS:  # The root's children have no seeds of their own.
        leader.finish(sample, is_cancelled)
        return leader.state.builder.progress["n_nodes"].item(), leader.stored_orders()

    pieces = [root]
    waiting = GrowingQueue(root.children, size_of=lambda piece: piece.n_rows)

    def work(idle: TaskQueue[Worker]) -> None:
        def must_stop() -> bool:
            return idle.cancelled or is_cancelled()

        for worker in idle:
            while piece := waiting.take(must_stop):
                _start(worker, piece)
                if piece.n_rows >= max_rows:
                    worker.grow_some(sample, max_work=1)
                else:
                    worker.finish(sample, must_stop)
                _collect(worker, piece)
                pieces.append(piece)
                waiting.done(piece.children)

    run_on_threads(work, workers, len(workers))
    pieces.sort(key=lambda piece: piece.first_node)
    starts = _close_gaps(leader.state.builder, pieces)
    if (categories := leader.features.categories) is None:
        return starts[-1], None
    tests = leader.state.builder.arrays.nodes["test"]
    return starts[-1], _merge_orders(categories, pieces, [tests[start:stop] for start, stop in pairwise(starts)])


def _start(worker: Worker, piece: _Piece) -> None:
    """Make the piece's first node the worker's only pending one."""
    builder = worker.state.builder
    builder.pending_nodes[:1] = piece.pending_node
    builder.pending_nodes["parent"][0] = NO_PARENT
    builder.progress["n_pending_nodes"] = 1
    builder.progress["n_nodes"] = piece.first_node
    builder.progress["n_leaf_records"] = piece.first_leaf
    builder.progress["n_splits"] = piece.first_split
    if categories := worker.features.categories:
        forget_orders(categories)


def _collect(worker: Worker, piece: _Piece) -> None:
    """Note what the worker has made of the piece. Any nodes that are still pending are the children of its one node."""
    builder = worker.state.builder
    piece.n_nodes = builder.progress["n_nodes"].item() - piece.first_node
    piece.weight = builder.progress["first_weight"].item()
    piece.orders = worker.stored_orders()
    if builder.progress["n_pending_nodes"].item():
        left = _Piece(builder.pending_nodes[1:2].copy(), piece.first_node + 1, piece.first_leaf, piece.first_split + 1)
        n = left.n_rows  # It has up to 2 n - 1 nodes, n leaves and n - 1 splits.
        right = _Piece(
            builder.pending_nodes[:1].copy(), left.first_node + 2 * n - 1, left.first_leaf + n, left.first_split + n - 1
        )
        piece.children = [left, right]


def _close_gaps(builder: TreeBuilder, pieces: list[_Piece]) -> list[int]:
    """Move the pieces, which are in depth-first order, together.

    Returns each one's new first node, and then the end.
    """
    arrays = builder.arrays
    starts = np.cumsum([0, *(piece.n_nodes for piece in pieces)]).tolist()
    start_of = {piece.first_node: start for piece, start in zip(pieces, starts, strict=False)}
    leaf = 0
    split = 0
    for piece, start in zip(pieces, starts, strict=False):
        n_splits = 1 if piece.children else piece.n_nodes // 2
        n_leaves = piece.n_nodes - n_splits
        for by_node in (arrays.nodes, arrays.losses):
            _move(by_node, piece.first_node, start, piece.n_nodes)
        step = builder.values_step
        _move(builder.values, piece.first_node * step, start * step, piece.n_nodes * step)
        for by_leaf in (arrays.leaf_weights, arrays.leaf_sizes, builder.leaf_starts):
            _move(by_leaf, piece.first_leaf, leaf, n_leaves)
        _move(builder.threshold_bounds, piece.first_split, split, n_splits)
        arrays.nodes["right"][start : start + piece.n_nodes] -= piece.first_node - start
        builder.threshold_bounds["node"][split : split + n_splits] -= piece.first_node - start
        if piece.children:
            left, right = piece.children
            node = arrays.nodes[start]
            node["right"] = start_of[right.first_node]
            left_weight = right.pending_node["left_weight"].item() + left.weight
            node["test"] = with_default_side(node["test"], left_weight, right.weight)
        leaf += n_leaves
        split += n_splits
    return starts


def _move(array: np.ndarray, source: int, destination: int, n_items: int) -> None:
    """As bytes, which NumPy moves in place, and several times faster than it copies records."""
    data = array.view(np.uint8)
    size = array.itemsize
    data[destination * size : (destination + n_items) * size] = data[source * size : (source + n_items) * size]


def _merge_orders(categories: Categories, pieces: list[_Piece], tests_by_piece: list[np.ndarray]) -> Orders:
    """The pieces' orders as one list, in which an order from the root stands once. The tests are changed to match."""
    n_features = len(categories.first_codes)
    is_per_node = is_ordered_per_node(categories, np.arange(n_features))
    number_by_feature = np.full(n_features, -1)  # For the orders from the root that are in the list.
    n_orders = 0
    kept = []
    for piece, tests in zip(pieces, tests_by_piece, strict=True):
        assert piece.orders is not None
        orders, positions = piece.orders
        is_new = is_per_node[orders["feature"]] | (number_by_feature[orders["feature"]] < 0)
        numbers = np.where(is_new, n_orders + np.cumsum(is_new) - 1, number_by_feature[orders["feature"]])
        number_by_feature[orders["feature"]] = numbers
        n_orders += int(is_new.sum())
        kept.append((orders[is_new], positions[np.repeat(is_new, orders["size"])]))
        subsets = np.flatnonzero(tested_feature(tests) >= n_features)
        features = n_features + numbers[tested_feature(tests[subsets]) - n_features]
        tests[subsets] = make_test(features, sends_missing_left(tests[subsets]))
    orders, positions = (np.concatenate(parts, dtype=parts[0].dtype) for parts in zip(*kept, strict=True))
    orders["start"] = np.cumsum(orders["size"]) - orders["size"]
    return orders, positions
