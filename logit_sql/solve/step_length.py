"""How far to shorten a step that lowered the objective."""

import numpy as np

from logit_sql.expr.nodes import Array
from logit_sql.solve.linalg import times
from logit_sql.solve.problem import Point


def shortening(start: Point, end: Point, step: Array) -> Array:
    """The share of the step to try next, for each group."""
    with np.errstate(all="ignore"):
        slope = (start.gradient * step).sum(axis=1)
        parabola = np.where(slope > 0, 0.5 * slope / (slope - (end.value - start.value)), 0.5)
        wall = _wall(start, end, step)
    return np.where((parabola < 0.1) & (wall > 0), wall, np.clip(np.nan_to_num(parabola), 0.1, 0.5))


def _wall(start: Point, end: Point, step: Array) -> Array:
    """Where the step met a wall, or NaN if that cannot be told.

    A far row adds nothing to the objective until a step carries it to the wrong side, and then outweighs all
    other rows. No parabola finds that place, but the derivatives from beyond it do.
    """
    rise = end.value - start.value
    first_slope, last_slope = (start.gradient * step).sum(axis=1), (end.gradient * step).sum(axis=1)
    newton = 1 + last_slope / (step * times(end.hessian, step)).sum(axis=1)
    tangents_meet = (rise - last_slope) / (first_slope - last_slope)
    place = np.where(newton > 0, newton, tangents_meet)
    concave = last_slope <= rise * (1 - 1e-9)
    retreat = np.where(rise < -1e30, 0.25, 0.9)  # an exponential wall always seems to be just behind
    return np.where(concave, np.where(place > 0.99, retreat, np.clip(place, 1e-12, 0.5)), np.nan)
