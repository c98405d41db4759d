"""The shape of a spline or polynomial over the rows fitted."""

from itertools import pairwise

import numpy as np

from logit_sql.aggregate.aggregates import Cross
from logit_sql.aggregate.block import Block
from logit_sql.aggregate.local import BlockRows
from logit_sql.aggregate.rows import Coding, ask
from logit_sql.expr.nodes import ONE, Array, Layout, TermBlock, integer, number
from logit_sql.formula.terms import Variable
from logit_sql.model.model import Model

_POINTS = 240
_RIPPLE = 0.03  # the share of the curve's height below which a turn is not worth telling


def knots_of(model: Model, group: int, variable: Variable) -> Array:
    """With the boundaries. A polynomial has only those."""
    learned, summary = model.spec.learned, model.summary
    if learned and variable in learned.splines:
        knots = learned.splines[variable].knots[group]
        return np.asarray(knots[np.isfinite(knots)])
    assert summary is not None
    at = group, list(model.spec.numeric).index(variable)
    return np.array([summary.low[at], summary.high[at]])


def parameters_of(model: Model, variable: Variable, outcome: str | None) -> Array:
    return np.array([j for j in model.of_term[(variable,)] if model.labels["outcome"][j] == outcome])


def heights(model: Model, group: int, variable: Variable, outcome: str | None) -> tuple[Array, Array]:
    """Values of the variable, spread evenly between each two knots, and its part of the linear predictor there."""
    assert model.spec.learned is not None
    knots = knots_of(model, group, variable)
    grid = np.interp(np.linspace(0, len(knots) - 1, _POINTS), np.arange(len(knots)), knots)
    x, point, code = number(model.spec.schema.prefix + "x"), integer(number("point")), model.groups.code
    values = {x: grid, point: np.arange(_POINTS, dtype=np.uint32)}
    values |= {code: np.full(_POINTS, group, np.uint32)} if code else {}
    rows = BlockRows(Coding(tuple(values), ONE, None, 1, _POINTS), [Block(values, _POINTS)])
    each_point = Layout((TermBlock(ONE, point, _POINTS),))
    basis = rows.run(ask([Cross(column, each_point) for column in model.spec.learned.basis(variable, x)]))
    return grid, model.theta[group, parameters_of(model, variable, outcome)] @ np.vstack(basis)


def turns(y: Array) -> list[int]:
    """The positions of the two ends, and of the peaks and troughs between them that are more than ripples."""
    found = [0, *(np.flatnonzero(np.diff(np.diff(y) > 0)) + 1).tolist(), len(y) - 1]
    while len(found) > 2:
        moves = np.abs(np.diff(y[found]))
        if moves[i := int(moves.argmin())] >= _RIPPLE * np.ptp(y):
            break
        found = [at for k, at in enumerate(found) if k not in (i, i + 1) or k in (0, len(found) - 1)]
    return found


def _rough(value: float, grid: Array, at: int) -> str:
    """To no more digits than the grid can tell."""
    decimals = -int(np.floor(np.log10(5 * (grid[at + 1] - grid[at - 1]))))
    return f"{round(value, decimals) + 0.0:,.{max(decimals, 0)}f}"


def bound(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"


def shape_words(grid: Array, y: Array, name: str) -> str:
    """Such as "fall from age = 1 until about 30, then rise until the last value, 80"."""
    found, first, last = turns(y), bound(grid[0]), bound(grid[-1])
    moves = ["rise" if y[b] > y[a] else "fall" for a, b in pairwise(found)]
    if len(moves) == 1:
        mostly = "mostly " * (len(np.unique(np.diff(y) > 0)) > 1)
        return f"{mostly}{moves[0]} over the range of {name}, {first} to {last}"
    if len(moves) > 4:
        return f"rise and fall several times between {name} = {first} and {last}"
    ends = [*(f"about {_rough(grid[at], grid, at)}" for at in found[1:-1]), f"the last value, {last}"]
    later = "".join(f", then {move} until {end}" for move, end in zip(moves[1:], ends[1:]))
    return f"{moves[0]} from {name} = {first} until {ends[0]}{later}"
