"""Spark as an engine."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import polars as pl

from logit_sql.aggregate.rows import Coding, Rows
from logit_sql.engines.spark_rows import SparkRows
from logit_sql.engines.spark_session import SOURCE, running, select
from logit_sql.engines.sql_table import SqlTable
from logit_sql.errors import LogitError
from logit_sql.expr.dialects import SPARK
from logit_sql.expr.nodes import Expr
from logit_sql.expr.schema import ColumnType, Schema

_KINDS = {
    **dict.fromkeys(("byte", "short", "integer", "long"), "integer"),
    **dict.fromkeys(("float", "double", "decimal", "void"), "number"),
    **dict.fromkeys(("string", "char", "varchar"), "text"),
    **dict.fromkeys(("timestamp", "timestamp_ntz"), "timestamp"),
    "boolean": "boolean",
    "date": "date",
}


@dataclass(frozen=True)
class SparkTable(SqlTable):
    dialect = SPARK
    remote = True

    frame: Any

    @property
    def session(self) -> Any:
        return self.frame.sparkSession

    def seems_complete(self, columns: Sequence[str]) -> bool:
        return True

    def query(self, query: str) -> Any:
        with running(self.session):
            return select(self.frame, query)

    def fetch(self, query: str) -> pl.DataFrame:
        with running(self.session):
            return pl.DataFrame(self.query(query).toArrow())

    def rows(self, coding: Coding) -> Rows:
        return SparkRows(self, coding, self.query(self.selecting(coding.inputs)))

    def project(self, columns: Mapping[str, Expr], keep: bool) -> Any:
        return self.query(self.projecting(columns, keep))


@contextmanager
def open_table(frame: Any) -> Iterator[SparkTable]:
    if not hasattr(type(frame), "selectExpr"):
        remedy = "Call .to_spark() on it." if hasattr(type(frame), "to_spark") else "Pass a Spark DataFrame."
        raise LogitError(f"The data is a {type(frame).__name__} of {type(frame).__module__}. {remedy}")
    with running(frame.sparkSession):
        types = {
            f.name: ColumnType(_KINDS.get(f.dataType.typeName(), "other"), f.dataType.simpleString())
            for f in frame.schema
        }
    yield SparkTable(SOURCE, Schema(types), frame)
