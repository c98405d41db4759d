"""Maximum likelihood: from a sample's fit where that leads to the maximum, and otherwise from the null model."""

from dataclasses import dataclass

import numpy as np

from logit_sql import execution
from logit_sql.aggregate.rows import Rows, Steps
from logit_sql.expr.nodes import Array, total
from logit_sql.solve.basis import Basis, reconditioned
from logit_sql.solve.class_pairs import information_factor
from logit_sql.solve.corrected import CorrectedSolver
from logit_sql.solve.likelihood_solver import LikelihoodSolver, Watcher
from logit_sql.solve.linalg import Cholesky, any_of
from logit_sql.solve.newton import Stopping, trace
from logit_sql.solve.problem import Problem
from logit_sql.solve.separation import certify, unit_direction, with_direction
from logit_sql.solve.solution import Solution
from logit_sql.solve.warm_start import Start, sample_fit, start_from, with_borrowed_hessian

# The most that the last step may change any row's linear predictor. Passes over many rows are dear.
TOLERANCE, LARGE_TOLERANCE = 2e-8, 2e-7
_MOST_WARM_STEPS = 40
_LONG = 1e5  # a direction of this size shows which rows it moves, even if its columns nearly cancel
_ILL_CONDITIONED = 1e-7  # a pivot of the information below which its inverse loses digits that matter


def maximum_likelihood(
    problem: Problem,
    rows: Rows,
    stopping: Stopping = Stopping(),  # noqa: B008
    basis: Basis | None = None,
    watch: Watcher | None = None,
) -> Steps[Solution]:
    tolerance = stopping.tolerance or (
        LARGE_TOLERANCE if rows.coding.n_rows >= execution.current().sample_from else TOLERANCE
    )
    search = _Search(problem, tolerance, stopping.max_steps, watch)
    found = yield from search.from_sample(rows, basis)
    if found is None:
        found = yield from search.starting_at((yield from start_from(None, problem, basis)))
    if (groups := _ill_conditioned(found)).any():
        found = yield from search.past_certain_rows(found, groups)
    if groups.any() and (groups := _ill_conditioned(found)).any():
        found = yield from search.reconditioned(found, groups)
    if problem.family.equation_per_class and (groups := _ill_conditioned(found) & found.converged).any():
        upper = yield from information_factor(found.problem, found.logits, found.cholesky.kept)
        found.cholesky.refine(upper, groups)
    return found


@dataclass(frozen=True)
class _Search:
    problem: Problem
    tolerance: float
    max_steps: int
    watch: Watcher | None

    def _active(self, basis: Basis) -> Array:
        return any_of(basis.problem.free) | ~self.problem.free.any()

    def starting_at(self, start: Start) -> Steps[Solution]:
        solver = LikelihoodSolver(start.basis, self.tolerance, start.directions, self.watch)
        return solver.maximise(start.theta, self._active(start.basis), self.max_steps)

    def from_sample(self, rows: Rows, basis: Basis | None) -> Steps[Solution | None]:
        """None if there is no sample, or if it misleads, as when it lacks a far row."""
        guess = sample_fit(self.problem, rows, basis)
        if guess is None or rows.sample is None:
            return None
        start = yield from start_from(guess, self.problem, basis)
        start = yield from with_borrowed_hessian(start, guess, rows, self.tolerance)
        solver = CorrectedSolver(start, self.tolerance, self.watch, rows, rows.sample)
        active = self._active(start.basis)
        found = yield from solver.maximise(start.theta, active, min(self.max_steps, _MOST_WARM_STEPS))
        # Without a proof of separation, rows may be certain only because the sample's fit put them far out.
        unproven = any_of(found.separated) & ~_at_limit(found)
        if (active & (~found.converged | unproven)).any():
            trace.debug("The sample's fit did not lead to the maximum, so the fit starts again from the null model.")
            return None
        return found

    def past_certain_rows(self, found: Solution, groups: Array) -> Steps[Solution]:
        """One step can make separated rows certain, as with a cloglog's events. No later step then points their way."""
        flat = _LONG * unit_direction(found.basis, found.information, found.theta, groups)
        direction = np.zeros_like(flat)
        for candidate in (flat, -flat):
            if (suspects := any_of(candidate) & ~any_of(direction)).any():
                direction += yield from certify(found.basis, found.separating_directions, candidate, suspects)
        if not direction.any():
            return found
        start = Start(found.basis, found.theta, with_direction(found.separating_directions, direction))
        return (yield from self._resumed(found, start))

    def _resumed(self, found: Solution, start: Start) -> Steps[Solution]:
        again = yield from self.starting_at(start)
        again.newton.iterations += found.newton.iterations
        return again

    def reconditioned(self, found: Solution, groups: Array) -> Steps[Solution]:
        """The basis suits rows of equal weight. A far row's weight at the maximum may call for another."""
        curvatures = self.problem.family.row(found.logits).curvatures
        weight = total(curvature for (a, b), curvature in curvatures.items() if a == b)
        basis = yield from reconditioned(found.basis, self.problem, weight, groups)
        if basis is found.basis:
            return found
        trace.debug("The information is nearly singular, so the fit goes on in other columns.")
        directions = [basis.carried(direction, found.basis) for direction in found.separating_directions]
        return (yield from self._resumed(found, Start(basis, basis.carried(found.theta, found.basis), directions)))


def _at_limit(found: Solution) -> Array:
    return any_of(found.separating_directions[0]) if found.separating_directions else np.zeros(len(found.theta), bool)


def _ill_conditioned(found: Solution) -> Array:
    usable = found.newton.point.usable & ~_at_limit(found)
    free = found.problem.free & usable[:, None]
    cholesky = found.cholesky if found.converged[usable].all() else Cholesky(found.information, free)
    return any_of(free & (cholesky.pivots < _ILL_CONDITIONED))
