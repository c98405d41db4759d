"""From a table to a fitted model."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace

import numpy as np

from logit_sql import limits
from logit_sql.design.observations import Observations
from logit_sql.design.spec import NotNumeric, Spec
from logit_sql.design.table import Table
from logit_sql.engines.shrink import shrink
from logit_sql.errors import DatabaseError, LogitError
from logit_sql.expr.nodes import ONE, Array, Layout, Strand
from logit_sql.families import Multinomial
from logit_sql.inference import hints
from logit_sql.inference.assembly import assembled, group_status
from logit_sql.inference.closing import closing_sums, column_summary, watcher
from logit_sql.inference.tables import Evidence, statistics_table
from logit_sql.inference.warnings import warning_table
from logit_sql.options import Options
from logit_sql.results.model import OK, Model, family_of, problem_of
from logit_sql.solve.basis import OutOfRange
from logit_sql.solve.firth import firth
from logit_sql.solve.likelihood import Estimate, Watcher, maximum_likelihood
from logit_sql.solve.linalg import any_of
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
    only_terms = spec.count(counted) * spec.sampling_weight == ONE and not (options.cluster or spec.formula.offsets)
    if complete and only_terms:
        # Most data has no gaps, and assuming so saves a scan. Whatever goes wrong is looked at again with care.
        try:
            return _fit(table, Observations.of(table, spec, counted, careful=False))
        except LogitError as error:
            if isinstance(error, DatabaseError):
                raise
    return _fit(table, Observations.of(table, spec, counted, careful=True))


def estimate(problem: Problem, rows: Rows, options: Options, watch: Watcher | None = None) -> Steps[Estimate]:
    return firth(problem, rows) if options.firth else maximum_likelihood(problem, rows, watch=watch)


def _null_log_likelihood(observations: Observations, full: Problem, rows: Rows) -> Steps[Array]:
    if not observations.design.spec.formula.offsets:
        return full.family.null_log_likelihood()
    family = family_of(observations.design, observations.outcome, full.family.counts, n_columns=1)
    free = family.estimable() & family.constants & any_of(full.free)[:, None]
    null = Problem(family, Layout((Strand(ONE),)), np.zeros(1, int), np.ones(1, bool), free, full.offset)
    found = yield from maximum_likelihood(null, rows)
    return np.where(found.converged, found.log_likelihood, np.nan)


def _fit(table: Table, observations: Observations) -> Fitted:
    design, options = observations.design, observations.design.spec.options
    family = family_of(design, observations.outcome, observations.class_weights)
    design.refuse_too_large(family.n_classes - 1 if isinstance(family, Multinomial) else 1)
    problem = problem_of(design, family, group_status(observations, family) == OK)
    with closing(observations.used(table).rows(observations.coding())) as rows:
        main = estimate(problem, rows, options, watcher(design, family, rows))
        try:
            found, null = rows.run(together([main, _null_log_likelihood(observations, problem, rows)]))
        except OutOfRange as error:
            raise LogitError(
                f"The values of {design.columns[error.column].name!r} are beyond {limits.MAGNITUDE:g} or "
                f"within {1 / limits.MAGNITUDE:g} of zero, so their squares do not fit a double. Rescale the column."
            ) from None
        model, evidence = assembled(design, observations, problem, found, null, rows)
        weight_predicted, signature = closing_sums(model, found, rows)
        model = replace(model, signature=signature, summary=column_summary(design, rows))
        model.tables["warnings"] = warning_table(model, evidence, observations.profile, rows)
        model.tables["statistics"] = statistics_table(model, evidence, rows, weight_predicted)
    return Fitted(model, evidence, observations)
