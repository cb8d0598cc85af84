"""`similar_rows` equals a sort of the full table of proximities."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from samples import N, arrow_table, smooth_problem

import forestkit
from forestkit import RandomForestClassifier, RandomForestRegressor

X, Y = smooth_problem(0)


@pytest.mark.parametrize("k", [1, 7, 200])
@pytest.mark.parametrize(
    ("forest", "y"),
    [
        (RandomForestRegressor(9), Y),
        (RandomForestClassifier(5, max_depth=2, n_jobs=3), Y > 0),
        (forestkit.IsolationForest(n_estimators=4), None),
    ],
    ids=["small leaves", "large leaves", "isolation"],
)
def test_the_nearest_rows_and_their_shares(forest, y, k):
    forest.set_params(random_state=0).fit(X, y)
    shares = (forest.apply(X[:150])[:, None] == forest.apply(X[100:])).mean(axis=2)
    expected = np.argsort(-shares, axis=1, kind="stable")[:, :k]
    indices, proximities = forest.similar_rows(X[:150], among=X[100:], k=k)
    assert_array_equal(indices, expected)
    assert_array_equal(proximities, np.take_along_axis(shares, expected, axis=1))


@pytest.mark.parametrize("k", [1, 5, 300])
@pytest.mark.parametrize("kind", ["twins", "step", "slope"])
def test_large_pure_leaves(kind, k):
    X = np.random.default_rng(0).normal(size=(3000, 9))
    X = X.round() if kind == "twins" else X
    forest = RandomForestClassifier(30, random_state=0).fit(X, X[:, 0] + (kind == "slope") * X[:, 1] > 0)
    shares = (forest.apply(X[:200])[:, None] == forest.apply(X[100:])).mean(axis=2)
    expected = np.argsort(-shares, axis=1, kind="stable")[:, :k]
    indices, proximities = forest.similar_rows(X[:200], among=X[100:], k=k)
    assert_array_equal(indices, expected)
    assert_array_equal(proximities, np.take_along_axis(shares, expected, axis=1))


def test_raw_tables_records_and_bad_requests():
    table = arrow_table()
    forest = RandomForestRegressor(20, random_state=0).fit(table, Y[:N])
    indices, proximities = forest.similar_rows(table.to_pylist()[5:6], among=table)
    assert (indices.shape, indices[0, 0], proximities[0, 0]) == ((1, 5), 5, 1)
    assert forest.similar_rows(table[:0], among=table)[0].shape == (0, 5)
    with pytest.raises(ValueError, match="only 3 rows"):
        forest.similar_rows(table, among=table[:3])
    with pytest.raises(ValueError, match="k must be"):
        forest.similar_rows(table, among=table, k=0)
    far = [table.to_pylist()[5] | {"number": np.inf}]
    with pytest.raises(ValueError, match=r"^Column 'number' of X holds infinity"):
        forest.similar_rows(far, among=table, k=np.uint8(2))
    with pytest.raises(ValueError, match=r"^With among as X: Column 'number' of X holds infinity"):
        forest.similar_rows(table, among=far, k=1)
