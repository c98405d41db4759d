"""Odds ratios per chosen unit, between chosen levels, and within interactions."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
import polars as pl

from logit_sql.aggregate.rows import together
from logit_sql.errors import LogitError, listing
from logit_sql.estimation.distributions import exponentiated
from logit_sql.expr.nodes import Array, walk
from logit_sql.model.model import Model
from logit_sql.options import Argument
from logit_sql.postestimation.contrasts import inferred, is_one_coefficient
from logit_sql.postestimation.effects import At, effect_table, involves, is_linear_in, level_changes
from logit_sql.postestimation.model_data import ModelData
from logit_sql.postestimation.scenarios import (
    Measure,
    Predictor,
    Scenario,
    find_predictor,
    is_indicator,
    predictors_of,
    scenarios,
    without_rows,
)


class _Comparison(NamedTuple):
    term: str
    base: Scenario  # the values that are held
    before: Scenario
    after: Scenario
    shown: Array


def _within_partners(model: Model, base: Scenario, predictor: Predictor) -> list[Scenario]:
    """A scenario for each level of the factors that the predictor interacts with."""
    terms = [term for term in model.of_term if involves(model, term, predictor)]
    open_ones = [
        other
        for other in predictors_of(model)
        if other not in base.settings and any(involves(model, term, other) for term in terms)
        if other != predictor or (predictor.factor is None and not is_linear_in(model, predictor))
        if other == predictor or other.expr not in walk([predictor.expr])
    ]
    if numeric := [other.name for other in open_ones if other.factor is None]:
        raise LogitError(
            f"The odds ratio of {predictor.name!r} depends on the value of {listing(numeric)}. "
            f"Choose it, as in at={{{numeric[0]!r}: 1}}, or name another predictor with variable=."
        )
    levels = [range(len(model.design.factors[other.factor].levels)) for other in open_ones if other.factor]
    return [Scenario(model, base.settings | dict(zip(open_ones, chosen))) for chosen in product(*levels)]


def _log_odds_ratios(model: Model, predictor: Predictor, before: Scenario, after: Scenario) -> list[Measure]:
    """One for each equation. Terms without the predictor cancel, so any value will do for theirs."""
    rest = {p: 0 if p.factor else 1.0 for p in predictors_of(model)}
    rest |= {Predictor("", node): 1.0 for node in walk([model.spec.offset]) if node.op == "number"}
    ends = [
        Scenario(model, {p: v for p, v in rest.items() if p.expr not in {q.expr for q in s.settings}} | s.settings)
        for s in (before, after)
    ]
    (low, _), (high, _) = without_rows(model, together([s.mean_row() for s in ends]))
    change = np.where([involves(model, c.term, predictor) for c in model.design.columns], high - low, 0)
    family, measures = model.family, []
    n_predictors = family.n_classes - 1
    for a in range(len(family.equations)):
        by_predictor = np.zeros((len(change), n_predictors, change.shape[1]))
        by_predictor[:, a] = family.predictor_sign * change
        gradient = family.score_gradient(by_predictor)
        lacking = (model.aliased | model.separated | ~family.estimable()) & (gradient != 0)
        known = before.possible & after.possible & ~lacking.any(axis=1)
        measures.append(Measure((gradient * model.theta).sum(axis=1), gradient).known_where(known))
    return measures


def _comparisons(model: Model, predictor: Predictor, unit: float | None, at: At) -> Iterator[_Comparison]:
    """Where `at` names levels of the factor itself, it is compared from the first of them."""
    own = [name for name in at or {} if predictor.factor and find_predictor(model, name) == predictor]
    chosen = [s.settings[predictor] for s in scenarios(model, {n: (at or {})[n] for n in own})] if own else []
    rest = scenarios(model, {name: values for name, values in (at or {}).items() if name not in own})
    for base in (scenario for given in rest for scenario in _within_partners(model, given, predictor)):
        if predictor.factor is None:
            start = 0.0 if is_indicator(model, predictor) else base.settings.get(predictor, 0.0)
            before, after = base.setting(predictor, start), base.setting(predictor, start + (unit or 0))
            yield _Comparison(predictor.name, base, before, after, np.ones(len(model.groups), bool))
        elif not chosen:
            before, changes = level_changes(model, base, predictor)
            yield from (_Comparison(term, base, before, after, has) for term, after, has in changes)
        else:
            names, has = model.design.factors[predictor.factor].names, model.design.present[predictor.factor]
            first, *others = chosen
            for level in others or [level for level in range(len(names)) if level != first]:
                term = f"{predictor.name}[{names[level]}] vs {predictor.name}[{names[first]}]"
                before, after = base.setting(predictor, first), base.setting(predictor, level)
                yield _Comparison(term, base, before, after, has[:, level])


def _units(model: Model, variable: str | None, per: At) -> dict[Predictor, float | None]:
    """The predictors wanted, and the step of each numeric one."""
    units = {find_predictor(model, n): Argument("number", "").checked("per", unit) for n, unit in (per or {}).items()}
    if factors := [predictor.name for predictor in units if predictor.factor]:
        raise LogitError(f"The option per applies to numeric predictors, and {factors[0]!r} is categorical.")
    wanted = [find_predictor(model, variable)] if variable else list(units) or predictors_of(model)
    if unused := [predictor.name for predictor in units if predictor not in wanted]:
        raise LogitError(
            f"The option per names {listing(unused)}, but variable is {variable!r}. Leave one of them out."
        )
    return {predictor: None if predictor.factor else float(units.get(predictor, 1)) for predictor in wanted}


def odds_ratios(analysis: ModelData, variable: str | None = None, per: At = None, at: At = None) -> pl.DataFrame:
    analysis.model.options.require("odds_ratios", "An odds ratio", "Use risk_contrasts().")
    model, family = analysis.model, analysis.model.family
    outcomes = [model.outcome.names[k] for k in family.equations] if family.equation_per_class else [None]
    labels, measures, shown = [], [], []
    for predictor, unit in _units(model, variable, per).items():
        for term, base, before, after, has in _comparisons(model, predictor, unit, at):
            labels += [{"term": term, "at": base.describe(), "per": unit, "outcome": name} for name in outcomes]
            measures += _log_odds_ratios(model, predictor, before, after)
            shown += [has] * len(outcomes)
    if model.options.profiled and not analysis.has_own_rows and not all(map(is_one_coefficient, measures)):
        raise LogitError(
            "This fit has profile intervals, and an odds ratio that combines coefficients needs the fit's own rows "
            "to find them. Fit the model again, and call odds_ratios without data=."
        )
    numbers = [
        {"odds_ratio": exponentiated(found["estimate"]), "p_value": found["p_value"]}
        | {f"odds_ratio_{end}": exponentiated(found[f"conf_{end}"]) for end in ("low", "high")}
        for found in inferred(model, measures, analysis)
    ]
    return effect_table("odds_ratios", analysis, list(zip(labels, numbers)), shown)
