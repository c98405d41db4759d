"""The knots, cuts, means and scales that a formula took from its rows."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from logit_sql.design.bases import distinct_knots
from logit_sql.design.learned import Learned, transform_name
from logit_sql.expr.nodes import Array
from logit_sql.formula.terms import Variable
from logit_sql.model.model import Model
from logit_sql.model.schemas import result_frame
from logit_sql.postestimation.model_data import ModelData

_Constants = tuple[str, list[Array]]  # a kind, and each group's values


def scaling(learned: Learned, variable: Variable) -> tuple[Array, Array]:
    """(groups, 1): the mean and the standard deviation that scale() uses."""
    n, mean, spread = learned.constants[variable].T[:, :, None]
    return mean, spread * np.sqrt(n / np.maximum(n - 1, 1))


def _constants(model: Model, variable: Variable) -> Iterator[_Constants]:
    learned, name = model.spec.learned, transform_name(variable)
    if variable.transform and name == "cut":
        yield "cut", [np.array(variable.transform.points)] * len(model.groups)
    if learned is None:
        return
    if name == "qcut":
        yield "cut", learned.cuts(variable)
    elif name == "ns":
        knots = list(map(distinct_knots, learned.constants[variable]))
        yield from (("boundary", [own[[0, -1]] for own in knots]), ("knot", [own[1:-1] for own in knots]))
    elif name == "poly":
        steps = learned.constants[variable][:, 1:]
        yield from (("centre", list(steps[:, ::2])), ("scale", list(steps[:, 1::2])))
    elif name == "scale":
        yield from zip(("mean", "std_dev"), map(list, scaling(learned, variable)))
    if variable in learned.fillings:
        yield "fill", list(learned.fillings[variable].mean[:, None])


def learned(analysis: ModelData) -> pl.DataFrame:
    model = analysis.model
    found = [(v.label, *constants) for v in model.spec.formula.predictors for constants in _constants(model, v)]
    rows = [
        (group, label, kind, position, value)
        for group in np.flatnonzero(model.fitted).tolist()
        for label, kind, values in found
        for position, value in enumerate(values[group].tolist(), 1)
    ]
    columns = {name: [row[i] for row in rows] for i, name in enumerate(("variable", "kind", "position", "value"), 1)}
    return result_frame("learned", model.groups, np.array([row[0] for row in rows], int), columns)
