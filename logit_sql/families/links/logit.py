"""The logit link: p = 1 / (1 + exp(-eta))."""

from typing import NamedTuple

import numpy as np

from logit_sql.expr.nodes import Array, Expr, clamped_exp, exp_nonpositive, greatest, indicator, least, log
from logit_sql.families.links.base import BinaryTerms, SymmetricLink


class Logistic(NamedTuple):
    """log F(z), 1 - F(z) and F'(z) of the logistic function, none of which can overflow."""

    log_cdf: Expr
    tail: Expr
    density: Expr

    @classmethod
    def at(cls, z: Expr) -> "Logistic":
        small = exp_nonpositive(-abs(z))
        large = 1 / (1 + small)
        return cls(least(z, 0) + log(large), greatest(small, indicator(z < 0)) * large, small * large * large)


class Logit(SymmetricLink):
    scale = "log-odds"
    variance = np.pi**2 / 3
    log_odds = True

    def probability(self, eta: Expr) -> Expr:
        return 1 / (1 + clamped_exp(-eta))

    def quantile(self, p: Array) -> Array:
        return np.log(p) - np.log1p(-p)

    def derivatives(self, eta: Expr) -> tuple[Expr, Expr]:
        at = Logistic.at(eta)
        return at.density, at.density * (2 * at.tail - 1)

    def event_terms(self, eta: Expr) -> BinaryTerms:
        return BinaryTerms(*Logistic.at(eta))
