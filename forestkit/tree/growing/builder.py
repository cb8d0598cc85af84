"""A tree while it grows. Each node begins as a leaf, and the nodes lie in the order in which they were reached."""

from typing import NamedTuple

import numpy as np

from forestkit.compiled import heap
from forestkit.compiled.buffers import Bytes, Floats, Ints, Records, offset
from forestkit.compiled.jit import as_int, helper
from forestkit.compiled.vectors import reinterpret
from forestkit.model.nodes import LEAF, NODE, make_test, sends_missing_left, tested_feature
from forestkit.tree.criteria.protocol import NodeStats
from forestkit.tree.growing.split import Split
from forestkit.tree.targets import Targets

_NOISY_BITS = 22  # Of a gain. Without them, equal gains are tied whatever the order of the rows.


def _record(integers: str, floats: str = "") -> np.dtype:
    return np.dtype([(name, "f8") for name in floats.split()] + [(name, "i4") for name in integers.split()], align=True)


# A node that is yet to be reached, and its stretch of rows. Buds are numbered as they are made, so left ones are odd.
PENDING_NODE = _record("number parent depth start n_rows", "left_weight")
# A leaf whose rows are divided, and which may become a split. It has the fields of its bud and of a `Split`.
PENDING_SPLIT = _record("node number depth start n_rows n_left feature test lower upper saw_missing", "threshold gain")
# A split, and the nearest values on its two sides.
THRESHOLD_BOUNDS = _record("node feature lower upper")
PROGRESS = _record("n_nodes n_leaves n_splits n_pending_nodes n_pending_splits n_queued", "total_weight")


class NodeArrays(NamedTuple):
    """As in a `Tree`."""

    nodes: Records
    losses: Floats
    precisions: Bytes
    leaf_weights: Floats
    leaf_sizes: Ints


class TreeBuilder(NamedTuple):
    arrays: NodeArrays
    leaf_starts: Ints
    values: Floats  # For each output, and for each node unless the step is 0.
    values_step: int
    unit: float
    best_first: bool
    threshold_bounds: Records
    pending_nodes: Records  # A stack, which keeps the next node's rows in the cache.
    pending_splits: Records
    queue: Records  # A heap of forks.
    progress: Records


def allocate_node_arrays(n_nodes: int, n_leaves: int) -> NodeArrays:
    by_node = np.empty(n_nodes, NODE), np.empty(n_nodes), np.empty(n_nodes, np.int8)
    return NodeArrays(*by_node, np.empty(n_leaves), np.empty(n_leaves, np.int32))


def allocate_builder(targets: Targets, max_leaves: int, best_first: bool, keeps_values: bool) -> TreeBuilder:
    n_nodes = 2 * max_leaves
    n_leaves, n_pending_splits = (n_nodes, n_nodes) if best_first else (max_leaves + 1, 1)
    step = targets.n_outputs if keeps_values else 0
    return TreeBuilder(
        arrays=allocate_node_arrays(n_nodes, n_leaves),
        leaf_starts=np.empty(n_leaves, np.int32),
        values=np.empty(n_nodes * step + targets.n_outputs),
        values_step=step,
        unit=targets.unit,
        best_first=best_first,
        threshold_bounds=np.empty(max_leaves, THRESHOLD_BOUNDS),
        pending_nodes=np.empty(max_leaves + 1, PENDING_NODE),
        pending_splits=np.empty(n_pending_splits, PENDING_SPLIT),
        queue=np.empty(n_pending_splits, heap.HEAP_ENTRY),
        progress=np.zeros(1, PROGRESS),
    )


@helper
def values_of(builder: TreeBuilder, node: int) -> Floats:
    return offset(builder.values, node * builder.values_step)


@helper
def _push_pending_node(
    builder: TreeBuilder, number: int, parent: int, depth: int, start: int, n_rows: int, left_weight: float
) -> None:
    progress = builder.progress[0]
    pending_node = builder.pending_nodes[progress.n_pending_nodes]
    pending_node.number = number
    pending_node.parent = parent
    pending_node.depth = depth
    pending_node.start = start
    pending_node.n_rows = n_rows
    pending_node.left_weight = left_weight
    progress.n_pending_nodes += 1


@helper
def reset(builder: TreeBuilder, n_rows: int) -> None:
    """Start again, with one bud."""
    progress = builder.progress[0]
    progress.n_nodes = progress.n_leaves = progress.n_splits = progress.n_pending_nodes = progress.n_pending_splits = (
        progress.n_queued
    ) = 0
    _push_pending_node(builder, 0, 0, 0, 0, n_rows, 0.0)


@helper
def count_leaves(builder: TreeBuilder) -> int:
    """Buds among them."""
    return builder.progress[0].n_splits + 1


@helper
def pop_pending_node(builder: TreeBuilder) -> Records:
    builder.progress[0].n_pending_nodes -= 1
    return builder.pending_nodes[builder.progress[0].n_pending_nodes]


@helper
def add_leaf(builder: TreeBuilder, pending_node: Records, summary: NodeStats) -> None:
    """The bud has just left the stack, and its values are written."""
    arrays = builder.arrays
    progress = builder.progress[0]
    index = as_int(progress.n_nodes)
    leaf = progress.n_leaves
    node = arrays.nodes[index]
    parent = arrays.nodes[pending_node.parent]
    node.threshold = values_of(builder, index)[0] * builder.unit
    node.test = LEAF
    node.right = index
    arrays.losses[index] = summary.loss
    arrays.leaf_weights[leaf] = summary.weight
    arrays.leaf_sizes[leaf] = summary.n
    builder.leaf_starts[leaf] = pending_node.start
    progress.n_nodes = index + 1
    progress.n_leaves = leaf + 1
    if pending_node.number & 1:
        builder.pending_nodes[progress.n_pending_nodes - 1].left_weight += summary.weight
    else:
        parent.right = index
        # A split that met no missing value in training sends them to its heavier child.
        missing_left = sends_missing_left(parent.test) | (pending_node.left_weight > summary.weight)
        parent.test = make_test(tested_feature(parent.test), as_int(missing_left))


@helper
def queue_split(builder: TreeBuilder, pending_node: Records, split: Split, gain: float) -> None:
    """For the leaf that was added last."""
    progress = builder.progress[0]
    pending_split = builder.pending_splits[progress.n_pending_splits]
    pending_split.node = progress.n_nodes - 1
    pending_split.number = pending_node.number
    pending_split.depth = pending_node.depth
    pending_split.start = pending_node.start
    pending_split.n_rows = pending_node.n_rows
    pending_split.n_left = split.n_left
    pending_split.feature = split.feature
    pending_split.test = split.test
    pending_split.saw_missing = split.saw_missing
    pending_split.lower = split.lower
    pending_split.upper = split.upper
    pending_split.threshold = split.threshold
    pending_split.gain = gain
    rounded = (reinterpret(gain, np.int64) + (1 << _NOISY_BITS - 1)) >> _NOISY_BITS
    heap.push(builder.queue, as_int(progress.n_queued), np.float64(rounded), as_int(progress.n_pending_splits))
    progress.n_queued += 1
    progress.n_pending_splits += builder.best_first  # Depth first, it has branched before the next one comes.


@helper
def has_pending_split(builder: TreeBuilder) -> bool:
    """Depth first, a fork may branch at once. Best first, it waits until no bud is left that could outdo it."""
    progress = builder.progress[0]
    return progress.n_queued > 0 and (progress.n_pending_nodes == 0 or not builder.best_first)


@helper
def pop_pending_split(builder: TreeBuilder) -> Records:
    progress = builder.progress[0]
    progress.n_queued -= 1
    return builder.pending_splits[heap.pop(builder.queue, progress.n_queued + 1)]


@helper
def add_split(builder: TreeBuilder, pending_split: Records, start: int) -> int:
    """Turn the fork's leaf into a split whose rows are at `start`. Returns the number of its left bud."""
    progress = builder.progress[0]
    node = builder.arrays.nodes[pending_split.node]
    bounds = builder.threshold_bounds[progress.n_splits]
    node.threshold = pending_split.threshold
    node.test = pending_split.test
    builder.arrays.losses[pending_split.node] = pending_split.gain
    bounds.node = pending_split.node
    bounds.feature = pending_split.feature
    bounds.lower = pending_split.lower
    bounds.upper = pending_split.upper
    left = 2 * progress.n_splits + 1
    parent = as_int(pending_split.node)
    depth = pending_split.depth + 1
    n_left = as_int(pending_split.n_left)
    progress.n_splits += 1
    progress.n_leaves -= not builder.best_first  # Depth first, its leaf was the last one.
    left_weight = (
        -np.inf if pending_split.saw_missing else 0.0
    )  # A split that met missing values has chosen their side.
    _push_pending_node(builder, left + 1, parent, depth, start + n_left, pending_split.n_rows - n_left, left_weight)
    _push_pending_node(builder, left, parent, depth, start, n_left, 0.0)
    return left
