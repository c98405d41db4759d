"""The probit link: p is the normal distribution function at eta."""

import math
from statistics import NormalDist

import numpy as np

from logit_sql.expr.nodes import Array, Expr, clamped_exp, exp_nonpositive, greatest, indicator, least, log, where
from logit_sql.families.links.base import BinaryTerms, SymmetricLink


def _scaled_tail(z: Expr) -> Expr:
    """The normal tail beyond |z|, divided by exp(-z^2/2), which never underflows."""
    return 0.5 * Expr("erfcx", abs(z) * math.sqrt(0.5))


class Probit(SymmetricLink):
    scale = "probit"
    variance = 1.0

    def probability(self, eta: Expr) -> Expr:
        above = indicator(eta > 0)
        return above + (1 - 2 * above) * _scaled_tail(eta) * clamped_exp(-0.5 * eta * eta)

    def quantile(self, p: Array) -> Array:
        return np.vectorize(NormalDist().inv_cdf, otypes=[float])(p)

    def derivatives(self, eta: Expr) -> tuple[Expr, Expr]:
        density = exp_nonpositive(-0.5 * eta * eta) / math.sqrt(2 * math.pi)
        return density, -eta * density

    def event_terms(self, eta: Expr) -> BinaryTerms:
        # Below zero, both the cdf and the density are carried without their common exp(-eta^2/2).
        bell = greatest(exp_nonpositive(-0.5 * eta * eta), indicator(eta < 0))
        tail = _scaled_tail(eta) * bell
        cdf = where(eta < 0, tail, 1 - tail)
        mills = bell / (math.sqrt(2 * math.pi) * cdf)
        curvature = least(greatest(mills * (mills + eta), 0), 1)
        return BinaryTerms(log(cdf) - 0.5 * least(eta, 0) * eta, mills, curvature)
