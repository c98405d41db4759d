"""PostgreSQL as an engine. It needs only the right to SELECT."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import polars as pl
import psycopg
from psycopg.rows import tuple_row

from logit_sql.engines.pushdown import SqlRows
from logit_sql.engines.sql_table import SqlTable
from logit_sql.errors import DatabaseError, suggestion
from logit_sql.expr.dialects import POSTGRES
from logit_sql.expr.nodes import Expr
from logit_sql.expr.schema import ColumnType, Schema
from logit_sql.sums.rows import Coding, Rows

_KINDS = {
    **dict.fromkeys(("int2", "int4", "int8"), "integer"),
    **dict.fromkeys(("float4", "float8", "numeric"), "number"),
    **dict.fromkeys(("text", "varchar", "bpchar", "name", "citext", "uuid"), "text"),
    **dict.fromkeys(("timestamp", "timestamptz"), "timestamp"),
    "bool": "boolean",
    "date": "date",
}
_TYPES = """
SELECT t.oid::int8, t.typname::text,
       ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder)
FROM pg_type AS t WHERE t.oid = ANY(%s::oid[])
"""


@contextmanager
def running() -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        message = error.diag.message_primary or str(error).strip()
        raise DatabaseError(f"PostgreSQL: {message} {error.diag.message_hint or ''}".strip()) from None


def execute(connection: Any, query: str, parameters: Any = None) -> Any:
    # Binary results carry doubles exactly, and their protocol refuses a second statement.
    with running():
        return psycopg.Cursor(connection, row_factory=tuple_row).execute(query, parameters, binary=True, prepare=False)


@dataclass(frozen=True)
class PostgresTable(SqlTable):
    dialect = POSTGRES
    remote = True

    connection: Any
    stable: bool
    can_sample: bool

    def fetch(self, query: str) -> pl.DataFrame:
        cursor = execute(self.connection, query)
        names = [column.name for column in cursor.description]
        return pl.DataFrame(dict(zip(names, list(zip(*cursor.fetchall())) or [()] * len(names))))

    def sampled(self, share: float) -> "PostgresTable | None":
        clause = f" TABLESAMPLE SYSTEM ({100 * share!r}) REPEATABLE (1)"
        return replace(self, base=self.base + clause) if self.can_sample else None

    def rows(self, coding: Coding) -> Rows:
        return SqlRows(self, coding, self.stable)

    def project(self, columns: Mapping[str, Expr], keep: bool) -> str:
        """PostgreSQL has no lazy frame, so the result is the text of a SELECT."""
        return self.projecting(columns, keep)


@contextmanager
def open_table(connection: Any, source: str, is_query: bool) -> Iterator[PostgresTable]:
    """The table under one snapshot. Inside the caller's transaction, its isolation level rules instead."""
    own_transaction = connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE
    with running(), connection.transaction(force_rollback=True):
        isolation = "ISOLATION LEVEL REPEATABLE READ, " if own_transaction else ""
        execute(connection, f"SET TRANSACTION {isolation}READ ONLY")
        # Compiling hundreds of sums takes longer than it saves.
        execute(connection, "SET LOCAL jit = off")
        stable = execute(connection, "SHOW transaction_isolation").fetchone()[0] in ("repeatable read", "serializable")
        base, is_table = (
            (f"(\n{source.strip().rstrip(';')}\n) AS t", False) if is_query else _relation(connection, source)
        )
        described = execute(connection, f"SELECT * FROM {base} LIMIT 0").description
        types = {
            oid: ColumnType("text" if labels else _KINDS.get(name, "other"), name, tuple(labels))
            for oid, name, labels in execute(connection, _TYPES, [[c.type_code for c in described]])
        }
        schema = Schema({column.name: types[column.type_code] for column in described})
        # A view or query may be random, which no snapshot holds still.
        yield PostgresTable(base, schema, connection, stable and is_table, is_table)


def _relation(connection: Any, name: str) -> tuple[str, bool]:
    query = "SELECT oid::regclass::text, relkind IN ('r', 'm', 'p') FROM pg_class WHERE oid = to_regclass(%s)"
    found = execute(connection, query, [name]).fetchone()
    if found is None:
        visible = "SELECT oid::regclass::text FROM pg_class WHERE relkind IN ('r', 'm', 'p', 'v', 'f')"
        hint = suggestion(name, [row[0] for row in execute(connection, visible)])
        raise DatabaseError(f"There is no table {name!r} in PostgreSQL.{hint}")
    return found[0], found[1]
