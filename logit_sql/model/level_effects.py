"""The effect of each level of a factor, as a table that scoring in a database can join."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from logit_sql.design.design import term_label
from logit_sql.design.factors import Factor
from logit_sql.design.intercepts import LevelIntercepts
from logit_sql.expr.nodes import Array
from logit_sql.formula.terms import Term
from logit_sql.model.intervals import critical_values
from logit_sql.model.model import OK, Model
from logit_sql.model.schemas import grid_frame


class LevelEffects(NamedTuple):
    """Those of a term that has one factor, and so one coefficient for each level in each equation."""

    term: Term
    factor: Factor
    block: int | None  # its place in the layout, which absorbed and random levels are no part of
    present: Array  # (groups, levels)
    estimates: dict[str | None, Array]  # (groups, levels) for each equation's outcome; NaN where separated


def terms_by_level(model: Model) -> Iterator[LevelEffects]:
    design, family = model.design, model.family
    spread = model.spread(np.where(model.separated, np.nan, model.theta))
    if family.equation_per_class:
        outcomes = [model.outcome.names[k] for k in family.classes[:: family.n_columns]]
        equations: dict[str | None, Array] = dict(zip(outcomes, spread))
    else:
        equations = {None: family.predictor_sign * spread[0] + 0.0}
    for term in design.terms:
        variables = [variable for variable in term if variable in design.factors]
        if len(variables) == 1 and len(design.values(term)) == 1:
            factor, start = design.factors[variables[0]], design.starts[term]
            estimates = {outcome: own[:, start : start + len(factor.levels)] for outcome, own in equations.items()}
            present = design.present[variables[0]] & model.fitted[:, None]
            yield LevelEffects(term, factor, design.layout.starts.index(start), present, estimates)


def intercepts_by_level(model: Model) -> Iterator[LevelEffects]:
    """The levels that have a finite effect."""
    for own in model.spec.intercepts:
        yield LevelEffects((own.variable,), own.factor, None, np.isfinite(own.effects), {None: own.effects})


def _intercept_rows(model: Model, own: LevelIntercepts) -> pl.DataFrame:
    shown = (own.n > 0) & model.fitted[:, None]
    effects = np.where(np.isfinite(own.effects), own.effects, np.nan)
    places = np.select([np.isfinite(own.effects), own.effects > 0, own.effects < 0], [0, 1, 2], 3)
    columns = {"variable": term_label((own.variable,)), "level": own.factor.names, "estimate": effects, "n": own.n}
    columns["status"] = pl.Series([OK, "all_events", "no_events", "set_aside"]).gather(places[shown])
    if own.std_errors is not None:
        margin = critical_values(model)[:, None] * own.std_errors
        columns |= {"std_error": own.std_errors, "conf_low": effects - margin, "conf_high": effects + margin}
    return grid_frame("level_effects", model.groups, shown, columns)


def level_effects(model: Model) -> pl.DataFrame:
    parts = [
        grid_frame(
            "level_effects",
            model.groups,
            own.present,
            {"variable": term_label(own.term), "level": own.factor.names, "estimate": estimates, "outcome": outcome},
        )
        for own in terms_by_level(model)
        for outcome, estimates in own.estimates.items()
    ]
    parts += [_intercept_rows(model, own) for own in model.spec.intercepts]
    no_rows = np.zeros((len(model.groups), 0), bool)
    return pl.concat(parts) if parts else grid_frame("level_effects", model.groups, no_rows, {})
