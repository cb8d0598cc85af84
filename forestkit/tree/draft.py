"""A tree while it grows. Each node begins as a leaf, and the nodes lie in the order in which they were reached."""

from typing import NamedTuple

import numpy as np

from forestkit.compiled import heap
from forestkit.compiled.buffers import Bytes, Floats, Ints, Records, onward
from forestkit.compiled.jit import as_int, helper
from forestkit.compiled.vectors import reinterpret
from forestkit.tree.criteria.protocol import Summary
from forestkit.tree.nodes import LEAF, NODE
from forestkit.tree.settle import Split
from forestkit.tree.targets import Targets

_NOISY_BITS = 22  # Of a gain. Without them, equal gains are tied whatever the order of the rows.


def _record(integers: str, floats: str = "") -> np.dtype:
    return np.dtype([(name, "f8") for name in floats.split()] + [(name, "i4") for name in integers.split()], align=True)


# A node that is yet to be reached, and its stretch of rows. Buds are numbered as they are made, so left ones are odd.
BUD = _record("number parent depth start n_rows", "left_weight")
# A leaf whose rows are divided, and which may become a split. It has the fields of its bud and of a `Split`.
FORK = _record("node number depth start n_rows n_left feature test lower upper saw_missing", "threshold gain")
# A split, and the nearest values on its two sides.
GAP = _record("node feature lower upper")
PROGRESS = _record("n_nodes n_leaves n_gaps n_buds n_forks n_queued", "total_weight")


class Parts(NamedTuple):
    """As in a `Tree`."""

    nodes: Records
    losses: Floats
    precisions: Bytes
    leaf_weights: Floats
    leaf_sizes: Ints


class Draft(NamedTuple):
    parts: Parts
    leaf_starts: Ints
    values: Floats  # For each output, and for each node unless the step is 0.
    values_step: int
    unit: float
    best_first: bool
    gaps: Records
    buds: Records  # A stack, which keeps the next node's rows in the cache.
    forks: Records
    queue: Records  # A heap of forks.
    progress: Records


def allocate_parts(n_nodes: int, n_leaves: int) -> Parts:
    by_node = np.empty(n_nodes, NODE), np.empty(n_nodes), np.empty(n_nodes, np.int8)
    return Parts(*by_node, np.empty(n_leaves), np.empty(n_leaves, np.int32))


def allocate_draft(targets: Targets, most_leaves: int, best_first: bool, keeps_values: bool) -> Draft:
    n_nodes = 2 * most_leaves
    n_leaves, n_forks = (n_nodes, n_nodes) if best_first else (most_leaves + 1, 1)
    step = targets.n_outputs if keeps_values else 0
    return Draft(
        parts=allocate_parts(n_nodes, n_leaves),
        leaf_starts=np.empty(n_leaves, np.int32),
        values=np.empty(n_nodes * step + targets.n_outputs),
        values_step=step,
        unit=targets.unit,
        best_first=best_first,
        gaps=np.empty(most_leaves, GAP),
        buds=np.empty(most_leaves + 1, BUD),
        forks=np.empty(n_forks, FORK),
        queue=np.empty(n_forks, heap.HEAP_ENTRY),
        progress=np.zeros(1, PROGRESS),
    )


@helper
def values_of(draft: Draft, node: int) -> Floats:
    return onward(draft.values, node * draft.values_step)


@helper
def _add_bud(draft: Draft, number: int, parent: int, depth: int, start: int, n_rows: int, left_weight: float) -> None:
    progress = draft.progress[0]
    bud = draft.buds[progress.n_buds]
    bud.number, bud.parent, bud.depth, bud.start, bud.n_rows = number, parent, depth, start, n_rows
    bud.left_weight = left_weight
    progress.n_buds += 1


@helper
def plant(draft: Draft, n_rows: int) -> None:
    """Start again, with one bud."""
    progress = draft.progress[0]
    progress.n_nodes = progress.n_leaves = progress.n_gaps = progress.n_buds = progress.n_forks = progress.n_queued = 0
    _add_bud(draft, 0, 0, 0, 0, n_rows, 0.0)


@helper
def count_leaves(draft: Draft) -> int:
    """Buds among them."""
    return draft.progress[0].n_gaps + 1


@helper
def pop_bud(draft: Draft) -> Records:
    draft.progress[0].n_buds -= 1
    return draft.buds[draft.progress[0].n_buds]


@helper
def add_leaf(draft: Draft, bud: Records, summary: Summary) -> None:
    """The bud has just left the stack, and its values are written."""
    parts, progress = draft.parts, draft.progress[0]
    index, leaf = as_int(progress.n_nodes), progress.n_leaves
    node, parent = parts.nodes[index], parts.nodes[bud.parent]
    node.threshold, node.test, node.right = values_of(draft, index)[0] * draft.unit, LEAF, index
    parts.losses[index] = summary.loss
    parts.leaf_weights[leaf], parts.leaf_sizes[leaf], draft.leaf_starts[leaf] = summary.weight, summary.n, bud.start
    progress.n_nodes, progress.n_leaves = index + 1, leaf + 1
    if bud.number & 1:
        draft.buds[progress.n_buds - 1].left_weight += summary.weight
    else:
        parent.right = index
        parent.test |= bud.left_weight > summary.weight  # Missing values go to the heavier child.


@helper
def add_fork(draft: Draft, bud: Records, split: Split, gain: float) -> None:
    """For the leaf that was added last."""
    progress = draft.progress[0]
    fork = draft.forks[progress.n_forks]
    fork.node, fork.number, fork.depth = progress.n_nodes - 1, bud.number, bud.depth
    fork.start, fork.n_rows, fork.n_left = bud.start, bud.n_rows, split.n_left
    fork.feature, fork.test, fork.saw_missing = split.feature, split.test, split.saw_missing
    fork.lower, fork.upper, fork.threshold, fork.gain = split.lower, split.upper, split.threshold, gain
    rounded = (reinterpret(gain, np.int64) + (1 << _NOISY_BITS - 1)) >> _NOISY_BITS
    heap.push(draft.queue, as_int(progress.n_queued), np.float64(rounded), as_int(progress.n_forks))
    progress.n_queued += 1
    progress.n_forks += draft.best_first  # Depth first, it has branched before the next one comes.


@helper
def has_fork(draft: Draft) -> bool:
    """Depth first, a fork may branch at once. Best first, it waits until no bud is left that could outdo it."""
    progress = draft.progress[0]
    return progress.n_queued > 0 and (progress.n_buds == 0 or not draft.best_first)


@helper
def pop_fork(draft: Draft) -> Records:
    progress = draft.progress[0]
    progress.n_queued -= 1
    return draft.forks[heap.pop(draft.queue, progress.n_queued + 1)]


@helper
def add_split(draft: Draft, fork: Records, start: int) -> int:
    """Turn the fork's leaf into a split whose rows are at `start`. Returns the number of its left bud."""
    progress = draft.progress[0]
    node, gap = draft.parts.nodes[fork.node], draft.gaps[progress.n_gaps]
    node.threshold, node.test, draft.parts.losses[fork.node] = fork.threshold, fork.test, fork.gain
    gap.node, gap.feature, gap.lower, gap.upper = fork.node, fork.feature, fork.lower, fork.upper
    left, parent, depth, n_left = 2 * progress.n_gaps + 1, as_int(fork.node), fork.depth + 1, as_int(fork.n_left)
    progress.n_gaps += 1
    progress.n_leaves -= not draft.best_first  # Depth first, its leaf was the last one.
    left_weight = -np.inf if fork.saw_missing else 0.0  # A split that met missing values has chosen their side.
    _add_bud(draft, left + 1, parent, depth, start + n_left, fork.n_rows - n_left, left_weight)
    _add_bud(draft, left, parent, depth, start, n_left, 0.0)
    return left
