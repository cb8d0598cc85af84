"""Categories with many small levels are used where they matter, and cost little where they do not."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from samples import smooth_problem

from forestkit import (
    BlendedForestRegressor,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreesClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
)

SIGNALS = {
    "alone": lambda effect, x: effect,
    "beside a column": lambda effect, x: effect + x,
    "behind a column": lambda effect, x: effect + 4 * x,
    "as a slope": lambda effect, x: np.sign(effect) * x,
}


def panel(n_levels, rows_a_level, signal, seed=0):
    """Training and test tables with their targets. The first has so many rows for each level."""
    rng = np.random.default_rng(seed)
    effects, parts = rng.normal(size=n_levels), []
    for codes in (rng.permutation(np.arange(n_levels * rows_a_level) % n_levels), rng.integers(0, n_levels, 2000)):
        X = pd.DataFrame({"region": [f"r{code:04}" for code in codes], "x": rng.normal(size=len(codes))})
        parts += [X, SIGNALS[signal](effects[codes], X.x) + rng.normal(size=len(codes)) / 5]
    return parts


def as_codes(X):
    return X.assign(region=X.region.str[1:].astype(int))


def error(model, X, y):
    return np.mean((model.predict(X) - y) ** 2)


@pytest.mark.parametrize("signal", SIGNALS)
@pytest.mark.parametrize(("n_levels", "rows_a_level"), [(33, 9), (60, 3), (60, 9), (60, 10), (60, 20), (400, 3)])
def test_a_forest_is_no_worse_than_on_plain_codes(n_levels, rows_a_level, signal):
    errors = []
    for seed in range(3):
        X, y, new_X, new_y = panel(n_levels, rows_a_level, signal, seed)
        forest = RandomForestRegressor(60, random_state=seed)
        errors.append([error(forest.fit(hold(X), y), hold(new_X), new_y) for hold in (pd.DataFrame, as_codes)])
    ours, codes = np.mean(errors, axis=0)
    assert ours < 1.03 * codes


@pytest.mark.parametrize("model", [RandomForestRegressor(30), DecisionTreeRegressor(ccp_alpha="cv")], ids=repr)
@pytest.mark.parametrize(("n_levels", "rows_a_level"), [(32, 3), (33, 3), (60, 3), (60, 9), (500, 2)])
def test_a_region_that_decides_the_target_is_used(model, n_levels, rows_a_level):
    X, y, new_X, new_y = panel(n_levels, rows_a_level, "alone")
    assert model.set_params(random_state=0).fit(X, y).score(new_X, new_y) > 0.75
    assert model.feature_importances_[0] > 0.8


@pytest.mark.parametrize("model", [RandomForestClassifier(30, random_state=0), DecisionTreeClassifier()], ids=repr)
@pytest.mark.parametrize("n_classes", [2, 30])
def test_a_region_that_decides_the_class_is_used(model, n_classes):
    codes = np.arange(360) % 120
    X = pd.DataFrame({"region": [f"r{code}" for code in codes]})
    assert model.fit(X, codes * 7 % n_classes).score(X, codes * 7 % n_classes) > 0.95


@pytest.mark.filterwarnings("ignore:.*not seen at fit")
@pytest.mark.parametrize("rows_a_level", [1, 3, 8])
def test_a_noise_column_costs_little_and_leaves_the_out_of_bag_error_honest(rows_a_level):
    numbers, y = smooth_problem(0, 4000)
    codes = np.random.default_rng(1).integers(0, 2000 // rows_a_level, 4000)
    X = pd.DataFrame(numbers).assign(noise=[f"n{code}" for code in codes])
    plain = RandomForestRegressor(random_state=0).fit(numbers[:2000], y[:2000])
    forest = RandomForestRegressor(oob_score=True, random_state=0).fit(X[:2000], y[:2000])
    assert error(forest, X[2000:], y[2000:]) < 1.02 * error(plain, numbers[2000:], y[2000:])
    assert np.mean((forest.oob_prediction_ - y[:2000]) ** 2) == pytest.approx(
        error(forest, X[2000:], y[2000:]), rel=0.1
    )
    assert DecisionTreeRegressor(ccp_alpha="cv").fit(X[:2000], y[:2000]).feature_importances_[-1] == 0


def test_the_out_of_bag_error_of_a_panel_is_not_optimistic():
    X, y, new_X, new_y = panel(400, 5, "beside a column")
    forest = RandomForestRegressor(oob_score=True, random_state=0).fit(X, y)
    assert 0.95 < np.mean((forest.oob_prediction_ - y) ** 2) / error(forest, new_X, new_y) < 1.4


def test_a_pruned_tree_does_not_fit_the_noise_of_unreliable_levels():
    X, y, new_X, new_y = panel(400, 3, "behind a column")
    tree = DecisionTreeRegressor(ccp_alpha="cv")
    ours, codes = (error(tree.fit(hold(X), y), hold(new_X), new_y) for hold in (pd.DataFrame, as_codes))
    assert ours < 1.05 * codes


@pytest.mark.parametrize("signal", [0, 1])
def test_threads_and_warm_starts_give_the_same_bits(signal):
    X, y, new_X, _ = panel(300, 4, "alone")
    y = signal * y + X.x
    expected = RandomForestRegressor(10, random_state=0).fit(X, y).predict(new_X)
    forest = RandomForestRegressor(5, warm_start=True, n_jobs=2, random_state=0).fit(X, y)
    assert_array_equal(forest.set_params(n_estimators=10).fit(X, y).predict(new_X), expected)
    assert (forest.oob_importance(X, y).mean[0] > 0) == signal


@pytest.mark.filterwarnings("ignore:.*not seen at fit")
@pytest.mark.parametrize("rows_a_level", [0.05, 0.2, 0.4, 0.6, 1, 2, 8, 19, 21, 80])
@pytest.mark.parametrize("strength", [0, 0.3, 3])
def test_no_number_of_rows_for_each_level_is_clearly_worse_than_plain_codes(rows_a_level, strength):
    rng = np.random.default_rng(0)
    effects = strength * rng.normal(size=round(1000 / rows_a_level))
    codes = rng.integers(0, len(effects), 4000)
    X = pd.DataFrame(rng.normal(size=(4000, 4)), columns=[*"abcd"]).assign(region=[f"r{code}" for code in codes])
    y = effects[codes] + X.a + rng.normal(size=4000) / 3
    forest = RandomForestRegressor(40, random_state=0)
    ours, plain = (error(forest.fit(own[:1000], y[:1000]), own[1000:], y[1000:]) for own in (X, as_codes(X)))
    assert ours < 1.06 * plain


@pytest.mark.parametrize(
    "model",
    [
        RandomForestRegressor(30),
        RandomForestRegressor("auto", shrinkage="oob"),
        DecisionTreeRegressor(ccp_alpha="cv"),
        BlendedForestRegressor(),
    ],
    ids=["forest", "tuned forest", "pruned tree", "blend"],
)
@pytest.mark.parametrize("wild", [100, 1000, 1e4, -1e6, 1e15])
def test_one_wild_target_does_not_erase_a_column(model, wild):
    X, y, new_X, new_y = panel(400, 6, "alone")
    y, new_y = 100 + 20 * y, 100 + 20 * new_y
    y[7] = wild
    errors = np.abs(model.set_params(random_state=0).fit(X, y).predict(new_X) - new_y)
    assert np.median(errors) < 4.5  # The noise alone gives 2.7, and a constant 14.


def test_a_few_levels_with_huge_targets_are_a_signal():
    X, _, _, _ = panel(400, 5, "alone")
    is_huge = X.region < "r0003"
    y = np.random.default_rng(0).normal(size=len(X)) + 1000 * is_huge
    assert RandomForestRegressor(30, random_state=0).fit(X, y).predict(X[is_huge].assign(x=0.0)).min() > 800


@pytest.mark.parametrize("kind", [RandomForestClassifier, ExtraTreesClassifier])
@pytest.mark.parametrize("rows_a_level", [3, 10])
def test_levels_that_decide_very_many_classes_are_used_beside_noise(kind, rows_a_level):
    X, _, new_X, _ = panel(600, rows_a_level, "alone")
    y, new_y = (as_codes(own).region * 7 % 200 for own in (X, new_X))
    assert kind(30, random_state=0).fit(X, y).score(new_X, new_y) > 0.95
