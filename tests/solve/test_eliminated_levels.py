"""The shortcuts for a factor of many levels give the answers of the dense algebra."""

import numpy as np
import polars as pl
import pytest
from helpers import assert_same, assert_same_fit

import logit_sql
from logit_sql.estimation.collinearity import inflation, is_high
from logit_sql.solve import linalg


def rows(seed, n_levels, n=4_000):
    rng = np.random.default_rng(seed)
    level, x = rng.integers(0, n_levels, n), rng.normal(size=n)
    of_level = rng.normal(size=n_levels)[level]
    y = x + of_level + rng.logistic(size=n) > 0
    near = of_level + rng.normal(size=n) * 10 ** rng.uniform(-3, 0)
    kind = np.where(rng.random(n) < 10 ** rng.uniform(-2, 0), rng.integers(0, 3, n), level % 3)
    return pl.DataFrame(
        {"y": y, "x": x, "near": near, "fixed": of_level, "site": level, "kind": kind, "grade": y + (x > 1) * 1}
    )


@pytest.mark.parametrize(
    ("formula", "model"),
    [
        ("y ~ x + C(site) + C(kind) + near", "logit"),
        ("y ~ fixed + C(site) + x", "logit"),
        ("y ~ 0 + C(site)", "probit"),
        ("y ~ x * C(site)", "cloglog"),
        ("grade ~ near + C(site)", "ordinal"),
        ("grade ~ near + C(site)", "multinomial"),
    ],
)
def test_eliminating_levels_changes_nothing(formula, model, monkeypatch):
    data = rows(0, 110)
    dense = logit_sql.fit(data, formula, model=model)
    monkeypatch.setattr(linalg, "_LARGE", 50)
    eliminated = logit_sql.fit(data, formula, model=model)
    assert_same_fit(eliminated, dense, 1e-6)
    assert_same(eliminated.warnings, dense.warnings)


@pytest.mark.parametrize("seed", range(25))
def test_the_bound_on_inflation_hides_no_warning(seed):
    terms = ["x", "near", "C(kind)", "C(site)"]
    fit = logit_sql.fit(rows(seed, 4 + seed, 1_500), "y ~ " + " + ".join(terms[seed % 3 :]))
    warned = fit.frame("warnings").filter(code="collinearity")
    assert warned.height == is_high(*inflation(fit.model)).sum()
