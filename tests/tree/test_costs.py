"""Every classifier decides by its costs, everywhere, and keeps its probabilities honest."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import assert_same_splits
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import forestkit
from forestkit import DecisionTreeClassifier, OOBSearch, RandomForestClassifier, compare

RNG = np.random.default_rng(0)
X = RNG.normal(size=(1500, 3))
RISK = X[:, 0] + RNG.logistic(size=1500)
LABELS = {
    2: np.where(RISK > 2.5, "bad", "good"),
    3: np.array(["good", "late", "bad"])[np.digitize(RISK, [1.5, 3])],
}
COSTS = {2: {"bad": {"good": 10}}, 3: {"bad": {"good": 10, "late": 3}, "late": {"good": 4, "late": 0.5}}}
MATRICES = {2: np.array([[0, 10], [1, 0]]), 3: np.array([[0, 10, 3], [1, 0, 1], [1, 4, 0.5]])}
ENSEMBLES = {
    "forest": partial(RandomForestClassifier, 20, min_samples_leaf=5, random_state=0),
    "shrunk": partial(RandomForestClassifier, 20, shrinkage=20, random_state=0),
    "extra": partial(forestkit.ExtraTreesClassifier, 20, min_samples_leaf=5, random_state=0),
    "blend": partial(forestkit.BlendedForestClassifier, effort=0.1, random_state=0),
    "votes": partial(RandomForestClassifier, 21, min_samples_leaf=5, voting="hard", random_state=0),
}
MODELS = ENSEMBLES | {"tree": partial(DecisionTreeClassifier, max_leaf_nodes=12)}


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("name", MODELS)
def test_every_way_to_predict_gives_the_cheapest_class(name, n_classes, tmp_path):
    model = MODELS[name](costs=COSTS[n_classes]).fit(X, LABELS[n_classes])
    predicted = model.predict(X)
    expected_costs = model.predict_proba(X) @ MATRICES[n_classes]
    chosen = np.searchsorted(model.classes_, predicted)
    assert_allclose(expected_costs[np.arange(len(X)), chosen], expected_costs.min(axis=1), rtol=1e-9)
    assert (chosen != model.predict_proba(X).argmax(axis=1)).any()
    model.save(tmp_path / "model")
    as_array = MODELS[name](costs=MATRICES[n_classes].tolist()).fit(X, LABELS[n_classes])
    for other in (forestkit.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)), as_array):
        assert_array_equal(other.predict(X), predicted)
    assert [model.predict(row[None])[0] for row in X[:50]] == predicted[:50].tolist()
    session = pytest.importorskip("onnxruntime").InferenceSession(model.to_onnx().SerializeToString())
    assert_array_equal(session.run(["label"], {"X": X})[0], predicted)


@pytest.mark.parametrize("name", ENSEMBLES)
def test_an_ensembles_probabilities_do_not_depend_on_the_costs(name):
    plain, costed = (ENSEMBLES[name](costs=costs).fit(X, LABELS[2]) for costs in (None, COSTS[2]))
    assert_array_equal(plain.predict_proba(X), costed.predict_proba(X))


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("weights", [None, RNG.uniform(0.5, 2, len(X))], ids=["plain", "weighted"])
def test_a_tree_splits_by_altered_priors_and_its_leaves_hold_the_observed_shares(n_classes, weights):
    y = LABELS[n_classes]
    tree = DecisionTreeClassifier(max_depth=4, costs=COSTS[n_classes]).fit(X, y, weights)
    regrets = MATRICES[n_classes] - MATRICES[n_classes].diagonal()[:, None]
    factors = dict(zip(tree.classes_, regrets.sum(axis=1), strict=True))
    assert_same_splits(tree, DecisionTreeClassifier(max_depth=4, class_weight=factors).fit(X, y, weights))
    for own in (tree, tree.prune(n_leaves=4)):
        table = pd.crosstab(own.apply(X), y, np.ones(len(y)) if weights is None else weights, aggfunc="sum").fillna(0)
        assert_allclose(own.tree_.weighted_n_node_samples[table.index], table.sum(axis=1))
        assert_allclose(own.predict_proba(X), table.div(table.sum(axis=1), axis=0).loc[own.apply(X)], atol=1e-12)
        assert [rule.prediction for rule in own.rules()] == pd.Series(own.predict(X)).groupby(
            own.apply(X)
        ).first().tolist()
    assert ("weighted" in tree.to_text()) == (weights is not None)


@pytest.mark.parametrize("others", [[], ["c"] * 2])
@pytest.mark.parametrize("rare", ["a", "b"])
def test_a_tie_goes_to_the_first_class_in_onnx_too(rare, others):
    common = "b" if rare == "a" else "a"
    X = np.array([0.0] * 11 + [1.0] * len(others))[:, None]
    tree = DecisionTreeClassifier(costs={rare: {common: 10, **dict.fromkeys(others, 10)}})
    tree.fit(X, [common] * 10 + [rare] + others)
    session = pytest.importorskip("onnxruntime").InferenceSession(tree.to_onnx().SerializeToString())
    assert tree.predict(X[:1]) == session.run(["label"], {"X": X[:1]})[0] == "a"


def test_pruning_before_and_after_the_fit_agree():
    whole = DecisionTreeClassifier(costs=COSTS[2]).fit(X, LABELS[2])
    chosen = DecisionTreeClassifier(costs=COSTS[2], ccp_alpha="cv").fit(X, LABELS[2])
    at_alpha = DecisionTreeClassifier(costs=COSTS[2], ccp_alpha=chosen.ccp_alpha_).fit(X, LABELS[2])
    assert 1 < chosen.get_n_leaves() < 20
    for other in (whole.prune(chosen.ccp_alpha_), at_alpha):
        assert_allclose(other.predict_proba(X), chosen.predict_proba(X))


def test_costs_keep_a_monotonic_constraint_and_a_class_whose_errors_are_free():
    tree = DecisionTreeClassifier(costs=COSTS[2], monotonic_cst=[-1, 0, 0], max_depth=5).fit(X, LABELS[2])
    assert (np.diff(tree.partial_dependence(X, 0).individual[..., 1]) <= 0).all()
    stump = DecisionTreeClassifier(costs={"good": {"bad": 0}}, ccp_alpha=1.0).fit(X, LABELS[2])
    assert stump.predict_proba(X[:1])[0, 0] == pytest.approx(np.mean(LABELS[2] == "bad"))


def test_the_out_of_bag_score_and_a_search_use_the_decision():
    forest = RandomForestClassifier(30, costs=COSTS[2], oob_score=True, random_state=0).fit(X, LABELS[2])
    decided = forest.classes_[(forest.oob_decision_function_[:, 1] > 10 / 11).astype(int)]
    assert forest.oob_score_ == np.mean(decided == LABELS[2])
    search = OOBSearch(forest, {"costs": [COSTS[2], None]}, scoring="accuracy").fit(X, LABELS[2])
    assert search.best_params_ == {"costs": None}


def test_compare_ranks_by_cost_against_the_cheapest_constant():
    y = LABELS[2]
    result = compare(X, y, costs=COSTS[2])
    assert result.metric == "cost"
    assert result.scores["baseline"]["cost"].mean() == pytest.approx(np.mean(y == "good"), abs=1e-3)
    assert result.ranking.index("forest") < result.ranking.index("baseline")
    assert "mean cost" in str(result)
    models = {"ours": make_pipeline(StandardScaler(), MODELS["tree"]()), "other": LogisticRegression()}
    assert compare(X, y, models, costs=MATRICES[2]).best == "ours"
    assert models["ours"][-1].costs is None


def test_compare_hands_a_fold_only_the_classes_that_it_has():
    y = np.append(LABELS[2][:199], "lost")
    assert np.isfinite(compare(X[:200], y, costs={"lost": {"good": 50}}).scores["tree"]["cost"]).all()


@pytest.mark.parametrize(
    ("costs", "message"),
    [
        ({"Bad": {"good": 10}}, "key 'Bad'"),
        ({"bad": {"god": 10}}, "key 'god'"),
        ({"bad": 10}, "must be a dict"),
        ({"bad": {"good": -1}}, "zero or more"),
        ({"bad": {"good": np.nan}}, "finite"),
        ({"bad": {"good": "10"}}, "holds '10'"),
        ([[0, 1, 1], [1, 0, 1]], "shape"),
        ([[5, 1], [1, 5]], "cheaper than being right"),
        ([[0, 0], [0, 0]], "no error costs more"),
        (pd.DataFrame([[0, 1], [1, 0]]), "dict of dicts or a square array"),
    ],
)
def test_bad_costs_are_named(classifier, costs, message):
    with pytest.raises(ValueError, match=message):
        classifier(costs=costs).fit(X[:50], LABELS[2][:50])


def test_costs_are_refused_where_they_mean_nothing():
    with pytest.raises(ValueError, match="one target"):
        DecisionTreeClassifier(costs=[[0, 1], [2, 0]]).fit(X, X[:, :2] > 0)
    with pytest.raises(ValueError, match="costs are for classes"):
        compare(X, RISK, task="regression", costs=[[0, 1], [2, 0]])


def test_pictures_show_the_rarer_class_and_the_decision():
    tree = DecisionTreeClassifier(max_depth=1, costs=COSTS[2]).fit(X, LABELS[2])
    risky = max(tree.root.leaves(), key=lambda leaf: leaf.value[0])

    def line_of(dot):
        return next(line for line in dot.splitlines() if line.startswith(f"  {risky.index} [label"))

    def is_orange(line):
        red, _, blue = bytes.fromhex(line.split('fillcolor="#')[1][:6])
        return red > blue

    assert f"{risky.value[0]:.0%} bad → bad" in line_of(tree.to_dot())
    assert f"{risky.value[1]:.0%} good → bad" in line_of(tree.to_dot(output="good"))
    assert is_orange(line_of(tree.to_dot()))
    assert not is_orange(line_of(tree.to_dot(output="good")))
    assert any("good" in text.get_text() for text in tree.plot(output="good").texts)
    assert tree.explain(X[:5]).plot().get_xlabel() == "effect on the probability of bad"
    with pytest.raises(ValueError, match="output must be one of"):
        tree.plot(output="ugly")
    two = forestkit.DecisionTreeRegressor().fit([[0], [1]], [[1, 50], [2, 70]])
    assert 'label="70\\n' in two.to_dot(output=1)
