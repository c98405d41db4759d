"""Tests, intervals and sentences follow a fit's clusters, robust errors and sampling weights."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from helpers import MODELS, assert_same, codes, column, frame, generated, row
from scipy import stats

import logit_sql
from logit_sql import LogitError

ROBUST = [{"cluster": "household"}, {"vcov": "HC1"}, {"sampling_weights": "survey"}]


@pytest.fixture(scope="module")
def sites(data):
    return data.with_columns(site=pl.col("household") % 8)


@pytest.mark.parametrize("model", MODELS)
def test_every_interval_uses_t(sites, model):
    fit = logit_sql.fit(sites, f"{MODELS[model]} ~ x + kind", model=model, cluster="site")
    critical = stats.t.ppf(0.975, 7)
    differences = frame(fit.risk_contrasts()).filter(measure="risk_difference")
    for table in (fit.coefficients, fit.marginal_effects(), differences):
        estimate, error = column(table, "estimate"), column(table, "std_error")
        assert column(table, "conf_high") == pytest.approx(estimate + critical * error)
        assert column(table, "p_value") == pytest.approx(2 * stats.t.sf(abs(estimate / error), 7))
    if fit.model.options.kind.odds_ratios:
        own = frame(fit.coefficients).filter(term="x")
        assert column(fit.odds_ratios("x"), "odds_ratio_low") == pytest.approx(own["odds_ratio_low"])
    assert row(fit.statistics)["n_clusters"] == 8 and "few_clusters" in codes(fit)
    for shown in (fit, logit_sql.from_json(fit.to_json())):
        assert "8 clusters; t on 7 df" in str(shown) and "8 clusters" in shown.interpret()


def test_a_joint_test_is_hotellings_and_needs_enough_clusters(sites):
    fit = logit_sql.fit(sites, "y ~ x + kind", cluster="site")
    root, slopes = fit.model.covariance_factor[0][:, 1:], column(fit.coefficients, "estimate")[1:]
    statistic, found = slopes @ np.linalg.solve(root.T @ root, slopes), row(fit.omnibus_tests())
    assert (found["test"], found["statistic"], found["df"]) == ("wald", pytest.approx(statistic), 3)
    assert found["p_value"] == pytest.approx(stats.f.sf(statistic * 5 / (3 * 7), 3, 5))
    assert row(fit.statistics)["wald_p_value"] == found["p_value"]

    wide = logit_sql.fit(sites, "y ~ x + z + kind + region + C(count)", cluster="site")
    assert row(wide.omnibus_tests()) == {"test": "wald", "statistic": None, "df": None, "p_value": None}
    assert frame(wide.term_tests())["p_value"].null_count() == 0
    assert "too few degrees of freedom" in str(wide) and "Together" not in wide.interpret()


def test_too_few_clusters_are_refused_or_get_a_status(sites):
    with pytest.raises(LogitError, match=r"'site' has 4 values.*at least 5"):
        logit_sql.fit(sites, "y ~ x", cluster="site", subset="site < 4")
    rows = sites.with_columns(site=pl.when("flag").then(pl.col("site") % 3).otherwise("household"))
    grouped = logit_sql.fit(rows, "y ~ x + kind", cluster="site", group_by="flag")
    alone = logit_sql.fit(rows.filter(~pl.col("flag")), "y ~ x + kind", cluster="site")
    assert column(grouped.statistics, "status").tolist() == ["ok", "too_few_clusters"]
    assert "few_clusters" not in codes(alone)
    for name in ("coefficients", "term_tests", "omnibus_tests", "marginal_effects", "odds_ratios", "linearity"):
        table = grouped.frame(name)
        assert table.filter("flag")["p_value"].is_null().all()
        assert_same(table.filter(~pl.col("flag")).drop("flag"), alone.table(name))


def test_terms_that_tell_the_clusters_apart_get_no_error(sites):
    fit = logit_sql.fit(sites, "y ~ C(site)", cluster="site")
    for table in (fit.coefficients, fit.marginal_effects(), fit.odds_ratios(), fit.term_tests()):
        assert frame(table)["p_value"].is_null().all()
    assert "no_std_error" in codes(fit) and "collinearity" not in codes(fit)
    assert "site = 1" in fit.interpret()


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("options", ROBUST)
def test_robust_fits_get_wald_tests_everywhere(data, tmp_path, model, options):
    small, large = (
        logit_sql.fit(data, f"{MODELS[model]} ~ {right}", model=model, **options) for right in ("x", "x + kind")
    )
    compared, term = row(logit_sql.compare(small, large)), row(large.term_tests(), variable="kind")
    assert compared["test"] == term["test"] == "wald" and compared["p_value"] == pytest.approx(term["p_value"])
    assert column(large.omnibus_tests(), "test").tolist() == ["wald"] and row(large.statistics)["lr_p_value"] is None
    assert "ikelihood-ratio" not in str(large) + large.interpret() + large._repr_html_()
    assert "Robust Wald test" in str(large)
    with pytest.raises(LogitError, match=f"does not apply with {next(iter(options))}"):
        large.term_tests("likelihood_ratio")


def test_robust_comparisons_that_are_refused(data):
    def fit(right, cluster="household"):
        return logit_sql.fit(data, f"y ~ {right}", cluster=cluster)

    with pytest.raises(LogitError, match="differ in cluster"):
        logit_sql.compare(fit("x"), fit("x + z", None))
    with pytest.raises(LogitError, match="recode"):
        logit_sql.compare(fit("count"), fit("C(count)"))
    assert row(logit_sql.compare(fit("count"), fit("count + C(count)")))["df"] == 2


@pytest.mark.parametrize("model", MODELS)
def test_wald_term_tests_do_not_depend_on_references_or_origins(data, model):
    formula = f"{MODELS[model]} ~ x * kind + kind * region"
    moved = logit_sql.fit(data.with_columns(pl.col("x") + 2_000), formula, model=model, reference={"kind": "c"})
    assert_same(moved.term_tests("wald"), logit_sql.fit(data, formula, model=model).term_tests("wald"), 1e-6)


@pytest.mark.parametrize("model", ["logit", "probit"])
@pytest.mark.parametrize("options", [{"vcov": "HC0"}, {"sampling_weights": "survey"}])
def test_a_row_of_counts_is_one_unit(model, options):
    rows = generated(80).with_columns(n=5 + pl.col("count"), k=4 * pl.col("y")).with_row_index("id")
    fit = logit_sql.fit(rows, "k ~ x", trials="n", model=model, **options)
    clustered = logit_sql.fit(
        rows, "k ~ x", trials="n", model=model, cluster="id", sampling_weights=options.get("sampling_weights")
    )
    factor = np.sqrt(79 / 80) if "vcov" in options else 1
    assert column(fit.coefficients, "std_error") == pytest.approx(column(clustered.coefficients, "std_error") * factor)
    with pytest.raises(LogitError, match="hosmer_lemeshow does not apply"):
        fit.hosmer_lemeshow()
    with pytest.raises(LogitError, match=r"row of counts.* 4 rows"):
        logit_sql.fit(rows.head(4), "k ~ 1", trials="n", model=model, **options)


def test_checks_that_need_independent_rows(data):
    fit = logit_sql.fit(data, "y ~ x", cluster="household")
    with pytest.raises(LogitError, match="does not apply with cluster"):
        fit.hosmer_lemeshow()
    assert frame(fit.calibration())["observed_low"].is_null().all()


def test_brants_test_with_clusters(data):
    x, ids = sm.add_constant(data["x", "z"].to_numpy()), data["household"].to_numpy()
    fits = [sm.Logit(data["grade"].to_numpy() > cut, x).fit(disp=0, tol=1e-13) for cut in (0, 5, 10)]
    influence = np.hstack([(x * f.resid_response[:, None]) @ f.cov_params() for f in fits])
    sums = np.array([influence[ids == i].sum(axis=0) for i in np.unique(ids)])
    contrast, g = np.kron([[1, -1, 0], [1, 0, -1]], np.eye(3)[1:]), len(sums)
    differences = contrast @ np.concatenate([f.params for f in fits])
    statistic = differences @ np.linalg.solve(contrast @ sums.T @ sums @ contrast.T * g / (g - 1), differences)
    fit = logit_sql.fit(data, "grade ~ x + z", model="ordinal", cluster="household")
    assert row(fit.proportional_odds(), variable="(Overall)")["statistic"] == pytest.approx(statistic)


@pytest.mark.parametrize("model", MODELS)
def test_sampling_weights_have_no_scale(data, model):
    fits = [
        logit_sql.fit(
            data.with_columns(pl.col("survey") * scale),
            f"{MODELS[model]} ~ x + kind",
            model=model,
            sampling_weights="survey",
        )
        for scale in (1e-4, 5e3)
    ]
    names = ["coefficients", "term_tests", "marginal_effects", "calibration", "cross_validation", "sample_size"]
    for name in (*names, "classification", "linearity", "outliers", *["proportional_odds"] * (model == "ordinal")):
        assert_same(*(fit.table(name) for fit in fits), 1e-6)
    if fits[0].model.options.kind.binary:
        assert_same(*(fit.best_threshold() for fit in fits), 1e-6)
        assert_same(*(fit.residuals().drop("survey") for fit in fits), 1e-6)


def test_text_says_what_is_weighted(data):
    fit = logit_sql.fit(data, "y ~ x + kind", sampling_weights="survey")
    share, text = np.average(data["y"], weights=data["survey"]), " ".join(fit.interpret().split())
    assert f"{data['y'].sum()} of 600 rows ({100 * share:.2f}% once weighted)" in text
    assert "Once weighted, it classifies" in text and "Weighted accuracy" in str(fit)
    assert "N (unweighted)" in fit.publication_table("markdown")
    for shown in (text, str(fit), fit.plot("roc").figure.get_suptitle()):
        assert "weighted by survey" in shown
    assert "weighted" not in fit.plot("roc", data=data.drop("survey")).figure.get_suptitle()


@pytest.mark.parametrize("treated", [pl.col("cluster") == 0, pl.col("cluster") != 0])
def test_a_level_in_one_cluster_has_no_standard_error(treated):
    rng = np.random.default_rng(0)
    rows = pl.DataFrame({"y": rng.integers(0, 2, 1500), "x": rng.normal(size=1500), "cluster": np.arange(1500) // 30})
    fit = logit_sql.fit(rows.with_columns(t=treated.cast(int)), "y ~ t + x", cluster="cluster")
    assert "no_std_error" in codes(fit)
    for table in (fit.coefficients, fit.term_tests()):
        assert row(table, variable="t")["p_value"] is None and row(table, variable="x")["p_value"] > 0
    for table in (fit.odds_ratios(), fit.marginal_effects()):
        assert row(table, term="t")["p_value"] is None and row(table, term="x")["p_value"] > 0
