"""The members that are ordinary forests. Their leaves are taken to the scale of the loss's scores."""

from dataclasses import replace
from typing import Any

import numpy as np

from forestkit.data.training import TrainingSet
from forestkit.ensemble.blending.losses import Deviance
from forestkit.ensemble.blending.task import BlendTask, Member
from forestkit.ensemble.blending.weighing import calibrate
from forestkit.ensemble.forest.fitting import FittedForest, fit_forest
from forestkit.ensemble.forest.params import ForestParams
from forestkit.ensemble.out_of_bag.rows import OutOfBag
from forestkit.ensemble.prediction.voting import voting_model
from forestkit.model.linear import LinearTerm
from forestkit.model.losses import POWERS
from forestkit.model.trees.tree import Tree
from forestkit.model.trees.tree_set import TreeSet
from forestkit.model.walking.predict import mean_values

N_FIRST_TREES = 16  # Enough to weigh a forest, and for nearly every row to be out of bag.
_FEW_VALUES = 8  # With more classes or outputs, shrinkage would multiply the size of a forest.
_SMALL_MEAN = 0.1  # Of the targets' mean. Under a deviance, an error counts more as the prediction falls to this.
_FEW_ROWS = 0.02  # Up to this share of the weight, rows that were never out of bag count as few.


class Forest:
    """A forest that can be asked for more trees."""

    def __init__(
        self,
        task: BlendTask,
        data: TrainingSet,
        name: str,
        splitter: str,
        share: float | None,
        max_samples: float | None = None,
        shrinks: bool = True,
        **limits: Any,
    ) -> None:
        self._task = task
        self._data = data
        self._grown: FittedForest | None = None
        outputs = data.outputs
        classifies = outputs.classes is not None
        shrinks &= outputs.n_values <= _FEW_VALUES and (outputs.is_binary or not classifies)
        self._params = ForestParams(
            model_name=name,
            classifies=classifies,
            tree=task.tree_params(name, splitter, share, criterion="gini" if classifies else "squared_error", **limits),
            n_estimators=0,
            max_samples=max_samples,
            shrinkage="oob" if shrinks else 0.0,
            n_jobs=task.params.n_jobs,
        )

    def grow(self, n_trees: int) -> tuple[list[Tree], OutOfBag]:
        """The trees, with their shrinkage applied, and which of the judged rows each left out."""
        n_jobs = self._params.n_jobs
        params = replace(self._params, n_estimators=n_trees)
        forest = self._grown = fit_forest(params, self._data, self._grown, out_of_bag_caller="A blended forest")
        trees = list(voting_model(forest.model, forest.shrinkage, "soft", n_jobs).trees)
        return trees, OutOfBag(forest.bags, self._data.matrix, n_jobs, self._task.judged)


class ForestMember:
    """`share` is as in `BlendTask.tree_params`."""

    def __init__(self, task: BlendTask, name: str, splitter: str, share: float | None, **limits: Any) -> None:
        self._task = task
        self._name = name
        # Logarithms of the targets give small ones their due. Zeros have none, and then the leaves' means are taken.
        self._learns_logs = isinstance(task.loss, Deviance) and task.data.y.min() > 0
        data = replace(task.data, y=np.log(task.data.y)) if self._learns_logs else task.data
        max_samples = 1.4 if splitter == "random" else None  # Random thresholds need less bagging.
        self._forest = Forest(task, data, name, splitter, share, max_samples, **limits)

    def fit(self, n_trees: int = N_FIRST_TREES) -> Member:
        task, loss = self._task, self._task.loss
        trees, out_of_bag = self._forest.grow(n_trees)
        if loss.link and not self._learns_logs:
            trees = [tree.map_leaves(loss.scores_of) for tree in trees]
        held_out = out_of_bag.mean_values(trees)
        # A few rows that were never out of bag get all the trees, since a constant's errors could outweigh the rest.
        if (unseen := np.isnan(held_out[:, 0])).any():
            is_few = task.weights @ unseen < _FEW_ROWS
            held_out[unseen] = mean_values(TreeSet(trees), out_of_bag.matrix[unseen]) if is_few else task.start
        halved = filled(out_of_bag.mean_values(trees[: n_trees // 2]), held_out)
        # The mean of the leaves' scores is not yet the score of their mean.
        scale, shift = calibrate(task, held_out) if loss.link else (1.0, np.zeros(len(task.start)))
        held_out, halved = (scores * scale + shift for scores in (held_out, halved))
        return Member(self._name, trees, scale, [LinearTerm.constant(shift)], out_of_bag.bits, held_out, halved)


def promise_of_forest(task: BlendTask, share: float, held_out: np.ndarray) -> float:
    """The share of a member's loss that mixing in a forest would remove, foretold by two trees.

    A tree's difference from the member is the forest's plus noise. In the product of two differences the noise cancels.
    """
    predicted = task.loss.predict(held_out)
    forest = Forest(task, task.data, "trial forest", "best", share, max_samples=0.5, shrinks=False)
    trees, out_of_bag = forest.grow(2)
    first, second = (
        OutOfBag(bits[None], task.data.matrix, task.params.n_jobs).mean_values([tree]).clip(*task.loss.bounds)
        - predicted
        for tree, bits in zip(trees, out_of_bag.bits, strict=True)
    )
    is_known = ~np.isnan(first + second)[:, 0]
    errors = task.targets - predicted
    weights = task.weights / np.maximum(predicted[:, 0], _SMALL_MEAN) ** POWERS.get(task.loss.name, 0)
    loss, aligned, squared = (
        weights[is_known] @ products[is_known].sum(axis=1)
        for products in (errors * errors, errors * (first + second) / 2, first * second)
    )
    weight = 1.0 if squared <= aligned else max(aligned, 0) / (squared or 1)
    return float((2 * weight * aligned - weight**2 * max(squared, 0)) / (loss or 1))


def filled(values: np.ndarray, fallback: np.ndarray | float) -> np.ndarray:
    """Out-of-bag values, with the fallback for the rows that no tree left out."""
    return np.where(np.isnan(values), fallback, values)
