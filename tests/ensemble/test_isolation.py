"""The isolation forest has scikit-learn's scores on numbers, and finds outliers in raw tables."""

import pickle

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
