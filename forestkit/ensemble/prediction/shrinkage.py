"""Hierarchical shrinkage (Agarwal et al., 2022): each step from parent to child is divided by 1 + strength / rows."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from forestkit.compiled.buffers import Floats, Longs, as_buffers, offset, read_only
from forestkit.compiled.jit import kernel
from forestkit.compiled.vectors import LANES, load, store
from forestkit.ensemble.out_of_bag.rows import OutOfBag
from forestkit.ensemble.prediction.shrunk_pieces import MAX_DENSE_VALUES, add_shrunk_values, shrink_in_pieces
from forestkit.model.losses import LossTargets
from forestkit.model.statistics import node_parents, node_values, sum_over_leaves
from forestkit.model.tree import Tree
from forestkit.threads import map_on_threads

STRENGTHS = 0.0, 1.0, 2.0, 5.0, 10.0, 25.0, 50.0, 150.0, 500.0

_MAX_TOTALS = 1 << 25  # Held at once. Beyond this, the strengths are tried in several passes.
_MIN_ROWS_TO_CHOOSE = 300
_VALUES_TO_CHOOSE = 1 << 18


class _Steps(NamedTuple):
    values: Floats
    sizes: Floats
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
        own = node * width
        above = parent * width
        for column in range(width):
            step = steps.values[own + column] - steps.values[above + column]
            shrunk[own + column] = shrunk[above + column] + step * factor


def shrink(tree: Tree, strength: float, keeps_node_values: bool = False) -> Tree:
    if strength == 0:
        return tree
    values = _shrunk_values(_steps_of(tree), strength)
    shrunk = tree.with_leaf_values(sparse.csr_array(values[tree.leaves]))
    return shrunk._replace(node_values=values if keeps_node_values else None)


def shrunk_predictions(out_of_bag: OutOfBag, strengths: Sequence[float], step: int = 1) -> Iterator[np.ndarray]:
    """The out-of-bag values of every `step`-th row at each strength, from one walk through the trees."""
    shape = -(-out_of_bag.matrix.shape[0] // step), out_of_bag.trees[0].meta.n_values
    n_at_once = max(out_of_bag.n_threads, _MAX_TOTALS // (shape[0] * shape[1]))
    for first in range(0, len(strengths), n_at_once):
        yield from _predict_at(out_of_bag, strengths[first : first + n_at_once], shape, step)


def _predict_at(
    out_of_bag: OutOfBag, strengths: Sequence[float], shape: tuple[int, int], step: int
) -> list[np.ndarray]:
    totals = [np.zeros(shape) for _ in strengths]
    n_trees = np.zeros(shape[0])
    is_dense = shape[1] <= MAX_DENSE_VALUES

    def prepare(pair: tuple[Tree, np.ndarray]) -> tuple[Any, np.ndarray, np.ndarray]:
        tree, leaves = pair
        rows = np.flatnonzero(leaves >= 0)
        return _steps_of(tree) if is_dense else tree, rows, leaves[rows]

    def add_batch(index: int) -> None:
        for tree, rows, leaves in batch:
            if is_dense:
                _add_rows(totals[index], _shrunk_values(tree, strengths[index]), shape[1], rows, leaves, len(rows))
            else:
                add_shrunk_values(shrink_in_pieces(tree, strengths[index]), rows, leaves, len(rows), totals[index])

    for trees, by_tree in out_of_bag.leaves():
        batch = map_on_threads(prepare, list(zip(trees, by_tree[:, ::step], strict=True)), out_of_bag.n_threads)
        map_on_threads(add_batch, range(len(strengths)), out_of_bag.n_threads)
        n_trees += (by_tree[:, ::step] >= 0).sum(axis=0)
    for total in totals:
        total /= np.where(n_trees > 0, n_trees, np.nan)[:, None]
    return totals


@kernel
def _add_rows(totals: Floats, values: Floats, width: int, rows: Longs, leaves: Longs, n: int) -> None:
    totals, values, rows, leaves = as_buffers((totals, values, rows, leaves))
    for i in range(n):
        total = offset(totals, rows[i] * width)
        value = offset(values, leaves[i] * width)
        column = 0
        while column + LANES <= width:  # LLVM's own vector loop is too wide for a few dozen classes.
            store(total, column, load(total, column) + load(value, column))
            column += LANES
        for rest in range(width & (LANES - 1)):
            total[column + rest] += value[column + rest]


def best_strength(out_of_bag: OutOfBag, loss_targets: LossTargets) -> float:
    """With many classes, a sample of the rows decides."""
    n_wanted = max(_MIN_ROWS_TO_CHOOSE, _VALUES_TO_CHOOSE // loss_targets.n_values)
    step = max(1, len(loss_targets.weights) // n_wanted) if loss_targets.n_values > MAX_DENSE_VALUES else 1
    sample = loss_targets.take(np.arange(0, len(loss_targets.weights), step))
    return STRENGTHS[int(np.argmin([*map(sample.mean_loss, shrunk_predictions(out_of_bag, STRENGTHS, step))]))]
