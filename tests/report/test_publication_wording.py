"""What a copy editor checks."""

import shutil
import subprocess

import polars as pl
import pytest
from helpers import assert_same, frame

import logit_sql
from logit_sql import LogitError, publication_table
from logit_sql.postestimation import nested
from logit_sql.report.publication_numbers import count_text, p_text, ratio_text


def lines(text):
    cells = ([cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines() if line[:2] == "| ")
    return {name.removeprefix("&emsp;").partition("<sup>")[0].strip(): rest for name, *rest in cells}


def table(rows, formula, **arguments):
    return logit_sql.fit(rows, formula).publication_table("markdown", **arguments)


def test_a_fine_scale_lengthens_only_its_own_figures(data):
    usual, fine = (lines(table(data.with_columns(pl.col("z") * size), "y ~ z + kind")) for size in (1, 1e5))
    assert fine["b"] == usual["b"] and fine["z"][4].count("0000") + fine["z"][4].count("9999") == 3


def test_extreme_figures():
    assert [count_text(3, share) for share in (0, 1e-4, 0.9999, 1)] == ["3 (0.0)", "3 (<0.1)", "3 (>99.9)", "3 (100.0)"]
    assert [ratio_text(value, 2) for value in (2.493e7, float("inf"))] == ["2.49 \N{MULTIPLICATION SIGN} 10⁷", "∞"]
    assert [p_text(p) for p in (0.9994, 1.0)] == ["0.999", ">0.999"]


def test_a_blank_level_is_named(data):
    fit = logit_sql.fit(data.with_columns(pl.col("kind").cast(str).replace("a", "")), "y ~ kind")
    assert lines(fit.publication_table("markdown"))["(blank)"][2] == "reference"
    assert "(compared with (blank))" in " ".join(fit.interpret().split())


def test_a_separated_level_has_its_reason_in_both_columns(data):
    found = lines(table(data.filter((pl.col("kind") != "b") | (pl.col("y") == 0)), "y ~ kind + x"))["b"]
    assert found[2] == found[4] == "not estimable<sup>b</sup>"


@pytest.mark.parametrize(
    ("right", "note"),
    [("x * kind", "Interaction:"), ("kind + kind:x", "Nested term:"), ("x:z", "Product term:"), ("x + x:z", "Product")],
)
def test_only_an_interaction_beside_its_main_effects_is_a_ratio_of_ratios(data, right, note):
    text = table(data, f"y ~ {right}")
    assert note in text and ("ratio of odds ratios" in text) == ("*" in right)


def test_the_order_of_terms_and_of_marks(data):
    fits = {"A": logit_sql.fit(data, "y ~ x * z"), "B": logit_sql.fit(data, "y ~ x + z + I(x^2) + count")}
    text = publication_table(fits, "markdown")
    assert list(lines(text))[1:-1] == ["x", "x²", "z", "count", "x \N{MULTIPLICATION SIGN} z"]
    assert "x²\N{NO-BREAK SPACE}<sup>" in text
    assert "kind<sup>a,f</sup>" in table(data, "y ~ ns(z, 3) * kind")


def test_a_model_without_terms_has_its_total(data):
    assert lines(table(data, "y ~ 1"))["Total"][0] == str(len(data))


def test_only_terms_with_a_test_of_the_whole_are_refitted(data, monkeypatch):
    without, dropped = nested._without, []
    monkeypatch.setattr(nested, "_without", lambda analysis, terms: dropped.append(terms) or without(analysis, terms))
    table(data, "y ~ x + z + flag + region")
    assert [term[0].label for terms in dropped for term in terms] == ["region"]


def test_a_long_and_wide_latex_table_stays_on_the_page(data, tmp_path):
    fit = logit_sql.fit(data, "y ~ x + kind + C(count)", group_by=["region", "flag"])
    text = publication_table({f"Model {i}": fit for i in range(7)}, "latex", caption="Odds")
    assert all(text.count(f"{{Model {i}}}") == 2 for i in range(7)) and "(continued)" in text
    if not shutil.which("pdflatex"):
        pytest.skip("LaTeX is not installed")
    preamble = [r"\documentclass{article}", text.splitlines()[0].removeprefix("% Needs ")]
    (tmp_path / "a.tex").write_text("\n".join([*preamble, r"\begin{document}", text, r"\end{document}"]), "utf-8")
    done = subprocess.run(["pdflatex", "-halt-on-error", "a.tex"], cwd=tmp_path, capture_output=True, input=b"")
    assert done.returncode == 0 and rb"Overfull \hbox" not in done.stdout, done.stdout[-1000:]


@pytest.mark.parametrize("kind", [pl.Boolean, pl.Int8])
def test_pairs_are_given_at_both_values_of_an_indicator(data, kind):
    rows = data.with_columns(pl.col("flag").cast(kind))
    own, as_factor = (frame(logit_sql.fit(rows, f"y ~ kind * {name}").pairwise("kind")) for name in ("flag", "C(flag)"))
    assert_same(own.drop("at"), as_factor.drop("at"), 1e-6)
    assert own["at"].n_unique() == 2


def test_pairwise_says_what_to_do_instead(data):
    fit = logit_sql.fit(data.with_columns(pl.col("x") + 500), "y ~ kind * x")
    with pytest.raises(LogitError, match=r"at=\{'x': (49|50)\d"):
        fit.pairwise("kind")
    with pytest.raises(LogitError, match="For 'x', use odds_ratios"):
        fit.pairwise("x")
