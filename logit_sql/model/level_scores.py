"""What a row's absorbed levels, or the level of its random intercept, mean for its score."""

from collections.abc import Iterator

import numpy as np

from logit_sql.design.intercepts import LevelIntercepts, unlinked
from logit_sql.expr.nodes import (
    NULL,
    ZERO,
    Expr,
    coalesce,
    fold,
    indicator,
    integer,
    is_null,
    pick_by_group,
    where,
)
from logit_sql.expr.rewrite import substitute
from logit_sql.families.base import FAR
from logit_sql.model.model import Model

LEVEL_STATUS = "level_status"


def known_effect(own: LevelIntercepts) -> Expr:
    """Null for a level that has no finite effect."""
    return own.value.args[0] if own.variable.role == "random" else own.value


def level_status(model: Model) -> Expr:
    """Whether a row's score holds its level's random effect, or the zero of a new level. Null without a score."""
    (own,) = model.spec.intercepts
    return Expr("label", integer(model.guarded(indicator(is_null(known_effect(own))))), value=("known", "new"))


def _has(own: LevelIntercepts, levels: np.ndarray) -> Expr:
    return coalesce(pick_by_group(own.group, own.factor.code, levels), ZERO) > 0.5


def in_level_set_aside(model: Model, outcomes: tuple[float, ...] = (-np.inf, np.inf)) -> Expr | None:
    """None for a fit that set no level aside."""
    masks = [(own, np.isin(own.effects, outcomes)) for own in model.spec.intercepts]
    found = [_has(own, mask) for own, mask in masks if mask.any()]
    return fold("or", found) if found else None


def predictors_at_limit(model: Model) -> list[Expr]:
    """The guarded predictors, with the limit for a level set aside, unless another factor's has the other outcome."""
    sides = [(sign, in_level_set_aside(model, (sign * np.inf,))) for sign in (-1, 1)]
    pulls = [indicator(has) * sign for sign, has in sides if has is not None]
    if not pulls:
        return model.guarded_predictors
    (eta,), pull = model.guarded_predictors, fold("add", pulls)
    of_levels = [model.spec.link_guard, *(own.value for own in model.spec.intercepts)]
    lacks_input = is_null(substitute(eta, dict.fromkeys(of_levels, ZERO)))
    return [coalesce(eta, where(lacks_input | (abs(pull) < 0.5), NULL, pull * FAR))]


def level_causes(model: Model, limit: bool) -> Iterator[tuple[str, Expr]]:
    """Why an absorbed factor leaves a row without a score."""
    absorbed = [own for own in model.spec.intercepts if own.variable.role == "absorbed"]
    unscored = is_null((predictors_at_limit(model) if limit else model.guarded_predictors)[0])
    for own in absorbed:
        if (aside := np.isinf(own.effects)).any():
            yield f"{own.variable.label!r} has a level set aside for having one outcome", unscored & _has(own, aside)
    for own in absorbed:
        yield f"the absorbed {own.variable.label!r} is missing", unscored & own.factor.key.gap
        yield f"the absorbed {own.variable.label!r} has no effect for this level", unscored & is_null(own.value)
    if (apart := unlinked(absorbed)) is not None:
        yield "no chain of fitted rows links its absorbed levels", unscored & (coalesce(indicator(apart), ZERO) > 0.5)
