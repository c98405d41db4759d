"""Rows that add up other rows are named in sources that are not text files."""

import numpy as np
import polars as pl
import pytest
from helpers import put_postgres

import logit_sql
from logit_sql import LogitWarning

pytestmark = pytest.mark.filterwarnings("ignore::logit_sql.LogitWarning")
COUNTS = pl.col("events", "n").sum()


def counts(n_rows=12, seed=0):
    rng, place = np.random.default_rng(seed), np.arange(n_rows)
    n = rng.integers(50, 200, n_rows)
    regions = np.array(["east", "north", "south"])[place * 3 // n_rows]
    return pl.DataFrame({"region": regions, "dose": place % 4, "events": rng.binomial(n, 0.3), "n": n})


def with_total(rows, label="Total"):
    return pl.concat(
        [rows, rows.select(region=pl.lit(label, pl.String), dose=pl.lit(9, pl.Int64)).hstack(rows.select(COUNTS))]
    )


def with_subtotals(rows, label="Subtotal"):
    return pl.concat(with_total(part, label.format(part[0, 0])) for part in rows.partition_by("region"))


def with_margin(rows):
    margin = rows.group_by("dose").agg(COUNTS).with_columns(region=pl.lit("All regions"))
    return pl.concat([rows, margin[rows.columns]]).sample(fraction=1, shuffle=True, seed=0)


def long(rows):
    return rows.with_columns(n=pl.col("n") - pl.col("events")).unpivot(["events", "n"], index=["region", "dose"])


def totals(data, formula="events ~ dose + region", **options):
    options = options if "weights" in options else options | {"trials": "n"}
    found = pl.DataFrame(logit_sql.fit(data, formula, **options).warnings)
    return found.filter(code="totals")["message"].to_list()


TABLES = {
    "region = 'Total'": with_total(counts()),
    "region = 'Subtotal'": with_subtotals(counts()),
    "region = 'east total'": with_subtotals(counts(), "{} total"),
    "region = 'Grand total'": pl.concat([with_subtotals(counts()), with_total(counts(), "Grand total").tail(1)]),
}


@pytest.mark.parametrize("words", TABLES)
@pytest.mark.parametrize("terms", ["dose + region", "dose"])
def test_labelled_totals_are_named(words, terms, con, tmp_path):
    rows = TABLES[words]
    rows.write_parquet(path := tmp_path / "rows.parquet")
    for source in (rows, rows.to_pandas(), rows.to_arrow(), path, con.from_arrow(rows.to_arrow())):
        (message,) = totals(source, f"events ~ {terms}")
        assert words in message
    (message,) = totals(long(rows), f"variable ~ {terms}", weights="value", event="events")
    assert words in message


def test_the_models_own_factors_are_searched_in_any_engine_and_size(postgres, con):
    rows = with_margin(counts())
    put_postgres(postgres, "margins", rows)
    assert totals("margins", con=postgres)
    assert totals(with_margin(counts(20_000)))
    assert totals(rows, "events ~ dose", absorb=["region"])
    assert totals(rows, group_by="dose", formula="events ~ region")
    con.register("margins", rows.to_arrow())
    assert ("totals",) in con.sql(
        "SELECT code FROM logit_warnings('margins', 'events ~ region', trials := 'n')"
    ).fetchall()


def test_a_total_is_found_though_one_of_its_parts_is_left_out():
    assert totals(with_total(counts()).with_columns(pl.when(pl.int_range(pl.len()) > 0).then("dose")))


def test_a_class_that_adds_up_the_others_is_named():
    rows = long(counts())
    rows = pl.concat([rows, counts().select("region", "dose", variable=pl.lit("Total"), value="n")])
    assert totals(rows, "variable ~ dose", weights="value", model="multinomial")


def test_totals_without_a_label_are_named():
    assert (
        "with no region"
        in totals(with_subtotals(counts()).with_columns(pl.col("region").replace("Subtotal", None)), "events ~ dose")[0]
    )
    with pytest.warns(LogitWarning, match="trials adds up the other rows"):
        logit_sql.fit(with_total(counts()).drop("region"), "events ~ dose", trials="n")
    few = counts(3).drop("region")
    assert totals(pl.concat([few, few.sum()]), "events ~ dose")


def test_totals_that_count_nothing_twice_pass():
    rows = with_margin(counts())
    assert not totals(rows, subset="region <> 'All regions'")
    assert not totals(rows, "events ~ dose", subset="region = 'All regions'")
    assert not totals(rows, "events ~ dose", group_by="region")
    assert not totals(with_total(counts(), None))  # it is left out for its gap


@pytest.mark.parametrize("seed", range(10))
def test_a_real_level_called_total_passes(seed):
    rows = counts(seed=seed).with_columns(pl.col("region").replace("east", "Total"))
    assert not totals(rows)
    assert not totals(rows.with_columns(n=pl.when(region="Total").then(400).otherwise(200)))
    assert not totals(pl.DataFrame({"region": ["Total", "Partial"], "events": 30, "n": 100}), "events ~ region")


def test_clean_counts_are_not_read_again(con):
    fit = logit_sql.fit(con.from_arrow(counts().to_arrow()), "events ~ dose + region", trials="n")
    assert not fit.statements


@pytest.mark.parametrize("label", ["'Total'", "NULL"])
@pytest.mark.parametrize("keys", [("region", "sex"), ("sex", "region", "age")])
def test_every_layer_of_a_rollup_in_any_order(con, label, keys):
    rows = counts().with_columns(sex=(pl.col("dose") % 2).cast(pl.String), age=(pl.col("dose") // 2).cast(pl.String))
    con.register("parts", rows.to_arrow())
    labels = ", ".join(f"coalesce(parts.{key}, {label}) AS {key}" for key in keys)
    layers = ", ".join(f"parts.{key}" for key in keys)
    query = f"SELECT {labels}, sum(events)::INT AS events, sum(n)::INT AS n FROM parts GROUP BY ROLLUP ({layers})"
    rolled = con.sql(f"{query} ORDER BY ALL").pl().sample(fraction=1, shuffle=True, seed=0)
    assert totals(rolled, f"events ~ {keys[0]}")
    # Rows with a null in the last key are left out, and they are all the totals.
    assert bool(totals(rolled, f"events ~ {' + '.join(keys)}")) == (label != "NULL")
