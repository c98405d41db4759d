"""Which coefficients to show where there are too many to read. It works on arrays, since there may be a million."""

import numpy as np

from logit_sql.errors import plural
from logit_sql.expr.nodes import Array
from logit_sql.model.model import Model
from logit_sql.report import structure, wording
from logit_sql.report.units import reach
from logit_sql.report.wording import Row

MOST_ROWS, MOST_PENALISED_ROWS = 200, 40


def largest(model: Model, group: int, candidates: Array, most: int) -> Array:
    """The positions of at most so many of the candidates, in the model's order. Constants and faults come first."""
    if np.count_nonzero(candidates) <= most:
        return np.flatnonzero(candidates)
    sizes = np.abs(model.theta[group])
    for term, at in model.of_term.items():
        sizes[at] *= reach(model, group, term)
        # A factor with very many levels must not crowd out every other term.
        own = at[candidates[at]]
        if len(own) > most // 2 and len(model.of_term) > 1:
            sizes[own[np.argsort(-sizes[own], kind="stable")[most // 2 :]]] = 0
    sizes[model.family.constants | ~model.sound[group]] = np.inf
    return np.sort(np.argsort(-np.where(candidates, sizes, -1), kind="stable")[:most])


def non_zero(model: Model, group: int) -> Array:
    """The parameters, other than constants, that a penalty has left with a value."""
    return model.shown[group] & (model.theta[group] != 0) & ~model.family.constants


def listed(model: Model, group: int) -> Array:
    """The parameters that a table shows."""
    if not model.options.penalty:
        return largest(model, group, model.shown[group], MOST_ROWS)
    wanted = non_zero(model, group) | (model.shown[group] & model.family.constants)
    return largest(model, group, wanted, MOST_PENALISED_ROWS)


def rows_at(model: Model, group: int, positions: Array) -> list[Row]:
    """Some parameters' rows of the coefficient table."""
    numbers = np.count_nonzero(model.shown[:group]) + np.cumsum(model.shown[group]) - 1
    return model.tables["coefficients"][numbers[positions]].to_dicts()


def not_listed(model: Model, group: int, candidates: Array, n_listed: int) -> str:
    """A count of the candidates that are not shown."""
    n_zero = np.count_nonzero(candidates & (model.theta[group] == 0) & ~model.family.constants)
    n_zero *= bool(model.options.penalty)
    n_smaller = np.count_nonzero(candidates) - n_zero - n_listed
    parts = [plural(int(n_smaller), "smaller coefficient")] * bool(n_smaller)
    parts += [f"{plural(int(n_zero), 'coefficient')} at zero"] * bool(n_zero)
    return f"Not shown: {' and '.join(parts)}. The coefficients table holds them all." if parts else ""


def tables_of(model: Model, group: int) -> dict[str, list[Row]]:
    """One group's rows of each result table, with only the listed coefficients."""
    others = {name: table for name, table in model.tables.items() if name != "coefficients"}
    found = {name: wording.rows_of(model, table, group) for name, table in others.items()}
    found["warnings"] = structure.problems(model, group, found["warnings"])
    return found | {"coefficients": rows_at(model, group, listed(model, group))}
