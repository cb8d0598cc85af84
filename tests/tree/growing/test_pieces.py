"""A tree that grows on several threads has the bits of one that grows on one."""

import threading
import tracemalloc

import numpy as np
import pytest
from fingerprints import CASES, CATEGORIES, digest, problem
from scipy import sparse

from forestkit import DecisionTreeClassifier, DecisionTreeRegressor, RandomForestRegressor
from forestkit.data.training import ReadOptions, read_training_set
from forestkit.estimators.decision_tree import tree_params
from forestkit.tree.growing import pieces, worker
from forestkit.tree.growing.grower import Grower
from forestkit.tree.planning import make_plan

N_ROWS = 30_000


@pytest.fixture
def workers_used(monkeypatch):
    """The workers that took a piece. The first waits for a second, or on a busy machine it might take them all."""
    used, joined, start = set(), threading.Condition(), pieces._start

    def note_and_start(own, piece):
        with joined:
            used.add(own)
            joined.notify_all()
            assert joined.wait_for(lambda: len(used) > 1, timeout=60)
        start(own, piece)

    monkeypatch.setattr(pieces, "_start", note_and_start)
    return used


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("alone", [True, False], ids=["tree", "forest"])
def test_any_number_of_threads_gives_the_same_bits(case, alone, workers_used):
    kind, parameters, n_classes, n_outputs, _ = CASES[case]
    X, y, weights = problem(n_classes, n_outputs, N_ROWS)
    X = sparse.csr_array(X) if case == "sparse" else X
    model = kind(1, max_features=4, min_impurity_decrease=1e-7, random_state=0, **parameters)
    model = model.estimator if alone else model
    expected = digest(model.fit(X, y, weights), X[:500])
    for n_jobs in (2, 5):
        workers_used.clear()
        assert digest(model.set_params(n_jobs=n_jobs).fit(X, y, weights), X[:500]) == expected
        assert len(workers_used) > 1


@pytest.mark.parametrize(
    "model",
    [
        DecisionTreeRegressor(ccp_alpha="cv", cv=2, **CATEGORIES),
        DecisionTreeRegressor(max_depth=1),
        DecisionTreeRegressor(max_depth=3, min_weight_fraction_leaf=0.1),
        DecisionTreeRegressor(min_samples_split=10**6),
        DecisionTreeRegressor(max_leaf_nodes=40, max_features=2, random_state=0),
        RandomForestRegressor(2, store_targets=True, random_state=0),
        RandomForestRegressor(3, max_samples=0.1, random_state=0),
    ],
    ids=repr,
)
def test_limits_and_options_do_not_depend_on_the_threads(model):
    X, y, _ = problem(0, 1, N_ROWS)
    assert digest(model.set_params(n_jobs=7).fit(X, y), X) == digest(model.set_params(n_jobs=1).fit(X, y), X)


def test_a_failure_in_one_piece_reaches_the_caller(monkeypatch):
    calls, finish = [], worker.Worker.finish

    def fail_once(*arguments):
        calls.append(1)
        if len(calls) == 2:
            raise MemoryError
        finish(*arguments)

    monkeypatch.setattr(worker.Worker, "finish", fail_once)
    X, y, _ = problem(3, 1, N_ROWS)
    with pytest.raises(MemoryError):
        DecisionTreeClassifier(n_jobs=3).fit(X, y)


def plan_for(X, y):
    data = read_training_set(X, y, None, ReadOptions("tree", False, None, None))
    return make_plan(tree_params(DecisionTreeRegressor()), data, in_forest=True)


def test_working_memory_follows_the_sample():
    X = np.random.default_rng(0).normal(size=(200_000, 2))
    plan = plan_for(X, X[:, 0])

    def peak_bytes(weights):
        Grower(plan).grow(weights, 0)  # Compiling takes memory too.
        tracemalloc.start()
        Grower(plan).grow(weights, 0)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert peak_bytes(1.0 * (np.arange(len(X)) % 10 == 0)) < 0.12 * peak_bytes(np.ones(len(X)))


def test_a_grower_takes_samples_of_any_size_in_turn():
    X, y, _ = problem(0, 1, 40_000)
    plan = plan_for(X, y)
    reused = Grower(plan, 2)
    for step in (100, 1, 50):
        weights = 1.0 * (np.arange(len(X)) % step == 0)
        assert reused.grow(weights, 1).nodes.tobytes() == Grower(plan).grow(weights, 1).nodes.tobytes()
