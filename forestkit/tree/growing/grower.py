"""Growing the trees of a plan: one tree from its row weights and its seed, and many trees on threads."""

from collections.abc import Callable
from typing import Any

import numpy as np

from forestkit.compiled.buffers import read_only
from forestkit.model.trees.prune import prune_at
from forestkit.model.trees.tree import Tree
from forestkit.threads import TaskQueue, run_on_threads, threads_worth
from forestkit.tree.features.categories import forget_orders
from forestkit.tree.growing.finalizer import TreeFinalizer, order_depth_first
from forestkit.tree.growing.pieces import MIN_PIECE_ROWS, grow_in_pieces
from forestkit.tree.growing.plan import Plan
from forestkit.tree.growing.worker import Worker
from forestkit.tree.rows import Sample

_CELLS_PER_THREAD = 3000  # Rows times `max_features`. With smaller trees, threads only wait for the GIL.
_MIN_ROWS_TO_COUNT = 1 << 15  # On a smaller table, the working memory is sized for all rows and not for the sample.
_SPARE_ROWS = 1.05  # Samples vary in size. This factor spares allocating again for each larger one.


def _never_cancelled() -> bool:
    return False


class Grower:
    """Grows the trees of one `Plan`, one at a time, each on up to `n_threads` threads."""

    def __init__(self, plan: Plan, n_threads: int = 1) -> None:
        self.plan = plan
        self._n_threads = 1 if plan.limits.best_first else n_threads  # Best first, each split waits for all before it.
        self._workers: list[Worker] = []
        self._order = read_only(plan.targets.order)
        self._targets = read_only(plan.targets.values)
        self._all_features = np.arange(plan.meta.n_features, dtype=np.int32)

    def grow(self, weights: np.ndarray, seed: int, is_cancelled: Callable[[], bool] = _never_cancelled) -> Tree:
        """Grow a tree on the rows with positive weight, and prune it at the plan's `ccp_alpha`.

        The tree depends only on the plan, the weights and the seed, and not on the number of threads.
        """
        n_rows = len(weights) if len(weights) < _MIN_ROWS_TO_COUNT else int(np.count_nonzero(weights > 0))
        if not self._workers or n_rows > self._workers[0].n_rows:
            self._allocate(min(int(n_rows * _SPARE_ROWS), len(weights)))
        leader = self._workers[0]
        features = leader.features
        features.order[: features.n_features] = self._all_features
        features.random_state[0] = seed
        if features.categories:
            forget_orders(features.categories)
        weights = read_only(np.ascontiguousarray(weights, self.plan.targets.weight_type))
        sample = Sample(order=self._order, weights=weights, targets=self._targets, n_rows=len(weights))

        _, rows, builder, limits = leader.state
        if len(self._workers) > 1:
            n_nodes, orders = grow_in_pieces(self._workers, sample, is_cancelled)
        else:
            if not leader.grow_some(sample, is_new=True):
                leader.finish(sample, is_cancelled)
            n_nodes = builder.progress["n_nodes"].item()
            orders = leader.stored_orders()
        if limits.best_first:
            order_depth_first(builder, n_nodes)
        tree = self._finalizer.finalize(builder, rows, n_nodes)
        if orders:
            tree = tree._replace(category_orders=orders[0], category_positions=orders[1])
        return prune_at(tree, self.plan.ccp_alpha)

    def rows_by_leaf(self) -> tuple[np.ndarray, np.ndarray]:
        """Row ids, and where each leaf's begin among them, for the last tree if it was not pruned."""
        state = self._workers[0].state
        return state.rows.ids, state.builder.leaf_starts

    def _allocate(self, n_rows: int) -> None:
        leader = Worker(self.plan, n_rows)
        n_workers = min(self._n_threads, n_rows // MIN_PIECE_ROWS)
        self._workers = [leader, *(Worker(self.plan, n_rows, leader) for _ in range(n_workers - 1))]
        self._finalizer = TreeFinalizer(self.plan, n_rows, leader.features.ranks)


def grow_on_threads(
    plan: Plan,
    n_trees: int,
    sample_of: Callable[[int], tuple[np.ndarray, int]],
    n_threads: int,
    report: Callable[[int], object] = lambda n_trees: None,
    finish: Callable[[Tree], Tree] | None = None,
    make_grower: Callable[[Plan, int], Any] = Grower,
) -> list[Tree]:
    """`sample_of(i)` gives tree i's row weights and seed, and `report` is called with 1 after each tree.
    `finish` turns each tree into the one that is kept.

    Each thread grows whole trees. If there are fewer trees than threads, each tree gets several. The calling thread is
    one of them, which lets it see Ctrl-C between two calls of the kernel.
    """
    trees: dict[int, Tree] = {}
    n_threads = threads_worth(n_threads, plan.targets.n_rows * plan.max_features, _CELLS_PER_THREAD)

    def work(queue: TaskQueue[int]) -> None:
        grower = make_grower(plan, -(-n_threads // max(n_trees, 1)))
        for index in queue:
            tree = grower.grow(*sample_of(index), lambda: queue.cancelled)
            trees[index] = finish(tree) if finish else tree
            report(1)

    run_on_threads(work, range(n_trees), n_threads)
    return [trees[index] for index in range(n_trees)]
