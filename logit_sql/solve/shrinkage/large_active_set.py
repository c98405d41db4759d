"""One group's penalised quadratic, minimised by Newton steps within an orthant.

With the signs fixed the penalty is smooth, so a step is one solve in the coefficients that are not zero or that should
leave it. Those that would change sign stop at zero. Under a lasso the matrix is often all but singular, as when every
level of a factor is non-zero, and then the step is far too long. The best point along it is taken instead, and later
steps are damped by each coefficient's slope over its distance from zero, as in Coleman and Li's affine scaling.
Ridge has no signs to fix, and takes one solve.
"""

from typing import NamedTuple

import numpy as np

from logit_sql.expr.nodes import Array
from logit_sql.solve.block_arrow import ArrowSystem, BlockArrow, Products

# Damping shortens a step and so cannot move the optimum, where the step is zero.
_LEAST_DAMPING = 1e-11  # of the diagonal, which outweighs rounding in a Schur complement
_FIRST_CAUTION, _MOST_CAUTION = 0.3, 1e4  # multiples of the affine scaling
_MOST_STEPS = 200
_CLEAR_GAIN = 1e-3  # in log-likelihood; a step that gains more is not the fit's last, so it need not be exact
_ROUGH = 0.1  # the tolerance of a damped solve, which only has to find the signs


class _Orthant(NamedTuple):
    b: Array
    signs: Array  # zero where there is no kink
    slope: Array  # minus the gradient of the whole objective, in the working coefficients
    l1: Array
    l2: Array


class _Step(NamedTuple):
    change: Array
    product: Array  # the smooth part's Hessian times the change
    gain: float
    whole: bool = False  # no coefficient stopped at zero
    shortened: bool = False


class ActiveSetSolver:
    def __init__(self, matrix: BlockArrow) -> None:
        self._matrix = matrix
        self._system: ArrowSystem | None = None
        # Where products are passes, a fresh gradient is worth more than the last digits of a step.
        self._tolerance, self._negligible = (1e-4, 1e-3) if matrix.is_whole else (1e-2, 1e-2)

    def minimiser(self, theta: Array, gradient: Array, l1: Array, l2: Array, free: Array) -> Products[Array]:
        sizes = self._matrix.diagonal + l2
        without_rows = free & ~(sizes > 0)
        b = np.where(without_rows & (l1 > 0), 0, theta * free)
        downhill = gradient - l2 * b
        if (stray := theta * ~free).any():
            downhill += yield from self._matrix.times(stray)
        free = free & ~without_rows
        if not l1.any():
            return b + (yield from self._solve(downhill, l2 + _LEAST_DAMPING * sizes, free, self._tolerance))

        caution, total_gain = 0.0, 0.0
        for _ in range(_MOST_STEPS):
            signs = np.sign(np.where(b != 0, b, downhill)) * (l1 > 0)
            working = free & ((b != 0) | (np.abs(downhill) > l1) | (l1 == 0))
            slope = (downhill - l1 * signs) * working
            damping = sizes * _LEAST_DAMPING
            if caution:
                pull = np.abs(slope * signs)
                damping += caution * sizes * pull / (sizes * np.abs(b) + pull + 1e-300)
            newton = yield from self._solve(slope, l2 + damping, working, _ROUGH if caution else self._tolerance)
            step = yield from self._step(_Orthant(b, signs, slope, l1, l2), newton, damping)
            if step.gain > 0:
                b, downhill, total_gain = b + step.change, downhill - step.product, total_gain + step.gain
            elif step.whole or caution >= _MOST_CAUTION:  # only rounding is left
                break
            is_exact = step.whole and not caution
            if is_exact and not (free & ~working & (np.abs(downhill) > l1)).any():
                break
            may_end = is_exact or (total_gain > _CLEAR_GAIN and not step.shortened)
            if may_end and step.gain <= self._negligible * total_gain:
                break
            if step.whole:
                caution = 0.0
            elif step.shortened:
                caution = max(3 * caution, _FIRST_CAUTION)
        return b

    def _step(self, orthant: _Orthant, newton: Array, damping: Array) -> Products[_Step]:
        """The better of the Newton step stopped at zeros, and the best point along it."""
        b, signs, slope, _, l2 = orthant
        crossing = (b + newton) * signs < 0
        change = np.where(crossing, -b, newton)
        product = (yield from self._matrix.times(change)) + l2 * change
        gain = change @ (slope - product / 2)
        if not crossing.any():
            return _Step(change, product, gain, whole=True)
        along, gain_along = _best_along(orthant, newton, newton @ (slope - damping * newton))
        if gain > max(gain_along / 2, 0):  # it finds many zeros at once, which is worth some gain
            return _Step(change, product, gain)
        product = (yield from self._matrix.times(along)) + l2 * along if along.any() else along
        return _Step(along, product, gain_along, shortened=True)

    def _solve(self, vector: Array, added: Array, free: Array, tolerance: float) -> Products[Array]:
        """The last factorisation is kept, since one Hessian serves several steps."""
        system = self._system
        if system is None or not (np.array_equal(system.free, free) and np.array_equal(system.added, added)):
            system = self._system = None  # its memory is wanted for the next
            system = self._system = ArrowSystem(self._matrix, added, free)
        return (yield from system.solve(vector, tolerance))


def _best_along(orthant: _Orthant, direction: Array, curvature: float) -> tuple[Array, float]:
    """The best change along a line, and its gain. The derivative rises evenly, and jumps at each change of sign."""
    b, signs, slope, l1, _ = orthant
    falling = np.flatnonzero(direction * signs < 0)
    kinks = np.abs(b[falling] / direction[falling])
    order = np.argsort(kinks)
    falling, kinks = falling[order], kinks[order]
    jumps, rate = 2 * l1[falling] * np.abs(direction[falling]), slope @ direction
    curvature = max(curvature, 1e-15 * rate, 1e-300)
    roots = (rate - np.r_[0, np.cumsum(jumps)]) / curvature
    length = max(np.minimum(np.r_[kinks, np.inf], roots).max(), 0)
    change, stopped = length * direction, falling[kinks == length]
    change[stopped] = -b[stopped]
    return change, length * (rate - length * curvature / 2) - jumps @ np.maximum(length - kinks, 0)
