"""How each SQL engine spells the tree. Users' text enters SQL only through a dialect."""

from logit_sql.expr.dialects.base import Dialect
from logit_sql.expr.dialects.duckdb import DuckDB
from logit_sql.expr.dialects.postgres import Postgres
from logit_sql.expr.dialects.spark import Spark

__all__ = ["DUCKDB", "POSTGRES", "SPARK", "Dialect"]

DUCKDB, POSTGRES, SPARK = DuckDB(), Postgres(), Spark()
