"""The log-likelihood and the penalty, as functions of coefficients of the shape (groups, predictors, columns).

A multinomial model has a predictor for every class, so that the penalty treats the baseline like any other.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from logit_sql.aggregate.aggregates import Cross, Gram, Total
from logit_sql.aggregate.rows import Steps, ask, together
from logit_sql.expr.nodes import Array, Expr, linear, total
from logit_sql.families.base import Family, RowTerms
from logit_sql.solve.shrinkage.columns import Columns
from logit_sql.solve.shrinkage.curvature import Curvature, PenaltyWeights
from logit_sql.solve.shrinkage.dense import DenseCurvature
from logit_sql.solve.shrinkage.large import is_large, large_curvature

# Many coefficients can be equally good for a lasso. This trace of ridge picks those with the least sum of squares.
_TIE_BREAK = 1e-6
_STRONGEST = 1e100  # has long given the null model; more could overflow


class Expansion(NamedTuple):
    """The log-likelihood about some point, to second order."""

    value: Array
    gradient: Array
    curvature: Curvature


@dataclass(frozen=True, eq=False)
class Likelihood:
    family: Family  # whose counts are those of the rows that take part
    columns: Columns
    offset: Expr
    share: Expr  # how much of each row's weight takes part
    fittable: Array  # (groups,)
    n_rows: int

    @cached_property
    def contrasts(self) -> Array:
        """(equations, predictors): the family's own linear predictors, from these."""
        if not self.family.equation_per_class:
            return np.ones((1, 1))
        identity = np.eye(self.family.n_classes)
        return identity[self.family.equations] - identity[self.family.baseline]

    @cached_property
    def is_large(self) -> bool:
        return is_large(self.columns.layout, self.contrasts.shape[1], len(self.fittable))

    @cached_property
    def weight(self) -> Array:
        return self.family.counts.sum(axis=1)

    @cached_property
    def free(self) -> Array:
        family, free = self.family, (self.columns.used & self.fittable[:, None])[:, None]
        if family.equation_per_class:
            free = free & family.present[:, :, None]
            if self.columns.intercept is not None:  # no penalty settles the level of all the intercepts
                free[np.arange(len(free)), family.baselines, self.columns.intercept] = False
        return free

    @cached_property
    def scale(self) -> Array:
        """What multiplies each coefficient in the penalty."""
        scale = self.columns.scale[:, None] * np.ones(self.free.shape)
        if self.columns.intercept is not None:
            scale[:, :, self.columns.intercept] = 0
        return scale

    def penalty(self, strength: Array, lasso_share: float) -> PenaltyWeights:
        size = (np.minimum(strength, _STRONGEST) * self.weight)[:, None, None] * self.scale
        return PenaltyWeights(lasso_share * size, max(1 - lasso_share, _TIE_BREAK) * size * self.scale, self.free)

    def null(self) -> Array:
        """The intercepts alone; exact unless there is an offset."""
        theta, family = np.zeros(self.free.shape), self.family
        if self.columns.intercept is not None:
            intercepts = family.start(self.columns.mean_offset)[:, family.constants]
            theta[:, family.equations if family.equation_per_class else [0], self.columns.intercept] = intercepts
        return theta * self.free

    def in_design(self, theta: Array) -> Array:
        """(groups, equations, columns): as a model holds them, uncentred and against the baseline."""
        family, theta = self.family, self.columns.uncentred(theta)
        if not family.equation_per_class:
            return theta
        baseline = theta[np.arange(len(theta)), family.baselines][:, None]
        return (theta - baseline)[:, family.equations] * family.present[:, family.equations, None]

    def n_nonzero(self, theta: Array) -> Array:
        return np.count_nonzero(self.in_design(theta) * self.scale[:, :1], axis=(1, 2))

    def logits(self, theta: Array) -> list[Expr]:
        own = (self.contrasts @ theta).swapaxes(0, 1)
        return self.family.logits([linear(self.columns.layout, b, self.family.group) for b in own], (), self.offset)

    def row(self, theta: Array) -> RowTerms:
        return self.family.row(self.logits(theta))

    def expansion(self, row: RowTerms, active: Array | None) -> Steps[Expansion]:
        """One pass."""
        crosses = [Cross(score * self.share, self.columns.layout) for score in row.scores]
        sums = ask([Total(row.log_likelihood * self.share), *crosses], active)
        curving = self._large_curvature(row) if self.is_large else self._dense_curvature(row, active)
        (value, *found), curvature = yield from together([sums, curving])
        with np.errstate(invalid="ignore"):  # a step that overflowed is rejected, not reported
            gradient = self.contrasts.T @ np.stack(found, axis=1)
        return Expansion(value, gradient, curvature)

    def _dense_curvature(self, row: RowTerms, active: Array | None) -> Steps[Curvature]:
        grams = yield from ask([Gram(c * self.share, self.columns.layout) for c in row.curvatures.values()], active)
        if not self.family.equation_per_class:
            return DenseCurvature(grams[0])
        n_groups, width = grams[0].shape[:2]
        n_predictors = self.family.n_classes
        own, baseline = self.family.equations, self.family.baseline
        hessian = np.zeros((n_groups, n_predictors, width, n_predictors, width))
        for (a, b), gram in zip(row.curvatures, grams):
            hessian[:, own[a], :, own[b]] = hessian[:, own[b], :, own[a]] = gram
        with np.errstate(invalid="ignore"):  # moving every class alike changes nothing, so each row sums to zero
            hessian[:, baseline] = -hessian.sum(axis=1)
            hessian[:, :, :, baseline] = -hessian.sum(axis=3)
        return DenseCurvature(hessian.reshape(n_groups, n_predictors * width, -1))

    def _large_curvature(self, row: RowTerms) -> Steps[Curvature]:
        def between(a: int, b: int) -> Expr:
            signs = np.outer(self.contrasts[:, a], self.contrasts[:, b])
            return total(row.curvatures[min(i, j), max(i, j)] * signs[i, j] for i, j in np.argwhere(signs).tolist())

        pairs = [(a, b) for b in range(self.contrasts.shape[1]) for a in range(b + 1)]
        curvatures = {pair: between(*pair) * self.share for pair in pairs}
        return large_curvature(self.columns.layout, curvatures, self.family.group, len(self.fittable), self.n_rows)
