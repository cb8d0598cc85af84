"""An exported expression gives what `predict` gives, in SQLite, DuckDB, PostgreSQL and MariaDB."""

import datetime as dt
import re
from contextlib import closing
from itertools import accumulate

import databases
import numpy as np
import pyarrow as pa
import pytest
import sqlglot
from numpy.testing import assert_allclose, assert_array_equal
from samples import N, arrow_table

import forestkit
from forestkit import DecisionTreeClassifier, DecisionTreeRegressor, RandomForestClassifier, RandomForestRegressor
from forestkit.data.tables.cells import Kind
from forestkit.io.sql import export
from forestkit.io.sql.dialects import DIALECTS

pytestmark = pytest.mark.filterwarnings("ignore:.*(not seen at fit|missing in every row)")
RNG = np.random.default_rng(0)
Y = RNG.normal(size=N)
CLASSES = np.array(["it's", "b\\", "--c"])[np.digitize(Y, [-0.5, 0.5])]
engine, mysql, postgres = databases.engine, databases.mysql, databases.postgres  # Fixtures.


def table_for(dialect):
    """A column of every kind that the dialect takes."""
    kinds = {"wait": Kind.DURATION, "clock": Kind.TIME}
    return arrow_table().drop_columns([name for name in kinds if kinds[name] not in DIALECTS[dialect].forms])


def deepest_case(sql):
    return max(accumulate(1 if word == "CASE" else -1 for word in re.findall(r"\b(?:CASE|END)\b", sql)))


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (DecisionTreeRegressor(), Y),
        (DecisionTreeClassifier(costs={"it's": {"--c": 4}}, min_samples_leaf=3), CLASSES),
        (RandomForestRegressor(5, shrinkage=2, random_state=0), Y),
        (RandomForestClassifier(4, random_state=0), Y > 0),
        (RandomForestClassifier(4, costs=[[0, 1], [3, 0]], random_state=0), (Y > 0) * 7),
        (RandomForestClassifier(4, voting="hard", random_state=0), CLASSES),
        (forestkit.ExtraTreesClassifier(3, min_samples_leaf=3, costs={"it's": {"--c": 2}}, random_state=0), CLASSES),
    ],
    ids=["tree", "costed tree", "numbers", "two classes", "two with costs", "votes", "three with costs"],
)
def test_every_kind_of_column_with_nulls_and_new_levels(engine, model, y):
    table = table_for(engine.dialect)
    model.fit(table, y)
    shuffled = pa.table({name: table[name].take(RNG.permutation(N)) for name in table.column_names})
    for name, odd in (("text", "unseen"), ("number", np.nan)):
        cells = [odd if row % 5 == 0 else cell for row, cell in enumerate(shuffled[name].to_pylist())]
        shuffled = shuffled.set_column(table.column_names.index(name), name, pa.array(cells))
    engine.check(model, pa.concat_tables([table, shuffled]))


def test_rows_on_a_threshold_and_on_its_neighbouring_floats(engine):
    rng = np.random.default_rng(1)
    x = np.concatenate([rng.normal(size=200) * 10.0 ** rng.integers(-300, 300, 200), rng.normal(size=200).round(3)])
    tree = DecisionTreeRegressor().fit(pa.table({"x": x}), rng.normal(size=400) * 10.0 ** rng.integers(-5, 5, 400))
    cuts = np.array([node.split.threshold for node in tree.root if node.split])
    engine.check(tree, pa.table({"x": np.concatenate([cuts, np.nextafter(cuts, np.inf), np.nextafter(cuts, -np.inf)])}))


@pytest.mark.parametrize("zone", [None, "Asia/Kolkata"])
def test_times_a_microsecond_from_a_threshold(engine, zone):
    moments = 1_700_000_000_999_990 + 2 * np.arange(10)
    tree = DecisionTreeRegressor().fit(pa.table({"at": pa.array(moments, pa.timestamp("us", zone))}), range(10))
    engine.check(tree, pa.table({"at": pa.array(moments[0] + np.arange(-1, 21), pa.timestamp("us", zone))}))


def test_times_of_day_a_microsecond_from_a_threshold(engine):
    times = [dt.time(9, 30, 0, 250_000 + step) for step in range(20)]
    engine.check(DecisionTreeRegressor().fit(pa.table({"at": times[::2]}), range(10)), pa.table({"at": times}))


def test_zoned_dates_in_the_hour_that_the_sessions_clock_repeats(engine):
    moments = 1_698_537_600 + 600 * np.arange(12)  # Around the end of summer time in Paris.
    table = pa.table({"at": pa.array(moments, pa.timestamp("s", "America/Lima"))})
    engine.check(DecisionTreeRegressor().fit(table, range(12)), table)


def test_levels_that_the_columns_collation_would_confuse(engine):
    levels = ["resume", "Resume", "résumé", "resume ", "", " ", "ss", "ß", "😀", "😁", "a\\b"]
    table = pa.table({"word": levels * 12})
    tree = DecisionTreeRegressor().fit(table, list(range(len(levels))) * 12)
    assert len(set(tree.predict(table))) == len(levels)
    engine.check(tree, pa.table({"word": [*levels, "resumé", None]}))


def test_a_level_in_another_case_or_with_spaces_around_it(engine):
    tree = DecisionTreeRegressor().fit(
        pa.table({"city": ["Oslo", "LIMA", " Pune", "IZMIR", None] * 5}), [*range(5)] * 5
    )
    table = pa.table({"city": ["oslo", "Oslo ", " Lima", "pune", "izmir", "Osló", "Rome", None]})
    assert tree.predict(table)[:5].tolist() == [0, 0, 1, 2, 3]
    engine.check(tree, table)


def test_mysql_depends_on_no_character_set_and_on_no_mode(mysql):
    table = pa.table({"word": ["é", "e", "a\\b", "it's"] * 12})
    tree = DecisionTreeClassifier().fit(table, ["É", "E", "\\", "'"] * 12)
    with closing(databases.MariaDB(mysql)) as engine:
        engine.load(table)
        engine.execute("ALTER TABLE t CONVERT TO CHARACTER SET latin1")
        engine.execute("SET sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES'")
        engine.connection.set_character_set("latin1")
        assert_array_equal(engine.run(tree), tree.predict(table))


def test_missing_values_alone_codes_pools_and_orders(engine):
    codes = [None, np.nan, 3.0, 5.0, 8.0, 2.5]
    table = pa.table(
        {
            "gap": [1.0, None, 1.0] * 40,
            "code": codes * 20,
            "pooled": [f"id{row}" if row % 2 else "abc"[row % 3] for row in range(N)],
            "spelled": ["NA", "x", "y", "z", "NA"] * 24,
            "grade": pa.DictionaryArray.from_arrays([0, 1, None, 2] * 30, ["low", "mid", "high"], ordered=True),
        }
    )
    forest = RandomForestRegressor(6, max_features=2, categorical_features=["code"], random_state=0).fit(table, Y)
    options = {"gap": [1.0, None, np.nan, -5.0], "code": [*codes, 9.0], "pooled": ["a", "b", "id1", "new", None]}
    options |= {"spelled": ["NA", "x", None, "new"], "grade": ["low", "mid", "high", None, "new"]}
    engine.check(
        forest, pa.table({name: [own[i] for i in RNG.integers(len(own), size=300)] for name, own in options.items()})
    )


def test_names_and_levels_stay_text(engine):
    texts = ["'; DROP TABLE t; --", 'a"b', "a\\", "`c`", "50%s ?", "年\n龄", "/* x", "class_index", "{name}"]
    table = pa.table({name: RNG.choice(texts, 60) for name in texts})
    engine.check(RandomForestClassifier(2, random_state=0).fit(table, RNG.choice(texts[:4], 60)), table)


def test_the_deepest_and_the_widest_models(engine):
    x = np.arange(3000.0)
    engine.check(DecisionTreeRegressor().fit(pa.table({"x": x}), x % 2), pa.table({"x": x[::101]}))
    table = pa.table({"x": x[:60]})
    engine.check(RandomForestRegressor(export.MAX_TREES, max_depth=1, random_state=0).fit(table, Y[:60]), table)
    voters = RandomForestClassifier(export.MAX_TREES, max_depth=1, random_state=0).fit(table, CLASSES[:60])
    assert_array_equal(engine.run(voters), voters.predict(table))


def test_a_deep_forest_with_costs_leaves_room_for_three_outer_queries(engine):
    """Bushy trees on dates, with three classes and costs: no expression takes more of SQLite's parser."""
    days = np.arange(2**11, dtype=np.int32)
    table = pa.table({"day": pa.array(days, pa.date32())})
    forest = forestkit.ExtraTreesClassifier(2, costs={0: {1: 2}}, random_state=0).fit(table, days % 3)
    rows = pa.table({"day": pa.array([*days[::37].tolist(), None], pa.date32())})
    engine.load(rows)
    query = f"SELECT {forest.to_sql(engine.dialect)} AS label, position_ FROM t"
    for _ in range(3):
        query = f"SELECT label, position_ FROM ({query}) scored"
    assert_array_equal(engine.column(f"{query} ORDER BY position_"), forest.predict(rows))


def test_a_tree_that_is_evenly_deeper_than_cases_can_nest(engine):
    table = pa.table({"x": np.arange(2.0**12)})
    tree = DecisionTreeRegressor().fit(table, np.arange(2**12))
    assert deepest_case(tree.to_sql("tsql")) <= 9  # Of 10, with one for the choice of a class.
    engine.check(tree, pa.table({"x": [*range(0, 2**12, 29), None]}))


@pytest.mark.parametrize("costs", [None, [[0, 0.1, 0.3, 1], [0.2, 0, 0.1, 1], [0.1, 0.2, 0, 1], [0.3, 0.3, 0.2, 0]]])
def test_ties_among_four_classes_go_to_the_first(engine, costs):
    table = pa.table({"x": Y, "z": Y[::-1]})
    forest = forestkit.ExtraTreesClassifier(6, costs=costs, random_state=0).fit(table, np.arange(N) % 4)
    engine.check(forest, pa.table({"x": RNG.normal(size=300), "z": RNG.normal(size=300)}))


def test_an_absent_column_is_an_error(engine):
    tree = DecisionTreeRegressor().fit(pa.table({"age": [1.0, 2.0]}), [0, 1])
    engine.load(pa.table({"agee": [1.0]}))
    with pytest.raises(databases.ERRORS, match="age"):
        engine.run(tree)


@pytest.mark.parametrize("cells", [["1.5", "2.5", "10.5"], ["13/01/2021", "14/01/2021", "15/02/2021"]])
def test_text_in_place_of_clean_values_is_an_error(engine, cells):
    table = pa.table({"x": cells})
    engine.load(table)
    with pytest.raises(databases.ERRORS, match=r"(?i)must hold|varchar|text|date|timestamp"):
        engine.run(DecisionTreeRegressor().fit(table, [0, 0, 1]))


def test_one_of_several_outputs(engine):
    table = pa.table({"x0": Y})
    engine.load(table)
    numbers = RandomForestRegressor(2, random_state=0).fit(Y[:, None], np.c_[Y, Y**2])
    assert_array_equal(engine.run(numbers, output=1), numbers.predict(Y[:, None])[:, 1])
    classes = RandomForestClassifier(3, random_state=0).fit(table, np.c_[Y > 0, Y[::-1] > 1])
    assert_array_equal(engine.run(classes, output=(1, False)), classes.predict_proba(table)[1][:, 0])
    with pytest.raises(ValueError, match="output must be one of"):
        numbers.to_sql(engine.dialect)


@pytest.mark.parametrize("dialect", sorted(DIALECTS.keys() - databases.ENGINES))
def test_dialects_that_no_test_runs_parse(dialect):
    forest = RandomForestClassifier(2, max_depth=5, random_state=0).fit(table_for(dialect), CLASSES)
    columns = sqlglot.parse_one(f"SELECT {forest.to_sql(dialect)} FROM t", dialect).find_all(sqlglot.exp.Column)
    used = {node.split.column for tree in forest for node in tree.root if node.split}
    assert {column.name for column in columns if column.this.quoted} <= used > set()


@pytest.mark.parametrize(
    ("dialect", "cells", "expected"),
    [
        ("tsql", [False, True], "[x] IN (CAST(0 AS BIT))"),
        ("tsql", ["年", "龄"], "COLLATE Latin1_General_BIN2 IN (N'年' + N'.')"),
        ("tsql", ["a's", "b's"], "N'a''s'"),
        ("trino", np.array([0, 2], "M8[us]"), "<= TIMESTAMP '1970-01-01 00:00:00.000001'"),
        ("bigquery", np.array([0, 2], "M8[us]"), "<= CAST('1970-01-01 00:00:00.000001' AS DATETIME)"),
        ("snowflake", [0.0, 2e-50], "<= CAST('1e-50' AS DOUBLE PRECISION)"),
        ("redshift", ["a ", "b"], "|| '.') IN ('a ' || '.')"),
    ],
)
def test_dialects_that_no_test_runs_follow_their_manuals(dialect, cells, expected):
    table = pa.table({"x": np.tile(cells, 12)})
    assert expected in DecisionTreeRegressor().fit(table, [0, 1] * 12).to_sql(dialect).replace("NOT IN", "IN")


def test_tsql_has_bits_for_boolean_labels():
    sql = DecisionTreeClassifier().fit([[0], [1]], [False, True]).to_sql("tsql")
    assert sql.endswith("THEN CAST(0 AS BIT) ELSE CAST(1 AS BIT) END")


def test_the_size_of_a_choice_counts_every_copy_of_a_score():
    forest = RandomForestClassifier(10, random_state=0).fit(Y[:, None], np.arange(N) % 20)
    assert forest.to_sql("postgres")
    with pytest.raises(ValueError, match="repeats 380 times"):
        forest.to_sql("mariadb")


@pytest.mark.parametrize(
    ("model", "table", "dialect", "message"),
    [
        (RandomForestRegressor(501, max_depth=1), {"x": Y}, "duckdb", "501 trees.*max_leaf_nodes"),
        (RandomForestRegressor(100), {"x": RNG.normal(size=2000)}, "duckdb", "leaves: the limit is 100,000"),
        (DecisionTreeRegressor(), {"x": Y}, "nosql", "dialect must be"),
        (DecisionTreeRegressor(), {"x": Y}, "teradata", "one of bigquery, .*tsql. 'teradata' has not been checked"),
        (DecisionTreeRegressor(), {"x": Y}, "oracle", "Oracle takes empty text for NULL"),
        (DecisionTreeRegressor(), {"x": Y, "X": -Y}, "mysql", "letter case"),
        (DecisionTreeRegressor(), {"wait": np.arange(N).astype("m8[s]")}, "mysql", "'wait'.*no durations"),
        (DecisionTreeRegressor(), {"wait": np.arange(N).astype("m8[s]")}, "tsql", "'wait'.*no durations"),
        (DecisionTreeRegressor(), {"at": (np.arange(N) * 10**10).astype("M8[s]")}, "mysql", "'at'.*years 1 to 9999"),
        (DecisionTreeRegressor(), {"x": Y, "X": -Y}, "duckdb", "letter case"),
        (DecisionTreeRegressor(), {"x": ["${a}", "${b}"] * 60}, "spark", "spark rewrites"),
        (DecisionTreeRegressor(), {"x": ["a\\\n", "b\\\n"] * 60}, "tsql", "tsql rewrites"),
        (DecisionTreeRegressor(), {"x": ["a\0", "b\0"] * 60}, "postgres", "NUL"),
        (DecisionTreeRegressor(), {"wait": np.arange(N).astype("m8[s]")}, "sqlite", "'wait'.*no durations"),
        (DecisionTreeRegressor(), {"at": np.arange(N).astype("M8[ns]")}, "duckdb", "'at'.*microseconds"),
    ],
)
def test_what_cannot_be_exported_is_named(model, table, dialect, message):
    table = pa.table(table)
    with pytest.raises(ValueError, match=message):
        model.fit(table, np.resize(RNG.normal(size=2000), len(table))).to_sql(dialect)


@pytest.mark.parametrize(
    ("n_classes", "costs"), [(0, None), (2, None), (2, [[0, 1], [3, 0]]), (3, None), (3, {0: {2: 4}, 1: {2: 2}})]
)
def test_a_blend_with_every_kind_of_column(engine, n_classes, costs):
    table = arrow_table().drop_columns([] if engine.dialect in ("duckdb", "postgres") else ["wait"])
    table = table.append_column("grade", pa.DictionaryArray.from_arrays([0, 1, None, 2] * 30, [*"cab"], ordered=True))
    y = Y / 4 + np.nan_to_num(table["number"].to_numpy())
    if n_classes:
        y = np.digitize(y, [-0.3, 0.5][: n_classes - 1])
        blend = forestkit.BlendedForestClassifier(effort=0.1, costs=costs, random_state=0).fit(table, y)
    else:
        blend = forestkit.BlendedForestRegressor(effort=0.1, random_state=0).fit(table, y)
    assert sum(blend._model.linear.columns < table.num_columns) == table.num_columns - 1
    rng = np.random.default_rng(0)
    table = pa.table({name: table[name].take(rng.permutation(N)) for name in table.column_names})
    texts = ["unseen" if row % 5 == 0 else cell for row, cell in enumerate(table["text"].to_pylist())]
    table = table.set_column(table.column_names.index("text"), "text", pa.array(texts))
    engine.load(table)
    assert_allclose(engine.run(blend), blend.predict(table), atol=1e-12)
    if n_classes:
        assert_allclose(engine.run(blend, output=1), blend.predict_proba(table)[:, 1], atol=1e-12)


def test_risks_and_outlier_scores(engine):
    table = arrow_table().select(["number", "text", "flag", "day"])
    engine.load(table)
    survival = forestkit.RandomSurvivalForest(4, random_state=0).fit(table, {"time": Y**2, "event": Y < 1})
    assert_array_equal(engine.run(survival), survival.predict(table))
    isolation = forestkit.IsolationForest(n_estimators=4, random_state=0).fit(table)
    assert_allclose(engine.run(isolation), isolation.score_samples(table), rtol=1e-12)


def test_a_dialect_that_cannot_make_a_number_of_a_date_refuses_a_linear_term():
    table = arrow_table().select(["day"]).drop_null()
    blend = forestkit.BlendedForestRegressor(effort=0.1, random_state=0).fit(table, table["day"].cast(pa.int32()))
    with pytest.raises(ValueError, match=r"'day'.*linear term.*trino"):
        blend.to_sql("trino")


def test_a_blend_over_the_limit_is_told_to_take_less_effort(monkeypatch):
    monkeypatch.setattr(export, "MAX_TREES", 3)
    with pytest.raises(ValueError, match=r"the limit is 3.*less effort"):
        forestkit.BlendedForestRegressor(effort=0.1).fit(Y[:, None], Y).to_sql("duckdb")
