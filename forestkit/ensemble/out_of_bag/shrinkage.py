"""Out-of-bag predictions at several strengths of shrinkage, and the choice among them."""

from collections.abc import Iterator, Sequence

import numpy as np

from forestkit.ensemble.out_of_bag.rows import OutOfBag
from forestkit.ensemble.prediction.accumulator import Accumulator
from forestkit.ensemble.prediction.shrinkage import make_shrinker
from forestkit.ensemble.prediction.shrunk_pieces import MAX_DENSE_VALUES
from forestkit.model.losses import LossTargets
from forestkit.model.tree import Tree
from forestkit.threads import map_on_threads

SHRINKAGE_GRID = 0.0, 1.0, 2.0, 5.0, 10.0, 25.0, 50.0, 150.0, 500.0
_MAX_TOTALS = 1 << 25  # Floats held at once. Beyond this, the strengths are tried in several passes.
# With many classes a sample of the rows chooses the strength: enough to hold this many values, and this many at least.
_VALUES_IN_SAMPLE = 1 << 18
_MIN_ROWS_IN_SAMPLE = 300


def shrunk_predictions(
    out_of_bag: OutOfBag, trees: list[Tree], strengths: Sequence[float], row_step: int = 1
) -> Iterator[np.ndarray]:
    """The out-of-bag values of every `row_step`-th row at each strength, from one walk through the trees."""
    shape = -(-out_of_bag.n_rows // row_step), trees[0].meta.n_values
    n_at_once = max(out_of_bag.n_threads, _MAX_TOTALS // (shape[0] * shape[1]))
    for first in range(0, len(strengths), n_at_once):
        sums = [(strength, Accumulator(*shape)) for strength in strengths[first : first + n_at_once]]
        _add_trees(out_of_bag, trees, row_step, sums)
        yield from (accumulator.finish() for _, accumulator in sums)


def _add_trees(out_of_bag: OutOfBag, trees: list[Tree], row_step: int, sums: list[tuple[float, Accumulator]]) -> None:
    def add_batch(pair: tuple[float, Accumulator]) -> None:
        strength, accumulator = pair
        for shrinker, (rows, leaves) in zip(shrinkers, reached, strict=True):
            accumulator.add(shrinker(strength), rows, leaves)

    for tree_set, reached in out_of_bag.leaves(trees, row_step):  # noqa: B007 (add_batch reads it.)
        shrinkers = map_on_threads(make_shrinker, tree_set.trees, out_of_bag.n_threads)
        map_on_threads(add_batch, sums, out_of_bag.n_threads)


def best_shrinkage(out_of_bag: OutOfBag, trees: list[Tree], targets: LossTargets) -> float:
    """The one of SHRINKAGE_GRID with the lowest out-of-bag loss."""
    n_wanted = max(_MIN_ROWS_IN_SAMPLE, _VALUES_IN_SAMPLE // targets.n_values)
    row_step = max(1, out_of_bag.n_rows // n_wanted) if targets.n_values > MAX_DENSE_VALUES else 1
    sample = targets.take(np.arange(0, out_of_bag.n_rows, row_step))
    losses = [sample.mean_loss(values) for values in shrunk_predictions(out_of_bag, trees, SHRINKAGE_GRID, row_step)]
    return SHRINKAGE_GRID[int(np.argmin(losses))]
