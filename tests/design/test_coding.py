"""Events, levels, rows left out, warnings, refusals and limits."""

import numpy as np
import polars as pl
import pytest
from helpers import MODELS, assert_same, assert_same_fit, codes, column, generated, row

import logit_sql
from logit_sql import LogitError, LogitWarning


@pytest.mark.parametrize(
    ("values", "event"),
    [
        ([0, 1], "1"),
        ([0.0, 1.0], "1"),
        ([False, True], "true"),
        (["no", "YES"], "YES"),
        (["N", "y"], "y"),
        (["yes", "z"], "yes"),
    ],
)
def test_the_default_event(data, values, event):
    fit = logit_sql.fit(data.with_columns(y=pl.Series(values).gather(data["y"])), "y ~ x")
    assert row(fit.statistics)["event"] == event
    assert (row(fit.coefficients, term="x")["estimate"] > 0) == (event != "yes")


@pytest.mark.parametrize("event", [0, "0", False, 0.0, np.int64(0)])
def test_the_other_event_flips_the_signs(data, event):
    flipped, usual = logit_sql.fit(data, "y ~ x", event=event), logit_sql.fit(data, "y ~ x")
    assert column(flipped.coefficients, "estimate") == pytest.approx(-column(usual.coefficients, "estimate"))


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("how", ["subset", "expression", "null", "nan", "zero weight"])
def test_levels_come_only_from_the_rows_used(data, model, how):
    outcome, gone = MODELS[model], pl.col("kind") == "a"
    rows = data.with_columns(
        pl.when(gone).then(pl.lit("zzz" if model == "multinomial" else 7)).otherwise(outcome).alias(outcome)
    )
    rows, options = {
        "subset": (rows, {"subset": "kind <> 'a'"}),
        "expression": (rows, {"subset": ~gone}),
        "null": (rows.with_columns(x=pl.when(~gone).then("x")), {}),
        "nan": (rows.with_columns(x=pl.when(~gone).then("x").otherwise(np.nan)), {}),
        "zero weight": (rows.with_columns(w=(~gone).cast(int)), {"weights": "w"}),
    }[how]
    fit = logit_sql.fit(rows, f"{outcome} ~ x + kind", model=model, cluster="household", **options)
    assert_same_fit(
        fit,
        logit_sql.fit(data.filter(~gone), f"{outcome} ~ x + kind", model=model, cluster="household"),
        ignore=["n_dropped"],
    )
    assert row(fit.statistics)["n_dropped"] == (len(data.filter(gone)) if how in ("null", "nan") else 0)


@pytest.mark.parametrize("model", ["logit", "probit", "cloglog", "ordinal"])
@pytest.mark.parametrize("shift", [0, 1000])
def test_the_null_model_keeps_the_offset(data, model, shift):
    fit, null = (
        logit_sql.fit(data, f"{MODELS[model]} ~ {right} + offset(z / 3 + {shift})", model=model) for right in ("x", "1")
    )
    assert row(fit.statistics)["null_log_likelihood"] == pytest.approx(row(null.statistics)["log_likelihood"])


def test_without_an_intercept_the_null_model_has_none(data):
    eta = data["z"].to_numpy() * (2 * data["y"].to_numpy() - 1)
    statistics = row(logit_sql.fit(data, "y ~ 0 + x + offset(z)").statistics)
    assert statistics["null_log_likelihood"] == pytest.approx(-np.log1p(np.exp(-eta)).sum())


def test_names_like_our_own_do_not_collide(data, streamed):
    names = {"x": "Intercept", "z": "_logit_count", "kind": "term", "region": "status", "flag": "^.*$", "count": "k0"}
    fit = logit_sql.fit(
        data.rename(names), "y ~ Intercept + _logit_count + term + `^.*$`", group_by="status", weights="k0"
    )
    plain = logit_sql.fit(data, "y ~ x + z + kind + flag", group_by="region", weights="count")
    assert column(fit.coefficients, "estimate") == pytest.approx(column(plain.coefficients, "estimate"))
    assert fit.coefficients.column_names[:2] == ["status_key", "term"]


def test_an_empty_middle_class_shifts_no_label(data):
    fit = logit_sql.fit(data.filter(pl.col("grade") != 5), "grade ~ x", model="ordinal", levels=[0, 5, 10, 15])
    assert column(fit.coefficients, "term").tolist() == ["0|10", "10|15", "x"]
    assert "'5'" in row(fit.warnings, code="empty_class")["message"]


def test_a_thin_class_and_a_far_row_do_not_overflow(data):
    rows = pl.concat([data["choice", "x"], pl.DataFrame({"choice": ["boat", "boat", "car"], "x": [0.1, -0.3, 5000]})])
    fit = logit_sql.fit(rows, "choice ~ x", model="multinomial", reference={"choice": "bus"})
    assert row(fit.statistics)["status"] == "ok" and "few_events" in codes(fit)
    assert fit.predict(rows)[-1, -4:].row(0) == pytest.approx((0, 0, 1, 0))


def test_warnings_reach_python_at_the_callers_line(data):
    with pytest.warns(LogitWarning, match="fewer than 10 each") as caught:
        fit = data.head(50).logit.fit("y ~ x + z + kind")
    assert caught[0].filename == __file__ and "few_events" in codes(fit)
    assert codes(logit_sql.fit(data, "y ~ x + z + I(z^2) + kind * x")) == set()
    assert codes(logit_sql.fit(data.with_columns(near=pl.col("x") + pl.col("z") / 20), "y ~ x + near")) == {
        "collinearity"
    }


def test_levels_that_differ_by_case(data):
    rows = data.with_columns(kind=pl.when("flag").then(pl.col("kind").str.to_uppercase()).otherwise("kind"))
    with pytest.raises(LogitError, match=r"'A' and 'a'.*lower\(kind\).*C\(kind\)"):
        logit_sql.fit(rows, "y ~ kind")
    merged = logit_sql.fit(rows, "y ~ lower(trim(kind))", reference={"kind": "b"})
    assert_same(
        merged.coefficients,
        logit_sql.fit(data, "y ~ kind", reference={"kind": "b"}).coefficients,
        ignore=["term", "variable"],
    )
    assert len(logit_sql.fit(rows, "y ~ C(kind)").coefficients) == 6


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("I(y + 1) ~ x", {}, "'1' and '2'.*event"),
        ("count ~ x", {}, "4 values.*Columns with two values: 'y', 'flag'"),
        ("y ~ x", {"subset": "y = 1"}, "only the value '1'"),
        ("y ~ x", {"event": 2}, "'2'.*'0', '1'"),
        ("y ~ x + kind", {"reference": {"x": 1}}, "not a categorical predictor"),
        ("y ~ x", {"weights": "survey"}, "'survey'.*fractions.*sampling_weights"),
        ("y ~ x", {"sampling_weights": "x"}, "'x' is negative"),
        ("y ~ x", {"weights": "kind"}, "'kind' is used as a number"),
        ("count ~ x", {"trials": "y"}, "'count' exceeds its trials 'y'"),
        ("y ~ log(kind)", {}, "'kind'.*holds 'a', 'b', 'c'"),
        ("y ~ infinite", {}, "'infinite' is infinite in 1 row"),
        ("y ~ I(x * 1e200)", {}, "Rescale"),
        ("y ~ I(x * 1e-200)", {}, "Rescale"),
        ("y ~ name", {}, "looks like an identifier"),
        ("y ~ money", {}, r"'money' is text.*numbers"),
        ("y ~ empty", {}, "no rows.*'empty'"),
        ("choice ~ x", {"model": "ordinal"}, "order is unknown"),
        ("choice ~ x", {"model": "ordinal", "levels": ["bus", "Car"]}, "lacks 'walk'"),
        ("x ~ z", {"model": "multinomial"}, "the limit is 50"),
        ("grade ~ 0 + x", {"model": "ordinal"}, "thresholds"),
        ("choice ~ x + offset(z)", {"model": "multinomial"}, r"offset\(\) does not apply"),
        ("y ~ x", {"model": "probit", "firth": True}, "firth does not apply to model='probit'"),
        ("choice ~ x", {"model": "multinomial", "event": "car"}, "event does not apply"),
        ("grade ~ x", {"model": "ordinal", "trials": "count"}, "trials does not apply"),
        ("y ~ x", {"levels": [0, 1]}, "levels does not apply"),
        ("y ~ x", {"firth": True, "vcov": "HC1"}, "firth cannot"),
        ("y ~ x", {"ci": "profile", "cluster": "kind"}, "profile"),
        ("y ~ x", {"cluster": "kind", "subset": "kind = 'a'"}, "one value"),
        ("y ~ x", {"conf_level": 95}, "between 0 and 1"),
        ("y ~ x", {"weight": "count"}, "Did you mean 'weights'"),
        ("y ~ x", {"subset": "x +"}, "not a SQL condition"),
        ("y ~ x", {"subset": "x + 1"}, "subset"),
        ("y ~ x", {"pushdown": True}, "pushdown applies to DuckDB"),
    ],
)
def test_refusals(data, formula, options, words):
    rows = data.with_columns(
        infinite=pl.when(pl.col("x") == pl.col("x").max()).then(np.inf).otherwise("z"),
        name=pl.format("row {}", pl.int_range(pl.len())),
        money=pl.format("${}", pl.col("household")),
        empty=None,
    )
    with pytest.raises(LogitError, match=words):
        logit_sql.fit(rows, formula, **options)


def test_sizes_past_the_limits_are_refused_before_the_work():
    endless = pl.LazyFrame().select(i=pl.int_range(3_000_000)).with_columns(y=pl.col("i") % 2, id=pl.format("u{}", "i"))
    with pytest.raises(LogitError, match="the limit is 5,000 levels"):
        logit_sql.fit(endless, "y ~ id")
    with pytest.raises(LogitError, match="the limit is 1,000,000"):
        logit_sql.fit(endless, "y ~ 1", group_by="i")
    rows = generated(20_000).with_columns(a=pl.col("household") % 101, b=pl.col("household") % 103)
    with pytest.raises(LogitError, match=r"10,608 columns.* GB.*'a:b'"):
        logit_sql.fit(rows, "y ~ C(a) * C(b)")


def test_2000_parameters():
    rows = generated(120_000).with_columns(store=pl.col("household") % 2_000)
    fit = logit_sql.fit(rows, "y ~ x + C(store)")
    assert row(fit.statistics)["n_parameters"] == 2_001
    scored = fit.predict(rows).group_by("store").agg((pl.col("y") - pl.col("probability")).sum())
    assert scored["y"].abs().max() < 1e-8


@pytest.mark.parametrize(
    ("values", "options", "words"),
    [
        (["0", "1", "."], {}, r"'\.'.*null_values"),
        (["0", "1", "unknown"], {}, "'unknown'.*null_values"),
        (["no", "yes", "?"], {}, r"'\?'.*null_values"),
        (["bus", "car", "."], {"model": "multinomial"}, r"'\.'.*null_values"),
        (["1", "2", "3", "none"], {"model": "ordinal"}, "'none'.*null_values"),
        ([0, 0.25, 0.5, 1], {"weights": "count"}, "proportions.*trials='count' in place of weights"),
    ],
)
def test_a_stray_value_or_a_proportion_is_not_a_class(data, values, options, words):
    rows = data.with_columns(y=pl.Series(values, strict=False).gather(data["household"] % len(values)))
    with pytest.raises(LogitError, match=words) as caught:
        logit_sql.fit(rows, "y ~ x", **options)
    assert "multinomial" not in str(caught.value)
