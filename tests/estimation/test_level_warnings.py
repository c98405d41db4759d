"""What fits with absorbed or random levels say about their own weaknesses."""

import duckdb
import numpy as np
import polars as pl
import pytest
from helpers import codes, row

import logit_sql
from logit_sql import LogitError


def rows_in(level, varies=True):
    rng = np.random.default_rng(0)
    x = rng.normal(size=len(level)) * varies
    y = x + rng.normal(size=level.max() + 1)[level] + rng.logistic(size=len(level)) > 0
    return pl.DataFrame({"y": y, "x": x, "level": level, "side": rng.integers(0, 2, len(level)), "weight": 1.5})


def message(fit, code):
    return row(fit.frame("warnings"), code=code)["message"]


def test_one_huge_level_does_not_hide_the_bias_from_small_ones():
    level = np.r_[np.zeros(20_000, int), 1 + np.arange(400) // 2]
    in_pairs = logit_sql.fit(rows_in(level, varies=level > 0), "y ~ x", absorb="level")
    assert "levels of about 2 rows" in message(in_pairs, "few_rows_per_level")
    assert "few_rows_per_level" not in codes(logit_sql.fit(rows_in(level), "y ~ x", absorb="level"))


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"model": "probit"}, "matched='level' with model='logit' in place of absorb."),
        ({"sampling_weights": "weight"}, "in place of absorb and sampling_weights."),
        (
            {"absorb": ["side", "level"]},
            "matched='level' in place of absorb, with any other factor of few levels as a term.",
        ),
    ],
)
def test_the_remedy_for_bias_is_a_fit_that_is_allowed(options, remedy):
    fit = logit_sql.fit(rows_in(np.arange(400) // 4), "y ~ x", **{"absorb": "level"} | options)
    assert message(fit, "few_rows_per_level").endswith(remedy)


def test_thin_dummies_are_named_beside_absorbed_levels_unless_those_explain_them():
    data = rows_in(np.arange(200) // 4).with_columns(finer=pl.col("level"))
    assert "level has 50 levels" in message(
        logit_sql.fit(data, "y ~ x + C(level)", absorb="side"), "few_rows_per_level"
    )
    assert "absorbed level" in message(logit_sql.fit(data, "y ~ x + C(level)", absorb="finer"), "few_rows_per_level")


def test_a_group_that_was_wholly_set_aside_says_so():
    data = rows_in(np.arange(400) // 20).with_columns(y=pl.when(side=1).then(pl.col("level") > 9).otherwise("y"))
    fit = logit_sql.fit(data, "y ~ x", absorb="level", group_by="side")
    assert "No absorbed level has both outcomes" in message(fit, "too_few_rows")


def test_a_factor_cannot_be_both_fixed_and_random():
    data = rows_in(np.arange(400) // 40)
    with pytest.raises(LogitError, match="level is also a categorical predictor"):
        logit_sql.fit(data, "y ~ x + C(level) + (1 | level)")
    for trend in ("level", "cut(level, [4])", "x:C(level)"):
        assert logit_sql.fit(data, f"y ~ {trend} + (1 | level)").frame("variance_components")["std_dev"][0] > 0


def test_a_term_whose_rows_were_all_set_aside_is_not_said_to_be_explained():
    first = pl.col("level") == 0
    data = rows_in(np.arange(400) // 40).with_columns(y=pl.col("y") | first, z=first * pl.col("x"))
    assert "z is zero in every row used" in message(logit_sql.fit(data, "y ~ x + z", absorb="level"), "aliased")


def test_too_many_levels_in_groups_can_be_numbered_afresh():
    data = rows_in(np.arange(60_000) // 2).with_columns(study=pl.col("level") // 10)
    with pytest.raises(LogitError, match="number its levels afresh in each group"):
        logit_sql.fit(data, "y ~ x + (1 | level)", group_by="study")


def test_levels_that_no_rows_link_are_not_scored_together():
    data = rows_in(np.arange(400) // 40).with_columns(shop=pl.col("side") + 2 * (pl.col("level") // 5))
    fit = logit_sql.from_json(logit_sql.fit(data, "y ~ x", absorb=["level", "shop"]).to_json())
    new = pl.DataFrame({"x": 0.0, "level": [0, 0, 7, 7, 99], "shop": [1, 2, 1, 2, 1]})
    scores = fit.predict(new, reason=True)
    assert scores["probability"].is_null().to_list() == [False, True, True, False, True]
    assert scores["reason"].str.contains("no chain").to_list() == [None, True, True, None, False]
    assert duckdb.sql(f"SELECT {fit.to_sql()} FROM new").pl().to_series().to_list() == pytest.approx(
        scores["probability"].to_list()
    )
    assert fit.predict(new, kind="points")["points"].null_count() == 3
    assert fit.predict(data)["probability"].null_count() == 0
    assert row(fit.performance(data=data))["n"] == 400
    aside = data.with_columns(y=pl.col("y") | (pl.col("level") == 0))
    assert (
        logit_sql.fit(aside, "y ~ x", absorb=["level", "shop"]).predict(new, separated="limit")["probability"][0] == 1
    )


@pytest.mark.parametrize("option", ["absorb", "matched", "strata"])
def test_no_penalty_is_advised_where_it_is_refused(option):
    data = rows_in(np.arange(12_000) // 2)
    with pytest.raises(LogitError, match="distinct values or more") as error:
        logit_sql.fit(data, "y ~ x + C(level)", **{option: "side"})
    assert "ridge" not in str(error.value)
