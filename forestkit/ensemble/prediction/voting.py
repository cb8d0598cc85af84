"""The model by which a forest predicts. Its trees are stored as grown, and shrinkage and voting are applied here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from forestkit.data.matrix.blocks import Matrix
from forestkit.ensemble.prediction.accumulator import Accumulator
from forestkit.ensemble.prediction.shrinkage import shrink
from forestkit.ensemble.prediction.shrunk_pieces import MAX_DENSE_VALUES, Pieces, shrink_in_pieces
from forestkit.model.model import Model
from forestkit.model.trees.tree import Tree
from forestkit.model.trees.tree_set import TreeSet
from forestkit.model.walking.predict import find_leaves
from forestkit.parameters import PARAMETERS
from forestkit.threads import map_on_threads, thread_count, threads_worth

_ROWS_PER_TASK = 256  # Enough to hide the call for each tree, and few enough to keep their totals in the cache.


def voting_model(model: Model, shrinkage: float, voting: str, n_jobs: int | None) -> Model:
    """Apply shrinkage and hard voting to the leaves. With neither, the model is returned as it is."""
    PARAMETERS["voting"].allowed.check("voting", voting)  # It may have been set after the fit.
    outputs = model.outputs
    if voting == "soft" and not shrinkage:
        return model
    if voting == "soft" and outputs.n_values > MAX_DENSE_VALUES:
        return PiecewiseModel(model.schema, outputs, model.tree_set, shrinkage=shrinkage)

    def transform(tree: Tree) -> Tree:
        shrunk = shrink(tree, shrinkage)
        if voting == "soft":
            return shrunk
        # A hard vote is a leaf that gives all its probability to its likeliest class. Costs apply once, to the shares
        # of the votes: in each tree they would change no pure leaf, and in both places they would count twice.
        return shrunk.with_leaf_values(outputs.one_hot(replace(outputs, costs=None).decide(shrunk.leaf_values())))

    grown = model.tree_set.trees
    trees = map_on_threads(
        transform, grown, threads_worth(thread_count(n_jobs), len(grown[0].nodes) * outputs.n_values)
    )
    return replace(model, tree_set=TreeSet(trees))


@dataclass(frozen=True, eq=False)
class PiecewiseModel(Model):
    """For shrinkage with many classes, where all the shrunk trees together would be many times the model's size."""

    shrinkage: float = 0.0

    holds_all_trees = False

    @property
    def trees(self) -> Sequence[Tree]:
        return _ShrunkOnDemand(self.tree_set.trees, self.shrinkage)

    @cached_property
    def _pieces(self) -> list[Pieces]:
        return [shrink_in_pieces(tree, self.shrinkage) for tree in self.tree_set.trees]

    def tree_means(self, matrix: Matrix, n_jobs: int | None) -> np.ndarray:
        trees = self._pieces
        means = np.empty((matrix.shape[0], self.outputs.n_values))

        def predict_part(first: int) -> None:
            part = slice(first, first + _ROWS_PER_TASK)
            leaves_by_tree = np.ascontiguousarray(find_leaves(self.tree_set, matrix[part]).T)
            accumulator = Accumulator.zeros(leaves_by_tree.shape[1], means.shape[1])
            for tree, leaves in zip(trees, leaves_by_tree, strict=True):
                accumulator.add(tree, leaves[None])
            means[part] = accumulator.finish()

        map_on_threads(predict_part, range(0, len(means), _ROWS_PER_TASK), thread_count(n_jobs))
        return means


class _ShrunkOnDemand(Sequence[Tree]):
    """Shrinks a tree each time that it is asked for, so that a caller holds only the few that it is working on."""

    def __init__(self, trees: list[Tree], shrinkage: float) -> None:
        self._trees = trees
        self._shrinkage = shrinkage

    def __len__(self) -> int:
        return len(self._trees)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [shrink(tree, self._shrinkage) for tree in self._trees[index]]
        return shrink(self._trees[index], self._shrinkage)
