"""From a solved problem to a model with its covariance and coefficient table."""

import numpy as np

from logit_sql.design.design import Design
from logit_sql.design.observations import Observations
from logit_sql.expr.nodes import Array
from logit_sql.families import Family
from logit_sql.inference.covariance import working_root
from logit_sql.inference.tables import Evidence, coefficient_table
from logit_sql.results.model import OK, SEPARATED, Model
from logit_sql.solve.likelihood import Estimate
from logit_sql.solve.problem import Problem
from logit_sql.sums.rows import Rows


def group_status(observations: Observations, family: Family) -> Array:
    status = np.full(len(family.counts), OK, object)
    if observations.design.groups.keys:
        n = observations.class_counts.sum(axis=1)
        status[family.present.sum(axis=1) < 2] = "one_outcome"
        status[n <= observations.design.in_group.sum(axis=1)] = "too_few_rows"
    return status


def assembled(
    design: Design, observations: Observations, problem: Problem, found: Estimate, null: Array, rows: Rows
) -> tuple[Model, Evidence]:
    """The model and its coefficient table. `design` is that of the observations, or a part of it."""
    options, status = design.spec.options, group_status(observations, problem.family)
    fitted = (status == OK) & found.converged
    status[(status == OK) & ~fitted] = "not_converged"
    status[fitted & found.separated.any(axis=1)] = SEPARATED
    root = working_root(found, rows, options, design.spec.sampling_weight, observations.class_counts.sum(axis=1))
    model = Model(
        design,
        observations.outcome,
        observations.class_weights,
        found.basis.to_model(found.theta) * fitted[:, None],
        found.basis.root_to_model(root),
        [found.basis.to_model(drift) for drift in found.drifts],
        fitted,
        problem.free & ~found.problem.free,
        found.separated & fitted[:, None],
        found.basis.root_to_model(found.factored.root()) if options.robust else None,
    )
    evidence = Evidence(problem, found, null, status, observations.class_counts, observations.profile.dropped)
    model.tables["coefficients"] = coefficient_table(model, evidence, rows)
    return model, evidence
