"""Where a fit starts when there is no sample to start from."""

import numpy as np

from logit_sql.aggregate.aggregates import Total
from logit_sql.aggregate.rows import Steps, ask
from logit_sql.expr.nodes import ONE, ZERO, Array
from logit_sql.solve.basis import Basis
from logit_sql.solve.linalg import diagonal, solved


def start_of(basis: Basis) -> Steps[Array]:
    """The null model, with its constants taking up the average offset; or better, where that is free."""
    problem, family = basis.problem, basis.problem.family
    mean_offset = np.zeros(len(problem.free))
    if problem.offset != ZERO:
        sums, weights = yield from ask([Total(problem.offset), Total(ONE)])
        np.divide(sums, weights, out=mean_offset, where=weights > 0)
    theta = family.start(mean_offset) * problem.free
    if family.binary and family.link.log_odds and family.intercept and problem.offset == ZERO:
        return theta + _discriminant_step(basis)
    return theta


def _discriminant_step(basis: Basis) -> Array:
    """Least squares is Newton's first step from the null logit; over 1 - R^2 it is most of the second too."""
    n = np.maximum(basis.gram[:, :1, 0], 1e-300)
    rate = basis.outcome_sums[:, :1] / n
    gradient = basis.outcome_sums - rate * basis.gram[:, 0]
    step = solved(basis.gram, gradient, basis.problem.free, basis.large_factor) / np.maximum(rate * (1 - rate), 1e-12)
    step /= 1 - np.minimum((step * gradient).sum(axis=1, keepdims=True) / n, 0.5)
    # With rare events it can overshoot without bound. A column's mean moves no row, as the intercept makes up for it.
    varying = 1 - basis.gram[:, 0] / n * (basis.gram[:, 0] / np.maximum(diagonal(basis.gram), 1e-300))
    moves = np.abs(step) * basis.scale * np.sqrt(np.abs(varying))
    return step / np.maximum(moves[:, 1:].max(axis=1, keepdims=True, initial=0) / 2, 1)
