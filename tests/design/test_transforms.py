"""Splines, polynomials, bins, kept gaps and pooled levels, each against the same columns made by hand."""

import duckdb
import numpy as np
import polars as pl
import pytest
from helpers import MODELS, assert_same, assert_same_fit, codes, column, generated, row
from scipy.interpolate import CubicSpline

import logit_sql
from logit_sql import LogitError

DATA = generated(900)
NEW = generated(200, seed=1).with_columns(pl.col("z") * 1.5 - 2)  # partly beyond the range


def with_gaps(data, seed=0):
    rng = np.random.default_rng(seed)
    return data.with_columns(
        pl.when(pl.Series(rng.random(len(data)) > 0.15)).then(name).alias(name) for name in ("z", "kind")
    )


def scores(fit, data):
    return fit.predict(data).select(pl.selectors.starts_with("probability")).to_numpy()


def natural_columns(x, knots):
    """The splines that are 1 at one knot and 0 at the others, straight beyond the ends."""
    spline, inside = CubicSpline(knots, np.eye(len(knots))[:, 1:], bc_type="natural"), np.clip(x, knots[0], knots[-1])
    values = spline(inside) + spline(inside, 1) * (x - inside)[:, None]
    return [pl.Series(f"s{j}", values[:, j]) for j in range(len(knots) - 1)]


@pytest.mark.parametrize("model", MODELS)
def test_a_spline_scores_as_its_columns_do(model):
    knots = np.quantile(DATA["z"], [0, 1 / 3, 2 / 3, 1])
    by_hand, new = (rows.with_columns(natural_columns(rows["z"].to_numpy(), knots)) for rows in (DATA, NEW))
    fit = logit_sql.fit(DATA, f"{MODELS[model]} ~ ns(z, 3) * kind + x", model=model)
    plain = logit_sql.fit(by_hand, f"{MODELS[model]} ~ (s0 + s1 + s2) * kind + x", model=model)
    assert_same(fit.statistics, plain.statistics, 1e-7)
    np.testing.assert_allclose(scores(logit_sql.from_json(fit.to_json()), NEW), scores(plain, new), atol=1e-7)


def test_the_compiled_kernel_gives_the_same_spline(executing):
    expected = logit_sql.fit(DATA, "y ~ ns(z, 4) * flag")
    executing(kernel="compiled", small_rows=50)
    fit = logit_sql.fit(DATA, "y ~ ns(z, 4) * flag")
    assert_same_fit(fit, expected)
    assert_same(fit.marginal_effects(), expected.marginal_effects())


def test_bases_are_those_of_r():
    x = pl.DataFrame({"x": [1.0, 2, 4, 7, 11, 16, 22], "y": [0, 1, 0, 1, 0, 1, 1]})
    found = logit_sql.design_matrix(x, "y ~ 0 + ns(x, 3) + poly(x, 2) + scale(x)").collect()
    assert found.columns == [*(f"ns(x, 3)[{i}]" for i in (1, 2, 3)), "poly(x, 2)[1]", "poly(x, 2)[2]", "scale(x)"]
    np.testing.assert_allclose(
        found.row(3),
        [0.0413189725938, 0.587172059266, -0.357062460431, -0.104828483672, -0.352627625114, -0.256776295507],
        rtol=1e-9,
    )


@pytest.mark.parametrize("origin, unit", [(1.7e9, 1), (0, 1e-9), (0, 1e40)])
def test_units_and_origin_do_not_matter(origin, unit):
    data = DATA.with_columns((pl.col("z") * 1024).round())
    formula, moved = "y ~ ns(z, 4) + poly(x, 4)", data.with_columns(pl.col("z") * unit + origin, pl.col("x") * unit)
    assert_same_fit(logit_sql.fit(data, formula), logit_sql.fit(moved, formula), 1e-6)


def test_a_very_skewed_spline_keeps_all_its_columns():
    fit = logit_sql.fit(DATA.with_columns((3 * pl.col("x")).exp()), "y ~ ns(x, 6)")
    assert set(column(fit.coefficients, "status")) == {"ok"}


def test_bins_are_closed_on_the_right_and_open_at_the_ends():
    fit = logit_sql.fit(DATA, "y ~ 0 + cut(count, [0, 2])")
    assert column(fit.coefficients, "level").tolist() == ["(-inf, 0]", "(0, 2]", "(2, inf)"]
    new = pl.DataFrame({"count": [-np.inf, 0, 0.5, 2, 9, np.nan, None]})
    estimates = column(fit.coefficients, "estimate")[[0, 0, 1, 1, 2]].tolist()
    assert fit.predict(new, kind="log_odds")["log_odds"].to_list() == [*estimates, None, None]


def test_tied_quantiles_are_merged():
    data = DATA.with_columns(pl.col("z").clip(4, 5))
    fit = logit_sql.fit(data, "y ~ qcut(z, 5)")
    assert len(fit.coefficients) == 3 and not np.isnan(scores(fit, NEW)).any()
    assert "tied_knots" in codes(logit_sql.fit(DATA.with_columns(pl.col("z").clip(4)), "y ~ ns(z, 4)"))


FORMULA = "y ~ ns(z, 3) + poly(x, 2) + qcut(survey, 3) + scale(household) + kind"


def test_counts_learn_as_repeated_rows_do():
    data = with_gaps(DATA)
    repeated = data[np.repeat(np.arange(len(data)), data["count"])]
    options = {"missing": "keep", "min_level_rows": 250}
    assert_same_fit(
        logit_sql.fit(data, FORMULA, weights="count", **options), logit_sql.fit(repeated, FORMULA, **options)
    )


def test_rows_that_are_left_out_teach_nothing():
    data = with_gaps(DATA)
    whole = logit_sql.fit(data, FORMULA, subset="x < 1")
    assert_same_fit(whole, logit_sql.fit(data.drop_nulls().filter(pl.col("x") < 1), FORMULA), ignore=["n_dropped"])


@pytest.mark.parametrize("penalty", [{}, {"penalty": "ridge", "strength": 0.01}])
def test_each_group_learns_its_own(penalty):
    data = pl.concat([with_gaps(DATA).filter(region="east"), DATA.filter(region="west").with_columns(pl.col("z") * 3)])
    options, new = {"missing": "keep", "min_level_rows": 90, **penalty}, with_gaps(NEW)
    grouped = logit_sql.from_json(logit_sql.fit(data, FORMULA, group_by="region", **options).to_json())
    for region in ("east", "west"):
        alone, rows = logit_sql.fit(data.filter(region=region), FORMULA, **options), new.filter(region=region)
        own = grouped.frame("coefficients").filter(region=region)
        np.testing.assert_allclose(own["estimate"], column(alone.coefficients, "estimate"), rtol=1e-6, atol=1e-8)
        np.testing.assert_allclose(scores(grouped, rows), scores(alone, rows), atol=1e-8)


def test_kept_gaps_take_the_mean_and_a_term():
    data = with_gaps(DATA)
    fit = logit_sql.fit(data, "y ~ z + kind + log(survey)", missing="keep")
    by_hand = data.with_columns(
        pl.col("z").fill_null(strategy="mean"), pl.col("kind").fill_null("z"), gap=pl.col("z").is_null()
    )
    plain = logit_sql.fit(by_hand, "y ~ z + gap + kind + log(survey)")
    assert column(fit.coefficients, "term")[[2, 5]].tolist() == ["z[(missing)]", "kind[(missing)]"]
    assert_same_fit(fit, plain, ignore=["term", "variable", "level"])
    typical = data.with_columns(survey=pl.col("survey").log().mean().exp())
    np.testing.assert_allclose(scores(fit, data.with_columns(survey=np.nan)), scores(fit, typical))


def test_a_gap_past_the_first_rows_is_kept(executing):
    data = pl.concat([DATA, with_gaps(DATA)])
    expected = logit_sql.fit(data, FORMULA, missing="keep")
    executing(probe_rows=100, small_rows=50, memory=0, sample_from=500)
    assert_same_fit(logit_sql.fit(data.lazy(), FORMULA, missing="keep"), expected, 1e-6)


def test_kept_gaps_do_not_hide_undefined_values_or_missing_outcomes():
    data = with_gaps(DATA)
    with pytest.raises(LogitError, match="infinite or undefined"):
        logit_sql.fit(data, "y ~ log(z - 3)", missing="keep")
    fit = logit_sql.fit(data, "y ~ kind + offset(z / 9)", missing="keep")
    assert row(fit.statistics)["n_dropped"] == data["z"].null_count()
    assert "keep" not in row(fit.warnings)["message"]
    assert "missing='keep'" in row(logit_sql.fit(data, "y ~ z").warnings)["message"]


def test_rare_and_unseen_levels_share_a_coefficient():
    data = DATA.with_columns(shop=(pl.col("z") * 2).cast(int).cast(str) + "th")
    fit = logit_sql.fit(data, "y ~ shop", min_level_rows=40)
    by_hand = data.with_columns(shop=pl.when(pl.len().over("shop") >= 40).then("shop").otherwise(pl.lit("z")))
    assert_same_fit(fit, logit_sql.fit(by_hand, "y ~ shop"), ignore=["term", "level"])
    new = pl.DataFrame({"shop": ["0th", "never seen", None]})
    rare, unseen, gap = duckdb.sql(f"SELECT {fit.to_sql()} FROM new").fetchall()
    assert rare == unseen != (None,) == gap and len(new) == 3


def test_under_a_penalty_every_raw_row_scores():
    fit = logit_sql.fit(DATA, "y ~ z + kind", penalty="ridge", strength=0.01, missing="keep")
    new = pl.DataFrame({"z": None, "kind": ["never seen", None]}, {"z": pl.Float64, "kind": pl.String})
    intercept, slope = column(fit.coefficients, "estimate")[:2]
    np.testing.assert_allclose(fit.predict(new, kind="log_odds")["log_odds"], intercept + slope * DATA["z"].mean())


@pytest.mark.parametrize(
    "term, message",
    [
        ("ns(grade, 4)", "at least 5 distinct values, and the rows used have 4"),
        ("poly(flag, 2)", "at least 3 distinct values"),
        ("scale(0 * x)", "at least 2 distinct values"),
        ("ns(z, knots=[3, 900])", "knot 900 .* not inside"),
        ("qcut(log(x), 3)", "infinite or undefined"),
        ("cut(log(x), [0])", "infinite or undefined"),
        ("ns(kind, 3)", "used as a number"),
    ],
)
def test_what_cannot_be_learned_is_refused(term, message):
    with pytest.raises(LogitError, match=message):
        logit_sql.fit(DATA, f"y ~ {term}")
