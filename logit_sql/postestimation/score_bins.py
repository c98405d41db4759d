"""Cutting scores into bins that keep their order, and finding a score's place in a sorted list."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from logit_sql.aggregate.aggregates import Total
from logit_sql.aggregate.rows import Coding, Steps, ask
from logit_sql.estimation.distributions import ratio
from logit_sql.expr.nodes import (
    ONE,
    Array,
    Expr,
    Layout,
    TermBlock,
    floor,
    greatest,
    integer,
    least,
    pick,
    where,
)
from logit_sql.postestimation.forecasts import Forecast

_FURTHEST = 40  # rows beyond this, such as separated ones, do not widen the bins


@dataclass(frozen=True)
class ScoreBins:
    """d / (spread + |d|) squeezes any distance from a group's centre into (-1, 1), most finely where most rows are."""

    score: Expr
    group: Expr | None
    centre: Array
    spread: Array
    n_bins: int

    @cached_property
    def number(self) -> Expr:
        distance = self.score - pick(self.group, self.centre)
        position = (distance / (pick(self.group, self.spread) + abs(distance)) + 1) * (self.n_bins / 2)
        return integer(least(floor(position), self.n_bins - 1))

    @cached_property
    def slot(self) -> Expr:
        """The bin, numbered through all groups."""
        return self.number if self.group is None else integer(self.group * self.n_bins + self.number)

    @cached_property
    def layout(self) -> Layout:
        return Layout((TermBlock(ONE, self.number, self.n_bins),))

    def slots_of(self, group: Array, scores: Array) -> Array:
        """As `slot`, by the same operations, which every engine rounds alike."""
        distance = scores - self.centre[group]
        position = (distance / (self.spread[group] + abs(distance)) + 1) * (self.n_bins / 2)
        return group * self.n_bins + np.minimum(position.astype(int), self.n_bins - 1)

    def score_at(self, group: Array, position: Array) -> Array:
        squeezed = np.clip(position * (2 / self.n_bins) - 1, -1 + 1e-12, 1 - 1e-12)
        return self.centre[group] + self.spread[group] * squeezed / (1 - np.abs(squeezed))

    def among(self, slots: Array) -> Expr:
        """1 for a row whose slot is marked, and otherwise 0."""
        return ONE if slots.all() else pick(self.slot, slots.ravel())


def score_bins(forecast: Forecast, coding: Coding, n_bins: int) -> Steps[ScoreBins]:
    centre, spread = np.zeros(coding.n_groups), np.ones(coding.n_groups)
    if n_bins > 1:
        bounded = least(greatest(forecast.score, -_FURTHEST), _FURTHEST)
        weight, first, second = yield from ask([Total(x * forecast.share) for x in (ONE, bounded, bounded * bounded)])
        centre = np.nan_to_num(ratio(first, weight))
        spread = 2 * np.sqrt(np.maximum(np.nan_to_num(ratio(second, weight)) - centre**2, 1e-12))
    return ScoreBins(forecast.score, coding.group, centre, spread, n_bins)


def last_reached(x: Expr, rising: Array, first: Expr, last: Expr, longest: int) -> Expr:
    """By bisection, the last position from `first` to `last` whose value is at most x; or else `first`."""
    found = first
    for power in reversed(range((longest - 1).bit_length())):
        further = least(found + 2**power, last)
        found = where(x < pick(integer(further), rising), found, further)
    return integer(found)
