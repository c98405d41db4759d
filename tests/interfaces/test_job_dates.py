"""--as-of, in every kind of source."""

from datetime import date

import polars as pl
import pytest
from job_places import ROWS, only
from job_places import warehouse as warehouse

DATED = ROWS.drop_nulls().head(500).with_columns(day=pl.date(2020, 1, 1 + pl.int_range(pl.len()) // 100))
ON_THE_THIRD = "--as-of", "2020-01-03"


def fit_to(warehouse, source, more="", score=""):
    warehouse.write(more, score, formula="y ~ x")
    text = warehouse.job.read_text()
    warehouse.job.write_text(text.replace(f'"{warehouse.source("customers")}"', f'"""{source}"""', 1))


@only("duckdb", "postgres")
def test_a_select_reads_a_date(warehouse):
    warehouse.load(DATED)
    score = """source = "SELECT x, $as_of AS night, '$as_of 5%' AS words FROM customers WHERE day > $AS_OF + 1" """
    holdout = 'holdout = "SELECT * FROM customers WHERE day > $as_of"\ngates = { min_auc = 0.5 }'
    fit_to(
        warehouse, "SELECT *, $$ $as_of $$ AS a$as_of /* ' */ FROM customers -- it's\nWHERE day<=$as_of", holdout, score
    )
    assert warehouse.run("a", *ON_THE_THIRD) == 0 and warehouse.read("statistics")["n"].to_list() == [300]
    assert warehouse.read("scores")["night", "words"].rows() == [(date(2020, 1, 3), "$as_of 5%")] * 100


@only("duckdb", "files")
def test_a_path_takes_the_date(warehouse):
    DATED.write_parquet(warehouse.folder / "2020-01-03_all.parquet")
    DATED.head(7).write_csv(warehouse.folder / "new_2020-01-03.csv")
    fit_to(warehouse, "$as_of_all.parquet", score='source = "new_$as_of.csv"')
    assert warehouse.run("a", *ON_THE_THIRD) == 0 and warehouse.runs()["scores"] == {"a": 7}


def test_a_subset_takes_the_date(warehouse):
    warehouse.load(DATED)
    warehouse.write('subset = "day <= $as_of"')
    assert warehouse.run("a") == 2
    assert warehouse.run("a", *ON_THE_THIRD) == 0 and warehouse.read("statistics")["n"].to_list() == [300]
    assert warehouse.run("b", "--score-only") == 0


@only("duckdb")
def test_a_date_is_needed_only_by_the_sources_that_are_read(warehouse, capsys):
    warehouse.load(DATED)
    fit_to(warehouse, "SELECT * FROM customers WHERE day <= $as_of", score='source = "customers"')
    assert warehouse.run("a") == 2 and "Give the run a date with --as-of" in capsys.readouterr().err
    assert [warehouse.run("a", *flags) for flags in (["--check"], ON_THE_THIRD)] == [0, 0]
    assert warehouse.run("b", "--score-only") == 0
    fit_to(warehouse, "SELECT * FROM customers WHERE kind <> '$as_of'")
    assert warehouse.run("c") == 0 and "Inside quotes, $as_of is plain text" in capsys.readouterr().err


@only("files")
@pytest.mark.parametrize("text", ["", "2020-02-30", "20200103", "2020-W01-1", "2020-01-03 10:00", "2020-01-03' OR '1"])
def test_anything_but_a_date_is_refused(warehouse, capsys, text):
    assert warehouse.run("a", "--as-of", text) == 2 and "takes a date" in capsys.readouterr().err
