"""The same cells mean the same in scoring as in the fit, whichever way they arrive."""

from datetime import date, datetime
from decimal import Decimal

import duckdb
import polars as pl
import pytest
from helpers import call, generated, put_postgres, run_command

import logit_sql
from logit_sql import LogitError

pytestmark = pytest.mark.filterwarnings("ignore::logit_sql.LogitWarning")
ROWS = generated(300).select("y", pl.col("x").round(3))


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(name, text):
    with open(name, "w", encoding="utf-8") as file:
        file.write(text)
    return name


def with_levels(*levels):
    return ROWS.with_columns(g=pl.Series(list(levels) * (len(ROWS) // len(levels))))


def fitted_on_file(levels, formula="y ~ x + C(g)", **options):
    with_levels(*levels).write_csv("t.csv")
    return logit_sql.fit("t.csv", formula, **options)


def scored(fit, con, source, **arguments):
    """From Python, once the saved model is seen to agree in SQL, whether or not it is known in advance."""
    fit.save("m.json")
    rows = logit_sql.load("m.json").predict(source, **arguments).collect()
    assert rows.equals(fit.predict(source, **arguments).collect())
    in_sql, unforeseen = (
        con.sql(f"FROM {call('logit_predict', stored, source, **arguments)}").pl()
        for stored in ("m.json", "SELECT content AS model FROM read_text('m.json')")
    )
    assert in_sql.columns == unforeseen.columns == rows.columns
    for other in (in_sql, unforeseen):
        assert other["probability"].to_list() == pytest.approx(rows["probability"].to_list())
    plain = ~(pl.selectors.by_name("probability") | pl.selectors.datetime())
    assert in_sql.select(plain).rows() == rows.select(plain).rows()
    return rows


@pytest.mark.parametrize(
    ("amounts", "options"),
    [(["3.113,4", "950", "12,5"], {}), (["3.113", "950", "12"], {"decimal": ","}), (["311", "950", "12"], {})],
)
def test_the_fits_decimal_comma_settles_a_batch(con, amounts, options):
    with_levels(*amounts).with_columns(x=pl.lit("1,5")).write_csv("t.tsv", separator="\t")
    fit = logit_sql.fit("t.tsv", "y ~ g", **options)
    batch = written("s.tsv", "id\tg\n1\t4.200\n2\t950\n")
    fit.save("m.json")
    assert logit_sql.load("m.json").predict(batch).collect()["g"].to_list() == [4200, 950]
    assert con.sql("SELECT g FROM logit_predict('m.json', 's.tsv')").fetchall() == [(4200,), (950,)]
    assert fit.predict(batch, decimal=".").collect()["g"].to_list() == [4.2, 950]
    assert fit.predict(written("s.tsv", "id\tg\n1\t4.200\n2\t9.5\n")).collect()["g"].to_list() == [4.2, 9.5]
    pl.DataFrame({"g": [4.125]}).write_excel("s.xlsx")
    assert fit.predict("s.xlsx").collect()["g"].to_list() == [4.125]
    with pytest.raises(LogitError, match="decimal"):
        fit.predict(written("s.csv", "id,g\n1,4.200\n"))


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize(
    ("levels", "same", "new"),
    [
        (["1.1", "1.2", "NA"], ["1.1"], ["1.10", "01.1"]),
        (["42", "43", "NA"], ["42", "42.0"], ["042"]),
        (["0.50", "1.00", "1.50"], ["0.50", "0.5"], ["0.500"]),
    ],
)
def test_a_new_code_is_not_an_old_one_of_equal_value(con, levels, same, new, grouped):
    fit = fitted_on_file(levels, "y ~ x", group_by=["g"]) if grouped else fitted_on_file(levels)
    rows = scored(fit, con, written("s.csv", "g,x\n" + "".join(f"{g},0\n" for g in same + new)), reason=True)
    assert rows["g"].to_list() == same + new
    assert rows["probability"].is_null().to_list() == [False] * len(same) + [True] * len(new)
    assert all("did not see" in reason for reason in rows["reason"][len(same) :])
    assert scored(fit, con, "t.csv")["g"].dtype.is_numeric()


def test_codes_from_a_frame_match_by_value(con):
    fit = logit_sql.fit(with_levels(1.1, 1.2), "y ~ x + C(g)")
    assert scored(fit, con, written("s.csv", "g,x\n1.10,0\n"))["probability"].count() == 1


@pytest.mark.parametrize(
    "levels",
    [
        ["01/13/2020", "02/14/2020"],
        ["2020-01-01T00:00:00Z", "2020-02-01T10:00:00Z"],
        ["08:00", "09:30"],
        ["1.1", "1.10"],
    ],
)
def test_text_that_duckdb_loads_as_another_type_is_refused(con, levels):
    fit = fitted_on_file(levels)
    fit.save("m.json")
    con.execute("CREATE TABLE t AS FROM 't.csv'; CREATE TABLE words AS FROM read_csv('t.csv', types={g: 'VARCHAR'})")
    for query in ("FROM logit_predict('m.json', '{}')", f"SELECT {fit.to_sql()} AS probability FROM {{}}"):
        with pytest.raises(duckdb.Error, match=r"The column 'g' .*held text"):
            con.sql(query.replace("{}", "t")).fetchall()
        assert con.sql(query.replace("{}", "words")).pl()["probability"].count() == len(ROWS)


def test_postgres_refuses_dates_for_text_of_another_spelling(postgres):
    fit = fitted_on_file(["01/13/2020", "02/14/2020"])
    put_postgres(postgres, "t", with_levels("01/13/2020"))
    assert postgres.execute(f"SELECT count({fit.to_sql('postgres')}) FROM t").fetchone() == (len(ROWS),)
    with pytest.raises(Exception, match="held text such as"):
        postgres.execute(f"SELECT {fit.to_sql('postgres')} FROM (SELECT x, current_date AS g FROM t) t")


def test_a_table_loaded_from_the_fits_file_has_its_null_group(con):
    fit = fitted_on_file(["NA", "EU", " "], "y ~ x", group_by=["g"])
    wanted = scored(fit, con, "t.csv")["probability"].to_list()
    assert None not in wanted
    con.execute("CREATE TABLE t AS FROM 't.csv'")
    for query in ("SELECT probability FROM logit_predict('m.json', 't')", f"SELECT {fit.to_sql()} FROM t"):
        assert [value for (value,) in con.sql(query).fetchall()] == pytest.approx(wanted)
    assert fit.predict(con.table("t").pl())["probability"].to_list() == pytest.approx(wanted)


def test_a_cell_of_spaces_is_the_blank_level(con):
    fit = logit_sql.fit(with_levels("  ", "a"), "y ~ x + g")
    rows = scored(fit, con, written("s.csv", "g,x\n  ,0\n,0\na,0\n"))
    assert rows["probability"].is_null().to_list() == [False, True, False]


@pytest.mark.parametrize(
    ("levels", "cells"),
    [
        ([date(2020, 1, 1), date(2020, 2, 1)], ["2020-01-01", "2020-02-01"]),
        ([date(2020, 1, 1), date(2020, 2, 1)], ["2020-01-01 00:00:00", "2020-02-01"]),
        ([datetime(2020, 1, 1), datetime(2020, 2, 1, 9, 30, 0, 500_000)], ["2020-01-01", "2020-02-01T09:30:00.5"]),
        ([datetime(2020, 1, 1), datetime(2020, 2, 1, 9, 30)], ["2020-01-01T00:00:00Z", "2020-02-01 15:00+05:30"]),
    ],
)
def test_iso_dates_in_a_file_score(con, levels, cells):
    fit = logit_sql.fit(with_levels(*levels), "y ~ x + C(g)")
    wanted = fit.predict(pl.DataFrame({"g": [*levels, None], "x": 0}))["probability"].to_list()
    batch = pl.DataFrame({"g": [*cells, None], "x": 0})
    batch.write_csv("s.csv"), batch.write_ndjson("s.jsonl")
    for name in ("s.csv", "s.jsonl"):
        assert scored(fit, con, name)["probability"].to_list() == pytest.approx(wanted)
    with pytest.raises(LogitError, match="'01/02/2020' is not one in ISO form"):
        fit.predict(written("s.csv", "g,x\n01/02/2020,0\n"))


def test_unused_text_keeps_its_words(con):
    batch = written("s.csv", "country,only,n,x\nNA,NA,NA,1\nDE,NA,2,2\n,,3,3\n")
    rows = scored(logit_sql.fit(ROWS, "y ~ x"), con, batch)
    assert rows.select("country", "only", "n").rows() == [("NA", "NA", None), ("DE", "NA", 2), (None, None, 3)]


def test_a_huge_group_key_beside_small_ones(con):
    con.register("t", with_levels("12345678901234567890", "1", None))
    fit = logit_sql.fit("SELECT y, x, g::HUGEINT AS g FROM t", "y ~ x", group_by=["g"], con=con)
    for model in (fit, logit_sql.from_json(fit.to_json())):
        assert model.statistics["g"].to_pylist() == [1, Decimal(12345678901234567890), None]


@pytest.mark.parametrize("codes", [["01", "02", "10"], ["01", "10", "11"]])
def test_published_codes_with_leading_zeros_are_text(codes):
    coefficients = {"(Intercept)": 0, f"z[{codes[1]}]": 1, f"z[{codes[2]}]": 2}
    model = logit_sql.from_coefficients("y ~ C(z)", coefficients, reference={"z": codes[0]})
    assert model.predict(pl.DataFrame({"z": codes}), kind="log_odds")["log_odds"].to_list() == [0, 1, 2]
    with pytest.raises(LogitError, match="held text such as '01'"):
        model.predict(pl.DataFrame({"z": [1, 2, 10]}))


def test_the_command_refuses_a_file_without_rows():
    logit_sql.fit(ROWS, "y ~ x").save("m.json")
    done = run_command("predict", "m.json", written("s.csv", "x,z\n"))
    assert (done.returncode, done.stdout) == (1, "") and "no rows" in done.stderr


@pytest.mark.parametrize("source", ["SELECT 1 AS z", "t", "s.csv"])
def test_logit_predict_names_a_missing_column(con, source):
    logit_sql.fit(ROWS, "y ~ x").save("m.json")
    con.execute("CREATE TABLE t AS SELECT 1 AS z")
    written("s.csv", "z,w\n1,2\n")
    with pytest.raises(duckdb.Error, match="There is no column 'x'"):
        con.sql(f"FROM {call('logit_predict', 'm.json', source)}").fetchall()


def test_text_that_a_formula_compares_must_still_be_text(con):
    rows = pl.DataFrame({"zip": ["042", "042", "042", "7", "7", "7"], "y": [1, 1, 0, 1, 0, 0]})
    fit = logit_sql.fit(rows, "y ~ I(zip = '042')")
    with pytest.raises(LogitError, match="held text such as '042'"):
        fit.predict(pl.DataFrame({"zip": [42]}))
    with pytest.raises(duckdb.Error, match="held text such as '042'"):
        con.sql(f"SELECT {fit.to_sql()} FROM (SELECT 42 AS zip)").fetchall()
