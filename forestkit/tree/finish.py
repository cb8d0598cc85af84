"""From a draft to a fitted tree."""

from typing import Any

import numpy as np

from forestkit.compiled.buffers import Floats, Ints, Longs, Records, as_buffers, onward, read_only
from forestkit.compiled.jit import Specialized, as_int, helper, kernel
from forestkit.compiled.vectors import reinterpret, select
from forestkit.data.ranks import value_at
from forestkit.tree.draft import Draft, Parts, allocate_parts, values_of
from forestkit.tree.nodes import ENTRY, LEAF, MEMBER, NO_ENTRIES, Layout, Tree
from forestkit.tree.rows import Rows, output_count, rows_from, targets_of
from forestkit.tree.targets import Targets


class Finisher:
    def __init__(
        self, layout: Layout, targets: Targets, keeps_node_values: bool, value_tables: tuple[Any, ...]
    ) -> None:
        """`value_tables` holds the first arguments of `value_at`."""
        self._layout, self._targets, self._keeps_node_values, self._value_tables = (
            layout,
            targets,
            keeps_node_values,
            value_tables,
        )
        n_entries = targets.n_rows * targets.n_outputs + layout.n_values if layout.n_values > 1 else 0
        self._entries, self._by_label = np.empty(n_entries, ENTRY), np.zeros(layout.n_values)
        self._write_shares, self._copy_with_thresholds = Specialized(_write_shares), Specialized(_copy_with_thresholds)

    def finish(self, draft: Draft, rows: Rows, n_nodes: int) -> Tree:
        """The draft is in depth-first order."""
        n_values, n_outputs, n_entries = self._layout.n_values, self._targets.n_outputs, 0
        if n_values > n_outputs:
            n_entries = self._write_shares(draft, rows, n_nodes, self._entries, self._by_label, n_values)
        elif n_values > 1:
            n_entries = _write_values(draft, n_nodes, n_values, self._entries)
        parts = allocate_parts(n_nodes, (n_nodes + 1) // 2)
        self._copy_with_thresholds(draft.parts, draft.gaps, n_nodes, self._value_tables, parts)
        tree = Tree(self._layout, *parts, self._entries[:n_entries].copy() if n_entries else NO_ENTRIES)
        if self._keeps_node_values:
            tree = tree._replace(node_values=draft.values[: n_nodes * n_outputs].reshape(n_nodes, -1) * draft.unit)
        if self._targets.ranks is not None:
            members, starts = np.empty(parts.leaf_sizes.sum(), MEMBER), np.empty(n_nodes + 1, np.int32)
            _list_members(draft, rows, n_nodes, read_only(self._targets.ranks), members, starts)
            tree = tree._replace(members=members, member_starts=starts)
        return tree


def order_depth_first(draft: Draft, n_nodes: int) -> None:
    """Rearrange a draft that grew best first. There siblings are neighbours, and every node has a leaf's entries."""
    parts, order, gaps = draft.parts, np.empty(n_nodes, np.int64), draft.gaps[: n_nodes // 2]
    _walk_depth_first(parts.nodes, n_nodes, order, np.empty(n_nodes, np.int64))
    leaves, places = order[parts.nodes["test"][order] == LEAF], order.argsort()
    values = draft.values[: n_nodes * draft.values_step].reshape(n_nodes, draft.values_step)
    for by_node in (parts.nodes, parts.losses, values):
        by_node[:n_nodes] = by_node[order]
    for by_leaf in (parts.leaf_weights, parts.leaf_sizes, draft.leaf_starts):
        by_leaf[: len(leaves)] = by_leaf[leaves]
    parts.nodes["right"][:n_nodes], gaps["node"] = places[parts.nodes["right"][:n_nodes]], places[gaps["node"]]


@kernel
def _walk_depth_first(nodes: Records, n_nodes: int, order: Longs, stack: Longs) -> None:
    nodes, order, stack = as_buffers((nodes, order, stack))
    stack[0], top = 0, 0
    for place in range(n_nodes):
        index = order[place] = stack[top]
        if nodes[index].test == LEAF:
            top -= 1
        else:
            stack[top], stack[top + 1], top = nodes[index].right, nodes[index].right - 1, top + 1


@kernel
def _copy_with_thresholds(
    grown: Parts, gaps: Records, n_nodes: int, value_tables: tuple[Any, ...], parts: Parts
) -> None:
    """Thresholds wait until now, when the cache misses on the values can overlap."""
    grown, gaps, (columns, values, source), parts = as_buffers((grown, gaps, value_tables, parts))
    for index in range(n_nodes):
        parts.nodes[index], parts.losses[index] = grown.nodes[index], grown.losses[index]
        parts.precisions[index] = 0
    for leaf in range((n_nodes + 1) >> 1):
        parts.leaf_weights[leaf], parts.leaf_sizes[leaf] = grown.leaf_weights[leaf], grown.leaf_sizes[leaf]
    for index in range(n_nodes >> 1):
        gap = gaps[index]
        lower = value_at(columns, values, source, as_int(gap.feature), as_int(gap.lower))
        upper = value_at(columns, values, source, as_int(gap.feature), as_int(gap.upper))
        node = parts.nodes[gap.node]
        node.threshold, parts.precisions[gap.node] = _threshold_between(lower, upper, node.threshold)


@helper
def _threshold_between(lower: float, upper: float, given: float) -> tuple[float, int]:
    """The threshold and its precision. Unless one is given it is the midpoint, or `lower` if no float lies between."""
    middle = lower / 2 + upper / 2
    threshold = select(np.isnan(given), select((lower <= middle) & (middle < upper), middle, lower), given)
    margin = min(threshold - lower, upper - threshold)
    precision = (reinterpret(abs(threshold), np.int64) >> 52) - (reinterpret(abs(margin), np.int64) >> 52) + 1
    return threshold, min(max(precision, 0), 100)


@kernel
def _list_members(draft: Draft, rows: Rows, n_nodes: int, ranks: Ints, members: Records, starts: Ints) -> None:
    draft, rows, ranks, members, starts = as_buffers((draft, rows, ranks, members, starts))
    n_members, leaf = 0, 0
    for index in range(n_nodes):
        starts[index] = n_members
        if draft.parts.nodes[index].test == LEAF:
            for row in range(draft.leaf_starts[leaf], draft.leaf_starts[leaf] + draft.parts.leaf_sizes[leaf]):
                members[n_members].weight, members[n_members].rank = rows.weights[row], ranks[rows.ids[row]]
                n_members += 1
            leaf += 1
    starts[n_nodes] = n_members


@helper
def _set_entry(entry: Records, column: int, value: float, is_last: bool) -> None:
    entry.column, entry.value, entry.is_last = column, value, is_last


@kernel
def _write_values(draft: Draft, n_nodes: int, n_values: int, entries: Records) -> int:
    """Give each leaf entries for its outputs, and return their number."""
    draft, entries = as_buffers((draft, entries))
    n_entries = 0
    for index in range(n_nodes):
        if draft.parts.nodes[index].test == LEAF:
            draft.parts.nodes[index].threshold = n_entries
            for output in range(n_values):
                value, is_last = values_of(draft, index)[output], output == n_values - 1
                _set_entry(entries[n_entries], output, value * draft.unit, is_last)
                n_entries += (value != 0) | is_last
    return n_entries


@kernel
def _write_shares(draft: Draft, rows: Rows, n_nodes: int, entries: Records, by_label: Floats, n_labels: int) -> int:
    """Give each leaf entries for its rows' classes, and return their number. `by_label` is zero before and after."""
    draft, rows, entries, by_label = as_buffers((draft, rows, entries, by_label))
    for label in range(n_labels):
        _set_entry(entries[label], label, 1.0, True)
    n_entries, leaf = n_labels, 0
    for index in range(n_nodes):
        node = draft.parts.nodes[index]
        if node.test != LEAF:
            continue
        leaf_rows, n_rows, leaf = rows_from(rows, draft.leaf_starts[leaf]), draft.parts.leaf_sizes[leaf], leaf + 1
        if rows.n_outputs is None and leaf_rows.targets[0] == leaf_rows.targets[n_rows - 1]:  # They are in order.
            node.threshold = leaf_rows.targets[0]
            continue
        node.threshold = n_entries
        for output in range(output_count(rows.n_outputs)):
            labels, written, n_written, weight = targets_of(leaf_rows, output), onward(entries, n_entries), 0, 0.0
            for row in range(n_rows):
                label = as_int(labels[row])
                if by_label[label] == 0:
                    written[n_written].column = label
                    n_written += 1
                by_label[label] += leaf_rows.weights[row]
                weight += leaf_rows.weights[row]
            for i in range(n_written):
                label = as_int(written[i].column)
                _set_entry(written[i], label, by_label[label] / weight, False)
                by_label[label] = 0.0
            n_entries += n_written
        entries[n_entries - 1].is_last = True
    return n_entries
