"""Newton's method on the plain likelihood, taken to the limit where the rows prove to be separated."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from logit_sql.expr.nodes import Array, Expr
from logit_sql.solve.basis import Basis
from logit_sql.solve.estimate import Estimate
from logit_sql.solve.linalg import Factored, any_of, diagonal
from logit_sql.solve.newton import Climb, among
from logit_sql.solve.problem import Point
from logit_sql.solve.separation import SINGULAR, certify, singularity, undetermined, with_direction
from logit_sql.sums.aggregates import Aggregate
from logit_sql.sums.rows import Steps

# Sums that the caller wants at the estimates, given the basis and the logits of a pass that may be the last.
Watcher = Callable[[Basis, Sequence[Expr]], list[Aggregate]]
_NEARLY_THERE = 0.03  # the size of a step after which the next pass may be the last


class Likelihood(Climb):
    def __init__(
        self, basis: Basis, tolerance: float, drifts: Sequence[Array] = (), watch: Watcher | None = None
    ) -> None:
        super().__init__(basis, tolerance)
        self.drifts, self._watch = list(drifts), watch
        self._last_theta: Array | None = None
        self._steps = 0
        self._last_step = np.zeros(self.free.shape)
        self._next_attempt = np.full(len(self.free), 4)

    def evaluate(self, theta: Array, active: Array) -> Steps[Point]:
        logits, watched = self.problem.logits(theta, self.drifts), []
        if self._watch and self._last_theta is not None:
            nearly_there = self.basis.size(theta - self._last_theta).max() < _NEARLY_THERE
            watched = self._watch(self.basis, logits) if nearly_there else []
        self._last_theta = theta.copy()
        return self.problem.evaluate(logits, active, watched)

    def solve(self, hessian: Array, gradient: Array, groups: Array) -> Array:
        at = among(groups)
        return Factored(hessian[at], self.free[at], singularity(self.drifts, len(groups))[at]).solve(gradient[at])

    def propose(self, theta: Array, point: Point, groups: Array) -> Array:
        return self.solve(point.hessian, point.gradient, groups)

    def rescue(self, step: Array, point: Point, groups: Array) -> Steps[Array | None]:
        """Steps that keep their size, or that gain nothing for it, may be heading for infinity."""
        self._steps += 1
        last_step, self._last_step = self._last_step, step.copy()
        due = groups & (self._next_attempt <= self._steps)
        if not due.any():
            return None
        size, gain = self.basis.size(step), (step * point.gradient).sum(axis=1)
        marching = (size > 0.3) & (self.basis.size(step - last_step) < 0.15 * size)
        suspects = due & (marching | ((size > 0.05) & (gain < 0.05)))
        if not suspects.any():
            return None
        self._next_attempt[suspects] = self._steps + 3
        direction = yield from certify(self.basis, self.drifts, step, suspects)
        self.drifts = with_direction(self.drifts, direction)
        return any_of(direction) if direction.any() else None

    def maximise(self, theta: Array, active: Array, most_evaluations: int | None = None) -> Steps[Estimate]:
        summit = yield from self.run(theta, active, most_evaluations)
        none = np.zeros(self.free.shape, bool)
        found = Estimate(self.basis, summit, summit.point.hessian, summit.value, summit.converged, none, self.drifts)
        return _diagnosed(found)


def _diagnosed(estimate: Estimate) -> Estimate:
    """Name the parameters that the rows left at the limit do not determine."""
    factored, basis = estimate.factored, estimate.basis
    lost = basis.problem.free & ~factored.kept & estimate.converged[:, None]
    if not lost.any():
        return estimate
    # Without a proof of separation, a singular Hessian is explained only by rows that are all certain.
    flat = (diagonal(estimate.information) < 1e-200) & (np.abs(estimate.summit.point.gradient) < 1e-200)
    proven = singularity(estimate.drifts, len(lost)) == SINGULAR
    explained = proven | (flat | ~lost).all(axis=1)
    separated = undetermined(basis, factored, explained)
    return replace(estimate, separated=separated, converged=estimate.converged & explained)
