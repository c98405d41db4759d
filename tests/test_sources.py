"""Every kind of source and column type."""

import gzip
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from helpers import assert_same, assert_same_fit, column, generated, relation, row

import logit_sql
from logit_sql import LogitError

FORMULA = "y ~ x + kind + flag"


def written(rows, path, write):
    write(rows, path)
    return path


def in_parts(rows, folder, name):
    for i, part in enumerate(rows.iter_slices(250)):
        getattr(part, f"write_{name}")(folder / f"part{i}.{name}")
    return str(folder / f"part*.{name}")


SOURCES = {
    "lazy": lambda rows, _: rows.lazy(),
    "arrow": lambda rows, _: rows.to_arrow(),
    "string views": lambda rows, _: rows.to_arrow(compat_level=pl.CompatLevel.newest()),
    "dictionaries": lambda rows, _: pa.concat_tables(
        p.with_columns(pl.col("kind").cast(pl.Categorical)).to_arrow() for p in rows.iter_slices(99)
    ),
    "stream": lambda rows, _: rows.to_arrow().to_reader(50),
    "dataset": lambda rows, folder: ds.dataset(written(rows, folder / "a.parquet", pl.DataFrame.write_parquet)),
    "pandas": lambda rows, _: rows.to_pandas(),
    "relation": lambda rows, _: relation(rows),
    "csv": lambda rows, folder: written(rows, folder / "a [1].CSV", pl.DataFrame.write_csv),
    "tsv": lambda rows, folder: written(rows, folder / "a.tsv", lambda r, p: r.write_csv(p, separator="\t")),
    "gzip": lambda rows, folder: written(
        rows, folder / "a.csv.gz", lambda r, p: p.write_bytes(gzip.compress(r.write_csv().encode()))
    ),
    "ipc": lambda rows, folder: written(rows, folder / "a.arrow", pl.DataFrame.write_ipc),
    "json lines": lambda rows, folder: written(rows, folder / "a [1].jsonl", pl.DataFrame.write_ndjson),
    "xlsx": lambda rows, folder: written(rows, folder / "a.xlsx", lambda r, p: r.write_excel(p, position="B4")),
    "csv glob": lambda rows, folder: in_parts(rows, folder, "csv"),
    "parquet glob": lambda rows, folder: in_parts(rows, folder, "parquet"),
    "hive": lambda rows, folder: written(rows, folder / "hive", lambda r, p: r.write_parquet(p, partition_by="kind")),
}


@pytest.mark.parametrize("in_memory", [True, False])
@pytest.mark.parametrize("source", SOURCES)
def test_every_source_gives_the_same_fit(request, data, tmp_path, source, in_memory):
    rows = data.with_columns(x=pl.when(pl.col("household") > 2).then(pl.col("x") / 1e7))
    expected = logit_sql.fit(rows, FORMULA, subset="z > 1.5")
    if not in_memory:
        request.getfixturevalue("streamed")
    fit = logit_sql.fit(SOURCES[source](rows, tmp_path), FORMULA, subset="z > 1.5")
    assert_same_fit(fit, expected, 1e-11)
    assert_same(fit.hosmer_lemeshow(), expected.hosmer_lemeshow())
    assert row(fit.statistics)["n_dropped"] > 0


def test_only_the_columns_used_are_read(data, streamed):
    def explode(_):
        raise AssertionError("an unused column was computed")

    lazy = data.lazy().with_columns(unused=pl.col("x").map_batches(explode, pl.Float64))
    sql = relation(data).project("*, error('an unused column was computed') AS unused")
    assert_same_fit(logit_sql.fit(lazy, FORMULA), logit_sql.fit(sql, FORMULA))


def test_tables_and_queries_on_a_connection(data):
    con = duckdb.connect()
    con.register("incoming", data)
    con.execute('CREATE SCHEMA sales; CREATE TABLE sales."my orders" AS FROM incoming')
    for source in ('sales."my orders"', "SELECT * FROM incoming;"):
        assert_same_fit(logit_sql.fit(source, FORMULA, con=con), logit_sql.fit(data, FORMULA))
    for source in ("data", "con", "source", "table", "FROM incoming; DROP SCHEMA sales CASCADE"):
        with pytest.raises(LogitError):
            logit_sql.fit(source, FORMULA, con=con)
    with pytest.raises(LogitError, match="not a SQL condition"):
        logit_sql.fit("incoming", FORMULA, con=con, subset="true); DROP SCHEMA sales CASCADE; --")
    assert con.execute('SELECT count(*) FROM sales."my orders"').fetchall() == [(600,)]


def test_a_source_that_changes_between_passes_is_refused(data, streamed):
    with pytest.raises(LogitError, match="different rows"):
        logit_sql.fit(relation(data).project("y, x + random() AS x"), "y ~ x")
    con = duckdb.connect()
    con.register("once", data.to_arrow().to_reader(50))
    with pytest.raises(LogitError, match=r"consumed|different rows"):
        logit_sql.fit("once", "y ~ kind", con=con)


ORDER = ["walk", "bus", "car"]
DECLARED = {
    "polars": lambda rows: rows,
    "arrow": lambda rows: rows.to_arrow(),
    "stream": lambda rows: rows.to_arrow().to_reader(),
    "pandas": lambda rows: rows.to_pandas(),
    "duckdb": relation,
}


@pytest.mark.parametrize("in_memory", [True, False])
@pytest.mark.parametrize("source", DECLARED)
def test_declared_order_is_kept(request, data, source, in_memory):
    rows = data.cast({"choice": pl.Enum(ORDER), "kind": pl.Enum(["unused", "c", "b", "a"])})
    if not in_memory:
        request.getfixturevalue("streamed")
    fit = logit_sql.fit(DECLARED[source](rows), "choice ~ kind + x", model="ordinal")
    assert column(fit.coefficients, "term").tolist() == ["walk|bus", "bus|car", "kind[b]", "kind[a]", "x"]
    plain = logit_sql.fit(data, "choice ~ kind + x", model="ordinal", levels=ORDER, reference={"kind": "c"})
    assert_same(fit.statistics, plain.statistics)


def test_categorical_codes_of_other_columns_do_not_leak(data):
    pl.Series(["zebra", "c", "b"], dtype=pl.Categorical)
    assert_same_fit(logit_sql.fit(data.cast({"kind": pl.Categorical}), FORMULA), logit_sql.fit(data, FORMULA))


@pytest.mark.parametrize("kind", ["TINYINT", "UBIGINT", "HUGEINT", "FLOAT", "DECIMAL(9, 2)", "DECIMAL(30, 2)"])
@pytest.mark.parametrize("formula", ["y ~ I(count * count * count * 100) + x", "y ~ C(count) + x"])
def test_numeric_types(data, streamed, kind, formula):
    typed = relation(data).project(f"y, x, count::{kind} AS count")
    for source in (typed, typed.to_arrow_table()):
        assert_same_fit(logit_sql.fit(source, formula), logit_sql.fit(data, formula))


@pytest.mark.parametrize("value", [[1], {"a": 1}, b"x", time(1), timedelta(1)])
def test_other_types_are_refused_by_name_unless_unused(data, value):
    table = data.to_arrow().append_column("odd", pa.array([value] * len(data)))
    for source in (table, duckdb.from_arrow(table)):
        assert row(logit_sql.fit(source, "y ~ x").statistics)["n"] == 600
        with pytest.raises(LogitError, match="'odd' has the type"):
            logit_sql.fit(source, "y ~ odd")


@pytest.mark.parametrize(
    ("values", "term"),
    [
        ([date(2024, 1, 2), date(2024, 3, 4)], "when[2024-03-04]"),
        ([datetime(2024, 1, 2), datetime(2024, 1, 2, 3)], "when[2024-01-02 03:00:00]"),
        ([Decimal("1.5"), Decimal("2.50")], "when[2.5]"),
    ],
)
def test_dates_and_decimals_as_levels(data, values, term):
    rows = data.with_columns(when=pl.Series(values).gather(data["flag"].cast(int)))
    assert column(logit_sql.fit(rows, "y ~ C(when)").coefficients, "term")[1] == term
    if not isinstance(values[0], Decimal):
        with pytest.raises(LogitError, match=r"C\(when\)"):
            logit_sql.fit(rows, "y ~ when")


def test_pandas_gaps_and_mixed_columns():
    rows = generated(100).to_pandas().astype({"count": "Int64", "kind": object})
    rows.loc[0, "count"], rows.loc[1, "kind"], rows.loc[2, "x"] = pd.NA, float("nan"), float("nan")
    assert row(logit_sql.fit(rows, "y ~ x + kind + count").statistics)["n_dropped"] == 3
    rows.loc[3, "kind"] = 7
    with pytest.raises(LogitError, match="'kind' mixes types"):
        logit_sql.fit(rows, "y ~ kind")


@pytest.mark.parametrize(
    ("source", "words"),
    [("nowhere.csv", "no data file"), ("orders", "con="), ([1, 2], "type list"), (__file__, "format")],
)
def test_what_is_not_data(source, words):
    with pytest.raises(LogitError, match=words):
        logit_sql.fit(source, "y ~ x")
