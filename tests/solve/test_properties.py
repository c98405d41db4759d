"""What must not change an answer: row order, units, batch size, the kernel, the sample, counted rows."""

import numpy as np
import polars as pl
import pytest
from helpers import MODELS, assert_same, assert_same_fit, column, generated, row
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import logit_sql
from logit_sql.api.checks import CHECKS
from logit_sql.engines import streaming

models = st.sampled_from(list(MODELS))


def results(fit, skip=("cross_validation", "interpret", "stability", "stability_bins")):
    """Every table that applies to the fit. Those that are skipped rest on a draw, or on a sample's deciles."""
    found, smaller = {}, fit.model.spec.formula.text + " - x - x:kind"
    for name in ("coefficients", "statistics", "warnings", *(name for name in CHECKS if name not in skip)):
        arguments = {
            "effective_level": {"variable": "x"},
            "odds_ratios": {"at": {"x": 1, "z": 2}},
            "compare": {"smaller": smaller},
            "compare_auc": {"other": smaller},
            "contrast": {"terms": {"x": 2, "kind[b]": -1}},
            "joint_test": {"terms": ["x", "kind"]},
            "pairwise": {"variable": "kind", "at": {"x": 1}},
        }.get(name, {})
        try:
            found[name] = fit.table(name, **arguments)
        except logit_sql.LogitError as error:
            dropped_rows = name == "compare" and fit.statistics["n_dropped"].to_numpy().any()
            assert ("different rows" if dropped_rows else "does not apply") in str(error)
    return found


def assert_same_results(a, b, tolerance=1e-7):
    a, b = results(a), results(b)
    assert a.keys() == b.keys()
    for name in a:
        assert_same(a[name], b[name], tolerance)


@given(models, st.integers(0, 1000), st.integers(1, 300))
@settings(max_examples=25)
def test_row_order_and_batch_size(model, seed, size):
    rows, formula = generated(300, seed % 5), f"{MODELS[model]} ~ x * kind + z"
    expected = logit_sql.fit(rows, formula, model=model)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streaming, "block_rows", lambda coding: size + 7)
        assert_same_fit(logit_sql.fit(rows.sample(fraction=1, shuffle=True, seed=seed), formula, model=model), expected)


@given(models, st.integers(-12, 12), st.sampled_from([0, 2000, -1.7e9]))
def test_units_and_origin(model, power, origin):
    rows, formula = generated().with_columns((pl.col("x") * 1024).round()), f"{MODELS[model]} ~ x + z + kind"
    plain = logit_sql.fit(rows, formula, model=model)
    moved = logit_sql.fit(rows.with_columns(x=(pl.col("x") + origin) * 10.0**power), formula, model=model)
    slopes = pl.col("variable").is_in(["x", "z", "kind"])
    a, b = (pl.DataFrame(fit.coefficients).filter(slopes) for fit in (moved, plain))
    assert_allclose(a["statistic"], b["statistic"], rtol=1e-7)
    assert_allclose(a.filter(term="x")["estimate"] * 10.0**power, b.filter(term="x")["estimate"], rtol=1e-7)
    assert_same(moved.statistics, plain.statistics)


def test_a_cubic_in_the_year_and_an_interaction_with_epoch_seconds(data):
    rows = data.with_columns(t=(5 * pl.col("x")).round())
    for formula, origin in (("y ~ t + I(t^2) + I(t^3)", 2000), ("y ~ t * kind", 1.7e7), ("y ~ t * z", 1.7e7)):
        near, far = (logit_sql.fit(rows.with_columns(pl.col("t") + shift), formula) for shift in (0, origin))
        assert_same(far.coefficients[-1:], near.coefficients[-1:], 1e-6)
        assert_same(
            far.predict(rows.with_columns(pl.col("t") + origin), interval=True)[:, -3:],
            near.predict(rows, interval=True)[:, -3:],
            1e-6,
        )


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("options", [{}, {"vcov": "HC1"}, {"cluster": "household"}, {"group_by": ["flag"]}])
def test_counts_equal_repeated_rows(data, model, options):
    rows = data.with_columns(z=pl.when(pl.col("household") > 3).then("z"))
    repeated = rows[np.repeat(np.arange(len(rows)), rows["count"])]
    formula = f"{MODELS[model]} ~ x + z + kind"
    counted = logit_sql.fit(rows, formula, model=model, weights="count", **options)
    assert_same_results(counted, logit_sql.fit(repeated, formula, model=model, **options))


@pytest.mark.parametrize("options", [{}, {"firth": True}, {"model": "probit"}, {"ci": "profile"}])
def test_trials_equal_single_rows(data, options):
    rows = data.head(120).with_columns(n=pl.col("count") + 2 * pl.col("y"), y=pl.col("y") + pl.col("count") // 2)
    single = rows[np.repeat(np.arange(len(rows)), rows["n"])].with_columns(
        y=pl.int_range(pl.len()).over("x") < pl.col("y")
    )
    a, b = (
        results(f)
        for f in (
            logit_sql.fit(rows, "y ~ x + z + kind", trials="n", **options),
            logit_sql.fit(single, "y ~ x + z + kind", **options),
        )
    )
    for name in a:
        assert_same(a[name], b[name], 1e-6, ignore=["event"])


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("options", [{"weights": "count"}, {"group_by": ["region"], "cluster": "household"}])
def test_the_compiled_kernel_equals_numpy(request, model, options):
    rows, formula = generated(2_500), f"{MODELS[model]} ~ x * kind + log(z) + flag + I(abs(x)^1.5)"
    expected = results(
        logit_sql.fit(rows, formula, model=model, **options), skip=("interpret", "effective_level", "compare")
    )
    request.getfixturevalue("compiled")
    for name, table in results(
        logit_sql.fit(rows, formula, model=model, **options), skip=("interpret", "effective_level", "compare")
    ).items():
        assert_same(table, expected[name], 1e-7)


@pytest.mark.parametrize("width", [1, 2, 3, 7, 8, 9, 17])
@pytest.mark.parametrize("n_groups", [1, 3, 40])
def test_the_compiled_kernel_at_any_width(request, width, n_groups):
    rng = np.random.default_rng(width)
    rows = (
        generated(3_001)
        .with_columns(pl.DataFrame(rng.normal(size=(3_001, width))).get_columns())
        .with_columns(g=pl.col("household") % n_groups)
    )
    formula, options = (
        f"y ~ kind + {' + '.join(rows.columns[-1 - width : -1])}",
        {"group_by": ["g"], "firth": True, "ci": "wald"},
    )
    expected = logit_sql.fit(rows, formula, **options)
    request.getfixturevalue("compiled")
    assert_same_fit(logit_sql.fit(rows, formula, **options), expected, 1e-7)
    request.getfixturevalue("streamed")  # groups then stay shuffled
    assert_same_fit(logit_sql.fit(rows, formula, **options), expected, 1e-7)


SHAPES = {
    "plain": lambda rows: rows,
    "sorted by a predictor": lambda rows: rows.sort("x"),
    "sorted by the outcome": lambda rows: rows.sort("y", "grade"),
    "a rare level": lambda rows: rows.with_columns(
        kind=pl.when(pl.col("household") < 6).then(pl.lit("rare")).otherwise("kind")
    ),
    "a rare flag": lambda rows: rows.with_columns(flag=pl.col("household") < 4),
    "a late NaN": lambda rows: rows.with_columns(
        z=pl.when(pl.int_range(pl.len()) == 200_000).then(np.nan).otherwise("z")
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("model", MODELS)
def test_the_sample_changes_the_passes_and_not_the_answer(without_sample, model, shape):
    rows, formula = SHAPES[shape](generated(250_000)), f"{MODELS[model]} ~ x + z + kind + flag"
    warm = logit_sql.fit(rows, formula, model=model)
    without_sample()
    cold = logit_sql.fit(rows, formula, model=model)
    assert_same_fit(warm, cold, 1e-7, ignore=["p_value"])
    assert_allclose(column(warm.coefficients, "estimate"), column(cold.coefficients, "estimate"), atol=1e-10)
    assert row(warm.statistics)["accuracy"] == row(cold.statistics)["accuracy"]
    if shape != "a rare flag":
        assert row(warm.statistics)["passes"] < row(cold.statistics)["passes"]


def test_large_checks_equal_their_exact_forms(executing, without_sample):
    rows = generated(260_000)
    fit, clustered = (logit_sql.fit(rows, "y ~ x + z + kind + flag", cluster=c) for c in (None, "household"))
    fast = {name: fit.table(name) for name in ("hosmer_lemeshow", "classification", "best_threshold")}
    tests = fit.term_tests("likelihood_ratio")
    executing(ranked_rows=10**9, cluster_memory=500_000)
    without_sample()
    exact, exact_clustered = (logit_sql.fit(rows, "y ~ x + z + kind + flag", cluster=c) for c in (None, "household"))
    assert_same_fit(clustered, exact_clustered, 1e-7, ignore=["p_value"])
    assert_same(tests, exact.term_tests("likelihood_ratio"), 1e-6)
    assert_same(fast["hosmer_lemeshow"], exact.hosmer_lemeshow(), 1e-7)
    binned, whole = row(fast["classification"]), row(exact.classification())
    assert abs(binned["auc"] - whole["auc"]) <= binned["auc_error_bound"] < 2e-5 and whole["auc_error_bound"] == 0
    assert 0 <= row(fast["best_threshold"])["cost"] - row(exact.best_threshold())["cost"] <= 5


@pytest.mark.parametrize("model", MODELS)
def test_merging_discrete_rows(executing, model):
    rows = generated(20_000).with_columns(
        x=pl.when(pl.col("household") > 9).then(pl.col("x").round()), z=pl.col("count") + 1
    )
    formula = f"{MODELS[model]} ~ x + z + kind"
    merged = logit_sql.fit(rows, formula, model=model, vcov="HC1")
    assert merged._estimation.observations.counted
    executing(merge_equal_rows=False)
    assert_same_results(merged, logit_sql.fit(rows, formula, model=model, vcov="HC1"))


def test_a_wide_fit_steps_by_the_samples_hessian(executing, without_sample):
    executing(wide_terms=2)
    rows = generated(160_000)
    wide = logit_sql.fit(rows, "y ~ x + z + flag")
    without_sample()
    assert_same_fit(wide, logit_sql.fit(rows, "y ~ x + z + flag"), 1e-7, ignore=["p_value"])


def test_a_sample_skimmed_from_sorted_parquet(tmp_path, executing, without_sample):
    executing(memory=1_000, sample_rows=9_000)
    rows = generated(200_000).sort("x")
    rows.write_parquet(tmp_path / "a.parquet", row_group_size=1_000)
    skimmed = logit_sql.fit(tmp_path / "a.parquet", "y ~ x + z")
    without_sample()
    assert_same_fit(skimmed, logit_sql.fit(rows, "y ~ x + z"), 1e-7, ignore=["p_value"])
