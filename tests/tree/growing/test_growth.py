import numpy as np
import pandas as pd
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from samples import assert_same_splits, awkward_features, smooth_problem, tree_for
from scipy import sparse, stats
from sklearn import tree as theirs

from forestkit import DecisionTreeClassifier, DecisionTreeRegressor, ExtraTreesRegressor, RandomForestRegressor


def textbook_table():
    counts = [(0, 0, 1, 1), (0, 1, 2, 1), (1, 0, 3, 1), (1, 1, 4, 2)]
    rows = [(x1, x2, label) for x1, x2, positive, negative in counts for label in [1] * positive + [0] * negative]
    return np.array(rows)[:, :2], np.array(rows)[:, 2]


def test_textbook_gini():
    X, y = textbook_table()
    arrays = DecisionTreeClassifier(max_depth=1).fit(X, y).tree_
    assert arrays.feature[0] == 0
    assert_allclose(arrays.impurity[0], 4 / 9)
    assert_allclose(arrays.impurity[1:] @ arrays.n_node_samples[1:] / 15, 11 / 25)
    on_x2 = DecisionTreeClassifier().fit(X[:, 1:], y).tree_
    assert_allclose(on_x2.impurity, 4 / 9)
    assert DecisionTreeClassifier(min_impurity_decrease=0.005).fit(X, y).get_n_leaves() == 1
    assert DecisionTreeClassifier(min_impurity_decrease=1 / 225).fit(X, y).get_n_leaves() > 1
    assert_allclose(DecisionTreeClassifier(criterion="misclassification").fit(X, y).tree_.impurity[0], 1 / 3)


def test_textbook_sine():
    x = np.arange(0, 10, 0.5)[:, None]
    tree = DecisionTreeRegressor(max_depth=5, min_samples_split=3).fit(x, np.sin(x[:, 0]))
    assert (tree.tree_.threshold[0], tree.get_n_leaves()) == (2.75, 13)
    assert_allclose(tree.predict([[1.2], [3.4], [5.6], [7.8]]), [0.8415, -0.1048, -0.7055, 0.8457], atol=5e-5)


@pytest.mark.parametrize("criterion", ["gini", "entropy", "squared_error", "poisson"])
@pytest.mark.parametrize(
    "limits",
    [
        {"max_depth": 3, "min_samples_leaf": 10},
        {"min_samples_leaf": 0.04},
        {"min_samples_split": 0.3, "min_samples_leaf": 10},
        {"min_weight_fraction_leaf": 0.05},
        {"min_impurity_decrease": 0.01, "min_samples_leaf": 10},
        {"ccp_alpha": 0.01, "min_samples_leaf": 10},
    ],
    ids=str,
)
def test_without_ties_the_arrays_equal_scikit_learns(criterion, limits):
    X, y = smooth_problem(1, 400)
    ours, w = tree_for(criterion, **limits), np.random.default_rng(0).uniform(0.5, 2, 400)
    y = np.digitize(y + 2 * X[::-1, 0], [-1, 1]) if criterion in ("gini", "entropy") else np.exp(y / 2)
    other = getattr(theirs, type(ours).__name__)(criterion=criterion, **limits).fit(X, y, w)
    ours.fit(X, y, w)
    for name in [
        "children_left",
        "children_right",
        "feature",
        "n_node_samples",
        "node_count",
        "max_depth",
        "n_classes",
    ]:
        assert_array_equal(getattr(ours.tree_, name), getattr(other.tree_, name), err_msg=name)
    for name in ["threshold", "impurity", "value", "weighted_n_node_samples"]:
        assert_allclose(getattr(ours.tree_, name), getattr(other.tree_, name), atol=1e-10, err_msg=name, strict=True)
    assert_allclose(ours.feature_importances_, other.feature_importances_, atol=1e-10)
    assert_array_equal(ours.apply(X), other.apply(X))
    assert (ours.decision_path(X) != other.decision_path(X)).nnz == 0
    assert ours.get_depth() == other.get_depth()


@pytest.mark.parametrize(
    "parameters",
    [{"max_leaf_nodes": 12}, {"monotonic_cst": [1, -1, 0, 0, 1], "min_samples_leaf": 8, "max_depth": 5}],
    ids=str,
)
def test_options_predict_as_scikit_learns(parameters):
    X, y = smooth_problem(2)
    expected = theirs.DecisionTreeRegressor(**parameters).fit(X, y).predict(X)
    assert_allclose(DecisionTreeRegressor(**parameters).fit(X, y).predict(X), expected)


def test_several_outputs_predict_as_scikit_learns():
    X, y = smooth_problem(3)
    w, limits = np.random.default_rng(0).uniform(1, 2, len(y)), {"max_depth": 3, "min_samples_leaf": 10}
    numbers = np.column_stack([y, X[:, 2] * y, np.zeros(len(y))])
    assert_allclose(
        DecisionTreeRegressor(**limits).fit(X, numbers).predict(X),
        theirs.DecisionTreeRegressor(**limits).fit(X, numbers).predict(X),
    )
    for labels in (numbers > 0.3, np.digitize(numbers, [-0.5, 0.5]) * [1, 2, 3]):
        ours, other = (
            kind(**limits).fit(X, labels, w) for kind in (DecisionTreeClassifier, theirs.DecisionTreeClassifier)
        )
        assert_array_equal(ours.predict(X), other.predict(X), strict=True)
        assert_allclose(ours.tree_.value, other.tree_.value, atol=1e-12)
        for mine, expected in zip(ours.predict_proba(X), other.predict_proba(X), strict=True):
            assert_allclose(mine, expected, atol=1e-12)


def test_absolute_error_predicts_medians_also_after_pruning():
    X, y = smooth_problem(4, 100)
    whole = DecisionTreeRegressor(criterion="absolute_error", min_samples_leaf=4).fit(X, y)
    for tree in (whole, whole.prune(n_leaves=4)):
        leaves = tree.apply(X)
        assert_allclose(tree.predict(X), [np.median(y[leaves == leaf]) for leaf in leaves])


def test_the_best_split_is_made_first():
    tree = DecisionTreeRegressor(max_leaf_nodes=3).fit(np.arange(8)[:, None], [0, 0, 1, 1, 100, 100, 110, 110])
    assert [leaf.value for leaf in tree.root.leaves()] == [0.5, 100, 110]


@pytest.mark.parametrize(
    "model",
    [
        tree_for("squared_error"),
        tree_for("absolute_error"),
        tree_for("entropy"),
        tree_for("squared_error", ccp_alpha=0.002),
        RandomForestRegressor(5, random_state=0, max_leaf_nodes=40),
    ],
    ids=repr,
)
def test_predictions_keep_to_monotonic_constraints(model):
    rng = np.random.default_rng(0)
    X = awkward_features(rng, 400, missing=0.1)[:, :4]
    y = np.nan_to_num(np.sin(3 * X[:, 0]) + X[:, 0] / 2 - X[:, 1] / 4) + rng.normal(size=400) / 2
    classifies = hasattr(model, "predict_proba")
    model.set_params(monotonic_cst={0: 1, 1: -1}).fit(X, y > 0 if classifies else y, rng.lognormal(size=400))
    predict = (lambda rows: model.predict_proba(rows)[:, 1]) if classifies else model.predict
    for feature, direction in [(0, 1), (1, -1)]:
        curves = [predict(np.where(np.arange(4) == feature, value, X)) for value in np.linspace(-3, 6, 40)]
        steps = np.diff(curves, axis=0) * direction
        assert steps.min() >= -1e-12
        assert steps.max() > 0.01


def test_random_thresholds_are_uniform_between_the_extremes():
    forest = ExtraTreesRegressor(400, max_depth=1, random_state=0).fit([[0], [1], [2], [10]], [0, 1, 2, 3])
    thresholds = [tree.tree_.threshold[0] for tree in forest]
    assert stats.kstest(thresholds, stats.uniform(0, 10).cdf).pvalue > 0.01


@pytest.mark.parametrize("seed", range(3))
def test_random_thresholds_route_the_rows_as_they_were_grown(seed):
    rng = np.random.default_rng(seed)
    X, y = awkward_features(rng, 300, missing=0.2), rng.normal(size=300)
    dense, stored = (
        DecisionTreeRegressor(splitter="random", random_state=seed).fit(held, y) for held in (X, sparse.csr_array(X))
    )
    assert_array_equal(dense.predict(X), y)
    assert_array_equal(dense.tree_.n_node_samples, dense.decision_path(X).sum(axis=0).A1)
    assert_array_equal(stored.tree_.threshold, dense.tree_.threshold)


def test_features_are_drawn_evenly_and_constant_ones_do_not_end_the_search():
    X, y = smooth_problem(0, 50, 4)
    roots = [
        tree.tree_.feature[0]
        for tree in RandomForestRegressor(400, max_features=1, max_depth=1, random_state=0).fit(X, y)
    ]
    assert stats.chisquare(np.bincount(roots)).pvalue > 0.01
    padded = np.column_stack([np.zeros((50, 30)), X[:, 0]])
    assert_array_equal(DecisionTreeRegressor(max_features=1, random_state=0).fit(padded, y).predict(padded), y)


@pytest.mark.parametrize(("given", "count"), [("sqrt", 5), ("log2", 4), (0.5, 15), (0.01, 1), (7, 7), (None, 30)])
def test_max_features_is_counted_as_in_scikit_learn(given, count):
    assert DecisionTreeRegressor(max_features=given).fit(*smooth_problem(0, 20, 30)).max_features_ == count


@pytest.mark.parametrize("n_rows", [1, 2, 31, 32, 33, 700])
@pytest.mark.parametrize("missing", [0, 0.2])
def test_batches_of_any_size_reach_the_leaves_of_a_plain_walk(n_rows, missing):
    rng = np.random.default_rng(0)
    forest = RandomForestRegressor(20, random_state=0).fit(awkward_features(rng, 200, missing), rng.normal(size=200))
    rows = awkward_features(rng, n_rows, missing)
    leaves = [[reference.leaf_of(tree.tree_, row) for tree in forest] for row in rows]
    assert_array_equal(forest.apply(rows), leaves)
    assert_array_equal(forest.apply(sparse.csr_array(rows)), leaves)
    assert_allclose(
        forest.predict(rows),
        np.mean([tree.tree_.value[at, 0, 0] for tree, at in zip(forest, np.transpose(leaves), strict=True)], axis=0),
    )


def test_constraints_in_a_series_go_by_label():
    X = pd.DataFrame({"a": [0, 1, 2, 3], "b": 0})
    assert DecisionTreeRegressor(monotonic_cst=pd.Series({"b": -1, "a": 1})).fit(X, X.a).get_n_leaves() == 4


@pytest.mark.parametrize("seed", range(40))
def test_equal_gains_are_split_in_the_same_order_however_the_rows_come(seed):
    rng = np.random.default_rng(seed)
    X, y, order = rng.integers(0, 6, (200, 4)), rng.integers(0, 3, 200) / 10, rng.permutation(200)
    assert_same_splits(
        *(DecisionTreeRegressor(max_leaf_nodes=60).fit(X[rows], y[rows]) for rows in (order, slice(None)))
    )


def test_absolute_error_takes_the_best_cut_that_keeps_to_a_constraint():
    x = np.arange(30.0)
    y = np.repeat([0, 3, -6], [12, 12, 6]) + np.random.default_rng(0).normal(size=30) / 10
    rising = [left for left in reference.cuts(x) if np.median(y[left]) <= np.median(y[~left])]
    best = max(rising, key=lambda left: reference.gain("absolute_error", y, np.ones(30), left))
    tree = tree_for("absolute_error", max_depth=1, monotonic_cst=[1]).fit(x[:, None], y)
    assert_array_equal(tree.apply(x[:, None]) == 1, best)


@pytest.mark.parametrize("constraints", [[1, -1], [-1, 1]], ids=str)
def test_two_rows_are_split_by_the_feature_whose_constraint_allows_it(constraints):
    X = [[0, 0], [1, 1]]
    tree = DecisionTreeRegressor(monotonic_cst=constraints, random_state=0).fit(X, [0, 1])
    assert tree.tree_.feature[0] == constraints.index(1)
    assert_array_equal(tree.predict(X), [0, 1])


def test_between_equal_children_a_missing_value_goes_as_in_scikit_learn():
    X, y = np.arange(4.0)[:, None], [0, 0, 1, 1]
    ours, other = (kind().fit(X, y) for kind in (DecisionTreeRegressor, theirs.DecisionTreeRegressor))
    assert ours.predict([[np.nan]]) == other.predict([[np.nan]]) == [1]


def test_a_random_threshold_divides_neighbouring_floats():
    X = [[1.0], [np.nextafter(1.0, 2)]]
    forest = ExtraTreesRegressor(20, max_depth=1, random_state=0).fit(X, [0, 1])
    assert_array_equal(forest.predict(X), [0, 1])


def test_a_split_on_being_missing_keeps_values_beyond_the_training_range_with_the_present_ones():
    tree = DecisionTreeRegressor().fit([[0], [1], [np.nan], [np.nan]], [0, 0, 1, 1])
    assert_array_equal(tree.predict([[-1e30], [2], [1e30], [np.nan]]), [0, 0, 0, 1])


def test_no_more_than_max_features_are_tried_once_one_of_them_varies():
    y = np.arange(50.0)
    X = np.column_stack([y, np.random.default_rng(0).normal(size=50), np.zeros((50, 18))])
    forest = RandomForestRegressor(400, max_features=9, max_depth=1, bootstrap=False, random_state=0).fit(X, y)
    # The signal wins if it is among the nine, or if neither varying feature is and it comes before the noise.
    chance = 9 / 20 + (11 / 20) * (10 / 19) / 2
    assert stats.binomtest(sum(int(tree.tree_.feature[0] == 0) for tree in forest), 400, chance).pvalue > 0.001
