"""Growing many trees at once, on whichever joblib backend is active. Threads are the default."""

import contextlib
import itertools
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from joblib.parallel import get_active_backend

from forestkit.data.weights import balancing_factors
from forestkit.ensemble.bagging.sampling import Sampler, TreeSeeds
from forestkit.model.tree import Tree
from forestkit.threads import TaskQueue, run_on_threads, thread_count
from forestkit.tree.growing.grower import Cancelled, Grower, Plan

_CELLS_PER_THREAD = 1000  # Rows times `max_features`. With smaller trees, threads only wait for the GIL.


@dataclass(frozen=True)
class TreeTask:
    """All that a worker needs to grow any tree of one fit, given that tree's seeds."""

    plan: Plan
    sampler: Sampler
    labels_to_balance: np.ndarray | None  # y, for class_weight="balanced_subsample".

    def sample_weights(self, seeds: TreeSeeds) -> np.ndarray:
        weights = self.sampler.row_weights(seeds.sample)
        if self.labels_to_balance is None:
            return weights
        return weights * balancing_factors(self.labels_to_balance, weights)


def shares_memory() -> bool:
    """Whether the active backend's workers are threads of this process."""
    return bool(getattr(get_active_backend(prefer="threads")[0], "uses_threads", False))


def grow_trees(
    task: TreeTask, seeds: list[TreeSeeds], n_jobs: int | None, report: Callable[[int], object]
) -> list[Tree]:
    """A tree for each pair of seeds, in their order. `report` is called with each number of trees that are done."""
    client = getattr(get_active_backend(prefer="threads")[0], "client", None) if seeds else None
    if client is not None and _runs_on_dask_worker():
        return _grow_on_threads(task, seeds, 1, report)  # Waiting for other tasks could leave no thread to run them.
    n_workers = min((thread_count if shares_memory() else effective_n_jobs)(n_jobs), len(seeds))
    if client is not None and n_workers == 0:
        raise RuntimeError("The Dask cluster has no workers. Start some, and wait with client.wait_for_workers(1).")
    if client is None and (n_workers <= 1 or shares_memory()):
        return _grow_on_threads(task, seeds, n_workers, report)
    # One batch for each worker, so that the ranks travel to it once.
    bounds = np.linspace(0, len(seeds), n_workers + 1).astype(int)
    batches = [seeds[start:stop] for start, stop in itertools.pairwise(bounds)]
    if client is None:
        results = Parallel(n_workers, batch_size=1)(delayed(_grow_batch)(task, batch) for batch in batches)
    else:
        results = _grow_on_dask(client, task, batches)
    trees = [tree for result in results for tree in result]
    report(len(trees))
    return trees


def _runs_on_dask_worker() -> bool:
    from distributed import get_worker

    try:
        get_worker()
    except ValueError:
        return False
    return True


def _grow_on_dask(client: Any, task: TreeTask, batches: list[list[TreeSeeds]]) -> list[list[Tree]]:
    """Grow each batch on the cluster. The `TreeTask`, which holds the ranks, travels as the result of a Dask task.

    So a worker's threads share it, and the scheduler can make it again. joblib would send it once for each thread, or
    scatter it, and scattered data is lost with the worker that holds it.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        shared = client.submit(partial(_identity, task), pure=False)  # Dask would search through an argument.
    futures = [client.submit(_grow_batch, shared, batch, pure=False) for batch in batches]
    try:
        return client.gather(futures)
    finally:
        client.cancel([shared, *futures])


def _identity(task: TreeTask) -> TreeTask:
    return task


def _grow_batch(task: TreeTask, seeds: Iterable[TreeSeeds]) -> list[Tree]:
    grower = Grower(task.plan)
    return [grower.grow(task.sample_weights(pair), pair.growth) for pair in seeds]


def _grow_on_threads(
    task: TreeTask, seeds: list[TreeSeeds], n_threads: int, report: Callable[[int], object]
) -> list[Tree]:
    """The calling thread grows trees too, which lets it see Ctrl-C between two calls of the kernel."""
    trees: dict[int, Tree] = {}
    n_threads = min(n_threads, 1 + task.plan.targets.n_rows * task.plan.max_features // _CELLS_PER_THREAD)

    def work(queue: TaskQueue[int]) -> None:
        grower = Grower(task.plan)
        with contextlib.suppress(Cancelled):  # The thread that failed reports why.
            for index in queue:
                weights = task.sample_weights(seeds[index])
                trees[index] = grower.grow(weights, seeds[index].growth, lambda: queue.cancelled)
                report(1)

    if seeds:
        run_on_threads(work, range(len(seeds)), n_threads)
    return [trees[index] for index in range(len(seeds))]
