"""SQL and ONNX compute the calendar of a date, and take the features of text as further inputs."""

import json
from contextlib import closing
from functools import cache

import databases
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sqlglot
from numpy.testing import assert_allclose, assert_array_equal

import forestkit
from forestkit import DecisionTreeRegressor, RandomForestClassifier, RandomForestRegressor
from forestkit.data.extractors.parts import CALENDAR_PARTS, Part
from forestkit.io.sql.dialects import DIALECTS

pytestmark = pytest.mark.filterwarnings("ignore:.*not seen at fit")
engine, mysql, postgres = databases.engine, databases.mysql, databases.postgres  # Fixtures.

# Lord Howe moves its clocks by half an hour, and Sao Paulo moved them at midnight. CET is also an abbreviation.
ZONES = None, "UTC", "+05:30", "America/Sao_Paulo", "Australia/Lord_Howe", "CET"


def dates(moments, zone):
    return pa.table({"at": pa.array(np.asarray(moments, "M8[us]")).cast(pa.timestamp("us", zone))})


def random_moments(first, last, n):
    return np.random.default_rng(n).integers(*np.array([first, last], "M8[us]").view(np.int64), n).astype("M8[us]")


@cache
def calendar_trees(zone):
    """For each part of a date, a tree that predicts it, so that an export cannot be a day or a minute off unseen."""
    moments = np.datetime64("2015-01-01T00:00") + np.arange(8640) * np.timedelta64(367, "m")
    local = pd.DatetimeIndex(moments)
    local = local.tz_localize("UTC").tz_convert(zone) if zone else local
    parts = local.day_of_week, 31 * local.month + local.day, 60 * local.hour + local.minute
    trees = [DecisionTreeRegressor().fit(dates(moments, zone), np.array(part)) for part in parts]
    assert [tree._schema.feature(tree.root.split.feature).part for tree in trees] == list(CALENDAR_PARTS)
    return trees


def awkward_dates(zone, first="1900", last="2100"):
    """Some at random, and those at and just before leap days, new years and changes of the clocks."""
    days = "1900-03-01", "1968-02-29", "1969-12-31", "1970-01-01", "2000-02-29", "2000-03-01", "2024-02-29", "2100-03"
    hours = pd.date_range("2017", "2018", freq="30min", tz="UTC")
    offsets = hours.tz_convert(zone).tz_localize(None) - hours.tz_localize(None)
    edges = np.append(np.array(days, "M8[us]"), hours.tz_localize(None)[1:][offsets[1:] != offsets[:-1]])
    # The last hour of summer time in the session's zone, and the hour that repeats it.
    repeated = np.array(["2023-10-29T00:30", "2023-10-29T01:30"], "M8[us]")
    moments = np.concatenate([edges, edges - np.timedelta64(1, "us"), repeated, random_moments(first, last, 200)])
    moments = moments[(moments > np.datetime64(first)) & (moments < np.datetime64(last))]
    return dates(np.append(moments, np.datetime64("NaT", "us")), zone)


def run_onnx(model, table, **replaced):
    onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    onnx.checker.check_model(exported := model.to_onnx(), full_check=True)
    inputs = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_timestamp(column.type):
            column = column.cast(pa.int64()).fill_null(-(2**63))
        inputs[name] = column.to_numpy()[:, None]
    session = onnxruntime.InferenceSession(exported.SerializeToString())
    return session.run(None, inputs | model.extracted_features(table) | replaced)


def with_extracted(model, table):
    return pa.table({name: table[name] for name in table.column_names} | model.extracted_features(table))


@pytest.mark.parametrize("zone", ZONES)
def test_sql_has_the_calendar_of_predict(engine, zone):
    years = ("1600", "2200") if zone in ZONES[:3] else ("1915", "2100")  # Earlier offsets had seconds.
    if zone == "CET":
        years = "1980", "2100"  # Databases of zones differ on its history.
    if zone and engine.dialect == "mysql":
        years = "1970-01-02", "2038"  # The range of a TIMESTAMP.
    if zone == "+05:30" and engine.dialect in ("duckdb", "postgres"):
        pytest.skip("An offset that has no name is refused.")
    for tree in calendar_trees(zone):
        engine.check(tree, awkward_dates(zone, *years))


@pytest.mark.parametrize("zone", [*ZONES, "America/St_Johns", "Pacific/Apia"])
def test_onnx_has_the_calendar_of_predict(zone):
    wide = dates(random_moments("0001", "2100" if zone else "9999", 3000), zone)
    table = pa.concat_tables([awkward_dates(zone, "1600"), wide, dates(random_moments("1840", "2100", 9000), zone)])
    for tree in calendar_trees(zone):
        assert_array_equal(run_onnx(tree, table)[0], tree.predict(table))


def test_onnx_knows_every_day_of_four_centuries():
    table = dates(np.arange("1800", "2201", dtype="M8[D]"), None)
    for tree in calendar_trees(None)[:2]:
        assert_array_equal(run_onnx(tree, table)[0], tree.predict(table))


def test_days_without_a_time(engine):
    days = np.arange("1967-01-01", "1973-01-01", dtype="M8[D]")
    tree = DecisionTreeRegressor().fit(pa.table({"day": days}), 9 * np.is_busday(days) + pd.DatetimeIndex(days).month)
    assert len(tree._schema.extracted) == 2
    engine.check(tree, pa.table({"day": days[::5] + np.timedelta64(2000, "D")}))
    engine.check(tree, pa.table({"day": days[::5]}))


def test_mariadb_does_not_reuse_the_result_for_a_level_that_collates_the_same(mysql):
    moments, words = random_moments("2019", "2023", 800), ["resume", "Resume", "résumé", "resume "] * 200
    y = 10 * np.is_busday(moments.astype("M8[D]")) + np.arange(800) % 4
    tree = DecisionTreeRegressor(max_depth=4).fit(dates(moments, "UTC").append_column("word", [words]), y)
    table = dates(moments[[0] * 4], "UTC").append_column("word", [words[:4]])
    assert tree._schema.extracted
    assert len(set(tree.predict(table))) == 4
    with closing(databases.MariaDB(mysql)) as engine:
        engine.load(table)
        engine.execute("ALTER TABLE t MODIFY word VARCHAR(9) CHARACTER SET utf8mb4")  # It caches nothing for TEXT.
        assert_array_equal(engine.run(tree), tree.predict(table))


def sales(n, seed):
    """A table in which every part has a signal, and a tenth of the cells are missing."""
    rng = np.random.default_rng(seed)
    sold, seen = random_moments("2019", "2023", n + seed)[:n], random_moments("2020", "2024", 2 * n + seed)[:n]
    area, unit, mood = rng.integers(10, 900, n), rng.integers(3, size=n), rng.integers(3, size=n)
    words = rng.choice(["house", "near", "school", "garden", "with", "small", "road", "north", "view"], (n, 4))
    columns = {
        "sold": dates(sold, "America/New_York")["at"],
        "seen": seen,
        "area": [f"{own}{[' sqm', ' acres', ' - 950 yd'][kind]}" for own, kind in zip(area, unit, strict=True)],
        "note": [" ".join([*own, ["awful", "plain", "superb"][kind]]) for own, kind in zip(words, mood, strict=True)],
        "city": rng.choice(["Oslo", "Lima", "Pune"], n),
    }
    sold, seen = pd.DatetimeIndex(sold), pd.DatetimeIndex(seen)
    y = np.array(sold.day_of_week / 2 + sold.hour / 7 + seen.month / 3 + area / 250 + unit + mood)
    return pa.table(
        {name: pa.array(own).take(pa.array(range(n), mask=rng.random(n) < 0.1)) for name, own in columns.items()}
    ), y


@cache
def fitted(kind):
    table, y = sales(900, 0)
    classes = np.digitize(y, np.quantile(y, [0.33, 0.66]))
    small = {"n_estimators": 4, "max_leaf_nodes": 60, "random_state": 0}
    model, y = {
        "tree": (DecisionTreeRegressor(), y),
        "forest": (RandomForestRegressor(**small), y),
        "classes": (RandomForestClassifier(**small), classes),
        "blend": (forestkit.BlendedForestRegressor(effort=0.1, random_state=0), y),
        "survival": (forestkit.RandomSurvivalForest(**small), {"time": y, "event": np.arange(len(y)) % 5 > 0}),
    }[kind]
    model.fit(table, y)
    parts = {feature.part for feature in model._schema.extracted}
    assert parts == set(Part) - {Part.VALUE} or (kind in ("classes", "survival") and len(parts) > 3)
    assert kind != "blend" or model._model.linear.columns.max() >= table.num_columns
    return model


def new_sales():
    table, _ = sales(120, 1)
    odd = ["about 70 hectares" if row % 9 == 0 else cell for row, cell in enumerate(table["area"].to_pylist())]
    return table.set_column(2, "area", pa.array(odd))


KINDS = "tree", "forest", "classes", "blend", "survival"


@pytest.mark.parametrize("kind", KINDS)
def test_sql_takes_the_features_of_text_as_columns(engine, kind):
    model, table = fitted(kind), new_sales()
    engine.load(with_extracted(model, table))
    assert_allclose(engine.run(model), model.predict(table), rtol=1e-12 * (kind == "blend"))


@pytest.mark.parametrize("kind", KINDS)
def test_onnx_takes_the_features_of_text_as_inputs(kind):
    model, table = fitted(kind), new_sales()
    assert_allclose(run_onnx(model, table)[0], model.predict(table), rtol=1e-12 * (kind == "blend"))
    declared = json.loads(model.to_onnx().metadata_props[0].value)
    assert list(declared) == [*table.column_names, *model.extracted_features(table)]
    assert declared["number in area"]["extracted_from"] == "area"


def test_a_null_is_a_gap_in_every_feature_of_text(engine):
    model, table = fitted("tree"), new_sales()
    for name in ("area", "note"):
        table = table.set_column(table.column_names.index(name), name, pa.nulls(len(table), pa.string()))
    gaps = dict.fromkeys(model.extracted_features(table), np.full(len(table), np.nan))
    assert_array_equal(run_onnx(model, table, **gaps)[0], model.predict(table))
    # A last row with text gives the columns their types.
    rows = pa.table(
        {name: table[name] for name in table.column_names} | dict.fromkeys(gaps, pa.nulls(len(table), "f8"))
    )
    engine.load(pa.concat_tables([rows, with_extracted(model, new_sales().drop_null()[:1])]))
    assert_array_equal(engine.run(model)[:-1], model.predict(table))


def test_a_deep_forest_on_zoned_dates_leaves_room_for_an_outer_query(engine):
    moments = random_moments("2019", "2023", 3000)
    classes = np.where(np.arange(3000) % 2, np.is_busday(moments.astype("M8[D]")), 2)
    forest = forestkit.ExtraTreesClassifier(2, costs={0: {1: 2}}, random_state=0).fit(dates(moments, "CET"), classes)
    assert forest._schema.extracted
    engine.load(rows := dates(moments[:20], "CET"))
    query = f"SELECT label FROM (SELECT {forest.to_sql(engine.dialect)} AS label, position_ FROM t) scored"
    assert_array_equal(engine.column(f"{query} ORDER BY position_"), forest.predict(rows))


def test_long_names_work_in_postgres_unless_it_would_confuse_them(engine):
    table, y = sales(900, 0)
    table = table.select(["note"]).rename_columns(["é" * 28])
    numbers = DecisionTreeRegressor(max_depth=3).fit(table, y)
    engine.load(with_extracted(numbers, table))
    assert_array_equal(engine.run(numbers), numbers.predict(table))
    classes = forestkit.DecisionTreeClassifier(max_depth=3).fit(table, np.digitize(y, np.quantile(y, [0.33, 0.66])))
    with pytest.raises(ValueError, match=r"'score of é+ for \d'.*63 bytes"):
        classes.to_sql("postgres")


@pytest.mark.parametrize("zone", [None, "UTC", "CET"])
@pytest.mark.parametrize("dialect", sorted(DIALECTS.keys() - databases.ENGINES))
def test_dialects_that_no_test_runs_parse_or_refuse(dialect, zone):
    for tree in calendar_trees(zone)[:2]:
        if (dialect, zone) == ("tsql", "CET"):
            with pytest.raises(ValueError, match=r"of at'.*zone CET.*extract_features=False"):
                tree.to_sql(dialect)
        else:
            assert sqlglot.parse_one(f"SELECT {tree.to_sql(dialect)} FROM t", dialect)


@pytest.mark.parametrize(("column", "kind"), [("seen", "dates"), ("area", "text")])
def test_treelite_refuses_the_columns_that_give_features(column, kind):
    table, y = sales(900, 0)
    tree = DecisionTreeRegressor(max_depth=2).fit(table.select([column]), y)
    assert tree._schema.extracted
    with pytest.raises(ValueError, match=f"'{column}'.*no {kind}"):
        tree.to_treelite()
