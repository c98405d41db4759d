"""The coefficient and statistics tables."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from logit_sql.expr.nodes import Array
from logit_sql.families import Ordinal
from logit_sql.inference.distributions import chi_square, exponentiated, ratio, wald
from logit_sql.results.model import ALIASED, OK, SEPARATED, Model
from logit_sql.results.schemas import grid_frame, group_frame
from logit_sql.results.scoring import critical_value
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

    @property
    def at_once(self) -> int:
        """How many refits can share a pass within the memory budget."""
        n_groups, size = self.problem.free.shape
        return int(np.clip(2e6 // (n_groups * max(size, self.problem.layout.width) ** 2), 1, 64))


def penalised_ratio(model: Model, estimate: Estimate, parameters: Array) -> Steps[Array]:
    """The penalised likelihood-ratio statistic for holding some parameters at zero."""
    groups = any_of(model.sound[:, parameters])
    if not groups.any():
        return np.full(len(groups), np.nan)
    held = yield from penalised_maximum_without(estimate, parameters, groups)
    return 2 * (estimate.summit.value - held)


def _profiled(model: Model, evidence: Evidence, rows: Rows) -> dict[str, Array]:
    options, estimate = model.options, evidence.estimate
    wanted = np.flatnonzero(model.sound.any(axis=0)).tolist()
    drop = 0.5 * critical_value(options.conf_level) ** 2
    searches = {
        column: [profile_limit(estimate, options.firth, j, side, drop, model.sound[:, j]) for j in wanted]
        for column, side in (("conf_low", -1), ("conf_high", 1))
    }
    if options.firth:
        searches["p_value"] = [penalised_ratio(model, estimate, np.array([j])) for j in wanted]
    found = iter(rows.run(together([s for column in searches.values() for s in column], evidence.at_once)))
    columns = {column: np.full(model.theta.shape, np.nan) for column in searches}
    for values in columns.values():
        for j in wanted:
            values[:, j] = np.where(model.sound[:, j], next(found), np.nan)
    if options.firth:
        test = chi_square(columns["p_value"], np.ones(1))
        columns |= {"p_value": test["p_value"], "statistic": np.sign(model.theta) * np.sqrt(test["statistic"])}
    return columns


def coefficient_table(model: Model, evidence: Evidence | None = None, rows: Rows | None = None) -> pl.DataFrame:
    family, parameters = model.family, model.parameters
    std_error = np.zeros(model.theta.shape) if model.root is None else np.sqrt((model.root**2).sum(axis=1))
    estimate = np.where(model.sound, model.theta, np.nan)
    columns = wald(estimate, np.where(model.sound & (std_error > 0), std_error, np.nan), model.options.conf_level)
    if evidence and rows and model.options.profiled:
        columns |= _profiled(model, evidence, rows)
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
        return chi_square(rows.run(penalised_ratio(model, estimate, np.flatnonzero(slopes))), df)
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
    return group_frame("statistics", model.groups, columns | {"passes": rows.passes})
