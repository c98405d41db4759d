"""Generalised variance inflation factors, from the coefficients' covariance."""

import numpy as np
import polars as pl

from logit_sql.design.design import term_label
from logit_sql.errors import LogitError
from logit_sql.estimation.wald import NO_COVARIANCE
from logit_sql.expr.nodes import Array
from logit_sql.model.model import Model
from logit_sql.model.schemas import grid_frame
from logit_sql.solve.linalg import Cholesky, diagonal
from logit_sql.solve.solution import Solution

HIGH_VIF = 10
_NEARLY_ALIASED = 1e9  # a column's inflation beyond which its term's may count as infinite


def _plain_factor(model: Model) -> Array:
    """Collinearity is a matter of the predictors, so robust errors play no part."""
    factor = model.covariance_factor if model.plain_covariance_factor is None else model.plain_covariance_factor
    if factor is None:
        raise LogitError(NO_COVARIANCE)
    return factor


def may_be_high(model: Model, solution: Solution) -> Array:
    """The numbers of the groups in which a term may be inflated, from diagonals alone.

    A column's inflation is at most its variance times its centred information. A term's is at most the product of its
    columns', and also of the other columns'.
    """
    if model.spec.structure or solution.basis.change is not None:  # the information is then of other parameters
        return np.flatnonzero(model.fitted)
    information, factor = solution.information, _plain_factor(model)
    with np.errstate(all="ignore"):
        centred = diagonal(information) - information[:, 0] ** 2 / information[:, :1, 0]
        bound = np.einsum("gij,gij->gj", factor, factor) * (centred + 1e-12 * diagonal(information))
    slopes = model.sound & ~model.family.constants
    groups = np.flatnonzero((slopes & ~(bound < 0.99 * HIGH_VIF)).any(axis=1))
    if not len(groups):
        return groups
    slopes = slopes[groups]
    bound = np.fmin(np.where(slopes, np.maximum(bound[groups], 1), 1), _NEARLY_ALIASED)
    logs, suspect = np.log(bound), (bound == _NEARLY_ALIASED).any(axis=1)
    whole = logs.sum(axis=1)
    for at in model.of_term.values():
        own, df = logs[:, at].sum(axis=1), slopes[:, at].sum(axis=1)
        suspect |= np.minimum(own, whole - own) > df * np.log(0.99 * HIGH_VIF)
    return groups[suspect]


def inflation(model: Model, groups: Array | slice = slice(None)) -> tuple[Array, Array]:
    """(groups, terms): each term's GVIF, and its degrees of freedom."""
    slopes, factor = model.sound[groups] & ~model.family.constants, _plain_factor(model)[groups]
    cholesky = Cholesky(factor.swapaxes(1, 2) @ factor, slopes)
    factor = cholesky.inverse_factor() / np.where(cholesky.kept, cholesky.scale, 1)[:, None]
    correlation, inverse = cholesky.unit, factor.swapaxes(1, 2) @ factor
    diagonal(inverse)[~cholesky.kept] = 1
    vif, df = np.empty((2, len(slopes), len(model.of_term)))
    singles = [t for t, at in enumerate(model.of_term.values()) if len(at) == 1]
    alone = [at[0] for at in model.of_term.values() if len(at) == 1]
    lost = slopes & ~cholesky.kept
    vif[:, singles], df[:, singles] = np.where(lost, np.inf, diagonal(inverse))[:, alone], slopes[:, alone]
    for t, at in enumerate(model.of_term.values()):
        if len(at) != 1:
            # A set of columns and the rest have the same GVIF, so the smaller serves.
            part = at if 2 * len(at) <= slopes.shape[1] else np.delete(np.arange(slopes.shape[1]), at)
            logs = sum(np.linalg.slogdet(matrix[:, part[:, None], part])[1] for matrix in (correlation, inverse))
            vif[:, t] = np.where(lost[:, at].any(axis=1), np.inf, np.exp(np.minimum(logs, 700)))
            df[:, t] = slopes[:, at].sum(axis=1)
    return np.where(df > 0, vif, np.nan), df


def is_high(vif: Array, df: Array) -> Array:
    """A term with several columns is judged by its inflation per column."""
    return vif ** (1 / np.maximum(df, 1)) > HIGH_VIF


def collinearity(model: Model) -> pl.DataFrame:
    vif, df = inflation(model)
    columns = {"variable": list(map(term_label, model.of_term)), "vif": vif, "df": df, "flagged": is_high(vif, df)}
    return grid_frame("collinearity", model.groups, np.ones(vif.shape, bool), columns)
