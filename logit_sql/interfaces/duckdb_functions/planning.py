"""Writing the query for a call, while DuckDB binds the statement."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from logit_sql.api.scoring import needs_of, reading_options
from logit_sql.design.factors import spelled
from logit_sql.design.segments import expression_kind, segment_formula, segments_beside
from logit_sql.design.spec import Spec
from logit_sql.engines.sql_table import is_query
from logit_sql.errors import LogitError, listing, redacted
from logit_sql.expr.dialects import DUCKDB
from logit_sql.expr.nodes import columns_in
from logit_sql.expr.schema import ColumnType, Schema
from logit_sql.interfaces.duckdb_functions.calls import UNGROUPED_RESULTS, Call, result_columns, template
from logit_sql.interfaces.duckdb_functions.copies import ROW_NUMBER, Copies, parquet_relation
from logit_sql.interfaces.duckdb_functions.feeding import feed_query
from logit_sql.interfaces.duckdb_functions.help import help_query
from logit_sql.interfaces.duckdb_functions.mistakes import refuse_misplaced
from logit_sql.interfaces.duckdb_functions.models import Models
from logit_sql.interfaces.duckdb_functions.plain_scoring import in_stages, is_text, may_bind, with_columns
from logit_sql.interfaces.duckdb_functions.session import (
    Session,
    before_emptying,
    described,
    relation,
    stored_models,
    unquoted,
)
from logit_sql.interfaces.duckdb_functions.statements import address
from logit_sql.io.files import could_name_table, data_files, file_format
from logit_sql.io.needs import Needs
from logit_sql.io.scans import is_remote_text, scan_query
from logit_sql.io.source import Source
from logit_sql.model.model import Model
from logit_sql.model.schemas import key_names
from logit_sql.model.scoring import PREDICT_ARGUMENTS, check_columns, output_names, predictions
from logit_sql.options import FILE_OPTIONS, OPTIONS, Argument, Options, checked_arguments

_KEY_TYPES = {"integer": "BIGINT", "number": "DOUBLE", "boolean": "BOOLEAN", "date": "DATE", "timestamp": "TIMESTAMP"}
text, identifier = DUCKDB.text, DUCKDB.identifier


def _refusal(error: LogitError, call: Call) -> str:
    message, source = str(error).replace(chr(0), ""), str(call.arguments.get("source"))
    if redacted(source) == source:
        return f"FROM query(error({text(message)}))"
    # DuckDB quotes the statement in an error of binding, so this one comes later. If the statement asks for
    # a column that is not known here, DuckDB lists those that are, and so shows the message.
    columns = [message, *(() if call.result == "predict" else result_columns(call.result))]
    return f"SELECT {', '.join(f'NULL AS {identifier(name)}' for name in columns)} LIMIT error({text(message)})"


@dataclass(frozen=True)
class Planner:
    session: Session
    copies: Copies
    models: Models
    lease: str  # the name of the connection's view of leases
    prefix: str  # of the names of its scalar functions

    def plan(self, call: Call) -> str:
        try:
            if call.result == "help":
                return help_query(call.arguments.get("name"))
            refuse_misplaced(call, self.session)
            call = _with_plain_sources(call)
            source = call.arguments.get("source", "")
            files = self.session.local_files(source) if call.reads_rows else None
        except LogitError as error:
            return _refusal(error, call)
        if files is None or file_format(source) or not could_name_table(source):
            return self._query(replace(call, file=files))
        return template(
            "table_or_folder",
            probe=text(f"FROM {source}"),
            as_folder=text(self._query(replace(call, file=files))),
            as_table=text(self._query(call)),
            cte=text(rf'\b{re.escape(source)}"?\s*(\([^()]*\)\s*)?AS\s*(NOT\s+)?(MATERIALIZED\s*)?\('),
            refusal=text(f"{source!r} names both a folder and a CTE. Write './{source}' or 'FROM {source}'."),
        )

    def _query(self, call: Call) -> str:
        try:
            call = self._scanned(call)
            query = self._predict(call) if call.result == "predict" else self._result(call)
            return f"FROM ({query}) LIMIT 0" if call.dry_run else query
        except LogitError as error:
            return _refusal(error, call)

    def _scanned(self, call: Call) -> Call:
        """The call with a SELECT as its source, where that is for one of DuckDB's readers."""
        given, options, needs = call.arguments, call.only_options(FILE_OPTIONS), Needs()
        if not call.reads_rows:
            return call
        source = os.path.abspath(os.path.expanduser(call.file)) if call.file else given["source"]
        if "stored" in given and is_remote_text(source) and (model := self._foreseen(given["stored"])[0]):
            options, needs = reading_options(model, given), needs_of(model, {})
        query = scan_query(source, self.session.fetch, options, needs)
        if is_query(checked := query or source) and redacted(checked) != checked:
            self.session.refuse_unreadable(checked)
        if query is None:
            return call
        if "formula" in given:
            Source(source if is_remote_text(source) else None, None, options).refuse_unused_options()
        return replace(call, file=None, scan=query)

    def _foreseen(self, stored: str) -> tuple[Model, str] | tuple[None, None]:
        with suppress(LogitError):
            if (found := self.session.stored_model(stored)) is not None:
                return self.models.read(found)
        return None, None

    def _result(self, call: Call) -> str:
        given, options = call.arguments, call.options
        formula, stored = given.get("formula"), given.get("stored")
        if options.pushdown:
            raise LogitError(
                "pushdown does not apply in SQL, where rows must flow within the statement. Use it from Python."
            )
        if formula is not None and stored is not None:
            raise LogitError("Give a formula to fit, or a stored model to check, not both.")
        keys, models = dict.fromkeys(options.group_by, "VARCHAR"), "NULL::VARCHAR[]"
        if formula is None:
            if unused := [name for name in call.only(OPTIONS) if name not in ("group_by", *FILE_OPTIONS)]:
                raise LogitError(f"The options {listing(unused)} need a formula, as the second argument.")
            models, (model, _) = stored_models(call.stored), self._foreseen(call.stored)
            if model is not None and not keys:
                keys = {key.label: _KEY_TYPES.get(key.kind, "VARCHAR") for key in model.groups.keys}
        elif call.scan is None:
            Source(call.file, None, options).refuse_unused_options()
        call, rows = self._rows(call) if call.reads_rows else (call, None)
        if call.dry_run and formula is not None and rows and (schema := self.session.schema(rows)):
            Spec.bind(formula, options, schema)  # nothing will run, and a dry run is for finding such faults
        keys = {} if call.result in UNGROUPED_RESULTS else keys
        typed_by: dict[str, str | None] = dict.fromkeys(keys if rows and formula is not None else (), rows)
        for by in segments_beside(call.by, list(keys)):
            kind = expression_kind(by)
            keys[by], typed_by[by] = _KEY_TYPES.get(kind or "", "VARCHAR"), None if kind else rows
        return template(
            "result",
            finish=self.prefix + call.result,
            lease=self.lease,
            call=text(replace(call, keys=tuple(keys)).to_json()),
            selection=_selection(call.result, keys, typed_by),
            fed=feed_query(call, rows, self.session, self.prefix) if rows else "NULL::BIGINT",
            columns=described(rows) if rows else "NULL::VARCHAR[][]",
            models=models,
        )

    def _rows(self, call: Call) -> tuple[Call, str | None]:
        """The relation that the statement sends rows from; None where Python reads the files by itself."""
        options, formula = call.options, call.arguments.get("formula")
        if call.file is None:
            return call, relation(call.scan or call.arguments["source"])
        paths, kind = data_files(call.file)
        # A subset is in the statement's own dialect and scope, and a key has its source's type.
        if not call.by and (formula is None or (options.subset is None and not options.group_by)):
            return call, None
        if kind == "parquet":
            return replace(call, file=None), parquet_relation(call.file, paths)
        if formula is None:
            return call, None
        needs = Needs.of(formula, options)
        dates = Needs.of(segment_formula(call.by), Options()).dates
        needs = replace(needs, names=(*needs.names, *dates), dates=(*needs.dates, *dates))
        copy = self.copies.of(call.file, replace(needs, carry_others=not needs.all_others), options)
        return replace(call, file=None, copy=str(copy.path)), copy.relation

    def _predict(self, call: Call) -> str:
        given = call.arguments
        arguments: dict[str, Any] = checked_arguments(call.only(PREDICT_ARGUMENTS), PREDICT_ARGUMENTS)
        model, foreseen = (None, None) if "levels" in given else self._foreseen(given["stored"])
        if model is None:
            classes = [spelled(level) for level in Argument("list", "").checked("levels", given.get("levels", []))]
            names = output_names(arguments, classes)
            texts = [is_text(arguments, i, len(names)) for i in range(len(names))]
            needs, options = Needs(carry_others=True, scoring=True), call.only_options(FILE_OPTIONS)
        else:
            columns = predictions(model, arguments)
            names = list(columns)
            texts = [expr.op == "label" for expr in columns.values()]
            needs, options = needs_of(model, columns), reading_options(model, given)
        source, handed = relation(call.scan or given["source"]), "_logit_sql_row"
        types: dict[str, ColumnType] = {}
        if (files := call.file) is not None:
            paths, kind = data_files(files)
            if kind == "parquet":
                source, call = parquet_relation(files, paths), replace(call, file=None)
            else:
                copy = self.copies.of(files, needs, options, numbered=True)
                source, call = copy.relation, replace(call, copy=str(copy.path))
                handed, types = f"_logit_sql_row.{ROW_NUMBER}", copy.types
        if model is not None and call.copy:
            check_columns(model, list(columns.values()), Schema(types))
        schema = None if model is None or call.copy else self.session.schema(source)
        if model is not None and schema is not None and call.dry_run:
            check_columns(model, list(columns.values()), schema, names)
        if model is not None and may_bind(model, columns, schema):
            rows, stage_columns, in_sql = in_stages(columns, model.assumed_schema)
        else:
            rows, stage_columns, in_sql, foreseen = "logit_rows", [], ["NULL"] * len(names), None
        if foreseen and schema is None and not call.copy:
            call = replace(call, assumed=tuple(columns_in(columns.values())))
        written = {name: found.written for name, found in types.items() if found.written}
        stage_columns += [ROW_NUMBER, *written.values()] if call.copy else []
        replaced = ", ".join(f"{twin} AS {identifier(name)}" for name, twin in written.items())
        selection = []
        for i, name in enumerate(names):
            by_python = f"_logit_sql_by_python.{'texts' if texts[i] else 'numbers'}[{i + 1}]"
            selection.append(f"if(_logit_sql_foreseen, _logit_sql_in_sql.c{i}, {by_python}) AS {identifier(name)}")
        return template(
            "predict",
            lease=self.lease,
            load=self.prefix + "load",
            score=self.prefix + "score",
            call=text(replace(call, keys=tuple(names), foreseen=foreseen).to_json()),
            address=address("token", call.id),
            source=with_columns(source, call.assumed),
            handed=handed,
            columns=described(source),
            models=stored_models(given["stored"]),
            staged=rows,
            hidden="".join(f", {name}" for name in stage_columns),
            replaced=f" REPLACE ({replaced})" if replaced else "",
            in_sql="{" + ", ".join(f"'c{i}': {expression}" for i, expression in enumerate(in_sql)) + "}",
            selection=", ".join(selection),
        )


def _with_plain_sources(call: Call) -> Call:
    sources = call.only(("source", "stored"))
    if call.dry_run and "formula" not in call.arguments:  # a model that is still there can tell the result's columns
        sources["stored" if "stored" in sources else "source"] = before_emptying(call.stored)
    return replace(call, arguments=call.arguments | {name: unquoted(value) for name, value in sources.items()})


def _selection(result: str, keys: dict[str, str], typed_by: dict[str, str | None]) -> str:
    """Keys travel as text, and get their types back from the source or else from the model."""
    selection = []
    for i, ((name, kind), alias) in enumerate(zip(keys.items(), key_names(list(keys), result) if keys else ())):
        value = f"result.logit_keys[{i + 1}]"
        if source := typed_by.get(name):
            value = f"cast_to_type({value}, (SELECT {identifier(name)} FROM {source} LIMIT 0))"
        selection.append(f"{value if kind == 'VARCHAR' else f'CAST({value} AS {kind})'} AS {identifier(alias)}")
    return ", ".join([*selection, *(f"result.{identifier(name)}" for name in result_columns(result))])
