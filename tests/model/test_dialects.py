"""The SQL of `to_sql`, run in each database against `predict`, on rows that are awkward to score."""

import math
import sqlite3
import sys
import warnings
from contextlib import closing
from datetime import date, datetime, timedelta
from functools import cache

import duckdb
import numpy as np
import polars as pl
import pytest
import sqlglot
from helpers import put_clickhouse, put_postgres

import logit_sql
from logit_sql import LogitError
from logit_sql.expr.to_sql import SCORING_DIALECTS
from logit_sql.model.export import select_list

ODD = 'it\'s "é" \\ 名'
LEVELS = ["O'Neil", 'say "hi"', "back\\slash\\", "ÉTÉ 名 😀", "a\nb", "${x} %s ? {0}", "--"]


def _rows(n=1500):
    rng = np.random.default_rng(3)
    x, start = rng.normal(size=n), datetime(2021, 1, 1)
    latent = x + rng.logistic(size=n)
    return pl.DataFrame(
        {
            "id": range(n),
            "x": x,
            ODD: rng.uniform(0.1, 3, n),
            "a": rng.integers(1, 9, n),
            "b": rng.integers(1, 5, n),
            "kind": rng.choice(LEVELS, n),
            "shop": [f"{LEVELS[i % 7]}{i}" for i in rng.integers(0, 20, n)],
            "code": rng.integers(0, 15, n) * 3,
            "flag": rng.random(n) < 0.4,
            "region": rng.choice(["north", "south"], n),
            "day": [date(2020, 1, 1) + timedelta(int(d)) for d in rng.integers(0, 900, n)],
            "seen": [start + timedelta(microseconds=int(m)) for m in rng.integers(0, 10**13, n)],
            "y": (latent > 0).astype(int),
            "grade": np.digitize(latent, [-1, 1]),
        }
    )


def _awkward(rows):
    changes = {
        "x": [None, math.nan, math.inf, -math.inf, 40.0, -40.0, 800.0, -800.0, 1e6, -1e100, 0.0],
        ODD: [None, 0.0, -1.0, 750.0],
        "a": [None, 0, 2**40],
        "b": [None, 0],
        "kind": [None, "unseen", "", " O'Neil\t", "o'neil", "été 名 😀"],
        "shop": [None, "unseen"],
        "code": [None, 1],
        "flag": [None],
        "region": [None, "west"],
        "day": [None, date(1969, 12, 31)],
        "seen": [None, datetime(2021, 3, 1, 23, 59, 59, 999_900)],
    }
    changed = [
        rows.head(1).with_columns(pl.lit(value, rows.schema[name]).alias(name))
        for name, values in changes.items()
        for value in values
    ]
    return pl.concat([rows.head(40), *changed]).with_columns(id=pl.int_range(pl.len()))


ROWS = _rows()
NEW = _awkward(ROWS)
MODELS = {
    "logit": (f"y ~ x + `{ODD}` + kind + flag", {}),
    "probit": ("y ~ x + kind", {"model": "probit"}),
    "cloglog": ("y ~ x + flag", {"model": "cloglog"}),
    "ordinal": ("grade ~ x + kind", {"model": "ordinal"}),
    "multinomial": ("grade ~ x + C(code)", {"model": "multinomial"}),
    "functions": (
        f"y ~ I(a / b) + log(`{ODD}`) + exp(`{ODD}`) + sqrt(a) + I(a^2) + I(log(x + 9) > 2) + lower(kind)",
        {},
    ),
    "dates": ("y ~ year(day) + month(day) + C(weekday(day)) + hour(seen) + days(day, seen)", {}),
    "learned": (f"y ~ ns(x, 3) + poly(a, 4) + qcut(`{ODD}`, 4) + kind", {"missing": "keep"}),
    "groups": ("y ~ ns(x, 2) + kind", {"group_by": ["region", "flag"], "model": "probit"}),
    "many groups": ("y ~ x + flag", {"group_by": ["shop"]}),
    "interaction": ("y ~ x * C(code)", {}),
    "penalty": ("y ~ x + shop", {"penalty": "ridge", "strength": 0.01, "group_by": ["region"]}),
    "absorbed": ("y ~ x", {"absorb": ["shop", "code"]}),
    "random": ("y ~ x + (1 | code)", {}),
    "matched": ("y ~ x + flag", {"matched": "shop"}),
    "separated": ("y ~ x + I(y = 1 and a = 1)", {}),
}
CASES = [(name, {}) for name in MODELS] + [
    ("logit", {"kind": "log_odds", "interval": True, "reason": True}),
    ("logit", {"kind": "contributions"}),
    ("logit", {"kind": "reasons"}),
    ("logit", {"kind": "points"}),
    ("probit", {"interval": True}),
    ("probit", {"kind": "residuals"}),
    ("groups", {"kind": "class", "reason": True}),
    ("many groups", {"interval": True, "reason": True}),
    ("learned", {"kind": "reasons"}),
    ("multinomial", {"kind": "class"}),
    ("separated", {"separated": "limit"}),
    ("penalty", {"levels_table": "effects"}),
    ("absorbed", {"levels_table": "effects"}),
    ("multinomial", {"levels_table": "effects"}),
]
RUNNABLE = ["duckdb", "postgres", "sqlite", "clickhouse", "spark"]
# A query takes seconds there.
IN_SPARK = ["logit", "ordinal", "functions", "dates", "probit True", "logit reasons", "multinomial effects"]
IN_SPARK += ["many groups"]


def label(name, arguments):
    return " ".join([name, *map(str, arguments.values())])


@cache
def fitted(name):
    formula, options = MODELS[name]
    with warnings.catch_warnings(action="ignore"):
        return logit_sql.fit(ROWS, formula, **options)


@pytest.fixture(params=RUNNABLE)
def database(request):
    """The dialect, and functions that store a table and that give a query's rows."""
    dialect = request.param
    if dialect == "duckdb":
        with duckdb.connect() as con:
            yield dialect, lambda name, rows: con.register(name, rows.to_arrow()), lambda q: con.sql(q).fetchall()
    elif dialect == "sqlite":
        with closing(sqlite3.connect(":memory:")) as con:
            yield dialect, lambda name, rows: put_sqlite(con, name, rows), lambda q: con.execute(q).fetchall()
    elif dialect == "postgres":
        con = request.getfixturevalue(dialect)
        yield dialect, lambda name, rows: put_postgres(con, name, rows), lambda q: con.execute(q).fetchall()
    elif dialect == "clickhouse":
        con = request.getfixturevalue(dialect)
        yield (
            dialect,
            lambda *table: put_clickhouse(con, *table),
            lambda q: pl.DataFrame(con.query(q, "ArrowTable")).rows(),
        )
    else:
        con = request.getfixturevalue(dialect)

        def put(name, rows):
            rows = rows.with_columns(pl.col(pl.Datetime).dt.replace_time_zone("UTC"))
            con.createDataFrame(rows.to_arrow()).coalesce(1).createOrReplaceTempView(name)

        yield dialect, put, lambda q: con.sql(q).collect()


def put_sqlite(con, name, rows):
    con.execute(f"CREATE TABLE {name} ({', '.join(f'`{column}`' for column in rows.columns)})")
    values = rows.with_columns(pl.col(pl.Date, pl.Datetime).cast(pl.String)).rows()
    con.executemany(f"INSERT INTO {name} VALUES ({', '.join('?' * rows.width)})", values)


@pytest.mark.parametrize(
    ("database", "name", "arguments"),
    [
        pytest.param(dialect, *case, id=f"{dialect}-{label(*case)}")
        for dialect in RUNNABLE
        for case in CASES
        if dialect != "spark" or label(*case) in IN_SPARK
    ],
    indirect=["database"],
)
def test_scores_agree_with_predict(database, name, arguments):
    (dialect, put, run), fit = database, fitted(name)
    put("fresh", NEW)
    if "levels_table" in arguments:
        put("effects", pl.DataFrame(fit.level_effects()))
    with warnings.catch_warnings(action="ignore"):
        expected = fit.predict(NEW, **{k: v for k, v in arguments.items() if k != "levels_table"}).drop(NEW.columns)
    _, *found = zip(
        *run(f"SELECT id, {select_list(fit.model, arguments | {'dialect': dialect})} FROM fresh ORDER BY id")
    )
    for wanted, values in zip(expected, found, strict=True):
        if wanted.dtype == pl.String:
            assert list(values) == wanted.to_list()
        else:
            assert [value is None for value in values] == wanted.is_null().to_list(), wanted.name
            np.testing.assert_allclose(np.array(values, float), wanted.to_numpy(), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("dialect", SCORING_DIALECTS)
def test_groups_are_not_listed_for_each_coefficient(dialect):
    sql = fitted("many groups").to_sql(dialect, interval=True, column="probability_low")
    assert 1 <= sql.count("--13") <= 4  # as it is, and trimmed; DuckDB hashes each of those too


@pytest.mark.parametrize("name", ["probit", "ordinal", "many groups"])
def test_snowflake_has_no_lambda_within_another(name):
    query = sqlglot.parse_one(select_list(fitted(name).model, {"dialect": "snowflake"}, "fresh"), "snowflake")
    lambdas = list(query.find_all(sqlglot.exp.Lambda))
    assert lambdas and not any(found.find_ancestor(sqlglot.exp.Lambda) for found in lambdas)


def test_codes_that_lost_their_zeros_are_an_error(database):
    dialect, put, run = database
    coded = ROWS.select("y", zip=pl.col("b").cast(pl.String).str.zfill(2))
    sql = logit_sql.fit(coded, "y ~ zip").to_sql(dialect)
    put("kept", coded.head(3))
    put("lost", coded.head(3).cast(pl.Int64))
    assert all(0 < p < 1 for (p,) in run(f"SELECT {sql} AS p FROM kept"))
    with pytest.raises(Exception, match="Load it as text"):
        run(f"SELECT {sql} AS p FROM lost")


def test_levels_match_in_either_precision(database):
    dialect, put, run = database
    doubles = ROWS.select("id", "y", "x", third=pl.col("b") / 3, long=pl.col("b") + 2.0**25)
    singles = doubles.cast({"third": pl.Float32, "long": pl.Float32})
    put("doubles", doubles.head(9))
    put("singles", singles.head(9))
    for rows in (doubles, singles):
        fit = logit_sql.fit(rows, "y ~ C(third)")
        for table in ("doubles", "singles"):
            found = run(f"SELECT {fit.to_sql(dialect)} AS p FROM {table} ORDER BY id")
            np.testing.assert_allclose([p for (p,) in found], fit.predict(rows.head(9))["probability"])
    sql = logit_sql.fit(doubles, "y ~ C(long) + I(x < third)").to_sql(dialect)
    assert all(0 < p < 1 for (p,) in run(f"SELECT {sql} AS p FROM doubles"))
    if dialect != "sqlite":  # it has only doubles
        with pytest.raises(Exception, match="single precision"):
            run(f"SELECT {sql} AS p FROM singles")


def test_a_select_refuses_a_table_that_has_old_scores(database):
    (dialect, put, run), fit = database, fitted("cloglog")
    rows = ROWS.select("x", "flag").head(3)
    put("unscored", rows)
    put("scored", rows.with_columns(probability_low=0.5))
    arguments = {"dialect": dialect, "interval": True}
    found = run(select_list(fit.model, arguments, "unscored"))
    np.testing.assert_allclose(np.array(found, float), fit.predict(rows, interval=True).to_numpy())
    with pytest.raises(Exception, match=r"(?i)ambiguous (column|reference|identifier)|is ambiguous(?! here)"):
        run(select_list(fit.model, arguments, "scored"))
    assert len(run(select_list(fit.model, arguments | {"name": "newer"}, "scored"))) == 3


def test_another_models_levels_are_an_error(database):
    (dialect, put, run), fit = database, fitted("penalty")
    put("fresh", NEW)
    put("effects", pl.DataFrame(fit.level_effects()).slice(1))
    with pytest.raises(Exception, match="Load them again"):
        run(f"SELECT {fit.to_sql(dialect, levels_table='effects')} AS p FROM fresh")


@pytest.mark.parametrize(("name", "arguments"), CASES, ids=[label(*case) for case in CASES])
@pytest.mark.parametrize("dialect", ["snowflake", "bigquery"])
def test_syntax_of_warehouses_that_cannot_be_run(dialect, name, arguments):
    sql, limit = select_list(fitted(name).model, arguments | {"dialect": dialect}, "fresh"), sys.getrecursionlimit()
    sys.setrecursionlimit(5_000)  # sqlglot takes some twenty calls for each bracket
    try:
        query = sqlglot.parse_one(sql, dialect)
    finally:
        sys.setrecursionlimit(limit)
    assert isinstance(query, sqlglot.exp.Select)
    unknown = {function.name.upper() for function in query.find_all(sqlglot.exp.Anonymous)}
    assert unknown <= {"POW", "EXP", "ERROR"}  # the first two follow SAFE.


@pytest.mark.parametrize("dialect", ["snowflake", "bigquery"])
def test_names_and_levels_read_back_in_warehouses(dialect):
    tree = sqlglot.parse_one(fitted("logit").to_sql(dialect), dialect)
    assert set(LEVELS) <= {literal.this for literal in tree.find_all(sqlglot.exp.Literal)}
    assert ODD in {column.name for column in tree.find_all(sqlglot.exp.Column)}


@pytest.mark.parametrize("dialect", SCORING_DIALECTS)
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *((name, {}) for name in ("logit", "probit", "cloglog", "absorbed")),
        ("ordinal", {"outcome": 1}),
        ("multinomial", {"outcome": 1}),
        ("multinomial", {"kind": "class"}),
        ("probit", {"interval": True, "column": "probability_low"}),
        ("probit", {"kind": "residuals", "column": "deviance_residual"}),
    ],
)
def test_the_linear_predictor_is_stated_once(dialect, name, arguments):
    fit = fitted(name)
    slope = fit.frame("coefficients").filter(term="x")["estimate"][0]
    sql, written = fit.to_sql(dialect, **arguments), SCORING_DIALECTS[dialect].double
    assert max(sql.count(written(slope)), sql.count(written(-slope))) == 1


def test_sqlite_reads_cells_of_any_type():
    fit = logit_sql.fit(ROWS, "y ~ x + flag + year(day)")
    with closing(sqlite3.connect(":memory:")) as con:

        def score(x, flag, day="'2021-05-01'"):
            return con.execute(f"SELECT {fit.to_sql('sqlite')} FROM (SELECT {x} x, {flag} flag, {day} day)").fetchone()[
                0
            ]

        assert score("'1.5'", "'Yes'") == score(1.5, "'1'") == score(1.5, 1) > 0
        assert score("'NA'", 1) is score("''", 1) is score(1, 1, "'soon'") is None
        with pytest.raises(sqlite3.OperationalError, match="ISO text"):
            score(1, 1, 1_620_000_000)
        with pytest.raises(sqlite3.OperationalError, match="no such column"):
            con.execute(f"SELECT {fit.to_sql('sqlite')}")


def test_what_a_warehouse_cannot_take_is_refused():
    with pytest.raises(LogitError, match="does not serve a probit model"):
        fitted("probit").to_sql("snowflake", levels_table="effects")
    effects = {f"shop[{i:0>200}x]": 0.5 for i in range(1, 4_000)}
    wide = logit_sql.from_coefficients("y ~ shop", {"(Intercept)": 0, **effects}, reference={"shop": "first"})
    with pytest.raises(LogitError, match="BigQuery takes 1,024,000"):
        wide.to_sql("bigquery")
