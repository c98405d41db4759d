"""Inference and model checks that R and statsmodels do not cover, against their definitions."""

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from helpers import MODELS, assert_same, column, frame, generated, put_duckdb, row
from scipy import stats

import logit_sql
from logit_sql import LogitError, convert


@pytest.fixture(scope="module")
def fit(data):
    return logit_sql.fit(data, "y ~ x + z + kind + flag")


@pytest.mark.parametrize("model", MODELS)
def test_term_tests_are_type_two_on_the_same_rows(data, model):
    rows = data.with_columns(z=pl.when(pl.col("household") > 9).then("z"))

    def fitted(right, source=None):
        return logit_sql.fit(rows.drop_nulls() if source is None else source, f"{MODELS[model]} ~ {right}", model=model)

    full = fitted("x * kind + z", rows)
    pairs = {
        "x": ("kind + z", "x + kind + z"),
        "z": ("x * kind", "x * kind + z"),
        "x:kind": ("x + kind + z", "x * kind + z"),
    }
    for term, (small, large) in pairs.items():
        expected, found = row(logit_sql.compare(fitted(small), fitted(large))), row(full.term_tests(), variable=term)
        assert (found["statistic"], found["df"]) == (pytest.approx(expected["statistic"], rel=1e-8), expected["df"])
    with pytest.raises(LogitError, match="different rows"):
        logit_sql.compare(fitted("x", rows), full)


def test_compare_refuses_what_it_cannot_test(data, fit):
    other_rows = data.with_columns(pl.col("x").shuffle(1))
    for small, words in (
        (logit_sql.fit(other_rows, "y ~ x"), "different rows"),
        (logit_sql.fit(data, "y ~ region"), "not nested.*'region'"),
        (logit_sql.fit(data, "y ~ x", model="probit"), "differ in model"),
        (logit_sql.fit(data, "y ~ x", firth=True), "firth"),
    ):
        with pytest.raises(LogitError, match=words):
            logit_sql.compare(small, fit)


@pytest.mark.parametrize("model", ["logit", "probit", "cloglog", "multinomial"])
def test_the_score_test_of_one_factor_is_pearsons(data, model):
    fit = logit_sql.fit(data, f"{MODELS[model]} ~ kind", model=model)
    table = stats.contingency.crosstab(data[MODELS[model]].to_numpy(), data["kind"].to_numpy()).count
    tests = fit.omnibus_tests()
    assert row(tests, test="score")["statistic"] == pytest.approx(stats.chi2_contingency(table).statistic)
    assert row(tests, test="likelihood_ratio")["statistic"] == pytest.approx(
        stats.chi2_contingency(table, lambda_=0).statistic
    )
    assert row(tests, test="wald")["statistic"] == pytest.approx(row(fit.term_tests("wald"))["statistic"])


def test_the_textbook_curve():
    model = logit_sql.from_coefficients("y ~ x", {"(Intercept)": -1.4, "x": 2})
    assert round(row(model.odds_ratios())["odds_ratio"], 2) == 7.39
    half, high = row(model.effective_level()), row(model.effective_level(probability=0.8))
    assert (half["estimate"], half["slope"], high["slope"]) == pytest.approx((0.7, 0.5, 0.32))
    assert row(model.marginal_effects(at={"x": 0.7}))["estimate"] == pytest.approx(0.5)
    assert row(model.adjusted_probabilities(at={"x": high["estimate"]}))["estimate"] == pytest.approx(0.8)


def test_the_effective_level_has_a_delta_method_interval(data):
    fit = logit_sql.fit(data, "y ~ log(z)")
    (a, b), root = column(fit.coefficients, "estimate"), fit.model.covariance_factor[0]
    found = row(fit.effective_level(probability=0.5))
    assert (found["estimate"], found["std_error"]) == pytest.approx((-a / b, np.linalg.norm(root @ [-1 / b, a / b**2])))
    with pytest.raises(LogitError, match="not a straight line"):
        fit.effective_level("z")


def test_risk_contrasts_of_one_factor_are_those_of_its_table(data):
    found = logit_sql.fit(data, "y ~ flag").risk_contrasts()
    (n0, p0), (n1, p1) = data.group_by("flag").agg(pl.len(), pl.col("y").mean()).sort("flag")[:, 1:].rows()
    difference, ratio = row(found, measure="risk_difference"), row(found, measure="risk_ratio")
    assert (difference["estimate"], difference["std_error"]) == pytest.approx(
        (p1 - p0, np.sqrt(p1 * (1 - p1) / n1 + p0 * (1 - p0) / n0))
    )
    margin = 1.959964 * np.sqrt((1 - p1) / (n1 * p1) + (1 - p0) / (n0 * p0))
    assert (ratio["estimate"], ratio["conf_high"]) == pytest.approx((p1 / p0, p1 / p0 * np.exp(margin)))


def test_adjusted_probabilities_average_over_the_other_predictors(data, fit):
    found = fit.adjusted_probabilities(at={"kind": ["a", "c"], "x": 1})
    expected = [fit.predict(data.with_columns(kind=pl.lit(k), x=1))["probability"].mean() for k in "ac"]
    assert column(found, "estimate") == pytest.approx(expected)
    assert column(found, "at").tolist() == ["kind = a, x = 1", "kind = c, x = 1"]
    assert column(fit.risk_contrasts(at={"kind": ["a", "c"], "x": 1}), "estimate")[0] == pytest.approx(
        expected[1] - expected[0]
    )


@pytest.mark.parametrize("model", ["logit", "multinomial", "ordinal"])
def test_odds_ratios_per_unit_and_within_an_interaction(data, model):
    formula = f"{MODELS[model]} ~ x * kind + log(z)"
    fit = logit_sql.fit(data, formula, model=model)
    recoded = frame(
        logit_sql.fit(data.with_columns(pl.col("x") / 10), formula, model=model, reference={"kind": "c"}).coefficients
    )
    columns = ["odds_ratio", "odds_ratio_low", "odds_ratio_high", "p_value", "outcome"]
    assert_same(
        frame(fit.odds_ratios(per={"x": 10})).filter(at="kind = c")[columns], recoded.filter(term="x")[columns], 1e-7
    )
    at_two = logit_sql.fit(data.with_columns(pl.col("x") - 2), formula, model=model)
    assert_same(
        frame(fit.odds_ratios("kind", at={"x": 2})).filter(term="kind[b]")[columns],
        frame(at_two.coefficients).filter(term="kind[b]")[columns],
    )
    doubled = column(fit.odds_ratios("z", at={"z": 1}), "odds_ratio")
    assert doubled == pytest.approx(2 ** recoded.filter(term="log(z)")["estimate"].to_numpy())
    with pytest.raises(LogitError, match="depends on the value of 'x'"):
        fit.odds_ratios("kind")


def test_conversions():
    assert convert.probability_to_odds(0.8) == pytest.approx(4) and convert.odds_to_probability(4) == pytest.approx(0.8)
    assert convert.log_odds_to_probability(convert.probability_to_log_odds([0, 0.3, 1])) == pytest.approx([0, 0.3, 1])
    assert convert.odds_ratio_to_cohens_d(np.exp(1.8138)) == pytest.approx(1, 1e-4)
    assert convert.cohens_d_to_odds_ratio(convert.odds_ratio_to_cohens_d(2.5)) == pytest.approx(2.5)
    assert convert.odds_ratio_to_risk_ratio(4, 0.5) == pytest.approx(1.6)
    assert logit_sql.minimum_sample_size(5, 0.1) == logit_sql.minimum_sample_size(5, 0.9) == 500
    with pytest.raises(LogitError, match="from 0 to 1"):
        convert.probability_to_odds(80)


@pytest.mark.parametrize(
    "formula", ["y ~ x + z", "y ~ kind + flag", "y ~ flag", "y ~ C(count) + I(x^2 * 0)", "y ~ kind * region + count"]
)
@pytest.mark.parametrize("bins", [4, 10])
def test_hosmer_lemeshow_with_ties(data, formula, bins):
    fit = logit_sql.fit(data, formula)
    p, y = fit.predict(data)["probability"].to_numpy().round(12), data["y"].to_numpy()
    cuts = np.unique(np.quantile(p, np.arange(bins + 1) / bins))
    part = np.maximum(np.searchsorted(cuts, p), 1)
    n, observed, expected = (np.bincount(part, w)[np.unique(part)] for w in (None, y, p))
    found = row(fit.hosmer_lemeshow(bins))
    assert found["df"] == max(len(n) - 2, 0)
    assert found["statistic"] == (
        pytest.approx(((observed - expected) ** 2 / (expected * (1 - expected / n))).sum(), abs=1e-7)
        if len(n) > 2
        else None
    )
    assert column(fit.calibration(bins), "observed") == pytest.approx(observed / n)


def test_classification_roc_and_thresholds_on_held_out_rows(fit):
    new = generated(400, seed=5).with_columns(
        kind=pl.when(pl.col("household") > 1).then("kind").otherwise(pl.lit("unseen"))
    )
    scored = fit.predict(new).drop_nulls()
    p, y = scored["probability"].to_numpy(), scored["y"].to_numpy() == 1
    with pytest.warns(logit_sql.LogitWarning, match=f"{len(new) - len(p)} rows"):
        found = row(fit.classification(0.3, data=new))
    assert (found["true_positives"], found["true_negatives"], found["n"]) == (
        sum((p > 0.3) & y),
        sum((p <= 0.3) & ~y),
        len(p),
    )
    assert found["auc"] == pytest.approx(stats.mannwhitneyu(p[y], p[~y]).statistic / y.sum() / (~y).sum())
    assert found["log_loss"] == pytest.approx(-np.log(np.where(y, p, 1 - p)).mean())
    for points, length in ((1000, len(p) + 1), (20, 20)):
        curve = frame(fit.roc(points, data=new))
        assert 0.8 * length < len(curve) <= length
        assert curve["true_positive_rate"].to_numpy() == pytest.approx([(p[y] > t).mean() for t in curve["threshold"]])
    best = row(fit.best_threshold(1, 5, data=new))
    costs = [sum((p > t) & ~y) + 5 * sum((p <= t) & y) for t in (best["threshold"], 0, *p)]
    assert best["cost"] == costs[0] == min(costs)
    with pytest.raises(LogitError, match="does not know"):
        fit.classification(data=new.with_columns(y=pl.col("y") * 2))


def test_assumption_checks(data):
    rows = data.with_columns(
        near=1.7e9 + pl.col("x") + pl.col("z") / 10, bent=(pl.col("y") + 0.2) * pl.col("x").sign() + pl.col("z") / 4 - 1
    )
    fit = logit_sql.fit(rows, "y ~ x + near + kind + bent + flag")
    pair = row(fit.correlations(), flagged=True)
    assert (pair["term"], pair["other_term"], pair["correlation"]) == (
        "x",
        "near",
        pytest.approx(np.corrcoef(rows["x"], rows["near"])[0, 1]),
    )
    for found in fit.outliers().to_pylist():
        z = np.abs(stats.zscore(rows[found["variable"]].to_numpy(), ddof=1))
        assert (found["max_abs_z"], found["n_flagged"]) == (pytest.approx(z.max()), sum(z > 3.29))
    assert (
        row(fit.linearity(), variable="bent")["shift"] > 0
        and row(fit.linearity(), variable="x")["shift"] > -rows["x"].min()
    )
    assert row(fit.sample_size())["minimum_n"] == logit_sql.minimum_sample_size(6, rows["y"].mean())


def test_linearity_flags_a_bend():
    rows = generated(2_000).with_columns(stretched=pl.col("x").exp() - 1)
    assert column(logit_sql.fit(rows, "y ~ stretched + z + kind").linearity(), "flagged").tolist() == [True, False]


def test_the_publication_table(data, fit):
    table = frame(fit.publication_table())
    levels = table.filter(variable="kind")
    assert (
        levels["level", "n", "n_events"].rows()
        == data.group_by("kind").agg(pl.len(), pl.col("y").sum()).sort("kind").rows()
    )
    assert levels["is_reference"].to_list() == [True, False, False]
    assert levels["crude_low"][1:].to_numpy() == pytest.approx(
        column(logit_sql.fit(data, "y ~ kind").coefficients, "odds_ratio_low")[1:]
    )
    assert table["odds_ratio"].drop_nulls().to_list() == fit.coefficients["odds_ratio"].to_pylist()[1:]
    assert (
        "| reference |" in fit.publication_table("markdown")
        and fit.publication_table("html").count("<tr>") == len(table) + 1
    )


def test_the_publication_table_of_a_model_without_terms_is_empty(data):
    assert len(logit_sql.fit(data, "y ~ 1").publication_table()) == 0


def test_a_loaded_model_says_that_it_needs_data(data, fit):
    loaded = logit_sql.from_json(fit.to_json())
    for name in ("term_tests", "hosmer_lemeshow", "marginal_effects", "linearity", "cross_validation"):
        with pytest.raises(LogitError, match="needs data"):
            loaded.table(name)
        assert_same(loaded.table(name, data), fit.table(name))
    with pytest.raises(LogitError, match="holds others"):
        loaded.term_tests(data=data.head(500))


@pytest.mark.parametrize("pushdown", [False, True])
@pytest.mark.parametrize(
    "change",
    [
        "UPDATE t SET x = x + 0.01 WHERE household = 3",
        "DELETE FROM t WHERE household = 3",
        "UPDATE t SET kind = 'new' WHERE household = 3",
        "UPDATE t SET x = NULL WHERE household = 3",
        "ALTER TABLE t DROP x",
    ],
)
def test_a_changed_source_is_noticed(con, data, change, pushdown):
    put_duckdb(con, "t", data)
    fit = logit_sql.fit("t", "y ~ x + kind", con=con, pushdown=pushdown)
    con.execute("UPDATE t SET z = 0")
    assert row(fit.classification())["n"] == 600
    con.execute(change)
    for compute in (fit.classification, fit.term_tests, fit.outliers, fit.residuals, fit.cross_validation):
        with pytest.raises(LogitError, match="source has changed"):
            compute()


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("ordinal", "hosmer_lemeshow"),
        ("logit", "proportional_odds"),
        ("probit", "odds_ratios"),
        ("multinomial", "best_threshold"),
    ],
)
def test_a_check_that_is_not_defined_is_refused_by_name(data, model, name):
    with pytest.raises(LogitError, match=f"does not apply to model={model!r}"):
        logit_sql.fit(data, f"{MODELS[model]} ~ x", model=model).table(name)


@pytest.mark.parametrize("subset", ["KIND = 'b'", "true", pl.col("x") > pl.col("x").mean()])
def test_residuals_of_a_subset_keep_the_kind_of_rows_given(data, subset):
    expected = logit_sql.fit(data, "y ~ x", subset=subset).residuals()
    for table in (data.to_arrow(), pa.table(data)):  # the second has view types
        found = logit_sql.fit(table, "y ~ x", subset=subset).residuals()
        assert found.select(data.columns).schema == table.schema
        assert_same(found, expected)
    labelled = data.to_pandas().set_index("z", drop=False)
    found = logit_sql.fit(labelled, "y ~ x", subset=subset).residuals()
    assert found.index.tolist() == expected["z"].to_list()
    assert_same(pl.from_pandas(found), expected)


@pytest.mark.parametrize("model", ["multinomial", "ordinal"])
def test_the_sample_size_of_a_loaded_weighted_model(data, model):
    fit = logit_sql.fit(data, f"{MODELS[model]} ~ x", model=model, sampling_weights="survey", subset="z > 2")
    loaded = logit_sql.from_json(fit.to_json())
    assert_same(loaded.sample_size(data=data), fit.sample_size())
    with pytest.raises(LogitError, match="holds others"):
        loaded.sample_size(data=data.head(300))


def test_a_checks_warning_points_at_the_caller(data):
    rows = data.with_columns(kind=pl.when(pl.int_range(pl.len()) == 0).then(pl.lit("rare")).otherwise("kind"))
    usual, with_rare = (logit_sql.fit(source, "y ~ x + kind") for source in (data, rows))
    with pytest.warns(logit_sql.LogitWarning, match="left out") as caught:
        usual.classification(data=rows)
        with_rare.cross_validation()
    assert [warning.filename for warning in caught] == [__file__] * 2
