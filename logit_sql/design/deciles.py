"""Deciles of a sample of the rows, which every engine draws and cuts by the same rules.

Row i has the number (i * STRIDE % CYCLE + 0.5) / CYCLE. These spread evenly over any stretch of rows, so the order of
the rows cannot bias the sample. A row is drawn where that number times its group's `step` is below its weight, and then
stands for the greater of the two. Tied values stay together, in the tenth that holds their middle.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from logit_sql import execution
from logit_sql.aggregate.block import Block, Copy, copy_rows
from logit_sql.aggregate.passes import gathered, in_lanes
from logit_sql.aggregate.rows import Coding, Rows, T
from logit_sql.expr.nodes import ONE, Array

N_BINS = 10
CYCLE, STRIDE = 317_811, 196_418  # consecutive Fibonacci numbers
NUDGE = 1e-9  # so that rounding cannot decide the tenth of a value whose middle lies on a border
_ROUNDING = 1e-9  # values that differ by a smaller share of their size are taken as tied


class Tenths(NamedTuple):
    """The tenths that hold rows, in order of group and value."""

    group: Array
    low: Array
    high: Array
    weight: Array


@cache
def _numbers() -> Array:
    """Two cycles, so that a block can start anywhere in the first."""
    return np.tile(((np.arange(CYCLE) * STRIDE % CYCLE + 0.5) / CYCLE).astype(np.float32), 2)


class Sample:
    """A copy of some of the rows that are added to it. Nothing is drawn from them later, when they may have changed."""

    def __init__(self, coding: Coding, step: Array, drawn: Sequence[Block] = (), n_seen: int = 0) -> None:
        self._coding, self._step = coding, step
        self._parts = list(drawn)
        self.n_seen = n_seen

    def add(self, *blocks: Block, copy: Copy = copy_rows) -> None:
        parts = [part for block in blocks for part in block.split(CYCLE)]
        *firsts, self.n_seen = accumulate((part.n_rows for part in parts), initial=self.n_seen)
        lanes = execution.current().cores if len(parts) > 1 else 1
        if parts:
            chosen = list(in_lanes(lambda _, pair: self._chosen(*pair), zip(parts, firsts), lanes))
            self._parts.append(gathered(parts, chosen, copy, lanes))

    def _chosen(self, block: Block, first: int) -> Array:
        if not self._step.any():
            return np.arange(block.n_rows)
        numbers, step = _numbers()[first % CYCLE :][: block.n_rows], self._step
        with np.errstate(divide="ignore", over="ignore"):
            if self._coding.weight != ONE:
                return np.flatnonzero(numbers * self._of_group(step, block) < block.values[self._coding.weight])
            return np.flatnonzero(numbers < self._of_group((1 / step).astype(np.float32), block))

    def _of_group(self, values: Array, block: Block) -> Array:
        return values[0] if len(values) == 1 or not self._coding.group else values[block.values[self._coding.group]]

    def drawn(self) -> tuple[Block, Array]:
        """The rows, and the weight that each stands for."""
        block = Block.joined(self._parts)
        weight = np.ones(block.n_rows) if self._coding.weight == ONE else block.values[self._coding.weight]
        return block, np.maximum(weight, self._of_group(self._step, block))


class DrawingRows(Rows):
    """Rows in other processes, which draw the sample and keep it there."""

    @abstractmethod
    def draw_for_deciles(self, step: Array) -> None:
        """Call it before the first pass."""

    @abstractmethod
    def of_deciles_sample(self, function: Callable[[Sample], T]) -> T:
        """The function is sent to the sample, and only its result comes back."""


def tenths_of(group: Array, values: Array, weight: Array) -> Tenths:
    if len(values) and not group.any() and weight.min() == weight.max():
        return _equally_weighted(np.sort(values), weight[0])
    order = np.argsort(values)
    order = order[np.argsort(group[order], kind="stable")]
    group, values, weight = group[order], values[order], weight[order]
    first = _run_starts(group, values)
    group, values, weight = group[first], values[first], np.add.reduceat(weight, first)
    shares = weight / np.bincount(group, weight)[group]
    middle = (np.cumsum(shares) - shares / 2) - (np.cumsum(np.diff(group, prepend=group[:1]) > 0))
    first = _run_starts(group, np.clip(np.floor(N_BINS * middle + NUDGE), 0, N_BINS - 1))
    return Tenths(group[first], values[first], np.maximum.reduceat(values, first), np.add.reduceat(weight, first))


def _equally_weighted(in_order: Array, weight: float) -> Tenths:
    """Of one group. Only the ties that lie across a border need a look."""
    n, borders = len(in_order), np.arange(1, N_BINS)
    start, end = (np.searchsorted(in_order, in_order[borders * n // N_BINS], side) for side in ("left", "right"))
    bounds = np.unique([0, *np.where(N_BINS * (start + end) >= 2 * n * borders, start, end), n])
    return Tenths(
        np.zeros(len(bounds) - 1, int), in_order[bounds[:-1]], in_order[bounds[1:] - 1], weight * np.diff(bounds)
    )


def _run_starts(group: Array, key: Array) -> Array:
    return np.flatnonzero((np.diff(group, prepend=-1) != 0) | (np.diff(key, prepend=np.nan) != 0))


def cuts_and_shares(tenths: Tenths, n_groups: int) -> tuple[list[Array], Array]:
    """Each group's cuts, and (groups, N_BINS) the share of its weight in each bin."""
    cuts, shares = [], np.zeros((n_groups, N_BINS))
    for group in range(n_groups):
        low, high, weight = (part[tenths.group == group] for part in tenths[1:])
        slack = _ROUNDING * np.maximum(np.abs(low), np.abs(high))
        apart = np.flatnonzero(low[1:] - high[:-1] > np.minimum(slack[1:], slack[:-1]))
        if len(apart):
            cuts.append(np.array(list(map(_round_between, high[apart].tolist(), low[apart + 1].tolist()))))
            shares[group, : len(apart) + 1] = np.add.reduceat(weight, [0, *(apart + 1)]) / weight.sum()
        elif len(low):  # a constant, so that any other value is a change
            cuts.append(np.array([low[0], high[-1]]) + np.array([-1, 1]) * (slack[0] or _ROUNDING))
            shares[group, 1] = 1
        else:
            cuts.append(np.zeros(0))
    return cuts, shares


def _round_between(low: float, high: float) -> float:
    """A short number near the middle. A cut on a row's own value would leave its bin to the last bit of a sum."""
    return round((low + high) / 2, -math.floor(math.log10(0.49 * (high - low))))
