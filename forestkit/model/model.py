"""A fitted model: the whole function from a table to its predictions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from scipy import sparse

from forestkit.data.columns.schema import Schema
from forestkit.data.matrix.blocks import Matrix
from forestkit.data.targets.outputs import Outputs
from forestkit.model.linear import LinearTerm
from forestkit.model.links import Link, apply_link
from forestkit.model.trees.tree import Tree
from forestkit.model.trees.tree_set import TreeSet
from forestkit.model.walking.grid import Grid, sum_on_grid
from forestkit.model.walking.predict import find_leaves, mean_values
from forestkit.threads import thread_count

_MAX_CLASSES_IN_ONE_PASS = 64  # With more, `predictions` holds the probabilities of only some rows at a time.
_VALUES_PER_PART = 1 << 21
_VALUES_PER_ENTRY = 8  # Adding one entry of a sparse matrix takes as long as this many dense values do.


@dataclass(frozen=True, eq=False)
class Model:
    """Predicts link(mean of the trees + linear term). What goes into the link is a row's scores."""

    schema: Schema  # Turns a table into the matrix that the trees test.
    outputs: Outputs  # Turns values into labels or numbers.
    tree_set: TreeSet
    linear: LinearTerm | None = None
    link: Link | None = None

    holds_all_trees = True  # False in a subclass that makes each of its `trees` only when it is asked for.

    @property
    def trees(self) -> Sequence[Tree]:
        """The trees, with the leaf values that they predict. They have the splits of those in `tree_set`."""
        return self.tree_set.trees

    def tree_means(self, matrix: Matrix, n_jobs: int | None) -> np.ndarray:
        return mean_values(self.tree_set, matrix, n_jobs)

    def values(self, matrix: Matrix, n_jobs: int | None) -> np.ndarray:
        """The predicted numbers or probabilities, of shape (n_rows, n_values)."""
        scores = self.tree_means(matrix, n_jobs)
        if self.linear is not None:
            scores += self.linear.intercept
            self.linear.add_curves(matrix, scores, thread_count(n_jobs) if len(scores) > 1 else 1)
        return apply_link(self.link, scores, self.outputs)

    def values_on_grid(self, matrix: Matrix, grid: Grid, n_threads: int) -> np.ndarray:
        """`values` with the grid's columns set to each of its points, of shape (n_rows, n_points, n_values)."""
        tree_sets = [self.tree_set] if self.holds_all_trees else (TreeSet([tree]) for tree in self.trees)
        scores = reduce(np.add, (sum_on_grid(own, matrix, grid, n_threads) for own in tree_sets)) / len(self.trees)
        if self.linear is not None:
            points = np.zeros((len(grid.points), matrix.shape[1]))
            points[:, grid.columns] = grid.points
            is_set = np.isin(np.arange(matrix.shape[1]), grid.columns)
            scores += self.linear.only(~is_set).predict(matrix, n_threads)[:, None]
            scores += self.linear.only(is_set).predict(points) + self.linear.intercept
        return apply_link(self.link, scores.reshape(-1, scores.shape[2]), self.outputs).reshape(scores.shape)

    def predictions(self, matrix: Matrix, n_jobs: int | None) -> np.ndarray:
        """What `predict` returns. With many classes, it never builds a table of all rows by all classes."""
        outputs = self.outputs
        n_values = self.tree_set.meta.n_values
        if (
            matrix.shape[0] * n_values <= _VALUES_PER_PART
            or n_values <= _MAX_CLASSES_IN_ONE_PASS
            or not outputs.classes
        ):
            return outputs.predictions(self.values(matrix, n_jobs))
        averager = self._sparse_leaves or self
        step = max(1, _VALUES_PER_PART // (self._sparse_leaves.max_entries if self._sparse_leaves else n_values))
        parts = (matrix[first : first + step] for first in range(0, matrix.shape[0], step))
        return np.concatenate([outputs.predictions(averager.values(part, n_jobs)) for part in parts])

    @cached_property
    def _sparse_leaves(self) -> _SparseLeaves | None:
        """None unless a row's leaves hold so few of the classes that sparse sums are faster."""
        outputs = self.outputs
        is_mean_of_trees = self.holds_all_trees and self.linear is None and self.link is None
        if not is_mean_of_trees or outputs.costs is not None or outputs.n_values <= _VALUES_PER_ENTRY * len(self.trees):
            return None
        leaves = _SparseLeaves(self.tree_set)
        return leaves if outputs.n_values > _VALUES_PER_ENTRY * leaves.mean_entries else None


class _SparseLeaves:
    """The leaves of all trees as one sparse matrix, whose rows can be summed in time that ignores absent classes."""

    def __init__(self, tree_set: TreeSet) -> None:
        trees = tree_set.trees
        by_tree = [tree.leaf_values() for tree in trees]
        self._tree_set = tree_set
        self._values = sparse.vstack(by_tree, format="csr")
        self._first_nodes = np.cumsum([0, *(len(tree.nodes) for tree in trees[:-1])])
        self._leaf_by_node = np.cumsum(np.concatenate([tree.is_leaf for tree in trees])) - 1
        # The entries in one row's leaves.
        self.mean_entries = sum(values.nnz / values.shape[0] for values in by_tree)
        self.max_entries = min(sum(int(np.diff(values.indptr).max()) for values in by_tree), tree_set.meta.n_values)

    def values(self, matrix: Matrix, n_jobs: int | None) -> sparse.csr_array:
        """The same bits as `Model.values`, since the trees are added in the same order."""
        leaves = self._leaf_by_node[find_leaves(self._tree_set, matrix, n_jobs) + self._first_nodes]
        n_rows, n_trees = leaves.shape
        reached = np.ones(leaves.size), leaves.ravel(), np.arange(0, leaves.size + 1, n_trees)
        sums = sparse.csr_array(reached, (n_rows, self._values.shape[0])) @ self._values
        sums.data /= n_trees
        return sums
