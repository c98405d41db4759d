"""What the coefficients mean for probabilities and odds. Standard errors come from the delta method."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import polars as pl
from scipy.special import expit, logit

from logit_sql.errors import LogitError, listing
from logit_sql.expr.nodes import Array, walk
from logit_sql.expr.rewrite import derivative
from logit_sql.families import Multinomial, Ordinal
from logit_sql.families.binary import Binary
from logit_sql.formula.terms import Term
from logit_sql.inference.analysis import Analysis
from logit_sql.inference.distributions import exponentiated, ratio, stacked, wald
from logit_sql.inference.scenarios import (
    Measure,
    Predictor,
    Scenario,
    averaged,
    class_labels,
    find_predictor,
    predictors_of,
    scenarios,
    without_rows,
)
from logit_sql.options import Argument
from logit_sql.results.model import Model
from logit_sql.results.schemas import SCHEMAS, grid_frame
from logit_sql.sums.kernel import evaluated
from logit_sql.sums.rows import Steps, together

At = Mapping[str, Any] | None
Item = tuple[dict[str, Any], dict[str, Array]]  # a row's labels, and its numbers in each group


def _table(name: str, model: Model, items: Sequence[Item], shown: Sequence[Array] | None = None) -> pl.DataFrame:
    columns = {
        key: values for key, values in stacked([numbers for _, numbers in items]).items() if key in SCHEMAS[name]
    }
    columns |= {key: [labels[key] for labels, _ in items] for key in (items[0][0] if items else ())}
    mask = np.stack(shown, axis=1) if shown else np.ones((len(model.groups), len(items)), bool)
    has_class = model.family.present
    for i, outcome in enumerate(columns.get("outcome", ())):
        mask[:, i] &= outcome is None or has_class[:, model.outcome.names.index(outcome)]
    return grid_frame(name, model.groups, mask, columns)


def _inference(model: Model, measure: Measure) -> dict[str, Array]:
    return wald(measure.value, measure.std_error(model), model.options.conf_level)


def _as_ratio(model: Model, log_ratio: Measure) -> dict[str, Array]:
    columns = _inference(model, log_ratio)
    columns |= {name: exponentiated(columns[name]) for name in ("estimate", "conf_low", "conf_high")}
    return columns | {"std_error": columns["std_error"] * columns["estimate"]}


def _involves(model: Model, term: Term, predictor: Predictor) -> bool:
    if predictor.factor is not None:
        return predictor.factor in term
    return predictor.expr in walk(model.spec.numeric[v] for v in term if v in model.spec.numeric)


def _determined(model: Model, predictor: Predictor, level: int | None = None) -> Array:
    """The groups in which no coefficient of the predictor, or of its level, was set aside."""
    own = [
        _involves(model, p.column.term, predictor)
        and all(c.level == level for c in p.column.choices if c.variable == predictor.factor)
        for p in model.parameters
    ]
    return ~((model.separated | model.aliased) & own).any(axis=1)


def _level_changes(
    model: Model, base: Scenario, predictor: Predictor
) -> tuple[Scenario, list[tuple[str, Scenario, Array]]]:
    """The reference scenario, and for each other level its name, its scenario and the groups that have it."""
    assert predictor.factor is not None
    references, has = model.design.references[predictor.factor], model.design.present[predictor.factor]
    others = [
        (f"{predictor.name}[{name}]", base.setting(predictor, level), has[:, level] & (references != level))
        for level, name in enumerate(model.design.factors[predictor.factor].names)
    ]
    return base.setting(predictor, references), [other for other in others if other[2].any()]


def _only_scenario(model: Model, at: At) -> Scenario:
    first, *more = scenarios(model, at)
    if more:
        raise LogitError("The option at takes one value for each column here. Call once for each.")
    return first


def marginal_effects(analysis: Analysis, at: At = None) -> pl.DataFrame:
    model, base = analysis.model, _only_scenario(analysis.model, at)
    everywhere = np.ones(len(model.groups), bool)
    procedures: list[Steps[list[Measure]]] = []
    rows: list[tuple[str, int, int | None, Array, Array]] = []  # name, procedure, its baseline, shown, known
    for predictor in predictors_of(model):
        if predictor.factor is None:
            rows.append((predictor.name, len(procedures), None, everywhere, _determined(model, predictor)))
            procedures.append(base.mean_slopes(predictor))
            continue
        reference, others = _level_changes(model, base, predictor)
        start = len(procedures)
        procedures.append(reference.mean_probabilities())
        for name, scenario, has in others:
            rows.append(
                (name, len(procedures), start, has, _determined(model, predictor, scenario.settings[predictor]))
            )
            procedures.append(scenario.mean_probabilities())
    found, items, shown = averaged(analysis, [base], procedures), [], []
    for (term, own, baseline, has, known), (k, outcome) in product(rows, enumerate(class_labels(model))):
        measure = found[own][k] if baseline is None else found[own][k].minus(found[baseline][k])
        items.append(({"term": term, "outcome": outcome}, _inference(model, measure.known_where(known))))
        shown.append(has)
    return _table("marginal_effects", model, items, shown)


def probability_with_interval(model: Model, measure: Measure) -> dict[str, Array]:
    """The interval is found for the log-odds, so that it stays between 0 and 1."""
    p = np.where((measure.value > 1e-60) & (measure.value < 1), measure.value, np.nan)
    ends = _inference(model, measure.mapped(logit(p), 1 / (p * (1 - p))))
    numbers = {
        "estimate": np.where(measure.value < 1e-190, 0, measure.value),
        "std_error": ends["std_error"] * p * (1 - p),
    }
    return numbers | {end: expit(ends[end]) for end in ("conf_low", "conf_high")}


def adjusted_probabilities(analysis: Analysis, at: At = None) -> pl.DataFrame:
    model, chosen = analysis.model, list(scenarios(analysis.model, at))
    items = [
        ({"at": scenario.describe(), "outcome": outcome}, probability_with_interval(model, measure))
        for scenario, measures in zip(chosen, averaged(analysis, chosen, [s.mean_probabilities() for s in chosen]))
        for outcome, measure in zip(class_labels(model), measures)
    ]
    return _table("adjusted_probabilities", model, items)


def risk_contrasts(analysis: Analysis, at: At = None) -> pl.DataFrame:
    model, comparisons = analysis.model, []
    first, *others = scenarios(model, at)
    everywhere = np.ones(len(model.groups), bool)
    if others:
        comparisons = [(f"{s.describe()} vs {first.describe()}", first, s, everywhere, everywhere) for s in others]
    for predictor in [] if others else predictors_of(model):
        if predictor.factor is not None:
            reference, levels = _level_changes(model, first, predictor)
            comparisons += [
                (n, reference, s, has, _determined(model, predictor, s.settings[predictor])) for n, s, has in levels
            ]
        elif model.spec.schema.kind(predictor.name) == "boolean":
            off, on = first.setting(predictor, 0), first.setting(predictor, 1)
            comparisons.append((predictor.name, off, on, everywhere, _determined(model, predictor)))
    if not comparisons:
        raise LogitError("The model has no categorical predictor. Name values to compare, as in at={'x': [0, 1]}.")
    chosen = list(dict.fromkeys(s for comparison in comparisons for s in comparison[1:3]))
    found = dict(zip(chosen, averaged(analysis, chosen, [s.mean_probabilities() for s in chosen])))
    items, shown = [], []
    for (term, before, after, has, known), (k, outcome) in product(comparisons, enumerate(class_labels(model))):
        a, b = (found[s][k].known_where(known & (found[s][k].value > 1e-60)) for s in (after, before))
        log_ratio = a.mapped(np.log(a.value), 1 / a.value).minus(b.mapped(np.log(b.value), 1 / b.value))
        for measure, numbers in (("difference", _inference(model, a.minus(b))), ("ratio", _as_ratio(model, log_ratio))):
            items.append(({"term": term, "measure": f"risk_{measure}", "outcome": outcome}, numbers))
            shown.append(has)
    return _table("risk_contrasts", model, items, shown)


def _is_linear_in(model: Model, predictor: Predictor) -> bool:
    slopes = [derivative(strand.value, predictor.expr) for strand in model.design.layout.strands]
    return predictor.expr not in walk([*slopes, model.spec.offset])


def _within_partners(model: Model, base: Scenario, predictor: Predictor) -> list[Scenario]:
    """A scenario for each level of the factors that the predictor interacts with."""
    terms = [term for term in model.of_term if _involves(model, term, predictor)]
    open_ones = [
        other
        for other in predictors_of(model)
        if other not in base.settings and any(_involves(model, term, other) for term in terms)
        if other != predictor or (predictor.factor is None and not _is_linear_in(model, predictor))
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
    change = np.where([_involves(model, c.term, predictor) for c in model.design.columns], high - low, 0)
    family, measures = model.family, []
    n_predictors = family.n_classes - 1
    for a in range(n_predictors if isinstance(family, Multinomial) else 1):
        by_predictor = np.zeros((len(change), n_predictors, change.shape[1]))
        by_predictor[:, a] = -change if isinstance(family, Ordinal) else change
        gradient = family.score_gradient(by_predictor)
        lacking = (model.aliased | model.separated | ~family.estimable()) & (gradient != 0)
        known = before.possible & after.possible & ~lacking.any(axis=1)
        measures.append(Measure((gradient * model.theta).sum(axis=1), gradient).known_where(known))
    return measures


def odds_ratios(analysis: Analysis, variable: str | None = None, per: At = None, at: At = None) -> pl.DataFrame:
    analysis.refuse_unless(("logit", "multinomial", "ordinal"), "An odds ratio")
    model, family = analysis.model, analysis.model.family
    units = {find_predictor(model, n): Argument("number", "").checked("per", unit) for n, unit in (per or {}).items()}
    if factors := [predictor.name for predictor in units if predictor.factor]:
        raise LogitError(f"The option per applies to numeric predictors, and {factors[0]!r} is categorical.")
    outcomes = [model.outcome.names[k] for k in family.compared] if isinstance(family, Multinomial) else [None]
    items, shown = [], []
    for predictor in [find_predictor(model, variable)] if variable else list(units) or predictors_of(model):
        for base in (s for given in scenarios(model, at) for s in _within_partners(model, given, predictor)):
            unit = None if predictor.factor else float(units.get(predictor, 1))
            if unit is None:
                before, changes = _level_changes(model, base, predictor)
            else:
                before = base.setting(predictor, base.settings.get(predictor, 0.0))
                changes = [
                    (predictor.name, base.setting(predictor, before.settings[predictor] + unit), model.fitted | True)
                ]
            for term, after, has in changes:
                for outcome, measure in zip(outcomes, _log_odds_ratios(model, predictor, before, after)):
                    found = _as_ratio(model, measure)
                    numbers = {"odds_ratio": found["estimate"], "p_value": found["p_value"]}
                    numbers |= {f"odds_ratio_{end}": found[f"conf_{end}"] for end in ("low", "high")}
                    where = base.describe(predictor if predictor.factor else None)
                    items.append(({"term": term, "at": where, "per": unit, "outcome": outcome}, numbers))
                    shown.append(has)
    return _table("odds_ratios", model, items, shown)


def effective_level(
    analysis: Analysis, variable: str | None = None, probability: float = 0.5, at: At = None
) -> pl.DataFrame:
    analysis.refuse_unless(("logit", "probit"), "effective_level")
    model, family = analysis.model, analysis.model.family
    assert isinstance(family, Binary)
    numeric = [v.label for v in model.spec.numeric]
    if variable is None and len(numeric) != 1:
        raise LogitError(f"Name a numeric predictor with variable=; the model has {listing(numeric) or 'none'}.")
    predictor = find_predictor(model, variable or numeric[0])
    inside = {node for node in walk([predictor.expr]) if node.op == "number"}
    elsewhere = [e for e in model.spec.numeric.values() if e != predictor.expr and inside & set(walk([e]))]
    if predictor.factor or not _is_linear_in(model, predictor) or (elsewhere and predictor.expr.op != "number"):
        raise LogitError(
            f"The model is not a straight line in {predictor.name!r}, so no single value is defined. Name a term "
            f"that it is linear in (it has {listing(numeric)}), or try values with adjusted_probabilities()."
        )
    bases, target = list(scenarios(model, at)), float(family.quantile(np.array(probability)))
    ends = [base.setting(predictor, x) for base in bases for x in (0.0, 1.0)]
    rows, items = averaged(analysis, ends, [end.mean_row() for end in ends]), []
    for base, (at_zero, offset), (at_one, _) in zip(bases, rows[::2], rows[1::2]):
        rate = np.where([_involves(model, c.term, predictor) for c in model.design.columns], at_one - at_zero, 0)
        slope = (rate * model.theta).sum(axis=1)
        x = ratio(target - offset - (at_zero * model.theta).sum(axis=1), slope)
        gradient = -ratio(at_zero + x[:, None] * rate, slope[:, None])
        known = base.possible & ~(model.separated & (gradient != 0)).any(axis=1)
        numbers = _inference(model, Measure(x, np.nan_to_num(gradient)).known_where(known))
        numbers["slope"] = np.where(
            known, slope * evaluated(lambda eta: family.derivatives(eta)[0], np.array([target])), np.nan
        )
        items.append(
            ({"variable": predictor.name, "at": base.describe(predictor), "probability": probability}, numbers)
        )
    return _table("effective_level", model, items)
