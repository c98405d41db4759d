"""From whatever the user passed to a table. No engine is imported in order to recognise its objects."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from logit_sql import execution
from logit_sql.aggregate.passes import one_blas_thread_if_limited
from logit_sql.design.table import Table
from logit_sql.errors import LogitError, without_credentials
from logit_sql.io.fetched import FetchedTable
from logit_sql.io.files import (
    WITH_NULL_VALUES,
    could_name_table,
    data_files,
    file_format,
    finds_files,
    is_remote,
    is_table_function,
    names_file,
    open_files,
)
from logit_sql.io.needs import Needs
from logit_sql.io.registry import Opening, engine_of_connection, engine_of_object
from logit_sql.io.scans import is_remote_text, scan_query
from logit_sql.options import Options

_NO_PUSHDOWN = (
    "pushdown applies to DuckDB, PostgreSQL through psycopg, ClickHouse and Spark. The rows of files, frames and ADBC "
    "connections are always read into this process, so leave it out."
)


@dataclass
class Source:
    """Data that can be opened again, for checks after the fit."""

    data: Any
    con: Any = None
    options: Options = field(default_factory=Options)
    statements: list[str] = field(default_factory=list)  # the SQL of the latest opening
    inherited: bool = False  # whether the options were given for other data, so that pushdown holds only where it can
    fetched: FetchedTable | None = None  # the rows that a database first gave, which spare it later readings

    @contextmanager
    def open(self, needs: Needs) -> Iterator[Table]:
        with (
            without_credentials(),
            execution.at_most(self.options.threads),
            self._open(needs) as table,
            execution.at_most(table.threads),
            one_blas_thread_if_limited(),
        ):
            self.statements = getattr(table, "statements", [])
            yield table

    def refuse_unused_options(self) -> None:
        """For a fit to call. Rows that are scored or held out later may come from any kind of source."""
        if isinstance(self.data, str) and is_remote_text(self.data):
            return
        path = None if isinstance(self.data, str) and is_remote(self.data) else self._path()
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
        if not isinstance(data, str) or not engine_of_connection(self.con).reads_files:
            return None
        if could_name_table(data):  # such as raw.csv, or orders beside a folder of that name
            return data if file_format(data) and finds_files(data) else None
        return data if names_file(data) or finds_files(data) else None

    def _scanned(self, needs: Needs) -> str | None:
        """The data as a SELECT, if it is for one of DuckDB's readers."""
        data, con = self.data, self.con
        if not isinstance(data, str):
            return None
        if con is not None and engine_of_connection(con).reads_files:
            from logit_sql.engines.duckdb_table import fetched

            return scan_query(data, partial(fetched, con), self.options, needs)
        if is_remote(data) or (con is None and is_table_function(data)):
            raise LogitError(
                f"{data!r} is read by DuckDB, with a connection's secrets and extensions. Pass con=duckdb.connect(); "
                "on the command line, give --database, and in a job, database."
            )
        return None

    @contextmanager
    def _open(self, needs: Needs) -> Iterator[Table]:
        data, con = self.data, self.con
        if con is not None and not isinstance(data, str):
            raise LogitError(f"With con=, data must be a table name or a SELECT, not {type(data).__name__}.")
        scan = self._scanned(needs)
        path, engine = None if scan else self._path(), None
        if path is None and not isinstance(data, Table):
            engine = engine_of_object(data) if con is None else engine_of_connection(con)
        pushes_down = engine.pushes_down if engine else path is None and data.remote
        if self.options.pushdown and not (pushes_down or self.inherited or needs.scoring):
            raise LogitError(_NO_PUSHDOWN)
        if engine is None:
            yield data if path is None else open_files(path, needs, self.options)
        elif self.fetched and self.fetched.serves(needs):
            yield self.fetched
        else:
            with engine.open(Opening(scan or data, con, needs, self.options)) as table:
                if isinstance(table, FetchedTable):
                    if self.fetched:
                        table.refuse_changes(self.fetched)
                    self.fetched = self.fetched or table
                if engine.read_once:
                    self.data = table
                yield table
