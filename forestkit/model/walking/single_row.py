"""Predicting a single row. Python's overhead outweighs the walk here, so this path makes as few calls as it can."""

import numpy as np

from forestkit.compiled.buffers import Floats, Ints, Records, as_buffers, offset, viewed_as
from forestkit.compiled.jit import Specialized, as_int, unrolled_kernel
from forestkit.data.matrix.blocks import InfiniteValue
from forestkit.model.trees.tree_set import TreeSet, add_leaf_values
from forestkit.model.walking.walk import AnyRoute, Block, RowRoute, Walkers, descend


def mean_values_of_row(tree_set: TreeSet, row: np.ndarray) -> np.ndarray:
    """`predict.mean_values` for a dense matrix of one row."""
    n_features, n_values, _, _ = tree_set.meta
    n_trees = len(tree_set.handles)
    # One allocation holds the leaves' NaN, the row, and the three int32 arrays of `Walkers`.
    workspace = np.empty(1 + n_features + 2 * n_trees)
    means = np.zeros((1, n_values))
    workspace[1 : 1 + n_features] = row
    if _walk_row(tree_set.handles, n_trees, tree_set.max_category_orders, workspace, n_features, means, n_values):
        raise InfiniteValue
    return means


@Specialized
@unrolled_kernel
def _walk_row(
    handles: Records,
    n_trees: int,
    n_category_orders: int,
    workspace: Floats,
    n_features: int,
    means: Floats,
    n_values: int,
) -> bool:
    """Write the mean of the trees' leaf values to `means`. Returns True, early, if the row holds an infinity."""
    handles, workspace, means = as_buffers((handles, workspace, means))
    workspace[0] = np.nan
    block = Block(workspace, 1, n_features, n_features)
    for feature in range(n_features):
        if abs(workspace[1 + feature]) == np.inf:
            return True
    indices: Ints = viewed_as(offset(workspace, 1 + n_features), np.int32)
    walkers = Walkers(indices, offset(indices, n_trees), offset(indices, 2 * n_trees))
    for tree in range(n_trees):
        walkers.ids[tree] = tree
        walkers.node_ids[tree] = 0
    if n_category_orders > 0:
        descend(AnyRoute(handles, 0), block, walkers, n_trees)
    else:
        descend(RowRoute(handles), block, walkers, n_trees)
    for tree in range(n_trees):
        add_leaf_values(means, n_values, handles[tree], as_int(walkers.leaves[tree]))
    for value in range(n_values):
        means[value] /= n_trees
    return False
