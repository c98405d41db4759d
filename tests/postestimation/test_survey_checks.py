"""Checks, text and SQL functions under a survey design."""

import duckdb
import numpy as np
import polars as pl
import pytest
from helpers import assert_same, call, column, generated, put_duckdb, row
from scipy import stats

import logit_sql
from logit_sql import LogitError

DESIGN = {"sampling_weights": "survey", "cluster": "unit", "strata": "stratum"}


@pytest.fixture(scope="module")
def data():
    """Twenty strata, each with the units 0 and 1."""
    return generated().with_columns(stratum=pl.col("household") % 20, unit=pl.col("household") // 50)


def test_performance_follows_the_design_on_own_and_given_rows(data):
    fit = logit_sql.fit(data, "y ~ x + z", **DESIGN)
    found = row(fit.performance())
    assert found["auc"] - found["auc_low"] == pytest.approx(stats.t.ppf(0.975, 20) * found["auc_std_error"])
    assert_same(fit.performance(data=data), fit.performance())
    # At its own rows the calibration slope is that of a survey fit to the linear predictor.
    slopes = column(fit.coefficients, "estimate")
    scored = data.with_columns(eta=slopes[0] + slopes[1] * pl.col("x") + slopes[2] * pl.col("z"))
    slope = row(logit_sql.fit(scored, "y ~ eta", subset="flag", **DESIGN).coefficients, term="eta")
    assert row(fit.performance(by="flag"), flag=True)["calibration_slope_low"] == pytest.approx(slope["conf_low"])


def test_segments_of_few_units_get_no_errors(data):
    fit = logit_sql.fit(data, "y ~ x + z", **DESIGN)
    found = fit.performance(data=data.with_columns(few=pl.col("stratum") < 2), by="few")
    few, rest = row(found, few=True), row(found, few=False)
    assert few["auc"] > 0 and few["auc_std_error"] is None and few["calibration_slope_low"] is None
    assert rest["auc_std_error"] > 0


def test_rows_without_a_whole_design_get_no_errors(data):
    fit = logit_sql.fit(data, "y ~ x + z", **DESIGN)
    for other in (data.drop("stratum"), data.filter(unit=0)):
        with pytest.warns(UserWarning, match="standard errors are null"):
            found = row(fit.performance(data=other))
        assert found["auc"] > 0.5 and found["auc_std_error"] is None
    assert_same(fit.calibration(data=data.drop("stratum", "unit")), fit.calibration())


def test_folds_are_made_of_nested_units(data):
    folds = row(logit_sql.fit(data, "y ~ x", **DESIGN).cross_validation(5))
    assert np.isfinite(folds["test_log_loss"])


def test_what_takes_rows_as_independent_is_refused(data):
    fit = logit_sql.fit(data, "y ~ x", strata="stratum")
    plain = logit_sql.fit(data, "y ~ x + z")
    for check in (
        fit.hosmer_lemeshow,
        lambda: fit.term_tests("likelihood_ratio"),
        lambda: logit_sql.compare(fit, plain),
    ):
        with pytest.raises(LogitError, match="strata"):
            check()


def test_a_subset_in_sql_is_a_domain(data):
    data = data.select("y", "x", "flag", *DESIGN.values())
    with duckdb.connect() as con:
        logit_sql.register(con)
        put_duckdb(con, "t", data)
        for formula in ("y ~ x", "y ~ . - flag"):
            found = con.sql("FROM " + call("logit", "t", formula, subset="nullif(flag, false)", **DESIGN)).pl()
            assert_same(found, logit_sql.fit(data, formula, subset="flag", **DESIGN).coefficients)
        with pytest.raises(duckdb.Error, match="no rows to fit"):
            con.sql("FROM " + call("logit", "t", "y ~ x", subset="x > 99", **DESIGN)).pl()
