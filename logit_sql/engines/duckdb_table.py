"""DuckDB as an engine."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import duckdb
import polars as pl
import pyarrow as pa

from logit_sql.aggregate.rows import Coding, Rows
from logit_sql.engines.arrow_extensions import unwrapped
from logit_sql.engines.pushdown import SqlRows
from logit_sql.engines.sql_table import SqlTable, is_query
from logit_sql.engines.streaming import block_source
from logit_sql.errors import DatabaseError, LogitError, first_line, without_credentials
from logit_sql.expr.dialects import DUCKDB
from logit_sql.expr.lookups import split_at_lookups
from logit_sql.expr.nodes import Expr
from logit_sql.expr.schema import ColumnType, Schema
from logit_sql.expr.to_polars import named, to_polars
from logit_sql.expr.to_sql import to_sql

_ALIAS = "logit_source"
_INTERRUPTED = "^Query interrupted|executing the UDF: KeyboardInterrupt"
_KINDS = {
    "integer": "u?(tiny|small|big|huge)int|u?integer",
    "number": 'float|double|decimal|"?null"?',
    "boolean": "boolean",
    "text": "varchar|enum|uuid",
    "date": "date",
    "timestamp": "timestamp.*",
}


def kind_of(type_name: str) -> str:
    base = "list" if type_name.endswith("]") else type_name.partition("(")[0].lower()
    return next((kind for kind, pattern in _KINDS.items() if re.fullmatch(pattern, base)), "other")


def column_type(found: Any) -> ColumnType:
    if found.id == "enum":
        return ColumnType("text", "ENUM", tuple(found.children[0][1]))
    return ColumnType(kind_of(found.id), str(found))


def without_extensions(table: pa.Table) -> pa.Table:
    """The table as DuckDB gives it by default. With arrow_lossless_conversion, some types come in wrappers."""
    for i, field in enumerate(table.schema):
        if isinstance(field.type, pa.BaseExtensionType):
            table = table.set_column(i, field.name, unwrapped(table.column(i).combine_chunks()))
    return table


def frame_of(relation: Any) -> pl.DataFrame:
    return pl.DataFrame(without_extensions(relation.to_arrow_table()))


@contextmanager
def running() -> Iterator[None]:
    try:
        yield
    except (duckdb.Error, OSError, RuntimeError) as error:
        # DuckDB reports Ctrl-C in three ways, by what was running when it came.
        if isinstance(error, duckdb.InterruptException) or re.search(_INTERRUPTED, first_line(error)):
            raise KeyboardInterrupt from None
        with without_credentials():
            if isinstance(error, RuntimeError):
                raise
            raise DatabaseError(f"DuckDB: {str(error).split('LINE ')[0].strip()}") from error


def single_select(text: str) -> str:
    """The text, if it is one SELECT. DuckDB would run anything else at once."""
    with running():
        statements = duckdb.extract_statements(text)
    if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
        raise LogitError(f"The source must be a table name or a single SELECT, not {text!r}.")
    return text


def relation_of(data: Any, con: Any) -> duckdb.DuckDBPyRelation:
    if isinstance(data, duckdb.DuckDBPyRelation):
        return data
    with running():
        # DuckDB looks for an unknown table among this function's locals, and none of them is one.
        return con.sql(single_select(data) if is_query(data) else f"FROM query_table({DUCKDB.text(data)})")


def fetched(con: duckdb.DuckDBPyConnection, query: str) -> pl.DataFrame:
    with running():
        return frame_of(con.sql(query))


def checked_condition(condition: str) -> str:
    """The user's condition, once it is known to be one expression."""
    try:
        duckdb.SQLExpression(condition)
        single_select(f"SELECT 1 WHERE (\n{condition}\n)")
    except (duckdb.Error, LogitError) as error:
        raise LogitError(f"The subset {condition!r} is not a SQL condition: {str(error).splitlines()[0]}") from error
    return condition


@dataclass(frozen=True)
class DuckDBTable(SqlTable):
    dialect = DUCKDB

    relation: duckdb.DuckDBPyRelation
    remote: bool = False
    scoring: bool = False  # whether rows may hold levels that a model has not seen

    @classmethod
    def of(cls, relation: duckdb.DuckDBPyRelation, pushdown: bool = False) -> "DuckDBTable":
        with running():
            schema = Schema({name: column_type(found) for name, found in zip(relation.columns, relation.types)})
        return cls(_ALIAS, schema, relation, pushdown)

    def render(self, exprs: Sequence[Expr]) -> list[str]:
        return to_sql(exprs, DUCKDB.expecting_unseen if self.scoring else DUCKDB, self.schema)

    def _query(self, query: str) -> Any:
        with running():
            return self.relation.query(_ALIAS, query)

    def fetch(self, query: str) -> pl.DataFrame:
        with running():
            return frame_of(self._query(query))

    @property
    def threads(self) -> int:
        return self.fetch("SELECT current_setting('threads')").item()

    def counted(self, columns: Sequence[str], name: str, most_rows: int) -> pl.DataFrame:
        # Groups come in any order, and the order of a sum shows in its last bits.
        return super().counted(columns, name, most_rows).sort(map(named, columns))

    def subset(self, condition: Any) -> "DuckDBTable":
        return super().subset(checked_condition(condition) if isinstance(condition, str) else condition)

    def _batches(self, exprs: Sequence[Expr]) -> Iterator[pl.DataFrame]:
        """Many levels are looked up as the rows arrive. A join would shuffle them, and so the last bits of sums."""
        parts, finals = split_at_lookups(exprs, "c{}".format)
        if parts == list(exprs):
            return self._read(exprs)
        wanted = [expr.alias(str(i)) for i, expr in enumerate(to_polars(finals))]
        return (batch.select(wanted) for batch in self._read(parts))

    def _read(self, exprs: Sequence[Expr]) -> Iterator[pl.DataFrame]:
        with running(), self._query(self.selecting(exprs)).to_arrow_reader(122_880) as reader:
            yield from (pl.DataFrame(without_extensions(pa.table(batch))) for batch in reader)

    def rows(self, coding: Coding) -> Rows:
        return SqlRows(self, coding) if self.remote else block_source(self._batches, coding)

    def project(self, columns: Mapping[str, Expr], keep: bool) -> duckdb.DuckDBPyRelation:
        return self._query(replace(self, scoring=True).projecting(columns, keep))
