"""The recipe for a new kind of model in docs/architecture.md gives every method, with no other code."""

import io
import pickle
import re
import sys
from pathlib import Path
from types import ModuleType

import duckdb
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import forestkit
from forestkit.io import models
from forestkit.io.fields import Record, Scalar

RNG = np.random.default_rng(0)
X = pd.DataFrame({"size": RNG.normal(size=200), "town": RNG.choice([*"abc"], 200)})
Y = np.exp(X["size"] + (X.town == "a") + RNG.normal(size=200) / 5)


@pytest.fixture
def recipe(monkeypatch):
    page = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text("utf-8")
    monkeypatch.setitem(sys.modules, "recipe", module := ModuleType("recipe"))
    exec(re.search(r"### A kind of model.*?```python\n(.*?)```", page, re.DOTALL)[1], vars(module))
    return module


@pytest.fixture
def forest(recipe):
    return recipe.GeometricForest(n_estimators=5, random_state=0).fit(X, Y)


def test_it_predicts_explains_and_reports(forest):
    expected = 2 ** forestkit.RandomForestRegressor(5, random_state=0).fit(X, np.log2(Y)).predict(X)
    assert_allclose(forest.predict(X), expected)
    explanation = forest.explain(X)
    assert_allclose(explanation.base_values + explanation.values.sum(axis=1), expected)
    effect = forest.partial_dependence(X, "size", grid=[0.5])
    assert_allclose(effect.individual[:, 0], forest.predict(X.assign(size=0.5)))
    assert forest.interactions(X).pairs == [("size", "town")]
    assert forest.report(X, Y).basis == "some training rows"


def test_it_is_stored(recipe, forest, monkeypatch):
    assert_array_equal(pickle.loads(pickle.dumps(forest)).predict(X), forest.predict(X))
    monkeypatch.setitem(models._LINKS, recipe.Exponential, Record(recipe.Exponential, base=Scalar(float)))
    forest.save(file := io.BytesIO())
    assert_array_equal(forestkit.load(io.BytesIO(file.getvalue())).predict(X), forest.predict(X))


def test_it_is_exported(forest):
    rows = duckdb.from_df(X.astype({"town": object})).query("t", f"SELECT {forest.to_sql('duckdb')} FROM t").fetchall()
    assert_allclose(np.ravel(rows), forest.predict(X))
    session = pytest.importorskip("onnxruntime").InferenceSession(forest.to_onnx().SerializeToString())
    assert_allclose(session.run(["prediction"], {name: X[[name]].to_numpy() for name in X})[0], forest.predict(X))
