"""The test that a spline or polynomial is no more than a straight line."""

from dataclasses import replace

import numpy as np
import polars as pl

from logit_sql.aggregate.rows import Steps, together
from logit_sql.errors import LogitError
from logit_sql.estimation.distributions import chi_square, stacked
from logit_sql.estimation.wald import joint_test, without_std_error
from logit_sql.expr.nodes import Array, pick
from logit_sql.formula.terms import Variable
from logit_sql.model.model import Model
from logit_sql.model.schemas import grid_frame
from logit_sql.model.scope import NAMES
from logit_sql.postestimation.model_data import ModelData, refuse_penalty, robust_option
from logit_sql.solve.maximum_likelihood import maximum_likelihood


def _parameters(model: Model, variable: Variable) -> Array:
    """(curves, basis functions): a curve for each equation, and each cell of each term that holds the variable."""
    design, size = model.design, len(model.spec.bases[variable])
    function = np.concatenate([own.indices.get(variable, np.full(len(own.slots), -1)) for own in design.by_term])
    return np.column_stack([np.flatnonzero(function[model.family.columns] == k) for k in range(size)])


def _straight_line(model: Model, variable: Variable) -> tuple[Array, Array]:
    """For each group: where the basis is zero, and the coefficients that make it rise one for one from there."""
    learned, size = model.spec.learned, len(model.spec.bases[variable])
    assert learned
    if variable not in learned.splines:
        return learned.constants[variable][:, 1], np.tile(np.eye(size)[0], (len(model.groups), 1))
    spline = learned.splines[variable]
    at_knots = spline.pieces[:, :, 1:, 0].swapaxes(1, 2)  # a natural spline is settled by its values there
    rise = np.where(np.isfinite(spline.knots), spline.knots - spline.anchors[:, :1], 0)
    return spline.anchors[:, 0], (np.linalg.pinv(at_knots) @ rise[..., None])[..., 0]


def _wald(model: Model, variable: Variable) -> dict[str, Array]:
    """That each curve's coefficients are a multiple of the straight line's."""
    assert model.covariance_factor is not None
    at, (_, line) = _parameters(model, variable), _straight_line(model, variable)
    every, pivot = np.arange(len(line)), np.abs(line).argmax(axis=1)
    is_pivot = np.eye(line.shape[1])[pivot]
    shares = line / np.where(line.any(axis=1), line[every, pivot], 1)[:, None]
    departures = np.eye(line.shape[1]) - is_pivot[:, :, None] * shares[:, None]
    values = (model.theta[:, at] @ departures).reshape(len(line), -1)
    factor = (model.covariance_factor[:, :, at] @ departures[:, None]).reshape(len(line), -1, at.size)
    sound = model.sound[:, at]
    # Where only part of a curve is aliased, its coefficients no longer say what a straight line would be.
    partial = sound.any(axis=2, keepdims=True) & model.aliased[:, at] & model.shown[:, at]
    doubtful = (partial | (model.separated | without_std_error(model))[:, at]).any(axis=(1, 2))
    used = sound & (is_pivot == 0)[:, None] & ~doubtful[:, None, None]
    return joint_test(model, values, factor, used.reshape(len(line), -1))


def _likelihood_ratio(analysis: ModelData, variable: Variable) -> Steps[dict[str, Array]]:
    model, problem, full = analysis.model, analysis.estimation.problem, analysis.estimation.solution
    line = model.spec.numeric[variable] - pick(model.groups.code, _straight_line(model, variable)[0])
    free = problem.free & full.converged[:, None]
    free[:, _parameters(model, variable)[:, 1:]] = False
    layout = model.design.layout_with({model.spec.bases[variable][0]: line})
    found = yield from maximum_likelihood(replace(problem, design_layout=layout, free=free), analysis.rows)
    gain = np.where(found.converged, full.log_likelihood - found.log_likelihood, np.nan)
    return chi_square(2 * gain, (full.problem.free.sum(axis=1) - found.problem.free.sum(axis=1)) * model.fitted)


def nonlinearity(analysis: ModelData, test: str | None = None) -> pl.DataFrame:
    model, variables = analysis.model, list(analysis.model.spec.bases)
    refuse_penalty(model, "nonlinearity")
    option = robust_option(model.options) or ("firth" if model.options.firth else NAMES.get(model.spec.structure or ""))
    test = test or ("likelihood_ratio" if analysis.has_own_rows and not option else "wald")
    if test == "wald":
        results = [_wald(model, variable) for variable in variables]
    elif option:
        raise LogitError(f"A likelihood-ratio test of a curve does not apply with {option}. Use test='wald'.")
    else:
        refits = [_likelihood_ratio(analysis, variable) for variable in variables]
        results = analysis.run(together(refits, analysis.estimation.refits_at_once))
    columns = stacked(results) | {"variable": [variable.label for variable in variables], "test": test}
    return grid_frame("nonlinearity", model.groups, np.ones((len(model.groups), len(variables)), bool), columns)
