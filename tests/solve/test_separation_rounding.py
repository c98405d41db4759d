"""Separation is found where nearly collinear columns magnify the Hessian's rounding."""

import numpy as np
import polars as pl
import pytest
from helpers import BINARY, column
from scipy import optimize

import logit_sql
from logit_sql.solve.linalg import Cholesky

from .test_separation import constraints, without_finite_value


def routes(seed, n=30):
    """The distance is all but decided by the origin, as for one aircraft's flights."""
    rng = np.random.default_rng(seed)
    origin, delay = rng.choice(3, n, p=[0.6, 0.3, 0.1]), rng.integers(-9, 30, n)
    detour = (rng.random(n) < 0.08) * 10 ** rng.integers(0, 4)
    distance = 10 ** rng.integers(2, 5) + 2 * origin + detour
    late = 0.1 * delay - 1.5 + rng.logistic(size=n) > 0
    return pl.DataFrame({"g": seed, "delay": delay, "distance": distance, "origin": origin, "y": late.astype(int)})


@pytest.mark.parametrize("model", BINARY)
@pytest.mark.parametrize("n_groups", [60, 400])
def test_a_column_that_the_remaining_rows_alias(model, n_groups):
    tables = [routes(seed) for seed in range(n_groups)]
    fit = logit_sql.fit(pl.concat(tables), "y ~ delay + distance + C(origin)", model=model, group_by="g")
    statuses = column(fit.statistics, "status")
    for g, rows in enumerate(tables):
        x = rows.select("delay", pl.col("distance") - pl.col("distance").min(), *rows["origin"].to_dummies()).to_numpy()
        a = constraints(x, rows["y"].to_numpy(), model)
        gains = -optimize.linprog(-a.sum(axis=0), -a, np.zeros(len(a)), bounds=(-1, 1)).fun
        assert statuses[g] == ("separated" if gains > 1e-7 else "ok"), g


@pytest.mark.parametrize("seed", [10, 31, 110, 128])
def test_a_column_that_no_longer_varies_in_a_matched_set(seed):
    """With a single set, the same slopes are separated as in a plain fit."""
    rows, formula = routes(seed).with_columns(s=1), "y ~ delay + distance + C(origin)"
    plain, matched = (logit_sql.fit(rows, formula, matched=sets) for sets in (None, "s"))
    assert column(matched.coefficients, "status").tolist() == column(plain.coefficients, "status").tolist()[1:]


@pytest.mark.parametrize("seed", range(4))
def test_a_few_rows_that_alone_tell_two_factors_apart(seed):
    rng, n = np.random.default_rng(seed), 5000
    a, x = rng.integers(0, 3, n), rng.normal(size=n)
    b, y = a + 1, np.digitize(x + rng.logistic(size=n), [-1, 1])
    a[-6:], b[-6:], y[-6:] = [0, 0, 1, 1, 1, 2], 0, [0, 2, 0, 1, 2, 2]
    fit = logit_sql.fit(pl.DataFrame({"x": x, "a": a, "b": b, "y": y}), "y ~ x + C(a) + C(b)", model="multinomial")
    design = np.column_stack([np.ones(n), x, a == 1, a == 2, b == 1, b == 2, b == 3])
    # The last hundred rows already hold every class in every common cell.
    expected = without_finite_value(constraints(design[-100:], y[-100:], "multinomial"))
    assert column(fit.coefficients, "status").tolist() == np.where(expected, "separated", "ok").tolist()


@pytest.mark.parametrize("origin", [10_000, 100_000, 20_240_101])
def test_a_column_far_from_zero(origin):
    rng, n = np.random.default_rng(0), 40 * 50
    x, later = rng.normal(size=n), np.arange(n) % 50 < 3
    rows = pl.DataFrame(
        {"g": np.arange(n) // 50, "x": x, "day": origin + later, "y": (x > rng.logistic(size=n)) & ~later}
    )
    fit = pl.DataFrame(logit_sql.fit(rows, "y ~ x + day", group_by="g").coefficients)
    limit = pl.DataFrame(logit_sql.fit(rows.filter(~later), "y ~ x", group_by="g").coefficients)
    assert fit["status"].to_list() == ["separated", "ok", "separated"] * 40
    np.testing.assert_allclose(fit.filter(term="x")["estimate"], limit.filter(term="x")["estimate"], atol=1e-6)


def test_a_matrix_that_is_singular_but_for_rounding_is_solved():
    rng = np.random.default_rng(0)
    origin = rng.integers(0, 2, (40_000, 30))
    x = np.stack([np.ones(origin.shape), rng.choice([100, 760, 2020], (len(origin), 1)) + 2 * origin, origin], axis=2)
    matrices = (x.mT * rng.random((len(x), 1, 30))) @ x
    solved = Cholesky(matrices, np.ones((len(x), 3), bool)).solve_many(matrices[:, :, :1])
    np.testing.assert_allclose(matrices @ solved, matrices[:, :, :1], rtol=1e-6)
