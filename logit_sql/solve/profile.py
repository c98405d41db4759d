"""Searches along the likelihood from a fit: profile limits, and maxima with parameters held at zero."""

import numpy as np

from logit_sql.aggregate.rows import Steps
from logit_sql.expr.nodes import Array
from logit_sql.solve.linalg import Cholesky, times
from logit_sql.solve.newton import NewtonSolver, among
from logit_sql.solve.problem import Point
from logit_sql.solve.separation import singularity
from logit_sql.solve.solution import Solution

_MOST_BISECTIONS = 100


class _FromFit(NewtonSolver):
    """A search on a fit's own objective, penalised or not, that reads some of the model's parameters."""

    def __init__(self, solution: Solution, parameters: Array, tolerance: float) -> None:
        super().__init__(solution.objective, solution.basis, tolerance)
        self.reads = solution.basis.selecting(parameters) * self.free[:, None]
        self.singular = singularity(solution.separating_directions, len(self.free))

    def directions(self, point: Point, at: Array | slice) -> tuple[Array, Array]:
        """The Newton step, and the cheapest ways to move the parameters that are read."""
        columns = np.concatenate([point.gradient[at, :, None], self.reads[at].swapaxes(1, 2)], axis=2)
        solved = Cholesky(point.hessian[at], self.free[at], self.singular[at]).solve_many(columns)
        return solved[..., 0], solved[..., 1:]


class _Limit(_FromFit):
    """Venzon and Moolgavkar's method: each step goes to the limit of the local quadratic."""

    side: int
    target: Array

    def propose(self, theta: Array, point: Point, groups: Array) -> Array:
        at = among(groups)
        newton, along = self.directions(point, at)
        variance = (self.reads[at] @ along)[:, 0, 0]
        room = 2 * (point.value[at] - self.target[at]) + (point.gradient[at] * newton).sum(axis=1)
        reach = np.sqrt(np.maximum(room, 0) / np.where(variance > 0, variance, np.inf))
        # With no room, the quadratic peaks below the target: head for its peak, warily.
        return np.where(room[:, None] > 0, newton + self.side * reach[:, None] * along[..., 0], 0.5 * newton)

    def floor(self, point: Point) -> Array:
        return np.minimum(point.value, self.target) - 1


def profile_limit(solution: Solution, parameter: int, side: int, drop: float, groups: Array) -> Steps[Array]:
    """The parameter's value, on one side, at which the profile has fallen by `drop`; NaN if not found."""
    search = _Limit(solution, np.array([parameter]), 1e-7)
    search.side, search.target = side, solution.newton.value - drop
    theta = solution.theta.copy()
    theta[groups] += search.propose(theta, solution.newton.point, groups)
    newton = yield from search.run(theta, groups)
    found = newton.converged & (np.abs(newton.point.value - search.target) < 1e-3)
    limit = np.where(found, times(search.reads, newton.theta)[:, 0], np.nan)
    if (lost := groups & ~found).any():
        limit[lost] = (yield from _bisected(solution, parameter, side, search.target, lost))[lost]
    return limit


def _bisected(solution: Solution, parameter: int, side: int, target: Array, groups: Array) -> Steps[Array]:
    """Slow but sure, for profiles that are far from a parabola: walk out past the limit, then close in."""
    search, theta = _Held(solution, np.array([parameter]), 1e-6), solution.theta.copy()
    inside, outside = times(search.reads, theta)[:, 0], np.full(len(groups), np.nan)
    stride = side / np.where(groups, solution.basis.scale[:, parameter], 1)
    for _ in range(_MOST_BISECTIONS):
        active = groups & ~(np.abs(outside - inside) <= 1e-9 * np.abs(stride))
        if not active.any():
            break
        trial = np.where(np.isnan(outside), inside + stride, (inside + outside) / 2)
        search.held_at, start = trial[:, None], theta.copy()
        start[:, parameter] += trial - inside
        newton = yield from search.run(start, active)
        within = active & (newton.value >= target)
        theta[within], inside[within], outside[active & ~within] = (
            newton.theta[within],
            trial[within],
            trial[active & ~within],
        )
        stride *= np.where(np.isnan(outside), 1.3, 1)
    return (inside + outside) / 2


class _Held(_FromFit):
    held_at: Array | None = None  # zero unless given

    def propose(self, theta: Array, point: Point, groups: Array) -> Array:
        at = among(groups)
        newton, along = self.directions(point, at)
        reads = self.reads[at]
        multipliers = Cholesky(reads @ along, reads.any(axis=2)).solve(
            times(reads, theta[at] + newton) - (0 if self.held_at is None else self.held_at[at])
        )
        return newton - times(along, multipliers)


def penalised_maximum_without(solution: Solution, parameters: Array, groups: Array) -> Steps[Array]:
    """The best penalised log-likelihood with some parameters at zero, under the full model's penalty."""
    search = _Held(solution, parameters, 1e-5)
    theta = solution.theta.copy()
    theta[groups] += search.propose(theta, solution.newton.point, groups)
    newton = yield from search.run(theta, groups)
    return np.where(newton.converged, newton.value, np.nan)
