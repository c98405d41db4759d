"""Newton's method on the plain likelihood, taken to the limit where the rows prove to be separated."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from logit_sql.aggregate.aggregates import Aggregate
from logit_sql.aggregate.rows import Steps
from logit_sql.expr.nodes import Array, Expr
from logit_sql.solve.basis import Basis
from logit_sql.solve.linalg import any_of, diagonal, solved
from logit_sql.solve.newton import NewtonSolver, among
from logit_sql.solve.objective import LogLikelihood
from logit_sql.solve.problem import Point
from logit_sql.solve.separation import SINGULAR, certify, singularity, undetermined, with_direction
from logit_sql.solve.solution import Solution

# Sums that the caller wants at the estimates, given the basis and the logits of a pass that may be the last.
Watcher = Callable[[Basis, Sequence[Expr]], list[Aggregate]]
_NEARLY_THERE = 0.03  # the size of a step after which the next pass may be the last
_CHEAP_PASS = 10_000  # observations up to which another pass costs no more than watching one in vain
_FLAT = 1e-4  # the information along a step below which the rows that it moves are all but certain


class LikelihoodSolver(NewtonSolver):
    def __init__(
        self, basis: Basis, tolerance: float, directions: Sequence[Array] = (), watch: Watcher | None = None
    ) -> None:
        super().__init__(LogLikelihood(basis.problem, directions), basis, tolerance)
        self.directions, self._watch = list(directions), watch
        self._last_theta: Array | None = None
        # Newton's method squares its error, so a step far longer than the tolerance's root is seldom the last but one.
        self._nearly_there = 10 * tolerance**0.5 if watch and self._weight.sum() <= _CHEAP_PASS else _NEARLY_THERE
        self._steps = 0
        self._last_step = np.zeros(self.free.shape)
        self._next_attempt = np.full(len(self.free), 4)

    def evaluate(self, theta: Array, active: Array) -> Steps[Point]:
        last_theta, self._last_theta = self._last_theta, theta.copy()
        if not self._watch or last_theta is None or self.basis.size(theta - last_theta).max() > self._nearly_there:
            return self.objective.evaluate(theta, active)
        logits = self.problem.logits(theta, self.directions)
        return self.problem.evaluate(logits, active, self._watch(self.basis, logits))

    def solve(self, hessian: Array, gradient: Array, groups: Array) -> Array:
        at, tolerance = among(groups), singularity(self.directions, len(groups))
        return solved(hessian[at], gradient[at], self.free[at], self.basis.large_factor, tolerance[at])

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
        # Steps can shrink on the way to infinity too, as they do for a cloglog's events.
        flat = np.abs(gain) < _FLAT * size**2
        suspects = due & (marching | flat | ((size > 0.05) & (gain < 0.05)))
        if not suspects.any():
            return None
        self._next_attempt[suspects] = self._steps + 3
        stretch = np.divide(0.5, size, out=np.ones(len(size)), where=flat & (size < 0.5))
        direction = yield from self.take_to_limit(step * stretch[:, None], suspects)
        return any_of(direction) if direction.any() else None

    def take_to_limit(self, candidate: Array, groups: Array) -> Steps[Array]:
        """Move the objective to the limit of any separating direction near the candidate, and return that."""
        direction = yield from certify(self.basis, self.directions, candidate, groups)
        self.directions = with_direction(self.directions, direction)
        self.objective = LogLikelihood(self.problem, self.directions)
        return direction

    def maximise(self, theta: Array, active: Array, max_steps: int) -> Steps[Solution]:
        newton = yield from self.run(theta, active, max_steps)
        none = np.zeros(self.free.shape, bool)
        found = Solution(
            self.basis, newton, newton.point.hessian, newton.value, newton.converged, none, self.directions
        )
        return _diagnosed(found)


def _diagnosed(solution: Solution) -> Solution:
    """Name the parameters that the rows left at the limit do not determine."""
    cholesky, basis = solution.cholesky, solution.basis
    lost = basis.problem.free & ~cholesky.kept & solution.converged[:, None]
    if not lost.any():
        return solution
    # Without a proof of separation, a singular Hessian is explained only by rows that are all certain.
    flat = (diagonal(solution.information) < 1e-200) & (np.abs(solution.newton.point.gradient) < 1e-200)
    proven = singularity(solution.separating_directions, len(lost)) == SINGULAR
    explained = proven | (flat | ~lost).all(axis=1)
    separated = undetermined(basis, cholesky, explained)
    return replace(solution, separated=separated, converged=solution.converged & explained)
