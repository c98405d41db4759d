"""Columns of a small frame that need no query, since planning one takes longer than reading them."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from logit_sql.expr.levels import spelled_out
from logit_sql.expr.nodes import NULL, Expr, Levels, is_missing
from logit_sql.expr.schema import Schema

FEW_ROWS = 2_000  # past these, a query finds codes faster than a dictionary does


def plain_columns(frame: pl.DataFrame, schema: Schema, exprs: Sequence[Expr]) -> list[pl.Series] | None:
    """What a query would give, if each expression is a column as it is, as a double, or as its levels' codes."""

    def values(expr: Expr) -> pl.Series | None:
        match expr.op, expr.args:
            case "column", _:
                return frame.get_column(schema.find(expr.value) or expr.value, default=None)
            case "verbatim", (column,) if column.op == "column" and schema.kind(column.value) == "text":
                return values(column)
            case "number", (column,) if (found := values(column)) is not None:
                return found if found.dtype == pl.Float64 else found.cast(pl.Float64)
            case "where", (gap, null, x) if (gap, null) == (is_missing(x), NULL) and (found := values(x)) is not None:
                return None if np.isnan(found.to_numpy()).any() else found
            case "code", (key,) if (found := values(key)) is not None:
                return _codes(found, expr.value)
        return None

    columns = []
    for expr in spelled_out(exprs, schema, exact_first=False):
        if (found := values(expr)) is None:
            return None
        columns.append(found)
    return columns


def _codes(key: pl.Series, levels: Levels) -> pl.Series | None:
    """None unless every value is a level as it stands."""
    if len(levels) > len(key):
        return None
    positions = {level: i for i, level in enumerate(levels)}
    try:
        return pl.Series(np.fromiter(map(positions.__getitem__, key.to_list()), np.int32, len(key)))
    except (KeyError, TypeError):
        return None
