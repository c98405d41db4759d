"""A warning's cause and remedy suit the bins, pooled levels and kept gaps that it is about."""

import polars as pl
import pytest
from helpers import generated

import logit_sql
from logit_sql import LogitError

ROW = pl.int_range(300)
ROWS = generated(300).with_columns(
    empty=pl.lit(None, pl.Float64),
    capped=pl.when(ROW < 20).then("x").otherwise(9),
    rare=pl.when(ROW == 0).then(pl.lit("d")).otherwise("kind"),
    row=ROW,
    leaky=pl.when((pl.col("y") == 0) | (ROW > 30)).then("x"),
    uneven=pl.when((pl.col("region") == "east") & (pl.col("kind") == "a") & (ROW > 40))
    .then(pl.lit("b"))
    .otherwise("kind"),
    local=pl.when(pl.col("region") != "east").then("x"),
)


@pytest.mark.parametrize(
    ("terms", "options", "expected"),
    [
        ("x + empty", {"missing": "keep"}, "empty is missing in every row"),
        ("x + qcut(capped, 4)", {}, "Choose cuts inside its range"),
        ("x + kind", {"min_level_rows": 500}, "Lower min_level_rows"),
        ("rare", {"min_level_rows": 10}, "Raise min_level_rows"),
        ("cut(row, [100, 298])", {}, "Use wider bins"),
        ("leaky", {"missing": "keep"}, "no row with a missing leaky has y = '0'"),
        ("uneven", {"min_level_rows": 15, "group_by": ["region"]}, "Too few rows have uneven = 'a'"),
    ],
)
def test_the_remedy_suits_the_cause(terms, options, expected):
    assert expected in " ".join(logit_sql.fit(ROWS, f"y ~ {terms}", **options).warnings["message"].to_pylist())


def test_a_group_without_values_has_no_tied_knots():
    found = logit_sql.fit(ROWS, "y ~ z + ns(local, 2)", missing="keep", group_by=["region"]).warnings
    assert "tied_knots" not in found["code"].to_pylist()
    assert "is missing in every row" in " ".join(found["message"].to_pylist())


@pytest.mark.parametrize(
    ("condition", "expected"), [(f"row = {2**60 + 1}", "as text"), ("x between 0 and 1", "x >= 40 and x <= 60")]
)
def test_a_refused_condition_says_what_to_write(condition, expected):
    with pytest.raises(LogitError, match=expected):
        logit_sql.fit(ROWS, f"y ~ I({condition})")
