"""Scoring a tree's whole pruning path by cross-validation, with one tree and one pass for each fold."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np

from forestkit.compiled.buffers import Floats, Longs, as_buffers, offset
from forestkit.compiled.jit import kernel
from forestkit.data.matrix.blocks import Matrix
from forestkit.data.targets.folds import Fold, make_folds
from forestkit.data.targets.reading import read_groups
from forestkit.data.training import TrainingSet
from forestkit.inspection.results.pruning_table import PruningTable
from forestkit.model.losses import LossTargets, loss_name, make_loss_targets, mean_and_error, row_loss
from forestkit.model.trees.prune import first_step_collapsed, pruning_path
from forestkit.model.trees.statistics import node_parents, node_values
from forestkit.model.trees.tree import Tree
from forestkit.model.trees.tree_set import TreeSet
from forestkit.model.walking.predict import find_leaves
from forestkit.threads import map_on_threads, threads_worth
from forestkit.tree.growing.grower import grow_on_threads
from forestkit.tree.growing.plan import Plan

_NODES_PER_THREAD = 2000  # In a smaller tree, scoring the path is mostly calls from Python.
_TIE = 1e-12  # Losses that differ by less than this fraction of the largest are equal but for rounding.


def pruning_folds(cv: Any, X: Any, y: Any, groups: Any, data: TrainingSet, seed: int) -> list[Fold]:
    """The folds that `cv` asks for, as indices into the training set."""
    has_weight = np.zeros(data.n_table_rows, bool)
    has_weight[data.table_rows] = True
    labels = data.y[:, 0] if data.outputs.n_outputs == 1 and data.outputs.classes is not None else None
    groups = read_groups(groups, data.n_table_rows)
    return make_folds(
        cv, X, y, seed=seed, has_weight=has_weight, labels=labels, groups=groups, duplicate_ids=data.duplicate_ids
    )


def _wave_size(n_threads: int) -> int:
    """The trees that are held at once.

    With five folds, all six trees are one wave, which two or three threads divide.
    """
    return max(6, 2 * n_threads)


def grow_with_folds(plan: Plan, weights: np.ndarray, folds: list[Fold], seed: int, n_threads: int) -> Iterator[Tree]:
    """The tree on all the rows, and then the tree on each fold's training rows."""

    def sample_of(first: int, index: int) -> tuple[np.ndarray, int]:
        if first + index == 0:
            return weights, seed
        # The test rows get weight 0. The ranks, the pooling of levels and the row limits are those of all the rows.
        train, _ = folds[first + index - 1]
        return np.bincount(train, minlength=len(weights)) * weights, seed

    n_trees = 1 + len(folds)
    size = _wave_size(n_threads)
    for first in range(0, n_trees, size):
        yield from grow_on_threads(plan, min(size, n_trees - first), partial(sample_of, first), n_threads)


def cross_validate_path(
    rule: str, tree: Tree, fold_trees: Iterator[Tree], folds: list[Fold], data: TrainingSet, n_threads: int
) -> PruningTable:
    """The loss of each subtree on the tree's pruning path, and the subtree that the rule 'cv' or 'cv_1se' chooses."""
    path = pruning_path(tree)
    weights = data.row_weights
    targets = make_loss_targets(data.y, weights, data.outputs).tamed()
    # A subtree is best over a range of alphas, for which its geometric middle stands (Breiman et al., 1984).
    middles = np.append(np.sqrt(path.alphas[:-1]) * np.sqrt(path.alphas[1:]), np.inf)

    def losses_of(job: tuple[Tree, np.ndarray, Any]) -> np.ndarray:
        tree, alphas, rows = job
        return _path_losses(tree, alphas, data.matrix[rows], targets.take(rows))

    def all_losses() -> Iterator[np.ndarray]:
        tests = ((fold_tree, middles, test) for fold_tree, (_, test) in zip(fold_trees, folds, strict=True))
        jobs = chain([(tree, path.alphas, slice(None))], tests)
        while wave := list(islice(jobs, _wave_size(n_threads))):
            yield from map_on_threads(losses_of, wave, threads_worth(n_threads, len(tree.nodes), _NODES_PER_THREAD))

    results = all_losses()
    train_losses = next(results)[0] / weights.sum()
    sums = sum(results, np.zeros((2, len(middles))))
    tested_weights = np.bincount(np.concatenate([test for _, test in folds]), minlength=len(weights)) * weights
    # A group, or the copies of a row, count as one heavier row, since they add little certainty.
    distinct_weights = tested_weights if data.units is None else np.bincount(data.units, tested_weights)
    losses, errors = mean_and_error(sums, tested_weights.sum(), np.square(distinct_weights).sum())
    losses = np.maximum(losses, 0)

    def smallest_tree_within(limit: float) -> int:
        return int(np.flatnonzero(losses <= limit + _TIE * losses.max())[-1])

    best = smallest_tree_within(losses.min())
    return PruningTable(
        alpha=path.alphas,
        n_leaves=path.n_leaves,
        train_loss=targets.in_users_units(np.maximum(train_losses, 0)),
        cv_loss=targets.in_users_units(losses),
        standard_error=targets.in_users_units(errors),
        loss_name=("" if data.outputs.costs is None else "cost-weighted ") + loss_name(data.outputs),
        best=best,
        chosen=best if rule == "cv" else smallest_tree_within(losses[best] + errors[best]),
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
    """Add each row's weighted loss, and its weighted square, to every node on its path as if that were the leaf."""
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
