"""Treelite's own predictor agrees with ours, and its way back to scikit-learn opens that library's tools."""

import numpy as np
import pandas as pd
import pytest
import treelite
from numpy.testing import assert_allclose, assert_array_equal
from samples import awkward_features, smooth_problem
from sklearn.tree import plot_tree

import forestkit
from forestkit import DecisionTreeClassifier, DecisionTreeRegressor, RandomForestClassifier, RandomForestRegressor

RNG = np.random.default_rng(0)
X = awkward_features(RNG, 300, missing=0.1)
Y = np.nan_to_num(X[:, 0]) + np.nan_to_num(X[:, 1]) % 3 + RNG.normal(size=300)
THREE = np.digitize(Y, [0, 2])


@pytest.mark.filterwarnings("ignore:.*not seen at fit")
@pytest.mark.parametrize("categorical_features", [None, [1]])
@pytest.mark.parametrize(
    ("model", "y"),
    [
        (DecisionTreeRegressor(), Y),
        (DecisionTreeClassifier(), Y > 1),
        (DecisionTreeClassifier(), np.zeros(300, int)),
        (RandomForestRegressor(5, shrinkage=3), np.c_[Y, Y**2]),
        (RandomForestClassifier(5, voting="hard", max_depth=4), THREE),
        (forestkit.ExtraTreesClassifier(5), np.c_[THREE, Y > 1]),
    ],
    ids=["tree", "two classes", "one class", "two outputs", "votes", "unlike outputs"],
)
def test_its_predictor_agrees(model, y, categorical_features):
    model.set_params(categorical_features=categorical_features, random_state=0).fit(X, y)
    new = np.vstack([X, RNG.permuted(X, axis=0)])
    new[-20:, 1] = [7, -1] * 10
    first = getattr(model, "estimators_", [model])[0]
    cuts = [node.split.threshold for node in first.root if node.split and node.split.column == 0]
    new[: len(cuts), 0] = np.clip(cuts, -9, 9)
    exported = treelite.Model.deserialize_bytes(model.to_treelite().serialize_bytes())
    predicted = treelite.gtil.predict(exported, new)
    if not hasattr(model, "classes_"):
        assert_allclose(predicted[:, :, 0], model.predict(new).reshape(len(new), -1), rtol=1e-13)
        return
    expected = model.predict_proba(new)
    for output, own in enumerate(expected if isinstance(expected, list) else [expected]):
        assert_allclose(predicted[:, output, : own.shape[1]], own, atol=1e-15)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [RandomForestRegressor, RandomForestClassifier, DecisionTreeClassifier])
def test_scikit_learns_and_shaps_tools_work_by_that_road(kind):
    import shap

    X, y = smooth_problem(0)
    model = kind(max_depth=4, random_state=0).fit(X, y if kind is RandomForestRegressor else np.digitize(y, [-1, 1]))
    converted = treelite.sklearn.export_model(model.to_treelite())
    assert_allclose(converted.predict(X), model.predict(X))
    first = getattr(model, "estimators_", [model])[0]
    assert_array_equal(converted.estimators_[0].tree_.n_node_samples, first.tree_.n_node_samples)
    assert f"<= {first.root.split.threshold:.3f}".rstrip("0") in plot_tree(converted.estimators_[0])[0].get_text()
    assert_allclose(shap.TreeExplainer(converted).shap_values(X[:20]), model.explain(X[:20]).values, atol=1e-9)


@pytest.mark.parametrize(
    ("model", "column", "message"),
    [
        (DecisionTreeClassifier(), ["a", "b"], "'x'.*no text.*categorical_features"),
        (DecisionTreeClassifier(), pd.to_datetime(["2020", "2021"]), "'x'.*no dates"),
        (DecisionTreeClassifier(), pd.Categorical([0.5, 2]), "level 0.5 of column 'x'"),
        (DecisionTreeClassifier(costs={0: {1: 3}}), [1, 2], "costs"),
        (forestkit.BlendedForestClassifier(effort=0.1), [1, 2], "a blend"),
    ],
)
def test_what_the_format_cannot_hold_is_named(model, column, message):
    with pytest.raises(ValueError, match=message):
        model.fit(pd.DataFrame({"x": column}), [0, 1]).to_treelite()
