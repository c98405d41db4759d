"""Odds ratios per chosen unit, between chosen levels, and within interactions."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from logit_sql.design.factors import spelled
from logit_sql.errors import LogitError, listing
from logit_sql.estimation.distributions import exponentiated
from logit_sql.expr.nodes import Array, walk
from logit_sql.model.model import Model
from logit_sql.options import Argument
from logit_sql.postestimation.contrasts import inferred, refuse_unprofiled
from logit_sql.postestimation.delta_method import Measure
from logit_sql.postestimation.effects import At, effect_table, is_linear_in, level_changes
from logit_sql.postestimation.model_data import ModelData
from logit_sql.postestimation.predictors import (
    Predictor,
    find_predictor,
    involved_columns,
    involves,
    is_curved,
    is_indicator,
    jumps,
    moves,
    predictors_of,
)
from logit_sql.postestimation.scenarios import (
    End,
    Scenario,
    refuse_large_factor,
    refuse_too_many,
    scenarios,
    value_of,
)
from logit_sql.postestimation.typical import typical_values


class _Comparison(NamedTuple):
    term: str
    base: Scenario  # the values that are held
    before: Scenario
    after: Scenario
    shown: Array
    per: float | None = None


def _partners(model: Model, base: Scenario, predictor: Predictor) -> list[Predictor]:
    """The other predictors that its odds ratio depends on, and that have no value yet."""
    known, numeric = predictors_of(model), model.spec.numeric
    variables = {v for term in model.of_term if involves(model, term, predictor) for v in term}
    variables -= {predictor.factor, *(v for v, x in numeric.items() if x == predictor.expr)}
    settled = {p.column for p in (predictor, *base.settings)}

    def follows(other: Predictor) -> bool:
        """As a bin or a condition follows its column."""
        own = [v for v in variables if moves(model, other, v)]
        return not other.column and all(
            set(v.columns) <= settled and any(moves(model, p, v) for p in (predictor, *base.settings)) for v in own
        )

    return [
        other
        for other in known
        if other != predictor and other not in base.settings and other.expr not in walk([predictor.expr])
        if any(moves(model, other, v) for v in variables) and not follows(other)
    ]


def within_partners(model: Model, base: Scenario, predictor: Predictor, has_ends: bool) -> list[Scenario]:
    """A scenario for each level of the factors and 0/1 columns that the predictor interacts with.

    Unless the caller has both ends of the comparison, a predictor that bends needs a value of its own.
    """
    open_ones = _partners(model, base, predictor)
    bends = not (has_ends or predictor.factor or predictor in base.settings or is_linear_in(model, predictor))
    if numeric := [predictor] * bends + [p for p in open_ones if p.factor is None and not is_indicator(model, p)]:
        example = 1.0
        with suppress(LogitError):  # where the model does not hold its range
            example = typical_values(model, numeric[0])[1]
        raise LogitError(
            f"The odds ratio of {predictor.name!r} depends on the value of {listing([p.name for p in numeric])}. "
            f"Choose it, as in at={{{numeric[0].name!r}: {example:.10g}}}, or name another predictor with variable=."
        )
    for other in open_ones:
        refuse_large_factor(model, other)
    levels = [
        np.flatnonzero(model.design.present[p.factor].any(axis=0)).tolist() if p.factor else [0.0, 1.0]
        for p in open_ones
    ]
    refuse_too_many(prod(map(len, levels)))
    return [Scenario(model, base.settings | dict(zip(open_ones, chosen))) for chosen in product(*levels)]


def log_odds_ratios(predictor: Predictor, before: Scenario, ends: Iterable[End]) -> list[Measure]:
    """One for each end and equation. Terms without the predictor cancel, so any value will do for theirs."""
    model, family, measures = before.model, before.model.family, []
    involved, (start, possible) = involved_columns(model, predictor), before.end
    unknown = model.aliased | model.separated | ~family.estimable()
    for row, reached in ends:
        with np.errstate(invalid="ignore"):
            change = np.where(involved, row - start, 0)
        for a in range(len(family.equations)):
            by_predictor = np.zeros((len(change), family.n_classes - 1, change.shape[1]))
            by_predictor[:, a] = family.predictor_sign * change
            gradient = family.score_gradient(by_predictor)
            known = possible & reached & ~(unknown & (gradient != 0)).any(axis=1)
            measures.append(Measure((gradient * model.theta).sum(axis=1), gradient).known_where(known))
    return measures


def own_values(model: Model, predictor: Predictor, at: At) -> tuple[list[Any], dict[str, Any]]:
    """The values that `at` gives the predictor itself, and the rest of it."""
    own = {name: values for name, values in (at or {}).items() if find_predictor(model, name) == predictor}
    values = [scenario.settings[predictor] for scenario in scenarios(model, own)] if own else []
    return values, {name: given for name, given in (at or {}).items() if name not in own}


def baselines(model: Model, against: At, variable: str | None) -> dict[Predictor, Any]:
    found = {}
    for name, value in (against or {}).items():
        predictor = find_predictor(model, name)
        if np.size(value) != 1:
            raise LogitError(f"The option against takes one value for {name!r}. Give the others in at.")
        if variable and predictor != find_predictor(model, variable):
            raise LogitError(f"The option against names {name!r}, but variable is {variable!r}. Leave one of them out.")
        found[predictor] = value_of(model, predictor, value[0] if np.ndim(value) else value, "against")
    return found


def _between(model: Model, predictor: Predictor, start: Any, values: list[Any], rest: At) -> Iterator[_Comparison]:
    """Each of the values against one. Without values, a factor's other levels or a number's typical values."""
    factor, every = predictor.factor and model.design.factors[predictor.factor], np.ones(len(model.groups), bool)
    if not values:
        refuse_large_factor(model, predictor)
        usual = range(len(factor.names)) if factor else [0.0, 1.0] if is_indicator(model, predictor) else None
        values = [value for value in dict.fromkeys(usual or typical_values(model, predictor)) if value != start]
    for base in (s for given in scenarios(model, rest) for s in within_partners(model, given, predictor, True)):
        for value in values:
            names = [factor.names[end] if factor else spelled(end) for end in (value, start)]
            term = " vs ".join(f"{predictor.name}[{name}]" for name in names)
            has = model.design.present[predictor.factor][:, value] if predictor.factor else every
            yield _Comparison(term, base, base.setting(predictor, start), base.setting(predictor, value), has)


def _comparisons(model: Model, predictor: Predictor, unit: float | None, start: Any, at: At) -> Iterator[_Comparison]:
    """Where `at` names levels of the factor itself, it is compared from the first of them."""
    values, rest = own_values(model, predictor, at)
    if start is None and values and predictor.factor:
        start, *values = values
    elif start is None and not values and unit is None and (is_curved(model, predictor) or jumps(model, predictor)):
        start = typical_values(model, predictor)[1]
    if start is not None:
        yield from _between(model, predictor, start, values, rest)
        return
    for base in (s for given in scenarios(model, at) for s in within_partners(model, given, predictor, False)):
        if predictor.factor is None:
            low, step = (
                0.0 if is_indicator(model, predictor) else base.settings.get(predictor, 0.0),
                1.0 if unit is None else unit,
            )
            before, after = base.setting(predictor, low), base.setting(predictor, low + step)
            yield _Comparison(predictor.name, base, before, after, np.ones(len(model.groups), bool), step)
        else:
            before, changes = level_changes(model, base, predictor)
            yield from (_Comparison(term, base, before, after, has) for term, after, has in changes)


def _units(model: Model, variable: str | None, per: At, starts: dict[Predictor, Any]) -> dict[Predictor, float | None]:
    """The predictors wanted, and the step that was asked for each."""
    units = {find_predictor(model, n): Argument("number", "").checked("per", unit) for n, unit in (per or {}).items()}
    if factors := [predictor.name for predictor in units if predictor.factor]:
        raise LogitError(f"The option per applies to numeric predictors, and {factors[0]!r} is categorical.")
    if both := [predictor.name for predictor in units if predictor in starts]:
        raise LogitError(f"The options per and against both name {both[0]!r}. Leave one of them out.")
    wanted = [find_predictor(model, variable)] if variable else [*units, *starts] or predictors_of(model)
    if unused := [predictor.name for predictor in units if predictor not in wanted]:
        raise LogitError(
            f"The option per names {listing(unused)}, but variable is {variable!r}. Leave one of them out."
        )
    return {predictor: float(units[predictor]) if predictor in units else None for predictor in wanted}


def equation_labels(model: Model) -> list[str | None]:
    family = model.family
    return [model.outcome.names[k] for k in family.equations] if family.equation_per_class else [None]


def ratio_columns(analysis: ModelData, measures: list[Measure]) -> list[dict[str, Array]]:
    model, columns = analysis.model, []
    refuse_unprofiled(analysis, measures, "odds_ratios")
    for measure, found in zip(measures, inferred(model, measures, analysis)):
        certain = ~measure.gradient.any(axis=1) & (model.covariance_factor is not None)  # a value against itself
        ends = {end: np.where(certain, measure.value, found[f"conf_{end}"]) for end in ("low", "high")}
        own = {"odds_ratio": exponentiated(found["estimate"]), "p_value": found["p_value"]}
        columns.append(own | {f"odds_ratio_{end}": exponentiated(values) for end, values in ends.items()})
    return columns


def odds_ratios(
    analysis: ModelData, variable: str | None = None, per: At = None, at: At = None, against: At = None
) -> pl.DataFrame:
    analysis.model.options.require("odds_ratios", "An odds ratio", "Use risk_contrasts().")
    model, outcomes = analysis.model, equation_labels(analysis.model)
    labels, measures, shown, starts = [], [], [], baselines(model, against, variable)
    for predictor, unit in _units(model, variable, per, starts).items():
        for term, base, before, after, has, step in _comparisons(model, predictor, unit, starts.get(predictor), at):
            labels += [{"term": term, "at": base.describe(), "per": step, "outcome": name} for name in outcomes]
            measures += log_odds_ratios(predictor, before, [after.end])
            shown += [has] * len(outcomes)
    return effect_table("odds_ratios", analysis, list(zip(labels, ratio_columns(analysis, measures))), shown)
