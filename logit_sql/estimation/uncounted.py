"""Fitting without a scan that counts the outcome, where the engine can sample a table.

The sample names the two classes and gives the solver a start. The first pass then counts them, and finds any third.
"""

from dataclasses import replace

import numpy as np

from logit_sql import execution
from logit_sql.aggregate.aggregates import Total
from logit_sql.aggregate.rows import Rows, Steps, T, ask, together
from logit_sql.design.census import Tabulation
from logit_sql.design.observations import Observations
from logit_sql.design.spec import Spec
from logit_sql.design.table import Table
from logit_sql.engines.pushdown import sample_share
from logit_sql.engines.sql_table import SqlTable
from logit_sql.errors import DatabaseError, LogitError, UnexpectedMissing
from logit_sql.expr.nodes import Array, indicator

_MARGIN = 1.5  # so that a sample's error cannot give a smaller table the tolerance of a large one


def _with_counts(observations: Observations, counts: Array, estimated: bool) -> Observations:
    """`counts` are in the order of the model's classes."""
    outcome = Tabulation(list(observations.outcome.levels), counts, counts, counts)
    return replace(observations, census=replace(observations.census, outcome=outcome), estimated=estimated)


def from_sample(table: Table, spec: Spec) -> Observations | None:
    """For rows that are unweighted and taken to be complete. None where a sample could lack a level, class or group."""
    options, fewest = spec.options, _MARGIN * execution.current().sample_from
    if spec.keys or spec.learning or options.group_by or options.penalty or not options.kind.binary:
        return None
    if not isinstance(table, SqlTable) or (n_rows := table.rough_size()) <= fewest:
        return None
    if not (sample := table.sampled(share := sample_share(n_rows))):
        return None
    try:
        found = Observations.of(sample, spec, counted=False, careful=False)
    except DatabaseError:
        raise
    except LogitError:  # as when the sample has no events
        return None
    counts = np.rint(found.class_counts / share)
    return _with_counts(found, counts, estimated=True) if counts.sum() > fewest else None


def run_counting(steps: Steps[T], observations: Observations, rows: Rows) -> tuple[T, Observations]:
    """The result of the steps, and the observations with the counts of their first pass."""

    def counted() -> Steps[Observations]:
        sums = yield from ask([Total(indicator(observations.outcome.code.equals(k))) for k in range(2)])
        counts = np.column_stack(sums)
        if not counts.all():
            raise UnexpectedMissing
        rows.coding = replace(rows.coding, n_rows=int(counts.sum()), total_weight=float(counts.sum()))
        return _with_counts(observations, counts, estimated=False)

    rows.coding = replace(rows.coding, total_weight=None)
    found, exact = rows.run(together([steps, counted()]))
    return found, exact
