"""The boosted members: chains of trees, each of which learns what the trees before it got wrong (Friedman, 2001).

A member has a chain for each fold, which never sees that fold. So every row is out of bag in one chain, and those rows
say when to stop. The member predicts the mean of its chains. Hierarchical shrinkage keeps deep trees from overfitting:
a step fades as its node gets smaller.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from forestkit.data.blocks import Matrix
from forestkit.data.outputs import Outputs
from forestkit.ensemble.blending.ridge import fit_linear_terms
from forestkit.ensemble.blending.task import N_FOLDS, BlendTask, Member
from forestkit.ensemble.prediction.shrinkage import shrink
from forestkit.model.linear import LinearTerm
from forestkit.model.predict import mean_values
from forestkit.model.statistics import feature_gains
from forestkit.model.tree import Tree
from forestkit.model.tree_set import TreeSet
from forestkit.threads import map_on_threads, thread_count, threads_worth
from forestkit.tree.growing.grower import Grower
from forestkit.tree.growing.plan import Plan
from forestkit.tree.planning import make_plan

_MAX_ROUNDS = 60  # At an effort of 1.
_MAX_WIDE_ROUNDS = 32  # If a leaf has several values, since each takes time and space.
_RATE = 0.4  # At _MAX_ROUNDS. With more rounds the steps are smaller.
_ROUNDS_PER_CHECK = 4
_PATIENCE = 6  # Rounds without a lower loss, after which the chains stop.
_DEPTH = 10
_ROWS_AT_DEPTH = 16_384  # Trees get a level deeper for each doubling of the rows beyond this.
_ROWS_PER_THREAD = 500  # With fewer rows, chains only wait for the GIL.
_NUDGE = 0.1  # The share of the way to another row.
_ROWS_FOR_IMPORTANCE = 2000


class BoostingRecipe(NamedTuple):
    name: str
    splitter: str
    share: float  # Of the features that a node tries.
    shrinkage: float
    starts_linear: bool


BOOSTING_RECIPES = (
    BoostingRecipe("linear term and boosted trees", "best", 0.25, 150.0, starts_linear=True),
    BoostingRecipe("boosted extra trees", "random", 0.5, 60.0, starts_linear=False),
)


def _max_rounds(task: BlendTask) -> int:
    return math.ceil(task.params.effort * (_MAX_ROUNDS if task.data.outputs.n_values == 1 else _MAX_WIDE_ROUNDS))


class _Chain:
    def __init__(self, task: BlendTask, recipe: BoostingRecipe, plan: Plan, fold: int, start: LinearTerm) -> None:
        self.task = task
        self.start = start
        self.rate = min(_RATE * (_MAX_ROUNDS / _max_rounds(task)) ** 0.5, 1.0)
        self.held_out = np.flatnonzero(task.folds == fold)
        self.trees: list[Tree] = []
        self.losses: list[float] = []  # On the fold, after each tree.
        self._shrinkage = recipe.shrinkage
        self._weights = task.data.row_weights * (task.folds != fold)
        self._seed = task.seed_for(f"{recipe.name} {fold}") << 32
        self._scores = start.predict(task.data.matrix)
        self._residuals = np.empty(task.targets.shape[::-1])  # The grower reads these as its targets.
        self._update_residuals()
        self._n_threads = max(1, thread_count(task.params.n_jobs) // N_FOLDS)
        self._grower = Grower(replace(plan, targets=plan.targets._replace(values=self._residuals)), self._n_threads)

    def _update_residuals(self) -> None:
        self._residuals[:] = self.task.errors(self._scores).T

    def add_trees(self) -> None:
        for _ in range(min(_ROUNDS_PER_CHECK, _max_rounds(self.task) - len(self.trees))):
            tree = shrink(self._grower.grow(self._weights, self._seed + len(self.trees)), self._shrinkage)
            self.trees.append(tree)
            self._scores += self.rate * mean_values(TreeSet([tree]), self.task.data.matrix, self._n_threads)
            self._update_residuals()
            squares = np.square(self._residuals[:, self.held_out])
            self.losses.append(float((squares * self.task.weights[self.held_out]).sum()))

    def predict(self, matrix: Matrix, n_rounds: int) -> np.ndarray:
        return self.start.predict(matrix) + self.rate * n_rounds * mean_values(TreeSet(self.trees[:n_rounds]), matrix)


def fit_boosted_member(task: BlendTask, recipe: BoostingRecipe) -> Member:
    data = task.data
    n_rows = len(data.y)
    depth = _DEPTH + (n_rows // _ROWS_AT_DEPTH).bit_length()
    params = task.tree_params(recipe.name, recipe.splitter, recipe.share, classifies=False, depth=depth)
    # Each chain puts its residuals in place of these targets, which only set their unit to 1.
    as_numbers = replace(data, y=np.ones_like(task.targets), outputs=Outputs(data.outputs.n_values))
    plan = make_plan(params, as_numbers, in_forest=True)
    terms = fit_linear_terms(task) if recipe.starts_linear else None
    starts = terms or [LinearTerm.constant(_mean_without(task, fold)) for fold in range(N_FOLDS)]
    chains = [_Chain(task, recipe, plan, fold, start) for fold, start in enumerate(starts)]

    n_threads = threads_worth(thread_count(task.params.n_jobs), n_rows, _ROWS_PER_THREAD)
    n_rounds = 0
    while len(chains[0].trees) < min(_max_rounds(task), n_rounds + _PATIENCE):
        map_on_threads(_Chain.add_trees, chains, n_threads)
        n_rounds = 1 + int(np.argmin(np.sum([chain.losses for chain in chains], axis=0)))

    held_out, noisier = _predict_held_out(task, chains, n_rounds, n_threads)
    linear = starts[0]._replace(
        intercept=np.mean([start.intercept for start in starts], axis=0),
        values=np.mean([start.values for start in starts], axis=0),
    )
    trees = [tree for chain in chains for tree in chain.trees[:n_rounds]]
    scale = chains[0].rate * n_rounds
    name = "boosted trees" if recipe.starts_linear and terms is None else recipe.name
    return Member(name, trees, scale, linear, _importances(task, trees, scale, linear), held_out, noisier, True)


def _predict_held_out(task: BlendTask, chains: list[_Chain], n_rounds: int, n_threads: int) -> np.ndarray:
    """A `Member`'s `held_out` and `noisier`.

    The difference between two chains stands for a chain's noise. It is taken near each row and not at it, where the
    chains that learned the row agree.
    """
    both = np.empty((2, *task.targets.shape))

    def predict_fold(fold: int) -> None:
        rows = chains[fold].held_out
        matrix = task.data.matrix[rows]
        own = chains[fold].predict(matrix, n_rounds)
        nearby = _nudged(matrix, task.data.schema.n_codes > 0, task.seed_for("nudge"))
        first, second = (chains[fold - other].predict(nearby, n_rounds) for other in (1, 2))
        both[:, rows] = own, own + (first - second) / 2**0.5

    map_on_threads(predict_fold, range(N_FOLDS), n_threads)
    return both


def _nudged(matrix: Matrix, is_category: np.ndarray, seed: int) -> Matrix:
    """Each row's numbers, moved a little toward those of a random other row."""
    others = matrix[np.random.default_rng(seed).permutation(matrix.shape[0])]
    moved = matrix * (1 - _NUDGE) + others * _NUDGE
    if sparse.issparse(matrix):
        return moved
    return np.ascontiguousarray(np.where(is_category | np.isnan(moved), matrix, moved))


def _mean_without(task: BlendTask, fold: int) -> np.ndarray:
    return np.average(task.targets, axis=0, weights=task.weights * (task.folds != fold))


def _importances(task: BlendTask, trees: list[Tree], scale: float, linear: LinearTerm) -> np.ndarray:
    """Each column's share of the loss that the splits remove and of the variance of the curves."""
    gains = np.mean([feature_gains(tree) / tree.leaf_weights.sum() for tree in trees], axis=0) * scale
    if len(linear.columns):
        matrix = task.data.matrix[:: len(task.folds) // _ROWS_FOR_IMPORTANCE + 1].copy()
        curves = np.zeros((*matrix.shape, len(linear.intercept)))
        linear.add_curves(matrix, curves)
        gains += curves.var(axis=0).sum(axis=1)
    return gains / (gains.sum() or 1)
