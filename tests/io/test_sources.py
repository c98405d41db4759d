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
from logit_sql.design.table import Grouping
from logit_sql.engines.polars_table import PolarsTable
from logit_sql.errors import SourceChanged
from logit_sql.estimation.fitting import fit_table
from logit_sql.expr.nodes import ONE, Expr, number
from logit_sql.io.files import finds_files, names_file, open_files
from logit_sql.io.needs import Needs
from logit_sql.io.source import Source
from logit_sql.options import Options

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


def test_pandas_bins_periods_and_sparse_columns(data):
    rows = data.to_pandas()
    rows["band"], rows["sparse"] = pd.cut(rows["x"], [-100, -1, 0, 100]), pd.arrays.SparseArray(rows["count"])
    rows["month"] = pd.PeriodIndex(rows["flag"].map({False: "2024-01", True: "2024-02"}), freq="M")
    fit = logit_sql.fit(rows, "y ~ band + month + sparse")
    assert column(fit.coefficients, "term")[1:4].tolist() == ["band[(-1, 0]]", "band[(0, 100]]", "month[2024-02]"]
    plain = data.with_columns(band=(pl.col("x") > -1).cast(int) + (pl.col("x") > 0))
    assert_same(fit.statistics, logit_sql.fit(plain, "y ~ C(band) + flag + count").statistics)
    assert fit.predict(rows)["probability"].count() == len(rows)


def test_an_unordered_category_gives_a_reference_but_no_order(data):
    rows = data.to_pandas().astype({"choice": pd.CategoricalDtype(ORDER), "grade": "category"})
    assert column(logit_sql.fit(rows, "y ~ choice").coefficients, "term")[1:].tolist() == ["choice[bus]", "choice[car]"]
    for source in (rows, pa.Table.from_pandas(rows)):
        with pytest.raises(LogitError, match=r"order is unknown.*levels"):
            logit_sql.fit(source, "choice ~ x", model="ordinal")
    numbers = logit_sql.fit(rows, "grade ~ x", model="ordinal")
    assert_same_fit(numbers, logit_sql.fit(data, "grade ~ x", model="ordinal"))


@pytest.mark.parametrize("hive", [False, True])
def test_parquet_files_whose_columns_differ(data, tmp_path, hive):
    parts = [data[:200].cast({"count": pl.Int8}), data[200:400].with_columns(extra=1), data[400:].reverse()]
    paths = [tmp_path / (f"part={i}" if hive else "") / f"{i}.parquet" for i in range(3)]
    for part, path in zip(parts, paths):
        part.write_parquet(path, mkdir=True)
    fit = logit_sql.fit(tmp_path, "y ~ x + count", subset="part < 3" if hive else None)
    assert_same_fit(fit, logit_sql.fit(data, "y ~ x + count"))
    assert fit.predict(tmp_path).collect()["extra"].count() == 200
    with pytest.raises(LogitError, match=r"0\.parquet' lacks the columns 'extra'"):
        logit_sql.fit(tmp_path, "y ~ extra")
    parts[2].cast({"count": str}).write_parquet(paths[2])
    with pytest.raises(LogitError, match=r"'count' holds text values in .*2\.parquet"):
        logit_sql.fit(tmp_path, "y ~ count")


@pytest.mark.parametrize(("log", "name"), [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg")])
@pytest.mark.parametrize("pattern", ["", "table", "table/data/*.parquet", "table/data/a.parquet"])
def test_tables_with_a_log_are_refused(data, tmp_path, log, name, pattern):
    data.write_parquet(tmp_path / "table/data/a.parquet", mkdir=True)
    (tmp_path / "table" / log).parent.mkdir()
    (tmp_path / "table" / log).write_text("{}")
    with pytest.raises(LogitError, match=f"{name} table.*scan_{name.lower()}"):
        logit_sql.fit(tmp_path / pattern, "y ~ x")


@pytest.mark.parametrize("kind", ["parquet", "ipc"])
@pytest.mark.parametrize("change", ["replaced", "truncated", "removed"])
def test_a_file_that_changes_between_passes_is_refused(data, tmp_path, streamed, kind, change):
    path, write = tmp_path / f"a.{kind}", getattr(pl.DataFrame, f"write_{kind}")
    write(data, path)
    table = open_files(str(path), Needs(("x",)), Options())
    assert len(table.head(["x"], 5)) == 5
    if change == "replaced":
        written(data.with_columns(-pl.col("x")), tmp_path / "new", write).replace(path)
    elif change == "truncated":
        path.write_bytes(path.read_bytes()[:999])
    else:
        path.unlink()
    with pytest.raises(SourceChanged):
        fit_table(table, "y ~ x", Options())


def test_more_rows_than_polars_counts_are_refused_at_once(tmp_path):
    if pl.get_index_type() != pl.UInt32:
        pytest.skip("this build of Polars counts any number of rows")
    pl.select(y=pl.repeat(True, 2**24)).write_parquet(tmp_path / "0.parquet", row_group_size=2**24)
    for i in range(1, 257):
        (tmp_path / f"{i}.parquet").hardlink_to(tmp_path / "0.parquet")
    with pytest.raises(LogitError, match=r"4,294,967,294 rows.*polars\[rt64\]"):
        logit_sql.fit(tmp_path, "y ~ 1")


def test_counted_rows_come_in_one_order():
    table = PolarsTable.of(generated(50_000).lazy())
    first, *later = (table.counted(["kind", "household"], "n", 10**6) for _ in range(4))
    assert all(first.equals(other) for other in later)


@pytest.mark.parametrize("n_rows", [19_000, 600_000])
def test_sums_of_fractions_are_repeatable(n_rows):
    rows = generated(n_rows)
    weights = [("sum", number("survey")), ("sum", ONE), ("min", number("x"))]
    groupings = [Grouping([Expr("column", value="kind")], weights), Grouping([], weights)]
    first, *later = (PolarsTable.of(rows).aggregate(groupings) for _ in range(8))
    assert all(a.equals(b) for other in later for a, b in zip(first, other))
    sums = [pl.col("survey").sum(), pl.len(), pl.col("x").min()]
    assert first[0].sort("k0")[:, 1:].to_numpy() == pytest.approx(
        rows.group_by("kind").agg(sums).sort("kind")[:, 1:].to_numpy()
    )
    assert first[1].row(0) == pytest.approx(rows.select(sums).row(0))


def test_a_table_named_like_a_file(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    con = duckdb.connect()
    con.register("incoming", data)
    con.execute("CREATE SCHEMA raw; CREATE TABLE raw.tab AS FROM incoming; CREATE TABLE raw.csv AS FROM incoming")
    data.head(100).write_csv("other.tab", separator="\t")
    data.head(50).write_parquet("incoming/a.parquet", mkdir=True)
    for source, n in {"raw.tab": 600, "raw.csv": 600, "other.tab": 100, "incoming": 600, "./incoming": 50}.items():
        assert row(logit_sql.fit(source, "y ~ x", con=con).statistics)["n"] == n
    assert list(filter(names_file, ["raw.tab", "./raw.tab", "raw.csv", "a b.dat"])) == [
        "./raw.tab",
        "raw.csv",
        "a b.dat",
    ]
    candidates = ["raw.tab", "other.tab", "*.tab", "incoming", "", "x" * 5000, "FROM 'other.tab'"]
    assert list(filter(finds_files, candidates)) == ["other.tab", "*.tab", "incoming"]


def test_null_values_is_refused_where_it_cannot_apply(data, tmp_path):
    options = Options.parse({"null_values": [-999]})
    Source(written(data, tmp_path / "a.csv", pl.DataFrame.write_csv), None, options).refuse_unused_options()
    for source in (data, written(data, tmp_path / "a.parquet", pl.DataFrame.write_parquet)):
        with pytest.raises(LogitError, match="null_values applies to"):
            Source(source, None, options).refuse_unused_options()
