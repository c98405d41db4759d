"""What is particular to PostgreSQL, Spark and dbt. test_conformance.py covers their numbers."""

import shutil
import subprocess
import sys

import duckdb
import numpy as np
import polars as pl
import psycopg
import pytest
from helpers import ROOT, STUDENTS, assert_same, assert_same_fit, generated, put_postgres, row

import logit_sql
from logit_sql import LogitError
from logit_sql.engines.postgres_table import PostgresTable


@pytest.fixture
def after_each_query(monkeypatch):
    def install(action):
        fetch = PostgresTable.fetch
        monkeypatch.setattr(PostgresTable, "fetch", lambda table, query: action(fetch(table, query)))

    return install


def test_select_rights_are_enough_and_only_sums_come_back(postgres, data, after_each_query):
    put_postgres(postgres, "t", data)
    postgres.execute("CREATE ROLE analyst; GRANT SELECT ON t TO analyst; SET ROLE analyst")
    sizes = []
    after_each_query(lambda result: sizes.append(len(result)) or result)
    fit = logit_sql.fit("t", "y ~ x + kind", con=postgres)
    assert_same_fit(fit, logit_sql.fit(data, "y ~ x + kind"))
    assert max(sizes) <= 6 and "GROUP BY" in fit.statements[1]
    assert postgres.execute(fit.statements[-1]).rowcount == 3
    assert postgres.info.transaction_status == psycopg.pq.TransactionStatus.IDLE


def test_one_snapshot_serves_the_whole_fit(postgres, postgres_url, data, after_each_query):
    put_postgres(postgres, "t", data)
    after_each_query(lambda result: postgres.execute("UPDATE t SET x = x + z") and result)
    with psycopg.connect(postgres_url) as con:
        assert_same_fit(logit_sql.fit("t", "y ~ x", con=con), logit_sql.fit(data, "y ~ x"))
        con.execute("SELECT 1")  # the caller's own transaction has begun, and it has no snapshot
        with pytest.raises(LogitError, match="different rows"):
            logit_sql.fit("t", "y ~ x", con=con)


def test_the_callers_transaction_is_seen_and_survives(postgres, postgres_url, data):
    put_postgres(postgres, "t", data)
    with psycopg.connect(postgres_url, row_factory=psycopg.rows.dict_row) as con:
        con.execute("INSERT INTO t SELECT * FROM t")
        assert row(logit_sql.fit("SELECT * FROM t WHERE kind LIKE '%';", "y ~ x", con=con).statistics)["n"] == 1200
        for source, subset in (
            ("t", "true); DELETE FROM t; SELECT (1"),
            ("WITH d AS (DELETE FROM t RETURNING *) SELECT * FROM d", None),
            ("tt", None),
        ):
            with pytest.raises(LogitError):
                logit_sql.fit(source, "y ~ x", con=con, subset=subset)
        assert con.execute("DELETE FROM t").rowcount == 1200


def test_a_model_too_wide_for_one_result_row(postgres):
    rows = generated(400)["y", "kind"].hstack(pl.DataFrame(np.random.default_rng(0).normal(size=(400, 60))))
    put_postgres(postgres, "t", rows)
    assert_same_fit(logit_sql.fit("t", "y ~ .", con=postgres, vcov="HC0"), logit_sql.fit(rows, "y ~ .", vcov="HC0"))


def test_large_factors_and_declared_order_and_other_types(postgres):
    rows = (
        generated(6_000)
        .cast({"choice": pl.Enum(["walk", "bus", "car"])})
        .with_columns(a=pl.col("household") % 83, b=pl.col("household") % 79)
    )
    put_postgres(postgres, "t", rows)
    postgres.execute("ALTER TABLE t ALTER count TYPE numeric(6, 2), ALTER kind TYPE char(5), ALTER a TYPE int2")
    formula = "choice ~ count + kind + C(a) + C(b)"
    assert_same_fit(
        logit_sql.fit("t", formula, con=postgres, model="ordinal"), logit_sql.fit(rows, formula, model="ordinal")
    )


def test_a_sample_start_on_the_server(postgres):
    rows = generated(160_000)["y", "x", "z", "kind"].sort("x")
    put_postgres(postgres, "t", rows)
    fit = logit_sql.fit("t", "y ~ x + z + kind", con=postgres)
    assert_same_fit(fit, logit_sql.fit(rows, "y ~ x + z + kind"), 1e-7, ["p_value"])
    assert any("TABLESAMPLE" in statement for statement in fit.statements) and row(fit.statistics)["passes"] <= 4


def test_spark_collects_no_rows_and_leaves_nothing(spark, monkeypatch):
    rows = generated(20_000)
    frame = spark.createDataFrame(rows.to_arrow()).repartition(3).cache()
    kind, sizes = type(frame), []

    def measured(method):
        return lambda self: sizes.append(len(found := method(self))) or found

    for name in ("collect", "toArrow"):
        monkeypatch.setattr(kind, name, measured(getattr(kind, name)))
    fit = logit_sql.fit(frame, "y ~ x + kind")
    assert max(sizes) <= 6
    assert_same_fit(fit, logit_sql.fit(rows, "y ~ x + kind"))
    assert isinstance(fit.predict(frame), kind) and frame.storageLevel.useMemory and not spark.catalog.listTables()


def test_the_dbt_example(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    project = tmp_path / "examples" / "dbt"
    for _ in range(2):
        done = subprocess.run(
            [sys.executable, "-m", "dbt.cli.main", "run"], cwd=project, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout
    fit = logit_sql.fit(STUDENTS, "result ~ hours + attendance + gender", event="Passed")
    with duckdb.connect(project / "students.duckdb") as con:
        assert_same(con.table("odds_ratios").pl(), fit.coefficients)
        assert_same(con.table("scores").pl(), fit.predict(STUDENTS).collect())
