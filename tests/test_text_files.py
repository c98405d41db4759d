"""Files as people save them give the clean file's result, or a message that names the cause."""

import polars as pl
import pytest
from helpers import assert_same, assert_same_fit, column, generated, row

import logit_sql
from logit_sql import LogitError

FORMULA = "y ~ x + kind + flag + count"
ROWS = generated(150).select("y", pl.col("x").round(4), "kind", "flag", "count", note=pl.lit("café"))
CLEAN = ROWS.write_csv()
HEADER, *LINES = CLEAN.splitlines()


def fit_text(tmp_path, text, formula=FORMULA, **options):
    path = tmp_path / "data.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return logit_sql.fit(path, formula, **options)


VARIANTS = {
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": ROWS.with_columns(pl.col("x").cast(str).str.replace(".", ",", literal=True)).write_csv(),
    "pipes": CLEAN.replace(",", "|"),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "empty rows": "\n".join(["", HEADER, "", *LINES[:9], ",,,,,", "  ", *LINES[9:], "", ""]),
    "a title": "Results, 2024; final\n\n" + CLEAN,
    "a title with an odd quote": 'The 5" results,,,,,\n,,,,,\n' + CLEAN,
    "a separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "padding": CLEAN.replace(",", " , "),
    "separators at line ends": CLEAN.replace("\n", ",,\n"),
    "all quoted": ROWS.write_csv(quote_style="always"),
    "upper-case header": CLEAN.replace(HEADER, HEADER.upper()),
    "upper-case flags": CLEAN.replace("true", "TRUE").replace("false", "False"),
    "whole numbers with a point": ROWS.cast({"y": float, "count": float}).write_csv(),
    "a line break in a cell": CLEAN.replace("café", '"two\nlines"'),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants(tmp_path, variant):
    assert_same_fit(fit_text(tmp_path, VARIANTS[variant]), logit_sql.fit(ROWS, FORMULA), 1e-12)


@pytest.mark.parametrize("gap", ["NA", "", " ", "N/A", "#N/A", "null", "NaN"])
def test_gaps_are_counted(tmp_path, gap):
    fit = fit_text(tmp_path, CLEAN + f"1,{gap},a,true,1,x\n0,1,{gap},true,1,x\n{gap},{gap},{gap},{gap},{gap},x\n")
    assert_same(fit.coefficients, logit_sql.fit(ROWS, FORMULA).coefficients, ignore=["n_dropped"])
    assert row(fit.statistics)["n_dropped"] == 3
    assert "2 rows" in row(fit.warnings, code="missing", term="x")["message"]


@pytest.mark.parametrize("in_memory", [True, False])
def test_a_decimal_that_first_appears_on_row_100000(request, tmp_path, in_memory):
    rows = generated(100_001).select("y", x=pl.col("count").cast(str))
    rows[100_000, "x"] = "2.5"
    if not in_memory:
        request.getfixturevalue("streamed")
    assert_same_fit(fit_text(tmp_path, rows.write_csv(), "y ~ x"), logit_sql.fit(rows.cast({"x": float}), "y ~ x"))


def test_yes_and_no_stay_text(tmp_path):
    fit = fit_text(tmp_path, CLEAN.replace("true", "Yes").replace("false", "No"), "flag ~ x")
    assert row(fit.statistics)["event"] == "Yes"
    assert (
        column(fit_text(tmp_path, CLEAN.replace("true", "yes").replace("false", "no")).coefficients, "term")[4]
        == "flag[yes]"
    )


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_an_option_that_the_error_names(tmp_path, encoding):
    with pytest.raises(LogitError, match="encoding="):
        fit_text(tmp_path, CLEAN.encode(encoding))
    assert_same_fit(fit_text(tmp_path, CLEAN.encode(encoding), encoding=encoding), logit_sql.fit(ROWS, FORMULA))


@pytest.mark.parametrize(("separator", "mark"), [(";", "."), (";", ","), ("\t", ",")])
def test_thousands_or_decimals(tmp_path, separator, mark):
    rows = ROWS.select("y", x=(pl.col("x") * 1000).round() + 5000)
    text = rows.with_columns(pl.col("x").cast(int).cast(str).str.replace(r"(\d{3})$", mark + "$1")).write_csv(
        separator=separator
    )
    with pytest.raises(LogitError, match="decimal="):
        fit_text(tmp_path, text, "y ~ x")
    other = {".": ",", ",": "."}[mark]
    assert_same_fit(fit_text(tmp_path, text, "y ~ x", decimal=other), logit_sql.fit(rows, "y ~ x"))
    assert_same_fit(
        fit_text(tmp_path, text, "y ~ x", decimal=mark), logit_sql.fit(rows.with_columns(pl.col("x") / 1000), "y ~ x")
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (CLEAN + "1,0,5,a,true,1,x\n", "Line 152 .* more fields"),
        (CLEAN + "1,1.2.3,a,true,1,x\n", "'x' is text.*'1.2.3'"),
        (CLEAN + '1,0.5,"a,true,1,x,y\n' + LINES[0], "Line 152 .* stray quote"),
        (CLEAN + "1,0.5,a,true,?,x\n", r"'count' is text.*'\?'"),
        (CLEAN + ",,,,(visits),\n", r"'count' is text.*'\(visits\)'"),
        (CLEAN + "1,0.5,é,true,1,x\n1,0.5,e\u0301,true,1,x\n", "same text with other characters"),
        (CLEAN.replace("note", "x"), "two columns named 'x'"),
        (CLEAN.replace("kind", "knid"), "Did you mean 'knid'"),
        (HEADER + "\n", "no rows"),
        ("", "is empty"),
    ],
    ids=range(10),
)
def test_damage_is_named(tmp_path, text, words):
    with pytest.raises(LogitError, match=words):
        fit_text(tmp_path, text)


def test_scoring_carries_other_columns_through_unchanged(tmp_path):
    path = tmp_path / "new.csv"
    path.write_text("zip,id,x,code\n00123,123456789012345678901,1.5,01\n")
    fit = logit_sql.from_coefficients(
        "y ~ x + code", {"(Intercept)": -3, "x": 2, "code[b]": 1}, reference={"code": "01"}
    )
    assert fit.predict(path).collect().row(0) == ("00123", "123456789012345678901", 1.5, "01", 0.5)


def test_a_named_sheet_with_gaps_and_a_title(tmp_path):
    import xlsxwriter

    rows = ROWS.with_columns(pl.col("x") / 3e6)
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        book.add_worksheet("Notes").write(0, 0, "nothing here")
        sheet = book.add_worksheet("Data")
        for i, cells in enumerate([["Results"], [], rows.columns, *rows.rows(), [], [1, "NA", "a", True, 1]]):
            sheet.write_row(i, 0, cells)
    fit = logit_sql.fit(tmp_path / "book.xlsx", FORMULA, sheet="Data")
    assert_same(fit.coefficients, logit_sql.fit(rows, FORMULA).coefficients, 1e-12, ignore=["n_dropped"])
    assert row(fit.statistics)["n_dropped"] == 1
    with pytest.raises(LogitError, match="'Notes', 'Data'"):
        logit_sql.fit(tmp_path / "book.xlsx", FORMULA, sheet="data ")
