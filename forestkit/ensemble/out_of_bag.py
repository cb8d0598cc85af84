"""Taking each training row through the trees that did not draw it."""

from collections.abc import Iterator

import numpy as np

from forestkit.data.blocks import Matrix
from forestkit.ensemble.sampling import Bag
from forestkit.ensemble.shrunk_pieces import MOST_DENSE_VALUES
from forestkit.threads import map_on_threads, thread_count
from forestkit.tree.grove import Grove
from forestkit.tree.nodes import Tree
from forestkit.tree.predict import Membership, Sink, visit_leaves

_NODE_VALUES_PER_BATCH = 1 << 21  # A batch's trees are expanded to a value for each node and class.


class OutOfBag:
    """Some trees, and the matrix that they were grown on."""

    def __init__(self, trees: list[Tree], bags: list[Bag], matrix: Matrix, n_jobs: int | None) -> None:
        self.trees, self.matrix, self.n_threads = trees, matrix, thread_count(n_jobs)
        marks = map_on_threads(lambda bag: np.packbits(bag.counts() == 0, bitorder="little"), bags, self.n_threads)
        self.membership = Membership(np.concatenate(marks), len(marks[0]))

    def values(self, trees: list[Tree] | None = None) -> np.ndarray:
        """Rows by values, with NaN for the rows that every tree drew. `trees` may stand in for the first ones."""
        grove, n_rows = Grove(trees or self.trees), self.matrix.shape[0]
        totals, n_trees = np.zeros((n_rows, grove.layout.n_values)), np.zeros(n_rows, np.int32)
        visit_leaves(grove, self.matrix, Sink(self.membership, totals.ravel(), totals.shape[1]), self.n_threads)
        for bits in self.membership.bits.reshape(len(self.trees), -1)[: len(grove.trees)]:
            n_trees += np.unpackbits(bits, count=n_rows, bitorder="little")
        return totals / np.where(n_trees > 0, n_trees, np.nan)[:, None]

    def leaves(self) -> Iterator[tuple[list[Tree], np.ndarray]]:
        """A few trees at a time, with their leaves as trees by rows: -1 where the row is in the bag."""
        n_rows, first_tree = self.matrix.shape[0], self.trees[0]
        size = max(len(first_tree.nodes) * min(first_tree.layout.n_values, MOST_DENSE_VALUES), n_rows)
        n_at_once = max(2 * self.n_threads, _NODE_VALUES_PER_BATCH // size)
        for first in range(0, len(self.trees), n_at_once):
            trees, membership = (
                self.trees[first : first + n_at_once],
                self.membership._replace(bits=self.membership.bits[first * self.membership.bytes_per_tree :]),
            )
            leaves = np.full((len(trees), n_rows), -1, np.int64)
            visit_leaves(
                Grove(trees),
                self.matrix,
                Sink(membership, leaves=leaves.ravel(), row_step=1, tree_step=n_rows),
                self.n_threads,
            )
            yield trees, leaves
