"""One group's penalised quadratic, minimised by Newton steps within an orthant.

With the signs fixed the penalty is smooth, so a step is one solve in the coefficients that are not zero or that should
leave it. Those that would change sign are put at zero, and the rest solved again (Keskar, Nocedal, Oztoprak and
Waechter, 2016). Under a lasso the matrix is often singular, as with nested factors, so a step that fails is damped
as in Levenberg and Marquardt's method. Ridge has no signs to fix, and takes one solve.
"""

from typing import NamedTuple

import numpy as np

from logit_sql.expr.nodes import Array
from logit_sql.solve.block_arrow import ArrowSystem, BlockArrow, Products

# Damping is a share of the diagonal. It shortens a step and so cannot move the optimum, where the step is zero.
_LEAST_DAMPING = 1e-10
_FIRST_DAMPING = 1e-4
_MOST_DAMPING = 1e4
_MOST_STEPS = 100
_MOST_CORRECTIONS = 10


class _Step(NamedTuple):
    change: Array
    product: Array  # the smooth part's Hessian times the change
    gain: float
    whole: bool  # no coefficient was stopped at zero


class ActiveSetSolver:
    def __init__(self, matrix: BlockArrow) -> None:
        self._matrix = matrix
        self._system: ArrowSystem | None = None
        # Where products are passes, a fresh gradient is worth more than the last digits of a step.
        self._tolerance = 1e-4 if matrix.is_whole else 1e-2

    def minimiser(self, theta: Array, gradient: Array, l1: Array, l2: Array, free: Array) -> Products[Array]:
        sizes = self._matrix.diagonal + l2
        without_rows = free & ~(sizes > 0)
        b = np.where(without_rows & (l1 > 0), 0, theta * free)
        downhill = gradient - l2 * b
        if (stray := theta * ~free).any():
            downhill += yield from self._matrix.times(stray)
        free = free & ~without_rows
        if not l1.any():
            return b + (yield from self._solve(downhill, l2 + _LEAST_DAMPING * sizes, free))

        damping, total_gain = _LEAST_DAMPING, 0.0
        for _ in range(_MOST_STEPS):
            signs = np.sign(np.where(b != 0, b, downhill)) * (l1 > 0)
            working = free & ((b != 0) | (np.abs(downhill) > l1) | (l1 == 0))
            slope = (downhill - l1 * signs) * working
            step = yield from self._step(b, slope, signs, working, l2, damping * sizes)
            if not step.gain > 0:
                if step.whole or damping >= _MOST_DAMPING:  # only rounding is left
                    break
                damping = max(10 * damping, _FIRST_DAMPING)
                continue
            b, downhill, total_gain = b + step.change, downhill - step.product, total_gain + step.gain
            if damping == _LEAST_DAMPING:
                entering = free & ~working & (np.abs(downhill) > l1)
                if (step.whole and not entering.any()) or step.gain <= self._tolerance**2 * total_gain:
                    break
            damping = damping / 10 if damping > _FIRST_DAMPING / 50 else _LEAST_DAMPING
        return b

    def _step(self, b: Array, slope: Array, signs: Array, working: Array, l2: Array, damping: Array) -> Products[_Step]:
        """A change that leaves each coefficient its sign in `signs`, or zero."""
        change = yield from self._solve(slope, l2 + damping, working)
        promised, stopped = slope @ change / 2, np.zeros(len(b), bool)
        for corrections in range(_MOST_CORRECTIONS + 1):
            crossing = (b + change) * signs < 0
            stopped |= crossing
            change[crossing] = -b[crossing]
            product = (yield from self._matrix.times(change)) + l2 * change
            gain = change @ (slope - product / 2)
            if not crossing.any() or gain >= promised / 2 or corrections == _MOST_CORRECTIONS:
                break
            # Not from where it ended, which may be so far along a flat direction that no digits are left.
            change *= stopped
            residual = slope - (yield from self._matrix.times(change)) if change.any() else slope
            change += yield from self._solve(residual, l2 + damping, working & ~stopped)
        return _Step(change, product, gain, whole=not stopped.any())

    def _solve(self, vector: Array, added: Array, free: Array) -> Products[Array]:
        """The last factorisation is kept, since one Hessian serves several steps."""
        system = self._system
        if system is None or not (np.array_equal(system.free, free) and np.array_equal(system.added, added)):
            system = self._system = None  # its memory is wanted for the next
            system = self._system = ArrowSystem(self._matrix, added, free)
        return (yield from system.solve(vector, self._tolerance))
