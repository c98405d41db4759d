"""The best log-likelihood with some parameters at zero, when only its value is wanted."""

from dataclasses import replace

import numpy as np

from logit_sql.expr.nodes import Array
from logit_sql.solve.basis import Basis
from logit_sql.solve.likelihood import ROUGH, Estimate, Likelihood, maximum_likelihood
from logit_sql.solve.linalg import Factored, times
from logit_sql.solve.problem import Point, Problem
from logit_sql.sums.rows import Rows, Steps

_MOST_BORROWED_STEPS = 5


class _WithBorrowedHessian(Likelihood):
    """Steps that take only the gradient from the rows, and stop once the value is known well enough."""

    def __init__(self, basis: Basis, hessian: Array, full_value: Array) -> None:
        super().__init__(basis, 1e-9)
        self.fixed_hessian, self._full_value = hessian, full_value

    def settled(self, point: Point, step: Array, size: Array) -> Array:
        if self._steps >= _MOST_BORROWED_STEPS:
            self.fixed_hessian = None
        # The remaining gain is added to the value, and a borrowed Hessian gets it right to a few percent.
        gain = 0.5 * (point.gradient * step).sum(axis=1)
        return gain < 1e-7 + 2e-6 * (self._full_value - point.value)


def refit(problem: Problem, full: Estimate, dropped: Array, rows: Rows) -> Steps[tuple[Array, Array]]:
    """The log-likelihood without the `dropped` parameters, and the number of parameters left."""
    reduced = replace(problem, free=problem.free & ~dropped & full.converged[:, None])
    regular = full.basis.change is None and not full.basis.aliased.any() and not full.drifts
    basis = replace(full.basis, problem=reduced) if regular else None
    if basis is None or rows.sample is None:
        found = yield from maximum_likelihood(reduced, rows, basis=basis, tolerance=1e-6)
        return np.where(found.converged, found.log_likelihood, np.nan), found.problem.free.sum(axis=1)
    # The full fit's quadratic says where a weak term's refit ends; for a strong one the sample does.
    hessian = full.information
    theta = Factored(hessian, reduced.free).solve(times(hessian, full.theta))
    if (np.abs(theta - full.theta) * basis.scale).max() > 0.02:
        guess = rows.sample.run(maximum_likelihood(reduced, rows.sample, ROUGH, basis))
        if guess.converged.all() and not guess.drifts:
            theta, hessian = guess.theta, guess.information
    summit = yield from _WithBorrowedHessian(basis, hessian, full.log_likelihood).run(theta, full.converged)
    return np.where(summit.converged, summit.value, np.nan), reduced.free.sum(axis=1)
