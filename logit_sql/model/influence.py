"""Residuals, leverage and the variance of a row's linear predictor, as expressions."""

from dataclasses import replace

import numpy as np

from logit_sql.design.learned import as_number
from logit_sql.expr.nodes import (
    ONE,
    ZERO,
    Array,
    Expr,
    const,
    exp_nonpositive,
    finite,
    greatest,
    indicator,
    log,
    number,
    pick,
    sqrt,
    squares,
    total,
)
from logit_sql.model.model import Model


def variance(model: Model, factor: Array) -> Expr:
    return squares(model.design.layout, model.problem.spread(factor, model.problem.placements[0]), model.groups.code)


def _relative_weight(model: Model) -> Expr:
    """A sampling weight over the mean of those fitted, since their scale means nothing."""
    if not model.options.sampling_weights:
        return ONE
    n, weight = model.tables["statistics"]["n"].to_numpy(), model.class_weights.sum(axis=1)
    return model.spec.sampling_weight * pick(model.groups.code, n / np.where(weight > 0, weight, 1))


def influence(model: Model, separating: list[list[Expr]]) -> list[Expr]:
    """For one observation, or with trials for the row's whole count."""
    family, spec = model.family, model.spec
    logits = family.logits(model.guarded_predictors, separating, ZERO)
    trials = number(spec.options.trials) if spec.options.trials else ONE
    observed = finite(as_number(spec.formula.outcome.expr) / trials) if spec.options.trials else family.outcome * 1.0
    shares = (1 - observed, observed)
    if_class = [replace(family, outcome=const(k)).row(logits) for k in (0, 1)]
    p = [greatest(exp_nonpositive(row.log_likelihood), 1e-65) for row in if_class]
    residual = shares[1] * p[0] - shares[0] * p[1]
    pearson = residual * sqrt(trials / (p[0] * p[1]))
    deviance = total(s * (log(greatest(s, 1e-300)) - row.log_likelihood) for s, row in zip(shares, if_class))
    curvature = total(s * row.curvatures[0, 0] for s, row in zip(shares, if_class)) * trials * spec.sampling_weight
    factor = model.covariance_factor if model.plain_covariance_factor is None else model.plain_covariance_factor
    assert factor is not None
    leverage = curvature * variance(model, factor)
    size = pick(model.groups.code, np.maximum((model.shown & ~model.aliased).sum(axis=1), 1))
    cook = pearson * pearson * _relative_weight(model) * leverage / (size * (1 - leverage) * (1 - leverage))
    sign = 1 - 2 * indicator(residual < 0)
    return [residual, pearson, sign * sqrt(greatest(2 * trials * deviance, 0)), leverage, finite(cook)]
