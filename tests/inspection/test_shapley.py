from itertools import combinations
from math import comb

import numpy as np
import pandas as pd
import pytest
import shap
from numpy.testing import assert_allclose, assert_array_equal
from samples import smooth_problem, trees_of
from scipy import sparse
from sklearn import tree as theirs

from forestkit import DecisionTreeClassifier, DecisionTreeRegressor, RandomForestClassifier, RandomForestRegressor
from forestkit.data.tables.opening import open_table

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "age<30": np.where(RNG.random(60) < 0.2, np.nan, RNG.normal(size=60)),
        "cost_$_per_$": RNG.choice(np.array(["a", "b", "$c$", "d", None]), 60),
        "day": pd.to_datetime(RNG.integers(0, 9, 60), unit="D"),
        "flag": RNG.random(60) < 0.5,
    }
)
Y = RNG.normal(size=60)


def brute_force(tree, X, row):
    """Shapley's definition. A feature that is not known sends a row down both branches, by training weight."""
    n_features, arrays = X.shape[1], tree.tree_
    matrix = tree._model.schema.encode(open_table(X), "")

    def goes_left(node):
        threshold, test, _ = tree._tree.nodes[node].tolist()
        value = matrix[row, arrays.feature[node]]
        if test // 2 >= n_features:
            start, size, _ = tree._tree.category_orders[test // 2 - n_features].tolist()
            value = dict(tree._tree.category_positions[start : start + size].tolist()).get(value, np.nan)
        return test % 2 if np.isnan(value) else value <= threshold

    def expected(node, known):
        left, right = arrays.children_left[node], arrays.children_right[node]
        if left < 0:
            return arrays.value[node].ravel()
        if arrays.feature[node] in known:
            return expected(left if goes_left(node) else right, known)
        return np.average(
            [expected(left, known), expected(right, known)], 0, arrays.weighted_n_node_samples[[left, right]]
        )

    return [
        sum(
            (expected(0, {*known, feature}) - expected(0, known)) / comb(n_features - 1, size) / n_features
            for size in range(n_features)
            for known in combinations(set(range(n_features)) - {feature}, size)
        )
        for feature in range(n_features)
    ]


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (DecisionTreeRegressor(), Y),
        (DecisionTreeRegressor(criterion="absolute_error", max_depth=4), np.c_[Y, Y[::-1]]),
        (DecisionTreeClassifier(), Y > 0),
        (DecisionTreeClassifier(max_depth=5), np.digitize(Y, [-0.5, 0.5])),
        (RandomForestRegressor(2, shrinkage=3, random_state=0), Y),
        (RandomForestClassifier(2, random_state=0), np.digitize(Y, [-0.5, 0.5])),
    ],
)
def test_values_equal_shapleys_definition(model, y):
    explanation = model.fit(FRAME, y, np.linspace(1, 2, 60)).explain(FRAME)
    for row in (0, 31, 59):
        expected = np.mean([brute_force(tree, FRAME, row) for tree in trees_of(model)], axis=0)
        assert_allclose(explanation.values[row], expected.squeeze(), atol=1e-12)
    predicted = model.predict_proba(FRAME) if hasattr(model, "classes_") else model.predict(FRAME)
    assert_allclose(explanation.base_values + explanation.values.sum(axis=1), predicted, atol=1e-12)


def test_values_equal_the_shap_packages():
    X, y = smooth_problem(0, 2000, 30)
    ours, other = (
        kind(min_samples_leaf=15).fit(X, y) for kind in (DecisionTreeRegressor, theirs.DecisionTreeRegressor)
    )
    explanation, expected = ours.explain(X[:100]), shap.TreeExplainer(other)(X[:100])
    assert_allclose(explanation.values, expected.values, atol=1e-10)
    assert_allclose(explanation.base_values, expected.base_values)


def test_values_add_up_on_very_deep_trees():
    X = RNG.random((500, 100)) * (RNG.random((500, 100)) < 0.05)
    chain, steps = np.arange(5001.0)[:, None], np.eye(300)
    for rows, y in [(X, RNG.integers(0, 2, 500)), (chain, chain[:, 0] % 2), (steps, np.arange(300))]:
        tree = DecisionTreeRegressor().fit(rows, y)
        explanation = tree.explain(rows[-200:])
        assert tree.get_depth() > 50
        assert_allclose(
            explanation.base_values + explanation.values.sum(axis=1), tree.predict(rows[-200:]), atol=1e-9, rtol=0
        )


def test_hard_votes_and_several_outputs_add_up():
    labels = np.c_[Y > 0, Y[::-1] > 1, Y > 9]
    forest = RandomForestClassifier(5, voting="hard", max_depth=3, random_state=0).fit(FRAME, labels)
    explanation = forest.explain(FRAME)
    assert_allclose(
        explanation.base_values + explanation.values.sum(axis=1), np.hstack(forest.predict_proba(FRAME)), atol=1e-12
    )


def test_threads_batches_and_sparse_rows_change_no_bit():
    X, y = smooth_problem(0)
    forest = RandomForestRegressor(5, random_state=0).fit(X, y)
    expected = forest.explain(X).values
    assert_array_equal(forest.set_params(n_jobs=3).explain(sparse.csr_array(X)).values, expected)
    assert_array_equal(forest.explain(X[7:8]).values, expected[7:8])
    assert forest.explain(X[:0]).values.shape == (0, 5)


def test_plots_and_shap_show_the_users_names_and_values():
    explanation = (
        RandomForestClassifier(5, random_state=0)
        .fit(FRAME, np.where(Y > 0, "$y$", "n"))
        .explain(FRAME[FRAME.columns[::-1]])
    )
    row = int(np.argmax(FRAME["cost_$_per_$"] == "$c$"))
    waterfall, summary = explanation.plot(row=row, output="$y$"), explanation.plot()
    labels = {label.get_text() for label in waterfall.get_yticklabels()}
    assert {"cost_$_per_$ = $c$", f"day = {FRAME.day[row].date()}", f"flag = {FRAME.flag[row]}"} <= labels
    assert_allclose(sorted(bar.get_width() for bar in waterfall.patches), sorted(explanation.values[row, :, 0]))
    assert {label.get_text() for label in summary.get_yticklabels()} == set(FRAME.columns)
    for ax in (waterfall, summary):
        ax.figure.canvas.draw()
    converted = explanation.to_shap()
    assert converted[row, :, 0].display_data[1] == "$c$"
    assert_array_equal(converted.values, explanation.values)
    assert "cost_$_per_$" in str(explanation)
