"""A row whose absorbed effects the data do not settle has no score."""

import duckdb
import polars as pl
import pytest
from helpers import generated

import logit_sql


@pytest.mark.parametrize("group_by", [None, "flag"])
def test_a_row_that_breaks_the_identity_of_age_year_and_cohort(group_by):
    data = generated(4000).with_columns(cohort=pl.col("household") % 7, year=pl.int_range(pl.len()) % 6)
    data = data.with_columns(age=pl.col("year") - pl.col("cohort") + 30)
    fit = logit_sql.fit(data, "y ~ x", absorb=["cohort", "year", "age"], group_by=group_by)
    stored = logit_sql.from_json(fit.to_json())
    assert stored.predict(data)["probability"].null_count() == 0
    new = pl.DataFrame({"x": 0.0, "flag": True, "cohort": 3, "year": 4, "age": [31, 30, 25]})
    scored = stored.predict(new, reason=True)
    assert scored["probability"].is_null().to_list() == scored["reason"].is_not_null().to_list() == [False, True, True]
    in_sql = duckdb.sql(f"SELECT {stored.to_sql()} FROM new").fetchall()
    assert [score for (score,) in in_sql] == pytest.approx(scored["probability"].to_list())
    assert fit.performance()["n"].to_numpy().sum() == len(data)
