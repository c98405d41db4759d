"""Searches along the likelihood from a fit: profile limits, and maxima with parameters held at zero."""

from dataclasses import replace

import numpy as np

from logit_sql.aggregate.rows import Steps
from logit_sql.aggregate.stacked import StackedRows
from logit_sql.expr.nodes import Array
from logit_sql.solve.lanes import Held, Lanes, LaneSolver, squared_length
from logit_sql.solve.linalg import any_of, times
from logit_sql.solve.newton import NewtonResult, among
from logit_sql.solve.objective import PenalisedPoint
from logit_sql.solve.peaks import MOST_ROUNDS, in_doubt, other_peaks
from logit_sql.solve.penalties import Firth, TangentPenalty, penalty_share
from logit_sql.solve.problem import Point
from logit_sql.solve.separation import singularity
from logit_sql.solve.solution import Solution

_MOST_BISECTIONS = 100
_STRAIGHT = 0.005  # the penalty's share of the curvature, below which its tangent leads to within a step of the end
_NEAR = 0.05  # the square of a step in standard errors, after which the next is short enough to be the last


def lanes_of(solution: Solution, parameters: Array, groups: Array, stacked: StackedRows | None = None) -> Lanes:
    """Each lane has a group's number, and a row of the parameters that it reads."""
    basis, chosen = solution.basis, np.unique(parameters)
    reads = (basis.selecting(chosen) * basis.problem.free[:, None])[groups[:, None], chosen.searchsorted(parameters)]
    singular = singularity(solution.separating_directions, len(solution.theta))
    objective = solution.objective
    if isinstance(objective, Firth):
        objective = objective.near(solution.newton.point, np.asarray(solution.several_peaks))
    return Lanes(objective, basis, singular, stacked, groups, reads)


def _from_fit(solution: Solution, search: LaneSolver, lanes: Lanes) -> Steps[NewtonResult]:
    """The first step needs no pass. Where a penalty hardly bends, its tangent serves for all but the last."""
    at_fit, groups = solution.newton.point, lanes.groups
    theta, every = solution.theta[groups], np.ones(len(groups), bool)
    search.start_from(theta)
    point = Point(at_fit.value[groups], at_fit.gradient[groups], at_fit.hessian[groups])
    theta = theta + search.propose(theta, point, every)
    if isinstance(at_fit, PenalisedPoint) and penalty_share(at_fit) <= _STRAIGHT and not at_fit.may_bend.any():
        tangent = TangentPenalty(solution.problem, solution.theta, at_fit, own_hessian=isinstance(search, Held))
        theta = yield from _approached(search, replace(lanes, objective=tangent), theta, solution.theta[groups], point)
    return (yield from search.run(theta, every))


def _approached(search: LaneSolver, lanes: Lanes, theta: Array, origin: Array, start: Point) -> Steps[Array]:
    """The search's steps on a cheaper objective, for as long as they are long and shrinking."""
    theta, active, last = theta.copy(), np.ones(len(theta), bool), squared_length(theta - origin, start)
    while active.any():
        point = yield from lanes.evaluate(theta, active)
        step, active = np.zeros_like(theta), active & point.usable
        if active.any():
            step[active] = search.propose(theta, point, active)
        squared = squared_length(step, start)
        active &= squared < last / 4
        theta[active] += step[active]
        active, last = active & (squared > _NEAR), squared
    return theta


class _Limit(LaneSolver):
    """Venzon and Moolgavkar's method: each step goes to the limit of the local quadratic."""

    def __init__(self, lanes: Lanes, target: Array) -> None:
        super().__init__(lanes, 1e-7)
        self.target = target

    def propose(self, theta: Array, point: Point, groups: Array) -> Array:
        at = among(groups)
        newton, along = self.directions(point, at)
        variance = (self.reads[at] @ along)[:, 0, 0]
        room = 2 * (point.value[at] - self.target[at]) + (point.gradient[at] * newton).sum(axis=1)
        reach = np.sqrt(np.maximum(room, 0) / np.where(variance > 0, variance, np.inf))
        # With no room, the quadratic peaks below the target: head for its peak, warily.
        return np.where(room[:, None] > 0, newton + reach[:, None] * along[..., 0], 0.5 * newton)

    def floor(self, point: Point) -> Array:
        return np.minimum(point.value, self.target) - 1


def profile_limits(
    solution: Solution, parameters: Array, groups: Array, drop: float, stacked: StackedRows | None = None
) -> Steps[tuple[Array, Array]]:
    """(2, pairs): for each pair of a parameter and a group, the ends between which the profile is within `drop`.

    And for each pair, whether several peaks were seen.
    """
    sides = np.repeat([-1, 1], len(groups))
    parameters, groups = np.tile(parameters, 2), np.tile(groups, 2)
    lanes = lanes_of(solution, parameters[:, None], groups, stacked)
    lanes.reads[:] *= sides[:, None, None]  # so that every lane seeks an upper limit
    target, stride = solution.newton.value[groups] - drop, 1 / solution.basis.scale[groups, parameters]
    unit = np.eye(solution.theta.shape[1])[parameters] * sides[:, None]
    at, inside, theta = np.arange(len(groups)), solution.theta[groups], solution.theta[groups]
    several = np.zeros(len(groups), bool)
    newton = yield from _from_fit(solution, _Limit(lanes, target), lanes)
    for rounds_left in reversed(range(MOST_ROUNDS + 1)):
        outward = times(lanes.reads[at], newton.theta - inside)[:, 0] > 0
        height = newton.point.value + (newton.point.gradient * newton.step).sum(axis=1)
        lost = ~(newton.converged & outward & (np.abs(height - target[at]) < 1e-3))
        theta[at] = newton.theta
        if len(own := at[lost]):
            theta[own] = yield from _bisected(lanes[own], inside[lost], target[own], unit[own], stride[own])
        at = at[in_doubt(newton.point) | (lost & bool(solution.penalty))]
        if not (len(at) and rounds_left):
            break
        higher, inside, seen = yield from other_peaks(lanes[at], theta[at], target[at])
        several[at] |= seen
        if not len(at := at[higher]):
            break
        newton = yield from _Limit(lanes[at], target[at]).run(inside, at >= 0)
    return (sides * times(lanes.reads, theta)[:, 0]).reshape(2, -1), any_of(several.reshape(2, -1).T)


def _bisected(lanes: Lanes, theta: Array, target: Array, unit: Array, stride: Array) -> Steps[Array]:
    """Slow but sure, for profiles that are far from a parabola: walk out past the limit, then close in."""
    inside, outside = times(lanes.reads, theta)[:, 0], np.full(len(theta), np.nan)
    for _ in range(_MOST_BISECTIONS):
        active = ~(outside - inside <= 1e-9 * stride)
        if not active.any():
            break
        trial = np.where(np.isnan(outside), inside + stride, (inside + outside) / 2)
        newton = yield from Held(lanes, trial[:, None], 1e-6).run(theta + unit * (trial - inside)[:, None], active)
        within = active & (newton.value >= target)
        theta[within], inside[within] = newton.theta[within], trial[within]
        outside[active & ~within] = trial[active & ~within]
        stride = stride * np.where(np.isnan(outside), 1.3, 1)
    return np.where(np.isnan(outside)[:, None], np.nan, theta)


def penalised_maxima_without(
    solution: Solution, parameters: Array, groups: Array, stacked: StackedRows | None = None
) -> Steps[tuple[Array, Array]]:
    """The best objective with each row of parameters at zero in its group, under the full model's penalty.

    And whether several peaks were seen there.
    """
    lanes, zeros = lanes_of(solution, parameters, groups, stacked), np.zeros(parameters.shape)
    at, values = np.arange(len(groups)), np.full(len(groups), np.nan)
    several = np.zeros(len(groups), bool)
    newton = yield from _from_fit(solution, Held(lanes, zeros, 1e-5), lanes)
    for rounds_left in reversed(range(MOST_ROUNDS + 1)):
        values[at] = np.fmax(values[at], np.where(newton.converged, newton.value, np.nan))
        doubtful = newton.converged & in_doubt(newton.point)
        if not (len(at := at[doubtful]) and rounds_left):
            break
        higher, theta, seen = yield from other_peaks(lanes[at], newton.theta[doubtful], values[at])
        several[at] |= seen
        if not len(at := at[higher]):
            break
        newton = yield from Held(lanes[at], zeros[at], 1e-5).run(theta, at >= 0)
    return values, several
