"""What the gates measure, and that it is recorded."""

import json

import polars as pl
import pytest
from helpers import row
from job_places import ROWS, only
from job_places import warehouse as warehouse
from sklearn.metrics import roc_auc_score

import logit_sql
from logit_sql.interfaces.cli import main

from .test_job_tables import restore

COMPLETE = ROWS.drop_nulls()
MOVED = COMPLETE.with_columns(pl.col("x") + 2 * pl.col("x").std())


def verdicts(warehouse, run_id, gate):
    return warehouse.read("gates").filter(run_id=run_id, gate=gate)


def test_every_gate_records_its_value_and_limit(warehouse):
    limits = {"min_n": 100, "min_auc": 0.6, "max_coefficient_shift": 2, "max_unscored": 0.1}
    warehouse.write(f"gates = {{ no_separation = true, {', '.join(f'{k} = {v}' for k, v in limits.items())} }}")
    assert warehouse.run("a") == 0
    warehouse.load(ROWS.with_columns(pl.col("x") / 2))
    assert warehouse.run("b") == 0
    fit, found = logit_sql.fit(ROWS, "y ~ x + kind"), warehouse.read("gates").filter(run_id="b")
    auc = roc_auc_score(COMPLETE["y"], fit.predict(COMPLETE)["probability"])
    slope = abs(row(fit.frame("coefficients"), term="x")["estimate"])
    values = dict(zip(limits, (590, auc, slope, 10 / 600))) | {"fitted": 1, "no_separation": 0}
    assert dict(found["gate", "value"].rows()) == pytest.approx(values) and found["passed"].all()
    assert dict(found["gate", "threshold"].rows()) == limits | {"fitted": 1, "no_separation": 0}
    assert row(found, gate="max_coefficient_shift")["subject"] == "x"


def test_min_auc_judges_the_held_out_rows(warehouse, capsys):
    fitted, later = COMPLETE.head(400), COMPLETE.tail(190)
    warehouse.load(fitted)
    warehouse.write(f'holdout = "{warehouse.source("later")}"\ngates = {{ min_auc = 0.6 }}')
    assert warehouse.run("absent") == 1
    probability = logit_sql.fit(fitted, "y ~ x + kind").predict(later)["probability"]
    auc = roc_auc_score(later["y"], probability)
    nights = [(later, 0, auc), (later.with_columns(y=1 - pl.col("y")), 3, 1 - auc)]
    nights += [(later.clear(), 3, None), (later.filter(y=1), 3, None)]
    for run_id, (rows, status, value) in enumerate(nights):
        warehouse.load(rows, "later")
        assert warehouse.run(str(run_id)) == status
        assert row(verdicts(warehouse, str(run_id), "min_auc"))["value"] == pytest.approx(value)
    assert warehouse.current() == "0"


@only("files")
def test_held_out_rows_and_groups_that_are_left_out_are_reported(warehouse, capsys):
    warehouse.load(ROWS.filter(pl.col("region") != "east"), "later")
    warehouse.write('group_by = "region"\ngates = { min_auc = 0.5, holdout = "later.parquet" }', formula="y ~ x")
    assert main(["run", str(warehouse.job), "--run-id", "a", "--log-format", "json"]) == 0
    assert any("check left out" in json.loads(line)["message"] for line in capsys.readouterr().err.splitlines())
    verdict = row(verdicts(warehouse, "a", "min_auc"))
    assert "leaving out 1 group" in verdict["message"] and verdict["subject"].startswith("region=")


def test_a_fault_in_the_holdout_is_not_blamed_on_the_source(warehouse, capsys):
    warehouse.load(ROWS.drop("y"), "later")
    warehouse.write(f'holdout = "{warehouse.source("later")}"\ngates = {{ min_auc = 0.5 }}')
    assert warehouse.run("a") == 1
    assert "The holdout could not be used. There is no column 'y'" in capsys.readouterr().err


@only("files")
def test_min_auc_says_how_many_held_out_rows_it_could_not_judge(warehouse):
    warehouse.load(ROWS, "later")
    warehouse.write('gates = { min_auc = 0.5, holdout = "later.parquet" }')
    assert warehouse.run("a") == 0
    assert "without 10 rows that got no score" in row(verdicts(warehouse, "a", "min_auc"))["message"]


def test_max_psi_compares_the_rows_to_score_with_those_of_the_model_that_scores(warehouse):
    gate = "gates = { max_psi = 0.2 }"
    warehouse.score(MOVED, gate)
    assert warehouse.run("rejected") == 3 and warehouse.read("scores") is None
    warehouse.score(COMPLETE, gate)
    assert warehouse.run("steady") == 0
    warehouse.score(MOVED, gate)
    assert [warehouse.run("night", "--score-only"), warehouse.run("refit")] == [3, 3]
    expected = logit_sql.fit(ROWS, "y ~ x + kind").frame("stability", MOVED)["variable", "psi"].rows()
    found = verdicts(warehouse, "night", "max_psi")
    assert dict(found["subject", "value"].rows()) == pytest.approx(dict(expected))
    assert dict(found["subject", "passed"].rows()) == {"(score)": False, "x": False, "kind": True}
    published = set(warehouse.read("scores")["run_id", "accepted", "model_run_id"].rows())
    assert published == {("steady", True, "steady"), ("night", False, "steady"), ("refit", False, "steady")}
    warehouse.load(MOVED)
    assert warehouse.run("caught up") == 0


@only("files")
def test_a_model_of_format_1_cannot_pass_max_psi(warehouse):
    restore(warehouse, 1)
    warehouse.write("gates = { max_psi = 0.2 }")
    assert warehouse.run("a", "--score-only") == 3 and warehouse.runs()["scores"] == {"a": 600}
    assert "earlier release" in row(verdicts(warehouse, "a", "max_psi"))["message"]


@only("files")
@pytest.mark.parametrize(
    ("more", "words"),
    [('holdout = "a.csv"', "Add that gate"), ('holdout = "a"\ngates = { min_auc = 0.5, holdout = "b" }', "Keep one")],
)
def test_a_holdout_that_would_be_ignored_is_refused(warehouse, capsys, more, words):
    warehouse.write(more)
    assert warehouse.run("a", "--check") == 2 and words in capsys.readouterr().err


def test_the_models_run_cannot_be_overwritten_by_a_kept_column(warehouse, capsys):
    warehouse.score(COMPLETE.with_columns(Model_Run_Id=1))
    assert warehouse.run("a") == 1 and "has its own column 'model_run_id'" in capsys.readouterr().err
