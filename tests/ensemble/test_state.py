import _thread
import copy
import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from samples import X4, Y4, smooth_problem
from sklearn.exceptions import NotFittedError

from forestkit import DecisionTreeRegressor, RandomForestClassifier, RandomForestRegressor
from forestkit.tree.growing import grower, worker

NUMBERS, Y = smooth_problem(0, 5000, 16)
X = pd.DataFrame(NUMBERS).assign(text=np.digitize(NUMBERS[:, 1], [-1, 0, 1]).astype(str))


def forest(n_estimators=10, **parameters):
    return RandomForestRegressor(n_estimators, **{"max_features": 3, "random_state": 0} | parameters)


@pytest.mark.parametrize(("backend", "n_jobs"), [("threading", 2), ("threading", 5), ("loky", 2), ("sequential", 2)])
def test_any_backend_gives_the_same_bits(backend, n_jobs):
    expected = forest().fit(X, Y).predict(X)
    with joblib.parallel_config(backend=backend, n_jobs=n_jobs):
        assert_array_equal(forest().fit(X, Y).predict(X), expected)


def test_trees_grow_on_as_many_threads_as_joblib_is_told(monkeypatch):
    barrier, grow = threading.Barrier(3, timeout=60), grower.Grower.grow

    def meet_and_grow(*arguments):
        barrier.wait()
        return grow(*arguments)

    monkeypatch.setattr(grower.Grower, "grow", meet_and_grow)
    with joblib.parallel_config(n_jobs=3):
        assert len(forest(3).fit(X, Y)) == 3


@pytest.mark.parametrize(
    "random_state", [lambda: 0, lambda: np.random.RandomState(0), lambda: np.random.default_rng(0)]
)
def test_warm_start_gives_the_same_bits(random_state):
    whole = forest(40, oob_score=True, random_state=random_state()).fit(X, Y)
    parts = forest(5, warm_start=True, random_state=random_state()).fit(X, Y)
    parts.set_params(n_estimators=40, oob_score=True).fit(X, Y)
    assert_array_equal(parts.predict(X), whole.predict(X))
    assert_array_equal(parts.oob_prediction_, whole.oob_prediction_)


@pytest.mark.parametrize(
    ("parameters", "rows", "labels", "message"),
    [
        ({}, {"b": [0, 1, 2, 3]}, Y4, "lacks columns"),
        ({}, {"a": [0, 1, 2, 3], "b": 1}, Y4, "columns of the first fit"),
        ({}, {"a": [0, 1, 2, 3]}, Y4 + 1, "other classes"),
        ({"n_estimators": 2}, {"a": [0, 1, 2, 3]}, Y4, "n_estimators"),
        ({"oob_score": True}, {"a": [1, 0, 2, 3]}, Y4, "same rows"),
    ],
)
def test_warm_start_refuses_what_does_not_continue_the_fit(parameters, rows, labels, message):
    model = RandomForestClassifier(3, warm_start=True).fit(pd.DataFrame({"a": [0, 1, 2, 3]}), Y4)
    with pytest.raises(ValueError, match=message):
        model.set_params(**{"n_estimators": 6} | parameters).fit(pd.DataFrame(rows), labels)
    assert len(model) == 3


def test_a_failed_fit_leaves_the_earlier_model_or_none(classifier):
    model = classifier()
    with pytest.raises(ValueError, match="infinity"):
        model.fit([[0, np.inf]], ["other"])
    with pytest.raises(NotFittedError):
        model.predict(X4)
    with pytest.raises(ValueError, match="infinity"):
        model.fit(X4, Y4).fit([[0, np.inf]], ["other"])
    assert_array_equal(model.predict(X4), Y4)
    assert model.n_features_in_ == 1


@pytest.fixture
def interruptible():
    """A shell's background job starts with SIGINT ignored, and then `interrupt_main` does nothing."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("interruptible")
@pytest.mark.parametrize(
    "model", [DecisionTreeRegressor(), RandomForestRegressor(4, bootstrap=False, n_jobs=2)], ids=repr
)
def test_an_interrupt_stops_every_worker_in_the_middle_of_a_tree(monkeypatch, model):
    model.fit(X4, Y4)
    grow, results = worker.Worker.grow_some, []

    def interrupt_and_grow(*arguments, **keywords):
        if not results:
            _thread.interrupt_main()
        results.append(grow(*arguments, **keywords))
        return results[-1]

    monkeypatch.setattr(worker.Worker, "grow_some", interrupt_and_grow)
    with pytest.raises(KeyboardInterrupt):
        model.fit(np.arange(60_000)[:, None], np.arange(60_000) % 2)  # One tree takes hundreds of calls.
    assert len(results) < 20
    assert not any(results)
    assert_array_equal(model.predict(X4), Y4)


def test_a_failure_on_a_worker_reaches_the_caller(monkeypatch):
    grow, has_failed = grower.Grower.grow, threading.Event()

    def fail_off_the_main_thread(*arguments):
        if threading.current_thread() is not threading.main_thread():
            has_failed.set()
            raise MemoryError
        has_failed.wait(60)
        return grow(*arguments)

    monkeypatch.setattr(grower.Grower, "grow", fail_off_the_main_thread)
    with pytest.raises(MemoryError):
        forest(n_jobs=2).fit(X, Y)


def test_many_threads_may_predict_at_once():
    model = forest(n_jobs=2).fit(X, Y)
    batches = [X[start : start + size] for start in range(8) for size in (1, 40, 4500)]
    with ThreadPoolExecutor(8) as pool:
        for batch, result in zip(batches, pool.map(model.predict, batches), strict=True):
            assert_array_equal(result, model.predict(batch))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_does_not_depend_on_the_original(duplicate):
    model = forest().fit(X, Y)
    expected, other = model.predict(X), duplicate(model)
    for tree in model._model.tree_set.trees:
        tree.nodes["threshold"] = 0
    assert_array_equal(other.predict(X), expected)


def test_a_memory_mapped_model_predicts(tmp_path):
    model = forest().fit(X, Y)
    joblib.dump(model, tmp_path / "model")
    loaded = joblib.load(tmp_path / "model", mmap_mode="r")
    assert_array_equal(loaded.predict(X), model.predict(X))
    assert loaded[0].prune(n_leaves=5).to_text() == model[0].prune(n_leaves=5).to_text()


def test_the_callers_arrays_are_neither_changed_nor_kept(regressor):
    given = np.where(NUMBERS[:200] > 2, np.nan, NUMBERS[:200]), Y[:200].copy(), np.linspace(0.1, 2, 200)
    before = copy.deepcopy(given)
    model = regressor().fit(*given)
    expected = model.predict(before[0])
    for array, original in zip(given, before, strict=True):
        assert_array_equal(array, original)
        array[:] = 0
    assert_array_equal(model.predict(before[0]), expected)


def test_a_node_takes_about_32_bytes():
    trees = forest().fit(NUMBERS, Y)._model.tree_set.trees
    n_bytes = sum(part.nbytes for tree in trees for part in tree if isinstance(part, np.ndarray))
    assert n_bytes < 32 * sum(len(tree.nodes) for tree in trees)


def test_warm_start_keeps_up_with_the_columns():
    days, hours = (pd.DataFrame({"t": pd.date_range("2020-01-01", periods=2, freq=step)}) for step in "Dh")
    model = RandomForestRegressor(1, bootstrap=False, warm_start=True).fit(days, [0, 1])
    assert model.set_params(n_estimators=2).fit(hours, [0, 1])[1].root.left.rule == "t <= 2020-01-01 00:30"
    with pytest.raises(ValueError, match="'t' of X has another type"):
        model.set_params(n_estimators=3, categorical_features=["t"]).fit(hours, [0, 1])


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_threads_work_where_joblib_runs_serially(backend):
    script = f"""
import joblib, numpy as np, forestkit
X = np.random.default_rng(0).normal(size=(3000, 5))
with joblib.parallel_config(backend={backend!r}):
    one, two = (forestkit.RandomForestRegressor(6, n_jobs=n, random_state=0).fit(X, X[:, 0]) for n in (1, 2))
assert (one.predict(X) == two.predict(X)).all()
"""
    subprocess.run(
        [sys.executable, "-c", script], env=os.environ | {"JOBLIB_MULTIPROCESSING": "0"}, check=True, timeout=600
    )
