"""Two questions about rows given as data=: whether they may be the fitted ones, and why some get no score."""

from collections import Counter

import numpy as np

from logit_sql.design.census import usable
from logit_sql.design.spec import Spec
from logit_sql.design.table import Grouping
from logit_sql.errors import LogitError
from logit_sql.estimation.fitting import chosen_rows, with_hints
from logit_sql.expr.nodes import ONE, fold, indicator, where
from logit_sql.io.needs import Needs
from logit_sql.io.source import Source
from logit_sql.model.level_scores import in_level_set_aside
from logit_sql.model.model import Model
from logit_sql.model.scoring import check_columns
from logit_sql.model.unscored import reason


def _needs(model: Model) -> Needs:
    names = (*model.spec.columns, *Needs.of(model.spec.formula.expanded, model.options).names)
    return Needs(names, fitted=model.column_types)


def may_be_fitted_rows(model: Model, source: Source) -> bool:
    """Whether the fit's own options leave as many rows and events as it had. One scan rules out most other data."""
    if model.signature is None:
        return False
    statistics = model.tables["statistics"]
    with source.open(_needs(model)) as table:
        try:
            spec = Spec(model.spec.formula, model.options, table.schema)
            table, counted, _ = chosen_rows(table, spec)
            if (aside := in_level_set_aside(model)) is not None:
                table = table.where(~aside)
            count = spec.count(counted)
            sums = [("sum", count), ("sum", where(model.outcome.code.equals(1), count, 0))]
            (found,) = table.where(usable(spec, counted)).aggregate([Grouping([], sums)])
        except LogitError:  # they lack a column of the fit's subset, weights or clusters
            return False
    n, n_events = found.fill_null(0).row(0)
    fitted_n, fitted_events = statistics.select("n", "n_events").sum().row(0)
    same_events = not model.options.kind.binary or np.isclose(n_events, fitted_events, 1e-10)
    return bool(same_events and np.isclose(n, fitted_n, 1e-10))


def rows_by_reason(model: Model, source: Source) -> dict[str | None, int]:
    """The source's rows for each reason that a check leaves them out, commonest first. None counts the others."""
    with source.open(_needs(model)) as table:
        with with_hints(table):
            outcome = model.spec.formula.outcome.expr if model.options.trials else model.outcome.code
            check_columns(model, [*model.design.inputs, outcome], table.schema)
        gaps = list(model.spec.gaps([model.spec.formula.outcome], as_scored=True).values())
        keys = [reason(model, limit=False), indicator(fold("or", gaps))]
        (found,) = table.aggregate([Grouping(keys, [("sum", ONE)])])
    counts = Counter[str | None]()
    for why, no_outcome, count in found.sort(found.columns).rows():
        counts[why or ("the outcome is missing" if no_outcome else None)] += int(count)
    return dict(counts.most_common())
