"""Minimal cost-complexity pruning (Breiman et al., 1984), in O(nodes log nodes).

At a price of alpha for each leaf, a split is kept if it belongs to a connected block of splits, with kept ancestors,
whose mean gain is above alpha. From the bottom up, each split starts a block and absorbs the best block below it for as
long as that raises its mean. The blocks that remain below a node wait in a skew heap, and those of siblings are merged.
"""

from typing import NamedTuple

import numpy as np

from forestkit.compiled.buffers import Floats, Records, as_buffers, read_only
from forestkit.compiled.jit import as_int, helper, kernel
from forestkit.model.trees.collapse import collapse
from forestkit.model.trees.nodes import LEAF
from forestkit.model.trees.tree import Tree

_SAME_ALPHA = 1 + 1e-10  # Alphas within this ratio differ by rounding only.
# Beyond these bounds on `TreeMeta.loss_unit`, impurities would underflow or overflow.
_MIN_LOSS_UNIT = 1e-280
_MAX_LOSS_UNIT = 1e300

# A block of splits, stored at the index of its top node. `first` and `second` are its children in the skew heap.
_BLOCK = np.dtype([("mean_gain", "f8"), ("first", "i4"), ("second", "i4"), ("n_splits", "i4")], align=True)
_EMPTY = -1  # The heap of no blocks.


class PruningPath(NamedTuple):
    """The subtrees that pruning can give, from the whole tree to its root."""

    alphas: np.ndarray  # The lowest alpha that gives each subtree.
    n_leaves: np.ndarray
    impurities: np.ndarray  # The weighted mean impurity of each subtree's leaves.


def _loss_to_impurity(tree: Tree) -> float:
    """The factor from a stored loss to the units of `ccp_alpha`: impurity times the fraction of the total weight."""
    if not _MIN_LOSS_UNIT < tree.meta.loss_unit < _MAX_LOSS_UNIT:
        raise ValueError("The impurities of this y are beyond the range of a float, so it cannot be pruned. Rescale y.")
    return tree.meta.loss_unit / float(tree.leaf_weights.sum())


def collapse_alphas(tree: Tree) -> np.ndarray:
    """For each split, the alpha from which it is a leaf or is gone. The entries of leaves mean nothing."""
    alphas = np.empty(len(tree.nodes))
    _find_alphas(read_only(tree.nodes), read_only(tree.losses), len(alphas), np.empty(len(alphas), _BLOCK), alphas)
    return alphas * _loss_to_impurity(tree)


@kernel
def _find_alphas(nodes: Records, gains: Floats, n_nodes: int, blocks: Records, alphas: Floats) -> None:
    nodes, gains, blocks, alphas = as_buffers((nodes, gains, blocks, alphas))
    for index in range(n_nodes - 1, -1, -1):
        if nodes[index].test == LEAF:
            continue
        left, right = index + 1, as_int(nodes[index].right)
        below = _merge(
            blocks, _EMPTY if nodes[left].test == LEAF else left, _EMPTY if nodes[right].test == LEAF else right
        )
        gain = gains[index]
        n_splits = 1
        while below != _EMPTY and blocks[below].mean_gain * n_splits >= gain:
            best = blocks[below]
            gain += best.mean_gain * best.n_splits
            n_splits += best.n_splits
            below = _merge(blocks, as_int(best.first), as_int(best.second))
        # The new block is better than all that remain, so it heads their heap.
        block = blocks[index]
        block.mean_gain = gain / n_splits
        block.n_splits = n_splits
        block.first = below
        block.second = _EMPTY

    # A split goes when its own block or an ancestor's does, so each node hands its alpha down as a cap.
    alphas[0] = np.inf
    for index in range(n_nodes):
        if nodes[index].test == LEAF:
            alphas[index] = 1.0
        else:
            alphas[index] = alphas[index + 1] = alphas[nodes[index].right] = min(alphas[index], blocks[index].mean_gain)


@helper
def _merge(blocks: Records, one: int, other: int) -> int:
    """Merge two skew heaps of blocks, and return the head: the block with the highest mean gain."""
    head = _EMPTY
    last = _EMPTY
    while one != _EMPTY or other != _EMPTY:
        if one == _EMPTY or (other != _EMPTY and blocks[other].mean_gain > blocks[one].mean_gain):
            one, other = other, one
        if last == _EMPTY:
            head = one
        else:
            blocks[last].first = one
        if other == _EMPTY:
            break
        last = one
        one = as_int(blocks[one].second)
        blocks[last].second = blocks[last].first
    return head


def pruning_path(tree: Tree) -> PruningPath:
    is_split = ~tree.is_leaf
    alphas = collapse_alphas(tree)[is_split]
    order = np.argsort(alphas)
    alphas = alphas[order]
    lost_gains = np.cumsum(tree.losses[is_split][order])
    # A step of the path ends at the last of each run of equal alphas.
    steps = np.flatnonzero((np.append(alphas[1:], np.inf) > alphas * _SAME_ALPHA) & (alphas > 0))
    losses = tree.losses[~is_split].sum() + np.append(0.0, lost_gains[steps])
    n_leaves = len(tree.leaf_weights) - np.append(0, steps + 1)
    return PruningPath(np.append(0.0, alphas[steps]), n_leaves, losses * _loss_to_impurity(tree))


def first_step_collapsed(tree: Tree, alphas: np.ndarray) -> np.ndarray:
    """For each node, the index of the first of the ascending `alphas` at which the node is a leaf or is gone.

    Alpha 0 prunes nothing.
    """
    steps = np.zeros(len(tree.nodes), np.intp)
    splits = np.flatnonzero(~tree.is_leaf)
    split_alphas = collapse_alphas(tree)[splits]
    order = split_alphas.argsort()  # Searching in order is several times faster.
    steps[splits[order]] = np.searchsorted(np.where(alphas > 0, alphas * _SAME_ALPHA, -np.inf), split_alphas[order])
    return steps


def prune_at(tree: Tree, alpha: float) -> Tree:
    return collapse(tree, collapse_alphas(tree) <= alpha * _SAME_ALPHA) if alpha > 0 else tree
