"""GROUP BY sums of fractions that are the same to the last bit on every run, whichever thread gets which rows."""

from collections.abc import Mapping

import polars as pl

from logit_sql.design.table import Grouping
from logit_sql.expr.nodes import Expr
from logit_sql.expr.schema import Schema


def is_whole(value: Expr, schema: Schema) -> bool:
    """Whether every value is a whole number. Those add up exactly, in any order."""
    if value.op == "const":
        return float(value.value).is_integer()
    if value.op == "column":
        return schema.kind(value.value) in ("integer", "boolean")
    if value.op in ("number", "add", "sub", "mul", "neg", "where"):
        return all(is_whole(arg, schema) for arg in value.args[value.op == "where" :])
    return value.op in ("indicator", "null")


class OrderedSums:
    """One grouping of batches that are added in order. `columns` says which column of a batch holds what."""

    def __init__(self, grouping: Grouping, columns: Mapping[Expr, str], most_rows: int | None) -> None:
        self._keys = {f"k{i}": pl.col(columns[key]) for i, key in enumerate(grouping.keys)}
        self._values = {f"v{i}": pl.col(columns[value]) for i, (_, value) in enumerate(grouping.values)}
        # Polars shares a plain sum among its threads, but adds up a list from first to last.
        self._aggregates = [
            pl.col(name).implode().list.sum() if how == "sum" else pl.col(name).min()
            for name, (how, _) in zip(self._values, grouping.values)
        ]
        self._most_rows = most_rows
        self._parts: list[pl.DataFrame] = []

    def add(self, batch: pl.DataFrame) -> None:
        if self._parts and self._most_rows is not None and self._parts[0].height > self._most_rows:
            return  # already too many groups for the caller to use
        self._parts.append(self._reduced(batch.select(**self._keys, **self._values)))
        if sum(part.height for part in self._parts[1:]) > self._parts[0].height:
            self._parts = [self.result()]

    def result(self) -> pl.DataFrame:
        return self._reduced(pl.concat(self._parts))

    def _reduced(self, rows: pl.DataFrame) -> pl.DataFrame:
        if not self._keys:
            return rows.select(self._aggregates)
        return rows.group_by(list(self._keys), maintain_order=True).agg(self._aggregates)
