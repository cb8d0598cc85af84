"""The report's tables for a rare class, and its shares of values that the fit never saw."""

import html
import pickle
import re

import dask.dataframe
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.metrics import precision_recall_curve

from forestkit import DecisionTreeClassifier, DecisionTreeRegressor, RandomForestClassifier, RandomForestRegressor
from forestkit.data.targets.outputs import Outputs
from forestkit.ensemble import fit_sharded
from forestkit.inspection.report.rare_class import find_rare_class

RNG = np.random.default_rng(0)
N = 400


def rows_of(report):
    """The rows of all the report's tables, by their first cells. The first of several is kept."""
    rows = [[*map(html.unescape, re.findall(">([^<]*)</t[dh]>", row))] for row in report.html.split("<tr>")[1:]]
    return {row[0]: row[1:] for row in reversed(rows)}


def test_precision_and_recall_are_scikit_learns():
    probability, weights = RNG.integers(20, size=N) / 40, RNG.uniform(size=N)
    is_rare = RNG.uniform(size=N) < probability
    outputs = Outputs(1, [np.array(["bad", "good"])], rarer_class=0)
    rare = find_rare_class(outputs, 1 - is_rare, 1 - probability[:, None], weights)
    precision, recall, thresholds = precision_recall_curve(is_rare, probability, sample_weight=weights)
    assert rare.name == "bad"
    assert_allclose(rare[1:4], [thresholds[::-1], precision[-2::-1], recall[-2::-1]], atol=1e-12)


@pytest.mark.parametrize("others", [["good"], ["good", "fine"]])
def test_a_class_that_is_never_predicted_still_gets_its_table(others):
    # A tenth of the rows are in one leaf, with 12 of the 21 positives.
    X, y = (np.arange(N) < 40)[:, None], np.resize(others, N)
    y[:12] = y[-9:] = "bad"
    model = DecisionTreeClassifier().fit(X, y)
    assert "bad" not in model.predict(X)
    rows = rows_of(model.report(X, y))
    assert rows["30.0%"] == ["10.0%", "30.0%", "57.1%"]
    assert rows["top 10%"] == ["30.0%", "57.1%", "5.7x"]
    assert rows["top 1%"] == ["30.0%", "5.7%", "5.7x"]


def test_even_classes_get_no_such_table():
    X = RNG.normal(size=(60, 2))
    assert "top 1%" not in rows_of(RandomForestClassifier().fit(X, y := np.arange(60) % 3).report(X, y))


TABLE = pd.DataFrame(
    {
        "minutes": RNG.uniform(1, 50, N),
        "city": RNG.choice(["Oslo", "Rome", None], N),
        "area": [f"{n} sqft" if n % 9 else f"{n} - {n + 9}" for n in RNG.integers(100, 900, N)],
    }
)
Y = TABLE.minutes + TABLE.area.str[:3].astype(int) / 10 + RNG.normal(size=N)


@pytest.mark.filterwarnings("ignore:.*not seen at fit")
def test_rows_out_of_range_or_with_a_new_level_are_counted():
    model = pickle.loads(pickle.dumps(RandomForestRegressor(random_state=0).fit(TABLE, Y)))
    rows = rows_of(model.report(TABLE, Y))
    assert rows["column"][-2:] == ["out of range", "new level"]
    assert {cell for name in TABLE for cell in rows[name][-2:]} == {""}

    changed = TABLE.copy()
    changed.loc[:199, "minutes"] *= 60
    changed.loc[:39, "city"] = "Paris"
    changed.loc[40:79, "city"] = "oslo "
    changed.loc[:99, "area"] = "12 sqft"
    rows = rows_of(model.report(changed, Y))
    assert [rows[name][-2:] for name in TABLE] == [["50%", ""], ["", "10%"], ["25%", ""]]
    assert rows["city"][-3] == f"{changed.city.isna().mean():.0%}"


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_the_range_ignores_gaps(convert):
    X = np.column_stack([np.linspace(-1, 1, N), np.arange(N) - 5, np.full(N, np.nan)])
    X[100] = np.nan
    model = DecisionTreeRegressor().fit(convert(X), Y)
    rows = rows_of(model.report(convert(np.vstack([X[[0, -1, 100]], [-1.1, N - 5, 3]])), Y[:4]))
    assert [rows[f"x{index}"][-1] for index in range(3)] == ["25%"] * 3


def test_a_wide_table_shows_the_column_that_changed():
    X = RNG.normal(size=(N, 230))
    model = RandomForestRegressor(30, max_features=2, random_state=0).fit(X, Y)
    X[:, -1] += 100
    assert rows_of(model.report(X, Y))["x229"][-1] == "100%"


def test_a_warm_start_and_shards_cover_all_their_rows():
    X = pd.DataFrame({"a": np.arange(N, dtype=float), "b": np.where(np.arange(N) % 100 == 99, 3.0, np.nan)})
    warm = (
        RandomForestRegressor(2, warm_start=True).fit(X[:150], Y[:150]).set_params(n_estimators=4).fit(X[150:], Y[150:])
    )
    parts = (dask.dataframe.from_pandas(own, npartitions=2) for own in (X, Y))
    for model in (warm, fit_sharded(RandomForestRegressor(8), *parts, shard_rows=50)):
        rows = rows_of(model.report(X.assign(a=X.a - 4, b=X.b.where(X.a != 99, 2.0)), Y))
        assert [rows[name][-1] for name in X] == ["1.0%", "0.25%"]
