import duckdb
import numpy as np
import polars as pl
import pytest
from helpers import assert_same, generated, relation
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import logit_sql
from logit_sql import LogitError
from logit_sql.formula.parser import parse
from logit_sql.model.restoring import restored_design
from logit_sql.model.saving import stored_body


@pytest.mark.parametrize(
    ("right", "terms"),
    [
        ("x * kind - x", "(Intercept) kind[b] kind[c] x:kind[a] x:kind[b] x:kind[c]"),
        ("kind:x + x + kind", "(Intercept) x kind[b] kind[c] kind[b]:x kind[c]:x"),
        ("0 + kind + region", "kind[a] kind[b] kind[c] region[north] region[west]"),
        ("-1 + x + flag", "x flag"),
        ("(x + z):flag + z:x + x:z", "(Intercept) x:flag z:flag z:x"),
        ("C(count) + C(flag)", "(Intercept) count[1] count[2] count[3] flag[true]"),
        ("log( `z` ) + I(x**2)", "(Intercept) log( z ) I(x**2)"),
        (
            "kind + kind:region",
            "(Intercept) kind[b] kind[c] "
            + " ".join(f"kind[{k}]:region[{r}]" for r in ("north", "west") for k in "abc"),
        ),
        ("1", "(Intercept)"),
        ("X + KIND", "(Intercept) X KIND[b] KIND[c]"),
    ],
)
def test_terms_and_their_names(data, right, terms):
    assert " ".join(logit_sql.fit(data, f"y ~ {right}").coefficients["term"].to_pylist()) == terms


def test_a_dot_leaves_out_the_outcome_and_the_columns_of_options(data):
    fit = logit_sql.fit(
        data["y", "x", "z", "count", "region", "household"],
        "y ~ . - z",
        weights="count",
        group_by="region",
        cluster="household",
    )
    assert set(fit.coefficients["term"].to_pylist()) == {"(Intercept)", "x"}


@pytest.mark.parametrize("engine", [lambda rows: rows, relation])
def test_arithmetic(engine):
    x = np.array([1e-12, 0.5, 2, 3])
    rows = pl.DataFrame({"y": [0, 1, 0, 1], "x": x, "big": [2**40] * 4})
    wanted = {
        "I(-x^2)": -(x**2),
        "I(2^-x^2)": 2 ** -(x**2),
        "I(1-x-x/2/4)": 1 - x - x / 8,
        "I(big*big*x)": 2.0**80 * x,
        "log2(x)": np.log2(x),
        "log10(x)": np.log10(x),
        "log1p(x)": np.log1p(x),
        "exp(abs(x-1))": np.exp(abs(x - 1)),
    }
    matrix = logit_sql.design_matrix(engine(rows), "y ~ 0 + " + " + ".join(wanted))
    matrix = matrix.collect() if isinstance(matrix, pl.LazyFrame) else matrix.pl()
    for name, values in wanted.items():
        assert_allclose(matrix[name], values, rtol=1e-14)


def test_the_design_matrix_is_lazy_and_the_same_in_both_engines(data):
    rows = data.with_columns(x=pl.when(pl.col("household") > 5).then("x"))
    options = {"reference": {"kind": "b"}, "subset": "z < 6"}
    lazy, sql = (logit_sql.design_matrix(source, "y ~ x * kind", **options) for source in (rows, relation(rows)))
    assert isinstance(lazy, pl.LazyFrame) and isinstance(sql, duckdb.DuckDBPyRelation)
    assert_same(lazy.collect(), sql.pl())
    used = rows.filter(pl.col("z") < 6).drop_nulls()
    assert lazy.collect()["x:kind[c]"].to_list() == (used["x"] * (used["kind"] == "c")).to_list()
    assert sql.columns == logit_sql.fit(rows, "y ~ x * kind", **options).coefficients["term"].to_pylist()
    assert logit_sql.design_matrix(rows, "choice ~ x", outcome=True).collect().columns == ["choice", "(Intercept)", "x"]


@pytest.mark.parametrize(
    ("formula", "words", "caret_under"),
    [
        ("y ~ x + knid", "Did you mean 'kind'", "knid"),
        ("y ~ x + lgo(z)", "Did you mean 'log'", "lgo"),
        ("y ~ x^2", "inside I()", "^"),
        ("y ~ x z", "backticks", "z"),
        ("y ~ `x + z", "never closed", "`"),
        ("y = x", "a ~ after the outcome", "="),
        ("y ~ x + 2", "Only 0 and 1", "2"),
        ("y ~ I(lower(kind) + 1)", "gives text", "lower"),
        ("y ~ __import__('os')", "no function", "__"),
    ],
)
def test_errors_point_at_the_place(data, formula, words, caret_under):
    with pytest.raises(LogitError) as caught:
        logit_sql.fit(data, formula)
    message, shown, caret = str(caught.value).split("\n")
    assert words in message and shown[caret.index("^") :].startswith(caret_under)


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("y ~ " + "(" * 5000 + "x", "nests deeper"),
        ("y ~ I(" + "-" * 5000 + "x)", "nests deeper"),
        ("y ~ I(" + "x+" * 5000 + "x)", "operators"),
        ("y ~ " + "*".join(f"x{i}" for i in range(40)), "the limit is 5,000"),
        ("y ~ " + "x + " * 100_000, "characters"),
        ("y ~ x + y", "also a predictor"),
        ("y ~ x:offset(z)", "offset"),
    ],
    ids=range(7),
)
def test_refused_formulas(formula, words):
    with pytest.raises(LogitError, match=words):
        parse(formula)


def test_the_longest_and_deepest_term_works_everywhere(data):
    term = "I(" + "abs(" * 46 + "+".join(["x"] * 150) + ")" * 47
    fit = logit_sql.fit(relation(data), f"y ~ {term}", pushdown=True)
    assert_same(fit.marginal_effects(), logit_sql.fit(data, f"y ~ {term}").marginal_effects())


PIECES = [
    "x",
    "z",
    "kind",
    "flag",
    "y",
    "`count`",
    "+",
    "+",
    "-",
    "*",
    ":",
    "^",
    "/",
    "(",
    ")",
    ".",
    "0",
    "1",
    "2.5e3",
    "~",
    "`",
    "'",
]
PIECES += [f"{name}(" for name in ("C", "I", "log", "exp", "sqrt", "lower", "offset")]
terms = st.recursive(
    st.sampled_from(["x", "z", "kind", "flag", "count", "1", "0", "1e300"]),
    lambda inner: (
        st.builds("{}({})".format, st.sampled_from(["C", "I", "log", "exp", "abs", "trim", "offset", ""]), inner)
        | st.builds("{}{}{}".format, inner, st.sampled_from("+-*:^/"), inner)
    ),
    max_leaves=6,
)
ROWS = generated(60)["y", "x", "z", "kind", "flag", "count"]


@given(
    st.text() | st.lists(st.sampled_from(PIECES), max_size=10).map(" ".join) | terms,
    st.sampled_from(["", "y ~ ", "y ~ "]),
)
@settings(max_examples=1200)
def test_any_text_gives_a_fit_or_a_refusal(right, left):
    try:
        fit = logit_sql.fit(ROWS, left + right)
    except LogitError as refusal:
        assert str(refusal)
        return
    assert logit_sql.from_json(fit.to_json()).predict(ROWS).equals(fit.predict(ROWS))
    assert fit.interpret() and str(fit)


@pytest.mark.parametrize("formula", ["y ~ x + Y", "Y ~ x:y", "y ~ C(`Y `)"])
def test_the_outcome_is_no_predictor_in_another_spelling(data, formula):
    with pytest.raises(LogitError, match="also a predictor"):
        logit_sql.fit(data, formula)


def test_a_saved_model_with_the_outcome_as_a_predictor_still_opens(data):
    body = stored_body(logit_sql.fit(data, "y ~ x + z").model) | {"expanded_formula": "y ~ x + Y"}
    assert restored_design(body).spec.formula.repeats_outcome
