"""Exact quantiles from a few passes, each of which returns a bounded number of sums.

A histogram finds the bin that holds each wanted rank. A bin of few rows is opened into its values. A crowded one gives
its own range, which is a single value if the rows tie, and otherwise gets a histogram of its own.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from logit_sql import execution
from logit_sql.aggregate.aggregates import Cross, Least, Range, Tallied, Tally, Total
from logit_sql.aggregate.rows import Rows, Steps, ask, together
from logit_sql.errors import SourceChanged, UnexpectedMissing
from logit_sql.expr.nodes import (
    ONE,
    Array,
    Expr,
    Layout,
    TermBlock,
    floor,
    fold,
    greatest,
    indicator,
    integer,
    least,
    log,
    pick,
    where,
)

_MOST_BINS, _FEWEST_BINS = 16_384, 16
_CELLS = 1_000_000  # in the histograms of one pass, over all groups
_LEAST_OPENED = 32  # rows in a bin that is opened however many groups there are
_SMALLEST = 5e-324
_UNWANTED = -1  # in place of a rank
_NO_BIN = -2  # not even next to one


class Quantiles(NamedTuple):
    values: Array  # (groups, probabilities)
    neighbours: Array  # the values of the rows that they lie at or between


def quantiles(x: Expr, probabilities: Array, rows: Rows, only: Expr | None = None) -> Steps[Quantiles]:
    """R's type 7, of the rows where `only` holds, each repeated by its whole weight.

    A group with no such rows gets NaN.
    """
    coding = rows.coding
    if coding.weight != ONE:
        only = coding.weight > 0 if only is None else only & (coding.weight > 0)
    search = _Search(x if only is None else where(only, x, 0), only, coding.group, coding.n_groups)
    small = coding.n_rows <= min(execution.current().small_rows, execution.current().ranked_rows)
    if small:
        (tallied,) = yield from ask([Tally(search.x, (ONE,), only)])
        n = np.bincount(tallied.group, tallied.sums[:, 0], coding.n_groups)
    else:
        (n,), (low, high) = yield from together([ask([Total(search.count(only))]), search.range_where(only)])
        if not np.isfinite([low[n > 0], high[n > 0]]).all():
            raise UnexpectedMissing

    last = np.rint(n)[:, None] - 1
    place = 1 + last * np.asarray(probabilities, float)  # from 1, so that it rounds as R's does
    ranks = np.where(last < 0, _UNWANTED, np.hstack([np.floor(place), np.ceil(place)]) - 1).astype(np.int64)
    if small:
        values = _at_ranks(tallied, ranks)
    else:
        inner = yield from search.within(np.where((ranks == 0) | (ranks == last), _UNWANTED, ranks), low, high)
        values = np.where(ranks == 0, low[:, None], np.where(ranks == last, high[:, None], inner))
    below, above = np.hsplit(np.where(last < 0, np.nan, values), 2)
    share = place - np.floor(place)
    return Quantiles(np.where(below == above, below, (1 - share) * below + share * above), values[ranks >= 0])


def _holding(group: Array, counts: Array, ranks: Array) -> tuple[Array, Array]:
    """Among entries in order of group and value: the one that holds each rank, and the rank within that entry."""
    starts = np.concatenate([[0], np.cumsum(np.rint(counts).astype(np.int64))])
    bounds = starts[np.searchsorted(group, np.arange(len(ranks) + 1))]
    if (ranks >= np.diff(bounds)[:, None]).any():
        raise SourceChanged
    overall = bounds[:-1, None] + np.maximum(ranks, 0)
    entry = np.minimum(np.searchsorted(starts[1:], overall, "right"), len(counts) - 1)
    return entry, overall - starts[entry]


def _at_ranks(tallied: Tallied, ranks: Array) -> Array:
    entry, _ = _holding(tallied.group, tallied.sums[:, 0], ranks)
    return np.where(ranks < 0, np.nan, np.append(tallied.key, np.nan)[entry])


@dataclass(frozen=True)
class _Search:
    """For the values at some ranks, which count from 0 and have the shape (groups, ranks)."""

    x: Expr
    only: Expr | None
    group: Expr | None
    n_groups: int

    @staticmethod
    def count(condition: Expr | None) -> Expr:
        return ONE if condition is None else where(condition, 1, 0)

    def among(self, condition: Expr) -> Expr:
        return condition if self.only is None else self.only & condition

    def own(self, by_group: Array) -> Expr:
        return pick(self.group, by_group)

    def range_where(self, condition: Expr | None) -> Steps[tuple[Array, Array]]:
        if condition is None:
            (ends,) = yield from ask([Range(self.x)])
            return ends[:, 0], -ends[:, 1]
        low, minus_high = yield from ask([Least(where(condition, end, np.inf)) for end in (self.x, -self.x)])
        return low, -minus_high

    def within(self, ranks: Array, low: Array, high: Array, depth: int = 0, n_ranks: int = 0) -> Steps[Array]:
        """`low` and `high` are values of each group, between which its ranks lie. All `n_ranks` share a budget."""
        values = np.where(ranks < 0, np.nan, low[:, None])
        ranks = np.where((low < high)[:, None], ranks, _UNWANTED)
        active = (ranks >= 0).any(axis=1)
        if not active.any():
            return values
        low, high, n_ranks = np.where(active, low, 0), np.where(active, high, 1), n_ranks or ranks.shape[1]
        n_bins = int(np.clip(_CELLS // (self.n_groups * (n_ranks if depth else 1)), _FEWEST_BINS, _MOST_BINS))
        x, inside, earlier = self.x, self.only, []
        if depth or not active.all():
            x = least(greatest(x, self.own(low)), self.own(high))
            inside, earlier = self.among(x.equals(self.x)), [Total(indicator(self.among(self.x < self.own(low))))]
        # Equal bins would take hundreds of passes over values of every magnitude.
        by_magnitude = depth >= 2 and depth % 2 == 0
        in_bin = (self._magnitude_bin if by_magnitude else self._equal_bin)(x, low, high, n_bins - 1)
        layout = Layout((TermBlock(ONE, in_bin, n_bins),))
        counts, *before = yield from ask([Cross(self.count(inside), layout), *earlier])

        wanted = ranks >= 0
        local = np.where(wanted, ranks - np.rint(sum(before, np.zeros(self.n_groups)))[:, None], _UNWANTED)
        entry, rank_in_bin = _holding(np.arange(self.n_groups).repeat(n_bins), counts.ravel(), local.astype(np.int64))
        bins = entry % n_bins
        most_rows = max(execution.current().ranked_rows // int(wanted.sum()), _LEAST_OPENED)
        opened = wanted & (counts.ravel()[entry] <= most_rows) & (not by_magnitude)

        def in_bins(chosen: Array, margin: int = 0) -> Expr:
            matches = abs(in_bin - self.own(chosen)) < margin + 0.5 if margin else in_bin.equals(self.own(chosen))
            return matches if inside is None else inside & matches

        def from_opened() -> Steps[None]:
            chosen = _distinct_by_group(np.where(opened, bins, _NO_BIN))
            (tallied,) = yield from ask([Tally(self.x, (ONE,), fold("or", [in_bins(c) for c in chosen]))])
            kept = np.zeros_like(counts)
            kept.ravel()[entry[opened]] = counts.ravel()[entry[opened]]
            ahead = np.rint(np.cumsum(kept, axis=1) - kept).astype(np.int64).ravel()[entry]
            values[opened] = _at_ranks(tallied, np.where(opened, ahead + rank_in_bin, _UNWANTED))[opened]

        def from_crowded(chosen: Array) -> Steps[None]:
            # A rounded logarithm may put neighbouring values out of order, so the bins on either side come too.
            ends = yield from self.range_where(in_bins(chosen, margin=int(by_magnitude)))
            held = wanted & ~opened & (bins == chosen[:, None])
            values[held] = (yield from self.within(np.where(held, ranks, _UNWANTED), *ends, depth + 1, n_ranks))[held]

        crowded = _distinct_by_group(np.where(wanted & ~opened, bins, _NO_BIN))
        yield from together([*([from_opened()] if opened.any() else []), *map(from_crowded, crowded)])
        return values

    def _equal_bin(self, x: Expr, low: Array, high: Array, last_bin: int) -> Expr:
        """No step can reverse the order of two values. The lowest, often a heap of zeros, has bin 0 to itself."""
        if max(high.max(), -low.min()) > 8e307:  # the difference could overflow
            scale = np.where(np.maximum(high, -low) > 8e307, 0.5, 1)
            x, low, high = x * self.own(scale), low * scale, high * scale
        if self.only is not None:
            x = where(self.only, x, self.own(low))
        return integer(-floor((self.own(low) - x) / self.own(high - low) * last_bin))

    def _magnitude_bin(self, x: Expr, low: Array, high: Array, last_bin: int) -> Expr:
        start, end = (np.sign(v) * (np.log(np.maximum(np.abs(v), _SMALLEST)) + 745) for v in (low, high))
        size = log(greatest(abs(x), _SMALLEST)) + 745
        signed = where(x < 0, -size, where(x > 0, size, 0))
        width = np.maximum((end - start) / last_bin, 1e-9)  # far above a logarithm's rounding
        return integer(least(greatest(floor((signed - self.own(start)) / self.own(width)), 0), last_bin))


def _distinct_by_group(bins: Array) -> list[Array]:
    """Each group's first distinct bin, then each one's second, and so on."""
    found = []
    while (bins >= 0).any():
        found.append(bins.max(axis=1))
        bins = np.where(bins == found[-1][:, None], _NO_BIN, bins)
    return found
