"""The weight of the rows whose class is the most likely one, counted in the fit's last pass where possible."""

from collections.abc import Sequence

import numpy as np

from logit_sql.expr.nodes import Array, Expr, fold, indicator, total
from logit_sql.families import Family
from logit_sql.families.base import most_likely
from logit_sql.results.model import Model
from logit_sql.solve.likelihood import Estimate, Watcher
from logit_sql.sums.aggregates import Aggregate, Kept, Total
from logit_sql.sums.block import Block
from logit_sql.sums.kernel import Kernel
from logit_sql.sums.plan import Plan
from logit_sql.sums.rows import Rows, ask


def is_right(family: Family, scores: Sequence[Expr]) -> Expr:
    return indicator(most_likely(scores).equals(family.outcome))


def watcher(family: Family, rows: Rows) -> Watcher:
    """Count in each pass that may be the last. After a sample start the last step is not followed by a pass, so the rows
    close enough to a tie for it to tip them are set aside and counted again."""

    def watch(logits: Sequence[Expr]) -> list[Aggregate]:
        scores = family.class_scores(logits)
        if scores is None or family.group is not None:
            return []
        if not (rows.sample and rows.local):
            return [Total(is_right(family, scores))]
        band = 2e-5 * np.sqrt(len(family.columns))
        if len(scores) == 2:
            near_tie = abs(scores[1] - scores[0]) < band
        else:
            near_tie = total(indicator(score > fold("greatest", scores) - band) for score in scores) > 1
        return [Total(is_right(family, scores)), Kept(near_tie)]

    return watch


def weight_predicted(model: Model, estimate: Estimate, rows: Rows) -> Array:
    family, summit = model.family, estimate.summit
    watched = [] if model.options.firth else summit.point.extras
    if not watched or None in (watched[1] if len(watched) > 1 else ()):
        scores = family.class_scores(estimate.logits) or model.probabilities()
        return rows.run(ask([Total(is_right(family, scores))]))[0]
    if len(watched) == 1 or not watched[1]:
        return watched[0]
    before, after = (
        is_right(family, family.class_scores(estimate.problem.logits(theta, estimate.drifts)) or [])
        for theta in (summit.theta - summit.step, summit.theta)
    )
    (change,) = Kernel(Plan(rows.coding, outputs=[(after - before) * rows.coding.weight])).run(
        Block.joined(watched[1])
    )
    return watched[0] + change.sum()
