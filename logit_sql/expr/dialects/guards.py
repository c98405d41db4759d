"""Conditions that stop a query with a message, for SQL that is written before its table is known."""

from logit_sql.expr.dialects.base import Dialect

# Where a dialect has no function that raises an error, the message goes to one that refuses and quotes it.
_AS_BOOLEAN = "CAST(CASE WHEN {condition} THEN 'true' ELSE {message} END AS boolean)"
_ERROR = "CASE WHEN {condition} THEN true ELSE error({message}) END"
_REQUIRED = {
    "DuckDB": _ERROR,
    "BigQuery": _ERROR,
    "PostgreSQL": _AS_BOOLEAN,
    "Snowflake": _AS_BOOLEAN,
    "Spark": "CASE WHEN {condition} THEN true ELSE CAST(raise_error({message}) AS BOOLEAN) END",
    "ClickHouse": "throwIf(NOT coalesce({condition}, false), {message}) = 0",
    "SQLite": "json_extract('true', CASE WHEN {condition} THEN '$' ELSE {message} END)",
}
_HOLDS_TEXT = {
    "DuckDB": "typeof({0}) = 'VARCHAR' OR typeof({0}) LIKE 'ENUM%'",
    "PostgreSQL": "CAST(pg_typeof({0}) AS text) "
    "!~ '^(date|time(stamp)? with.*|smallint|integer|bigint|numeric|real|double precision)$'",
    "Spark": "typeof({0}) RLIKE '^(string|char|varchar)'",
    "SQLite": "typeof({0}) = 'text'",
    "BigQuery": "REGEXP_CONTAINS(FORMAT('%T', {0}), '^[\"\\']')",  # of all literals, only text starts with a quote
}
# The other dialects have no single precision.
HOLDS_SINGLES = {
    "DuckDB": "typeof({0}) = 'FLOAT'",
    "PostgreSQL": "CAST(pg_typeof({0}) AS text) = 'real'",
    "Spark": "typeof({0}) = 'float'",
    "ClickHouse": "match(toTypeName({0}), 'Float32')",
}


def required(dialect: Dialect, condition: str, message: str) -> str:
    """True, or else an error."""
    return _REQUIRED[dialect.name].format(condition=condition, message=dialect.text(message))


def requires_text(dialect: Dialect, name: str, message: str) -> str:
    column = dialect.identifier(name)
    own = _HOLDS_TEXT.get(dialect.name)
    return required(
        dialect, f"{column} IS NULL OR {own.format(column) if own else dialect.spell('is_text', column)}", message
    )
