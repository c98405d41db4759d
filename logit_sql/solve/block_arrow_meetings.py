"""Sums for the pairs of levels in which two factors meet, of which there may be far fewer than cells in their table."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from logit_sql.aggregate.aggregates import Cross, Tally
from logit_sql.aggregate.rows import Steps, ask
from logit_sql.expr.nodes import ONE, Array, Expr, Layout, TermBlock, cell

_MOST_TABLE_CELLS = 2_000_000
_MOST_TOLD_APART = 50_000  # levels, past which rounding could hide that a level meets two neighbouring codes


class Meetings(NamedTuple):
    group: Array
    left: Array
    right: Array
    sums: Array  # a column for each value
    complete: bool = True


def all_meetings(
    left: TermBlock, right: TermBlock, values: Sequence[Expr], n_groups: int, n_rows: int | None
) -> Steps[Meetings]:
    """One pass, whose result may be as long as the rows."""
    assert left.code is not None and right.code is not None
    n_cells = left.size * right.size
    if n_groups * n_cells <= min(10 * (n_rows or np.inf), _MOST_TABLE_CELLS):
        cells = Layout((TermBlock(ONE, cell([left.code, right.code], [left.size, right.size]), n_cells),))
        table = np.stack((yield from ask([Cross(value, cells) for value in values])), axis=-1)
        groups, keys = np.nonzero(table.any(axis=-1))
        sums = table[groups, keys]
    else:
        ((groups, keys, sums),) = yield from ask([Tally(left.code * right.size + right.code, tuple(values))])
    return Meetings(groups, keys.astype(np.int64) // right.size, keys.astype(np.int64) % right.size, sums)


def nested_meetings(left: TermBlock, right: TermBlock, values: Sequence[Expr], weight: Expr) -> Steps[Meetings]:
    """One pass, for the levels of `left` that lie within one level of `right`: those in which its code is constant."""
    assert right.code is not None
    middle = right.size // 2 + 0.5
    code = right.code - middle
    by_level = Layout((left._replace(value=ONE),))
    asked = [weight, weight * code, weight * code * code, *values]
    weights, firsts, seconds, *sums = yield from ask([Cross(value, by_level) for value in asked])
    met = weights > 0
    with np.errstate(all="ignore"):
        means, squares = firsts / weights, seconds / weights
        nested = met & (squares - means**2 <= 1e-7 + 1e-13 * squares)
    parents = np.rint(means[nested] + middle).astype(np.int64).clip(0, right.size - 1)
    complete = right.size <= _MOST_TOLD_APART and np.array_equal(nested, met)
    groups, levels = np.nonzero(nested)
    return Meetings(groups, levels, parents, np.column_stack([s[nested] for s in sums]), complete)
