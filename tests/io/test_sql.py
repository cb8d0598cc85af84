"""An exported expression gives what `predict` gives, in SQLite, DuckDB and PostgreSQL."""

import datetime as dt
import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import duckdb
import numpy as np
import psycopg
import pyarrow as pa
import pytest
import sqlglot
from numpy.testing import assert_array_equal
from samples import N, arrow_table

import forestkit
from forestkit import DecisionTreeClassifier, DecisionTreeRegressor, RandomForestClassifier, RandomForestRegressor
from forestkit.io.sql import export

pytestmark = pytest.mark.filterwarnings("ignore:.*(not seen at fit|missing in every row)")
RNG = np.random.default_rng(0)
Y = RNG.normal(size=N)
CLASSES = np.array(["it's", "b\\", "--c"])[np.digitize(Y, [-0.5, 0.5])]
TYPES = {
    float: "DOUBLE PRECISION",
    int: "BIGINT",
    bool: "BOOLEAN",
    str: "TEXT",
    dt.date: "DATE",
    dt.time: "TIME",
    dt.timedelta: "INTERVAL",
}


@pytest.fixture(scope="module")
def postgres():
    """A server of our own, which listens only on a socket in a private folder."""
    if not (programs := sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))):
        pytest.skip("Debian's PostgreSQL is not installed.")
    user = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [programs[-1].with_name(program), "-D", f"{folder}/data", *arguments]
            subprocess.run(command, check=True, user=user, cwd=folder, stdout=subprocess.DEVNULL)

        run("initdb", "--no-sync", "-A", "trust", "-U", "test", "-E", "UTF8", "--no-locale")
        run("pg_ctl", "-w", "-l", f"{folder}/log", "-o", f"-k {folder} -h '' -c jit=off", "start")
        try:
            yield f"host={folder} user=test dbname=postgres"
        finally:
            run("pg_ctl", "-m", "immediate", "stop")


@pytest.fixture(params=["sqlite", "duckdb", "postgres"])
def engine(request):
    if request.param == "postgres":
        connection = psycopg.connect(request.getfixturevalue("postgres"), cursor_factory=psycopg.RawCursor)
    else:
        connection = (sqlite3 if request.param == "sqlite" else duckdb).connect(":memory:")
    with closing(connection):
        yield Engine(request.param, connection)


class Engine:
    def __init__(self, dialect, connection):
        self.dialect, self.connection = dialect, connection

    def load(self, table):
        def type_of(cells):
            cell = next((cell for cell in cells if cell is not None), 0.0)
            if isinstance(cell, dt.datetime):
                return "TIMESTAMPTZ" if cell.tzinfo else "TIMESTAMP"
            return TYPES.get(type(cell), "NUMERIC(8, 2)")

        def stored(cell, row):
            if self.dialect != "sqlite" or cell is None or isinstance(cell, float | int | str):
                return cell
            text = cell.isoformat() if hasattr(cell, "isoformat") else float(cell)
            return text.replace("T", " ") if row % 2 and isinstance(text, str) else text

        columns = table.to_pydict()
        names = ['"' + name.replace('"', '""') + f'" {type_of(cells)}' for name, cells in columns.items()]
        self.connection.execute("DROP TABLE IF EXISTS t")
        self.connection.execute(f"CREATE TEMPORARY TABLE t (position_ INT, {', '.join(names)})")
        marks = ", ".join(f"${i + 1}" if self.dialect == "postgres" else "?" for i in range(len(names) + 1))
        rows = [[i, *(stored(cell, i) for cell in row)] for i, row in enumerate(zip(*columns.values(), strict=True))]
        cursor = self.connection if self.dialect == "duckdb" else self.connection.cursor()
        cursor.executemany(f"INSERT INTO t VALUES ({marks})", rows)

    def run(self, model, **options):
        query = f"SELECT {model.to_sql(self.dialect, **options)} FROM t ORDER BY position_"
        return [row[0] for row in self.connection.execute(query).fetchall()]

    def check(self, model, table):
        self.load(table)
        assert_array_equal(self.run(model), model.predict(table))
        for index, label in enumerate(getattr(model, "classes_", [])):
            assert_array_equal(self.run(model, output=label), model.predict_proba(table)[:, index])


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
    table = arrow_table().drop_columns(["wait"] if engine.dialect == "sqlite" else [])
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
    texts = ["'; DROP TABLE t; --", 'a"b', "a\\", "`c`", "50%s ?", "年龄\n", "/* x", "class_index", "placeholder"]
    table = pa.table({name: RNG.choice(texts, 60) for name in texts})
    engine.check(RandomForestClassifier(2, random_state=0).fit(table, RNG.choice(texts[:4], 60)), table)


def test_the_deepest_and_the_widest_models(engine):
    x = np.arange(3000.0)
    engine.check(DecisionTreeRegressor().fit(pa.table({"x": x}), x % 2), pa.table({"x": x[::101]}))
    table = pa.table({"x": x[:60]})
    engine.check(RandomForestRegressor(export.MAX_TREES, max_depth=1, random_state=0).fit(table, Y[:60]), table)


def test_sqlite_takes_the_most_even_tree_that_is_not_refused():
    def even_tree(depth):
        table = pa.table({"day": pa.array(np.arange(2**depth, dtype=np.int32), pa.date32())})
        return DecisionTreeRegressor().fit(table, np.arange(2**depth)), table

    with closing(sqlite3.connect(":memory:")) as connection:
        tree, table = even_tree(export.MAX_SQLITE_NESTING)
        Engine("sqlite", connection).check(tree, table[::97])
    with pytest.raises(ValueError, match="SQLite's parser"):
        even_tree(export.MAX_SQLITE_NESTING + 1)[0].to_sql("sqlite")


def test_an_absent_column_is_an_error(engine):
    tree = DecisionTreeRegressor().fit(pa.table({"age": [1.0, 2.0]}), [0, 1])
    engine.load(pa.table({"agee": [1.0]}))
    with pytest.raises((sqlite3.Error, duckdb.Error, psycopg.Error), match="age"):
        engine.run(tree)


@pytest.mark.parametrize("cells", [["1.5", "2.5", "10.5"], ["13/01/2021", "14/01/2021", "15/02/2021"]])
def test_text_in_place_of_clean_values_is_an_error(engine, cells):
    table = pa.table({"x": cells})
    engine.load(table)
    with pytest.raises(
        (sqlite3.Error, duckdb.Error, psycopg.Error), match=r"(?i)must hold|varchar|text|date|timestamp"
    ):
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


@pytest.mark.parametrize("dialect", ["bigquery", "snowflake", "spark", "mysql", "tsql", "trino"])
def test_other_dialects_parse(dialect):
    forest = RandomForestClassifier(2, max_depth=5, random_state=0).fit(arrow_table(), CLASSES)
    columns = sqlglot.parse_one(f"SELECT {forest.to_sql(dialect)} FROM t", dialect).find_all(sqlglot.exp.Column)
    used = {node.split.column for tree in forest for node in tree.root if node.split}
    assert {column.name for column in columns if column.this.quoted} <= used > set()


@pytest.mark.parametrize(
    ("model", "table", "dialect", "message"),
    [
        (RandomForestRegressor(501, max_depth=1), {"x": Y}, "duckdb", "501 trees.*max_leaf_nodes"),
        (RandomForestRegressor(100), {"x": RNG.normal(size=2000)}, "duckdb", "leaves: the limit is 100,000"),
        (forestkit.BlendedForestRegressor(effort=0.1), {"x": Y}, "duckdb", "a blend"),
        (DecisionTreeRegressor(), {"x": Y}, "nosql", "dialect must be"),
        (DecisionTreeRegressor(), {"x": Y, "X": -Y}, "duckdb", "letter case"),
        (DecisionTreeRegressor(), {"x": ["a\0", "b\0"] * 60}, "postgres", "NUL"),
        (DecisionTreeRegressor(), {"wait": np.arange(N).astype("m8[s]")}, "sqlite", "'wait'.*no durations"),
        (DecisionTreeRegressor(), {"at": np.arange(N).astype("M8[ns]")}, "duckdb", "'at'.*microseconds"),
    ],
)
def test_what_cannot_be_exported_is_named(model, table, dialect, message):
    table = pa.table(table)
    with pytest.raises(ValueError, match=message):
        model.fit(table, np.resize(RNG.normal(size=2000), len(table))).to_sql(dialect)
