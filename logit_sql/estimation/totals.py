"""Fitted rows of counts that add up other fitted rows, in any kind of source.

What the fit has already read decides whether there may be any. Only then is the source asked again.
"""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from logit_sql import execution, limits
from logit_sql.design.learned import as_number
from logit_sql.design.observations import Observations
from logit_sql.design.spec import Spec
from logit_sql.design.table import Grouping, Table
from logit_sql.engines.polars_table import PolarsTable
from logit_sql.estimation.record import Finding
from logit_sql.expr.nodes import ONE, Array, Expr, indicator, is_finite, number, where
from logit_sql.expr.to_polars import to_polars
from logit_sql.io.subtotals import TOTAL_WORD, margins

_TOTAL_WORD = re.compile(TOTAL_WORD)
_BEYOND_CHANCE = 5  # rows whose events and trials must add up to a row that has no label
_REMEDY = "so the fit counts those twice. Remove totals, or leave them out with subset."


def total_rows(source: Table, chosen: Table, observations: Observations) -> list[Finding]:
    """`chosen` is the source's subset as the fit read it. Without counts, a total's outcome would be no class."""
    spec = observations.design.spec
    if not (spec.options.trials or spec.options.weights):
        return []
    counts, labelled = _counts(observations), list(_suspect_columns(observations))
    unused = [name for name, found in source.schema.types.items() if found.kind == "text" and name not in spec.columns]
    # A lone total doubles each class's count, so an odd one rules it out unless rows were dropped.
    may_be_doubled = observations.census.dropped.any() or not (observations.class_counts % 2).any()
    rows = _small_table(chosen, observations, counts) if unused or (spec.options.trials and may_be_doubled) else None
    # Whole layers of subtotals, in any order, multiply each class's count by the same number.
    may_be_layered = np.gcd.reduce(observations.class_counts.astype(np.int64), axis=None) > 1
    if unused and rows is not None and (may_be_layered or _has_sum_of_neighbours(rows[:, : len(counts)])):
        labelled += unused
    if labelled:
        subset = source if spec.options.subset is None else source.subset(spec.options.subset)
        if findings := list(_labelled_totals(subset, spec, labelled, counts)):
            return findings
    return list(_unlabelled_total(rows, spec)) if rows is not None and spec.options.trials else []


def _counts(observations: Observations) -> list[Expr]:
    """A row's observations, and then those of each class but the first."""
    spec, outcome = observations.design.spec, observations.outcome
    weight = number(spec.options.weights) if spec.options.weights else ONE
    if spec.options.trials:
        counts = [weight * number(spec.options.trials), weight * as_number(spec.formula.outcome.expr)]
    else:
        counts = [weight, *(weight * indicator(outcome.code.equals(k)) for k in range(1, len(outcome.levels)))]
    return [where(is_finite(count), count, 0) for count in counts]


def _is_label(level: object) -> bool:
    """GROUP BY ROLLUP labels its totals with null."""
    return level is None or (isinstance(level, str) and bool(_TOTAL_WORD.search(level)))


def _suspect_columns(observations: Observations) -> Iterator[str]:
    """The model's text columns whose labelled levels hold half of the observations or more, in few of the rows."""
    spec, census = observations.design.spec, observations.census
    for variable, seen in ({spec.formula.outcome: census.outcome} | census.factors | census.level_factors).items():
        if len(variable.columns) > 1 or spec.schema.kind(variable.columns[0]) != "text":
            continue
        rows, counts = seen.rows.sum(axis=0), seen.counts.sum(axis=0)
        if len(counts) > limits.LEVELS:  # searching each would slow the fit, so only the largest is tried
            labels = (counts == counts.max()) & _is_label(seen.levels[counts.argmax()])
        else:
            labels = np.array([_is_label(level) for level in seen.levels])
        n_labelled = rows[labels].min(initial=np.inf)  # a subtotal and a grand total may each add up the rest
        if counts[labels].sum() >= counts[~labels].sum() and rows[~labels].sum() > n_labelled:
            yield spec.schema.resolve(variable.columns[0])


def _small_table(chosen: Table, observations: Observations, counts: Sequence[Expr]) -> Array | None:
    """If the fit holds few rows: each one's counts, whether it is fitted, and its numeric predictors."""
    if not isinstance(chosen, PolarsTable) or chosen.height is None or observations.counted:
        return None
    if chosen.height >= execution.current().probe_rows:
        return None
    spec = observations.design.spec
    amounts = [number(name) for name in spec.formula.columns if spec.schema.kind(name) in ("number", "integer")]
    values = to_polars([*counts, indicator(~spec.incomplete), *amounts], chosen.schema)
    columns = [value.alias(str(i)) for i, value in enumerate(values)]
    return chosen.lazy.head(chosen.height).select(columns).collect(engine="in-memory").to_numpy()


def _has_sum_of_neighbours(counts: Array) -> bool:
    """Whether some row adds up all the others, or two or more just above or below it, in every class."""
    classes = np.column_stack([counts[:, 0] - counts[:, 1:].sum(axis=1), counts[:, 1:]])
    # In rows of trials both parts must add up together, and a complex number is such a pair.
    has_trials = ((classes > 0).sum(axis=1) > 1).any()
    series = [classes[:, 0] + 1j * classes[:, 1]] if has_trials else list(classes.T)

    def adds_up(values: Array) -> bool:
        if (2 * values == values.sum()).any():
            return True
        before = np.cumsum(values) - values
        after, ends = before + values, np.r_[before, values.sum()]
        above = np.isin(before - values, ends) & (values != np.roll(values, 1))
        return bool((above | (np.isin(after + values, ends) & (values != np.roll(values, -1)))).any())

    return all(adds_up(values[values != 0]) for values in series)


def _labelled_totals(table: Table, spec: Spec, names: Sequence[str], counts: Sequence[Expr]) -> Iterator[Finding]:
    sums = {f"v{i}": count for i, count in enumerate(counts)}
    sums |= {"size": ONE, "fitted": indicator(~spec.incomplete)}
    names = list(dict.fromkeys(names))
    groupings = [Grouping([spec.key_of(name).expr], [("sum", value) for value in sums.values()]) for name in names]
    for name, frame in zip(names, table.aggregate(groupings)):
        frame.columns = ["label", *sums]
        labels = pl.Series(map(_is_label, frame["label"]), dtype=pl.Boolean)
        others = frame.filter(~labels)[list(sums)].sum().row(0, named=True)
        rows = frame.filter(labels).with_columns(at=0, index=0, **{f"other {k}": v for k, v in others.items()})
        # A class called Total adds up the other classes, so it cannot agree with them class by class.
        is_outcome = name in map(spec.schema.resolve, spec.formula.outcome.columns)
        if (found := margins(rows, list(sums)[: 1 if is_outcome else len(counts)])["label"]).len():
            label = found.cast(pl.String).sort(nulls_last=True)[0]
            which = f"no {name}" if label is None else f"{name} = {label[:60]!r}"
            yield 0, "totals", name, f"The rows with {which} add up other rows, {_REMEDY}"


def _unlabelled_total(rows: Array, spec: Spec) -> Iterator[Finding]:
    """Among few rows, sums can agree by chance, so a numeric predictor must add up as well."""
    at = rows[:, 0].argmax()
    adds_up = np.isclose(2 * rows[at], np.nansum(rows, axis=0), rtol=1e-9, atol=0) & (rows[at] > 0)
    n_others, (trials, events, is_fitted) = np.count_nonzero(rows[:, 0]) - 1, rows[at, :3]
    # The events are among the formula's numeric columns too.
    is_sure = n_others >= _BEYOND_CHANCE or (n_others > 1 and adds_up[3:].sum() > 1)
    if is_sure and is_fitted and adds_up[:2].all() and events < trials and not spec.options.group_by:
        message = f"The row with {events:,.0f} events in {trials:,.0f} trials adds up the other rows, {_REMEDY}"
        yield 0, "totals", None, message
