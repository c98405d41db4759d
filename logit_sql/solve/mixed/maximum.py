"""Maximum marginal likelihood, with more nodes until more change nothing."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from logit_sql.expr.nodes import Array
from logit_sql.solve.linalg import Cholesky, times
from logit_sql.solve.mixed.quadrature import MarginalLikelihood
from logit_sql.solve.newton import NewtonResult, NewtonSolver, Stopping, trace
from logit_sql.solve.problem import Point
from logit_sql.solve.separation import singularity

LARGEST_STD_DEV = 30.0  # past this, nearly every level's outcome is certain and the variance is taken to be infinite
# Numbers of nodes, each with the typical spread of an effect up to which it is worth trying.
_RULES = {5: 0.35, 9: 0.7, 15: 1.0, 25: np.inf, 61: np.inf, 121: np.inf, 241: np.inf, 481: np.inf}
# Changes in a row's linear predictor: by the last step with the first rule and with later ones, and between rules.
# Rules also agree if the estimates move by that share of a standard error.
_ROUGH, _TOLERANCE, _AGREED = 1e-2, 2e-5, 3e-4
_STEPS_FOR_A_RULE = 25
_NO_GAIN = 1e-9  # in the log-likelihood, over the plain fit's


class Profiled(NamedTuple):
    """The quadratic at a point, with the coefficients at their best for each standard deviation."""

    step: Array  # of the coefficients, at the point's standard deviation
    tangent: Array  # how they follow the standard deviation
    value: Array
    slope: Array
    curvature: Array


def profiled(likelihood: MarginalLikelihood, point: Point, groups: Array) -> Profiled:
    """It is zero outside `groups`."""
    plain = likelihood.plain
    gradient, hessian = np.where(groups[:, None], point.gradient, 0), np.where(groups[:, None, None], point.hessian, 0)
    cholesky = Cholesky(
        hessian[:, :-1, :-1], plain.cholesky.kept, singularity(plain.separating_directions, len(groups))
    )
    border = hessian[:, -1, :-1]
    step, tangent = cholesky.solve(gradient[:, :-1]), -cholesky.solve(border)
    value = np.where(groups, point.value, 0) + 0.5 * np.vecdot(gradient[:, :-1], step)
    slope, curvature = gradient[:, -1] - np.vecdot(border, step), hessian[:, -1, -1] + np.vecdot(border, tangent)
    return Profiled(step, tangent, value, slope, curvature)


class _Solver(NewtonSolver):
    """The likelihood is concave in the coefficients. In the standard deviation it is even, and need not be."""

    patience = 6

    def __init__(self, likelihood: MarginalLikelihood, tolerance: float) -> None:
        super().__init__(likelihood, likelihood.plain.basis, tolerance)
        self._likelihood = likelihood
        self.largest = np.clip(likelihood.n_nodes / 8, 6, LARGEST_STD_DEV)  # the standard deviation its nodes resolve

    def propose(self, theta: Array, point: Point, groups: Array) -> Array:
        at, sd = profiled(self._likelihood, point, groups), theta[:, -1]
        change = np.divide(at.slope, at.curvature, out=np.sign(at.slope) * sd, where=at.curvature > 0)
        # Zero is always stationary, so a step may land there only if it is a maximum.
        fall = np.where(self._likelihood.peak_at_zero & (at.curvature > 0), sd, 0.6 * sd)
        change = np.clip(change, -fall, np.minimum(sd, self.largest - sd))
        step = np.column_stack([at.step + at.tangent * change[:, None], change])
        return (step * self._likelihood.share_to_take(step[:, :-1], sd))[groups]

    def settled(self, point: Point, step: Array, reach: Array) -> Array:
        """With trillions of observations, rounding in a level's sum moves the nodes' weights."""
        return (reach <= self.tolerance) | (np.abs(np.vecdot(point.gradient, step)) < (1e-16 * point.value) ** 2)

    def floor(self, point: Point) -> Array:
        """The nodes move between points, and the quadrature's error with them."""
        return point.value - 0.05 - 4e-15 * np.abs(point.value)

    def reach(self, step: Array, theta: Array) -> Array:
        return self.basis.reach(step[:, :-1], theta[:, :-1]) + np.abs(step[:, -1])


@dataclass
class MixedFit:
    newton: NewtonResult  # its last parameter is the standard deviation
    log_likelihood: Array
    at_zero: Array  # where the plain fit is the maximum
    unbounded: Array
    exact: Array  # whether two rules agreed

    @property
    def std_dev(self) -> Array:
        return np.where(self.at_zero, 0, self.newton.theta[:, -1])


def _start(likelihood: MarginalLikelihood, active: Array) -> tuple[Array, Array]:
    """Parameters from a normal approximation to each level, and the typical spread of an effect there."""
    plain, variance = likelihood.plain, np.ones((len(active), 1))
    z, curvature = likelihood.modes(np.column_stack([plain.theta, variance]), active, tolerance=1.0)
    score = z * (1 + curvature)  # at an effect of zero, were the level's likelihood normal
    for _ in range(8):
        shrunk = (1 + variance * curvature) ** -2
        excess, weight = np.vecdot(shrunk, score**2 - curvature), np.vecdot(shrunk, curvature**2)
        variance = np.clip(excess / np.maximum(weight, 1e-300), 0.01, 9)[:, None]
    informed = curvature > 0
    spread = np.vecdot(informed, variance / (1 + variance * curvature)) / np.maximum(informed.sum(axis=1), 1)
    # Averaging over the effects flattens the plain fit's coefficients by about this much.
    steeper = np.sqrt(1 + variance / plain.problem.family.link.variance)
    return np.column_stack([plain.theta * steeper, np.sqrt(variance)]), np.sqrt(spread)


def maximum_marginal_likelihood(likelihood: MarginalLikelihood, active: Array, stopping: Stopping) -> MixedFit:
    plain, rows = likelihood.plain, likelihood.levels.rows
    theta, spread = _start(likelihood, active)
    rules = [n_nodes for n_nodes, widest in _RULES.items() if not spread.max() > widest]
    found, open_, exact, unbounded = None, active, np.zeros_like(active), np.zeros_like(active)
    for likelihood.n_nodes in rules:
        trace.debug("Quadrature with %d nodes.", likelihood.n_nodes)
        solver = _Solver(likelihood, (stopping.tolerance or _TOLERANCE) if found else _ROUGH)
        new = rows.run(solver.run(theta, open_, min(stopping.max_steps, _STEPS_FOR_A_RULE)))
        if found is None:
            found = new
        else:
            moved = new.theta - theta
            in_errors = np.sqrt(np.abs(np.vecdot(moved, times(new.point.hessian, moved))))
            close = np.minimum(solver.reach(moved, theta), in_errors) <= _AGREED
            exact |= open_ & new.converged & found.converged & close & (new.theta[:, -1] < 0.99 * solver.largest)
            new.iterations += found.iterations
            found.update(new, open_)
        theta = found.theta.copy()
        unbounded = active & (theta[:, -1] > 0.99 * LARGEST_STD_DEV)
        if not (open_ := open_ & ~exact & ~unbounded).any():
            break
    assert found is not None
    with np.errstate(invalid="ignore"):
        gain = found.value - plain.log_likelihood
    no_gain = (gain <= _NO_GAIN + 1e-14 * np.abs(plain.log_likelihood)) | (theta[:, -1] < 1e-8)
    at_zero = ~active | (found.converged & no_gain)
    found.converged &= ~unbounded & (at_zero | (profiled(likelihood, found.point, found.converged).curvature > 0))
    unbounded |= active & ~found.converged & (theta[:, -1] > LARGEST_STD_DEV / 4)
    return MixedFit(found, np.where(at_zero, plain.log_likelihood, found.value), at_zero, unbounded, exact | ~active)


def coefficient_information(point: Point, groups: Array) -> Array:
    """The information about the coefficients that is left when the standard deviation is estimated too."""
    hessian = np.where(groups[:, None, None], point.hessian, 0)
    border = hessian[:, :-1, -1:] / np.sqrt(np.where(groups, hessian[:, -1, -1], 1))[:, None, None]
    return hessian[:, :-1, :-1] - border * border.swapaxes(1, 2)
