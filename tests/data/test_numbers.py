import pickle
from decimal import Decimal

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import X4, Y4, assert_same_model, assert_same_splits, awkward_features, smooth_problem, tree_for, trees_of

from forestkit import DecisionTreeClassifier, RandomForestClassifier, RandomForestRegressor

ADJACENT = 1 + np.arange(4) * np.finfo(float).eps


@pytest.mark.parametrize(
    "x",
    [X4 + 1_700_000_000, X4 + 2**24, X4 * 1e-9, X4 * 1e300, ADJACENT, X4 * 5e-324, [-1.7e308, -1e308, 1e308, 1.7e308]],
    ids=["offset", "beyond float32", "tiny", "huge", "adjacent", "subnormal", "whole range"],
)
def test_any_distinct_floats_are_told_apart(classifier, x):
    x, y = np.ravel(x), [0, 1, 0, 1]
    model = classifier().fit(x[:, None], y)
    assert_array_equal(model.predict(x[:, None]), y)
    arrays = trees_of(model)[0].tree_
    thresholds = np.sort(arrays.threshold[arrays.feature >= 0])
    assert ((x[:-1] <= thresholds) & (thresholds < x[1:])).all()


def test_a_row_goes_where_the_stored_threshold_says(classifier):
    model = classifier().fit([[0.0], [0.2]], [0, 1])
    assert_array_equal(model.predict([[0.1], [np.nextafter(0.1, 1)]]), [0, 1])
    assert model.predict(np.array([[0.1]], np.float32)) == [1]  # As a float32, 0.1 is a little more.
    assert trees_of(model)[0].decision_path([[0.1]]).toarray().tolist() == [[1, 1, 0]]


@pytest.mark.parametrize(
    "change", [lambda y: y + 1e9, lambda y: y * 1e-12, lambda y: y * 1e30, lambda y: y * 1e-250, lambda y: y * 1e250]
)
def test_the_offset_and_scale_of_y_change_no_split(regressor, change):
    X, y = smooth_problem(0)
    y = np.round(y * 16)
    model = regressor().fit(X, change(y))
    assert_same_splits(model, regressor().fit(X, y))
    assert_array_equal(model.predict(X), change(y))
    assert_allclose(model.feature_importances_.sum(), 1)


@pytest.mark.parametrize("weight", [1e200, 1e-200, 1, 0.1])
def test_equal_weights_are_no_weights(weight):
    X, y = smooth_problem(0)
    for model in (tree_for("squared_error"), RandomForestRegressor(5, random_state=0)):
        expected, total = model.fit(X, y).predict(X + 0.1), trees_of(model)[0].root.weight
        assert_array_equal(model.fit(X, y, np.full(len(y), weight)).predict(X + 0.1), expected)
        assert trees_of(model)[0].root.weight == pytest.approx(total * weight, abs=0)


def test_weights_of_very_different_sizes_still_fit_exactly(classifier):
    X, y = smooth_problem(0)
    w, y = 10.0 ** np.random.default_rng(0).uniform(-150, 150, len(y)), np.digitize(y, [-1, 0, 1])
    for labels in (y, y > 1):
        assert_array_equal(classifier().fit(X, labels, w).predict(X), labels)


def test_rows_of_zero_weight_are_absent():
    X, y = smooth_problem(0)
    w = np.random.default_rng(0).integers(0, 3, len(y))
    labels = np.where(w > 0, y > 0, 2)
    weighted, without = (
        RandomForestClassifier(40, oob_score=True, min_samples_leaf=0.02, random_state=0).fit(
            X[rows], labels[rows], w[rows]
        )
        for rows in (slice(None), w > 0)
    )
    assert_same_splits(weighted, without)
    assert weighted.oob_score_ == without.oob_score_
    assert_array_equal(weighted.classes_, [0, 1, 2])
    assert_allclose(weighted.predict_proba(X)[:, :2], without.predict_proba(X), atol=1e-12)
    assert (w[weighted.estimators_samples_[0]] > 0).all()


@pytest.mark.parametrize(
    ("criterion", "n_values"), [("gini", 2), ("gini", 4), ("entropy", 3), ("squared_error", 9), ("absolute_error", 9)]
)
def test_a_default_tree_depends_only_on_the_weighted_set_of_rows(criterion, n_values):
    rng = np.random.default_rng(0)
    X, y, w = awkward_features(rng, 600, 0.1).round(1), rng.integers(0, n_values, 600), rng.integers(1, 4, 600)
    tree, shuffled = tree_for(criterion).fit(X, y, w), rng.permutation(np.repeat(np.arange(600), w))
    other = tree_for(criterion, random_state=5).fit(X[shuffled], y[shuffled])
    assert_same_model(tree, other)
    assert_array_equal(tree.predict(X), other.predict(X))


def test_a_split_without_gain_is_allowed(classifier):
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    assert_array_equal(classifier().fit(X, y).predict(X), y)


@pytest.mark.parametrize(
    ("X", "y", "parameters"),
    [
        ([[1.0]], [1], {}),
        (X4, [1] * 4, {}),
        (X4 * 0, Y4, {}),
        (X4 * np.nan, Y4, {}),
        (X4, Y4, {"min_samples_split": 10**30}),
    ],
)
def test_nothing_to_split_gives_one_leaf(classifier, X, y, parameters):
    model = classifier(**parameters).fit(X, y)
    assert trees_of(model)[0].get_n_leaves() == 1
    assert_allclose(model.predict_proba([[7.0]]), [np.unique(y, return_counts=True)[1] / len(y)])
    assert model.feature_importances_ == [0]


def test_a_tree_5000_deep_works_throughout():
    X, y = np.arange(5001)[:, None], np.arange(5001) % 2
    tree = DecisionTreeClassifier().fit(X, y)
    assert tree.get_depth() == 5000
    assert_array_equal(pickle.loads(pickle.dumps(tree)).predict(X), y)
    assert tree.prune(alpha=1).get_n_leaves() == 1
    assert len(tree.to_text()) < 300 * tree.tree_.node_count
    assert len(tree.rules()) == 5001
    assert "leaves" in tree.to_dot()
    assert tree.plot().texts


def test_a_class_for_each_row_does_not_bloat_the_model():
    X, y = np.random.default_rng(0).normal(size=(2000, 2)), np.arange(2000)
    with pytest.warns(UserWarning, match="2,000 distinct numbers .* use a regressor"):
        tree = DecisionTreeClassifier().fit(X, y)
    assert_array_equal(tree.predict(X), y)
    assert len(pickle.dumps(tree)) < 50 * 4000


def frozen(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "hold",
    [
        frozen,
        np.asfortranarray,
        lambda X: np.repeat(X, 2, axis=1)[:, ::2],
        lambda X: X[::-1].copy()[::-1],
        lambda X: np.ma.array(X),
        lambda X: np.frombuffer(b"\0" + X.tobytes(), offset=1).reshape(X.shape),
        lambda X: [[Decimal(value) for value in row] for row in X],
        np.ndarray.tolist,
        *(lambda X, kind=kind: X.astype(kind) for kind in (">f8", "f2", "f4", "g", "?", "i1", "u8", ">i4", "O")),
    ],
)
def test_any_array_of_the_same_values_gives_the_same_model(regressor, hold):
    rng = np.random.default_rng(0)
    X, y = rng.integers(0, 2, (60, 4)).astype(float), rng.normal(size=60)
    model, clean = regressor().fit(hold(X), frozen(y)), regressor().fit(X, y)
    assert_same_model(model, clean)
    assert_array_equal(clean.predict(hold(X)), clean.predict(X))


def test_no_rows_give_an_empty_result(classifier):
    model = classifier().fit(X4, ["a", "a", "b", "c"])
    assert model.predict(X4[:0]).shape == (0,)
    assert model.predict_proba(X4[:0]).shape == (0, 3)
    assert len(model.apply(X4[:0])) == 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": [[0], [1], [-np.inf], [3]]}, "Column 0 of X holds infinity in row 2"),
        ({"X": [[0], [1], [np.inf], [3]], "sample_weight": [0, 1, 1, 1]}, "infinity in row 2"),
        ({"X": [[2**53], [2**53 + 1], [0], [1]]}, "Column 0 of X holds values too close"),
        ({"X": [[2**53, 0.5], [2**53 + 1, 0], [0, 0], [1, 0]]}, "Column 0 of X holds values too close"),
        ({"X": [0, 1, 2, 3]}, "Reshape"),
        ({"X": [[0], [1, 2], [2], [3]]}, "rows of X differ in length"),
        ({"X": X4 * 1j}, "Complex"),
        ({"y": [0, np.nan, 1, 1]}, "y contains NaN .* row 1"),
        ({"y": [0, 0, None, 1]}, "y contains NaN .* row 2"),
        ({"y": np.ma.array(Y4, mask=[0, 0, 0, 1])}, "y contains NaN .* row 3"),
        ({"y": [0, np.inf, 1, 1]}, "y contains infinity"),
        ({"y": [0, 1]}, "X and y .* 4 and 2"),
        ({"y": [0, "a", 1, 1]}, "y mixes numbers .* row 1"),
        ({"sample_weight": [1, -1, 1, 1]}, "sample_weight is negative in row 1"),
        ({"sample_weight": [1, 1, np.nan, 1]}, "sample_weight contains NaN .* row 2"),
        ({"sample_weight": [0, 0, 0, 0]}, "zero weight"),
        ({"sample_weight": [1, 1]}, "X and sample_weight"),
    ],
)
def test_bad_data_is_refused_with_its_cause(classifier, regressor, changes, message):
    for make in (classifier, regressor):
        with pytest.raises((ValueError, TypeError), match=message):
            make().fit(**{"X": X4, "y": Y4} | changes)


def test_infinity_is_refused_at_predict(regressor):
    with pytest.raises(ValueError, match="Column 0 of X holds infinity in row 1"):
        regressor().fit(X4, Y4).predict([[0], [np.inf]])


@pytest.mark.parametrize(
    "parameters",
    [
        {"criterion": "poisson"},
        {"max_depth": 0},
        {"max_depth": 2.0},
        {"min_samples_split": 1},
        {"min_samples_leaf": True},
        {"min_weight_fraction_leaf": 0.6},
        {"max_features": "auto"},
        {"max_leaf_nodes": 1},
        {"min_impurity_decrease": np.nan},
        {"ccp_alpha": -1},
        {"random_state": "seed"},
        {"class_weight": {0: -1}},
        {"class_weight": {"0": 1, "1": 2}},
        {"class_weight": [{0: 1}, {0: 1}]},
        {"monotonic_cst": [2]},
        {"monotonic_cst": {"age": 1}},
        {"categorical_features": [3]},
        {"categorical_features": [True, False]},
    ],
    ids=str,
)
def test_a_bad_parameter_is_named(classifier, parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        classifier(**parameters).fit(X4, Y4)


@pytest.mark.parametrize(
    ("x", "y", "expected"),
    [
        ([0, 0, 0, np.nan, np.nan], [0, 0, 0, 1, 1], [0, 0, 0, 1, 1]),
        ([0, 1, np.nan], [0, 1, 0], [0, 1, 0]),
        ([0, 1, np.nan], [0, 1, 1], [0, 1, 1]),
        ([np.nan, np.nan, 3, 4, 5, 6], range(6), [0.5, 0.5, 2, 3, 4, 5]),
    ],
)
def test_missing_values_go_to_the_better_side(regressor, x, y, expected):
    X = np.array(x)[:, None]
    masked = np.ma.array(np.nan_to_num(X, nan=99), mask=np.isnan(X))
    for held in (X, masked, np.where(np.isnan(X), None, X).tolist()):
        assert_array_equal(regressor().fit(held, list(y)).predict(held), expected)


@pytest.mark.parametrize(("w", "expected"), [([5, 1, 1, 1], 0), ([1, 1, 1, 1], 1)])
def test_values_missing_only_at_predict_follow_the_heavier_child(classifier, w, expected):
    assert classifier().fit(X4, [0, 1, 1, 1], w).predict([[np.nan]]) == [expected]


@pytest.mark.parametrize("n_close", [20, 2000])
def test_values_that_differ_in_their_last_bits_are_ordered_beside_far_ones(n_close):
    rng = np.random.default_rng(0)
    x = rng.permutation(
        [*(1 + np.arange(n_close) * np.finfo(float).eps), -1e300, 1e300, 0.0, -0.0, *rng.normal(size=500)]
    )
    y = np.unique(x, return_inverse=True)[1]
    tree = tree_for("squared_error").fit(x[:, None], y)
    assert_array_equal(tree.predict(x[:, None]), y)
    assert tree.get_n_leaves() == len(x) - 1
