"""A fitted model, and the predictions that its trees make together."""

from collections.abc import Sequence
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
from scipy import sparse

from forestkit.data.blocks import Matrix
from forestkit.data.outputs import Outputs
from forestkit.data.schema import Schema
from forestkit.model.grid import Grid, sum_on_grid
from forestkit.model.predict import find_leaves, mean_values
from forestkit.model.tree import Tree
from forestkit.model.tree_set import TreeSet

_MAX_CLASSES_IN_ONE_PASS = 64  # With more, `predictions` holds the probabilities of only some rows at a time.
_VALUES_PER_PART = 1 << 21
_VALUES_PER_ENTRY = 8  # Adding one entry of a sparse matrix takes as long as this many dense values do.


class Model(NamedTuple):
    """What a single tree and a forest have in common once fitted."""

    schema: Schema  # Turns a table into the matrix that the trees test.
    outputs: Outputs  # Turns the values in the leaves into predictions.
    tree_set: TreeSet


class Predictor:
    """Predicts the mean of the values in the leaves that a row reaches."""

    has_dense_leaves = False  # True in a subclass whose every leaf gives some probability to every class.

    def __init__(self, model: Model) -> None:
        self.model = model

    @property
    def trees(self) -> Sequence[Tree]:
        """The model's trees, with the leaf values that they predict."""
        return self.model.tree_set.trees

    def mean_values(self, matrix: Matrix, n_jobs: int | None) -> np.ndarray:
        """The mean over the trees, of shape (n_rows, n_values)."""
        return mean_values(self.model.tree_set, matrix, n_jobs)

    def values_on_grid(self, matrix: Matrix, grid: Grid, n_threads: int) -> np.ndarray:
        """`mean_values` with the grid's columns set to each of its points, of shape (n_rows, n_points, n_values)."""
        trees = self.trees
        if not self.has_dense_leaves:
            return sum_on_grid(self.model.tree_set, matrix, grid, n_threads) / len(trees)
        return reduce(np.add, (sum_on_grid(TreeSet([tree]), matrix, grid, n_threads) for tree in trees)) / len(trees)

    def predictions(self, matrix: Matrix, n_jobs: int | None) -> np.ndarray:
        """What `predict` returns. With many classes, it never builds a table of all rows by all classes."""
        outputs = self.model.outputs
        n_values = self.model.tree_set.meta.n_values
        if (
            matrix.shape[0] * n_values <= _VALUES_PER_PART
            or n_values <= _MAX_CLASSES_IN_ONE_PASS
            or not outputs.classes
        ):
            return outputs.predictions(self.mean_values(matrix, n_jobs))
        averager = self._sparse_leaves or self
        step = max(1, _VALUES_PER_PART // (self._sparse_leaves.max_entries if self._sparse_leaves else n_values))
        parts = (matrix[first : first + step] for first in range(0, matrix.shape[0], step))
        return np.concatenate([outputs.predictions(averager.mean_values(part, n_jobs)) for part in parts])

    @cached_property
    def _sparse_leaves(self) -> "_SparseLeaves | None":
        """None unless a row's leaves hold so few of the classes that sparse sums are faster."""
        outputs = self.model.outputs
        if (
            self.has_dense_leaves
            or outputs.costs is not None
            or outputs.n_values <= _VALUES_PER_ENTRY * len(self.trees)
        ):
            return None
        leaves = _SparseLeaves(self.model.tree_set)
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

    def mean_values(self, matrix: Matrix, n_jobs: int | None) -> sparse.csr_array:
        """The same bits as `Predictor.mean_values`, since the trees are added in the same order."""
        leaves = self._leaf_by_node[find_leaves(self._tree_set, matrix, n_jobs) + self._first_nodes]
        n_rows, n_trees = leaves.shape
        reached = np.ones(leaves.size), leaves.ravel(), np.arange(0, leaves.size + 1, n_trees)
        sums = sparse.csr_array(reached, (n_rows, self._values.shape[0])) @ self._values
        sums.data /= n_trees
        return sums
