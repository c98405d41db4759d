"""The rows of a penalised fit, split into folds: fitting to all but one, and scoring that one."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from logit_sql.aggregate.aggregates import Cross, Total
from logit_sql.aggregate.rows import Rows, Steps, ask, together
from logit_sql.aggregate.stacked import SET, StackedRows, by_set
from logit_sql.design.folds import Folds, deal
from logit_sql.design.units import Units
from logit_sql.expr.nodes import ONE, Array, Expr, Layout, TermBlock, pick_by_group
from logit_sql.solve.problem import Problem
from logit_sql.solve.shrinkage.likelihood import Likelihood
from logit_sql.solve.shrinkage.proximal_newton import Minimum, minimise

N_FOLDS = 5
# A step that gains this share of the objective is taken, and leaves a held-out loss within about 1e-6.
_SMALL_GAIN = 3e-6
_CELLS_AT_ONCE = 10_000_000  # of Hessians in one pass
_STACKED_CELLS = 4_000_000  # rows times columns squared, past which a pass is mostly arithmetic


class Fits(NamedTuple):
    """At one strength."""

    theta: Array  # (folds + 1, groups, predictors, columns): without each fold, and then with all the rows
    converged: Array
    losses: Array | None = None  # (folds, groups): the sum over each fold, once it is known


@dataclass(frozen=True, eq=False)
class Splits:
    whole: Likelihood
    folds: Folds
    counts: Array  # (folds, groups, classes): the weight in each fold
    lasso_share: float
    max_steps: int
    rows: Rows

    @cached_property
    def held_out(self) -> list[Expr]:
        return [self.folds.held_out(k) for k in range(N_FOLDS)]

    @cached_property
    def training(self) -> list[Likelihood]:
        whole = self.whole
        others = [np.delete(self.counts, k, axis=0).sum(axis=0) for k in range(len(self.counts))]
        return [
            replace(whole, family=replace(whole.family, counts=counts), share=whole.share * (1 - held_out))
            for counts, held_out in zip(others, self.held_out)
        ]

    @cached_property
    def weights(self) -> Array:
        """(folds, groups): of the rows that are scored. No strength can predict a class that the other folds lack."""
        return (self.counts * [part.family.present for part in self.training]).sum(axis=2)

    @cached_property
    def enough_rows(self) -> Array:
        mixed = [part.family.present.sum(axis=1) > 1 for part in self.training]
        return np.all(mixed & (self.weights > 0), axis=0)

    @cached_property
    def active(self) -> Array:
        return self.whole.fittable & self.enough_rows

    @cached_property
    def hessians_at_once(self) -> int:
        whole = self.whole
        width = whole.free[0].size
        other = len(whole.columns.layout.term_blocks) * whole.free.shape[1] if whole.is_large else width
        return max(_CELLS_AT_ONCE // (len(whole.free) * width * other), 1)

    @cached_property
    def _stacked(self) -> StackedRows | None:
        """On few rows, the folds are fitted as if they were groups. It changes the time, never the answer."""
        whole, layout = self.whole, self.whole.columns.layout
        if whole.is_large or whole.n_rows * layout.width**2 > _STACKED_CELLS or self.hessians_at_once <= N_FOLDS:
            return None
        fixed = [whole.offset, *(part.share for part in self._fitted_parts), *self._scored]
        return StackedRows.of(self.rows, layout, fixed)

    @cached_property
    def _fitted_parts(self) -> list[Likelihood]:
        """A ridge has no zeros to count, so the mean of the folds stands for its fit to all the rows."""
        return [*self.training, self.whole] if self.lasso_share else self.training

    @cached_property
    def _fitted_as_one(self) -> Likelihood:
        return _as_one(self._fitted_parts)

    @cached_property
    def _training_as_one(self) -> Likelihood:
        return _as_one(self.training)

    @cached_property
    def _scored(self) -> list[Expr]:
        """For each fold, the share of each row that it scores."""
        families = [part.family for part in self.training]
        known = [ONE if f.present.all() else pick_by_group(f.group, f.outcome, f.present) for f in families]
        return [self.whole.share * held_out * own for held_out, own in zip(self.held_out, known)]

    def _minimum(self, part: Likelihood, strength: Array, start: Array, active: Array) -> Steps[Minimum]:
        return minimise(part, part.penalty(strength, self.lasso_share), start, _settled, self.max_steps, active)

    def fitted(self, strength: Array, start: Array, active: Array) -> Steps[Fits]:
        parts = self._fitted_parts
        if self._stacked:
            search = self._minimum(self._fitted_as_one, strength, start[: len(parts), 0], active)
            theta, converged, _ = (array[:, None] for array in self._stacked.run(search, len(parts)))
        else:
            searches = [self._minimum(part, strength, own, active) for part, own in zip(parts, start)]
            theta, converged, _ = map(np.array, zip(*(yield from together(searches, self.hessians_at_once))))
        if not self.lasso_share:
            theta = np.concatenate([theta, theta.mean(axis=0, keepdims=True)])
        return Fits(theta, np.asarray(converged.all(axis=0)))

    def losses(self, theta: Array, active: Array) -> Steps[Array]:
        """One pass: (folds, groups), the summed loss of each fold under the fit to the others."""
        if self._stacked:
            values = self._training_as_one.row(theta[:N_FOLDS, 0]).log_likelihood * by_set(self._scored)
            return -self._stacked.run(ask([Total(values)]), N_FOLDS)[0][:, None]
        rows = [part.row(own) for part, own in zip(self.training, theta)]
        wanted = [Total(row.log_likelihood * scored) for row, scored in zip(rows, self._scored)]
        return -np.array((yield from ask(wanted, active)))


def _as_one(parts: list[Likelihood]) -> Likelihood:
    """Parts of a single group, as the sets of `StackedRows`."""
    first = parts[0]
    family = replace(first.family, group=SET, counts=np.concatenate([part.family.counts for part in parts]))
    shares = by_set([part.share for part in parts])
    return replace(first, family=family, share=shares, fittable=first.fittable.repeat(len(parts)))


def _settled(_reach: Array, gain: Array) -> Array:
    return gain <= _SMALL_GAIN


def dealt(problem: Problem, units: Units) -> Steps[tuple[Folds, Array]]:
    """The folds, and the weight of each class in each."""
    family = problem.family
    folds = yield from deal(units, family.group, N_FOLDS, problem.share)
    classes = Layout((TermBlock(ONE, family.outcome, family.n_classes),))
    counts = yield from ask([Cross(problem.share * folds.held_out(k), classes) for k in range(N_FOLDS)])
    return folds, np.array(counts)
