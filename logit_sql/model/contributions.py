"""Each variable's share of a row's linear predictor, and the names of the largest."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from logit_sql.design.design import term_label
from logit_sql.design.intercepts import LevelIntercepts
from logit_sql.errors import LogitError, listing
from logit_sql.expr.nodes import (
    NULL,
    ZERO,
    Array,
    Expr,
    clipped,
    floor,
    highest,
    integer,
    is_finite,
    pick,
    total,
    where,
)
from logit_sql.formula.terms import Term
from logit_sql.model.model import Model

N_REASONS = 3
_RESOLUTION = 2.0**-24  # contributions are ranked in these steps, so that an engine's last bits do not order them
_MOST_RANKED = 2.0**14  # with larger ones, a rank would not be a whole double


class _Parts(NamedTuple):
    shares: dict[str, Expr]  # of each variable, less its mean
    baseline: Expr
    scored: Expr  # whether the row has a linear predictor


def _variables(model: Model) -> dict[str, list[Term]]:
    """Terms that are made of the same columns go together, and a gap's marker goes with its number."""
    spec = model.spec
    gap_terms = spec.learned.gap_terms if spec.learned else {}
    marked = {own.variable: variable for variable, own in reversed(gap_terms.items())}
    found: dict[frozenset[str], list[Term]] = {}
    for term in spec.terms:
        columns = frozenset(spec.schema.resolve(name) for v in term for name in marked.get(v, v).columns)
        found.setdefault(columns, []).append(term)

    def name(columns: frozenset[str], first: Term) -> str:
        return min(columns) if len(columns) == 1 else term_label(tuple(marked.get(v, v) for v in first))

    return {name(columns, terms[0]): terms for columns, terms in found.items()}


def variable_names(model: Model) -> list[str]:
    """What each contribution is of, in the order of their columns."""
    shares = dict.fromkeys([*_variables(model), *(own.variable.label for own in model.spec.intercepts)])
    return [*shares, *["offset"] * bool(model.spec.formula.offsets), "baseline"]


def _equation(model: Model, arguments: Mapping[str, Any]) -> tuple[int, int, Array]:
    """Which of the family's predictors is explained, its sign, and the groups that have it."""
    family, outcome = model.family, model.outcome
    if family.binary:
        return 0, 1, model.fitted
    chosen, lowest = outcome.position(arguments["outcome"], "outcome"), 0 if family.ordered else outcome.reference
    others = [k for k in range(family.n_classes) if k != lowest]
    if chosen == lowest:
        raise LogitError(
            f"{outcome.names[chosen]!r} is the class that the others are compared with, so it has no log-odds. "
            f"Give outcome one of {listing(outcome.names[k] for k in others)}."
        )
    compared = family.present[:, :chosen].any(axis=1) if family.ordered else family.present[:, lowest]
    return others.index(chosen), -1 if family.ordered else 1, model.fitted & family.present[:, chosen] & compared


def _mean_effect(own: LevelIntercepts) -> Array:
    n = own.n * np.isfinite(own.effects)
    return (np.where(n > 0, own.effects, 0) * n).sum(axis=1) / np.maximum(n.sum(axis=1), 1e-300)


def _parts(model: Model, arguments: Mapping[str, Any]) -> _Parts:
    design, group = model.design, model.groups.code
    k, sign, has = _equation(model, arguments)
    means = sign * model.described(f"kind={arguments['kind']!r}").term_means[:, k]
    coefficients = np.where(design.unseen | ~has[:, None], np.nan, sign * model.spread(model.theta)[k])
    position, shares = {term: i for i, term in enumerate(design.terms)}, {}
    for name, terms in _variables(model).items():
        own = np.hstack([coefficients[:, design.starts[term] :][:, : design.widths[term]] for term in terms])
        mean = means[:, [position[term] for term in terms]].sum(axis=1)
        shares[name] = model.linear(design.layout_of(terms), own) - pick(group, mean)
    overall = means.sum(axis=1)
    for levels in model.spec.intercepts:
        name, mean = levels.variable.label, _mean_effect(levels)
        shares[name] = shares.get(name, ZERO) + levels.value - pick(group, mean)
        overall = overall + mean
    baseline = pick(group, np.where(has, overall, np.nan))
    return _Parts(shares, baseline, is_finite(total([*shares.values(), model.spec.offset, baseline])))


def contributions(model: Model, arguments: Mapping[str, Any]) -> list[Expr]:
    """In the order of `variable_names`. They add up to the linear predictor, and are null where it is."""
    shares, baseline, scored = _parts(model, arguments)
    offset = [total(own.expr for own in model.spec.formula.offsets)] if model.spec.formula.offsets else []
    return [where(scored, part, NULL) for part in (*shares.values(), *offset, baseline)]


def reasons(model: Model, arguments: Mapping[str, Any]) -> list[Expr]:
    """The variables with the highest contributions. Of equal ones, the first in the formula comes first.

    A rank is a whole number with the contribution in its high bits and the variable in its low ones, so one sort of
    plain numbers orders the names.
    """
    shares, _, scored = _parts(model, arguments)
    names, room = tuple(reversed(shares)), 2 ** len(shares).bit_length()
    steps = [floor(clipped(shares[name], _MOST_RANKED) * (1 / _RESOLUTION) + 0.5) for name in names]
    tops = highest([own * room + i for i, own in enumerate(steps)], N_REASONS)
    positions = [top - floor(top * (1 / room)) * room for top in tops] + [NULL] * (N_REASONS - len(tops))
    return [Expr("label", integer(where(scored, position, NULL)), value=names or ("",)) for position in positions]
