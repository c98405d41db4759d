"""Large fits on awkward generated data, against a plain Newton. LOGIT_SQL_DRAWS=1000 makes it the long run."""

import os

import numpy as np
import polars as pl
import pytest
from helpers import MODELS, column, relation
from numpy.testing import assert_allclose
from reference_fit import newton

import logit_sql

DRAWS = int(os.environ.get("LOGIT_SQL_DRAWS", 16))
SENTINELS = (99_999, -9_999, 999_999_999, -999_999_999, 1e12)


def predictor(rng, n):
    """Values, and a coefficient that suits their bulk."""
    values = [
        lambda: rng.normal(size=n),
        lambda: rng.lognormal(4, rng.uniform(1, 3), n),
        lambda: rng.standard_cauchy(n),
        lambda: rng.pareto(0.8, n),
        lambda: rng.normal(2000, 15, n).round(),
        lambda: (rng.random(n) < 0.03) * rng.exponential(500, n),
    ][rng.integers(6)]()
    spread = np.subtract(*np.quantile(values, [0.99, 0.01]))
    return values, rng.choice([0, 0.05, 1, 2.5]) * rng.choice([-1, 1]) / spread


def outcome(rng, model, eta, rare):
    n = len(eta)
    if model == "multinomial":
        utilities = np.column_stack([0 * eta, eta - 4.5 * rare, 0.3 - 0.5 * eta])
        return (utilities + rng.gumbel(size=(n, 3))).argmax(axis=1)
    if model == "ordinal":
        return np.digitize(eta + rng.logistic(size=n), [-1, 0.3, 5 if rare else 1.5])
    if model == "cloglog":
        return (0.8 * eta + rng.gumbel(size=n) > (5 if rare else 1)).astype(int)
    if model == "probit":
        return (0.6 * eta + rng.normal(size=n) > (2.5 if rare else 0.5)).astype(int)
    return (eta + rng.logistic(size=n) > (5 if rare else 1)).astype(int)


def drawn(seed):
    rng, model = np.random.default_rng([11, seed]), list(MODELS)[seed % len(MODELS)]
    n = int(rng.integers(152_000, 230_000))
    values, slopes = zip(*(predictor(rng, n) for _ in range(rng.integers(2, 5))))
    x, level = np.array(values), rng.choice(3, n, p=[0.6, 0.38, 0.02])
    eta = np.array(slopes) @ (x - np.median(x, axis=1, keepdims=True)) + 0.3 * level
    y = outcome(rng, model, eta, rare=rng.random() < 0.4)
    if rng.random() < 0.6:  # codes for "unknown", which say nothing about the outcome
        rows = rng.choice(n, rng.choice([1, 1, 2, 30]))
        for j in rng.choice(len(x), rng.choice([1, 1, 2]), replace=False):
            x[j, rows if rng.random() < 0.5 else rng.choice(n, len(rows))] = rng.choice(SENTINELS)
    frame = pl.DataFrame({"y": y} | {f"x{j}": v for j, v in enumerate(x)})
    if rng.random() < 0.5:
        frame = frame.with_columns(g=pl.Series(["a", "b", "c"]).gather(level))
    if rng.random() < 0.4:
        frame = frame.sort(rng.choice(frame.columns))
    if rng.random() < 0.4:
        late = pl.int_range(pl.len()).is_in(rng.integers(n - 20_000, n, 3).tolist())
        frame = frame.with_columns(x0=pl.when(late).then(rng.choice([None, np.nan])).otherwise("x0"))
    return model, frame, rng


TIED = pytest.mark.xfail(strict=True, reason="far rows tie two classes past a double's digits: not_converged")


@pytest.mark.parametrize("seed", [pytest.param(seed, marks=[TIED] * (seed == 968)) for seed in range(DRAWS)])
def test_a_large_fit_is_the_exact_maximum(seed, executing):
    model, frame, rng = drawn(seed)
    way = rng.choice(["memory", "memory", "scanned", "duckdb"])
    executing(kernel=rng.choice(["compiled", "compiled", "numpy"]), memory=1e6 if way == "scanned" else 300e6)
    source = {"memory": frame, "scanned": frame.lazy()}.get(way) if way != "duckdb" else relation(frame)
    fit = logit_sql.fit(source, "y ~ .", model=model)
    assert set(column(fit.coefficients, "status")) == {"ok"}

    used = frame.drop_nulls().drop_nans()
    assert column(fit.statistics, "n_dropped") == frame.height - used.height
    dummies = [used["g"] == level for level in "bc"] if "g" in used else []
    design = np.column_stack([np.ones(used.height), *used.select("^x.$"), *dummies])
    found = column(fit.coefficients, "estimate")
    estimates, errors = newton(model, design, used["y"].to_numpy(), found)
    assert_allclose((found - estimates) / errors, 0, atol=1e-6)
    assert_allclose(column(fit.coefficients, "std_error"), errors, rtol=1e-6)
