"""Remote paths and lakehouse tables, with local stand-ins: file systems in memory, and macros for the extensions."""

import io
import re
import traceback
from pathlib import Path

import duckdb
import polars as pl
import pytest
from deltalake import DeltaTable, write_deltalake
from fsspec.implementations.memory import MemoryFileSystem
from helpers import assert_same, assert_same_fit, generated

import logit_sql
from logit_sql import LogitError
from logit_sql.errors import redacted
from logit_sql.expr.dialects import DUCKDB
from logit_sql.interfaces.cli import main

ROWS, FORMULA = generated(300)["y", "x", "kind"], "y ~ x + kind"
EXPECTED = logit_sql.fit(ROWS, FORMULA)
SIGNATURE = "?X-Amz-Credential=hunter2&X-Amz-Signature=hunter2"
text = DUCKDB.text


def as_bytes(rows, kind="parquet"):
    getattr(rows, f"write_{kind}")(buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.fixture
def store(monkeypatch):
    """The files of a bucket, which every new connection sees under each protocol. No extension is ever fetched."""

    class Bucket(MemoryFileSystem):
        cachable, store, pseudo_dirs = False, {}, [""]

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(path.split("://")[-1])

    def connect(*args, connect=duckdb.connect, **kwargs):
        offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
        con = connect(*args, **kwargs, config=offline)
        for protocol in ("s3", "https", "gs", "az", "hf"):
            if not con.filesystem_is_registered(protocol):
                con.register_filesystem(type("Bucket", (Bucket,), {"protocol": protocol})())
        return con

    monkeypatch.setattr(duckdb, "connect", connect)
    Bucket().pipe("b/rows.parquet", as_bytes(ROWS))
    return Bucket()


@pytest.fixture
def con(store):
    with duckdb.connect() as connection:
        logit_sql.register(connection)
        yield connection


def assert_read(con, source, expected=EXPECTED, rows=ROWS):
    """Fits, checks and scores, from Python and in SQL."""
    fit, quoted = logit_sql.fit(source, FORMULA, con=con), text(source)
    assert_same_fit(fit, expected)
    assert_same(fit.classification(), expected.classification())
    assert_same(con.sql(f"FROM logit({quoted}, '{FORMULA}')").pl(), expected.coefficients)
    con.execute(f"CREATE OR REPLACE TABLE model AS FROM logit_fit({quoted}, '{FORMULA}')")
    assert_same(con.sql(f"FROM logit_classification({quoted}, stored := 'model')").pl(), expected.classification())
    wanted = expected.predict(rows).sort("x")["x", "probability"]
    for scored in (fit.predict(source, con=con), con.sql(f"FROM logit_predict('model', {quoted})")):
        assert_same(scored.pl().sort("x")["x", "probability"], wanted)


def refusals(con, source, words, formula=FORMULA):
    """All that the user sees of the refusal, from Python and in SQL."""
    with pytest.raises(LogitError, match=words) as in_python:
        logit_sql.fit(source, formula, con=con)
    with pytest.raises(duckdb.Error, match=words) as in_sql:
        con.execute(f"FROM logit({text(source)}, '{formula}')").fetchall()
    return "".join(line for caught in (in_python, in_sql) for line in traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    "source",
    [
        *(f"{protocol}://b/rows.parquet" for protocol in ("s3", "https")),
        "gs://b/parts",
        "az://b/parts/*/*.parquet",
        "hf://b/parts/**",
        "s3://b/spark.parquet",
        "s3://b/rows.jsonl",
        "read_parquet('s3://b/rows.parquet')",
        " READ_PARQUET(['s3://b/parts/*/*.parquet'], hive_partitioning = true) ",
    ],
)
def test_remote_files(con, store, source):
    for (kind,), part in ROWS.group_by("kind"):
        store.pipe(f"b/parts/kind={kind}/0.parquet", as_bytes(part.drop("kind")))
        store.pipe(f"b/spark.parquet/{kind}.parquet", as_bytes(part))
    store.pipe({"b/spark.parquet/_temporary/0.parquet": as_bytes(ROWS), "b/rows.jsonl": as_bytes(ROWS, "ndjson")})
    store.pipe("b/parts/_SUCCESS", b"")
    assert_read(con, source)


def test_remote_text_means_what_a_local_file_does(con, store, tmp_path):
    # The fractions begin after the rows that DuckDB would guess the types from.
    rows = generated(30_000).select(
        y=pl.col("y").replace_strict({0: "No", 1: "Yes"}),
        x=pl.when(pl.int_range(30_000) < 29_000).then(pl.col("count").cast(str)).otherwise(pl.col("x").cast(str)),
        kind=pl.col("kind").replace({"c": "NA"}),
    )
    rows.write_csv(local := tmp_path / "rows.csv")
    store.pipe("b/rows.csv", local.read_bytes())
    for options, in_sql in (({}, ""), ({"null_values": ["a"]}, ", null_values := ['a']")):
        expected = logit_sql.fit(local, FORMULA, event="Yes", **options)
        assert_same_fit(logit_sql.fit("s3://b/rows.csv", FORMULA, event="Yes", con=con, **options), expected)
        found = con.sql(f"FROM logit('s3://b/rows.csv', '{FORMULA}', event := 'Yes'{in_sql})")
        assert_same(found.pl(), expected.coefficients)
    knows_na = logit_sql.fit(rows.cast({"x": float}), FORMULA, event="Yes")
    con.execute("CREATE TABLE model AS SELECT ? AS model", [knows_na.to_json()])
    for scored in (
        knows_na.predict("s3://b/rows.csv", con=con),
        con.sql("FROM logit_predict('model', 's3://b/rows.csv')"),
    ):
        assert_same(scored.pl(), knows_na.predict(local).collect())


def test_an_empty_remote_file(con, store):
    store.pipe("b/empty.csv", b"")
    refusals(con, "s3://b/empty.csv", "empty.csv' is empty")


def test_a_remote_margin_is_refused(con, store):
    lines = ["F,1,2,10", "M,1,5,12", "F,2,4,11", "M,2,9,14", "Total,1,7,22", "Total,2,13,25"]
    store.pipe("b/margin.csv", "\n".join(["age,sex,dose,k,n", *(f"All ages,{line}" for line in lines)]).encode())
    with pytest.raises(LogitError, match=r"Row 5 .* 'Total', adds up"):
        logit_sql.fit("s3://b/margin.csv", "k ~ dose", trials="n", con=con)


def test_remote_totals_are_refused(con, store):
    store.pipe("b/counts.csv", b"region,dose,k,n\nA,1,2,10\nA,2,5,10\nB,3,7,10\nTotal,6,14,30\n")
    with pytest.raises(LogitError, match=r"Row 4 .* 'Total', adds up"):
        logit_sql.fit("s3://b/counts.csv", "k ~ dose", trials="n", con=con)
    fit = logit_sql.fit("s3://b/counts.csv", "k ~ dose", trials="n", con=con, subset="region <> 'Total'")
    assert fit.frame("statistics")["n"][0] == 30


@pytest.fixture
def delta(tmp_path):
    """A real Delta table, whose folder also holds replaced rows."""
    write_deltalake(folder := tmp_path / "lake" / "orders", generated(200, seed=1)["y", "x", "kind"].to_arrow())
    write_deltalake(folder, ROWS.to_arrow(), mode="overwrite")
    return folder


def stand_in(con, name, folder, files):
    """A macro in the extension's place, which knows one table's current files."""
    rows = f"FROM read_parquet([{', '.join(map(text, files))}])"
    con.execute(f"CREATE MACRO {name}(path) AS TABLE {rows} WHERE if(path = {text(str(folder))}, true, error(path))")


def test_a_local_delta_table(con, delta, monkeypatch):
    refusals(con, str(delta), "INSTALL delta")
    stand_in(con, "delta_scan", delta, DeltaTable(delta).file_uris())
    monkeypatch.chdir(delta.parent)
    for source in ("./orders/", f"delta_scan('{delta}')"):
        assert_read(con, source)
    assert_same(con.sql(f"FROM logit('orders', '{FORMULA}')").pl(), EXPECTED.coefficients)
    for source in (f"{delta}/*.parquet", str(delta.parent), f"read_parquet('{delta}/*.parquet')", "read_parquet('.')"):
        refusals(con, source, "Delta table")


def test_a_remote_delta_table(con, store, delta):
    for file in filter(Path.is_file, delta.rglob("*")):
        store.pipe(f"b/lake/t.parquet/{file.relative_to(delta)}", file.read_bytes())
    store.pipe("b/lake/plain.parquet", as_bytes(ROWS))
    stand_in(con, "delta_scan", table := "s3://b/lake/t.parquet", files := DeltaTable(delta).file_uris())
    for source in (table, f"{table}/", "s3://b/lake/**/plain.parquet"):
        assert_read(con, source)
    inside = [f"{table}/*.parquet", f"{table}/{Path(files[0]).name}", f"{table}/part*", f"read_parquet('{table}/*')"]
    for source in (*inside, "s3://b/lake", "s3://b/lake/**", "s3://b/**/*.parquet", "s3://b/*/*/*.parquet"):
        refusals(con, source, "t.parquet' is a Delta table")


def test_iceberg_and_hudi_tables(con, store, tmp_path):
    files = {"t/metadata/v1.metadata.json": b"{}", "t/data/new.parquet": as_bytes(ROWS)}
    files |= {"t/data/old.parquet": as_bytes(ROWS), "h/.hoodie/x": b"", "h/0.parquet": as_bytes(ROWS)}
    for name, content in files.items():
        store.pipe(f"b/{name}", content)
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    for root in ("s3://b", tmp_path):
        stand_in(con, "iceberg_scan", f"{root}/t", [f"{root}/t/data/new.parquet"])
        assert_read(con, f"{root}/t")
        refusals(con, f"{root}/t/data", "Iceberg table")
        refusals(con, f"{root}/h", "Hudi table")
        con.execute("DROP MACRO TABLE iceberg_scan")


def test_an_attached_catalogue_and_a_temporary_macro(con):
    con.execute("ATTACH ':memory:' AS lake; CREATE SCHEMA lake.sales")
    con.execute("CREATE TABLE lake.sales.orders AS FROM 's3://b/rows.parquet'")
    con.execute("CREATE TEMP MACRO delta_scan(path) AS TABLE FROM lake.sales.orders")
    for source in ("lake.sales.orders", f"delta_scan('az://b/t{SIGNATURE}')"):
        assert_read(con, source)


def test_what_cannot_be_read_is_refused(con, store):
    store.pipe({"b/mixed/a.parquet": b"", "b/mixed/a.csv": b""})
    refusals(con, "s3://b/mixed", "several formats")
    for source in ("s3://b/nothing", "https://b/download", "s3://b/rows.dta"):
        refusals(con, source, "names no Parquet")
    refusals(con, "r2://b/rows.parquet", "INSTALL httpfs")
    refusals(con, "range(1); CREATE TABLE made AS FROM range(1)", "single SELECT")
    with pytest.raises(LogitError, match="null_values applies"):
        logit_sql.fit("s3://b/rows.parquet", FORMULA, con=con, null_values=["?"])
    for source in ("s3://b/rows.parquet", "delta_scan('t')"):
        with pytest.raises(LogitError, match=r"con=duckdb\.connect"):
            logit_sql.fit(source, FORMULA)


def test_a_local_folder_may_be_named_like_a_call(con, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ROWS.write_parquet("sales (2024)/0.parquet", mkdir=True)
    for given in (None, con):
        assert_same_fit(logit_sql.fit("sales (2024)", FORMULA, con=given), EXPECTED)


def test_credentials_stay_out_of_errors_and_models(con, store, tmp_path):
    store.pipe({f"b/rows.parquet{SIGNATURE}": as_bytes(ROWS), f"b/bad.parquet{SIGNATURE}": b"damaged" * 9})
    assert_read(con, url := f"https://b/rows.parquet{SIGNATURE}")
    fit = logit_sql.fit(url, FORMULA, con=con, pushdown=True)
    fit.report(tmp_path / "report.html")
    shown = [fit.to_json(), *fit.statements, str(con.table("model").fetchall()), (tmp_path / "report.html").read_text()]
    shown.append(refusals(con, url, "Did you mean", "y ~ kinds"))
    for source in (
        f"https://b/absent.parquet{SIGNATURE}",
        f"https://b/bad.parquet{SIGNATURE}",
        f"https://b/download{SIGNATURE}",
        "https://me:hunter2@b/absent.csv",
        f"read_parquet('https://b/absent{SIGNATURE}')",
        f"SELECT * FROM 'https://b/absent.parquet{SIGNATURE}'",
    ):
        shown.append(refusals(con, source, re.escape("***")))
    with pytest.raises(LogitError) as caught:
        logit_sql.fit(url, FORMULA)
    assert not [part for part in (*shown, str(caught.value)) if "hunter2" in part]


@pytest.mark.parametrize(
    "wrapped", [lambda rows: rows, lambda rows: rows.pl(lazy=True), lambda rows: rows.to_arrow_reader(1000)]
)
def test_credentials_stay_out_of_errors_late_in_a_scan(con, store, wrapped):
    store.pipe(f"b/late.csv{SIGNATURE}", as_bytes(pl.concat([ROWS] * 200), "csv") + b"1,oops,a\n")
    query = f"FROM read_csv('https://b/late.csv{SIGNATURE}')"
    for use in (lambda rows: logit_sql.fit(rows, FORMULA), lambda rows: EXPECTED.performance(data=rows)):
        with pytest.raises(LogitError, match="Conversion Error") as caught:
            use(wrapped(con.sql(query)))
        assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("HTTP 403 on '/a.csv?sv=1&sig=a%2Fb' (GET)", "HTTP 403 on '/a.csv?***' (GET)"),
        ("ftp://me:p@ss@host/a@b", "ftp://***@host/a@b"),
        ("host=db password=abc AccountKey=a/b==;x=1", "host=db password=*** AccountKey=***;x=1"),
        ("abfss://container@account/part-?.csv. Did you mean 'x'? Say a=1.", None),
    ],
)
def test_what_is_hidden(given, shown):
    assert redacted(given) == (shown or given)


def test_the_command_line(store, tmp_path, capsys):
    duckdb.connect(database := str(tmp_path / "d.duckdb")).close()
    saved, scores = str(tmp_path / "model.json"), str(tmp_path / "scores.parquet")
    assert main(["fit", "s3://b/rows.parquet", FORMULA, "--database", database, "--save", saved]) == 0
    assert main(["predict", saved, "s3://b/rows.parquet", "--database", database, "--output", scores]) == 0
    assert_same(pl.read_parquet(scores), EXPECTED.predict(ROWS))
    assert main(["fit", f"s3://b/rows.parquet{SIGNATURE}", FORMULA]) == 1
    assert main(["sql", f"FROM logit('https://b/absent.parquet{SIGNATURE}', 'y ~ x')"]) == 1
    errors = capsys.readouterr().err
    assert "--database" in errors and "absent.parquet" in errors and "hunter2" not in errors


def test_jobs(store, delta, tmp_path, capsys):
    def run(source, destination="database"):
        job = (
            f'{destination} = "d.duckdb"\n[[fit]]\nname = "m"\nsource = "{source}"\nformula = "{FORMULA}"\nscore = {{}}'
        )
        (tmp_path / "job.toml").write_text(job)
        return main(["run", str(tmp_path / "job.toml")])

    store.pipe(f"b/rows.parquet{SIGNATURE}", as_bytes(ROWS))
    assert run(f"https://b/rows.parquet{SIGNATURE}") == 0
    assert run(f"https://b/absent.parquet{SIGNATURE}") == 1
    assert run(f"https://b/rows.parquet{SIGNATURE}", "output") == 2
    with duckdb.connect(tmp_path / "d.duckdb") as con:
        stand_in(con, "delta_scan", delta, DeltaTable(delta).file_uris())
    assert run("lake/orders") == 0
    with duckdb.connect(tmp_path / "d.duckdb") as con:
        assert_same(con.table("m_coefficients").pl()[:, 3:], pl.concat([pl.DataFrame(EXPECTED.coefficients)] * 2))
        tables = [con.table(name).fetchall() for (name,) in con.execute("SHOW TABLES").fetchall()]
    assert "hunter2" not in str(tables) + capsys.readouterr().err
