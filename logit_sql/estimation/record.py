"""What a fit knows beyond its model. It is not saved, so whatever needs it needs the rows too."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from logit_sql.design.observations import Observations
from logit_sql.errors import LogitError
from logit_sql.expr.nodes import Array, Expr
from logit_sql.solve.lanes import searches_at_once
from logit_sql.solve.problem import Problem
from logit_sql.solve.solution import Solution

Finding = tuple[int | np.integer, str, str | None, str]  # group, code, term, message


class Penalised(NamedTuple):
    """What stands for the solution in a fit with a penalty."""

    last_pass: tuple[list[Expr], Array]  # the logits, and the log-likelihood that the rows gave there


@dataclass(frozen=True)
class Estimation:
    observations: Observations
    problem: Problem  # in the design's own columns
    found: Solution | Penalised
    null_log_likelihood: Array
    status: Array
    n_units: Array | None  # the clusters or rows of counts that robust errors rest on
    no_std_error: Array  # (groups, parameters): where those units cannot estimate one

    @property
    def solution(self) -> Solution:
        if isinstance(self.found, Penalised):
            raise LogitError(
                "This rests on the likelihood at its maximum, which a fit with a penalty does not reach. "
                "Fit the model without the penalty."
            )
        return self.found

    @cached_property
    def several_peaks(self) -> Array:
        """(groups, parameters): where Firth's limits or test met several peaks. The coefficient table fills it."""
        return np.zeros(self.problem.free.shape, bool)

    @property
    def class_counts(self) -> Array:
        return self.observations.class_counts

    @property
    def refits_at_once(self) -> int:
        """How many can share a pass."""
        return searches_at_once(self.problem)
