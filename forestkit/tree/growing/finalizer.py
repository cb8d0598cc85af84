"""Copying a finished tree out of its `TreeBuilder`, with the thresholds and leaf values of a fitted `Tree`."""

from typing import Any

import numpy as np

from forestkit.compiled.buffers import Floats, Ints, Longs, Records, as_buffers, offset, read_only
from forestkit.compiled.jit import Specialized, as_int, helper, kernel
from forestkit.compiled.vectors import reinterpret, select
from forestkit.data.ranks.arrays import Ranks, value_at
from forestkit.model.trees.nodes import LEAF
from forestkit.model.trees.tree import LEAF_SAMPLE, LEAF_VALUE, NO_ENTRIES, Tree
from forestkit.tree.growing.builder import NodeArrays, TreeBuilder, allocate_node_arrays, values_of
from forestkit.tree.growing.plan import Plan
from forestkit.tree.rows import Rows, output_count, rows_from, targets_of

_MANTISSA_BITS = 52  # Shifting these out of a positive float64 leaves its exponent.
_MAX_PRECISION = 100  # More bits than a float has, and few enough for an int8.


class TreeFinalizer:
    def __init__(self, plan: Plan, n_rows: int, ranks: Ranks) -> None:
        """For trees of up to `n_rows` rows. `ranks` is the plan's, with read-only arrays."""
        meta = self._meta = plan.meta
        self._plan = plan
        # The first three arguments of `value_at`.
        self._value_tables = ranks.columns, ranks.values, plan.source._replace(values=read_only(plan.source.values))
        n_entries = n_rows * plan.targets.n_outputs + meta.n_values if meta.n_values > 1 else 0
        self._entries = np.empty(n_entries, LEAF_VALUE)
        self._by_label = np.zeros(meta.n_values)
        self._write_proportions = Specialized(_write_proportions)
        self._copy_with_thresholds = Specialized(_copy_with_thresholds)

    def finalize(self, builder: TreeBuilder, rows: Rows, n_nodes: int) -> Tree:
        """The fitted tree, which shares no memory with the builder. The nodes must be in depth-first order."""
        n_values = self._meta.n_values
        n_outputs = self._plan.targets.n_outputs
        n_entries = 0
        if n_values > n_outputs:  # Some output has more than two classes.
            n_entries = self._write_proportions(builder, rows, n_nodes, self._entries, self._by_label, n_values)
        elif n_values > 1:
            n_entries = _write_values(builder, n_nodes, n_values, self._entries)
        arrays = allocate_node_arrays(n_nodes, (n_nodes + 1) // 2)
        self._copy_with_thresholds(builder.arrays, builder.threshold_bounds, n_nodes, self._value_tables, arrays)
        tree = Tree(self._meta, *arrays, self._entries[:n_entries].copy() if n_entries else NO_ENTRIES)
        if self._plan.keeps_node_values:
            tree = tree._replace(node_values=builder.values[: n_nodes * n_outputs].reshape(n_nodes, -1) * builder.unit)
        if self._plan.store_targets and (ranks := self._plan.targets.ranks) is not None:
            samples = np.empty(arrays.leaf_sizes.sum(), LEAF_SAMPLE)
            starts = np.empty(n_nodes + 1, np.int32)
            _list_samples(builder, rows, n_nodes, read_only(ranks), samples, starts)
            tree = tree._replace(samples=samples, sample_starts=starts)
        return tree


def order_depth_first(builder: TreeBuilder, n_nodes: int) -> None:
    """Rearrange a tree that grew best first into depth-first order.

    On entry, a left child lies just before its right sibling, and the arrays by leaf have an item for every node.
    """
    arrays = builder.arrays
    order = np.empty(n_nodes, np.int64)
    threshold_bounds = builder.threshold_bounds[: n_nodes // 2]
    _walk_depth_first(arrays.nodes, n_nodes, order, np.empty(n_nodes, np.int64))
    leaves = order[arrays.nodes["test"][order] == LEAF]
    new_indices = order.argsort()
    values = builder.values[: n_nodes * builder.values_step].reshape(n_nodes, builder.values_step)
    for by_node in (arrays.nodes, arrays.losses, values):
        by_node[:n_nodes] = by_node[order]
    for by_leaf in (arrays.leaf_weights, arrays.leaf_sizes, builder.leaf_starts):
        by_leaf[: len(leaves)] = by_leaf[leaves]
    arrays.nodes["right"][:n_nodes] = new_indices[arrays.nodes["right"][:n_nodes]]
    threshold_bounds["node"] = new_indices[threshold_bounds["node"]]


@kernel
def _walk_depth_first(nodes: Records, n_nodes: int, order: Longs, stack: Longs) -> None:
    """Fill `order` with the indices of a best-first tree's nodes, in depth-first order."""
    nodes, order, stack = as_buffers((nodes, order, stack))
    stack[0] = 0
    top = 0
    for position in range(n_nodes):
        index = order[position] = stack[top]
        if nodes[index].test == LEAF:
            top -= 1
        else:
            stack[top] = nodes[index].right
            stack[top + 1] = nodes[index].right - 1
            top += 1


@kernel
def _copy_with_thresholds(
    grown: NodeArrays, threshold_bounds: Records, n_nodes: int, value_tables: tuple[Any, ...], arrays: NodeArrays
) -> None:
    """Copy the nodes from `grown` to `arrays`, and compute the thresholds and their precisions.

    The thresholds are left until now because in one loop the cache misses on the training values can overlap.
    """
    grown, threshold_bounds, value_tables, arrays = as_buffers((grown, threshold_bounds, value_tables, arrays))
    columns, values, source = value_tables
    for index in range(n_nodes):
        arrays.nodes[index] = grown.nodes[index]
        arrays.losses[index] = grown.losses[index]
        arrays.precisions[index] = 0
    for leaf in range((n_nodes + 1) >> 1):
        arrays.leaf_weights[leaf] = grown.leaf_weights[leaf]
        arrays.leaf_sizes[leaf] = grown.leaf_sizes[leaf]
    for index in range(n_nodes >> 1):
        bounds = threshold_bounds[index]
        lower = value_at(columns, values, source, as_int(bounds.feature), as_int(bounds.lower))
        upper = value_at(columns, values, source, as_int(bounds.feature), as_int(bounds.upper))
        node = arrays.nodes[bounds.node]
        node.threshold, arrays.precisions[bounds.node] = _threshold_between(lower, upper, node.threshold)


@helper
def _threshold_between(lower: float, upper: float, given: float) -> tuple[float, int]:
    """The threshold, and its precision as in `Tree.precisions`.

    If `given` is NaN, the threshold is the midpoint, or `lower` if no float lies between `lower` and `upper`.
    """
    middle = lower / 2 + upper / 2
    threshold = select(np.isnan(given), select((lower <= middle) & (middle < upper), middle, lower), given)
    margin = min(threshold - lower, upper - threshold)
    threshold_exponent = reinterpret(abs(threshold), np.int64) >> _MANTISSA_BITS
    margin_exponent = reinterpret(abs(margin), np.int64) >> _MANTISSA_BITS
    return threshold, min(max(threshold_exponent - margin_exponent + 1, 0), _MAX_PRECISION)


@kernel
def _list_samples(builder: TreeBuilder, rows: Rows, n_nodes: int, ranks: Ints, samples: Records, starts: Ints) -> None:
    """Fill `Tree.samples` and `Tree.sample_starts`. `ranks` holds each target's rank, by row id."""
    builder, rows, ranks, samples, starts = as_buffers((builder, rows, ranks, samples, starts))
    n_samples = 0
    leaf = 0
    for index in range(n_nodes):
        starts[index] = n_samples
        if builder.arrays.nodes[index].test == LEAF:
            for row in range(builder.leaf_starts[leaf], builder.leaf_starts[leaf] + builder.arrays.leaf_sizes[leaf]):
                samples[n_samples].weight = rows.weights[row]
                samples[n_samples].rank = ranks[rows.ids[row]]
                n_samples += 1
            leaf += 1
    starts[n_nodes] = n_samples


@helper
def _set_entry(entry: Records, column: int, value: float, is_last: bool) -> None:
    entry.column = column
    entry.value = value
    entry.is_last = is_last


@kernel
def _write_values(builder: TreeBuilder, n_nodes: int, n_values: int, entries: Records) -> int:
    """Write each leaf's non-zero values, and always its last, to `entries`. Returns the number of entries."""
    builder, entries = as_buffers((builder, entries))
    n_entries = 0
    for index in range(n_nodes):
        if builder.arrays.nodes[index].test == LEAF:
            builder.arrays.nodes[index].threshold = n_entries
            for output in range(n_values):
                value = values_of(builder, index)[output]
                is_last = output == n_values - 1
                _set_entry(entries[n_entries], output, value * builder.unit, is_last)
                n_entries += (value != 0) | is_last
    return n_entries


@kernel
def _write_proportions(
    builder: TreeBuilder, rows: Rows, n_nodes: int, entries: Records, by_label: Floats, n_labels: int
) -> int:
    """Write each leaf's class proportions to `entries`, and return the number of entries.

    Entry c, for c below `n_labels`, is shared by the pure leaves of class c. `by_label` is scratch for the class
    weights, all zero before and after the call.
    """
    builder, rows, entries, by_label = as_buffers((builder, rows, entries, by_label))
    for label in range(n_labels):
        _set_entry(entries[label], label, 1.0, True)
    n_entries = n_labels
    leaf = 0
    for index in range(n_nodes):
        node = builder.arrays.nodes[index]
        if node.test != LEAF:
            continue
        leaf_rows = rows_from(rows, builder.leaf_starts[leaf])
        n_rows = builder.arrays.leaf_sizes[leaf]
        leaf += 1
        # With one output the rows are sorted by class, so a leaf is pure if its first and last rows agree.
        if rows.n_outputs is None and leaf_rows.targets[0] == leaf_rows.targets[n_rows - 1]:
            node.threshold = leaf_rows.targets[0]  # Entry c is the one that pure leaves of class c share.
            continue
        node.threshold = n_entries
        for output in range(output_count(rows.n_outputs)):
            labels = targets_of(leaf_rows, output)
            written = offset(entries, n_entries)
            n_written = 0
            weight = 0.0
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
