"""The marginal likelihood by adaptive Gauss-Hermite quadrature. Its last parameter is the standard deviation.

A level's gradient is the mean of its score over the nodes, and its information is the mean information less the
score's variance. In a large level those two nearly cancel. So the nodes are taken to move with the level's mode,
which leaves the integral as it is and removes the part that cancels.
"""

from functools import cache

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from logit_sql.aggregate.aggregates import Cross, Gram
from logit_sql.aggregate.level_parts import LevelPart
from logit_sql.aggregate.rows import Steps, ask
from logit_sql.expr.nodes import ONE, Array, Expr, Layout, TermBlock, cell, pick_by_group, total
from logit_sql.families.links.base import BinaryTerms
from logit_sql.solve.linalg import times
from logit_sql.solve.mixed.levels import Levels, Modes, find_modes, level_sums, terms_at
from logit_sql.solve.objective import Objective
from logit_sql.solve.problem import Point
from logit_sql.solve.solution import Solution

_CENTRED = 0.2  # the last step towards a mode, as a share of the spread; it leaves far less than that
# With a large variance, a level with one outcome has the prior cut off by a cliff, which evenly spaced nodes resolve
# far better. No level's tails are longer than the prior's, but they may be some times longer than its mode suggests.
_MOST_HERMITE, _HALF_RANGE, _LONGER_TAILS = 25, 7.0, 3.5


@cache
def _rule(n_nodes: int) -> tuple[Array, Array]:
    """Nodes, and the logs of their weights for an integrand that includes exp(-z^2/2)."""
    if n_nodes > _MOST_HERMITE:
        nodes, gap = np.linspace(-_HALF_RANGE, _HALF_RANGE, n_nodes, retstep=True)
        return nodes, np.full(n_nodes, np.log(gap / np.sqrt(2 * np.pi)))
    nodes, weights = hermegauss(n_nodes)
    return nodes, np.log(weights / weights.sum()) + nodes**2 / 2


def _products(a: Array, b: Array) -> Array:
    """The sum over levels of a b', from arrays of (groups, parameters, levels)."""
    return a @ b.swapaxes(1, 2)


class MarginalLikelihood(Objective):
    """In the working columns of the plain fit, with the rows that it found separated at their limit."""

    def __init__(self, plain: Solution, levels: Levels) -> None:
        self.plain, self.levels, self.problem = plain, levels, plain.problem
        self.n_nodes = 1
        self._effects = np.zeros((len(plain.theta), levels.size))  # the last modes, from which the next are sought
        terms = self.problem.family.row(plain.logits)
        score, curvature = levels.sums([terms.scores[0], terms.curvatures[0, 0]])
        self.peak_at_zero = (score**2 - curvature).sum(axis=1) <= 0  # whether the plain fit is a local maximum
        self._curvature = np.maximum(curvature.sum(axis=1), 1e-300)
        layout = self.problem.layout
        self._layout = layout if TermBlock(ONE) in layout.term_blocks else layout.extended([TermBlock(ONE)])
        self._constant = self._layout.starts[self._layout.term_blocks.index(TermBlock(ONE))]

    def share_to_take(self, step: Array, std_dev: Array) -> Array:
        """Of a step in the coefficients, so that it does not carry a typical uncertain row out of all range."""
        size = np.sqrt(np.abs(np.vecdot(step, times(self.plain.information, step))) / self._curvature)
        return 1 / np.maximum(size / (2 + std_dev), 1)[:, None]

    def _parts(self) -> list[LevelPart]:
        return self.levels.parts((self.n_nodes + 8) * (self._layout.width + 4))

    def _logit(self, theta: Array) -> Expr:
        return self.problem.logits(theta[:, :-1], self.plain.separating_directions)[0]

    def _modes(self, logit: Expr, part: LevelPart, std_dev: Array, active: Array, tolerance: float) -> Modes:
        effects, sd = self._effects[:, part.levels], std_dev[:, None]
        start = np.clip(np.divide(effects, sd, out=np.zeros(effects.shape), where=sd > 0), -40, 40)
        modes = find_modes(self.problem.family, logit, part, std_dev, start, active, tolerance)
        np.copyto(effects, sd * modes.z, where=active[:, None] & np.isfinite(modes.z))
        return modes

    def modes(self, theta: Array, active: Array, tolerance: float = _CENTRED) -> Modes:
        found = [self._modes(self._logit(theta), part, theta[:, -1], active, tolerance) for part in self._parts()]
        return Modes(*map(np.hstack, zip(*found)))

    def evaluate(self, theta: Array, active: Array) -> Steps[Point]:
        logit, size = self._logit(theta), theta.shape[1]
        point = Point(np.zeros(len(theta)), np.zeros(theta.shape), np.zeros((len(theta), size, size)))
        with np.errstate(all="ignore"):  # a step that overflowed is rejected, not reported
            for part in self._parts():
                self._add(point, logit, part, theta[:, -1], active)
        return point
        yield

    def _add(self, point: Point, logit: Expr, part: LevelPart, std_dev: Array, active: Array) -> None:
        nodes, log_weights = _rule(self.n_nodes)
        modes, sd = self._modes(logit, part, std_dev, active, _CENTRED), std_dev[:, None]
        spread = np.minimum(modes.spread(std_dev) * (_LONGER_TAILS if self.n_nodes > _MOST_HERMITE else 1), 1)
        z = modes.z + spread * nodes[:, None, None]
        terms = [terms_at(self.problem.family, logit, part, sd * own) for own in z]
        logs = np.array(level_sums(part, [own.log_likelihood for own in terms], active))
        logs += log_weights[:, None, None] - z**2 / 2
        peak = logs.max(axis=0)
        weights = np.exp(logs - peak)
        mass = weights.sum(axis=0)
        weights /= mass
        point.value += (peak + np.log(mass * spread)).sum(axis=1)

        gram, (bend, bend_node), bend_node2, scores = self._sums(part, terms, weights, active)
        slots, one = self.problem.slots, self._constant
        # The standard deviation is the coefficient of z, so z joins the design as its last column.
        bend_z = modes.z[:, None] * bend + spread[:, None] * bend_node
        bend_zz = modes.z * (bend_z[:, one] + spread * bend_node[:, one]) + spread**2 * bend_node2
        border = np.column_stack([bend_z[:, slots].sum(axis=2), bend_zz.sum(axis=1)])
        point.hessian[:, :-1, :-1] += gram
        point.hessian[:, -1] += border
        point.hessian[:, :-1, -1] += border[:, :-1]

        mean_score = sum(weight * score[:, one] for weight, score in zip(weights, scores))
        # By parts, this is also the mean of z / std_dev, which in a huge level is spared the rounding in the weights.
        mean_score = np.where(sd**2 * bend[:, one] > 1e6, (weights * z).sum(axis=0) / sd, mean_score)
        mixed = np.hstack([sd[..., None] * bend[:, slots], (sd * bend_z[:, one] - mean_score)[:, None]])
        drift = -mixed / (1 + sd**2 * bend[:, one])[:, None]  # of the mode, with each parameter
        mean = np.zeros(drift.shape)
        for own_z, weight, score in zip(z, weights, scores):
            moving = drift * (sd * score[:, one] - own_z)[:, None]
            moving[:, :-1] += score[:, slots]
            moving[:, -1] += own_z * score[:, one]
            weighted = moving * weight[:, None]
            mean += weighted
            point.hessian -= _products(weighted, moving)
        point.hessian += _products(mean, mean) + _products(drift, mixed)
        point.gradient += mean.sum(axis=2)

    def _sums(
        self, part: LevelPart, terms: list[BinaryTerms], weights: Array, active: Array
    ) -> tuple[Array, list[Array], Array, list[Array]]:
        """The Gram matrix of the mean curvature; by level, its first three moments in the node, and each node's score.

        The last moment is (groups, levels). The others and the scores are times each column: (groups, width, levels).
        """
        group, nodes = self.problem.family.group, _rule(self.n_nodes)[0]
        shares = [own.curvature * pick_by_group(group, part.code, weight) for own, weight in zip(terms, weights)]
        moments = [total(share * node**power for share, node in zip(shares, nodes)) for power in range(3)]
        by_level = Layout(
            tuple(
                TermBlock(value, part.code if code is None else cell([code, part.code], [n, part.size]), n * part.size)
                for value, code, n in self._layout.term_blocks
            )
        )
        wanted = [
            *(Cross(value, by_level) for value in (*(own.score for own in terms), *moments[:2])),
            Cross(moments[2], Layout((TermBlock(ONE, part.code, part.size),))),
            Gram(moments[0], self._layout),
        ]
        *crosses, last_moment, gram = part.rows.run(ask(wanted, active))
        crosses, slots = [cross.reshape(len(active), -1, part.size) for cross in crosses], self.problem.slots
        return gram[:, slots[:, None], slots], crosses[-2:], last_moment, crosses[:-2]
