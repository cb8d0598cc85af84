"""Taking each training row through the trees that did not draw it."""

from collections.abc import Iterator

import numpy as np

from forestkit.data.blocks import Matrix
from forestkit.ensemble.bagging.sampling import Bag
from forestkit.ensemble.prediction.shrunk_pieces import MAX_DENSE_VALUES
from forestkit.model.predict import OutOfBagMask, Sink, visit_leaves
from forestkit.model.tree import Tree
from forestkit.model.tree_set import TreeSet
from forestkit.threads import map_on_threads, thread_count

_NODE_VALUES_PER_BATCH = 1 << 21  # A batch's trees are expanded to a value for each node and class.


class OutOfBag:
    """Some trees, and the matrix that they were grown on."""

    def __init__(self, trees: list[Tree], bags: list[Bag], matrix: Matrix, n_jobs: int | None) -> None:
        self.trees = trees
        self.matrix = matrix
        self.n_threads = thread_count(n_jobs)
        marks = map_on_threads(lambda bag: np.packbits(bag.counts() == 0, bitorder="little"), bags, self.n_threads)
        self.mask = OutOfBagMask(np.concatenate(marks), len(marks[0]))

    def values(self, trees: list[Tree] | None = None) -> np.ndarray:
        """Rows by values, with NaN for the rows that every tree drew. `trees` may stand in for the first ones."""
        tree_set = TreeSet(trees or self.trees)
        n_rows = self.matrix.shape[0]
        totals = np.zeros((n_rows, tree_set.meta.n_values))
        n_trees = np.zeros(n_rows, np.int32)
        visit_leaves(tree_set, self.matrix, Sink(self.mask, totals.ravel(), totals.shape[1]), self.n_threads)
        for bits in self.mask.bits.reshape(len(self.trees), -1)[: len(tree_set.trees)]:
            n_trees += np.unpackbits(bits, count=n_rows, bitorder="little")
        return totals / np.where(n_trees > 0, n_trees, np.nan)[:, None]

    def leaves(self) -> Iterator[tuple[list[Tree], np.ndarray]]:
        """A few trees at a time, with their leaves as trees by rows: -1 where the row is in the bag."""
        n_rows = self.matrix.shape[0]
        first_tree = self.trees[0]
        size = max(len(first_tree.nodes) * min(first_tree.meta.n_values, MAX_DENSE_VALUES), n_rows)
        n_at_once = max(2 * self.n_threads, _NODE_VALUES_PER_BATCH // size)
        for first in range(0, len(self.trees), n_at_once):
            trees = self.trees[first : first + n_at_once]
            mask = self.mask._replace(bits=self.mask.bits[first * self.mask.bytes_per_tree :])
            leaves = np.full((len(trees), n_rows), -1, np.int64)
            visit_leaves(
                TreeSet(trees),
                self.matrix,
                Sink(mask, leaves=leaves.ravel(), row_step=1, tree_step=n_rows),
                self.n_threads,
            )
            yield trees, leaves
