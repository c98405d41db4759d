"""An intercept for each level of a factor, absorbed or random. It enters a row's linear predictor as an offset does."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from logit_sql.design.factors import Factor
from logit_sql.expr.nodes import (
    ZERO,
    Array,
    Expr,
    coalesce,
    finite,
    fold,
    indicator,
    integer,
    pick,
    pick_by_group,
    total,
)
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
    # By the position of another absorbed factor, if rows do not link all their levels: each level's connected set.
    sets: Mapping[int, Array] = field(default_factory=dict)
    # Where three or more factors are redundant together: a change of their effects that leaves fitted rows within 1.
    idle: Array | None = None

    @cached_property
    def value(self) -> Expr:
        """A level without an effect gives null if it is absorbed, and zero, which is the median, if it is random."""
        known = finite(
            pick_by_group(self.group, self.factor.code, np.where(np.isinf(self.effects), np.nan, self.effects))
        )
        return coalesce(known, ZERO) if self.variable.role == "random" else known


def unlinked(intercepts: Sequence[LevelIntercepts]) -> Expr | None:
    """Whether the sum of a row's effects is arbitrary: two lie in different connected sets, or an idle change moves it.

    Null where a level has no effect.
    """

    def set_of(own: int, other: int) -> Expr:
        levels = intercepts[own]
        return finite(pick_by_group(levels.group, levels.factor.code, levels.sets[other]))

    pairs = [(a, b) for a, own in enumerate(intercepts) for b in own.sets if a < b]
    apart = [abs(set_of(a, b) - set_of(b, a)) > 0.5 for a, b in pairs]
    if moves := [pick_by_group(own.group, own.factor.code, own.idle) for own in intercepts if own.idle is not None]:
        apart.append(abs(total(moves)) > 1)
    return fold("or", apart) if apart else None


def null_if_unlinked(intercepts: Sequence[LevelIntercepts]) -> Expr:
    """Otherwise zero. It is a look-up, as the effects are, since passes over the fitted rows compute no nulls."""
    apart = unlinked(intercepts)
    return ZERO if apart is None else finite(pick(integer(indicator(apart)), np.array([0, np.nan])))
