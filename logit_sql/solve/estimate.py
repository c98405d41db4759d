"""What a solver returns."""

from dataclasses import dataclass, field
from functools import cached_property

from logit_sql.expr.nodes import Array, Expr
from logit_sql.solve.basis import Basis
from logit_sql.solve.linalg import Factored
from logit_sql.solve.newton import Summit
from logit_sql.solve.problem import Problem
from logit_sql.solve.separation import singularity


@dataclass
class Estimate:
    """A fit, in the working columns of its basis."""

    basis: Basis
    summit: Summit
    information: Array
    log_likelihood: Array
    converged: Array
    separated: Array  # (groups, parameters), for the model's own parameters
    drifts: list[Array] = field(default_factory=list)  # separating directions, in the order found

    @property
    def problem(self) -> Problem:
        return self.basis.problem

    @property
    def theta(self) -> Array:
        return self.summit.theta

    @property
    def logits(self) -> list[Expr]:
        return self.problem.logits(self.theta, self.drifts)

    @cached_property
    def factored(self) -> Factored:
        free = self.problem.free & self.converged[:, None]
        return Factored(self.information, free, singularity(self.drifts, len(free)), self.basis.large_factor)
