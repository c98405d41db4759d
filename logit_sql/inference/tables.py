"""The coefficient and statistics tables."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from logit_sql.expr.nodes import Array
from logit_sql.families import Ordinal
from logit_sql.inference.distributions import chi_square, exponentiated, ratio
from logit_sql.inference.wald import wald, whole_model_wald
from logit_sql.results.intervals import normal_critical_value
from logit_sql.results.model import ALIASED, OK, SEPARATED, Model
from logit_sql.results.schemas import grid_frame, group_frame
from logit_sql.solve.likelihood import Estimate
from logit_sql.solve.linalg import any_of
from logit_sql.solve.problem import Problem
from logit_sql.solve.profile import penalised_maximum_without, profile_limit
from logit_sql.sums.rows import Rows, Steps, together


@dataclass(frozen=True)
class Evidence:
    """What the fit found beyond the model itself."""

    problem: Problem  # in the design's own columns
    estimate: Estimate
    null_log_likelihood: Array
    status: Array
    class_counts: Array
    dropped: Array
    n_units: Array | None  # the clusters or rows of counts that robust errors rest on

    @property
    def at_once(self) -> int:
        """How many refits can share a pass within the memory budget."""
        n_groups, size = self.problem.free.shape
        return int(np.clip(2e6 // (n_groups * max(size, self.problem.layout.width) ** 2), 1, 64))


def penalised_ratio(estimate: Estimate, parameters: Array, groups: Array) -> Steps[Array]:
    """The penalised likelihood-ratio statistic for holding some parameters at zero."""
    if not groups.any():
        return np.full(len(groups), np.nan)
    held = yield from penalised_maximum_without(estimate, parameters, groups)
    return np.where(groups, 2 * (estimate.summit.value - held), np.nan)


def profiled(model: Model, estimate: Estimate, parameter: int, value: Array, groups: Array) -> Steps[dict[str, Array]]:
    """One parameter's profile interval and, with Firth's penalty, its test."""
    firth, drop = model.options.firth, 0.5 * normal_critical_value(model.options.conf_level) ** 2
    searches = [profile_limit(estimate, firth, parameter, side, drop, groups) for side in (-1, 1)]
    searches += [penalised_ratio(estimate, np.array([parameter]), groups)] if firth else []
    low, high, *ratios = np.where(groups, (yield from together(searches)), np.nan)
    columns = {"conf_low": low, "conf_high": high}
    if firth:
        test = chi_square(ratios[0], np.ones(1))
        columns |= {"p_value": test["p_value"], "statistic": np.sign(value) * np.sqrt(test["statistic"])}
    return columns


def coefficient_grid(model: Model, name: str) -> Array:
    """A column of the coefficient table, as (groups, parameters)."""
    values = model.tables["coefficients"][name]
    grid = np.full(model.theta.shape, np.nan) if values.dtype.is_numeric() else np.full(model.theta.shape, None)
    grid[model.shown] = values.to_numpy()
    return grid


def coefficient_table(model: Model, evidence: Evidence | None = None, rows: Rows | None = None) -> pl.DataFrame:
    family, parameters = model.family, model.parameters
    std_error = np.zeros(model.theta.shape) if model.root is None else np.sqrt((model.root**2).sum(axis=1))
    estimate = np.where(model.sound, model.theta, np.nan)
    columns = wald(model, estimate, np.where(model.sound & (std_error > 0), std_error, np.nan))
    if evidence and rows and model.options.profiled:
        wanted = np.flatnonzero(model.sound.any(axis=0)).tolist()
        searches = [profiled(model, evidence.estimate, j, estimate[:, j], model.sound[:, j]) for j in wanted]
        for j, profile in zip(wanted, rows.run(together(searches, max(evidence.at_once // 3, 1)))):
            for name, values in profile.items():
                columns[name][:, j] = values
    if family.has_odds:
        thresholds = family.constants & isinstance(family, Ordinal)
        for ratio_column, column in (("", "estimate"), ("_low", "conf_low"), ("_high", "conf_high")):
            columns[f"odds_ratio{ratio_column}"] = np.where(thresholds, np.nan, exponentiated(columns[column]))
    status, troubles = np.where(model.separated, 2, model.aliased.astype(int)), np.zeros(0, object)
    if evidence and not model.fitted.all():
        troubles, numbers = np.unique(evidence.status[~model.fitted], return_inverse=True)
        status[~model.fitted] = 3 + numbers[:, None]
    names: list[str] | Array = [p.name for p in parameters]
    if isinstance(family, Ordinal) and not family.present.all():
        classes, names = (np.array(model.outcome.names, object), np.tile(np.array(names, object), (len(status), 1)))
        names[:, : family.n_cuts] = classes[:-1] + "|" + classes[family.next_class]
    labels = {
        "term": names,
        "variable": [p.variable for p in parameters],
        "level": [p.column.level for p in parameters],
        "outcome": [p.outcome for p in parameters],
        "status": pl.Series([OK, ALIASED, SEPARATED, *troubles]).gather(status[model.shown]),
    }
    if evidence:
        columns |= {"n": evidence.class_counts.sum(axis=1, keepdims=True), "n_dropped": evidence.dropped[:, None]}
    return grid_frame("coefficients", model.groups, model.shown, columns | labels)


def likelihood_ratio(model: Model, evidence: Evidence, rows: Rows) -> dict[str, Array]:
    """The test of the whole model against the null model."""
    estimate, slopes = evidence.estimate, ~model.family.constants
    df = np.where(model.fitted, (estimate.problem.free & slopes).sum(axis=1), np.nan)
    if model.options.firth:
        groups = any_of(model.sound[:, slopes])
        return chi_square(rows.run(penalised_ratio(estimate, np.flatnonzero(slopes), groups)), df)
    return chi_square(2 * (estimate.log_likelihood - evidence.null_log_likelihood), df)


def statistics_table(model: Model, evidence: Evidence, rows: Rows, weight_predicted: Array) -> pl.DataFrame:
    estimate, options = evidence.estimate, model.options
    n, weight = evidence.class_counts.sum(axis=1), model.class_weights.sum(axis=1)
    if_fitted = np.where(model.fitted, 1.0, np.nan)
    size = estimate.problem.free.sum(axis=1) * if_fitted
    columns = {
        "model": options.model,
        "event": model.event,
        "n": n,
        "n_events": evidence.class_counts[:, 1] if options.binary else None,
        "n_dropped": evidence.dropped,
        "n_parameters": size,
        "accuracy": ratio(weight_predicted, weight) * if_fitted,
        "baseline_accuracy": ratio(model.class_weights.max(axis=1), weight),
        "converged": model.fitted,
        "iterations": estimate.summit.iterations,
        "status": evidence.status,
        "n_clusters": model.n_clusters,
    }
    if not options.sampling_weights:
        value, null = estimate.log_likelihood * if_fitted, evidence.null_log_likelihood * if_fitted
        test = likelihood_ratio(model, evidence, rows)
        cox_snell = 1 - exponentiated(ratio(2 * (null - value), n))
        columns |= {f"lr_{name}": values for name, values in test.items()} | {
            "log_likelihood": value,
            "null_log_likelihood": null,
            "aic": 2 * size - 2 * value,
            "bic": np.log(np.maximum(n, 1)) * size - 2 * value,
            "r2_mcfadden": 1 - ratio(value, null),
            "r2_cox_snell": cox_snell,
            "r2_nagelkerke": ratio(cox_snell, -np.expm1(ratio(2 * null, n))),
        }
    if options.robust:  # the likelihood ratio is then no chi-square, so it has no p-value
        columns |= {f"wald_{name}": values * if_fitted for name, values in whole_model_wald(model).items()}
        columns["lr_p_value"] = None
    return group_frame("statistics", model.groups, columns | {"passes": rows.passes})
