import json
import signal
import subprocess

import polars as pl
import pytest
from helpers import assert_same, command
from job_places import FIT, ROWS, only, paused, whole
from job_places import warehouse as warehouse

import logit_sql
from logit_sql.interfaces.cli import main


def test_runs_are_appended_and_a_retry_adds_nothing(warehouse):
    odd = "scheduled__2026-01-01T00:00+00:00/../'x"
    assert [warehouse.run(run_id) for run_id in ("first", odd, "first", odd)] == [0] * 4
    assert warehouse.runs() == whole("first", odd)
    fit = logit_sql.fit(ROWS, "y ~ x + kind")
    assert_same(warehouse.read("coefficients").filter(run_id="first")[:, 3:], fit.coefficients)
    assert_same(warehouse.read("scores").filter(run_id=odd)[:, 3:-1], fit.predict(ROWS))
    assert_same(logit_sql.from_json(warehouse.read("model")["model"][-1]).coefficients, fit.coefficients)


@pytest.mark.parametrize(
    ("gate", "spoil"),
    [
        ("no_separation = true", lambda rows: rows.with_columns(y=pl.col("y") * (pl.col("count") > 0))),
        ("min_n = 500", lambda rows: rows.head(400)),
        ("min_auc = 0.65", lambda rows: rows.with_columns(pl.col("y").shuffle(0))),
        ("max_coefficient_shift = 0.3", lambda rows: rows.with_columns(pl.col("x") / 2)),
    ],
)
def test_a_gate_keeps_a_bad_model_from_becoming_current(warehouse, capsys, gate, spoil):
    warehouse.write(f"gates = {{ {gate} }}")
    assert warehouse.run("good") == 0
    warehouse.load(spoil(ROWS))
    assert [warehouse.run(run_id) for run_id in ("bad", "bad", "still bad")] == [3, 3, 3]
    assert gate.split()[0] in warehouse.read("runs")["failures"][1] and "Gate failed" in capsys.readouterr().err
    assert warehouse.read("runs")["accepted"].to_list() == [True, False, False]
    assert warehouse.run("worse") == 3 and "complete" not in capsys.readouterr().err
    assert {warehouse.current(), *warehouse.read("scores")["model_run_id"]} == {"good"}


@pytest.mark.parametrize("table", ["coefficients", "model", "scores", "runs"])
def test_a_killed_run_leaves_nothing(warehouse, table):
    for before, run_id in (((), "first"), (("first",), "second")):
        with paused(warehouse, table, "--run-id", run_id) as process:
            if warehouse.kind != "duckdb":
                assert warehouse.runs() == whole(*before)
            process.send_signal(signal.SIGKILL)
        assert warehouse.runs() == whole(*before)
        assert warehouse.run(run_id) == 0
    assert warehouse.runs() == whole("first", "second")


def test_runs_at_the_same_time(warehouse):
    with paused(warehouse, "statistics", "--run-id", "a") as first:
        others = [
            subprocess.Popen(command("run", warehouse.job, "--run-id", run_id), stderr=subprocess.PIPE)
            for run_id in "ab"
        ]
        for other in others if warehouse.kind != "duckdb" else ():
            assert b"Fitting" in other.stderr.readline()
        first.communicate("go\n")
    assert [other.communicate() and other.returncode for other in others] == [0, 0] and first.returncode == 0
    assert warehouse.runs() == whole("a", "b")


@only("postgres")
def test_a_lost_connection_leaves_nothing(warehouse):
    with paused(warehouse, "model", "--run-id", "a") as process:
        warehouse.postgres.execute(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = 'logit_sql'"
        )
        process.communicate("go\n")
    assert process.returncode == 4 and warehouse.runs() == whole()


def test_a_later_fit_that_fails_undoes_the_earlier_ones(warehouse):
    source = "customers" + ".parquet" * (warehouse.kind == "files")
    warehouse.write(FIT.format(source=source).replace("churn", "other").replace("{}", '{ keep = ["absent"] }'))
    assert warehouse.run("a") == 1 and warehouse.runs() == whole()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('output = "o"\n' + FIT + 'wieghts = "w"', "Did you mean 'weights'"),
        ('output = "o"\ntimeout = 1\n' + FIT, "'timeout'"),
        ('output = "o"\n' + FIT + "gates = {{ min_acu = 0.7 }}", "Did you mean 'min_auc'"),
        ('output = "o"\n' + FIT + 'model = "probit"\nfirth = true', "firth does not apply"),
        ('output = "o"\n' + FIT.replace("x + kind", "x +"), "formula ends"),
        ('output = "o"\n' + FIT.replace("churn", "a; DROP"), "lower-case letters"),
        ('output = "o"\n' + FIT + FIT, "same name"),
        ('output = "o"\n' + FIT.replace("score = {{}}", "gates = {{ max_unscored = 0.1 }}"), "Add score"),
        (FIT, "exactly one of"),
        ("output = ", "job file"),
    ],
    ids=range(10),
)
@pytest.mark.parametrize("flags", [[], ["--check"]])
def test_a_bad_job_file_is_refused_before_any_work(tmp_path, capsys, text, words, flags):
    (tmp_path / "job.toml").write_text(text.format(source="absent.csv"))
    assert main(["run", str(tmp_path / "job.toml"), *flags]) == 2
    assert words in capsys.readouterr().err and len(list(tmp_path.iterdir())) == 1


def test_exit_codes_and_json_logs(warehouse, capsys):
    assert main(["run", str(warehouse.job), "--check"]) == 0 and warehouse.runs() == whole()
    warehouse.load(ROWS.drop("kind"))
    assert warehouse.run("a") == 1
    warehouse.job.write_text(warehouse.job.read_text().replace("customers", "absent"))
    capsys.readouterr()
    assert main(["run", str(warehouse.job), "--log-format", "json"]) == 1
    found = capsys.readouterr()
    assert found.out == "" and [json.loads(line)["level"] for line in found.err.splitlines()] == ["info", "error"]


@only("postgres")
def test_a_password_reaches_no_log_or_model(warehouse, postgres_url, monkeypatch, capsys):
    warehouse.postgres.execute("CREATE ROLE reporter SUPERUSER LOGIN PASSWORD 'hunter2secret'")
    attempts = {"hunter2secret": 0, "hunter2wrong": 1, "x@hunter2": 2, "hunter2/x": 2, "hunter2%zz": 2}
    for password, status in attempts.items():
        monkeypatch.setenv("WAREHOUSE", postgres_url.replace("owner", f"reporter:{password}"))
        assert warehouse.run("a") == status
    for key in ("database", "database_env", "password"):
        warehouse.job.write_text(f'{key} = "postgresql://reporter:hunter2@/db"\n' + FIT.format(source="t"))
        assert warehouse.run("a") == 2
    assert "hunter2" not in capsys.readouterr().err + warehouse.read("model")["model"][0]


def test_a_run_that_waited_in_vain_is_worth_a_retry(warehouse):
    warehouse.job.write_text("lock_timeout = 0.3\n" + warehouse.job.read_text())
    with paused(warehouse, "statistics", "--run-id", "a") as process:
        assert warehouse.run("b") == 4
        process.communicate("go\n")
    assert warehouse.run("b") == 0 and warehouse.runs() == whole("a", "b")
