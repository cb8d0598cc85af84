"""The survival forest, against Kaplan-Meier, Nelson-Aalen and Harrell's concordance written out naively."""

import itertools
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import N, arrow_table
from sklearn.model_selection import GridSearchCV
from sklearn.utils import estimator_checks

import forestkit
from forestkit import RandomSurvivalForest


def structured(times, events):
    return np.rec.fromarrays([np.asarray(events, bool), np.asarray(times, float)], names="status,days").view(np.ndarray)


def problem(n_rows, seed=0, crosses=False):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4))
    if crosses:  # Both groups have the same median.
        lives = (rng.exponential(size=n_rows) / np.log(2)) ** np.where(X[:, 0] > 0, 0.25, 1.6)
    else:
        lives = rng.exponential(size=n_rows) * np.exp(-X[:, 0])
    ends = rng.exponential(3, n_rows)
    return X, structured(np.minimum(lives, ends).round(1 + crosses), lives <= ends)


def naive_curves(y, weights, times):
    survival, hazard = [], []
    for time in times:
        ratios = [
            weights[(y["days"] == t) & y["status"]].sum() / weights[y["days"] >= t].sum()
            for t in np.unique(y["days"][(y["days"] <= time) & (weights > 0)])
        ]
        survival.append(np.prod([1 - ratio for ratio in ratios]))
        hazard.append(sum(ratios))
    return np.array([survival, hazard])


def naive_concordance(y, risks, weights):
    right = comparable = 0
    for (a, risk_a, weight_a), (b, risk_b, weight_b) in itertools.permutations(zip(y, risks, weights, strict=True), 2):
        if a["status"] and (a["days"] < b["days"] or (a["days"] == b["days"] and not b["status"])):
            comparable += weight_a * weight_b
            right += weight_a * weight_b * (0.5 if abs(risk_a - risk_b) <= 1e-8 else risk_a > risk_b)
    return right / comparable


X, Y = problem(150)
WEIGHTS = np.random.default_rng(1).integers(0, 4, 150) * 0.3


@pytest.mark.parametrize("weights", [np.ones(150), WEIGHTS], ids=["plain", "weighted"])
def test_a_single_leaf_is_kaplan_meier_and_nelson_aalen(weights):
    forest = RandomSurvivalForest(2, bootstrap=False, min_samples_split=1000).fit(X, Y, weights)
    assert_array_equal(forest.unique_times_, np.unique(Y["days"][weights > 0]))
    survival, hazard = naive_curves(Y, weights, forest.unique_times_)
    assert_allclose(forest.predict_survival_function(X[:2], return_array=True), [survival] * 2, atol=1e-14)
    assert_allclose(forest.predict_cumulative_hazard_function(X[:2], return_array=True), [hazard] * 2)
    assert_allclose(forest.predict(X[:1]), hazard[forest.is_event_time_].sum())


@pytest.mark.parametrize("max_depth", [1, None])
def test_a_forests_curves_are_the_means_of_its_leaves_at_any_times(max_depth):
    forest = RandomSurvivalForest(3, max_depth=max_depth, bootstrap=False, random_state=0).fit(X, Y)
    leaves = forest.apply(X)
    times = [2.05, 0, 0.3, 99, 0.3]
    for row in range(0, 150, 30):
        survival, hazard = np.mean([naive_curves(Y, 1.0 * (own == own[row]), times) for own in leaves.T], axis=0)
        assert_allclose(forest.predict_survival_function(X, times=times)[row], survival, atol=1e-14)
        assert_allclose(forest.predict_cumulative_hazard_function(X, times=times)[row], hazard)
        assert_allclose(forest.predict_survival_function(X)[row](times), survival, atol=1e-14)
    assert forest.partial_dependence(X, 0, grid=[X[0, 0]]).individual[0] == forest.predict(X[:1])
    hazards = forest.predict_cumulative_hazard_function(X, return_array=True)
    assert_allclose(forest.predict(X), hazards[:, forest.is_event_time_].sum(axis=1))


@pytest.mark.parametrize("weights", [np.ones(150), WEIGHTS], ids=["plain", "weighted"])
def test_the_scores_are_harrells_concordance(weights):
    stump = RandomSurvivalForest(1, max_depth=2, random_state=0).fit(X, Y)
    assert stump.score(X, Y, weights) == pytest.approx(naive_concordance(Y, stump.predict(X), weights))
    forest = RandomSurvivalForest(30, oob_score=True, random_state=0).fit(X, Y, weights)
    rows = weights > 0
    assert forest.oob_score_ == pytest.approx(naive_concordance(Y[rows], forest.oob_prediction_[rows], weights[rows]))
    assert 0.65 < forest.oob_score_ < forest.score(X, Y, weights) - 0.05


def test_it_sees_curves_that_cross():
    X, y = problem(2000, crosses=True)
    forest = RandomSurvivalForest(30, min_samples_leaf=20, random_state=0).fit(X, y)
    curves = forest.predict_survival_function(X, times=[0.4, 1.6])
    gap = curves[X[:, 0] > 0].mean(axis=0) - curves[X[:, 0] < 0].mean(axis=0)
    assert_allclose(gap, [0.31, -0.38], atol=0.07)
    importance = forest.oob_importance(X, y)
    assert importance.mean[0] > 10 * np.abs(importance.mean[1:]).max()


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table, dict])
def test_y_may_be_a_table_and_x_a_raw_one(library):
    table, y = arrow_table(), Y[:N]
    expected = RandomSurvivalForest(3, random_state=0).fit(table, y).predict(table)
    given = library({"time": y["days"].copy(), "event": y["status"].astype(int)})
    assert_array_equal(RandomSurvivalForest(3, random_state=0).fit(table, given).predict(table), expected)


def test_the_same_bits_on_any_threads_after_a_warm_start_and_from_a_file(tmp_path):
    X, y = problem(12_000)

    def answers(forest):
        curves = forest.predict_survival_function(X[:500], times=[0.5, 2])
        return np.concatenate(
            [forest.predict(X), curves.ravel(), forest.oob_importance(X, y).mean, [forest.oob_score_]]
        )

    options = {"oob_score": True, "min_samples_leaf": 30, "random_state": 0}
    forest = RandomSurvivalForest(30, **options).fit(X, y)
    forest.save(tmp_path / "model")
    warm = (
        RandomSurvivalForest(28, warm_start=True, n_jobs=3, **options).fit(X, y).set_params(n_estimators=30).fit(X, y)
    )
    for other in (warm, forestkit.load(tmp_path / "model"), pickle.loads(pickle.dumps(forest))):
        assert_array_equal(answers(other), answers(forest))


def test_low_memory_keeps_only_the_risks():
    small, whole = (RandomSurvivalForest(3, low_memory=own, random_state=0).fit(X, Y) for own in (True, False))
    assert_array_equal(pickle.loads(pickle.dumps(small)).predict(X), whole.predict(X))
    assert_allclose(np.mean([tree.predict(X) for tree in small.estimators_], axis=0), whole.predict(X))
    with pytest.raises(ValueError, match="low_memory=False"):
        small.predict_survival_function(X)


def test_the_plot_draws_each_rows_curve():
    forest = RandomSurvivalForest(3, random_state=0).fit(X, Y)
    ax = forest.plot(X[:2], labels=["_a$x$", "b"])
    assert_allclose(ax.lines[1].get_ydata()[1:], forest.predict_survival_function(X[1:2], return_array=True)[0])
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["_a$x$", "b"]


def test_it_works_in_scikit_learns_tools():
    for check in (
        "no_attributes_set_in_init",
        "get_params_invariance",
        "set_params",
        "parameters_default_constructible",
    ):
        getattr(estimator_checks, f"check_{check}")("RandomSurvivalForest", RandomSurvivalForest())
    search = GridSearchCV(RandomSurvivalForest(5, random_state=0), {"min_samples_split": [1000, 20]}, cv=3).fit(X, Y)
    assert search.best_params_ == {"min_samples_split": 20}


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.ones((3, 2)), "columns 'time' and 'event'"),
        (None, "columns 'time' and 'event'"),
        ({"time": [1, 2, 3], "event": [1, 2, 1]}, "'event' of y holds 2 in row 1"),
        ({"time": [1, -2, 3], "event": [1, 0, 1]}, "'time' of y is negative in row 1"),
        ({"time": [1, None, 3], "event": [1, 0, 1]}, "'time' of y contains NaN.*row 1"),
        ({"time": [1, 2, np.inf], "event": [1, 0, 1]}, "infinity"),
        ({"time": [1, 2, 3], "event": ["dead", "alive", "dead"]}, "'event' of y .1 for an event.* must hold numbers"),
        ({"time": [1, 2, 3], "event": [0, 0, 0]}, "No row with weight has an event"),
        ({"time": [1, 2], "event": [1, 1]}, "inconsistent numbers"),
        ({"entry": [0, 1, 2], "time": [1, 2, 3], "event": [1, 0, 1]}, "'entry' besides.*Late entries"),
        (pl.DataFrame({"time": [1, 2, 3], "event": [1, 0, 1], "cause": [1, 0, 2]}), "'cause' besides"),
        (np.ones(3, [("event", bool), ("time", float), ("start", float)]), "'start' besides"),
    ],
)
def test_a_bad_y_is_named(y, message):
    with pytest.raises(ValueError, match=message):
        RandomSurvivalForest(2).fit(X[:3], y)


def test_other_mistakes_are_named():
    forest = RandomSurvivalForest(2).fit(X, Y)
    with pytest.raises(ValueError, match="times must be"):
        forest.predict_survival_function(X, times=[np.nan])
    with pytest.raises((TypeError, ValueError), match="return_array must be"):
        forest.predict_survival_function(X, [1, 2])
    with pytest.raises(ValueError, match="No pair"):
        forest.score(X[:2], {"time": [1, 2], "event": [0, 1]})
    with pytest.raises(ValueError, match="X and y that every tree"):
        forest.oob_importance(X, Y[::-1])


def test_an_index_that_arrow_stored_is_no_column_of_y():
    y = pd.DataFrame({"time": [1, 2, 3], "event": [1, 0, 1]}, index=[7, 3, 4])
    assert RandomSurvivalForest(2).fit(X[:3], pa.table(y)).unique_times_.tolist() == [1, 2, 3]


def test_the_samples_are_the_rows_that_each_tree_was_grown_on():
    forest = RandomSurvivalForest(3, random_state=0).fit(X, Y, WEIGHTS)
    for tree, rows in zip(forest, forest.estimators_samples_, strict=True):
        assert WEIGHTS[rows].all()
        assert len(rows) > len(set(rows))
        sizes = np.bincount(tree.apply(X[np.unique(rows)]))
        assert [leaf.n_samples for leaf in tree.root.leaves()] == sizes[sizes > 0].tolist()


def test_step_functions_are_equal_if_their_steps_are():
    forest = RandomSurvivalForest(3, random_state=0).fit(X, Y)
    first, again, other = forest.predict_survival_function(X[[0, 0, 1]])
    assert first == again != other
    assert first != forest.predict_cumulative_hazard_function(X[:1])[0]
    assert first != RandomSurvivalForest(3).fit(X[:50], Y[:50]).predict_survival_function(X[:1])[0]
    assert first != "a curve"
    assert len({first, again, other}) == 2


def test_the_risk_is_explained_and_its_interactions_are_found():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 4))
    y = {"time": rng.exponential(np.exp(2 * X[:, 1] * X[:, 3])), "event": rng.random(1500) < 0.8}
    forest = RandomSurvivalForest(20, max_features=None, random_state=0).fit(X, y)
    explanation = forest.explain(X[:50])
    assert_allclose(explanation.base_values + explanation.values.sum(axis=1), forest.predict(X[:50]))
    assert "Shapley values of the risk" in repr(explanation)
    assert forest.interactions(X).pairs[0] == ("x1", "x3")
