"""From a table to a fitted model."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

import numpy as np

from logit_sql import limits
from logit_sql.design.design import Design
from logit_sql.design.observations import Observations
from logit_sql.design.spec import NotNumeric, Spec
from logit_sql.design.table import Table
from logit_sql.engines.shrink import shrink
from logit_sql.errors import DatabaseError, LogitError
from logit_sql.expr.nodes import ONE, Array, Layout, Strand
from logit_sql.families import Family, Multinomial
from logit_sql.inference import accuracy, hints
from logit_sql.inference.covariance import working_root
from logit_sql.inference.tables import Evidence, coefficient_table, statistics_table
from logit_sql.inference.warnings import warning_table
from logit_sql.options import Options
from logit_sql.results.model import OK, SEPARATED, Model, family_of
from logit_sql.solve.basis import OutOfRange
from logit_sql.solve.firth import firth
from logit_sql.solve.likelihood import Estimate, maximum_likelihood
from logit_sql.solve.problem import Problem
from logit_sql.sums.rows import Rows, Steps, together


@dataclass(frozen=True)
class Fitted:
    """A model, with what later checks need in order to work on the same rows."""

    model: Model
    evidence: Evidence
    observations: Observations


def chosen_rows(table: Table, spec: Spec, may_count: bool = True) -> tuple[Table, bool, bool]:
    """The subset, made small where it can be; whether it is counted; and whether it seems complete."""
    if spec.options.subset is not None:
        table = table.subset(spec.options.subset)
    table, counted, complete = shrink(table, spec, may_count)
    return table.doubled(spec.side_column) if spec.options.trials else table, counted, complete


@contextmanager
def with_hints(table: Table) -> Iterator[None]:
    try:
        yield
    except NotNumeric as error:
        raise hints.with_odd_values(error, table) from None


def fit_table(table: Table, formula: str, options: Options) -> Fitted:
    with with_hints(table):
        spec = Spec.bind(formula, options, table.schema)
    table, counted, complete = chosen_rows(table, spec)
    if complete and spec.count(counted) * spec.sampling_weight == ONE and not options.cluster:
        # Most data has no gaps, and assuming so saves a scan. Whatever goes wrong is looked at again with care.
        try:
            return _fit(table, Observations.of(table, spec, counted, careful=False))
        except LogitError as error:
            if isinstance(error, DatabaseError):
                raise
    return _fit(table, Observations.of(table, spec, counted, careful=True))


def problem_of(design: Design, family: Family, fittable: Array) -> Problem:
    free = design.in_group[:, family.columns] & family.estimable() & fittable[:, None]
    return Problem(family, design.layout, design.slots, design.categorical, free, design.spec.offset)


def estimate(problem: Problem, rows: Rows, options: Options) -> Steps[Estimate]:
    return firth(problem, rows) if options.firth else maximum_likelihood(problem, rows)


def _group_status(observations: Observations, family: Family) -> Array:
    status = np.full(len(family.counts), OK, object)
    if observations.design.groups.keys:
        n = observations.class_counts.sum(axis=1)
        status[family.present.sum(axis=1) < 2] = "one_outcome"
        status[n <= observations.design.in_group.sum(axis=1)] = "too_few_rows"
    return status


def _null_log_likelihood(observations: Observations, full: Problem, rows: Rows) -> Steps[Array]:
    if not observations.design.spec.formula.offsets:
        return full.family.null_log_likelihood()
    family = family_of(observations.design, observations.outcome, full.family.counts, n_columns=1)
    free = family.estimable() & family.constants & full.free.any(axis=1)[:, None]
    null = Problem(family, Layout((Strand(ONE),)), np.zeros(1, int), np.ones(1, bool), free, full.offset)
    found = yield from maximum_likelihood(null, rows)
    return np.where(found.converged, found.log_likelihood, np.nan)


def _fit(table: Table, observations: Observations) -> Fitted:
    design, options = observations.design, observations.design.spec.options
    family = family_of(design, observations.outcome, observations.class_weights)
    design.refuse_too_large(family.n_classes - 1 if isinstance(family, Multinomial) else 1)
    status = _group_status(observations, family)
    problem = problem_of(design, family, status == OK)
    with closing(observations.used(table).rows(observations.coding())) as rows:
        watch = accuracy.watcher(family, rows)
        main = firth(problem, rows) if options.firth else maximum_likelihood(problem, rows, watch=watch)
        try:
            found, null = rows.run(together([main, _null_log_likelihood(observations, problem, rows)]))
        except OutOfRange as error:
            raise LogitError(
                f"The values of {design.columns[error.column].name!r} are beyond {limits.MAGNITUDE:g} or "
                f"within {1 / limits.MAGNITUDE:g} of zero, so their squares do not fit a double. Rescale the column."
            ) from None
        fitted = (status == OK) & found.converged
        status[(status == OK) & ~fitted] = "not_converged"
        status[fitted & found.separated.any(axis=1)] = SEPARATED
        n = observations.class_counts.sum(axis=1)
        root = working_root(found, rows, options, design.spec.sampling_weight, n)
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
        )
        evidence = Evidence(
            problem, found, root, null, status, observations.class_counts, observations.profile.dropped
        )
        model.tables["coefficients"] = coefficient_table(model, evidence, rows)
        model.tables["warnings"] = warning_table(model, evidence, observations.profile, rows)
        model.tables["statistics"] = statistics_table(model, evidence, rows)
    return Fitted(model, evidence, observations)
