"""Firth's objective may have several peaks. Estimates, limits and tests must rest on the highest."""

import numpy as np
import polars as pl
import pytest
from helpers import assert_same
from scipy.optimize import minimize
from scipy.special import expit

import logit_sql
from logit_sql import execution

DROP = 1.920729410347
SEEDS = [1, 11, 16]  # each has a limit beyond the one that its fit's own peak gives


def tiny(seed):
    rng = np.random.default_rng(seed)
    n, p = rng.choice([12, 20, 40, 100]), rng.integers(2, 5)
    x = rng.normal(size=(n, p))
    if seed % 3:
        x[:, 0] = np.exp(1.5 * x[:, 0])
    if seed % 4 == 0:
        x[:, -1] = rng.random(n) < 0.3
    y = x @ rng.normal(size=p) * rng.choice([1, 3]) + rng.logistic(size=n) > 0
    return pl.DataFrame(x / x.std(axis=0)).with_columns(y=y.astype(float))


def height(theta, x, y):
    """The objective and its gradient."""
    eta = x @ theta
    weight = expit(eta) * expit(-eta)
    information = (x.T * weight) @ x + 1e-13 * np.eye(len(theta))
    leverage = weight * (x * np.linalg.solve(information, x.T).T).sum(axis=1)
    value = (y * eta - np.logaddexp(0, eta)).sum() + np.linalg.slogdet(information)[1] / 2
    return value, (y - expit(eta) + leverage * (0.5 - expit(eta))) @ x


def highest(x, y, starts, held, at):
    def lowered(others):
        value, gradient = height(np.insert(others, held, at), x, y)
        return -value, -np.delete(gradient, held)

    return max(-minimize(lowered, np.delete(start, held), jac=True, options={"maxiter": 40}).fun for start in starts)


@pytest.mark.parametrize("seed", [*SEEDS, 181, 247])
def test_no_start_finds_a_higher_point_at_a_limit_or_at_zero(seed):
    frame, rng = tiny(seed), np.random.default_rng(0)
    table = logit_sql.fit(frame, "y ~ .", firth=True).frame("coefficients")
    x, y = np.column_stack([np.ones(frame.height), frame.drop("y")]), frame["y"].to_numpy()
    estimate = table["estimate"].to_numpy()
    top = height(estimate, x, y)[0]
    starts = [estimate, *(estimate * np.exp(rng.normal(size=(6, 1))) + 4 * rng.normal(size=(6, len(estimate))))]
    for j, (low, high, statistic) in enumerate(table["conf_low", "conf_high", "statistic"].rows()):
        for at, drop in ((low, DROP), (high, DROP), (0, statistic**2 / 2)):
            assert highest(x, y, starts, j, at) < top - drop + 1e-5


def test_a_limit_lies_on_the_farther_peak():
    table = logit_sql.fit(tiny(11), "y ~ .", firth=True).frame("coefficients")
    assert table["conf_low"][2] < -3.1  # the fit's own peak ends at -3.08


@pytest.mark.parametrize("seed", SEEDS[:2])
def test_stacked_sums_and_groups_change_no_answer(seed):
    frame = tiny(seed)
    formula = "y ~ " + " + ".join(frame.columns[:-1])
    alone = logit_sql.fit(frame, formula, firth=True).frame("coefficients")
    with execution.using(small_rows=8, threads=1):
        assert_same(logit_sql.fit(frame, formula, firth=True).frame("coefficients"), alone, 1e-6)
    both = pl.concat([frame.with_columns(g=0), frame.with_columns(y=1 - pl.col("y"), g=1)])
    grouped = logit_sql.fit(both, formula, firth=True, group_by="g").frame("coefficients")
    assert_same(grouped.filter(g=0).drop("g"), alone, 1e-6)


def test_a_rare_level_without_events_takes_few_passes(caplog):
    rng = np.random.default_rng(0)
    rare = np.arange(3_000) < 30
    frame = pl.DataFrame({"x": rng.normal(size=3_000), "rare": rare, "y": (rng.random(3_000) < 0.4) & ~rare})
    with caplog.at_level("DEBUG", "logit_sql.solve"):
        logit_sql.fit(frame, "y ~ x + rare", firth=True, ci="wald")
    assert 0 < sum(message.startswith("Climb") for message in caplog.messages) < 20


def peak_warnings(frame, **options):
    found = logit_sql.fit(frame, "y ~ .", firth=True, **options).frame("warnings")
    return found.filter(code="several_peaks")["message"].to_list()


def test_several_peaks_along_a_profile_are_named():
    (message,) = peak_warnings(tiny(11))
    assert "column_1" in message or "The estimates" in message


@pytest.mark.parametrize("n_far", [1, 3])
def test_far_rows_give_the_estimates_several_peaks(n_far):
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    y = np.r_[x + rng.logistic(size=200) > 0, np.ones(n_far)]
    frame = pl.DataFrame({"x": np.r_[x, np.full(n_far, 1e5)], "y": y})
    (message,) = peak_warnings(frame, ci="wald")
    assert "The estimates" in message
    assert logit_sql.fit(frame, "y ~ x", firth=True).frame("coefficients")["estimate"][1] > 0.5


def test_a_level_without_events_has_one_peak():
    rng = np.random.default_rng(0)
    rare = np.arange(500) < 10
    assert not peak_warnings(
        pl.DataFrame({"x": rng.normal(size=500), "rare": rare, "y": (rng.random(500) < 0.4) & ~rare})
    )


@pytest.mark.parametrize("n", [500, 4_000, 12_000])
def test_searches_that_stop_early_are_as_exact(n):
    """With more rows, more of each search rests on the penalty at the fit."""
    rng = np.random.default_rng(n)
    x = np.column_stack([np.ones(n), rng.normal(size=n), np.exp(0.5 * rng.normal(size=n))])
    y = (x @ [-1, 1, 0.1] + rng.logistic(size=n) > 0).astype(float)
    table = logit_sql.fit(pl.DataFrame(x[:, 1:]).with_columns(y=y), "y ~ .", firth=True).frame("coefficients")
    estimate = table["estimate"].to_numpy()
    top = height(estimate, x, y)[0]
    for j, (low, high, statistic) in enumerate(table["conf_low", "conf_high", "statistic"].rows()):
        for at, drop in ((low, DROP), (high, DROP), (0, statistic**2 / 2)):
            assert highest(x, y, [estimate], j, at) == pytest.approx(top - drop, abs=2e-7, rel=0)
