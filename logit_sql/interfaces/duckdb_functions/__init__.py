"""The SQL functions. sql/functions holds their SQL, and docs/architecture.md says how they work."""

import threading
from inspect import signature
from typing import Any

import duckdb

from logit_sql.engines.duckdb_table import running
from logit_sql.errors import LogitError
from logit_sql.interfaces.duckdb_functions import execution
from logit_sql.interfaces.duckdb_functions.calls import CONVERSIONS, FUNCTIONS, Function, result_columns, template
from logit_sql.interfaces.duckdb_functions.session import EMPTIED, SETTINGS
from logit_sql.interfaces.duckdb_functions.statements import REGISTRATIONS, Registration

SQL_TYPES = {"text": "VARCHAR", "real": "DOUBLE", "count": "BIGINT", "flag": "BOOLEAN"}
_creating = threading.Lock()


def register(con: Any, dry_runs: bool = False) -> None:
    """With `dry_runs`, a statement that reads a relation which dbt has emptied gets its columns and no rows."""
    if not isinstance(con, duckdb.DuckDBPyConnection):
        raise LogitError(f"register takes a DuckDB connection, not {type(con).__name__}.")
    with running():
        leases = "SELECT view_name FROM duckdb_views() WHERE temporary AND starts_with(view_name, 'logit_lease_')"
        found = con.execute(leases).fetchall()
        registration = REGISTRATIONS[found[0][0].removeprefix("logit_lease_")] if found else _new(con, dry_runs)
        # Made afresh each time, in case standalone macros have replaced them. Those in a database are only hidden.
        _create_macros(con, registration)


def _new(con: duckdb.DuckDBPyConnection, dry_runs: bool) -> Registration:
    registration = Registration(con, dry_runs)
    with _creating, con.cursor() as cursor:  # outside any transaction, so that every cursor sees them
        _create_scalar_functions(cursor, registration.prefix)
    if not _has_scalar_functions(con, registration.prefix):  # its transaction began before they were made
        registration.prefix += f"{registration.id}_"
        _create_scalar_functions(con, registration.prefix)
    con.register(registration.view, registration)
    return registration


def _scalar_functions() -> dict[str, tuple[Any, str]]:
    """Each function, and the type that it returns."""
    functions = {
        "plan": (execution.plan, "VARCHAR"),
        "feed": (execution.feed, "BOOLEAN"),
        "fetch": (execution.fetch, "BOOLEAN"),
        "load": (execution.load, "STRUCT(problem VARCHAR, foreseen BOOLEAN)"),
        "score": (execution.score, "STRUCT(numbers DOUBLE[], texts VARCHAR[])"),
        "convert": (execution.convert, "DOUBLE"),
    }
    for result in FUNCTIONS.keys() - {"predict", "help"}:
        fields = ", ".join(f'"{name}" {SQL_TYPES[kind]}' for name, kind in result_columns(result).items())
        functions[result] = execution.finish, f"STRUCT(problem VARCHAR, rows STRUCT(logit_keys VARCHAR[], {fields})[])"
    return functions


def _has_scalar_functions(con: duckdb.DuckDBPyConnection, prefix: str) -> bool:
    # Calling a missing function would abort the caller's transaction, and listing them all is slow.
    probe = f"SELECT json_serialize_plan('SELECT {prefix}convert(NULL, NULL)') ->> 'error_type'"
    return con.execute(probe).fetchall() != [("catalog",)]


def _create_scalar_functions(con: duckdb.DuckDBPyConnection, prefix: str) -> None:
    """They belong to the whole database and outlive any cursor, so they hold nothing of a connection."""
    if _has_scalar_functions(con, prefix):
        return
    for name, (function, returns) in _scalar_functions().items():
        settings: Any = {"type": "arrow", "null_handling": "special", "side_effects": name not in ("plan", "convert")}
        con.create_function(prefix + name, function, None, con.sqltype(returns), **settings)


def _packed(function: Function) -> str:
    """Nothing is evaluated after a comparison, as `firth = true` would fail in DuckDB's words before ours."""
    compared = " OR ".join(f"""typeof("{name}") = 'BOOLEAN'""" for name in function.exposed)
    arguments = ", ".join(f"'{name}': \"{name}\"" for name in function.arguments)
    return f"if({compared}, to_json({{'{function.exposed[0]}': false}}), to_json({{{arguments}}}))"


def _create_macros(con: duckdb.DuckDBPyConnection, registration: Registration) -> None:
    prefix, statements = registration.prefix, []
    settings = ", ".join(f"'{name}': current_setting('{name}')" for name in SETTINGS)
    settings += ", 'dry_run': " + (f"contains(current_query(), '{EMPTIED}')" if registration.dry_runs else "false")
    for function in FUNCTIONS.values():
        statements.append(
            template(
                "macro",
                name=function.name,
                parameters=", ".join(f'"{name}" := NULL' for name in function.arguments),
                plan=f"{prefix}plan",
                connection=registration.id,
                result=function.result,
                arguments=_packed(function),
                settings=settings,
            )
        )
    for name, conversion in CONVERSIONS.items():
        listed = ", ".join(signature(conversion).parameters)
        statements.append(template("conversion", name=name, parameters=listed, convert=f"{prefix}convert"))
    con.execute("\n".join(statements))
