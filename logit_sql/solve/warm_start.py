"""Using a sample to save passes over all rows.

Everything here only proposes parameters. Passes over all rows accept or shorten each step, decide when to
stop, and give the information.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from logit_sql import execution
from logit_sql.aggregate.rows import Rows, Steps, together
from logit_sql.expr.nodes import Array
from logit_sql.solve.basis import Basis, find_basis, with_ranges
from logit_sql.solve.likelihood_solver import LikelihoodSolver
from logit_sql.solve.linalg import Cholesky, any_of
from logit_sql.solve.newton import trace
from logit_sql.solve.problem import Point, Problem
from logit_sql.solve.separation import certify, with_direction
from logit_sql.solve.solution import Solution
from logit_sql.solve.start import start_of

_ROUGH = 0.05  # a step size at which a sample's fit is close enough
_ROUGHEST = 0.2  # the same, where the step is well within the sample's own error
_MOST_BORROWED_STEPS = 25
_DEAR_HESSIAN = 30  # term blocks in all equations, past which a Hessian costs several gradients
_FIRST_RATE = 0.05  # roughly how much of the error a step by the sample's Hessian leaves
_TWO_PASSES_AWAY = 0.02  # the reach of a corrected Newton step after which the next is negligible


class Start(NamedTuple):
    basis: Basis
    theta: Array
    directions: list[Array]  # proven on all rows


class _RoughSolver(LikelihoodSolver):
    def __init__(self, start: Start, n_rows: int) -> None:
        super().__init__(start.basis, _ROUGH, start.directions)
        # What a step from the sample's maximum to that of all rows would gain: so much is the sample's own error.
        self._sampling_gain = self.free.sum(axis=1) * self._weight.sum() / max(n_rows, 1)

    def settled(self, point: Point, step: Array, reach: Array) -> Array:
        within_error = (point.gradient * step).sum(axis=1) < 0.25 * self._sampling_gain
        return reach <= np.where(within_error, _ROUGHEST, _ROUGH)

    def begin(self, theta: Array, active: Array) -> Steps[Point]:
        return self.evaluate(theta, active)

    def reach(self, step: Array, theta: Array) -> Array:
        return self.basis.size(step)


def is_wide(problem: Problem) -> bool:
    return len(problem.layout.term_blocks) > execution.current().wide_terms


def sample_fit(problem: Problem, rows: Rows, basis: Basis | None = None) -> Solution | None:
    """A rough fit to the sample of the rows, which starts from the sample's own sample if it has one."""

    def steps(sample: Rows) -> Steps[Solution]:
        start = yield from start_from(sample_fit(problem, sample, basis), problem, basis)
        solver = _RoughSolver(start, sample.coding.n_rows)
        return (yield from solver.maximise(start.theta, any_of(start.basis.problem.free), 100))

    return None if rows.sample is None else rows.sample.gathered(lambda sample: sample.run(steps(sample)))


def start_from(guess: Solution | None, problem: Problem, basis: Basis | None) -> Steps[Start]:
    """The guess, in the groups where any separation that it found holds for these rows too."""
    if basis is None:
        # Columns that are independent in a sample are independent in all rows.
        basis = guess.basis if guess and not guess.basis.aliased.any() else (yield from find_basis(problem))
    if guess is None:
        return Start(basis, (yield from start_of(basis)), [])

    def carried(vector: Array) -> Array:
        return vector if guess.basis is basis else basis.carried(vector, guess.basis)

    sound, directions = guess.converged | ~any_of(basis.problem.free), list[Array]()
    for candidate in guess.separating_directions:
        if (suspects := sound & any_of(candidate)).any():
            direction = yield from certify(basis, directions, carried(candidate), suspects)
            directions, sound = with_direction(directions, direction), sound & (any_of(direction) | ~suspects)
    theta = carried(guess.theta)
    if not sound.all():
        theta = np.where(sound[:, None], theta, (yield from start_of(basis)))
    return Start(basis, theta, directions)


def with_borrowed_hessian(start: Start, guess: Solution, rows: Rows, tolerance: float) -> Steps[Start]:
    """Steps that take only the gradient from the rows, which pays where reading them costs less than a Hessian."""
    basis, theta, problem = start.basis, start.theta, start.basis.problem
    dear = is_wide(problem) or len(problem.layout.term_blocks) * len(problem.placements) > _DEAR_HESSIAN
    if not (dear and rows.stable and rows.local) or guess.separating_directions or guess.basis is not basis:
        return start
    wide, last_reach, history = is_wide(problem), np.inf, list[tuple[Array, Array]]()
    for _ in range(_MOST_BORROWED_STEPS):
        wanted = [with_ranges(basis), problem.gradient(problem.logits(theta), guess.converged)]
        basis, gradient = yield from together(wanted)
        history.append((theta, gradient))
        step = _quasi_newton_step(guess.cholesky, history)
        reach, size = basis.reach(step, theta).max(), basis.size(step).max()
        trace.debug("A step by the sample's Hessian reaches %.2e.", reach)
        if not (reach < 0.9 * last_reach and size < 0.5):
            break  # the sample's Hessian does not fit these rows
        theta, rate, last_reach = theta + step, reach / last_reach or _FIRST_RATE, reach
        if reach * rate < (0.5 * tolerance if wide else _TWO_PASSES_AWAY):
            break
    return start._replace(basis=basis, theta=theta)


def _quasi_newton_step(hessian: Cholesky, history: list[tuple[Array, Array]]) -> Array:
    """L-BFGS: the Hessian is mended by how the gradient has changed between the points in the history."""

    def dot(a: Array, b: Array) -> Array:
        return (a * b).sum(axis=1, keepdims=True)

    pairs = [(later[0] - earlier[0], earlier[1] - later[1]) for earlier, later in pairwise(history)]
    inverse_curvatures = [1 / np.where(dot(move, change) > 0, dot(move, change), np.inf) for move, change in pairs]
    direction, shares = history[-1][1], []
    for (move, change), inverse in zip(pairs[::-1], inverse_curvatures[::-1]):
        shares.append(inverse * dot(move, direction))
        direction = direction - shares[-1] * change
    step = hessian.solve(direction)
    for (move, change), inverse, share in zip(pairs, inverse_curvatures, shares[::-1]):
        step += move * (share - inverse * dot(change, step))
    return step
