"""Proving that data are separated, and finding the parameters that this leaves without a value.

Data are separated when some direction lowers no row's likelihood and raises some row's. Newton's steps
turn towards such a direction, so a healthy fit, whose steps shrink, never comes here. A candidate counts
only after a pass has checked it against every row: there are no false alarms from large coefficients.
"""

from collections.abc import Sequence

import numpy as np

from logit_sql.aggregate.aggregates import Least
from logit_sql.aggregate.rows import Steps, ask
from logit_sql.expr.nodes import ZERO, Array, Expr, fold, where
from logit_sql.solve.basis import Basis
from logit_sql.solve.linalg import ROUNDING, SINGULAR, Cholesky, any_of, times
from logit_sql.solve.problem import Problem

MOVED = 0.02  # the change in a logit above which a step is taken to be driving the row away
_NOISE = 1e-7  # the share of a null vector's largest entry below which another is rounding
NO_GAIN = 1e300  # the least gain, where no row has one
_CLEAR = 1e3  # how many times a gain must exceed rounding
_NO_LOSS = 1e-12  # what rounding in its own sum may take from a row's logit, along a direction of size 1
_NEAR_MISS = 1e-6  # and what rounding in the Hessian may take


def singularity(directions: Sequence[Array], n_groups: int) -> Array:
    """The pivot below which each group's Hessian counts as singular."""
    return np.where(directions[0].any(axis=1), SINGULAR, 1e-13) if directions else np.full(n_groups, 1e-13)


def with_direction(directions: Sequence[Array], direction: Array) -> list[Array]:
    """The directions found so far, with each group's new one after its earlier ones."""
    joined, unplaced = [], direction.any(axis=1, keepdims=True)
    for earlier in directions:
        room = unplaced & ~earlier.any(axis=1, keepdims=True)
        joined.append(np.where(room, direction, earlier))
        unplaced = unplaced & ~room
    return [*joined, direction * unplaced] if unplaced.any() else joined


def unit_direction(basis: Basis, hessian: Array, candidate: Array, groups: Array) -> Array:
    """The part of the candidate that leaves the rows behind `hessian` exactly where they are, at a size of 1."""
    at, free = np.flatnonzero(groups), basis.problem.free
    cholesky = Cholesky(hessian[at], free[at], SINGULAR)
    direction = np.zeros_like(candidate)
    direction[at] = candidate[at] - cholesky.solve(times(hessian[at], candidate[at]))
    direction[at] *= (cholesky.kept != free[at]).any(axis=1)[:, None]
    size = (np.abs(direction) * basis.scale).sum(axis=1)
    return direction / np.where(size > 0, size, 1)[:, None]


def certify(basis: Basis, directions: Sequence[Array], candidate: Array, groups: Array) -> Steps[Array]:
    """A separating direction near the candidate, or zeros, for each group.

    It is scaled so that each row which it moves gains at least 1.
    """
    problem, family = basis.problem, basis.problem.family
    candidate = candidate * groups[:, None]
    harmless = family.start(np.zeros(len(groups))) * problem.free
    predictors = [problem.predictors(d) for d in (*directions, candidate * (0.5 / MOVED))]
    logits = family.logits(problem.predictors(harmless), predictors, ZERO)
    remaining = yield from problem.evaluate(logits, groups)
    direction = unit_direction(basis, remaining.hessian, candidate, groups)
    tried = any_of(direction)
    if not tried.any():
        return direction

    # Rounding in a replaced column is that of its parts. The direction shrinks until this too is no loss.
    rounding = ROUNDING * (np.abs(direction) * basis.scale * basis.cancellation).sum(axis=1, keepdims=True)
    direction *= _NO_LOSS / np.clip(rounding, _NO_LOSS, _NEAR_MISS)
    worst, least_gain = yield from _gains(problem, direction, predictors[:-1], tried)
    if (near := tried & (worst <= -_NO_LOSS) & (worst > -_NEAR_MISS)).any():
        # The Hessian's rounding grows with the rows and with collinearity. Iterative refinement removes it.
        residual = yield from problem.hessian_times(logits, direction, near)
        direction[near] -= Cholesky(remaining.hessian[near], problem.free[near], SINGULAR).solve(residual[near])
        worst, least_gain = np.where(
            near, (yield from _gains(problem, direction, predictors[:-1], near)), (worst, least_gain)
        )
    proven = tried & (worst > -_NO_LOSS) & (least_gain < NO_GAIN)
    return direction * np.divide(1, least_gain, out=np.zeros(len(groups)), where=proven)[:, None]


def _gains(problem: Problem, direction: Array, earlier: list[list[Expr]], groups: Array) -> Steps[tuple[Array, Array]]:
    """The least that a row gains along the direction, and the least among those that gain. One pass."""
    family = problem.family
    gains = family.separation_gains(family.logits(problem.predictors(direction), [], ZERO))
    gained = family.separation_gains(family.logits([ZERO] * len(problem.placements), earlier, ZERO))
    gains = [where((before < 1) & (problem.share > 0), gain, 0) for gain, before in zip(gains, gained)]
    above = [Least(fold("least", [where(g > low, g, NO_GAIN) for g in gains])) for low in (_NO_LOSS, _NO_LOSS * _CLEAR)]
    worst, faintest, clear = yield from ask([Least(fold("least", gains)), *above], groups)
    # The worst loss shows how large rounding is. A gain of that order is rounding too, and must not set the scale.
    return worst, np.where(faintest > -_CLEAR * np.minimum(worst, 0), faintest, clear)


def undetermined(basis: Basis, cholesky: Cholesky, groups: Array) -> Array:
    """The model's parameters that can move without changing any row that is left."""
    lost = basis.problem.free & ~cholesky.kept & groups[:, None]
    columns = np.flatnonzero(lost.any(axis=0))
    null_space = cholesky.residuals(columns) * lost[:, None, columns]
    effect = np.abs(null_space) * basis.scale[..., None]
    largest = effect.max(axis=1, keepdims=True)
    null_space *= effect > _NOISE * largest
    if basis.lift is not None:
        moves = np.abs(basis.lift @ null_space)
        # A small pivot, such as a calendar year's, magnifies the rounding in the entries that were solved for.
        # So does a replaced column whose parts cancel.
        magnified = 10 / np.where(cholesky.kept, cholesky.pivots, 1).min(axis=1) + basis.cancellation.max(axis=1)
        noise = np.minimum(ROUNDING * magnified, _NOISE)
        solved = (null_space != 0) & cholesky.kept[..., None]
        error = np.divide(noise[:, None, None] * largest, basis.scale[..., None], np.zeros(solved.shape), where=solved)
        doubt = np.abs(basis.lift) @ (1e-9 * np.abs(null_space) + error)
        return (moves > doubt).any(axis=2) & basis.problem.free
    return null_space.any(axis=2)
