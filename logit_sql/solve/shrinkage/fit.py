"""A penalised fit from end to end."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from logit_sql.aggregate.aggregates import Total
from logit_sql.aggregate.rows import Rows, Steps, ask, together
from logit_sql.expr.nodes import ONE, Array, Expr, indicator
from logit_sql.families.base import Family
from logit_sql.solve.basis import Ranges
from logit_sql.solve.linalg import any_of
from logit_sql.solve.newton import Stopping
from logit_sql.solve.problem import Problem
from logit_sql.solve.shrinkage.columns import measured
from logit_sql.solve.shrinkage.likelihood import Likelihood
from logit_sql.solve.shrinkage.proximal_newton import minimise

_TOLERANCE = 1e-5  # of the last step, which is taken too and leaves an error of about its square
_ROUGH, _ROUGH_STEPS = 0.05, 30  # for the fit to a sample


class Path(NamedTuple):
    """The strengths that were tried, strongest first. Each array is (groups, strengths), and NaN past a group's end."""

    strength: Array
    n_nonzero: Array
    log_loss: Array
    log_loss_std_error: Array


@dataclass(frozen=True)
class Shrunken:
    theta: Array  # (groups, parameters), in the design's own columns
    logits: list[Expr]
    converged: Array
    iterations: Array
    strength: Array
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
    found = sample.run(minimise(likelihood, penalty, start, lambda step: step.reach < _ROUGH, _ROUGH_STEPS))
    return np.where(found.converged[:, None, None], found.theta, null)


def _as_parameters(problem: Problem, likelihood: Likelihood, theta: Array) -> Array:
    family, theta = problem.family, likelihood.columns.uncentred(theta)[:, :, problem.slots]
    if family.equation_per_class:
        theta = theta[:, family.equations] - theta[np.arange(len(theta)), family.baselines][:, None]
    return np.where(problem.free, theta.reshape(len(theta), -1), 0)


def shrunken(problem: Problem, rows: Rows, lasso_share: float, strength: float, stopping: Stopping) -> Steps[Shrunken]:
    columns, family = yield from together([measured(problem), _with_own_counts(problem)])
    fittable = any_of(problem.free) & (family.present.sum(axis=1) > 1)
    likelihood = Likelihood(family, columns, problem.offset, problem.share, fittable, rows.coding.n_rows)
    strengths, tolerance = np.full(len(fittable), strength), stopping.tolerance or _TOLERANCE
    start = _start(likelihood, rows, strengths, lasso_share)
    penalty = likelihood.penalty(strengths, lasso_share)
    found = yield from minimise(likelihood, penalty, start, lambda step: step.reach <= tolerance, stopping.max_steps)
    theta = np.where(found.converged[:, None, None], found.theta, 0)
    parameters = _as_parameters(problem, likelihood, theta)
    return Shrunken(parameters, likelihood.logits(theta), found.converged, found.iterations, strengths, columns.ranges)
