"""Damped Newton. Groups move through the same passes, each at its own pace."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from logit_sql.expr.nodes import Array
from logit_sql.solve.basis import Basis
from logit_sql.solve.linalg import Factored
from logit_sql.solve.problem import Point
from logit_sql.sums.rows import Steps

MOST_EVALUATIONS = 200


def among(mask: Array) -> Array | slice:
    """An index for the groups in a mask, which copies nothing when it holds them all."""
    return slice(None) if mask.all() else np.flatnonzero(mask)


@dataclass
class Summit:
    theta: Array  # with the last, negligible step taken
    point: Point  # from before that step
    step: Array
    converged: Array
    iterations: Array

    @property
    def value(self) -> Array:
        return self.point.value + 0.5 * (self.point.gradient * self.step).sum(axis=1)


class Climb(ABC):
    """The loop, with its decisions as methods for each kind of search to refine."""

    def __init__(self, basis: Basis, tolerance: float = 1e-9) -> None:
        self.basis, self.problem, self.tolerance = basis, basis.problem, tolerance
        self.free, self.scale = basis.problem.free, basis.scale
        self._noise = 1e-11 + 1e-15 * basis.problem.family.counts.sum(axis=1)

    @abstractmethod
    def evaluate(self, theta: Array, active: Array) -> Steps[Point]: ...

    def propose(self, theta: Array, point: Point, groups: Array) -> Array:
        """The full step of each of `groups`."""
        at = among(groups)
        return Factored(point.hessian[at], self.free[at]).solve(point.gradient[at])

    def floor(self, point: Point) -> Array:
        """The least value that a step may lead to. It allows for rounding in long sums."""
        return point.value - 1e-11 * np.abs(point.value) - self._noise

    def settled(self, point: Point, step: Array, size: Array) -> Array:
        return size <= self.tolerance

    def rescue(self, step: Array, point: Point, groups: Array) -> Steps[Array | None]:
        """A chance to change the objective of groups that are not converging; returns those changed."""
        return None
        yield

    def size(self, step: Array) -> Array:
        """Roughly the largest change that a step makes to a row's linear predictor."""
        return np.multiply(np.abs(step), self.scale, order="F").max(axis=1, initial=0)

    def run(self, theta: Array, active: Array, most_evaluations: int | None = None) -> Steps[Summit]:
        theta, step = theta.copy(), np.zeros_like(theta)
        converged, iterations = np.zeros_like(active), np.zeros(len(active), int)
        length, last_size = np.ones(len(active)), np.full(len(active), np.inf)
        point = yield from self.evaluate(theta, active)
        moved = active = active & _usable(point)
        for _ in range(most_evaluations or MOST_EVALUATIONS):
            if moved.any():
                step[moved] = self.propose(theta, point, moved)
                iterations += moved
                size = self.size(np.where(np.abs(step) > 1e-13 * np.abs(theta), step, 0))
                at_noise_floor = (size < 1e-7) & (size >= last_size)
                converged = converged | (moved & (self.settled(point, step, size) | at_noise_floor))
                last_size, length = np.where(moved, size, last_size), np.where(moved, 1, length)
            active = active & ~converged & (length > 1e-30)
            if not active.any():
                break
            restarted = yield from self.rescue(step, point, active & moved)
            if restarted is not None:
                step[restarted], point.value[restarted], last_size[restarted] = 0, -np.inf, np.inf
            trial = theta + step * (length * active)[:, None]
            reached = yield from self.evaluate(trial, active)
            moved = active & _usable(reached) & (reached.value >= self.floor(point))
            if (active & ~moved).any():
                length = np.where(moved, length, length * _shortening(point, reached, step * length[:, None]))
            theta[moved] = trial[moved]
            point.update(reached, moved)
        step *= converged[:, None]
        return Summit(theta + step, point, step, converged, iterations)


def _usable(point: Point) -> Array:
    with np.errstate(all="ignore"):
        return np.isfinite(point.value + point.gradient.sum(axis=1) + point.hessian.sum(axis=(1, 2)))


def _shortening(start: Point, end: Point, step: Array) -> Array:
    """Where a parabola through both ends peaks, kept between a tenth and a half of the step."""
    with np.errstate(all="ignore"):
        slope = (start.gradient * step).sum(axis=1)
        peak = np.where(slope > 0, 0.5 * slope / (slope - (end.value - start.value)), 0.5)
    return np.clip(np.nan_to_num(peak), 0.1, 0.5)
