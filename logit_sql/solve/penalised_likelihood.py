"""The maximum of a penalised likelihood, which is finite even where the rows are separated."""

from dataclasses import replace

import numpy as np

from logit_sql.aggregate.rows import Rows, Steps
from logit_sql.expr.nodes import Array
from logit_sql.solve.basis import Basis, find_basis, with_ranges
from logit_sql.solve.lanes import Lanes, stacked_for
from logit_sql.solve.likelihood_solver import LikelihoodSolver
from logit_sql.solve.linalg import any_of
from logit_sql.solve.maximum_likelihood import TOLERANCE
from logit_sql.solve.newton import NewtonResult, NewtonSolver, Stopping
from logit_sql.solve.objective import PenalisedPoint, Penalty
from logit_sql.solve.peaks import MOST_ROUNDS, in_doubt, other_peaks
from logit_sql.solve.problem import Problem
from logit_sql.solve.separation import singularity
from logit_sql.solve.solution import Solution
from logit_sql.solve.start import start_of
from logit_sql.solve.warm_start import sample_fit

_ROUGH = 0.01
_SAME_PEAK = 1  # the most that two fits on one peak differ in any row's linear predictor
_FAR_OUT = 100  # a term's share of a linear predictor at which the row may be certain


def penalised_likelihood(problem: Problem, rows: Rows, penalty: Penalty, stopping: Stopping) -> Steps[Solution]:
    basis, theta, near = yield from _start(problem, rows)
    solver = NewtonSolver(penalty(basis.problem), basis, stopping.tolerance or TOLERANCE)
    newton = yield from solver.run(theta, any_of(basis.problem.free), stopping.max_steps)
    several = np.zeros(len(theta), bool)
    if not near:
        several |= yield from _try_other_peak(solver, newton, stopping.max_steps)
    several |= yield from _leave_lower_peaks(solver, newton, stopping.max_steps, rows)
    point, none = newton.point, np.zeros(problem.free.shape, bool)
    assert isinstance(point, PenalisedPoint)
    found = Solution(solver.basis, newton, point.information, point.log_likelihood, newton.converged, none)
    return replace(found, penalty=penalty, several_peaks=several)


def _start(problem: Problem, rows: Rows) -> Steps[tuple[Basis, Array, bool]]:
    """The start, and whether it is near the only peak: a sample's plain fit is, unless some row lies far out."""
    guess = sample_fit(problem, rows)
    if guess and guess.converged.all() and not guess.separated.any() and not guess.basis.aliased.any():
        basis = yield from with_ranges(guess.basis)
        if (np.abs(guess.theta) * basis.extent).max() < _FAR_OUT:
            return basis, guess.theta, True
    basis = yield from find_basis(problem)
    return basis, (yield from start_of(basis)), False


def _try_other_peak(solver: NewtonSolver, found: NewtonResult, max_steps: int) -> Steps[Array]:
    """Climb again from the plain estimates, and keep the higher peak. Returns the groups that have two.

    A far row adds so much information while it is uncertain that the penalty has a peak at a slope near zero.
    """
    groups = any_of(solver.free) & (in_doubt(found.point) | ~found.converged)
    if not groups.any():
        return groups
    plain = yield from LikelihoodSolver(solver.basis, _ROUGH).run(found.theta, groups, max_steps)
    elsewhere = plain.converged & _apart(solver, plain, found)
    if not elsewhere.any():
        return elsewhere
    other = yield from solver.run(plain.theta, elsewhere, max_steps)
    several = other.converged & found.converged & _apart(solver, other, found)
    _keep_higher(found, other)
    return several


def _apart(solver: NewtonSolver, one: NewtonResult, other: NewtonResult) -> Array:
    return solver.reach(one.theta - other.theta, other.theta) > _SAME_PEAK


def _keep_higher(found: NewtonResult, other: NewtonResult) -> Array:
    higher = other.converged & (~found.converged | (other.value > found.value + 1e-7))
    found.update(other, higher)
    return higher


def _leave_lower_peaks(solver: NewtonSolver, found: NewtonResult, max_steps: int, rows: Rows) -> Steps[Array]:
    """Returns the groups in which another peak was seen."""
    moved, several, problem = found.converged, np.zeros_like(found.converged), solver.basis.problem
    for _ in range(MOST_ROUNDS):
        if not len(groups := np.flatnonzero(moved & in_doubt(found.point))):
            break
        stacked = stacked_for(problem, rows)
        reads = np.zeros((len(groups), 0, found.theta.shape[1]))
        lanes = Lanes(solver.objective, solver.basis, singularity([], len(moved)), stacked, groups, reads)
        peaks = yield from other_peaks(lanes, found.theta[groups], found.value[groups])
        several[groups] |= peaks.several
        if not len(peaks.higher):
            break
        start, moved = found.theta.copy(), np.zeros_like(moved)
        start[groups[peaks.higher]], moved[groups[peaks.higher]] = peaks.theta, True
        moved = _keep_higher(found, (yield from solver.run(start, moved, max_steps)))
    return several
