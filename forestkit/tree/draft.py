"""A tree while it grows, with its nodes in the order of their creation, and how it becomes a fitted one."""

from typing import NamedTuple

import numpy as np

from forestkit.compiled.buffers import Floats, Ints, Records, as_buffers, onward, read_only
from forestkit.compiled.heap import HEAP_ENTRY
from forestkit.compiled.jit import as_int, helper, kernel
from forestkit.compiled.vectors import reinterpret, select
from forestkit.tree.nodes import ENTRY, LEAF, MEMBER, NO_ENTRIES, NODE, Layout, Tree
from forestkit.tree.rows import Rows, output_count, rows_from, targets_of
from forestkit.tree.targets import Targets

DRAFT_NODE = np.dtype(
    [
        ("threshold", "f8"),
        ("weight", "f8"),
        ("loss", "f8"),
        ("gain", "f8"),
        ("lower", "i8"),  # These two and the threshold are as in a `Split`.
        ("upper", "i8"),
        ("start", "i4"),  # Of its stretch of rows.
        ("n_rows", "i4"),
        ("n_left", "i4"),
        ("depth", "i4"),
        ("left", "i4"),  # The right child follows it. 0 until the node has children.
        ("test", "i4"),
        ("place", "i4"),  # In depth-first order.
        ("saw_missing", "?"),
        ("is_pure", "?"),
    ],
    align=True,
)
PROGRESS = np.dtype([("n_nodes", "i8"), ("n_visited", "i8"), ("n_pending", "i8"), ("total_weight", "f8")], align=True)


class Draft(NamedTuple):
    nodes: Records
    values: Floats  # For each node and output.
    pending: Records  # Nodes that have a split and no children yet.
    progress: Records


def allocate_draft(targets: Targets, most_leaves: int) -> Draft:
    n_nodes = 2 * most_leaves + 1
    arrays = (
        np.empty(n_nodes, DRAFT_NODE),
        np.empty((n_nodes, targets.n_outputs)),
        np.empty(most_leaves + 1, HEAP_ENTRY),
    )
    return Draft(*arrays, np.zeros(1, PROGRESS))


@helper
def add_node(draft: Draft, start: int, n_rows: int, depth: int) -> None:
    progress = draft.progress[0]
    node = draft.nodes[progress.n_nodes]
    node.start, node.n_rows, node.depth, node.left = start, n_rows, depth, 0
    node.lower = node.upper = 0
    progress.n_nodes += 1


class Finisher:
    """Turns drafts into trees."""

    def __init__(self, layout: Layout, targets: Targets, keeps_node_values: bool) -> None:
        self._layout, self._targets, self._keeps_node_values = layout, targets, keeps_node_values
        n_entries = targets.n_rows * targets.n_outputs + layout.n_values if layout.n_values > 1 else 0
        self._entries, self._tally = np.empty(n_entries, ENTRY), np.zeros(layout.n_values)

    def finish(self, draft: Draft, rows: Rows, values: Floats, n_nodes: int) -> Tree:
        n_leaves, n_values, unit = (n_nodes + 1) // 2, self._layout.n_values, self._targets.unit
        nodes, origins = np.empty(n_nodes, NODE), np.empty(n_nodes, np.int32)
        arrays = nodes, np.empty(n_nodes), np.empty(n_nodes, np.int8), np.empty(n_leaves), np.empty(n_leaves, np.int32)
        _lay_out(draft, values, n_nodes, self._targets.n_outputs, unit, origins, arrays)
        n_entries = 0
        if n_values > self._targets.n_outputs:
            n_entries = _write_shares(draft, rows, n_nodes, nodes, self._entries, self._tally, n_values)
        elif n_values > 1:
            n_entries = _write_values(draft, n_nodes, n_values, unit, nodes, self._entries)
        node_values = draft.values[origins] * unit if self._keeps_node_values else None
        entries = self._entries[:n_entries].copy() if n_entries else NO_ENTRIES
        tree = Tree(self._layout, *arrays, entries, node_values=node_values)
        if self._targets.ranks is None:
            return tree
        members, starts = np.empty(draft.nodes[0]["n_rows"], MEMBER), np.empty(n_nodes + 1, np.int32)
        _list_members(draft, rows, origins, n_nodes, read_only(self._targets.ranks), members, starts)
        return tree._replace(members=members, member_starts=starts)


@kernel
def _lay_out(
    draft: Draft, values: Floats, n: int, n_outputs: int, unit: float, origins: Ints, arrays: tuple[Records, ...]
) -> None:
    """Put the nodes in depth-first order. Leaves and splits come in no pattern, so nothing here branches on them."""
    draft, values, origins, (nodes, losses, precisions, weights, sizes) = as_buffers((draft, values, origins, arrays))
    subtree_sizes = origins
    for index in range(n - 1, -1, -1):
        left = draft.nodes[index].left
        subtree_sizes[index] = select(left == 0, 1, 1 + subtree_sizes[left] + subtree_sizes[min(left + 1, n - 1)])

    draft.nodes[0].place = 0
    for index in range(n):
        node, spare = draft.nodes[index], n
        is_leaf, fitted = node.left == 0, nodes[node.place]
        left, right = draft.nodes[select(is_leaf, spare, node.left)], draft.nodes[select(is_leaf, spare, node.left + 1)]
        left.place = node.place + 1
        right.place = node.place + 1 + subtree_sizes[node.left]
        # A split that met no missing value sends them to the heavier child.
        test = node.test | ((left.weight > right.weight) & (not node.saw_missing))
        fitted.test, fitted.right = select(is_leaf, LEAF, test), select(is_leaf, node.place, right.place)
        threshold, precision = _threshold_between(values[node.lower], values[node.upper], node.threshold)
        fitted.threshold = select(is_leaf, draft.values[index * n_outputs] * unit, threshold)
        losses[node.place], precisions[node.place] = (
            select(is_leaf, node.loss, node.gain),
            select(is_leaf, 0, precision),
        )

    for index in range(n):
        origins[draft.nodes[index].place] = index
    n_leaves = 0
    for place in range(n):  # A split writes where the next leaf will, and the last node is a leaf.
        node = draft.nodes[origins[place]]
        weights[n_leaves], sizes[n_leaves] = node.weight, node.n_rows
        n_leaves += node.left == 0


@helper
def _threshold_between(lower: float, upper: float, given: float) -> tuple[float, int]:
    """The threshold and its precision. Unless one is given it is the midpoint, or `lower` if no float lies between.

    This waits until the tree is grown, when the cache misses on the values can overlap.
    """
    middle = lower / 2 + upper / 2
    threshold = select(np.isnan(given), select((lower <= middle) & (middle < upper), middle, lower), given)
    margin = min(threshold - lower, upper - threshold)
    precision = (reinterpret(abs(threshold), np.int64) >> 52) - (reinterpret(abs(margin), np.int64) >> 52) + 1
    return threshold, min(max(precision, 0), 100)


@kernel
def _list_members(
    draft: Draft, rows: Rows, origins: Ints, n_nodes: int, ranks: Ints, members: Records, starts: Ints
) -> None:
    draft, rows, origins, ranks, members, starts = as_buffers((draft, rows, origins, ranks, members, starts))
    n_members = 0
    for place in range(n_nodes):
        node, starts[place] = draft.nodes[origins[place]], n_members
        for row in range(node.start, node.start + node.n_rows * (node.left == 0)):
            members[n_members].weight, members[n_members].rank = rows.weights[row], ranks[rows.ids[row]]
            n_members += 1
    starts[n_nodes] = n_members


@helper
def _set_entry(entry: Records, column: int, value: float, is_last: bool) -> None:
    entry.column, entry.value, entry.is_last = column, value, is_last


@kernel
def _write_values(draft: Draft, n_nodes: int, n_values: int, unit: float, nodes: Records, entries: Records) -> int:
    """Give each leaf entries for its outputs, and return their number."""
    draft, nodes, entries = as_buffers((draft, nodes, entries))
    n_entries = 0
    for index in range(n_nodes):
        if draft.nodes[index].left == 0:
            nodes[draft.nodes[index].place].threshold = n_entries
            for output in range(n_values):
                value, is_last = draft.values[index * n_values + output], output == n_values - 1
                _set_entry(entries[n_entries], output, value * unit, is_last)
                n_entries += (value != 0) | is_last
    return n_entries


@kernel
def _write_shares(
    draft: Draft, rows: Rows, n_nodes: int, nodes: Records, entries: Records, tally: Floats, n_labels: int
) -> int:
    """Give each leaf entries for the classes of its rows, and return their number. `tally` is zero before and after."""
    draft, rows, nodes, entries, tally = as_buffers((draft, rows, nodes, entries, tally))
    for label in range(n_labels):
        _set_entry(entries[label], label, 1.0, True)
    n_entries = n_labels
    for index in range(n_nodes):
        node = draft.nodes[index]
        if node.left != 0:
            continue
        leaf_rows = rows_from(rows, node.start)
        if node.is_pure and rows.n_outputs is None:
            nodes[node.place].threshold = leaf_rows.targets[0]
            continue
        nodes[node.place].threshold = n_entries
        for output in range(output_count(rows.n_outputs)):
            labels, written, n_written, weight = targets_of(leaf_rows, output), onward(entries, n_entries), 0, 0.0
            for row in range(node.n_rows):
                label = as_int(labels[row])
                if tally[label] == 0:
                    written[n_written].column = label
                    n_written += 1
                tally[label] += leaf_rows.weights[row]
                weight += leaf_rows.weights[row]
            for i in range(n_written):
                label = as_int(written[i].column)
                _set_entry(written[i], label, tally[label] / weight, False)
                tally[label] = 0.0
            n_entries += n_written
        entries[n_entries - 1].is_last = True
    return n_entries
