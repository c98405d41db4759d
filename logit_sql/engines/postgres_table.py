"""PostgreSQL as an engine. It needs only the right to SELECT the columns that it uses."""

import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from threading import Event
from typing import Any, NamedTuple, Self

import polars as pl
import psycopg

from logit_sql.aggregate.rows import Coding, Rows
from logit_sql.design.table import Grouping
from logit_sql.engines.postgres_connection import execute, read_text_as_text, refuse_unusable, running
from logit_sql.engines.pushdown import SqlRows
from logit_sql.engines.sql_table import SqlTable, is_query
from logit_sql.errors import DatabaseError, suggestion
from logit_sql.expr.dialects import POSTGRES
from logit_sql.expr.dialects.postgres import Postgres
from logit_sql.expr.nodes import Expr
from logit_sql.expr.schema import UNREAD, ColumnType, Schema
from logit_sql.expr.to_sql import to_sql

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
_RELATION = """
SELECT c.oid::regclass::text, c.relname::text, c.relkind IN ('r', 'm', 'p'),
       array_agg(attname::text ORDER BY attnum) FILTER (WHERE has_column_privilege(c.oid, attnum, 'SELECT')),
       array_agg(attname::text) FILTER (WHERE NOT has_column_privilege(c.oid, attnum, 'SELECT'))
FROM pg_class AS c LEFT JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped
WHERE c.oid = to_regclass(%s) GROUP BY c.oid, c.relname, c.relkind
"""
_LONGEST_NAME = 63  # in bytes; the server cuts off the rest


@dataclass(frozen=True)
class _GrantedSchema(Schema):
    """The columns that the role may read."""

    withheld: tuple[str, ...] = ()

    def not_found(self, name: str) -> str:
        if Schema(dict.fromkeys(self.withheld, UNREAD)).find(name):
            return f"This role may not read the column {name!r}. Ask for SELECT on it, or leave it out."
        return super().not_found(name)


@dataclass(frozen=True)
class PostgresTable(SqlTable):
    dialect = POSTGRES
    remote = True

    connection: Any
    spelling: Postgres
    stable: bool
    around_sample: tuple[str, str] | None  # the base before and after the place for a TABLESAMPLE, if it has one
    # What is needed to write the table's query again with guarded arithmetic.
    conditions: Mapping[tuple[str, str], Expr] = field(default_factory=dict)  # by the wrapper that each became
    guarded_base: Callable[[], str] | None = None
    needs_guards: Event = field(default_factory=Event)  # shared by all tables made from one source

    def fetch(self, query: str) -> pl.DataFrame:
        cursor = execute(self.connection, query)
        names = [column.name for column in cursor.description]
        return pl.DataFrame(dict(zip(names, list(zip(*cursor.fetchall())) or [()] * len(names))))

    def render(self, exprs: Sequence[Expr]) -> list[str]:
        return to_sql(exprs, self.spelling, self.schema)

    def where(self, condition: Expr) -> Self:
        table = super().where(condition)
        return replace(table, conditions={**self.conditions, table.wrappers[-1]: condition})

    def grouped(self, keys: list[Expr], values: list[Expr]) -> Self:
        table = super().grouped(keys, values)
        return replace(table, guarded_base=lambda: self._guarded().grouped(keys, values).base)

    def ranked(self, values: Sequence[tuple[Expr, Expr]], group: Expr | None, weight: Expr, step: Expr | None) -> Self:
        table = super().ranked(values, group, weight, step)
        return replace(table, guarded_base=lambda: self._guarded().ranked(values, group, weight, step).base)

    def aggregate(self, groupings: Sequence[Grouping], most_rows: int | None = None) -> list[pl.DataFrame]:
        if self.needs_guards.is_set() and self.spelling.guards != "all":
            return self._guarded().aggregate(groupings, most_rows)
        n_statements = len(self.statements)
        try:
            with running(), self.connection.transaction():  # a savepoint, so that the snapshot outlives an error
                return super().aggregate(groupings, most_rows)
        except DatabaseError as error:
            if not isinstance(error.__context__, psycopg.errors.NumericValueOutOfRange):
                raise
            if self.spelling.guards == "all":
                raise DatabaseError(f"{error} Rescale the column that has extreme values.") from None
        del self.statements[n_statements:]
        self.needs_guards.set()
        return self.aggregate(groupings, most_rows)

    def _guarded(self) -> Self:
        table = replace(self, spelling=replace(self.spelling, guards="all"))
        wrappers = [table.where(self.conditions[w]).wrappers[-1] if w in self.conditions else w for w in self.wrappers]
        return replace(table, wrappers=tuple(wrappers), base=self.guarded_base() if self.guarded_base else self.base)

    def sampled(self, share: float) -> "PostgresTable | None":
        clause = f" TABLESAMPLE SYSTEM ({100 * share!r}) REPEATABLE (1)"
        return replace(self, base=clause.join(self.around_sample)) if self.around_sample else None

    def rows(self, coding: Coding) -> Rows:
        return SqlRows(self, coding, self.stable)

    def project(self, columns: Mapping[str, Expr], keep: bool) -> str:
        """PostgreSQL has no lazy frame, so the result is the text of a SELECT."""
        names = _kept_apart(list(columns), list(self.schema.types) if keep else [])
        table = replace(self, spelling=replace(self.spelling, guards="scores"))
        return table.projecting(dict(zip(names, columns.values())), keep)


def _kept_apart(names: Sequence[str], others: Sequence[str]) -> list[str]:
    """Where the server would cut two names down to one, each ends in a checksum of the whole."""

    def cut(name: str, size: int = _LONGEST_NAME) -> str:
        return name.encode()[:size].decode(errors="ignore")

    uses = Counter(map(cut, [*names, *others]))
    return [
        f"{cut(name, _LONGEST_NAME - 9)}_{zlib.crc32(name.encode()):08x}"
        if cut(name) != name and uses[cut(name)] > 1
        else name
        for name in names
    ]


@contextmanager
def open_table(connection: Any, source: str) -> Iterator[PostgresTable]:
    """The table under one snapshot. Inside the caller's transaction, its isolation level rules instead."""
    refuse_unusable(connection)
    own_transaction = connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE
    with running(), connection.transaction(force_rollback=True):
        isolation = "ISOLATION LEVEL REPEATABLE READ, " if own_transaction else ""
        execute(connection, f"SET TRANSACTION {isolation}READ ONLY")
        read_text_as_text(connection, "LOCAL")
        # Compiling hundreds of sums takes longer than it saves.
        execute(connection, "SET LOCAL jit = off")
        stable = execute(connection, "SHOW transaction_isolation").fetchone()[0] in ("repeatable read", "serializable")
        if is_query(source):
            found = _Relation((f"(\n{source.strip().rstrip(';')}\n) AS t", ""))
        else:
            found = _relation(connection, source)
        base = "".join(found.halves)
        described = execute(connection, f"SELECT * FROM {base} LIMIT 0").description
        types = {
            oid: ColumnType("text" if labels else _KINDS.get(name, "other"), name, tuple(labels))
            for oid, name, labels in execute(connection, _TYPES, [[c.type_code for c in described]])
        }
        schema = _GrantedSchema({column.name: types[column.type_code] for column in described}, found.withheld)
        around_sample = found.halves if found.is_table else None
        # A view or query may be random, which no snapshot holds still.
        yield PostgresTable(base, schema, connection, _dialect(connection), stable and found.is_table, around_sample)


def _dialect(connection: Any) -> Postgres:
    server, codec = connection.info.parameter_status("server_encoding"), connection.info.encoding
    if server in ("UTF8", "SQL_ASCII", "EUC_TW", "MULE_INTERNAL"):  # Python has no codec for the last two
        return Postgres(codec, bytewise=server == "SQL_ASCII" and codec == "utf-8")
    with running(), connection.transaction(force_rollback=True):  # psycopg names only the client's codec
        execute(connection, f"SET LOCAL client_encoding = {POSTGRES.text(server)}")
        return Postgres(connection.info.encoding)


class _Relation(NamedTuple):
    halves: tuple[str, str]  # what follows FROM, split after the table's name
    is_table: bool = False
    withheld: tuple[str, ...] = ()


def _relation(connection: Any, name: str) -> _Relation:
    found = execute(connection, _RELATION, [name]).fetchone()
    if found is None:
        visible = "SELECT oid::regclass::text FROM pg_class WHERE relkind IN ('r', 'm', 'p', 'v', 'f')"
        hint = suggestion(name, [row[0] for row in execute(connection, visible)])
        raise DatabaseError(f"There is no table {name!r} in PostgreSQL.{hint}")
    full_name, own_name, is_table, granted, withheld = found
    if not granted or not withheld:
        return _Relation((full_name, ""), is_table)
    # SELECT * asks for the right to every column, even where the query around it uses only some.
    listed = ", ".join(map(POSTGRES.identifier, granted))
    halves = f"(SELECT {listed} FROM {full_name}", f") AS {POSTGRES.identifier(own_name)}"
    return _Relation(halves, is_table, tuple(withheld))
