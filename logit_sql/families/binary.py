"""Logit and probit. The event is class 1."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from statistics import NormalDist

import numpy as np

from logit_sql.expr.nodes import ZERO, Array, Expr, clamped_exp, exp_nonpositive, greatest, indicator, least, log, where
from logit_sql.families.base import Family, Logistic, RowTerms, along, expit, pushed


class Binary(Family):
    @staticmethod
    @abstractmethod
    def cdf(eta: Expr) -> Expr: ...

    @staticmethod
    @abstractmethod
    def quantile(p: Array) -> Array: ...

    @staticmethod
    @abstractmethod
    def derivatives(eta: Expr) -> tuple[Expr, Expr]:
        """The first two of the cdf."""

    @cached_property
    def sign(self) -> Expr:
        return 2 * self.outcome - 1

    def start(self, mean_offset: Array) -> Array:
        mixed = self.present.all(axis=1)
        share = np.divide(self.counts[:, 1], self.counts.sum(axis=1), out=np.full(len(self.counts), 0.5), where=mixed)
        return np.outer(self.quantile(share) - mean_offset, self.constants)

    def logits(self, etas: Sequence[Expr], separating: Sequence[Sequence[Expr]], offset: Expr) -> list[Expr]:
        return [pushed(etas[0] + offset, [direction[0] for direction in separating])]

    def class_scores(self, logits: Sequence[Expr]) -> list[Expr]:
        return [ZERO, logits[0]]

    def separation_gains(self, logits: Sequence[Expr]) -> list[Expr]:
        return [self.sign * logits[0]]

    def probabilities(self, etas: Sequence[Expr], separating: Sequence[Sequence[Expr]], offset: Expr) -> list[Expr]:
        (logit,) = self.logits(etas, separating, offset)
        return [self.cdf(-logit), self.cdf(logit)]

    def probability_derivatives(
        self, etas: Sequence[Expr], separating: Sequence[Sequence[Expr]], offset: Expr, *directions: Sequence[Expr]
    ) -> list[Expr]:
        slope = along(self.derivatives(self.logits(etas, separating, offset)[0]), [d[0] for d in directions])
        return [-slope, slope]


class Logit(Binary):
    @staticmethod
    def cdf(eta: Expr) -> Expr:
        return expit(eta)

    @staticmethod
    def derivatives(eta: Expr) -> tuple[Expr, Expr]:
        return Logistic.at(eta).derivatives

    @staticmethod
    def quantile(p: Array) -> Array:
        return np.log(p) - np.log1p(-p)

    def row(self, logits: Sequence[Expr]) -> RowTerms:
        at = Logistic.at(self.sign * logits[0])
        return RowTerms(at.log_cdf, [self.sign * at.tail], {(0, 0): at.density})


def _scaled_tail(z: Expr) -> Expr:
    """The normal tail beyond |z|, divided by exp(-z^2/2), which never underflows."""
    return 0.5 * Expr("erfcx", abs(z) * math.sqrt(0.5))


class Probit(Binary):
    has_odds = False

    @staticmethod
    def derivatives(eta: Expr) -> tuple[Expr, Expr]:
        density = exp_nonpositive(-0.5 * eta * eta) / math.sqrt(2 * math.pi)
        return density, -eta * density

    @staticmethod
    def cdf(eta: Expr) -> Expr:
        above = indicator(eta > 0)
        return above + (1 - 2 * above) * _scaled_tail(eta) * clamped_exp(-0.5 * eta * eta)

    @staticmethod
    def quantile(p: Array) -> Array:
        return np.vectorize(NormalDist().inv_cdf, otypes=[float])(p)

    def row(self, logits: Sequence[Expr]) -> RowTerms:
        z = self.sign * logits[0]
        # Below zero, both the cdf and the density are carried without their common exp(-z^2/2).
        bell = greatest(exp_nonpositive(-0.5 * z * z), indicator(z < 0))
        tail = _scaled_tail(z) * bell
        cdf = where(z < 0, tail, 1 - tail)
        mills = bell / (math.sqrt(2 * math.pi) * cdf)
        curvature = least(greatest(mills * (mills + z), 0), 1)
        return RowTerms(log(cdf) - 0.5 * least(z, 0) * z, [self.sign * mills], {(0, 0): curvature})
