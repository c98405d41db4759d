"""Tail probabilities and Wald inference. NaN passes through, and becomes null in a table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import chdtrc, ndtr

from logit_sql.expr.nodes import Array
from logit_sql.results.scoring import critical_value
from logit_sql.solve.linalg import Factored


def chi_square(statistic: Array, df: Array) -> dict[str, Array]:
    """The columns of a chi-square test. A test with no degrees of freedom has no result."""
    statistic = np.where(df > 0, np.maximum(statistic, 0), np.nan)
    return {"statistic": statistic, "df": df, "p_value": chdtrc(np.maximum(df, 1), statistic)}


def wald(estimate: Array, std_error: Array, conf_level: float) -> dict[str, Array]:
    statistic, margin = ratio(estimate, std_error), critical_value(conf_level) * std_error
    return {
        "estimate": estimate,
        "std_error": std_error,
        "statistic": statistic,
        "p_value": 2 * ndtr(-np.abs(statistic)),
        "conf_low": estimate - margin,
        "conf_high": estimate + margin,
    }


def quadratic_test(values: Array, covariance: Array, used: Array) -> dict[str, Array]:
    """The Wald test that some values are all zero, for each group."""
    factored = Factored(covariance, used, 1e-11)
    values = np.where(used, values, 0)
    return chi_square((values * factored.solve(values)).sum(axis=1), factored.kept.sum(axis=1))


def ratio(a: Array, b: Array) -> Array:
    """a / b, or NaN where b is zero."""
    return a / np.where(b == 0, np.nan, b)


def exponentiated(values: Array) -> Array:
    with np.errstate(over="ignore"):
        return np.exp(values)


def stacked(results: Sequence[Mapping[str, Array]]) -> dict[str, Any]:
    """From a result for each item, with a value for each group, to columns of (groups, items)."""
    return {name: np.stack([result[name] for result in results], axis=1) for name in (results[0] if results else ())}
