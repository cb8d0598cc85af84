"""The grower's Python side: it owns the working memory, which one thread reuses from tree to tree."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from forestkit.compiled.buffers import read_only, working_array
from forestkit.compiled.jit import Specialized
from forestkit.data.blocks import DenseSource
from forestkit.data.ranks.arrays import Ranks, SparseRanks
from forestkit.model.prune import prune_at
from forestkit.model.tree import Tree, TreeMeta
from forestkit.tree.criteria.protocol import workspace_needs
from forestkit.tree.criteria.registry import CriterionSpec
from forestkit.tree.features.batch import BATCH_SIZE, Features, allocate_batch
from forestkit.tree.features.categories import allocate_categories, position_capacity, stored_orders, with_capacity
from forestkit.tree.features.monotonic import MonotonicConstraints
from forestkit.tree.features.random_thresholds import allocate_random_thresholds
from forestkit.tree.features.sparse_keys import allocate_lookup
from forestkit.tree.growing.builder import allocate_builder
from forestkit.tree.growing.finalizer import TreeFinalizer, order_depth_first
from forestkit.tree.growing.grow import GrowerState, Limits, grow
from forestkit.tree.rows import Sample, allocate_rows
from forestkit.tree.search.node_feature import allocate_workspace
from forestkit.tree.search.splitter import SEARCHES, SearchCrossovers, Splitter
from forestkit.tree.search.tiny_node import allocate_tiny_search
from forestkit.tree.targets import Targets


class Cancelled(Exception):
    """The fit has failed or been interrupted on another thread."""


@dataclass(frozen=True)
class Plan:
    """All that the trees of one fit share. It is only read, so threads can share it."""

    ranks: Ranks
    source: DenseSource  # The matrix X, for the thresholds of columns whose values `ranks` does not keep.
    targets: Targets
    criterion_spec: CriterionSpec
    meta: TreeMeta
    limits: Limits
    max_features: int
    in_forest: bool  # A forest's tree always shuffles the features, and orders each category once.
    noise_ratios: np.ndarray  # By feature, and 0 for none. See `data/pooling.py`.
    random_thresholds: bool
    directions: np.ndarray | None  # By feature: the monotonic constraint, 1, -1 or 0. None if there is none at all.
    ccp_alpha: float
    crossovers: SearchCrossovers

    @property
    def draws_features(self) -> bool:
        """Whether nodes try the features in random order.

        If not, features are tried in column order, and the seed affects only categories that have a noise ratio.
        """
        return self.in_forest or self.random_thresholds or self.max_features < self.meta.n_features


def never_cancelled() -> bool:
    return False


class Grower:
    """Grows the trees of one `Plan`, one at a time. Each thread needs a separate grower."""

    def __init__(self, plan: Plan) -> None:
        targets = plan.targets
        max_leaves = min(plan.limits.max_leaves, plan.targets.n_rows)
        splitter = _allocate_splitter(plan, max_leaves)
        rows = allocate_rows(targets.n_rows, targets.n_outputs)
        keeps_node_values = plan.directions is not None or not plan.criterion_spec.predicts_mean
        # With several outputs the builder holds every node's values, even if the fitted tree keeps only the leaves'.
        keeps_values = keeps_node_values or targets.n_outputs > 1
        builder = allocate_builder(targets, max_leaves, plan.limits.best_first, keeps_values)
        self.plan = plan
        self._state = GrowerState(splitter, rows, builder, plan.limits)
        ranks = splitter.features.ranks
        source = plan.source._replace(values=read_only(plan.source.values))
        self._finalizer = TreeFinalizer(plan.meta, targets, keeps_node_values, (ranks.columns, ranks.values, source))
        self._all_features = splitter.features.order.copy()
        self._grow = Specialized(grow)
        self._order = read_only(targets.order)
        self._targets = read_only(targets.values)

    def grow(self, weights: np.ndarray, seed: int, is_cancelled: Callable[[], bool] = never_cancelled) -> Tree:
        """Grow a tree on the rows with positive weight, and prune it at the plan's `ccp_alpha`.

        The tree depends only on the plan, the weights and the seed.
        """
        splitter, rows, builder, limits = self._state
        splitter.features.order[:] = self._all_features
        splitter.features.random_state[0] = seed
        weights = read_only(np.ascontiguousarray(weights, np.float64))
        sample = Sample(order=self._order, weights=weights, targets=self._targets, n_rows=len(self._order))
        n_nodes = self._grow_some(sample, is_new=True)
        while not n_nodes:
            if is_cancelled():
                raise Cancelled
            n_nodes = self._grow_some(sample, is_new=False)
        if limits.best_first:
            order_depth_first(builder, n_nodes)
        tree = self._finalizer.finalize(builder, rows, n_nodes)
        if categories := self._state.splitter.features.categories:
            orders, positions = stored_orders(categories)
            tree = tree._replace(category_orders=orders, category_positions=positions)
        return prune_at(tree, self.plan.ccp_alpha)

    def _grow_some(self, sample: Sample, is_new: bool) -> int:
        """Call the kernel once. Returns the number of nodes, or 0 if the tree is not yet complete."""
        splitter = self._state.splitter
        categories = splitter.features.categories
        if categories is None:
            return self._grow(self._state, sample, is_new, 0)
        if (enlarged := with_capacity(categories)) is not categories:
            categories = enlarged
            features = splitter.features._replace(categories=categories)
            self._state = self._state._replace(splitter=splitter._replace(features=features))
        return self._grow(self._state, sample, is_new, position_capacity(categories))


def _allocate_splitter(plan: Plan, max_leaves: int) -> Splitter:
    n_rows = plan.targets.n_rows
    criterion = plan.criterion_spec.criterion.allocate(plan.targets)
    features = _allocate_features(plan, max_leaves, len(criterion.totals))
    has_tiny_search = features.lookup is None and features.constraints is None
    crossovers = plan.crossovers
    if features.categories and not plan.in_forest:
        # A single tree orders categories in each node, which the tiny-node search cannot do. Turning the search off by
        # its crossovers, and not by None, lets trees and forests share one compiled kernel.
        crossovers = crossovers._replace(tiny_rows_per_feature=0, tiny_rows_per_random_feature=0)
    return Splitter(
        criterion=criterion,
        features=features,
        batch=allocate_batch(n_rows, plan.max_features, features.lookup is not None),
        tiny_search=allocate_tiny_search(plan.ranks.columns, features.categories) if has_tiny_search else None,
        workspace=allocate_workspace(n_rows, *workspace_needs(criterion)),
        crossovers=crossovers,
        n_runs=working_array(len(SEARCHES), np.int64),
    )


def _allocate_features(plan: Plan, max_leaves: int, n_channels: int) -> Features:
    n_rows = plan.targets.n_rows
    n_features = plan.meta.n_features
    lookup = None
    constraints = None
    random_state = np.zeros(1, np.uint64)
    if isinstance(plan.ranks, SparseRanks):
        lookup = allocate_lookup(plan.ranks, plan.max_features)
    if plan.directions is not None:
        constraints = MonotonicConstraints(
            directions=read_only(plan.directions),
            lower=np.full(2 * max_leaves, -np.inf),
            upper=np.full(2 * max_leaves, np.inf),
            current=np.empty(2),
            child_value=np.empty(1),
        )
    return Features(
        ranks=type(plan.ranks)(plan.ranks.n_rows, *map(read_only, plan.ranks[1:])),
        lookup=lookup,
        categories=allocate_categories(
            plan.ranks.columns, n_rows, n_channels, plan.noise_ratios, random_state, per_node=not plan.in_forest
        ),
        constraints=constraints,
        random_thresholds=allocate_random_thresholds(n_features) if plan.random_thresholds else None,
        n_features=n_features,
        max_features=plan.max_features,
        shuffles=plan.draws_features,
        order=np.arange(n_features + BATCH_SIZE, dtype=np.int32) % n_features,
        random_state=random_state,
    )
