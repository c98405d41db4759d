"""Sums at the final estimates, taken in the fit's last pass where that gives the same result."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from logit_sql.aggregate.aggregates import Aggregate, Cross, Least, Range, Total
from logit_sql.aggregate.rows import Rows, Steps, ask
from logit_sql.design.design import Design
from logit_sql.expr.nodes import ONE, Array, Expr, fold, indicator, where
from logit_sql.families.base import FAR, TIE, Family, most_likely
from logit_sql.model.model import ColumnSummary, Model
from logit_sql.solve.basis import Basis, Ranges
from logit_sql.solve.likelihood_solver import Watcher
from logit_sql.solve.solution import Solution


class Closing(NamedTuple):
    weight_predicted: Array  # of the rows whose class is the most likely one
    signature: Array
    summary: ColumnSummary
    compound_sums: Array  # of each column of `Design.compound_layout`


def _ties_broken(scores: Sequence[Expr]) -> list[Expr]:
    return [score - k * TIE for k, score in enumerate(scores)]


def is_right(family: Family, scores: Sequence[Expr]) -> Expr:
    return indicator(most_likely(_ties_broken(scores)).equals(family.outcome))


def _lead(scores: Sequence[Expr]) -> Expr:
    """How far the most likely class is ahead of the next."""
    scores = _ties_broken(scores)
    if len(scores) == 2:
        return abs(scores[1] - scores[0])
    top = fold("greatest", scores)
    return fold("least", [where(score < top, top - score, FAR) for score in scores])


def _open_questions(design: Design, ranges: Ranges) -> tuple[list[Expr], list[Expr]]:
    """The numeric variables whose range the solver did not need, and those that may be 0/1 in some group."""
    values = list(dict.fromkeys(design.spec.numeric.values()))
    known = [x for x in values if x in ranges]
    ends = np.abs([ranges[x] for x in known])  # (variables, 2, groups)
    flat = dict(zip(known, ((ends == 0) | (ends == 1) | (ends == np.inf)).all(axis=1).any(axis=1))) if known else {}
    within = [x for x in values if flat.get(x, True)]
    return [x for x in values if x not in ranges], within


def _wanted(design: Design, family: Family, ranges: Ranges, scores: Sequence[Expr]) -> list[Aggregate]:
    unmeasured, maybe_indicators = _open_questions(design, ranges)
    observed = {x: design.spec.observed(variable) for variable, x in design.spec.numeric.items()}
    return [
        Total(is_right(family, scores)),
        Cross(1 + family.outcome, design.layout, magnitudes=True),
        *map(Range, unmeasured),
        *(Total(indicator(~(x.equals(0) | x.equals(1))) * observed.get(x, ONE)) for x in maybe_indicators),
        *([Cross(ONE, design.compound_layout)] if design.compound_layout.width else []),
    ]


def watcher(design: Design) -> Watcher:
    def watch(basis: Basis, logits: Sequence[Expr]) -> list[Aggregate]:
        scores = basis.problem.family.class_scores(logits)
        if scores is None or design.groups.keys:
            return []
        return [Least(_lead(scores)), *_wanted(design, basis.problem.family, basis.ranges or {}, scores)]

    return watch


def closing_sums(model: Model, solution: Solution, rows: Rows) -> Closing:
    design, basis, newton = model.design, solution.basis, solution.newton
    least_lead, *sums = newton.point.watched or [np.zeros(1)]
    # No pass follows the last step, which is harmless unless it could have tipped some row.
    moving_scores = min(model.family.n_classes - 1, 2)
    if not (least_lead > moving_scores * basis.reach(newton.step, newton.theta)).all():
        return rows.run(closing_pass(model, solution.logits, basis.ranges or {}, rows))
    return _closing(design, basis.ranges or {}, rows, sums)


def closing_pass(model: Model, logits: Sequence[Expr], ranges: Ranges, rows: Rows) -> Steps[Closing]:
    scores = model.family.class_scores(logits) or model.probabilities()
    return _closing(model.design, ranges, rows, (yield from ask(_wanted(model.design, model.family, ranges, scores))))


def _closing(design: Design, ranges: Ranges, rows: Rows, sums: list[Array]) -> Closing:
    weight_predicted, signature, *answers = sums
    compound_sums = answers.pop() if design.compound_layout.width else signature[:, :0]
    return Closing(weight_predicted, signature[:, design.slots], _summary(design, ranges, rows, answers), compound_sums)


def _summary(design: Design, ranges: Ranges, rows: Rows, answers: list[Array]) -> ColumnSummary:
    unmeasured, maybe_indicators = _open_questions(design, ranges)
    ranges = ranges | {x: (ends[:, 0], -ends[:, 1]) for x, ends in zip(unmeasured, answers)}
    indicators = {x: others == 0 for x, others in zip(maybe_indicators, answers[len(unmeasured) :])}
    values, sums = list(design.spec.numeric.values()), rows.input_sums
    assert sums is not None
    position = {expr: i for i, expr in enumerate(rows.coding.inputs, 1)}
    mean = sums[:, [position[x] for x in values]] / np.maximum(sums[:, :1], 1e-300)
    ends = np.reshape([ranges[x] for x in values], (len(values), 2, len(sums)))
    low, high = np.where(np.isfinite(ends), ends, 0).transpose(1, 2, 0)  # a group may have no rows
    flags = np.array([indicators.get(x, np.zeros(len(sums), bool)) for x in values], bool)
    return ColumnSummary(mean, low, high, flags.reshape(len(values), len(sums)).T)
