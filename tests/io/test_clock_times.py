"""Times of day as spreadsheets and SAS write them."""

from datetime import datetime, timedelta

import polars as pl
import pytest
from helpers import assert_same_fit, generated

import logit_sql
from logit_sql import LogitError

ROWS = generated(240).with_columns(
    t=pl.Series([datetime(2024, 1, 1) + timedelta(minutes=1507 * i) for i in range(240)])
)
FORMULA = "y ~ hour(t) + days('2024-01-01', t)"


@pytest.mark.parametrize("spelling", ["%-m/%-d/%Y %-I:%M %p", "%Y-%m-%d %I:%M:%S%P", "%d%b%Y:%H:%M:%S"])
def test_a_file_gives_the_times_that_were_written(tmp_path, spelling):
    ROWS.write_csv(tmp_path / "rows.csv", datetime_format=spelling)
    assert_same_fit(logit_sql.fit(tmp_path / "rows.csv", FORMULA), logit_sql.fit(ROWS, FORMULA))


def test_an_hour_that_the_clock_lacks_is_refused(tmp_path):
    (tmp_path / "rows.csv").write_text("y,t\n0,2024-01-31 1:30 PM\n1,2024-01-31 13:30 AM\n")
    with pytest.raises(LogitError, match="13:30 AM"):
        logit_sql.fit(tmp_path / "rows.csv", FORMULA)
