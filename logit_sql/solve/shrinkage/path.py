"""Choosing a penalty's strength by the held-out loss along a path, from strong to weak."""

from typing import NamedTuple

import numpy as np

from logit_sql import execution
from logit_sql.aggregate.aggregates import Cross
from logit_sql.aggregate.rows import Rows, Steps, ask, together
from logit_sql.design.folds import Folds
from logit_sql.design.units import Units
from logit_sql.expr.nodes import ZERO, Array
from logit_sql.solve.shrinkage.anchors import anchored
from logit_sql.solve.shrinkage.likelihood import Likelihood
from logit_sql.solve.shrinkage.proximal_newton import minimise
from logit_sql.solve.shrinkage.splits import Fits, Splits, split

N_FOLDS = 5
_N_STRENGTHS, _N_WITH_LARGE_FACTORS = 50, 25  # and up to half as many again, while the loss is still falling
_STRONGEST_RIDGE = 100  # hundreds of times the curvature of a standardised column
_WEAKEST = 0.01  # over the number of units: a prior so wide that a coefficient of 10 is ordinary
_RISE, _RISING_STRENGTHS = 1.01, 4  # the path ends this far above its least loss, and this far past it
_STILL_FALLING = 1e-6
_TIE = 1e-11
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


def _null_fit(whole: Likelihood, max_steps: int) -> Steps[tuple[Array, Array]]:
    """The fit with only intercepts, and the strength from which a lasso has that fit."""
    theta = whole.null()
    if whole.offset != ZERO and whole.columns.intercept is not None:
        only = whole.penalty(np.zeros(len(theta)), 0)._replace(free=whole.free & (whole.scale == 0))
        theta = (yield from minimise(whole, only, theta, lambda reach, _: reach < 1e-6, max_steps)).theta
    scores = yield from ask([Cross(score * whole.share, whole.columns.layout) for score in whole.row(theta).scores])
    gradient, unit = whole.contrasts.T @ np.stack(scores, axis=1), whole.penalty(np.ones(len(theta)), 1).l1
    pull = np.divide(np.abs(gradient), unit, out=np.zeros(unit.shape), where=whole.free & (unit > 0))
    return theta, pull.max(axis=(1, 2))


def _strengths(whole: Likelihood, n: Array, lasso_top: Array, lasso_share: float, n_strengths: int) -> Array:
    """(strengths, groups), evenly spaced on the log scale."""
    n = np.maximum(n, 1)
    top = _STRONGEST_RIDGE * np.maximum(len(whole.columns.layout.term_blocks) / n, 1)
    if lasso_share:
        top = np.where(lasso_top > 1e-12, np.minimum(top, lasso_top / lasso_share), 1)
    span = np.minimum(_WEAKEST / n / top, 1e-3)
    return top * span ** (np.arange(n_strengths * 3 // 2) / (n_strengths - 1))[:, None]


def _extrapolated(recent: list[Array]) -> Array:
    """The next point on a path, in which a coefficient stops at zero."""
    ahead = 2 * recent[-1] - recent[0]
    return np.where(ahead * recent[-1] > 0, ahead, 0)


class _Record:
    """The losses so far, the best strength, and the groups whose path goes on."""

    def __init__(self, splits: Splits, strengths: Array, n_usual: int, null: Array, active: Array) -> None:
        self.splits, self.strengths, self.n_usual, self.going = splits, strengths, n_usual, active
        self.n_nonzero, self.loss, self.error = np.full((3, *strengths.shape), np.nan)
        self.best, self.least, self.start = np.zeros(len(active), int), np.full(len(active), np.inf), null.copy()

    def add(self, j: int, fits: Fits) -> Steps[None]:
        losses = (yield from self.splits.losses(fits.theta, self.going)) if fits.losses is None else fits.losses
        weights = self.splits.weights
        with np.errstate(all="ignore"):
            loss = losses.sum(axis=0) / weights.sum(axis=0)
            variance = (weights * (losses / weights - loss) ** 2).sum(axis=0) / weights.sum(axis=0) / (N_FOLDS - 1)
            fall = self.least - loss
        going = self.going & fits.converged & np.isfinite(loss)
        self.loss[j, going], self.error[j, going] = loss[going], np.sqrt(variance[going])
        self.n_nonzero[j, going] = self.splits.whole.n_nonzero(fits.theta[-1])[going]
        better = going & (fall > _TIE)
        self.best[better], self.least[better], self.start[better] = j, loss[better], fits.theta[-1][better]
        risen = (j >= self.best + _RISING_STRENGTHS) & (loss > _RISE * self.least)
        self.going = going & ~risen & ((j + 1 < self.n_usual) | (fall > _STILL_FALLING))

    def path(self) -> Path:
        strengths = np.where(np.isnan(self.loss), np.nan, self.strengths)
        columns = strengths.T, self.n_nonzero.T, self.loss.T, self.error.T
        return Path(*columns, self.best, self.start, self.splits.enough_rows)


def _can_share_anchors(splits: Splits, n_units: Array, active: Array) -> bool:
    whole = splits.whole
    if whole.is_large or not active.any() or splits.hessians_at_once < N_FOLDS:
        return False
    enough = np.maximum(_ROWS_A_COEFFICIENT * whole.free.sum(axis=(1, 2)), execution.current().anchors_from)
    same_classes = all((part.family.present == whole.family.present)[active].all() for part in splits.training)
    return same_classes and bool((n_units >= enough)[active].all())


def cross_validated(
    whole: Likelihood, rows: Rows, folds: Folds, units: Units, lasso_share: float, max_steps: int
) -> Steps[Path]:
    """It holds the fits at only the last two strengths, unless they are few and short."""
    splits, (null, top) = yield from together(
        [split(whole, folds, lasso_share, max_steps), _null_fit(whole, max_steps)]
    )
    n_usual, active = _N_WITH_LARGE_FACTORS if whole.is_large else _N_STRENGTHS, whole.fittable & splits.enough_rows
    strengths = _strengths(whole, units.n_observations, top, lasso_share, n_usual)
    known = {}
    if _can_share_anchors(splits, units.n_observations, active):
        rows.arrange(folds.number)
        known = yield from anchored(splits, strengths[:n_usual], null, active)
    record, recent = _Record(splits, strengths, n_usual, null, active), [np.array([null] * (N_FOLDS + 1))]
    scoring: list[Steps[None]] = []  # the last strength's, which shares a pass with the next one's fits
    for j, strength in enumerate(strengths):
        fits = known.get(j)
        if fits is None or fits.losses is None:
            start = _extrapolated(recent) if fits is None else fits.theta
            if j >= n_usual:  # the path seldom goes on, so no fit is started before that is known
                yield from together(scoring)
                scoring = []
            *_, fits = yield from together([*scoring, splits.fitted(strength, start, record.going)])
        else:
            yield from together(scoring)
        if not record.going.any():
            return record.path()
        recent, scoring = [recent[-1], fits.theta], [record.add(j, fits)]
    yield from together(scoring)
    return record.path()
