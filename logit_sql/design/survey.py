"""Counting a survey's units and strata, before a subset, groups or gaps choose a domain among its rows."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import polars as pl

from logit_sql import execution, limits
from logit_sql.aggregate.rows import Coding
from logit_sql.design.factors import Factor
from logit_sql.design.spec import Spec
from logit_sql.design.strata import Strata
from logit_sql.design.table import Grouping, Table
from logit_sql.errors import LogitError, listing
from logit_sql.expr.nodes import ONE, Array, Expr, finite, fold, indicator, is_null, number
from logit_sql.formula.terms import Variable
from logit_sql.options import Options


class LoneUnit(LogitError):
    def __init__(self, spec: Spec, names: list[str]) -> None:
        options = spec.options
        unit = f"value of {options.cluster!r}" if options.cluster else "row"
        which = f"The stratum {listing(names)}" if len(names) == 1 else f"Each of the strata {listing(names, 5)}"
        super().__init__(
            f"{which} of {options.strata!r} has one sampling unit (one {unit}), so its variance cannot be estimated. "
            "Merge it with a similar stratum. If rows were removed beforehand, pass them all and choose with subset."
        )


def is_survey(options: Options) -> bool:
    """Whether errors follow the design. `vcov` asks for another formula, and a penalised fit has no errors."""
    return bool(options.strata or options.sampling_weights) and options.robust and not options.vcov


def surveyed(table: Table, spec: Spec) -> Spec:
    """The spec with its design, if it is a survey's. `table` holds every row of the source."""
    options = spec.options
    if not is_survey(options):
        return spec
    table = table.where(_in_design(spec))
    key = spec.key_of(options.strata) if options.strata else None
    repeats = number(options.weights) if options.weights else ONE
    grouping = Grouping([key.expr] if key else [], [("sum", ONE), ("sum", repeats)])
    (found,) = table.aggregate([grouping], limits.STRATA + 1)
    if found.height > limits.STRATA:
        raise LogitError(
            f"strata={options.strata!r} gives more than {limits.STRATA:,} strata, which is the limit. "
            "If it names the sampling units, give it as cluster."
        )
    n_rows = int(found[:, -2].sum())
    if not n_rows:
        return spec  # the census says why there are no rows
    factor = None
    if key:
        found = found.cast({found.columns[0]: pl.String} if key.kind == "text" else {}).sort(found.columns[0])
        factor = Factor(key, tuple(map(key.plain, found.to_series())))
    code = factor.code if factor else None
    if spec.cluster is None:
        n_units = np.ceil(found[:, -1].to_numpy().astype(float))  # the census refuses fractions in fitted rows
    else:
        n_units = _clusters(table, Coding((), ONE, code, found.height, n_rows, cluster=spec.cluster), spec.cluster)
    if factor and (lone := np.flatnonzero(n_units < 2)).size:
        raise LoneUnit(spec, [factor.key.name(factor.levels[h]) for h in lone])
    return replace(spec, survey=Strata(code, n_units))


def _in_design(spec: Spec) -> Expr:
    """A row belongs to the design if it has a stratum, a unit and a weight, even a sampling weight of zero."""
    options = spec.options
    names = filter(None, (options.strata, options.cluster, options.sampling_weights, options.weights))
    placed = ~fold("or", list(spec.gaps(map(Variable.of_column, names)).values()))
    return placed & (finite(number(options.weights)) > 0) if options.weights else placed


def _clusters(table: Table, coding: Coding, cluster: Expr) -> Array:
    coding = replace(coding, inputs=(coding.group or indicator(is_null(cluster)),))  # an engine needs some input
    with execution.using(memory=0), closing(table.rows(coding)) as rows:
        return rows.cluster_counts()
