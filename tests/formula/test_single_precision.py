"""A number meets a threshold or a level as it reads, in single precision as in double."""

import duckdb
import numpy as np
import polars as pl
import pytest
from helpers import assert_same_fit, put_postgres

import logit_sql
from logit_sql import LogitError
from logit_sql.expr.nodes import number
from logit_sql.expr.precision import as_single
from logit_sql.expr.to_polars import to_polars

TERMS = [
    *(f"I(b {symbol} {c})" for symbol in ("<", "<=", ">", ">=", "=", "!=") for c in (18.2, 18.3)),
    "I(18.3 <= b)",
    "I(b in (18.2, 18.3))",
    "I(-coalesce(b, 0) <= -18.3)",
    "cut(b, [18.2, 18.3])",
    "qcut(b, 3)",
]


def both_precisions(values):
    rng = np.random.default_rng(0)
    place = rng.integers(len(values), size=400)
    doubles = pl.DataFrame({"b": np.array(values)[place], "y": rng.random(400) < 0.2 + 0.15 * place, "g": place * 0})
    return doubles, doubles.cast({"b": pl.Float32})


def assert_scores(fit, frames, expected):
    for rows in frames:
        in_sql = duckdb.connect().from_arrow(rows.to_arrow()).select(fit.to_sql()).pl().to_series()
        for scores in (fit.predict(rows)["probability"], rows.select(fit.expr()).to_series(), in_sql):
            np.testing.assert_allclose(scores, expected, rtol=1e-9)


@pytest.mark.parametrize("term", TERMS)
def test_either_precision_fits_and_scores_as_doubles_do(term):
    frames = both_precisions([18.1, 18.2, 18.3, 18.4])
    fits = [logit_sql.fit(rows, f"y ~ {term}") for rows in frames]
    assert fits[0].coefficients["term"] == fits[1].coefficients["term"]
    for fit in fits:
        assert_scores(fit, frames, fits[0].predict(frames[0])["probability"])


def test_each_group_has_its_own_cuts():
    frames = [
        pl.concat([a, b.with_columns(g=pl.col("g") + 1)])
        for a, b in zip(both_precisions([18.1, 18.2, 18.3, 18.4]), both_precisions([0.6, 0.7, 0.8, 0.9]))
    ]
    fits = [logit_sql.fit(rows, "y ~ qcut(b, 3)", group_by="g") for rows in frames]
    for fit in fits:
        assert_scores(fit, frames, fits[0].predict(frames[0])["probability"])


@pytest.mark.parametrize("term", ["I(b >= 999999.9)", "I(b > 1.23e10)", "cut(b, [999999.8, 1.23e10])"])
def test_a_saved_model_knows_that_its_column_was_single(term, tmp_path):
    doubles, singles = both_precisions([999999.8, 999999.9, 1.23e10, 2e10])
    expected = logit_sql.fit(doubles, f"y ~ {term}").predict(doubles)["probability"]
    con = duckdb.connect()
    con.from_arrow(singles.to_arrow()).create("singles")
    singles.to_pandas().to_stata(tmp_path / "singles.dta")
    for source, own_con in ((singles, None), ("singles", con), (tmp_path / "singles.dta", None)):
        logit_sql.fit(source, f"y ~ {term}", con=own_con).save(tmp_path / "model.json")
        assert_scores(logit_sql.load(tmp_path / "model.json"), [doubles, singles], expected)


@pytest.mark.parametrize(("below", "c"), [(18.2999995, 18.3), (999999.875, 999999.9), (16777216.0, 16777217.0)])
def test_doubles_near_a_threshold_stay_apart_from_it(below, c):
    doubles, _ = both_precisions([below, c])
    expected = logit_sql.fit(doubles, "y ~ C(b)").predict(doubles)["probability"]
    assert_scores(logit_sql.fit(doubles, f"y ~ I(b >= {c})"), [doubles], expected)


def test_rounding_by_arithmetic_is_that_of_a_cast():
    rng = np.random.default_rng(0)
    ties = 2.0**24 + np.arange(1, 400, 2)
    values = np.r_[rng.normal(size=5000) * 10.0 ** rng.integers(-30, 30, 5000), ties, -ties / 2**30, 0, np.inf, np.nan]
    found = pl.DataFrame({"x": values}).select(to_polars([as_single(number("x"))])).to_series()
    np.testing.assert_array_equal(found, values.astype(np.float32))


@pytest.mark.parametrize("values", [[0.1, 0.2, 0.5, 18.3], [1 / 3, 0.1 + 0.2, 2, -1e-7]])
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ C(b)", {}),
        ("y ~ C(coalesce(b, 0))", {"penalty": "ridge", "strength": 0.01}),
        ("y ~ C(b)", {"missing": "keep", "min_level_rows": 2}),
        ("y ~ 1", {"group_by": ["g", "b"]}),
        ("y ~ x", {"absorb": ["b"]}),
        ("y ~ x + (1 | b)", {}),
    ],
)
@pytest.mark.filterwarnings("ignore::logit_sql.LogitWarning")
def test_levels_match_in_either_precision(con, values, formula, options):
    frames = [rows.with_columns(x=pl.int_range(400) % 7) for rows in both_precisions(values)]
    expected = logit_sql.fit(frames[0], formula, **options).predict(frames[0])["probability"]
    for rows, other in (frames, frames[::-1]):
        fit = logit_sql.fit(rows, formula, **options)
        assert_scores(fit, frames, expected)
        assert fit.performance(data=other)["n_unscored"].to_pylist() == [0] * len(fit.statistics)
        con.register("other", other.to_arrow())
        con.execute("CREATE OR REPLACE TABLE model AS SELECT ? AS model", [fit.to_json()])
        np.testing.assert_allclose(con.sql("FROM logit_predict('model', 'other')").pl()["probability"], expected)


def test_many_levels_match_in_either_precision(executing):
    executing(literal_levels=2)
    frames = both_precisions([0.1, 0.2, 0.5, 18.3])
    fits = [logit_sql.fit(rows, "y ~ C(b)") for rows in frames]
    for fit in fits:
        for rows in frames:
            scored = fit.predict(duckdb.connect().from_arrow(rows.to_arrow())).pl()
            np.testing.assert_allclose(scored["probability"], fits[0].predict(frames[0])["probability"])


def test_levels_are_named_as_they_read():
    fits = [logit_sql.fit(rows, "y ~ C(b)", reference={"b": 0.2}) for rows in both_precisions([0.1, 0.2, 0.3])]
    assert [fit.coefficients["term"].to_pylist() for fit in fits] == [["(Intercept)", "b[0.1]", "b[0.3]"]] * 2


def test_levels_that_were_widened_before_the_fit_match_doubles():
    """So do those of a model of format version 1, which does not say what precision it had."""
    doubles, singles = both_precisions([0.1, 0.2, 1 / 3])
    fit = logit_sql.fit(singles.cast({"b": pl.Float64}), "y ~ C(b)")
    assert_scores(fit, [doubles, singles], fit.predict(singles)["probability"])


def test_a_double_near_a_level_is_unseen():
    fit = logit_sql.fit(both_precisions([0.1, 999999.9, 16777217])[0], "y ~ C(b)")
    near = pl.DataFrame({"b": [0.1000000001, 999999.875, 16777216]})
    assert near.select(fit.expr()).to_series().null_count() == 3


@pytest.mark.parametrize(
    ("values", "term", "words"),
    [
        ([0.1, 0.1 + 1e-12], "C(b)", "cannot identify the level 0.1 of 'b'"),
        ([16777216, 16777217], "C(b)", "cannot identify the level 16777217 of 'b'"),
        ([0.1, 0.2], "C(I(b * 10))", "would give other levels"),
        ([0.1, 0.2], "I(b > c)", "compares the columns 'c', 'b'"),
    ],
)
def test_singles_that_cannot_be_matched_are_refused(values, term, words):
    doubles, singles = (rows.with_columns(c=0.1) for rows in both_precisions(values))
    fit = logit_sql.fit(doubles, f"y ~ {term}", penalty="ridge", strength=0.01)
    for score in (fit.predict, lambda rows: fit.performance(data=rows), lambda rows: rows.select(fit.expr())):
        score(doubles)
        with pytest.raises(LogitError, match=words):
            score(singles)
    with pytest.raises(duckdb.Error, match=words):
        duckdb.connect().from_arrow(singles.to_arrow()).select(fit.to_sql()).fetchall()


def test_arithmetic_on_fitted_singles_scores_doubles():
    doubles, singles = both_precisions([0.1, 0.2, 0.3])
    fit = logit_sql.fit(singles, "y ~ C(I(b * 10))")
    assert_scores(fit, [doubles, singles], logit_sql.fit(doubles, "y ~ C(b)").predict(doubles)["probability"])


@pytest.mark.parametrize("symbol", ["=", "<", ">="])
def test_a_single_and_a_double_column_are_compared_as_singles(symbol):
    frames = [rows.with_columns(c=0.2) for rows in both_precisions([0.1, 0.2, 0.3])]
    frames.append(frames[0].cast({"c": pl.Float32}))
    expected = logit_sql.fit(frames[0], f"y ~ I(b {symbol} 0.2)").predict(frames[0])["probability"]
    for rows in frames[1:]:
        assert_scores(logit_sql.fit(rows, f"y ~ I(b {symbol} c)"), frames, expected)


def test_one_number_in_both_precisions_is_named():
    doubles, singles = both_precisions([0.1, 0.5])
    stacked = pl.concat([doubles, singles], how="vertical_relaxed")
    for formula, options in (("y ~ C(b)", {}), ("y ~ 1", {"group_by": "b"})):
        with pytest.warns(logit_sql.LogitWarning, match="0.1 and 0.10000000149011612"):
            assert logit_sql.fit(stacked, formula, **options).warnings["code"].to_pylist() == ["similar_levels"]


def test_singles_fit_alike_in_a_server_and_in_the_compiled_kernel(postgres, compiled):
    doubles, singles = (rows.with_columns(c=0.1 + pl.int_range(400) % 2 / 10) for rows in both_precisions([0.1, 0.2]))
    put_postgres(postgres, "singles", singles)
    for formula in ("y ~ C(b)", "y ~ I(b = c)"):
        expected = logit_sql.fit(doubles, formula)
        assert_same_fit(logit_sql.fit(singles, formula), expected)
        assert_same_fit(logit_sql.fit("singles", formula, con=postgres), expected)
