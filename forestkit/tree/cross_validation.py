"""Scoring a tree's whole pruning path by cross-validation, with one tree and one pass for each fold."""

import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import KFold, StratifiedKFold, check_cv

from forestkit.compiled.buffers import Floats, Longs, as_buffers, onward
from forestkit.compiled.jit import as_int, kernel
from forestkit.data.outputs import Outputs
from forestkit.data.training import TrainingSet
from forestkit.tree.grove import Grove
from forestkit.tree.grower import Grower
from forestkit.tree.nodes import Tree
from forestkit.tree.predict import find_leaves
from forestkit.tree.prune import first_step_collapsed, pruning_path
from forestkit.tree.statistics import node_parents, node_values

Fold = tuple[np.ndarray, np.ndarray]


class PathScores(NamedTuple):
    """Losses are squared errors or Brier scores, in units of `unit` squared."""

    alphas: np.ndarray
    n_leaves: np.ndarray
    training_losses: np.ndarray
    losses: np.ndarray
    standard_errors: np.ndarray
    unit: float
    loss_name: str


def make_folds(cv: Any, X: Any, y: Any, data: TrainingSet, seed: int) -> list[Fold]:
    """Each fold's training and test rows, as indices into the training set."""
    if not isinstance(cv, int | np.integer):
        return _given_folds(check_cv(cv).split(X, y), data)
    if cv > len(data.y):
        raise ValueError(
            f"cv={cv} needs as many rows, but n_samples={len(data.y)}. Use fewer folds, or a number for ccp_alpha."
        )
    stratifies = (
        data.outputs.n_outputs == 1 and data.outputs.classes is not None and np.bincount(data.y[:, 0]).max() >= cv
    )
    splitter = (StratifiedKFold if stratifies else KFold)(int(cv), shuffle=True, random_state=seed % 2**32)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # A class may have fewer rows than folds.
        return list(splitter.split(data.y, data.y[:, 0]))


def _given_folds(folds: Iterable[Fold], data: TrainingSet) -> list[Fold]:
    places = np.full(data.n_given, -1)
    places[slice(None) if data.rows is None else data.rows] = np.arange(len(data.y))
    try:
        found = [(places[np.asarray(train)], places[np.asarray(test)]) for train, test in folds]
    except IndexError as error:
        raise ValueError(f"cv must give pairs of arrays of row indices below {data.n_given}: {error}.") from None
    kept = [(train[train >= 0], test[test >= 0]) for train, test in found]
    if not kept or not all(len(train) and len(test) for train, test in kept):
        raise ValueError("cv must give at least one split, each with training and test rows that have weight.")
    return kept


def cross_validate_path(
    tree: Tree, grower: Grower, data: TrainingSet, weights: np.ndarray, folds: list[Fold], seed: int
) -> PathScores:
    path, unit = pruning_path(tree), grower.plan.targets.unit
    # A subtree is best over a range of alphas, for which its geometric middle stands (Breiman et al., 1984).
    middles = np.append(np.sqrt(path.alphas[:-1]) * np.sqrt(path.alphas[1:]), np.inf)
    training = _path_losses(tree, path.alphas, data, slice(None), weights, unit)[0] / weights.sum()

    sums, tested = np.zeros((2, len(middles))), np.zeros(len(weights))
    for train, test in folds:
        fold_tree = grower.grow(np.bincount(train, minlength=len(weights)) * weights, seed)
        sums += _path_losses(fold_tree, middles, data, test, weights, unit)
        tested += np.bincount(test, minlength=len(weights)) * weights
    losses, squares = sums / tested.sum()
    # Weights, and rows that several folds test, make the mean as uncertain as one over this many equal rows.
    n_effective = tested.sum() ** 2 / np.square(tested).sum()
    errors = np.sqrt(np.maximum(squares - losses**2, 0) / max(n_effective - 1, 1))
    name = "squared error" if data.outputs.classes is None else "Brier score"
    return PathScores(path.alphas, path.n_leaves, np.maximum(training, 0), np.maximum(losses, 0), errors, unit, name)


def _path_losses(
    tree: Tree, alphas: np.ndarray, data: TrainingSet, rows: Any, weights: np.ndarray, unit: float
) -> np.ndarray:
    """At each alpha, the weighted sums over the rows of the loss and of its square."""
    outputs, parents, values = data.outputs, node_parents(tree), node_values(tree) / unit
    leaves = find_leaves(Grove([tree]), data.matrix[rows])[:, 0]
    by_node = np.zeros((len(parents), 2))
    norms, y = _norms_and_targets(values, data.y[rows], outputs, unit)
    _sum_losses(
        parents,
        values,
        norms,
        len(norms) > 0,
        outputs.n_values,
        leaves,
        y,
        weights[rows],
        len(y),
        outputs.n_outputs,
        by_node,
    )
    # A node is a leaf from the step at which it collapses until the step at which its parent does.
    begins = first_step_collapsed(tree, alphas)
    ends = np.append(len(alphas), begins[parents[1:]])
    ever_leaves, n_steps = np.flatnonzero(begins < ends), len(alphas) + 1
    begins, ends, by_node = begins[ever_leaves], ends[ever_leaves], by_node[ever_leaves]
    changes = [np.bincount(begins, sums, n_steps) - np.bincount(ends, sums, n_steps) for sums in by_node.T]
    return np.cumsum(changes, axis=1)[:, :-1]


def _norms_and_targets(
    values: np.ndarray, y: np.ndarray, outputs: Outputs, unit: float
) -> tuple[np.ndarray, np.ndarray]:
    """For class shares, each node's sum of squared shares and each row's columns. Otherwise no norms, and numbers."""
    if outputs.n_values == outputs.n_outputs:
        return np.empty(0), np.ascontiguousarray(y / unit)
    columns = y + np.cumsum([0, *outputs.n_classes[:-1]])
    return np.einsum("ij,ij->i", values, values), np.ascontiguousarray(columns, np.float64)


@kernel
def _sum_losses(
    parents: Longs,
    values: Floats,
    norms: Floats,
    are_shares: bool,
    n_values: int,
    leaves: Longs,
    y: Floats,
    weights: Floats,
    n_rows: int,
    n_outputs: int,
    sums: Floats,
) -> None:
    parents, values, norms, leaves, y, weights, sums = as_buffers((parents, values, norms, leaves, y, weights, sums))
    for row in range(n_rows):
        node, targets = leaves[row], onward(y, row * n_outputs)
        while True:
            predicted, loss = onward(values, node * n_values), norms[node] if are_shares else 0.0
            for output in range(n_outputs):
                loss += (
                    1 - 2 * predicted[as_int(targets[output])]
                    if are_shares
                    else (predicted[output] - targets[output]) ** 2
                )
            loss /= n_outputs
            sums[2 * node] += weights[row] * loss
            sums[2 * node + 1] += weights[row] * loss * loss
            if node == 0:
                break
            node = parents[node]
