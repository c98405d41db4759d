"""Looking for a higher peak of Firth's objective, which need not be concave, by climbing from other starts."""

from typing import NamedTuple

import numpy as np

from logit_sql.aggregate.rows import Steps
from logit_sql.expr.nodes import Array
from logit_sql.solve.lanes import HESSIAN_CELLS, Held, Lanes, squared_length
from logit_sql.solve.linalg import times
from logit_sql.solve.objective import PenalisedPoint
from logit_sql.solve.peak_starts import starts_near
from logit_sql.solve.problem import Point

_MOST_STEPS = 40
_SAME_PEAK, _OTHER_PEAK, _ROUGH_STEP = 0.05, 0.25, 1e-4  # squares of distances in standard errors
_HIGHER = 1e-6
_OVERSHOOT, _PART_WAY = 10, 0.25  # in lengths of the way back to the known peak
MOST_ROUNDS = 4  # of moving to a higher peak and looking again


class Peaks(NamedTuple):
    higher: Array  # the lanes that have a higher point
    theta: Array  # for each of those, a point near the highest peak found
    several: Array  # for every lane, whether it has another peak, higher or lower


class _Climb(Held):
    """It ends near any peak, and early if it is on its way back to the known one."""

    def __init__(self, lanes: Lanes, known: Array, information: Array) -> None:
        super().__init__(lanes, times(lanes.reads, known), 0)
        self._known = self._theta = known
        self._information = information  # at the known peak

    def propose(self, theta: Array, point: Point, groups: Array) -> Array:
        self._theta = theta
        return super().propose(theta, point, groups)

    def first_length(self, theta: Array, step: Array) -> Array:
        """Where rows are certain the objective is straight, and a full step would pass the known peak by miles."""
        back = self._known - theta
        toward = times(self._information, back)
        with np.errstate(all="ignore"):
            journeys = (step * toward).sum(axis=1) / (back * toward).sum(axis=1)
            return np.where(journeys > _OVERSHOOT, _PART_WAY / journeys, 1)

    def settled(self, point: Point, step: Array, reach: Array) -> Array:
        returning = squared_length(self._theta + step - self._known, point) < _SAME_PEAK
        return returning | (squared_length(step, point) < _ROUGH_STEP)


def _best_other(lanes: Lanes, theta: Array, value: Array) -> Steps[tuple[Array, Array]]:
    """For each lane, the highest point that is above `value` or on another peak, and its height or minus infinity."""
    starts = yield from lanes.each(starts_near, theta, np.ones(len(theta), bool), lanes.reads)
    best, highest = theta.copy(), np.full(len(theta), -np.inf)
    all_lanes, all_numbers = np.nonzero(starts.moves.any(axis=2))
    at_once = max(HESSIAN_CELLS // theta.shape[1] ** 2, len(theta))
    for low in range(0, len(all_lanes), at_once):
        at, numbers = all_lanes[low : low + at_once], all_numbers[low : low + at_once]
        climb = _Climb(lanes[at], theta[at], starts.information[at])
        found = yield from climb.run(theta[at] + starts.moves[at, numbers], at >= 0, _MOST_STEPS)
        point = found.point
        with np.errstate(all="ignore"):
            elsewhere = found.converged & (squared_length(found.theta - theta[at], point) > _OTHER_PEAK)
        heights = np.where(point.usable & (elsewhere | (point.value > value[at] + _HIGHER)), point.value, -np.inf)
        np.maximum.at(highest, at, heights)
        tops = np.isfinite(heights) & (heights == highest[at])
        best[at[tops]] = (found.theta - found.step)[tops]
    return best, highest


def other_peaks(lanes: Lanes, theta: Array, value: Array) -> Steps[Peaks]:
    """With the same values of the parameters that are read. A lower peak may be the way to a higher one."""
    best, highest = yield from _best_other(lanes, theta, value)
    several = np.isfinite(highest)
    if len(at := np.flatnonzero(several & (highest <= value + _HIGHER))):
        best[at], highest[at] = yield from _best_other(lanes[at], best[at], value[at])
    at = np.flatnonzero(highest > value + _HIGHER)
    return Peaks(at, best[at], several)


def in_doubt(point: Point) -> Array:
    """Where there may be another peak. A plain likelihood has only one."""
    return point.may_bend if isinstance(point, PenalisedPoint) else np.zeros(len(point.value), bool)
