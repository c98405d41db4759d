"""The maximum of a penalised likelihood, which is finite even where the rows are separated."""

import numpy as np

from logit_sql.aggregate.rows import Rows, Steps
from logit_sql.expr.nodes import Array
from logit_sql.solve.basis import Basis, find_basis, with_ranges
from logit_sql.solve.linalg import any_of
from logit_sql.solve.newton import NewtonSolver, Stopping
from logit_sql.solve.objective import PenalisedPoint, Penalty
from logit_sql.solve.problem import Problem
from logit_sql.solve.solution import Solution
from logit_sql.solve.start import start_of
from logit_sql.solve.warm_start import sample_fit

_TOLERANCE = 2e-8
_FAR_OUT = 100  # a term's share of a linear predictor at which the row may be certain


def penalised_likelihood(problem: Problem, rows: Rows, penalty: Penalty, stopping: Stopping) -> Steps[Solution]:
    basis, theta = yield from _start(problem, rows)
    solver = NewtonSolver(penalty(basis.problem), basis, stopping.tolerance or _TOLERANCE)
    newton = yield from solver.run(theta, any_of(basis.problem.free), stopping.max_steps)
    point, none = newton.point, np.zeros(problem.free.shape, bool)
    assert isinstance(point, PenalisedPoint)
    return Solution(solver.basis, newton, point.information, point.log_likelihood, newton.converged, none, [], penalty)


def _start(problem: Problem, rows: Rows) -> Steps[tuple[Basis, Array]]:
    """A far row can give the objective a second peak, so then a sample must not choose between them."""
    guess = sample_fit(problem, rows)
    if guess and guess.converged.all() and not guess.separated.any() and not guess.basis.aliased.any():
        basis = yield from with_ranges(guess.basis)
        if (np.abs(guess.theta) * basis.extent).max() < _FAR_OUT:
            return basis, guess.theta
    basis = yield from find_basis(problem)
    return basis, (yield from start_of(basis))
