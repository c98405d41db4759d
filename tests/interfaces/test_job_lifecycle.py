"""Which model is current, and which one scores: after a failed gate, a backfill, a promotion or a kill."""

import signal
from datetime import date

import polars as pl
import pytest
from helpers import assert_same, row
from job_places import FIT, ROWS, TABLES, only, paused
from job_places import warehouse as warehouse

import logit_sql
from logit_sql.interfaces.cli import main

from .test_job_tables import restore

FEWER = ROWS.head(400)
GATE = "gates = { min_n = 500 }"


def assert_scored_by(warehouse, run_id, model_run_id, fitted, scored):
    scores = warehouse.read("scores").filter(run_id=run_id)
    assert set(scores["model_run_id"]) == {model_run_id} == {row(warehouse.read("runs"), run_id=run_id)["model_run_id"]}
    expected = logit_sql.fit(fitted, "y ~ x + kind").predict(scored)
    assert_same(*(rows.select(pl.col("probability").sort()) for rows in (scores, expected)))


def trail(warehouse):
    return warehouse.read("promotions").sort("run_time")["run_id", "previous_run_id", "cause"].rows()


def everything(warehouse):
    tables = {table: warehouse.read(table) for table in (*TABLES, "candidates")}
    return {table: None if rows is None else (rows.columns, rows.height) for table, rows in tables.items()}


def test_a_score_only_run_fits_nothing(warehouse, capsys):
    warehouse.score(FEWER)
    assert warehouse.run("early", "--score-only") == 1 and "no current model" in capsys.readouterr().err
    assert warehouse.run("fit") == 0
    warehouse.load(pl.DataFrame({"other": [1]}))
    assert [warehouse.run("night", "--score-only") for _ in range(2)] == [0, 0]
    assert_scored_by(warehouse, "night", "fit", ROWS, FEWER)
    assert [table for table, runs in warehouse.runs().items() if "night" in runs] == ["scores", "runs", "gates"]
    assert warehouse.read("runs")["score_only", "became_current"].rows() == [(False, True), (True, False)]
    warehouse.score(FEWER.with_columns(x=pl.lit(None, pl.Float64)))
    assert warehouse.run("broken", "--score-only") == 3 and "broken" not in warehouse.runs()["scores"]


@only("files")
def test_a_score_only_run_skips_fits_that_score_nothing(warehouse):
    other = FIT.format(source="customers.parquet").replace("churn", "other").replace("score = {}\n", "")
    warehouse.write(other)
    assert [warehouse.run("a"), warehouse.run("b", "--score-only")] == [0, 0]
    assert warehouse.read("runs", "other")["run_id"].to_list() == ["a"]
    warehouse.job.write_text('output = "out"\n' + other)
    assert warehouse.run("c", "--score-only") == 2


def test_a_run_id_is_not_taken_for_another_kind_of_run(warehouse, capsys):
    assert [warehouse.run("a", "--as-of", "2020-01-31") for _ in range(2)] == [0, 0]
    for flags in ([], ["--as-of", "2020-02-01"], ["--as-of", "2020-01-31", "--score-only"]):
        assert warehouse.run("a", *flags) == 1 and "recorded with --as-of 2020-01-31" in capsys.readouterr().err


def test_after_a_failed_gate_the_current_model_scores(warehouse):
    warehouse.write(GATE)
    warehouse.load(FEWER)
    assert warehouse.run("too early") == 3 and warehouse.current() is None and warehouse.read("scores") is None
    warehouse.load(ROWS)
    assert warehouse.run("good") == 0
    warehouse.load(FEWER)
    assert [warehouse.run("bad"), warehouse.run("bad")] == [3, 3] and warehouse.current() == "good"
    assert_scored_by(warehouse, "bad", "good", ROWS, FEWER)
    assert warehouse.read("candidates")["run_id"].to_list() == ["too early", "bad"]
    verdicts = warehouse.read("gates").filter(run_id="bad")["model_run_id", "gate", "passed"].rows()
    assert verdicts == [("bad", "fitted", True), ("bad", "min_n", False), ("good", "max_unscored", True)]


def test_a_current_model_that_cannot_score_still_lets_the_run_be_recorded(warehouse):
    assert warehouse.run("old formula") == 0
    warehouse.load(FEWER.drop("kind"))
    warehouse.write(GATE, formula="y ~ x")
    assert warehouse.run("new formula") == 3 and list(warehouse.runs()["scores"]) == ["old formula"]
    run = row(warehouse.read("runs"), run_id="new formula")
    assert "of the current model" in run["failures"] and "'kind'" in run["failures"] and run["model_run_id"] is None


def test_a_backfill_scores_with_its_own_model_and_does_not_take_over(warehouse):
    assert warehouse.run("march", "--as-of", "2020-03-01") == 0
    warehouse.load(FEWER)
    assert warehouse.run("february", "--as-of", "2020-02-01") == 0 and warehouse.current() == "march"
    assert_scored_by(warehouse, "february", "february", FEWER, FEWER)
    run = row(warehouse.read("runs"), run_id="february")
    assert (run["accepted"], run["became_current"], run["as_of"]) == (True, False, date(2020, 2, 1))
    assert warehouse.run("march again", "--as-of", "2020-03-01") == 0 and warehouse.current() == "march again"
    assert warehouse.run("today") == 0
    assert warehouse.run("april", "--as-of", "2020-04-01") == 0 and warehouse.current() == "today"
    assert warehouse.promote("february") == 0
    assert warehouse.run("later", "--as-of", "2020-02-02") == 0 and warehouse.current() == "later"


def test_any_recorded_model_can_be_promoted(warehouse):
    odd = "2026-01-01T00:00+00:00/../'x"
    warehouse.write(GATE)
    assert warehouse.run(odd) == 0
    warehouse.load(FEWER)
    assert warehouse.run("rejected") == 3
    for number, (run_id, fitted) in enumerate([("rejected", FEWER), (odd, ROWS), ("rejected", FEWER)]):
        assert [warehouse.promote(run_id), warehouse.promote(run_id)] == [0, 0] and warehouse.current() == run_id
        assert warehouse.run(str(number), "--score-only") == 0
        assert_scored_by(warehouse, str(number), run_id, fitted, FEWER)
    assert [warehouse.run(odd), warehouse.run("rejected")] == [0, 3] and warehouse.current() == "rejected"
    forward, back = ("rejected", odd, "promote"), (odd, "rejected", "promote")
    assert trail(warehouse) == [(odd, None, "run"), forward, back, forward]


def test_what_cannot_be_promoted(warehouse, capsys):
    assert warehouse.promote("a") == 1 and "has no run 'a'" in capsys.readouterr().err
    assert [warehouse.run("a"), warehouse.run("night", "--score-only")] == [0, 0]
    warehouse.write("max_iter = 1")
    assert warehouse.run("unfinished") == 3
    before = everything(warehouse)
    for run_id, words in (("night", "only scored"), ("unfinished", "scores no row"), ("", "has no run")):
        assert warehouse.promote(run_id) == 1 and words in capsys.readouterr().err
    assert warehouse.promote("a", name="chrun") == 2 and "It has 'churn'" in capsys.readouterr().err
    assert everything(warehouse) == before


@only("duckdb")
def test_only_a_fit_makes_a_database(warehouse):
    warehouse.job.write_text('database = "new.duckdb"\n' + FIT.format(source="customers.csv"))
    assert [warehouse.promote("a"), warehouse.run("a", "--score-only")] == [1, 1]
    assert not (warehouse.folder / "new.duckdb").exists()


def test_a_model_of_format_1_scores_and_is_rolled_back_to(warehouse):
    restore(warehouse, 1)
    assert warehouse.run("night", "--score-only") == 0
    assert_scored_by(warehouse, "night", "old", ROWS, ROWS)
    assert warehouse.run("backfill", "--as-of", "2001-01-01") == 0 and warehouse.current() == "old"
    assert [warehouse.run("new"), warehouse.promote("old")] == [0, 0] and warehouse.current() == "old"
    assert trail(warehouse) == [("new", "old", "run"), ("old", "new", "promote")]


@pytest.mark.parametrize(
    ("command", "words", "table", "status", "current"),
    [
        ("promote", ["churn", "first"], "model", 0, "first"),
        ("run", ["--run-id", "night", "--score-only"], "runs", 0, "second"),
        ("run", ["--run-id", "rejected", "--as-of", "2020-01-01"], "scores", 3, "second"),
    ],
    ids=["promote", "score only", "failed gate"],
)
def test_a_kill_leaves_nothing(warehouse, command, words, table, status, current):
    warehouse.write(GATE)
    assert [warehouse.run("first"), warehouse.run("second")] == [0, 0]
    warehouse.load(FEWER)
    before = everything(warehouse)
    with paused(warehouse, table, *words, command=command) as process:
        process.send_signal(signal.SIGKILL)
    assert everything(warehouse) == before and warehouse.current() == "second"
    assert main([command, str(warehouse.job), *words]) == status
    assert everything(warehouse) != before and warehouse.current() == current
