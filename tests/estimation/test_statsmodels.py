"""statsmodels as a live oracle."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from helpers import column, generated, row
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

import logit_sql

QUIET = {"disp": 0, "method": "newton", "tol": 1e-13}


@pytest.fixture(scope="module")
def pandas(data):
    return data.to_pandas().astype({"flag": float})


def in_our_order(fit, theirs):
    names = {"Intercept": "(Intercept)"}
    renamed = {
        names.get(k, k.replace("[T.", "[").replace(" ** ", "^").replace("np.", "")): v for k, v in theirs.items()
    }
    return [renamed[term] for term in fit.coefficients["term"].to_pylist()]


@pytest.mark.parametrize("model", ["logit", "probit"])
@pytest.mark.parametrize(
    "right", ["x + z + kind + flag", "kind * x + log(z)", "0 + kind + x:z + I(x^2)", "kind * region"]
)
def test_binary(data, pandas, model, right):
    fit = logit_sql.fit(data, f"y ~ {right}", model=model, conf_level=0.9)
    theirs = getattr(smf, model)("y ~ " + right.replace("^", " ** ").replace("log(", "np.log("), pandas).fit(**QUIET)
    columns = {
        "estimate": theirs.params,
        "std_error": theirs.bse,
        "p_value": theirs.pvalues,
        "conf_low": theirs.conf_int(0.1)[0],
    }
    for name, values in columns.items():
        assert_allclose(column(fit.coefficients, name), in_our_order(fit, values), rtol=1e-7, atol=1e-13)
    assert row(fit.statistics)["bic"] == pytest.approx(theirs.bic)
    assert row(fit.statistics)["accuracy"] == pytest.approx(np.trace(theirs.pred_table()) / len(data))
    assert_allclose(fit.predict(data)["probability"], theirs.predict(), rtol=1e-8)


def test_multinomial(data, pandas):
    fit = logit_sql.fit(data, "choice ~ x + z", model="multinomial")
    theirs = sm.MNLogit(pandas["choice"], sm.add_constant(pandas[["x", "z"]])).fit(**QUIET)
    assert_allclose(column(fit.coefficients, "estimate"), theirs.params.T.to_numpy().ravel(), rtol=1e-8)
    assert_allclose(column(fit.coefficients, "std_error"), theirs.bse.T.to_numpy().ravel(), rtol=1e-8)
    assert_allclose(fit.predict(data)[:, -3:], theirs.predict(), rtol=1e-8)
    effects = theirs.get_margeff()
    assert_allclose(column(fit.marginal_effects(), "estimate"), effects.margeff.ravel(), rtol=1e-7)
    assert_allclose(column(fit.marginal_effects(), "std_error"), effects.margeff_se.ravel(), rtol=1e-6)


def test_ordinal(data, pandas):
    fit = logit_sql.fit(data, "grade ~ x + z", model="ordinal")
    model = OrderedModel(pandas["grade"], pandas[["x", "z"]], distr="logit")
    theirs = model.fit(method="newton", disp=0)
    cuts = model.transform_threshold_params(theirs.params)[1:-1]
    assert column(fit.coefficients, "term").tolist() == ["0|5", "5|10", "10|15", "x", "z"]
    assert_allclose(column(fit.coefficients, "estimate"), [*cuts, *theirs.params[:2]], rtol=1e-5)
    assert_allclose(column(fit.coefficients, "std_error")[3:], theirs.bse[:2], rtol=1e-4)
    assert_allclose(fit.predict(data)[:, -4:], theirs.predict(), rtol=1e-4)
    assert row(fit.statistics)["accuracy"] == np.mean(5 * theirs.predict().argmax(axis=1) == pandas["grade"])


@pytest.mark.parametrize("model", ["logit", "probit"])
def test_robust_and_clustered_errors(data, pandas, model):
    theirs = getattr(smf, model)("y ~ x + z", pandas)
    plain = theirs.fit(cov_type="HC0", **QUIET).bse
    assert_allclose(column(logit_sql.fit(data, "y ~ x + z", model=model, vcov="HC0").coefficients, "std_error"), plain)
    clustered = theirs.fit(
        cov_type="cluster", cov_kwds={"groups": pandas["household"], "use_correction": False}, **QUIET
    )
    g = data["household"].n_unique()
    fit = logit_sql.fit(data, "y ~ x + z", model=model, cluster="household")
    assert_allclose(column(fit.coefficients, "std_error"), clustered.bse * np.sqrt(g / (g - 1)))


def test_multinomial_sandwich(data, pandas):
    theirs = sm.MNLogit(pandas["choice"], sm.add_constant(pandas[["x", "z"]])).fit(cov_type="HC0", **QUIET)
    fit = logit_sql.fit(data, "choice ~ x + z", model="multinomial", vcov="HC0")
    assert_allclose(column(fit.coefficients, "std_error"), theirs.bse.T.to_numpy().ravel())


def test_sampling_weights(data, pandas):
    fit = logit_sql.fit(data, "y ~ x + z", sampling_weights="survey")
    theirs = smf.glm("y ~ x + z", pandas, family=sm.families.Binomial(), var_weights=pandas["survey"])
    theirs = theirs.fit(cov_type="HC0", tol=1e-14)
    assert_allclose(column(fit.coefficients, "estimate"), theirs.params)
    assert_allclose(column(fit.coefficients, "std_error"), theirs.bse * np.sqrt(600 / 599), rtol=1e-6)
    statistics = row(fit.statistics)
    assert (statistics["n"], statistics["lr_statistic"], statistics["aic"]) == (600, None, None)
    with pytest.raises(logit_sql.LogitError, match="sampling_weights"):
        fit.term_tests("likelihood_ratio")
    assert column(fit.term_tests(), "statistic") == pytest.approx(column(fit.coefficients, "statistic")[1:] ** 2)


@pytest.mark.parametrize("model", ["logit", "probit"])
def test_marginal_effects(data, pandas, model):
    theirs = getattr(smf, model)("y ~ x + z", pandas).fit(**QUIET).get_margeff()
    ours = logit_sql.fit(data, "y ~ x + z", model=model).marginal_effects()
    assert_allclose(column(ours, "estimate"), theirs.margeff, rtol=1e-8)
    assert_allclose(column(ours, "std_error"), theirs.margeff_se, rtol=1e-6)


def test_prediction_intervals_and_influence(data, pandas):
    fit = logit_sql.fit(data, "y ~ x + kind + offset(z / 10)")
    theirs = smf.glm("y ~ x + kind", pandas, family=sm.families.Binomial(), offset=pandas["z"] / 10).fit(tol=1e-14)
    ends = theirs.get_prediction(pandas, offset=pandas["z"].to_numpy() / 10).conf_int()
    assert_allclose(fit.predict(data, interval=True)["probability_low", "probability_high"], ends, rtol=1e-6)
    residuals, influence = fit.residuals(), theirs.get_influence()
    assert_allclose(residuals["pearson_residual"], theirs.resid_pearson, rtol=1e-7)
    assert_allclose(residuals["deviance_residual"], theirs.resid_deviance, rtol=1e-7)
    assert_allclose(residuals["leverage"], influence.hat_matrix_diag, rtol=1e-6)
    assert_allclose(residuals["cooks_distance"], influence.cooks_distance[0], rtol=1e-6)
    assert_allclose(residuals["max_abs_z"], np.abs(stats.zscore(pandas["x"], ddof=1)))


def test_residuals_of_counts():
    counts = generated(60).select("x", n=4 + pl.col("count"), k="count")
    pandas = counts.to_pandas()
    theirs = sm.GLM(np.column_stack([pandas.k, pandas.n - pandas.k]), sm.add_constant(pandas.x), sm.families.Binomial())
    theirs = theirs.fit(tol=1e-14)
    ours = logit_sql.fit(counts, "k ~ x", trials="n").residuals()
    assert_allclose(ours["deviance_residual"], theirs.resid_deviance, rtol=1e-6)
    assert_allclose(ours["pearson_residual"], theirs.resid_pearson, rtol=1e-6)
    assert ours["leverage"].sum() == pytest.approx(2)


def test_box_tidwell(data, pandas):
    ours = logit_sql.fit(data, "y ~ z + flag + kind").linearity()
    theirs = smf.logit("y ~ z + flag + kind + I(z * np.log(z))", pandas).fit(**QUIET)
    assert row(ours)["p_value"] == pytest.approx(theirs.pvalues.iloc[-1], rel=1e-6)


def test_brant(data, pandas):
    """From Brant's formula, with statsmodels' fit at each cut."""
    x = sm.add_constant(pandas[["x", "z"]]).to_numpy()
    fits = [sm.Logit(pandas["grade"] > cut, x).fit(**QUIET) for cut in (0, 5, 10)]
    p, v = [f.predict() for f in fits], [f.cov_params().to_numpy() for f in fits]
    blocks = [[v[j] @ (x.T * (p[max(j, m)] - p[j] * p[m])) @ x @ v[m] for m in range(3)] for j in range(3)]
    slopes = np.concatenate([f.params for f in fits])
    ours = logit_sql.fit(data, "grade ~ x + z", model="ordinal").proportional_odds()
    for name, chosen in {"(Overall)": [1, 2], "x": [1], "z": [2]}.items():
        d = np.kron([[1, -1, 0], [1, 0, -1]], np.eye(3)[chosen])
        statistic = d @ slopes @ np.linalg.solve(d @ np.block(blocks) @ d.T, d @ slopes)
        assert (row(ours, variable=name)["statistic"], row(ours, variable=name)["df"]) == (
            pytest.approx(statistic),
            len(d),
        )
