"""ClickHouse as an engine. It runs only SELECT and DESCRIBE, and has no snapshot, so every pass is checked."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import polars as pl

from logit_sql.aggregate.rows import Coding, Rows
from logit_sql.design.table import Grouping
from logit_sql.engines.clickhouse_connection import Connection, Refused
from logit_sql.engines.clickhouse_types import column_type, wide_integers
from logit_sql.engines.pushdown import SqlRows
from logit_sql.engines.sql_table import SqlTable, is_query
from logit_sql.expr.dialects import CLICKHOUSE
from logit_sql.expr.dialects.clickhouse import ClickHouse
from logit_sql.expr.nodes import ZERO, Expr
from logit_sql.expr.schema import Schema
from logit_sql.expr.to_sql import to_sql

_NAME = r'[A-Za-z_]\w*|`[^`\\]+`|"[^"\\]+"'
_TABLE_NAME = re.compile(rf"({_NAME})(\.({_NAME}))?", re.ASCII)
_POSITION = "_part_starting_offset + _part_offset"  # of a row in a MergeTree table; a range of them is read alone
_SAMPLE_RUNS = 32  # the server reads a granule or two, of 8,192 rows, for each
_MAY_GIVE_MINUS_ZERO = {"number", "finite", "known", "filled", "neg", "floor", "least", "greatest", "pow", "sqrt"}
_MAY_GIVE_MINUS_ZERO |= {"add", "sub", "mul", "div", "quotient", "exact_quotient", "log1p"}


@dataclass(frozen=True)
class _Qualified(ClickHouse):
    """A bare name means an alias of the same SELECT before it means a column."""

    table: str

    def identifier(self, name: str) -> str:
        return f"{self.table}.{super().identifier(name)}"


def _alias(schema: Schema) -> str:
    """Beside a column named t or t.x, that is what t.x would mean."""
    return f"{schema.prefix}t" if any(name.partition(".")[0] == "t" for name in schema.types) else "t"


@dataclass(frozen=True)
class ClickHouseTable(SqlTable):
    dialect = CLICKHOUSE
    remote = True

    connection: Connection
    whole_table: str | None = None  # a SELECT of all its rows, if the source is a table's name
    has_no_nulls: bool = False

    def seems_complete(self, columns: Sequence[str]) -> bool:
        return self.has_no_nulls

    def fetch(self, query: str) -> pl.DataFrame:
        return self.connection.fetch(query)

    @property
    def alias(self) -> str:
        return _alias(self.schema)

    def render(self, exprs: Sequence[Expr]) -> list[str]:
        return to_sql(exprs, _Qualified(self.alias), self.schema)

    def aggregated(self, how: str, name: str) -> str:
        # The minimum of no rows would be 0, and that of rows with NaN may depend on their order.
        return f"minOrNullIf({name}, NOT isNaN({name}))" if how == "min" else super().aggregated(how, name)

    def aggregate(self, groupings: Sequence[Grouping], most_rows: int | None = None) -> list[pl.DataFrame]:
        frames = super().aggregate(groupings, most_rows)
        for frame, grouping in zip(frames, groupings):
            for i, key in enumerate(grouping.keys):
                if frame.dtypes[i] == pl.Binary and key.op == "column" and self.schema.kind(key.value) == "integer":
                    frame.replace_column(i, wide_integers(frame.to_series(i), key.value, self.schema[key.value]))
        return frames

    def _grouped_query(self, keys: list[Expr], sets: list[tuple[int, ...]], values: list[tuple[str, Expr]]) -> str:
        # Keys are told apart by their bits, and adding zero turns -0.0 into 0.0.
        keys = [Expr("add", key, ZERO) if self._may_be_minus_zero(key) else key for key in keys]
        return super()._grouped_query(keys, sets, values)

    def _may_be_minus_zero(self, key: Expr) -> bool:
        if key.op == "column":
            return bool(self.schema.find(key.value)) and "Float" in self.schema[key.value].name
        if key.op in ("where", "coalesce"):
            return any(map(self._may_be_minus_zero, key.args[-2:]))
        return key.op in _MAY_GIVE_MINUS_ZERO

    def rough_size(self) -> int:
        if self.whole_table is None:
            return 0
        try:
            self.fetch(f"{self.whole_table} WHERE {_POSITION} < 0 LIMIT 0")
        except Refused:  # only MergeTree tables know their rows' positions
            return 0
        return self.fetch(f"SELECT count() AS n FROM ({self.whole_table})").item()

    def sampled(self, share: float) -> Self | None:
        """Evenly spaced runs of rows. A merge of the table's parts may move other rows into them."""
        if not (n_rows := self.rough_size()):
            return None
        spacing = n_rows / _SAMPLE_RUNS
        starts, length = [int((i + 0.5) * spacing) for i in range(_SAMPLE_RUNS)], round(share * spacing)
        runs = " OR ".join(f"{_POSITION} BETWEEN {start} AND {start + length - 1}" for start in starts)
        return replace(self, base=f"({self.whole_table} WHERE {runs}) AS {self.alias}")

    def rows(self, coding: Coding) -> Rows:
        return SqlRows(self, coding)

    def project(self, columns: Mapping[str, Expr], keep: bool) -> str:
        """ClickHouse has no lazy frame, so the result is the text of a SELECT."""
        return self.projecting(columns, keep)


@contextmanager
def open_table(driver: Any, source: str) -> Iterator[ClickHouseTable]:
    connection, whole_table = Connection.of(driver), None
    if is_query(source):
        query = f"\n{source.strip().rstrip(';')}\n"
        described = connection.fetch(f"DESCRIBE ({query})")
    else:
        name = source if _TABLE_NAME.fullmatch(source) else CLICKHOUSE.identifier(source)
        try:
            described = connection.fetch(f"DESCRIBE TABLE {name}").filter(pl.col("default_type") != "EPHEMERAL")
        except Refused as error:
            if name != source and "UNKNOWN_TABLE" in str(error):
                error.args = (f"{error} A table function or FINAL goes inside a SELECT.",)
            raise
        # A star leaves these out.
        computed = described.filter(pl.col("default_type").is_in(["MATERIALIZED", "ALIAS"]))["name"]
        query = whole_table = f"SELECT {', '.join(['*', *map(CLICKHOUSE.identifier, computed)])} FROM {name}"
    schema = Schema({name: column_type(kind) for name, kind in described.select("name", "type").rows()})
    has_no_nulls = not described["type"].str.contains("Nullable").any()
    yield ClickHouseTable(f"({query}) AS {_alias(schema)}", schema, connection, whole_table, has_no_nulls)
