"""Second-order expansions of the log-likelihood, and those between two of them."""

import numpy as np

from logit_sql.expr.nodes import Array
from logit_sql.solve.linalg import times
from logit_sql.solve.shrinkage.curvature import PenaltyWeights
from logit_sql.solve.shrinkage.dense import DenseCurvature
from logit_sql.solve.shrinkage.likelihood import Expansion

_FURTHEST = 1.5  # of a line's length, since the path may end a little past its last anchor
_EVEN_CURVATURE = 0.75  # the least ratio of a coefficient's curvatures at the two ends of a line


class Quadratics:
    """Expansions about one anchor, with a leading axis for the parts of the rows that they cover."""

    def __init__(self, anchor: Array, value: Array, gradient: Array, hessian: Array) -> None:
        self.anchor, self.value, self.gradient, self.hessian = anchor, value, gradient, hessian

    @classmethod
    def of(cls, anchor: Array, parts: list[Expansion]) -> "Quadratics":
        hessians = [part.curvature.hessian for part in parts if isinstance(part.curvature, DenseCurvature)]
        gradient = np.array([part.gradient.reshape(len(anchor), -1) for part in parts])
        return cls(anchor, np.array([part.value for part in parts]), gradient, np.array(hessians))

    def together(self) -> "Quadratics":
        return Quadratics(self.anchor, *(a.sum(axis=0)[None] for a in (self.value, self.gradient, self.hessian)))

    def others(self) -> "Quadratics":
        return Quadratics(self.anchor, *(a.sum(axis=0) - a for a in (self.value, self.gradient, self.hessian)))

    def _move(self, theta: Array) -> Array:
        return (theta - self.anchor).reshape(*theta.shape[:-2], -1)

    def at(self, theta: Array) -> Array:
        move = self._move(theta)
        return self.value + (move * (self.gradient - times(self.hessian, move) / 2)).sum(axis=-1)

    def slope(self, theta: Array) -> Array:
        return self.gradient - times(self.hessian, self._move(theta))

    def plus(self, other: "Quadratics", sign: int = 1) -> "Quadratics":
        value, gradient = self.value + sign * other.at(self.anchor), self.gradient + sign * other.slope(self.anchor)
        return Quadratics(self.anchor, value, gradient, self.hessian + sign * other.hessian)

    def is_concave(self, active: Array) -> bool:
        hessian = self.hessian[:, active]
        size = np.sqrt(np.maximum(np.abs(hessian.diagonal(axis1=2, axis2=3)), 1e-150))
        return bool((np.linalg.eigvalsh(hessian / size[..., None] / size[..., None, :]) > -1e-9).all())

    def distance(self, a: Array, b: Array, active: Array) -> float:
        """The largest of the groups'. A row's curvature is about a third of its loss."""
        move = (a - b).reshape(len(a), -1)
        with np.errstate(all="ignore"):
            squares = 3 * (move * times(self.hessian[0], move)).sum(axis=1) / -self.value[0]
        return float(np.sqrt(np.abs(squares[active]).max()))

    def share_of_way(self, theta: Array, start: Array, end: Array) -> Array:
        """For each group, where the line from `start` to `end` comes nearest to theta."""
        way, move = ((x - start).reshape(len(x), -1) for x in (end, theta))
        with np.errstate(all="ignore"):
            pull = times(self.hessian[0], way)
            return np.clip(np.nan_to_num((move * pull).sum(axis=1) / (way * pull).sum(axis=1)), 0, _FURTHEST)

    def minimisers(self, start: Array, penalties: list[PenaltyWeights], active: Array) -> Array:
        n_parts, size = len(penalties), self.hessian.shape[-1]
        theta = np.concatenate([start] * n_parts)
        gradient = self.slope(start).reshape(theta.shape)
        penalty = PenaltyWeights(*map(np.concatenate, zip(*penalties)))
        curvature = DenseCurvature(self.hessian.reshape(-1, size, size))
        return curvature.solved(theta, gradient, penalty, np.tile(active, n_parts)).reshape(n_parts, *start.shape)


class Line:
    """Hermite interpolation between two anchors. The gradient's error goes as the fourth power of their distance."""

    def __init__(self, start: Quadratics, end: Quadratics) -> None:
        self.ends, self.way = (start, end), end.anchor - start.anchor
        flat = self.way.reshape(len(self.way), -1)
        self._turns = [-times(q.hessian, flat) for q in self.ends]  # the gradient's derivative along the line
        self._slopes = [(q.gradient * flat).sum(axis=-1) for q in self.ends]
        self._bends = [(turn * flat).sum(axis=-1) for turn in self._turns]

    def is_even(self, active: Array) -> bool:
        a, b = (q.hessian[:, active].diagonal(axis1=2, axis2=3) for q in self.ends)
        return bool((np.minimum(a, b) >= _EVEN_CURVATURE * np.maximum(a, b)).all())

    def error(self, t: Array) -> Array:
        """In the slope along the line, judged by how far its integral misses the change in value."""
        start, end = self.ends
        integral = sum(self._slopes) / 2 + (self._bends[0] - self._bends[1]) / 12
        return 30 * (t * (1 - t)) ** 2 * np.abs(end.value - start.value - integral)

    def at(self, t: Array) -> Quadratics:
        """`t` is each group's share of the way."""
        value = gradient = hessian = np.zeros(())
        for i, (q, gone, sign) in enumerate(zip(self.ends, (t, 1 - t), (1, -1))):
            left, along = 1 - gone, sign * gone
            first = (1 + 3 * gone) * along * self._slopes[i]
            value = value + left**3 * ((1 + 3 * gone + 6 * gone**2) * q.value + first + gone**2 * self._bends[i] / 2)
            gone, left, along = gone[:, None], left[:, None], along[:, None]
            gradient = gradient + left**2 * ((1 + 2 * gone) * q.gradient + along * self._turns[i])
            hessian = hessian + left[:, None] * q.hessian
        return Quadratics(self.ends[0].anchor + t[:, None, None] * self.way, value, gradient, hessian)
