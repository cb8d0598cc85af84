"""Copied rows flatter no estimate of the error on new rows, and rows that repeat by nature are all learned."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import smooth_problem
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold, KFold
from sklearn.neighbors import KNeighborsRegressor

from forestkit import (
    BlendedForestRegressor,
    DecisionTreeRegressor,
    ForestImputer,
    OOBSearch,
    RandomForestClassifier,
    RandomForestRegressor,
    RandomSurvivalForest,
    compare,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*rows repeat an earlier row")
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


@pytest.mark.parametrize(
    "fit",
    [
        RandomForestRegressor(5).fit,
        DecisionTreeRegressor(ccp_alpha="cv").fit,
        BlendedForestRegressor(effort=0.1).fit,
        OOBSearch(RandomForestRegressor(30)).fit,
        compare,
    ],
    ids=["forest", "tree", "blend", "search", "compare"],
)
def test_one_warning_counts_the_copies_and_names_groups(fit):
    rows = np.tile(np.arange(200), 3)
    with pytest.warns(UserWarning, match="^400 rows repeat.*keeps these copies together.*groups") as caught:
        fit(X[rows], Y[rows])
    assert len(caught) == 1


@pytest.mark.parametrize("times", [2, 9, 60])
def test_an_oversampled_class_is_found_however_often_its_rows_were_drawn(times):
    labels = np.arange(1500) < 50
    rows = np.append(np.arange(1500), np.random.default_rng(0).choice(50, 50 * (times - 1)))
    with pytest.warns(UserWarning, match=f"^{50 * (times - 1):,} rows repeat.*oversampling"):
        forest = RandomForestClassifier(oob_score="roc_auc", random_state=0).fit(X[rows], labels[rows])
    assert forest.oob_score_ < 0.65


def test_repeats_that_could_be_either_are_drawn_one_by_one_with_a_warning():
    rows = np.append([0, 0], np.random.default_rng(0).integers(0, 1000, 3000))
    with pytest.warns(UserWarning, match="scores assume that new rows will do so as often.*groups"):
        assert not draws_copies_together(X[rows], Y[rows], 0, 1)


def with_idle_rows(n_idle, cell):
    """Ordinary rows with targets near 100, and then rows that are all `cell`, with the target 0."""
    return np.vstack([X + 3, np.full((n_idle, X.shape[1]), cell)]), np.append(100 + Y, np.zeros(n_idle))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("cell", [0, np.nan])
@pytest.mark.parametrize("n_idle", [10, 40, 75, 300, 1500, 15_000])
def test_one_common_row_is_no_copy_at_any_share(n_idle, cell):
    table, y = with_idle_rows(n_idle, cell)
    forest = RandomForestRegressor(30, oob_score=True, random_state=0).fit(table, y)
    assert forest.predict(table[-1:]) == 0
    assert_array_equal(forest.oob_prediction_[len(X) :], 0)
    assert RandomForestClassifier(30, random_state=0).fit(table, y > 0).predict_proba(table[-1:])[0, 0] == 1
    events = {"time": y + 1, "event": np.ones(len(y), bool)}
    ours, plain = (RandomSurvivalForest(5, random_state=0).fit(table, events, groups=g) for g in (None, range(len(y))))
    assert ours.predict(table[-1:]) == plain.predict(table[-1:])


def test_a_common_row_among_copies_is_still_learned():
    table, y = with_idle_rows(30, 0)
    forest = RandomForestRegressor(30, random_state=0).fit(np.tile(table, (3, 1)), np.tile(y, 3))
    assert forest.predict(table[-1:]) == 0


def orders(n_products, n_orders, seed, skew=0.0):
    """Orders of products, each with its specifications and its list price, which those only hint at."""
    rng = np.random.default_rng(seed)
    specifications = rng.normal(size=(n_products, 3))
    prices = specifications[:, 0] + rng.normal(size=n_products)
    popularity = np.exp(skew * rng.normal(size=n_products))
    products = rng.choice(n_products, n_orders, p=popularity / popularity.sum())
    return specifications[products], prices[products]


@pytest.mark.parametrize("skew", [0, 1.5])
@pytest.mark.parametrize("n_products", [10, 50, 100, 200, 500, 1000, 3000, 20_000])
def test_orders_of_products_give_the_forest_that_draws_each_row_by_itself(n_products, skew):
    for seed in range(3):
        table, prices = orders(n_products, 2000, seed, skew)
        ours, plain = (
            RandomForestRegressor(2, random_state=0).fit(table, prices, groups=g) for g in (None, range(2000))
        )
        assert_array_equal(ours.predict(table), plain.predict(table))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("is_even", [False, True])
def test_every_model_learns_the_list_prices(is_even):
    table, prices = orders(200, 10_000, 0)
    if is_even:
        firsts = np.unique(prices, return_index=True)[1].repeat(50)
        table, prices = table[firsts], prices[firsts]
    for model in (RandomForestRegressor(20), BlendedForestRegressor(effort=0.3), DecisionTreeRegressor(ccp_alpha="cv")):
        assert model.set_params(random_state=0).fit(table, prices).score(table, prices) > 0.995
    gappy = np.c_[table, np.where(np.arange(10_000) % 10, prices, np.nan)]
    assert_allclose(ForestImputer(n_estimators=10, random_state=0).fit_transform(gappy)[:, 3], prices, atol=1e-6)


def test_a_pruned_tree_keeps_groups_in_one_fold():
    rng = np.random.default_rng(0)
    groups = np.arange(600) // 10
    table, y = rng.normal(size=(60, 3))[groups] + rng.normal(size=(600, 3)) / 100, rng.normal(size=60)[groups]
    tree = DecisionTreeRegressor(ccp_alpha="cv_1se")
    assert tree.fit(table, y).get_n_leaves() > 20
    assert tree.fit(table, y, groups=groups).get_n_leaves() == 1
    assert tree.set_params(cv=GroupKFold(3)).fit(table, y, groups=groups).get_n_leaves() == 1
    with pytest.raises(ValueError, match="one group on both sides"):
        tree.set_params(cv=[(np.arange(0, 600, 2), np.arange(1, 600, 2))]).fit(table, y, groups=groups)


@pytest.mark.parametrize("n_orders", [1000, 2000, 3000])
@pytest.mark.parametrize("model", [RandomForestRegressor(30), DecisionTreeRegressor()], ids=repr)
def test_repeats_that_could_be_either_do_not_cost_the_column_of_names(model, n_orders):
    rng = np.random.default_rng(0)
    products = pd.DataFrame({"name": [f"p{i}" for i in range(200)], "kg": rng.lognormal(size=200).round(2)})
    prices, ordered = rng.normal(size=200), rng.integers(0, 200, n_orders)
    table, y = products.iloc[ordered], prices[ordered]
    assert model.set_params(random_state=0).fit(table, y).score(table, y) > 0.98


@pytest.mark.parametrize(("n_positives", "n_natural"), [(150, 40), (150, 120), (8, 0)])
def test_oversampling_is_found_beside_natural_repeats_and_from_few_rows(n_positives, n_natural):
    labels = np.arange(1500) < n_positives
    rows = np.r_[np.arange(1500), 1499 - np.arange(n_natural), np.random.default_rng(0).choice(n_positives, 1000)]
    assert RandomForestClassifier(oob_score="roc_auc", random_state=0).fit(X[rows], labels[rows]).oob_score_ < 0.7
