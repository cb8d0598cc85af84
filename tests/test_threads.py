import multiprocessing
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import pytest
from threadpoolctl import threadpool_info

from forestkit.threads import map_on_threads, serial_blas, thread_count


def count_threads(n_threads):
    barrier = threading.Barrier(n_threads, timeout=60)
    return len(set(map_on_threads(lambda _: (barrier.wait(), threading.get_ident())[1], range(n_threads), n_threads)))


def test_jobs_inside_jobs_get_threads_of_their_own():
    assert map_on_threads(count_threads, [2, 3, 4], 3) == [2, 3, 4]


def test_no_thread_works_on_after_a_failure():
    barrier, finished = threading.Barrier(2, timeout=60), []

    def fail_or_finish(_):
        barrier.wait()
        if threading.current_thread() is threading.main_thread():
            raise KeyError
        time.sleep(0.05)
        finished.append(True)

    with pytest.raises(KeyError):
        map_on_threads(fail_or_finish, range(9), 2)
    assert finished == [True]


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_starts_its_own_threads():
    count_threads(3)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(count_threads, [3]) == 3


def test_the_number_of_threads_follows_joblibs_conventions():
    assert [thread_count(n_jobs) for n_jobs in (None, 3, -1, -10_000)] == [1, 3, joblib.cpu_count(), 1]
    with joblib.parallel_config(n_jobs=5):
        assert [thread_count(None), thread_count(2)] == [5, 2]
    with joblib.parallel_config(backend="sequential"):
        assert thread_count(4) == 1


def test_jobs_still_run_while_python_exits():
    script = "import atexit, forestkit.threads as t; atexit.register(lambda: print(t.map_on_threads(abs, [-1, -2], 2)))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[1, 2]"


def test_blas_is_restored_after_two_uses_that_overlap():
    def counts():
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    before, first, second = counts(), serial_blas(), serial_blas()
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        one.submit(first.__enter__).result()
        other.submit(second.__enter__).result()
        assert counts() <= {1}
        one.submit(first.__exit__, None, None, None).result()
        other.submit(second.__exit__, None, None, None).result()
    assert counts() == before
