"""Where rows in single precision could not mean to a model what its doubles did. All else is matched."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from logit_sql.design.factors import Key, spelled
from logit_sql.errors import LogitError, listing
from logit_sql.expr.dialects import Dialect
from logit_sql.expr.dialects.guards import HOLDS_SINGLES, required
from logit_sql.expr.nodes import Array, Expr, columns_in
from logit_sql.expr.precision import are_stored_fractions, is_stored, lost_in_single
from logit_sql.expr.schema import Schema
from logit_sql.model.model import Model


def numeric_levels(model: Model, kinds: Collection[str] = ("number",)) -> Iterator[tuple[Key, Array]]:
    """Each factor or group key of these kinds, with its values."""
    for factor in (model.outcome, *model.factors):
        if factor.key.kind in kinds and not factor.key.bins:
            yield factor.key, np.array(factor.values, float)
    for i, key in enumerate(model.groups.keys):
        if key.kind in kinds:
            yield key, np.unique(np.array([row[i] for row in model.groups.values if row[i] is not None], float))


def _outside_conditions(x: Expr) -> set[str]:
    if x.op == "column":
        return {x.value}
    return set() if x.op == "indicator" else set().union(*map(_outside_conditions, x.args))


def _needing_doubles(model: Model, names: Collection[str]) -> Iterator[tuple[str, str]]:
    """Of these columns, each that must not be in single precision, with the refusal."""
    knows_types = model.distributions is not None  # a model of format version 1 may itself have been fitted on singles
    for key, levels in numeric_levels(model, ("number", "integer")):
        own = sorted(name for name in _outside_conditions(key.expr) if name in names and name not in key.singles)
        if own and is_stored(key.expr):
            lost = np.flatnonzero(lost_in_single(levels))
            cause = f"cannot identify the level {spelled(levels[lost[0]])} of {key.label!r}" if lost.size else None
        else:
            own = [name for name in own if knows_types and model.spec.schema.kind(name) == "number"]
            cause = f"would give other levels of {key.label!r} than the fit's doubles did"
        for name in own if cause else ():
            remedy = "Load it with the type that it had in the fit; a cast cannot bring back its digits."
            yield name, f"The column {name!r} is in single precision, which {cause}. {remedy}"


def compared_as_doubles(model: Model) -> list[list[str]]:
    """The columns of each comparison between columns that the fit made in double precision."""
    spec = model.spec
    return [columns_in(sides) for sides in spec.formula.comparisons if are_stored_fractions(sides, spec.schema)]


def _mixed(names: Sequence[str]) -> str:
    return (
        f"The formula compares the columns {listing(names)}, which were all doubles in the fit. Now only some are in "
        "single precision, where equal numbers would differ. Cast them all to single precision."
    )


def refuse_lost_precision(model: Model, names: Collection[str], schema: Schema) -> None:
    if not (singles := {name for name in names if schema[name].is_single}):
        return
    for _, message in _needing_doubles(model, singles):
        raise LogitError(message)
    for compared in compared_as_doubles(model):
        if set(compared) <= set(names) and 0 < len(singles.intersection(compared)) < len(compared):
            raise LogitError(_mixed(compared))


def precision_guards(model: Model, names: Collection[str], dialect: Dialect) -> list[str]:
    """The same refusals, for SQL that is written before its table is known."""
    if (test := HOLDS_SINGLES.get(dialect.name)) is None:
        return []
    single = {name: f"({test.format(dialect.identifier(name))})" for name in names}
    guards = [required(dialect, f"NOT {single[name]}", message) for name, message in _needing_doubles(model, names)]
    for compared in compared_as_doubles(model):
        if set(compared) <= set(names) and compared[1:]:
            alike = " AND ".join(f"{single[compared[0]]} = {single[name]}" for name in compared[1:])
            guards.append(required(dialect, alike, _mixed(compared)))
    return guards
