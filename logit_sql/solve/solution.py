"""What a solver returns."""

from dataclasses import dataclass, field
from functools import cached_property

from logit_sql.expr.nodes import Array, Expr
from logit_sql.solve.basis import Basis
from logit_sql.solve.linalg import Cholesky
from logit_sql.solve.newton import NewtonResult
from logit_sql.solve.problem import Problem
from logit_sql.solve.separation import singularity


@dataclass
class Solution:
    """A fit, in the working columns of its basis."""

    basis: Basis
    newton: NewtonResult
    information: Array
    log_likelihood: Array
    converged: Array
    separated: Array  # (groups, parameters), for the model's own parameters
    separating_directions: list[Array] = field(default_factory=list)  # separating directions, in the order found

    @property
    def problem(self) -> Problem:
        return self.basis.problem

    @property
    def theta(self) -> Array:
        return self.newton.theta

    @property
    def logits(self) -> list[Expr]:
        return self.problem.logits(self.theta, self.separating_directions)

    @cached_property
    def cholesky(self) -> Cholesky:
        free = self.problem.free & self.converged[:, None]
        return Cholesky(
            self.information, free, singularity(self.separating_directions, len(free)), self.basis.large_factor
        )
