"""A Hessian held in full, and the exact minimum of its penalised quadratic, by an active-set method.

Coordinate descent crawls where columns are nearly dependent, as a factor's levels and the intercept always are.
"""

from dataclasses import dataclass

import numpy as np

from logit_sql.aggregate.rows import Steps
from logit_sql.expr.nodes import Array
from logit_sql.solve.linalg import any_of, diagonal, times
from logit_sql.solve.newton import among
from logit_sql.solve.shrinkage.curvature import Curvature, PenaltyWeights

_DAMPING = 1e-13  # of the diagonal, which outweighs rounding in a singular Hessian and moves no fixed point
_FEWEST_ENTERING = 16
_WORTH_CHOLESKY = 64  # columns from which factoring matrices one at a time beats NumPy's LU of them all


@dataclass(frozen=True)
class DenseCurvature(Curvature):
    hessian: Array  # (groups, predictors * columns, predictors * columns)

    def minimiser(self, theta: Array, gradient: Array, penalty: PenaltyWeights, active: Array) -> Steps[Array]:
        return self.solved(theta, gradient, penalty, active)
        yield

    def solved(self, theta: Array, gradient: Array, penalty: PenaltyWeights, active: Array) -> Array:
        """The minimiser, which takes no pass."""
        at, result = among(active), theta.copy()
        b, slope, l1, l2, free = (a.reshape(len(theta), -1)[at] for a in (theta, gradient, *penalty))
        hessian = self.hessian[at]
        ridge = l2 + _DAMPING * diagonal(hessian) + 1e-300 + 1e-100 * (l2 == 0)
        with np.errstate(all="ignore"):
            found = _active_set(hessian, ridge, b.copy(), slope - l2 * b, l1, free)
        result[at] = found.reshape(-1, *theta.shape[1:])
        return result


def _active_set(hessian: Array, ridge: Array, b: Array, slope: Array, l1: Array, free: Array) -> Array:
    """From b, where `slope` is minus the gradient of the smooth part, whose Hessian is `hessian` plus `ridge`.

    Each round solves for the non-zero coefficients with their signs held. Zeros enter only at the best point for the
    others, so that the search cannot zigzag.
    """
    if not l1.any():
        return b + _newton_step(hessian, ridge, slope, free)
    result, places, kinked = b, np.arange(len(b)), l1 > 0
    entering = _violators(b, slope, l1, free)
    for _ in range(100 + 10 * b.shape[1]):
        sign = np.sign(np.where(b == 0, slope, b))
        step = _newton_step(hessian, ridge, slope - l1 * sign, free & ((b != 0) | ~kinked | entering))
        backwards = entering & (step * sign <= 0)
        moving = ~any_of(backwards)
        entering &= ~backwards & ~moving[:, None]
        if not moving.any():
            continue
        step *= moving[:, None]
        crossing = kinked & ((b + step) * sign < 0)
        if (blocked := any_of(crossing)).any():
            at = among(blocked)
            step[at] = _shortened(hessian[at], ridge[at], b[at], slope[at], l1[at], step[at], crossing[at])
        b, slope = b + step, slope - times(hessian, step) - ridge * step
        arrived = moving & ~blocked
        entering |= _violators(b, slope, l1, free) & arrived[:, None]
        result[places] = b
        going = (~arrived | any_of(entering)) & np.isfinite(b).all(axis=1)
        if not going.any():
            break
        if not going.all():
            hessian, ridge, b, slope, l1, free, kinked, entering, places = (
                a[going] for a in (hessian, ridge, b, slope, l1, free, kinked, entering, places)
            )
    return result


def _violators(b: Array, slope: Array, l1: Array, free: Array) -> Array:
    """The zeros that the slope pulls hardest past their penalty: enough of them to double the non-zeros."""
    pull = np.where(free & (b == 0) & (l1 > 0), np.abs(slope) / l1, 0)
    violating, most = pull > 1 + 1e-10, np.maximum((b != 0).sum(axis=1, keepdims=True), _FEWEST_ENTERING)
    if (violating.sum(axis=1, keepdims=True) > most).any():
        violating &= np.argsort(np.argsort(-pull, axis=1), axis=1) < most
    return violating


def _newton_step(hessian: Array, ridge: Array, slope: Array, used: Array) -> Array:
    """The solution of the equations of the `used` columns, and zero elsewhere."""
    step = np.zeros(slope.shape)
    if used.shape[1] >= _WORTH_CHOLESKY:
        from scipy.linalg.lapack import dposv

        for g in np.flatnonzero(any_of(used)):
            own = np.flatnonzero(used[g])
            for damping in (0, 1e-10, 1e-6):
                matrix = hessian[g].take(own, axis=0).take(own, axis=1)
                matrix.flat[:: len(own) + 1] += ridge[g, own] + damping * matrix.diagonal()
                _, solution, failed = dposv(matrix.T, slope[g, own], lower=True, overwrite_a=True)
                step[g, own] = np.nan if failed else solution
                if not failed:
                    break
        return step
    scale = np.where(used, 1 / np.sqrt(np.abs(diagonal(hessian)) + ridge), 0)
    unit = hessian * scale[:, :, None] * scale[:, None]
    diagonal(unit)[:] = 1
    return scale * np.linalg.solve(unit, (scale * slope)[..., None])[..., 0]


def _shortened(hessian: Array, ridge: Array, b: Array, slope: Array, l1: Array, step: Array, crossing: Array) -> Array:
    """For a step that changes signs, the better of the best point along it and its end with those set to zero."""

    def curving(move: Array) -> Array:
        return (move * (times(hessian, move) + ridge * move)).sum(axis=1)

    def gain(move: Array) -> Array:
        return (slope * move - l1 * (np.abs(b + move) - np.abs(b))).sum(axis=1) - curving(move) / 2

    # Along the step, the derivative rises evenly, and jumps wherever a coefficient passes zero.
    rate, kinks = np.maximum(curving(step), 1e-300)[:, None], np.where(crossing, -b / step, np.inf)
    order = np.argsort(kinks, axis=1)
    jumps = np.take_along_axis(2 * l1 * np.abs(step) * crossing, order, axis=1)
    roots = 1 - np.cumsum(jumps, axis=1) / rate
    length = np.minimum(np.take_along_axis(kinks, order, axis=1), roots + jumps / rate).max(axis=1, keepdims=True)
    length = np.maximum(length, roots[:, -1:])
    along, projected = np.where(kinks == length, -b, length * step), np.where(crossing, -b, step)
    return np.where((gain(projected) > gain(along))[:, None], projected, along)
