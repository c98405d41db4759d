"""Questions that the user puts to the coefficients: their covariance, combinations of them, and joint tests."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np
import polars as pl

from logit_sql.design.factors import spelled
from logit_sql.errors import LogitError, listing, suggestion
from logit_sql.estimation.distributions import exponentiated, ratio, stacked
from logit_sql.estimation.wald import NO_COVARIANCE, wald_test, without_std_error
from logit_sql.expr.nodes import Array
from logit_sql.model.model import ALIASED, OK, SEPARATED, Model
from logit_sql.model.schemas import grid_frame, group_frame
from logit_sql.options import Argument
from logit_sql.postestimation.contrasts import inferred, refuse_unprofiled
from logit_sql.postestimation.delta_method import Measure
from logit_sql.postestimation.effects import At, effect_table
from logit_sql.postestimation.model_data import ModelData, refuse_penalty
from logit_sql.postestimation.odds import equation_labels, log_odds_ratios, own_values, within_partners
from logit_sql.postestimation.predictors import find_predictor, predictors_of
from logit_sql.postestimation.scenarios import scenarios

_MOST_PAIRS = 10_000


def covariance(analysis: ModelData) -> pl.DataFrame:
    model = analysis.model
    refuse_penalty(model, "covariance")
    if model.covariance_factor is None:
        raise LogitError(NO_COVARIANCE)
    known = model.sound & ~without_std_error(model)
    matrix = np.where(known[:, :, None] & known[:, None], model.covariance_factor.mT @ model.covariance_factor, np.nan)
    std_errors = np.sqrt(np.einsum("gii->gi", matrix))
    shown = model.shown[:, :, None] & model.shown[:, None]
    group, *pair = np.nonzero(shown)
    # The coefficient table has a row for each parameter that is shown, under the name that its group gives it.
    table, rows = model.tables["coefficients"], np.cumsum(model.shown).reshape(model.shown.shape) - 1
    columns: dict[str, object] = {
        prefix + name: table[name].gather(rows[group, at])
        for prefix, at in zip(("", "other_"), pair)
        for name in ("term", "outcome")
    }
    for name, values in (
        ("covariance", matrix),
        ("correlation", ratio(matrix, std_errors[:, :, None] * std_errors[:, None])),
    ):
        columns[name] = values.reshape(len(matrix), -1)
    return grid_frame("covariance", model.groups, shown.reshape(len(shown), -1), columns)


def _squeezed(name: str) -> str:
    return "".join(name.split()).casefold()


def _positions(model: Model, name: str, kinds: Sequence[str]) -> Array:
    """The parameters that a name stands for. A class and a colon before it choose one equation."""
    labels = model.labels
    spellings = [labels[kind] for kind in kinds]
    if model.family.equation_per_class:
        spellings += [[f"{outcome}:{own}" for outcome, own in zip(labels["outcome"], names)] for names in spellings]
    for spell in (str, _squeezed):
        for names in spellings:
            found = np.flatnonzero([spell(own) == spell(name) for own in names])
            if len({names[j] for j in found}) == 1:
                return found
    return np.zeros(0, int)


def _no_such_term(model: Model, name: str, kinds: Sequence[str]) -> LogitError:
    known = list(dict.fromkeys(own for kind in kinds for own in model.labels[kind]))
    if columns := [model.labels["term"][j] for j in _positions(model, name, ["variable"])]:
        return LogitError(f"{name!r} is not one coefficient. Name any of {listing(dict.fromkeys(columns))}.")
    return LogitError(
        f"The model has no term {name!r}.{suggestion(name, known[:5_000]) or f' It has {listing(known)}.'}"
    )


def _as_reference(model: Model, name: str) -> Array:
    """The groups in which the name is that of a reference level, whose coefficient is zero."""
    design = model.design
    for term, contrasts, _, _ in design.by_term:
        if len(term) == 1 and contrasts.get(term[0]):
            names = design.factors[term[0]].names
            is_named = np.array([f"{term[0].label}[{level}]" == name for level in names])
            if is_named.any():
                return is_named[design.references[term[0]]]
    return np.zeros(len(model.groups), bool)


def _written(weights: Mapping[str, float]) -> str:
    parts = [f"{'-' if w < 0 else '+'} {'' if abs(w) == 1 else f'{spelled(abs(w))} * '}{n}" for n, w in weights.items()]
    return " ".join(parts).removeprefix("+ ")


def _with_odds_ratios(model: Model, found: dict[str, Array]) -> dict[str, Array]:
    ends = {"odds_ratio": "estimate", "odds_ratio_low": "conf_low", "odds_ratio_high": "conf_high"}
    return found | {name: exponentiated(found[own]) for name, own in ends.items() if model.options.kind.odds_ratios}


def _combination(model: Model, weights: Mapping[str, float], places: Mapping[str, Array]) -> tuple[Measure, Array]:
    """The sum, with the parameter that each name stands for, and its status in each group."""
    gradient, absent = np.zeros(model.theta.shape), ~model.fitted
    for name, at in places.items():
        gradient[:, at] += weights[name] * model.shown[:, at]
        absent = absent | ~(model.shown[:, at].any(axis=1) | _as_reference(model, name))
    troubles = [absent, *((flags & (gradient != 0)).any(axis=1) for flags in (model.separated, model.aliased))]
    status = np.select(troubles, ["absent", SEPARATED, ALIASED], OK).astype(object)
    status[~model.fitted] = model.tables["statistics"]["status"].to_numpy()[~model.fitted]
    return Measure((gradient * model.theta).sum(axis=1), gradient).known_where(status == OK), status


def contrast(analysis: ModelData, terms: Mapping[str, float] | None = None) -> pl.DataFrame:
    model, family = analysis.model, analysis.model.family
    weights = {str(n): float(Argument("number", "").checked(f"terms, for {n!r},", w)) for n, w in (terms or {}).items()}
    weights = {name: weight for name, weight in weights.items() if weight}
    if not weights:
        raise LogitError("contrast needs terms and their weights, as in terms={'race[3]': 1, 'race[2]': -1}.")
    places = {name: _positions(model, name, ["term"]) for name in weights}
    if unknown := [name for name, at in places.items() if not len(at) and not _as_reference(model, name).any()]:
        raise _no_such_term(model, unknown[0], ["term"])
    counts, outcomes = {len(at) for at in places.values()} - {0}, equation_labels(model)
    if len(counts) > 1:
        raise LogitError(f"Give every term a class, as in '{outcomes[0]}:{model.labels['term'][0]}', or none of them.")
    used = np.concatenate(list(places.values()))
    if counts == {1} and family.equation_per_class:
        named = {model.labels["outcome"][j] for j in used}
        outcomes = [named.pop() if len(named) == 1 else None]
    reads_cuts = bool(family.thresholds[used].any())
    if model.options.profiled and len(used) > 1 and (reads_cuts or (family.equation_per_class and outcomes == [None])):
        raise LogitError("ci='profile' does not reach a contrast of several classes or of thresholds. Use ci='wald'.")
    measures, statuses = zip(
        *(_combination(model, weights, {n: at[k : k + 1] for n, at in places.items()}) for k in range(len(outcomes)))
    )
    refuse_unprofiled(analysis, measures, "contrast")
    found = [own if reads_cuts else _with_odds_ratios(model, own) for own in inferred(model, measures, analysis)]
    columns = stacked(found) | {"term": _written(weights), "outcome": outcomes, "status": np.stack(statuses, axis=1)}
    return grid_frame("contrast", model.groups, np.ones((len(model.groups), len(outcomes)), bool), columns)


def joint_test(analysis: ModelData, terms: Sequence[str] | None = None) -> pl.DataFrame:
    model = analysis.model
    refuse_penalty(model, "joint_test")
    if not terms:
        raise LogitError("joint_test needs the terms to test, as in terms=['age', 'I(age^2)'].")
    places = {name: _positions(model, name, ["term", "variable"]) for name in terms}
    if unknown := [name for name, at in places.items() if not len(at)]:
        raise _no_such_term(model, unknown[0], ["variable", "term"])
    test = wald_test(model, np.unique(np.concatenate(list(places.values()))))
    return group_frame("joint_test", model.groups, test | {"terms": ", ".join(places)})


def holm(p_values: Array) -> Array:
    """Holm's step-down adjustment along the last axis. NaN is no test, and does not count."""
    order = np.argsort(p_values, axis=-1)
    n_left = (~np.isnan(p_values)).sum(axis=-1, keepdims=True) - np.arange(p_values.shape[-1])
    adjusted = np.empty_like(p_values)
    rising = np.maximum.accumulate(np.take_along_axis(p_values, order, -1) * n_left, axis=-1)
    np.put_along_axis(adjusted, order, np.minimum(rising, 1), -1)
    return adjusted


def pairwise(analysis: ModelData, variable: str | None = None, at: At = None) -> pl.DataFrame:
    model, outcomes = analysis.model, equation_labels(analysis.model)
    factors = [predictor.name for predictor in predictors_of(model) if predictor.factor]
    predictor = find_predictor(model, variable or factors[0]) if variable or len(factors) == 1 else None
    if predictor is None or predictor.factor is None:
        instead = f" For {variable!r}, use odds_ratios(), or fit it as C({variable})." if variable else ""
        raise LogitError(
            f"pairwise compares the levels of a factor. Name one: the model has {listing(factors) or 'none'}.{instead}"
        )
    names, has = model.design.factors[predictor.factor].names, model.design.present[predictor.factor]
    levels, rest = own_values(model, predictor, at)
    levels = list(dict.fromkeys(levels)) or np.flatnonzero(has.any(axis=0)).tolist()
    bases = [base for given in scenarios(model, rest) for base in within_partners(model, given, predictor, True)]
    if not 0 < (n_pairs := len(levels) * (len(levels) - 1) // 2 * len(bases)) <= _MOST_PAIRS:
        raise LogitError(
            f"{predictor.name!r} gives {n_pairs:,} pairs, and pairwise takes 1 to {_MOST_PAIRS:,}. "
            f"Choose its levels, as in at={{{predictor.name!r}: [...]}}."
        )
    items, shown, pairs = [], [], list(combinations(levels, 2))
    for base in bases:
        at_level = {level: base.setting(predictor, level) for level in levels}
        by_pair = [log_odds_ratios(predictor, at_level[low], [at_level[high].end]) for low, high in pairs]
        for outcome, measures in zip(outcomes, zip(*by_pair)):
            refuse_unprofiled(analysis, measures, "pairwise")
            found = inferred(model, measures, analysis)
            for (low, high), own, adjusted in zip(pairs, found, holm(stacked(found)["p_value"]).T):
                labels = {"variable": predictor.name, "level": names[high], "other_level": names[low]}
                labels |= {"term": f"{predictor.name}[{names[high]}] vs {predictor.name}[{names[low]}]"}
                numbers = _with_odds_ratios(model, own) | {"p_value_holm": adjusted}
                items.append(({**labels, "at": base.describe(), "outcome": outcome}, numbers))
                shown.append(has[:, low] & has[:, high])
    return effect_table("pairwise", analysis, items, shown)
