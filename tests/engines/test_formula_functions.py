"""Conditions, coalesce and dates give the same values in every engine, whatever its session's time zone."""

import math
from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from helpers import AWKWARD_TEXT, column, generated, put_duckdb, put_postgres
from numpy.testing import assert_allclose

import logit_sql
from logit_sql.engines.polars_table import PolarsTable
from logit_sql.expr.schema import ASSUMED, ColumnType, Schema
from logit_sql.expr.to_polars import to_one_polars, to_polars
from logit_sql.expr.to_sql import SCORING_DIALECTS, to_one_sql
from logit_sql.formula.parser import parse

ZONE = "America/New_York"
DAYS = [date(2024, 1, 31), date(1969, 12, 31), date(2024, 12, 29), date(9999, 12, 31), None, date(1, 1, 1)]
TIMES = [
    datetime(2024, 3, 10, 2, 30),  # an hour that New York skipped
    datetime(1969, 12, 31, 23, 59, 59, 999_999),
    datetime(2025, 1, 1),
    datetime(2024, 2, 29, 12),
    None,
    datetime(2024, 2, 1, 6),
]
ROWS = pl.DataFrame(
    {
        "id": range(6),
        "x": [3.0, 50.0, 51.0, math.nan, None, -math.inf],
        "n": [1, None, 0, 2, None, 1],
        "flag": [True, False, None, True, False, None],
        "kind": ["a", " a\t", "B", None, AWKWARD_TEXT[0], AWKWARD_TEXT[3]],
        "other": ["A", "a", None, None, "é", "z"],
        "d": DAYS,
        "t": TIMES,
        "zoned": [t and t.replace(tzinfo=UTC) for t in TIMES],
    }
)
SCHEMA = PolarsTable.of(ROWS).schema
N = None
EXPECTED = {
    "I(x > 50)": [0, 0, 1, N, N, 0],
    "I(50 <= x)": [0, 1, 1, N, N, 0],
    "I(x <> 50)": [1, 0, 1, N, N, 1],
    "I(x == x)": [1, 1, 1, N, N, 1],
    "I(x / 10 > 0.3)": [0, 1, 1, N, N, 0],
    "I(log(x - 4) < 9)": [N, 1, 1, N, N, N],
    "I((x > 50) * n + (n = 1))": [1, N, 0, N, N, 1],
    "I(x > 10 AND flag)": [0, 0, N, N, 0, 0],
    "I(x > 10 | flag)": [1, 1, 1, 1, N, N],
    "I(not x > 10 or n = 0 and !flag)": [1, N, N, N, N, 1],
    "I(flag = true)": [1, 0, N, 1, 0, N],
    "I(flag != 'Yes')": [0, 1, N, 0, 1, N],
    "I(n not in (0, 2))": [1, N, 0, 0, N, 1],
    "I(x is null)": [0, 0, 0, 1, 1, 0],
    "I(kind is not null)": [1, 1, 1, 0, 1, 1],
    "I(d is null or flag is null)": [0, 0, 1, 0, 1, 1],
    "I(kind = 'a')": [1, 1, 0, N, 0, 0],
    "I(lower(kind) != 'b')": [1, 1, 0, N, 1, 1],
    f"I(kind in ('O''Neil', '{AWKWARD_TEXT[3]}'))": [0, 0, 0, N, 1, 1],
    "I(other >= 'a')": [0, 1, N, N, 1, 1],
    "I(kind = other)": [0, 1, N, N, 0, 0],
    "coalesce(x, 0)": [3, 50, 51, 0, 0, -math.inf],
    "coalesce(x, n, -1)": [3, 50, 51, 2, -1, -math.inf],
    "coalesce(flag, false)": [1, 0, 0, 1, 0, 0],
    f"coalesce(other, kind, '{AWKWARD_TEXT[3]}''')": ["A", "a", "B", AWKWARD_TEXT[3] + "'", "é", "z"],
    "I(coalesce(kind, 'a') = 'a')": [1, 1, 0, 1, 0, 0],
    "year(d)": [d and d.year for d in DAYS],
    "month(d)": [d and d.month for d in DAYS],
    "weekday(d)": [d and d.isoweekday() for d in DAYS],
    "days('2024-01-01', d)": [d and (d - date(2024, 1, 1)).days for d in DAYS],
    "days(coalesce(d, '2024-01-30'), '2024-01-31')": [(date(2024, 1, 31) - d).days if d else 1 for d in DAYS],
    "I(d >= '2024-01-31')": [1, 0, 1, 1, N, 0],
    "I(d < t)": [1, 1, 1, 0, N, 1],
    "I(t = zoned)": [1, 1, 1, 1, N, 1],
    "I(zoned = '2024-02-01 07:00+01:00')": [0, 0, 0, 0, N, 1],
}
for name in ("t", "zoned"):
    EXPECTED |= {
        f"year({name})": [t and t.year for t in TIMES],
        f"month({name})": [t and t.month for t in TIMES],
        f"weekday({name})": [t and t.isoweekday() for t in TIMES],
        f"hour({name})": [t and t.hour for t in TIMES],
        f"days({name}, '2025-01-01')": [t and (datetime(2025, 1, 1) - t) / timedelta(1) for t in TIMES],
    }
EXPRS = {term: parse(f"id ~ {term}", schema=SCHEMA).predictors[0].expr for term in EXPECTED}


def assert_expected(rows):
    for (term, expected), found in zip(EXPECTED.items(), zip(*rows), strict=True):
        is_exact = not term.startswith(("days(t", "days(zoned"))
        assert list(found) == (expected if is_exact else [v and pytest.approx(v, rel=1e-15) for v in expected]), term


def query(dialect):
    assumed = Schema({name: ColumnType(found.kind, ASSUMED) for name, found in SCHEMA.types.items()})
    values = [to_one_sql(expr, SCORING_DIALECTS[dialect], assumed) for expr in EXPRS.values()]
    return f"SELECT {', '.join(values)} FROM cases ORDER BY id"


@pytest.mark.parametrize("text", [pl.String, pl.Categorical, pl.Enum(sorted(ROWS["kind"].drop_nulls()))])
def test_polars(text):
    rows = ROWS.with_columns(pl.col("kind").cast(text), pl.col("zoned").dt.convert_time_zone(ZONE))
    with_schema = to_polars(list(EXPRS.values()), PolarsTable.of(rows).schema)
    assert_expected(rows.select(expr.alias(term) for term, expr in zip(EXPRS, with_schema)).rows())
    assert_expected(rows.select(to_one_polars(EXPRS, pl.col).struct.unnest()).rows())


def test_duckdb(con):
    put_duckdb(con, "cases", ROWS)
    con.execute(f"SET TimeZone = '{ZONE}'; SET default_collation = 'nocase'")
    assert_expected(con.sql(query("duckdb")).fetchall())


def test_postgres(postgres):
    put_postgres(postgres, "cases", ROWS)
    postgres.execute("ALTER TABLE cases ALTER zoned TYPE timestamptz USING zoned AT TIME ZONE 'UTC'")
    postgres.execute(f"SET TIME ZONE '{ZONE}'")
    assert_expected(postgres.execute(query("postgres")).fetchall())


def test_spark(spark):
    fields = (
        "id long, x double, n long, flag boolean, kind string, other string, d date, t timestamp_ntz, zoned timestamp"
    )
    spark.createDataFrame(ROWS.to_arrow(), fields).createOrReplaceTempView("cases")
    usual = spark.conf.get("spark.sql.session.timeZone")
    spark.conf.set("spark.sql.session.timeZone", ZONE)
    try:
        assert_expected(spark.sql(query("spark")).collect())
    finally:
        spark.conf.set("spark.sql.session.timeZone", usual)
        spark.catalog.dropTempView("cases")


def test_the_ends_of_the_calendar(con):
    rows = con.sql("SELECT unnest(['9999-12-31 23:59:59.999999', 'infinity', '-infinity']::TIMESTAMP[]) AS t")
    assert rows.select(to_one_sql(EXPRS["year(t)"], SCORING_DIALECTS["duckdb"], SCHEMA)).fetchall() == [
        (9999,),
        (N,),
        (N,),
    ]
    assert rows.pl().select(to_polars([EXPRS["year(t)"]])).to_series().to_list() == [9999, N, N]


FORMULA = (
    "I(y = 1) ~ coalesce(x, 0) + I(x is null) + I((z > 5) * z) + I(region = 'west' or flag) + coalesce(kind, 'none')"
    " + C(weekday(d)) + days('2024-01-01', d) + I(d > '2024-03-01'):z"
)


@pytest.fixture(scope="module")
def raw():
    row = pl.int_range(pl.len())
    return generated()["y", "x", "z", "kind", "region", "flag"].with_columns(
        id=row,
        x=pl.when(row % 9 == 0).then(math.nan).when(row % 9 > 1).then("x"),
        kind=pl.when(row % 5 > 0).then("kind"),
        d=pl.when(row > 2).then(pl.date(2024, 1, 1) + pl.duration(days=row * 7 % 121)),
    )


@pytest.fixture(scope="module")
def by_hand(raw):
    x, z, d = pl.col("x").fill_nan(None), pl.col("z"), pl.col("d")
    rows = raw.with_columns(
        pl.col("kind").fill_null("none"),
        x=x.fill_null(0),
        gap=x.is_null(),
        hinge=(z > 5) * z,
        either=(pl.col("region") == "west") | pl.col("flag"),
        weekday=d.dt.weekday(),
        days=(d - date(2024, 1, 1)).dt.total_days(),
        late=d > date(2024, 3, 1),
    )
    fit = logit_sql.fit(rows, "y ~ x + gap + hinge + either + kind + C(weekday) + days + late:z")
    return column(fit.coefficients, "estimate"), fit.predict(rows)["probability"].to_numpy()


@pytest.mark.parametrize("engine", ["polars", "csv", "duckdb", "pushdown", "postgres", "spark"])
def test_a_fit_equals_that_of_columns_made_by_hand(request, tmp_path, raw, by_hand, engine):
    source, where, options = raw, {}, {"pushdown": True} if engine == "pushdown" else {}
    if engine == "csv":
        raw.write_csv(source := tmp_path / "raw.csv", date_format="%d.%m.%Y")
    elif engine == "spark":
        source = request.getfixturevalue("spark").createDataFrame(raw.to_arrow())
    elif engine != "polars":
        source, where = "raw", {"con": request.getfixturevalue("postgres" if engine == "postgres" else "con")}
        (put_postgres if engine == "postgres" else put_duckdb)(where["con"], source, raw)
    fit = logit_sql.fit(source, FORMULA, **where, **options)
    assert_allclose(column(fit.coefficients, "estimate"), by_hand[0], rtol=1e-7)
    saved = logit_sql.from_json(fit.to_json())
    if where:
        sql = saved.to_sql(dialect="postgres" if engine == "postgres" else "duckdb")
        scores = [score for (score,) in where["con"].execute(f"SELECT {sql} FROM raw ORDER BY id").fetchall()]
    elif engine == "spark":
        scores = [row[0] for row in source.orderBy("id").selectExpr(saved.to_sql(dialect="spark")).collect()]
    else:
        scores = pl.DataFrame(saved.predict(source).lazy().collect())["probability"].to_list()
    assert_allclose(np.array(scores, float), by_hand[1], rtol=1e-7)
