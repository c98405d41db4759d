"""The parts of logit_predict's query that score in plain SQL, and whether DuckDB can bind them."""

from collections.abc import Iterable
from typing import Any

from logit_sql.errors import LogitError
from logit_sql.expr.dialects import DUCKDB
from logit_sql.expr.joins import joins
from logit_sql.expr.nodes import Expr, columns_in
from logit_sql.expr.rewrite import staged
from logit_sql.expr.schema import Schema
from logit_sql.expr.to_sql import to_sql
from logit_sql.model.model import Model
from logit_sql.model.scoring import check_columns

identifier = DUCKDB.identifier


def with_columns(rows: str, names: tuple[str, ...]) -> str:
    """The empty branch supplies any that the rows lack, so that the query binds and the refusal is ours."""
    nulls = ", ".join(f"NULL AS {identifier(name)}" for name in names)
    return f"(FROM {rows} UNION ALL BY NAME SELECT {nulls} WHERE false)" if names else rows


def may_bind(model: Model, columns: dict[str, Expr], schema: Schema | None) -> bool:
    """Plain SQL for columns that do not suit would fail in DuckDB's words, before the statement could refuse them."""
    try:
        if schema is not None:
            check_columns(model, list(columns.values()), schema)
    except LogitError:
        return False
    return schema is None or not unknown_to_sql(columns_in(columns.values()), schema)


def unknown_to_sql(names: Iterable[str], schema: Schema) -> list[str]:
    """DuckDB finds a name in another case of ASCII, but we also find one with other accented capitals or padding."""
    known = {name.encode().lower() for name in schema.types}
    return [name for name in names if name.encode().lower() not in known]


def is_text(arguments: dict[str, Any], position: int, n_columns: int) -> bool:
    return arguments.get("kind") in ("class", "reasons") or (
        arguments.get("reason", False) and position == n_columns - 1
    )


def in_stages(columns: dict[str, Expr], schema: Schema) -> tuple[str, list[str], list[str]]:
    """The rows with a column for each part that is repeated, those columns' names, and the expressions."""
    wrappers, added, finals = joins(list(columns.values()), DUCKDB, schema, schema.prefix, in_order=True)
    rows = "logit_rows"
    for before, after in wrappers:
        rows = f"({before} {rows}{after})"
    stages, finals = staged(finals, schema.prefix)
    for stage in stages:
        parts = zip(to_sql(list(stage.values()), DUCKDB.expecting_unseen, schema), stage)
        rows = f"(SELECT *, {', '.join(f'{part} AS {name}' for part, name in parts)} FROM {rows})"
    return (
        rows,
        [*added, *(name for stage in stages for name in stage)],
        to_sql(finals, DUCKDB.expecting_unseen, schema),
    )
