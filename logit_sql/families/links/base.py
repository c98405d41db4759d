"""What a link must provide. Each expression must stay finite for any finite linear predictor, `eta`."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

from logit_sql.expr.nodes import Array, Expr


class BinaryTerms(NamedTuple):
    """One row's log-likelihood, its first derivative in eta, and minus its second."""

    log_likelihood: Expr
    score: Expr
    curvature: Expr


class Link(ABC):
    scale: ClassVar[str]  # what the linear predictor is called, as in "0.4 on the probit scale"
    variance: ClassVar[float]  # of the latent error whose distribution function is the probability
    log_odds: ClassVar[bool] = False  # whether it is the log of the odds

    @abstractmethod
    def probability(self, eta: Expr) -> Expr:
        """Of the event. It must be null where eta is, since that is how a row goes unscored."""

    @abstractmethod
    def complement(self, eta: Expr) -> Expr:
        """1 - probability, without subtracting."""

    @abstractmethod
    def quantile(self, p: Array) -> Array:
        """The eta at which the probability is p."""

    @abstractmethod
    def derivatives(self, eta: Expr) -> tuple[Expr, Expr]:
        """The first two of the probability."""

    @abstractmethod
    def terms(self, eta: Expr, outcome: Expr) -> BinaryTerms:
        """For an outcome of 0 or 1. The log-likelihood must be concave in eta."""


class SymmetricLink(Link):
    """A non-event at eta is as likely as an event at -eta."""

    @abstractmethod
    def event_terms(self, eta: Expr) -> BinaryTerms: ...

    def complement(self, eta: Expr) -> Expr:
        return self.probability(-eta)

    def terms(self, eta: Expr, outcome: Expr) -> BinaryTerms:
        sign = 2 * outcome - 1
        own = self.event_terms(sign * eta)
        return own._replace(score=sign * own.score)
