"""What a statement's connection can see, as far as Python can tell while DuckDB binds the statement."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import duckdb
import polars as pl

from logit_sql.engines.duckdb_table import DuckDBTable, column_type, fetched, running, single_select
from logit_sql.engines.sql_table import is_query
from logit_sql.errors import LogitError, redacted
from logit_sql.estimation import hints
from logit_sql.expr.dialects import DUCKDB
from logit_sql.expr.schema import Schema
from logit_sql.io.files import could_name_table, file_format, finds_files, names_file

# Each connection has its own, so a cursor must be told the caller's.
LOCAL_SETTINGS = ("search_path", "file_search_path", "home_directory")
SETTINGS = (*LOCAL_SETTINGS, "threads")
EMPTIED = " where false limit 0)"  # how dbt's --empty ends the subquery that stands for a relation
text = DUCKDB.text


def unquoted(source: str) -> str:
    """dbt writes an external source as a path in SQL's quotes, which stands for DuckDB's reading of it."""
    if not re.fullmatch("'([^']|'')+'", source):
        return source
    path = source[1:-1].replace("''", "'")
    return path if is_model_file(path) else f"FROM {source}"


def before_emptying(source: str) -> str:
    found = re.fullmatch(rf"\(select \* from (.*){re.escape(EMPTIED)}", source)
    return found[1] if found else source


def is_model_file(stored: str) -> bool:
    return stored.lower().endswith(".json") and not is_query(stored)


def relation(source: str) -> str:
    return f"query({text(single_select(source))})" if is_query(source) else f"query_table({text(source)})"


def described(rows: str) -> str:
    return f"SELECT list([column_name, column_type]) FROM (DESCRIBE FROM {rows})"


def stored_models(stored: str) -> str:
    """A query for the stored models: two at most, which is enough to know that there are too many."""
    if is_model_file(stored):
        return f"SELECT list(content) FROM read_text({text(stored)})"
    # The empty branch supplies the column where the table lacks it, so that the refusal is ours.
    rows = f"FROM {relation(stored)} UNION ALL BY NAME SELECT NULL AS model WHERE false"
    return f"SELECT list(model) FROM (SELECT model::VARCHAR AS model FROM ({rows}) LIMIT 2)"


@dataclass(frozen=True)
class Session:
    """It looks through a second cursor, which misses temporary tables and uncommitted rows."""

    con: duckdb.DuckDBPyConnection | None
    settings: Mapping[str, Any]

    @contextmanager
    def cursor(self) -> Iterator[duckdb.DuckDBPyConnection]:
        if self.con is None:
            raise duckdb.ConnectionException("closed")
        with self.con.cursor() as cursor:
            for name in (name for name in LOCAL_SETTINGS if self.settings.get(name)):
                with suppress(duckdb.Error):  # the configuration may be locked
                    cursor.execute(f"SET {name} = {text(self.settings[name])}")
            yield cursor

    def stored_model(self, stored: str) -> str | None:
        """Only a hint: the statement checks that it sees the same one."""
        with suppress(duckdb.Error, LogitError, ValueError, TypeError), self.cursor() as cursor:
            if not is_query(stored):  # a query may be slow, or have effects
                ((found,),) = cursor.execute(stored_models(stored)).fetchall()[0]
                return found
        return None

    def two_valued_columns(self, source: str) -> list[str]:
        with suppress(duckdb.Error, LogitError), self.cursor() as cursor:
            if not is_query(source):
                return hints.two_valued_columns(DuckDBTable.of(cursor.sql(f"FROM {relation(source)}")))
        return []

    def schema(self, rows: str) -> Schema | None:
        """Only a hint, like the stored model. The relation is bound, and not run."""
        with suppress(duckdb.Error), self.cursor() as cursor:
            found = cursor.sql(f"FROM {rows}")
            return Schema({name: column_type(own) for name, own in zip(found.columns, found.types)})
        return None

    def has_table(self, name: str) -> bool:
        with suppress(duckdb.Error), self.cursor() as cursor:
            return cursor.sql(f"FROM {relation(name)}") is not None
        return False

    def fetch(self, query: str) -> pl.DataFrame:
        with running(), self.cursor() as cursor:
            return fetched(cursor, query)

    def refuse_unreadable(self, query: str) -> None:
        """Where DuckDB's own message would show credentials. Any other fault is left for the statement to find."""
        with running(), self.cursor() as cursor:
            try:
                cursor.sql(single_select(query))
            except duckdb.Error as error:
                if redacted(message := str(error).split("LINE ")[0]) != message:
                    raise

    def local_files(self, source: str) -> str | None:
        """The path, glob or folder that the source names, looked for where DuckDB would look."""
        if is_query(source) or "://" in source:
            return None
        if source.startswith("~") and self.settings.get("home_directory"):
            source = self.settings["home_directory"] + source[1:]
        folders = filter(None, (self.settings.get("file_search_path") or "").split(","))
        found = next(filter(finds_files, (source, *(os.path.join(f, source) for f in folders))), None)
        if found is None and names_file(source) and not could_name_table(source):
            found = source  # it gets our own refusal, with suggestions
        if found is None or (could_name_table(source) and not file_format(source) and self.has_table(source)):
            return None
        return found if self._may_read(found) else None

    def _may_read(self, pattern: str) -> bool:
        """A path that DuckDB's settings put out of reach is left to DuckDB, which refuses it."""
        with suppress(duckdb.Error), self.cursor() as cursor:
            return bool(cursor.execute(f"SELECT count(*) FROM glob({text(pattern)})").fetchall())
        return False
