"""The members that are ordinary forests."""

import math
from typing import NamedTuple

import numpy as np

from forestkit.data.training import TrainingSet
from forestkit.ensemble.blending.task import BlendTask, Member
from forestkit.ensemble.forest.fitting import fit_forest
from forestkit.ensemble.forest.params import ForestParams
from forestkit.ensemble.out_of_bag.rows import OutOfBag
from forestkit.ensemble.prediction.voting import voting_model
from forestkit.model.linear import LinearTerm
from forestkit.model.trees.statistics import impurity_importances
from forestkit.model.trees.tree import Tree

N_TREES = 40  # Beside the boosted members, at an effort of 1.
N_TREES_ALONE = 70  # Without them.
N_TREES_TO_PROBE = 14  # Enough to see whether forests suit a large table.
_FEW_ROWS = 0.01  # A share of the weight.
_MIN_TREES = 10  # With fewer, too many rows are never out of bag.


class ForestRecipe(NamedTuple):
    name: str
    splitter: str
    share: float | None  # Of the features that a node tries. None for the square root of their number.
    max_samples: float | None = None
    min_rows: int = 1


# A target with almost no noise, or with much fine detail, needs trees that never miss the right feature.
ALL_FEATURES = ForestRecipe("forest, all features", "best", 1.0)


def forest_recipes(task: BlendTask, stand_alone: bool) -> list[ForestRecipe]:
    recipes = [
        ForestRecipe("forest, many features", "best", 0.5),
        ForestRecipe("forest, few features", "best", None),
        ForestRecipe("extra trees", "random", 0.5, max_samples=1.4),  # Random thresholds need less bagging.
    ]
    if not _can_shrink(task.data):
        recipes.append(ForestRecipe("forest, large leaves", "best", None, min_rows=8))
    if stand_alone:
        recipes.append(ForestRecipe("extra trees, few features", "random", None, max_samples=1.4))
    return recipes


def _can_shrink(data: TrainingSet) -> bool:
    """Shrinkage gives every leaf some of every class, which multiplies the size of a forest with many."""
    return data.outputs.classes is None or data.outputs.is_binary


def grow_forest(task: BlendTask, recipe: ForestRecipe, data: TrainingSet, n_trees: int) -> tuple[list[Tree], OutOfBag]:
    """The trees, with their shrinkage applied, and which of the judged rows each left out."""
    classifies = data.outputs.classes is not None
    n_jobs = task.params.n_jobs
    params = ForestParams(
        model_name=recipe.name,
        classifies=classifies,
        tree=task.tree_params(recipe.name, recipe.splitter, recipe.share, classifies, recipe.min_rows),
        n_estimators=n_trees,
        max_samples=recipe.max_samples,
        shrinkage="oob" if _can_shrink(data) and task.has_few_values else 0.0,
        n_jobs=n_jobs,
    )
    forest = fit_forest(params, data, out_of_bag_caller="A blended forest")
    trees = list(voting_model(forest.model, forest.shrinkage, "soft", n_jobs).trees)
    return trees, OutOfBag(forest.bags, data.matrix, n_jobs, task.judged)


def fit_forest_member(task: BlendTask, recipe: ForestRecipe, n_trees: int) -> Member:
    n_trees = max(math.ceil(task.params.effort * n_trees), _MIN_TREES)
    trees, out_of_bag = grow_forest(task, recipe, task.data, n_trees)
    held_out = out_of_bag.mean_values(trees)
    # A few rows that were never out of bag count as right. As a constant's errors, they could outweigh all the others.
    held_out = filled(held_out, task.targets if task.weights @ np.isnan(held_out[:, 0]) < _FEW_ROWS else task.mean)
    halved = filled(out_of_bag.mean_values(trees[: n_trees // 2]), held_out)
    held_out, halved = held_out.clip(*task.bounds), halved.clip(*task.bounds)
    no_term = LinearTerm.constant(np.zeros(task.data.outputs.n_values))
    return Member(recipe.name, trees, 1.0, no_term, impurity_importances(trees), held_out, halved, is_boosted=False)


def filled(values: np.ndarray, fallback: np.ndarray | float) -> np.ndarray:
    """Out-of-bag values, with the fallback for the rows that no tree left out."""
    return np.where(np.isnan(values), fallback, values)
