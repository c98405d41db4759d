"""What a solver returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from logit_sql.expr.nodes import Array, Expr
from logit_sql.solve.basis import Basis
from logit_sql.solve.linalg import Cholesky
from logit_sql.solve.newton import NewtonResult
from logit_sql.solve.objective import LogLikelihood, Objective, Penalty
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
    penalty: Penalty | None = None
    # Where the likelihood ties rows together: the units' score products over the problem's layout, and their number.
    unit_scores: Callable[[], tuple[Array, Array]] | None = None
    n_absorbed: Array | int = 0  # level effects that were estimated beside the parameters
    several_peaks: Array | bool = False  # for each group, whether a penalised objective was seen to have them

    @property
    def n_parameters(self) -> Array:
        return self.problem.free.sum(axis=1) + self.n_absorbed

    @property
    def problem(self) -> Problem:
        return self.basis.problem

    @property
    def theta(self) -> Array:
        return self.newton.theta

    @property
    def logits(self) -> list[Expr]:
        return self.problem.logits(self.theta, self.separating_directions)

    @property
    def objective(self) -> Objective:
        return self.penalty(self.problem) if self.penalty else LogLikelihood(self.problem, self.separating_directions)

    @property
    def last_pass(self) -> tuple[list[Expr], Array]:
        """The logits before the last step, and the log-likelihood that the rows gave there."""
        logits = self.problem.logits(self.theta - self.newton.step, self.separating_directions)
        return logits, self.log_likelihood if self.penalty else self.newton.point.value

    @cached_property
    def cholesky(self) -> Cholesky:
        free = self.problem.free & self.converged[:, None]
        return Cholesky(
            self.information, free, singularity(self.separating_directions, len(free)), self.basis.large_factor
        )
