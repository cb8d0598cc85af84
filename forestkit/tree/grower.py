"""The grower's Python side: it owns the working memory, which one thread reuses from tree to tree."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from forestkit.compiled.buffers import read_only, working_array
from forestkit.compiled.jit import Specialized
from forestkit.data.blocks import DenseSource
from forestkit.data.ranks import Ranks, SparseRanks
from forestkit.tree.criteria.registry import Choice
from forestkit.tree.draft import allocate_draft
from forestkit.tree.drawn import allocate_drawn
from forestkit.tree.features import BATCH_SIZE, Features, allocate_batch
from forestkit.tree.finish import Finisher, order_depth_first
from forestkit.tree.grow import Growth, Limits, grow
from forestkit.tree.levels import N_ORDERINGS, N_PLACEMENTS, allocate_levels
from forestkit.tree.monotonic import Constraints
from forestkit.tree.nodes import Layout, Tree
from forestkit.tree.prune import prune_at
from forestkit.tree.rows import Sample, allocate_rows
from forestkit.tree.search.across import allocate_across
from forestkit.tree.search.candidate import allocate_scratch
from forestkit.tree.sparse_keys import allocate_lookup
from forestkit.tree.split import SEARCHES, Searcher, Tuning
from forestkit.tree.targets import Targets


class Cancelled(Exception):
    """The fit has failed or been interrupted on another thread."""


@dataclass(frozen=True)
class Plan:
    """All that the trees of one fit share. Nothing writes to it."""

    ranks: Ranks
    source: DenseSource  # Of the values that the ranks do not keep.
    targets: Targets
    choice: Choice
    layout: Layout
    limits: Limits
    n_tried: int
    in_forest: bool
    noise_ratios: np.ndarray
    random_thresholds: bool
    directions: np.ndarray | None
    ccp_alpha: float
    tuning: Tuning

    @property
    def draws_features(self) -> bool:
        """If not, they are tried in their own order, and the tree does not depend on the seed."""
        return self.in_forest or self.random_thresholds or self.n_tried < self.layout.n_features


class Grower:
    def __init__(self, plan: Plan) -> None:
        targets, most_leaves = plan.targets, min(plan.limits.max_leaves, plan.targets.n_rows)
        searcher, rows = _allocate_searcher(plan, most_leaves), allocate_rows(targets.n_rows, targets.n_outputs)
        keeps_node_values = plan.directions is not None or not plan.choice.averages
        draft = allocate_draft(targets, most_leaves, plan.limits.best_first, keeps_node_values or targets.n_outputs > 1)
        self.plan, self._growth = plan, Growth(searcher, rows, draft, plan.limits)
        ranks = searcher.features.ranks
        source = plan.source._replace(values=read_only(plan.source.values))
        self._finisher = Finisher(plan.layout, targets, keeps_node_values, (ranks.columns, ranks.values, source))
        self._all_features, self._grow = searcher.features.order.copy(), Specialized(grow)
        self._order, self._targets = read_only(targets.order), read_only(targets.values)

    def grow(self, weights: np.ndarray, seed: int, is_cancelled: Callable[[], bool] = bool) -> Tree:
        """The tree on the rows that have weight. It depends on the plan, the weights and the seed alone."""
        searcher, rows, draft, limits = self._growth
        searcher.features.order[:], searcher.features.random_state[0] = self._all_features, seed
        sample = Sample(
            self._order, read_only(np.ascontiguousarray(weights, np.float64)), self._targets, len(self._order)
        )
        n_nodes = self._grow_some(sample, is_new=True)
        while not n_nodes:
            if is_cancelled():
                raise Cancelled
            n_nodes = self._grow_some(sample, is_new=False)
        if limits.best_first:
            order_depth_first(draft, n_nodes)
        tree = self._finisher.finish(draft, rows, n_nodes)
        if levels := self._growth.searcher.features.levels:
            orderings = levels.orderings[: levels.counts[N_ORDERINGS]]
            placements = levels.placements[: levels.counts[N_PLACEMENTS]]
            tree = tree._replace(orderings=orderings.copy(), placements=placements.copy())
        return prune_at(tree, self.plan.ccp_alpha)

    def _grow_some(self, sample: Sample, is_new: bool) -> int:
        searcher = self._growth.searcher
        levels = searcher.features.levels
        if levels is None:
            return self._grow(self._growth, sample, is_new, 0)
        # The kernel stops unless one more ordering is sure to fit.
        if levels.counts[N_PLACEMENTS] > len(levels.placements) - len(levels.codes):
            levels = levels._replace(placements=np.tile(levels.placements, 2))
            features = searcher.features._replace(levels=levels)
            self._growth = self._growth._replace(searcher=searcher._replace(features=features))
        return self._grow(self._growth, sample, is_new, len(levels.placements) - len(levels.codes))


def _allocate_searcher(plan: Plan, most_leaves: int) -> Searcher:
    n_rows, criterion = plan.targets.n_rows, plan.choice.criterion.allocate(plan.targets)
    features = _allocate_features(plan, most_leaves, len(criterion.totals))
    needs_own_turn, tuning = features.lookup or features.constraints, plan.tuning
    if features.levels and not plan.in_forest:  # Its keys depend on the node. A setting spares compiling once more.
        tuning = tuning._replace(rows_across=0, drawn_rows_across=0)
    return Searcher(
        criterion=criterion,
        features=features,
        batch=allocate_batch(n_rows, plan.n_tried, features.lookup is not None),
        across=None if needs_own_turn else allocate_across(plan.ranks.columns, features.levels),
        scratch=allocate_scratch(n_rows, criterion.most_channels(), criterion.may_sweep()),
        tuning=tuning,
        n_runs=working_array(len(SEARCHES), np.int64),
    )


def _allocate_features(plan: Plan, most_leaves: int, n_channels: int) -> Features:
    n_rows, n_features = plan.targets.n_rows, plan.layout.n_features
    lookup = constraints = None
    random_state = np.zeros(1, np.uint64)
    if isinstance(plan.ranks, SparseRanks):
        lookup = allocate_lookup(plan.ranks, plan.n_tried)
    if plan.directions is not None:
        bounds = np.full(2 * most_leaves, -np.inf), np.full(2 * most_leaves, np.inf)
        constraints = Constraints(read_only(plan.directions), *bounds, np.empty(3))
    return Features(
        ranks=type(plan.ranks)(plan.ranks.n_rows, *map(read_only, plan.ranks[1:])),
        lookup=lookup,
        levels=allocate_levels(
            plan.ranks.columns, n_rows, n_channels, plan.noise_ratios, random_state, per_node=not plan.in_forest
        ),
        constraints=constraints,
        drawn=allocate_drawn(n_features) if plan.random_thresholds else None,
        n_features=n_features,
        n_tried=plan.n_tried,
        shuffles=plan.draws_features,
        order=np.arange(n_features + BATCH_SIZE, dtype=np.int32) % n_features,  # A batch's spare lanes read on.
        random_state=random_state,
    )
