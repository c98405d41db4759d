"""From a table to a model with a ridge, lasso or elastic-net penalty, which has estimates and no inference."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import polars as pl

from logit_sql.aggregate.aggregates import Total
from logit_sql.aggregate.rows import Rows, Steps, ask, together
from logit_sql.design.observations import Observations
from logit_sql.design.table import Table
from logit_sql.errors import LogitError
from logit_sql.estimation.assembly import group_status
from logit_sql.estimation.closing import closing_pass
from logit_sql.estimation.null_model import null_log_likelihood
from logit_sql.estimation.record import Estimation, Penalised
from logit_sql.estimation.tables import coefficient_table, fit_statistics
from logit_sql.estimation.warnings import warning_table
from logit_sql.model.model import OK, Model, family_of, problem_of
from logit_sql.model.schemas import grid_frame, group_frame
from logit_sql.options import Options
from logit_sql.solve.newton import Stopping
from logit_sql.solve.problem import Problem
from logit_sql.solve.shrinkage.fit import Shrunken, shrunken


def penalised_estimate(problem: Problem, rows: Rows, options: Options) -> Steps[Shrunken]:
    if options.strength is None:
        raise LogitError("Give the penalty a strength.")
    return shrunken(problem, rows, options.lasso_share, options.strength, Stopping(options.tol, options.max_iter))


def _path_table(model: Model, found: Shrunken) -> pl.DataFrame:
    columns = {"strength": found.strength[:, None], "chosen": True}
    return grid_frame("penalty_path", model.groups, model.fitted[:, None], columns)


def penalised_fit(table: Table, observations: Observations) -> tuple[Model, Estimation]:
    design, options = observations.design, observations.design.spec.options
    family = family_of(design, observations.outcome, observations.class_weights)
    status = group_status(observations, family)
    problem = problem_of(design, family, status == OK)
    with closing(observations.used(table).rows(observations.coding())) as rows:
        main = penalised_estimate(problem, rows, options)
        found, null = rows.run(together([main, null_log_likelihood(observations, problem, rows)]))
        status[(status == OK) & ~found.converged] = "not_converged"
        none = np.zeros(problem.free.shape, bool)
        model = Model(design, observations.outcome, family.counts, found.theta, None, [], status == OK, none, none)
        last = [closing_pass(model, found.logits, found.ranges, rows), ask([Total(family.row(found.logits)[0])])]
        sums, (value,) = rows.run(together(last))
        model = replace(model, signature=sums.signature, summary=sums.summary, penalty_path=_path_table(model, found))
        estimation = Estimation(observations, problem, Penalised((found.logits, value)), null, status, None, none)
        model.tables["coefficients"] = coefficient_table(model, estimation)
        model.tables["warnings"] = warning_table(model, estimation, rows)
        statistics = fit_statistics(model, estimation, sums.weight_predicted, value) | {
            "n_parameters": np.where(model.fitted, np.count_nonzero(found.theta, axis=1), np.nan),
            "iterations": found.iterations,
            "passes": rows.passes,
            "penalty": options.penalty,
            "strength": np.where(model.fitted, found.strength, np.nan),
        }
        model.tables["statistics"] = group_frame("statistics", model.groups, statistics)
    return model, estimation
