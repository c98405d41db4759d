"""Adding a model's predictions to data."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import polars as pl

from logit_sql.design.table import Table
from logit_sql.engines.polars_table import PolarsTable, column_type
from logit_sql.errors import LogitError
from logit_sql.estimation.fitting import with_hints
from logit_sql.expr.nodes import Expr, column, columns_in, number
from logit_sql.expr.schema import Schema
from logit_sql.expr.to_polars import named, to_one_polars, to_polars
from logit_sql.io.needs import Needs, subset_columns
from logit_sql.io.source import Source
from logit_sql.model.model import Model
from logit_sql.model.precision import compared_as_doubles
from logit_sql.model.scoring import check_columns, keeps_limit, predictions
from logit_sql.model.unscored import counts_by_reason, reason, unscored_message
from logit_sql.options import FILE_OPTIONS, Options


def reading_options(model: Model, given: Mapping[str, Any]) -> Options:
    """How to read a file for scoring. What marks a missing value is part of the model; the rest is the file's."""
    chosen = {name: given[name] for name in FILE_OPTIONS if given.get(name) is not None}
    return Options.parse({"null_values": model.options.null_values} | chosen)


def needs_of(model: Model, columns: Mapping[str, Expr], subset: Any = None) -> Needs:
    names = (*columns_in(columns.values()), *subset_columns(subset))
    return Needs(names, carry_others=True, fitted=model.column_types, scoring=True, subset=subset)


@contextmanager
def scorable(model: Model, source: Source, columns: Mapping[str, Expr], subset: Any = None) -> Iterator[Table]:
    """The source, once its columns are known to suit the model."""
    with source.open(needs_of(model, columns, subset)) as table:
        with with_hints(table):
            check_columns(model, list(columns.values()), table.schema, columns)
        yield table if subset is None else table.subset(subset)


@dataclass(frozen=True)
class Scored:
    rows: Any  # the data with its new columns
    counts: dict[str | None, int] | None  # by reason, where they were counted

    @property
    def message(self) -> str | None:
        return unscored_message(self.counts) if self.counts else None


def score(model: Model, data: Any, con: Any, given: Mapping[str, Any], count: bool | None = None) -> Scored:
    """By default, unscored rows are counted where the data is already in memory."""
    arguments = {name: value for name, value in given.items() if name not in FILE_OPTIONS}
    columns = predictions(model, arguments)
    with scorable(model, Source(data, con, reading_options(model, given)), columns) as table:
        rows = table.project(columns, keep=True)
        if count is None:
            in_memory = isinstance(table, PolarsTable) and table.height is not None
            count = in_memory and _may_have_nulls(rows, next(iter(columns)))
        return Scored(rows, counts_by_reason(table, reason(model, keeps_limit(arguments))) if count else None)


def _may_have_nulls(rows: Any, name: str) -> bool:
    if isinstance(rows, pl.LazyFrame):
        return rows.select(named(name).null_count()).collect().item() > 0
    values = rows[name]
    return bool(values.isna().any() if hasattr(values, "isna") else pl.Series(values).null_count())


def polars_expression(model: Model, columns: Mapping[str, Expr]) -> pl.Expr:
    """Each column's type is checked once the frame is known."""

    def checked(name: str) -> pl.Expr:
        # Columns that the formula compares with each other must agree in precision, so they are checked together.
        names = list(dict.fromkeys([name, *(other for own in compared if name in own for other in own)]))

        def check(values: pl.Expr, dtype: Any) -> pl.Expr:
            types = dtype.to_schema() if names[1:] else {name: dtype}
            schema = Schema({own: column_type(found) for own, found in types.items()})
            try:
                check_columns(model, [number(own) if own in as_numbers else column(own) for own in names], schema)
            except LogitError as error:  # Polars makes a new error of the same class from the message alone
                raise LogitError(str(error)) from None
            is_words = model.spec.schema.kind(name) == "boolean" and schema.kind(name) == "text"
            values = values.struct[0] if names[1:] else values
            return to_polars([number(name)], schema)[0] if is_words else values

        return (pl.struct(map(named, names)) if names[1:] else named(name)).pipe_with_dtype(check)

    as_numbers, compared = set(columns_in(model.spec.numeric.values())), compared_as_doubles(model)
    return to_one_polars(columns, checked)
