"""What is parsed inside a term. tests/engines/test_formula_functions.py checks the values."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logit_sql import LogitError
from logit_sql.aggregate.kernel import evaluated
from logit_sql.expr.derivative import derivative
from logit_sql.expr.dialects import DUCKDB
from logit_sql.expr.nodes import ZERO, const, number, walk
from logit_sql.expr.operations import OPERATIONS
from logit_sql.expr.rewrite import substitute
from logit_sql.expr.schema import ColumnType, Schema
from logit_sql.expr.to_sql import to_sql
from logit_sql.formula.inputs import (
    filled,
    input_name,
    inputs_in,
    kind_of,
    required_columns,
    texts_compared,
    tolerates_gaps,
)
from logit_sql.formula.parser import parse
from logit_sql.formula.terms import Transform

KINDS = {"x": "number", "z": "integer", "flag": "boolean", "kind": "text", "d": "date", "t": "timestamp"}
SCHEMA = Schema(
    {name: ColumnType(kind, kind) for name, kind in KINDS.items()}
    | {"grade": ColumnType("text", "Enum", ("low", "high"))}
)


def variable(term):
    return parse(f"y ~ {term}", schema=SCHEMA).predictors[0]


@pytest.mark.parametrize(
    ("term", "transform", "role"),
    [
        ("ns(x, 4)", Transform("ns", 4), ""),
        ("ns(x, df = 4)", Transform("ns", 4), ""),
        ("ns(x, knots=c(-1, 2.5))", Transform("ns", 0, (-1, 2.5)), ""),
        ("ns(x, knots=40)", Transform("ns", 0, (40,)), ""),
        ("poly(x, degree=3)", Transform("poly", 3), ""),
        ("scale(x)", Transform("scale"), ""),
        ("C(cut(x, [20, 25]))", Transform("cut", 0, (20, 25)), "categorical"),
        ("qcut(x, 4)", Transform("qcut", 4), "categorical"),
    ],
)
def test_transforms(term, transform, role):
    found = variable(term)
    assert (found.expr, found.transform, found.role, found.source) == (number("x"), transform, role, term)


@pytest.mark.parametrize(("right", "order"), [("(a + b + c + e)^2", 2), (".**3", 3), (".^1e9", 4), (".^1", 1)])
def test_powers_of_sums(right, order):
    terms = ["".join(v.label for v in term) for term in parse(f"y ~ {right}", "yabce").terms]
    assert terms == ["".join(names) for size in range(1, order + 1) for names in combinations("abce", size)]


@pytest.mark.parametrize(
    ("term", "words", "caret_under"),
    [
        ("cut(x, [25, 20])", "20 follows 25", "20"),
        ("ns(x, knots=[1, 1.0])", "repeated", "1.0"),
        ("cut(x, c(-Inf, 0))", "inner cuts", "Inf"),
        ("cut(x, 4)", "qcut(x, 4)", "4"),
        ("qcut(x, 1)", "from 2 to", "1"),
        ("ns(x, 2.5)", "whole number", "2.5"),
        ("poly(x, 1000)", "from 1 to 20", "1000"),
        ("poly(x, raw=1)", "no argument 'raw'", "raw"),
        ("log(scale(x))", "outermost", "scale"),
        ("C(ns(x, 3))", "outermost", "ns"),
        ("(x + z)^1.5", "whole number", "1.5"),
        ("x > 1", "condition inside I()", ">"),
        ("I(1 < x < 2)", "chained", "< 2"),
        ("I(z = 1 or 2)", "in full", "2"),
        ("I(x = NULL)", "is null", "NULL"),
        ('I(kind = "a")', "single quotes", '"'),
        ("I(kind = 'a)", "never closed", "'"),
        ("I('kind' = 'a')", "no column", "'kind"),
        ("I(z = '1')", "without quotes", "z"),
        ("I(kind and flag)", "Boolean column", "kind"),
        ("I(kind > '2024-01-31')", "Store it as dates", "kind"),
        ("I(grade > 'low')", "List them", "grade"),
        ("I(d > '31/01/2024')", "not a date", "d"),
        ("days('2024-02-30', d)", "not a date", "'2024"),
        ("days(2024-01-31, d)", "in quotes", "2024"),
        ("year(kind)", "has the type text", "kind"),
        ("hour(d)", "no hour", "d)"),
        ("coalesce(x)", "second argument", ")"),
        ("coalesce(0, x)", "last argument", "coalesce"),
        ("coalesce(x, 'none')", "a number is needed", "coalesce"),
        ("coalesce(d, t)", "gives a date", "coalesce"),
        ("bs(x, 4)", "ns(x, 4)", "bs"),
        ("strata(z)", "option matched", "strata"),
        ("as.factor(z)", "C(x)", "as."),
        ("np.log(x)", "Write log()", "np."),
    ],
)
def test_errors_point_at_the_place(term, words, caret_under):
    with pytest.raises(LogitError) as caught:
        variable(term)
    message, shown, caret = str(caught.value).split("\n")
    assert words in message and shown[caret.index("^") :].startswith(caret_under)


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("qcut(y, 2) ~ x", "cannot be the outcome"),
        ("y ~ .^3", "the limit is 5,000"),
        ("y ~ (" + "*".join("abcdefghijkl") + ")^2", "the limit is 5,000"),
        ("y ~ I(" + "not " * 5000 + "x)", "nests deeper"),
        ("y ~ I(" + "(" * 20 + "x" + " in (0, 1))" * 20 + ")", "operators"),
    ],
    ids=range(5),
)
def test_refused_formulas(formula, words):
    with pytest.raises(LogitError, match=words):
        parse(formula, [f"x{i}" for i in range(90)])


def test_columns_may_be_named_like_keywords():
    assert parse("true ~ in + log(not) + I(and * null - or)").columns == ["true", "in", "not", "and", "null", "or"]


@pytest.mark.parametrize(
    ("term", "kind", "inputs", "required"),
    [
        ("I((x > 50) * z)", "number", ["x", "z"], "x z"),
        ("I(x > 1 and x < 5)", "boolean", ["x"], "x"),
        ("I(x > 1 or flag)", "boolean", ["x > 1 or flag"], ""),
        ("I(x * (kind = 'a'))", "number", ["x", "kind = 'a'"], "x kind"),
        ("I(x is null)", "boolean", ["x is null"], ""),
        ("I(coalesce(x, 0) < z)", "boolean", ["x", "z"], "z"),
        ("log(coalesce(x, z))", "number", ["coalesce(x, z)"], ""),
        ("coalesce(kind, 'none')", "text", [], ""),
        ("I(days(d, coalesce(t, '2024-01-01')) > 30)", "boolean", ["days(d, coalesce(t, '2024-01-01'))"], "d"),
    ],
)
def test_inputs(term, kind, inputs, required):
    found = variable(term)
    assert (kind_of(found.expr), list(map(input_name, inputs_in([found.expr])))) == (kind, inputs)
    assert required_columns(found.expr) == set(required.split())
    assert tolerates_gaps(found.expr) == (set(required.split()) != set(found.columns))


def test_the_texts_that_a_column_is_matched_with():
    expr = variable("I(kind in ('042', 'a') or 'b' != kind or grade = 'low')").expr
    assert texts_compared([expr], "kind") == ["042", "a", "b"]


def test_a_step_has_no_slope_and_an_input_is_opaque():
    hinge, x = variable("I((x > 2) * (x - 2)^2)").expr, number("x")
    slopes = evaluated(lambda at: substitute(derivative(hinge, x), {x: at}), np.array([1.0, 5.0]))
    assert slopes.tolist() == [0, 6]
    assert variable("coalesce( x,0 )").expr == filled(x, 0) and derivative(filled(x, 0), x) == ZERO


values = st.recursive(
    st.sampled_from([*KINDS, "1", "true", "'a'", "'2024-01-31'"]),
    lambda inner: (
        st.builds("{}({})".format, st.sampled_from(["", "not ", "-", "log", "lower", "year", "hour"]), inner)
        | st.builds("{}({}, {})".format, st.sampled_from(["coalesce", "days", "x in ", "kind in "]), inner, inner)
        | st.builds("({} {} {})".format, inner, st.sampled_from(["=", "<", ">=", "and", "or", "*", "/"]), inner)
        | st.builds("({} is null)".format, inner)
    ),
    max_leaves=5,
)


@given(values)
@settings(max_examples=600)
def test_kernels_can_compute_everything_above_the_inputs(value):
    try:
        expr = variable(f"I({value})").expr
    except LogitError:
        return
    assert to_sql([expr], DUCKDB, SCHEMA)
    above = substitute(expr, dict.fromkeys(inputs_in([expr]), const(1)))
    assert all(node.op == "const" or OPERATIONS[node.op].numpy for node in walk([above]))
