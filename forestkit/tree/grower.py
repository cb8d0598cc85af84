"""The grower's Python side: it owns the working memory, which one thread reuses from tree to tree."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from forestkit.compiled.buffers import read_only
from forestkit.data.ranks import Ranks, SparseRanks
from forestkit.tree.criteria.registry import Choice
from forestkit.tree.draft import Finisher, allocate_draft
from forestkit.tree.grow import Growth, Limits, grow, plant
from forestkit.tree.keys import SparseLookup
from forestkit.tree.levels import N_ORDERINGS, N_PLACEMENTS, allocate_levels
from forestkit.tree.monotonic import Constraints
from forestkit.tree.nodes import Layout, Tree
from forestkit.tree.prune import prune_at
from forestkit.tree.rows import allocate_rows, padded
from forestkit.tree.search.candidate import allocate_scratch
from forestkit.tree.split import Drawn, Features, Searcher, Tuning
from forestkit.tree.targets import Targets

_CACHE_BYTES = 1 << 22  # Smaller ranks are at hand anyway, and prefetching them only costs time.


class Cancelled(Exception):
    """The fit has failed or been interrupted on another thread."""


@dataclass(frozen=True)
class Plan:
    """All that the trees of one fit share. Nothing writes to it."""

    ranks: Ranks
    targets: Targets
    choice: Choice
    layout: Layout
    limits: Limits
    n_tried: int
    in_forest: bool
    random_thresholds: bool
    directions: np.ndarray | None
    ccp_alpha: float
    tuning: Tuning = field(default_factory=Tuning)

    @property
    def draws_features(self) -> bool:
        """If not, they are tried in their own order, and the tree does not depend on the seed."""
        return self.in_forest or self.random_thresholds or self.n_tried < self.layout.n_features


class Grower:
    def __init__(self, plan: Plan) -> None:
        targets, most_leaves = plan.targets, min(plan.limits.max_leaves, plan.targets.n_rows)
        criterion = plan.choice.criterion.allocate(targets)
        features = _allocate_features(plan, most_leaves, len(criterion.totals))
        searcher = Searcher(
            criterion, features, allocate_scratch(targets.n_rows, criterion.most_channels()), plan.tuning
        )
        rows = allocate_rows(targets.n_rows, targets.n_outputs)
        self.plan, self._growth = plan, Growth(searcher, rows, allocate_draft(targets, most_leaves), plan.limits)
        self._finisher = Finisher(plan.layout, targets, plan.directions is not None or not plan.choice.averages)
        self._all_features = features.order.copy()

    def grow(self, weights: np.ndarray, seed: int, is_cancelled: Callable[[], bool] = bool) -> Tree:
        """The tree on the rows that have weight. It depends on the plan, the weights and the seed alone."""
        targets, (searcher, rows, draft, _) = self.plan.targets, self._growth
        searcher.features.order[:], searcher.features.random_state[0] = self._all_features, seed
        plant(rows, draft, read_only(targets.order), read_only(weights), read_only(targets.values), targets.n_rows)
        while not (n_nodes := self._grow_some()):
            if is_cancelled():
                raise Cancelled
        tree = self._finisher.finish(draft, rows, searcher.features.ranks.values, n_nodes)
        if levels := self._growth.searcher.features.levels:
            orderings, placements = (
                levels.orderings[: levels.counts[N_ORDERINGS]],
                levels.placements[: levels.counts[N_PLACEMENTS]],
            )
            tree = tree._replace(orderings=orderings.copy(), placements=placements.copy())
        return prune_at(tree, self.plan.ccp_alpha)

    def _grow_some(self) -> int:
        searcher = self._growth.searcher
        levels = searcher.features.levels
        if levels is None:
            return grow(self._growth, 0)
        # The kernel stops unless one more ordering is sure to fit.
        if levels.counts[N_PLACEMENTS] > len(levels.placements) - len(levels.codes):
            levels = levels._replace(placements=np.tile(levels.placements, 2))
            features = searcher.features._replace(levels=levels)
            self._growth = self._growth._replace(searcher=searcher._replace(features=features))
        return grow(self._growth, len(levels.placements) - len(levels.codes))


def _allocate_features(plan: Plan, most_leaves: int, n_channels: int) -> Features:
    n_rows, n_features = plan.targets.n_rows, plan.layout.n_features
    lookup = constraints = None
    if isinstance(plan.ranks, SparseRanks):
        lookup = SparseLookup(np.zeros(2 * padded(n_rows), np.int32), np.empty(padded(n_rows), np.int32))
    if plan.directions is not None:
        constraints = Constraints(
            read_only(plan.directions), np.full(2 * most_leaves, -np.inf), np.full(2 * most_leaves, np.inf)
        )
    return Features(
        ranks=type(plan.ranks)(plan.ranks.n_rows, *map(read_only, plan.ranks[1:])),
        lookup=lookup,
        levels=allocate_levels(plan.ranks.columns, n_rows, n_channels, per_node=not plan.in_forest),
        constraints=constraints,
        n_features=n_features,
        n_tried=plan.n_tried,
        shuffles=plan.draws_features,
        exceeds_cache=plan.ranks.ranks.nbytes > _CACHE_BYTES,
        order=np.arange(n_features, dtype=np.int32),
        drawn=Drawn(np.empty(n_features)) if plan.random_thresholds else None,
        random_state=np.zeros(1, np.uint64),
    )
