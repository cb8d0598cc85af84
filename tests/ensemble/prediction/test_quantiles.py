import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import smooth_problem

from forestkit import ExtraTreesRegressor, RandomForestRegressor
from forestkit.ensemble.prediction import quantiles

X, Y = smooth_problem(0)


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"min_samples_leaf": 8, "n_jobs": 2},
        {"ccp_alpha": 0.01},
        {"max_leaf_nodes": 5},
        {"bootstrap": False, "max_features": 2},
    ],
    ids=str,
)
@pytest.mark.parametrize("weighted", [False, True])
def test_quantiles_equal_a_naive_weighted_quantile(parameters, weighted):
    y, w, rows = (
        Y.round(1),
        np.random.default_rng(0).uniform(0.5, 2, 300) if weighted else np.ones(300),
        smooth_problem(1, 600)[0],
    )
    forest = RandomForestRegressor(7, store_targets=True, random_state=0, **parameters).fit(X, y, w)
    per_draw = np.maximum(w / w.mean(), 1) if forest.bootstrap else w
    masses = 0
    for tree, drawn in zip(forest, forest.estimators_samples_, strict=True):
        shared = (tree.apply(rows)[:, None] == tree.apply(X)) * np.bincount(drawn, minlength=300) * per_draw
        masses += shared / shared.sum(axis=1, keepdims=True)
    levels = [0.9001, 0, 0.1001, 0.5001, 1]
    expected = [np.quantile(y[mass > 0], levels, weights=mass[mass > 0], method="inverted_cdf") for mass in masses]
    assert_array_equal(forest.predict_quantiles(rows, levels), expected)
    assert_allclose(masses @ y / 7, forest.predict(rows), atol=1e-12)


def test_a_quantile_exactly_on_a_step_takes_the_lower_target():
    forest = RandomForestRegressor(3, bootstrap=False, store_targets=True).fit(np.zeros((10, 1)), np.arange(10))
    assert_array_equal(forest.predict_quantiles([[0]], np.arange(1, 11) / 10), [np.arange(10)])


def noisy_problem(varies, seed):
    rng = np.random.default_rng(seed)
    X = rng.random((12_000, 4))
    return X, 4 * X[:, 0] + rng.normal(size=len(X)) * (0.05 + 2 * X[:, 1] ** 3 if varies else 1)


@pytest.mark.parametrize("varies", [False, True])
@pytest.mark.parametrize("shrinkage", [0, 20])
def test_intervals_cover_as_asked_and_follow_the_noise(varies, shrinkage):
    coverages = []
    for seed in range(4):
        X, y = noisy_problem(varies, seed)
        forest = RandomForestRegressor(store_targets=True, oob_score=True, shrinkage=shrinkage, random_state=0)
        forest.fit(X[:4000], y[:4000])
        for coverage in (0.5, 0.9):
            low, high = forest.predict_interval(X[4000:], coverage).T
            covered = (low <= y[4000:]) & (y[4000:] <= high)
            coverages.append(covered.mean())
        constant = 2 * np.quantile(np.abs(forest.oob_prediction_ - y[:4000]), 0.9)
        assert (high - low).mean() < constant * (0.9 if varies else 1.05)
        if varies:  # Where the noise is greatest, most of a constant width's shortfall is gone.
            is_noisy, by_constant = X[4000:, 1] > 0.75, np.abs(forest.predict(X[4000:]) - y[4000:]) <= constant / 2
            assert 0.9 - covered[is_noisy].mean() < (0.9 - by_constant[is_noisy].mean()) / 2.5
    assert_allclose(np.reshape(coverages, (4, 2)).mean(axis=0), [0.5, 0.9], atol=0.02)


def test_intervals_follow_the_offset_and_scale_of_y():
    y = (Y * 16).round()
    plain, moved = (
        RandomForestRegressor(30, store_targets=True, random_state=0).fit(X, t).predict_interval(X)
        for t in (y, y / 8 + 1e9)
    )
    assert_allclose((moved - 1e9) * 8, plain, atol=0.01)


@pytest.mark.parametrize("value", [0.1, 0.7, 9.99])
def test_the_interval_of_a_constant_holds_it_despite_rounding(value):
    low, high = RandomForestRegressor(store_targets=True).fit(X, 0 * Y + value).predict_interval(X).T
    assert ((low <= value) & (value <= high) & (high - low < 1e-12)).all()


def test_groups_are_the_unit_of_calibration():
    forest = RandomForestRegressor(30, store_targets=True).fit(X, Y, groups=np.arange(300) // 100)
    with pytest.raises(ValueError, match="has 3"):
        forest.predict_interval(X)


def test_a_tree_of_a_quantile_forest_can_be_stored_alone():
    tree = RandomForestRegressor(2, store_targets=True).fit(X, Y)[0]
    assert_array_equal(pickle.loads(pickle.dumps(tree)).predict(X), tree.predict(X))


def test_warm_start_keeps_quantiles_and_intervals():
    whole = RandomForestRegressor(20, store_targets=True, random_state=0).fit(X, Y)
    parts = (
        RandomForestRegressor(10, store_targets=True, warm_start=True, random_state=0)
        .fit(X, Y)
        .set_params(n_estimators=20)
    )
    with pytest.raises(ValueError, match="same X, y and groups"):
        parts.fit(X, -Y)
    with pytest.raises(ValueError, match="must stay"):
        parts.set_params(store_targets=False).fit(X, Y)
    parts.set_params(store_targets=True)
    assert_array_equal(parts.fit(X, Y).predict_interval(X), whole.predict_interval(X))
    assert_array_equal(parts.predict_quantiles(X, [0.3]), whole.predict_quantiles(X, [0.3]))


@pytest.mark.parametrize(
    ("forest", "call", "message"),
    [
        (RandomForestRegressor(2), lambda forest: forest.predict_quantiles(X, [0.5]), "store_targets=True"),
        (RandomForestRegressor(2), lambda forest: forest.predict_interval(X), "store_targets=True"),
        (ExtraTreesRegressor(2, store_targets=True), lambda forest: forest.predict_interval(X), "bootstrap=True"),
        (RandomForestRegressor(2, store_targets=True), lambda forest: forest.predict_quantiles(X, [50]), "quantiles"),
        (RandomForestRegressor(2, store_targets=True), lambda forest: forest.predict_interval(X, 90), "coverage"),
        (RandomForestRegressor(2, store_targets=True), lambda forest: forest.predict_interval(X, 0.999), "999 rows"),
    ],
)
def test_what_a_forest_cannot_give_says_what_to_change(forest, call, message):
    with pytest.raises(ValueError, match=message):
        call(forest.fit(X, Y))


@pytest.mark.parametrize("constraint", [[1, 0], {0: 1}])
def test_quantiles_and_intervals_refuse_a_constraint_that_they_cannot_keep(constraint):
    X, y = smooth_problem(0, n_features=2)
    forest = RandomForestRegressor(30, monotonic_cst=constraint, store_targets=True).fit(X, y)
    with pytest.raises(ValueError, match="predict_quantiles cannot keep monotonic_cst"):
        forest.predict_quantiles(X, [0.5])
    with pytest.raises(ValueError, match="predict_interval cannot keep monotonic_cst"):
        forest.predict_interval(X)
    assert forest.set_params(monotonic_cst=[0, 0]).fit(X, y).predict_interval(X).shape == (300, 2)


def test_intervals_past_the_training_dates_warn_unless_periods_were_left_out():
    coverages = []
    for seed in range(8):
        rng, days = np.random.default_rng(seed), np.repeat(np.arange(900), 3)
        X = pd.DataFrame({"day": pd.Timestamp("2021") + pd.to_timedelta(days, "D"), "x": rng.normal(size=2700)})
        y = X.x + rng.normal(size=130)[days // 7] + rng.normal(size=2700) / 2  # Each week has a level of its own.
        past, future, forest = X[:2100], X[2100:], RandomForestRegressor(50, store_targets=True, random_state=0)
        forest.fit(past, y[:2100], groups=np.arange(2100) % 200 if seed % 2 else None).predict_interval(past)
        with pytest.warns(UserWarning, match="Column 'day' of X is past the last training date"):
            naive = forest.predict_interval(future)
        by_month = forest.fit(past, y[:2100], groups=past.day.dt.to_period("M")).predict_interval(future)
        coverages.append([np.mean((low <= y[2100:]) & (y[2100:] <= high)) for low, high in (naive.T, by_month.T)])
    naive, by_month = np.mean(coverages, axis=0)
    assert naive < 0.8
    assert by_month == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("digits", [0, 9])
def test_large_leaves_are_searched_and_give_the_same_quantiles(digits, monkeypatch):
    (X, y), levels = smooth_problem(0, 4000), [0.9, 0, 0.25, 0.5, 1]
    forest = RandomForestRegressor(7, max_depth=3, store_targets=True, random_state=0)
    searched = forest.fit(X, y.round(digits), np.arange(4000) % 3).predict_quantiles(X[:300], levels)
    assert forest._derived["cumulative"] is not None
    monkeypatch.setattr(quantiles, "_MAX_SAMPLES_TO_SPREAD", np.inf)
    assert_array_equal(pickle.loads(pickle.dumps(forest)).predict_quantiles(X[:300], levels), searched)


def test_intervals_of_a_price_stay_at_or_above_zero_and_keep_their_coverage():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(4000, 2))
    prices = np.exp(table[:, 0] + rng.normal(size=4000))
    forest = RandomForestRegressor(store_targets=True, random_state=0).fit(table[:2000], prices[:2000])
    low, high = forest.predict_interval(table[2000:]).T
    assert low.min() == 0
    assert np.mean((low <= prices[2000:]) & (prices[2000:] <= high)) == pytest.approx(0.9, abs=0.025)
