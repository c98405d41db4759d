"""The fitted probability along one predictor, beside the rates observed there."""

from typing import NamedTuple

import numpy as np

from logit_sql.aggregate.aggregates import Cross, Least
from logit_sql.aggregate.rows import ask
from logit_sql.errors import LogitError
from logit_sql.estimation.distributions import ratio
from logit_sql.expr.nodes import ONE, Array, Layout, TermBlock, floor, fold, greatest, indicator, integer, least
from logit_sql.model.model import Model
from logit_sql.postestimation.effects import probability_with_interval
from logit_sql.postestimation.model_data import ModelData
from logit_sql.postestimation.predictors import (
    Predictor,
    find_predictor,
    gap_markers,
    is_indicator,
    model_inputs,
    predictors_of,
)
from logit_sql.postestimation.scenarios import Scenario, averaged, refuse_large_factor, reported_classes

_BINS, _POINTS = 14, 25


class Curve(NamedTuple):
    name: str
    levels: list[str] | None  # for a categorical predictor
    x: Array  # (points,)
    fitted: dict[str, Array]  # each (groups, classes, points)
    observed_x: Array  # (groups, bins)
    n: Array
    observed: Array  # (groups, classes, bins)


def _default_predictor(model: Model) -> Predictor:
    """The first continuous predictor, else the first of any kind."""
    known = predictors_of(model)
    if not known:
        raise LogitError("The model has no predictor to plot along.")
    return min(known, key=lambda p: 2 if p.factor else is_indicator(model, p))


def curve(analysis: ModelData, variable: str | None = None) -> Curve:
    model = analysis.model
    predictor = find_predictor(model, variable) if variable else _default_predictor(model)
    refuse_large_factor(model, predictor)
    if not predictor.factor and not set(model_inputs(model, [predictor.expr])) <= set(model_inputs(model)):
        raise LogitError(f"{predictor.name!r} enters only through bins or conditions. Plot along one of those.")
    gaps = [] if predictor.factor else gap_markers(model, predictor)
    levels: list[str] | None
    if is_indicator(model, predictor):
        levels = ["false", "true"] if model.spec.schema.kind(predictor.name) == "boolean" else ["0", "1"]
        in_bin, x, n_bins = integer(least(greatest(predictor.expr, 0), 1)), np.arange(2.0), 2
    elif predictor.factor is None:
        lows, minus_highs = analysis.run(ask([Least(predictor.expr), Least(-predictor.expr)]))
        low, high = lows.min(), -minus_highs.min()
        width = (high - low) / _BINS or 1
        in_bin = integer(least(floor((predictor.expr - low) / width), _BINS - 1))
        levels, x, n_bins = None, np.linspace(low, high, _POINTS), _BINS
    else:
        levels = model.design.factors[predictor.factor].names
        in_bin, x, n_bins = predictor.expr, np.arange(len(levels)), len(levels)
    layout = Layout((TermBlock(1 - fold("greatest", gaps) if gaps else ONE, in_bin, n_bins),))
    values = [ONE, analysis.per_weight, predictor.expr]
    values += [indicator(model.outcome.code.equals(k)) for k in reported_classes(model)]
    weight, n, x_sums, *events = analysis.run(ask([Cross(value, layout) for value in values]))
    chosen = [Scenario(model, {predictor: value}) for value in x.tolist()]
    found = averaged(analysis, chosen, [scenario.mean_probabilities() for scenario in chosen])
    numbers = [[probability_with_interval(model, measure) for measure in measures] for measures in found]
    fitted = {
        name: np.array([[c[name] for c in point] for point in numbers]).transpose(2, 1, 0) for name in numbers[0][0]
    }
    return Curve(
        predictor.name, levels, x, fitted, ratio(x_sums, weight), n, ratio(np.stack(events, axis=1), weight[:, None])
    )
