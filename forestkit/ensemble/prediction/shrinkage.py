"""Hierarchical shrinkage (Agarwal et al., 2022): each step from parent to child is divided by 1 + strength / rows."""

from collections.abc import Iterable, Sequence

import numpy as np

from forestkit.compiled.buffers import Floats, Longs, Records, as_buffers, offset
from forestkit.compiled.jit import as_int, helper, kernel
from forestkit.compiled.vectors import select
from forestkit.ensemble.prediction.accumulator import DenseValues
from forestkit.model.trees.nodes import LEAF, NODE
from forestkit.model.trees.statistics import NODE_TOTALS, summarize_nodes
from forestkit.model.trees.tree import LEAF_VALUE, Tree
from forestkit.model.trees.tree_set import TreeSet, nodes_of
from forestkit.threads import run_on_threads, threads_worth

_VALUES_PER_THREAD = 1 << 17  # Fewer take less time than waking a thread.
_VALUES_PER_TASK = 1 << 16  # Small trees are shrunk several at a call, so that threads do not wait for the GIL.


def shrunk_values(handles: Records, width: int, strengths: Sequence[float], n_threads: int) -> DenseValues:
    """The values of every node of the trees. A node has its `width` values at the first strength, then at the next."""
    first_nodes = np.append(0, np.cumsum(handles["n_nodes"]))
    shrunk = np.empty((first_nodes[-1], len(strengths) * width))
    strength_array = np.array(strengths, np.float64)
    max_nodes = int(handles["n_nodes"].max())
    n_per_task = max(1, _VALUES_PER_TASK // (max_nodes * shrunk.shape[1]))

    def work(firsts: Iterable[int]) -> None:
        values = np.empty((max_nodes, width))
        totals = np.empty(max_nodes, NODE_TOTALS)
        for first in firsts:
            stop = min(first + n_per_task, len(handles))
            _shrink_trees(
                handles, first_nodes, first, stop, width, strength_array, len(strength_array), values, totals, shrunk
            )

    run_on_threads(work, range(0, len(handles), n_per_task), threads_worth(n_threads, shrunk.size, _VALUES_PER_THREAD))
    return DenseValues(shrunk, first_nodes)


@kernel
def _shrink_trees(
    handles: Records,
    first_nodes: Longs,
    first: int,
    stop: int,
    width: int,
    strengths: Floats,
    n_strengths: int,
    values: Floats,
    totals: Records,
    shrunk: Floats,
) -> None:
    """Fill `shrunk` for the trees from `first` up to `stop`. `values` and `totals` are workspace for one tree."""
    handles, first_nodes, strengths, values, totals, shrunk = as_buffers(
        (handles, first_nodes, strengths, values, totals, shrunk)
    )
    step = n_strengths * width
    for tree in range(first, stop):
        summarize_nodes(handles[tree], width, values, totals)
        nodes = nodes_of(handles[tree])
        tree_shrunk = offset(shrunk, first_nodes[tree] * step)
        for cell in range(step):
            tree_shrunk[cell] = values[cell % width]
        for node in range(handles[tree].n_nodes):
            if nodes[node].test != LEAF:
                _shrink_children(
                    node,
                    as_int(nodes[node].right),
                    totals[node].n_rows,
                    width,
                    strengths,
                    n_strengths,
                    values,
                    tree_shrunk,
                )


@helper
def _shrink_children(
    node: int,
    right: int,
    n_rows: float,
    width: int,
    strengths: Floats,
    n_strengths: int,
    values: Floats,
    shrunk: Floats,
) -> None:
    step = n_strengths * width
    parent_values = offset(values, node * width)
    for index in range(n_strengths):
        factor = 1 / (1 + strengths[index] / n_rows)
        above = offset(shrunk, node * step + index * width)
        for child in (node + 1, right):
            child_values = offset(values, child * width)
            below = offset(shrunk, child * step + index * width)
            for column in range(width):
                moved = above[column] + (child_values[column] - parent_values[column]) * factor
                below[column] = select(strengths[index] == 0, child_values[column], moved)  # 0 changes no bit.


def shrink(tree: Tree, strength: float, keeps_node_values: bool = False) -> Tree:
    """The tree with shrunk leaves. Its inner nodes keep their shrunk values too if they will be shown."""
    if strength == 0:
        return tree
    n_nodes = len(tree.nodes)
    width = tree.meta.n_values
    handles = TreeSet([tree]).handles
    values, shrunk = np.empty((n_nodes, width)), np.empty((n_nodes, width))
    totals = np.empty(n_nodes, NODE_TOTALS)
    _shrink_trees(
        handles, np.zeros(1, np.int64), 0, 1, width, np.array([strength], np.float64), 1, values, totals, shrunk
    )
    nodes = np.empty(n_nodes, NODE)
    entries = np.empty(len(tree.leaf_sizes) * width if width > 1 else 0, LEAF_VALUE)
    _write_leaves(handles, shrunk, width, nodes, entries)
    return tree._replace(nodes=nodes, entries=entries, node_values=shrunk if keeps_node_values else None)


@kernel
def _write_leaves(handles: Records, values: Floats, width: int, nodes: Records, entries: Records) -> None:
    """Copy the nodes of the tree `handles[0]`, and give each leaf all its `values`."""
    handles, values, nodes, entries = as_buffers((handles, values, nodes, entries))
    n_entries = 0
    for index in range(handles[0].n_nodes):
        nodes[index] = nodes_of(handles[0])[index]
        if width == 1:
            nodes[index].threshold = select(nodes[index].test == LEAF, values[index], nodes[index].threshold)
        elif nodes[index].test == LEAF:
            nodes[index].threshold = n_entries
            for column in range(width):
                entry = entries[n_entries + column]
                entry.value = values[index * width + column]
                entry.column = column
                entry.is_last = column == width - 1
            n_entries += width
