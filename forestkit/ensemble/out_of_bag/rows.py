"""Taking each training row through the trees that did not draw it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from forestkit.data.matrix.blocks import Matrix
from forestkit.ensemble.bagging.sampling import Bag, have_same_groups
from forestkit.ensemble.prediction.accumulator import IN_BAG, Accumulator
from forestkit.model.trees.tree import Tree
from forestkit.model.trees.tree_set import TreeSet
from forestkit.model.walking.predict import OutOfBagMask, Sink, visit_leaves
from forestkit.threads import map_on_threads, thread_count, threads_worth

NEEDS_OUT_OF_BAG = "{} needs rows that are out of bag. Set bootstrap=True, or max_samples below all rows."
_ALL_ROWS = slice(None)
_VALUES_PER_BATCH = 1 << 21  # Bounds memory: a tree in a batch takes a value for each node and class, or for each row.


def check_out_of_bag(caller: str, bags: list[Bag], checksum: int, n_rows: int) -> None:
    """Refuse, in the caller's name, unless every tree left out rows of the training set that has this checksum."""
    if not all(bag.sampler.leaves_rows_out for bag in bags):
        raise ValueError(NEEDS_OUT_OF_BAG.format(caller))
    if any((bag.checksum, bag.sampler.n_rows) != (checksum, n_rows) for bag in bags):
        raise ValueError(
            f"{caller} needs the X and y that every tree was fitted on, with the same rows in the same order."
        )
    if not have_same_groups([bag.sampler for bag in bags]):
        raise ValueError(f"{caller} needs the same groups in every fit, or rows out of bag would not be unseen.")
    if bags[0].sampler.groups is not None and not bags[0].sampler.groups.any():
        raise ValueError(f"{caller} needs rows that are out of bag, but groups has only one group.")


class OutOfBag:
    """The training matrix, and the rows that each bag left out. Its methods take the bags' trees, in the same order."""

    def __init__(self, bags: list[Bag] | np.ndarray, matrix: Matrix, n_jobs: int | None, rows: Any = _ALL_ROWS) -> None:
        """`bags` may be their `bits` already. With an array of `rows`, the methods know only those."""
        self.matrix = matrix[rows] if isinstance(rows, np.ndarray) else matrix
        self.n_rows = self.matrix.shape[0]
        self.n_threads = thread_count(n_jobs)

        def bits_of(bag: Bag) -> np.ndarray:
            return np.packbits(bag.counts()[rows] == 0, bitorder="little")

        n_threads = threads_worth(self.n_threads, self.n_rows)
        # For each tree, a bit for each row that is set if the row is out of bag.
        self.bits = bags if isinstance(bags, np.ndarray) else np.stack(map_on_threads(bits_of, bags, n_threads))

    def mask(self, first_tree: int = 0) -> OutOfBagMask:
        return OutOfBagMask(self.bits[first_tree:].ravel(), self.bits.shape[1])

    def mean_values(self, trees: Sequence[Tree]) -> np.ndarray:
        """Each row's mean over the trees that left it out, or NaN if none did. `trees` may stop short of the bags."""
        tree_set = TreeSet(trees)
        accumulator = Accumulator.zeros(self.n_rows, tree_set.meta.n_values)
        # The walk adds to the totals itself, which spares a table of leaves.
        sink = Sink(self.mask(), accumulator.totals.ravel(), tree_set.meta.n_values)
        visit_leaves(tree_set, self.matrix, sink, self.n_threads)
        counts = np.zeros(self.n_rows, np.int32)
        for bits in self.bits[: len(trees)]:
            counts += np.unpackbits(bits, count=self.n_rows, bitorder="little")
        accumulator.n_trees[:] = counts
        return accumulator.finish()

    def batches(self, trees: Sequence[Tree]) -> Iterator[tuple[int, TreeSet]]:
        """A few of the trees at a time, with the index of the first."""
        size = max(len((tree := trees[0]).nodes) * tree.meta.n_values, self.n_rows)
        n_at_once = max(self.n_threads, _VALUES_PER_BATCH // size // self.n_threads * self.n_threads)
        for first in range(0, len(trees), n_at_once):
            yield first, TreeSet(trees[first : first + n_at_once])

    def leaves(self, trees: Sequence[Tree]) -> Iterator[tuple[TreeSet, np.ndarray]]:
        """The `batches`, each with its table of leaves as an `Accumulator` takes it."""
        for first, tree_set in self.batches(trees):
            leaves = np.empty((len(tree_set.trees), self.n_rows), np.int64)
            map_on_threads(lambda row: row.fill(IN_BAG), list(leaves), threads_worth(self.n_threads, self.n_rows))
            sink = Sink(self.mask(first), leaves=leaves.ravel(), row_stride=1, tree_stride=self.n_rows)
            visit_leaves(tree_set, self.matrix, sink, self.n_threads)
            yield tree_set, leaves
