"""What can be set to a value in a model's rows, and what must move with it."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from logit_sql.design.learned import as_number, gap_in, inputs_of_variable
from logit_sql.errors import LogitError, listing, suggestion
from logit_sql.expr.nodes import ONE, ZERO, Array, Expr, column, columns_in, indicator, is_missing, is_null, walk
from logit_sql.expr.rewrite import substitute
from logit_sql.formula.inputs import input_name, inputs_in, kind_of
from logit_sql.formula.terms import Term, Variable
from logit_sql.model.model import Model


class Predictor(NamedTuple):
    """A numeric column, a factor, or a number made from columns, which can be set to a value."""

    name: str
    expr: Expr  # the number, or the factor's code
    factor: Variable | None = None

    @property
    def column(self) -> str | None:
        """The numeric column that it is."""
        bare = unfilled(self.expr)
        return bare.args[0].value if bare.op == "number" and input_name(self.expr) == bare.args[0].value else None


def unfilled(leaf: Expr) -> Expr:
    """What an input equals in the rows that have a value of their own."""
    return unfilled(leaf.args[0]) if leaf.op == "filled" else leaf


def is_condition(leaf: Expr) -> bool:
    return unfilled(leaf).op == "indicator"


def model_inputs(model: Model, exprs: Iterable[Expr] | None = None) -> list[Expr]:
    """Of the expressions, or of all the model's numbers. Those that only tell the group are left out."""
    if exprs is None:  # with the rows in which a coalesce stands in, since they have no slope
        written = [leaf for variable in model.spec.numeric for leaf in inputs_of_variable(variable)]
        gaps = [gap_in(unfilled(leaf)) for leaf in written if leaf.op == "filled"]
        exprs = [*model.spec.numeric.values(), model.spec.offset, *gaps]
    exprs = list(exprs)
    if (group := model.groups.code) is None:
        return inputs_in(exprs)
    ungrouped = {leaf: leaf for leaf in inputs_in(exprs)} | {group: ZERO}
    return inputs_in(substitute(expr, ungrouped) for expr in exprs)


def _outside_conditions(model: Model, expr: Expr) -> list[Expr]:
    """The inputs in which the expression has a slope."""
    leaves = model_inputs(model, [expr])
    flat = {node: ZERO for node in walk([expr]) if node.op == "indicator"}
    found = model_inputs(model, [substitute(expr, {leaf: leaf for leaf in leaves} | flat)])
    return [leaf for leaf in found if not is_condition(leaf)]


def predictors_of(model: Model) -> list[Predictor]:
    """Those that have an effect to report. A condition is one, since it has no slope in its columns."""
    found: dict[Expr, Predictor] = {}
    for variable in model.spec.formula.predictors:
        if variable in model.design.factors:
            code = model.design.factors[variable].code
            found[code] = Predictor(variable.label, code, variable)
        elif sloping := _outside_conditions(model, value := model.spec.numeric[variable]):
            found |= {leaf: Predictor(input_name(leaf), leaf) for leaf in sloping}
        elif variable.columns:
            found[value] = Predictor(variable.label, value)
    columns = {unfilled(p.expr) for p in found.values() if p.column}
    return [p for p in found.values() if p.column or unfilled(p.expr) not in columns]


def _is_bare(variable: Variable) -> bool:
    return variable.expr.op in ("column", "lower", "trim") and not variable.transform


def find_predictor(model: Model, name: str) -> Predictor:
    """A column that enters only as one factor names that factor."""
    known, spec = predictors_of(model), model.spec
    aliases: dict[str, Predictor] = {}
    for predictor in known:
        if predictor.factor and len(own := predictor.factor.columns) == 1:
            key = model.design.factors[predictor.factor].key
            alone = sum(own[0] in v.columns for v in spec.formula.predictors) == 1 and (key.cuts or not key.bins)
            if _is_bare(predictor.factor) or (alone and predictor.factor.expr.op != "indicator"):
                aliases.setdefault(own[0], predictor)
    numbers = walk(v.expr for v in (*spec.formula.offsets, *spec.formula.predictors))
    named = [(p.name, p) for p in known] + list(aliases.items())
    named += [(input_name(node), Predictor(input_name(node), node)) for node in numbers if node.op == "number"]
    for variable, expr in spec.numeric.items():
        if variable.role != "gap":  # a spline's name stands for its argument, where that is a predictor
            own_predictor = next((p for p in known if p.expr == expr), None)
            fallback = None if variable in spec.bases else Predictor(variable.label, expr)
            named += [(variable.label, p) for p in [own_predictor or fallback] if p]
    for matches in (str.__eq__, lambda a, b: a.casefold() == b.casefold()):
        for own_name, predictor in named:
            if matches(own_name, name):
                return predictor
    names = list(dict.fromkeys(predictor.name for _, predictor in named))
    raise LogitError(f"The model has no predictor {name!r}.{suggestion(name, names) or f' It has {listing(names)}.'}")


def moves(model: Model, predictor: Predictor, variable: Variable) -> bool:
    """Whether a variable changes with the predictor's value."""
    if predictor.factor is not None or variable.role == "gap":
        return predictor.factor == variable
    if variable in model.design.factors:
        return predictor.column in variable.columns and not _is_bare(variable)
    if predictor.column:
        return predictor.column in variable.columns
    return predictor.expr in walk([model.spec.numeric[variable]])


def involves(model: Model, term: Term, predictor: Predictor) -> bool:
    return any(moves(model, predictor, variable) for variable in term)


def involved_columns(model: Model, predictor: Predictor) -> Array:
    """Which design columns change with the predictor."""
    return np.array([involves(model, term, predictor) for term in model.design.terms])[model.design.term_numbers]


def jumps(model: Model, predictor: Predictor) -> bool:
    """Whether bins or conditions are made from a numeric column's value."""

    def compares(node: Expr) -> bool:
        if node.op != "indicator":
            return False
        gap_tests = {part: ZERO for part in walk([node]) if part.op in ("is_null", "is_missing")}
        return predictor.column in columns_in([substitute(node, gap_tests)])

    return predictor.column is not None and any(
        variable in model.design.factors or any(map(compares, walk([variable.expr])))
        for variable in model.spec.formula.predictors
        if moves(model, predictor, variable)
    )


def is_curved(model: Model, predictor: Predictor) -> bool:
    return any(moves(model, predictor, variable) for variable in model.spec.bases)


def curved_predictors(model: Model) -> list[Predictor]:
    """Those that are inside a spline or polynomial."""
    return [predictor for predictor in predictors_of(model) if is_curved(model, predictor)]


def _cannot_move(name: str, other: str) -> LogitError:
    return LogitError(
        f"{name!r} cannot be changed on its own, since {other!r} is made from it too and would not follow. "
        f"Set both with at in adjusted_probabilities(), or make {other!r} a column of the data and fit again."
    )


def forms_of(model: Model, predictor: Predictor) -> list[Expr]:
    """The numbers that rise one for one with a predictor, as x and coalesce(x, 0) do."""
    if predictor.column is None:
        return [predictor.expr]
    sharing = [x for x in model_inputs(model) if not is_condition(x) and predictor.column in _own_columns(x)]
    for leaf in sharing:
        if unfilled(leaf) != unfilled(predictor.expr):
            raise _cannot_move(predictor.name, input_name(leaf))
    return sharing


def _own_columns(leaf: Expr) -> list[str]:
    """Without those of the group, by which a mean is chosen."""
    if leaf.op == "filled" and leaf.args[1].op == "pick":
        return _own_columns(leaf.args[0])
    return columns_in([leaf])


def gap_markers(model: Model, predictor: Predictor) -> list[Expr]:
    """The inputs that are 1 where another value stands in for a numeric predictor's own."""
    filled = [node for leaf in model_inputs(model, [predictor.expr]) for node in walk([leaf]) if node.op == "filled"]
    markers = [gap_in(node.args[0]) for node in filled]
    present = set(model_inputs(model)) if markers else ()
    return [marker for marker in markers if marker in present]


def _at_values(expr: Expr, columns: Mapping[Expr, Expr]) -> Expr:
    """An engine's expression, where some numeric columns have these values and so no gaps."""
    if expr in columns:
        return columns[expr]
    if any(expr in (is_missing(x), is_null(x), is_null(column(input_name(x)))) for x in columns):
        return ZERO > ONE
    args = [_at_values(arg, columns) for arg in expr.args]
    if expr.op == "filled" and not columns_in(args[:1]):
        return args[0]
    if expr.op == "is_missing" and not columns_in(args):
        return ZERO > ONE
    return indicator(args[0]) if expr.op == "indicator" else Expr(expr.op, *args, value=expr.value)


def moved_inputs(model: Model, numbers: Mapping[Predictor, Expr]) -> dict[Expr, Expr]:
    """What each of the model's inputs becomes when some numeric predictors are set."""
    leaves, given = model_inputs(model), {p.expr: value for p, value in numbers.items()}
    columns = {unfilled(p.expr): value for p, value in numbers.items() if p.column}
    complete = {leaf: leaf for leaf in leaves if leaf.op == "number"}
    moved = {leaf: leaf for leaf in leaves}
    moved |= {marker: ZERO for predictor in numbers for marker in gap_markers(model, predictor)}
    for leaf in leaves:
        if leaf not in given and (own := [p.name for p in numbers if p.column in _own_columns(leaf)]):
            moved[leaf] = _at_values(leaf, complete | columns)
            if columns_in([_at_values(leaf, dict.fromkeys(complete, ZERO) | columns)]):
                raise _cannot_move(own[0], input_name(leaf))
    return moved | given


def moved_factors(model: Model, settings: Mapping[Predictor, Expr]) -> dict[Variable, Expr]:
    """The bins and other factors that are made from columns that are set, each with the value of its argument."""
    columns = {unfilled(p.expr): value for p, value in settings.items() if p.column}
    moved, given = {}, {p.factor for p in settings}
    for variable in (v for v in model.design.factors if v not in given):
        if own := [p.name for p in settings if moves(model, p, variable)]:
            moved[variable] = _at_values(as_number(variable.expr), columns)
            if columns_in([moved[variable]]):
                raise _cannot_move(own[0], variable.label)
    for factor in (v for v in given if v and _is_bare(v)):
        _refuse_tied(model, factor, {p.expr for p in settings})
    return moved


def _refuse_tied(model: Model, factor: Variable, given: set[Expr]) -> None:
    """A level is no number, so nothing that the engine computes from its column can follow it."""
    for other in model.spec.formula.predictors:
        if factor.columns[0] in other.columns and not _is_bare(other):
            own = model.design.factors[other].code if other in model.design.factors else model.spec.numeric[other]
            arithmetic = all(x.op == "number" for x in inputs_of_variable(other)) and kind_of(other.expr) == "number"
            if own not in given and (other.transform or not arithmetic):
                raise _cannot_move(factor.label, other.label)


def _is_boolean(model: Model, variable: Variable) -> bool:
    return variable.expr.op == "column" and model.spec.schema.kind(variable.expr.value) == "boolean"


def indicator_groups(model: Model, variable: Variable) -> Array:
    """The groups in which a variable is Boolean or 0/1, so that it changes by a step and has no slope."""
    numeric = model.spec.numeric
    if variable not in numeric or variable in model.spec.bases:
        return np.zeros(len(model.groups), bool)
    always = _is_boolean(model, variable) or (kind_of(variable.expr) == "boolean" and not variable.transform)
    if always or model.summary is None:
        return np.full(len(model.groups), always)
    return model.summary.indicator[:, list(numeric).index(variable)]


def indicator_levels(model: Model, variable: Variable, group: int | None = None) -> tuple[str, str] | None:
    """The names of the two values of a variable that is an indicator in the group, or else in every group."""
    groups = indicator_groups(model, variable)
    if not (groups.all() if group is None else groups[group]):
        return None
    return ("false", "true") if _is_boolean(model, variable) else ("0", "1")


def stepping_groups(model: Model, predictor: Predictor) -> Array:
    """The groups in which a predictor is an indicator."""
    is_boolean = predictor.factor is None and model.spec.schema.kind(predictor.name) == "boolean"
    own = [indicator_groups(model, v) for v, expr in model.spec.numeric.items() if expr == predictor.expr]
    return np.any([np.full(len(model.groups), is_boolean), *own], axis=0)


def is_indicator(model: Model, predictor: Predictor) -> bool:
    return bool(stepping_groups(model, predictor).all())
