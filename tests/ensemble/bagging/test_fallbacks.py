"""A row with a new level is predicted about as well as by a model that never had the column."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import forestkit
from forestkit import (
    BlendedForestClassifier,
    BlendedForestRegressor,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    RandomSurvivalForest,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*(not seen at fit|missing in every row)")


def products(n_products, n_rows=1500, seed=0):
    """Products whose names restate their specifications, and then rows of as many new ones, each with its targets."""
    rng = np.random.default_rng(seed)
    specifications = rng.normal(size=(2 * n_products, 3))
    codes = rng.integers(0, n_products, 2 * n_rows) + np.repeat([0, n_products], n_rows)
    X = pd.DataFrame(specifications[codes], columns=[*"abc"])
    X = X.assign(x=rng.normal(size=len(X)), name=[f"p{code}" for code in codes])
    y = 2 * X.a + X.b * X.c + X.x / 2 + rng.normal(size=len(X)) / 2
    return X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:]


def loss(model, X, y):
    if hasattr(model, "classes_"):
        return np.mean((model.predict_proba(X) - (y.to_numpy()[:, None] == model.classes_)) ** 2)
    return np.mean((model.predict(X) - y) ** 2)


def loss_over_that_without(columns, model, X, y, new_X, new_y):
    without = clone(model).fit(X.drop(columns=columns), y)
    return loss(model.fit(X, y), new_X, new_y) / loss(without, new_X.drop(columns=columns), new_y)


@pytest.mark.parametrize("n_products", [15, 60, 400, 2000])
@pytest.mark.parametrize(
    "model",
    [
        RandomForestRegressor(),
        ExtraTreesRegressor(),
        RandomForestClassifier(),
        BlendedForestRegressor(),
        BlendedForestClassifier(),
    ],
    ids=repr,
)
def test_a_new_name_falls_back_on_the_other_columns(model, n_products):
    X, y, new_X, new_y = products(n_products)
    if hasattr(model, "predict_proba"):
        y, new_y = (pd.Series(np.digitize(own, [-1, 1])) for own in (y, new_y))
    assert loss_over_that_without(["name"], model.set_params(random_state=0), X, y, new_X, new_y) < 1.15


def test_a_name_and_its_code_may_both_be_new():
    X, y, new_X, new_y = products(300)
    X, new_X = (own.assign(code="#" + own.name) for own in (X, new_X))
    assert loss_over_that_without(["name", "code"], RandomForestRegressor(40, random_state=0), X, y, new_X, new_y) < 1.1


def test_a_new_name_keeps_what_a_known_shop_says():
    X, y, new_X, new_y = products(300)
    rng = np.random.default_rng(1)
    shops, effects = rng.integers(0, 50, len(X)), 2 * rng.normal(size=50)
    X, new_X = (own.assign(shop=[f"s{shop}" for shop in shops]) for own in (X, new_X))
    forest = RandomForestRegressor(40, random_state=0)
    assert loss_over_that_without(["name"], forest, X, y + effects[shops], new_X, new_y + effects[shops]) < 1.1


@pytest.mark.parametrize("model", [RandomForestRegressor(40), BlendedForestRegressor()], ids=repr)
def test_a_new_name_is_not_taken_for_a_missing_one(model):
    X, y, new_X, new_y = products(300)
    is_blank = np.arange(len(X)) % 50 == 0
    model.set_params(random_state=0).fit(X.assign(name=X.name.mask(is_blank)), y.mask(is_blank, 6))
    assert abs(np.mean(model.predict(new_X) - new_y)) < 0.4
    assert model.predict(new_X.assign(name=None)).mean() > 3


def test_rare_names_keep_what_being_rare_says():
    X, y, new_X, new_y = products(40)
    is_single = np.arange(len(X)) % 10 == 0
    X = X.assign(name=X.name.mask(is_single, X.index.astype(str) + "x"))
    forest = RandomForestRegressor(40, extract_features=False, random_state=0)  # The names' shapes would tell too.
    forest.fit(X, y + 20 * is_single)
    assert np.mean(forest.predict(new_X) - new_y) > 18


def test_a_survival_forest_ranks_new_names():
    X, y, new_X, new_y = products(300)
    events, new_events = ({"time": np.exp(own), "event": np.ones(len(own), bool)} for own in (y, new_y))
    forest = RandomSurvivalForest(30, max_features=None, random_state=0)
    without = forest.fit(X.drop(columns="name"), events).score(new_X.drop(columns="name"), new_events)
    assert forest.fit(X, events).score(new_X, new_events) > without - 0.01


def test_the_out_of_bag_error_is_that_of_new_rows_of_which_some_have_new_names():
    X, y, _, _ = products(1500, 9000)
    forest = RandomForestRegressor(oob_score=True, random_state=0).fit(X[:3000], y[:3000])
    assert np.mean((forest.oob_prediction_ - y[:3000]) ** 2) == pytest.approx(loss(forest, X[3000:], y[3000:]), rel=0.1)


def test_a_column_that_hardly_matters_gets_no_fallback():
    X, y, _, _ = products(300)
    X = X.assign(name=[f"n{row % 20}" for row in range(len(X))])
    forest = RandomForestRegressor(10, random_state=0).fit(X, y)
    assert [tree.root.n_samples for tree in forest] == [len(set(rows)) for rows in forest.estimators_samples_]


def test_constraints_and_quantiles_hold_for_new_names():
    X, y, new_X, _ = products(300)
    forest = RandomForestRegressor(10, monotonic_cst={"x": 1}, random_state=0).fit(X, y)
    assert (forest.predict(new_X.assign(x=new_X.x + 0.3)) >= forest.predict(new_X)).all()
    forest = RandomForestRegressor(store_targets=True, random_state=0).fit(X, y)
    quantiles = forest.predict_quantiles(new_X[:50], np.linspace(0.0005, 0.9995, 1000))
    assert_allclose(quantiles.mean(axis=1), forest.predict(new_X[:50]), atol=0.02)


@pytest.mark.parametrize("n_classes", [0, 3])
def test_threads_files_explanations_and_onnx_agree(n_classes):
    X, y, new_X, _ = products(100, 600)
    rows = pd.concat([X[:30], new_X[:30]])
    y = np.digitize(y, [-1, 1]) if n_classes else y
    forest = (RandomForestClassifier if n_classes else RandomForestRegressor)(6, random_state=0).fit(X, y)
    assert all(tree.root.n_samples > len(X) for tree in forest)

    def values_of(model):
        return model.predict_proba(rows) if n_classes else model.predict(rows)

    expected = values_of(forest)
    assert_array_equal(values_of(clone(forest).set_params(n_jobs=2).fit(X, y)), expected)
    forest.save(file := io.BytesIO())
    assert_array_equal(values_of(forestkit.load(io.BytesIO(file.getvalue()))), expected)
    explanation = forest.explain(rows)
    assert_allclose(explanation.base_values + explanation.values.sum(axis=1), expected, atol=1e-9)
    onnxruntime = pytest.importorskip("onnxruntime")
    session = onnxruntime.InferenceSession(forest.to_onnx().SerializeToString())
    found = session.run(None, {name: rows[[name]].to_numpy() for name in rows})[-2]
    assert_allclose(found.reshape(expected.shape), expected, atol=1e-9)


@pytest.mark.parametrize("model", [RandomForestRegressor(3), BlendedForestRegressor(effort=0.1)], ids=repr)
def test_a_model_of_nothing_but_names_opens_again(model):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 40, (800, 4))
    X = pd.DataFrame(codes).map("n{}".format)
    model.set_params(random_state=0).fit(X, rng.normal(size=40)[codes].sum(axis=1)).save(file := io.BytesIO())
    assert_array_equal(forestkit.load(io.BytesIO(file.getvalue())).predict(X), model.predict(X))


def test_a_new_name_has_similar_rows_among_known_ones():
    X, y, _, _ = products(60)
    forest = RandomForestRegressor(20, random_state=0).fit(X, y)
    nearest, shares = forest.similar_rows(pd.concat([X[:20].assign(name="new"), X[:20]]), X, k=1)
    assert_array_equal(nearest[:, 0], [*range(20)] * 2)
    assert_array_equal(shares, 1)
