"""Which results hold when the likelihood ties rows together. One that is not declared to hold is refused."""

from collections.abc import Collection

from logit_sql.errors import LogitError
from logit_sql.model.model import Model

# A result that needs only the coefficients and their covariance, or only describes the rows.
EVERY_STRUCTURE = frozenset({"matched", "absorbed", "random"})
# One that needs each row's probability as well, but not its error.
WITH_PROBABILITIES = frozenset({"absorbed", "random"})

NAMES = {"matched": "matched", "absorbed": "absorb", "random": "a random intercept"}
_REASONS = {
    "matched": "its rows are compared only within their sets, and have no probabilities of their own. "
    "Use odds_ratios() or term_tests(), or compare predict(kind='log_odds') within a set.",
    "absorbed": "it would take the levels' effects as known, though they were estimated from the same rows. "
    "Use odds_ratios(), term_tests() or performance(), or enter a factor of few levels as C().",
    "random": "it would take the levels' effects as known and the rows as independent. "
    "Use odds_ratios(), term_tests() or performance(), or fit with cluster in place of the random intercept.",
}


def refuse_structure(model: Model, what: str, allowed: Collection[str] = ()) -> None:
    if (structure := model.spec.structure) and structure not in allowed:
        raise LogitError(f"{what} does not apply to a fit with {NAMES[structure]}: {_REASONS[structure]}")
