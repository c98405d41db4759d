import io
import json
import os
import pty
import select
import signal
import subprocess
import sys

import duckdb
import polars as pl
import pytest
from helpers import STUDENTS, assert_same, command, generated, put_duckdb

import logit_sql
from logit_sql.interfaces.cli import main

FORMULA = "result ~ hours + attendance + gender"
FIT = ["fit", STUDENTS, FORMULA, "--event", "Passed", "--reference", "gender=Male"]


@pytest.fixture
def run(capsys):
    def run(*args, status=0):
        assert main(list(map(str, args))) == status
        return capsys.readouterr()

    return run


@pytest.fixture(scope="module")
def fit():
    return logit_sql.fit(STUDENTS, FORMULA, event="Passed", reference={"gender": "Male"})


def test_formats(run, fit):
    assert run(*FIT).out == f"{fit}\n\n{fit.interpret()}\n"
    assert fit.summary("coefficients") in run(*FIT, "--scale", "coefficients").out
    assert (
        pl.read_csv(io.StringIO(run(*FIT, "--format", "csv").out))["estimate"].to_list()
        == fit.coefficients["estimate"].to_pylist()
    )
    assert json.loads(run(*FIT, "--format", "json").out)["statistics"] == fit.statistics.to_pylist()


def test_checks_and_their_arguments(run, fit):
    found = run(
        *FIT, "--table", "adjusted_probabilities", "--at", "hours=5,10", "--at", "gender=Female", "--format", "json"
    )
    assert json.loads(found.out) == fit.adjusted_probabilities({"hours": [5, 10], "gender": "Female"}).to_pylist()
    assert "7.0" in run(*FIT, "--table", "odds_ratios", "--per", "hours=10").out
    assert "needs --table" in run(*FIT, "--threshold", 0.3, status=1).err


def test_options_are_matched_to_levels_by_spelling(run, tmp_path, data):
    with duckdb.connect(tmp_path / "a.duckdb") as con:
        put_duckdb(con, "t", data)
    flags = [
        "--model",
        "ordinal",
        "--levels",
        "15,10",
        "--levels",
        "5,0",
        "--reference",
        "count=2",
        "--group-by",
        "flag,region",
    ]
    found = run(
        "fit", "t", "grade ~ C(count)", "--database", tmp_path / "a.duckdb", "--pushdown", "--format", "json", *flags
    )
    expected = logit_sql.fit(
        data,
        "grade ~ C(count)",
        model="ordinal",
        levels=[15, 10, 5, 0],
        reference={"count": 2},
        group_by=["flag", "region"],
    )
    assert_same(
        pl.DataFrame(json.loads(found.out)["coefficients"], expected.frame("coefficients").schema),
        expected.coefficients,
    )


@pytest.mark.parametrize(
    ("name", "read"),
    [("a.csv", pl.read_csv), ("a.parquet", pl.read_parquet), ("a.arrow", pl.read_ipc), ("a.jsonl", pl.read_ndjson)],
)
def test_save_and_predict(run, fit, tmp_path, name, read):
    run(*FIT, "--save", tmp_path / "m.json")
    run("predict", tmp_path / "m.json", STUDENTS, "--output", tmp_path / name, "--interval")
    assert_same(read(tmp_path / name), fit.predict(STUDENTS, interval=True).collect())
    assert run("predict", tmp_path / "m.json", STUDENTS).out.count("\n") == 401


@pytest.fixture
def school(tmp_path, fit):
    with duckdb.connect(tmp_path / "school.duckdb") as con:
        con.execute(f"CREATE TABLE students AS SELECT *, [INTERVAL 3 DAY]::INTERVAL[1] AS away FROM '{STUDENTS}'")
        con.execute("CREATE TABLE current AS SELECT ? AS model", [fit.to_json()])
    fit.save(tmp_path / "m.json")
    return ["--database", tmp_path / "school.duckdb"]


def test_predict_from_a_database(run, fit, tmp_path, school):
    expected = fit.predict(STUDENTS).collect()
    run("predict", "current", "students", *school, "--output", tmp_path / "a.parquet")
    assert_same(pl.read_parquet(tmp_path / "a.parquet").drop("away"), expected)
    printed = run("predict", tmp_path / "m.json", "FROM students WHERE student <= 9", *school).out
    assert_same(pl.read_csv(io.StringIO(printed)).drop("away"), expected.head(9))
    assert printed.count("3 days") == 9
    many = "SELECT 1 AS hours, 2 AS attendance, 'Male' AS gender FROM range(130000)"
    assert run("predict", "current", many, *school).out.count("\n") == 130_001
    assert "holds no model" in run("predict", "students", "students", *school, status=1).err
    assert "several models" in run("predict", "FROM current, range(2)", "students", *school, status=1).err


def test_predict_into_a_new_table_only(run, fit, tmp_path, school):
    run("predict", "current", "students", *school, "--into", '"my scores"')
    run("predict", "current", STUDENTS, *school, "--into", "main.from_file")
    assert "already exists" in run("predict", "current", "students", *school, "--into", "students", status=1).err
    assert "single SELECT" in run("predict", "current", "FROM students; DROP TABLE students", *school, status=1).err
    with duckdb.connect(school[1]) as con:
        for table in ('"my scores"', "from_file"):
            assert_same(con.sql(f"SELECT probability FROM {table}").pl(), fit.predict(STUDENTS).collect()[:, -1:])
        assert "probability" not in con.table("students").columns
    assert "no database" in run("predict", "a", "b", "--database", tmp_path / "no.duckdb", "--into", "c", status=1).err
    assert not (tmp_path / "no.duckdb").exists()
    assert "needs --database" in run("predict", tmp_path / "m.json", STUDENTS, "--into", "c", status=1).err
    source = tmp_path / "a.csv"
    assert "would replace" in run("predict", "current", f"FROM '{source}'", *school, "--output", source, status=1).err


def test_sql_from_standard_input(run, monkeypatch):
    def given(script, *args, status=0):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(script)))
        return run("sql", *args, "--format", "csv", status=status)

    assert given("\ufeffSELECT 'é' AS a;".encode()).out == given("SELECT 'é' AS a".encode(), "-").out == "a\né\n"
    assert "holds no SQL" in given(b"\n", status=1).err
    assert "UTF-8" in given(b"\xff", status=1).err
    ours, theirs = pty.openpty()
    with os.fdopen(theirs) as terminal, os.fdopen(ours, "wb", 0) as keyboard:
        monkeypatch.setattr(sys, "stdin", terminal)
        assert "Give the SQL" in run("sql", status=1).err
        keyboard.write(b"SELECT 42\n\x04")
        found = run("sql", "-")
    assert "42" in found.out and "Ctrl-D" in found.err


def test_plots_are_saved(run, tmp_path):
    run(*FIT, "--plot", "curve", tmp_path / "a.svg", "--variable", "attendance", "--plot", "roc", tmp_path / "a.pdf")
    assert ">attendance<" in (tmp_path / "a.svg").read_text("utf-8")
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")
    run(*FIT, "--plot", "odds_ratio_curve", tmp_path / "b.svg", "--against", "hours=12")
    assert "reference, 12" in (tmp_path / "b.svg").read_text("utf-8")
    assert "takes it" in run(*FIT, "--plot", "roc", tmp_path / "b.svg", "--variable", "hours", status=1).err
    assert "saved as" in run(*FIT, "--plot", "roc", tmp_path / "b.jpg", status=1).err


def test_an_input_is_never_overwritten_by_a_model(run, tmp_path, data):
    data.write_csv(path := tmp_path / "a.csv")
    assert "would replace" in run("fit", path, "y ~ x", "--save", path, status=1).err
    assert pl.read_csv(path).shape == data.shape


def test_a_refusal_is_one_message(run):
    found = run("fit", STUDENTS, "hours ~ attendance", status=1)
    assert (found.out, found.err.count("\n")) == ("", 1) and "'gender', 'result'" in found.err
    assert "Did you mean 'hours'" in run("sql", f"FROM logit('{STUDENTS}', 'result ~ huors')", status=1).err
    assert "could not be read" in run("sql", "missing.sql", status=1).err


def test_text_stays_text_in_a_terminal_and_a_spreadsheet(run, tmp_path, data):
    levels = pl.Series(["!first", "[red]", "\x1b[2Jgone", "=1+cmd|x"]).gather(data["count"])
    data.with_columns(kind=levels).write_csv(tmp_path / "a.csv")
    shown = run("fit", tmp_path / "a.csv", "y ~ kind", "--reference", "kind=!first").out
    assert "kind[[red]]" in shown and "\x1b" not in shown and "\\x1b[2Jgone" in shown
    assert ",'=1+cmd|x," in run("fit", tmp_path / "a.csv", "y ~ kind", "--format", "csv").out


def test_a_small_fit_loads_no_heavy_library():
    heavy = ["numba", "pandas", "scipy.stats", "matplotlib", "duckdb", "rich"]
    script = f"import sys; from logit_sql.interfaces.cli import main; main({FIT!r}); assert not sys.modules.keys() & {heavy!r}"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


def test_a_long_fit_shows_progress_and_stops_cleanly(tmp_path):
    generated(300_000).write_parquet(tmp_path / "a.parquet")
    ours, theirs = pty.openpty()
    arguments = [
        "fit",
        tmp_path / "a.parquet",
        "I(y) ~ x * z * kind * region * C(count)",
        "--firth",
        "--save",
        tmp_path / "m.json",
    ]
    with subprocess.Popen(
        command(*arguments), stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"}
    ) as process:
        seen = b""
        while b"Pass " not in seen and select.select([ours], [], [], 60)[0]:
            seen += os.read(ours, 65536)
        process.send_signal(signal.SIGINT)
        while b"Interrupted." not in seen and select.select([ours], [], [], 60)[0]:
            seen += os.read(ours, 65536)
        assert process.wait(60) == 130
    assert b"Pass " in seen and b"Traceback" not in seen and not (tmp_path / "m.json").exists()
