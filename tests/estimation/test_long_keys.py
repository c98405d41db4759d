"""Ids that a double or a microsecond cannot tell apart are refused."""

import duckdb
import polars as pl
import pytest

import logit_sql
from logit_sql import LogitError
from tests.helpers import assert_same_fit, generated, put_duckdb, put_postgres, relation, row

ID = pl.col("household") % 50
CLOSE = {
    "decimal": ID.cast(pl.Decimal(38, 0)) + 10**18,
    "decimal with places": ID.cast(pl.Decimal(30, 2)) - 10**18,
    "nanoseconds": (ID.cast(pl.Int64) + 17 * 10**17).cast(pl.Datetime("ns")),
}
APART = {
    "short": ID.cast(pl.Decimal(38, 0)),
    "long": (ID.cast(pl.Int64) * 10**17).cast(pl.Decimal(38, 0)),
    "seconds": (ID.cast(pl.Int64) * 10**9).cast(pl.Datetime("ns")),
}
sources = pytest.mark.parametrize("source", [lambda data: data, relation], ids=["polars", "duckdb"])


def keyed(key):
    return generated().select("y", "x", key=key)


@sources
@pytest.mark.parametrize("kind", CLOSE)
@pytest.mark.parametrize("option", ["matched", "strata", "cluster", "absorb", "group_by"])
def test_keys_that_would_merge_are_refused(source, kind, option):
    with pytest.raises(LogitError, match=r"'key' has values .* Cast the column"):
        logit_sql.fit(source(keyed(CLOSE[kind])), "y ~ x", **{option: "key"})


def test_a_random_intercept_refuses_them_too():
    with pytest.raises(LogitError, match="'key' has values of 16 digits"):
        logit_sql.fit(keyed(CLOSE["decimal"]), "y ~ x + (1 | key)")


@pytest.mark.parametrize("cast", ["VARCHAR", "BIGINT"])
def test_the_remedy_keeps_sets_apart(cast):
    rows = relation(keyed(CLOSE["decimal"])).select(f"y, x, key::{cast} AS key")
    assert_same_fit(logit_sql.fit(rows, "y ~ x", matched="key"), logit_sql.fit(keyed(ID), "y ~ x", matched="key"))


@sources
@pytest.mark.parametrize("kind", APART)
def test_keys_that_stay_apart_are_accepted(source, kind):
    assert row(logit_sql.fit(source(keyed(APART[kind])), "y ~ x", strata="key").statistics)["n_strata"] == 50


@pytest.mark.parametrize("kind", CLOSE)
def test_sql_functions_refuse_them(con, kind):
    put_duckdb(con, "t", keyed(CLOSE[kind]))
    with pytest.raises(duckdb.Error, match="'key' has values"):
        con.sql("FROM logit('t', 'y ~ x', matched := 'key')").fetchall()


def test_postgres_refuses_long_numerics(postgres):
    put_postgres(postgres, "people", keyed(ID))
    query = "SELECT y, x, key::numeric + {} AS key FROM people"
    assert row(logit_sql.fit(query.format(0), "y ~ x", con=postgres, strata="key").statistics)["n_strata"] == 50
    with pytest.raises(LogitError, match="'key' has values of 16 digits"):
        logit_sql.fit(query.format(10**18), "y ~ x", con=postgres, strata="key")


@pytest.mark.parametrize(
    "term", ["I(a = b)", "I(a < coalesce(b, 0))", "C(coalesce(a, 0))", f"I(coalesce(a, 0) = {2**60})"]
)
def test_long_integers_are_not_blurred_by_a_formula(term):
    short = pl.DataFrame({"a": [0, 1, 2] * 40, "b": [0, 1, 2, 1, 1] * 24, "y": [0, 1] * 60})
    with pytest.raises(LogitError, match="past 9e15"):
        logit_sql.fit(short.with_columns(pl.col("a", "b") + 2**60), f"y ~ {term}")
    if str(2**60) not in term:
        assert logit_sql.fit(short, f"y ~ {term}").statistics["n"][0].as_py() == 120
