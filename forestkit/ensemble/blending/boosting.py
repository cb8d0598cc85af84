"""The boosted members: chains of trees, each of which learns what the trees before it got wrong (Friedman, 2001).

A member has a chain for each fold, which never sees that fold. So every row is out of bag in one chain, and those rows
say when to stop. The member predicts the mean of its chains. Hierarchical shrinkage keeps deep trees from overfitting:
a step fades as its node gets smaller.
"""

import math
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
from scipy import sparse

from forestkit.compiled.buffers import Floats, Ints, Records, as_buffers
from forestkit.compiled.jit import kernel
from forestkit.data.matrix.blocks import Matrix
from forestkit.data.targets.outputs import Outputs
from forestkit.ensemble.bagging.fallbacks import Names, find_names, with_fallbacks
from forestkit.ensemble.blending.ridge import fit_linear_terms
from forestkit.ensemble.blending.task import N_FOLDS, BlendTask, Member, fold_bits
from forestkit.ensemble.prediction.shrinkage import shrink
from forestkit.model.linear import LinearTerm
from forestkit.model.trees.graft import graft
from forestkit.model.trees.nodes import LEAF
from forestkit.model.trees.prune import prune_at
from forestkit.model.trees.tree import Tree
from forestkit.model.trees.tree_set import TreeSet, add_leaf_values, leaf_statistics_of, nodes_of
from forestkit.model.walking.predict import mean_values
from forestkit.threads import map_on_threads, thread_count, threads_worth
from forestkit.tree.growing.grower import Grower
from forestkit.tree.growing.plan import Plan
from forestkit.tree.planning import make_plan
from forestkit.tree.targets import numeric_targets

_MAX_ROUNDS = 60  # At an effort of 1.
_RATE = 0.4  # At _MAX_ROUNDS. With more rounds the steps are smaller.
_ROUNDS_PER_CHECK = 4
_PATIENCE = 6  # Rounds without a lower loss, after which the chains stop.
_DEPTH = 10
_ROWS_AT_DEPTH = 16_384  # Trees get a level deeper for each doubling of the rows beyond this.
_ROWS_PER_TREE = 200_000  # Of more rows, each tree draws about so many (Friedman, 2002), at little cost in loss.
_ROWS_PER_THREAD = 500  # With fewer rows, chains only wait for the GIL.
_NUDGE = 0.1  # The share of the way to another row.
_ROWS_FOR_NOISE = 2000  # In each fold.


class BoostedMember(NamedTuple):
    task: BlendTask
    name: str
    splitter: str
    share: float  # Of the features that a node tries.
    shrinkage: float
    starts_linear: bool

    def fit(self) -> Member:
        task, data = self.task, self.task.data
        depth = _DEPTH + (len(data.y) // _ROWS_AT_DEPTH).bit_length()
        params = task.tree_params(self.name, self.splitter, self.share, max_depth=depth)
        # Each chain puts its steps in place of these targets, which only set their unit to 1.
        as_numbers = replace(data, y=np.ones_like(task.targets), outputs=Outputs(data.outputs.n_values))
        plan = make_plan(params, as_numbers, in_forest=True)
        terms = fit_linear_terms(task) if self.starts_linear else None
        weights_by_fold = (task.weights * (task.folds != fold) for fold in range(N_FOLDS))
        starts = terms or [LinearTerm.constant(task.loss.start(task.targets, own)) for own in weights_by_fold]
        if (names := find_names(data)) is None:
            chains = _boost(task, self, plan, starts)
        else:
            grow = partial(_boost_without, task, self, plan, starts, names)
            chains = with_fallbacks(grow, partial(_graft_chains, task, names))
        trees = [tree for own in chains.trees for tree in own]
        name = f"linear term and {self.name}" if terms else self.name
        scale = _rate(task) * len(chains.trees[0])
        return Member(name, trees, scale, starts, fold_bits(task.folds, N_FOLDS), *chains.held_out)


def _max_rounds(task: BlendTask) -> int:
    return math.ceil(task.params.effort * _MAX_ROUNDS)


def _rate(task: BlendTask) -> float:
    return min(_RATE * (_MAX_ROUNDS / _max_rounds(task)) ** 0.5, 1.0)


class _Chain:
    def __init__(self, task: BlendTask, recipe: BoostedMember, plan: Plan, fold: int, start: LinearTerm) -> None:
        self.task = task
        self.start = start
        self.held_out = np.flatnonzero(task.folds == fold)
        self.held_out_matrix = task.data.matrix[self.held_out]
        self.trees: list[Tree] = []
        self.losses: list[float] = []  # On the fold, after each tree.
        self._shrinkage = recipe.shrinkage
        self._weights = task.data.row_weights * (task.folds != fold)
        self._sampled_share = _ROWS_PER_TREE / (np.count_nonzero(self._weights) or 1)
        self._seed = task.seed_for(f"{recipe.name} {fold}") << 32
        self._scores = start.predict(task.data.matrix)  # Those of the held-out rows may be out of date.
        self._held_out_scores = self._scores[self.held_out]
        self._residuals = np.empty(task.targets.shape[::-1])  # The grower reads these as its targets.
        self._n_threads = max(1, thread_count(task.params.n_jobs) // N_FOLDS)
        self._grower = Grower(replace(plan, targets=plan.targets._replace(values=self._residuals)), self._n_threads)

    def add_trees(self) -> None:
        task = self.task
        rate = _rate(task)
        weights, targets = task.weights[self.held_out], task.targets[self.held_out]
        for _ in range(min(_ROUNDS_PER_CHECK, _max_rounds(task) - len(self.trees))):
            self._add_tree(self._seed + len(self.trees), rate)
            self.losses.append(float((task.loss.value(targets, self._held_out_scores) * weights).sum()))

    def _add_tree(self, seed: int, rate: float) -> None:
        loss = self.task.loss
        steps, curvatures = loss.newton(self.task.targets, self._scores)
        self._residuals[:] = steps.T
        weights = self._weights * curvatures
        if is_sampled := self._sampled_share < 1:
            weights *= np.random.default_rng(seed).random(len(weights), np.float32) < self._sampled_share
        tree = shrink(self._grower.grow(weights, seed), self._shrinkage)
        if np.ndim(curvatures):  # Explanations weigh the leaves by their rows, and not by their curvatures.
            tree = tree.map_leaves(loss.exact_steps)._replace(leaf_weights=tree.leaf_sizes.astype(np.float64))
        self.trees.append(tree)
        tree_set = TreeSet(self.trees[-1:])
        if is_sampled:
            self._scores += rate * mean_values(tree_set, self.task.data.matrix, self._n_threads)
            self._held_out_scores = self._scores[self.held_out]
            return
        step = np.empty(tree_set.meta.n_values)
        _add_leaves(tree_set.handles, *self._grower.rows_by_leaf(), rate, step, len(step), self._scores)
        self._held_out_scores += rate * mean_values(tree_set, self.held_out_matrix, self._n_threads)

    def steps(self, matrix: Matrix, rounds: slice) -> np.ndarray | float:
        """What the trees of these rounds add to the scores."""
        trees = self.trees[rounds]
        return _rate(self.task) * len(trees) * mean_values(TreeSet(trees), matrix) if trees else 0.0

    def held_out_scores(self, n_rounds: int) -> np.ndarray:
        return self._held_out_scores - self.steps(self.held_out_matrix, slice(n_rounds, None))


@kernel
def _add_leaves(
    handles: Records, ids: Ints, leaf_starts: Ints, rate: float, step: Floats, n_values: int, scores: Floats
) -> None:
    """Add a new tree to the scores of its own rows. They need no walk: the grower has just sorted them by leaf."""
    handles, ids, leaf_starts, step, scores = as_buffers((handles, ids, leaf_starts, step, scores))
    _, leaf_sizes = leaf_statistics_of(handles[0])
    leaf = 0
    for node in range(handles[0].n_nodes):
        if nodes_of(handles[0])[node].test == LEAF:
            for value in range(n_values):
                step[value] = 0.0
            add_leaf_values(step, n_values, handles[0], node)
            for value in range(n_values):
                for row in range(leaf_starts[leaf], leaf_starts[leaf] + leaf_sizes[leaf]):
                    scores[ids[row] * n_values + value] += rate * step[value]
            leaf += 1


class _Chains(NamedTuple):
    trees: list[list[Tree]]  # By fold, and then by round. Every fold has as many.
    held_out: np.ndarray  # A `Member`'s `held_out` and `noisier`.


def _boost(task: BlendTask, recipe: BoostedMember, plan: Plan, starts: list[LinearTerm]) -> _Chains:
    chains = [_Chain(task, recipe, plan, fold, start) for fold, start in enumerate(starts)]
    n_threads = threads_worth(thread_count(task.params.n_jobs), len(task.folds), _ROWS_PER_THREAD)
    n_rounds = 0
    while len(chains[0].trees) < min(_max_rounds(task), n_rounds + _PATIENCE):
        map_on_threads(_Chain.add_trees, chains, n_threads)
        n_rounds = 1 + int(np.argmin(np.sum([chain.losses for chain in chains], axis=0)))
    return _Chains([chain.trees[:n_rounds] for chain in chains], _predict_held_out(task, chains, n_rounds, n_threads))


def _boost_without(
    task: BlendTask, recipe: BoostedMember, plan: Plan, starts: list[LinearTerm], names: Names, hidden: frozenset[int]
) -> tuple[_Chains, list[int]]:
    """Chains that start from what the linear term gives a new level in the hidden columns, and what they lean on."""
    plan = names.plan_without(plan, hidden)
    matrix = task.data.matrix.copy() if hidden else task.data.matrix
    for column in hidden:
        matrix[:, column] = names.hidden_codes(column)
    chains = _boost(replace(task, data=replace(task.data, matrix=matrix)), recipe, plan, starts)
    # The chains' trees do not show what the linear term has learned from a column, but a tree of the targets does.
    probe = replace(plan, targets=numeric_targets(task.targets), max_features=plan.meta.n_features)
    return chains, names.leaned_on(Grower(probe).grow(task.data.row_weights, task.seed))


def _graft_chains(task: BlendTask, names: Names, chains: _Chains, fallback: _Chains, column: int) -> _Chains:
    """Join the trees round by round. Each side stops by itself, and from then on adds nothing."""
    is_known = np.array([names.known_levels(column, task.folds != fold) for fold in range(N_FOLDS)])
    nothing = prune_at(chains.trees[0][0], np.inf).scaled(np.zeros(task.data.outputs.n_values))
    trees = [
        [graft(*pair, column, known) for pair in zip_longest(own, others, fillvalue=nothing)]
        for own, others, known in zip(chains.trees, fallback.trees, is_known, strict=True)
    ]
    return _Chains(trees, np.where(is_known[task.folds, names.codes[column], None], chains.held_out, fallback.held_out))


def _predict_held_out(task: BlendTask, chains: list[_Chain], n_rounds: int, n_threads: int) -> np.ndarray:
    """A `Member`'s `held_out` and `noisier`.

    The difference between two chains stands for a chain's noise. It is taken near each row and not at it, where the
    chains that learned the row agree. Only its size matters, so a large fold repeats that of a sample.
    """
    both = np.empty((2, *task.targets.shape))

    def predict_fold(fold: int) -> None:
        chain = chains[fold]
        own = chain.held_out_scores(n_rounds)
        sample = chain.held_out_matrix[:: len(own) // _ROWS_FOR_NOISE + 1]
        nearby = _nudged(sample, task.data.schema.n_codes > 0, task.seed_for("nudge"))
        first, second = (
            other.start.predict(nearby) + other.steps(nearby, slice(n_rounds))
            for other in (chains[fold - 1], chains[fold - 2])
        )
        both[:, chain.held_out] = own, own + np.resize(first - second, own.shape) / 2**0.5

    map_on_threads(predict_fold, range(N_FOLDS), n_threads)
    return both


def _nudged(matrix: Matrix, is_category: np.ndarray, seed: int) -> Matrix:
    """Each row's numbers, moved a little toward those of a random other row."""
    others = matrix[np.random.default_rng(seed).permutation(matrix.shape[0])]
    moved = matrix * (1 - _NUDGE) + others * _NUDGE
    if sparse.issparse(matrix):
        return moved
    return np.ascontiguousarray(np.where(is_category | np.isnan(moved), matrix, moved))
