"""A logit for each class against the baseline. Parameters run through one class, then the next."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import accumulate

import numpy as np

from logit_sql.expr.nodes import (
    ZERO,
    Array,
    Expr,
    Layout,
    clamped_exp,
    exp_nonpositive,
    fold,
    indicator,
    log,
    pick,
    total,
    where,
)
from logit_sql.families.base import FAR, Family, Placement, RowTerms, Separating


class Multinomial(Family):
    equation_per_class = True

    @cached_property
    def equations(self) -> list[int]:
        return [k for k in range(self.n_classes) if k != self.baseline]

    @cached_property
    def columns(self) -> Array:
        return np.tile(np.arange(self.n_columns), len(self.equations))

    def estimable(self) -> Array:
        return self.present[:, self.classes] & (self.classes != self.baselines[:, None])

    def column_sharing(self) -> Array:
        return (self.classes[:, None] == self.classes).astype(float)

    def placements(self, layout: Layout, slots: Array) -> tuple[Layout, list[Placement]]:
        signs = np.ones(len(slots))
        return layout, [Placement(np.flatnonzero(self.classes == k), slots[None], signs) for k in self.equations]

    def start(self, mean_offset: Array) -> Array:
        logs = np.log(np.where(self.present, self.counts, 1))
        odds = logs - np.take_along_axis(logs, self.baselines[:, None], axis=1)
        return odds[:, self.classes] * self.constants * self.estimable()

    def _with_baseline(self, etas: Sequence[Expr]) -> list[Expr]:
        return [*etas[: self.baseline], ZERO, *etas[self.baseline :]]

    def logits(self, etas: Sequence[Expr], separating: Separating, offset: Expr) -> list[Expr]:
        # A class is out where its group lacks it, or where a separating direction leaves it behind.
        out = [None if has.all() else pick(self.group, has) < 0.5 for has in self.present.T]
        for direction in separating:
            rates = [d if o is None else where(o, -1e300, d) for d, o in zip(self._with_baseline(direction), out)]
            fastest = fold("greatest", rates)
            out = [rate < fastest - 0.5 for rate in rates]
        return [z if o is None else where(o, -FAR, z) for z, o in zip(self._with_baseline(etas), out)]

    @cached_property
    def _observed(self) -> list[Expr]:
        return [indicator(self.outcome.equals(k)) for k in range(self.n_classes)]

    def _own(self, logits: Sequence[Expr]) -> Expr:
        return total(seen * z for seen, z in zip(self._observed, logits) if z != ZERO)

    def row(self, logits: Sequence[Expr]) -> RowTerms:
        top = fold("greatest", logits)
        odds = [exp_nonpositive(z - top) for z in logits]
        share = 1 / total(odds)
        p = [odds[k] * share for k in self.equations]
        # 1 - p is the sum of the other classes, since subtracting loses a far row's small chances.
        before, after = list(accumulate(odds, initial=ZERO)), list(accumulate(odds[::-1], initial=ZERO))[::-1]
        rest = [(before[k] + after[k + 1]) * share for k in self.equations]
        curvatures = {(a, b): p[a] * (rest[a] if a == b else -p[b]) for b in range(len(p)) for a in range(b + 1)}
        scores = [where(self.outcome.equals(k), rest[a], -p[a]) for a, k in enumerate(self.equations)]
        return RowTerms(self._own(logits) - top + log(share), scores, curvatures)

    def class_scores(self, logits: Sequence[Expr]) -> list[Expr]:
        return list(logits)

    def separation_gains(self, logits: Sequence[Expr]) -> list[Expr]:
        own = self._own(logits)
        return [own - z for z in logits]

    def probabilities(self, etas: Sequence[Expr], separating: Separating, offset: Expr) -> list[Expr]:
        return self.shares(self.logits(etas, separating, offset), clamped_exp)

    def probability_derivatives(
        self, etas: Sequence[Expr], separating: Separating, offset: Expr, *directions: Sequence[Expr]
    ) -> list[Expr]:
        p = self.shares(self.logits(etas, separating, offset))

        def centred(values: Sequence[Expr]) -> list[Expr]:
            mean = total(chance * value for chance, value in zip(p, values) if value != ZERO)
            return [value - mean for value in values]

        first, *second = (centred(self._with_baseline(direction)) for direction in directions)
        rates = centred([a * b for a, b in zip(first, second[0])]) if second else first
        return [chance * rate for chance, rate in zip(p, rates)]

    @staticmethod
    def shares(logits: Sequence[Expr], exponential: Callable[[Expr], Expr] = exp_nonpositive) -> list[Expr]:
        top = fold("greatest", logits)
        odds = [exponential(z - top) for z in logits]
        return [part / total(odds) for part in odds]
