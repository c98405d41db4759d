"""Runs as rows of DuckDB or PostgreSQL tables."""

import os
import re
import time
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import polars as pl

from logit_sql.errors import DatabaseError, listing
from logit_sql.expr.dialects import DUCKDB, POSTGRES, Dialect
from logit_sql.interfaces.jobs.job_file import BadJobFile
from logit_sql.interfaces.jobs.store import Stamp, Store, refuse_clashes


class SqlStore(Store):
    dialect: Dialect

    @abstractmethod
    def execute(self, query: str) -> Any:
        """A cursor over the result."""

    @abstractmethod
    def staged(self, rows: Any) -> AbstractContextManager[str]:
        """The rows as something to select from."""

    def _name(self, table: str) -> str:
        return ".".join(map(self.dialect.identifier, table.split(".")))

    def _columns(self, table: str) -> list[str]:
        schema, _, name = table.rpartition(".")
        within = self.dialect.text(schema) if schema else "current_schema()"
        query = f"""SELECT column_name::text FROM information_schema.columns WHERE table_catalog = current_database()
            AND table_schema = {within} AND table_name = {self.dialect.text(name)}"""
        return [row[0] for row in self.execute(query).fetchall()]

    def read(self, table: str, column: str, run_id: str | None = None) -> Any:
        if not (columns := self._columns(table)):
            return None
        if not {*Stamp._fields, column} <= set(columns):
            raise DatabaseError(f"The table {table} exists but was not made by a job. Give the fit another name.")
        chosen = "true" if run_id is None else f"run_id = {self.dialect.text(run_id)}"
        value = "run_time AT TIME ZONE 'UTC' AS utc" if column == "run_time" else column
        rows = self.execute(
            f"SELECT {value} FROM {self._name(table)} WHERE {chosen} ORDER BY run_time DESC LIMIT 1"
        ).fetchall()
        return rows[0][0] if rows else None

    def append(self, table: str, stamp: Stamp, rows: Any, columns: Sequence[str] | None = None) -> None:
        text, name, existing = self.dialect.text, self._name(table), self._columns(table)
        columns = columns or (rows.collect_schema().names() if isinstance(rows, pl.DataFrame | pl.LazyFrame) else None)
        with self.staged(rows) as source:
            columns = columns or [c[0] for c in self.execute(f"SELECT * FROM {source} LIMIT 0").description]
            refuse_clashes(table, columns)
            if existing and (new := [column for column in (*Stamp._fields, *columns) if column not in existing]):
                raise DatabaseError(
                    f"The table {table} has no column {listing(new)}. Add it, or give the fit another name."
                )
            listed = ", ".join(map(self.dialect.identifier, columns))
            marks = f"{text(stamp.run_id)}::text AS run_id, {text(stamp.run_time.isoformat())}::timestamptz AS run_time"
            query = f"SELECT {marks}, {stamp.accepted} AS accepted, {listed} FROM {source}"
            into = (
                f"INSERT INTO {name} ({', '.join(Stamp._fields)}, {listed})" if existing else f"CREATE TABLE {name} AS"
            )
            self.execute(f"{into} {query}")

    def name_current(self, name: str) -> None:
        if not self._columns(f"{name}_current"):
            latest = f"SELECT * FROM {self._name(f'{name}_model')} ORDER BY run_time DESC LIMIT 1"
            self.execute(f"CREATE VIEW {self._name(f'{name}_current')} AS {latest}")


class DuckDBStore(SqlStore):
    """One process at a time can open the file for writing, so the whole run holds the lock."""

    dialect = DUCKDB

    def __init__(self, path: str, timeout: float) -> None:
        import duckdb

        deadline = time.monotonic() + timeout
        while self.con is None:
            try:
                self.con = duckdb.connect(path)
            except duckdb.Error as error:
                if not re.search("lock|another process", str(error)) or time.monotonic() > deadline:
                    raise DatabaseError(f"DuckDB: {error}") from error
                time.sleep(0.2)

    def execute(self, query: str) -> Any:
        from logit_sql.engines.duckdb_table import running

        with running():
            return self.con.execute(query)

    @contextmanager
    def transaction(self, names: Sequence[str], run_id: str) -> Iterator[None]:
        self.execute("BEGIN")
        yield  # after an error the connection is closed, which rolls back
        self.execute("COMMIT")

    @contextmanager
    def staged(self, rows: Any) -> Iterator[str]:
        import pyarrow as pa

        if isinstance(rows, pl.LazyFrame):
            batches = (batch for frame in rows.collect_batches() for batch in frame.to_arrow().to_batches())
            rows = pa.RecordBatchReader.from_batches(rows.clear().collect().to_arrow().schema, batches)
        self.con.register("logit_rows", rows)
        yield "logit_rows"
        self.con.unregister("logit_rows")


class PostgresStore(SqlStore):
    dialect = POSTGRES

    def __init__(self, url: str, timeout: float) -> None:
        import psycopg

        from logit_sql.engines.postgres_table import running

        with running():
            self.con = psycopg.connect(url, autocommit=True, fallback_application_name="logit_sql")
        self._timeout = timeout

    def execute(self, query: str) -> Any:
        from logit_sql.engines.postgres_table import execute

        return execute(self.con, query)

    @contextmanager
    def transaction(self, names: Sequence[str], run_id: str) -> Iterator[None]:
        from logit_sql.engines.postgres_table import running

        with running(), self.con.transaction():
            # Each statement must see what the run that held the lock before has committed.
            self.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
            self.execute(f"SET LOCAL lock_timeout = {max(1, int(1000 * self._timeout))}")
            for name in sorted({name.rpartition(".")[2] for name in names}):
                self.execute(
                    f"SELECT pg_advisory_xact_lock(hashtext('logit_sql'), hashtext({POSTGRES.text(name)}))::text"
                )
            yield

    @contextmanager
    def staged(self, rows: Any) -> Iterator[str]:
        if isinstance(rows, str):
            yield f"({rows}) AS scored"
            return
        types = {
            "String": "text",
            "Float64": "float8",
            "Int64": "int8",
            "Boolean": "boolean",
            "Date": "date",
            "Datetime": "timestamp",
        }
        arrays = []
        for series in rows:
            cells = ["NULL" if v is None else '"' + re.sub(r'(["\\])', r"\\\1", str(v)) + '"' for v in series]
            kind = types.get(series.dtype.base_type().__name__, "numeric")
            arrays.append(f"{POSTGRES.text('{' + ','.join(cells) + '}')}::{kind}[]")
        yield f"unnest({', '.join(arrays)}) AS result({', '.join(map(POSTGRES.identifier, rows.columns))})"


def postgres_url(variable: str) -> tuple[str, list[str]]:
    """The URL, and the secrets in it. A malformed one is not quoted: libpq would echo parts of its password."""
    try:
        from psycopg import ProgrammingError
        from psycopg.conninfo import conninfo_to_dict
    except ImportError:
        raise BadJobFile('A PostgreSQL job needs the postgres extra: pip install ".[postgres]".') from None
    if not (url := os.environ.get(variable, "").strip()):
        raise BadJobFile(f"The environment variable {variable} is not set. Set it to a PostgreSQL URL.")
    try:
        if "://" in url and not re.fullmatch(r"postgres(ql)?://([^@/]*@)?[^@]*", url):
            raise ProgrammingError
        parts = conninfo_to_dict(url)
    except (ProgrammingError, ValueError):
        raise BadJobFile(
            f"{variable} does not hold a valid PostgreSQL URL. Percent-encode any @, / or % in its password."
        ) from None
    return url, [
        str(s) for s in (url, parts.get("password"), parts.get("sslpassword"), os.environ.get("PGPASSWORD")) if s
    ]
