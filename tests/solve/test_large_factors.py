"""Penalised fits with factors of many levels, from end to end."""

import tracemalloc
from itertools import product

import numpy as np
import polars as pl
import pytest
from helpers import assert_same, column, put_postgres, relation, row
from scipy.special import expit

import logit_sql
from logit_sql.engines import pushdown
from logit_sql.solve import block_arrow_partition
from logit_sql.solve.shrinkage import likelihood


def shops(n, n_levels, seed=0):
    """Generated rows. Postcodes are skewed, so that many have one row or one outcome, and lie within counties."""
    rng = np.random.default_rng(seed)
    postcode = (n_levels ** rng.random(n) ** 0.5).astype(int)
    shop, x = rng.integers(0, n_levels // 4, n), rng.normal(size=n)
    eta = x + rng.normal(size=n_levels)[postcode] + rng.normal(size=n_levels)[shop] / 2
    codes = {"postcode": postcode, "county": postcode // 8, "shop": shop, "region": rng.integers(0, 3, n)}
    return pl.DataFrame(
        {
            "y": (rng.random(n) < expit(eta)).astype(int),
            "choice": np.argmax(np.c_[0 * x, eta, -x] + rng.gumbel(size=(n, 3)), axis=1),
            "x": x,
            "income": 5e4 + 1e4 * rng.normal(size=n),
            "survey": rng.uniform(0.2, 3, n),
        }
        | {name: name + pl.Series(values).cast(pl.String) for name, values in codes.items()}
    )


@pytest.fixture
def by_passes(monkeypatch):
    """Small factors are solved as those are whose table of each other is too large to hold."""
    for name in ("_CHEAP_PRODUCTS", "_PRODUCTS_PER_ROW", "COUPLING_CELLS"):
        monkeypatch.setattr(block_arrow_partition, name, 0)


def fit_with(large, monkeypatch, *arguments, **options):
    monkeypatch.setattr(likelihood, "is_large", lambda *_: large)
    return logit_sql.fit(*arguments, **options)


FITS = {
    "nested": ("y ~ x + income + county + postcode", {}),
    "crossed": ("y ~ x + shop + postcode + offset(x / 2)", {"sampling_weights": "survey"}),
    "slopes": ("y ~ x * postcode + region", {"model": "probit"}),
    "groups": ("y ~ x + shop + postcode", {"group_by": "region"}),
    "multinomial": ("choice ~ x + county + postcode", {"model": "multinomial"}),
    "no intercept": ("y ~ postcode + shop - 1", {}),
}


@pytest.mark.parametrize("name", FITS)
@pytest.mark.parametrize(("penalty", "strength"), [("ridge", 1e-8), ("elastic_net", 3e-3), ("lasso", 3e-4)])
@pytest.mark.parametrize("held", [True, False])
def test_the_arrow_gives_the_dense_fit(name, penalty, strength, held, monkeypatch, request):
    if not held:
        request.getfixturevalue("by_passes")
    formula, options = FITS[name]
    data, options = shops(800, 80), options | {"penalty": penalty, "strength": strength}
    arrow, dense = (fit_with(large, monkeypatch, data, formula, **options) for large in (True, False))
    np.testing.assert_allclose(
        column(arrow.coefficients, "estimate"), column(dense.coefficients, "estimate"), atol=1e-6
    )


def test_a_weak_lasso_moves_whole_factors_against_the_intercept_in_few_passes(by_passes, monkeypatch):
    data, options = shops(3_000, 80), {"formula": "y ~ x + shop + postcode", "penalty": "lasso", "strength": 1e-6}
    arrow, dense = (fit_with(large, monkeypatch, data, **options) for large in (True, False))
    assert_same(arrow.coefficients, dense.coefficients, 1e-5)
    assert row(arrow.statistics)["passes"] < 250


@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
def test_levels_past_any_dense_hessian_reach_the_optimum_in_little_memory(penalty, executing):
    executing(kernel="numpy")
    data, strength = shops(40_000, 20_000), 1e-5
    tracemalloc.start()
    try:
        fit = logit_sql.fit(data, "y ~ x + region + postcode", penalty=penalty, strength=strength)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 100e6 and row(fit.statistics)["passes"] <= 15

    residuals = data.with_columns(residual=pl.col("y") - column(fit.predict(data), "probability"))
    slopes = residuals.group_by(term=pl.format("postcode[{}]", "postcode")).agg(pl.col("residual").sum())
    levels = slopes.join(pl.DataFrame(fit.coefficients), on="term")
    b, slope = levels["estimate"].to_numpy(), levels["residual"].to_numpy() / (len(data) * strength)
    assert len(b) == data["postcode"].n_unique() > 10_000
    np.testing.assert_allclose(
        slope, b if penalty == "ridge" else np.where(b, np.sign(b), slope.clip(-1, 1)), atol=1e-4
    )


@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
def test_cross_validation_ends_in_the_dense_fit_at_its_strength(penalty, monkeypatch):
    data, formula = shops(1_500, 300), "y ~ x + county + postcode"
    chosen = fit_with(True, monkeypatch, data, formula, penalty=penalty)
    path = pl.DataFrame(chosen.penalty_path())
    best = path["log_loss"].arg_min()
    assert 0 < best < len(path) - 1
    dense = fit_with(False, monkeypatch, data, formula, penalty=penalty, strength=path["strength"][best])
    assert_same(chosen.coefficients, dense.coefficients, 1e-5)


@pytest.mark.parametrize(
    ("engine", "held"), [*product(["lazy", "pushdown", "postgres"], [True, False]), ("spark", True)]
)
def test_every_engine_gives_the_same_fit(engine, held, streamed, monkeypatch, request):
    data, formula = shops(1_500, 600), "y ~ x + county + postcode" + " + shop" * held
    options = {"penalty": "ridge", "strength": 1e-2}
    expected = logit_sql.fit(data, formula, **options)
    request.getfixturevalue("by_passes")
    monkeypatch.setattr(block_arrow_partition, "COUPLING_CELLS", 10**6 * held)
    if engine == "postgres":
        put_postgres(con := request.getfixturevalue("postgres"), "t", data)
        source = {"data": "t", "con": con}
    elif engine == "spark":
        source = {"data": request.getfixturevalue("spark").createDataFrame(data.to_arrow()).coalesce(2)}
    else:
        source = {"data": data.lazy()} if engine == "lazy" else {"data": relation(data), "pushdown": True}
    assert_same(logit_sql.fit(formula=formula, **source, **options).coefficients, expected.coefficients, 1e-6)


def test_a_warehouse_does_not_return_the_narrow_sums_for_every_level(streamed, monkeypatch):
    data, options = shops(1_500, 600), {"formula": "y ~ x + income + postcode", "penalty": "ridge", "strength": 1e-2}
    shared = logit_sql.fit(relation(data), pushdown=True, **options)
    monkeypatch.setattr(pushdown, "_MOST_SPARE_SUMS", 100)
    monkeypatch.setattr(pushdown, "_MOST_JOINT_CELLS", 100)
    apart = logit_sql.fit(relation(data), pushdown=True, **options)
    assert len(apart.statements) > len(shared.statements)
    assert_same(apart.coefficients, shared.coefficients)
