"""A likelihood as a function of its parameters, evaluated by asking for sums."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from logit_sql.aggregate.aggregates import Aggregate, Cross, Gram, Total
from logit_sql.aggregate.rows import Steps, ask
from logit_sql.expr.nodes import ONE, ZERO, Array, Expr, Layout, linear
from logit_sql.families.base import Family, Placement, RowTerms


@dataclass
class Point:
    """The objective at some parameters, for each group."""

    value: Array
    gradient: Array
    hessian: Array  # minus the second derivative
    watched: list[Array] = field(default_factory=list, kw_only=True)  # other sums from the same pass

    @property
    def usable(self) -> Array:
        with np.errstate(all="ignore"):
            return np.isfinite(self.value + self.gradient.sum(axis=1) + self.hessian.sum(axis=(1, 2)))

    def update(self, other: "Point", groups: Array) -> None:
        """Move some groups to the other point."""
        if groups.all():
            vars(self).update(vars(other))
        elif groups.any():
            self.watched = []  # they no longer belong to one pass
            for name in vars(self).keys() - {"watched"}:
                getattr(self, name)[groups] = getattr(other, name)[groups]


@dataclass(frozen=True, eq=False)
class Problem:
    family: Family
    design_layout: Layout
    slots: Array  # where each design column is in the layout
    categorical: Array  # which design columns hold only 0 and 1 by construction
    free: Array  # (groups, parameters): which are estimated; the others are zero
    offset: Expr = ZERO
    share: Expr = ONE  # how much of each row's weight takes part

    @cached_property
    def _placed(self) -> tuple[Layout, list[Placement]]:
        return self.family.placements(self.design_layout, self.slots)

    @property
    def layout(self) -> Layout:
        return self._placed[0]

    @property
    def placements(self) -> list[Placement]:
        return self._placed[1]

    @cached_property
    def _each_group(self) -> Array:
        return np.arange(len(self.free))[:, None]

    def spread(self, theta: Array, placement: Placement) -> Array:
        """Parameters (the last axis) as coefficients of the layout's columns."""
        if len(self.placements) == 1:
            spread = np.zeros((*theta.shape[:-1], self.layout.width))
            spread[..., placement.slots[0]] = theta
            return spread
        values = np.moveaxis(theta[..., placement.parameters] * placement.signs, -1, 1)
        spread = np.zeros((len(theta), self.layout.width, *values.shape[2:]))
        np.add.at(spread, (self._each_group, placement.slots), values)
        return np.moveaxis(spread, 1, -1)

    def predictors(self, theta: Array) -> list[Expr]:
        return [linear(self.layout, self.spread(theta, p), self.family.group) for p in self.placements]

    def logits(self, theta: Array, directions: Sequence[Array] = ()) -> list[Expr]:
        return self.family.logits(self.predictors(theta), [self.predictors(d) for d in directions], self.offset)

    def gather_vector(self, crosses: Sequence[Array]) -> Array:
        if len(self.placements) == 1:
            return crosses[0].take(self.placements[0].slots[0], axis=1)
        vector = np.zeros(self.free.shape)
        for cross, p in zip(crosses, self.placements):
            vector[:, p.parameters] += cross[self._each_group, p.slots] * p.signs
        return vector

    def gather_matrix(self, grams: dict[tuple[int, int], Array]) -> Array:
        """From sums for each pair a <= b of linear predictors to a matrix over parameters."""
        first, size = self.placements[0], self.free.shape[1]
        if len(self.placements) == 1:
            places = (first.slots[0, :, None] * self.layout.width + first.slots[0]).ravel()
            return grams[0, 0].reshape(len(self.free), -1).take(places, axis=1).reshape(-1, size, size)
        matrix = np.zeros((len(self.free), size, size))
        for (a, b), gram in grams.items():
            left, right = self.placements[a], self.placements[b]
            part = gram[self._each_group[..., None], left.slots[:, :, None], right.slots[:, None]]
            part *= left.signs[:, None] * right.signs
            matrix[:, left.parameters[:, None], right.parameters] += part
            if a != b:
                matrix[:, right.parameters[:, None], left.parameters] += part.swapaxes(1, 2)
        return matrix

    def _score_sums(self, row: RowTerms) -> list[Aggregate]:
        return [Cross(score * self.share, self.layout) for score in row.scores]

    def gradient(self, logits: Sequence[Expr], active: Array | None = None) -> Steps[Array]:
        """One pass without the Hessian, which is most of a pass's arithmetic."""
        return self.gather_vector((yield from ask(self._score_sums(self.family.row(logits)), active)))

    def evaluate(
        self, logits: Sequence[Expr], active: Array | None = None, watched: Sequence[Aggregate] = ()
    ) -> Steps[Point]:
        """One pass."""
        return self._summed(self.family.row(logits), active, watched)

    def departure(self, theta: Array, step: Array, directions: Sequence[Array]) -> Steps[Point]:
        """How the gradient and Hessian after a step differ from those of the quadratic at theta. One pass."""
        before, after = (self.family.row(self.logits(end, directions)) for end in (theta, theta + step))
        scores = self._plus_curvature([new - old for new, old in zip(after.scores, before.scores)], before, step)
        curvatures = {pair: after.curvatures[pair] - old for pair, old in before.curvatures.items()}
        return self._summed(RowTerms(ZERO, scores, curvatures))

    def hessian_times(self, logits: Sequence[Expr], step: Array, active: Array) -> Steps[Array]:
        """One pass. Taken row by row, the product keeps its digits where the step hardly moves the rows."""
        scores = self._plus_curvature([ZERO] * len(self.placements), self.family.row(logits), step)
        return self.gather_vector((yield from ask(self._score_sums(RowTerms(ZERO, scores, {})), active)))

    def _plus_curvature(self, scores: Sequence[Expr], row: RowTerms, step: Array) -> list[Expr]:
        """The scores, plus what the step takes from them to first order."""
        sums, moves = list(scores), self.predictors(step)
        for (a, b), curvature in row.curvatures.items():
            for own, other in {a: b, b: a}.items():
                sums[own] += curvature * moves[other]
        return sums

    def _summed(self, row: RowTerms, active: Array | None = None, watched: Sequence[Aggregate] = ()) -> Steps[Point]:
        crosses = self._score_sums(row)
        grams = [Gram(curvature * self.share, self.layout) for curvature in row.curvatures.values()]
        value, *sums = yield from ask([Total(row.log_likelihood * self.share), *crosses, *grams, *watched], active)
        with np.errstate(invalid="ignore"):  # a step that overflowed is rejected, not reported
            hessian = self.gather_matrix(dict(zip(row.curvatures, sums[len(crosses) :])))
            return Point(value, self.gather_vector(sums), hessian, watched=sums[len(crosses) + len(grams) :])
