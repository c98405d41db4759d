"""Odds ratios and effects: by the fit's interval method, at stated values, and by steps for indicators."""

import numpy as np
import polars as pl
import pytest
from helpers import MODELS, assert_same, column, frame, row

import logit_sql
from logit_sql import LogitError

RATIOS = ["odds_ratio", "odds_ratio_low", "odds_ratio_high", "p_value"]
PROFILED = [("logit", {"firth": True}), *((m, {"ci": "profile"}) for m in ("logit", "multinomial", "ordinal"))]


@pytest.mark.parametrize(("model", "options"), PROFILED)
def test_odds_ratios_follow_the_profile(data, model, options):
    rows, formula = data.head(150).with_columns(pl.col("x") + 2_000), f"{MODELS[model]} ~ x * kind + z"

    def coefficients(source, term, **more):
        return frame(logit_sql.fit(source, formula, model=model, **options, **more).coefficients).filter(term=term)

    fit = logit_sql.fit(rows, formula, model=model, **options)
    loaded = logit_sql.from_json(fit.to_json())
    expected = coefficients(rows.with_columns(pl.col("z") / -3), "z")[RATIOS]
    assert_same(frame(loaded.odds_ratios(per={"z": -3}))[RATIOS], expected, 1e-5)
    expected = coefficients(rows, "x", reference={"kind": "c"})[RATIOS]
    assert_same(frame(fit.odds_ratios("x")).filter(at="kind = c")[RATIOS], expected, 1e-5)
    expected = coefficients(rows.with_columns(pl.col("x") - 2_001), "kind[c]", reference={"kind": "b"})[RATIOS]
    assert_same(frame(fit.odds_ratios("kind", at={"x": 2_001, "kind": ["b", "c"]}))[RATIOS], expected, 1e-5)
    with pytest.raises(LogitError, match="profile intervals"):
        loaded.odds_ratios("x")


def test_profiled_odds_ratios_of_groups_with_their_own_references(data):
    rows = data.filter(~pl.col("flag") | (pl.col("kind") != "a"))
    grouped = logit_sql.fit(rows, "y ~ x * kind", firth=True, group_by="flag").frame("odds_ratios", at={"x": 1})
    for flag in (False, True):
        alone = logit_sql.fit(rows.filter(flag=flag), "y ~ x * kind", firth=True).odds_ratios(at={"x": 1})
        assert_same(grouped.filter(flag=flag).drop("flag").drop_nulls("odds_ratio"), alone, 1e-5)


def test_no_argument_is_ignored(data):
    fit = logit_sql.fit(data, "y ~ x + z + kind")
    b, c = column(fit.coefficients, "odds_ratio")[3:]
    assert frame(fit.odds_ratios("kind", at={"kind": "b"}))["term", "odds_ratio"].rows() == [
        ("kind[a] vs kind[b]", pytest.approx(1 / b)),
        ("kind[c] vs kind[b]", pytest.approx(c / b)),
    ]
    with pytest.raises(LogitError, match="per names 'z'"):
        fit.odds_ratios("x", per={"z": 2})
    with pytest.raises(LogitError, match="at cannot set it"):
        fit.effective_level("x", at={"x": 1})


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("dtype", [pl.Boolean, pl.Int8, pl.Float64])
def test_an_indicator_is_a_factor_of_two_levels(data, model, dtype):
    rows = data.with_columns(pl.col("flag").cast(dtype))
    fit, factor = (logit_sql.fit(rows, f"{MODELS[model]} ~ {f} * x", model=model) for f in ("flag", "C(flag)"))
    for name in ("marginal_effects", "risk_contrasts", "outliers"):
        assert_same(fit.table(name), factor.table(name), ignore=["term"])
    assert "in flag" not in fit.interpret() and "(compared with" in fit.interpret()
    assert [label.get_text() for label in fit.plot("curve", variable="flag").figure.axes[0].get_xticklabels()] == (
        ["false", "true"] if dtype == pl.Boolean else ["0", "1"]
    )
    if fit.model.options.kind.odds_ratios:
        ours, theirs = (frame(f.publication_table()) for f in (fit, factor))
        assert_same(ours.filter(variable="flag"), theirs.filter(variable="flag"))
        assert_same(ours.drop("level"), theirs.drop("level"))


@pytest.mark.parametrize(("model", "options"), [("logit", {"cluster": "household"}), ("ordinal", {}), *PROFILED[::2]])
@pytest.mark.parametrize("right", ["kind * age", "kind + kind:age", "kind * (age + I(age^2))", "kind * age * flag"])
def test_an_effect_inside_an_interaction_is_given_at_a_typical_value(data, model, options, right):
    rows, formula = data.with_columns(age=(44 + 10 * pl.col("x")).round()), f"{MODELS[model]} ~ {right}"
    typical = round(rows["age"].mean())
    fit = logit_sql.fit(rows, formula, model=model, **options)
    centred = logit_sql.fit(rows.with_columns(pl.col("age") - typical), formula, model=model, **options)
    expected = frame(centred.coefficients).filter(variable="kind")
    table = frame(fit.publication_table()).filter(variable="kind", is_reference=False)
    assert_same(table[RATIOS], expected[RATIOS], 1e-5)
    assert set(table["at"]) == {f"age = {typical}" + ", flag = false" * ("flag" in right)}
    assert f"kind holds at age = {typical}" in fit.publication_table("markdown")
    drawn = fit.plot("forest").to_bytes("svg").decode()
    assert f"kind[b] at age = {typical}" in drawn and f"{table['odds_ratio_high'][0]:.3f}"[:-1] in drawn
    told = " ".join(logit_sql.from_json(fit.to_json()).interpret().split())
    assert f"Where age = {typical}" in told and f"odds ratio {table['odds_ratio'][0]:.3f}" in told


def test_firths_linearity_test_is_penalised(data):
    rows = data.head(60)
    bent = logit_sql.fit(rows, "y ~ z + I(z * log(z))", firth=True)
    found = row(logit_sql.fit(rows, "y ~ z", firth=True).linearity())
    assert found["p_value"] == pytest.approx(np.array(column(bent.coefficients, "p_value"))[-1], rel=1e-5)


@pytest.mark.parametrize(("model", "options"), [("logit", {}), ("multinomial", {}), *PROFILED[::3]])
@pytest.mark.parametrize("right", ["age + I(age^2)", "age + on + I(age * on)", "kind * (age + I(age^2))"])
def test_terms_made_from_one_column_are_read_at_a_typical_value(data, model, options, right):
    rows = data.with_columns(age=(44 + 10 * pl.col("x")).round(), on=pl.col("flag").cast(int))
    typical, formula = round(rows["age"].mean()), f"{MODELS[model]} ~ {right}"
    table = frame(logit_sql.fit(rows, formula, model=model, **options).publication_table()).filter(is_reference=False)
    centred = logit_sql.fit(rows.with_columns(pl.col("age") - typical), formula, model=model, **options)
    assert_same(table[RATIOS], frame(centred.coefficients).join(table, "variable", "semi")[RATIOS], 1e-5)
    assert all(f"age = {typical}" in at for at in table.filter(variable="on" if "on" in right else "age")["at"])
    assert table.filter(pl.col("variable").str.starts_with("I("))["crude_odds_ratio"].is_null().all()


def test_a_dropped_transform_leaves_its_column_alone(data):
    table = frame(logit_sql.fit(data, "y ~ x + I(2 * x)").publication_table())
    assert_same(table.head(1), logit_sql.fit(data, "y ~ x").publication_table())


@pytest.mark.parametrize(("model", "options"), [("logit", {}), ("logit", {"group_by": "flag"}), *PROFILED[:3]])
@pytest.mark.parametrize("right", ["kind + x", "kind * z", "kind * region"])
def test_a_model_without_an_intercept_still_has_odds_ratios(data, model, options, right):
    rows = data.filter(~pl.col("flag") | (pl.col("kind") != "a"))
    without, usual = (logit_sql.fit(rows, f"{MODELS[model]} ~ {c} + {right}", model=model, **options) for c in "01")
    assert_same(without.publication_table(), usual.publication_table(), 1e-5)
    assert "kind = c (compared with a)" in " ".join(without.interpret().split())


def test_cells_without_an_intercept_are_compared_with_the_first(data):
    fit = logit_sql.fit(data, "y ~ 0 + kind:region")
    odds, table = column(fit.coefficients, "odds_ratio"), frame(fit.publication_table())
    assert table["is_reference"].arg_true().to_list() == [0]
    assert table["odds_ratio"][1:].to_numpy() == pytest.approx(odds[1:] / odds[0])
    assert "kind = b and region = east (compared with a and east)" in " ".join(fit.interpret().split())


@pytest.mark.parametrize("dtype", [pl.Int64, pl.Float64])
@pytest.mark.parametrize("right", ["count + x", "count * z", "count + z + I(count * z^2)"])
def test_a_column_is_an_indicator_in_the_groups_where_it_is_0_or_1(data, dtype, right):
    other = pl.col("count") / 3 if dtype == pl.Float64 else pl.col("count")  # the first also runs from 0 to 1
    rows = data.with_columns(count=pl.when("flag").then(pl.col("count") % 2).otherwise(other).cast(dtype))
    grouped = logit_sql.fit(rows, f"y ~ {right}", group_by="flag")
    for flag in (False, True):
        alone = logit_sql.fit(rows.filter(flag=flag), f"y ~ {right}")
        for name in ("marginal_effects", "publication_table", "outliers", "interpret"):
            assert_same(grouped.frame(name).filter(flag=flag).drop("flag"), alone.table(name), 1e-6)
    assert_same(grouped.frame("risk_contrasts").drop("flag"), alone.risk_contrasts(), 1e-6)
    assert logit_sql.from_json(grouped.to_json()).interpret() == grouped.interpret()


def test_effective_level_advises_only_what_it_can_do(data):
    with pytest.raises(LogitError, match=r"offset also moves with 'z'.*\. Try values"):
        logit_sql.fit(data, "y ~ z + offset(log(z))").effective_level("z")
    with pytest.raises(LogitError, match=r"linear in \('x'\)"):
        logit_sql.fit(data, "y ~ x + z + I(z^2)").effective_level("z")
