"""Damped Newton. Groups move through the same passes, each at its own pace."""

import logging
from dataclasses import dataclass
from itertools import count

import numpy as np

from logit_sql.aggregate.rows import Steps, together
from logit_sql.expr.nodes import Array
from logit_sql.solve.basis import Basis, with_ranges
from logit_sql.solve.linalg import Cholesky
from logit_sql.solve.objective import Objective
from logit_sql.solve.problem import Point
from logit_sql.solve.step_length import rounding, shortening

trace = logging.getLogger("logit_sql.solve")

# A far row can magnify rounding noise past the tolerance. Steps that are this short and gain nothing
# would have shrunk to zero after so many in a row, were they anything else.
_NOISE_REACH, _NOISE_GAIN, _NOISE_STEPS = 0.01, 1e-14, 5


def among(mask: Array) -> Array | slice:
    """An index for the groups in a mask, which copies nothing when it holds them all."""
    return slice(None) if mask.all() else np.flatnonzero(mask)


@dataclass
class NewtonResult:
    theta: Array  # with the last, negligible step taken
    point: Point  # from before that step
    step: Array
    converged: Array
    iterations: Array

    @property
    def value(self) -> Array:
        return self.point.value + 0.5 * (self.point.gradient * self.step).sum(axis=1)

    def update(self, other: "NewtonResult", groups: Array) -> None:
        """Take another search's results in some groups."""
        self.point.update(other.point, groups)
        self.theta[groups], self.step[groups] = other.theta[groups], other.step[groups]
        self.converged[groups], self.iterations[groups] = other.converged[groups], other.iterations[groups]


@dataclass(frozen=True)
class Stopping:
    tolerance: float | None = None  # the most that the last step may change any row's linear predictor
    max_steps: int = 400  # shortened ones count too


class NewtonSolver:
    """The loop. Each decision is a method, for other kinds of search to refine.

    It stops when the next step can change no row's linear predictor by more than the tolerance. A row's
    curvature then changes by about that share at most, so the last Hessian holds after the step too.
    """

    patience = 150  # how many steps in a row may be rejected

    def __init__(self, objective: Objective, basis: Basis, tolerance: float) -> None:
        self.objective, self.basis, self.tolerance = objective, basis, tolerance
        self.problem, self.free = basis.problem, basis.problem.free
        self._weight = basis.problem.family.counts.sum(axis=1)

    def evaluate(self, theta: Array, active: Array) -> Steps[Point]:
        return self.objective.evaluate(theta, active)

    def begin(self, theta: Array, active: Array) -> Steps[Point]:
        """The first pass also finds the columns' ranges, on which the rule for stopping rests."""
        self.basis, point = yield from together([with_ranges(self.basis), self.evaluate(theta, active)])
        return point

    def propose(self, theta: Array, point: Point, groups: Array) -> Array:
        """The full step of each of `groups`."""
        at = among(groups)
        return Cholesky(point.hessian[at], self.free[at]).solve(point.gradient[at])

    def first_length(self, theta: Array, step: Array) -> Array | float:
        """The share of each full step that is tried first."""
        return 1

    def floor(self, point: Point) -> Array:
        """The least value that a step may lead to. It allows for rounding in long sums."""
        return point.value - rounding(point.value, self._weight)

    def reach(self, step: Array, theta: Array) -> Array:
        return self.basis.reach(step, theta)

    def settled(self, point: Point, step: Array, reach: Array) -> Array:
        return reach <= self.tolerance

    def rescue(self, step: Array, point: Point, groups: Array) -> Steps[Array | None]:
        """A chance to change the objective of groups that are not converging; returns those changed."""
        return None
        yield

    def refined(self, theta: Array, step: Array, groups: Array) -> Steps[Array]:
        """A chance to improve the new steps of `groups` by passes that cost less than trying them."""
        return step
        yield

    def _log(self, n_tried: int, point: Point, reach: Array, moved: Array, active: Array) -> None:
        state = "moving" if moved.any() else "step shortened"
        trace.debug(
            "%s, step %d: objective %.12g, next step reaches %.2e, %s",
            type(self).__name__.strip("_"),
            n_tried,
            np.nansum(point.value),
            np.nanmax(reach, initial=0),
            f"{active.sum()} of {len(active)} {state}" if active.any() else "done",
        )

    def run(self, theta: Array, active: Array, max_steps: int = Stopping.max_steps) -> Steps[NewtonResult]:
        theta, step = theta.copy(), np.zeros_like(theta)
        converged, iterations = np.zeros_like(active), np.zeros(len(active), int)
        length = np.ones(len(active))
        rejections, idle_steps = np.zeros((2, len(active)), int)
        point = yield from self.begin(theta, active)
        moved = active = active & point.usable
        for n_tried in count():
            if moved.any():
                step[moved] = self.propose(theta, point, moved)
                iterations += moved
                reach = self.reach(step, theta)
                idle = (reach < _NOISE_REACH) & (np.abs((point.gradient * step).sum(axis=1)) < _NOISE_GAIN)
                idle_steps = (idle_steps + moved) * idle
                converged = converged | (moved & (self.settled(point, step, reach) | (idle_steps >= _NOISE_STEPS)))
                length = np.where(moved, self.first_length(theta, step), length)
            active = active & ~converged & (rejections <= self.patience)
            if trace.isEnabledFor(logging.DEBUG):
                self._log(n_tried, point, self.reach(step * length[:, None], theta), moved, active)
            if not active.any() or n_tried == max_steps:
                break
            restarted = yield from self.rescue(step, point, active & moved)
            if restarted is not None:
                step[restarted], point.value[restarted], idle_steps[restarted] = 0, -np.inf, 0
            step = yield from self.refined(theta, step, active & moved)
            trial = theta + step * (length * active)[:, None]
            reached = yield from self.evaluate(trial, active)
            moved = active & reached.usable & (reached.value >= self.floor(point))
            rejections = np.where(moved, 0, rejections + 1)
            if (active & ~moved).any():
                length = np.where(moved, length, length * shortening(point, reached, step * length[:, None]))
            theta[moved] = trial[moved]
            point.update(reached, moved)
        step = np.where(converged[:, None], step, 0)
        return NewtonResult(theta + step, point, step, converged, iterations)
