"""One-hot columns can make a tree as deep as it has rows, which no working array may assume away."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from forestkit import DecisionTreeRegressor, RandomForestRegressor

N_ROWS = 1500
Y = np.random.default_rng(0).normal(size=N_ROWS)


@pytest.fixture(params=[1, -1], ids=["left spine", "right spine"])
def X(request):
    return request.param * np.eye(N_ROWS)


def test_a_tree_as_deep_as_its_rows_predicts_each_of_them(X):
    tree = pickle.loads(pickle.dumps(DecisionTreeRegressor().fit(X, Y)))
    assert tree.get_depth() == N_ROWS - 1
    deepest = tree.decision_path(X).sum(axis=1).argmax()
    rows = np.append(np.arange(N_ROWS), [deepest] * 2000)  # A crowd of rows goes all the way down together.
    assert_array_equal(tree.predict(X[rows]), Y[rows])
    explanation = tree.explain(X[[deepest]])
    assert_allclose(explanation.base_values + explanation.values.sum(axis=1), Y[[deepest]], atol=1e-9)


def test_out_of_bag_rows_pass_through_deep_trees(X):
    forest = RandomForestRegressor(1, bootstrap=False, max_samples=0.9, oob_score=True, random_state=0)
    with pytest.warns(UserWarning, match="never out of bag"):
        forest.fit(X, Y)
    left_out = np.flatnonzero(~np.isnan(forest.oob_prediction_))
    assert_array_equal(forest.oob_prediction_[left_out], [forest.predict(X[[row]])[0] for row in left_out])
