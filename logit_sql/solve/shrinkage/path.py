"""Choosing a penalty's strength by the held-out loss along a path, from strong to weak."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from logit_sql import execution
from logit_sql.aggregate.aggregates import Cross
from logit_sql.aggregate.rows import Rows, Steps, T, ask, together
from logit_sql.expr.nodes import ZERO, Array
from logit_sql.solve.shrinkage.anchor_checks import seem_to_hold, verified
from logit_sql.solve.shrinkage.anchors import anchored
from logit_sql.solve.shrinkage.likelihood import Likelihood
from logit_sql.solve.shrinkage.proximal_newton import minimise
from logit_sql.solve.shrinkage.splits import N_FOLDS, Fits, Splits

_N_STRENGTHS, _N_WITH_LARGE_FACTORS = 50, 25  # and up to half as many again, while the loss is still falling
_STRONGEST_RIDGE = 100  # hundreds of times the curvature of a standardised column
_WEAKEST = 0.01  # over the number of units: a prior so wide that a coefficient of 10 is ordinary
# The path ends once the loss is this many times its least, and this share of the strengths past it. A loss can rise a
# little and fall again, but weak penalties on large factors are too slow to wait for much.
_RISE, _RISE_WITH_LARGE_FACTORS, _PAST_THE_LEAST = 1.05, 1.01, 0.16
_STILL_FALLING = 1e-6
_TIE = 1e-11
# The fits from which the next is guessed. A ridge's path is smooth, where a lasso's has kinks.
_RECENT_RIDGES, _RECENT_LASSOS = 4, 2
_ROWS_A_COEFFICIENT = 500  # from which the folds can share anchors


class Path(NamedTuple):
    """The first four are (groups, strengths), strongest first, and NaN past the end of a group's path."""

    strength: Array
    n_nonzero: Array
    log_loss: Array
    log_loss_std_error: Array
    chosen: Array  # (groups,): a place on the path
    start: Array  # near the fit at that strength
    enough_rows: Array  # (groups,)


def _null_fit(whole: Likelihood, max_steps: int) -> Steps[Array]:
    """The fit with only intercepts."""
    if whole.offset == ZERO or whole.columns.intercept is None:
        return whole.null()
    only = whole.penalty(np.zeros(len(whole.free)), 0)._replace(free=whole.free & (whole.scale == 0))
    return (yield from minimise(whole, only, whole.null(), lambda reach, _: reach < 1e-6, max_steps)).theta


def _strongest_lasso(whole: Likelihood, null: Array) -> Steps[Array]:
    """The strength from which a lasso gives the null model."""
    scores = yield from ask([Cross(score * whole.share, whole.columns.layout) for score in whole.row(null).scores])
    gradient, unit = whole.contrasts.T @ np.stack(scores, axis=1), whole.penalty(np.ones(len(null)), 1).l1
    return np.divide(np.abs(gradient), unit, out=np.zeros(unit.shape), where=whole.free & (unit > 0)).max(axis=(1, 2))


def _n_usual(splits: Splits) -> int:
    return _N_WITH_LARGE_FACTORS if splits.whole.is_large else _N_STRENGTHS


def _strengths(splits: Splits, n: Array, null: Array) -> Steps[Array]:
    """(strengths, groups), evenly spaced on the log scale."""
    n, n_usual = np.maximum(n, 1), _n_usual(splits)
    top = _STRONGEST_RIDGE * np.maximum(len(splits.whole.columns.layout.term_blocks) / n, 1)
    if splits.lasso_share:
        lasso = yield from _strongest_lasso(splits.whole, null)
        top = np.where(lasso > 1e-12, np.minimum(top, lasso / splits.lasso_share), 1)
    span = np.minimum(_WEAKEST / n / top, 1e-3)
    return top * span ** (np.arange(n_usual * 3 // 2) / (n_usual - 1))[:, None]


def _extrapolated(recent: list[Array]) -> Array:
    """The next point of the polynomial through a path's last few, in which a coefficient stops at zero."""
    ahead = sum(np.diff(recent, order, axis=0)[-1] for order in range(len(recent)))
    return np.where(ahead * recent[-1] > 0, ahead, 0)


class _Record:
    """The losses so far, the best strength, and the groups whose path goes on."""

    def __init__(self, splits: Splits, strengths: Array, null: Array) -> None:
        self.splits, self.strengths, self.n_usual, self.going = splits, strengths, _n_usual(splits), splits.active
        self.n_nonzero, self.loss, self.error = np.full((3, *strengths.shape), np.nan)
        self.best, self.least, self.start = np.zeros(len(null), int), np.full(len(null), np.inf), null.copy()

    def add(self, j: int, fits: Fits) -> Steps[None]:
        losses = (yield from self.splits.losses(fits.theta, self.going)) if fits.losses is None else fits.losses
        weights = self.splits.weights
        with np.errstate(all="ignore"):
            loss = losses.sum(axis=0) / weights.sum(axis=0)
            variance = (weights * (losses / weights - loss) ** 2).sum(axis=0) / weights.sum(axis=0) / (N_FOLDS - 1)
            fall = self.least - loss
        going = self.going & fits.converged & np.isfinite(loss)
        # A path that breaks off near its least loss has not shown where the least is.
        self.loss[:, self.going & ~going & (j <= self.best + 2) & (j < self.n_usual)] = np.nan
        self.loss[j, going], self.error[j, going] = loss[going], np.sqrt(variance[going])
        self.n_nonzero[j, going] = self.splits.whole.n_nonzero(fits.theta[-1])[going]
        better = going & (fall > _TIE)
        self.best[better], self.least[better], self.start[better] = j, loss[better], fits.theta[-1][better]
        rise = _RISE_WITH_LARGE_FACTORS if self.splits.whole.is_large else _RISE
        risen = (j >= self.best + round(_PAST_THE_LEAST * self.n_usual)) & (loss > rise * self.least)
        self.going = going & ~risen & ((j + 1 < self.n_usual) | (fall > _STILL_FALLING))

    def path(self) -> Path:
        strengths = np.where(np.isnan(self.loss), np.nan, self.strengths)
        columns = strengths.T, self.n_nonzero.T, self.loss.T, self.error.T
        return Path(*columns, self.best, self.start, self.splits.enough_rows)


def _can_share_anchors(splits: Splits, n: Array) -> bool:
    whole, active = splits.whole, splits.active
    if whole.is_large or not active.any() or splits.hessians_at_once < N_FOLDS:
        return False
    enough = np.maximum(_ROWS_A_COEFFICIENT * whole.free.sum(axis=(1, 2)), execution.current().anchors_from)
    same_classes = all((part.family.present == whole.family.present)[active].all() for part in splits.training)
    return same_classes and bool((n >= enough)[active].all())


def _walked(splits: Splits, strengths: Array, null: Array, known: dict[int, Fits]) -> Steps[Path]:
    """Each strength in turn, started from the few before it, which are all that is held."""
    record, recent = _Record(splits, strengths, null), [np.array([null] * (N_FOLDS + 1))]
    n_recent = _RECENT_LASSOS if splits.lasso_share else _RECENT_RIDGES
    scoring: list[Steps[None]] = []  # the last strength's, which shares a pass with the next one's fits
    for j, strength in enumerate(strengths):
        fits = known.get(j)
        if fits and fits.losses is not None:
            yield from together(scoring)
        else:
            if j >= record.n_usual:  # the path seldom goes on, so no fit is started before that is known
                yield from together(scoring)
                scoring = []
            start = fits.theta if fits else _extrapolated(recent)
            *_, fits = yield from together([*scoring, splits.fitted(strength, start, record.going)])
        if not record.going.any():
            return record.path()
        recent, scoring = [*recent, fits.theta][-n_recent:], [record.add(j, fits)]
    yield from together(scoring)
    return record.path()


def cross_validated(splits: Splits, rows: Rows, n: Array, finish: Callable[[Path], Steps[T]]) -> Steps[tuple[Path, T]]:
    """The path, and what `finish` makes of it. `n` is the number of observations in each group."""
    null = yield from _null_fit(splits.whole, splits.max_steps)
    strengths = yield from _strengths(splits, n, null)
    known = {}
    if _can_share_anchors(splits, n):
        rows.arrange(splits.folds.number)
        known = yield from anchored(splits, rows, strengths[: _n_usual(splits)], null)
    if len(known) == _n_usual(splits):  # they mostly hold, so the last passes also check them
        path = yield from _walked(splits, strengths, null, known)
        holding, result = yield from together([seem_to_hold(splits, known), finish(path)])
        if holding:
            return path, result
    path = yield from _walked(splits, strengths, null, (yield from verified(splits, known)))
    return path, (yield from finish(path))
