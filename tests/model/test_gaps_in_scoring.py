"""A gap scores the same whichever type its column arrives in."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from helpers import column, generated, relation

import logit_sql
from logit_sql import LogitError

ROWS = generated(400).with_columns(day=pl.Series([date(2020, 1, 1) + timedelta(7 * i) for i in range(400)]))
ROWS = ROWS.with_columns(
    pl.when(pl.int_range(400) % 9 != i).then(name).alias(name)
    for i, name in enumerate(["count", "flag", "kind", "day", "x"])
)
WITH_NAN = ROWS.with_columns(pl.col("count", "flag").cast(pl.Float64).fill_null(np.nan))
CODES = [
    ("y ~ C(count) + C(flag)", {"missing": "keep"}),
    ("y ~ C(count) + C(flag)", {"missing": "keep", "penalty": "ridge", "strength": 0.01}),
    ("y ~ z", {"group_by": ["count", "flag"]}),
]


@pytest.mark.parametrize(("formula", "options"), CODES)
def test_nan_is_a_gap_among_integer_and_boolean_codes(formula, options):
    fit = logit_sql.fit(ROWS, formula, **options)
    expected = column(fit.predict(ROWS), "probability")
    found = [
        fit.predict(WITH_NAN)["probability"],
        fit.predict(ROWS.to_pandas())["probability"],
        WITH_NAN.select(fit.expr()).to_series(),
        relation(WITH_NAN).select(fit.to_sql()).pl().to_series(),
    ]
    for scores in found:
        np.testing.assert_allclose(scores.to_numpy(), expected, equal_nan=False)


def test_nan_is_no_rare_level_where_gaps_are_dropped():
    fit = logit_sql.fit(ROWS, "y ~ C(household)", min_level_rows=9)
    assert fit.predict(pl.LazyFrame({"household": [np.nan]})).collect()["probability"].to_list() == [None]


@pytest.mark.parametrize("name", ["count", "flag", "kind", "day", "x"])
def test_a_column_with_no_values_may_have_any_type(name):
    fit = logit_sql.fit(ROWS, "y ~ C(count) + flag + kind + year(day) + ns(x, 2)", missing="keep")
    new = ROWS.head(2)
    expected = column(fit.predict(new.with_columns(pl.lit(None, new.schema[name]).alias(name))), "probability")
    for empty in (pl.lit(np.nan), pl.lit(None, pl.String)):
        rows = new.with_columns(empty.alias(name))
        assert fit.predict(rows).drop("probability").equals(rows)
        for data in (rows, rows.to_arrow(), rows.to_pandas()):
            np.testing.assert_allclose(fit.predict(data)["probability"].to_numpy(), expected, equal_nan=False)


def test_a_column_with_values_must_keep_its_type():
    fit = logit_sql.fit(ROWS, "y ~ kind", missing="keep")
    with pytest.raises(LogitError, match="held text values"):
        fit.predict(pl.DataFrame({"kind": [np.nan, 1.5]}))


def test_the_text_missing_is_told_from_a_gap():
    rows = ROWS.with_columns(pl.col("kind").replace({"c": "(missing)"}))
    fit = logit_sql.fit(rows, "y ~ kind", missing="keep", reference={"kind": "a"})
    effects, table = fit.level_effects(), relation(rows)
    assert sorted(effects["level"].to_pylist()) == ["((missing))", "(missing)", "a", "b"]
    rates = rows.select(pl.col("y").mean().over("kind")).to_series()
    np.testing.assert_allclose(column(logit_sql.from_json(fit.to_json()).predict(rows), "probability"), rates)
    joined = f"SELECT {fit.to_sql(levels_table='effects')} FROM scored ORDER BY z"
    np.testing.assert_allclose(table.query("scored", joined).pl().to_series(), rates[rows["z"].arg_sort()])
