"""Logistic regression where the data lives. Importing this also registers the Polars namespace `.logit`.

The examples in docstrings assume `import logit_sql` and `import polars as pl`, and read the repository's
examples/students.csv.
"""

from __future__ import annotations

from logit_sql import convert
from logit_sql.api.comparing import compare_auc
from logit_sql.api.design_matrix import design_matrix
from logit_sql.api.entry import compare, fit, from_coefficients, from_json, load
from logit_sql.api.fit import Fit
from logit_sql.api.side_by_side import publication_table
from logit_sql.api.typedefs import DuckDBConnection
from logit_sql.convert import minimum_sample_size
from logit_sql.errors import LogitError, LogitWarning
from logit_sql.interfaces import polars_namespace  # noqa: F401

__version__ = "0.1.0"
__all__ = [
    "Fit",
    "LogitError",
    "LogitWarning",
    "compare",
    "compare_auc",
    "convert",
    "design_matrix",
    "fit",
    "from_coefficients",
    "from_json",
    "load",
    "minimum_sample_size",
    "publication_table",
    "register",
]


def register(con: DuckDBConnection) -> None:
    """Load the SQL functions (`logit`, `logit_predict` and the rest) into a DuckDB connection.

    Parameters
    ----------
    con : duckdb.DuckDBPyConnection
        Loading them a second time changes nothing.

    Examples
    --------
    >>> import duckdb
    >>> con = duckdb.connect()
    >>> logit_sql.register(con)
    >>> con.sql("SELECT term FROM logit('examples/students.csv', 'result ~ hours', event := 'Passed')").fetchall()
    [('(Intercept)',), ('hours',)]
    """
    from logit_sql.interfaces.duckdb_functions import register

    register(con)
