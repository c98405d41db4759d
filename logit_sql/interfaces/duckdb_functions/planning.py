"""Writing the query for a call, while DuckDB binds the statement."""

import hashlib
import json
import uuid
import weakref
from contextlib import suppress
from dataclasses import replace
from typing import Any

import duckdb
import pyarrow as pa

from logit_sql.design.factors import spelled
from logit_sql.engines.cells import MISSING
from logit_sql.engines.duckdb_table import DuckDBTable, checked_condition, single_select
from logit_sql.engines.files import file_format, names_file
from logit_sql.engines.needs import Needs
from logit_sql.engines.sql_table import is_query
from logit_sql.errors import LogitError, listing
from logit_sql.expr.dialects import DUCKDB
from logit_sql.expr.nodes import columns_in
from logit_sql.expr.to_sql import to_sql
from logit_sql.formula.parser import parse
from logit_sql.inference import hints
from logit_sql.interfaces.duckdb_functions.calls import Call, result_columns, template
from logit_sql.options import FILE_OPTIONS, OPTIONS, Argument, checked_arguments
from logit_sql.results import storage
from logit_sql.results.model import Model
from logit_sql.results.schemas import key_names
from logit_sql.results.scoring import PREDICT_ARGUMENTS, output_names, predictions

FILLER = "logit_filler"
_KEY_TYPES = {"integer": "BIGINT", "number": "DOUBLE", "boolean": "BOOLEAN", "date": "DATE", "timestamp": "TIMESTAMP"}
_CSV_TYPES: dict[str | None, str] = {"text": "VARCHAR", "boolean": "BOOLEAN"}
text, identifier = DUCKDB.text, DUCKDB.identifier


def digest(model_json: str) -> str:
    return hashlib.sha256(model_json.encode()).hexdigest()


def _relation(source: str) -> str:
    return f"query({text(single_select(source))})" if is_query(source) else f"query_table({text(source)})"


def _is_local_file(source: str) -> bool:
    return names_file(source) and "://" not in source


def _models(stored: str) -> str:
    """A query for the stored models: two at most, which is enough to know that there are too many."""
    if stored.lower().endswith(".json") and not is_query(stored):
        return f"SELECT list(content) FROM read_text({text(stored)})"
    # The empty branch supplies the column where the table lacks it, so that the refusal is ours.
    rows = f"FROM {_relation(stored)} UNION ALL BY NAME SELECT NULL AS model WHERE false"
    return f"SELECT list(model) FROM (SELECT model::VARCHAR AS model FROM ({rows}) LIMIT 2)"


def _described(relation: str) -> str:
    return f"SELECT list([column_name, column_type]) FROM (DESCRIBE FROM {relation})"


class Planner:
    def __init__(self, suffix: str, con: duckdb.DuckDBPyConnection) -> None:
        self._names = {name: f"logit_{name}_{suffix}" for name in ("lease", "feed", "load", "score")}
        self._suffix, self._con = suffix, weakref.ref(con)

    def plan(self, results: pa.ChunkedArray, arguments: pa.ChunkedArray) -> pa.Array:
        given = {name: value for name, value in json.loads(arguments[0].as_py()).items() if value is not None}
        call = Call(uuid.uuid4().hex, results[0].as_py(), given)
        try:
            for name in ("source", "stored", "formula"):
                if name in given or name == "source" or (name == "stored" and call.result == "predict"):
                    Argument("text", "").checked(name, given.get(name))
            query = self._predict(call) if call.result == "predict" else self._result(call)
        except LogitError as error:
            query = f"FROM query(error({text(str(error).replace(chr(0), ''))}))"
        return pa.array([query])

    def _cursor(self) -> duckdb.DuckDBPyConnection:
        """It sees neither temporary tables nor uncommitted rows, so what it finds is only ever a hint."""
        con = self._con()
        if con is None:
            raise duckdb.ConnectionException("closed")
        return con.cursor()

    def _foreseen(self, stored: str) -> tuple[Model, str] | tuple[None, None]:
        with suppress(duckdb.Error, LogitError, ValueError, TypeError), self._cursor() as cursor:
            if not is_query(stored):  # a query may be slow, or have effects
                ((found,),) = cursor.execute(_models(stored)).fetchall()[0]
                return storage.from_json(found), digest(found)
        return None, None

    def two_valued_columns(self, source: str) -> list[str]:
        with suppress(duckdb.Error, LogitError), self._cursor() as cursor:
            return (
                []
                if is_query(source)
                else hints.two_valued_columns(DuckDBTable.of(cursor.sql(f"FROM {_relation(source)}")))
            )
        return []

    def _result(self, call: Call) -> str:
        given, options = call.arguments, call.options
        source, formula, stored = given["source"], given.get("formula"), given.get("stored")
        if options.pushdown:
            raise LogitError(
                "pushdown does not apply in SQL, where rows must flow within the statement. Use it from Python."
            )
        keys = dict.fromkeys(options.group_by, "VARCHAR")
        wanted, fed, columns, models = "true", "NULL::BIGINT", "NULL::VARCHAR[][]", "NULL::VARCHAR[]"
        if formula is None:
            if unused := [name for name in call.only(OPTIONS) if name not in ("group_by", *FILE_OPTIONS)]:
                raise LogitError(f"The options {listing(unused)} need a formula, as the second argument.")
            models, (model, _) = _models(stored or source), self._foreseen(stored or source)
            if model is not None and not keys:
                keys = {key.label: _KEY_TYPES.get(key.kind, "VARCHAR") for key in model.groups.keys}
        elif stored is not None:
            raise LogitError("Give a formula to fit, or a stored model to check, not both.")
        elif not parse(formula, ["."]).has_dot:
            names = Needs.of(formula, replace(options, subset=None)).names
            wanted = " OR ".join(f"lower(trim(name)) = lower(trim({text(name)}))" for name in names)
        typed_by = None
        if formula is not None or stored is not None:
            by_duckdb = file_format(source) == "parquet" and (options.subset is not None or options.group_by)
            if _is_local_file(source) and not by_duckdb:
                # The count is not needed, but it lets DuckDB refuse a file that its settings put out of reach.
                call, fed = replace(call, file=source), f"SELECT count(*) FROM glob({text(source)})"
            else:
                typed_by, subset = _relation(source), checked_condition(options.subset or "true")
                rows = {
                    "source": typed_by,
                    "wanted": wanted,
                    "filler": FILLER,
                    "subset": subset,
                    "call_id": text(call.id),
                }
                fed, columns = template("feed", **rows, **self._names), _described(typed_by)
        keys = {} if call.result == "fit" else keys
        selection = []
        for i, ((name, kind), alias) in enumerate(
            zip(keys.items(), key_names(list(keys), call.result) if keys else ())
        ):
            value = f"result.logit_keys[{i + 1}]"
            if typed_by and formula is not None:
                value = f"cast_to_type({value}, (SELECT {identifier(name)} FROM {typed_by} LIMIT 0))"
            selection.append(f"{value if kind == 'VARCHAR' else f'CAST({value} AS {kind})'} AS {identifier(alias)}")
        selection += [f"result.{identifier(name)}" for name in result_columns(call.result)]
        return template(
            "result",
            finish=f"logit_{call.result}_{self._suffix}",
            call=text(replace(call, keys=tuple(keys)).to_json()),
            selection=", ".join(selection),
            **{"fed": fed, "columns": columns, "models": models} | self._names,
        )

    def _predict(self, call: Call) -> str:
        given = call.arguments
        arguments: dict[str, Any] = checked_arguments(call.only(PREDICT_ARGUMENTS), PREDICT_ARGUMENTS)
        (model, foreseen), pinned = self._foreseen(given["stored"]), []
        if model is None or "levels" in given:
            classes = [spelled(level) for level in Argument("list", "").checked("levels", given.get("levels", []))]
            names, foreseen = output_names(arguments, classes), None
            in_sql = ["NULL"] * len(names)
        else:
            columns = predictions(model, arguments)
            names, in_sql = list(columns), to_sql(list(columns.values()), DUCKDB)
            kinds = {name: model.spec.schema.kind(name) for name in columns_in(columns.values())}
            pinned = [f"{text(name)}: '{_CSV_TYPES[kind]}'" for name, kind in kinds.items() if kind in _CSV_TYPES]
        source = _relation(given["source"])
        if _is_local_file(given["source"]) and file_format(given["source"]) == "csv":
            # Left to itself, the reader makes Yes and No Boolean, and settles types on the first rows.
            types = ", types = {" + ", ".join(pinned) + "}" if pinned else ""
            settings = f"sample_size = -1, nullstr = [{', '.join(map(text, MISSING))}]{types}"
            source = (
                f"read_csv({text(given['source'])}, auto_type_candidates = ['BIGINT', 'DOUBLE', 'VARCHAR'], {settings})"
            )
        selection = []
        for i, name in enumerate(names):
            by_python = "logit_by_python." + ("label" if arguments.get("kind") == "class" else f"numbers[{i + 1}]")
            selection.append(
                f"CASE WHEN logit_foreseen THEN logit_in_sql.c{i} ELSE {by_python} END AS {identifier(name)}"
            )
        return template(
            "predict",
            call=text(replace(call, keys=tuple(names), foreseen=foreseen).to_json()),
            call_id=text(call.id),
            in_sql="{" + ", ".join(f"'c{i}': {expression}" for i, expression in enumerate(in_sql)) + "}",
            selection=", ".join(selection),
            **{"source": source, "columns": _described(source), "models": _models(given["stored"])} | self._names,
        )
