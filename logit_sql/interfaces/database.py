"""The DuckDB database of a command: its stored models, and rows on their way out or in."""

import os
from collections.abc import Iterator
from typing import Any

import duckdb
import polars as pl
import pyarrow as pa
from polars.io.plugins import register_io_source

from logit_sql.engines.duckdb_table import frame_of, running, without_extensions
from logit_sql.engines.sql_table import is_query
from logit_sql.errors import LogitError
from logit_sql.expr.dialects import DUCKDB
from logit_sql.interfaces.duckdb_functions.session import stored_models
from logit_sql.model import storage
from logit_sql.model.model import Model

_BATCH_ROWS = 122_880
_NOT_IN_POLARS = ("interval", "union", "bit", "bignum", "time with time zone")


def connect(path: str | None, read_only: bool) -> duckdb.DuckDBPyConnection:
    with running():
        return duckdb.connect(path or ":memory:", read_only=read_only)


def connect_existing(path: str, read_only: bool) -> duckdb.DuckDBPyConnection:
    if not os.path.isfile(os.path.expanduser(path)):
        raise LogitError(f"There is no database {path!r}.")
    return connect(path, read_only)


def stored_model(con: duckdb.DuckDBPyConnection, name: str) -> Model:
    """As in logit_predict, a name that ends in .json is a file, and any other is a table or SELECT."""
    if name.lower().endswith(".json") and not is_query(name):
        return storage.load(name)
    with running():
        ((models,),) = con.execute(stored_models(name)).fetchall()
    if not models or models[0] is None:
        raise LogitError(
            f"{name!r} holds no model: it needs one row with a model column, as logit_fit or a job stores."
        )
    if len(models) > 1:
        raise LogitError(f"{name!r} holds several models. Choose one, with a view or a SELECT in its place.")
    return storage.from_json(models[0], f"The model in {name!r}")


def _polars_lacks(found: Any) -> bool:
    inner = [child for _, child in found.children] if found.id in ("list", "array", "struct", "map") else []
    return found.id in _NOT_IN_POLARS or any(_polars_lacks(child) for child in inner if not isinstance(child, int))


def streamed(relation: duckdb.DuckDBPyRelation) -> pl.LazyFrame:
    """The rows, a batch at a time. A type that Polars lacks becomes text."""
    as_text = [DUCKDB.identifier(n) for n, found in zip(relation.columns, relation.types) if _polars_lacks(found)]
    with running():
        if as_text:
            relation = relation.project(f"* REPLACE ({', '.join(f'{name}::VARCHAR AS {name}' for name in as_text)})")
        schema = frame_of(relation.limit(0)).schema

    def batches(columns: list[str] | None, *_: Any) -> Iterator[pl.DataFrame]:
        # The rows are only written, so Polars never asks for a filter or a limit.
        with running(), relation.to_arrow_reader(_BATCH_ROWS) as reader:
            for batch in reader:
                frame = pl.DataFrame(without_extensions(pa.table(batch)))
                yield frame if columns is None else frame[columns]

    return register_io_source(batches, schema=schema)


def create_table(con: duckdb.DuckDBPyConnection, name: str, rows: duckdb.DuckDBPyRelation | pl.LazyFrame) -> None:
    """One statement, so the table is whole or absent."""
    with running():
        if isinstance(rows, pl.LazyFrame):
            batches = (batch for frame in rows.collect_batches() for batch in frame.to_arrow().to_batches())
            rows = con.from_arrow(pa.RecordBatchReader.from_batches(rows.clear().collect().to_arrow().schema, batches))
        try:
            rows.create(name)
        except duckdb.CatalogException as error:
            if "already exists" not in str(error):
                raise
            raise LogitError(f"{name!r} already exists, and is never replaced. Choose another name.") from error
