"""Cox's calibration intercept and slope: logistic regressions of the outcome on the predicted log-odds.

They start from perfect calibration and share the passes of other measures, so they seldom cost a pass of their own.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from logit_sql.aggregate.aggregates import Cross, Gram, Least, Total
from logit_sql.aggregate.rows import Coding, Steps, ask, together
from logit_sql.expr.nodes import ONE, Array, Expr, Layout, TermBlock, pick, total, where
from logit_sql.families.links.base import BinaryTerms
from logit_sql.families.links.logit import Logit
from logit_sql.postestimation.forecasts import Forecast

_MOST_STEPS = 100
_LAST_STEP = 1e-6  # in log-odds at the usual row; Newton's next would be about its square
_LONGEST_STEP = 8
_NO_ROW = 1e9  # above any log-odds


class Recalibration(NamedTuple):
    """For each group; NaN where the estimate is not finite."""

    estimate: Array
    variance: Array  # where rows are independent and equally weighted
    influence: Expr  # of a row of the first forecast


def _columns(forecast: Forecast, n_columns: int) -> list[Expr]:
    return [ONE, forecast.log_odds][:n_columns]


def _combination(forecast: Forecast, group: Expr | None, coefficients: Array) -> Expr:
    return total(pick(group, c) * x for c, x in zip(coefficients.T, _columns(forecast, coefficients.shape[1])))


def _terms(forecast: Forecast, group: Expr | None, change: Array) -> BinaryTerms:
    moved = forecast.log_odds + _combination(forecast, group, change) if change.any() else forecast.log_odds
    return Logit().terms(moved, forecast.event)


def _sums(forecasts: Sequence[Forecast], group: Expr | None, change: Array, active: Array) -> Steps[list[Array]]:
    """The log-likelihood, its gradient and minus its Hessian, over all the forecasts."""
    wanted = []
    for forecast in forecasts:
        terms, share = _terms(forecast, group, change), forecast.share
        layout = Layout(tuple(map(TermBlock, _columns(forecast, change.shape[1]))))
        wanted += [Total(terms.log_likelihood * share), Cross(terms.score * share, layout)]
        wanted += [Gram(terms.curvature * share, layout)]
    sums = yield from ask(wanted, active)
    return [np.sum(sums[i::3], axis=0) for i in range(3)]


def _overlap(forecasts: Sequence[Forecast]) -> Steps[tuple[Array, Array]]:
    """Whether a group has both classes, and whether no cut of the scores parts them."""
    wanted = [
        Least(where(side * forecast.share > 0, sign * forecast.score, _NO_ROW))
        for forecast in forecasts
        for side in (forecast.event, 1 - forecast.event)
        for sign in (1, -1)
    ]
    found = yield from ask(wanted)
    least_event, minus_top_event, least_other, minus_top_other = np.reshape(found, (len(forecasts), 4, -1)).min(axis=0)
    mixed = np.maximum(least_event, least_other) < _NO_ROW
    return mixed, mixed & (least_event < -minus_top_other) & (least_other < -minus_top_event)


def _inverse(hessian: Array) -> Array:
    scale = 1 / np.sqrt(np.maximum(np.diagonal(hessian, axis1=1, axis2=2), 1e-150))
    scales = scale[:, :, None] * scale[:, None, :]
    return np.linalg.inv(hessian * scales + 1e-14 * np.eye(hessian.shape[1])) * scales


def _solved(
    forecasts: Sequence[Forecast], group: Expr | None, start: list[Array], finite: Array
) -> Steps[Recalibration]:
    """Newton's method, for the change in the last coefficient. A step that lowers the likelihood is halved."""
    value, gradient, hessian = (values.copy() for values in start)
    change, length, active = np.zeros(gradient.shape), np.ones(len(finite)), finite.copy()
    for _ in range(_MOST_STEPS):
        step = np.einsum("gij,gj->gi", _inverse(hessian), gradient) * active[:, None]
        size = np.sqrt(np.abs((step * gradient).sum(axis=1)) / np.maximum(hessian[:, 0, 0], 1e-150))
        done = size < _LAST_STEP
        change[done] += step[done]
        active &= ~done
        if not active.any():
            break
        longest = _LONGEST_STEP + np.abs(change).max(axis=1)
        trial = change + step * (active * length / np.maximum(size / longest, 1))[:, None]
        found = yield from _sums(forecasts, group, trial, active)
        better = active & (found[0] >= value - 1e-12 * np.abs(value))
        for kept, new in zip((value, gradient, hessian, change), (*found, trial)):
            kept[better] = new[better]
        length = np.where(better, 1, length / 2)
    known = finite & ~active
    weights = _inverse(hessian)[:, -1] * known[:, None]
    influence = _terms(forecasts[0], group, change).score * _combination(forecasts[0], group, weights)
    return Recalibration(np.where(known, change[:, -1], np.nan), np.where(known, weights[:, -1], np.nan), influence)


def _start(forecasts: Sequence[Forecast], coding: Coding) -> Steps[list[Any]]:
    sums = _sums(forecasts, coding.group, np.zeros((coding.n_groups, 2)), np.ones(coding.n_groups, bool))
    return together([sums, _overlap(forecasts)])


def recalibration(forecast: Forecast, coding: Coding) -> Steps[tuple[Recalibration, Recalibration]]:
    """The intercept with the slope held at 1, and the slope with a free intercept."""
    (value, gradient, hessian), (mixed, overlapping) = yield from _start([forecast], coding)
    intercept, slope = yield from together(
        [
            _solved([forecast], coding.group, [value, gradient[:, :1], hessian[:, :1, :1]], mixed),
            _solved([forecast], coding.group, [value, gradient, hessian], overlapping),
        ]
    )
    return intercept, slope._replace(estimate=1 + slope.estimate)


def calibration_slope(forecasts: Sequence[Forecast], coding: Coding) -> Steps[Array]:
    """Of several forecasts pooled, each on its own share of the rows."""
    sums, (_, overlapping) = yield from _start(forecasts, coding)
    return 1 + (yield from _solved(forecasts, coding.group, sums, overlapping)).estimate
