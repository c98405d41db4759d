"""Any table that fits also scores every row that it used, the same in every way and from every kind of source."""

import numpy as np
import polars as pl
import pytest
from helpers import AWKWARD_TEXT, MODELS, call, generated, put_duckdb, put_postgres, row
from numpy.testing import assert_allclose

import logit_sql

SPELLINGS = [
    ["a", "b", "c"],
    [" a", "b ", "\tc"],
    ["Yes", "No"],
    ["0042", "042", "42"],
    ["1.1", "1.10", "2"],
    ["İ", "Σς", "É"],
    ["2024-01-31", "2024-02-29"],
    AWKWARD_TEXT,
    [f"level {i}" for i in range(15)],
]
FILES = {
    "t.csv": pl.DataFrame.write_csv,
    "semicolons.csv": lambda rows, path: rows.write_csv(path, separator=";", decimal_comma=True),
    "t.parquet": pl.DataFrame.write_parquet,
    "t.arrow": pl.DataFrame.write_ipc,
    "t.jsonl": pl.DataFrame.write_ndjson,
    "t.xlsx": pl.DataFrame.write_excel,
}
KINDS = ["frame", "lazy", "arrow", "pandas", "table", *FILES]


def drawn(seed):
    rng, model = np.random.default_rng([5, seed]), list(MODELS)[seed % len(MODELS)]
    rows, spellings = generated(250, seed), SPELLINGS[rng.integers(len(SPELLINGS))]
    gaps = pl.Series(rng.random(250) < rng.choice([0, 0.05]))
    rows = rows.select(
        MODELS[model],
        "flag",
        "region",
        id=pl.int_range(pl.len()),
        x=pl.when(~gaps).then(pl.col("x").round(3)),
        code=pl.col("count") * 100,
        kind=pl.Series(rng.choice(spellings, 250)),
    )
    terms = [
        "x",
        rng.choice(["C(kind)", "C(kind) * x"]),
        *rng.choice(["flag", "C(code)", "lower(region)", "I(x^2)"], 2),
    ]
    options = {"model": model} | ({"group_by": ["region"]} if "lower(region)" not in terms and seed % 3 == 0 else {})
    return rows, f"{MODELS[model]} ~ {' + '.join(terms)}", options


def saved_as(kind, rows, con, folder):
    """The source for Python, and its name in SQL."""
    if kind in FILES:
        FILES[kind](rows, folder / kind)
        return str(folder / kind), str(folder / kind)
    frames = {"frame": rows, "lazy": rows.lazy(), "arrow": rows.to_arrow(), "pandas": rows.to_pandas()}
    return frames[kind] if kind in frames else con.table("t"), "t"


def as_frame(scored):
    return scored.collect() if isinstance(scored, pl.LazyFrame) else pl.DataFrame(scored)


@pytest.mark.parametrize("seed", range(45))
def test_a_fitted_table_scores(seed, con, tmp_path):
    rows, formula, options = drawn(seed)
    put_duckdb(con, "t", rows)
    source, name = saved_as(KINDS[seed % len(KINDS)], rows, con, tmp_path)
    fit = logit_sql.fit(source, formula, **options)
    arguments = {} if fit.model.options.kind.binary else {"outcome": fit.model.outcome.names[1]}
    own = as_frame(fit.predict(source, reason=True, separated="limit", **arguments))
    assert own["probability"].count() == sum(fit.statistics["n"].to_pylist()) == rows["x"].count()
    wanted = as_frame(fit.predict(source, reason=True, **arguments))
    assert set(wanted["reason"]) <= {None, "'x' is missing", "separation predicts it perfectly"}
    assert wanted["reason"].is_null().equals(wanted["probability"].fill_nan(None).is_not_null())

    con.execute(f"CREATE TABLE stored AS FROM {call('logit_fit', name, formula, **options)}")
    con.execute("CREATE TEMP TABLE unseen AS FROM stored")
    loaded = logit_sql.from_json(row(con.table("stored").pl())["model"])
    other, other_name = saved_as(KINDS[(seed * 5 + 3) % len(KINDS)], rows, con, tmp_path)
    ways = [as_frame(model.predict(data, **arguments)) for model in (fit, loaded) for data in (source, other)]
    ways += [rows.with_columns(loaded.expr(**arguments))]
    ways += [con.sql(f"SELECT id, {fit.to_sql(**arguments)} AS probability FROM t").pl()]
    for stored in ("stored", "unseen"):
        ways += [con.sql(f"FROM {call('logit_predict', stored, s, **arguments)}").pl() for s in (name, other_name)]
    for scored in ways:
        assert_allclose(scored.sort("id")["probability"], wanted["probability"], rtol=1e-7, atol=1e-12)


@pytest.mark.parametrize("arguments", [{"kind": "class"}, {"outcome": 3}])
def test_many_classes_give_sql_of_linear_size(con, postgres, arguments):
    rows = generated(3_000).select("x", "kind", c=pl.int_range(pl.len()) % 50)
    small, fit = (logit_sql.fit(rows.filter(pl.col("c") < k), "c ~ x + kind", model="multinomial") for k in (25, 50))
    assert len(fit.to_sql(**arguments)) < 2.2 * len(small.to_sql(**arguments))
    rows = rows.head(40).with_columns(x=pl.when(pl.col("c") > 0).then("x"))
    wanted = fit.predict(rows, **arguments)[:, -1].to_list()
    put_duckdb(con, "t", rows)
    put_postgres(postgres, "t", rows)
    con.execute("CREATE TABLE stored AS SELECT ? AS model", [fit.to_json()])
    found = [
        rows.select(fit.expr(**arguments)).rows(),
        con.execute(f"SELECT {fit.to_sql(**arguments)} FROM t").fetchall(),
        con.execute(f"FROM {call('logit_predict', 'stored', 't', **arguments)}").fetchall(),
        postgres.execute(f"SELECT {fit.to_sql('postgres', **arguments)} FROM t").fetchall(),
    ]
    for scored in found:
        assert [values[-1] for values in scored] == pytest.approx(wanted)
