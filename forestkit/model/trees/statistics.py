"""Statistics of a tree's nodes that are not stored, such as their weights, values and depths."""

import numpy as np
from scipy import sparse

from forestkit.compiled.buffers import Floats, Longs, Records, as_buffers, offset, read_only
from forestkit.compiled.jit import helper, kernel
from forestkit.model.trees.nodes import LEAF
from forestkit.model.trees.tree import Tree
from forestkit.model.trees.tree_set import TreeSet, add_leaf_values, leaf_statistics_of, nodes_of, stored_node_values

NODE_TOTALS = np.dtype([("weight", "f8"), ("n_rows", "f8")])  # Sums over the leaves below a node.


def sum_over_subtrees(tree: Tree, by_node: np.ndarray) -> np.ndarray:
    """For each node, the sum of `by_node` over the node and its descendants."""
    sums = np.array(by_node, np.float64, order="C")
    _add_children(read_only(tree.nodes), len(sums), sums.reshape(-1), sums[0].size)
    return sums


@kernel
def _add_children(nodes: Records, n_nodes: int, sums: Floats, width: int) -> None:
    nodes, sums = as_buffers((nodes, sums))
    for index in range(n_nodes - 1, -1, -1):
        if nodes[index].test != LEAF:
            parent = offset(sums, index * width)
            right = offset(sums, nodes[index].right * width)
            for column in range(width):
                parent[column] += parent[width + column] + right[column]  # The left child follows its parent.


def sum_over_leaves(tree: Tree, by_leaf: np.ndarray) -> np.ndarray:
    """For each node, the sum of `by_leaf` over the leaves of its subtree."""
    by_node = np.zeros((len(tree.nodes), *by_leaf.shape[1:]))
    by_node[tree.leaves] = by_leaf
    return sum_over_subtrees(tree, by_node)


def node_weights(tree: Tree) -> np.ndarray:
    return sum_over_leaves(tree, tree.leaf_weights)


def node_sizes(tree: Tree) -> np.ndarray:
    return sum_over_leaves(tree, tree.leaf_sizes).astype(np.intp)


def count_classes(tree: Tree, leaves: np.ndarray, y: np.ndarray, n_classes: list[int]) -> sparse.csr_array:
    """The unweighted number of rows of each class in each leaf, with shape (n_leaves, classes of all outputs).

    `leaves` holds the node index of each row's leaf.
    """
    leaf_indices = (np.cumsum(tree.is_leaf) - 1)[leaves]
    columns = y + np.cumsum([0, *n_classes[:-1]])
    entries = np.ones(y.size, np.int64), (np.repeat(leaf_indices, y.shape[1]), columns.ravel())
    return sparse.csr_array(entries, (len(tree.leaf_sizes), sum(n_classes)))


def merge_leaves(by_leaf: sparse.csr_array, tree: Tree, pruned: Tree) -> sparse.csr_array:
    """Sum the rows of `by_leaf`, one for each leaf of `tree`, into one for each leaf of `pruned`.

    A pruned leaf replaces a run of consecutive leaves, which the leaves' sizes identify.
    """
    ends = np.searchsorted(np.cumsum(tree.leaf_sizes), np.cumsum(pruned.leaf_sizes)) + 1
    n_leaves = len(tree.leaf_sizes)
    return sparse.csr_array((np.ones(n_leaves, by_leaf.dtype), np.arange(n_leaves), np.append(0, ends))) @ by_leaf


def node_impurities(tree: Tree) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):  # The square of a target may be beyond the range of a float.
        return sum_over_subtrees(tree, tree.losses) / node_weights(tree) * tree.meta.loss_unit


def node_values(tree: Tree) -> np.ndarray:
    """The values of every node, with shape (n_nodes, n_values). Unless stored, they are means over the leaves."""
    values = np.empty((len(tree.nodes), tree.meta.n_values))
    _write_node_values(TreeSet([tree]).handles, tree.meta.n_values, values, np.empty(len(tree.nodes), NODE_TOTALS))
    return values


@kernel
def _write_node_values(handles: Records, width: int, values: Floats, totals: Records) -> None:
    handles, values, totals = as_buffers((handles, values, totals))
    summarize_nodes(handles[0], width, values, totals)


@helper
def summarize_nodes(handle: Records, width: int, values: Floats, totals: Records) -> None:
    """Write each node's `width` values, and its NODE_TOTALS record."""
    nodes = nodes_of(handle)
    leaf_weights, leaf_sizes = leaf_statistics_of(handle)
    leaf = handle.n_nodes // 2  # The last leaf's index among the leaves.
    for index in range(handle.n_nodes - 1, -1, -1):
        current = offset(values, index * width)
        total = totals[index]
        if nodes[index].test == LEAF:
            for column in range(width):
                current[column] = 0.0
            add_leaf_values(current, width, handle, index)
            total.weight = leaf_weights[leaf]
            total.n_rows = leaf_sizes[leaf]
            leaf -= 1
            continue
        left = totals[index + 1]
        right = totals[nodes[index].right]
        right_values = offset(values, nodes[index].right * width)
        total.weight = left.weight + right.weight
        total.n_rows = left.n_rows + right.n_rows
        for column in range(width):
            current[column] = (
                current[width + column] * left.weight + right_values[column] * right.weight
            ) / total.weight
    for cell in range(handle.n_node_values):
        values[cell] = stored_node_values(handle)[cell]


def node_parents(tree: Tree) -> np.ndarray:
    """Each node's parent. The root is its own parent."""
    parents = np.zeros(len(tree.nodes), np.int64)
    splits = np.flatnonzero(~tree.is_leaf)
    parents[splits + 1] = parents[tree.nodes["right"][splits]] = splits
    return parents


def node_depths(tree: Tree) -> np.ndarray:
    depths = np.zeros(len(tree.nodes), np.int64)
    _count_ancestors(node_parents(tree), len(depths), depths)
    return depths


@kernel
def _count_ancestors(parents: Longs, n_nodes: int, depths: Longs) -> None:
    parents, depths = as_buffers((parents, depths))
    for index in range(1, n_nodes):
        depths[index] = depths[parents[index]] + 1


def feature_gains(tree: Tree) -> np.ndarray:
    """The sum of the gains of each feature's splits, in stored units."""
    return np.bincount(tree.features + 1, tree.losses, tree.meta.n_features + 1)[1:]


def impurity_importances(trees: list[Tree]) -> np.ndarray:
    """Each feature's fraction of the loss that a tree removes, averaged over the trees that remove any."""
    fractions = np.zeros(trees[0].meta.n_features)
    for tree in trees:
        gains = feature_gains(tree)
        fractions += gains / (gains.sum() or 1)
    return fractions / (fractions.sum() or 1)
