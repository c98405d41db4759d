"""The independent units that folds are made of, each with a key that no engine or order of rows changes.

A key comes from a row's own values, by arithmetic that every engine rounds alike. Equal rows share a key, though they
are separate observations, so they are counted, and `Folds` divides that count.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from logit_sql.design.design import Design
from logit_sql.design.observations import Observations, counts_kept_whole
from logit_sql.design.table import Grouping, Table
from logit_sql.expr.nodes import (
    ONE,
    Array,
    Expr,
    coalesce,
    code,
    column,
    finite,
    floor,
    integer,
    is_code,
    pick,
    total,
    uniform,
    walk,
)

KEY_STEPS = 2**38  # a key is a whole number, and this is how many of them make 1
_FEW_VALUES = 4  # of each kind, which tell most tables' rows apart
_BUCKETS = 65_536
_HARMLESS_TIES = 1.05  # the observations that share a typical one's key, up to which they may share its fold
_MOST_KEYS = 1_000_000  # that are fetched
_MOST_LISTED = 50_000  # keys or clusters that a query may list


@dataclass(frozen=True)
class Units:
    table: Table  # with any column that the key needs
    key: Expr
    count: Expr  # the observations with this key, where they may go to different folds
    n_units: Array  # in each group, or more
    n_observations: Array

    @property
    def inputs(self) -> tuple[Expr, Expr]:
        return self.key, self.count


def fraction(x: Expr) -> Expr:
    return x - floor(x)


def _key(numbers: Sequence[Expr], codes: Sequence[Expr]) -> Expr:
    scaled = [x * (1000 * math.sqrt(i + math.e)) for i, x in enumerate((*codes, *numbers))]
    # Values that are very large or very small show in their sum, at another scale.
    extremes = [total(scaled[len(codes) :]) * scale for scale in (2.0**-36, 2.0**36) if numbers]
    return floor(total(map(fraction, (*scaled, *extremes))) * KEY_STEPS)


def _values(design: Design, others: Sequence[Expr]) -> tuple[list[Expr], list[Expr]]:
    """The numbers and codes that the inputs are made of. A logarithm or a spline may round otherwise in each engine."""
    inputs = [x for x in dict.fromkeys((*others, *design.inputs)) if x not in (ONE, design.groups.code)]
    numbers: list[Expr] = []
    for x in (x for x in inputs if not is_code(x)):
        exact = [node for node in walk([x]) if node.op in ("number", "indicator")] or [x]
        numbers += [node if node in inputs else coalesce(finite(node), ONE / math.pi) for node in exact]
    return list(dict.fromkeys(numbers)), [x for x in inputs if is_code(x)]


def _tally(table: Table, key: Expr, count: Expr) -> Array | None:
    """Each key, its observations and its stored rows; None if there are too many keys."""
    (found,) = table.aggregate([Grouping([finite(key)], [("sum", count), ("sum", ONE)])], _MOST_KEYS)
    return found.drop_nulls().to_numpy().astype(float).T if found.height < _MOST_KEYS else None


def _sharing(table: Table, key: Expr, count: Expr, n: float) -> tuple[float, float]:
    """How many observations have a typical one's key, and how many stored rows have a typical row's."""
    many = n > _BUCKETS
    # With few sums, it shows in how much more unevenly than by chance the keys fill some buckets.
    tally = _tally(table, floor(fraction(key / 1_000_003) * _BUCKETS) if many else key, count)
    assert tally is not None
    totals = np.maximum(tally[1:].sum(axis=1), 1)
    observations, rows = (tally[1:] ** 2).sum(axis=1) / totals - many * totals / _BUCKETS
    return observations, rows


def _with_ties_counted(units: Units, design: Design) -> Units:
    tally = _tally(units.table, units.key, units.count)
    if tally is None or (tied := tally[2] > 1).sum() > _MOST_LISTED:
        spec = design.spec
        name, order = spec.schema.prefix + "row", [*spec.columns, *[spec.side_column] * bool(spec.options.trials)]
        return replace(units, table=units.table.numbered(name, order), key=floor(uniform(column(name)) * KEY_STEPS))
    if not tied.any():
        return units
    keys, counts = tally[:2, tied][:, np.argsort(tally[0, tied])]
    place = code(integer(finite(units.key)), keys.astype(np.int64).tolist())
    return replace(units, count=coalesce(pick(place, counts), units.count))


def _clusters(table: Table, design: Design, cluster: Expr, n: Array) -> Units:
    group = [] if design.groups.code is None else [design.groups.code]
    (found,) = table.aggregate([Grouping([*group, cluster], [("sum", ONE)])], _MOST_LISTED)
    n_units = n
    if listed := found.height < _MOST_LISTED:
        found = found.drop_nulls()
        n_units = np.bincount(found[:, 0].cast(int).to_numpy(), minlength=len(n)) if group else np.array([found.height])
    if cluster.op != "text":
        key = _key([Expr("number", cluster)], [])
    else:
        key = _key([], [code(cluster, sorted(set(found[:, -2]))) if listed else uniform(cluster)])
    return Units(table, key, ONE, n_units, n)


def units_of(table: Table, observations: Observations) -> Units:
    """`table` holds the rows that are used."""
    design, spec, n = observations.design, observations.design.spec, observations.class_counts.sum(axis=1)
    if spec.cluster is not None:
        return _clusters(table, design, spec.cluster, n)
    group = [] if design.groups.code is None else [design.groups.code]
    if counts := counts_kept_whole(spec):  # such a row is read as two, which share only their values
        rows = observations.census.outcome.rows.sum(axis=1)
        return Units(table, _key(*_values(design, counts)), ONE, rows, n)
    numbers, codes = _values(design, [observations.outcome.code, spec.sampling_weight])
    count = spec.count(observations.counted)
    for key in dict.fromkeys(_key(numbers[:most], [*group, *codes[:most]]) for most in (_FEW_VALUES, None)):
        sharing, rows_sharing = _sharing(table, key, count, n.sum())
        if sharing < _HARMLESS_TIES:
            return Units(table, key, ONE, n, n)
    units = Units(table, key, count, n, n)
    return units if n.sum() > _MOST_KEYS and rows_sharing < _HARMLESS_TIES else _with_ties_counted(units, design)
