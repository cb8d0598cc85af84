"""A tree in scikit-learn's arrays."""

from functools import cached_property
from typing import Any

import numpy as np

from forestkit.compiled.buffers import read_only
from forestkit.inspection.trees.view import TreeView
from forestkit.model.split import split_of
from forestkit.model.trees.nodes import sends_missing_left, tested_feature
from forestkit.model.trees.statistics import feature_gains, impurity_importances
from forestkit.model.trees.tree_set import TreeSet
from forestkit.model.walking.predict import find_leaves, paths_to

# scikit-learn's TREE_LEAF and TREE_UNDEFINED.
_NO_CHILD = -1
_UNDEFINED = -2


class TreeArrays:
    """Read-only arrays by node, named and shaped as in scikit-learn's `tree_`.

    Its features are the columns of X. A split on an extracted feature counts as one on its column.
    """

    def __init__(self, view: TreeView) -> None:
        tree = view.tree
        is_leaf = view.is_leaf
        outputs = view.outputs
        self._view = view
        self.node_count = self.capacity = len(is_leaf)
        self.n_leaves = len(tree.leaf_sizes)
        self.max_depth = int(view.depths.max())
        self.n_features = len(view.schema.columns)
        self.n_outputs = outputs.n_outputs
        self.n_classes = np.array(outputs.n_classes or [1] * outputs.n_outputs, np.intp)
        self.max_n_classes = int(self.n_classes.max())

        self.children_left = read_only(np.where(is_leaf, _NO_CHILD, np.arange(1, len(is_leaf) + 1)))
        self.children_right = read_only(np.where(is_leaf, _NO_CHILD, view.rights.astype(np.intp)))
        self.feature = read_only(np.where(is_leaf, _UNDEFINED, view.schema.sources[tree.features]))
        self.impurity = read_only(view.impurities)
        self.n_node_samples = read_only(view.sizes)
        self.weighted_n_node_samples = read_only(view.weights)
        self.value = read_only(
            view.values[:, :, None] if outputs.classes is None else outputs.padded_probabilities(view.values)
        )

    @cached_property
    def threshold(self) -> np.ndarray:
        tree = self._view.tree
        if (feature := int(tree.features.max())) >= self.n_features:
            raise ValueError(
                f"This tree tests the {self._view.schema.feature(feature).name}, which no threshold on a column "
                "expresses. Read tree.root instead, or fit with extract_features=False."
            )
        if self._is_subset.any():
            raise ValueError(
                "This tree splits categories by subsets, which no threshold expresses. Read tree.root instead."
            )
        return read_only(np.where(self._view.is_leaf, _UNDEFINED, tree.nodes["threshold"]))

    @cached_property
    def missing_go_to_left(self) -> np.ndarray:
        tree = self._view.tree
        missing_left = sends_missing_left(tree.nodes["test"]).astype(np.uint8)
        for split in np.flatnonzero(self._is_subset):
            missing_left[split] = split_of(tree, self._view.schema, int(split)).missing_left
        return read_only(missing_left)

    @property
    def _is_subset(self) -> np.ndarray:
        """By node: whether it splits a category by subsets."""
        return tested_feature(self._view.tree.nodes["test"]) >= self._view.tree.meta.n_features

    def apply(self, X: Any) -> np.ndarray:
        schema = self._view.schema
        with schema.locating_infinity(matrix := schema.encode(X, "the tree")):
            return find_leaves(TreeSet([self._view.tree]), matrix)[:, 0]

    def predict(self, X: Any) -> np.ndarray:
        values = self.value[self.apply(X)]
        return values[:, 0] if self.n_outputs == 1 else values

    def decision_path(self, X: Any) -> Any:
        return paths_to(self._view.tree, self.apply(X))

    def compute_feature_importances(self, normalize: bool = True) -> np.ndarray:
        tree = self._view.tree
        if normalize:
            return self._view.schema.by_column(impurity_importances([tree]))
        return self._view.schema.by_column(feature_gains(tree)) * tree.meta.loss_unit / tree.leaf_weights.sum()

    def compute_node_depths(self) -> np.ndarray:
        """Each node's depth, with the root at 1 as in scikit-learn."""
        return self._view.depths + 1
