"""An intercept for each level of a factor, absorbed or random. It enters a row's linear predictor as an offset does."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from logit_sql.design.factors import Factor
from logit_sql.expr.nodes import ZERO, Array, Expr, coalesce, finite, pick_by_group
from logit_sql.formula.terms import Variable


@dataclass(frozen=True, eq=False)
class LevelIntercepts:
    """Arrays are (groups, levels)."""

    variable: Variable  # its role is "absorbed" or "random"
    factor: Factor
    group: Expr | None
    # NaN where a group lacks the level. Infinite where an absorbed level was set aside for having one outcome.
    effects: Array
    n: Array  # observations
    std_errors: Array | None = None  # of a random intercept's effects, given the other parameters

    @cached_property
    def value(self) -> Expr:
        """A level without an effect gives null if it is absorbed, and zero, which is the median, if it is random."""
        known = finite(
            pick_by_group(self.group, self.factor.code, np.where(np.isinf(self.effects), np.nan, self.effects))
        )
        return coalesce(known, ZERO) if self.variable.role == "random" else known
