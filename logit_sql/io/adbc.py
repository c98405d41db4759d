"""Any ADBC connection as a source. Nothing but a plain SELECT is asked of a database that is not known."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import polars as pl
import pyarrow as pa

from logit_sql.engines.arrow_extensions import unwrapped
from logit_sql.engines.polars_table import PolarsTable
from logit_sql.engines.sql_table import is_query
from logit_sql.errors import DatabaseError, LogitError, listing
from logit_sql.expr.schema import UNREAD, ColumnType, Schema
from logit_sql.io.adbc_connection import Session, refuse_unusable
from logit_sql.io.arrow import declared_orders, to_frame
from logit_sql.io.fetched import Batches, Reader
from logit_sql.io.needs import Needs, refuse_repeated_names

ALIAS = "logit_source"
_PART = r'(?:[\w$#]+(?:-\w+)*|"(?:[^"\\]|"")+"|`[^`\\]+`|\[[^\]]+\])'
_TABLE_NAME = re.compile(rf"{_PART}(?:\.{_PART})*")
_WITH_BACKTICKS = re.compile("bigquery|mysql|mariadb|databricks|spark", re.IGNORECASE)


@contextmanager
def adbc_reader(connection: Any, source: str, needs: Needs) -> Iterator[Reader]:
    from logit_sql.io.adbc_postgres import postgres_reader, transaction_status
    from logit_sql.io.adbc_sqlite import SqliteReader

    refuse_unusable(connection)
    if transaction_status(connection):
        with postgres_reader(connection, source, needs) as reader:
            yield reader
    else:
        session = Session.of(connection)
        yield SqliteReader(session, source, needs) if session.vendor == "SQLite" else AdbcReader(session, source)


def from_clause(source: str) -> str:
    """A table's name goes as it is written, so that the database's own rules for case and quotes apply."""
    source = source.strip()
    if is_query(source):
        return f"(\n{source.rstrip(';')}\n) {ALIAS}"
    if not _TABLE_NAME.fullmatch(source):
        raise LogitError(f"{source!r} is neither a table's name nor a SELECT. Quote a name as the database does.")
    return f"{source} {ALIAS}"


def distinct_names(names: Sequence[str]) -> Sequence[str]:
    refuse_repeated_names(names)
    return names


class AdbcReader(Reader):
    def __init__(self, session: Session, source: str) -> None:
        self._session, self.base = session, from_clause(source)
        self._is_bigquery = "bigquery" in session.vendor.lower()
        self._types: dict[str, ColumnType] = {}
        self._orders: dict[str, Sequence[Any]] = {}
        self.schema = Schema(dict.fromkeys(distinct_names(self._no_rows("*")), UNREAD))
        self._quote = self._working_quote()

    def _no_rows(self, columns: str, condition: str = "1 = 1") -> list[str]:
        limit = " LIMIT 0" if self._is_bigquery else ""  # not every database has LIMIT
        return self._session.names(f"SELECT {columns} FROM {self.base} WHERE {condition} AND 1 = 0{limit}")

    def _working_quote(self) -> str:
        if _WITH_BACKTICKS.search(self._session.vendor):
            return "`"
        plain = next((name for name in self.schema.types if not re.search(r'["`\\]', name)), None)
        with suppress(DatabaseError):
            if plain is None or "snowflake" in self._session.vendor.lower() or self._no_rows(f'{ALIAS}."{plain}"'):
                return '"'
        return "`"

    def selected(self, name: str) -> str:
        if self._quote in name or "\\" in name:  # databases disagree on how to escape these
            raise LogitError(f"The column {name!r} has a quote or backslash in its name. Rename it in a SELECT.")
        # After a dot, the wrong kind of quotes is an error. Alone, it may be text that is the same in every row.
        return f"{ALIAS}.{self._quote}{name}{self._quote}"

    def probe(self, condition: str) -> None:
        quoted = re.findall(r"""'(?:[^'\\]|\\.)*'|"([^"]*)\"""", condition) if self._quote == "`" else []
        if columns := [text for text in quoted if self.schema.find(text)]:
            raise DatabaseError(
                f"{self._session.vendor} takes double quotes for text. Write the column {columns[0]!r} in backticks, "
                "or the text in single quotes."
            )
        self._no_rows("*", condition)

    def batches(self, query: str, names: Sequence[str]) -> Batches:
        asked = [name for name in names if name in self.schema.types]
        for batch in self._session.batches(query):
            if not batch.num_columns:  # an empty result that the driver does not describe
                yield pl.DataFrame(schema=dict.fromkeys(names, pl.Null))
                continue
            if batch.num_columns != len(names) or batch.schema.names[: len(asked)] != asked:
                raise DatabaseError(
                    f"{self._session.vendor} was asked for the columns {listing(asked)}, and gave "
                    f"{listing(batch.schema.names)}. Run the query yourself, and pass its Arrow stream as the data."
                )
            table = pa.table({name: self._plain(*column) for name, *column in zip(names, batch.schema, batch.columns)})
            self._orders |= declared_orders(table)
            yield pl.DataFrame([_whole_as_integers(values) for values in to_frame(table)])

    def _plain(self, field: pa.Field, values: pa.Array) -> pa.Array:
        """Values in a type that Polars has. A type that the driver passes on unread must not be taken for text."""
        if field.type in (pa.uuid(), pa.bool8()):
            return unwrapped(values)
        own_name = (field.metadata or {}).get(b"ADBC:postgresql:typname", b"").decode()
        if isinstance(field.type, pa.BaseExtensionType):
            values, own_name = values.storage, getattr(field.type, "type_name", field.type.extension_name)
        if pa.types.is_decimal256(values.type) or (own_name == "numeric" and pa.types.is_string(values.type)):
            self._types[field.name] = ColumnType("number", "numeric")
            return values.cast(pa.string()).cast(pa.float64())  # through text, which rounds correctly
        if isinstance(field.type, pa.BaseExtensionType):
            self._types[field.name] = ColumnType("other", own_name)
        return values

    def finished(self, table: PolarsTable, needs: Needs) -> PolarsTable:
        return table.declaring(self._orders).describing(self._types)


def _whole_as_integers(values: pl.Series) -> pl.Series:
    """Snowflake's integers are decimals with no places."""
    if not isinstance(values.dtype, pl.Decimal) or values.dtype.scale:
        return values
    narrow = values.cast(pl.Int64, strict=False)
    return narrow if narrow.null_count() == values.null_count() else values.cast(pl.Int128)
