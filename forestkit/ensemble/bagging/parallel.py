"""Growing many trees at once, on whichever joblib backend is active. Threads are the default."""

import itertools
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from joblib.parallel import get_active_backend

from forestkit.data.targets.weights import balancing_factors
from forestkit.ensemble.bagging.fallbacks import FallbackGrower, Names
from forestkit.ensemble.bagging.sampling import Sampler, TreeSeeds
from forestkit.model.trees.tree import Tree
from forestkit.threads import thread_count
from forestkit.tree.growing.grower import Grower, grow_on_threads
from forestkit.tree.growing.plan import Plan


@dataclass(frozen=True)
class TreeTask:
    """All that a worker needs to grow any tree of one fit, given that tree's seeds."""

    plan: Plan
    sampler: Sampler
    labels_to_balance: np.ndarray | None  # y, for class_weight="balanced_subsample".
    names: Names | None  # The categories that may need a fallback, if there are any.
    finish: Callable[[Tree], Tree] | None = None

    def sample(self, seeds: TreeSeeds) -> tuple[np.ndarray, int]:
        """The row weights and the seed that a grower takes."""
        weights = self.sampler.row_weights(seeds.sample)
        if self.labels_to_balance is not None:
            weights = weights * balancing_factors(self.labels_to_balance, weights)
        return weights, seeds.growth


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
    if shares_memory() or not seeds:
        return _grow_on_threads(task, seeds, thread_count(n_jobs), report)
    n_workers = min(effective_n_jobs(n_jobs), len(seeds))
    if client is not None and n_workers == 0:
        raise RuntimeError("The Dask cluster has no workers. Start some, and wait with client.wait_for_workers(1).")
    if client is None and n_workers <= 1:
        return _grow_on_threads(task, seeds, 1, report)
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


def _grow_batch(task: TreeTask, seeds: list[TreeSeeds]) -> list[Tree]:
    return _grow_on_threads(task, seeds, 1, lambda n_trees: None)


def _grow_on_threads(
    task: TreeTask, seeds: list[TreeSeeds], n_threads: int, report: Callable[[int], object]
) -> list[Tree]:
    make_grower = Grower if task.names is None else partial(FallbackGrower, task.names)
    return grow_on_threads(
        task.plan, len(seeds), lambda index: task.sample(seeds[index]), n_threads, report, task.finish, make_grower
    )
