"""A whole path in a few passes, where there are many rows for each coefficient.

Leaving out a fold then moves a fit so little that one quadratic serves every fold, and often several strengths. An
anchor is a point at which a pass gives each fold's value, gradient and Hessian. The anchors start at the null model,
and each round puts new ones, closer together, where the last round's quadratics say that the path lies.

A large sample of the rows can do the middle rounds, since they only place anchors. The path is then known so well that
a few anchors along it will do, with the quadratics between them interpolated.
"""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from logit_sql.aggregate.rows import Rows, Steps, together
from logit_sql.expr.nodes import Array
from logit_sql.solve.newton import trace
from logit_sql.solve.shrinkage.anchor_checks import allowed_errors, mean_loss
from logit_sql.solve.shrinkage.quadratics import Line, Quadratics
from logit_sql.solve.shrinkage.splits import Fits, Splits

# Distances are typical changes in a row's linear predictor. A quadratic's answer errs by about half their square.
_NEAR, _FAR = 0.01, 0.25
_LONGEST_MOVE, _TRUSTED_SHARE = 1.5, 0.1  # of one standardised coefficient in a round; of that, in a last one
_LONGEST_LINE, _LAST_LINE = 0.25, 0.06  # between two anchors, along which quadratics are interpolated
_MOST_ROUNDS = 10
_SAMPLED_A_COEFFICIENT = 2_000  # rows, from which a sample can place anchors


class _Search:
    def __init__(self, splits: Splits, strengths: Array, null: Array) -> None:
        self.splits, self.strengths, self.active = splits, strengths, splits.active
        self.guesses = [null] * len(strengths)
        self.errors = np.full(len(strengths), np.inf)  # how far each guess may be from the fit to all rows
        self.fits: dict[int, Fits] = {}
        self.doubts: dict[int, Array] = {}
        self.metric: Quadratics | None = None
        self.kept: list[Quadratics] | None = None  # every anchor's by fold, where they are small
        self.null_value: Array | None = None
        self.unsampled: Quadratics | None = None  # while on a sample: what all the rows add to it

    def _near(self, j: int) -> float:
        """How far from its anchor a fit may be. Strengths that hold the fit far from its end can afford more."""
        assert self.metric is not None
        way_to_go = self.metric.distance(self.guesses[j], self.guesses[-1], self.active)
        return _NEAR * (2 if way_to_go > _FAR else 1)

    def _open(self) -> list[int]:
        if self.unsampled:
            return np.flatnonzero(self.errors > _NEAR / 20).tolist()
        return [j for j in range(len(self.strengths)) if j not in self.fits]

    def _runs(self) -> Iterator[list[int]]:
        """Neighbouring strengths that are still open, and whose guesses are close enough to share an anchor."""
        run: list[int] = []
        for j in self._open():
            if run and self.metric:
                apart = self.metric.distance(self.guesses[j], self.guesses[run[0]], self.active)
                if apart > max(0.7 * self._near(j), min(self.errors[j], 0.5)):
                    yield run
                    run = []
            run.append(j)
        yield from [run] if run else []

    def _expanded(self, anchor: Array, by_fold: bool) -> Steps[Quadratics | None]:
        splits, whole = self.splits, self.splits.whole
        parts = [replace(whole, share=whole.share * held_out) for held_out in splits.held_out] if by_fold else [whole]
        row = whole.row(anchor)
        folds = Quadratics.of(anchor, (yield from together([part.expansion(row, self.active) for part in parts])))
        folds = folds.plus(self.unsampled) if self.unsampled else folds
        value = folds.value.sum(axis=0)[self.active]
        self.null_value = value if self.null_value is None else self.null_value
        # No fit on the path is worse than the null model, so an anchor far worse has lost its way.
        lost = not ((value >= 2 * self.null_value).all() and np.isfinite(folds.hessian[:, self.active]).all())
        if lost or (self.unsampled and not folds.is_concave(self.active)):
            return None
        if by_fold and self.kept is not None:
            self.kept.append(folds)
        return folds

    def _anchor(self, run: list[int]) -> Steps[None]:
        by_fold = not self.unsampled and self.errors[run].min() < 2 * _NEAR
        if folds := (yield from self._expanded(self.guesses[run[len(run) // 2]], by_fold)):
            self._solve(run, folds, by_fold)
        else:
            self.errors[run] = np.nan

    def _solve(self, run: list[int], folds: Quadratics, by_fold: bool) -> None:
        splits, whole, share, anchor = self.splits, self.splits.whole, self.splits.lasso_share, folds.anchor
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

    def _doubt(self, folds: Quadratics, found: Array) -> Array:
        """Roughly what the error in the folds' own fits does to their loss, which scoring them again cannot show.

        A coefficient errs by half the square of its move, times the skew of the outcome.
        """
        whole = self.splits.whole
        skew = np.maximum(np.ptp(whole.family.counts, axis=1) / np.maximum(whole.weight, 1e-300), 0.3)
        errors = (found - folds.anchor) ** 2 * whole.columns.scale[:, None] / 2
        return skew * (folds.slope(found) * errors.reshape(folds.gradient.shape)).sum(axis=2)

    def rounds(self, most: int) -> Steps[None]:
        at_once = max(self.splits.hessians_at_once // len(self.splits.held_out), 1)
        for _ in range(most):
            runs = list(self._runs())
            if not runs or np.isnan(self.errors).any():
                break
            trace.debug("%d anchors, with %d strengths done", len(runs), len(self.fits))
            yield from together([self._anchor(run) for run in runs], at_once)

    def _on(self, sample: Rows, exact: Quadratics, errors: Array) -> "_Search":
        """This search, carried on in a sample, which errs only in how it departs from a quadratic of all the rows."""
        whole, trial = self.splits.whole, copy(self)
        sampled = Quadratics.of(exact.anchor, [sample.run(whole.expansion(whole.row(exact.anchor), self.active))])
        trial.guesses, trial.errors, trial.unsampled = self.guesses.copy(), errors, exact.plus(sampled, -1)
        sample.run(trial.rounds(_MOST_ROUNDS))
        return trial

    def shortcut(self, sample: Rows) -> Steps[None]:
        """After the first round. Where a few rows rule, the sample is no guide, and all that it gave is dropped."""
        assert self.metric is not None
        before, trial = (self.guesses, self.errors, self.metric), self._on(sample, self.metric, self.errors.copy())
        self.guesses, self.errors, self.metric = trial.guesses, trial.errors, trial.metric
        if not ((trial.errors < _NEAR).all() and (yield from self._interpolate())):
            (self.guesses, self.errors, self.metric), self.kept = before, []

    def polish(self, sample: Rows) -> None:
        """Bring the fits at the path's end, where the best mostly lies, so near that a single pass can finish one."""
        assert self.kept
        last = min(self.kept, key=lambda q: q.distance(q.anchor, self.guesses[-1], self.active)).together()
        near = [j for j in self.fits if last.distance(self.guesses[j], last.anchor, self.active) < _NEAR]
        trial = self._on(sample, last, _NEAR * np.isin(np.arange(len(self.strengths)), near))
        for j in near if np.isfinite(trial.errors).all() else ():
            self.fits[j].theta[-1] = trial.guesses[j]

    def _is_straight(self, first: int, last: int) -> bool:
        assert self.metric is not None
        metric, start, end = self.metric, self.guesses[first], self.guesses[last]

        def aside(theta: Array) -> float:
            nearest = start + metric.share_of_way(theta, start, end)[:, None, None] * (end - start)
            return metric.distance(theta, nearest, self.active)

        longest = _LAST_LINE if last == len(self.strengths) - 1 else _LONGEST_LINE
        short = metric.distance(start, end, self.active) <= longest
        return short and all(aside(self.guesses[j]) <= self._near(j) / 3 for j in range(first + 1, last))

    def _corners(self) -> list[int]:
        """The strengths between which the path is nearly straight."""
        corners = [len(self.strengths) - 1]
        for j in range(corners[0] - 2, -1, -1):
            if not self._is_straight(j, corners[-1]):
                corners.append(j + 1)
        return [0, *reversed(corners)]

    def _interpolate(self) -> Steps[bool]:
        """One round, which leaves open the strengths where it is in doubt."""
        assert self.metric is not None
        metric, corners, slips = self.metric, self._corners(), {}
        found = yield from together([self._expanded(self.guesses[j], True) for j in corners])
        if not all(found) or not all(Line(*ends).is_even(self.active) for ends in pairwise(found)):
            return False
        for j, folds in zip(corners, found):
            self._solve([j], folds, True)
        for (first, start), (last, end) in pairwise(zip(corners, found)):
            line, length = Line(start, end), max(metric.distance(start.anchor, end.anchor, self.active), _NEAR)
            for j in range(first + 1, last):
                t = metric.share_of_way(self.guesses[j], start.anchor, end.anchor)
                self._solve([j], line.at(t), True)
                # A wrong slope moves the fit, which costs the more the further it is from the path's end.
                slips[j] = line.error(t) * (
                    1 + metric.distance(self.guesses[j], self.guesses[-1], self.active) / length
                )
        for j in self._doubtful(slips):
            del self.fits[j]
        return True

    def _doubtful(self, slips: dict[int, Array]) -> list[int]:
        doubts = {j: abs(mean_loss(self.splits, self.doubts[j])) for j in self.fits}
        doubts |= {j: doubts[j] + mean_loss(self.splits, slips[j]) for j in doubts.keys() & slips.keys()}
        return [j for j, allowed in allowed_errors(self.splits, self.fits).items() if not (doubts[j] <= allowed).all()]

    def align(self) -> None:
        """Take the path's end from one line, so that the choice of strength hardly depends on where the anchors fell.

        Its losses differ so little that the change in the Hessian matters, which a shared anchor leaves out.
        """
        if not (self.kept and self.metric):
            return
        metric, fits, doubts = self.metric, self.fits.copy(), self.doubts.copy()
        to_end = partial(metric.distance, b=self.guesses[-1], active=self.active)
        end, *others = sorted(self.kept, key=lambda folds: to_end(folds.anchor))
        start = next((folds for folds in others if _LAST_LINE / 2 < to_end(folds.anchor) < _LONGEST_LINE), None)
        if start is None or not (line := Line(start, end)).is_even(self.active):
            return
        for j in [j for j in fits if to_end(self.guesses[j]) <= _NEAR]:
            self._solve([j], line.at(metric.share_of_way(self.guesses[j], start.anchor, end.anchor)), True)
        for j in self._doubtful({}):
            self.fits[j], self.doubts[j] = fits[j], doubts[j]

    def trusted(self) -> dict[int, Fits]:
        doubtful = self._doubtful({})
        return {j: fit for j, fit in self.fits.items() if j not in doubtful}


def _has_few_coefficients(splits: Splits, rows: Rows) -> bool:
    sampling, n_coefficients = rows.coding.sampling, splits.whole.free.sum()
    return sampling is not None and sampling.share * rows.coding.n_rows >= _SAMPLED_A_COEFFICIENT * n_coefficients


def anchored(splits: Splits, rows: Rows, strengths: Array, null: Array) -> Steps[dict[int, Fits]]:
    """The fits at those of the strengths (the first axis) that anchors reach."""
    search, few = _Search(splits, strengths, null), _has_few_coefficients(splits, rows)
    search.kept = [] if few else None
    yield from search.rounds(1)
    sample = rows.sample if few and search.metric else None
    if sample:
        yield from search.shortcut(sample)
    yield from search.rounds(_MOST_ROUNDS - 1)
    search.align()
    if sample and search.kept:
        search.polish(sample)
    return search.trusted()
