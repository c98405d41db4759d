"""Expressions with many stages, as a polynomial of high degree has."""

import re

import numpy as np
import pytest
from helpers import column, generated, relation

import logit_sql
from logit_sql.expr.derivative import derivative
from logit_sql.expr.nodes import number

ROWS = generated(600)


def lambda_depth(sql):
    opened, deepest = [], 0
    for token in re.findall(r"[()]|lambda", sql):
        if token == "lambda":
            opened[-1] = True
        else:
            opened.append(False) if token == "(" else opened.pop()
        deepest = max(deepest, sum(opened))
    return deepest


@pytest.mark.parametrize("options", [{}, {"group_by": ["region"]}, {"model": "probit"}])
def test_a_high_degree_nests_few_lambdas_in_duckdb(options):
    fit = logit_sql.fit(ROWS, "y ~ poly(survey, 12) + ns(z, 2) + kind", missing="keep", **options)
    sql = fit.to_sql()
    assert lambda_depth(sql) <= 4  # each one more doubles the time that DuckDB takes to bind it
    found = relation(ROWS).select(sql).pl().to_series()
    np.testing.assert_allclose(found, column(fit.predict(ROWS), "probability"), atol=1e-9)


def test_a_tree_of_shared_parts_is_compared_and_differentiated_once_a_part():
    def tower():  # 2^60 paths
        x = number("x")
        for _ in range(60):
            x = x * x + x
        return x

    assert derivative(tower(), number("x")) == derivative(tower(), number("x"))
