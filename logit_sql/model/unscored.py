"""Why a row scores null."""

from collections.abc import Iterator

from logit_sql.design.table import Grouping, Table
from logit_sql.errors import plural
from logit_sql.expr.nodes import (
    NULL,
    ONE,
    Expr,
    column,
    columns_in,
    fold,
    integer,
    is_finite,
    is_missing,
    is_null,
    number,
    pick,
    pick_by_group,
    where,
)
from logit_sql.model.model import Model

_MOST_CAUSES_SHOWN = 5


def _causes(model: Model, limit: bool) -> Iterator[tuple[str, Expr]]:
    """A row is given the first that holds."""
    spec, design, group = model.spec, model.design, model.groups.code
    numbers = {variable.label: value for variable, value in spec.numeric.items()}
    numbers |= {variable.source: variable.expr for variable in spec.formula.offsets}
    for name in columns_in([*numbers.values(), *(factor.key.expr for factor in design.factors.values())]):
        is_number = spec.schema.kind(name) in ("number", "integer")
        yield f"{name!r} is missing", is_missing(number(name)) if is_number else is_null(column(name))
    for name, value in numbers.items():
        yield f"{name!r} is infinite or undefined", ~is_finite(value)
    for variable, factor in design.factors.items():
        yield f"{variable.label!r} has a level that the fit did not see", is_null(factor.code)
    if group is not None:
        keys = " and ".join(repr(key.label) for key in model.groups.keys)
        yield f"{keys} has a group that the fit did not see", is_null(group)
        for variable, has in design.present.items():
            if not has.all():
                lacks = pick_by_group(group, design.factors[variable].code, has) < 0.5
                yield f"{variable.label!r} has a level that the row's group lacks", lacks
    if not model.fitted.all():
        yield "its group has no fit" if group is not None else "the fit failed", pick(group, model.fitted) < 0.5
    yield "the linear predictor is too large for a double", is_null(model.guarded_predictors[0])
    if model.at_limit is not None and not limit:
        yield "separation predicts it perfectly", model.at_limit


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
    advice = " separated='limit' scores perfectly predicted rows as 0 or 1." if "separation predicts" in listed else ""
    return f"{total - counts.get(None, 0):,} of {plural(total, 'row')} could not be scored: {listed}.{advice}"
