"""Proportional odds: logit P(Y <= j) = threshold_j - x'b.

A row has two linear predictors, the cuts above and below its class. Thresholds come first among the
parameters, and stand in for the design's constant. The likelihood is written for the logit link.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np

from logit_sql.expr.nodes import (
    ONE,
    ZERO,
    Array,
    Expr,
    Layout,
    TermBlock,
    exp_nonpositive,
    greatest,
    indicator,
    log,
    pick,
    pick_by_group,
    where,
)
from logit_sql.families.base import FAR, Family, Placement, RowTerms, Separating, along, pushed
from logit_sql.families.links.logit import Logistic


def _any_before(present: Array) -> Array:
    return present.cumsum(axis=-1) - present > 0


class Ordinal(Family):
    ordered = True
    predictor_sign = -1

    @property
    def n_cuts(self) -> int:
        return self.n_classes - 1

    @cached_property
    def columns(self) -> Array:
        return np.concatenate([np.zeros(self.n_cuts, int), np.arange(1, self.n_columns)])

    @cached_property
    def _has_above(self) -> Array:
        return _any_before(self.present[:, ::-1])[:, ::-1]

    @cached_property
    def _has_below(self) -> Array:
        return _any_before(self.present)

    @cached_property
    def next_class(self) -> Array:
        """For each threshold, the nearest class above it that the group has."""
        at_or_above = np.where(self.present, np.arange(self.n_classes), self.n_cuts)
        return np.minimum.accumulate(at_or_above[:, ::-1], axis=1)[:, ::-1][:, 1:]

    @cached_property
    def has_cut(self) -> Array:
        """(groups, thresholds): the group has the class below the threshold, and some class above it."""
        return (self.present & self._has_above)[:, :-1]

    def parameter_names(self, columns: Sequence[str], classes: Sequence[str]) -> Array:
        labels = np.array(classes, object)
        next_class = self.next_class[:1] if self.present.all() else self.next_class
        names = np.repeat(super().parameter_names(columns, classes), len(next_class), axis=0)
        names[:, : self.n_cuts] = labels[:-1] + "|" + labels[next_class]
        return names

    def predictors_in_force(self) -> Array:
        return self.has_cut

    def has_finite_effect(self, has_class: Array, present: Array) -> Array:
        """Rows of one middle class have one."""
        below, above = _any_before(present), _any_before(present[..., ::-1])[..., ::-1]
        return np.asarray((has_class & below).any(axis=-1) & (has_class & above).any(axis=-1))

    def limiting_count(self, counts: Array) -> Array:
        return counts.sum(axis=1) - counts.max(axis=1)

    def estimable(self) -> Array:
        estimable = super().estimable()
        estimable[:, : self.n_cuts] = self.has_cut
        return estimable

    def column_sharing(self) -> Array:
        sharing = super().column_sharing()
        sharing[: self.n_cuts] = -1
        sharing[: self.n_cuts, : self.n_cuts] = np.eye(self.n_cuts)
        return sharing

    def placements(self, layout: Layout, slots: Array) -> tuple[Layout, list[Placement]]:
        slopes = np.broadcast_to(slots[1:], (len(self.counts), len(slots) - 1))
        own_class = np.broadcast_to(np.arange(self.n_cuts), self.next_class.shape)
        parameters, signs = np.arange(len(self.columns)), np.where(self.constants, 1.0, -1.0)
        return layout.extended([TermBlock(ONE, self.outcome, self.n_classes)]), [
            Placement(parameters, np.hstack([layout.width + classes, slopes]), signs)
            for classes in (own_class, self.next_class)
        ]

    def start(self, mean_offset: Array) -> Array:
        below, above = (np.cumsum(self.counts, axis=1)[:, :-1], np.cumsum(self.counts[:, ::-1], axis=1)[:, -2::-1])
        theta = np.zeros((len(self.counts), len(self.columns)))
        odds = np.divide(below, above, out=np.ones_like(below), where=self.has_cut)
        theta[:, : self.n_cuts] = (np.log(odds) + mean_offset[:, None]) * self.has_cut
        return theta

    @cached_property
    def _inner(self) -> list[Expr]:
        """Whether the row's class has a cut above it, and below it."""
        if self.present.all():
            return [self.outcome < self.n_cuts, self.outcome > 0]
        return [pick_by_group(self.group, self.outcome, has) > 0.5 for has in (self._has_above, self._has_below)]

    def logits(self, etas: Sequence[Expr], separating: Separating, offset: Expr) -> list[Expr]:
        return [
            where(
                self._inner[side], pushed(etas[side] - offset, [direction[side] for direction in separating]), open_end
            )
            for side, open_end in enumerate((FAR, -FAR))
        ]

    def row(self, logits: Sequence[Expr]) -> RowTerms:
        # F(u) - F(l) = F(u) F(-l) (1 - exp(l - u)), which keeps its precision in both tails.
        upper, lower = Logistic.at(logits[0]), Logistic.at(-logits[1])
        gap = logits[0] - logits[1]
        closing = exp_nonpositive(-greatest(gap, 1e-14))
        pull = closing / (1 - closing)
        stiffness = pull * (1 + pull)
        # Thresholds out of order make the likelihood so poor that the solver shortens its step.
        disorder = 1e30 * indicator(~(gap > 0))
        return RowTerms(
            upper.log_cdf + lower.log_cdf + log(1 - closing) - disorder,
            [upper.tail + pull, -(lower.tail + pull)],
            {(0, 0): upper.density + stiffness, (0, 1): -stiffness, (1, 1): lower.density + stiffness},
        )

    def separation_gains(self, logits: Sequence[Expr]) -> list[Expr]:
        return [logits[0], -logits[1]]

    @cached_property
    def _in_force(self) -> Array:
        """The threshold at each cut. A class that the group lacks has the same one above it as below it."""
        return np.maximum.accumulate(np.where(self.has_cut, np.arange(self.n_cuts), 0), axis=1)

    def score_coefficients(self, theta: Array) -> Array:
        coefficients = np.empty((len(theta), self.n_cuts, self.n_columns))
        coefficients[:, :, 0] = np.take_along_axis(theta, self._in_force, axis=1)
        coefficients[:, :, 1:] = -theta[:, None, self.n_cuts :]
        return coefficients

    def score_gradient(self, gradient: Array) -> Array:
        thresholds = np.zeros(self._in_force.shape)
        np.add.at(thresholds, (np.arange(len(gradient))[:, None], self._in_force), gradient[:, :, 0])
        return np.hstack([thresholds, -gradient[:, :, 1:].sum(axis=1)])

    def _cuts(self, etas: Sequence[Expr], separating: Separating, offset: Expr) -> list[Expr]:
        cuts = []
        for j, eta in enumerate(etas):
            cut = pushed(eta - offset, [direction[j] for direction in separating])
            beyond = np.where(self._has_above[:, j], np.where(self._has_below[:, j + 1], 0, -3 * FAR), 3 * FAR)
            cuts.append(cut + pick(self.group, beyond) if beyond.any() else cut)
        return cuts

    def probabilities(self, etas: Sequence[Expr], separating: Separating, offset: Expr) -> list[Expr]:
        cuts = self._cuts(etas, separating, offset)
        at_most = list(map(self.link.probability, cuts))
        return [at_most[0], *(upper - lower for lower, upper in pairwise(at_most)), self.link.complement(cuts[-1])]

    def probability_derivatives(
        self, etas: Sequence[Expr], separating: Separating, offset: Expr, *directions: Sequence[Expr]
    ) -> list[Expr]:
        cuts = enumerate(self._cuts(etas, separating, offset))
        at_cuts = [along(self.link.derivatives(cut), [d[j] for d in directions]) for j, cut in cuts]
        return [upper - lower for lower, upper in pairwise([ZERO, *at_cuts, ZERO])]
