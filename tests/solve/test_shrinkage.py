"""Ridge, lasso and elastic net at a given strength, against the conditions that define their minimum."""

import numpy as np
import polars as pl
import pytest
from helpers import BINARY, assert_same, codes, column, frame, generated, row
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, softmax

import logit_sql
from logit_sql import LogitError
from logit_sql.solve.shrinkage.curvature import PenaltyWeights
from logit_sql.solve.shrinkage.dense import DenseCurvature

SHARES = {"ridge": 0, "lasso": 1, "elastic_net": 0.5}
LINKS = {
    "logit": (expit, stats.logistic.pdf),
    "probit": (stats.norm.cdf, stats.norm.pdf),
    "cloglog": (stats.gumbel_l.cdf, stats.gumbel_l.pdf),
}


def values_of(rows, term):
    values = np.ones(len(rows))
    for part in () if term == "(Intercept)" else term.split(":"):
        name, _, level = part.removesuffix("]").partition("[")
        values = values * (rows[name] == level if level else rows[name]).to_numpy()
    return values


def scales(x, weight):
    spread = np.sqrt(np.average((x - np.average(x, 0, weight)) ** 2, 0, weight))
    return np.where(np.isin(x, (0, 1)).all(axis=0), 1, spread)


def assert_stationary(pull, b, share, tolerance=1e-5):
    """`pull` is the mean gradient over the strength, and both it and b are standardised."""
    rest = pull - (1 - share) * b
    assert_allclose(rest[b != 0], share * np.sign(b[b != 0]), atol=tolerance)
    assert (np.abs(rest[b == 0]) <= share + tolerance).all()


def assert_minimum(fit, rows, weight=None, offset=0, tolerance=1e-5):
    options, terms, b = fit.model.options, column(fit.coefficients, "term"), column(fit.coefficients, "estimate")
    x, y = np.column_stack([values_of(rows, term) for term in terms]), rows["y"].to_numpy()
    weight, eta = np.ones(len(rows)) if weight is None else weight, x @ b + offset
    p, density = (function(eta) for function in LINKS[options.model])
    score = y - p if options.model == "logit" else density * (y - p) / (p * (1 - p))
    gradient, slopes, scale = x.T @ (weight * score) / weight.sum(), terms != "(Intercept)", scales(x, weight)
    assert_allclose(gradient[~slopes], 0, atol=1e-9)
    pull = (gradient / scale)[slopes] / row(fit.statistics)["strength"]
    assert_stationary(pull, (b * scale)[slopes], options.lasso_share, tolerance)


@pytest.mark.parametrize("penalty", SHARES)
@pytest.mark.parametrize("model", BINARY)
@pytest.mark.parametrize(
    "formula", ["y ~ x + z + flag + kind + region", "y ~ 0 + z + kind", "y ~ z * kind + kind:region"]
)
def test_a_fit_is_the_minimum(data, formula, model, penalty):
    assert_minimum(logit_sql.fit(data, formula, model=model, penalty=penalty, strength=0.01), data)


@pytest.mark.parametrize("penalty", SHARES)
def test_weights_and_offsets(data, penalty):
    options = {"weights": "count", "sampling_weights": "survey", "penalty": penalty, "strength": 0.01}
    fit = logit_sql.fit(data, "y ~ x + kind + offset(z)", **options)
    assert_minimum(fit, data, (data["count"] * data["survey"]).to_numpy(), data["z"].to_numpy())


@pytest.mark.parametrize("penalty", SHARES)
def test_a_multinomial_penalty_has_no_baseline(data, penalty):
    fits = [
        logit_sql.fit(data, "choice ~ x + z + kind", model="multinomial", penalty=penalty, strength=0.01, reference=r)
        for r in ({}, {"choice": "walk", "kind": "c"})
    ]
    assert_same(*(frame(fit.predict(data)).select(sorted(frame(fit.predict(data)).columns)) for fit in fits))
    terms, differences = (column(fits[0].coefficients, name).reshape(2, -1) for name in ("term", "estimate"))
    x = np.column_stack([values_of(data, term) for term in terms[0]])
    b, scale = np.vstack([0 * differences[0], differences]), scales(x, np.ones(len(x)))
    residuals = data["choice"].to_numpy()[:, None] == np.array(["bus", "car", "walk"])
    pull = (residuals - softmax(x @ b.T, axis=1)).T @ x / len(x) / scale / 0.01
    if penalty != "elastic_net":  # the penalty is least about the classes' mean, or their median
        b = b - (np.mean if penalty == "ridge" else np.median)(b, axis=0)
        assert_stationary(pull[:, 1:], (b * scale)[:, 1:], SHARES[penalty])


@pytest.mark.parametrize("model", ["logit", "multinomial"])
@pytest.mark.parametrize("strength", [0.01, None])
def test_each_group_has_its_own_scales_levels_and_classes(data, model, strength):
    rows = data.filter(~pl.col("flag") | ((pl.col("kind") != "a") & (pl.col("choice") != "bus")))
    rows = rows.with_columns(z=pl.when("flag").then(1e9 + pl.col("z")).otherwise("z"))
    formula, options = f"{'y' if model == 'logit' else 'choice'} ~ x + z + kind", {"model": model, "penalty": "lasso"}
    grouped = logit_sql.fit(rows, formula, group_by="flag", strength=strength, **options)
    for flag in (False, True):
        chosen = row(grouped.statistics, flag=flag)["strength"]
        alone = logit_sql.fit(rows.filter(flag=flag), formula, strength=chosen, **options)
        assert_same(frame(grouped.coefficients).filter(flag=flag).drop("flag"), alone.coefficients, 1e-6)


def test_units_and_origins_do_not_matter(data):
    moved = data.with_columns(x=1.7e9 + (pl.col("x") * 64).round(), z=pl.col("z") * 1e-9, same=3.0, one=1)
    plain = moved.with_columns(x=pl.col("x") - 1.7e9, z=pl.col("z") * 1e9)
    a, b = (logit_sql.fit(rows, "y ~ x + z + same + one", penalty="ridge", strength=0.01) for rows in (moved, plain))
    a, b = column(a.coefficients, "estimate")[1:], column(b.coefficients, "estimate")[1:]
    assert_allclose(a * [1, 1e-9, 1, 1], b, rtol=1e-9)
    assert not a[2:].any()


def test_a_lasso_shares_out_what_it_cannot_tell_apart(data):
    rows = data.with_columns(
        twin=pl.col("x") * 2, side=pl.when(pl.col("z") > 4).then(pl.lit("p")).otherwise(pl.lit("q"))
    )
    fit = logit_sql.fit(rows, "y ~ x + twin + side", penalty="lasso", strength=0.001)
    _, x, twin, p, q = column(fit.coefficients, "estimate")
    assert x == pytest.approx(2 * twin) and p == pytest.approx(-q) and p < -0.1


@pytest.mark.parametrize("penalty", SHARES)
@pytest.mark.parametrize("strength", [1e-2, 1e-7])
def test_more_columns_than_rows_and_so_separation(penalty, strength):
    rng = np.random.default_rng(0)
    rows = pl.DataFrame(rng.normal(size=(30, 90))).with_columns(y=(pl.col("column_0") > 0).cast(int))
    fit = logit_sql.fit(rows, "y ~ .", penalty=penalty, strength=strength)
    assert_minimum(fit, rows, tolerance=1e-4)
    assert not codes(fit)


def test_a_sample_changes_only_the_time(executing):
    rows, options = generated(20_000), {"penalty": "elastic_net", "strength": 1e-3}
    plain = logit_sql.fit(rows, "y ~ x + z + kind", **options)
    executing(sample_from=1_000)
    assert_same(logit_sql.fit(rows, "y ~ x + z + kind", **options).coefficients, plain.coefficients)


def test_there_are_estimates_and_no_inference(data):
    fit = logit_sql.fit(data, "y ~ x + z + region", penalty="lasso", strength=0.03)
    table, statistics = frame(fit.coefficients), row(fit.statistics)
    assert all(table[name].is_null().all() for name in ("std_error", "p_value", "conf_low", "odds_ratio_high"))
    assert_allclose(table["odds_ratio"], np.exp(table["estimate"]))
    assert [statistics[name] for name in ("aic", "bic", "lr_p_value", "wald_p_value")] == [None] * 4
    assert (statistics["penalty"], statistics["strength"], statistics["n_parameters"]) == ("lasso", 0.03, 3)
    assert statistics["log_likelihood"] == pytest.approx(-len(data) * row(fit.classification())["log_loss"])
    assert tuple(row(fit.penalty_path()).values()) == (0.03, 2, None, None, True)
    assert frame(fit.marginal_effects())["estimate"].is_not_null().all()
    with pytest.raises(LogitError, match="penalty_path does not apply"):
        logit_sql.fit(data, "y ~ x").penalty_path()


def test_a_fit_that_does_not_converge_has_no_numbers(data):
    fit = logit_sql.fit(data, "y ~ x + z", penalty="ridge", strength=0.001, max_iter=1)
    assert codes(fit) == {"not_converged"} and frame(fit.coefficients)["estimate"].is_null().all()


def test_values_out_of_range_are_named(data):
    with pytest.raises(LogitError, match="values of 'z' are beyond"):
        logit_sql.fit(data.with_columns(pl.col("z") * 1e160), "y ~ kind + x + z", penalty="ridge", strength=0.1)


@pytest.mark.parametrize("size", [3, 12, 80])
@pytest.mark.parametrize("seed", range(5))
def test_the_quadratic_is_minimised_exactly(seed, size):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(6, rng.integers(2, 2 * size), size)) + 3 * rng.normal(size=(6, 1, size))
    hessian, gradient = x.swapaxes(1, 2) @ x, rng.normal(size=(6, 1, x.shape[1])) @ x
    theta = rng.normal(size=(6, 1, size)) * (rng.random((6, 1, size)) < 0.3)
    l1 = np.full(theta.shape, 10 ** rng.uniform(-2, 1))
    b = DenseCurvature(hessian).solved(theta, gradient, PenaltyWeights(l1, 1e-6 * l1, l1 > 0), np.ones(6, bool))
    assert_stationary((gradient - (b - theta) @ hessian) / l1 - 1e-6 * b, b, 1, 1e-6)
