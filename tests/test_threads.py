import multiprocessing
import threading
import time

import pytest

from forestkit.threads import map_on_threads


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
