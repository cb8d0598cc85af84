"""Out-of-bag predictions at several strengths of shrinkage, and the choice among them."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from forestkit.ensemble.out_of_bag.rows import OutOfBag
from forestkit.ensemble.prediction.accumulator import Accumulator
from forestkit.ensemble.prediction.shrinkage import shrunk_values
from forestkit.ensemble.prediction.shrunk_pieces import MAX_DENSE_VALUES, shrink_in_pieces
from forestkit.model.losses import LossTargets
from forestkit.model.trees.tree import Tree
from forestkit.model.trees.tree_set import TreeSet
from forestkit.threads import map_on_threads, threads_worth

SHRINKAGE_GRID = 0.0, 1.0, 2.0, 5.0, 10.0, 25.0, 50.0, 150.0, 500.0
_VALUES_IN_CACHE = 1 << 17  # A thread shrinks about so many values and then adds them, while they are in its cache.
_MAX_TOTALS = 1 << 25  # Floats held at once. Beyond this, the strengths are tried in several passes.
# With many classes a sample of the rows chooses the strength: enough to hold this many values, and this many at least.
_VALUES_IN_SAMPLE = 1 << 18
_MIN_ROWS_IN_SAMPLE = 300


def shrunk_predictions(
    out_of_bag: OutOfBag, trees: list[Tree], strengths: Sequence[float], row_step: int = 1
) -> Iterator[np.ndarray]:
    """The out-of-bag values of every `row_step`-th row at each strength, from one walk through the trees."""
    n_rows = -(-out_of_bag.n_rows // row_step)
    n_at_once = max(1, _MAX_TOTALS // (n_rows * trees[0].meta.n_values))
    for first in range(0, len(strengths), n_at_once):
        yield from _predict_at(out_of_bag, trees, strengths[first : first + n_at_once], n_rows, row_step)


def _predict_at(
    out_of_bag: OutOfBag, trees: list[Tree], strengths: Sequence[float], n_rows: int, row_step: int
) -> list[np.ndarray]:
    n_values = trees[0].meta.n_values
    n_threads = out_of_bag.n_threads
    # With few values, one accumulator takes several strengths side by side, so that a leaf is fetched once for them.
    group_size = max(1, MAX_DENSE_VALUES // n_values)
    groups = [strengths[first : first + group_size] for first in range(0, len(strengths), group_size)]
    sums = [Accumulator.zeros(n_rows, len(group) * n_values) for group in groups]
    threads_per_group = -(-n_threads // len(groups))

    def add_dense(tree_set: TreeSet, leaves: np.ndarray, index: int) -> None:
        step = threads_per_group * max(1, _VALUES_IN_CACHE // (len(trees[0].nodes) * sums[index].n_values))
        for first in range(0, len(leaves), step):
            part = slice(first, first + step)
            shrunk = shrunk_values(tree_set.handles[part], n_values, groups[index], threads_per_group)
            sums[index].add(shrunk, leaves[part], threads_per_group)

    def add_in_pieces(tree_set: TreeSet, leaves: np.ndarray, index: int) -> None:
        for tree, tree_leaves in zip(tree_set.trees, leaves, strict=True):
            sums[index].add(shrink_in_pieces(tree, groups[index][0]), tree_leaves[None], threads_per_group)

    add = add_dense if n_values <= MAX_DENSE_VALUES else add_in_pieces
    for tree_set, leaves in out_of_bag.leaves(trees):
        sampled = np.ascontiguousarray(leaves[:, ::row_step])
        map_on_threads(partial(add, tree_set, sampled), range(len(groups)), threads_worth(n_threads, sampled.size))
    return [
        values for group, total in zip(groups, sums, strict=True) for values in np.hsplit(total.finish(), len(group))
    ]


def best_shrinkage(out_of_bag: OutOfBag, trees: list[Tree], targets: LossTargets) -> float:
    """The one of SHRINKAGE_GRID with the lowest out-of-bag loss."""
    n_wanted = max(_MIN_ROWS_IN_SAMPLE, _VALUES_IN_SAMPLE // targets.n_values)
    row_step = max(1, out_of_bag.n_rows // n_wanted) if targets.n_values > MAX_DENSE_VALUES else 1
    sample = targets.take(np.arange(0, out_of_bag.n_rows, row_step))
    losses = [sample.mean_loss(values) for values in shrunk_predictions(out_of_bag, trees, SHRINKAGE_GRID, row_step)]
    return SHRINKAGE_GRID[int(np.argmin(losses))]
