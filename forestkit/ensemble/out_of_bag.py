"""Taking each training row through the trees that did not draw it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from forestkit.compiled.buffers import Bytes, Floats, Ints, Longs, Records, onward
from forestkit.compiled.jit import helper
from forestkit.data.blocks import Matrix
from forestkit.ensemble.sampling import Bag
from forestkit.threads import map_on_threads, thread_count
from forestkit.tree.grove import Grove, add_leaf_values
from forestkit.tree.nodes import Tree
from forestkit.tree.predict import visit_leaves

_NODE_VALUES_PER_BATCH = 1 << 21  # A batch's trees are expanded to a value for each node and class.


class Membership(NamedTuple):
    bits: Bytes  # Trees by rows: whether the row is out of bag.
    bytes_per_tree: int


@helper
def is_out_of_bag(membership: Membership, tree: int, row: int) -> bool:
    return (membership.bits[tree * membership.bytes_per_tree + (row >> 3)] >> (row & 7)) & 1 == 1


class Sums(NamedTuple):
    """For each row, over the trees that did not draw it."""

    totals: Floats
    n_trees: Longs

    def means(self) -> np.ndarray:
        """NaN for the rows that every tree drew."""
        return self.totals / np.where(self.n_trees > 0, self.n_trees, np.nan)[:, None]


class _SumsSink(NamedTuple):
    membership: Membership
    sums: Sums
    n_values: int

    def wants(self, tree: int, row: int) -> bool:
        return is_out_of_bag(self.membership, tree, row)

    def take(self, handle: Records, tree: int, row: int, leaf: int) -> None:
        add_leaf_values(onward(self.sums.totals, row * self.n_values), self.n_values, handle, leaf)
        self.sums.n_trees[row] += 1


class _LeavesSink(NamedTuple):
    membership: Membership
    leaves: Ints
    n_rows: int

    def wants(self, tree: int, row: int) -> bool:
        return is_out_of_bag(self.membership, tree, row)

    def take(self, handle: Records, tree: int, row: int, leaf: int) -> None:
        self.leaves[tree * self.n_rows + row] = leaf


class OutOfBag:
    """Some trees, and the matrix that they were grown on."""

    def __init__(self, trees: list[Tree], bags: list[Bag], matrix: Matrix, n_jobs: int | None) -> None:
        self.trees, self.matrix, self.n_threads = trees, matrix, thread_count(n_jobs)
        marks = map_on_threads(lambda bag: np.packbits(bag.counts() == 0, bitorder="little"), bags, self.n_threads)
        self.membership = Membership(np.stack(marks), len(marks[0]))

    def values(self, trees: list[Tree] | None = None) -> np.ndarray:
        """Rows by values, with NaN for the rows that every tree drew. `trees` may stand in for the first ones."""
        grove, n_rows = Grove(trees or self.trees), self.matrix.shape[0]
        sums = Sums(np.zeros((n_rows, grove.layout.n_values)), np.zeros(n_rows, np.int64))
        visit_leaves(grove, self.matrix, _SumsSink(self.membership, sums, grove.layout.n_values), self.n_threads)
        return sums.means()

    def leaves(self) -> Iterator[tuple[list[Tree], np.ndarray]]:
        """A few trees at a time, with their leaves as trees by rows: -1 where the row is in the bag."""
        n_rows, first_tree = self.matrix.shape[0], self.trees[0]
        size = max(len(first_tree.nodes) * first_tree.layout.n_values, n_rows)
        n_at_once = max(2 * self.n_threads, _NODE_VALUES_PER_BATCH // size)
        for first in range(0, len(self.trees), n_at_once):
            trees, membership = (
                self.trees[first : first + n_at_once],
                self.membership._replace(bits=self.membership.bits[first:]),
            )
            leaves = np.full((len(trees), n_rows), -1, np.int32)
            visit_leaves(Grove(trees), self.matrix, _LeavesSink(membership, leaves, n_rows), self.n_threads)
            yield trees, leaves
