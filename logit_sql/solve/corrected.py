"""Newton's method on all rows, with steps that a sample corrects. As in `warm_start`, the sample only proposes."""

from typing import NamedTuple

import numpy as np

from logit_sql.aggregate.rows import Rows, Steps
from logit_sql.expr.nodes import Array
from logit_sql.solve.likelihood_solver import LikelihoodSolver, Watcher
from logit_sql.solve.newton import trace
from logit_sql.solve.problem import Point
from logit_sql.solve.warm_start import Start, is_wide

_TRUSTED = 0.3  # the most that a correction may reach, as a share of what it corrects


class _Forecast(NamedTuple):
    """What the sample expects at the end of a corrected step."""

    hessian: Array
    reach: float  # of that step
    error: float  # the reach of the next

    @property
    def later_error(self) -> float:
        """What a step by this Hessian would leave. The Hessian is off by a few times the share that the step was."""
        return 4 * self.error**2 / self.reach


class CorrectedSolver(LikelihoodSolver):
    """The sample shows how far the quadratic is from the truth along a step, which often saves a pass."""

    patience = 2  # a good start needs no shortened steps, and the null model is the better start then

    def __init__(self, start: Start, tolerance: float, watch: Watcher | None, rows: Rows, sample: Rows) -> None:
        super().__init__(start.basis, tolerance, start.directions, watch)
        self._sample = sample
        self._dear_hessian = rows.stable and rows.local  # elsewhere, reading the rows costs more
        # A longer last step is likely to tip some row's predicted class, which then takes a pass to count again.
        self._close_enough = min(tolerance, 0.5 / rows.coding.n_rows)
        self._last_theta = start.theta if is_wide(self.problem) else None  # one pass may do
        self._forecast: _Forecast | None = None

    def propose(self, theta: Array, point: Point, groups: Array) -> Array:
        step, self._forecast = np.zeros_like(theta), None
        step[groups] = super().propose(theta, point, groups)
        reach = self.reach(step, theta)
        if self.basis.size(step).max() > 0.5 or reach.max() ** 2 < self.tolerance:
            return step[groups]
        change = self._sample.run(self.problem.departure(theta, step, self.directions))
        if not change.usable.all():
            return step[groups]
        correction, hessian = np.zeros_like(step), point.hessian + change.hessian
        correction[groups] = self.solve(hessian, change.gradient, groups)
        correction_reach = self.reach(correction, theta)
        trusted = correction_reach < _TRUSTED * reach
        if trusted[groups].all():
            # The start was the sample's maximum, so this step's gain shows how far the sample is from all rows.
            noise = np.sqrt(np.abs((point.gradient * step).sum(axis=1)) / (1 + np.abs(point.value)))
            self._forecast = _Forecast(hessian, reach.max(), (2 * noise * correction_reach)[groups].max())
        return np.where(trusted[:, None], step + correction, step)[groups]

    def refined(self, theta: Array, step: Array, groups: Array) -> Steps[Array]:
        """A pass that will not be the last needs no Hessian, if the forecast one makes the next pass the last."""
        forecast, self._forecast = self._forecast, None
        if forecast is None or self.directions or not groups.any():
            return step
        if forecast.error < 3 * self.tolerance:
            return step
        if not self._dear_hessian or forecast.later_error > 2 * self._close_enough:
            if forecast.error > 30 * self.tolerance:
                self._last_theta = None  # nor need it take the closing sums
            return step
        gradient = yield from self.problem.gradient(self.problem.logits(theta + step), groups)
        more = np.zeros_like(step)
        with np.errstate(all="ignore"):  # a step that overflowed is left for the next pass to reject
            more[groups] = self.solve(forecast.hessian, gradient, groups)
            reach = self.reach(more, theta).max()
        trace.debug("A step by the forecast Hessian reaches %.2e, where %.2e was expected.", reach, forecast.error)
        return step + more if reach < _TRUSTED * forecast.reach else step
