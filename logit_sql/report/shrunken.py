"""A penalised fit's predictors in plain language: a sentence for each of those that move the odds most."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from logit_sql.design.design import term_label
from logit_sql.errors import listing, plural
from logit_sql.expr.nodes import Array
from logit_sql.formula.terms import Term
from logit_sql.model.model import Model
from logit_sql.report import phrases
from logit_sql.report.curves import curve_sentence
from logit_sql.report.findings import Findings
from logit_sql.report.page import n_fitting
from logit_sql.report.shape import heights
from logit_sql.report.units import reach, sensible_units

_MOST_TERMS = 15
_FOR_LEFT_OUT = 3  # the lines that name the terms at zero


class _Effect(NamedTuple):
    term: Term
    outcome: str | None
    at: Array  # its parameters
    values: Array


def _effects(model: Model, group: int) -> Iterator[_Effect]:
    family = model.family
    for term, at in model.of_term.items():
        own = at[model.shown[group, at]]
        for k in np.unique(family.classes[own]) if family.equation_per_class else ():
            of_class = own[family.classes[own] == k]
            yield _Effect(term, model.outcome.names[k], of_class, model.theta[group, of_class])
        if len(own) and not family.equation_per_class:
            yield _Effect(term, None, own, model.theta[group, own])


def _span(model: Model, group: int, effect: _Effect) -> float:
    """How far the term moves the linear predictor over the rows fitted."""
    first, *others = effect.term
    if not others and first in model.spec.bases:
        return float(np.ptp(heights(model, group, first, effect.outcome)[1]))
    if not others and first in model.design.factors:
        return float(np.ptp(effect.values))
    return float(np.abs(effect.values).max()) * reach(model, group, effect.term)


def _factor(model: Model, group: int, effect: _Effect) -> str:
    (variable,), values = effect.term, effect.values
    columns = model.design.slots[model.family.columns[effect.at]] - model.design.starts[effect.term]
    high, low = int(columns[values.argmax()]), int(columns[values.argmin()])
    if high == low:
        return f"{variable.label}{phrases.for_class(model, effect.outcome)} has the same figure at every level."
    claim, size = phrases.goes_with(model, float(np.ptp(values)), phrases.target(model, group, effect.outcome))
    text = f"{phrases.level_phrase(model, variable, high)} (compared with {phrases.level_words(model, variable, low)})"
    text += f" {claim} ({size})."
    if len(values) > 2:
        n_zero = len(values) - np.count_nonzero(values)
        text += f" These are the highest and lowest of {len(values):,} levels"
        text += f", of which the penalty sets {n_zero:,} to zero." if n_zero else "."
    return text


def _sentence(findings: Findings, group: int, effect: _Effect, in_use: set[Term]) -> str:
    model, term, first = findings.model, effect.term, effect.term[0]
    partners = [term_label(other) for other in model.of_term if other in in_use and findings.moves_with(term, other)]
    name = term_label(term) + phrases.for_class(model, effect.outcome)
    if len(term) == 1 and first in model.spec.bases:
        return curve_sentence(findings, group, term, effect.outcome, in_use)
    if len(term) > 1 or partners:
        how = "is an interaction" if len(term) > 1 else f"moves with {listing(partners, 3)}"
        return f"{name} {how}, so no one figure describes it. See adjusted_probabilities() at chosen values."
    if first in model.design.factors:
        return _factor(model, group, effect)
    value = float(effect.values[0])
    unit = sensible_units(model, group, term, {"estimate": value, "std_error": None}).get(first, 1)
    change, size = phrases.step(model, group, first, unit)
    claim, name = phrases.goes_with(model, value * size, phrases.target(model, group, effect.outcome))
    return f"{change} {claim} ({name})."


def shrunken_predictors(findings: Findings, group: int, room: float) -> Iterator[str]:
    model = findings.model
    effects = list(_effects(model, group))
    kept = sorted((e for e in effects if e.values.any()), key=lambda effect: -_span(model, group, effect))
    in_use = {effect.term for effect in kept}
    sentences = [phrases.as_sentence(_sentence(findings, group, effect, in_use)) for effect in kept[:_MOST_TERMS]]
    n_told = n_fitting(sentences, room - _FOR_LEFT_OUT)
    yield from sentences[:n_told]
    if len(kept) > n_told:
        yield (
            f"Those move the odds most over the rows fitted. The coefficients table has "
            f"{plural(len(kept) - n_told, 'smaller effect')} too."
        )
    if dropped := list(dict.fromkeys(term_label(e.term) for e in effects if e.term not in in_use)):
        yield (
            f"The penalty leaves out {listing(dropped)}. That does not show them to be unrelated to the outcome: "
            "other predictors may stand in for them."
        )
