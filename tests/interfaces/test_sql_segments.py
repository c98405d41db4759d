"""The validation checks read columns that the model does not, and `by` adds columns to the result."""

from datetime import date, timedelta

import polars as pl
import pytest
from helpers import assert_same

import logit_sql
from logit_sql.interfaces.cli import main

BY = ["month(day)", "flag", "cut(z, [3])"]


@pytest.fixture
def rows(data, con, tmp_path, monkeypatch):
    rows = data.with_columns(day=pl.Series([date(2024, 1, 1) + timedelta(i % 60) for i in range(len(data))]))
    monkeypatch.chdir(tmp_path)
    rows.write_csv("rows.csv")
    rows.write_parquet("rows.parquet")
    con.execute("CREATE TABLE t AS FROM 'rows.parquet'")
    con.execute("CREATE TABLE model AS FROM logit_fit('t', 'y ~ x')")
    return rows


@pytest.mark.parametrize("source", ["t", "rows.csv", "rows.parquet"])
def test_by_with_a_formula_or_a_stored_model(con, rows, source):
    expected = logit_sql.fit(rows, "y ~ x").frame("performance", by=BY)
    found = con.sql(f"FROM logit_performance('{source}', 'y ~ x', by := {BY})").pl()
    assert_same(found, expected, 1e-7)
    assert found.schema == expected.schema
    stored = con.sql(f"FROM logit_performance('{source}', stored := 'model', by := {BY})").pl()
    assert_same(stored.drop("flag"), expected.drop("flag"), 1e-7)


def test_comparing_stored_models(con, rows):
    a, b = (logit_sql.fit(rows, formula) for formula in ("y ~ x", "y ~ z + kind"))
    con.execute("SET VARIABLE rival = (SELECT model FROM logit_fit('t', 'y ~ z + kind'))")
    found = con.sql("FROM logit_compare_auc('t', stored := 'model', other := getvariable('rival'))").pl()
    assert_same(found, logit_sql.compare_auc(a, b), 1e-7)


@pytest.mark.parametrize(
    ("flags", "start"),
    [
        (["performance", "--by", "month(day),flag", "--data", "rows.parquet"], "month(day),flag,n,"),
        (["compare_auc", "--other", "y ~ z"], "auc,other_auc,"),
        (["decision_curve", "--thresholds", "0.1,0.2"], "threshold,net_benefit,"),
        (["cross_validation", "--time", "day"], "folds,"),
    ],
)
def test_the_command_line(rows, capsys, flags, start):
    assert main(["fit", "rows.csv", "y ~ x", "--format", "csv", "--table", *flags]) == 0
    assert capsys.readouterr().out.startswith(start)


@pytest.mark.parametrize(
    "call",
    [
        "logit_statistics('padded', 'y ~ x', group_by := ['ward'])",
        "logit_performance('padded', 'y ~ x', by := ['WARD'])",
        "logit_performance('padded', stored := 'model', by := ['ward'])",
    ],
)
def test_keys_of_a_padded_enum_are_spelled_as_it_declares(con, rows, call):
    ward = "if(flag, ' east', 'west ')::ENUM(' east', 'west ', 'west  ')"
    con.execute(f"CREATE TABLE padded AS SELECT x, y, {ward} AS ward FROM t")
    assert con.sql(f"SELECT DISTINCT ward FROM {call} ORDER BY ward").fetchall() == [(" east",), ("west ",)]
