"""What every kind of forest does with its trees."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from forestkit.ensemble.bagging.sampling import tree_seeds
from forestkit.ensemble.prediction.shrinkage import shrink
from forestkit.estimators.decision_tree import DecisionTree
from forestkit.estimators.model import ModelEstimator
from forestkit.estimators.stored import set_fitted
from forestkit.model.model import Model
from forestkit.model.trees.tree import NO_SAMPLES, NO_STARTS
from forestkit.model.trees.tree_set import TreeSet
from forestkit.model.walking.predict import find_leaves, paths_to
from forestkit.model.walking.proximity import similar_rows
from forestkit.parameters import integer
from forestkit.tree.fitting import FittedTree
from forestkit.tree.params import TreeParams


class TreeEnsemble(ModelEstimator):
    """An estimator whose trees were grown apart and count alike, so that each means something by itself."""

    def apply(self, X: Any) -> np.ndarray:
        """Rows by trees: the index of the row's leaf."""
        return self._on_table(X, partial(find_leaves, self._fitted.model.tree_set))

    def decision_path(self, X: Any) -> tuple[sparse.csr_matrix, np.ndarray]:
        """Rows by the nodes of all trees, with 1 for those that a row passes through, and where each tree's begin."""
        trees = self._fitted.model.tree_set.trees
        paths = [paths_to(tree, leaves) for tree, leaves in zip(trees, self.apply(X).T, strict=True)]
        return sparse.hstack(paths, format="csr"), np.cumsum([0, *(len(tree.nodes) for tree in trees)])

    def similar_rows(self, X: Any, among: Any, k: int = 5) -> tuple[np.ndarray, np.ndarray]:
        """For each row of X, the `k` rows of the table `among` that share a leaf with it in the most trees.

        Gives their positions and that share of the trees, each as rows by k. Ties go to the earlier row.
        """
        integer(1).check("k", k)
        tree_set = self._fitted.model.tree_set
        try:
            matrix = self._schema.encode(among, type(self).__name__, self.n_jobs)
            self._schema.refuse_infinity(matrix)
        except (TypeError, ValueError) as error:
            raise (TypeError if isinstance(error, TypeError) else ValueError)(f"With among as X: {error}") from None
        return self._on_table(X, partial(similar_rows, self._schema, tree_set, matrix, int(k)))

    @property
    def estimators_(self) -> list[DecisionTree]:
        """The trees. They share the forest's memory, and changing the list does not change the forest."""
        return list(self._derive("estimators", self._make_estimators))

    def _make_estimators(self) -> list[DecisionTree]:
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self._fitted.model.tree_set.trees)

    def __bool__(self) -> bool:
        return True  # Without this, `if forest:` would call `__len__`, which fails before a fit.

    def __getitem__(self, index: Any) -> Any:
        return self.estimators_[index]

    def __iter__(self) -> Iterator[DecisionTree]:
        return iter(self.estimators_)


def as_estimators(
    kind: type[DecisionTree], model: Model, params: TreeParams, seed: int, max_features: int, shrinkage: float = 0.0
) -> list[DecisionTree]:
    """Each of a forest's trees as a fitted estimator of this kind."""
    estimators = []
    trees = model.tree_set.trees
    for tree, seeds in zip(trees, tree_seeds(seed, 0, len(trees)), strict=True):
        # As in scikit-learn, each tree shows a seed of its own. Refitting with it does not give the tree back.
        own = replace(params, random_state=seeds.sample % 2**32)
        shrunk = shrink(tree._replace(samples=NO_SAMPLES, sample_starts=NO_STARTS), shrinkage, keeps_node_values=True)
        fitted = FittedTree(Model(model.schema, model.outputs, TreeSet([shrunk])), max_features, float(own.ccp_alpha))
        estimators.append(set_fitted(kind(**vars(own)), fitted))
    return estimators
