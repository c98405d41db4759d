"""The result of a fit."""

import os
from functools import cached_property
from typing import Any

import polars as pl
import pyarrow as pa

from logit_sql.engines.needs import Needs
from logit_sql.engines.source import Source
from logit_sql.errors import LogitError, listing
from logit_sql.explain.summary import summary
from logit_sql.expr.dialects import DIALECTS
from logit_sql.expr.nodes import Expr, columns_in
from logit_sql.expr.to_polars import to_polars
from logit_sql.expr.to_sql import to_sql
from logit_sql.inference.fitting import Fitted, with_hints
from logit_sql.options import FILE_OPTIONS, Argument, Options
from logit_sql.results import storage
from logit_sql.results.model import Model
from logit_sql.results.scoring import check_columns, predictions


def to_arrow(frame: pl.DataFrame) -> pa.Table:
    return frame.to_arrow(compat_level=pl.CompatLevel.oldest())


class Fit:
    """A fitted model. Results are Arrow tables, with any group keys first."""

    def __init__(self, model: Model, fitted: Fitted | None = None, source: Source | None = None) -> None:
        self.model, self._fitted, self._source = model, fitted, source
        self.statements = list(source.statements) if source else []
        """The aggregate queries that the fit ran in a database, in order."""

    @cached_property
    def coefficients(self) -> pa.Table:
        return to_arrow(self.model.tables["coefficients"])

    @cached_property
    def statistics(self) -> pa.Table:
        return to_arrow(self.model.tables["statistics"])

    @cached_property
    def warnings(self) -> pa.Table:
        return to_arrow(self.model.tables["warnings"])

    def summary(self, scale: str = "odds_ratios") -> str:
        """The fit as text, showing "odds_ratios" or "coefficients"."""
        return summary(self.model, scale)

    __str__ = __repr__ = summary

    def predict(self, data: Any, *, con: Any = None, **arguments: Any) -> Any:
        """The data with a `probability` column, as the same kind of object; lazy where the data is.

        The arguments are kind ("probability", "log_odds" or "class"), threshold, interval, outcome and name.
        """
        reading = Options.parse({name: arguments.pop(name, None) for name in FILE_OPTIONS})
        columns = predictions(self.model, arguments)
        names = columns_in(columns.values())
        text = tuple(name for name in names if self.model.spec.schema.kind(name) == "text")
        with Source(data, con, reading).open(Needs(tuple(names), carry_others=True, text=text)) as table:
            with with_hints(table):
                check_columns(self.model, list(columns.values()), table.schema)
            if taken := [name for name in columns if table.schema.find(name)]:
                raise LogitError(
                    f"The data already has a column {listing(taken)}. Choose another with name=."
                )
            return table.project(columns, keep=True)

    def _single(self, arguments: dict[str, Any]) -> tuple[str, Expr]:
        columns = predictions(self.model, arguments)
        if len(columns) > 1:
            raise LogitError(
                f"One expression gives one column, and this asks for {listing(columns)}. "
                "Name a class with outcome=, or use predict()."
            )
        return next(iter(columns.items()))

    def expr(self, **arguments: Any) -> pl.Expr:
        """The prediction as a Polars expression; a struct where there are several columns."""
        columns = predictions(self.model, arguments)
        exprs = [expr.alias(name) for name, expr in zip(columns, to_polars(list(columns.values())))]
        return exprs[0] if len(exprs) == 1 else pl.struct(exprs).alias(arguments.get("name", "probability"))

    def to_sql(self, dialect: str = "duckdb", **arguments: Any) -> str:
        """The prediction as one scalar SQL expression, which needs no Python to run."""
        Argument("text", "", tuple(DIALECTS)).checked("dialect", dialect)
        return to_sql([self._single(arguments)[1]], DIALECTS[dialect], self.model.spec.schema)[0]

    def to_json(self) -> str:
        return storage.to_json(self.model)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON. An existing file is replaced only once the new one is whole."""
        with storage.replacing(path) as draft:
            draft.write_text(self.to_json(), "utf-8")
