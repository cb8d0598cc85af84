"""Jobs on several threads, as many as joblib's settings ask for.

joblib's own threads are checked every 10 ms, which is longer than many jobs take, and do not start on systems without
semaphores.
"""

import contextlib
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from typing import Any, Generic, TypeVar

from joblib import cpu_count
from joblib.parallel import SequentialBackend, get_active_backend

Task = TypeVar("Task")
Result = TypeVar("Result")

_SECONDS_PER_WAIT = 0.1  # On Windows, a wait without a limit is deaf to Ctrl-C.


def thread_count(n_jobs: int | None) -> int:
    """For this machine. joblib's own count is that of the backend's workers, which may be a whole cluster's."""
    backend, configured = get_active_backend()
    count = 1 if isinstance(backend, SequentialBackend) else n_jobs or configured or 1
    return count if count > 0 else max(cpu_count() + 1 + count, 1)


class TaskQueue(Generic[Task]):
    """Tasks that several threads iterate over together. Each task goes to one of them."""

    def __init__(self, tasks: Iterable[Task]) -> None:
        self._tasks = deque(tasks)
        self.cancelled = False

    def __iter__(self) -> Iterator[Task]:
        while not self.cancelled:
            try:
                task = self._tasks.popleft()
            except IndexError:
                return
            yield task

    def serve(self, work: Callable[["TaskQueue[Task]"], None]) -> None:
        """Run `work` on this queue. If it fails or is interrupted, the other threads get no more tasks."""
        try:
            work(self)
        except BaseException:
            self.cancelled = True
            raise


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Threads start when none is idle, and stay: starting one takes as long as a small job. A fork has none of them."""
    return ThreadPoolExecutor(max(32, cpu_count()), "forestkit")


def run_on_threads(work: Callable[[TaskQueue[Task]], None], tasks: Sequence[Task], n_threads: int) -> None:
    """Call `work` on up to `n_threads` threads, this one among them, which share out the tasks."""
    queue = TaskQueue(tasks)
    helpers = []
    if (n_helpers := min(n_threads, len(tasks)) - 1) < 1:
        work(queue)
        return
    try:
        with contextlib.suppress(RuntimeError):  # No thread can start, as when Python is about to exit.
            for _ in range(n_helpers):
                helpers.append(_pool(os.getpid()).submit(queue.serve, work))
        work(queue)
        helpers = _wait_for_those_started(helpers)
    except BaseException:
        queue.cancelled = True
        _wait_for_those_started(helpers)
        raise
    for finished in helpers:
        finished.result()


def _wait_for_those_started(helpers: list[Future[None]]) -> list[Future[None]]:
    started = [helper for helper in helpers if not helper.cancel()]
    while wait(started, _SECONDS_PER_WAIT).not_done:
        pass
    return started


def map_on_threads(function: Callable[[Task], Result], tasks: Sequence[Task], n_threads: int) -> list[Result]:
    results: list[Any] = [None] * len(tasks)

    def work(indices: Iterable[int]) -> None:
        for index in indices:
            results[index] = function(tasks[index])

    run_on_threads(work, range(len(tasks)), n_threads)
    return results
