"""A tree while it grows, with its stack of pending nodes and its queue of pending splits.

Each node is added as a leaf when it is visited, and may later become a split. A node has an *index*, its position in
`nodes`, which follows the order of visits. It also has a *number*, given earlier, when its parent is split.

A split pushes its right child and then its left child, and the left child is visited next. So while a left child is
being added, its right sibling is on top of the stack. `add_leaf` relies on that.
"""

from typing import NamedTuple

import numpy as np

from forestkit.compiled import heap
from forestkit.compiled.buffers import Bytes, Floats, Ints, Records, offset
from forestkit.compiled.jit import as_int, helper
from forestkit.compiled.vectors import reinterpret
from forestkit.model.trees.nodes import LEAF, NODE, make_test, sends_missing_left, tested_feature
from forestkit.tree.criteria.protocol import NodeStats
from forestkit.tree.growing.split import Split
from forestkit.tree.targets import Targets

# The low bits of a gain that are rounded away in the queue, so that equal gains tie whatever the order of the rows.
_NOISY_BITS = 22
NO_PARENT = -1  # For the root, and for the first node of a piece that `pieces.py` will link to its parent.

# A node that is waiting to be visited.
PENDING_NODE = np.dtype(
    [
        # For a right child: its left sibling's weight, which `add_leaf` adds when it adds that sibling. The heavier
        # child gets the missing values. If the split saw missing values, it has already chosen their side: then this
        # starts at -inf and stays there, so the comparison of weights changes nothing.
        ("left_weight", "f8"),
        ("seed", "u8"),  # Restarts the random numbers at this node, or is 0 to go on with them. See `grow.py`.
        ("number", "i4"),  # 0 for the root. Split k, from 0, has the children 2k + 1 and 2k + 2: left ones are odd.
        ("parent", "i4"),  # The parent's index, or NO_PARENT.
        ("depth", "i4"),
        ("start", "i4"),  # Where the node's rows begin in `Rows`.
        ("n_rows", "i4"),
    ],
    align=True,
)

# A leaf whose best split is known and whose rows are already partitioned, waiting to become an inner node.
PENDING_SPLIT = np.dtype(
    [
        ("threshold", "f8"),  # As in `Split`: NaN for the midpoint.
        ("gain", "f8"),
        ("node", "i4"),  # The leaf's index.
        ("number", "i4"),  # The leaf's number, as in PENDING_NODE.
        ("depth", "i4"),
        ("start", "i4"),  # Where the leaf's rows begin. The partitioned copy is in the other half of `Rows`.
        ("n_rows", "i4"),
        ("n_left", "i4"),  # The number of rows that go left.
        ("feature", "i4"),  # The column of X.
        ("test", "i4"),  # As in NODE.
        ("lower", "i4"),  # As in THRESHOLD_BOUNDS.
        ("upper", "i4"),  # As in THRESHOLD_BOUNDS.
        ("saw_missing", "i4"),  # 1 if any of the leaf's rows has a missing value in the feature.
    ],
    align=True,
)

# The two training values between which a split's threshold lies. The finalizer looks them up with `value_at`.
THRESHOLD_BOUNDS = np.dtype(
    [
        ("node", "i4"),  # The split's index.
        ("feature", "i4"),  # The column of X.
        ("lower", "i4"),  # The nearest value on the left: its rank or, if the column's values are not kept, its row id.
        ("upper", "i4"),  # The nearest value on the right, given in the same way as `lower`.
    ],
    align=True,
)

# The builder's counters.
PROGRESS = np.dtype(
    [
        ("total_weight", "f8"),  # The root's weight.
        ("first_weight", "f8"),  # The weight of the last node that had NO_PARENT.
        ("n_nodes", "i4"),  # Nodes visited so far, and so the index of the next node.
        ("n_leaf_records", "i4"),  # Items in use in the arrays by leaf. Best first, every visited node keeps one.
        ("n_splits", "i4"),  # Splits applied so far.
        ("n_pending_nodes", "i4"),  # The height of the stack.
        ("n_split_records", "i4"),  # Records used in `pending_splits`. Depth first it stays 0: one record is reused.
        ("n_queued", "i4"),  # Splits waiting in the heap.
    ],
    align=True,
)


class NodeArrays(NamedTuple):
    """The arrays of the same names in `Tree`, in the same order."""

    nodes: Records
    losses: Floats
    precisions: Bytes
    leaf_weights: Floats
    leaf_sizes: Ints


class TreeBuilder(NamedTuple):
    arrays: NodeArrays
    leaf_starts: Ints  # By leaf: where its rows begin in `Rows`.
    values: Floats  # (n_nodes, n_outputs), or only the latest node's values if `values_step` is 0.
    values_step: int  # `n_outputs` if every node's values are kept, and otherwise 0.
    unit: float  # A value times this is in the units of y.
    best_first: bool
    threshold_bounds: Records  # A THRESHOLD_BOUNDS record for each applied split.
    pending_nodes: Records  # A stack, so that the next node's rows are still in the cache.
    pending_splits: Records
    queue: Records  # A heap of indices into `pending_splits`, with the highest gain first.
    progress: Records  # One PROGRESS record, in an array so that kernels can change it.


def allocate_node_arrays(n_nodes: int, n_leaves: int) -> NodeArrays:
    return NodeArrays(
        nodes=np.empty(n_nodes, NODE),
        losses=np.empty(n_nodes),
        precisions=np.empty(n_nodes, np.int8),
        leaf_weights=np.empty(n_leaves),
        leaf_sizes=np.empty(n_leaves, np.int32),
    )


def allocate_builder(targets: Targets, max_leaves: int, best_first: bool, keeps_values: bool) -> TreeBuilder:
    n_nodes = 2 * max_leaves
    n_leaves = n_nodes if best_first else max_leaves + 1
    n_pending_splits = n_nodes if best_first else 1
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
    """The values, by output, of the node with this index."""
    return offset(builder.values, node * builder.values_step)


@helper
def _push_pending_node(
    builder: TreeBuilder, number: int, parent: int, depth: int, start: int, n_rows: int, left_weight: float
) -> None:
    progress = builder.progress[0]
    pending_node = builder.pending_nodes[progress.n_pending_nodes]
    pending_node.seed = 0
    pending_node.number = number
    pending_node.parent = parent
    pending_node.depth = depth
    pending_node.start = start
    pending_node.n_rows = n_rows
    pending_node.left_weight = left_weight
    progress.n_pending_nodes += 1


@helper
def reset(builder: TreeBuilder, n_rows: int) -> None:
    """Start a new tree, whose only pending node is a root of `n_rows` rows."""
    progress = builder.progress[0]
    progress.n_nodes = 0
    progress.n_leaf_records = 0
    progress.n_splits = 0
    progress.n_pending_nodes = 0
    progress.n_split_records = 0
    progress.n_queued = 0
    _push_pending_node(builder, 0, NO_PARENT, 0, 0, n_rows, 0.0)


@helper
def count_leaves(builder: TreeBuilder) -> int:
    """The number of leaves, counting the nodes that are still pending."""
    return builder.progress[0].n_splits + 1


@helper
def pop_pending_node(builder: TreeBuilder) -> Records:
    """Take the top node off the stack. The record is a view, which the next push overwrites."""
    builder.progress[0].n_pending_nodes -= 1
    return builder.pending_nodes[builder.progress[0].n_pending_nodes]


@helper
def add_leaf(builder: TreeBuilder, pending_node: Records, stats: NodeStats) -> None:
    """Add a node to the tree as a leaf, and link a right child to its parent.

    `pending_node` must be the node that was popped last, and its values must already be in `values_of`.
    """
    arrays = builder.arrays
    progress = builder.progress[0]
    index = as_int(progress.n_nodes)
    leaf = progress.n_leaf_records
    node = arrays.nodes[index]
    node.threshold = values_of(builder, index)[0] * builder.unit
    node.test = LEAF
    node.right = index
    arrays.losses[index] = stats.loss
    arrays.leaf_weights[leaf] = stats.weight
    arrays.leaf_sizes[leaf] = stats.n
    builder.leaf_starts[leaf] = pending_node.start
    progress.n_nodes = index + 1
    progress.n_leaf_records = leaf + 1
    if pending_node.parent == NO_PARENT:
        progress.first_weight = stats.weight
    elif pending_node.number & 1:  # A left child.
        right_sibling = builder.pending_nodes[progress.n_pending_nodes - 1]
        right_sibling.left_weight += stats.weight
    else:
        parent = arrays.nodes[pending_node.parent]
        parent.right = index
        parent.test = with_default_side(parent.test, pending_node.left_weight, stats.weight)


@helper
def with_default_side(test: int, left_weight: float, right_weight: float) -> int:
    """A split's final test. A split that met no missing value in training sends them to its heavier child."""
    return make_test(tested_feature(test), as_int(sends_missing_left(test) | (left_weight > right_weight)))


@helper
def queue_split(builder: TreeBuilder, pending_node: Records, split: Split, gain: float) -> None:
    """Queue a split of the leaf that was added last. Among equal gains, the earliest split is applied first."""
    progress = builder.progress[0]
    pending_split = builder.pending_splits[progress.n_split_records]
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
    # The bits of a non-negative float, read as an integer, sort as the float does.
    rounded = (reinterpret(gain, np.int64) + (1 << _NOISY_BITS - 1)) >> _NOISY_BITS
    heap.push(builder.queue, as_int(progress.n_queued), np.float64(rounded), as_int(progress.n_split_records))
    progress.n_queued += 1
    progress.n_split_records += builder.best_first  # Depth first, a split is applied before the next is queued.


@helper
def has_pending_split(builder: TreeBuilder) -> bool:
    """Whether a split is ready to apply. Best first, splits wait while a pending node could offer a better one."""
    progress = builder.progress[0]
    return progress.n_queued > 0 and (progress.n_pending_nodes == 0 or not builder.best_first)


@helper
def pop_pending_split(builder: TreeBuilder) -> Records:
    progress = builder.progress[0]
    progress.n_queued -= 1
    return builder.pending_splits[heap.pop(builder.queue, progress.n_queued + 1)]


@helper
def add_split(builder: TreeBuilder, pending_split: Records, start: int) -> int:
    """Turn a leaf into a split, push its children, whose rows begin at `start`, and return the left one's number."""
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
    progress.n_leaf_records -= not builder.best_first  # Depth first, the leaf's record is the last one: reuse it.
    left_weight = -np.inf if pending_split.saw_missing else 0.0  # See PENDING_NODE.
    _push_pending_node(builder, left + 1, parent, depth, start + n_left, pending_split.n_rows - n_left, left_weight)
    _push_pending_node(builder, left, parent, depth, start, n_left, 0.0)
    return left
