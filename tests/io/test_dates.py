"""A file's columns are read as the formula's functions and conditions need them."""

from datetime import UTC, date, datetime

import polars as pl
import pytest

from logit_sql import LogitError
from logit_sql.io.needs import Needs
from logit_sql.io.source import Source
from logit_sql.options import Options


def read(path, formula):
    with Source(path).open(Needs.of(formula, Options())) as table:
        return table.lazy.collect()


@pytest.fixture
def cells(tmp_path):
    def cells(formula, **columns):
        path = tmp_path / "rows.csv"
        pl.DataFrame(columns).with_columns(y=pl.int_range(pl.len()) % 2).write_csv(path)
        return read(path, f"y ~ {formula}")

    return cells


@pytest.mark.parametrize(
    "written",
    [
        ("2024-01-31", "2024-02-01"),
        ("2024/01/31", "2024/2/1"),
        ("31.01.2024", "1.2.2024"),
        ("31 Jan 2024", "1 February 2024"),
        ("31-JAN-2024", "01feb2024"),
        ("Jan 31, 2024", "February 1 2024"),
        ("31/01/2024", "01/02/2024"),
        ("1/31/2024", "2/1/2024"),
    ],
)
def test_spellings_of_dates(cells, written):
    assert cells("month(d)", d=[*written, "NA"])["d"].to_list() == [date(2024, 1, 31), date(2024, 2, 1), None]


def test_times_and_zones(cells):
    rows = cells("hour(a) + hour(b)", a=["31.01.2024 9:30", "2024-02-01"], b=["2024-01-31T23:00:00-02:00", None])
    assert rows["a"].to_list() == [datetime(2024, 1, 31, 9, 30), datetime(2024, 2, 1)]
    assert rows["b"].to_list() == [datetime(2024, 2, 1, 1, tzinfo=UTC), None]


@pytest.mark.parametrize(
    ("written", "words"),
    [
        (["01/02/2024", "03/03/2024"], "'01/02/2024' .* could have the day or the month first"),
        (["13/02/2024", "02/13/2024"], "day first in '13/02/2024', but the month first in '02/13/2024'"),
        (["2024-01-31", "2024-02-30"], "used as a date, but '2024-02-30' is not"),
        (["31/01/24", "01/02/24"], "'31/01/24' is not"),
        (["45000", "45001"], "'45000' is not"),
    ],
)
def test_cells_that_are_no_certain_date(cells, written, words):
    with pytest.raises(LogitError, match=words):
        cells("year(d)", d=written)


def test_columns_that_only_conditions_use(cells):
    days = ["31.01.2024", "01.02.2024"]
    formula = (
        "I(zip = '042') + coalesce(plan, 'none') + I(pay > 5) + I(a < b) + I(c > '2024-01-31') + I(m < n) + year(gap)"
    )
    rows = cells(
        formula,
        zip=["042", "42"],
        plan=["1", None],
        pay=["$1,400.00", "$2"],
        a=days,
        b=days,
        c=days,
        m=[1, 2],
        n=[2, 1],
        gap=[None, None],
    )
    assert rows.drop("y").row(0) == ("042", "1", 1400, *[date(2024, 1, 31)] * 3, 1, 2, None)


@pytest.mark.parametrize("ending", ["xlsx", "dta", "jsonl"])
@pytest.mark.parametrize("as_text", [False, True])
def test_dates_in_other_formats(tmp_path, ending, as_text):
    import pyreadstat

    days, path = [date(2024, 1, 31), date(1969, 2, 1)], tmp_path / f"rows.{ending}"
    rows = pl.DataFrame({"y": [0, 1], "d": list(map(str, days)) if as_text else days})
    writers = {"xlsx": rows.write_excel, "dta": lambda to: pyreadstat.write_dta(rows, to), "jsonl": rows.write_ndjson}
    writers[ending](path)
    assert read(path, "y ~ year(d)")["d"].cast(pl.Date).to_list() == days
