"""From a table to a fitted model."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pkgutil import resolve_name

import polars as pl

from logit_sql import execution, limits
from logit_sql.aggregate.passes import one_blas_thread
from logit_sql.aggregate.rows import Rows, Steps, together
from logit_sql.design.merged_keys import refuse_merged_keys
from logit_sql.design.observations import Observations
from logit_sql.design.spec import NotNumeric, Spec
from logit_sql.design.survey import surveyed
from logit_sql.design.table import Grouping, Table
from logit_sql.engines.shrink import shrink
from logit_sql.errors import DatabaseError, LogitError, UnexpectedMissing
from logit_sql.estimation import hints, uncounted
from logit_sql.estimation.assembly import assembled, posed
from logit_sql.estimation.closing import closing_sums, watcher
from logit_sql.estimation.describing import Describer
from logit_sql.estimation.null_model import null_log_likelihood
from logit_sql.estimation.record import Estimation
from logit_sql.estimation.references import with_sound_references
from logit_sql.estimation.tables import statistics_columns
from logit_sql.estimation.totals import total_rows
from logit_sql.estimation.warnings import findings_table, warning_table
from logit_sql.expr.nodes import ONE, Array
from logit_sql.model.model import Model
from logit_sql.model.schemas import group_frame
from logit_sql.options import Options
from logit_sql.solve.basis import OutOfRange
from logit_sql.solve.likelihood_solver import Watcher
from logit_sql.solve.maximum_likelihood import maximum_likelihood
from logit_sql.solve.newton import Stopping
from logit_sql.solve.penalised_likelihood import penalised_likelihood
from logit_sql.solve.penalties import Firth
from logit_sql.solve.problem import Problem
from logit_sql.solve.solution import Solution

_WORTH_THREADS = 1_000  # parameters, from which BLAS gains by them
# By name, so that a plain fit need not import their solvers.
_OTHER_FITS = {
    "matched": "logit_sql.estimation.matched:matched_fit",
    "absorbed": "logit_sql.estimation.absorbed:absorbed_fit",
    "random": "logit_sql.estimation.random_intercept:random_fit",
    "penalised": "logit_sql.estimation.penalised:penalised_fit",
}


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


def fit_table(table: Table, formula: str, options: Options) -> tuple[Model, Estimation]:
    with with_hints(table):
        spec = Spec.bind(formula, options, table.schema)
    if spec.structure and table.remote:
        what = {"matched": "matched", "absorbed": "absorb", "random": "A random intercept"}[spec.structure]
        raise LogitError(
            f"{what} is not computed inside PostgreSQL, ClickHouse or Spark. On the first two, pass pushdown=False to "
            "stream the rows. Or write them to Parquet, or open them in DuckDB. All may be larger than memory."
        )
    refuse_merged_keys(table, spec)
    spec = surveyed(table, spec)
    chosen, counted, complete = chosen_rows(table, spec)
    model, estimation = _fit_chosen(chosen, spec, counted, complete)
    if totals := total_rows(table, chosen, estimation.observations):
        model.tables["warnings"] = pl.concat([findings_table(model, totals), model.tables["warnings"]])
    return model, estimation


def _fit_chosen(table: Table, spec: Spec, counted: bool, complete: bool) -> tuple[Model, Estimation]:
    options = spec.options
    unchecked = options.cluster or options.strata or options.matched or spec.formula.offsets
    only_terms = spec.count(counted) * spec.sampling_weight == ONE and not unchecked
    if complete and only_terms and (observations := _assumed_complete(table, spec, counted)):
        # Most data has no gaps, and assuming so saves a scan. The first pass over the rows finds any.
        with suppress(UnexpectedMissing):
            return _fit(table, observations)
    observations = Observations.of(table, spec, counted, careful=True)
    try:
        return _fit(table, observations)
    except UnexpectedMissing:
        _refuse_overflow(observations.used(table), spec)
        raise


def _assumed_complete(table: Table, spec: Spec, counted: bool) -> Observations | None:
    """None if the levels are refused, since the rows at fault may be incomplete ones that the fit leaves out."""
    if observations := uncounted.from_sample(table, spec):
        return observations
    try:
        return Observations.of(table, spec, counted, careful=False)
    except DatabaseError:
        raise
    except LogitError:
        return None


def _out_of_range(name: str) -> LogitError:
    return LogitError(
        f"The values of {name!r} are beyond {limits.MAGNITUDE:g} or within {1 / limits.MAGNITUDE:g} of zero, so their "
        "squares do not fit a double. Rescale the column, or leave out any value that stands for a missing one."
    )


def _refuse_overflow(table: Table, spec: Spec) -> None:
    """Finite values can add up to infinity, which a pass cannot tell from an infinite value."""
    if spec.numbers:
        (largest,) = table.aggregate([Grouping([], [("min", -abs(value)) for value in spec.numbers.values()])])
        for name, value in zip(spec.numbers, largest.fill_null(0).row(0)):
            if -value > limits.MAGNITUDE:
                raise _out_of_range(name) from None


def estimate(problem: Problem, rows: Rows, options: Options, watch: Watcher | None = None) -> Steps[Solution]:
    """Solve a problem as the options ask."""
    stopping = Stopping(options.tol, options.max_iter)
    if options.firth:
        return penalised_likelihood(problem, rows, Firth, stopping)
    return maximum_likelihood(problem, rows, stopping, watch=watch)


def _solved(observations: Observations, rows: Rows) -> tuple[Observations, Problem, Solution, Array]:
    """The observations with exact counts, the problem, its solution, and the null model's log-likelihood."""
    design, problem = observations.design, posed(observations)
    main = estimate(problem, rows, design.spec.options, watcher(design))
    if observations.estimated:
        found, observations = uncounted.run_counting(main, observations, rows)
        problem = posed(observations)
        return observations, problem, found, problem.family.null_log_likelihood()
    found, null = rows.run(together([main, null_log_likelihood(observations, problem, rows)]))
    return observations, problem, found, null


def _fit(table: Table, observations: Observations) -> tuple[Model, Estimation]:
    response = observations.design.spec.options.kind.response
    observations.design.refuse_too_large(response.n_equations(len(observations.outcome.levels)))
    if (n := observations.class_counts.sum()) > limits.OBSERVATIONS:
        raise LogitError(
            f"The counts add up to {n:.3g}; the limit is {limits.OBSERVATIONS:.3g}, past which a double cannot count. "
            "If they are not counts of rows, give them as sampling_weights."
        )
    spec = observations.design.spec
    try:
        if spec.structure or spec.options.penalty:
            return resolve_name(_OTHER_FITS[spec.structure or "penalised"])(table, observations)
        return _likelihood_fit(table, observations)
    except OutOfRange as error:
        raise _out_of_range(observations.design.columns[error.column].name) from None


def _likelihood_fit(table: Table, observations: Observations) -> tuple[Model, Estimation]:
    table = observations.used(table)
    coding, width = observations.coding(), observations.design.layout.width * (len(observations.outcome.levels) - 1)
    # After the covariance, BLAS's idle threads would spin against the lanes of the next pass or fit.
    modest = coding.n_rows > execution.current().small_rows and width < _WORTH_THREADS
    with closing(table.rows(coding)) as rows, one_blas_thread() if modest else nullcontext():
        # A database describes its rows after the fit, so there the describer can wait for exact counts.
        describer = None if observations.estimated else Describer(table, observations, rows)
        observations, problem, found, null = _solved(observations, rows)
        if design := with_sound_references(observations.design, found, rows):
            observations, problem, found, null = _solved(replace(observations, design=design), rows)
        model, estimation = assembled(observations.design, observations, problem, found, null, rows)
        sums = closing_sums(model, found, rows)
        model = (describer or Describer(table, observations, rows)).completed(model, sums)
        model.tables["warnings"] = warning_table(model, estimation, rows)
        statistics = statistics_columns(model, estimation, rows, sums.weight_predicted)
        model.tables["statistics"] = partial(group_frame, "statistics", model.groups, statistics)
    return model, estimation
