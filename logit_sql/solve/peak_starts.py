"""Where to look for another peak of Firth's objective.

By the Cauchy-Binet formula, the information's determinant is a sum over all sets of as many rows as parameters.
One set alone would give a concave objective, so a peak belongs to the sets that hold the fit up, and a row's leverage
is its share in them. Each start brings one row into those sets, or lets go of one row or of many.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from logit_sql.aggregate.aggregates import Cross, Gram, Least, Total
from logit_sql.aggregate.rows import Steps, ask, together
from logit_sql.expr.nodes import ONE, Array, Expr, indicator, pick, where
from logit_sql.solve.linalg import Cholesky, times
from logit_sql.solve.penalties import LONE_ROW, Firth
from logit_sql.solve.problem import Problem

_MOST_ROWS = 12  # that are brought in, and that are let go
_MOST_DIRECTIONS = 4
_HOLDS, _SOFT = 0.5, 1.5  # the least softness of a row, and of a direction, that is let go
_ALONG_SCORE, _ALONG_SOFT, _LET_GO = (5, 15), 20, 10  # moves, in standard errors
_NOTICED = 3  # in the standard errors that the other rows would give
_TIE, _TIE_BREAK = 1e-9, 1e-3


@dataclass
class Starts:
    moves: Array  # (groups, starts, parameters), from the known peak; zero where there is no such start
    information: Array  # at that peak


class _Rows(NamedTuple):
    """A few in each group, and zeros after them. Equal rows count as one."""

    columns: Array  # (groups, rows, parameters)
    logit: Array
    leverage: Array


def starts_near(firth: Firth, theta: Array, active: Array, reads: Array) -> Steps[Starts]:
    """Moves that leave the parameters that are read alone."""
    problem = firth.problem
    plain, _, logit, variance = yield from firth.first_pass(theta, active)
    active = active & plain.usable
    factor = _held_factor(Cholesky(plain.hessian, problem.free & active[:, None]).inverse_factor(), reads)
    # Rows that mirror each other must not tie, or their mean would be taken for a row.
    movable = firth.variance(factor * np.linspace(1, 1 + _TIE_BREAK, theta.shape[1])[:, None]) * problem.share
    leverage = problem.family.row([logit]).curvatures[0, 0] * variance * problem.share
    bend, margin = yield from ask([Gram(leverage, problem.layout), firth.margin(logit, movable)], active)
    active = active & (margin < 0)
    keys = (movable, LONE_ROW), (leverage * movable, _HOLDS)
    far, holding = yield from together([_top_rows(problem, key, least, logit, leverage, active) for key, least in keys])
    score = times(factor, np.where(active[:, None], plain.gradient, 0))
    bend = np.where(active[:, None, None], problem.gather_matrix({(0, 0): bend}), 0)
    to_far, to_holding = far.columns @ factor.mT, holding.columns @ factor.mT
    # A row that fixes a direction almost alone must go a long way before the other rows notice.
    away = np.maximum(_LET_GO, _NOTICED / np.sqrt(np.maximum(1 - holding.leverage, 1e-12)))
    moves = [
        _unit(score[:, None]) * np.array(_ALONG_SCORE)[:, None],
        _soft_directions(factor @ bend @ factor.mT, score) * _ALONG_SOFT,
        _unit(to_far) * -far.logit[..., None] / _length(to_far),
        _unit(to_holding) * (np.sign(holding.logit) * away)[..., None],
    ]
    return Starts(np.concatenate(moves, axis=1) @ factor, plain.hessian)


def _length(vectors: Array) -> Array:
    return np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)


def _unit(vectors: Array) -> Array:
    return vectors / _length(vectors)


def _held_factor(factor: Array, reads: Array) -> Array:
    """The covariance's factor, given the parameters that are read."""
    if not reads.shape[1]:
        return factor
    moved = reads @ factor.mT
    return factor - moved.mT @ Cholesky(moved @ moved.mT, moved.any(axis=2)).solve_many(moved @ factor)


def _soft_directions(softness: Array, score: Array) -> Array:
    """Those in which the penalty may bend upwards as much as the likelihood bends down, each facing uphill."""
    values, vectors = np.linalg.eigh(softness)
    values, vectors = values[:, ::-1][:, :_MOST_DIRECTIONS], vectors.mT[:, ::-1][:, :_MOST_DIRECTIONS]
    return vectors * (np.where(times(vectors, score) < 0, -1, 1) * (values > _SOFT))[..., None]


def _top_rows(problem: Problem, key: Expr, least: float, logit: Expr, leverage: Expr, active: Array) -> Steps[_Rows]:
    """Those with the largest keys above `least`. Each takes a pass."""
    shape = len(active), _MOST_ROWS
    rows = _Rows(np.zeros((*shape, problem.free.shape[1])), np.zeros(shape), np.zeros(shape))
    group, above = problem.family.group, np.full(len(active), 1e300)
    top = -(yield from ask([Least(-key)], active))[0] if active.any() else above
    for k in range(_MOST_ROWS):
        if not (active := active & (top > least) & (top < above)).any():
            break
        below = np.where(active, top * (1 - _TIE), 0)
        later = key < pick(group, below)
        chosen = where(later, 0, indicator(key < pick(group, above)))
        totals = [Total(chosen * value) for value in (ONE, logit, leverage)]
        wanted = [Cross(chosen, problem.layout), *totals, Least(where(later, -key, 0))]
        sums, weight, logits, leverages, following = yield from ask(wanted, active)
        found = active & (weight > 0)
        rows.columns[found, k] = problem.gather_vector([sums])[found] / weight[found, None]
        rows.logit[found, k], rows.leverage[found, k] = logits[found] / weight[found], leverages[found]
        top, above = -following, below
    return rows
