"""The quadratic model that a proximal Newton step minimises, whichever way its Hessian is held.

With G groups, E linear predictors and W columns in the layout, coefficients and everything like them are (G, E, W).
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

from logit_sql.aggregate.rows import Steps
from logit_sql.expr.nodes import Array


class PenaltyWeights(NamedTuple):
    """The penalty is the sum of l1 |b| + l2 b^2 / 2, on the scale of the summed log-likelihood."""

    l1: Array
    l2: Array
    free: Array  # the other coefficients stay at zero


class Curvature(ABC):
    """H, minus the second derivative of the log-likelihood at some point."""

    @abstractmethod
    def minimiser(self, theta: Array, gradient: Array, penalty: PenaltyWeights, active: Array) -> Steps[Array]:
        """For the `active` groups, the b that minimises (b - theta)'H(b - theta) / 2 - gradient'(b - theta) + penalty.

        It may ask for further passes, where H is known only by its products.
        """
