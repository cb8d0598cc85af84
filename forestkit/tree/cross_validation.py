"""Scoring a tree's whole pruning path by cross-validation, with one tree and one pass for each fold."""

from typing import Any, NamedTuple

import numpy as np

from forestkit.compiled.buffers import Floats, Longs, as_buffers, offset
from forestkit.compiled.jit import kernel
from forestkit.data.blocks import Matrix
from forestkit.data.folds import Fold, make_folds
from forestkit.data.training import TrainingSet
from forestkit.model.losses import LossTargets, loss_name, make_loss_targets, mean_and_error, row_loss
from forestkit.model.predict import find_leaves
from forestkit.model.prune import first_step_collapsed, pruning_path
from forestkit.model.statistics import node_parents, node_values
from forestkit.model.tree import Tree
from forestkit.model.tree_set import TreeSet
from forestkit.tree.growing.grower import Grower


class PathScores(NamedTuple):
    """Losses are squared errors or Brier scores, in units of `unit` squared."""

    alphas: np.ndarray
    n_leaves: np.ndarray
    training_losses: np.ndarray
    losses: np.ndarray
    standard_errors: np.ndarray
    unit: float
    loss_name: str


def pruning_folds(cv: Any, X: Any, y: Any, data: TrainingSet, seed: int) -> list[Fold]:
    """The folds that `cv` asks for, as indices into the training set."""
    has_weight = np.zeros(data.n_given, bool)
    has_weight[slice(None) if data.rows is None else data.rows] = True
    labels = data.y[:, 0] if data.outputs.n_outputs == 1 and data.outputs.classes is not None else None
    return make_folds(cv, X, y, seed=seed, has_weight=has_weight, labels=labels, copies=data.copies)


def cross_validate_path(
    tree: Tree, grower: Grower, data: TrainingSet, weights: np.ndarray, folds: list[Fold], seed: int
) -> PathScores:
    path = pruning_path(tree)
    loss_targets = make_loss_targets(data.y, weights, data.outputs)
    # A subtree is best over a range of alphas, for which its geometric middle stands (Breiman et al., 1984).
    middles = np.append(np.sqrt(path.alphas[:-1]) * np.sqrt(path.alphas[1:]), np.inf)
    training = _path_losses(tree, path.alphas, data.matrix, loss_targets)[0] / weights.sum()

    sums = np.zeros((2, len(middles)))
    tested = np.zeros(len(weights))
    for train, test in folds:
        fold_tree = grower.grow(np.bincount(train, minlength=len(weights)) * weights, seed)
        sums += _path_losses(fold_tree, middles, data.matrix[test], loss_targets.take(test))
        tested += np.bincount(test, minlength=len(weights)) * weights
    by_unit = tested if data.copies is None else np.bincount(data.copies, tested)  # Copies add no certainty.
    losses, errors = mean_and_error(sums, tested.sum(), np.square(by_unit).sum())
    return PathScores(
        path.alphas,
        path.n_leaves,
        np.maximum(training, 0),
        np.maximum(losses, 0),
        errors,
        loss_targets.unit,
        loss_name(data.outputs),
    )


def _path_losses(tree: Tree, alphas: np.ndarray, matrix: Matrix, loss_targets: LossTargets) -> np.ndarray:
    """At each alpha, the weighted sums over the rows of the loss and of its square."""
    parents = node_parents(tree)
    leaves = find_leaves(TreeSet([tree]), matrix)
    by_node = np.zeros((len(parents), 2))
    _sum_losses(parents, node_values(tree), leaves, len(leaves), loss_targets, by_node)
    # A node is a leaf from the step at which it collapses until the step at which its parent does.
    begins = first_step_collapsed(tree, alphas)
    ends = np.append(len(alphas), begins[parents[1:]])
    ever_leaves = np.flatnonzero(begins < ends)
    n_steps = len(alphas) + 1
    begins = begins[ever_leaves]
    ends = ends[ever_leaves]
    by_node = by_node[ever_leaves]
    changes = [np.bincount(begins, sums, n_steps) - np.bincount(ends, sums, n_steps) for sums in by_node.T]
    return np.cumsum(changes, axis=1)[:, :-1]


@kernel
def _sum_losses(
    parents: Longs, values: Floats, leaves: Longs, n_rows: int, loss_targets: LossTargets, sums: Floats
) -> None:
    parents, values, leaves, loss_targets, sums = as_buffers((parents, values, leaves, loss_targets, sums))
    for row in range(n_rows):
        node = leaves[row]
        while True:
            loss = row_loss(loss_targets, row, offset(values, node * loss_targets.n_values), 1.0)
            sums[2 * node] += loss_targets.weights[row] * loss
            sums[2 * node + 1] += loss_targets.weights[row] * loss * loss
            if node == 0:
                break
            node = parents[node]
