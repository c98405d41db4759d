"""What Newton's method maximises."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from logit_sql.aggregate.rows import Steps
from logit_sql.expr.nodes import Array
from logit_sql.solve.problem import Point, Problem


class Objective(ABC):
    @abstractmethod
    def evaluate(self, theta: Array, active: Array) -> Steps[Point]:
        """The value, gradient and Hessian of each of the `active` groups, from passes over the rows."""


@dataclass(frozen=True)
class LogLikelihood(Objective):
    """With the rows that any separating directions move taken to their limit."""

    problem: Problem
    directions: Sequence[Array] = ()

    def evaluate(self, theta: Array, active: Array) -> Steps[Point]:
        return self.problem.evaluate(self.problem.logits(theta, self.directions), active)


# A penalty makes a problem's penalised objective, whose points are PenalisedPoints.
Penalty = Callable[[Problem], Objective]


@dataclass
class PenalisedPoint(Point):
    log_likelihood: Array  # these two are without the penalty
    information: Array
    may_bend: Array  # whether some row is so uncertain that there may be another peak
    score: Array  # the gradient without the penalty
