"""The standalone macros against the registered functions, on generated data."""

import duckdb
import numpy as np
import polars as pl
import pytest

import logit_sql
from logit_sql.expr.dialects import DUCKDB
from logit_sql.interfaces.standalone.generator import script

ODD_NAME = 'it\'s "a" $q$ @x@ `b`; --'


def generated(n=400, seed=0):
    rng = np.random.default_rng(seed)
    x, z, a = rng.normal(size=n), rng.normal(size=n), rng.choice(["b", "a", "C", "é"], n)
    y = (x - 0.5 * z + (a == "b") + rng.logistic(size=n) > 0.3).astype(int)
    row, trials = np.arange(n), rng.integers(0, 6, n)
    return pl.DataFrame(
        {
            "y": y,
            "x": x,
            "z": z,
            "a": a,
            "k": rng.choice([2, 10, -1], n),
            "flag": rng.random(n) < 0.4,
            "w": rng.integers(0, 4, n),
            "trials": trials,
            "events": rng.binomial(trials, 1 / (1 + np.exp(-x))),
            "answer": np.where(y, "Yes", "No"),
            "gaps": pl.Series(np.where(row % 11 == 0, np.nan, z)).scatter([1, 2, 3], None),
            "site": pl.Series(rng.choice(["n", " n ", "s"], n)).scatter(range(0, n, 5), None),
            "epoch": 1_700_000_000 + (1e4 * z).astype(int),
            "year": rng.integers(2000, 2021, n),
            "plan": np.where((y == 0) & (row % 9 == 0), "trial", rng.choice(["basic", "plus"], n)),
            "lacking": np.where((y == 0) & (row % 9 == 0), "a", rng.choice(["b", "c"], n)),
            "split": (x + z > 0).astype(int),
            "u": (u := rng.integers(-2, 3, n)),
            "v": (v := rng.integers(-2, 3, n)),
            "quasi": np.where(u + v == 1, y, u + v > 1),
            "far": np.where(row == np.argmax(y), 1e9, x),
            "farther": np.where(row == np.argmax(y), 1e11, x),
            "farther_level": (row - np.argmax(y)) % 2 == 0,
            "far_wrong": np.where(row == np.argmin(y), 1e4, x),
            "small": np.where(row < 2, "few", np.where((y == 1) & (row < 40), "events", "rest")),
            ODD_NAME: rng.choice(["O'Neil", 'a";--', "x;2:41", "[y], z", ""], n),
            "id": [f"row {i}" for i in row],
        }
    )


def connect(*loaders):
    con = duckdb.connect(config={"threads": 1})
    for load in loaders:
        load(con)
    con.from_arrow(generated().to_arrow()).create("generated")
    con.execute(
        """CREATE TEMP TABLE t AS SELECT *, a::ENUM('é', 'b', 'a', 'C') AS ranked, (k / 4)::DECIMAL(9, 2) AS money,
            DATE '2024-01-01' + k::INTEGER AS day, TIMESTAMPTZ '2024-01-01 10:00:00+02' + INTERVAL (w) HOUR AS moment,
            x AS level1, z AS cell, a AS term, w AS sign, z AS source,
            if(z > 0, 'a', 'A') COLLATE nocase AS cased, a COLLATE noaccent AS accented,
            x AS state, x AS next, x AS own, x AS terms, x AS i, x AS t, x AS program, x AS level, x AS vector
        FROM generated"""
    )
    return con


def load_standalone(con):
    con.execute(script())


@pytest.fixture(scope="module")
def alone():
    return connect(load_standalone)


@pytest.fixture(scope="module")
def registered():
    return connect(logit_sql.register)


def call(function, formula, options="", source="t"):
    return f"FROM {function}({DUCKDB.text(source)}, {DUCKDB.text(formula)}{options and ', '}{options})"


def assert_same(ours, theirs):
    assert (ours.columns, ours.types) == (theirs.columns, theirs.types)
    ours, theirs = (table.pl().drop("iterations", "passes", strict=False).to_dicts() for table in (ours, theirs))
    assert len(ours) == len(theirs)
    for row, wanted in zip(ours, theirs):
        for name, value in wanted.items():
            close = isinstance(value, float)
            assert row[name] == (pytest.approx(value, rel=2e-5, abs=1e-12, nan_ok=True) if close else value), (
                name,
                row,
                wanted,
            )


QUOTED = "`" + ODD_NAME.replace("`", "``") + "`"
CASES = {
    "interactions": (
        "answer ~ (x + flag) * a - flag:a + C(k) + a:x",
        "reference := {'a': 'b', 'k': 10}, conf_level := 0.9",
    ),
    "nested": ("y ~ a + a:x + C(flag):C(k)", ""),
    "no intercept": ("y ~ 0 + x + ranked + C(money)", "event := 0"),
    "arithmetic": ("y ~ I(-x^2 / -3 + 2^-z^2) + log(abs(z) + 1) + log10(year):sqrt(w) + offset(z / 2) - 1", ""),
    "intercept alone": ("flag ~ 1 + offset(5 * x + 20)", ""),
    "weights and gaps": ("y ~ x + gaps + site", "weights := 'w', subset := 'k > 0 -- a comment'"),
    "trials": ("events ~ gaps + C(day)", "trials := 'trials', weights := 'w'"),
    "units": ("y ~ epoch * a + I(x * 1e-9) + year + I(year^2)", ""),
    "the cube of a year": ("y ~ year + I(year^2) + I(year^3) + plan", "weights := 'w'"),
    "a product with epoch seconds": ("y ~ x * epoch + I(2 * epoch - x)", "group_by := 'flag'"),
    "epoch seconds with no intercept": ("y ~ 0 + a + epoch", ""),
    "aliased": ("y ~ x + z + I(0.3 * x - z + 7) + I(0 * x + 0.1) + a + term", ""),
    "a level with no events": ("y ~ x * plan", ""),
    "a reference with no events": ("y ~ x + lacking", ""),
    "a chosen reference with no events": ("y ~ x + lacking", "reference := {'lacking': 'a'}"),
    "separated by a sum": ("split ~ x + z", ""),
    "partly separated by a sum": ("quasi ~ u + v + x", ""),
    "far row": ("y ~ far + plan", ""),
    "far row on the wrong side": ("y ~ far_wrong + z", ""),
    "names": (f"y ~ {QUOTED} + level1 + cell + sign", ""),
    "groups": ("y ~ source + plan", "group_by := ['site', 'flag']"),
    "a group with no weight": ("y ~ x", "group_by := 'w', weights := 'w'"),
    "collations": ("y ~ C(cased) + accented", ""),
    "unfitted groups": ("y ~ x", "group_by := ['small']"),
    "typed groups": ("y ~ x", "group_by := ['term', 'moment']"),
}


@pytest.mark.parametrize("case", CASES)
def test_tables_and_scores_equal_those_of_the_registered_functions(alone, registered, case):
    formula, options = CASES[case]
    for con in (alone, registered):
        con.execute(f"CREATE OR REPLACE TABLE m AS {call('logit_fit', formula, options)}")
    for function in ("logit", "logit_statistics"):
        query = call(function, formula, options) if "group_by" in options else f"FROM {function}('m')"
        assert_same(alone.sql(query), registered.sql(query))
    scoring = "SELECT COLUMNS('^probability') FROM logit_predict('m', 't', interval := true)"
    assert_same(alone.sql(scoring), registered.sql(scoring))
    registered.execute("UPDATE m SET model = ?", alone.sql("SELECT model FROM m").fetchall()[0])
    assert_same(alone.sql(scoring), registered.sql(scoring))


@pytest.mark.parametrize("options", ["", ", kind := 'log_odds', name := 'a b'", ", kind := 'class', threshold := 0.3"])
def test_new_rows_score_alike_and_unseen_levels_score_null(alone, registered, options):
    rows = "FROM (VALUES (1, 'a', [1]), (2, ' b', []), (1, 'new', []), (NULL, 'a', []), (1, NULL, []), (-1, 'a', [])) v(X, a, other)"
    query = f"FROM logit_predict('m', {DUCKDB.text(rows)}{options})"
    for con in (alone, registered):
        con.execute(f"CREATE OR REPLACE TABLE m AS {call('logit_fit', 'answer ~ log(x) + a', 'subset := $$x > 0$$')}")
    assert_same(alone.sql(query), registered.sql(query))
    assert [row[-1] is None for row in alone.sql(query).fetchall()] == [False] * 2 + [True] * 4


def test_a_csv_files_marks_of_a_gap_are_not_levels(alone, registered, tmp_path):
    gaps = "if(x > 1, 'NA', a) AS a, if(x < -1, 'NULL', x::VARCHAR) AS x"
    alone.execute(f"COPY (SELECT y, {gaps} FROM t) TO '{tmp_path / 'gaps.csv'}'")
    query = call("logit", "y ~ x + a", source=str(tmp_path / "gaps.csv"))
    assert_same(alone.sql(query), registered.sql(query))
    assert alone.sql(query).pl()["n_dropped"][0] > 0


def test_sources_and_models_may_be_ctes_selects_and_files(alone, tmp_path):
    wanted = alone.sql(call("logit", "y ~ x"))
    alone.execute(f"COPY generated TO '{tmp_path / 'rows.csv'}'")
    for source in ("own", "SELECT x, y FROM t;", str(tmp_path / "rows.csv")):
        assert_same(alone.sql(f"WITH own AS (FROM t) {call('logit', 'y ~ x', source=source)}"), wanted)
    fitted = call("logit_fit", "y ~ x", source="own")
    scores = alone.sql(
        f"WITH own AS (FROM t), kept AS ({fitted}) SELECT avg(probability - y) FROM logit_predict('kept', 'own')"
    )
    assert scores.fetchall()[0][0] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        *(
            (formula, "", "cannot read.*register")
            for formula in (
                "y ~ .",
                "y ~ ns(x, 3)",
                "y ~ I(x > 0)",
                "y ~ (x + z)^2",
                "y ~ x + (1 | a)",
                "y ~ x z",
                "y ~ (x",
                "y",
                "y ~ x:1",
            )
        ),
        ("y ~ x", "firth := true", "firth.*register"),
        ("y ~ x", "model := 'probit'", "probit.*register"),
        ("y ~ x", "conf_level := 95", "conf_level"),
        ("y ~ far + I(far^2)", "", r"far\^2.*register"),
        ("y ~ farther * C(farther_level)", "", "precisely.*register"),
        ("y ~ id", "", "'id'.*identifier"),
        ("y ~ C(x)", "", "250 columns.*register"),
        ("y ~ day", "", "'day' has the type DATE"),
        ("y ~ log(a)", "", "'a' has the type VARCHAR"),
        ("y ~ log(x)", "", r"'log\(x\)' is infinite, undefined"),
        ("y ~ x", "weights := 'z'", "whole counts.*'z'"),
        ("trials ~ x", "trials := 'events'", "'trials' must be a whole count"),
        ("y ~ x", "subset := 'false'", "no rows"),
        ("k ~ x", "subset := 'k > 0'", "Say which is the event"),
        ("y ~ a", "reference := {'a': 'q'}", "'q'.*Choose one of"),
        ("y ~ a + x", "reference := {'x': 1}", "categorical predictor"),
        ("y ~ y + x", "", "also a predictor"),
        ("y ~ epoc", "", "epoch"),
    ],
)
def test_refusals_name_the_cause(alone, formula, options, message):
    with pytest.raises(duckdb.Error, match=message):
        alone.sql(call("logit", formula, options)).fetchall()


@pytest.mark.parametrize("query", ["logit_term_tests('t', 'y ~ x', event := 1)", "logit_to_sql('m')", "logit_help()"])
def test_the_other_functions_name_register(alone, query):
    with pytest.raises(duckdb.Error, match=query.partition("(")[0] + " is not among.*register"):
        alone.sql(f"FROM {query}")


def test_a_cubic_in_each_level_is_the_same_fit_as_a_centred_one(alone):
    raw, centred = (
        alone.sql(call("logit", f"y ~ plan * (year + I({year}^2) + I({year}^3))")).pl()
        for year in ("year", "(year - 2010)")
    )
    assert (raw["status"] == "separated").equals(raw["term"].str.contains("trial"))
    cubes = raw["term"].str.ends_with("^3)")
    for name in ("estimate", "std_error"):
        np.testing.assert_allclose(raw[name].filter(cubes), centred[name].filter(cubes), rtol=1e-6)


def test_each_of_many_groups_scores_with_its_own_model_and_rows_keep_their_order(alone, registered):
    for con in (alone, registered):
        con.register("samples", small_samples(2, 60))
        fitted = call("logit_fit", "y ~ x + C(a)", "group_by := 'g', subset := 'g < 50'", "samples")
        con.execute(f"CREATE OR REPLACE TABLE m AS {fitted}")
    query = "FROM logit_predict('m', 'samples')"
    assert_same(alone.sql(query), registered.sql(query))


def test_a_large_table_shows_its_identifier_in_its_first_rows(alone):
    with pytest.raises(duckdb.Error, match=r"'id' has at least 250 levels.*identifier"):
        alone.sql(call("logit", "y ~ id", source="SELECT i % 2 AS y, 'r' || i AS id FROM range(20000) r(i)")).fetchall()


def test_scoring_refuses_what_it_cannot_do(alone, registered):
    alone.execute(f"CREATE OR REPLACE TABLE m AS {call('logit_fit', 'y ~ x')}")
    alone.execute(
        "CREATE TABLE other AS SELECT ? AS model", [registered.sql(call("logit_fit", "y ~ x")).fetchall()[0][1]]
    )
    for arguments, message in {
        "'other', 't'": "'other' was not made by.*register",
        "'FROM m UNION ALL FROM m', 't'": "several models",
        "'m', 'SELECT z FROM t'": "needs the column 'x'",
        "'m', 'SELECT a AS x FROM t'": "'x' was numeric",
        "'m', 't', name := 'Z'": "already have a column",
        "'m', 't', kind := 'points'": "points.*register",
    }.items():
        with pytest.raises(duckdb.Error, match=message):
            alone.sql(f"FROM logit_predict({arguments})").fetchall()


@pytest.mark.parametrize("loaders", [(load_standalone, logit_sql.register), (logit_sql.register, load_standalone)])
def test_the_registered_functions_take_over(loaders):
    con = connect(*loaders)
    assert len(con.sql(call("logit", "y ~ x", "firth := true")).fetchall()) == 2
    with pytest.raises(duckdb.Error, match="register"):  # a cursor has only what the database holds
        con.cursor().sql(call("logit", "y ~ x", "firth := true", "generated"))


def test_a_stored_model_loads_in_python(alone):
    fit = logit_sql.from_json(alone.sql(call("logit_fit", "y ~ x + plan")).fetchall()[0][1])
    wanted = logit_sql.fit(generated(), "y ~ x + plan")
    assert "plan[trial]" in str(fit)
    for ours in (fit, logit_sql.from_json(fit.to_json())):
        scores = (own.predict(generated(), separated="limit")["probability"].to_list() for own in (ours, wanted))
        assert next(scores) == pytest.approx(next(scores))


def small_samples(seed, n_groups):
    """Each group is a draw of its own, so small that many are separated or have an aliased term."""
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(n_groups), rng.integers(8, 60, n_groups))
    x, u, a = rng.standard_t(3, len(g)), rng.integers(0, 3, len(g)), rng.choice(3, len(g), p=[0.6, 0.3, 0.1])
    eta = rng.choice([0.3, 1, 4], n_groups)[g] * (x + u - 1 - a)
    return pl.DataFrame({"g": g, "x": x, "u": u, "a": a, "y": eta + rng.logistic(size=len(g)) > 0}).to_arrow()


@pytest.mark.parametrize("formula", ["y ~ x + u + C(a)", "y ~ u * C(a)"])
def test_small_samples_get_the_same_statuses_and_numbers(alone, registered, formula):
    for con in (alone, registered):
        con.register("samples", small_samples(1, 100))
    query = call("logit", formula, "group_by := 'g'", "samples")
    ours, theirs = (con.sql(query).pl() for con in (alone, registered))
    assert {"ok", "separated"} <= set(ours["status"])
    assert ours["g", "term"].equals(theirs["g", "term"])
    informative = theirs["std_error"].fill_null(0) < 1000  # the macros may call the others separated
    assert ours["status"].filter(informative).equals(theirs["status"].filter(informative))
    for name in ("estimate", "std_error"):
        wanted = theirs[name].filter(informative).to_numpy()
        np.testing.assert_allclose(ours[name].filter(informative).to_numpy(), wanted, rtol=1e-5, atol=1e-7)


def test_levels_match_in_either_precision():
    doubles = generated().select("y", "x", b=(pl.col("w") + 1) / 10).with_columns(pl.col("b").round(1))
    singles = doubles.cast({"b": pl.Float32})
    expected = logit_sql.fit(singles, "y ~ C(b)")
    with duckdb.connect() as con:
        con.execute(script())
        con.register("doubles", doubles.to_arrow())
        con.register("singles", singles.to_arrow())
        con.execute("CREATE TABLE model AS FROM logit_fit('singles', 'y ~ C(b)')")
        assert con.sql("FROM logit('model')").pl()["term"].to_list() == expected.coefficients["term"].to_pylist()
        scores = con.sql("FROM logit_predict('model', 'doubles')").pl()["probability"]
        loaded = logit_sql.from_json(con.table("model").pl()["model"].item())
    for found in (scores, loaded.predict(singles)["probability"]):
        np.testing.assert_allclose(found, expected.predict(singles)["probability"], rtol=1e-6)
