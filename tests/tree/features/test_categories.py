import numpy as np
import pandas as pd
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from samples import tree_for

from forestkit import DecisionTreeClassifier, DecisionTreeRegressor, ExtraTreesRegressor, RandomForestRegressor


@pytest.mark.parametrize("criterion", ["squared_error", "gini", "entropy"])
@pytest.mark.parametrize("seed", range(5))
def test_a_single_tree_finds_the_best_subset_at_every_node(criterion, seed):
    rng = np.random.default_rng(seed)
    codes, w = rng.integers(0, [7, 4], (80, 2)), rng.lognormal(size=80)
    y = rng.normal(size=7)[codes[:, 0]] * rng.normal(size=4)[codes[:, 1]] + rng.normal(size=80) / 2
    y, X = y if criterion == "squared_error" else y > 0, np.where(codes == 0, np.nan, codes)
    tree = tree_for(criterion, categorical_features=[0, 1]).fit(X, y, w)
    reaches = tree.decision_path(X).toarray().astype(bool)
    for node, rows in zip(tree.root, reaches.T, strict=True):
        assert node.n_samples == rows.sum()
        best = reference.best_split(criterion, codes[rows], y[rows], w[rows], ways=reference.subsets)
        if node.is_leaf:
            assert best is None or len(set(y[rows])) == 1
        else:
            assert_allclose(
                reference.gain(criterion, y[rows], w[rows], reaches[rows, node.left.index]), best[0], atol=1e-10
            )


@pytest.mark.parametrize("n_outputs", [1, 2])
def test_many_classes_or_outputs_are_ordered_along_their_main_contrast(n_outputs):
    levels = np.tile(np.arange(8), 30)
    odd, noise = levels % 2, np.random.default_rng(0).integers(0, 2, 240)
    tree, y = (
        (DecisionTreeClassifier, 2 * odd + noise) if n_outputs == 1 else (DecisionTreeRegressor, np.c_[noise, 5 * odd])
    )
    leaves = tree(max_depth=1, categorical_features=[0]).fit(levels[:, None], y).apply(levels[:, None])
    assert len(set(zip(leaves, odd, strict=True))) == 2


@pytest.mark.parametrize(
    "model",
    [
        DecisionTreeRegressor(),
        DecisionTreeRegressor(criterion="absolute_error"),
        RandomForestRegressor(2, bootstrap=False),
        ExtraTreesRegressor(2),
    ],
    ids=repr,
)
def test_thousands_of_levels_are_all_told_apart(model):
    rng = np.random.default_rng(0)
    levels = rng.permutation(np.repeat(np.arange(1500), 10))
    X, y = pd.DataFrame({"title": levels.astype(str)}).astype("category"), rng.normal(size=1500)[levels]
    assert_allclose(model.fit(X, y).predict(X), y)
    assert_allclose(model.predict(X[:3]), y[:3])


def test_a_deep_tree_on_one_category_keeps_every_ordering():
    levels = np.tile(np.arange(32), 2)[:, None]
    y = 3.0 ** levels[:, 0]
    tree = DecisionTreeRegressor(categorical_features=[0]).fit(levels, y)
    assert tree.get_depth() > 25
    assert_array_equal(tree.predict(levels), y)


@pytest.mark.filterwarnings("ignore:Column 'rare' of X has levels that were not seen")
def test_a_forest_gains_nothing_and_loses_little_from_an_id_column():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=6000), "z": rng.normal(size=6000), "id": [f"c{i}" for i in range(6000)]})
    X["rare"] = [f"t{level}" for level in rng.integers(0, 800, 6000)]
    y = X.x + np.sin(3 * X.z) + rng.normal(size=6000)

    def errors(columns):
        forest = RandomForestRegressor(60, oob_score=True, random_state=0).fit(X[columns][:3000], y[:3000])
        return np.mean((forest.predict(X[3000:]) - y[3000:]) ** 2), np.mean((forest.oob_prediction_ - y[:3000]) ** 2)

    (without, _), (test, out_of_bag) = errors(["x", "z"]), errors(["x", "z", "id", "rare"])
    assert test < 1.05 * without
    assert out_of_bag == pytest.approx(test, rel=0.1)


def test_ordering_levels_does_not_leak_into_the_out_of_bag_score():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 200, (3000, 1))
    forest = RandomForestRegressor(50, oob_score=True, categorical_features=[0], random_state=0)
    assert forest.fit(X, rng.normal(size=3000)).oob_score_ < 0


def test_a_level_that_did_not_reach_a_node_follows_the_heavier_child():
    X = pd.DataFrame({"x": [0] * 5 + [1], "c": list("aaabbz")})
    tree = DecisionTreeRegressor().fit(X, [1, 1, 1, 2, 2, 50])
    assert tree.predict(pd.DataFrame({"x": [0], "c": ["z"]})) == [1]


def test_thresholds_are_refused_where_a_split_is_a_subset():
    tree = DecisionTreeRegressor().fit(pd.DataFrame({"c": list("abc")}), [1, 5, 2])
    with pytest.raises(ValueError, match=r"tree\.root"):
        _ = tree.tree_.threshold


@pytest.mark.parametrize(("parameters", "heaviest"), [({"max_samples": 0.05}, 1), ({}, 1e5)])
def test_small_samples_and_uneven_weights_do_not_pool_common_levels(parameters, heaviest):
    levels = np.arange(4000)[:, None] % 40
    forest = RandomForestRegressor(30, categorical_features=[0], random_state=0, **parameters)
    assert forest.fit(levels, levels[:, 0] % 2, [heaviest] + [1] * 3999).score(levels, levels[:, 0] % 2) > 0.98


def test_random_thresholds_work_on_levels_that_a_sample_lacks():
    X, y = pd.DataFrame({"a": list("abcdefghij") * 2}), np.arange(20) % 2
    assert ExtraTreesRegressor(bootstrap=True, random_state=0).fit(X, y).score(X, y) > 0.9


def test_rules_say_where_the_levels_go_that_did_not_reach_a_split():
    X = pd.DataFrame({"k": [0, 0, 0, 1, 1], "c": list("abbzz")})
    tree = DecisionTreeRegressor().fit(X, [0, 5, 5, 100, 100])
    assert [rule.condition for rule in tree.rules()] == [
        "k <= 0.5 and c = a",
        "k <= 0.5 and (c = b or other)",
        "k > 0.5",
    ]
