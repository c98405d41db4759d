"""The step by which to describe a numeric predictor, where one unit is too small or too large to mean much."""

import math

from logit_sql.formula.terms import Term, Variable
from logit_sql.model.model import Model
from logit_sql.postestimation.predictors import indicator_levels
from logit_sql.report.wording import Row


def reach(model: Model, group: int, term: Term) -> float:
    """How far a term's numbers commonly move, which puts coefficients in different units on one scale."""
    summary, size = model.summary, 1.0
    for i, variable in enumerate(model.spec.numeric):
        if summary and variable in term and variable not in model.spec.bases and not summary.indicator[group, i]:
            mean, low, high = (values[group, i] for values in (summary.mean, summary.low, summary.high))
            size *= min(high - low, 8 * min(mean - low, high - mean))  # a long tail says little of most rows
    return size


def sensible_units(model: Model, group: int, term: Term, row: Row) -> dict[Variable, float]:
    """A step for each of the term's continuous variables, none of them wider than the variable's range."""
    numbers = [v for v in term if v in model.spec.numeric and not v.transform and not indicator_levels(model, v, group)]
    left = _term_unit(model, group, numbers, row)
    widest = {v: _widest_step(model, group, v) for v in numbers}
    units = {}
    for variable in sorted(numbers, key=widest.__getitem__):
        units[variable] = min(left, max(widest[variable], 1))
        left /= units[variable]
    return units


def _widest_step(model: Model, group: int, variable: Variable) -> float:
    at = group, list(model.spec.numeric).index(variable)
    span = model.summary.high[at] - model.summary.low[at] if model.summary else 0
    return 10.0 ** math.floor(math.log10(span)) if span > 0 else math.inf


def _term_unit(model: Model, group: int, numbers: list[Variable], row: Row) -> float:
    """A power of ten near the predictor's spread, which its standard error gives away."""
    size = abs(row["estimate"] or 0)
    if not numbers or not size:
        return 1
    shares = model.class_weights[group] / model.class_weights[group].sum()
    if model.options.penalty:
        spread = reach(model, group, tuple(numbers)) / 4 or 1
    elif not row["std_error"]:
        spread = 0.3 / size
    else:
        n = model.tables["statistics"]["n"][group]
        spread = 1 / (row["std_error"] * math.sqrt(n * (1 - (shares**2).sum()) / 2))
    unit = 10.0 ** round(math.log10(spread))
    continuous = any(model.spec.schema.kind(v.label) != "integer" for v in numbers)
    too_small, too_large = size < 0.01 and unit > 1, size > 4 and unit < 1 and continuous
    return unit if too_small or too_large else 1


def unit_figure(unit: float) -> str:
    return f"{unit:,.0f}" if 1 <= unit < 1e15 else f"{unit:g}"
