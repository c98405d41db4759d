"""A further look at the data, to make a refusal more useful."""

from contextlib import suppress

import polars as pl

from logit_sql import execution
from logit_sql.design.spec import NotNumeric
from logit_sql.design.table import Grouping, Table
from logit_sql.errors import LogitError, listing
from logit_sql.expr.nodes import ONE, Expr, column
from logit_sql.expr.schema import UNREAD

_MOST_VALUES = 1_000_000


def two_valued_columns(table: Table) -> list[str]:
    names = [name for name, found in table.schema.types.items() if found.kind != "other" and found != UNREAD]
    if not table.remote:
        head = table.head(names, execution.current().probe_rows)
        names = [series.name for series in head if series.drop_nulls().n_unique() <= 2]
    found = []
    for name in names[:50]:
        (values,) = table.aggregate([Grouping([column(name)], [("sum", ONE)])], most_rows=4)
        if values.to_series().drop_nulls().len() == 2:
            found.append(name)
    return found


def with_odd_values(error: NotNumeric, table: Table) -> NotNumeric:
    """Show the values that keep a text column from being numbers."""
    with suppress(LogitError):
        if table.schema.kind(error.column) == "text":
            grouping = Grouping([Expr("text", column(error.column))], [("sum", ONE)])
            values = table.aggregate([grouping], _MOST_VALUES)[0].to_series().cast(pl.String).drop_nulls().sort()
            odd = values.filter(values.cast(pl.Float64, strict=False).is_null())
            return NotNumeric(error.column, error.schema, listing(odd, 5))
    return error
