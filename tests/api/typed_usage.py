"""For a type checker, which must accept the right calls and flag the wrong: `mypy tests/api/typed_usage.py`.

Nothing runs these. A wrong call that is no longer flagged fails as an unused `type: ignore`.
"""

from pathlib import Path
from typing import assert_type

import duckdb
import numpy as np
import polars as pl
import psycopg
from numpy.typing import NDArray

import logit_sql
from logit_sql import Fit, convert
from logit_sql.interfaces.polars_namespace import LogitNamespace


def right_calls(frame: pl.DataFrame, duck: duckdb.DuckDBPyConnection, postgres: psycopg.Connection) -> None:
    fit = logit_sql.fit(frame, "y ~ x", model="probit", group_by=["g"], reference={"k": 2}, subset=pl.col("x") > 0)
    assert_type(fit, Fit)
    assert_type(logit_sql.fit("t", "y ~ x", con=postgres, vcov="HC1", null_values=["?", -999]), Fit)
    assert_type(fit.predict(frame, kind="class", threshold=0.3), pl.DataFrame)
    assert_type(fit.predict(frame.lazy()), pl.LazyFrame)
    assert_type(fit.predict(Path("new.csv"), decimal=","), pl.LazyFrame)
    assert_type(fit.predict(duck.table("t")), duckdb.DuckDBPyRelation)
    assert_type(fit.predict("t", con=duck), duckdb.DuckDBPyRelation)
    assert_type(fit.predict("t", con=postgres), str)
    assert_type(fit.residuals(frame), pl.DataFrame)
    assert_type(fit.publication_table("html"), str)
    assert_type(logit_sql.design_matrix(frame, "y ~ x", outcome=True), pl.LazyFrame)
    assert_type(logit_sql.design_matrix(duck.table("t"), "y ~ x"), duckdb.DuckDBPyRelation)
    assert_type(LogitNamespace(frame).fit("y ~ x", firth=True), Fit)
    assert_type(LogitNamespace(frame.lazy()).predict(fit), pl.LazyFrame)
    assert_type(convert.odds_to_probability(3), float)
    assert_type(convert.odds_ratio_to_risk_ratio(frame["x"], 0.1), NDArray[np.float64])
    fit.adjusted_probabilities(at={"x": [1, 2], "z": np.arange(3), "k": "a"}, data="t", con=duck)


def wrong_calls(fit: Fit, frame: pl.DataFrame) -> None:
    logit_sql.fit(frame, "y ~ x", model="logti")  # type: ignore[arg-type]
    logit_sql.fit(frame, "y ~ x", weight="n")  # type: ignore[call-arg]
    logit_sql.fit(frame, "y ~ x", conf_level="95%")  # type: ignore[arg-type]
    LogitNamespace(frame).fit("y ~ x", ci="exact")  # type: ignore[arg-type]
    fit.predict(frame, kind="response")  # type: ignore[call-overload]
    fit.predict(frame, intervals=True)  # type: ignore[call-overload]
    fit.to_sql("oracle")  # type: ignore[arg-type]
    fit.term_tests("score")  # type: ignore[arg-type]
    fit.calibration(bins=2.5)  # type: ignore[arg-type]
    fit.plot("pie")  # type: ignore[arg-type]
