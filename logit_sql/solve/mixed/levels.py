"""A random factor's levels, and the mode of each one's effect.

An effect is written as std_dev * z, where z is standard normal, so nothing is singular at a variance of zero.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from logit_sql import execution
from logit_sql.aggregate.aggregates import Cross
from logit_sql.aggregate.level_parts import LevelPart, level_parts
from logit_sql.aggregate.local import BlockRows
from logit_sql.aggregate.rows import ask
from logit_sql.expr.nodes import ONE, Array, Expr, Layout, TermBlock, pick_by_group
from logit_sql.families.base import Family
from logit_sql.families.links.base import BinaryTerms

_MOST_STEPS = 200
_PARTS_IN_ROOM = 12  # once rows must be parted, small parts stay in cache and leave room for more nodes
_FIRST_REACH = 3.0  # the most that the first step may change an effect; each later one may go further


class Levels:
    """Rows with a code for their level. Arrays over levels are (groups, size); a level without rows adds nothing."""

    def __init__(self, rows: BlockRows, code: Expr, size: int, stack: ExitStack) -> None:
        self.rows, self.code, self.size = rows, code, size
        self._stack = stack.enter_context(ExitStack())
        self._parts: list[LevelPart] = []

    def parts(self, n_sums: int = 1) -> list[LevelPart]:
        """Parts that are small enough to hold so many sums for each level."""
        room = execution.current().cluster_memory / (8 * n_sums * self.rows.coding.n_groups)
        if not self._parts or self._parts[0].size > max(room, 1):
            self._stack.close()
            most = self.size if self.size <= room else max(int(room / _PARTS_IN_ROOM), 1)
            self._parts = level_parts(self.rows, self.code, self.size, most, self._stack)
        return self._parts

    def sums(self, values: Sequence[Expr]) -> list[Array]:
        return level_sums(LevelPart(self.rows, self.code, slice(0, self.size)), values)


def level_sums(part: LevelPart, values: Sequence[Expr], active: Array | None = None) -> list[Array]:
    layout = Layout((TermBlock(ONE, part.code, part.size),))
    return part.rows.run(ask([Cross(value, layout) for value in values], active))


def terms_at(family: Family, logit: Expr, part: LevelPart, effects: Array) -> BinaryTerms:
    return family.link.terms(logit + pick_by_group(family.group, part.code, effects), family.outcome)


class Modes(NamedTuple):
    z: Array
    curvature: Array  # of the level's rows, in its effect

    def spread(self, std_dev: Array) -> Array:
        """The standard deviation of z under the normal approximation at the mode."""
        return 1 / np.sqrt(1 + std_dev[:, None] ** 2 * self.curvature)


def find_modes(
    family: Family, logit: Expr, part: LevelPart, std_dev: Array, start: Array, active: Array, tolerance: float
) -> Modes:
    """Newton's method inside a bracket, for all levels at once. `tolerance` is the last step's share of the spread."""
    z, sd = start.copy(), std_dev[:, None]
    low, high = np.full(z.shape, -np.inf), np.full(z.shape, np.inf)
    for n_steps in range(_MOST_STEPS):
        terms = terms_at(family, logit, part, sd * z)
        score, curvature = (s * active[:, None] for s in level_sums(part, [terms.score, terms.curvature], active))
        slope, bend = (sd * score - z) * active[:, None], 1 + sd**2 * curvature
        low, high = np.where(slope > 0, z, low), np.where(slope < 0, z, high)
        reach = _FIRST_REACH * (1 + n_steps) / np.maximum(sd, 1e-300)
        step = np.clip(slope / bend, -reach, reach)
        far = np.abs(slope) > tolerance * np.sqrt(bend)
        # A step that crosses most of the bracket may be one of a cycle.
        step = np.where(far & (np.abs(step) > 0.75 * (high - low)), np.copysign((high - low) / 2, step), step)
        z += step
        if not (far & (np.abs(step) > 1e-13 * (1 + np.abs(z)))).any():
            break
    return Modes(z, curvature)
