"""Contrasts and joint tests, against the same model written so that the answer is a coefficient or a term."""

import duckdb
import numpy as np
import polars as pl
import pytest
from helpers import MODELS, assert_same, call, column, frame, generated, put_duckdb, row, run_command
from statsmodels.stats.multitest import multipletests

import logit_sql
from logit_sql import LogitError

DATA = generated(700)
NUMBERS = ["estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high", "odds_ratio", "odds_ratio_low"]
OPTIONS = [{"model": model} for model in MODELS] + [
    {"cluster": "household", "weights": "count"},
    {"sampling_weights": "survey", "group_by": "region"},
    {"firth": True},
    {"model": "multinomial", "ci": "profile"},
]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_a_difference_of_levels_is_the_coefficient_under_another_reference(options):
    formula = f"{MODELS[options.get('model', 'logit')]} ~ x + kind"
    fit = logit_sql.fit(DATA, formula, **options)
    wanted = logit_sql.fit(DATA, formula, reference={"kind": "b"}, **options).frame("coefficients").filter(level="c")
    assert_same(fit.frame("contrast", terms={"kind[c]": 1, "kind[b]": -1})[NUMBERS], wanted[NUMBERS], 1e-5)
    assert_same(fit.frame("pairwise").filter(level="c", other_level="b")[NUMBERS], wanted[NUMBERS], 1e-5)
    against_reference = fit.frame("contrast", terms={"kind[c]": 1, "kind[a]": -1})
    assert_same(against_reference[NUMBERS], fit.frame("coefficients").filter(level="c")[NUMBERS], 1e-5)


@pytest.mark.parametrize("options", OPTIONS[:7], ids=str)
def test_a_stored_model_gives_the_joint_test_and_the_covariance(options):
    fit = logit_sql.fit(DATA, f"{MODELS[options.get('model', 'logit')]} ~ x + kind", **options)
    stored, test = logit_sql.from_json(fit.to_json()), ["statistic", "df", "p_value"]
    wanted = fit.frame("term_tests", test="wald").filter(variable="kind")[test]
    for terms in ("kind", ["kind[b]", "KIND[c]"]):
        assert_same(stored.frame("joint_test", terms=terms)[test], wanted)
    own = stored.frame("covariance").filter(pl.col("correlation") > 1 - 1e-12)
    np.testing.assert_allclose(own["covariance"].sqrt(), column(fit.coefficients, "std_error"))
    assert own["term"].equals(own["other_term"]) and own["term"].to_list() == column(fit.coefficients, "term").tolist()


def test_a_contrast_between_classes_is_the_coefficient_under_another_baseline():
    fit, other = (
        logit_sql.fit(DATA, "choice ~ x", model="multinomial", reference={"choice": c}) for c in ("bus", "car")
    )
    wanted = other.frame("coefficients").filter(term="x", outcome="walk")
    assert_same(fit.frame("contrast", terms={"walk:x": 1, "car:x": -1})[NUMBERS], wanted[NUMBERS])
    with pytest.raises(LogitError, match="every term a class"):
        fit.contrast({"walk:x": 1, "(Intercept)": 1})


def test_holm_adjusts_within_each_level_of_an_interacting_factor():
    fit = logit_sql.fit(DATA, "y ~ C(count) * region")
    parts = fit.frame("pairwise", variable="count").partition_by("at")
    assert [part.height for part in parts] == [6, 6, 6]
    for part in parts:
        np.testing.assert_allclose(part["p_value_holm"], multipletests(part["p_value"], method="holm")[1])


def test_what_has_no_estimate_says_why():
    data = DATA.with_columns(y=pl.col("y") * (pl.col("kind") != "c")).filter((pl.col("kind") != "b") | pl.col("flag"))
    fit = logit_sql.fit(data, "y ~ x + kind", group_by="flag")
    assert column(fit.contrast({"kind[b]": 1}), "status").tolist() == ["absent", "ok"]
    assert frame(fit.contrast({"kind[c]": 1, "x": 1})).select("status", "estimate").rows() == [("separated", None)] * 2
    assert row(fit.pairwise(), flag=True, level="b")["p_value_holm"] == row(fit.coefficients, level="b")["p_value"]
    assert column(fit.joint_test("kind"), "df").tolist() == [0, 0]


@pytest.mark.parametrize(
    "check, arguments, message",
    [
        ("contrast", {}, "needs terms"),
        ("contrast", {"terms": {"kind": 1}}, r"Name any of 'kind\[b\]'"),
        ("contrast", {"terms": {"x": "one"}}, "takes a number"),
        ("joint_test", {"terms": ["kinds"]}, "Did you mean 'kind'"),
        ("pairwise", {"variable": "x"}, "levels of a factor"),
    ],
)
def test_bad_requests_are_refused(check, arguments, message):
    with pytest.raises(LogitError, match=message):
        logit_sql.fit(DATA, "y ~ x + kind").table(check, **arguments)


def test_a_penalised_fit_has_contrasts_without_tests():
    fit = logit_sql.fit(DATA, "y ~ x + kind", penalty="ridge", strength=0.01)
    found = row(fit.contrast({"kind[c]": 1, "kind[a]": -1}))
    assert found["p_value"] is None and found["estimate"] == row(fit.pairwise(), level="c", other_level="a")["estimate"]
    with pytest.raises(LogitError, match="penalty"):
        fit.covariance()


def test_sql_and_the_command_line_take_the_same_terms(tmp_path):
    formula, con = "y ~ poly(x, 2) + I(kind = 'a')", duckdb.connect()
    fit, weights, names = logit_sql.fit(DATA, formula), {"I(kind = 'a')": 2, "poly(x, 2)[1]": -0.5}, ["poly(x, 2)"]
    put_duckdb(con, "t", DATA), logit_sql.register(con), DATA.write_csv(tmp_path / "t.csv")
    for check, terms, flags in (
        ("contrast", weights, [f"--terms={name}={weight}" for name, weight in weights.items()]),
        ("joint_test", names, ["--terms", *names]),
    ):
        wanted = fit.frame(check, terms=terms)
        assert_same(con.sql("FROM " + call(f"logit_{check}", "t", formula, terms=terms)).pl(), wanted)
        printed = run_command("fit", tmp_path / "t.csv", formula, "--table", check, "--format", "csv", *flags).stdout
        assert pl.read_csv(printed.encode())["p_value"][0] == pytest.approx(wanted["p_value"][0])
