"""Rows in order of their predicted probability, summarised exactly or, past a size, in fine bins."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from logit_sql import execution
from logit_sql.aggregate.aggregates import Cross, Tallied, Tally, Total, combined
from logit_sql.aggregate.kernel import evaluated
from logit_sql.aggregate.rows import Steps, ask
from logit_sql.estimation.distributions import ratio
from logit_sql.expr.nodes import (
    ONE,
    Array,
    Expr,
    Layout,
    TermBlock,
    floor,
    greatest,
    indicator,
    integer,
    least,
    log,
    pick,
    pick_by_group,
)
from logit_sql.postestimation.model_data import ModelData

_EXACT_GROUPED_ROWS = 4_000_000  # in small groups, every distinct score is kept up to here
_BIN_BUDGET = 2_000_000  # over all groups and classes
_GRAIN = 2.0**32  # scores are rounded, so that equal rows tie whatever the order of their sums
WEIGHT, EVENTS, EXPECTED, COUNT = range(4)


@dataclass(frozen=True)
class Ranking:
    """Entries in order of group and score. An entry is one distinct score, or one bin."""

    entries: Tallied
    cut_above: Array  # a probability between each entry's and the next one's
    n_groups: int
    exact: bool

    @cached_property
    def bounds(self) -> Array:
        """Where each group's entries start, and where the last end."""
        return np.searchsorted(self.entries.group, np.arange(self.n_groups + 1))

    def by_group(self, values: Array) -> Array:
        return np.bincount(self.entries.group, values, self.n_groups)

    def running(self, values: Array) -> Array:
        """The sum up to and including each entry, within its group."""
        sums = np.concatenate([[0], np.cumsum(values)])
        return sums[1:] - sums[self.bounds[self.entries.group]]

    def around_quantiles(self, n_parts: int) -> tuple[Array, Array]:
        """(groups, cuts): the entries just below and above each type-7 quantile; equal where it is a value."""
        counts = np.rint(self.entries.sums[:, COUNT]).astype(np.int64)
        ends = np.concatenate([[0], np.cumsum(counts)])
        before, n = ends[self.bounds[:-1], None], np.diff(ends[self.bounds])[:, None]
        whole, part = np.divmod(np.maximum(n - 1, 0) * np.arange(1, n_parts), n_parts)
        low, high = (np.searchsorted(ends[1:], before + rank, "right") for rank in (whole, whole + (part > 0)))
        return np.minimum(low, len(counts) - 1), np.minimum(high, len(counts) - 1)


def _score(analysis: ModelData, k: int) -> tuple[Expr, Callable[[Array], Array]]:
    """What class k is ranked by, and the way back to a probability."""
    model, family = analysis.model, analysis.model.family
    if family.binary:
        (logit,) = model.logits
        return least(greatest(logit, -800), 800), lambda scores: evaluated(family.link.probability, scores)
    return log(greatest(model.probabilities()[k], 1e-300)), lambda scores: np.exp(np.minimum(scores, 0))


def ranking(analysis: ModelData, k: int, exact_quantiles: int | None = None) -> Steps[Ranking]:
    """With `exact_quantiles`, the bins that hold those quantiles are opened into their distinct scores."""
    model, n_rows, n_groups = analysis.model, analysis.rows.coding.n_rows, len(analysis.groups)
    raw, to_probability = _score(analysis, k)
    score = floor(raw * _GRAIN + 0.5) * (1 / _GRAIN)
    values = (
        ONE,
        indicator(model.outcome.code.equals(k)),
        greatest(model.probabilities()[k], 1e-200),
        analysis.per_weight,
    )
    if n_rows <= max(execution.current().ranked_rows, min(_EXACT_GROUPED_ROWS, 10_000 * (n_groups - 1))):
        (entries,) = yield from ask([Tally(score, values)])
        return Ranking(entries, to_probability((entries.key + np.roll(entries.key, -1)) / 2), n_groups, True)

    bounded = least(greatest(raw, -40), 40)
    weight, first, second = yield from ask([Total(ONE), Total(bounded), Total(bounded * bounded)])
    centre = np.nan_to_num(ratio(first, weight))
    spread = 2 * np.sqrt(np.maximum(np.nan_to_num(ratio(second, weight)) - centre**2, 1e-12))
    n_curves = n_groups * (1 if model.options.kind.binary else model.family.n_classes)
    n_bins = int(np.clip(_BIN_BUDGET // n_curves, 16, execution.current().rank_bins))
    # d / (spread + |d|) squeezes any distance from the centre into (-1, 1), most finely where most rows are.
    distance = score - pick(model.groups.code, centre)
    position = (distance / (pick(model.groups.code, spread) + abs(distance)) + 1) * (n_bins / 2)
    in_bin = integer(least(floor(position), n_bins - 1))
    layout, distinct = Layout((TermBlock(ONE, in_bin, n_bins),)), list(dict.fromkeys(values))
    sums = dict(zip(distinct, (yield from ask([Cross(value, layout) for value in distinct]))))
    group, bins = np.nonzero(sums[ONE])

    def score_at(place: Array) -> Array:
        squeezed = np.clip(place * (2 / n_bins) - 1, -1 + 1e-12, 1 - 1e-12)
        return centre[group] + spread[group] * squeezed / (1 - np.abs(squeezed))

    entries = Tallied(group, score_at(bins + 0.5), np.column_stack([sums[value][group, bins] for value in values]))
    binned = Ranking(entries, to_probability(score_at(bins + 1.0)), n_groups, False)
    if not exact_quantiles:
        return binned
    opened = np.zeros((n_groups, n_bins), bool)
    holding = np.concatenate([*map(np.ravel, binned.around_quantiles(exact_quantiles)), binned.bounds[1:] - 1])
    holding = np.concatenate([holding, np.minimum(binned.bounds[:-1], len(group) - 1)])
    opened[group[holding], bins[holding]] = True
    (inside,) = yield from ask([Tally(score, values, pick_by_group(model.groups.code, in_bin, opened) > 0)])
    closed = ~opened[group, bins]
    entries = combined(*(np.concatenate([whole[closed], part]) for whole, part in zip(entries, inside)))
    return Ranking(entries, to_probability(entries.key), n_groups, False)
