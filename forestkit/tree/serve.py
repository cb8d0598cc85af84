"""One row at a time, where the calls in Python cost more than the walk unless they are very few."""

import numpy as np

from forestkit.compiled.buffers import Floats, Ints, Records, as_buffers, onward, viewed_as
from forestkit.compiled.jit import Specialized, as_int, unrolled_kernel
from forestkit.data.blocks import InfiniteValue
from forestkit.tree.grove import Grove, add_leaf_values
from forestkit.tree.walk import AnyRoute, Block, RowRoute, Walkers, descend


def mean_values_of_row(grove: Grove, row: np.ndarray) -> np.ndarray:
    """The same as `mean_values` on a dense matrix of this one row."""
    n_features, n_values, _, _ = grove.layout
    n_trees = len(grove.handles)
    room, means = np.empty(1 + n_features + 2 * n_trees), np.zeros((1, n_values))
    room[1 : 1 + n_features] = row
    if _walk_row(grove.handles, n_trees, grove.most_orderings, room, n_features, means, n_values):
        raise InfiniteValue
    return means


@Specialized
@unrolled_kernel
def _walk_row(
    handles: Records, n_trees: int, n_orderings: int, room: Floats, n_features: int, means: Floats, n_values: int
) -> bool:
    """Returns whether it met an infinity."""
    handles, room, means = as_buffers((handles, room, means))
    room[0], block = np.nan, Block(room, 1, n_features, n_features)
    for feature in range(n_features):
        if abs(room[1 + feature]) == np.inf:
            return True
    spare: Ints = viewed_as(onward(room, 1 + n_features), np.int32)
    walkers = Walkers(spare, onward(spare, n_trees), onward(spare, 2 * n_trees))
    for tree in range(n_trees):
        walkers.ids[tree], walkers.places[tree] = tree, 0
    if n_orderings > 0:
        descend(AnyRoute(handles, 0), block, walkers, n_trees)
    else:
        descend(RowRoute(handles), block, walkers, n_trees)
    for tree in range(n_trees):
        add_leaf_values(means, n_values, handles[tree], as_int(walkers.leaves[tree]))
    for value in range(n_values):
        means[value] /= n_trees
    return False
