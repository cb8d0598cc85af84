"""Partial dependence and interactions equal what predicting at each point gives."""

import itertools
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import N, arrow_table, awkward_features
from scipy import sparse

import forestkit
from forestkit import DecisionTreeClassifier, DecisionTreeRegressor, RandomForestClassifier, RandomForestRegressor
from forestkit.model.walking import grid as grid_module

TABLE = arrow_table()
Y = np.random.default_rng(1).normal(size=N)
CASES = {
    "tree": (DecisionTreeRegressor, Y),
    "tree of classes": (DecisionTreeClassifier, np.digitize(Y, [-0.5, 0.5])),
    "forest": (partial(RandomForestClassifier, 5, shrinkage=3, random_state=0), Y > 0),
    "votes": (partial(RandomForestClassifier, 5, voting="hard", random_state=0), np.digitize(Y, [-0.5, 0.5])),
    "many classes": (partial(RandomForestClassifier, 3, shrinkage=3, random_state=0), np.arange(N) % 40),
    "two outputs": (partial(forestkit.ExtraTreesRegressor, 4, random_state=0), np.c_[Y, Y**2]),
    "blend": (partial(forestkit.BlendedForestRegressor, effort=0.1, random_state=0), Y),
    "blend of classes": (partial(forestkit.BlendedForestClassifier, effort=0.1, random_state=0), Y > 0),
}


@pytest.fixture(params=["tours", "point by point"])
def method(request, monkeypatch):
    monkeypatch.setattr(grid_module, "_MAX_REPEATED_CELLS", 0 if request.param == "tours" else np.inf)
    monkeypatch.setattr(grid_module, "_WALKS_PER_TOUR", np.inf)


def predict_with(model, table, values):
    for name, value in values.items():
        cells = pa.array(np.repeat(np.array([value]), len(table))) if value is not None else pa.nulls(len(table))
        table = table.set_column(table.column_names.index(name), name, cells)
    return model.predict_proba(table) if hasattr(model, "classes_") else model.predict(table)


@pytest.mark.filterwarnings("ignore:.*missing in every row")
@pytest.mark.parametrize("name", CASES)
def test_the_curves_are_the_predictions_at_each_value_of_every_kind_of_column(name, method):
    kind, y = CASES[name]
    model = kind().fit(TABLE, y)
    for column in TABLE.column_names:
        result = model.partial_dependence(TABLE, column, grid_resolution=6)
        expected = np.stack([predict_with(model, TABLE, {column: value}) for value in result.grid], axis=1)
        assert_allclose(result.individual, expected, atol=1e-12, err_msg=column)
        assert_allclose(result.average, expected.mean(axis=0), atol=1e-12)
    pair = model.partial_dependence(TABLE, ("text", "day"), grid_resolution=3)
    for (i, text), (j, day) in itertools.product(*map(enumerate, pair.grid)):
        assert_allclose(pair.individual[:, i, j], predict_with(model, TABLE, {"text": text, "day": day}), atol=1e-12)


@pytest.mark.parametrize("n_points", [1, 7, 63, 64, 65, 150])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_any_grid_gives_the_bits_of_predict_on_any_threads(n_points, form, method):
    rng = np.random.default_rng(n_points)
    X = awkward_features(rng, 700, missing=0.1)
    forest = RandomForestRegressor(4, random_state=0).fit(X, np.nan_to_num(X[:, 0] * X[:, 1]) + rng.normal(size=700))
    grid = rng.permutation(np.append(rng.normal(size=n_points - 1), np.nan))
    expected = np.column_stack([forest.predict(np.c_[np.full(700, value), X[:, 1:]]) for value in grid])
    for n_jobs in (1, 3):
        result = forest.set_params(n_jobs=n_jobs).partial_dependence(form(X), 0, grid=grid)
        assert_array_equal(result.individual, expected)


def test_a_very_deep_tree(method):
    x = np.arange(3001.0)[:, None]
    tree = DecisionTreeRegressor().fit(x, x[:, 0] % 2)
    result = tree.partial_dependence(x[:3], 0)
    assert_array_equal(result.average, result.grid % 2)


def test_the_grid_holds_the_columns_own_values():
    frame = pd.DataFrame(
        {
            "count": np.arange(300),
            "spike": np.where(np.arange(300) % 4, 0, np.arange(300)) * (np.arange(300) > 10),
            "grade": pd.Categorical(["low", "high", None] * 100, ["low", "mid", "high"], ordered=True),
            "text": ["b", None, "a"] * 100,
            "day": pd.date_range("2024-01-01", periods=300).strftime("%Y-%m-%d"),
        }
    )
    tree = DecisionTreeRegressor().fit(frame, frame["count"])
    for table in (frame, pl.from_pandas(frame)):
        grids = {name: tree.partial_dependence(table, name).grid for name in frame}
        assert len(grids["count"]) == 64
        assert set(grids["count"]) <= set(range(300))
        assert len(grids["spike"]) >= 16
        assert grids["grade"].tolist() == ["low", "high", None]
        assert grids["text"].tolist() == ["a", "b", None]
        assert grids["day"][0] == np.datetime64("2024-01-03")
    given = tree.partial_dependence(frame, "day", grid=["2024-02-01", None])
    assert_array_equal(given.grid, np.array(["2024-02-01", "NaT"], "M8[us]"))
    assert pd.DataFrame(tree.partial_dependence(frame, ["text", "grade"]).to_dict()).shape == (9, 3)


@pytest.mark.filterwarnings("ignore:Glyph")
def test_plots_and_tables_speak_in_the_columns_values():
    model = RandomForestClassifier(3, random_state=0).fit(TABLE, np.where(Y > 1, "bad", "good"))
    for features in [*TABLE.column_names, ("text", "day"), ("number", "flag"), ("nothing", "clock")]:
        result = model.partial_dependence(TABLE, features)
        result.plot().figure.canvas.draw()
        assert "probability of bad" in str(result)
        forestkit.inspection.plots.canvas.pyplot.close("all")
    ax = model.partial_dependence(TABLE, "day").plot(output="good")
    ax.figure.canvas.draw()
    assert "2021" in [label.get_text() for label in ax.get_xticklabels()]
    assert ax.get_ylabel() == "probability of good"
    labels = [label.get_text() for label in model.partial_dependence(TABLE, "category").plot().get_yticklabels()]
    assert sorted(label.split()[0] for label in labels) == ["missing", "x", "y", "z"]


def test_interactions_are_friedmans_statistic_without_its_denominator():
    rng = np.random.default_rng(0)
    X = awkward_features(rng, 40, missing=0.1)[:, :4]
    forest = RandomForestRegressor(5, random_state=0).fit(X, rng.normal(size=40))

    def effect(*columns):
        means = np.array([forest.predict(np.where(np.isin(range(4), columns), row, X)).mean() for row in X])
        return means - means.mean()

    expected = {
        (f"x{a}", f"x{b}"): np.sqrt(np.mean((effect(a, b) - effect(a) - effect(b)) ** 2))
        for a, b in itertools.combinations(range(4), 2)
    }
    result = forest.interactions(X)
    assert dict(zip(result.pairs, result.strength, strict=True)) == pytest.approx(expected)
    assert (np.diff(result.strength) <= 0).all()
    assert forest.partial_dependence(X, pd.Index(result.pairs[0])).features == list(result.pairs[0])


def test_the_true_interaction_comes_first_and_weak_columns_do_not():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(2000, 4)), columns=[*"abcd"]).assign(city=rng.choice([*"xyz"], 2000))
    y = frame.a + frame.b * np.where(frame.city == "x", 3, 0) + rng.normal(size=2000) / 3
    result = RandomForestRegressor(20, random_state=0).fit(frame, y).interactions(frame, max_rows=64)
    assert result.pairs[0] == ("b", "city")
    assert result.strength[result.pairs.index(("c", "d"))] < result.strength[0] / 20
    assert result.plot().get_yticklabels()[0].get_text() == "b \N{MULTIPLICATION SIGN} city"
    assert pd.DataFrame(result.to_dict()).shape == (10, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.partial_dependence(TABLE, "nope"), "'nope'"),
        (lambda model: model.partial_dependence(TABLE, ["day", "day"]), "different columns"),
        (lambda model: model.partial_dependence(TABLE, ["day", "text", "flag"]), "one column or a pair"),
        (lambda model: model.partial_dependence(TABLE[:0], "day"), "no rows"),
        (lambda model: model.partial_dependence(TABLE, "number", grid=[np.inf]), "infinity"),
        (lambda model: model.partial_dependence(TABLE, "number", grid=["many"]), "grid of 'number'"),
        (lambda model: model.partial_dependence(TABLE, ["day", "number"], grid=[range(9000)] * 2), "day"),
        (lambda model: model.partial_dependence(TABLE, ["count", "number"], grid=[range(9000)] * 2), "the limit"),
        (lambda model: model.partial_dependence(TABLE, "text", grid=["b", "zz"]), "not seen at fit.*zz"),
        (lambda model: model.interactions(TABLE, ["day"]), "two columns"),
    ],
)
def test_bad_requests_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(DecisionTreeRegressor().fit(TABLE, Y))


def test_an_explanation_can_be_indexed():
    model = RandomForestClassifier(3, random_state=0).fit(TABLE, Y > 0.5)
    whole = model.explain(TABLE)
    assert_array_equal(whole[-1].values, whole.values[-1:])
    assert whole[7].describe_cell(0, 3) == whole.describe_cell(7, 3)
    part = whole[Y > 0, ["day", "text"]]
    assert len(part) == np.count_nonzero(Y > 0)
    assert_allclose(part.base_values + part.values.sum(axis=1), model.predict_proba(TABLE)[Y > 0], atol=1e-12)
    assert part.to_dict() == {name: whole.values[Y > 0, i, 1].tolist() for name, i in (("day", 6), ("text", 3))}
    assert part.describe_cell(0, 1) == whole.describe_cell(np.argmax(Y > 0), 3)
    assert "with the other features" in "".join(text.get_text() for text in part[0].plot().texts)
    with pytest.raises(KeyError, match="nope"):
        whole[:, "nope"]


@pytest.mark.filterwarnings("ignore")
def test_shap_draws_dates_on_an_axis_of_years():
    import shap

    converted = DecisionTreeRegressor(max_depth=5).fit(TABLE, Y).explain(TABLE).to_shap()
    ax = shap.plots.scatter(converted[:, "day"], show=False)
    assert len(ax.get_xticks()) < 12
    assert 2019 < ax.get_xlim()[0] < ax.get_xlim()[1] < 2023.5
    labels = shap.plots.waterfall(converted[0], max_display=12, show=False).figure.axes[0].get_yticklabels()
    assert any(str(TABLE["day"][0]) in label.get_text() for label in labels)
