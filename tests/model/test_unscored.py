"""Rows that score null are counted, with their causes."""

import os
import subprocess
import warnings

import polars as pl
import pytest
from helpers import command, generated, row, run_command

import logit_sql
from logit_sql import LogitWarning

ROWS = generated(200)
NEW = ROWS.head(10).with_columns(
    x=pl.when(pl.int_range(10) >= 3).then("x"), kind=pl.when(pl.int_range(10) == 9).then(pl.lit("d")).otherwise("kind")
)
MESSAGE = r"4 of 10 rows could not be scored: 'x' is missing \(3\); 'kind' has a level that the fit did not see \(1\)"


@pytest.fixture(scope="module")
def fit():
    return logit_sql.fit(ROWS, "y ~ x + kind")


@pytest.mark.parametrize("kind", ["probability", "class"])
def test_eager_scoring_warns_by_column_and_cause(fit, tmp_path, kind):
    NEW.write_csv(tmp_path / "new.csv")
    for data in (NEW, NEW.to_arrow(), NEW.to_pandas(), tmp_path / "new.csv"):
        with pytest.warns(LogitWarning, match=MESSAGE):
            fit.predict(data, kind=kind)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        fit.predict(ROWS, kind=kind), fit.predict(NEW.lazy(), kind=kind)


def test_reasons_in_a_grouped_model():
    rows = ROWS.filter((pl.col("region") != "east") | (pl.col("kind") != "c"))
    rows = rows.with_columns(y=pl.col("y") * (pl.col("region") != "north"))
    new = pl.DataFrame({"region": ["west", "south", "east", "north"], "kind": "c"})
    scored = logit_sql.fit(rows, "y ~ kind", group_by=["region"]).predict(new, reason=True, name="p")
    assert scored["p_reason"].to_list() == [
        None,
        "'region' has a group that the fit did not see",
        "'kind' has a level that the row's group lacks",
        "its group has no fit",
    ]


def test_the_command_warns_and_refuses_when_nothing_scores(fit, tmp_path):
    fit.save(tmp_path / "m.json")
    NEW.write_csv(tmp_path / "some.csv")
    NEW.with_columns(kind=pl.lit("Z")).write_csv(tmp_path / "none.csv")
    done = run_command("predict", "m.json", "some.csv", "--reason", cwd=tmp_path)
    assert done.returncode == 0 and "4 of 10 rows" in done.stderr and done.stdout.count("'x' is missing") == 3
    done = run_command("predict", "m.json", "none.csv", "--output", "out.csv", cwd=tmp_path)
    assert done.returncode == 1 and "'kind' has a level" in done.stderr and not (tmp_path / "out.csv").exists()


def test_redirected_output_is_utf8(fit, tmp_path):
    fit.save(tmp_path / "m.json")
    ROWS.with_columns(town=pl.lit("Łódź")).write_csv(tmp_path / "d.csv")
    settings = {"cwd": tmp_path, "capture_output": True, "env": os.environ | {"PYTHONIOENCODING": "cp1252"}}
    assert "Łódź".encode() in subprocess.run(command("predict", "m.json", "d.csv"), **settings).stdout


@pytest.mark.parametrize("size", range(1, 25))
@pytest.mark.parametrize(("events", "threshold"), [(1, 0.25), (2, None)])
def test_a_tie_is_broken_the_same_way_everywhere(size, events, threshold):
    tied = [1] * events * size + [0] * (4 - events) * size
    rows = pl.DataFrame({"g": ["a"] * len(tied) + ["b"] * 10, "y": tied + [1] * 7 + [0] * 3})
    fit = logit_sql.fit(rows, "y ~ g")
    counted = row(fit.classification(threshold))
    assert (fit.predict(rows, kind="class", threshold=threshold)["predicted"] == "1").sum() == 10
    assert counted["true_positives"] + counted["false_positives"] == 10
    assert threshold or counted["accuracy"] == row(fit.statistics)["accuracy"]
