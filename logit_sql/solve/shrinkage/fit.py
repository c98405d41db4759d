"""A penalised fit from end to end."""

from dataclasses import dataclass, replace

import numpy as np

from logit_sql.aggregate.aggregates import Total
from logit_sql.aggregate.rows import Rows, Steps, ask, together
from logit_sql.design.units import Units
from logit_sql.expr.nodes import ONE, Array, Expr, indicator
from logit_sql.families.base import Family
from logit_sql.solve.basis import Ranges
from logit_sql.solve.linalg import any_of
from logit_sql.solve.newton import Stopping
from logit_sql.solve.problem import Problem
from logit_sql.solve.shrinkage.columns import measured
from logit_sql.solve.shrinkage.likelihood import Likelihood
from logit_sql.solve.shrinkage.path import Path, cross_validated
from logit_sql.solve.shrinkage.proximal_newton import Minimum, minimise
from logit_sql.solve.shrinkage.splits import Splits, dealt

_TOLERANCE = 1e-5  # of the last step, which is taken too and leaves an error of about its square
_ROUGH, _ROUGH_STEPS = 0.05, 30  # for the fit to a sample


@dataclass(frozen=True)
class Shrunken:
    theta: Array  # (groups, parameters), in the design's own columns
    logits: list[Expr]
    converged: Array
    iterations: Array
    path: Path
    ranges: Ranges


def _with_own_counts(problem: Problem) -> Steps[Family]:
    family = problem.family
    if problem.share == ONE:
        return family
    classes = [indicator(family.outcome.equals(k)) for k in range(family.n_classes)]
    return replace(family, counts=np.column_stack((yield from ask([Total(c * problem.share) for c in classes]))))


def _start(likelihood: Likelihood, rows: Rows, strength: Array, lasso_share: float) -> Array:
    """A rough fit to the sample of the rows, which starts from the sample's own sample if it has one."""
    null, sample = likelihood.null(), rows.sample
    if sample is None:
        return null
    penalty, start = likelihood.penalty(strength, lasso_share), _start(likelihood, sample, strength, lasso_share)
    found = sample.run(minimise(likelihood, penalty, start, lambda reach, _: reach < _ROUGH, _ROUGH_STEPS))
    return np.where(found.converged[:, None, None], found.theta, null)


def _given(likelihood: Likelihood, rows: Rows, strength: float, lasso_share: float) -> Path:
    strengths = np.full((len(likelihood.fittable), 1), float(strength))
    start, unknown = _start(likelihood, rows, strengths[:, 0], lasso_share), np.full(strengths.shape, np.nan)
    return Path(strengths, unknown.copy(), unknown, unknown, np.zeros(len(start), int), start, likelihood.fittable)


def shrunken(
    problem: Problem, rows: Rows, lasso_share: float, strength: float | Units, stopping: Stopping
) -> Steps[Shrunken]:
    """The strength is given, or else chosen by cross-validation among some units."""
    dealing = [dealt(problem, strength)] if isinstance(strength, Units) else []
    columns, family, *dealt_folds = yield from together([measured(problem), _with_own_counts(problem), *dealing])
    fittable = any_of(problem.free) & (family.present.sum(axis=1) > 1)
    likelihood = Likelihood(family, columns, problem.offset, problem.share, fittable, rows.coding.n_rows)
    groups, tolerance = np.arange(len(fittable)), stopping.tolerance or _TOLERANCE

    def finish(path: Path) -> Steps[Minimum]:
        chosen = path.strength[groups, path.chosen]
        penalty, active = likelihood.penalty(np.nan_to_num(chosen), lasso_share), np.isfinite(chosen)
        return minimise(
            likelihood, penalty, path.start, lambda reach, _: reach <= tolerance, stopping.max_steps, active
        )

    if isinstance(strength, Units):
        ((folds, counts),) = dealt_folds
        splits = Splits(likelihood, folds, counts, lasso_share, stopping.max_steps, rows)
        path, found = yield from cross_validated(splits, rows, strength.n_observations, finish)
    else:
        path = _given(likelihood, rows, strength, lasso_share)
        found = yield from finish(path)
    theta = np.where(found.converged[:, None, None], found.theta, 0)
    path.n_nonzero[groups, path.chosen] = likelihood.n_nonzero(theta)
    # A share of the rows may lack the baseline class, and so have another.
    own = replace(likelihood, family=problem.family).in_design(theta)[:, :, problem.slots].reshape(len(theta), -1)
    parameters = np.where(problem.free, own, 0)
    return Shrunken(parameters, likelihood.logits(theta), found.converged, found.iterations, path, columns.ranges)
