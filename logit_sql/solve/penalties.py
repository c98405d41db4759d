"""Penalised objectives."""

from dataclasses import dataclass, replace

import numpy as np

from logit_sql.aggregate.aggregates import Cross, Gram, Least, Total
from logit_sql.aggregate.rows import Steps, ask
from logit_sql.expr.nodes import Array, Expr, greatest, squares
from logit_sql.solve.linalg import Cholesky, diagonal
from logit_sql.solve.objective import Objective, PenalisedPoint
from logit_sql.solve.problem import Point, Problem

# A peak is the highest if no row's logit has a variance above 2 there. The log-determinant lies below its tangent in
# the information, and with that tangent in its place each row's term is concave.
_CONCAVE = 2
LONE_ROW = 4  # the least variance of a row that fixes a parameter by itself; a level without events stays below it
_OUT_OF_REACH = 5  # standard errors from zero, at which a row's logit cannot become uncertain nearby
_SLIGHT = 0.05  # the penalty's share of the curvature, below which that at the fit will do nearby


@dataclass(frozen=True)
class Firth(Objective):
    """A logit's log-likelihood plus half the log-determinant of its information (Firth, Biometrika, 1993)."""

    problem: Problem
    stiffness: Array | None = None  # stands for the penalty's curvature everywhere, which saves a Gram matrix
    doubt_above: float = _CONCAVE  # the variance of a row's logit that calls for a search for other peaks

    def near(self, point: Point, several_peaks: Array) -> "Firth":
        """For searches from a fit. If that showed a single peak, only lone rows can give them another."""
        assert isinstance(point, PenalisedPoint)
        slight = penalty_share(point) <= _SLIGHT and not point.may_bend.any()
        stiffness = point.hessian - point.information if slight else None
        return replace(self, stiffness=stiffness, doubt_above=_CONCAVE if several_peaks.any() else LONE_ROW)

    def variance(self, factor: Array) -> Expr:
        """Of each row's logit, given a factor of the covariance."""
        problem = self.problem
        return squares(problem.layout, problem.spread(factor, problem.placements[0]), problem.family.group)

    def margin(self, logit: Expr, variance: Expr) -> Least:
        """Negative where there may be another peak."""
        return Least((greatest(logit * logit * _OUT_OF_REACH**-2, self.doubt_above) - variance) * self.problem.share)

    def first_pass(self, theta: Array, active: Array) -> Steps[tuple[Point, Array, Expr, Expr]]:
        """The plain likelihood and the penalty; and each row's logit, with its variance."""
        problem = self.problem
        (logit,) = problem.logits(theta)
        plain = yield from problem.evaluate([logit], active)
        cholesky = Cholesky(plain.hessian, problem.free & active[:, None])
        penalty = np.where((cholesky.kept == problem.free).all(axis=1), 0.5 * cholesky.log_determinant(), -np.inf)
        return plain, penalty, logit, self.variance(cholesky.inverse_factor())

    def evaluate(self, theta: Array, active: Array) -> Steps[Point]:
        """Two passes, since leverages need the information."""
        problem = self.problem
        plain, penalty, logit, variance = yield from self.first_pass(theta, active)
        _, (residual,), curvatures = problem.family.row([logit])
        leverage = curvatures[0, 0] * variance * problem.share
        from_half = residual + (0.5 - problem.family.outcome)  # a half less the probability
        wanted = [Cross(leverage * from_half, problem.layout), self.margin(logit, variance)]
        wanted += [Gram(leverage * curvatures[0, 0], problem.layout)] if self.stiffness is None else []
        pull, least_margin, *gram = yield from ask(wanted, active)
        # The penalty's own curvature is approximated, which slows the last steps but not where they end.
        return PenalisedPoint(
            plain.value + penalty,
            plain.gradient + problem.gather_vector([pull]),
            plain.hessian + (problem.gather_matrix({(0, 0): gram[0]}) if gram else self.stiffness),
            plain.value,
            plain.hessian,
            least_margin < 0,
            plain.gradient,
        )


def penalty_share(point: PenalisedPoint) -> float:
    """Of the curvature: the most in any parameter and group."""
    information = diagonal(point.information)
    with np.errstate(all="ignore"):
        return float(np.nanmax(np.where(information > 0, diagonal(point.hessian) / information - 1, 0), initial=0))


@dataclass(frozen=True)
class TangentPenalty(Objective):
    """The log-likelihood plus the penalty's tangent at a fit. It takes one pass, and only proposes parameters."""

    problem: Problem
    origin: Array
    fit: PenalisedPoint
    own_hessian: bool  # or else the fit's, which saves a Gram matrix

    def evaluate(self, theta: Array, active: Array) -> Steps[Point]:
        problem, fit = self.problem, self.fit
        if self.own_hessian:
            plain = yield from problem.evaluate(problem.logits(theta), active)
        else:
            row = problem.family.row(problem.logits(theta))
            wanted = [Total(row.log_likelihood * problem.share), Cross(row.scores[0] * problem.share, problem.layout)]
            value, score = yield from ask(wanted, active)
            plain = Point(value, problem.gather_vector([score]), fit.information + np.zeros((len(theta), 1, 1)))
        pull = fit.gradient - fit.score
        penalty = fit.value - fit.log_likelihood + ((theta - self.origin) * pull).sum(axis=1)
        return Point(plain.value + penalty, plain.gradient + pull, plain.hessian)
