"""An event or its absence, under any link. The event is class 1."""

from collections.abc import Sequence

import numpy as np

from logit_sql.aggregate.kernel import evaluated
from logit_sql.expr.nodes import Array, Expr, const
from logit_sql.families.base import Family, RowTerms, Separating, along, pushed


class Binary(Family):
    binary = True

    def start(self, mean_offset: Array) -> Array:
        mixed = self.present.all(axis=1)
        share = np.divide(self.counts[:, 1], self.counts.sum(axis=1), out=np.full(len(self.counts), 0.5), where=mixed)
        return np.outer(self.link.quantile(share) - mean_offset, self.constants)

    def null_log_likelihood(self) -> Array:
        if self.intercept:
            return super().null_log_likelihood()
        at_zero = [evaluated(chance, np.zeros(1))[0] for chance in (self.link.complement, self.link.probability)]
        return self.counts @ np.log(at_zero)

    def logits(self, etas: Sequence[Expr], separating: Separating, offset: Expr) -> list[Expr]:
        return [pushed(etas[0] + offset, [direction[0] for direction in separating])]

    def row(self, logits: Sequence[Expr]) -> RowTerms:
        terms = self.link.terms(logits[0], self.outcome)
        return RowTerms(terms.log_likelihood, [terms.score], {(0, 0): terms.curvature})

    def class_scores(self, logits: Sequence[Expr]) -> list[Expr]:
        return [const(float(self.link.quantile(np.array(0.5)))), logits[0]]

    def separation_gains(self, logits: Sequence[Expr]) -> list[Expr]:
        return [(2 * self.outcome - 1) * logits[0]]

    def probabilities(self, etas: Sequence[Expr], separating: Separating, offset: Expr) -> list[Expr]:
        (logit,) = self.logits(etas, separating, offset)
        return [self.link.complement(logit), self.link.probability(logit)]

    def probability_derivatives(
        self, etas: Sequence[Expr], separating: Separating, offset: Expr, *directions: Sequence[Expr]
    ) -> list[Expr]:
        slope = along(self.link.derivatives(self.logits(etas, separating, offset)[0]), [d[0] for d in directions])
        return [-slope, slope]
