"""The coefficient and statistics tables."""

from typing import Any

import numpy as np
import polars as pl

from logit_sql.aggregate.rows import Rows, Steps, together
from logit_sql.aggregate.stacked import StackedRows
from logit_sql.estimation.distributions import chi_square, exponentiated, ratio
from logit_sql.estimation.record import Estimation
from logit_sql.estimation.wald import wald, whole_model_wald
from logit_sql.expr.nodes import Array
from logit_sql.model.intervals import normal_critical_value
from logit_sql.model.model import ALIASED, OK, SEPARATED, Model
from logit_sql.model.schemas import grid_frame, group_frame, texts_at
from logit_sql.solve.lanes import stacked_for
from logit_sql.solve.linalg import any_of
from logit_sql.solve.profile import penalised_maxima_without, profile_limits
from logit_sql.solve.solution import Solution


def penalised_ratio(solution: Solution, parameters: Array, groups: Array) -> Steps[Array]:
    """The penalised likelihood-ratio statistic for holding some parameters at zero."""
    held = np.full(len(groups), np.nan)
    if len(at := np.flatnonzero(groups)):
        held[at], _ = yield from penalised_maxima_without(solution, np.tile(parameters, (len(at), 1)), at)
    return 2 * (solution.newton.value - held)


def _profiles(
    model: Model, solution: Solution, parameters: Array, groups: Array, values: Array, stacked: StackedRows | None
) -> Steps[tuple[dict[str, Array], Array]]:
    """For each pair of a parameter and a group, the profile interval and any penalised test; and if it met peaks."""
    drop = 0.5 * normal_critical_value(model.options.conf_level) ** 2
    searches = [profile_limits(solution, parameters, groups, drop, stacked)]
    if solution.penalty:
        searches.append(penalised_maxima_without(solution, parameters[:, None], groups, stacked))
    ((low, high), several_peaks), *held = yield from together(searches)
    columns = {"conf_low": low, "conf_high": high}
    if held:
        value, several_at_zero = held[0]
        several_peaks |= several_at_zero
        test = chi_square(2 * (solution.newton.value[groups] - value), np.ones(1))
        columns |= {"p_value": test["p_value"], "statistic": np.sign(values) * np.sqrt(test["statistic"])}
    return columns, several_peaks


def profiled(model: Model, solution: Solution, parameter: int, value: Array, groups: Array) -> Steps[dict[str, Array]]:
    """One parameter's profile interval and, under a penalty, its test."""
    names = ["conf_low", "conf_high", *(["p_value", "statistic"] if solution.penalty else [])]
    columns = {name: np.full(len(groups), np.nan) for name in names}
    if len(at := np.flatnonzero(groups)):
        found, _ = yield from _profiles(model, solution, np.full(len(at), parameter), at, value[at], None)
        for name, values in found.items():
            columns[name][at] = values
    return columns


def _profile_all(model: Model, estimation: Estimation, rows: Rows, columns: dict[str, Array]) -> None:
    solution = estimation.solution
    regular = model.family.binary and not solution.separating_directions and not model.spec.structure
    stacked = stacked_for(solution.problem, rows) if regular else None
    parameters, groups = np.nonzero(model.sound.T)
    at_once = len(parameters) if stacked else max(estimation.refits_at_once // 3, 1) * len(model.groups)
    for low in range(0, len(parameters), max(at_once, 1)):
        j, g = parameters[low : low + at_once], groups[low : low + at_once]
        found, estimation.several_peaks[g, j] = rows.run(_profiles(model, solution, j, g, model.theta[g, j], stacked))
        for name, values in found.items():
            columns[name][g, j] = values


def coefficient_table(model: Model, estimation: Estimation | None = None, rows: Rows | None = None) -> pl.DataFrame:
    family = model.family
    std_error = (
        np.zeros(model.theta.shape)
        if model.covariance_factor is None
        else np.sqrt((model.covariance_factor**2).sum(axis=1))
    )
    if estimation:
        std_error[estimation.no_std_error] = 0
    estimate = np.where(model.sound, model.theta, np.nan)
    columns = wald(model, estimate, np.where(model.sound & (std_error > 0), std_error, np.nan))
    if estimation and rows and model.options.profiled:
        _profile_all(model, estimation, rows, columns)
    if model.options.kind.odds_ratios:
        for ratio_column, column in (("", "estimate"), ("_low", "conf_low"), ("_high", "conf_high")):
            columns[f"odds_ratio{ratio_column}"] = np.where(family.thresholds, np.nan, exponentiated(columns[column]))
    status, troubles = np.where(model.separated, 2, model.aliased.astype(int)), np.zeros(0, object)
    if estimation and not model.fitted.all():
        troubles, numbers = np.unique(estimation.status[~model.fitted], return_inverse=True)
        status[~model.fitted] = 3 + numbers[:, None]
    labels: dict[str, object] = {
        **model.labels,
        "status": texts_at([OK, ALIASED, SEPARATED, *troubles], status[model.shown]),
    }
    if family.ordered and not family.present.all():  # a group's thresholds are named after the classes that it has
        labels["term"] = family.parameter_names(model.design.names, model.outcome.names)
    if estimation:
        columns |= {
            "n": estimation.class_counts.sum(axis=1, keepdims=True),
            "n_dropped": estimation.observations.census.dropped[:, None],
        }
    return grid_frame("coefficients", model.groups, model.shown, columns | labels)


def likelihood_ratio(model: Model, estimation: Estimation, rows: Rows) -> dict[str, Array]:
    """The test of the whole model against the null model."""
    solution, slopes = estimation.solution, ~model.family.constants
    levels = np.maximum(solution.n_absorbed - 1, 0)  # the null model keeps one constant
    df = np.where(model.fitted, (solution.problem.free & slopes).sum(axis=1) + levels, np.nan)
    if solution.penalty:
        groups = any_of(model.sound[:, slopes])
        return chi_square(rows.run(penalised_ratio(solution, np.flatnonzero(slopes), groups)), df)
    return chi_square(2 * (solution.log_likelihood - estimation.null_log_likelihood), df)


def fit_statistics(model: Model, estimation: Estimation, weight_predicted: Array, value: Array) -> dict[str, Any]:
    """The statistics that hold with or without a penalty. `value` is the log-likelihood."""
    options, if_fitted = model.options, np.where(model.fitted, 1.0, np.nan)
    n, weight = estimation.class_counts.sum(axis=1), model.class_weights.sum(axis=1)
    columns = {
        "model": options.model,
        "event": model.event,
        "n": n,
        "n_events": estimation.class_counts[:, 1] if options.kind.binary else None,
        "n_dropped": estimation.observations.census.dropped,
        "accuracy": ratio(weight_predicted, weight) * if_fitted,
        "baseline_accuracy": ratio(model.class_weights.max(axis=1), weight),
        "converged": model.fitted,
        "status": estimation.status,
        "n_clusters": model.n_clusters,
        "n_strata": len(model.spec.survey.n_units) if model.spec.survey else None,
        "design_df": model.design_df,
    }
    if options.sampling_weights:
        return columns
    value, null = value * if_fitted, estimation.null_log_likelihood * if_fitted
    cox_snell = 1 - exponentiated(ratio(2 * (null - value), n))
    return columns | {
        "log_likelihood": value,
        "null_log_likelihood": null,
        "r2_mcfadden": 1 - ratio(value, null),
        "r2_cox_snell": cox_snell,
        "r2_nagelkerke": ratio(cox_snell, -np.expm1(ratio(2 * null, n))),
    }


def statistics_table(model: Model, estimation: Estimation, rows: Rows, weight_predicted: Array) -> pl.DataFrame:
    return group_frame("statistics", model.groups, statistics_columns(model, estimation, rows, weight_predicted))


def statistics_columns(model: Model, estimation: Estimation, rows: Rows, weight_predicted: Array) -> dict[str, Any]:
    solution, options = estimation.solution, model.options
    if_fitted = np.where(model.fitted, 1.0, np.nan)
    size, value = solution.n_parameters * if_fitted, solution.log_likelihood * if_fitted
    columns = fit_statistics(model, estimation, weight_predicted, value)
    columns |= {"n_parameters": size, "iterations": solution.newton.iterations}
    if not options.sampling_weights:
        columns |= {f"lr_{name}": values for name, values in likelihood_ratio(model, estimation, rows).items()}
        columns |= {"aic": 2 * size - 2 * value, "bic": np.log(np.maximum(columns["n"], 1)) * size - 2 * value}
    if options.robust:  # the likelihood ratio is then no chi-square, so it has no p-value
        columns |= {f"wald_{name}": values * if_fitted for name, values in whole_model_wald(model).items()}
        columns["lr_p_value"] = None
    return columns | {"passes": rows.passes}
