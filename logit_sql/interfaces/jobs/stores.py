"""Where runs are recorded. Each store publishes a run whole or not at all, one run at a time."""

import os
import re
import shutil
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import polars as pl

from logit_sql.errors import DatabaseError, LogitError, listing
from logit_sql.expr.dialects import DUCKDB, POSTGRES, Dialect
from logit_sql.expr.to_polars import named
from logit_sql.interfaces.jobs.job_file import BadJobFile, Job, is_file


class Stamp(NamedTuple):
    """The columns that every recorded row starts with."""

    run_id: str
    run_time: datetime
    accepted: bool


class Store(ABC):
    con: Any = None

    @abstractmethod
    def transaction(self, names: Sequence[str], run_id: str) -> AbstractContextManager[None]:
        """Waits for any other run that is recording these fits."""

    @abstractmethod
    def read(self, table: str, column: str, run_id: str | None = None) -> Any:
        """One value, from the given run or else the latest; None if there is none."""

    @abstractmethod
    def append(self, table: str, stamp: Stamp, rows: Any, columns: Sequence[str] | None = None) -> None:
        """`rows` is a Polars frame, or what `predict` gives on this store's connection."""

    def name_current(self, name: str) -> None:  # noqa: B027
        """Give the current model a name that does not change between runs."""

    def close(self) -> None:
        if self.con is not None:
            self.con.close()


def _refuse_clashes(table: str, columns: Sequence[str]) -> None:
    if taken := [name for name in columns if name.lower() in Stamp._fields]:
        raise LogitError(
            f"{table} cannot hold the column {listing(taken)}, since runs are marked with it. Rename it or leave it out."
        )


def _stamped(
    table: str, stamp: Stamp, rows: pl.DataFrame | pl.LazyFrame, columns: Sequence[str] | None
) -> pl.LazyFrame:
    columns = columns or rows.collect_schema().names()
    _refuse_clashes(table, columns)
    marks = {name: pl.lit(value) for name, value in stamp._asdict().items()}
    return rows.lazy().select(map(named, columns)).with_columns(**marks).select(*marks, *map(named, columns))


class FolderStore(Store):
    """A run is a folder of Parquet files, published by renaming it."""

    def __init__(self, folder: Path, timeout: float) -> None:
        self._runs, self._draft, self._timeout = folder / "runs", folder / ".draft", timeout

    def _folder(self, run_id: str) -> Path:
        return self._runs / quote(run_id, safe="").replace(".", "%2E")

    @contextmanager
    def transaction(self, names: Sequence[str], run_id: str) -> Iterator[None]:
        from filelock import FileLock

        try:
            self._runs.mkdir(parents=True, exist_ok=True)
            with FileLock(self._runs.with_name(".lock"), self._timeout):
                shutil.rmtree(self._draft, ignore_errors=True)  # from a run that was killed
                self._draft.mkdir()
                try:
                    yield
                    self._publish(run_id)
                finally:
                    shutil.rmtree(self._draft, ignore_errors=True)
        except OSError as error:
            raise DatabaseError(f"The results could not be written to {str(self._runs)!r}: {error}") from error

    def _publish(self, run_id: str) -> None:
        drafts = list(self._draft.iterdir())
        if drafts and self._folder(run_id).exists():
            raise LogitError(f"The run {run_id!r} was recorded by another job. Use another run id or output folder.")
        for path in drafts:
            with path.open("rb+") as written:
                os.fsync(written.fileno())
        for path in drafts:
            path.rename(path.with_suffix(".parquet"))
        if drafts:
            self._draft.rename(self._folder(run_id))

    def read(self, table: str, column: str, run_id: str | None = None) -> Any:
        folders = [self._folder(run_id)] if run_id else self._runs.glob("*")
        paths = [path for folder in folders if (path := folder / f"{table}.parquet").exists()]
        scans = [pl.scan_parquet(path, glob=False) for path in paths]
        latest = max(scans, key=lambda scan: scan.select("run_time").collect().item(), default=None)
        return None if latest is None else latest.select(column).collect().item()

    def append(self, table: str, stamp: Stamp, rows: Any, columns: Sequence[str] | None = None) -> None:
        _stamped(table, stamp, rows, columns).sink_parquet(self._draft / f"{table}.partial")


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
            _refuse_clashes(table, columns)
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
            cells = [
                "NULL" if v is None else '"' + str(v).replace("\\", "\\\\").replace('"', '\\"') + '"' for v in series
            ]
            arrays.append(
                f"{POSTGRES.text('{' + ','.join(cells) + '}')}::{types.get(series.dtype.base_type().__name__, 'numeric')}[]"
            )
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


def open_store(job: Job, url: str) -> Store:
    if job.kind == "output":
        return FolderStore(Path(job.destination), job.lock_timeout)
    if job.kind == "database_env":
        return PostgresStore(url, job.lock_timeout)
    if not os.path.exists(job.destination) and not any(is_file(fit.source) or "'" in fit.source for fit in job.fits):
        raise DatabaseError(f"There is no database {job.destination!r}.")
    return DuckDBStore(job.destination, job.lock_timeout)
