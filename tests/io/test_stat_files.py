"""Stata, SPSS and SAS files, with their value labels."""

from datetime import date

import polars as pl
import pyreadstat
import pytest
from helpers import assert_same_fit, column, generated, row

import logit_sql
from logit_sql import LogitError

ROWS = generated(300).select("y", "x", "kind", size=pl.col("kind").replace_strict({"a": 10, "b": 2, "c": 1}))
SIZES = {1: "small", 2: "medium", 10: "large"}
NAMED = ROWS.with_columns(pl.col("size").replace_strict(SIZES).cast(pl.Enum(list(SIZES.values()))))
WRITERS = {"dta": pyreadstat.write_dta, "sav": pyreadstat.write_sav, "xpt": pyreadstat.write_xport}


@pytest.fixture(params=["dta", "sav"])
def saved(request, tmp_path):
    def save(rows, name="data", **labels):
        path = tmp_path / f"{name}.{request.param}"
        WRITERS[request.param](rows, path, variable_value_labels=labels)
        return path

    return save


@pytest.mark.parametrize("ending", WRITERS)
@pytest.mark.parametrize("chunk", [10**6, 90, 91])
def test_blank_text_and_gaps_are_missing(tmp_path, executing, streamed, ending, chunk):
    executing(file_chunk=chunk)
    late = pl.int_range(pl.len()) >= 40
    rows = ROWS.with_columns(x=pl.when(late).then("x"), kind=pl.when(pl.col("x") < 1).then("kind"))
    WRITERS[ending](rows.with_columns(pl.col("kind").fill_null(" ")), tmp_path / f"a.{ending}")
    assert_same_fit(logit_sql.fit(tmp_path / f"a.{ending}", "y ~ x + kind"), logit_sql.fit(rows, "y ~ x + kind"))


def test_labels_are_levels_in_code_order(saved):
    path = saved(ROWS, size=SIZES)
    fit = logit_sql.fit(path, "y ~ x + size")
    assert_same_fit(fit, logit_sql.fit(NAMED, "y ~ x + size"))
    assert fit.predict(path).collect()["probability"].to_list() == pytest.approx(fit.predict(NAMED)["probability"])
    assert_same_fit(logit_sql.fit(path, "size ~ x", model="ordinal"), logit_sql.fit(NAMED, "size ~ x", model="ordinal"))
    by_code = logit_sql.fit(path, "y ~ size", reference={"size": 10})
    assert column(by_code.coefficients, "term")[1:].tolist() == ["size[small]", "size[medium]"]


def test_arithmetic_uses_the_codes(saved):
    path = saved(ROWS, size=SIZES)
    fit = logit_sql.fit(path, "y ~ I(size)")
    assert_same_fit(fit, logit_sql.fit(ROWS, "y ~ I(size)"))
    assert fit.predict(path).collect()["probability"].count() == len(ROWS)


def test_the_event_is_the_label_of_1(saved):
    path = saved(ROWS, y={0: "Survived", 1: "Died"})
    assert row(logit_sql.fit(path, "y ~ x").statistics)["event"] == "Died"
    assert row(logit_sql.fit(path, "y ~ x", event=0).statistics)["event"] == "Survived"


def test_partly_labelled_numbers_stay_numbers(saved):
    path = saved(ROWS, size={1: "least", 10: "most"})
    assert_same_fit(logit_sql.fit(path, "y ~ size"), logit_sql.fit(ROWS, "y ~ size"))
    assert column(logit_sql.fit(path, "y ~ C(size)").coefficients, "term")[1:].tolist() == ["size[2]", "size[most]"]


def test_codes_that_share_a_label_stay_apart(saved):
    fit = logit_sql.fit(saved(ROWS, size={1: "none", 2: "other", 10: "other"}), "y ~ size")
    assert column(fit.coefficients, "term")[1:].tolist() == ["size[other (2)]", "size[other (10)]"]


def test_a_refusal_coded_99_is_not_an_amount(saved):
    rows = ROWS.with_columns(size=pl.when(pl.col("x") > 1).then(99).otherwise("size"))
    path, expected = saved(rows, size={99: "Refused"}), logit_sql.fit(ROWS.filter(pl.col("x") <= 1), "y ~ size")
    with pytest.raises(LogitError, match=r"99, labelled 'Refused'.*null_values"):
        logit_sql.fit(path, "y ~ size")
    for options in ({"null_values": [99]}, {"null_values": ["Refused"]}, {"subset": "size < 99"}):
        assert_same_fit(logit_sql.fit(path, "y ~ size", **options), expected, ignore=["n_dropped"])


def test_declared_missing_values(tmp_path):
    rows, expected = ROWS.to_pandas(), logit_sql.fit(NAMED[5:], "y ~ size")
    rows.loc[:4, "size"] = 9
    labels = {"size": SIZES | {9: "Refused"}}
    pyreadstat.write_sav(rows, tmp_path / "a.sav", missing_ranges={"size": [9]}, variable_value_labels=labels)
    rows["size"] = rows["size"].astype(object).replace(9, "a")
    labels = {"size": SIZES | {"a": "Refused"}}
    pyreadstat.write_dta(rows, tmp_path / "a.dta", missing_user_values={"size": ["a"]}, variable_value_labels=labels)
    for name in ("a.sav", "a.dta"):
        assert_same_fit(logit_sql.fit(tmp_path / name, "y ~ size"), expected, ignore=["n_dropped"])


def test_a_labelled_column_passes_through_scoring(saved):
    scored = logit_sql.fit(ROWS, "y ~ x").predict(saved(ROWS, size=SIZES)).collect()
    assert scored["size"].to_list() == NAMED["size"].to_list()


def test_dates_are_dates(saved):
    path = saved(ROWS.with_columns(day=pl.date(2024, 1, "size")))
    assert column(logit_sql.fit(path, "y ~ x", group_by="day").statistics, "day")[-1] == date(2024, 1, 10)


def test_damaged_files_and_files_that_disagree(saved):
    path = saved(ROWS, "part1", size=SIZES)
    saved(ROWS, "part2", size=SIZES | {1: "tiny"})
    with pytest.raises(LogitError, match=r"'tiny'.*'small'"):
        logit_sql.fit(path.parent, "y ~ size")
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(LogitError, match="part1"):
        logit_sql.fit(path, "y ~ x")


@pytest.mark.parametrize(("code", "label"), [(9, "Missing"), (9, "keine Angabe"), (2, "Don't know")])
def test_a_missing_code_beside_0_and_1(saved, code, label):
    clean = ROWS.with_columns(smoke=pl.when(pl.col("x") < 1).then((pl.col("size") > 1).cast(int)))
    path = saved(clean.fill_null(code), smoke={code: label})
    with pytest.raises(LogitError, match=f"{code}, labelled"):
        logit_sql.fit(path, "y ~ smoke")
    assert_same_fit(logit_sql.fit(path, "y ~ smoke", null_values=[label]), logit_sql.fit(clean, "y ~ smoke"))


@pytest.mark.parametrize("others", [{}, SIZES])
def test_only_plain_words_keep_a_missing_code(saved, others):
    rows = ROWS.with_columns(size=pl.when(pl.col("x") > 1).then(999).otherwise("size"))
    path = saved(rows, size=others | {999: "Refused"})
    for formula in ("y ~ log(size)", "y ~ size + I(size^2)", "y ~ x + offset(size)"):
        for options in ({}, {"subset": "size > 1"}, {"null_values": [-1]}):
            with pytest.raises(LogitError, match="999, labelled 'Refused'"):
                logit_sql.fit(path, formula, **options)
    with pytest.raises(LogitError, match="999, labelled 'Refused'"):
        logit_sql.fit(path, "y ~ x", weights="size")
    assert_same_fit(logit_sql.fit(path, "y ~ I(size)"), logit_sql.fit(rows, "y ~ I(size)"))
    assert_same_fit(logit_sql.fit(path, "y ~ log(size)", null_values=[]), logit_sql.fit(rows, "y ~ log(size)"))


@pytest.mark.parametrize(("low", "high"), [(1, 9), (-3, 3)])
def test_the_ends_of_a_scale_are_not_missing_codes(saved, low, high):
    rows = ROWS.with_columns(size=pl.int_range(pl.len()) % (high - low + 1) + low)
    for codes in ((low, high), range(low, high + 1)):
        path = saved(rows, size={code: f"step {code}" for code in codes})
        assert_same_fit(logit_sql.fit(path, "y ~ I(size^2)"), logit_sql.fit(rows, "y ~ I(size^2)"))
