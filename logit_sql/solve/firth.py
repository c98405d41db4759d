"""Firth's penalised logit: the log-likelihood plus half the log-determinant of the information."""

from dataclasses import dataclass

import numpy as np

from logit_sql.aggregate.aggregates import Cross, Gram
from logit_sql.aggregate.rows import Rows, Steps, ask
from logit_sql.expr.nodes import Array, squares
from logit_sql.families.base import Logistic
from logit_sql.solve.basis import Basis, find_basis, with_ranges
from logit_sql.solve.linalg import Cholesky, any_of
from logit_sql.solve.newton import NewtonSolver
from logit_sql.solve.problem import Point, Problem
from logit_sql.solve.solution import Solution
from logit_sql.solve.start import start_of
from logit_sql.solve.warm_start import sample_fit

_FAR_OUT = 100  # a term's share of a linear predictor at which the row may be certain


@dataclass
class PenalisedPoint(Point):
    log_likelihood: Array
    information: Array


class Penalised(NewtonSolver):
    def evaluate(self, theta: Array, active: Array) -> Steps[Point]:
        """Two passes, since leverages need the information."""
        problem = self.problem
        (logit,) = problem.logits(theta)
        plain = yield from problem.evaluate([logit], active)
        cholesky = Cholesky(plain.hessian, self.free & active[:, None])
        penalty = np.where((cholesky.kept == self.free).all(axis=1), 0.5 * cholesky.log_determinant(), -np.inf)

        at = Logistic.at(logit)
        factor = problem.spread(cholesky.inverse_factor(), problem.placements[0])
        leverage = at.density * squares(problem.layout, factor, problem.family.group) * problem.share
        pull, stiffness = yield from ask(
            [Cross(leverage * (at.tail - 0.5), problem.layout), Gram(leverage * at.density, problem.layout)], active
        )
        # The penalty's own curvature is approximated, which slows the last steps but not where they end.
        return PenalisedPoint(
            plain.value + penalty,
            plain.gradient + problem.gather_vector([pull]),
            plain.hessian + problem.gather_matrix({(0, 0): stiffness}),
            plain.value,
            plain.hessian,
        )


def firth(problem: Problem, rows: Rows) -> Steps[Solution]:
    basis, theta = yield from _start(problem, rows)
    solver = Penalised(basis)
    newton = yield from solver.run(theta, any_of(basis.problem.free))
    point, no_separation = newton.point, np.zeros(problem.free.shape, bool)
    assert isinstance(point, PenalisedPoint)
    return Solution(solver.basis, newton, point.information, point.log_likelihood, newton.converged, no_separation)


def _start(problem: Problem, rows: Rows) -> Steps[tuple[Basis, Array]]:
    """A far row can give the objective a second peak, so then a sample must not choose between them."""
    guess = sample_fit(problem, rows)
    if guess and guess.converged.all() and not guess.separated.any() and not guess.basis.aliased.any():
        basis = yield from with_ranges(guess.basis)
        if (np.abs(guess.theta) * basis.extent).max() < _FAR_OUT:
            return basis, guess.theta
    basis = yield from find_basis(problem)
    return basis, (yield from start_of(basis))
