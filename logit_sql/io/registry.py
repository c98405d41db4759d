"""The engines, and what each of them takes. An engine is imported only when something is passed that it takes."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import polars as pl

from logit_sql.design.table import Table
from logit_sql.engines.polars_table import PolarsTable
from logit_sql.errors import LogitError
from logit_sql.io.empty_columns import typed_as_fitted
from logit_sql.io.fetched import fetch
from logit_sql.io.needs import Needs
from logit_sql.options import Options


class Opening(NamedTuple):
    """With a connection, the data is a table name or a SELECT."""

    data: Any
    con: Any
    needs: Needs
    options: Options


@dataclass(frozen=True)
class Engine:
    open: Callable[[Opening], AbstractContextManager[Table]]
    library: str = ""  # the top-level package of the classes that it takes; empty for any
    objects: str = ""  # what it takes as data, in the words of a message
    accepts: Callable[[Any], bool] = lambda data: True  # which of its library's objects those are
    connections: str = ""  # the kind that it takes as con=, in the words of a message
    reads_files: bool = False  # whether, beside its connection, a path still means a file
    read_once: bool = False  # whether opening uses the data up, so that the table must be kept
    pushes_down: bool = False  # whether it can compute the sums itself


ENGINES: list[Engine] = []


def engine(**fields: Any) -> Callable[[Callable[[Opening], Iterator[Table]]], None]:
    """Register a function that yields the open table, with the other fields of its `Engine`."""
    return lambda function: ENGINES.append(Engine(contextmanager(function), **fields))


def library(value: Any) -> str:
    """The engine's library that the value's class, or a base of it, comes from."""
    known = {entry.library for entry in ENGINES}
    roots = (kind.__module__.partition(".")[0].lstrip("_") for kind in type(value).__mro__)
    return next((root for root in roots if root and root in known), "")


def _one_of(choices: list[str]) -> str:
    *others, last = dict.fromkeys(filter(None, choices))
    return f"{', '.join(others)} or {last}" if others else last


def engine_of_connection(con: Any) -> Engine:
    for entry in ENGINES:
        if entry.connections and entry.library == library(con):
            return entry
    kinds = _one_of([entry.connections for entry in ENGINES])
    remedy = ""
    if type(con).__module__ == "sqlite3":
        remedy = " Open the database with adbc_driver_sqlite.dbapi.connect() instead of sqlite3."
    elif isinstance(con, str):
        remedy = " Connect first, as with psycopg.connect(url) or duckdb.connect(path)."
    raise LogitError(f"con must be a {kinds} connection, not {type(con).__name__}.{remedy}")


def engine_of_object(data: Any) -> Engine:
    # An engine that names the library comes before one that takes any stream, whatever their order.
    for entry in sorted(ENGINES, key=lambda entry: not entry.library):
        if entry.objects and entry.library in ("", library(data)) and entry.accepts(data):
            return entry
    if any(entry.connections and entry.library == library(data) for entry in ENGINES):
        raise LogitError("A connection is not data. Pass a table name or a SELECT, and the connection as con=.")
    kinds = _one_of(["a path", *(entry.objects for entry in ENGINES), "a table name with con="])
    raise LogitError(f"The data is of the type {type(data).__name__}. Pass {kinds}.")


@engine(library="polars", objects="a Polars frame", accepts=lambda data: isinstance(data, pl.DataFrame | pl.LazyFrame))
def _polars(given: Opening) -> Iterator[Table]:
    data = given.data

    def with_new_columns(added: pl.DataFrame, positions: pl.Series | None) -> pl.DataFrame:
        return (data if positions is None else data[positions]).hstack(added)

    if isinstance(data, pl.LazyFrame):
        table = PolarsTable.of(data)
    elif (typed := typed_as_fitted(data, given.needs)) is data:
        table = PolarsTable.of(data, native=pl.LazyFrame.collect)
    else:
        table = PolarsTable.of(typed, attach=with_new_columns)
    yield table.showing(given.needs.shown(list(table.schema.types)))


@engine(library="pandas", objects="a pandas frame", accepts=lambda data: hasattr(data, "columns"))
def _pandas(given: Opening) -> Iterator[Table]:
    from logit_sql.io.arrow import from_pandas

    yield from_pandas(given.data, given.needs)


@engine(library="pyspark", objects="a Spark frame", pushes_down=True)
def _spark(given: Opening) -> Iterator[Table]:
    from logit_sql.engines.spark_table import open_table

    with open_table(given.data) as table:
        yield table


@engine(
    library="duckdb",
    objects="a DuckDB relation",
    accepts=lambda data: hasattr(type(data), "to_view"),
    connections="DuckDB",
    reads_files=True,
    pushes_down=True,
)
def _duckdb(given: Opening) -> Iterator[Table]:
    from logit_sql.engines.duckdb_table import DuckDBTable, relation_of

    yield DuckDBTable.of(relation_of(given.data, given.con), bool(given.options.pushdown))


@engine(library="psycopg", connections="psycopg 3", pushes_down=True)
def _postgres(given: Opening) -> Iterator[Table]:
    from logit_sql.engines.postgres_table import open_table
    from logit_sql.io.postgres_rows import psycopg_reader

    if given.options.pushdown is False and not given.needs.scoring:  # scores are always the text of a SELECT
        yield fetch(partial(psycopg_reader, given.con, given.data, given.needs), given.needs)
    else:
        with open_table(given.con, given.data) as table:
            yield table


@engine(library="adbc_driver_manager", connections="ADBC")
def _adbc(given: Opening) -> Iterator[Table]:
    from logit_sql.io.adbc import adbc_reader

    yield fetch(partial(adbc_reader, given.con, given.data, given.needs), given.needs)


def _clickhouse(given: Opening) -> Iterator[Table]:
    from logit_sql.engines.clickhouse_table import open_table
    from logit_sql.io.clickhouse_rows import clickhouse_reader

    if given.options.pushdown is False and not given.needs.scoring:
        yield fetch(partial(clickhouse_reader, given.con, given.data), given.needs)
    else:
        with open_table(given.con, given.data) as table:
            yield table


engine(library="clickhouse_connect", connections="clickhouse-connect", pushes_down=True)(_clickhouse)
engine(library="chdb", connections="chdb", pushes_down=True)(_clickhouse)


@engine(library="pyarrow", objects="Arrow data", accepts=lambda data: type(data).__name__ in ("Table", "RecordBatch"))
def _arrow_table(given: Opening) -> Iterator[Table]:
    from logit_sql.io import arrow

    yield arrow.from_table(arrow.pa.table(given.data), given.needs)


@engine(library="pyarrow", objects="Arrow data", accepts=lambda data: type(data).__name__.endswith("Dataset"))
def _arrow_dataset(given: Opening) -> Iterator[Table]:
    from logit_sql.io.arrow import from_dataset

    yield from_dataset(given.data, given.needs)


def _is_arrow_stream(data: Any) -> bool:
    return hasattr(data, "__arrow_c_stream__") and not hasattr(data, "dtype")


@engine(objects="Arrow data", accepts=_is_arrow_stream, read_once=True)
def _arrow_stream(given: Opening) -> Iterator[Table]:
    from logit_sql.io.arrow import from_stream

    yield from_stream(given.data, given.needs)
