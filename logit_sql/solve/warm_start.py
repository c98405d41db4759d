"""Using a sample to save passes over all rows.

Everything here only proposes parameters. Passes over all rows accept or shorten each step, decide when to
stop, and give the information.
"""

from typing import NamedTuple

import numpy as np

from logit_sql.expr.nodes import Array
from logit_sql.solve.ascent import Likelihood, Watcher
from logit_sql.solve.basis import Basis, find_basis, with_ranges
from logit_sql.solve.estimate import Estimate
from logit_sql.solve.linalg import any_of, times
from logit_sql.solve.problem import Point, Problem
from logit_sql.solve.separation import certify, with_direction
from logit_sql.solve.start import start_of
from logit_sql.sums.rows import Rows, Steps, together

_ROUGH = 0.05  # a step size at which a sample's fit is close enough
_WIDE = 100  # terms from which a Hessian costs as much as dozens of gradients
_ONE_STEP_AWAY = 0.15  # after a borrowed step of this reach, one exact step is usually the last
_MOST_BORROWED_STEPS = 25


class Start(NamedTuple):
    basis: Basis
    theta: Array
    drifts: list[Array]  # proven on all rows


class _RoughLikelihood(Likelihood):
    def begin(self, theta: Array, active: Array) -> Steps[Point]:
        return self.evaluate(theta, active)

    def reach(self, step: Array, theta: Array) -> Array:
        return self.basis.size(step)


def sample_fit(problem: Problem, rows: Rows, basis: Basis | None = None) -> Estimate | None:
    """A rough fit to the sample of the rows, which starts from the sample's own sample if it has one."""
    sample = rows.sample
    if sample is None:
        return None

    def steps() -> Steps[Estimate]:
        start = yield from start_from(sample_fit(problem, sample, basis), problem, basis)
        climb = _RoughLikelihood(start.basis, _ROUGH, start.drifts)
        return (yield from climb.maximise(start.theta, any_of(start.basis.problem.free), 100))

    return sample.run(steps())


def start_from(guess: Estimate | None, problem: Problem, basis: Basis | None) -> Steps[Start]:
    """The guess, in the groups where any separation that it found holds for these rows too."""
    if basis is None:
        # Columns that are independent in a sample are independent in all rows.
        basis = guess.basis if guess and not guess.basis.aliased.any() else (yield from find_basis(problem))
    if guess is None:
        return Start(basis, (yield from start_of(basis)), [])

    def carried(vector: Array) -> Array:
        return vector if guess.basis is basis else basis.carried(vector, guess.basis)

    sound, drifts = guess.converged | ~any_of(basis.problem.free), list[Array]()
    for drift in guess.drifts:
        if (suspects := sound & any_of(drift)).any():
            direction = yield from certify(basis, drifts, carried(drift), suspects)
            drifts, sound = with_direction(drifts, direction), sound & (any_of(direction) | ~suspects)
    theta = carried(guess.theta)
    if not sound.all():
        theta = np.where(sound[:, None], theta, (yield from start_of(basis)))
    return Start(basis, theta, drifts)


def with_borrowed_hessian(start: Start, guess: Estimate, rows: Rows, tolerance: float) -> Steps[Start]:
    """Steps that take only the gradient from the rows, which pays where reading them costs less than a Hessian."""
    if not (rows.stable and rows.local) or guess.drifts or guess.basis is not start.basis:
        return start
    basis, theta, active = start.basis, start.theta, guess.converged
    problem, last_reach = basis.problem, np.inf
    near_enough = tolerance if len(problem.layout.strands) > _WIDE else _ONE_STEP_AWAY
    for _ in range(_MOST_BORROWED_STEPS):
        basis, gradient = yield from together([with_ranges(basis), problem.gradient(problem.logits(theta), active)])
        step = guess.factored.solve(gradient)
        reach = basis.reach(step, theta).max()
        if not (reach < 0.7 * last_reach and basis.size(step).max() < 0.5):
            break  # the sample's Hessian does not fit these rows
        theta, last_reach = theta + step, reach
        if reach < near_enough:
            break
    return start._replace(basis=basis, theta=theta)


class CorrectedLikelihood(Likelihood):
    """The sample shows how far the quadratic is from the truth along a step, which often saves a pass."""

    patience = 2  # a good start needs no shortened steps, and the null model is the better start then

    def __init__(self, start: Start, tolerance: float, watch: Watcher | None, sample: Rows) -> None:
        super().__init__(start.basis, tolerance, start.drifts, watch)
        self._sample = sample

    def propose(self, theta: Array, point: Point, groups: Array) -> Array:
        step = np.zeros_like(theta)
        step[groups] = super().propose(theta, point, groups)
        size = self.basis.size(step)
        if size.max() > 0.5 or self.reach(step, theta).max() ** 2 < self.tolerance:
            return step[groups]
        ends = [self.problem.evaluate(self.problem.logits(end, self.drifts)) for end in (theta, theta + step)]
        before, after = self._sample.run(together(ends))
        if not (before.usable & after.usable).all():
            return step[groups]
        leftover = after.gradient - before.gradient + times(before.hessian, step)
        correction = np.zeros_like(step)
        correction[groups] = self.solve(point.hessian + after.hessian - before.hessian, leftover, groups)
        trusted = self.reach(correction, theta) < 0.3 * self.reach(step, theta)
        return np.where(trusted[:, None], step + correction, step)[groups]
