"""Running tasks on several threads, as many as joblib's settings ask for.

joblib's own threads are not used: joblib polls them every 10 ms, which is longer than many jobs take, and they do not
start on systems without semaphores.
"""

import contextlib
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from typing import Any

from joblib import cpu_count
from joblib.parallel import SequentialBackend, get_active_backend
from threadpoolctl import ThreadpoolController

_ITEMS_PER_CALL = 10_000  # A kernel handles about this many in the time that Python takes around it.
_SECONDS_PER_WAIT = 0.1  # On Windows, Ctrl-C cannot interrupt a wait that has no timeout.
_MIN_POOL_THREADS = 32  # Lets `n_jobs` exceed the number of cores. A thread starts only when it is needed.


def thread_count(n_jobs: int | None) -> int:
    """The number of threads that `n_jobs` means on this machine, under the active joblib settings.

    joblib's `effective_n_jobs` counts the backend's workers, which may be a whole cluster's.
    """
    backend, configured = get_active_backend()
    count = 1 if isinstance(backend, SequentialBackend) else n_jobs or configured or 1
    return count if count > 0 else max(cpu_count() + 1 + count, 1)


def threads_worth(n_threads: int, n_items: int, items_per_thread: int = _ITEMS_PER_CALL) -> int:
    """The threads that pay for work on so many items. More would wait for the GIL.

    The default suits tasks that each make a few calls over `n_items` items.
    """
    return min(n_threads, 1 + n_items // items_per_thread)


@cache
def _blas_libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread. Its own threads ignore `n_jobs`, and after each call they spin on our threads' cores."""
    libraries = _blas_libraries()
    # The setting is the whole process's. If a fit on another thread has made it, that fit alone must restore it.
    is_serial = all(library["num_threads"] == 1 for library in libraries.info())
    with contextlib.nullcontext() if is_serial else libraries.limit(limits=1):
        yield


class Cancelled(Exception):
    """The job has failed or been interrupted on another thread, which reports why."""


class TaskQueue[Task]:
    """Tasks that several threads iterate over together. Each task goes to exactly one thread."""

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

    def serve(self, work: Callable[[TaskQueue[Task]], None]) -> None:
        """Run `work` on this queue. If it fails or is interrupted, the other threads get no more tasks."""
        try:
            work(self)
        except Cancelled:
            if not self.cancelled:  # It is an enclosing job that was cancelled.
                self.cancelled = True
                raise
        except BaseException:
            self.cancelled = True
            raise


class GrowingQueue[Task]:
    """Tasks that give rise to more tasks. Threads take the largest first, which shortens the wait for the last."""

    def __init__(self, tasks: Iterable[Task], size_of: Callable[[Task], int]) -> None:
        self._size_of = size_of
        self._tasks = sorted(tasks, key=size_of)
        self._n_running = 0
        self._changed = threading.Condition()

    def take(self, is_cancelled: Callable[[], bool]) -> Task | None:
        """The next task, which must be followed by `done`, or None once all are done."""
        with self._changed:
            while not is_cancelled():
                if self._tasks:
                    self._n_running += 1
                    return self._tasks.pop()
                if not self._n_running:
                    return None
                self._changed.wait(_SECONDS_PER_WAIT)
        raise Cancelled

    def done(self, new_tasks: Iterable[Task]) -> None:
        with self._changed:
            self._tasks = sorted([*self._tasks, *new_tasks], key=self._size_of)
            self._n_running -= 1
            self._changed.notify_all()


@cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    """The process's thread pool, which is kept because starting a thread takes as long as a small job.

    `process_id` is only the cache key: a forked process inherits no threads, and so needs a new pool.
    """
    return ThreadPoolExecutor(max(_MIN_POOL_THREADS, cpu_count()), "forestkit")


def run_on_threads[Task](work: Callable[[TaskQueue[Task]], None], tasks: Sequence[Task], n_threads: int) -> None:
    """Call `work` once on each of up to `n_threads` threads, including this one, with a common queue of the tasks."""
    queue = TaskQueue(tasks)
    helpers = []
    if (n_helpers := min(n_threads, len(tasks)) - 1) < 1:
        work(queue)
        return
    try:
        with contextlib.suppress(RuntimeError):  # No thread can start, as when Python is about to exit.
            for _ in range(n_helpers):
                helpers.append(_pool(os.getpid()).submit(queue.serve, work))
        queue.serve(work)
        helpers = _cancel_or_wait(helpers)
    except BaseException:
        queue.cancelled = True
        _cancel_or_wait(helpers)
        raise
    for finished in helpers:
        finished.result()


def _cancel_or_wait(helpers: list[Future[None]]) -> list[Future[None]]:
    """Cancel the helpers that have not started, wait for the others to finish, and return the finished ones."""
    started = [helper for helper in helpers if not helper.cancel()]
    while wait(started, _SECONDS_PER_WAIT).not_done:
        pass
    return started


def map_on_threads[Task, Result](
    function: Callable[[Task], Result], tasks: Sequence[Task], n_threads: int
) -> list[Result]:
    """`[function(task) for task in tasks]`, computed on up to `n_threads` threads."""
    results: list[Any] = [None] * len(tasks)

    def work(indices: Iterable[int]) -> None:
        for index in indices:
            results[index] = function(tasks[index])

    run_on_threads(work, range(len(tasks)), n_threads)
    return results
