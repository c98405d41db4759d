"""Maximum likelihood: from a sample's fit where that leads to the maximum, and otherwise from the null model."""

from dataclasses import replace

import numpy as np

from logit_sql import execution
from logit_sql.aggregate.rows import Rows, Steps
from logit_sql.expr.nodes import Array, total
from logit_sql.families import Multinomial
from logit_sql.solve.ascent import Likelihood, Watcher
from logit_sql.solve.basis import Basis, reconditioned
from logit_sql.solve.class_pairs import information_factor
from logit_sql.solve.linalg import Cholesky, any_of
from logit_sql.solve.problem import Problem
from logit_sql.solve.solution import Solution
from logit_sql.solve.warm_start import CorrectedLikelihood, sample_fit, start_from, with_borrowed_hessian

# The most that the last step may change any row's linear predictor. Passes over many rows are dear.
TOLERANCE, LARGE_TOLERANCE = 2e-8, 2e-7
_WARM_EVALUATIONS = 40
_ILL_CONDITIONED = 1e-7  # a pivot of the information below which its inverse loses digits that matter


def maximum_likelihood(
    problem: Problem,
    rows: Rows,
    tolerance: float | None = None,
    basis: Basis | None = None,
    watch: Watcher | None = None,
) -> Steps[Solution]:
    tolerance = tolerance or (LARGE_TOLERANCE if rows.coding.n_rows >= execution.current().sample_from else TOLERANCE)
    found = yield from _from_sample(problem, rows, tolerance, basis, watch)
    if found is None:
        start = yield from start_from(None, problem, basis)
        solver = Likelihood(start.basis, tolerance, [], watch)
        found = yield from solver.maximise(start.theta, _active(start.basis, problem))
    if (groups := _ill_conditioned(found)).any():
        found = yield from _reconditioned(found, problem, groups, tolerance, watch)
    if isinstance(problem.family, Multinomial) and (groups := _ill_conditioned(found) & found.converged).any():
        upper = yield from information_factor(found.problem, found.logits, found.cholesky.kept)
        found.cholesky.refine(upper, groups)
    return found


def _from_sample(
    problem: Problem, rows: Rows, tolerance: float, basis: Basis | None, watch: Watcher | None
) -> Steps[Solution | None]:
    """None if there is no sample, or if it misleads, as when it lacks a far row."""
    guess = sample_fit(problem, rows, basis)
    if guess is None or rows.sample is None:
        return None
    start = yield from start_from(guess, problem, basis)
    start = yield from with_borrowed_hessian(start, guess, rows, tolerance)
    solver, active = CorrectedLikelihood(start, tolerance, watch, rows.sample), _active(start.basis, problem)
    found = yield from solver.maximise(start.theta, active, _WARM_EVALUATIONS)
    # Without a proof of separation, rows may be certain only because the sample's fit put them far out.
    unproven = any_of(found.separated) & ~_at_limit(found)
    return None if (active & (~found.converged | unproven)).any() else found


def _active(basis: Basis, problem: Problem) -> Array:
    return any_of(basis.problem.free) | ~problem.free.any()


def _at_limit(found: Solution) -> Array:
    return any_of(found.separating_directions[0]) if found.separating_directions else np.zeros(len(found.theta), bool)


def _ill_conditioned(found: Solution) -> Array:
    usable = found.newton.point.usable & ~_at_limit(found)
    free = found.problem.free & usable[:, None]
    cholesky = found.cholesky if found.converged[usable].all() else Cholesky(found.information, free)
    return any_of(free & (cholesky.pivots < _ILL_CONDITIONED))


def _reconditioned(
    found: Solution, problem: Problem, groups: Array, tolerance: float, watch: Watcher | None
) -> Steps[Solution]:
    """The basis suits rows of equal weight. A far row's weight at the maximum may call for another."""
    curvatures = problem.family.row(found.logits).curvatures
    weight = total(curvature for (a, b), curvature in curvatures.items() if a == b)
    basis = yield from reconditioned(found.basis, problem, weight, groups)
    if basis is found.basis:
        return found
    solver = Likelihood(
        basis, tolerance, [basis.carried(direction, found.basis) for direction in found.separating_directions], watch
    )
    again = yield from solver.maximise(basis.carried(found.theta, found.basis), _active(basis, problem))
    return replace(again, newton=replace(again.newton, iterations=again.newton.iterations + found.newton.iterations))
