"""Firth's penalised logit: the log-likelihood plus half the log-determinant of the information."""

import numpy as np

from logit_sql.expr.nodes import Array, squares
from logit_sql.families.base import Logistic
from logit_sql.solve.likelihood import Estimate, prepare
from logit_sql.solve.linalg import Factored, any_of
from logit_sql.solve.newton import Climb
from logit_sql.solve.problem import Point, Problem
from logit_sql.solve.start import start_of
from logit_sql.sums.aggregates import Cross, Gram
from logit_sql.sums.rows import Rows, Steps, ask


class Penalised(Climb):
    def evaluate(self, theta: Array, active: Array) -> Steps[Point]:
        """Two passes, since leverages need the information. Extras: the plain value and information."""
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
        return Point(
            plain.value + penalty,
            plain.gradient + problem.gather_vector([pull]),
            plain.hessian + problem.gather_matrix({(0, 0): stiffness}),
            [plain.value, plain.hessian],
        )


def firth(problem: Problem, rows: Rows) -> Steps[Estimate]:
    basis, guess = yield from prepare(problem, rows)
    if guess is not None and guess.basis is basis and guess.converged.all() and not guess.separated.any():
        theta = guess.theta
    else:
        theta = yield from start_of(basis, rows)
    summit = yield from Penalised(basis).run(theta, any_of(basis.problem.free))
    plain_value, information = summit.point.extras
    return Estimate(basis, summit, information, plain_value, summit.converged, np.zeros(problem.free.shape, bool))
