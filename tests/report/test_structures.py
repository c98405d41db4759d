import html
import re

import numpy as np
import polars as pl
import pytest

import logit_sql
from logit_sql import LogitError
from logit_sql.report.level_panel import MOST_LEVELS

STRUCTURES = {
    "matched": ("", {"matched": "site"}),
    "absorbed": ("", {"absorb": ["site"]}),
    "random": (" + (1 | site)", {}),
    "survey": ("", {"strata": "area", "cluster": "site", "sampling_weights": "w"}),
}
pytestmark = pytest.mark.filterwarnings("ignore::logit_sql.LogitWarning")


def sites(n_sites=60, size=8, spread=1.0):
    rng, site = np.random.default_rng(4), np.repeat(np.arange(n_sites), size)
    x, n = rng.normal(size=len(site)), len(site)
    y = rng.logistic(size=n) < x - 0.8 + spread * rng.normal(size=n_sites)[site]
    columns = {"y": y.astype(int), "x": x, "site": site, "area": site % 5, "half": site % 2}
    return pl.DataFrame(columns | {"kind": rng.choice(list("abc"), n), "w": rng.uniform(1, 3, n)})


def fitted(structure, right="x + kind", data=None, **more):
    term, options = STRUCTURES[structure]
    return logit_sql.fit(sites() if data is None else data, f"y ~ {right}{term}", **options, **more)


def flat(text):
    return " ".join(html.unescape(text).split())


def report_of(fit, folder):
    fit.report(folder / "report.html")
    return flat(re.sub(r'src="[^"]*"', "", (folder / "report.html").read_text("utf-8")))


def views(fit):
    return [flat(text) for text in (str(fit), fit._repr_html_(), fit.interpret())]


def one_outcome_sites():
    return sites().group_by("site").agg(pl.col("y").n_unique()).filter(y=1).height


def test_a_survey_states_its_design_and_its_domain():
    fit = fitted("survey", subset="half = 1")
    for text in (*views(fit), fit.publication_table("markdown")):
        assert "60 sampling units (site) in 5 strata (area); t on 55 design df" in text
        assert "domain" in text
        assert "AIC" not in text
    assert "domain" not in str(fitted("survey"))


def test_strata_alone_give_t_and_take_rows_as_units():
    text = flat(logit_sql.fit(sites(), "y ~ x", strata="area").summary("coefficients"))
    assert "std. error t 95% interval" in text
    assert "480 sampling units (the rows) in 5 strata (area); t on 475 design df" in text


def test_matched_sets_are_counted_and_have_no_probability():
    fit, aside = fitted("matched", "x + I(x^2) + kind"), one_outcome_sites()
    assert aside
    for text in views(fit):
        assert f"{60 - aside} sets with both outcomes. Set aside: {8 * aside} rows" in text
        assert "no baseline probability" in text
        assert not re.search("ccuracy|classifies|That happens|adjusted_probabilities", text)
    assert f"The counts include {8 * aside} observations in sets" in fit.publication_table("markdown")


def test_absorbed_levels_are_counted_and_are_not_credited_to_the_predictors():
    fit = fitted("absorbed", "w", sites(spread=3))
    n_used = fit.statistics["n_sets"][0].as_py()
    aside = f"{60 - n_used} levels of site, with {8 * (60 - n_used)} further rows"
    for text in views(fit):
        assert f"site ({n_used} levels)" in text
        assert aside in text
        assert "matched='site'" in text
        assert f"p = {fit.coefficients['p_value'][0].as_py():.3f}" in text
        assert not re.search("ccuracy|R2|p < 0.001", text)
    assert "biased away from 1" in fit.publication_table("markdown")


def test_a_random_intercept_gives_its_spread_and_its_test():
    fit = fitted("random")
    (row,) = fit.variance_components().to_pylist()
    for text in (*views(fit), fit.publication_table("markdown")):
        assert f"standard deviation {row['std_dev']:.3f}" in text
        assert f"{row['icc']:.3f}" in text
        assert f"odds ratio {row['median_odds_ratio']:.2f}"[:-1] in text
        assert "conditional on the" in text
        assert "ccuracy" not in text


def test_a_variance_of_zero_is_a_result():
    alike = pl.concat(sites(1, 30).with_columns(site=site) for site in range(12))
    fit = fitted("random", "x", alike)
    for text in views(fit):
        assert "A variance of zero is a result" in text
        assert not re.search("Warning|Read this first|Median odds", text)
    assert b"The variance is zero" in fit.plot("level_effects").to_bytes("svg")


@pytest.mark.parametrize("structure", STRUCTURES)
def test_a_stored_model_reads_the_same(structure, tmp_path):
    fit = fitted(structure, "ns(x, 2) + kind * w")
    stored = logit_sql.from_json(fit.to_json())
    assert views(stored) == views(fit)
    assert "Assumption checks" in report_of(stored, tmp_path)


@pytest.mark.parametrize("structure", STRUCTURES)
def test_the_report_of_groups_leaves_out_what_does_not_apply(structure, tmp_path):
    data = sites().with_columns(y=pl.col("y") * (pl.col("site") >= 6), part=pl.col("site") >= 6)
    text = report_of(fitted(structure, data=data, group_by=["part"]), tmp_path)
    assert text.count("<h2>Estimates") == 1
    assert ('alt="ROC curve"' in text) == (structure == "survey")
    assert ('alt="Effects of the levels: site"' in text) == (structure in ("absorbed", "random"))
    assert text.count("Left out with ") == (2 if structure == "survey" else 3)


@pytest.mark.parametrize(
    ("structure", "right", "model"),
    [("random", "1", "logit"), ("random", "x + I(x^2)", "probit"), ("absorbed", "x + I(x^2) + half", "probit")],
)
def test_models_with_no_odds_ratios_to_tell(structure, right, model):
    for text in views(fitted(structure, right, model=model)):
        assert ("at the same site effect" if structure == "random" else "within the same site") in text
        assert not re.search("marginal_effects|adjusted_probabilities", text)


@pytest.mark.parametrize("structure", ["absorbed", "random"])
def test_the_plot_of_many_levels_is_bounded_and_keeps_both_ends(structure):
    fit = fitted(structure, "x", sites(400))
    effects = fit.model.spec.intercepts[0].effects
    effects = effects[np.isfinite(effects)]
    axes = fit.plot("level_effects").figure.axes[0]
    drawn = axes.lines[-1].get_ydata()
    assert (len(drawn), drawn[0], drawn[-1]) == (MOST_LEVELS, effects.min(), effects.max())
    assert len(axes.collections) == (structure == "random")
    with pytest.raises(LogitError, match="Choose among 'site'"):
        fit.plot("level_effects", variable="x")


@pytest.mark.parametrize("structure", ["absorbed", "random"])
def test_a_validation_report_claims_no_intervals(structure, tmp_path):
    fitted(structure, "x").report(tmp_path / "new.html", sites(70, 5))
    text = (tmp_path / "new.html").read_text("utf-8")
    assert "There are no intervals" in text
    assert "95% interval" not in text


def test_a_matched_fit_has_no_validation_report(tmp_path):
    with pytest.raises(LogitError, match="does not apply to a fit with matched"):
        fitted("matched").report(tmp_path / "new.html", sites(70, 5))


@pytest.mark.parametrize("kind", ["level_effects", "curve", "roc", "calibration", "thresholds", "lift"])
def test_plots_that_a_matched_fit_lacks_are_refused(kind):
    with pytest.raises(LogitError, match=r"matched|neither"):
        fitted("matched").plot(kind)


@pytest.mark.parametrize("kind", ["curve", "odds_ratio_curve"])
def test_the_legend_of_several_curves_lies_below_them(kind):
    figure = logit_sql.fit(sites(), "y ~ x * kind").plot(kind, variable="x", by="kind").figure
    figure.draw_without_rendering()
    (axes,) = figure.axes
    box = axes.get_legend().get_window_extent()
    assert 0 < box.y0 < box.y1 < axes.xaxis.label.get_window_extent().y0
