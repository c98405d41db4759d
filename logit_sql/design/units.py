"""The independent units that folds are made of, each with a key that no engine or order of rows changes.

A key comes from a row's own values, by arithmetic that every engine rounds alike. Equal rows share a key, though they
are separate observations, so they are counted, and `Folds` divides that count.
"""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from logit_sql import execution
from logit_sql.aggregate.aggregates import Cross
from logit_sql.aggregate.rows import Coding, ask
from logit_sql.design.design import Design
from logit_sql.design.factors import Factor, Groups
from logit_sql.design.observations import Observations, counts_kept_whole
from logit_sql.design.table import Grouping, Table
from logit_sql.expr.nodes import (
    ONE,
    Array,
    Expr,
    Layout,
    TermBlock,
    coalesce,
    code,
    column,
    columns_in,
    finite,
    floor,
    integer,
    is_code,
    pick,
    total,
    uniform,
    walk,
)

_KEY_STEPS = 2**38  # a key is a whole number, and this is how many of them make 1
_FEW_VALUES = 4  # of each kind, which tell most tables' rows apart
_BUCKETS = 65_536
_HARMLESS_TIES = 1.05  # the observations that share a typical one's key, up to which they may share its fold
_MOST_KEYS = 1_000_000  # that are fetched
_MOST_LISTED = 50_000  # keys or clusters that a query may list


@dataclass(frozen=True)
class Units:
    table: Table  # with any column that the values need
    numbers: list[Expr]  # these and the codes tell the units apart
    codes: list[Expr]
    n_observations: Array  # in each group
    n_units: Array  # in each group, or more
    count: Expr = ONE  # the observations with a row's key, where they may go to different folds

    @property
    def inputs(self) -> tuple[Expr, ...]:
        return *self.numbers, *self.codes, self.count

    @cached_property
    def key(self) -> Expr:
        scaled = [x * (1000 * math.sqrt(i + math.e)) for i, x in enumerate((*self.codes, *self.numbers))]
        # Values that are very large or very small show in their sum, at another scale.
        extremes = [total(scaled[len(self.codes) :]) * scale for scale in (2.0**-36, 2.0**36) if self.numbers]
        return floor(total(map(fraction, (*scaled, *extremes))) * _KEY_STEPS)


def fraction(x: Expr) -> Expr:
    return x - floor(x)


def draw_of(key: Expr, seed: int = 0) -> Expr:
    """A uniform number from a key. Its two halves stir each other in turn, so that near keys have unrelated draws."""
    high, low = fraction(key / _KEY_STEPS), fraction(key / 2**19)
    for turn in range(4):
        shifted = low + math.sqrt(turn + 4 * seed + math.pi)
        high, low = low, fraction(high + shifted * shifted * 100_003)
    return (floor(high * 2**26) + floor(low * 2**26) / 2**26) / 2**26


def _rank(position: Expr, order: Sequence[int]) -> Expr:
    """A level's place in sorted order, since a categorical type or the choice of event may order them otherwise."""
    ranks = np.argsort(order)
    return position if (np.diff(ranks) > 0).all() else pick(position, ranks)


def _level_rank(factor: Factor) -> Expr:
    n_values = len(factor.values)
    order = sorted(range(n_values), key=factor.values.__getitem__)
    return _rank(factor.code, [*order, *range(n_values, len(factor.levels))])


def _group_rank(groups: Groups) -> list[Expr]:
    if groups.code is None:
        return []
    if not any(key.declared for key in groups.keys):
        return [groups.code]
    return [_rank(groups.code, sorted(range(len(groups)), key=lambda g: [(v is None, v) for v in groups.values[g]]))]


def _values(observations: Observations, others: Sequence[Expr]) -> tuple[list[Expr], list[Expr]]:
    """The numbers and codes that the inputs are made of, in an order that the formula's does not change.

    A logarithm or a spline may round otherwise in each engine.
    """
    design = observations.design
    predictors = sorted(design.inputs, key=lambda x: sorted(columns_in([x])))
    inputs = [x for x in dict.fromkeys((*others, *predictors)) if x not in (ONE, design.groups.code)]
    ranks = {factor.code: _level_rank(factor) for factor in (observations.outcome, *design.factors.values())}
    numbers: list[Expr] = []
    for x in (x for x in inputs if not is_code(x)):
        exact = [node for node in walk([x]) if node.op in ("number", "indicator")] or [x]
        numbers += [node if node in inputs else coalesce(finite(node), ONE / math.pi) for node in exact]
    return list(dict.fromkeys(numbers)), [ranks.get(x, x) for x in inputs if is_code(x)]


def _tally(table: Table, key: Expr, count: Expr) -> Array | None:
    """Each key, its observations and its stored rows; None if there are too many keys."""
    (found,) = table.aggregate([Grouping([finite(key)], [("sum", count), ("sum", ONE)])], _MOST_KEYS)
    return found.drop_nulls().to_numpy().astype(float).T if found.height < _MOST_KEYS else None


def _sharing(units: Units, n_rows: int) -> tuple[float, float]:
    """How many observations have a typical one's key, and how many stored rows have a typical row's."""
    if many := units.n_observations.sum() > _BUCKETS:
        # Without listing the keys, it shows in how much more unevenly than by chance they fill some buckets.
        buckets = Layout((TermBlock(ONE, integer(floor(draw_of(units.key) * _BUCKETS)), _BUCKETS),))
        coding = Coding(tuple(dict.fromkeys(x for x in units.inputs if x != ONE)), n_rows=n_rows)
        with execution.using(memory=0), closing(units.table.rows(coding)) as rows:
            sums = np.vstack(rows.run(ask([Cross(units.count, buckets), Cross(ONE, buckets)])))
    else:
        tally = _tally(units.table, units.key, units.count)
        assert tally is not None
        sums = tally[1:]
    totals = np.maximum(sums.sum(axis=1), 1)
    observations, stored = (sums**2).sum(axis=1) / totals - many * totals / _BUCKETS
    return observations, stored


def _with_ties_counted(units: Units, design: Design) -> Units:
    tally = _tally(units.table, units.key, units.count)
    if tally is None or (tied := tally[2] > 1).sum() > _MOST_LISTED:
        spec = design.spec
        name, order = spec.schema.prefix + "row", [*spec.columns, *[spec.side_column] * bool(spec.options.trials)]
        return replace(units, table=units.table.numbered(name, order), numbers=[uniform(column(name))], codes=[])
    if not tied.any():
        return units
    keys, counts = tally[:2, tied][:, np.argsort(tally[0, tied])]
    place = code(integer(finite(units.key)), keys.astype(np.int64).tolist())
    return replace(units, count=coalesce(pick(place, counts), units.count))


def _clusters(table: Table, design: Design, cluster: Expr, n: Array) -> Units:
    group = [] if design.groups.code is None else [design.groups.code]
    stratum = [] if design.spec.stratum is None else [design.spec.stratum]  # clusters are nested in it
    (found,) = table.aggregate([Grouping([*group, *stratum, cluster], [("sum", ONE)])], _MOST_LISTED)
    n_units = n
    if listed := found.height < _MOST_LISTED:
        found = found.drop_nulls()
        n_units = np.bincount(found[:, 0].cast(int).to_numpy(), minlength=len(n)) if group else np.array([len(found)])
    if cluster.op != "text":
        return Units(table, [finite(Expr("number", cluster))], stratum, n, n_units)
    if listed:
        return Units(table, [], [*stratum, code(cluster, sorted(set(found[:, -2])))], n, n_units)
    return Units(table, [uniform(cluster)], stratum, n, n_units)


def units_of(table: Table, observations: Observations) -> Units:
    """`table` holds the rows that are used."""
    design, spec, n = observations.design, observations.design.spec, observations.class_counts.sum(axis=1)
    if spec.cluster is not None:
        return _clusters(table, design, spec.cluster, n)
    if counts := counts_kept_whole(spec):  # such a row is read as two, which share only their values
        return Units(table, *_values(observations, counts), n, observations.census.outcome.rows.sum(axis=1))
    group = _group_rank(design.groups)
    n_rows = int(observations.census.outcome.rows.sum())
    # Sampling weights stay out of the key, since their scale must not change the folds.
    numbers, codes = _values(observations, [observations.outcome.code])
    for most in [_FEW_VALUES, None][max(len(numbers), len(codes)) <= _FEW_VALUES :]:
        units = Units(table, numbers[:most], [*group, *codes[:most]], n, n, spec.count(observations.counted))
        sharing, rows_sharing = _sharing(units, n_rows)
        if sharing < _HARMLESS_TIES:
            return replace(units, count=ONE)
    return units if n_rows > _MOST_KEYS and rows_sharing < _HARMLESS_TIES else _with_ties_counted(units, design)
