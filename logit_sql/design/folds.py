"""Dealing observations to folds at random, the same way on every call, without holding any of them."""

import math
from dataclasses import dataclass

import numpy as np

from logit_sql.aggregate.aggregates import Tally
from logit_sql.aggregate.rows import Steps, ask
from logit_sql.design.units import Units, draw_of, fraction
from logit_sql.expr.nodes import (
    ONE,
    Array,
    Expr,
    exp,
    floor,
    greatest,
    indicator,
    least,
    log,
    pick,
    sqrt,
    total,
    where,
)

_FEW_UNITS = 200  # for each fold; with more, chance alone makes the folds even enough
_DRAWN_SINGLY = 8  # the largest count whose observations each get a draw of their own
# Tukey's lambda distribution is close to the normal at this shape, and its quantiles need only powers.
_SHAPE = 0.135
_SPREAD = math.sqrt(2 / (1 + 2 * _SHAPE) - 2 * math.gamma(1 + _SHAPE) ** 2 / math.gamma(2 + 2 * _SHAPE))


def _binomial(n: Expr, chance: float, draws: list[Expr]) -> Expr:
    """Exact for a small n. For a larger one it is a rounded normal with the binomial's mean and variance."""
    singly = total(indicator((n > i + 0.5) & (draw < chance)) for i, draw in enumerate(draws))
    low, high = (exp(_SHAPE * log(greatest(tail, 1e-12))) for tail in (draws[0], 1 - draws[0]))
    deviation = sqrt(greatest(n * (chance * (1 - chance)) - 1 / 12, 0)) * (low - high) / _SPREAD
    return where(n > _DRAWN_SINGLY, least(greatest(floor(n * chance + deviation + 0.5), 0), n), singly)


@dataclass(frozen=True)
class Folds:
    draw: Expr
    group: Expr | None
    bounds: Array  # (groups, folds + 1): the draws at which each fold starts
    count: Expr  # the observations in a row that may go to different folds

    def held_out(self, fold: int) -> Expr:
        """The share of each row that is in the fold."""
        start, end = (pick(self.group, self.bounds[:, at]) for at in (fold, fold + 1))
        first = indicator(~(self.draw < start) & (self.draw < end))
        if self.count == ONE:
            return first
        # A row's other observations are divided between two halves of the folds, and so on down to one.
        others, low, high = greatest(floor(self.count - 0.5), 0), 0, self.bounds.shape[1] - 1
        count = others + 1
        while high - low > 1:
            middle = (low + high) // 2
            lower = _binomial(others, (middle - low) / (high - low), self._further_draws(middle))
            others, low, high = (lower, low, middle) if fold < middle else (others - lower, middle, high)
        return (first + others) / count

    @property
    def number(self) -> Expr:
        """The fold of a row's first observation."""
        return total(indicator(~(self.draw < pick(self.group, start))) for start in self.bounds.T[1:-1])

    def _further_draws(self, seed: int) -> list[Expr]:
        """The fractional parts of unrelated large multiples of a uniform number are as good as independent."""
        return [fraction(self.draw * int(m)) for m in np.random.RandomState(seed).randint(2**20, 2**28, _DRAWN_SINGLY)]


def deal(units: Units, group: Expr | None, n_folds: int, share: Expr = ONE) -> Steps[Folds]:
    """Deal the units, or a share of them that earlier folds left.

    A group with few units is cut at the quantiles of its draws, so that its folds are even.
    """
    draw, n_units = draw_of(units.key, seed=share != ONE), units.n_units
    count = ONE if units.count == ONE else units.count * share
    bounds = np.tile(np.arange(n_folds + 1) / n_folds, (len(n_units), 1))
    if (few := n_units <= _FEW_UNITS * n_folds).any():
        (seen,) = yield from ask([Tally(draw, (ONE,), pick(group, few) * share > 0)])
        starts = np.searchsorted(seen.group, np.arange(len(few) + 1))
        sizes = np.diff(starts)
        cut = sizes >= n_folds
        above = starts[:-1][cut, None] + sizes[cut, None] * np.arange(1, n_folds) // n_folds
        bounds[cut, 1:-1] = (seen.key[above - 1] + seen.key[above]) / 2
    return Folds(draw, group, bounds, count)
