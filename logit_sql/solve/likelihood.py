"""Maximum likelihood: from a sample's fit where that leads to the maximum, and otherwise from the null model."""

from dataclasses import replace

import numpy as np

from logit_sql import execution
from logit_sql.expr.nodes import Array, total
from logit_sql.families import Multinomial
from logit_sql.solve.ascent import Likelihood, Watcher
from logit_sql.solve.basis import Basis, reconditioned
from logit_sql.solve.class_pairs import information_root
from logit_sql.solve.estimate import Estimate
from logit_sql.solve.linalg import Factored, any_of
from logit_sql.solve.problem import Problem
from logit_sql.solve.warm_start import CorrectedLikelihood, sample_fit, start_from, with_borrowed_hessian
from logit_sql.sums.rows import Rows, Steps

__all__ = ["Estimate", "Watcher", "maximum_likelihood"]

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
) -> Steps[Estimate]:
    tolerance = tolerance or (LARGE_TOLERANCE if rows.coding.n_rows >= execution.current().sample_from else TOLERANCE)
    found = yield from _from_sample(problem, rows, tolerance, basis, watch)
    if found is None:
        start = yield from start_from(None, problem, basis)
        climb = Likelihood(start.basis, tolerance, [], watch)
        found = yield from climb.maximise(start.theta, _active(start.basis, problem))
    if (groups := _ill_conditioned(found)).any():
        found = yield from _reconditioned(found, problem, groups, tolerance, watch)
    if isinstance(problem.family, Multinomial) and (groups := _ill_conditioned(found) & found.converged).any():
        upper = yield from information_root(found.problem, found.logits, found.factored.kept)
        found.factored.refine(upper, groups)
    return found


def _from_sample(
    problem: Problem, rows: Rows, tolerance: float, basis: Basis | None, watch: Watcher | None
) -> Steps[Estimate | None]:
    """None if there is no sample, or if it misleads, as when it lacks a far row."""
    guess = sample_fit(problem, rows, basis)
    if guess is None or rows.sample is None:
        return None
    start = yield from start_from(guess, problem, basis)
    start = yield from with_borrowed_hessian(start, guess, rows, tolerance)
    climb, active = CorrectedLikelihood(start, tolerance, watch, rows.sample), _active(start.basis, problem)
    found = yield from climb.maximise(start.theta, active, _WARM_EVALUATIONS)
    # Without a proof of separation, rows may be certain only because the sample's fit put them far out.
    unproven = any_of(found.separated) & ~_at_limit(found)
    return None if (active & (~found.converged | unproven)).any() else found


def _active(basis: Basis, problem: Problem) -> Array:
    return any_of(basis.problem.free) | ~problem.free.any()


def _at_limit(found: Estimate) -> Array:
    return any_of(found.drifts[0]) if found.drifts else np.zeros(len(found.theta), bool)


def _ill_conditioned(found: Estimate) -> Array:
    usable = found.summit.point.usable & ~_at_limit(found)
    free = found.problem.free & usable[:, None]
    factored = found.factored if found.converged[usable].all() else Factored(found.information, free)
    return any_of(free & (factored.pivots < _ILL_CONDITIONED))


def _reconditioned(
    found: Estimate, problem: Problem, groups: Array, tolerance: float, watch: Watcher | None
) -> Steps[Estimate]:
    """The basis suits rows of equal weight. A far row's weight at the maximum may call for another."""
    curvatures = problem.family.row(found.logits).curvatures
    weight = total(curvature for (a, b), curvature in curvatures.items() if a == b)
    basis = yield from reconditioned(found.basis, problem, weight, groups)
    if basis is found.basis:
        return found
    climb = Likelihood(basis, tolerance, [basis.carried(drift, found.basis) for drift in found.drifts], watch)
    again = yield from climb.maximise(basis.carried(found.theta, found.basis), _active(basis, problem))
    return replace(again, summit=replace(again.summit, iterations=again.summit.iterations + found.summit.iterations))
