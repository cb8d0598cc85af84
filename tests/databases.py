"""Databases that run an exported expression. Each is set up to ignore letter case and to keep a zone other than UTC.

A server is our own, and listens only on a socket in a private folder.
"""

import datetime as dt
import getpass
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from typing import ClassVar

import duckdb
import psycopg
import pymysql
import pytest
from numpy.testing import assert_array_equal

ERRORS = sqlite3.Error, duckdb.Error, psycopg.Error, pymysql.Error
SESSION_ZONE = "Europe/Paris"
ZONED = "zoned"  # A key among the types, since Python has one for dates with and without a zone.


def postgres_server():
    if sys.platform != "linux" or not (programs := sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))):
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
            yield folder
        finally:
            run("pg_ctl", "-m", "immediate", "stop")


def mariadb_server():
    if not (program := shutil.which("mariadbd", path="/usr/sbin")):
        pytest.skip("Debian's MariaDB is not installed.")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test").mkdir()  # A folder is a database.
        options = [f"--datadir={folder}", f"--tmpdir={folder}", f"--socket={folder}/socket", "--skip-networking"]
        command = [program, "--no-defaults", *options, "--skip-grant-tables", f"--user={getpass.getuser()}"]
        with subprocess.Popen(command, env={"TZ": SESSION_ZONE}, stderr=subprocess.PIPE, text=True) as server:
            try:
                log = []
                while "ready for connections" not in (line := server.stderr.readline()):
                    assert line, "".join(log)
                    log.append(line)
                yield f"{folder}/socket"
            finally:
                server.kill()


class Engine:
    """A connection, with one table `t`."""

    mark = "?"
    quote = '"'
    types: ClassVar = {
        float: "DOUBLE PRECISION",
        int: "BIGINT",
        bool: "BOOLEAN",
        str: "TEXT COLLATE NOCASE",
        dt.date: "DATE",
        dt.time: "TIME",
        dt.datetime: "TIMESTAMP",
        ZONED: "TIMESTAMPTZ",
        dt.timedelta: "INTERVAL",
    }

    def close(self):
        self.connection.close()

    def execute(self, statement):
        return self.connection.execute(statement)

    def insert(self, rows):
        self.connection.executemany(self.insertion(rows), rows)

    def insertion(self, rows):
        return f"INSERT INTO t VALUES ({', '.join([self.mark] * len(rows[0]))})"

    def stored(self, cell, row):
        return cell

    def load(self, table):
        def declared(name, cells):
            cell = next((cell for cell in cells if cell is not None), 0.0)
            kind = self.types.get(ZONED if getattr(cell, "tzinfo", None) else type(cell), "NUMERIC(8, 2)")
            return f"{self.quote}{name.replace(self.quote, self.quote * 2)}{self.quote} {kind}"

        columns = table.to_pydict()
        self.execute("DROP TABLE IF EXISTS t")
        declarations = ", ".join(declared(*pair) for pair in columns.items())
        self.execute(f"CREATE TEMPORARY TABLE t (position_ INT, {declarations})")
        rows = zip(*columns.values(), strict=True)
        self.insert([[i, *(self.stored(cell, i) for cell in row)] for i, row in enumerate(rows)])

    def column(self, query):
        return [row[0] for row in self.execute(query).fetchall()]

    def run(self, model, **options):
        return self.column(f"SELECT {model.to_sql(self.dialect, **options)} FROM t ORDER BY position_")

    def check(self, model, table):
        self.load(table)
        assert_array_equal(self.run(model), model.predict(table))
        for index, label in enumerate(getattr(model, "classes_", [])):
            assert_array_equal(self.run(model, output=label), model.predict_proba(table)[:, index])


class SQLite(Engine):
    dialect = "sqlite"

    def __init__(self):
        self.connection = sqlite3.connect(":memory:")

    def stored(self, cell, row):
        if cell is None or isinstance(cell, float | int | str):
            return cell
        text = cell.isoformat() if hasattr(cell, "isoformat") else float(cell)
        return text.replace("T", " ") if row % 2 and isinstance(text, str) else text


class DuckDB(Engine):
    dialect = "duckdb"

    def __init__(self):
        self.connection = duckdb.connect(":memory:")
        self.execute(f"SET TimeZone = '{SESSION_ZONE}'")


class Postgres(Engine):
    dialect = "postgres"
    mark = "%s"

    def __init__(self, folder):
        self.connection = psycopg.connect(host=folder, user="test", dbname="postgres")
        self.execute(f"SET TimeZone = '{SESSION_ZONE}'")
        self.execute("CREATE COLLATION nocase (provider = icu, locale = '@colStrength=primary', deterministic = false)")

    def insert(self, rows):
        self.connection.cursor().executemany(self.insertion(rows), rows)


class MariaDB(Engine):
    dialect = "mysql"
    mark = "%s"
    quote = "`"
    types: ClassVar = Engine.types | {
        str: "TEXT CHARACTER SET utf8mb4",
        dt.time: "TIME(6)",
        dt.datetime: "DATETIME(6)",
        ZONED: "TIMESTAMP(6) NULL",
    }

    def __init__(self, socket):
        self.connection = pymysql.connect(unix_socket=socket, database="test")

    def execute(self, statement):
        cursor = self.connection.cursor()
        cursor.execute(statement)
        return cursor

    def insert(self, rows):
        self.execute("SET time_zone = '+00:00'")
        self.connection.cursor().executemany(self.insertion(rows), rows)
        self.execute("SET time_zone = SYSTEM")

    def stored(self, cell, row):
        if getattr(cell, "tzinfo", None):
            return cell.astimezone(dt.UTC).replace(tzinfo=None)
        return None if cell != cell else cell  # It has no NaN.


ENGINES = {engine.dialect: engine for engine in (SQLite, DuckDB, Postgres, MariaDB)}


@pytest.fixture(scope="module")
def postgres():
    yield from postgres_server()


@pytest.fixture(scope="module")
def mysql():
    yield from mariadb_server()


@pytest.fixture(params=["sqlite", "duckdb", "postgres", "mysql"])
def engine(request):
    sockets = [request.getfixturevalue(request.param)] if request.param in ("postgres", "mysql") else []
    with closing(ENGINES[request.param](*sockets)) as engine:
        yield engine
