"""Growing many trees at once, on whichever joblib backend is active. Threads are the default."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from joblib.parallel import get_active_backend

from forestkit.data.weights import balancing_factors
from forestkit.ensemble.sampling import Sampler
from forestkit.threads import TaskQueue
from forestkit.tree.grower import Cancelled, Grower, Plan
from forestkit.tree.nodes import Tree

_POLL_SECONDS = 5e-5


@dataclass(frozen=True)
class Job:
    plan: Plan
    sampler: Sampler
    labels_to_balance: np.ndarray | None  # Within each sample.

    def grow(self, grower: Grower, seeds: list[int], is_cancelled: Callable[[], bool] = bool) -> Tree:
        weights = self.sampler.row_weights(seeds[0])
        if self.labels_to_balance is not None:
            weights = weights * balancing_factors(self.labels_to_balance, weights)
        return grower.grow(weights, seeds[1], is_cancelled)


def grow_trees(job: Job, seeds: list[list[int]], n_jobs: int | None, report: Callable[[int], object]) -> list[Tree]:
    """`report` is told how many more trees are done."""
    n_workers = min(effective_n_jobs(n_jobs), len(seeds))
    if n_workers <= 1 or getattr(get_active_backend(prefer="threads")[0], "uses_threads", False):
        return _grow_on_threads(job, seeds, n_workers, report)
    # One task for each worker, so that the ranks travel to it once.
    bounds = np.linspace(0, len(seeds), n_workers + 1).astype(int)
    tasks = (delayed(_grow_batch)(job, seeds[bounds[i] : bounds[i + 1]]) for i in range(n_workers))
    trees = [tree for batch in Parallel(n_workers)(tasks) for tree in batch]
    report(len(trees))
    return trees


def _grow_batch(job: Job, seeds: Iterable[list[int]]) -> list[Tree]:
    grower = Grower(job.plan)
    return [job.grow(grower, pair) for pair in seeds]


def _grow_on_threads(job: Job, seeds: list[list[int]], n_threads: int, report: Callable[[int], object]) -> list[Tree]:
    """This thread is one of the workers, which lets it see Ctrl-C between two calls of the kernel."""
    trees: dict[int, Tree] = {}
    queue, failures = TaskQueue(range(len(seeds))), []

    def work(indices: Iterable[int]) -> None:
        grower = Grower(job.plan)
        for index in indices:
            trees[index] = job.grow(grower, seeds[index], lambda: queue.cancelled)
            report(1)

    def attempt(action: Callable[[], None]) -> None:
        try:
            action()
        except Cancelled:
            pass
        except BaseException as failure:
            queue.cancelled = True
            failures.append(failure)

    def wait() -> None:
        while parallel.n_completed_tasks < n_threads - 1:  # joblib's own wait sleeps 10 ms, and some fits take less.
            time.sleep(_POLL_SECONDS)

    if n_threads > 1:
        parallel = Parallel(n_threads, prefer="threads", return_as="generator", pre_dispatch="all")
        results = parallel(delayed(attempt)(lambda: work(queue)) for _ in range(n_threads - 1))
        attempt(lambda: work(queue))
        attempt(wait)
        list(results)
    elif seeds:
        work(queue)
    if failures:
        raise failures[0]
    return [trees[index] for index in range(len(seeds))]
