"""Penalised objectives."""

from dataclasses import dataclass

import numpy as np

from logit_sql.aggregate.aggregates import Cross, Gram
from logit_sql.aggregate.rows import Steps, ask
from logit_sql.expr.nodes import Array, squares
from logit_sql.families.links.logit import Logistic
from logit_sql.solve.linalg import Cholesky
from logit_sql.solve.objective import Objective, PenalisedPoint
from logit_sql.solve.problem import Point, Problem


@dataclass(frozen=True)
class Firth(Objective):
    """A logit's log-likelihood plus half the log-determinant of its information (Firth, Biometrika, 1993)."""

    problem: Problem

    def evaluate(self, theta: Array, active: Array) -> Steps[Point]:
        """Two passes, since leverages need the information."""
        problem = self.problem
        (logit,) = problem.logits(theta)
        plain = yield from problem.evaluate([logit], active)
        cholesky = Cholesky(plain.hessian, problem.free & active[:, None])
        penalty = np.where((cholesky.kept == problem.free).all(axis=1), 0.5 * cholesky.log_determinant(), -np.inf)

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
