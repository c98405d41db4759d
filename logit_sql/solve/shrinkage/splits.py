"""The rows of a penalised fit, split into folds: fitting to all but one, and scoring that one."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from logit_sql.aggregate.aggregates import Cross, Total
from logit_sql.aggregate.rows import Steps, ask, together
from logit_sql.design.folds import Folds, deal
from logit_sql.design.units import Units
from logit_sql.expr.nodes import ONE, Array, Expr, Layout, TermBlock, pick_by_group
from logit_sql.solve.problem import Problem
from logit_sql.solve.shrinkage.likelihood import Likelihood
from logit_sql.solve.shrinkage.proximal_newton import minimise

N_FOLDS = 5
# A step that gains this share of the objective is taken, and leaves a held-out loss within about 1e-6.
_SMALL_GAIN = 3e-6
_CELLS_AT_ONCE = 10_000_000  # of Hessians in one pass


class Fits(NamedTuple):
    """At one strength."""

    theta: Array  # (folds + 1, groups, predictors, columns): without each fold, and then with all the rows
    converged: Array
    losses: Array | None = None  # (folds, groups): the sum over each fold, once it is known


@dataclass(frozen=True, eq=False)
class Splits:
    whole: Likelihood
    folds: Folds
    counts: Array  # (folds, groups, classes): the weight in each fold
    lasso_share: float
    max_steps: int

    @cached_property
    def held_out(self) -> list[Expr]:
        return [self.folds.held_out(k) for k in range(N_FOLDS)]

    @cached_property
    def training(self) -> list[Likelihood]:
        whole = self.whole
        others = [np.delete(self.counts, k, axis=0).sum(axis=0) for k in range(len(self.counts))]
        return [
            replace(whole, family=replace(whole.family, counts=counts), share=whole.share * (1 - held_out))
            for counts, held_out in zip(others, self.held_out)
        ]

    @cached_property
    def weights(self) -> Array:
        """(folds, groups): of the rows that are scored. No strength can predict a class that the other folds lack."""
        return (self.counts * [part.family.present for part in self.training]).sum(axis=2)

    @cached_property
    def enough_rows(self) -> Array:
        mixed = [part.family.present.sum(axis=1) > 1 for part in self.training]
        return np.all(mixed & (self.weights > 0), axis=0)

    @cached_property
    def active(self) -> Array:
        return self.whole.fittable & self.enough_rows

    @cached_property
    def hessians_at_once(self) -> int:
        whole = self.whole
        width = whole.free[0].size
        other = len(whole.columns.layout.term_blocks) * whole.free.shape[1] if whole.is_large else width
        return max(_CELLS_AT_ONCE // (len(whole.free) * width * other), 1)

    def fitted(self, strength: Array, start: Array, active: Array) -> Steps[Fits]:
        """A ridge has no zeros to count, so the mean of the folds stands for its fit to all the rows."""
        parts = [*self.training, self.whole] if self.lasso_share else self.training
        searches = [
            minimise(part, part.penalty(strength, self.lasso_share), theta, _settled, self.max_steps, active)
            for part, theta in zip(parts, start)
        ]
        found = yield from together(searches, self.hessians_at_once)
        theta = [part.theta for part in found]
        theta += [] if self.lasso_share else [np.mean(theta, axis=0)]
        return Fits(np.array(theta), np.all([part.converged for part in found], axis=0))

    def losses(self, theta: Array, active: Array) -> Steps[Array]:
        """One pass: (folds, groups), the summed loss of each fold under the fit to the others."""
        wanted = []
        for part, held_out, own in zip(self.training, self.held_out, theta):
            family = part.family
            known = ONE if family.present.all() else pick_by_group(family.group, family.outcome, family.present)
            wanted.append(Total(part.row(own).log_likelihood * (self.whole.share * held_out * known)))
        return -np.array((yield from ask(wanted, active)))


def _settled(_reach: Array, gain: Array) -> Array:
    return gain <= _SMALL_GAIN


def dealt(problem: Problem, units: Units) -> Steps[tuple[Folds, Array]]:
    """The folds, and the weight of each class in each."""
    family = problem.family
    folds = yield from deal(units, family.group, N_FOLDS, problem.share)
    classes = Layout((TermBlock(ONE, family.outcome, family.n_classes),))
    counts = yield from ask([Cross(problem.share * folds.held_out(k), classes) for k in range(N_FOLDS)])
    return folds, np.array(counts)
