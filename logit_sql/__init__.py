"""Logistic regression where the data lives. Importing this also registers the Polars namespace `.logit`."""

from typing import Any

from logit_sql import convert
from logit_sql.api.entry import compare, design_matrix, fit, from_coefficients, from_json, load
from logit_sql.api.fit import Fit
from logit_sql.convert import minimum_sample_size
from logit_sql.errors import LogitError, LogitWarning
from logit_sql.interfaces import polars_namespace  # noqa: F401

__version__ = "0.1.0"
__all__ = [
    "Fit",
    "LogitError",
    "LogitWarning",
    "compare",
    "convert",
    "design_matrix",
    "fit",
    "from_coefficients",
    "from_json",
    "load",
    "minimum_sample_size",
    "register",
]


def register(con: Any) -> None:
    """Load the SQL functions (`logit`, `logit_predict` and the rest) into a DuckDB connection."""
    from logit_sql.interfaces.duckdb_functions import register

    register(con)
