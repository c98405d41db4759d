"""A whole path in a few passes, where there are many rows for each coefficient.

Leaving out a fold then moves a fit so little that one quadratic serves every fold, and often several strengths. An
anchor is a point at which a pass gives each fold's value, gradient and Hessian. The anchors start at the null model,
and each round puts new ones, closer together, where the last round's quadratics say that the path lies.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from logit_sql.aggregate.rows import Steps, together
from logit_sql.expr.nodes import Array
from logit_sql.solve.linalg import times
from logit_sql.solve.newton import trace
from logit_sql.solve.shrinkage.curvature import PenaltyWeights
from logit_sql.solve.shrinkage.dense import DenseCurvature
from logit_sql.solve.shrinkage.likelihood import Expansion
from logit_sql.solve.shrinkage.splits import Fits, Splits

# Distances are typical changes in a row's linear predictor. A quadratic's answer errs by about half their square.
_NEAR, _FAR = 0.01, 0.25
_LONGEST_MOVE, _TRUSTED_SHARE = 1.5, 0.1  # of one standardised coefficient in a round; of that, in a last one
_MOST_ROUNDS = 10
_LOSS_ERROR = 2e-6  # in a mean held-out loss
_EXCESS_ERROR = 1e-3  # the further error that is allowed, as a share of how far a loss is above the least


class _Quadratics:
    """Expansions about one anchor, with a leading axis for the parts of the rows that they cover."""

    def __init__(self, anchor: Array, value: Array, gradient: Array, hessian: Array) -> None:
        self.anchor, self.value, self.gradient, self.hessian = anchor, value, gradient, hessian

    @classmethod
    def of(cls, anchor: Array, parts: list[Expansion]) -> "_Quadratics":
        hessians = [part.curvature.hessian for part in parts if isinstance(part.curvature, DenseCurvature)]
        gradient = np.array([part.gradient.reshape(len(anchor), -1) for part in parts])
        return cls(anchor, np.array([part.value for part in parts]), gradient, np.array(hessians))

    def together(self) -> "_Quadratics":
        return _Quadratics(self.anchor, *(a.sum(axis=0)[None] for a in (self.value, self.gradient, self.hessian)))

    def others(self) -> "_Quadratics":
        return _Quadratics(self.anchor, *(a.sum(axis=0) - a for a in (self.value, self.gradient, self.hessian)))

    def _move(self, theta: Array) -> Array:
        return (theta - self.anchor).reshape(*theta.shape[:-2], -1)

    def at(self, theta: Array) -> Array:
        move = self._move(theta)
        return self.value + (move * (self.gradient - times(self.hessian, move) / 2)).sum(axis=-1)

    def slope(self, theta: Array) -> Array:
        return self.gradient - times(self.hessian, self._move(theta))

    def distance(self, a: Array, b: Array, active: Array) -> float:
        """The largest of the groups'. A row's curvature is about a third of its loss."""
        move = (a - b).reshape(len(a), -1)
        with np.errstate(all="ignore"):
            squares = 3 * (move * times(self.hessian[0], move)).sum(axis=1) / -self.value[0]
        return float(np.sqrt(np.abs(squares[active]).max()))

    def minimisers(self, start: Array, penalties: list[PenaltyWeights], active: Array) -> Array:
        n_parts, size = len(penalties), self.hessian.shape[-1]
        theta = np.concatenate([start] * n_parts)
        gradient = self.slope(start).reshape(theta.shape)
        penalty = PenaltyWeights(*map(np.concatenate, zip(*penalties)))
        curvature = DenseCurvature(self.hessian.reshape(-1, size, size))
        return curvature.solved(theta, gradient, penalty, np.tile(active, n_parts)).reshape(n_parts, *start.shape)


class _Search:
    def __init__(self, splits: Splits, strengths: Array, null: Array) -> None:
        self.splits, self.strengths, self.active = splits, strengths, splits.active
        self.guesses = [null] * len(strengths)
        self.errors = np.full(len(strengths), np.inf)  # how far each guess may be from the fit to all rows
        self.fits: dict[int, Fits] = {}
        self.doubts: dict[int, Array] = {}
        self.metric: _Quadratics | None = None
        self.null_value: Array | None = None

    def _near(self, j: int) -> float:
        """How far from its anchor a fit may be. Strengths that hold the fit far from its end can afford more."""
        assert self.metric is not None
        way_to_go = self.metric.distance(self.guesses[j], self.guesses[-1], self.active)
        return _NEAR * (2 if way_to_go > _FAR else 1)

    def _runs(self) -> Iterator[list[int]]:
        """Neighbouring strengths that are still open, and whose guesses are close enough to share an anchor."""
        run: list[int] = []
        for j in (j for j in range(len(self.strengths)) if j not in self.fits):
            if run and self.metric:
                apart = self.metric.distance(self.guesses[j], self.guesses[run[0]], self.active)
                if apart > max(0.7 * self._near(j), min(self.errors[j], 0.5)):
                    yield run
                    run = []
            run.append(j)
        yield from [run] if run else []

    def _anchor(self, run: list[int]) -> Steps[None]:
        splits, whole, share = self.splits, self.splits.whole, self.splits.lasso_share
        anchor, by_fold = self.guesses[run[len(run) // 2]], self.errors[run].min() < 2 * _NEAR
        parts = [replace(whole, share=whole.share * held_out) for held_out in splits.held_out] if by_fold else [whole]
        row = whole.row(anchor)
        folds = _Quadratics.of(anchor, (yield from together([part.expansion(row, self.active) for part in parts])))
        value = folds.value.sum(axis=0)[self.active]
        self.null_value = value if self.null_value is None else self.null_value
        # No fit on the path is worse than the null model, so an anchor far worse has lost its way.
        if not ((value >= 2 * self.null_value).all() and np.isfinite(folds.hessian[:, self.active]).all()):
            self.errors[run] = np.nan
            return
        theta, training = self.guesses[run[0]], folds.others()
        everything = self.metric = folds.together()
        for j in run:
            strength = self.strengths[j]
            (theta,) = everything.minimisers(theta, [whole.penalty(strength, share)], self.active)
            distance = everything.distance(theta, anchor, self.active)
            # With rare events, a quadratic can overshoot without bound.
            most = _LONGEST_MOVE / whole.columns.scale[:, None]
            move = np.clip((theta - anchor) * _LONGEST_MOVE / max(distance, _LONGEST_MOVE), -most, most)
            self.guesses[j], self.errors[j] = anchor + move, distance**2 / 2
            if by_fold and distance <= self._near(j) and (np.abs(theta - anchor) < most * _TRUSTED_SHARE).all():
                penalties = [part.penalty(strength, share) for part in splits.training]
                found = training.minimisers(theta, penalties, self.active)
                self.fits[j] = Fits(np.array([*found, theta]), self.active, -folds.at(found))
                self.doubts[j] = self._doubt(folds, found)

    def _doubt(self, folds: _Quadratics, found: Array) -> Array:
        """Roughly what the error in the folds' own fits does to their loss, which scoring them again cannot show.

        A coefficient errs by half the square of its move, times the skew of the outcome.
        """
        whole = self.splits.whole
        skew = np.maximum(np.ptp(whole.family.counts, axis=1) / np.maximum(whole.weight, 1e-300), 0.3)
        errors = (found - folds.anchor) ** 2 * whole.columns.scale[:, None] / 2
        return skew * (folds.slope(found) * errors.reshape(folds.gradient.shape)).sum(axis=2)

    def rounds(self) -> Steps[None]:
        at_once = max(self.splits.hessians_at_once // len(self.splits.held_out), 1)
        for _ in range(_MOST_ROUNDS):
            runs = list(self._runs())
            trace.debug("%d anchors, with %d strengths done", len(runs), len(self.fits))
            yield from together([self._anchor(run) for run in runs], at_once)
            if len(self.fits) == len(self.strengths) or np.isnan(self.errors).any():
                break


def anchored(splits: Splits, strengths: Array, null: Array) -> Steps[dict[int, Fits]]:
    """The fits at those of the strengths (the first axis) that anchors reach."""
    search = _Search(splits, strengths, null)
    yield from search.rounds()
    allowed = _allowed_errors(splits, search.fits)
    return {j: fit for j, fit in search.fits.items() if (abs(_mean_loss(splits, search.doubts[j])) <= allowed[j]).all()}


def _mean_loss(splits: Splits, losses: Array | None) -> Array:
    assert losses is not None
    return losses.sum(axis=0)[splits.active] / splits.weights.sum(axis=0)[splits.active]


def _allowed_errors(splits: Splits, fits: dict[int, Fits]) -> dict[int, Array]:
    means = {j: _mean_loss(splits, fit.losses) for j, fit in fits.items()}
    least = np.min(list(means.values()), axis=0, initial=np.inf)
    return {j: _LOSS_ERROR + _EXCESS_ERROR * (mean - least) for j, mean in means.items()}


def _holding(splits: Splits, fits: dict[int, Fits], places: Iterable[int]) -> Steps[list[bool]]:
    """Whether the rows bear out the quadratics' losses. They may not, where a fold has a rare level or a far row."""
    allowed = _allowed_errors(splits, fits)

    def holds(j: int) -> Steps[bool]:
        exact = _mean_loss(splits, (yield from splits.losses(fits[j].theta, splits.active)))
        return bool((np.abs(exact - _mean_loss(splits, fits[j].losses)) <= allowed[j]).all())

    return together([holds(j) for j in places])


def seem_to_hold(splits: Splits, fits: dict[int, Fits]) -> Steps[bool]:
    """The folds' fits differ most where the penalty is weakest, and matter most where the loss is least."""
    best = min(fits, key=lambda j: _mean_loss(splits, fits[j].losses).sum())
    return all((yield from _holding(splits, fits, sorted({best, max(fits)}))))


def verified(splits: Splits, fits: dict[int, Fits]) -> Steps[dict[int, Fits]]:
    """A fit whose losses do not hold loses them, and serves only as a start."""
    sound = (yield from _holding(splits, fits, fits)) if fits else []
    return {j: fit if held else fit._replace(losses=None) for (j, fit), held in zip(fits.items(), sound)}
