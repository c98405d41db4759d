"""Proving that coefficients and level effects together separate some rows."""

import numpy as np

from logit_sql.aggregate.aggregates import Cross, Least
from logit_sql.aggregate.rows import Steps, ask
from logit_sql.expr.nodes import Array, Expr, Layout, indicator, linear, where
from logit_sql.solve.absorbed.levels import RIDGE, Levels
from logit_sql.solve.problem import Problem
from logit_sql.solve.separation import MOVED, NO_GAIN

_NOISE, _REAL = 1e-10, 1e-6  # gains, as shares of a step that moves some row by 1 or more
_REFINEMENTS = 3


def certify(
    problem: Problem, levels: Levels, layout: Layout, free: Array, candidate: Array, groups: Array
) -> Steps[Array]:
    """A separating direction near the candidate, or zeros, for each group. Each row that it moves gains 1 or more."""

    def moves(vector: Array) -> Expr:
        return linear(layout, vector, levels.group)

    def gain(vector: Array) -> Expr:
        return problem.family.separation_gains([moves(vector)])[0] * problem.share

    (least,) = yield from ask([Least(-gain(candidate))], groups)
    groups = groups & (-least > _REAL)
    direction = np.where(groups[:, None], candidate, 0) / np.clip(-least, _REAL, 1)[:, None]
    remaining = problem.share * indicator(gain(direction) < MOVED)

    # Keep the part of the candidate that leaves the remaining rows exactly where they are.
    equations = yield from levels.equations(remaining, layout)
    equations.restrict(free, RIDGE, groups)
    for _ in range(_REFINEMENTS):
        (sums,) = yield from ask([Cross(moves(direction) * remaining, layout)], groups)
        direction = direction - (yield from equations.solve(sums, 1e-8))
        own = gain(direction)
        worst, best, least_gain = yield from ask([Least(own), Least(-own), Least(where(own > _REAL, own, NO_GAIN))])
        groups = groups & (-best > MOVED / 2) & (worst > -MOVED)
        if not groups.any():
            break
    proven = groups & (worst > -_NOISE)
    return direction * np.divide(1, least_gain, out=np.zeros(len(groups)), where=proven)[:, None]


def needed_length(problem: Problem, logit: Expr, moves: Expr, among: Expr, certain: float) -> Steps[Array]:
    """How far to go along a direction for each row that it moves to reach a logit of `certain`."""
    held, gain = (problem.family.separation_gains([value])[0] for value in (logit, moves))
    (least,) = yield from ask([Least(where(gain * among > 0.5, (held - certain) / gain, 0))])
    return -np.minimum(least, 0)
