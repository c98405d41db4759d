"""PostgreSQL as an engine. It needs only the right to SELECT the columns that it uses."""

import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from threading import Event
from typing import Any, Self

import polars as pl
import psycopg

from logit_sql import execution
from logit_sql.aggregate.rows import Coding, Rows
from logit_sql.design.table import Grouping
from logit_sql.engines.postgres_catalog import Relation, find_relation
from logit_sql.engines.postgres_connection import execute, read_text_as_text, refuse_unusable, running
from logit_sql.engines.pushdown import SqlRows
from logit_sql.engines.sql_table import SqlTable
from logit_sql.errors import DatabaseError
from logit_sql.expr.dialects import POSTGRES
from logit_sql.expr.dialects.postgres import Postgres
from logit_sql.expr.nodes import Expr
from logit_sql.expr.to_sql import to_sql

_LONGEST_NAME = 63  # in bytes; the server cuts off the rest


@dataclass(frozen=True)
class PostgresTable(SqlTable):
    dialect = POSTGRES
    remote = True

    connection: Any
    spelling: Postgres
    stable: bool
    relation: Relation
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
        return replace(self, base=clause.join(self.relation.halves)) if self.relation.is_table else None

    def rough_size(self) -> int:
        return self.relation.rough_size

    def seems_complete(self, columns: Sequence[str]) -> bool:
        """By a table's first rows. Those of a view or SELECT may cost as much as all of them."""
        if not self.relation.is_table:
            return False
        names = [POSTGRES.identifier(name) for name in columns]
        first = f"SELECT {', '.join(names)} FROM {self.base} LIMIT {execution.current().probe_rows}"
        gap = " OR ".join(f"{name} IS NULL" for name in names)
        return not execute(self.connection, f"SELECT count(*) FROM ({first}) AS t WHERE {gap}").fetchone()[0]

    def rows(self, coding: Coding) -> Rows:
        return SqlRows(self, coding, self.stable)

    def project(self, columns: Mapping[str, Expr], keep: bool) -> str:
        """PostgreSQL has no lazy frame, so the result is the text of a SELECT."""
        names = kept_apart(list(columns), list(self.schema.types) if keep else [])
        table = replace(self, spelling=replace(self.spelling, guards="scores"))
        return table.projecting(dict(zip(names, columns.values())), keep)


def kept_apart(names: Sequence[str], others: Sequence[str]) -> list[str]:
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

        def run(query: str) -> list[tuple[Any, ...]]:
            return execute(connection, query).fetchall()

        found = find_relation(run, source)
        base = found.base
        described = execute(connection, f"SELECT * FROM {base} LIMIT 0").description
        schema = found.schema(run, [(column.name, column.type_code) for column in described])
        # A view or query may be random, which no snapshot holds still.
        yield PostgresTable(base, schema, connection, _dialect(connection), stable and found.is_table, found)


def _dialect(connection: Any) -> Postgres:
    server, codec = connection.info.parameter_status("server_encoding"), connection.info.encoding
    if server in ("UTF8", "SQL_ASCII", "EUC_TW", "MULE_INTERNAL"):  # Python has no codec for the last two
        return Postgres(codec, bytewise=server == "SQL_ASCII" and codec == "utf-8")
    with running(), connection.transaction(force_rollback=True):  # psycopg names only the client's codec
        execute(connection, f"SET LOCAL client_encoding = {POSTGRES.text(server)}")
        return Postgres(connection.info.encoding)
