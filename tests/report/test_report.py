import os
import re
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import polars as pl
import pytest
from helpers import MODELS, STUDENTS, assert_same, generated, missing

import logit_sql
from logit_sql import LogitError
from logit_sql.families import registry
from logit_sql.report.phrases import odds_change

KINDS = ["forest", "curve", "roc", "calibration", "thresholds"]
HOSTILE = ["<script>document.title='run'</script>", "$x^$ | *b*", "_under", "</td><img src=x>"]


def told(fit):
    return " ".join(fit.interpret().split())


@pytest.mark.parametrize(
    ("ratio", "words"),
    [
        (1.147, "about 15% higher odds"),
        (0.6, "about 40% lower odds"),
        (7.39, "7.4 times the odds"),
        (1.004, "about 0.4% higher odds"),
        (1e-5, "more than 99% lower odds"),
    ],
)
def test_how_an_odds_ratio_is_worded(ratio, words):
    assert odds_change(ratio) == words


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    "right", ["x + kind + flag + region", "x * kind + log2(z)", "z + I(z^2) + kind:x", "kind * region * flag", "1"]
)
def test_odds_are_never_probability_and_nothing_is_a_cause(data, model, right):
    text = told(logit_sql.fit(data, f"{MODELS[model]} ~ {right}", model=model)).replace("adjusted_probabilities", "")
    assert not re.search("likely|probabilit|cause|no effect|leads to|increases|None|nan", text)
    assert ("odds" in text) == registry.MODELS[model].odds_ratios
    assert {"multinomial": "rather than bus", "ordinal": "0 < 5 < 10 < 15"}.get(model, "y = 1 rather than 0") in text


def test_terms_are_read_rightly(data):
    fit = logit_sql.fit(data.with_columns(income=pl.col("x") * 12_000), "y ~ income + log10(z) + kind * flag + region")
    estimate, text = dict(zip(*fit.coefficients.select(["term", "estimate"]).to_pydict().values())), told(fit)
    assert (
        f"Each increase of 10,000 in income goes with {odds_change(2.718281828 ** (1e4 * estimate['income']))}" in text
    )
    assert f"Each doubling of z goes with {odds_change(2.718281828 ** (0.30103 * estimate['log10(z)']))}" in text
    assert "Where flag = false, kind = b (compared with a)" in text and "Where kind = a, flag = true" in text
    assert "odds ratio for kind = b (compared with a) is multiplied by" in text
    assert re.search(r"region = north \(compared with east\)[^.]*(\.\d[^.]*)*\. This is uncertain", text)
    assert "held constant" in text and "rough" in text and "Hosmer" not in text


def test_accuracy_stands_beside_its_baseline_and_warnings_come_first():
    cells = pl.DataFrame({"x": [0, 0, 1, 1, 2, 2], "y": [0, 1, 0, 1, 0, 1], "n": [260, 25, 36, 57, 13, 9]})
    fit = logit_sql.fit(cells, "y ~ x", weights="n")
    assert "76.25% of these rows correctly, which is worse than always guessing the 77.25% majority" in told(fit)
    assert "Hosmer-Lemeshow" in told(logit_sql.fit(cells.with_columns(pl.col("n") * 10_000), "y ~ x", weights="n"))
    assert re.match("Read this first - .*separation.*firth=True", told(logit_sql.fit(cells[:3], "y ~ x", weights="n")))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("model", MODELS)
def test_plots_save_and_show(data, tmp_path, model, kind):
    rows = data.with_columns(kind=pl.Series(HOSTILE).gather(data["count"]), twice=2 * pl.col("x"))
    fit = logit_sql.fit(
        rows, f"{MODELS[model]} ~ x + kind + twice", model=model, group_by="flag" if model == "ordinal" else None
    )
    plot = fit.plot(kind, tmp_path / "a.png")
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    texts = " ".join(ElementTree.fromstring(plot._repr_svg_()).itertext())
    if kind == "forest":
        assert all(word in texts for word in ("reference", "set aside: aliased", "kind[$x^$ | *b*]"))
        assert plot.figure.axes[0].get_xscale() == ("log" if registry.MODELS[model].odds_ratios else "linear")
    else:
        assert plot.figure.axes[0].get_xlabel() in texts


def test_a_plot_has_the_same_size_for_any_number_of_rows():
    small, large = (logit_sql.fit(generated(n), "y ~ x + z") for n in (3_000, 300_000))
    for kind in KINDS:
        assert len(large.plot(kind).to_bytes("svg")) < 1.5 * len(small.plot(kind).to_bytes("svg"))
    with pytest.raises(LogitError, match="'forest', 'curve'"):
        small.plot("pie")


@pytest.mark.parametrize("model", MODELS)
def test_a_report_for_each_model_and_for_a_loaded_one(data, tmp_path, model):
    fit = logit_sql.fit(data, f"{MODELS[model]} ~ x + kind", model=model)
    fit.report(tmp_path / "a.html")
    assert (tmp_path / "a.html").read_text().count("<img") == 5 and "needs data" not in (
        tmp_path / "a.html"
    ).read_text()
    logit_sql.from_json(fit.to_json()).report(tmp_path / "a.html")
    assert (tmp_path / "a.html").read_text().count("<img") == 1 and "needs data" in (tmp_path / "a.html").read_text()


@pytest.fixture(scope="module")
def page():
    from playwright.sync_api import sync_playwright

    browser_path = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    if browser_path is None:
        missing("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=browser_path).new_page()


def test_the_report_in_a_browser(page, tmp_path):
    logit_sql.fit(STUDENTS, "result ~ hours + gender", event="Passed").report(tmp_path / "a.html")
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "a.html").as_uri())
    assert all(url.startswith(("file:", "data:")) for url in requests)
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 5
    for label, shown, hidden in (
        ("Coefficients", "std. error", "odds ratio"),
        ("Odds ratios", "odds ratio", "std. error"),
    ):
        page.get_by_label(label, exact=True).check()
        assert shown in page.inner_text(".toggle") and hidden not in page.inner_text(".toggle")


def test_hostile_levels_stay_text_in_a_browser(page, data, tmp_path):
    rows = data.with_columns(kind=pl.Series(HOSTILE).gather(data["count"]), g=pl.lit(HOSTILE[0]))
    fit = logit_sql.fit(rows, "y ~ kind", group_by="g")
    fit.report(tmp_path / "a.html")
    for html in ((tmp_path / "a.html").read_text(), fit._repr_html_(), fit.publication_table("html")):
        page.set_content(html)
        assert page.title() != "run" and not page.query_selector_all("script, img[src=x]")
        assert all(level in page.inner_text("body") for level in HOSTILE)
    text = re.sub("</?sup>", "", fit.publication_table("markdown"))
    assert "<" not in text and r"\$x\^\$ \| \*b\*" in text


def test_a_turning_point_is_told_only_inside_the_data(data):
    bowl = data.with_columns(y=pl.col("x") ** 2 + pl.col("z") > 5)
    assert re.search(r"move together.* lowest at x = -?0\.", told(logit_sql.fit(bowl, "y ~ x + I(x^2)")))
    assert "falling over the whole range of z" in told(logit_sql.fit(data, "y ~ z + I(z^2)"))


def test_a_failed_brant_test_comes_first(data, tmp_path):
    unordered = logit_sql.fit(data, "choice ~ x + z", model="ordinal", levels=["bus", "car", "walk"])
    assert re.match(r"Read this first\s+- The odds ratios differ.* 'x'", unordered.frame("interpret")["text"][0])
    unordered.report(tmp_path / "a.html")
    assert "Brant" in (tmp_path / "a.html").read_text().partition('class="warning"')[2].partition("</section>")[0]
    assert "Brant" not in logit_sql.fit(data, "grade ~ x + z", model="ordinal").frame("interpret")["text"][0]


def test_a_clipped_limit_ends_in_an_arrow(data):
    def arrows(formula):
        fit = logit_sql.fit(data.with_columns(near=pl.col("count") + pl.col("survey") / 1_000), formula)
        return {line.get_marker() for line in fit.plot("forest").figure.axes[0].lines} & {"<", ">"}

    assert arrows("y ~ x + kind") == set()
    assert arrows("y ~ x + kind + count + near")


def test_a_table_keeps_to_one_number_of_decimals(data):
    rows = data.with_columns(wide=pl.col("x") * 300, strong=(pl.col("y") == 1) ^ (pl.col("household") < 5))
    fit = logit_sql.fit(rows, "y ~ wide + strong + kind")
    for text in (str(fit), fit.summary("coefficients"), fit.publication_table("markdown")):
        ends = re.findall(r"\d\.(\d+)\S* to \S+\.(\d+)", text)
        assert len(ends) >= 5 and len({len(digits) for pair in ends for digits in pair}) == 1


@pytest.mark.parametrize("model", MODELS)
def test_a_model_without_summaries_of_its_columns_is_still_explained(data, model):
    fit = logit_sql.fit(data, f"{MODELS[model]} ~ kind * z + x + I(x^2) + flag", model=model, cluster="household")
    older = logit_sql.Fit(replace(fit.model, summary=None, n_clusters=None))
    assert "Where z = 0, kind = b" in told(older) and "Fit the model again for t" in str(older)
    assert "kind[b] at z = 0" in older.plot("forest").to_bytes("svg").decode()
    assert_same(older.marginal_effects(data=data).select([0, 1]), fit.marginal_effects().select([0, 1]))


@pytest.mark.parametrize("model", ["multinomial", "ordinal"])
def test_a_group_that_lacks_a_class_is_drawn_without_it(data, tmp_path, model):
    rows = data.filter(~pl.col("flag") | (pl.col("grade") != 5))
    fit = logit_sql.fit(rows, "grade ~ x", model=model, group_by="flag")
    for kind in KINDS[1:]:
        legends = [axes.get_legend().get_texts() for axes in fit.plot(kind).figure.axes]
        assert [any(text.get_text().startswith("5") for text in texts) for texts in legends] == [True, False]
    fit.report(tmp_path / "a.html")


def test_each_column_of_a_product_is_described_once(data):
    text = told(logit_sql.fit(data, "y ~ z + I(z * flag) + flag"))
    assert "Where flag = false, each increase of 1 in z" in text and re.search(r"Where z = [\d.]+, flag = true", text)
    assert text.count("moves with") == 1 and "enters through" not in text


@pytest.mark.parametrize("right", ["x + I(x / z^2)", "x + I(x * log(z))"])
def test_an_effect_that_has_no_value_at_zero_is_not_given_one(data, right):
    fit = logit_sql.fit(data, f"y ~ {right}")
    assert "The effect of x depends on other values" in told(fit)
    assert "depends on other values" in fit.plot("forest").to_bytes("svg").decode()
    assert fit.publication_table()["odds_ratio"][0].as_py() is None


def test_a_profile_interval_decides_what_is_uncertain():
    cells = pl.DataFrame({"x": [0, 0, 1, 1], "y": [0, 1, 0, 1], "n": [10, 10, 1, 8]})
    fit = logit_sql.fit(cells, "y ~ x", weights="n", ci="profile")
    found = fit.coefficients.to_pylist()[1]
    assert found["conf_low"] > 0 and found["p_value"] > 0.05
    assert not re.search("uncertain|p = ", told(fit).partition("The predictors")[2].partition("The model")[0])
    assert "| Wald p |" in fit.publication_table("markdown")


def test_a_step_stays_within_its_predictors_range(data):
    rows = data.with_columns(age=30 + pl.col("household") % 30, income=pl.col("z") * 10)
    assert re.search(
        r"for each increase of 10 in age .* of 10 in income", told(logit_sql.fit(rows, "y ~ age * income"))
    )


def test_a_bystander_is_not_blamed_for_separation(data):
    text = told(logit_sql.fit(data.with_columns(y=pl.col("x") > 0), "y ~ x + z"))
    assert "x alone predicts" in text and "z has no estimate: the model predicts" in text
