"""The SQL functions. sql/functions holds their SQL, and docs/architecture.md says how they work."""

import uuid
from collections.abc import Callable
from functools import partial
from inspect import signature
from typing import Any

import duckdb

from logit_sql.engines.duckdb_table import running
from logit_sql.errors import LogitError
from logit_sql.interfaces.duckdb_functions import execution
from logit_sql.interfaces.duckdb_functions.calls import CONVERSIONS, FUNCTIONS, result_columns, template
from logit_sql.interfaces.duckdb_functions.planning import Planner
from logit_sql.interfaces.duckdb_functions.statements import Leases

_SQL_TYPES = {"text": "VARCHAR", "real": "DOUBLE", "count": "BIGINT", "flag": "BOOLEAN"}


def register(con: Any) -> None:
    if not isinstance(con, duckdb.DuckDBPyConnection):
        raise LogitError(f"register takes a DuckDB connection, not {type(con).__name__}.")
    with running():
        leases = "SELECT view_name FROM duckdb_views() WHERE temporary AND starts_with(view_name, 'logit_lease_')"
        if not con.execute(leases).fetchall():
            _register(con)


def _register(con: duckdb.DuckDBPyConnection) -> None:
    # Scalar functions belong to the whole database but die with their connection, so each has its own.
    suffix, leases = uuid.uuid4().hex[:12], Leases()

    def create(name: str, function: Callable[..., Any], returns: str, is_pure: bool = False) -> None:
        settings: Any = {"type": "arrow", "null_handling": "special", "side_effects": not is_pure}
        con.create_function(f"logit_{name}_{suffix}", function, None, con.sqltype(returns), **settings)

    planner = Planner(suffix, con)
    create("plan", lambda result, arguments: planner.plan(result, arguments), "VARCHAR", is_pure=True)
    create("feed", lambda token, call_id, rows: execution.feed(leases, token, call_id, rows), "BOOLEAN")
    create(
        "load",
        lambda token, call, columns, models: execution.load(leases, token, call, columns, models),
        "STRUCT(problem VARCHAR, foreseen BOOLEAN)",
    )
    create(
        "score",
        lambda token, call_id, rows: execution.score(leases, token, call_id, rows),
        "STRUCT(numbers DOUBLE[], label VARCHAR)",
    )
    finish = partial(execution.finish, leases, planner.two_valued_columns)
    statements = []
    for function in FUNCTIONS.values():
        if function.result != "predict":
            fields = ", ".join(f'"{name}" {_SQL_TYPES[kind]}' for name, kind in result_columns(function.result).items())
            returns = f"STRUCT(problem VARCHAR, rows STRUCT(logit_keys VARCHAR[], {fields})[])"
            create(
                function.result,
                lambda token, call, fed, columns, models: finish(token, call, fed, columns, models),
                returns,
            )
        parameters = [*function.positional, *(f'"{name}" := NULL' for name in function.named)]
        arguments = ", ".join(f"'{name}': \"{name}\"" for name in (*function.positional, *function.named))
        settings = {"name": function.name, "plan": f"logit_plan_{suffix}", "result": function.result}
        statements.append(template("macro", parameters=", ".join(parameters), arguments=arguments, **settings))
    create("convert", lambda name, values: execution.convert(name, values), "DOUBLE", is_pure=True)
    for name, conversion in CONVERSIONS.items():
        listed = ", ".join(signature(conversion).parameters)
        statements.append(template("conversion", name=name, parameters=listed, convert=f"logit_convert_{suffix}"))
    con.execute("\n".join(statements))
    con.register(f"logit_lease_{suffix}", leases)
