"""Firth's penalised logit: the log-likelihood plus half the log-determinant of the information."""

from dataclasses import dataclass

import numpy as np

from logit_sql.expr.nodes import Array, squares
from logit_sql.families.base import Logistic
from logit_sql.solve.basis import Basis, find_basis, with_ranges
from logit_sql.solve.estimate import Estimate
from logit_sql.solve.linalg import Factored, any_of
from logit_sql.solve.newton import Climb
from logit_sql.solve.problem import Point, Problem
from logit_sql.solve.start import start_of
from logit_sql.solve.warm_start import sample_fit
from logit_sql.sums.aggregates import Cross, Gram
from logit_sql.sums.rows import Rows, Steps, ask

_FAR_OUT = 100  # a term's share of a linear predictor at which the row may be certain


@dataclass
class PenalisedPoint(Point):
    log_likelihood: Array
    information: Array


class Penalised(Climb):
    def evaluate(self, theta: Array, active: Array) -> Steps[Point]:
        """Two passes, since leverages need the information."""
        problem = self.problem
        (logit,) = problem.logits(theta)
        plain = yield from problem.evaluate([logit], active)
        factored = Factored(plain.hessian, self.free & active[:, None])
        penalty = np.where((factored.kept == self.free).all(axis=1), 0.5 * factored.log_determinant(), -np.inf)

        at = Logistic.at(logit)
        root = problem.spread(factored.root(), problem.placements[0])
        leverage = at.density * squares(problem.layout, root, problem.family.group) * problem.share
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


def firth(problem: Problem, rows: Rows) -> Steps[Estimate]:
    basis, theta = yield from _start(problem, rows)
    climb = Penalised(basis)
    summit = yield from climb.run(theta, any_of(basis.problem.free))
    point, no_separation = summit.point, np.zeros(problem.free.shape, bool)
    assert isinstance(point, PenalisedPoint)
    return Estimate(climb.basis, summit, point.information, point.log_likelihood, summit.converged, no_separation)


def _start(problem: Problem, rows: Rows) -> Steps[tuple[Basis, Array]]:
    """A far row can give the objective a second peak, so then a sample must not choose between them."""
    guess = sample_fit(problem, rows)
    if guess and guess.converged.all() and not guess.separated.any() and not guess.basis.aliased.any():
        basis = yield from with_ranges(guess.basis)
        if (np.abs(guess.theta) * basis.extent).max() < _FAR_OUT:
            return basis, guess.theta
    basis = yield from find_basis(problem)
    return basis, (yield from start_of(basis))
