"""The best log-likelihood with some parameters at zero, when only its value is wanted."""

from dataclasses import replace

import numpy as np

from logit_sql.aggregate.rows import Rows, Steps
from logit_sql.expr.nodes import Array
from logit_sql.solve.basis import Basis
from logit_sql.solve.likelihood_solver import LikelihoodSolver
from logit_sql.solve.linalg import Cholesky, times
from logit_sql.solve.maximum_likelihood import maximum_likelihood
from logit_sql.solve.newton import Stopping
from logit_sql.solve.problem import Point, Problem
from logit_sql.solve.solution import Solution
from logit_sql.solve.warm_start import Start, sample_fit, with_borrowed_hessian

_QUICK_EVALUATIONS = 10


class _ValueOnly(LikelihoodSolver):
    """Stops once the drop from the full model's log-likelihood is known to a relative 1e-7."""

    def __init__(self, basis: Basis, full_value: Array) -> None:
        super().__init__(basis, 0.1)
        self._full_value = full_value

    def settled(self, point: Point, step: Array, reach: Array) -> Array:
        # The last step's gain is added to the value, and is off by less than this share of itself.
        error = reach / 3 * 0.5 * (point.gradient * step).sum(axis=1)
        return (reach < self.tolerance) & (error < 1e-9 + 1e-7 * (self._full_value - point.value))


def refit(problem: Problem, full: Solution, dropped: Array, rows: Rows) -> Steps[tuple[Array, Array]]:
    """The log-likelihood without the `dropped` parameters, and the number of parameters left."""
    reduced = replace(problem, free=problem.free & ~dropped & full.converged[:, None])
    regular = full.basis.change is None and not full.basis.aliased.any() and not full.separating_directions
    basis = replace(full.basis, problem=reduced) if regular else None
    if basis is not None and rows.sample is not None:
        theta = yield from _near_maximum(basis, full, rows)
        newton = yield from _ValueOnly(basis, full.log_likelihood).run(theta, full.converged, _QUICK_EVALUATIONS)
        if (newton.converged == full.converged).all():
            return np.where(newton.converged, newton.value, np.nan), reduced.free.sum(axis=1)
    found = yield from maximum_likelihood(reduced, rows, Stopping(1e-5), basis)
    return np.where(found.converged, found.log_likelihood, np.nan), found.problem.free.sum(axis=1)


def _near_maximum(basis: Basis, full: Solution, rows: Rows) -> Steps[Array]:
    """The full fit's quadratic says where a weak term's refit ends; for a strong one the sample does."""
    theta = Cholesky(full.information, basis.problem.free).solve(times(full.information, full.theta))
    guess = sample_fit(basis.problem, rows, basis) if basis.size(theta - full.theta).max() > 0.02 else None
    if guess is None or guess.separating_directions or not guess.converged.all():
        return theta
    return (yield from with_borrowed_hessian(Start(basis, guess.theta, []), guess, rows, 1e-3)).theta
