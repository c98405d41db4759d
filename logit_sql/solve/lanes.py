"""Many searches on one objective, side by side. A lane is one search in one group."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from logit_sql.aggregate.rows import Rows, Steps, T, together
from logit_sql.aggregate.stacked import SET, StackedRows
from logit_sql.expr.nodes import Array
from logit_sql.solve.basis import Basis
from logit_sql.solve.linalg import Cholesky, times
from logit_sql.solve.newton import NewtonSolver, among
from logit_sql.solve.objective import Objective, PenalisedPoint
from logit_sql.solve.problem import Point, Problem

HESSIAN_CELLS = 2_000_000  # that searches which share a pass may hold
# A search reports only a height or a limit. In standard errors, its error is below the square of the last step times
# the relative error of the Hessian along that step.
_ERROR, _LAST_REACH = 1e-7, 0.01
_CAUTION = 3  # how much worse an approximate Hessian may be along a step than along the one before


def searches_at_once(problem: Problem) -> int:
    n_groups, size = problem.free.shape
    return int(min(max(HESSIAN_CELLS // (n_groups * max(size, problem.layout.width) ** 2), 1), 64))


def stacked_for(problem: Problem, rows: Rows) -> StackedRows | None:
    return StackedRows.of(rows, problem.layout, [problem.offset, problem.share])


def squared_length(move: Array, point: Point) -> Array:
    """In standard errors."""
    return (move * times(point.hessian, move)).sum(axis=1)


@dataclass(frozen=True, eq=False)
class Lanes(Objective):
    objective: Any  # of the groups
    basis: Basis
    singular: Array  # for each group, the pivot below which its Hessian is singular
    stacked: StackedRows | None  # it changes the time, never the answer
    groups: Array  # of each lane
    reads: Array  # (lanes, chosen, parameters): rows that read the model's chosen parameters off working ones

    def __getitem__(self, at: Array) -> "Lanes":
        return replace(self, groups=self.groups[at], reads=self.reads[at])

    @cached_property
    def free(self) -> Array:
        return self.basis.problem.free[self.groups]

    def evaluate(self, theta: Array, active: Array) -> Steps[Point]:
        return self.each(type(self.objective).evaluate, theta, active)

    def each(self, method: Callable[..., Steps[T]], theta: Array, active: Array, *more: Array) -> Steps[T]:
        """method(objective, theta, active, *more) in each active lane. It returns a dataclass of arrays by group."""
        problem, at = self.basis.problem, np.flatnonzero(active)
        arrays = (theta, active, *more)
        if self.stacked:
            family = replace(problem.family, group=SET)
            objective = replace(self.objective, problem=replace(problem, family=family, free=self.free[at]))
            found = self.stacked.run(method(objective, *(array[at] for array in arrays)), len(at))
            return found if active.all() else _gathered([(at, found)], len(active))
        layers, procedures = _layers(at, self.groups), []
        for layer in layers:
            by_group = [np.zeros((len(problem.free), *array.shape[1:]), array.dtype) for array in arrays]
            for own, array in zip(by_group, arrays):
                own[self.groups[layer]] = array[layer]
            procedures.append(_in_groups(method(self.objective, *by_group), self.groups[layer]))
        results = yield from together(procedures, searches_at_once(problem))
        return _gathered(list(zip(layers, results)), len(active))


def _layers(lanes: Array, groups: Array) -> list[Array]:
    """The lanes in as few sets as can be, with no group twice in a set."""
    lanes = lanes[np.argsort(groups[lanes], kind="stable")]
    ranks = np.arange(len(lanes)) - np.searchsorted(groups[lanes], groups[lanes])
    return [lanes[ranks == rank] for rank in range(ranks.max() + 1)]


def _arrays(result: Any) -> dict[str, Array]:
    return {name: values for name, values in vars(result).items() if name != "watched"}


def _in_groups(procedure: Steps[Any], groups: Array) -> Steps[Any]:
    result = yield from procedure
    return replace(result, **{name: values[groups] for name, values in _arrays(result).items()})


def _gathered(parts: list[tuple[Array, T]], n_lanes: int) -> T:
    whole = copy(parts[0][1])
    for name, values in _arrays(whole).items():
        setattr(whole, name, np.zeros((n_lanes, *values.shape[1:]), values.dtype))
        for lanes, part in parts:
            getattr(whole, name)[lanes] = getattr(part, name)
    return whole


class LaneSolver(NewtonSolver):
    """Newton's method with lanes in place of groups."""

    def __init__(self, lanes: Lanes, tolerance: float) -> None:
        basis, at = lanes.basis, lanes.groups
        assert basis.ranges is not None
        ranges = {value: (low[at], high[at]) for value, (low, high) in basis.ranges.items()}
        super().__init__(lanes, replace(basis, scale=basis.scale[at], ranges=ranges), tolerance)
        self.free, self._weight = lanes.free, self._weight[at]
        self.reads, self._singular = lanes.reads, lanes.singular[at]
        self._evaluated: list[Array] = []  # the last two places

    def start_from(self, theta: Array) -> None:
        """Say where the objective was last known exactly."""
        self._evaluated = [theta]

    def evaluate(self, theta: Array, active: Array) -> Steps[Point]:
        self._evaluated = [*self._evaluated[-1:], theta.copy()]
        return super().evaluate(theta, active)

    def begin(self, theta: Array, active: Array) -> Steps[Point]:
        return self.evaluate(theta, active)

    def settled(self, point: Point, step: Array, reach: Array) -> Array:
        squared = squared_length(step, point)
        error = squared * np.fmin(reach + self._hessian_error(point, squared), 1)
        return (reach <= self.tolerance) | ((error <= _ERROR) & (reach <= _LAST_REACH))

    def _hessian_error(self, point: Point, squared: Array) -> Array | float:
        """A penalty's curvature is approximated. How well shows in how fast the steps shrink."""
        if not isinstance(point, PenalisedPoint):
            return 0
        if len(self._evaluated) < 2:
            return 1
        with np.errstate(all="ignore"):
            rate = np.sqrt(squared / squared_length(self._evaluated[1] - self._evaluated[0], point))
        return np.where(point.may_bend, 1, _CAUTION * rate)

    def directions(self, point: Point, at: Array | slice) -> tuple[Array, Array]:
        """The Newton step, and the cheapest ways to move the parameters that are read."""
        columns = np.concatenate([point.gradient[at, :, None], self.reads[at].swapaxes(1, 2)], axis=2)
        solved = Cholesky(point.hessian[at], self.free[at], self._singular[at]).solve_many(columns)
        return solved[..., 0], solved[..., 1:]


class Held(LaneSolver):
    """The maximum with the parameters that are read held at given values."""

    def __init__(self, lanes: Lanes, held_at: Array, tolerance: float) -> None:
        super().__init__(lanes, tolerance)
        self.held_at = held_at

    def propose(self, theta: Array, point: Point, groups: Array) -> Array:
        at = among(groups)
        newton, along = self.directions(point, at)
        reads = self.reads[at]
        if not reads.shape[1]:
            return newton
        excess = times(reads, theta[at] + newton) - self.held_at[at]
        return newton - times(along, Cholesky(reads @ along, np.asarray(reads.any(axis=2))).solve(excess))
