"""Copied rows flatter no estimate of the error on new rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import smooth_problem
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsRegressor

from forestkit import DecisionTreeRegressor, RandomForestClassifier, RandomForestRegressor, compare

X, Y = smooth_problem(0, 1500)
NEW_X, NEW_Y = smooth_problem(1, 3000)
RNG = np.random.default_rng(0)
COPIES = {
    "three times": np.tile(np.arange(1500), 3),
    "shuffled": RNG.permutation(np.repeat(np.arange(1500), 3)),
    "a join": np.repeat(np.arange(1500), RNG.integers(1, 6, 1500)),
    "a few": np.append(np.arange(1500), np.arange(200)),
}


def draws_copies_together(X, y, first, second):
    samples = RandomForestRegressor(20, max_depth=1, random_state=0).fit(X, y).estimators_samples_
    return all((first in sample) == (second in sample) for sample in samples)


@pytest.mark.parametrize("rows", COPIES.values(), ids=COPIES)
def test_out_of_bag_scores_and_intervals_hold_on_new_rows(rows):
    forest = RandomForestRegressor(oob_score=True, store_targets=True, random_state=0).fit(X[rows], Y[rows])
    assert forest.oob_score_ == pytest.approx(forest.score(NEW_X, NEW_Y), abs=0.03)
    low, high = forest.predict_interval(NEW_X).T
    assert np.mean((low <= NEW_Y) & (high >= NEW_Y)) == pytest.approx(0.9, abs=0.025)


@pytest.mark.parametrize("rule", ["cv", "cv_1se"])
def test_pruning_is_that_of_the_distinct_rows(rule):
    rows = COPIES["three times"]
    expected, tree = (DecisionTreeRegressor(ccp_alpha=rule).fit(X[own], Y[own]) for own in (slice(None), rows))
    assert tree.get_n_leaves() == expected.get_n_leaves() < 200
    assert_allclose(tree.predict(NEW_X), expected.predict(NEW_X))


@pytest.mark.parametrize("cv", [KFold(5), KFold(5, shuffle=True, random_state=0)], ids=["in order", "shuffled"])
def test_given_folds_keep_copies_on_one_side(cv):
    rows = COPIES["three times"]
    assert DecisionTreeRegressor(ccp_alpha="cv", cv=cv).fit(X[rows], Y[rows]).get_n_leaves() < 200
    models = {"ridge": Ridge(), "nearest": KNeighborsRegressor(1)}
    assert compare(X[rows], Y[rows], models, cv=cv).scores["nearest"]["r2"].max() < 0.7


def test_compare_finds_what_it_finds_without_the_copies():
    rows = np.tile(np.arange(400), 3)
    expected, result = compare(X[:400], Y[:400]), compare(X[rows], Y[rows])
    assert result.ranking == expected.ranking
    for model, scores in expected.scores.items():
        assert_allclose(result.scores[model]["rmse"], scores["rmse"], rtol=0.03)


def test_an_oversampled_class_does_not_flatter_the_out_of_bag_score():
    labels = np.random.default_rng(0).random(1500) < 0.1
    rows = np.append(np.arange(1500), np.repeat(np.flatnonzero(labels), 8))
    assert RandomForestClassifier(oob_score="roc_auc", random_state=0).fit(X[rows], labels[rows]).oob_score_ < 0.58


def test_a_copied_identifier_is_no_signal():
    rows = COPIES["three times"]
    table = pd.DataFrame(X).assign(id=[f"c{row}" for row in range(1500)])
    forest = RandomForestRegressor(30, random_state=0).fit(table.iloc[rows], Y[rows])
    assert forest.feature_importances_[-1] == 0
    assert forest.score(pd.DataFrame(NEW_X).assign(id="new"), NEW_Y) > 0.7


@pytest.mark.parametrize(
    "table",
    [X[:, :1], np.round(X, 1), np.c_[X[:, 0], X[:, 1] > 0], sparse.csr_array(X), RNG.integers(0, 2, (1500, 40))],
    ids=["one column", "rounded", "with a flag", "sparse", "many flags"],
)
def test_copies_are_found_in_any_kind_of_table(table):
    rows = COPIES["three times"]
    assert draws_copies_together(table[rows], Y[rows], 0, 1500)


def test_copies_are_found_in_a_large_table():
    table, y = smooth_problem(0, 60_000)
    rows = np.append(np.arange(60_000), np.arange(3000))
    assert draws_copies_together(table[rows], y[rows], 0, 60_000)


@pytest.mark.parametrize(("n_columns", "n_values"), [(1, 60), (3, 2), (4, 5), (12, 2)])
@pytest.mark.parametrize("noise", [0, 1])
def test_rows_that_repeat_by_nature_are_drawn_one_by_one(n_columns, n_values, noise):
    rng = np.random.default_rng(0)
    table = rng.integers(0, n_values, (1000, n_columns))
    y = table.sum(axis=1) + noise * rng.integers(0, 2, 1000)
    table[1], y[1] = table[0], y[0]
    assert not draws_copies_together(table, y, 0, 1)


def test_max_samples_still_counts_rows_and_groups_overrule_copies():
    rows = COPIES["three times"]
    forest = RandomForestRegressor(2, bootstrap=False, max_samples=3000).fit(X[rows], Y[rows])
    assert_array_equal([len(sample) for sample in forest.estimators_samples_], [3000, 3000])
    forest = RandomForestRegressor(40, oob_score=True, random_state=0).fit(X[rows], Y[rows], groups=np.arange(4500))
    assert forest.oob_score_ > 0.95


@pytest.mark.parametrize("target", ["fine", "classes"])
@pytest.mark.parametrize("rows", [COPIES["three times"], COPIES["a join"]], ids=["three times", "a join"])
def test_copies_are_found_among_discrete_columns_too(rows, target):
    rng = np.random.default_rng(0)
    table = rng.integers(0, [40, 5, 4, 3, 2, 2], (1500, 6))
    y = np.round(Y * 50) if target == "fine" else Y > 0
    row = np.bincount(rows).argmax()
    assert draws_copies_together(table[rows], y[rows], *np.flatnonzero(rows == row)[:2])
    table[1], y[1] = table[0], y[0]
    assert not draws_copies_together(table, y, 0, 1)


def test_a_row_number_does_not_hide_copies():
    rows = COPIES["three times"]
    assert draws_copies_together(np.c_[X[rows], np.arange(4500)], Y[rows], 0, 1500)


def test_one_column_of_many_whole_numbers_repeats_by_nature():
    x = np.random.default_rng(0).integers(0, 300, (1000, 1))
    assert RandomForestClassifier(oob_score=True, random_state=0).fit(x, x[:, 0] // 3 % 2).oob_score_ > 0.95


def test_a_large_crossed_table_is_not_taken_for_a_design_and_a_constant_one_has_no_copies():
    table, rows = np.indices((50, 30)).reshape(2, -1).T, COPIES["three times"]
    assert draws_copies_together(table[rows], Y[rows] > 0, 0, 1500)
    assert not draws_copies_together(np.ones((50, 3)), np.ones(50), 0, 1)
