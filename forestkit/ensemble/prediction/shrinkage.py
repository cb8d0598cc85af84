"""Hierarchical shrinkage (Agarwal et al., 2022): each step from parent to child is divided by 1 + strength / rows."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from forestkit.compiled.buffers import Floats, Longs, as_buffers, read_only
from forestkit.compiled.jit import kernel
from forestkit.ensemble.prediction.accumulator import DenseValues
from forestkit.ensemble.prediction.shrunk_pieces import MAX_DENSE_VALUES, Pieces, shrink_in_pieces
from forestkit.model.statistics import node_parents, node_values, sum_over_leaves
from forestkit.model.tree import Tree


class _Steps(NamedTuple):
    """What shrinking needs to know of a tree, by node."""

    values: Floats  # (n_nodes, n_values)
    sizes: Floats  # The number of training rows, each counted once however often it was drawn.
    parents: Longs
    n_nodes: int
    n_values: int


def _steps_of(tree: Tree) -> _Steps:
    values = node_values(tree)
    return _Steps(read_only(values), sum_over_leaves(tree, tree.leaf_sizes), node_parents(tree), *values.shape)


def _shrunk_values(steps: _Steps, strength: float) -> np.ndarray:
    if strength == 0:
        return steps.values
    shrunk = np.empty(steps.values.shape)
    _shrink(steps, float(strength), shrunk)
    return read_only(shrunk)


@kernel
def _shrink(steps: _Steps, strength: float, shrunk: Floats) -> None:
    steps, shrunk = as_buffers((steps, shrunk))
    width = steps.n_values
    for column in range(width):
        shrunk[column] = steps.values[column]
    for node in range(1, steps.n_nodes):
        parent = steps.parents[node]
        factor = 1 / (1 + strength / steps.sizes[parent])
        here = node * width
        above = parent * width
        for column in range(width):
            step = steps.values[here + column] - steps.values[above + column]
            shrunk[here + column] = shrunk[above + column] + step * factor


def shrink(tree: Tree, strength: float, keeps_node_values: bool = False) -> Tree:
    """The tree with shrunk leaves. Its inner nodes keep their shrunk values too if they will be shown."""
    if strength == 0:
        return tree
    values = _shrunk_values(_steps_of(tree), strength)
    shrunk = tree.with_leaf_values(sparse.csr_array(values[tree.leaves]))
    return shrunk._replace(node_values=values if keeps_node_values else None)


def make_shrinker(tree: Tree) -> Callable[[float], DenseValues | Pieces]:
    """A function from a strength to the tree's shrunk values, for an `Accumulator`. The strengths share some work."""
    if tree.meta.n_values > MAX_DENSE_VALUES:
        return partial(shrink_in_pieces, tree)
    steps = _steps_of(tree)
    return lambda strength: DenseValues(_shrunk_values(steps, strength))
