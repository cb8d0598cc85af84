"""Cutting a tree short, by turning some of its splits into leaves."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from forestkit.compiled.buffers import Bytes, Floats, Ints, Longs, Records, as_buffers, offset, read_only
from forestkit.compiled.jit import as_int, helper, kernel
from forestkit.model.trees.nodes import LEAF
from forestkit.model.trees.tree import LEAF_VALUE, Tree


class _Arrays(NamedTuple):
    """The arrays of the same names in `Tree` that merging leaves changes."""

    nodes: Records
    losses: Floats
    leaf_weights: Floats
    leaf_sizes: Ints
    entries: Records


def collapse(tree: Tree, is_collapsed: np.ndarray) -> Tree:
    """The tree that ends at the nodes marked in `is_collapsed`. Marks on leaves and below other marks do not matter."""
    n_nodes = len(tree.nodes)
    n_values = tree.meta.n_values
    old = _Arrays(*(read_only(getattr(tree, name)) for name in _Arrays._fields))
    kept = np.empty(n_nodes + 1, np.int64)
    n_kept = _keep(old.nodes, n_nodes, is_collapsed, kept)
    n_leaves = (n_kept + 1) // 2
    new = _Arrays(
        nodes=np.empty(n_kept, old.nodes.dtype),
        losses=np.empty(n_kept),
        leaf_weights=np.empty(n_leaves),
        leaf_sizes=np.empty(n_leaves, np.int32),
        entries=np.zeros(len(old.entries) + len(old.leaf_sizes) if n_values > 1 else 0, LEAF_VALUE),
    )
    new_indices = np.empty(n_nodes, np.int32)
    n_entries = _merge(old, new, is_collapsed, kept, n_kept, new_indices, np.full(n_values, -1), n_values)
    pruned = tree._replace(
        **new._replace(entries=new.entries[:n_entries].copy())._asdict(),
        precisions=tree.precisions[kept[:n_kept]],
        sample_starts=tree.sample_starts[kept[: n_kept + 1]] if len(tree.samples) else tree.sample_starts,
    )
    if tree.node_values is None:
        return pruned
    values = tree.node_values[kept[:n_kept]]
    return pruned._replace(node_values=values).with_leaf_values(sparse.csr_array(values[pruned.leaves]))


@kernel
def _keep(nodes: Records, n_nodes: int, is_collapsed: Bytes, kept: Longs) -> int:
    """Write the indices of the nodes that stay to `kept`, followed by `n_nodes`, and return their number."""
    nodes, is_collapsed, kept = as_buffers((nodes, is_collapsed, kept))
    n_kept = 0
    index = 0
    while index < n_nodes:
        kept[n_kept] = index
        n_kept += 1
        if is_collapsed[index]:
            while nodes[index].test != LEAF:  # A subtree ends at its rightmost leaf.
                index = as_int(nodes[index].right)
        index += 1
    kept[n_kept] = n_nodes
    return n_kept


@kernel
def _merge(
    old: _Arrays,
    new: _Arrays,
    is_collapsed: Bytes,
    kept: Longs,
    n_kept: int,
    new_indices: Ints,
    entry_of: Longs,
    n_values: int,
) -> int:
    """Fill `new`, and return its number of entries. `entry_of` is scratch for `_add_entries`, all -1 at first."""
    old, new, is_collapsed, kept, new_indices, entry_of = as_buffers(
        (old, new, is_collapsed, kept, new_indices, entry_of)
    )
    for index in range(n_kept):
        new_indices[kept[index]] = index
    old_leaf = 0
    leaf = 0
    n_entries = 0
    for index in range(n_kept):
        first, stop = kept[index], kept[index + 1]
        node = new.nodes[index]
        if old.nodes[first].test != LEAF and not is_collapsed[first]:
            new.nodes[index] = old.nodes[first]
            node.right = new_indices[node.right]
            new.losses[index] = old.losses[first]
            continue
        loss = weight = value = 0.0
        size = 0
        first_entry = n_entries
        for merged in range(first, stop):
            loss += old.losses[merged]
            if old.nodes[merged].test == LEAF:
                # A leaf that is merged with no other keeps its values to the last bit.
                factor = old.leaf_weights[old_leaf] if stop - first > 1 else 1.0
                stored = old.nodes[merged].threshold
                value += factor * stored
                if n_values > 1:
                    entries = offset(old.entries, as_int(stored))
                    n_entries = _add_entries(entries, factor, new.entries, first_entry, n_entries, entry_of)
                weight += old.leaf_weights[old_leaf]
                size += old.leaf_sizes[old_leaf]
                old_leaf += 1
        divisor = weight if stop - first > 1 else 1.0
        for entry in range(first_entry, n_entries):
            new.entries[entry].value /= divisor
            new.entries[entry].is_last = entry == n_entries - 1
        node.threshold = value / divisor if n_values == 1 else first_entry
        node.test = LEAF
        node.right = index
        new.losses[index] = loss
        new.leaf_weights[leaf] = weight
        new.leaf_sizes[leaf] = size
        leaf += 1
    return n_entries


@helper
def _add_entries(added: Records, factor: float, entries: Records, first: int, stop: int, entry_of: Longs) -> int:
    """Add one leaf's entries, times `factor`, to `entries[first:stop]`, and return the new `stop`.

    `entry_of` has the index of each column's latest entry.
    """
    while True:
        column = added[0].column
        if entry_of[column] < first:
            entry_of[column] = stop
            entries[stop].column = column
            stop += 1
        entries[entry_of[column]].value += factor * added[0].value
        if added[0].is_last:
            return stop
        added = offset(added, 1)
