"""Effects of many levels are interpolated, and must equal those that are summed over the rows for each level."""

import numpy as np
import polars as pl
import pytest
from helpers import assert_same

import logit_sql
from logit_sql.postestimation import level_sweep

LEVELS = [f"level {k:02}" for k in range(70)]


@pytest.fixture(scope="module")
def rows():
    rng, n = np.random.default_rng(0), 4_000
    code, x = rng.integers(0, len(LEVELS), n), rng.normal(size=n)
    latent = x + rng.normal(0, 0.4, len(LEVELS))[code] + rng.logistic(size=n)
    columns = {"f": np.array(LEVELS)[code], "x": x, "g": rng.choice(["a", "b"], n), "w": rng.uniform(1, 3, n)}
    return pl.DataFrame(
        {"y": latent > 0, "lost": (latent > 0) & (code != 7), "rank": np.digitize(latent, [-1, 1])} | columns
    )


@pytest.mark.parametrize(
    ("formula", "options", "swept"),
    [
        ("lost ~ x * g + f + offset(w)", {}, True),
        ("y ~ x + f", {"model": "probit", "sampling_weights": "w"}, True),
        ("y ~ x + f", {"model": "cloglog", "group_by": "g"}, True),
        ("rank ~ x + f", {"model": "ordinal"}, True),
        ("y ~ x * f", {}, True),  # where x is set
        ("y ~ I(x^2) * f", {}, False),
    ],
)
def test_interpolated_effects_equal_summed_ones(rows, monkeypatch, formula, options, swept):
    def tables():
        at = {"f": LEVELS, "x": 1}
        return [fit.frame("marginal_effects"), fit.frame("risk_contrasts"), fit.frame("adjusted_probabilities", at=at)]

    fit, shares, calls = logit_sql.fit(rows, formula, **options), level_sweep._shares, []
    monkeypatch.setattr(level_sweep, "_shares", lambda x: calls.append(x) or shares(x))
    interpolated = tables()
    assert bool(calls) == swept
    monkeypatch.setattr(level_sweep, "_cells", lambda *_: [])
    for found, expected in zip(interpolated, tables()):
        assert_same(found, expected, 1e-10)


@pytest.fixture(scope="module")
def crossed():
    rng, n, names = np.random.default_rng(1), 16_000, np.array([f"level {k:03}" for k in range(140)])
    code, x, treated = rng.integers(0, len(names), n), rng.normal(size=n), rng.integers(0, 2, n)
    latent = x + rng.normal(0, 0.3, (len(names), 2))[code, treated] + rng.logistic(size=n)
    y = (latent > 0) & ((code != 7) | (treated == 0))  # one cell is separated
    columns = {"f": names[code], "x": x, "treated": treated, "arm": np.array(["a", "b"])[treated]}
    return pl.DataFrame({"y": y, "rank": np.digitize(latent, [-1, 1]), "half": np.arange(n) % 2} | columns)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + treated * f", {}),
        ("rank ~ x * arm + f * arm", {"model": "ordinal"}),
        ("y ~ arm * f", {"group_by": "half"}),
    ],
)
def test_a_factor_is_swept_in_each_cell_of_its_partner(crossed, monkeypatch, formula, options):
    fit, shares, calls = logit_sql.fit(crossed, formula, **options), level_sweep._shares, []
    monkeypatch.setattr(level_sweep, "_shares", lambda x: calls.append(x) or shares(x))
    settings = [None, {"treated": 0.5} if "treated" in formula else {"arm": "b"}]
    interpolated = []
    for at in settings:
        interpolated.append(fit.frame("marginal_effects", at=at))
        assert calls
        calls.clear()
    monkeypatch.setattr(level_sweep, "_cells", lambda *_: [])
    for found, at in zip(interpolated, settings):
        assert_same(found, fit.frame("marginal_effects", at=at), 1e-10)


def test_other_rows_may_hold_more_values_than_the_fit_saw(crossed, monkeypatch):
    fit, others = logit_sql.fit(crossed, "y ~ x + treated * f"), crossed.head(500).with_columns(treated=pl.col("x"))
    found = fit.frame("marginal_effects", others)
    monkeypatch.setattr(level_sweep, "_cells", lambda *_: [])
    assert_same(found, fit.frame("marginal_effects", others), 1e-10)
