"""One thread's working memory, and its calls of the `grow` kernel."""

from collections.abc import Callable
from typing import Any

import numpy as np

from forestkit.compiled.buffers import read_only, working_array
from forestkit.compiled.jit import Specialized
from forestkit.data.ranks.arrays import SparseRanks
from forestkit.threads import Cancelled
from forestkit.tree.criteria.protocol import workspace_needs
from forestkit.tree.features.batch import BATCH_SIZE, Features, allocate_batch
from forestkit.tree.features.categories import allocate_categories, position_capacity, stored_orders, with_capacity
from forestkit.tree.features.monotonic import MonotonicConstraints
from forestkit.tree.features.random_thresholds import allocate_random_thresholds
from forestkit.tree.features.sparse_keys import allocate_lookup
from forestkit.tree.growing.binned import BinnedSplitter, allocate_binned_splitter
from forestkit.tree.growing.builder import allocate_builder
from forestkit.tree.growing.grow import GrowerState, grow
from forestkit.tree.growing.plan import Plan
from forestkit.tree.rows import Sample, allocate_rows
from forestkit.tree.search.kept_histograms import allocate_histograms
from forestkit.tree.search.node_feature import allocate_workspace
from forestkit.tree.search.splitter import SEARCHES, Splitter
from forestkit.tree.search.tiny_node import allocate_tiny_search

WORK_PER_CALL = 1 << 23  # Rows times features. A kernel cannot see Ctrl-C, so it returns after this many.


class Worker:
    """Grows nodes of trees that have up to `n_rows` rows. The memory is reused from tree to tree."""

    def __init__(self, plan: Plan, n_rows: int, leader: Worker | None = None) -> None:
        """With a `leader`, the worker writes to the leader's rows and nodes, so that both can grow the same tree."""
        max_leaves = min(plan.limits.max_leaves, n_rows)
        splitter: Any = (_allocate_binned if plan.bins else _allocate_splitter)(plan, n_rows, max_leaves)
        # With several outputs the builder holds every node's values, even if the fitted tree keeps only the leaves'.
        keeps_values = plan.keeps_node_values or plan.targets.n_outputs > 1
        builder = allocate_builder(plan.targets, max_leaves, plan.limits.best_first, keeps_values)
        if leader is None:
            rows = allocate_rows(n_rows, plan.targets.n_outputs, plan.targets.weight_type, plan.targets.values.dtype)
        else:
            rows, shared = leader.state.rows, leader.state.builder
            builder = builder._replace(
                arrays=shared.arrays,
                leaf_starts=shared.leaf_starts,
                threshold_bounds=shared.threshold_bounds,
                values=shared.values if keeps_values else builder.values,
            )
            if (bounds := leader.features.constraints) and (constraints := splitter.features.constraints):
                constraints = constraints._replace(lower=bounds.lower, upper=bounds.upper)
                splitter = splitter._replace(features=splitter.features._replace(constraints=constraints))
            if plan.bins:
                splitter = splitter.with_rows_of(leader.state.splitter)
        self.n_rows = n_rows
        self.state: GrowerState = GrowerState(splitter, rows, builder, plan.limits)
        self._grow = Specialized(grow)

    @property
    def features(self) -> Features:
        return self.state.splitter.features

    def stored_orders(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The category orders and positions that the nodes so far test, or None if no column is a category."""
        categories = self.features.categories
        return None if categories is None else stored_orders(categories)

    def grow_some(self, sample: Sample, is_new: bool = False, max_work: int = WORK_PER_CALL) -> bool:
        """Call the kernel once, and return whether no node is pending any more."""
        splitter = self.state.splitter
        categories = splitter.features.categories
        if categories is None:
            return self._grow(self.state, sample, is_new, max_work, 0)
        if (enlarged := with_capacity(categories)) is not categories:
            features = splitter.features._replace(categories=enlarged)
            self.state = self.state._replace(splitter=splitter._replace(features=features))
        return self._grow(self.state, sample, is_new, max_work, position_capacity(enlarged))

    def finish(self, sample: Sample, is_cancelled: Callable[[], bool]) -> None:
        """Grow all the pending nodes."""
        while not self.grow_some(sample):
            if is_cancelled():
                raise Cancelled


def _allocate_splitter(plan: Plan, n_rows: int, max_leaves: int) -> Splitter:
    criterion = plan.criterion_spec.criterion.allocate(plan.targets, n_rows)
    features = _allocate_features(plan, n_rows, max_leaves, len(criterion.totals))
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
        workspace=allocate_workspace(n_rows, *workspace_needs(criterion), plan.targets.weight_type),
        crossovers=crossovers,
        n_runs=working_array(len(SEARCHES), np.int64),
    )


def _allocate_binned(plan: Plan, n_rows: int, max_leaves: int) -> BinnedSplitter:
    assert plan.bins
    criterion = plan.criterion_spec.criterion.allocate(plan.targets, 0)
    features = _allocate_features(plan, n_rows, max_leaves, len(criterion.totals))
    histograms = allocate_histograms(plan.bins, criterion.n_outputs, plan.limits.max_depth)
    return allocate_binned_splitter(criterion, features, histograms)


def _allocate_features(plan: Plan, n_rows: int, max_leaves: int, n_channels: int) -> Features:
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
        random_thresholds=allocate_random_thresholds(plan.random_thresholds, n_features),
        n_features=n_features,
        max_features=plan.max_features,
        shuffles=plan.draws_features,
        order=np.arange(n_features + BATCH_SIZE, dtype=np.int32) % n_features,
        random_state=random_state,
    )
