"""From whatever the user passed to a table. No engine is imported in order to recognise its objects."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from logit_sql import execution
from logit_sql.aggregate.passes import one_blas_thread_if_limited
from logit_sql.design.table import Table
from logit_sql.engines.polars_table import PolarsTable
from logit_sql.engines.sql_table import is_query
from logit_sql.errors import LogitError
from logit_sql.io.files import (
    WITH_NULL_VALUES,
    could_name_table,
    data_files,
    file_format,
    finds_files,
    names_file,
    open_files,
)
from logit_sql.io.needs import Needs
from logit_sql.options import Options


def library(value: Any) -> str:
    """The known library that the value's class, or a base of it, comes from."""
    roots = (kind.__module__.partition(".")[0].lstrip("_") for kind in type(value).__mro__)
    return next((root for root in roots if root in ("duckdb", "psycopg", "pyspark", "pandas", "pyarrow")), "")


@dataclass
class Source:
    """Data that can be opened again, for checks after the fit."""

    data: Any
    con: Any = None
    options: Options = field(default_factory=Options)
    statements: list[str] = field(default_factory=list)  # the SQL of the latest opening

    @contextmanager
    def open(self, needs: Needs) -> Iterator[Table]:
        with self._open(needs) as table, execution.at_most(table.threads), one_blas_thread_if_limited():
            if self.options.pushdown and not table.remote:
                raise LogitError("pushdown applies to DuckDB data: pass a relation, or a table name with con=.")
            self.statements = getattr(table, "statements", [])
            yield table

    def refuse_unused_options(self) -> None:
        """For a fit to call. Rows that are scored or held out later may come from any kind of source."""
        path = self._path()
        if self.options.null_values is not None and (path is None or data_files(path)[1] not in WITH_NULL_VALUES):
            raise LogitError(
                "The option null_values applies to text, xlsx, Stata, SPSS and SAS files. In other data, turn "
                "those values into nulls first, or leave their rows out with subset."
            )

    def _path(self) -> str | None:
        """The data as a path, glob or folder, if that is what it is."""
        data = self.data
        if self.con is None:
            return os.fspath(data) if isinstance(data, str | os.PathLike) else None
        if library(self.con) != "duckdb" or not isinstance(data, str):
            return None
        if could_name_table(data):  # such as raw.csv, or orders beside a folder of that name
            return data if file_format(data) and finds_files(data) else None
        return data if names_file(data) or finds_files(data) else None

    def _open(self, needs: Needs) -> AbstractContextManager[Table]:
        data, con = self.data, self.con
        if con is not None:
            if not isinstance(data, str):
                raise LogitError(f"With con=, data must be a table name or a SELECT, not {type(data).__name__}.")
            if library(con) == "psycopg":
                from logit_sql.engines.postgres_table import open_table

                return open_table(con, data, is_query(data))
            if library(con) != "duckdb":
                raise LogitError(f"con must be a DuckDB or psycopg 3 connection, not {type(con).__name__}.")
        if library(data) == "pyspark":
            from logit_sql.engines import spark_table

            return spark_table.open_table(data)
        return nullcontext(self._local(needs))

    def _local(self, needs: Needs) -> Table:
        data = self.data
        if isinstance(data, Table):
            return data
        if (path := self._path()) is not None:
            return open_files(path, needs, self.options)
        if library(data) == "duckdb" or self.con is not None:
            from logit_sql.engines.duckdb_table import DuckDBTable, relation_of

            return DuckDBTable.of(relation_of(data, self.con), self.options.pushdown)
        if isinstance(data, pl.DataFrame | pl.LazyFrame):
            native = pl.LazyFrame.collect if isinstance(data, pl.DataFrame) else pl.LazyFrame.lazy
            table = PolarsTable.of(data, native=native)
            return table.showing(needs.shown(list(table.schema.types)))
        from logit_sql.io import arrow

        kind = type(data).__name__
        if library(data) == "pandas" and hasattr(data, "columns"):
            return arrow.from_pandas(data, needs)
        if library(data) == "pyarrow" and kind in ("Table", "RecordBatch"):
            return arrow.from_table(arrow.pa.table(data), needs)
        if library(data) == "pyarrow" and kind.endswith("Dataset"):
            return arrow.from_dataset(data, needs)
        if hasattr(data, "__arrow_c_stream__") and not hasattr(data, "dtype"):
            self.data = arrow.from_stream(data, needs)  # it cannot be read again
            return self.data
        raise LogitError(
            f"The data is of the type {kind}. Pass a path, a Polars, pandas or Spark frame, a DuckDB relation, "
            "Arrow data, or a table name with con=."
        )
