"""Shrinkage with many classes, where a probability for every class in every leaf would dwarf the model.

A leaf's shrunk value is a sum over all the leaves of the tree: each one's values, times its weight, times a factor that
depends only on the last node that the two have in common. So the tree is cut into small pieces, and only the top of
each piece keeps dense sums: of the leaves below it, and of what all other leaves contribute there.
"""

from typing import NamedTuple

import numpy as np

from forestkit.compiled.buffers import Floats, Ints, Longs, Records, as_buffers, offset
from forestkit.compiled.jit import as_int, helper, kernel, subroutine
from forestkit.model.trees.nodes import LEAF
from forestkit.model.trees.statistics import node_parents, node_weights, sum_over_leaves
from forestkit.model.trees.tree import Tree
from forestkit.model.trees.tree_set import TreeSet, entries_of, nodes_of

MAX_DENSE_VALUES = 32  # Up to here, shrunk trees keep all values in each leaf.
_VALUES_PER_LEAF = 4  # Adding one leaf's entries takes about as long as adding this many dense values.
_INSIDE = -1  # The piece number of a node that is not the top of one.


class Pieces(NamedTuple):
    """One shrunk tree, as an `Accumulator` takes it."""

    handles: Records  # The first is the handle of the tree as it was grown.
    n_values: int
    parents: Ints  # By node.
    ends: Ints  # By node: the index just past its subtree.
    pieces: Ints  # By node: the number of the piece that it tops, or _INSIDE.
    weights: Floats  # By node: the training weight.
    factors: Floats  # By node: the factor between two leaves whose last common node it is.
    below: Floats  # (n_pieces, n_values): the weighted sum of the leaves under the piece's top.
    around: Floats  # (n_pieces, n_values): what all other leaves contribute to each leaf under the top.

    def add_leaf(self, tree: int, leaf: int, n_values: int, totals: Floats) -> None:
        _add_nodes(self, leaf, leaf + 1, self.factors[leaf], totals)
        _add_around(self, leaf, totals)


def shrink_in_pieces(tree: Tree, strength: float) -> Pieces:
    """The shrunk tree. It points into the arrays of `tree`, which the caller must keep alive."""
    n_nodes = len(tree.nodes)
    n_values = tree.meta.n_values
    handles = TreeSet([tree]).handles
    ends, pieces = np.empty((2, n_nodes), np.int32)
    n_pieces = _cut(handles, n_values // _VALUES_PER_LEAF, np.empty(n_nodes, np.int64), ends, pieces)
    below, around = np.zeros((2, n_pieces * n_values))
    parents = node_parents(tree).astype(np.int32)
    factors = np.empty(n_nodes)
    result = Pieces(handles, n_values, parents, ends, pieces, node_weights(tree), factors, below, around)
    _fill(result, 1 / (1 + strength / sum_over_leaves(tree, tree.leaf_sizes)))
    return result


@kernel
def _cut(handles: Records, dense_cost: int, costs: Longs, ends: Ints, pieces: Ints) -> int:
    """Choose the tops of the pieces, and return their number. A piece ends once it costs over two dense additions."""
    handles, costs, ends, pieces = as_buffers((handles, costs, ends, pieces))
    nodes = nodes_of(handles[0])
    n_pieces = 0
    for node in range(handles[0].n_nodes - 1, -1, -1):
        is_leaf = nodes[node].test == LEAF
        right = nodes[node].right
        costs[node] = 1 if is_leaf else costs[node + 1] + costs[right]
        ends[node] = node + 1 if is_leaf else ends[right]
        pieces[node] = _INSIDE
        if node == 0 or costs[node] > 2 * dense_cost:
            costs[node] = dense_cost
            pieces[node] = n_pieces
            n_pieces += 1
    return n_pieces


@kernel
def _fill(tree: Pieces, steps: Floats) -> None:
    """Fill `factors`, `below` and `around`. `steps` gives, by node, the kept fraction of the step to a child."""
    tree, steps = as_buffers((tree, steps))
    nodes = nodes_of(tree.handles[0])
    n_nodes = tree.handles[0].n_nodes
    for node in range(n_nodes):
        # The node's mean enters the shrunk value with the fraction kept of the step in, less that of the step out.
        coefficient = (steps[tree.parents[node]] if node else 1.0) - (0.0 if nodes[node].test == LEAF else steps[node])
        tree.factors[node] = (tree.factors[tree.parents[node]] if node else 0.0) + coefficient / tree.weights[node]
    for node in range(n_nodes - 1, -1, -1):
        if tree.pieces[node] != _INSIDE:
            sums = offset(tree.below, tree.pieces[node] * tree.n_values)
            _add_nodes(tree, node + (nodes[node].test != LEAF), as_int(tree.ends[node]), 1.0, sums)
    for node in range(1, n_nodes):
        if tree.pieces[node] != _INSIDE:
            _add_around(tree, node, offset(tree.around, tree.pieces[node] * tree.n_values))


@subroutine
def _add_nodes(tree: Pieces, node: int, stop: int, factor: float, totals: Floats) -> None:
    """Add the weighted values of the leaves among the nodes from `node` up to `stop`, which are whole subtrees."""
    nodes = nodes_of(tree.handles[0])
    while node < stop:
        if nodes[node].test == LEAF:
            entry = as_int(nodes[node].threshold)
            is_last = False
            while not is_last:
                stored = entries_of(tree.handles[0])[entry]
                totals[stored.column] += factor * tree.weights[node] * stored.value
                entry = entry + 1
                is_last = stored.is_last != 0
        elif tree.pieces[node] != _INSIDE:
            _add_dense(tree.below, as_int(tree.pieces[node]), tree.n_values, factor, totals)
            node = tree.ends[node] - 1
        node += 1


@helper
def _add_dense(sums: Floats, piece: int, n_values: int, factor: float, totals: Floats) -> None:
    piece_sums = offset(sums, piece * n_values)
    for value in range(n_values):
        totals[value] += factor * piece_sums[value]


@helper
def _add_around(tree: Pieces, node: int, totals: Floats) -> None:
    """Add what the leaves outside a node's subtree contribute to each leaf in it."""
    while node > 0:
        parent = as_int(tree.parents[node])
        sibling = as_int(tree.ends[node]) if node == parent + 1 else parent + 1
        _add_nodes(tree, sibling, as_int(tree.ends[sibling]), tree.factors[parent], totals)
        node = parent
        if tree.pieces[node] != _INSIDE:
            _add_dense(tree.around, as_int(tree.pieces[node]), tree.n_values, 1.0, totals)
            return
