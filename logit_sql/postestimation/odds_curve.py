"""The odds ratio along a numeric predictor, against one of its values."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import polars as pl

from logit_sql.errors import LogitError, listing
from logit_sql.model.model import Model
from logit_sql.postestimation.effects import At, effect_table
from logit_sql.postestimation.model_data import ModelData
from logit_sql.postestimation.odds import (
    baselines,
    equation_labels,
    log_odds_ratios,
    own_values,
    ratio_columns,
    within_partners,
)
from logit_sql.postestimation.predictors import (
    Predictor,
    curved_predictors,
    find_predictor,
    is_indicator,
    predictors_of,
)
from logit_sql.postestimation.scenarios import refuse_too_many, scenarios
from logit_sql.postestimation.typical import landmarks_of, typical_values


def _along(model: Model, named: Sequence[Predictor]) -> list[Predictor]:
    """Those named, else those inside a spline or polynomial, else every continuous one."""
    continuous = [p for p in predictors_of(model) if not p.factor and not is_indicator(model, p)]
    if steps := [p.name for p in named if p.factor or is_indicator(model, p)]:
        raise LogitError(f"A curve needs a continuous predictor, and {listing(steps)} is none. Use odds_ratios().")
    if not named and not continuous:
        raise LogitError("The model has no continuous predictor to draw a curve along. Use odds_ratios().")
    return list(named) or curved_predictors(model) or continuous


def odds_ratio_curve(
    analysis: ModelData, variable: str | None = None, against: At = None, at: At = None, points: int = 50
) -> pl.DataFrame:
    model = analysis.model
    model.options.require("odds_ratios", "An odds ratio", "Use adjusted_probabilities().")
    starts = baselines(model, against, variable)
    labels, measures, shown = [], [], []
    refuse_too_many(points, "points")
    for predictor in _along(model, [find_predictor(model, variable)] if variable else list(starts)):
        start = starts[predictor] if predictor in starts else typical_values(model, predictor)[1]
        values, rest = own_values(model, predictor, at)
        low, high = np.full((2, len(model.groups)), [[-np.inf], [np.inf]])
        if not values:
            low, high = landmarks_of(model, predictor)[:, [0, -1]].T
            drawn = model.fitted | ~model.fitted.any()
            values = np.linspace(low[drawn].min(), high[drawn].max(), points).tolist()
        bases = [s for given in scenarios(model, rest) for s in within_partners(model, given, predictor, True)]
        refuse_too_many(len(bases) * len(values), "points")
        for base in bases:
            measures += log_odds_ratios(predictor, base.setting(predictor, start), base.along(predictor, values))
            label = {"variable": predictor.name, "against": start, "at": base.describe()}
            for value, outcome in product(values, equation_labels(model)):
                labels.append(label | {"value": value, "outcome": outcome})
                shown.append((low <= value) & (value <= high))
    return effect_table("odds_ratio_curve", analysis, list(zip(labels, ratio_columns(analysis, measures))), shown)
