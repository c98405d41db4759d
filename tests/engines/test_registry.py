"""An engine is one table class and one entry. A throwaway one on sqlite3 shows that nothing else is needed."""

import math
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import dataclass

import duckdb
import polars as pl
import pytest
from helpers import assert_same, assert_same_fit

import logit_sql
from logit_sql import LogitError
from logit_sql.engines.pushdown import SqlRows
from logit_sql.engines.sql_table import SqlTable
from logit_sql.expr.dialects import Dialect
from logit_sql.expr.schema import ColumnType, Schema
from logit_sql.io import registry

KINDS = {"REAL": "number", "INTEGER": "integer", "TEXT": "text"}


class SQLite(Dialect):
    name = "SQLite"
    most_grouping_keys = 0

    @property
    def overrides(self):
        return {"trim": "trim({0}, char(32, 9, 10, 13, 160))"}

    def double(self, value):
        return (
            super().double(value)
            if math.isfinite(value)
            else {"inf": "9e999", "-inf": "(-9e999)", "nan": "NULL"}[str(value)]
        )


@dataclass(frozen=True)
class SQLiteTable(SqlTable):
    dialect, remote = SQLite(), True

    connection: sqlite3.Connection

    def fetch(self, query):
        cursor = self.connection.execute(query)
        names = [column[0] for column in cursor.description]
        return pl.DataFrame(cursor.fetchall(), names, orient="row", infer_schema_length=None)

    def rows(self, coding):
        return SqlRows(self, coding)

    def project(self, columns, keep):
        return self.fetch(self.projecting(columns, keep))


def open_table(given):
    described = given.con.execute("SELECT name, type FROM pragma_table_info(?)", [given.data])
    schema = Schema({name: ColumnType(KINDS[kind], kind) for name, kind in described})
    yield SQLiteTable(SQLiteTable.dialect.identifier(given.data), schema, given.con)


@pytest.fixture
def sqlite(monkeypatch, data, streamed):
    monkeypatch.setattr(registry, "ENGINES", [*registry.ENGINES])
    registry.engine(library="sqlite3", connections="sqlite3", pushes_down=True)(open_table)
    with closing(sqlite3.connect(":memory:")) as con:
        con.execute("CREATE TABLE t (y INTEGER, x REAL, z REAL, kind TEXT, choice TEXT, household INTEGER)")
        rows = data.select("y", "x", "z", "kind", "choice", "household")
        con.executemany("INSERT INTO t VALUES (?, ?, ?, ?, ?, ?)", rows.rows())
        yield con


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x * kind + log(z)", {}),
        ("y ~ x + z", {"cluster": "household"}),
        ("y ~ x", {"group_by": "kind"}),
        ("choice ~ x + kind", {"model": "multinomial"}),
    ],
)
def test_a_new_engine_fits_and_scores_by_pushdown(sqlite, data, formula, options):
    queries = []
    sqlite.set_trace_callback(queries.append)
    fit, local = logit_sql.fit("t", formula, con=sqlite, **options), logit_sql.fit(data, formula, **options)
    assert_same_fit(fit, local)
    assert sum("exp(" in query and "sum(" in query for query in queries) > 2
    scores = fit.predict("t", con=sqlite).select("^probability.*$")
    assert_same(scores, local.predict(data).select(scores.columns))


def test_messages_list_what_is_registered(sqlite):
    with pytest.raises(
        LogitError,
        match="con must be a DuckDB, psycopg 3, ADBC, clickhouse-connect, chdb or sqlite3 connection, not int",
    ):
        logit_sql.fit("t", "y ~ x", con=1)
    with pytest.raises(LogitError, match=r"Pass a path, a Polars frame, .* Arrow data or a table name with con="):
        logit_sql.fit(1, "y ~ x")
    for con in (sqlite, duckdb.connect()):
        with pytest.raises(LogitError, match="A connection is not data"):
            logit_sql.fit(con, "y ~ x")


def test_an_operation_that_a_dialect_lacks_is_named():
    with pytest.raises(LogitError, match="'epoch', which SQLite lacks"):
        SQLite().spell("epoch", "day")


def test_no_engine_is_imported_before_it_is_used():
    heavy = {"duckdb", "psycopg", "pyspark", "pandas", "numba"}
    script = f"import sys, logit_sql.io.source; assert not sys.modules.keys() & {heavy!r}"
    subprocess.run([sys.executable, "-c", script], check=True)
