"""Runs as rows of a database's tables."""

import uuid
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from logit_sql.errors import LogitError, suggestion
from logit_sql.expr.dialects import Dialect
from logit_sql.interfaces.jobs.store import AMOUNT, EMPTY_FRACTION, Part, Stamp, Store, StoredType


class SqlPart(Part):
    """A stored table, or one that holds a run's rows until they are added to it."""

    def __init__(self, store: "SqlStore", table: str) -> None:
        self._store, self.table = store, table
        self._quoted = store.dialect.identifier
        self.types = store.described(table)

    def _alter(self, change: str) -> None:
        try:
            self._store.execute(f"ALTER TABLE {self.table} {change}")
        except LogitError as error:
            raise LogitError(
                f"This run needs a change that failed: ALTER TABLE {self.table} {change}. {error.args[0].rstrip('.')}. "
                "Have the table's owner make it, or give the fit another name."
            ) from error
        self.types = self._store.described(self.table)

    def count(self, column: str) -> int:
        return self._store.execute(f"SELECT count({self._quoted(column)}) FROM {self.table}").fetchall()[0][0]

    def tally(self, column: str) -> dict[Any, int]:
        query = f"SELECT {self._quoted(column)}, count(*) FROM {self.table} GROUP BY 1"
        return dict(self._store.execute(query).fetchall())

    def survives(self, column: str, target: StoredType) -> bool:
        return self._store.survives(self.table, self._quoted(column), self.types[column].native, target.native)

    def spells_amounts(self, column: str) -> bool:
        text = f"CAST({self._quoted(column)} AS text)"
        if self._store.execute(f"SELECT 1 FROM {self.table} WHERE {text} !~ '{AMOUNT}' LIMIT 1").fetchall():
            return False
        distinct = f"count(DISTINCT {_without_empty_fraction(text)}) = count(DISTINCT CAST({text} AS float8))"
        return self._store.execute(f"SELECT {distinct} FROM {self.table}").fetchall()[0][0]

    def retype(self, column: str, target: StoredType) -> None:
        values = self._quoted(column) if self.count(column) else "NULL"
        if (self.types[column].family, target.family) == ("number", "text"):
            values = _without_empty_fraction(f"CAST({values} AS text)")
        self._alter(f"ALTER {self._quoted(column)} TYPE {target.native} USING CAST({values} AS {target.native})")

    def rename(self, column: str, name: str) -> None:
        self._alter(f"RENAME {self._quoted(column)} TO {self._quoted(name)}")

    def add(self, column: str, target: StoredType) -> None:
        self._alter(f"ADD {self._quoted(column)} {target.native}")

    def add_text(self, column: str, text: str) -> None:
        self._alter(f"ADD {self._quoted(column)} text DEFAULT {self._store.dialect.text(text)}")

    def add_copy(self, column: str, original: str) -> None:
        self.add(column, self.types[original])
        self._store.execute(f"UPDATE {self.table} SET {self._quoted(column)} = {self._quoted(original)}")


class SqlStore(Store):
    """Tables are named `schema.table`, with the schema as the database spells it."""

    dialect: Dialect

    @abstractmethod
    def execute(self, query: str) -> Any:
        """A cursor over the result. Fetch all of its rows, or DuckDB may refuse other work on the connection."""

    @abstractmethod
    def schemas(self) -> list[str]:
        """Those of the current database that outlast the connection."""

    @abstractmethod
    def kind(self, schema: str, name: str) -> str | None:
        """What has the name: a "table", a "view", some other "object", or nothing."""

    @abstractmethod
    def described(self, source: str) -> dict[str, StoredType]:
        """The columns of what follows FROM."""

    @abstractmethod
    def survives(self, table: str, column: str, own: str, target: str) -> bool:
        """As `Part.survives`, with each argument as SQL."""

    @abstractmethod
    def selecting(self, rows: Any, columns: Sequence[str]) -> AbstractContextManager[str]:
        """A SELECT of those columns, which can be run once."""

    @abstractmethod
    def scratch(self, table: str, query: str) -> str:
        """Keep the query's rows in a table with about this name, and give its name as SQL."""

    def quoted(self, table: str) -> str:
        return ".".join(map(self.dialect.identifier, table.rsplit(".", 1)))

    def listed(self, columns: Sequence[str]) -> str:
        return ", ".join(map(self.dialect.identifier, columns))

    def _kind(self, table: str) -> str | None:
        return self.kind(*table.rsplit(".", 1))

    def located(self, name: str) -> str:
        place, _, name = name.rpartition(".")
        database, default = self.execute("SELECT current_database()::text, current_schema()::text").fetchall()[0]
        schemas = self.schemas()
        matches = [place] if place in schemas else [schema for schema in schemas if schema.lower() == place]
        if len(matches) == 1:
            return f"{matches[0]}.{name}"
        if default is None or place not in ("", database.lower()):
            raise LogitError(
                f"The database has no schema {repr(place) if place else 'in its search path'} for the tables of {name}."
                f"{suggestion(place, schemas)} Create it, or start the fit's name with another."
            )
        return f"{default}.{name}"

    def refuse_strangers(self, name: str, signatures: Mapping[str, Sequence[str]]) -> None:
        for ending, signature in signatures.items():
            self._expect("table", f"{name}_{ending}", signature)
        self._expect("view", f"{name}_current", signatures["model"])
        if self._kind(f"{name}_current") and not self._kind(f"{name}_model"):
            raise _stranger("view", f"{name}_current")

    def _expect(self, expected: str, table: str, signature: Sequence[str]) -> None:
        if kind := self._kind(table):
            columns = self.described(self.quoted(table)) if kind == expected else {}
            if not {*Stamp._fields, *signature} <= set(map(str.lower, columns)):
                raise _stranger(kind, table)

    def read(self, table: str, column: str, run_id: str | None = None) -> Any:
        if not self._kind(table) or column not in map(str.lower, self.described(self.quoted(table))):
            return None
        chosen = "true" if run_id is None else f"run_id = {self.dialect.text(run_id)}"
        value = "run_time AT TIME ZONE 'UTC' AS utc" if column == "run_time" else column
        rows = self.execute(
            f"SELECT {value} FROM {self.quoted(table)} WHERE {chosen} ORDER BY run_time DESC LIMIT 1"
        ).fetchall()
        return rows[0][0] if rows else None

    def parts(self, table: str) -> list[SqlPart]:
        return [SqlPart(self, self.quoted(table))] if self._kind(table) else []

    @contextmanager
    def held(self, table: str, rows: Any, columns: Sequence[str]) -> Iterator[SqlPart]:
        with self.selecting(rows, columns) as query:
            scratch = self.scratch(f"{table.rpartition('.')[0]}.logit_{uuid.uuid4().hex}", query)
        yield SqlPart(self, scratch)
        self.execute(f"DROP TABLE {scratch}")  # after an error, the rollback drops it

    def insert(self, table: str, stamp: Stamp, rows: SqlPart, columns: Sequence[str]) -> None:
        text, name = self.dialect.text, self.quoted(table)
        marks = f"{text(stamp.run_id)}::text AS run_id, {text(stamp.run_time.isoformat())}::timestamptz AS run_time"
        query = f"SELECT {marks}, {stamp.accepted} AS accepted, {self.listed(columns)} FROM {rows.table}"
        if self._kind(table):
            self.execute(f"INSERT INTO {name} ({', '.join(Stamp._fields)}, {self.listed(columns)}) {query}")
        else:
            self.execute(f"CREATE TABLE {name} AS {query}")

    def within_view(self, table: str) -> str:
        """How a view beside the table names it."""
        return self.quoted(table)

    def name_current(self, name: str) -> None:
        view, models = f"{name}_current", f"{name}_model"
        if self._kind(view):
            shown = self.execute(f"SELECT run_id FROM {self.quoted(view)} LIMIT 2").fetchall()
            if shown != [(self.read(models, "run_id"),)]:
                raise _stranger("view", view)
            # A view keeps the columns that its table had when it was made.
            if self.described(self.quoted(view)).keys() >= self.described(self.quoted(models)).keys():
                return
        latest = f"SELECT * FROM {self.within_view(models)} ORDER BY run_time DESC LIMIT 1"
        self.execute(f"CREATE OR REPLACE VIEW {self.quoted(view)} AS {latest}")


def _without_empty_fraction(text: str) -> str:
    return f"regexp_replace({text}, '{EMPTY_FRACTION}', '')"


def _stranger(kind: str, table: str) -> LogitError:
    return LogitError(f"The {kind} {table} exists but was not made by a job. Rename it, or give the fit another name.")
