"""A model made from published coefficients."""

import re
from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np

from logit_sql.design.design import INTERCEPT, Design
from logit_sql.design.factors import Factor, Groups, spelled, to_number
from logit_sql.design.spec import Spec
from logit_sql.errors import LogitError, listing, suggestion
from logit_sql.expr.schema import ColumnType, Schema
from logit_sql.formula.inputs import kinds_used
from logit_sql.formula.parser import parse
from logit_sql.formula.terms import Formula, Variable
from logit_sql.model.model import Model
from logit_sql.options import Argument, Options


def _named_levels(formula: Formula, names: list[str]) -> dict[Variable, list[str]]:
    """The levels that appear in term names, as in gender[Female]."""
    levels: dict[Variable, dict[str, None]] = {}
    for term, name in product(formula.terms, names):
        found = re.fullmatch(":".join(re.escape(v.label) + r"(?:\[(.*?)\])?" for v in term), name, re.DOTALL)
        for variable, level in zip(term, found.groups() if found else ()):
            if level is not None:
                levels.setdefault(variable, {})[level] = None
    return {variable: list(found) for variable, found in levels.items()}


def _is_plain_number(level: str) -> bool:
    """As a term spells a number, which 02 and 1.10 are not."""
    return (value := to_number(level)) is not None and spelled(value) == level


def _names_of(variable: Variable) -> set[str]:
    return {name.casefold() for name in (variable.label, variable.source, *variable.columns)}


def published_model(text: str, coefficients: Mapping[str, float], options: Options) -> Model:
    formula = parse(text)
    options.require("binary", "from_coefficients")
    if formula.has_dot or not isinstance(coefficients, Mapping):
        raise LogitError("from_coefficients takes a formula without a dot, and {term: value}.")
    levels = _named_levels(formula, [str(name) for name in coefficients])
    kinds = kinds_used(variable.expr for variable in (*formula.predictors, *formula.offsets))
    types = {name: ColumnType(kinds.get(name, "number"), kinds.get(name, "number")) for name in formula.mentions}
    for variable in (formula.outcome, *levels):
        are_codes = variable.role == "categorical" and all(map(_is_plain_number, levels.get(variable, "?")))
        # Beside 10 and 11, only the reference 01 shows that the codes are text.
        references = (given for name, given in options.reference.items() if name.casefold() in _names_of(variable))
        are_codes &= not any(isinstance(given, str) and re.match("0[0-9]", given) for given in references)
        if not are_codes and variable.expr.op in ("column", "lower", "trim"):
            types[variable.columns[0]] = ColumnType("text", "text")
    spec = Spec.bind(text, options, Schema(types))
    if spec.learning:
        raise LogitError(
            f"{spec.learning[0].label} is learned from the rows of a fit, which from_coefficients lacks. "
            "Write its columns out inside I(), or its bins with cut()."
        )
    factors: dict[Variable, Factor] = {}
    for variable, key in spec.keys.items():
        reference, named = spec.reference(variable), levels.get(variable, [])
        if reference is None and (formula.intercept or factors or not named):
            raise LogitError(
                f"Name the reference level of {variable.label!r}, as in reference={{{variable.label!r}: ...}}, "
                "so that it can be told from an unknown level."
            )
        spellings = dict.fromkeys(named if reference is None else [spelled(reference), *named])
        by_name = {name: float(i) for i, name in enumerate(key.bins)} | {"false": 0.0, "true": 1.0}
        values: list[Any] = [v if key.kind == "text" else by_name.get(v, to_number(v)) for v in spellings]
        if None in values:
            raise LogitError(f"The levels of {variable.label!r} are numbers, but its reference is {reference!r}.")
        factors[variable] = Factor(key, tuple(values))
    design = Design(spec, factors, Groups(), {v: np.ones((1, len(f.levels)), bool) for v, f in factors.items()})
    terms = [column.name for column in design.columns]
    for name in coefficients:
        if name not in terms:
            hint = suggestion(str(name), terms) or f" Its terms are {listing(terms)}."
            raise LogitError(f"The formula has no term {name!r}.{hint}")
    if lacking := [name for name in terms if name not in coefficients]:
        remedy = " Write 0 + in the formula for a model without an intercept." if INTERCEPT in lacking else ""
        raise LogitError(f"No coefficient is given for {listing(lacking)}.{remedy}")
    theta = np.array([[Argument("number", "").checked(name, coefficients[name]) for name in terms]], float)
    classes = ("0", "1") if options.event is None else (f"not {spelled(options.event)}", spelled(options.event))
    outcome = Factor(spec.outcome, classes if spec.outcome.kind == "text" else (0.0, 1.0))
    nothing = np.zeros(theta.shape, bool)
    return Model(design, outcome, np.ones((1, 2)), theta, None, [], np.ones(1, bool), nothing, nothing)
