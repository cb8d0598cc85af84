"""The isolation forest has scikit-learn's scores on numbers, and finds outliers in raw tables."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import arrow_table
from scipy import sparse
from sklearn import ensemble

import forestkit
from forestkit import IsolationForest

RNG = np.random.default_rng(0)
X = np.vstack([RNG.normal(size=(1980, 4)), RNG.uniform(-6, 6, (20, 4))])


@pytest.mark.parametrize("options", [{}, {"max_samples": 0.02, "bootstrap": True}, {"max_features": 2}], ids=str)
def test_its_scores_are_scikit_learns_within_noise(options):
    ours, other = (
        kind(n_estimators=600, random_state=0, **options).fit(X) for kind in (IsolationForest, ensemble.IsolationForest)
    )
    assert_allclose(ours.score_samples(X), other.score_samples(X), atol=0.035)
    assert ours.score_samples(X).mean() == pytest.approx(other.score_samples(X).mean(), abs=0.004)
    assert ensemble.IsolationForest().get_params().items() <= IsolationForest().get_params().items()
    assert (ours.max_samples_, ours.offset_) == (other.max_samples_, other.offset_)


def test_a_leaf_holds_its_depth_and_the_mean_path_of_its_rows():
    forest = IsolationForest(n_estimators=3, max_features=2, random_state=0).fit(X)
    for tree, rows, columns in zip(forest, forest.estimators_samples_, forest.estimators_features_, strict=True):
        assert tree.get_depth() == 8
        assert {node.split.column for node in tree.root if node.split} == set(columns)
        sizes = np.bincount(tree.apply(X[rows]))
        for leaf in tree.root.leaves():
            n = sizes[leaf.index]
            rest = n - 1 if n <= 2 else 2 * (np.log(n - 1) + np.euler_gamma - (n - 1) / n)
            assert leaf.value == pytest.approx(leaf.depth + rest)


def test_contamination_sets_the_share_of_outliers():
    labels = IsolationForest(contamination=0.01, random_state=0).fit_predict(X)
    assert np.count_nonzero(labels == -1) == 20
    assert np.count_nonzero(labels[-20:] == -1) >= 17


@pytest.mark.parametrize("n_rows", [300, 20_000])
def test_a_rare_or_new_level_a_far_date_and_nothing_else_stand_out(n_rows):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=[*"abc"]).assign(
        city=rng.choice(["Oslo", "Lima", "Pune", None], n_rows),
        day=np.datetime64("2024-01-01") + rng.normal(0, 30, n_rows).astype("m8[D]"),
        id=[f"row {row}" for row in range(n_rows)],
    )
    frame.loc[:1, "city"] = "Nuuk"
    forest = IsolationForest(random_state=0).fit(frame)
    scores = forest.score_samples(frame)
    assert (scores[:2] < np.quantile(scores, 0.03)).all()
    assert np.ptp(frame.assign(score=scores)[2:].groupby("city", dropna=False).score.mean()) < 0.05
    assert np.median(scores) > -0.5
    usual = frame[2:50].assign(id="new row")
    assert_array_equal(forest.score_samples(usual), scores[2:50])
    with pytest.warns(UserWarning, match="not seen at fit"):
        assert (forest.predict(usual.assign(city="Atlantis")) == -1).all()
    assert np.median(scores[2:50] - forest.score_samples(usual.assign(day=np.datetime64("1990-01-01")))) > 0.05


@pytest.mark.parametrize(
    "column", [np.arange(5000) == 0, pd.Categorical.from_codes([1] + [0, 2] * 2499 + [0], [*"abc"], True)]
)
def test_a_rare_boolean_or_ordered_level_stands_out(column):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(5000, 2)), columns=["x", "y"]).assign(column=column)
    frame.loc[0, ["x", "y"]] = 0
    assert IsolationForest(random_state=0).fit(frame).score_samples(frame).argmin() == 0


@pytest.mark.parametrize("share", [0, 0.01, 0.3, 0.9])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_a_gap_among_numbers_is_no_outlier(share, convert):
    X = np.random.default_rng(0).normal(size=(1000, 4))
    X[: int(1000 * share), 0] = np.nan
    forest = IsolationForest(random_state=0).fit(convert(X))
    gap, centre, far = forest.score_samples([[np.nan, 0, 0, 0], [0, 0, 0, 0], [np.nan, 4, 4, 0]])
    assert gap == pytest.approx(centre, abs=0.03)
    assert far < -0.5 < gap


def test_fit_predict_reads_a_stream_once():
    table = pa.table({"x": [0.0] * 30 + [9.0]})
    assert IsolationForest(random_state=0).fit_predict(table.to_reader()).tolist() == [1] * 30 + [-1]


def test_the_same_bits_on_any_threads_after_a_warm_start_and_from_a_file(tmp_path):
    for table in (arrow_table(), np.random.default_rng(0).normal(size=(40_000, 50))):
        forest = IsolationForest(n_estimators=20, contamination=0.1, random_state=0).fit(table)
        forest.save(tmp_path / "model")
        warm = IsolationForest(n_estimators=7, contamination=0.1, warm_start=True, n_jobs=3, random_state=0).fit(table)
        warm.set_params(n_estimators=20).fit(table)
        for other in (warm, forestkit.load(tmp_path / "model"), pickle.loads(pickle.dumps(forest))):
            assert_array_equal(other.decision_function(table), forest.decision_function(table))


def test_sparse_input_and_rows_without_weight():
    thin = X * (np.abs(X) > 1)
    for options in ({}, {"max_features": 0.5}):
        dense, other = (IsolationForest(random_state=0, **options).fit(own) for own in (thin, sparse.csr_array(thin)))
        assert_array_equal(dense.score_samples(thin), other.score_samples(sparse.csc_array(thin)))
    weighted = IsolationForest(random_state=0).fit(X, sample_weight=np.arange(2000) % 2)
    assert_array_equal(weighted.score_samples(X), IsolationForest(random_state=0).fit(X[1::2]).score_samples(X))
    assert (np.concatenate(weighted.estimators_samples_) % 2 == 1).all()


def test_tiny_and_bad_input():
    assert IsolationForest().fit([[1.0]]).predict([[1.0], [9.0]]).tolist() == [1, 1]
    assert (IsolationForest().fit(np.ones((50, 2))).predict(np.ones((3, 2))) == 1).all()
    with pytest.raises(ValueError, match="Column 1 of X holds infinity in row 1999"):
        IsolationForest(n_estimators=1).fit(np.vstack([X[1:], [0, np.inf, 0, 0]]))
    with pytest.raises(ValueError, match="only 4 columns"):
        IsolationForest(max_features=5).fit(X)
    with pytest.warns(UserWarning, match="only 2,000 rows"):
        IsolationForest(n_estimators=1, max_samples=5000).fit(X)


def levels(n_levels, n_columns, skew=0.0, n_rows=3000):
    rng = np.random.default_rng(0)
    sizes = np.arange(1.0, n_levels + 1) ** -skew
    codes = rng.choice(n_levels, (n_rows, n_columns), p=sizes / sizes.sum())
    return pd.DataFrame(codes).map("level {}".format).add_prefix("c")


def share_of_outliers(forest, table):
    with warnings.catch_warnings(action="ignore"):  # Of new levels.
        return np.mean(forest.predict(table) == -1)


@pytest.mark.parametrize("n_columns", [1, 3, 10])
@pytest.mark.parametrize("n_levels", [2, 3, 10, 100])
@pytest.mark.parametrize(("skew", "most"), [(0, 0.01), (0.2, 0.05), (0.5, 0.15), (1, 0.3)])
def test_common_levels_are_no_outliers_and_a_new_one_is(n_levels, n_columns, skew, most):
    table = levels(n_levels, n_columns, skew)
    forest = IsolationForest(random_state=0).fit(table)
    assert share_of_outliers(forest, table) <= most
    assert share_of_outliers(forest, table.assign(c0="new")) > 0.99


@pytest.mark.parametrize("draw", ["normal", "uniform"])
def test_even_levels_neither_make_outliers_nor_hide_a_far_number(draw):
    table = levels(10, 3).assign(x=getattr(np.random.default_rng(1), draw)(size=3000))
    forest = IsolationForest(random_state=0).fit(table)
    assert share_of_outliers(forest, table) < 0.05
    if draw == "normal":
        assert share_of_outliers(forest, table.assign(x=9.0)) > 0.9


@pytest.mark.parametrize("values", [["a", "b"], [False, True], [0, 1], [2.5, 70.0]], ids=str)
def test_two_equally_common_values_are_no_outliers(values):
    assert (IsolationForest(random_state=0).fit_predict(pd.DataFrame({"c": values * 500})) == 1).all()


def test_a_rare_pair_of_common_levels_stands_out():
    table = levels(3, 1).assign(c1=lambda own: own.c0)
    table.loc[0] = "level 0", "level 1"
    scores = IsolationForest(random_state=0).fit(table).score_samples(table)
    assert scores[0] < scores[1:].min()


CONSTANTS = [
    (0.0, 500.0),
    (7, -500),
    (1e-12, 2e-12),
    (False, True),
    ("usual", "other"),
    (pd.Timestamp("2024-01-01"), pd.Timestamp("2024-01-02")),
]


@pytest.mark.parametrize(("usual", "odd"), CONSTANTS, ids=str)
@pytest.mark.parametrize("n_odd_at_fit", [0, 1, 5])
@pytest.mark.parametrize("n_others", [0, 4, 30])
def test_another_value_in_a_column_that_is_constant_or_nearly_is_an_outlier(usual, odd, n_odd_at_fit, n_others):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(5000, n_others))).add_prefix("x")
    table["c"] = [odd] * n_odd_at_fit + [usual] * (5000 - n_odd_at_fit)
    forest = IsolationForest(random_state=0).fit(table)
    assert share_of_outliers(forest, table.assign(c=odd)) == 1
    assert share_of_outliers(forest, table.assign(c=usual)) < 0.2  # Four normal columns alone give about 0.15.


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_a_constant_changes_no_score_even_as_a_gap_or_a_float32(convert, tmp_path):
    table = np.column_stack([X, np.full(2000, 0.1), np.zeros(2000)])
    IsolationForest(n_estimators=600, random_state=0).fit(convert(table)).save(tmp_path / "model")
    forest = forestkit.load(tmp_path / "model")
    scores = forest.score_samples(table)
    assert_allclose(
        scores, ensemble.IsolationForest(n_estimators=600, random_state=0).fit(X).score_samples(X), atol=0.035
    )
    for same in (np.nan, np.float32(0.1)):
        assert_array_equal([forest.score_samples([[*row[:4], same, 0]])[0] for row in X[:5]], scores[:5])
    assert (forest.predict(table + np.array([0, 0, 0, 0, 0, 500])) == -1).all()


def test_a_score_follows_from_the_trees_alone():
    table = levels(10, 2, skew=3).assign(constant=1.0, x=X[:, 0].repeat(2)[:3000])
    forest = IsolationForest(n_estimators=20, max_features=3, random_state=0).fit(table)
    table.loc[:9, "constant"] = 500.0
    lengths = np.mean([tree.predict(table) for tree in forest], axis=0)
    average = 2 * (np.log(255) + np.euler_gamma - 255 / 256)
    assert_allclose(forest.score_samples(table), -(2 ** (-lengths / average)))
    for tree in forest:
        explanation = tree.explain(table[:20])
        assert_allclose(explanation.base_values + explanation.values.sum(axis=1), tree.predict(table[:20]), atol=1e-9)


def test_rare_values_in_many_sparse_columns_keep_scikit_learns_scores():
    table = sparse.random(3000, 1000, density=0.004, format="csr", random_state=0)
    ours, other = (kind(random_state=0).fit(table) for kind in (IsolationForest, ensemble.IsolationForest))
    assert ours.score_samples(table).mean() == pytest.approx(other.score_samples(table).mean(), abs=0.006)


@pytest.mark.parametrize("share", [0.005, 0.01, 0.05])
def test_a_far_value_in_a_flag_that_is_seldom_set_is_an_outlier(share):
    rng = np.random.default_rng(0)
    table = np.column_stack([rng.random(5000) < share, rng.normal(size=(5000, 30))])
    forest = IsolationForest(random_state=0).fit(table)
    table[:, 0] = 500
    assert (forest.predict(table) == -1).all()


def test_many_flags_do_not_hide_a_change_in_a_constant():
    table = np.column_stack([np.zeros(3000), np.random.default_rng(0).random((3000, 300)) < 0.05])
    forest = IsolationForest(random_state=0).fit(table)
    table[:, 0] = 500
    assert (forest.predict(table) == -1).all()


def test_an_explanation_adds_up_to_the_score_and_names_the_odd_column():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(2000, 5)), columns=[*"abcde"]).assign(kind=rng.choice([*"xyz"], 2000), fixed=1.0)
    forest = IsolationForest(random_state=0).fit(X)
    odd = pd.concat([X[:1].assign(c=7.0), X[1:2].assign(kind="new"), X[2:3].assign(fixed=500.0), X[3:50]])
    with pytest.warns(UserWarning, match="not seen at fit"):
        explanation, scores = forest.explain(odd), forest.score_samples(odd)
    assert_allclose(explanation.base_values + explanation.values.sum(axis=1), scores, atol=1e-12)
    assert [explanation.feature_names[i] for i in explanation.values[:3].argmin(axis=1)] == ["c", "kind", "fixed"]
    assert "Scaled Shapley values of the score" in repr(explanation)
