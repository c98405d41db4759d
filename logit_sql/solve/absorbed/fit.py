"""The maximum likelihood with absorbed levels, as a solution in the coefficients alone.

Its working columns are the predictors less their regressions on the levels, weighted by each row's curvature. By the
Frisch-Waugh-Lovell theorem, their information and sandwich are the coefficients' part of those with dummies.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from logit_sql.aggregate.rows import Steps, together
from logit_sql.expr.nodes import ONE, Array, Expr, indicator
from logit_sql.solve.absorbed.levels import Levels, Projector
from logit_sql.solve.absorbed.newton import JointNewton, start_of
from logit_sql.solve.absorbed.separation import needed_length
from logit_sql.solve.absorbed.within import Within, with_columns, within_levels, written_out
from logit_sql.solve.basis import ranges_of
from logit_sql.solve.linalg import Cholesky, any_of
from logit_sql.solve.newton import NewtonResult, Stopping
from logit_sql.solve.problem import Problem
from logit_sql.solve.solution import Solution

_MOST_DIRECTIONS = 30
_CERTAIN = 40.0  # a logit at which a probability rounds to 1, under every link
_PROJECTION_TOLERANCE = 1e-9


class Absorbed(NamedTuple):
    solution: Solution
    effects: Array
    remaining: Expr  # 0 in the rows that separation makes certain, and 1 in the others


class _Direction(NamedTuple):
    theta: Array
    effects: Array
    among: Expr  # the rows that earlier directions left


def absorbed_likelihood(
    problem: Problem, levels: Levels, events: Array, weights: Array, active: Array, stopping: Stopping
) -> Steps[Absorbed]:
    """`events` and `weights` are sums for each level, each of which has both outcomes or no rows."""

    def moves(theta: Array, effects: Array) -> Expr:
        return problem.predictors(theta)[0] + levels.value(effects)

    left, directions = problem, list[_Direction]()
    within = first = yield from within_levels(problem, levels)
    while True:  # after each proof of separation, the fit starts again on the rows that are left
        newton = JointNewton(within.basis, levels, stopping)
        search = yield from newton.run((yield from start_of(within.basis, levels, events, weights)), active)
        if not search.direction.any() or len(directions) == _MOST_DIRECTIONS:
            break
        directions.append(_Direction(*within.to_model(*newton.parts(search.direction)), left.share))
        left = replace(left, share=left.share * indicator(abs(newton.moves(search.direction)) < 0.5))
        within = yield from within_levels(left, levels)

    point = np.where(search.converged[:, None], search.point, 0)
    theta, effects = within.to_model(*newton.parts(point))
    for direction in reversed(directions):
        logit, along = moves(theta, effects) + problem.offset, moves(direction.theta, direction.effects)
        length = (yield from needed_length(problem, logit, along, direction.among, _CERTAIN))[:, None]
        theta, effects = theta + length * direction.theta, effects + length * direction.effects

    logit = newton.moves(point) + problem.offset
    curvature = problem.family.row([logit * left.share]).curvatures[0, 0] * left.share
    projector, columns = Projector(levels, curvature), written_out(within.basis.problem)
    residuals = projector.residuals(columns, (yield from projector.effects(columns, _PROJECTION_TOLERANCE)))
    final = with_columns(within.basis.problem, residuals)
    numbers = [block.value for block in problem.design_layout.term_blocks if block.value != ONE]
    at_maximum, ranges = yield from together([final.evaluate([logit * left.share]), ranges_of(numbers)])

    free, working = within.basis.problem.free, within.basis.to_working(theta)
    converged = search.converged & (Cholesky(at_maximum.hessian, free).kept == free).all(axis=1)
    if directions:
        logit = moves(theta, effects) + problem.offset
    final = replace(final, free=first.basis.problem.free, offset=logit - final.predictors(working)[0])
    basis = replace(within.basis, problem=final, aliased=first.basis.aliased, ranges=ranges)
    result = NewtonResult(working, at_maximum, np.zeros(theta.shape), converged, search.iterations)
    information = at_maximum.hessian * free[:, :, None] * free[:, None]
    solution = Solution(basis, result, information, at_maximum.value, converged, _undetermined(first, within))
    return Absorbed(solution, effects, left.share)


def _undetermined(first: Within, last: Within) -> Array:
    """The columns that are aliased only in the rows that separation leaves, and those that explain them there."""
    basis = last.basis
    lost = first.basis.problem.free & ~basis.problem.free
    if basis.change is None:
        return lost
    shares = np.abs(basis.change) * basis.norms[:, :, None]
    partners = (shares > 1e-7 * basis.norms[:, None]) & lost[:, None] & basis.problem.free[:, :, None]
    return lost | any_of(partners.swapaxes(1, 2))
