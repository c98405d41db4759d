"""Maximum likelihood, started from a sample where there is one, and taken to the limit under separation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from logit_sql.expr.nodes import Array, Expr
from logit_sql.solve.basis import Basis, find_basis
from logit_sql.solve.linalg import Factored, any_of, diagonal, times
from logit_sql.solve.newton import Climb, Summit, among
from logit_sql.solve.problem import Point, Problem
from logit_sql.solve.separation import SINGULAR, certify, undetermined
from logit_sql.solve.start import start_of
from logit_sql.sums.aggregates import Aggregate
from logit_sql.sums.rows import Rows, Steps, together

_WIDE = 100  # terms
_IMPRECISE = 0.01  # a standard error, on the scale of the linear predictor
ROUGH = 0.05  # a step size at which a sample's fit is close enough
_WITH_SAMPLE = 2e-6  # the last step is taken, and the sample carries the Hessian across it

Watcher = Callable[[Sequence[Expr]], list[Aggregate]]


@dataclass
class Estimate:
    """A fit, in the working columns of its basis."""

    basis: Basis
    summit: Summit
    information: Array
    log_likelihood: Array
    converged: Array
    separated: Array  # (groups, parameters), for the model's own parameters
    drifts: list[Array] = field(default_factory=list)  # separating directions, in the order found

    @property
    def problem(self) -> Problem:
        return self.basis.problem

    @property
    def theta(self) -> Array:
        return self.summit.theta

    @property
    def logits(self) -> list[Expr]:
        return self.problem.logits(self.theta, self.drifts)

    @cached_property
    def factored(self) -> Factored:
        free = self.problem.free & self.converged[:, None]
        return Factored(self.information, free, singularity(self.drifts, len(free)))


def singularity(drifts: Sequence[Array], n_groups: int) -> Array:
    """The pivot below which each group's Hessian counts as singular."""
    return np.where(drifts[0].any(axis=1), SINGULAR, 1e-13) if drifts else np.full(n_groups, 1e-13)


class Likelihood(Climb):
    def __init__(self, basis: Basis, tolerance: float, sample: Rows | None = None) -> None:
        super().__init__(basis, tolerance)
        self.sample = sample
        self.drifts: list[Array] = []
        self.watch: Watcher = lambda logits: []
        self.fixed_hessian: Array | None = None
        self._steps = 0
        self.last_theta = np.full(self.free.shape, 1e100)
        self._last_step = np.zeros(self.free.shape)
        self._next_attempt = np.full(len(self.free), 4)

    def evaluate(self, theta: Array, active: Array) -> Steps[Point]:
        logits = self.problem.logits(theta, self.drifts)
        may_be_last = self.size(theta - self.last_theta).max() < 0.1
        self.last_theta = theta.copy()
        return self.problem.evaluate(logits, active, self.watch(logits) if may_be_last else [], self.fixed_hessian)

    def _solve(self, hessian: Array, gradient: Array, groups: Array) -> Array:
        at = among(groups)
        return Factored(hessian[at], self.free[at], singularity(self.drifts, len(groups))[at]).solve(gradient[at])

    def propose(self, theta: Array, point: Point, groups: Array) -> Array:
        step = np.zeros_like(theta)
        step[groups] = self._solve(point.hessian, point.gradient, groups)
        size = self.size(step)
        if self.sample is not None and self.tolerance < size.max() < 0.5 and self.fixed_hessian is None:
            # The sample shows how far the quadratic is from the truth along this step, which saves a pass.
            before, after = self.on_sample(self.sample, theta, theta + step)
            leftover = after.gradient - before.gradient + times(before.hessian, step)
            correction = self._solve(point.hessian + after.hessian - before.hessian, leftover, groups)
            trusted = (np.abs(correction) * self.scale[groups]).max(axis=1) < 0.5 * size[groups]
            step[groups] += np.where(trusted[:, None], correction, 0)
        return step[groups]

    def on_sample(self, sample: Rows, *thetas: Array) -> list[Point]:
        return sample.run(together([self.problem.evaluate(self.problem.logits(t, self.drifts)) for t in thetas]))

    def rescue(self, step: Array, point: Point, groups: Array) -> Steps[Array | None]:
        self._steps += 1
        last_step, self._last_step = self._last_step, step.copy()
        due = groups & (self._next_attempt <= self._steps) & (self.fixed_hessian is None)
        if not due.any():
            return None
        size, gain = self.size(step), (step * point.gradient).sum(axis=1)
        marching = (size > 0.3) & (self.size(step - last_step) < 0.15 * size)
        suspects = due & (marching | ((size > 0.05) & (gain < 0.05)))
        if not suspects.any():
            return None
        self._next_attempt[suspects] = self._steps + 3
        proven = yield from self.take_limit(step, suspects)
        return proven if proven.any() else None

    def take_limit(self, candidate: Array, groups: Array) -> Steps[Array]:
        """Move to infinity along the candidate, in the groups where it proves to separate the rows."""
        direction = yield from certify(self.basis, self.drifts, candidate, groups)
        proven = unplaced = any_of(direction)
        for drift in self.drifts:
            room = unplaced & ~drift.any(axis=1)
            drift[room], unplaced = direction[room], unplaced & ~room
        if unplaced.any():
            self.drifts.append(direction * unplaced[:, None])
        return proven


def prepare(problem: Problem, rows: Rows, basis: Basis | None = None) -> Steps[tuple[Basis, Estimate | None]]:
    """The working columns, and the sample's fit if there is a sample."""
    guess = rows.sample.run(maximum_likelihood(problem, rows.sample, ROUGH, basis=basis)) if rows.sample else None
    if basis is None:
        # Columns that are independent in a sample are independent in all rows.
        basis = guess.basis if guess and not guess.basis.aliased.any() else (yield from find_basis(problem))
    return basis, guess


def _from_guess(climb: Likelihood, guess: Estimate, rows: Rows) -> Steps[Array]:
    """The sample's estimates, in the groups where any separation that it found holds for all rows too."""
    basis, sound = climb.basis, guess.converged.copy()

    def carried(vector: Array) -> Array:
        return vector if guess.basis is basis else basis.to_working(guess.basis.to_model(vector)) * climb.free

    for drift in guess.drifts:
        if (suspects := sound & any_of(drift)).any():
            sound &= ~suspects | (yield from climb.take_limit(carried(drift), suspects))
    if not sound.all():
        return np.where(sound[:, None], carried(guess.theta), (yield from start_of(basis, rows)))
    if not (rows.stable and rows.local) or climb.drifts or guess.basis is not basis:
        return carried(guess.theta)
    approach = Likelihood(basis, _WITH_SAMPLE / 2)
    approach.fixed_hessian = guess.information
    if len(climb.problem.layout.strands) > _WIDE:
        # With many columns a Hessian costs dozens of gradients, so the sample's serves until the last pass.
        climb.last_theta = (yield from approach.run(guess.theta, sound, most_evaluations=25)).theta
        return climb.last_theta
    if climb.size(np.linalg.norm(guess.factored.root(), axis=1)).max() < _IMPRECISE:
        return guess.theta
    # Small levels leave the sample so far off that three passes are needed, and the first needs no Hessian.
    step = guess.factored.solve((yield from approach.evaluate(guess.theta, sound)).gradient)
    return guess.theta + np.where(climb.size(step)[:, None] < 0.5, step, 0)


def maximum_likelihood(
    problem: Problem,
    rows: Rows,
    tolerance: float | None = None,
    basis: Basis | None = None,
    watch: Watcher | None = None,
) -> Steps[Estimate]:
    basis, guess = yield from prepare(problem, rows, basis)
    active = any_of(basis.problem.free) | ~problem.free.any()
    default = _WITH_SAMPLE if guess and rows.local else 1e-8
    climb = Likelihood(basis, tolerance or default, rows.sample if tolerance is None else None)
    climb.watch = watch or climb.watch
    theta = yield from (start_of(basis, rows) if guess is None else _from_guess(climb, guess, rows))
    summit = yield from climb.run(theta, active)
    information = summit.point.hessian
    if climb.sample is not None and climb.size(summit.step).max() > 1e-9:
        smallest = climb.sample.sample if climb.sample.sample and problem.layout.width < 100 else climb.sample
        before, after = climb.on_sample(smallest, summit.theta - summit.step, summit.theta)
        information = information + after.hessian - before.hessian
    no_separation = np.zeros(problem.free.shape, bool)
    estimate = Estimate(basis, summit, information, summit.value, summit.converged, no_separation, climb.drifts)
    return _diagnosed(estimate)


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
