"""A small frame's columns, read without a query, are those that the query gives."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import logit_sql
from logit_sql.design.factors import Key
from logit_sql.design.table import Grouping
from logit_sql.engines.polars_table import PolarsTable
from logit_sql.expr.nodes import ONE, code, column, number

COLUMNS = [
    pl.Series([3, 1, 3, 2**53 + 1]),
    pl.Series([3, None, 3, 1], dtype=pl.UInt8),
    pl.Series([0.0, -0.0, 0.1, 0.1], dtype=pl.Float32),
    pl.Series([-0.0, 0.0, 1.0, np.inf]),
    pl.Series([np.nan, 1.0, None, 1.0]),
    pl.Series([True, False, True, True]),
    pl.Series([1, 2, 2, 1]).cast(pl.Decimal(10, 0)),
    pl.Series(["b", "a", "b", ""]),
    pl.Series(["b", " a", None, "a"]),
    pl.Series(["yes", "no", "no", "yes"]),
    pl.Series(["b", "a", "b", "b"], dtype=pl.Categorical),
    pl.Series(["b", "a", "b", "b"], dtype=pl.Enum(["c", "b", "a"])),
]


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("values", COLUMNS, ids=lambda values: str(values.dtype))
def test_counts_and_codes_equal_those_of_a_query(values, padded):
    table = PolarsTable.of(values.to_frame("x"))
    table = table if padded else table.trimmed()
    queried = replace(table, held=None)
    key = Key.of("x", column("x"), table.schema["x"].kind)
    counts, expected = (t.aggregate([Grouping([key.expr], [("sum", ONE)])])[0] for t in (table, queried))
    assert counts.schema == expected.schema
    assert dict(counts.rows()) == dict(expected.rows())
    levels = key.ordered(map(key.plain, expected["k0"].drop_nulls()))
    for exprs in (
        [code(key.expr, levels)],
        [code(key.expr, levels[1:] or levels)],
        [number("x")] * (key.kind != "text"),
    ):
        if exprs:
            (found,), (wanted,) = (t._coded(pl.LazyFrame.collect_batches, exprs) for t in (table, queried))
            assert found.equals(wanted)


def test_a_table_that_was_filtered_does_not_read_the_rows_first_held():
    table = PolarsTable.of(pl.DataFrame({"x": [1, 2, 3]})).subset("x > 1")
    assert table.head(["x"], 5)["x"].to_list() == [2, 3]


def test_changing_a_frame_in_place_does_not_change_its_table():
    frame = pl.DataFrame({"x": [1, 2, 3]})
    table = PolarsTable.of(frame)
    frame[0, "x"] = 9
    assert table.head(["x"], 5)["x"].to_list() == [1, 2, 3]


def test_a_small_fit_runs_no_query(monkeypatch):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"y": rng.integers(2, size=200), "x": rng.normal(size=200), "f": rng.choice([*"abc"], 200)})
    expected = logit_sql.fit(frame.lazy(), "y ~ x + f").coefficients
    monkeypatch.setattr(pl.LazyFrame, "collect", None)
    monkeypatch.setattr(pl, "collect_all", None)
    assert logit_sql.fit(frame, "y ~ x + f").coefficients.equals(expected)
