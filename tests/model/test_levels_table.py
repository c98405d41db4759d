"""`to_sql(levels_table=)` scores as `predict` does."""

from itertools import product

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import logit_sql
from logit_sql import LogitError, limits

# The columns are named as the table's own are, which must not hide them.
CASES = {
    "plain": ("y ~ x + level + kind", {}, {}),
    "slopes by integer": ("y ~ x + C(shop) + x:C(shop)", {}, {"kind": "log_odds"}),
    "groups": ("y ~ x + level", {"group_by": "variable"}, {}),
    "multinomial": ("grade ~ x + level", {"model": "multinomial"}, {"outcome": 2}),
    "ordinal": ("grade ~ x + level", {"model": "ordinal"}, {"kind": "class"}),
    "ridge": ("y ~ x + level + kind", {"penalty": "ridge", "strength": 0.01}, {}),
    "ridge in groups": ("y ~ x + level", {"penalty": "ridge", "strength": 0.01, "group_by": "variable"}, {}),
    "gaps": ("y ~ x + level", {"penalty": "ridge", "strength": 0.01, "missing": "keep"}, {}),
    "absorbed": ("y ~ x + kind", {"absorb": ["level"], "group_by": "variable"}, {}),
    "random": ("y ~ x + (1 | shop)", {}, {}),
    "pooled": ("y ~ x + level", {"min_level_rows": 40, "missing": "keep", "group_by": "variable"}, {}),
}


@pytest.fixture(scope="module")
def rows():
    rng, n = np.random.default_rng(0), 4_000
    names = pl.Series(["it's", "a\\b", "${x}", None, *(f"s{i}" for i in range(12))])
    level = np.minimum(rng.integers(0, 16, n), rng.integers(0, 30, n))
    frame = pl.DataFrame({"level": names.gather(level), "shop": level * 3, "x": rng.normal(size=n)})
    return frame.with_columns(
        kind=rng.choice(["a", "b"], n),
        variable=np.where(level == 5, 0, rng.integers(0, 2, n)),  # one group lacks a level
        y=rng.random(n) < 0.3 + level / 50,
        grade=rng.integers(0, 3, n),
    )


@pytest.fixture(scope="module")
def new():
    levels = pl.DataFrame({"level": ["it's", "a\\b", "${x}", " s0\t", "s1", "S1", "new", "(other)", "(missing)", None]})
    others = pl.DataFrame({"variable": [0, 1, 2], "kind": ["a", "b", "a"], "x": [0.5, -1, 2]})
    return levels.join(others, how="cross").with_columns(id=pl.int_range(30), shop=pl.int_range(30))


@pytest.fixture(params=["duckdb", "postgres", "spark"])
def database(request):
    """Its dialect, a way to store a frame, and a way to fetch one column."""
    if request.param == "duckdb":
        con = request.getfixturevalue("con")
        return "duckdb", con.register, lambda query: [row[0] for row in con.sql(query).fetchall()]
    if request.param == "spark":
        spark = request.getfixturevalue("spark")

        def view(name, frame):
            spark.createDataFrame(frame.to_arrow()).createOrReplaceTempView(name)

        return "spark", view, lambda query: [row[0] for row in spark.sql(query).collect()]
    con = request.getfixturevalue("postgres")

    def store(name, frame):
        types = {pl.String: "text", pl.Int64: "int8", pl.Float64: "float8"}
        con.execute(f"DROP TABLE IF EXISTS {name}")
        con.execute(f"CREATE TABLE {name} ({', '.join(f'{s.name} {types[s.dtype]}' for s in frame)})")
        con.cursor().executemany(f"INSERT INTO {name} VALUES ({', '.join(['%s'] * frame.width)})", frame.rows())

    return "postgres", store, lambda query: [row[0] for row in con.execute(query)]


@pytest.mark.filterwarnings("ignore::logit_sql.LogitWarning")
@pytest.mark.parametrize(
    ("case", "database"),
    [*product(CASES, ["duckdb", "postgres"]), ("slopes by integer", "spark"), ("pooled", "spark")],
    indirect=["database"],
)
def test_scores_are_those_of_predict(case, database, rows, new):
    (dialect, store, fetch), (formula, options, arguments) = database, CASES[case]
    fit = logit_sql.fit(rows, formula, **options)
    store("effects", pl.DataFrame(fit.level_effects()))
    store("new_rows", new)
    sql = fit.to_sql(dialect, levels_table="effects", **arguments)
    assert "s10" not in sql
    found, expected = (
        pl.Series(fetch(f"SELECT {sql} FROM new_rows ORDER BY id")),
        fit.predict(new, **arguments).drop("level_status", strict=False)[:, -1],
    )
    assert found.is_null().equals(expected.is_null())
    assert_allclose(found.cast(float), expected.cast(float), rtol=1e-12)


@pytest.mark.filterwarnings("ignore::logit_sql.LogitWarning")
def test_another_models_table_is_refused(database, rows, new):
    dialect, store, fetch = database
    store("effects", pl.DataFrame(logit_sql.fit(rows[1:], "y ~ level").level_effects()))
    store("new_rows", new)
    with pytest.raises(Exception, match="does not hold this model's level_effects"):
        fetch(f"SELECT {logit_sql.fit(rows, 'y ~ level').to_sql(dialect, levels_table='effects')} FROM new_rows")


def test_level_effects_are_the_coefficients_with_their_references(rows, con):
    rows = rows.drop("level")
    fit = logit_sql.fit(rows, "grade ~ x + kind", model="ordinal")
    estimate = fit.frame("coefficients").filter(term="kind[b]")["estimate"].item()
    assert fit.frame("level_effects")[:, :4].rows() == [("kind", "a", 0, None), ("kind", "b", estimate, None)]
    con.register("t", rows)
    in_sql = con.sql("SELECT estimate FROM logit_level_effects('t', 'grade ~ x + kind', model := 'ordinal')")
    assert_allclose(in_sql.pl().to_series(), [0, estimate])
    assert logit_sql.fit(rows, "y ~ x").level_effects().num_rows == 0


def test_refusals_name_the_remedy(rows, monkeypatch):
    rows = rows.drop_nulls()
    with pytest.raises(LogitError, match="needs a factor"):
        logit_sql.fit(rows, "y ~ x").to_sql(levels_table="effects")
    fit = logit_sql.fit(rows, "y ~ level")
    with pytest.raises(LogitError, match="must name a table"):
        fit.to_sql(levels_table="models.")
    assert '"a""; --"."b"' in fit.to_sql(levels_table='a"; --.b')
    monkeypatch.setattr(limits, "SQL_LEVELS", 10)
    with pytest.raises(LogitError, match=r"15 levels.*levels_table="):
        fit.to_sql()
    with pytest.raises(LogitError, match=r"no other factor.*predict"):
        logit_sql.fit(rows, "y ~ level * kind").to_sql(levels_table="effects")
