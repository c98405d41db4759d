"""A job publishes no scores unnoticed, and changes no value that it keeps."""

import json
from datetime import date, datetime

import pandas as pd
import polars as pl
import pytest
from helpers import assert_same, generated, row
from job_places import ROWS, only, whole
from job_places import warehouse as warehouse

import logit_sql
from logit_sql.interfaces.cli import main

COMPLETE = ROWS.drop_nulls().head(200)


def with_gaps(n, rows=COMPLETE):
    return rows.with_columns(x=pl.when(pl.int_range(pl.len()) >= n).then("x"))


def counts(warehouse):
    return warehouse.read("runs").sort("run_time")["accepted", "n_scored", "n_unscored"].rows()


def test_unscored_rows_may_pass_the_fits_dropped_share_by_five_points(warehouse, capsys):
    warehouse.load(with_gaps(20))
    for n, status in ((30, 0), (31, 3), (200, 3)):
        warehouse.score(with_gaps(n))
        assert main(["run", str(warehouse.job), "--run-id", str(n), "--log-format", "json"]) == status
    assert counts(warehouse) == [(True, 170, 30), (False, 169, 31), (False, 0, 200)]
    assert warehouse.runs()["scores"] == {"30": 200} and warehouse.runs()["model"] == {"30": 1}
    failure = row(warehouse.read("runs"), run_id="31")["failures"]
    assert "15.5% unscored (the fit dropped 10.0%" in failure and "'x' is missing (31)" in failure
    lines = map(json.loads, capsys.readouterr().err.splitlines())
    assert [line["n_unscored"] for line in lines if "n_unscored" in line] == [30, 31, 31, 200, 200]


def test_the_reasons_are_logged_and_published_only_on_request(warehouse, capsys):
    warehouse.load(ROWS.with_columns(y=pl.col("y") * (pl.col("kind") != "O'Neil")))
    active = COMPLETE.with_columns(reason=pl.lit("moved"))
    n_separated = (active["kind"] == "O'Neil").sum()
    warehouse.score(active, score='keep = ["reason"]')
    assert warehouse.run("a") == 3 and f"separation predicts it perfectly ({n_separated})" in capsys.readouterr().err
    warehouse.score(active, score='keep = ["reason"], separated = "limit"')
    assert warehouse.run("b") == 0 and counts(warehouse)[1] == (True, 200, 0)
    assert warehouse.read("scores").columns[3:] == ["reason", "probability", "model_run_id"]
    warehouse.score(with_gaps(3), score='keep = [], separated = "limit", reason = true', name="why_churn")
    assert warehouse.run("c") == 0
    assert warehouse.read("scores", "why_churn")["reason"].drop_nulls().to_list() == ["'x' is missing"] * 3


def test_the_gate_sets_another_limit(warehouse):
    for run_id, (n, limit, status) in enumerate([(60, 0.3, 0), (61, 0.3, 3), (1, 0, 3), (0, 0, 0), (200, 1, 0)]):
        warehouse.score(with_gaps(n), f"gates = {{ max_unscored = {limit} }}")
        assert warehouse.run(str(run_id)) == status


def test_a_source_with_no_rows_fails_unless_that_is_allowed(warehouse):
    warehouse.score(COMPLETE.clear())
    assert warehouse.run("a") == 3 and "no rows" in row(warehouse.read("runs"))["failures"]
    warehouse.score(COMPLETE.clear(), "gates = { max_unscored = 1 }")
    assert warehouse.run("b") == 0
    warehouse.score(COMPLETE)
    assert warehouse.run("c") == 0 and counts(warehouse) == [(False, 0, 0), (True, 0, 0), (True, 200, 0)]


@pytest.mark.parametrize(
    ("formula", "options", "score"),
    [
        ("y ~ x", "", 'kind = "class"'),
        ("y ~ x", "", 'interval = true, name = "p", keep = []'),
        ("choice ~ x", 'model = "multinomial"', ""),
        ("grade ~ x", 'model = "ordinal"', 'kind = "class"'),
    ],
)
def test_every_kind_of_score_is_counted(warehouse, formula, options, score):
    # One group lacks the first class of each outcome, and the rows to score have a group that the fit never saw.
    rows = generated().filter((pl.col("region") != "east") | ((pl.col("choice") != "bus") & (pl.col("grade") > 0)))
    warehouse.load(rows)
    unseen = rows.tail(40).with_columns(region=pl.lit("south"))
    active = pl.concat([with_gaps(10, rows.head(160)), unseen])
    warehouse.score(active, f'group_by = "region"\n{options}', score, formula=formula)
    assert warehouse.run("a") == 3 and counts(warehouse) == [(False, 150, 50)]


@only("duckdb", "postgres")
def test_the_rows_counted_are_the_rows_published(warehouse):
    random = "SELECT kind, CASE WHEN random() < 0.5 THEN x END AS x FROM customers WHERE random() < 0.5"
    warehouse.write("gates = { max_unscored = 0.9 }", f'source = "{random}"')
    assert warehouse.run("a") == 0
    published = warehouse.read("scores")["probability"]
    assert counts(warehouse) == [(True, published.count(), published.null_count())]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (pl.lit(5, pl.Int32), pl.lit(2**40)),
        (pl.lit(5), pl.lit(10.6)),
        (pl.lit(10.6), pl.lit(5)),
        (pl.lit(date(2026, 1, 2)), pl.lit(datetime(2026, 1, 2, 3, 4))),
        (pl.lit(None, pl.Int32), pl.lit("005")),
        (pl.lit(date(2026, 1, 2)), pl.lit(None, pl.Int32)),
        (pl.lit("a", pl.Enum(["a"])), pl.lit("b")),
    ],
)
def test_a_kept_column_is_widened(warehouse, first, second):
    for run_id, value in (("a", first), ("b", second)):
        warehouse.score(COMPLETE.with_columns(id=value), score='keep = ["id"]')
        assert warehouse.run(run_id) == 0
    scores = warehouse.read("scores")
    for run_id, value in (("a", first), ("b", second)):
        expected = pl.select(value).item()
        if type(expected) is date and scores["id"].dtype == pl.Datetime:
            expected = datetime(2026, 1, 2)
        assert scores.filter(run_id=run_id)["id"].to_list() == [expected] * 200


@pytest.mark.parametrize(("first", "second"), [(True, 2), (2**53 + 1, 0.1 + 0.2)])
def test_a_kept_column_that_would_change_is_refused(warehouse, capsys, first, second):
    for run_id, value, status in (("a", first, 0), ("b", second, 1)):
        warehouse.score(COMPLETE.with_columns(id=pl.lit(value)), score='keep = ["id"]')
        assert warehouse.run(run_id) == status
    assert "The column 'id' is stored in" in capsys.readouterr().err
    assert set(warehouse.read("scores")["id"]) == {first} and list(warehouse.runs()["coefficients"]) == ["a"]


@only("duckdb", "postgres")
@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("1.5::numeric(3, 1)", "123.456::numeric(6, 3)", ["1.5", "123.456"]),
        ("12345678901234567.8::numeric(18, 1)", "0.123::numeric(4, 3)", ["12345678901234567.8", "0.123"]),
        ("1.5::float4", "16777217", ["1.5", "16777217"]),
        ("'ab'::varchar(2)", "'abc '::text", ["ab", "abc "]),
    ],
)
def test_precision_and_length_are_widened(warehouse, first, second, expected):
    for run_id, value in (("a", first), ("b", second)):
        warehouse.write(score=f'source = "SELECT *, {value} AS id FROM customers", keep = ["id"]')
        assert warehouse.run(run_id) == 0
    found = warehouse.execute("SELECT DISTINCT run_id, id::text FROM churn_scores ORDER BY 1")
    assert [text.rstrip("0").rstrip(".") for _, text in found] == expected


def test_group_keys_are_widened(warehouse):
    warehouse.write('group_by = "site"', "keep = []", formula="y ~ x")
    site = pl.col("count") % 2
    for run_id, key in enumerate((site, site + 0.5, pl.format("{}.0", site), site + 7)):
        warehouse.load(ROWS.with_columns(site=key))
        assert warehouse.run(str(run_id)) == 0
    assert sorted(warehouse.read("statistics")["site"]) == ["0", "0.0", "0.5", "1", "1.0", "1.5", "7", "8"]


def nightly(warehouse, *nights):
    """Score a file on each night, and give what is stored of its one kept column."""
    warehouse.write(score='source = "batch.csv", keep = ["kept"]', formula="y ~ x")
    for run_id, cells in enumerate(nights):
        (warehouse.folder / "batch.csv").write_text("x,kept\n" + "".join(f"1,{cell}\n" for cell in cells.split()))
        assert warehouse.run(str(run_id)) == 0
    return warehouse.read("scores")["kept"].to_list()


@only("duckdb", "files")
@pytest.mark.parametrize(
    "nights",
    [
        ("02134 10001", "90210 10001"),
        ("90210 10001", "02134 10001", "90210"),
        ("1.2", "1.1 1.10", "1.10"),
        ("true", "unsure", "NA US"),
    ],
)
def test_a_files_codes_are_kept_whatever_the_night_brings(warehouse, nights):
    assert nightly(warehouse, *nights) == " ".join(nights).split()


@only("duckdb", "files")
def test_a_files_amounts_stay_numbers(warehouse):
    assert nightly(warehouse, "3 4", "10 2.0 2 0.50", "10.5") == [3, 4, 10, 2, 2, 0.5, 10.5]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [(5.0, "005", ["5", "005"]), ("005", 5.0, ["005", "5"]), (5, "2.50", [5, 2.5]), (True, "no", ["true", "no"])],
)
def test_text_meets_another_type(warehouse, first, second, expected):
    for run_id, value in (("a", first), ("b", second)):
        warehouse.score(COMPLETE.head(1).with_columns(id=pl.lit(value)), score='keep = ["id"]')
        assert warehouse.run(run_id) == 0
    assert warehouse.read("scores").sort("run_id")["id"].to_list() == expected


def test_a_run_that_fails_later_widens_nothing(warehouse):
    warehouse.load(ROWS.with_columns(a=1, b=1))
    assert warehouse.run("a") == 0
    warehouse.load(ROWS.with_columns(a=1.5, b=True))
    assert warehouse.run("b") == 1
    assert warehouse.read("scores")["a"].dtype.is_integer() and warehouse.runs() == whole("a")


def test_columns_that_differ_by_case_are_one_column(warehouse):
    for run_id, name, kept in (("a", "Id", '"ID"'), ("b", "Id", '"id", "ID"'), ("c", "id", '"Id", "probability"')):
        warehouse.score(COMPLETE.with_columns(pl.lit(run_id).alias(name)), score=f"keep = [{kept}]")
        assert warehouse.run(run_id) == 0
    scores = warehouse.read("scores")
    assert scores.columns[3:] == ["Id", "probability", "model_run_id"] and scores["Id"].equals(scores["run_id"])


@only("postgres")
def test_long_class_names(warehouse):
    warehouse.load(ROWS.with_columns(choice="c" * 70 + pl.col("choice")))
    warehouse.write('model = "multinomial"', "keep = []", formula="choice ~ z")
    assert [warehouse.run(run_id) for run_id in "ab"] == [0, 0]
    assert warehouse.read("scores")[:, 3:-1].sum_horizontal().to_list() == pytest.approx([1] * 1200)


@only("duckdb", "files")
def test_a_stata_column_that_gains_an_unlabelled_code_keeps_its_labels(warehouse):
    warehouse.write(score='source = "batch.dta", keep = ["size"]', formula="y ~ x")
    for run_id, codes in (("a", [1, 2]), ("b", [1, 3])):
        rows = pl.DataFrame({"x": 1.0, "size": codes}).to_pandas()
        rows.to_stata(warehouse.folder / "batch.dta", value_labels={"size": {1: "small", 2: "large"}})
        assert warehouse.run(run_id) == 0
    assert warehouse.read("scores")["size"].to_list() == ["small", "large", "small", "3"]


def fit_to_file(warehouse, name, options, score):
    warehouse.write(options, score, formula="y ~ x")
    warehouse.job.write_text(warehouse.job.read_text().replace(warehouse.source("customers"), name))


@only("duckdb", "files")
@pytest.mark.parametrize(
    ("encoding", "score"), [("utf-8", ""), ("cp1252", ""), ("utf-16", ', encoding = "utf-16", decimal = ","')]
)
def test_the_file_to_score_has_its_own_encoding(warehouse, capsys, encoding, score):
    (warehouse.folder / "train.csv").write_text(COMPLETE["y", "x"].write_csv(), "cp1252")
    (warehouse.folder / "batch.csv").write_text(
        'x,name\n"1,234",Müller\n' if score else "x,name\n1.234,Müller\n", encoding
    )
    fit_to_file(warehouse, "train.csv", 'encoding = "cp1252"', f'source = "batch.csv"{score}')
    assert warehouse.run("a") == 0 and warehouse.read("scores")["x", "name"].rows() == [(1.234, "Müller")]
    assert ("is not UTF-8" in capsys.readouterr().err) == (encoding == "cp1252")


@only("files")
@pytest.mark.parametrize(("second", "score", "x"), [("b", "", 1), ("2020", "", 2), ("2020", ', sheet = "a"', 1)])
def test_the_workbook_to_score_has_its_own_sheets(warehouse, second, score, x):
    COMPLETE["y", "x"].to_pandas().to_excel(warehouse.folder / "train.xlsx", sheet_name="2020", index=False)
    with pd.ExcelWriter(warehouse.folder / "batch.xlsx") as book:
        for value, name in enumerate(("a", second), 1):
            pd.DataFrame({"x": [value]}).to_excel(book, sheet_name=name, index=False)
    fit_to_file(warehouse, "train.xlsx", 'sheet = "2020"', f'source = "batch.xlsx"{score}')
    assert warehouse.run("a") == 0 and warehouse.read("scores")["x"].to_list() == [x]


@only("duckdb", "files")
def test_a_damaged_file_to_score_is_named(warehouse, capsys):
    path = warehouse.folder / "bad.parquet"
    COMPLETE.select("x").write_parquet(path)
    content = path.read_bytes()
    path.write_bytes(content[:30] + b"\xff" * 400 + content[430:])
    warehouse.write(score='source = "bad.parquet"', formula="y ~ x")
    assert warehouse.run("a") == 1 and warehouse.runs() == whole()
    log = capsys.readouterr().err
    assert "bad.parquet' could not be read" in log.splitlines()[-1] and "Traceback" not in log


def test_only_a_kept_column_is_in_the_way_of_a_new_one(warehouse, capsys):
    active = with_gaps(1).with_columns(id=1, Reason=pl.lit("moved"), probability=7)
    for keep in ("", 'keep = ["id", "reason"], '):
        warehouse.score(active, score=f"{keep}reason = true")
        assert warehouse.run("a") == 1 and "already has a column" in capsys.readouterr().err
    warehouse.score(active, score='keep = ["id"], reason = true')
    assert [warehouse.run(run_id) for run_id in "ab"] == [0, 0]
    scores = warehouse.read("scores")
    assert scores.columns[3:] == ["id", "probability", "reason", "model_run_id"] and scores["probability"].max() < 1
    assert set(scores["reason"]) == {None, "'x' is missing"}


@pytest.mark.parametrize(
    "arguments", [{"kind": "contributions"}, {"kind": "reasons"}, {"kind": "points", "base": 500, "double": 40}]
)
def test_explanations_are_published_as_predict_gives_them(warehouse, arguments):
    active = with_gaps(2).with_row_index("id").cast({"id": pl.Int64})
    warehouse.score(active, score='keep = ["id"], ' + ", ".join(f"{k} = {v!r}" for k, v in arguments.items()))
    assert [warehouse.run("a"), warehouse.run("b", "--score-only")] == [0, 0]
    expected = logit_sql.fit(ROWS, "y ~ x + kind").predict(active, **arguments).drop(active.columns[1:])
    assert_same(warehouse.read("scores").filter(run_id="b").sort("id")[:, 3:-1], expected)
