"""The complementary log-log link: p = 1 - exp(-h), where h = exp(eta) is the cumulative hazard."""

import numpy as np

from logit_sql.expr.nodes import Array, Expr, clamped_exp, exp_nonpositive, greatest, least, log, where
from logit_sql.families.links.base import BinaryTerms, Link

_SMALL = 0.01  # below this hazard, 1 - exp(-h) loses digits, so a series serves


def _hazard(eta: Expr) -> Expr:
    """Capped at 1e60, where every row is long since certain, so that sums cannot overflow."""
    small = exp_nonpositive(-abs(eta))
    return where(eta > 0, 1 / greatest(small, 1e-60), small)


def _excess(hazard: Expr) -> Expr:
    """h / p - 1, for a small hazard."""
    h = least(hazard, _SMALL)
    return h * (1 / 2 + h * (1 / 12 - h * h / 720))


class Cloglog(Link):
    scale = "complementary log-log"
    variance = np.pi**2 / 6

    def probability(self, eta: Expr) -> Expr:
        hazard = clamped_exp(eta)
        return where(hazard < _SMALL, hazard / (1 + _excess(hazard)), 1 - self.complement(eta))

    def complement(self, eta: Expr) -> Expr:
        return clamped_exp(-clamped_exp(eta))

    def quantile(self, p: Array) -> Array:
        return np.log(-np.log1p(-p))

    def derivatives(self, eta: Expr) -> tuple[Expr, Expr]:
        hazard = _hazard(eta)
        density = hazard * exp_nonpositive(-hazard)
        return density, density * (1 - hazard)

    def terms(self, eta: Expr, outcome: Expr) -> BinaryTerms:
        hazard = _hazard(eta)
        small, survival = hazard < _SMALL, exp_nonpositive(-hazard)
        p = greatest(1 - survival, _SMALL / 2)  # only used where the hazard is not small
        excess = where(small, _excess(hazard), hazard / p - 1)
        log_p = where(small, eta, 0) + log(where(small, 1 / (1 + excess), p))
        score, missed = survival * (1 + excess), (1 - outcome) * hazard
        return BinaryTerms(outcome * log_p - missed, outcome * score - missed, outcome * score * excess + missed)
