"""Why a row scores null."""

import re
from collections.abc import Iterator

from logit_sql.design.table import Grouping, Table
from logit_sql.errors import plural
from logit_sql.expr.nodes import (
    NULL,
    ONE,
    Expr,
    fold,
    integer,
    is_finite,
    is_null,
    pick,
    pick_by_group,
    where,
)
from logit_sql.model.level_scores import level_causes, predictors_at_limit
from logit_sql.model.model import Model

_MOST_CAUSES_SHOWN = 5
_REMEDIES = {
    r"is missing \(": "A fit with missing='keep' scores rows whose predictors have gaps.",
    "has a level that|never was": "A fit with min_level_rows or a penalty scores levels that it did not see.",
    "separation predicts|set aside": "separated='limit' scores perfectly predicted rows as 0 or 1.",
}


def _causes(model: Model, limit: bool) -> Iterator[tuple[str, Expr]]:
    """A row is given the first that holds."""
    spec, design, group = model.spec, model.design, model.groups.code
    numbers = {variable.label: value for variable, value in spec.numeric.items()}
    numbers |= {variable.source: variable.expr for variable in spec.formula.offsets}
    dropping = () if spec.options.missing == "keep" else spec.formula.predictors
    for name, gap in spec.gaps([*dropping, *spec.formula.offsets], as_scored=True).items():
        yield f"{name!r} is missing", gap
    for name, value in numbers.items():
        yield f"{name!r} is infinite or undefined", ~is_finite(value)
    for variable, factor in design.factors.items():
        if factor.keeps_gaps:
            new_gap = is_null(factor.code) & factor.key.gap
            yield f"{variable.label!r} is missing, as it never was in the fit", new_gap
        yield f"{variable.label!r} has a level that the fit did not see", is_null(factor.code)
    if group is not None:
        keys = " and ".join(repr(key.label) for key in model.groups.keys)
        yield f"{keys} has a group that the fit did not see", is_null(group)
        for variable, has in design.present.items():
            if not has.all() and not spec.options.penalty:
                lacks = pick_by_group(group, design.factors[variable].code, has) < 0.5
                yield f"{variable.label!r} has a level that the row's group lacks", lacks
    if not model.fitted.all():
        yield "its group has no fit" if group is not None else "the fit failed", pick(group, model.fitted) < 0.5
    yield from level_causes(model, limit)
    predictors = predictors_at_limit(model) if limit else model.guarded_predictors
    yield "the linear predictor is too large for a double", is_null(predictors[0])
    if model.at_limit is not None and not limit:
        # A matched row has no probability, so there is no limit of 0 or 1 to offer.
        effect = "leaves it no finite log-odds" if spec.options.matched else "predicts it perfectly"
        yield f"separation {effect}", model.at_limit


def reason(model: Model, limit: bool) -> Expr:
    """Text, or null for a row that scores. With `limit`, perfectly predicted rows score."""
    texts, conditions = zip(*_causes(model, limit))
    first = fold("least", [where(condition, number, len(texts)) for number, condition in enumerate(conditions)])
    return Expr("label", integer(where(first < len(texts), first, NULL)), value=texts)


def counts_by_reason(table: Table, why: Expr) -> dict[str | None, int]:
    """The rows for each reason, commonest first; None counts those that score."""
    (counts,) = table.aggregate([Grouping([why], [("sum", ONE)])])
    return {text: int(count) for text, count in sorted(counts.rows(), key=lambda row: (-row[1], row[0] or ""))}


def unscored_message(counts: dict[str | None, int]) -> str | None:
    causes = [f"{text} ({count:,})" for text, count in counts.items() if text is not None]
    if not causes:
        return None
    total, more = sum(counts.values()), len(causes) - _MOST_CAUSES_SHOWN
    listed = "; ".join(causes[:_MOST_CAUSES_SHOWN]) + (f"; and {plural(more, 'other cause')}" if more > 0 else "")
    advice = "".join(f" {remedy}" for pattern, remedy in _REMEDIES.items() if re.search(pattern, listed))
    return f"{total - counts.get(None, 0):,} of {plural(total, 'row')} could not be scored: {listed}.{advice}"
