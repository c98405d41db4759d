"""What is said and drawn of splines, kept gaps and penalised fits."""

import re

import numpy as np
import polars as pl
import pytest
from helpers import MODELS

import logit_sql
from logit_sql import LogitError
from logit_sql.report.shape import shape_words


def flat(text):
    return " ".join(str(text).split())


def forest_labels(fit):
    return [label.get_text() for label in fit.plot("forest").figure.axes[0].get_yticklabels()]


@pytest.fixture(scope="module")
def people():
    random, n = np.random.default_rng(3), 4000
    age, pay, noise = random.uniform(20, 80, n), random.normal(50, 10, n), random.normal(size=n)
    job = random.choice(["a", "b", "c", "d", "e"], n, p=[0.4, 0.3, 0.29, 0.005, 0.005])
    eta = ((age - 50) / 18) ** 2 - 1 + (pay - 50) / 20 + (job == "b") - (job == "c")
    rows = pl.DataFrame({"y": random.random(n) < 1 / (1 + np.exp(-eta)), "age": age, "pay": pay, "noise": noise})
    return rows.with_columns(job=job, gappy=pl.when(pl.Series(random.random(n)) > 0.1).then("pay"))


@pytest.mark.parametrize(
    ("curve", "words"),
    [
        (lambda x: x + 0.3 * np.sin(5 * x), "mostly rise over the range of x, 0 to 10"),
        (lambda x: (x - 4) ** 2, "fall from x = 0 until about 4.0, then rise until the last value, 10"),
        (lambda x: -(x**2), "fall over the range of x, 0 to 10"),
        (lambda x: np.sin(4 * x), "rise and fall several times between x = 0 and 10"),
    ],
)
def test_a_shape_is_told_without_its_ripples(curve, words):
    x = np.linspace(0, 10, 201)
    assert shape_words(x, curve(x), "x") == words


@pytest.mark.parametrize("term", ["ns(age, 4)", "poly(age, 2)"])
def test_a_curve_is_one_variable(people, term):
    fit = logit_sql.fit(people, f"y ~ {term} + job")
    text = flat(fit.interpret())
    assert 46 < float(re.search(r"fall from age = 20\S* until about ([\d.]+), then rise", text)[1]) < 54
    assert "association is clear" in text and "departs from a straight line" in text
    assert "[1]" not in text and "ach increase" not in text
    for ratio in fit.frame("odds_ratios", variable="age")["odds_ratio"]:
        assert f"odds ratio {ratio:.3f}" in text
    assert "not to be read singly" in flat(fit) and ("has knots at" in flat(fit)) == term.startswith("ns")
    labels = forest_labels(fit)
    assert sum(label.startswith("age = ") for label in labels) == 2 and not any(term in label for label in labels)


def test_a_straight_spline_is_not_called_bent(people):
    assert "has not been shown to depart" in flat(logit_sql.fit(people, "y ~ ns(pay, 3)").interpret())


def test_transforms_gaps_and_pooled_levels_are_worded(people):
    formula = "y ~ scale(gappy) + cut(age, [35, 65]) + I(noise > 0) + job"
    fit = logit_sql.fit(people, formula, missing="keep", min_level_rows=100)
    text = flat(fit.interpret())
    for words in (
        f"Each increase of one standard deviation ({people['gappy'].std():.3g}) in gappy",
        "age above 35 and up to 65 (compared with up to 35)",
        "Meeting the condition noise > 0 (compared with not meeting it)",
        "A missing gappy (compared with its mean)",
        "A rare level of job, pooled as (other) (compared with a)",
    ):
        assert words in text
    assert "(other) pools the levels with fewer than 100" in flat(fit)
    assert re.search(r"Present \|.* reference .*\n.*Missing \|", fit.publication_table("markdown"))


@pytest.mark.parametrize(
    ("right", "words"),
    [
        ("coalesce(gappy, 0) + I(gappy is null)", "Meeting the condition gappy is null"),
        ("age + I(age^2) + gappy", "The fitted odds are lowest at age = "),
        ("ns(age, 3) + ns(2 * age, 3)", "ns(2 * age, 3) repeats other terms"),
        ("ns(age, 3) * job", "Where job = b, age = "),
    ],
)
def test_terms_from_one_column(people, right, words):
    assert words in flat(logit_sql.fit(people, f"y ~ {right}", missing="keep", min_level_rows=100).interpret())


def test_the_odds_ratio_curve_passes_through_its_reference(people):
    fit = logit_sql.fit(people, "y ~ pay + ns(age, 3)")
    (axes,) = fit.plot("odds_ratio_curve", against=40).figure.axes
    _, curve, reference = axes.lines
    assert (axes.get_xlabel(), axes.get_yscale(), reference.get_xydata().tolist()) == ("age", "log", [[40, 1]])
    assert np.interp(40, *curve.get_data()) == pytest.approx(1, abs=0.01)
    assert fit.plot("curve").figure.axes[0].get_xlabel() == "age"
    with pytest.raises(LogitError, match="against"):
        fit.plot("roc", against=40)


def test_a_penalised_fit_says_why_it_has_no_p_values(people, tmp_path):
    fit = logit_sql.fit(people, "y ~ ns(age, 3) + pay + job", penalty="lasso")
    fit.report(tmp_path / "report.html")
    page, chosen = (tmp_path / "report.html").read_text("utf-8"), fit.model.penalty_path.filter("chosen")
    for text in map(flat, (fit, fit.interpret(), fit._repr_html_(), page, logit_sql.from_json(fit.to_json()))):
        assert "no standard errors, intervals or p-values: a penalty pulls" in text and "p = " not in text
        assert f"strength {chosen['strength'][0]:.3g}, chosen from" in text
        assert f"log loss at that strength is {chosen['log_loss'][0]:.4f}" in text and "Reference levels" not in text
    assert "Left out under a penalty" in page and "Cross-validation of the penalty" in page
    assert "Odds ratio against a reference value: age" in page and "Some plots are left out" not in page
    estimates = dict(fit.frame("coefficients").select("term", "estimate").rows())
    ratio = np.exp(estimates["job[b]"] - estimates["job[c]"])
    assert f"job = b (compared with c) goes with {ratio:.1f} times the odds" in flat(fit.interpret())
    assert fit.plot("penalty_path").figure.axes[0].lines[-1].get_xdata()[0] == chosen["strength"][0]


@pytest.mark.parametrize(
    ("options", "why"), [({}, "of a penalised fit"), ({"penalty": "ridge", "strength": 1}, "given")]
)
def test_a_path_needs_cross_validation(people, options, why):
    with pytest.raises(LogitError, match=why):
        logit_sql.fit(people, "y ~ pay", **options).plot("penalty_path")


def test_many_levels_are_told_briefly(people):
    rows = people.with_columns(site=pl.format("site {}", pl.int_range(pl.len())))
    fit = logit_sql.fit(rows, "y ~ pay + site", penalty="ridge", strength=0.001)
    assert len(str(fit).splitlines()) < 70 and "3,962 smaller coefficients" in flat(fit)
    assert "highest and lowest of 4,000 levels" in flat(fit.interpret())
    assert "pay" in str(fit).split("term")[1] and len(forest_labels(fit)) == 41
    assert "parameters" not in vars(fit.model) and "columns" not in vars(fit.model.design)  # which are slow


@pytest.mark.parametrize(
    ("model", "options"),
    [
        *((model, {}) for model in MODELS),
        ("logit", {"group_by": "flag"}),
        ("logit", {"firth": True}),
        ("logit", {"penalty": "elastic_net", "strength": 0.01, "group_by": "flag"}),
        ("multinomial", {"penalty": "lasso", "strength": 0.01}),
    ],
)
@pytest.mark.parametrize("right", ["ns(x, 3) + qcut(z, 3) + kind", "ns(x, 2) * kind + poly(z, 2):x"])
def test_every_model_can_be_told(data, model, options, right):
    rows = data.with_columns(z=pl.when(pl.col("household") % 9 > 0).then("z"))
    fit = logit_sql.fit(rows, f"{MODELS[model]} ~ {right}", model=model, missing="keep", **options)
    text = flat(fit.interpret())
    assert "enters as a spline" in text and not re.search(r"None|nan|\)\[\d\]", text.split("The predictors")[1])
    assert "not to be read singly" in flat(fit) and not any(")[1]" in label for label in forest_labels(fit))
