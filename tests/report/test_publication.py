import html
import io
import re
import shutil
import subprocess

import docx
import numpy as np
import polars as pl
import pytest
from helpers import STUDENTS, assert_same, frame, row, run_command

import logit_sql
from logit_sql import LogitError, publication_table

HOSTILE = [r"\input{x} 5% & #1 $a_b^c$ ~", "[x] *y* | <b>z</b> `q` --", "bell\x07\nline\ufffe", "β ≥ 2 kg/m²"]
RATIOS = ["crude_odds_ratio", "crude_low", "crude_high", "odds_ratio", "odds_ratio_low", "odds_ratio_high", "p_value"]


def word_rows(content):
    (table,) = docx.Document(io.BytesIO(content)).tables
    return [[cell.text.replace("\N{NO-BREAK SPACE}", " ") for cell in line.cells] for line in table.rows]


def line_of(text, start):
    return next([cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines() if f"{start} |" in line)


@pytest.mark.parametrize("options", [{}, {"ci": "profile"}, {"cluster": "household"}, {"group_by": "flag"}])
def test_a_step_gives_the_ratios_of_the_rescaled_column(data, options):
    formula = "y ~ x + z + kind + x:z"
    table = frame(logit_sql.fit(data, formula, **options).publication_table(per={"z": 4}))
    scaled = frame(logit_sql.fit(data.with_columns(pl.col("z") / 4), formula, **options).publication_table())
    assert_same(*(own.filter(pl.col("variable") != "x")[RATIOS] for own in (table, scaled)), 1e-5)
    assert dict(table["variable", "per"].rows()) == {"x": 1, "z": 4, "kind": None, "x:z": 4}


@pytest.mark.parametrize(
    ("outcome", "options"),
    [
        ("y", {}),
        ("y", {"firth": True}),
        ("y", {"sampling_weights": "survey"}),
        ("choice", {"model": "multinomial"}),
        ("grade", {"model": "ordinal"}),
    ],
)
def test_a_whole_factor_or_spline_has_a_p_value(data, outcome, options):
    def tested(right):
        return dict(
            frame(logit_sql.fit(data, f"{outcome} ~ {right}", **options).term_tests())["variable", "p_value"].rows()
        )

    right = "region + ns(z, 3) + x"
    table = frame(logit_sql.fit(data, f"{outcome} ~ {right}", **options).publication_table())
    for term in ("region", "ns(z, 3)"):
        found = table.filter(variable=term).row(0, named=True)
        assert found["term_p_value"] == pytest.approx(tested(right)[term], rel=1e-5)
        assert found["crude_term_p_value"] == pytest.approx(tested(term)[term], rel=1e-5)
    assert (table.filter(variable="x")["term_p_value"][0] is None) == (outcome != "choice")


def test_a_factor_is_tested_for_equal_odds_without_an_intercept_too(data):
    tables = [logit_sql.fit(data, f"y ~ {c} + region + z + offset(x)").publication_table() for c in "01"]
    assert_same(*tables, 1e-5)


def test_percentages_are_weighted_and_counts_are_not(data):
    fit, own = logit_sql.fit(data, "y ~ kind", sampling_weights="survey"), data.filter(kind="b")
    found, share = row(fit.publication_table(), level="b"), own["survey"].sum() / data["survey"].sum()
    assert (found["share"], found["event_rate"]) == pytest.approx((share, np.average(own["y"], weights=own["survey"])))
    text = fit.publication_table("markdown", labels={"survey": "the survey weight"})
    assert line_of(text, "&emsp;b")[1] == f"{len(own)} ({100 * share:.1f})" and "weighted by the survey weight" in text


def test_labels_units_digits_and_footnotes(data):
    rows = data.with_columns(z=pl.when(pl.col("household") > 9).then("z"))
    fit = logit_sql.fit(rows, "y ~ x * C(count) + cut(z, [3, 5])", cluster="household")
    labels = {"x": "Age", "count": "Visits", "count[0]": "None", "z": "BMI", "household": "home"}
    text = fit.publication_table("markdown", labels=labels, units={"x": "years"}, per={"x": 10}, digits=1, show=[])
    assert text.startswith("| Variable | OR (95% CI) |\n")
    assert re.fullmatch(r"[\d,]+\.\d \(\S+\.\d to \S+\.\d\)<sup>a</sup>", line_of(text, "Age (per 10 years)")[1])
    for words in (
        "<sup>a</sup> The odds ratio for Age holds at Visits = None,",
        "&gt;3 to 5",
        f"clustering by home ({rows.drop_nulls()['household'].n_unique()} clusters)",
    ):
        assert words in text
    assert f"{rows['z'].null_count()} observations with missing values were excluded" in text


def test_missing_values_follow_their_number(data):
    rows = data.with_columns(x=pl.when(pl.col("household") > 9).then("x"))
    fit = logit_sql.fit(rows, "y ~ x + kind", missing="keep")
    assert row(fit.publication_table(), level="missing")["n"] == rows["x"].null_count()
    names = [line[0] for line in word_rows(fit.publication_table("docx", labels={"x": "Age"}))]
    assert names[1:5] == ["Age", "Age, missing valuesa", "Present", "Missing"]


def test_every_format_has_the_same_cells(data):
    fit = logit_sql.fit(data, "y ~ x + kind + flag")
    word = word_rows(fit.publication_table("docx"))

    def plain(cell):
        return html.unescape(re.sub(r"<[^>]*>", "", cell)).strip()

    markdown = [line.split("|")[1:-1] for line in fit.publication_table("markdown").splitlines() if line[:2] == "| "]
    page = [re.findall(r"<t[dh] .*?</t[dh]>", line, re.DOTALL) for line in fit.publication_table("html").split("<tr")]
    assert [list(map(plain, line)) for line in markdown] == word == [list(map(plain, line)) for line in page[1:]]
    body = fit.publication_table("latex").partition("\\midrule\n")[2].partition("\\bottomrule")[0]
    body = re.sub(r"\\quad|\\textsuperscript|[{}]|\\\\\*?", "", body.replace(r"\textless", "<"))
    assert [[cell.strip() for cell in line.split("&")] for line in body.splitlines()] == word[1:]


def test_models_side_by_side(data):
    small, large = logit_sql.fit(data, "y ~ kind"), logit_sql.fit(data, "y ~ x + kind", firth=True)
    fits = {"One": small, "Two": large}
    both = frame(publication_table(fits, per={"x": 2}))
    assert_same(both.filter(model="Two").drop("model"), large.publication_table(per={"x": 2}))
    text = publication_table(fits, "markdown")
    assert line_of(text, "| x")[3:5] == ["", ""] and text.count("n (%)") == 1 and "Two: Estimates use Firth" in text
    fewer = data.head(400)
    stored = {"One": small, "Two": logit_sql.from_json(logit_sql.fit(fewer, "y ~ kind").to_json())}
    above, _, *lines = word_rows(publication_table(stored, "docx", data={"Two": fewer}))
    assert above == ["", *["One"] * 4, *["Two"] * 4] and lines[-1][1::4] == ["600", "400"]
    with pytest.raises(LogitError, match="Two: This needs"):
        publication_table(stored)
    with pytest.raises(LogitError, match="differ in group_by"):
        publication_table({"One": small, "Two": logit_sql.fit(data, "y ~ x", group_by="flag")})


def test_groups_and_outcomes_are_sections(data):
    rows = data.with_columns(choice=pl.when(region="west").then(pl.lit("bus")).otherwise("choice"))
    fit = logit_sql.fit(rows, "choice ~ x", model="multinomial", group_by="region")
    text = fit.publication_table("markdown", labels={"region[east]": "East", "choice[car]": "Car"})
    assert "**region: East; choice: Car vs bus**" in text and "**region: west; no model was fitted**" in text
    assert "Events" not in logit_sql.fit(data, "grade ~ kind", model="ordinal").publication_table("markdown")


@pytest.fixture(scope="module")
def hostile(data):
    return logit_sql.fit(data.with_columns(kind=pl.Series(HOSTILE).gather(data["count"])), "y ~ kind + x")


def test_text_stays_text_in_word(hostile):
    names = [line[0] for line in word_rows(hostile.publication_table("docx", labels={"x": "</w:t>\x00"}))]
    assert {*HOSTILE[:2], HOSTILE[3], r"bell\x07\nline\ufffe", r"</w:t>\x00"} <= set(names)


def test_latex_compiles_and_text_stays_text(hostile, data, tmp_path):
    if not (shutil.which("pdflatex") and shutil.which("pdftotext")):
        pytest.skip("LaTeX or Poppler is not installed")
    long = logit_sql.fit(data, "y ~ x + kind + C(count)", group_by=["region", "flag"])
    tables = [
        hostile.publication_table("latex", caption=HOSTILE[0]),
        publication_table(dict.fromkeys(HOSTILE, hostile), "latex"),
        long.publication_table("latex", caption=HOSTILE[1]),
        publication_table(dict.fromkeys("abc", long), "latex"),
    ]
    preamble = [r"\documentclass{article}", *(table.splitlines()[0].removeprefix("% Needs ") for table in tables)]
    (tmp_path / "a.tex").write_text("\n".join([*preamble, r"\begin{document}", *tables, r"\end{document}"]), "utf-8")
    done = subprocess.run(["pdflatex", "-halt-on-error", "a.tex"], cwd=tmp_path, capture_output=True, input=b"")
    assert done.returncode == 0, done.stdout[-1000:]
    text = subprocess.run(["pdftotext", "a.pdf", "-"], cwd=tmp_path, capture_output=True, check=True).stdout.decode()
    assert r"\input{x} 5% & #1" in text and "[x] *y* | <b>z</b>" in text


def test_the_ending_chooses_the_format_and_a_refusal_leaves_the_file(data, tmp_path):
    fit = logit_sql.fit(data, "y ~ x + kind")
    for name, format in {"a.tex": "latex", "a.MD": "markdown", "a.html": "html"}.items():
        fit.publication_table(path=tmp_path / name)
        with pytest.raises(LogitError):
            fit.publication_table(path=tmp_path / name, labels={"age": "Age"})
        assert (tmp_path / name).read_text("utf-8") == fit.publication_table(format)
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"labels": {"knd": "Kind"}}, "Did you mean 'kind'"),
        ({"labels": {"kind": {"a": "A"}}}, "takes text"),
        ({"per": {"kind": 2}}, "not a numeric term with one slope"),
        ({"per": {"x": 0}}, "above 0"),
        ({"digits": 11}, "at most 10"),
        ({"show": ["count"]}, "'counts', 'crude'"),
        ({"path": "table.pdf"}, "'.docx', '.tex'"),
    ],
)
def test_bad_arguments_are_named(hostile, arguments, message):
    with pytest.raises(LogitError, match=message):
        hostile.publication_table(**arguments)


def test_sql_takes_the_same_labels(con):
    found = con.sql(
        f"""FROM logit_publication_table('{STUDENTS}', 'result ~ hours + gender', event := 'Passed',
        labels := {{'gender[Male]': 'Men'}}, units := {{'hours': 'h'}}, per := {{'hours': 5}})"""
    ).pl()
    fit = logit_sql.fit(STUDENTS, "result ~ hours + gender", event="Passed")
    assert_same(found, fit.publication_table(labels={"gender[Male]": "Men"}, units={"hours": "h"}, per={"hours": 5}))
    assert (found["label"][0], found["level_label"][2]) == ("hours (per 5 h)", "Men")


def test_the_command_writes_a_word_file(tmp_path):
    flags = ["--labels", "hours=Study, weekly", "--units", "hours=h", "--per", "hours=5", "--show", "p_values"]
    model = [STUDENTS, "result ~ hours", "--event", "Passed", "--table", "publication_table"]
    done = run_command("fit", *model, *flags, "--digits", "1", "--output", "a.docx", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    slope = row(logit_sql.fit(STUDENTS, "result ~ hours", event="Passed").odds_ratios(per={"hours": 5}))
    expected = "{odds_ratio:.1f} ({odds_ratio_low:.1f} to {odds_ratio_high:.1f})".format(**slope)
    assert word_rows((tmp_path / "a.docx").read_bytes())[1] == ["Study, weekly (per 5 h)", expected, "<0.001"]
