"""Separation and aliasing. A linear programme is the oracle for which terms have no finite value."""

import numpy as np
import polars as pl
import pytest
from helpers import BINARY, MODELS, assert_same, assert_same_fit, codes, column, frame, generated, row
from scipy import linalg, optimize

import logit_sql


def constraints(x, y, model):
    """Rows a such that a direction d lowers no row's likelihood exactly when every a'd >= 0."""
    classes, k = np.unique(y, return_inverse=True)[1], len(set(y))
    if model == "ordinal":
        cuts = np.eye(k - 1)
        above = [np.r_[cuts[c], -v[1:]] for v, c in zip(x, classes) if c < k - 1]
        return np.array(above + [np.r_[-cuts[c - 1], v[1:]] for v, c in zip(x, classes) if c > 0])
    units = np.eye(k)[:, 1:]
    return np.array(
        [np.kron(units[c] - units[other], v) for v, c in zip(x, classes) for other in range(k) if other != c]
    )


def without_finite_value(a):
    n, k = a.shape
    # Maximise the number of rows that gain: max sum(t) with 0 <= t <= 1 and t <= a'd.
    bounds = [(None, None)] * k + [(0, 1)] * n
    gains = optimize.linprog(np.r_[np.zeros(k), -np.ones(n)], np.hstack([-a, np.eye(n)]), np.zeros(n), bounds=bounds).x[
        k:
    ]
    remaining = np.vstack([a[gains < 0.5], np.zeros(k)])
    return (np.abs(linalg.null_space(remaining)) > 1e-9).any(axis=1)


def small_table(seed, model):
    rng = np.random.default_rng(seed)
    n = int(rng.integers(12, 45))
    x = np.column_stack(
        [rng.integers(0, 2, n), rng.integers(-2, 3, n), rng.random(n) < 0.2, rng.normal(size=n).round(2)]
    )
    latent = x @ rng.normal(0, 1.5, 4) + rng.logistic(size=n)
    y = np.digitize(latent, np.quantile(latent, [0.5] if MODELS[model] == "y" else [0.4, 0.75]))
    return pl.DataFrame(x, ["a", "b", "c", "d"]).with_columns(y=y), np.column_stack([np.ones(n), x]), y


@pytest.mark.parametrize("model", MODELS)
def test_exactly_the_terms_that_a_linear_programme_finds(model):
    tables = [small_table(seed, model) for seed in range(70)]
    tables = [table for table in tables if np.linalg.matrix_rank(table[1]) == 5]
    stacked = pl.concat(table[0].with_columns(g=pl.lit(g)) for g, table in enumerate(tables))
    together = pl.DataFrame(logit_sql.fit(stacked, "y ~ a + b + c + d", model=model, group_by=["g"]).coefficients)
    n_separated = 0
    for g, (rows, x, y) in enumerate(tables):
        fit, expected = (
            logit_sql.fit(rows, "y ~ a + b + c + d", model=model),
            without_finite_value(constraints(x, y, model)),
        )
        assert column(fit.coefficients, "status").tolist() == np.where(expected, "separated", "ok").tolist(), g
        assert ("separation" in codes(fit)) == expected.any()
        assert_same(together.filter(g=g).drop("g"), fit.coefficients, 1e-6)
        n_separated += expected.any()
    assert 5 < n_separated < len(tables) - 3


@pytest.mark.parametrize("n", [600, 200_000])
@pytest.mark.parametrize("model", [*BINARY, "ordinal"])
def test_other_terms_take_their_limiting_values(model, n):
    outcome, rare = MODELS[model], pl.col("household") % 20 == 0
    rows = generated(n).with_columns(
        pl.when(rare).then(0).otherwise(outcome).alias(outcome),
        kind=pl.when(rare).then(pl.lit("trial")).otherwise("kind"),
    )
    fit = logit_sql.fit(rows, f"{outcome} ~ x + kind", model=model)
    limit = logit_sql.fit(rows.filter(~rare), f"{outcome} ~ x + kind", model=model)
    assert_same(fit.coefficients[:-1], limit.coefficients, 1e-7, ignore=["n"])
    set_aside = row(frame(fit.coefficients).drop("n", "n_dropped"), term="kind[trial]")
    assert [v for v in set_aside.values() if v is not None] == ["kind[trial]", "kind", "trial", "separated"]
    assert row(fit.statistics)["log_likelihood"] == pytest.approx(row(limit.statistics)["log_likelihood"])
    assert row(fit.statistics)["status"] == "separated"
    message = row(fit.warnings, code="separation")["message"]
    assert "kind = 'trial'" in message and "Merge levels" in message and ("firth" in message) == (model == "logit")
    scored = fit.predict(rows.filter(rare), separated="limit")[:, rows.width]
    assert scored.unique().to_list() == [1 if model == "ordinal" else 0]
    assert fit.predict(rows)[:, rows.width].is_null().equals(rows["kind"] == "trial")


@pytest.mark.parametrize("n", [300, 170_000])
def test_complete_separation_by_a_sum(n, streamed):
    rows = generated(n).with_columns(y=pl.col("x") + pl.col("z") > 4)
    fit = logit_sql.fit(rows, "y ~ x + z")
    assert set(column(fit.coefficients, "status")) == {"separated"}
    assert row(fit.statistics)["accuracy"] == 1
    assert "a combination of 'x', 'z'" in fit.warnings["message"][0].as_py()


def test_reference_level_without_events_spares_the_other_terms(data):
    rows = data.with_columns(y=pl.col("y") * (pl.col("kind") != "a"))
    fit = logit_sql.fit(rows, "y ~ x + kind", reference={"kind": "a"})
    assert column(fit.coefficients, "status").tolist() == ["separated", "ok", "separated", "separated"]
    assert all("kind = 'a'" in message for message in column(fit.warnings, "message"))


@pytest.mark.parametrize("model", MODELS)
def test_a_default_reference_level_has_the_outcomes(data, model):
    outcome = MODELS[model]
    lone = (pl.col("kind") == "a") & (pl.col("region") != "west")
    rows = data.with_columns(pl.when(lone).then(pl.col(outcome).min()).otherwise(outcome).alias(outcome))
    formula, options = f"{outcome} ~ x + kind", {"model": model}
    by_region = logit_sql.fit(rows, formula, group_by=["region"], **options)
    for region, reference in (("east", "b"), ("west", "a")):
        own = rows.filter(region=region)
        fit, chosen = (logit_sql.fit(own, formula, reference=r, **options) for r in ({}, {"kind": reference}))
        assert_same_fit(fit, chosen)
        assert_same(frame(by_region.coefficients).filter(region=region).drop("region"), fit.coefficients)
        assert_same(logit_sql.from_json(by_region.to_json()).predict(own), fit.predict(own))
        assert ("reference" in codes(fit)) == (reference == "b")


def test_a_separated_class_is_named(data):
    rows = data.filter((pl.col("kind") != "c") | (pl.col("choice") != "walk"))
    fit = logit_sql.fit(rows, "choice ~ x + kind", model="multinomial")
    assert row(fit.coefficients, status="separated")["outcome"] == "walk"
    assert "'walk'" in row(fit.warnings, code="separation")["message"]


def test_ties_on_the_boundary_at_a_far_origin():
    t = 1.7e9 + np.repeat(np.arange(9.0), 10)
    y = np.where(t == 1.7e9 + 4, np.arange(90) % 3 == 0, t > 1.7e9 + 4)
    fit = logit_sql.fit(pl.DataFrame({"y": y, "t": t, "x": np.sin(np.arange(90))}), "y ~ t + x")
    assert column(fit.coefficients, "status").tolist() == ["separated", "separated", "ok"]


@pytest.mark.parametrize("model", BINARY)
@pytest.mark.parametrize("far", [30, 900, 1e9])
@pytest.mark.parametrize("right", [True, False])
def test_one_far_row_is_no_alarm(data, model, far, right):
    rows = pl.concat([data["y", "x"], pl.DataFrame({"y": [int(right)], "x": [float(far)]})])
    fit = logit_sql.fit(rows, "y ~ x", model=model)
    assert row(fit.statistics)["status"] == "ok"
    if right:
        assert_same(fit.coefficients, logit_sql.fit(data, "y ~ x", model=model).coefficients, 1e-6, ignore=["n"])


def test_large_finite_coefficients_are_no_alarm():
    counts = pl.DataFrame({"x": [0, 0, 1, 1], "y": [0, 1, 0, 1], "n": [10**9, 1, 1, 10**9]})
    assert row(logit_sql.fit(counts, "y ~ x", weights="n").coefficients, term="x")["odds_ratio"] == pytest.approx(1e18)
    x = np.arange(2000.0)
    y = np.where(np.isin(x, [999, 1000]), x == 999, x > 999.5)
    assert row(logit_sql.fit(pl.DataFrame({"x": x, "y": y}), "y ~ x").statistics)["status"] == "ok"


@pytest.mark.parametrize("n", [600, 1_000_000])
@pytest.mark.parametrize("model", MODELS)
def test_the_later_of_aliased_terms_is_set_aside(model, n):
    rows = generated(n).with_columns(
        total=0.1 * pl.col("x") + 0.7 * pl.col("z") + 1e3, is_b=pl.col("kind") == "b", same=3
    )
    fit = logit_sql.fit(rows, f"{MODELS[model]} ~ x + z + kind + total + is_b + same", model=model)
    plain = logit_sql.fit(rows, f"{MODELS[model]} ~ x + z + kind", model=model)
    assert_same(pl.DataFrame(fit.coefficients).filter(status="ok"), plain.coefficients, 1e-7)
    assert_same(fit.statistics, plain.statistics)
    assert column(fit.warnings, "term").tolist() == ["total", "is_b", "same"]
    assert "'x', 'z'" in row(fit.warnings, term="total")["message"]


def test_an_empty_interaction_cell(data):
    rows = data.filter((pl.col("kind") != "c") | (pl.col("region") != "west"))
    fit = logit_sql.fit(rows, "y ~ kind * region")
    assert row(fit.coefficients, status="aliased")["term"] == "kind[c]:region[west]"
    assert row(fit.statistics)["lr_df"] == 7
    assert row(fit.term_tests(), variable="kind:region")["df"] == 3


def test_an_unconverged_fit_gives_no_numbers(data):
    fit = logit_sql.fit(data, "y ~ x + z", max_iter=1)
    assert fit.coefficients["p_value"].null_count == fit.coefficients["estimate"].null_count == 3
    assert (row(fit.statistics)["converged"], row(fit.statistics)["lr_p_value"]) == (False, None)
    assert codes(fit) == {"not_converged"} and "p-value" not in str(fit)
    assert fit.predict(data)["probability"].null_count() == len(data)


@pytest.mark.parametrize("options", [{"firth": True}, {"ci": "profile"}])
def test_profile_limits_are_found_in_tiny_nearly_separated_tables(options):
    stacked = pl.concat(small_table(seed, "logit")[0].with_columns(g=pl.lit(seed)) for seed in range(100, 500))
    terms = (
        logit_sql.fit(stacked, "y ~ a + b + c + d", group_by="g", **options).frame("coefficients").filter(status="ok")
    )
    assert terms.select(pl.col("estimate").is_between("conf_low", "conf_high")).to_series().all(ignore_nulls=False)


@pytest.mark.parametrize("model", BINARY)
@pytest.mark.parametrize("tol", [None, 1e-3])
@pytest.mark.parametrize("n", [200, 5000])
def test_small_levels_with_one_outcome_are_separated_under_every_link(model, tol, n):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        x, kind = rng.normal(size=n), rng.choice(["a", "b"], n)
        y = rng.random(n) < 1 - np.exp(-np.exp(-1 - seed % 3 + 0.5 * x))
        kind[:15], y[:15] = np.repeat(["c", "d", "e"], [5, 2, 8]), np.repeat([True, True, seed % 2], [5, 2, 8])
        fit = logit_sql.fit(pl.DataFrame({"x": x, "kind": kind, "y": y}), "y ~ x + kind", model=model, tol=tol)
        assert fit.coefficients["status"].to_pylist() == ["ok"] * 3 + ["separated"] * 3, seed


def years(seed):
    rng = np.random.default_rng(seed)
    level = rng.choice(list("abcd"), 1_500)
    y = (rng.random(1_500) < 0.5) & (level != "bcd"[seed % 3])
    return pl.DataFrame({"y": y, "f": level, "x": rng.normal(size=1_500), "year": rng.integers(2000, 2021, 1_500)})


@pytest.mark.parametrize("seed", range(6))
def test_a_separated_level_leaves_the_other_levels_their_powers_of_the_year(seed):
    data, lost = years(seed), "bcd"[seed % 3]
    powers = " + ".join(["year", "I(year^2)", "I(year^3)", "I(year^4)"][: 3 + seed % 2])
    formula = f"y ~ x + f * ({powers})"
    found = frame(logit_sql.fit(data, formula).coefficients)
    assert found["status"].to_list() == ["separated" if level == lost else "ok" for level in found["level"]]
    others = frame(logit_sql.fit(data.filter(pl.col("f") != lost), formula).coefficients)
    np.testing.assert_allclose(found["statistic"].drop_nulls(), others["statistic"], atol=1e-3)


def test_the_fourth_power_of_a_year_is_estimated():
    raw, centred = (
        frame(logit_sql.fit(data, "y ~ year + I(year^2) + I(year^3) + I(year^4)").coefficients).row(-1, named=True)
        for data in (years(0), years(0).with_columns(pl.col("year") - 2010))
    )
    assert raw["std_error"] == pytest.approx(centred["std_error"], rel=1e-4)
    assert raw["statistic"] == pytest.approx(centred["statistic"], abs=1e-4)


def statuses(rows, formula):
    return dict(frame(logit_sql.fit(rows, formula).coefficients).select("term", "status").rows())


@pytest.mark.filterwarnings("ignore::logit_sql.LogitWarning")
@pytest.mark.parametrize("seed", [92, 296, 677, 713])
def test_a_calendar_year_sets_aside_the_terms_that_a_count_of_years_does(seed):
    rng = np.random.default_rng(seed)
    n = rng.choice([25, 50, 120])
    site, visits = (rng.random(n) ** 2 * 6).astype(int), rng.poisson(0.5, n)
    year, arm = rng.integers(0, rng.choice([8, 10, 15]), n), rng.choice(["p", "q"], n)
    y = rng.logistic(size=n) + visits + 0.3 * site > rng.choice([2.5, 4])
    rows = pl.DataFrame({"y": y, "year": year, "site": site.astype(str), "arm": arm})
    formula = "y ~ year * arm + site"
    assert statuses(rows.with_columns(pl.col("year") + 2010), formula) == statuses(rows, formula)
