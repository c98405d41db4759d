"""Sums at the final estimates, taken in the fit's last pass where possible."""

from collections.abc import Sequence

import numpy as np

from logit_sql.design.design import Design
from logit_sql.expr.nodes import ONE, Array, Expr, fold, indicator, total
from logit_sql.families import Family
from logit_sql.families.base import most_likely
from logit_sql.results.model import ColumnSummary, Model
from logit_sql.solve.likelihood import Estimate, Watcher
from logit_sql.sums.aggregates import Aggregate, Cross, Kept, Least, Total
from logit_sql.sums.block import Block
from logit_sql.sums.kernel import Kernel
from logit_sql.sums.plan import Plan
from logit_sql.sums.rows import Rows, ask


def is_right(family: Family, scores: Sequence[Expr]) -> Expr:
    return indicator(most_likely(scores).equals(family.outcome))


def _closing(design: Design, family: Family, scores: Sequence[Expr]) -> list[Aggregate]:
    return [Total(is_right(family, scores)), Cross(1 + family.outcome, design.layout, magnitudes=True)]


def watcher(design: Design, family: Family, rows: Rows) -> Watcher:
    """After a sample start the last step is not followed by a pass, so the rows close enough to a tie
    for that step to tip them are set aside and counted again."""

    def watch(logits: Sequence[Expr]) -> list[Aggregate]:
        scores = family.class_scores(logits)
        if scores is None or family.group is not None:
            return []
        if not (rows.sample and rows.local):
            return _closing(design, family, scores)
        band = 2e-5 * np.sqrt(len(family.columns))
        if len(scores) == 2:
            near_tie = abs(scores[1] - scores[0]) < band
        else:
            near_tie = total(indicator(score > fold("greatest", scores) - band) for score in scores) > 1
        return [*_closing(design, family, scores), Kept(near_tie)]

    return watch


def closing_sums(model: Model, estimate: Estimate, rows: Rows) -> tuple[Array, Array]:
    """The weight of the rows whose class is the most likely one, and the rows' signature."""
    family, summit = model.family, estimate.summit
    watched = [] if model.options.firth else summit.point.extras
    near_ties = watched[2] if len(watched) > 2 else []
    if not watched or None in near_ties:
        scores = family.class_scores(estimate.logits) or model.probabilities()
        watched, near_ties = rows.run(ask(_closing(model.design, family, scores))), []
    right = watched[0]
    if near_ties:
        before, after = (
            is_right(family, family.class_scores(estimate.problem.logits(theta, estimate.drifts)) or [])
            for theta in (summit.theta - summit.step, summit.theta)
        )
        recount = Kernel(Plan(rows.coding, outputs=[(after - before) * rows.coding.weight]))
        right = right + recount.run(Block.joined(near_ties))[0].sum()
    return right, watched[1][:, model.design.slots]


def column_summary(design: Design, rows: Rows) -> ColumnSummary:
    values = list(design.spec.numeric.values())
    wanted = [a for x in values for a in (Total(x), Least(x), Least(-x), Total(abs(x * (1 - x))))]
    weight, *found = rows.run(ask([Total(ONE), *wanted]))
    sums, low, minus_high, between = np.reshape(found, (len(values), 4, len(weight))).transpose(1, 2, 0)
    low, high = np.nan_to_num([low, -minus_high], posinf=0, neginf=0)
    return ColumnSummary(sums / np.maximum(weight, 1e-300)[:, None], low, high, (between == 0).all(axis=0))
