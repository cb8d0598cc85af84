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
from forestkit.compiled.jit import Specialized, kernel
from forestkit.data.matrix.blocks import Matrix
from forestkit.data.ranks.bins import make_bins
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
from forestkit.model.trees.tree_set import TreeSet
from forestkit.model.walking.predict import mean_values
from forestkit.threads import map_on_threads, thread_count, threads_worth
from forestkit.tree.growing.grower import Grower
from forestkit.tree.growing.plan import Plan
from forestkit.tree.planning import make_plan
from forestkit.tree.targets import numeric_targets

_ROUNDS_PER_CHECK = 4
_ROWS_AT_DEPTH = 150_000  # All trees get a level deeper here, and again at each four times as many rows.
_ROWS_PER_THREAD = 500  # With fewer rows, chains only wait for the GIL.
_FEW_ROWS = 5  # The least weight of a leaf, where it has one. More would hide a small class, however plain its signal.
_WIDE_RANGE = 0.5  # Of the targets, over their mean. A float32 could lose the detail in a narrower one.
_NUDGE = 0.1  # The share of the way to another row.
_ROWS_FOR_NOISE = 500  # In each fold.


class Pace(NamedTuple):
    """How a member's chains grow, at an effort of 1. More effort gives more rounds and smaller steps."""

    is_binned: bool
    rate: float
    max_rounds: int
    depth: int
    deeper_at: tuple[int, ...]  # The rounds at which trees get a level deeper: a chain that goes on has more to find.
    stride: int  # After the first few rounds, the held-out loss is taken after every so many.
    tolerance: float  # The share by which each round must lower that loss.
    patience: int  # Rounds without a lower loss, after which the chains stop.


EXACT = Pace(False, rate=0.4, max_rounds=60, depth=10, deeper_at=(), stride=1, tolerance=0.0, patience=6)
BINNED = Pace(
    True,
    rate=0.5,
    max_rounds=240,
    depth=8,
    deeper_at=(24, 48, 72),
    stride=4,
    tolerance=1e-4,
    patience=1,
)


class BoostedMember(NamedTuple):
    task: BlendTask
    name: str
    splitter: str
    share: float  # Of the features that a node tries.
    shrinkage: float
    starts_linear: bool = False
    pace: Pace = EXACT

    @property
    def rate(self) -> float:
        return min(self.pace.rate / self.task.params.effort**0.5, 1.0)

    @property
    def max_rounds(self) -> int:
        return math.ceil(self.task.params.effort * self.pace.max_rounds)

    def fit(self) -> Member:
        task, data, pace = self.task, self.task.data, self.pace
        depth = pace.depth + (2 * len(data.y) // _ROWS_AT_DEPTH).bit_length() // 2
        # Where outliers weigh little, a leaf of their own would still take their whole error for its step.
        min_rows = _FEW_ROWS if pace.is_binned or task.loss.discounts_outliers else 0
        limits = {"max_depth": depth, "min_weight_fraction_leaf": min_rows / len(data.y)}
        params = task.tree_params(self.name, self.splitter, self.share, **limits)
        # Each chain puts its steps in place of these targets, which only set their unit to 1.
        as_numbers = replace(data, y=np.ones_like(task.targets), outputs=Outputs(data.outputs.n_values))
        plan = make_plan(params, as_numbers, in_forest=True)
        terms = fit_linear_terms(task, pace.is_binned) if self.starts_linear else None
        weights_by_fold = (task.weights * (task.folds != fold) for fold in range(N_FOLDS))
        starts = terms or [LinearTerm.constant(task.loss.start(task.targets, own)) for own in weights_by_fold]
        if (names := find_names(data)) is None:
            chains = _boost(self, plan, starts)
        else:
            grow = partial(_boost_without, self, plan, starts, names)
            chains = with_fallbacks(grow, partial(_graft_chains, task, names))
        trees = [tree for own in chains.trees for tree in own]
        name = f"linear term and {self.name}" if terms else self.name
        scale = self.rate * len(chains.trees[0])
        return Member(name, trees, scale, starts, fold_bits(task.folds, N_FOLDS), *chains.held_out)


class _Chain:
    def __init__(self, recipe: BoostedMember, plan: Plan, fold: int, start: LinearTerm) -> None:
        self.task = task = recipe.task
        self.start = start
        self.held_out = np.flatnonzero(task.folds == fold)
        self.held_out_matrix = task.data.matrix[self.held_out]
        self.trees: list[Tree] = []
        self.losses: dict[int, float] = {}  # On the fold, by the number of trees.
        self._recipe = recipe
        self._seed = task.seed_for(f"{recipe.name} {fold}") << 32
        scores = start.predict(task.data.matrix)
        self._held_out_scores = scores[self.held_out]
        # Bins round each row's step anyway, and NumPy finds an exponential several times faster as a float32.
        is_class = task.data.outputs.classes is not None
        is_coarse = plan.bins and (is_class or (task.loss.link and np.ptp(task.targets) > _WIDE_RANGE))
        self._scores = scores.astype(np.float32 if is_coarse else np.float64)  # The held-out rows' stay at the start.
        self._targets = task.targets.astype(self._scores.dtype) if is_class else task.targets
        self._weights = task.data.row_weights * (task.folds != fold)
        self._residuals = np.empty(task.targets.shape[::-1])  # The grower reads these as its targets.
        self._add_leaves = Specialized(_add_leaves)
        self._n_threads = max(1, thread_count(task.params.n_jobs) // N_FOLDS)
        self._grower = Grower(replace(plan, targets=plan.targets._replace(values=self._residuals)), self._n_threads)

    def add_trees(self) -> None:
        weights, targets = self.task.weights[self.held_out], self._targets[self.held_out]
        stop = min(len(self.trees) + _ROUNDS_PER_CHECK, self._recipe.max_rounds)
        stride = self._recipe.pace.stride if self.trees else 1
        for first in range(len(self.trees), stop, stride):
            for _ in range(min(stride, stop - first)):
                self._add_tree()
            self._held_out_scores += self.steps(self.held_out_matrix, slice(first, None))
            losses = self.task.loss.value(targets, self._held_out_scores.astype(targets.dtype, copy=False))
            self.losses[len(self.trees)] = float((losses * weights).sum())

    def _add_tree(self) -> None:
        loss, plan = self.task.loss, self._grower.plan
        if len(self.trees) in self._recipe.pace.deeper_at:
            limits = plan.limits._replace(max_depth=plan.limits.max_depth + 1)
            self._grower = Grower(replace(plan, limits=limits), self._n_threads)
        steps, curvatures = loss.newton(self._targets, self._scores)
        self._residuals[:] = steps.T
        tree = self._grower.grow(self._weights * curvatures, self._seed + len(self.trees))
        tree = shrink(tree, self._recipe.shrinkage)
        if np.ndim(curvatures):  # Explanations weigh the leaves by their rows, and not by their curvatures.
            tree = loss.with_exact_steps(tree)._replace(leaf_weights=tree.leaf_sizes.astype(np.float64))
        self.trees.append(tree)
        leaves = _Leaves(tree.nodes, len(tree.nodes), tree.entries, tree.leaf_sizes, *self._grower.rows_by_leaf())
        self._add_leaves(leaves, self._recipe.rate, tree.meta.n_values, self._scores)

    def steps(self, matrix: Matrix, rounds: slice) -> np.ndarray | float:
        """What the trees of these rounds add to the scores."""
        trees = self.trees[rounds]
        return self._recipe.rate * len(trees) * mean_values(TreeSet(trees), matrix, self._n_threads) if trees else 0.0

    def held_out_scores(self, n_rounds: int) -> np.ndarray:
        return self._held_out_scores - self.steps(self.held_out_matrix, slice(n_rounds, None))


class _Leaves(NamedTuple):
    """A tree that has just grown and been shrunk, so that each leaf has an entry for each value, and its rows."""

    nodes: Records
    n_nodes: int
    entries: Records
    sizes: Ints
    ids: Ints
    starts: Ints


@kernel
def _add_leaves(tree: _Leaves, rate: float, n_values: int, scores: Floats) -> None:
    """Add a tree to the scores of its own rows. They need no walk: the grower has just sorted them by leaf."""
    tree, scores = as_buffers((tree, scores))
    leaf = 0
    for node in range(tree.n_nodes):
        if tree.nodes[node].test != LEAF:
            continue
        for column in range(n_values):
            value = tree.nodes[node].threshold if n_values == 1 else tree.entries[leaf * n_values + column].value
            for row in range(tree.starts[leaf], tree.starts[leaf] + tree.sizes[leaf]):
                scores[tree.ids[row] * n_values + column] += rate * value
        leaf += 1


class _Chains(NamedTuple):
    trees: list[list[Tree]]  # By fold, and then by round. Every fold has as many.
    held_out: np.ndarray  # A `Member`'s `held_out` and `noisier`.


def _boost(recipe: BoostedMember, plan: Plan, starts: list[LinearTerm]) -> _Chains:
    task, pace = recipe.task, recipe.pace
    n_threads = threads_worth(thread_count(task.params.n_jobs), len(task.folds), _ROWS_PER_THREAD)
    if pace.is_binned:
        bins = make_bins(plan.ranks, task.data.matrix, n_threads)
        plan = replace(plan, ranks=bins.ranks, bins=bins)
    chains = map_on_threads(lambda fold: _Chain(recipe, plan, fold, starts[fold]), range(N_FOLDS), n_threads)
    # Outliers add so much to the absolute error that any progress would seem too little.
    tolerance = 0.0 if task.loss.discounts_outliers else pace.tolerance
    n_rounds = 0
    while len(chains[0].trees) < min(recipe.max_rounds, n_rounds + pace.patience):
        map_on_threads(_Chain.add_trees, chains, n_threads)
        n_rounds = min(chains[0].losses, key=lambda n: sum(own.losses[n] for own in chains) * (1 + tolerance) ** n)
    return _Chains([chain.trees[:n_rounds] for chain in chains], _predict_held_out(task, chains, n_rounds, n_threads))


def _boost_without(
    recipe: BoostedMember, plan: Plan, starts: list[LinearTerm], names: Names, hidden: frozenset[int]
) -> tuple[_Chains, list[int]]:
    """Chains that start from what the linear term gives a new level in the hidden columns, and what they lean on."""
    task = recipe.task
    plan = names.plan_without(plan, hidden)
    matrix = task.data.matrix.copy() if hidden else task.data.matrix
    for column in hidden:
        matrix[:, column] = names.hidden_codes(column)
    chains = _boost(recipe._replace(task=replace(task, data=replace(task.data, matrix=matrix))), plan, starts)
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
