"""The Python functions that a planned query calls. Each takes and returns Arrow arrays."""

import json
from contextlib import closing
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from logit_sql import execution
from logit_sql.api.checks import CHECKS
from logit_sql.api.entry import quiet_fit, warn
from logit_sql.api.fit import Fit
from logit_sql.api.methods.base import to_arrow
from logit_sql.api.scoring import reading_options, scorable
from logit_sql.design.factors import spelled
from logit_sql.design.levels import NotBinary
from logit_sql.design.segments import segments_beside
from logit_sql.engines.duckdb_table import kind_of, without_extensions
from logit_sql.engines.polars_table import PolarsTable
from logit_sql.errors import LogitError, listing
from logit_sql.expr.levels import PADDING
from logit_sql.expr.nodes import Expr, columns_in
from logit_sql.expr.schema import ColumnType, Schema
from logit_sql.interfaces.duckdb_functions.calls import CONVERSIONS, FILLER, Call
from logit_sql.interfaces.duckdb_functions.copies import Copy
from logit_sql.interfaces.duckdb_functions.fetching import fetched
from logit_sql.interfaces.duckdb_functions.inbox import Inbox
from logit_sql.interfaces.duckdb_functions.mistakes import refuse_swapped_model
from logit_sql.interfaces.duckdb_functions.plain_scoring import unknown_to_sql
from logit_sql.interfaces.duckdb_functions.planning import Planner
from logit_sql.interfaces.duckdb_functions.session import is_model_file
from logit_sql.interfaces.duckdb_functions.statements import REGISTRATIONS, addressed, held, new_call_id
from logit_sql.io import arrow
from logit_sql.io.needs import Needs, matching
from logit_sql.io.source import Source
from logit_sql.model import storage
from logit_sql.model.export import EXPORT_ARGUMENTS, sql_table
from logit_sql.model.model import Model
from logit_sql.model.scoring import PREDICT_ARGUMENTS, check_columns, column_endings, predictions
from logit_sql.options import FILE_OPTIONS, Options

Column = Any  # an Arrow array
_TRUES = pa.repeat(True, 4_096)
_MARKED = pl.selectors.by_name(FILLER).as_expr()  # a selector, as no formula may see the column


def plan(connection: Column, result: Column, arguments: Column, settings: Column) -> pa.Array:
    given = {name: value for name, value in json.loads(arguments[0].as_py()).items() if value is not None}
    registration, found = REGISTRATIONS[connection[0].as_py()], json.loads(settings[0].as_py())
    with execution.at_most(found["threads"]):
        call = Call(new_call_id(), result[0].as_py(), given, registration.id, found, asdict(execution.current()))
        planner = Planner(
            registration.session(found),
            registration.copies,
            registration.models,
            registration.view,
            registration.prefix,
        )
        return pa.array([planner.plan(call)])


def feed(address: Column, rows: Column) -> pa.Array:
    own, key = addressed(address[0].as_py())
    (own.get(key) or own.setdefault(key, Inbox())).add(rows)
    return _TRUES[: len(rows)] if len(rows) <= len(_TRUES) else pa.repeat(True, len(rows))


def fetch(token: Column, calls: Column, columns: Column, n_rows: Column, total: Column) -> pa.Array:
    """Whether the rows that the statement sees could be fetched, and so need not be fed."""
    call, inbox = Call.from_json(calls[0].as_py()), None
    if call.hashed is not None and n_rows[0].as_py():
        session = REGISTRATIONS[call.connection].session(call.settings)
        with execution.using(**call.execution):
            inbox = fetched(session, call.hashed, columns[0].as_py(), n_rows[0].as_py(), int(total[0].as_py()))
    if inbox is not None:
        held(token[0].as_py())[call.id] = inbox
    return pa.array([inbox is not None])


def _stored_text(call: Call, models: list[str | None] | None) -> str:
    name = call.stored
    if not models and is_model_file(name):
        raise LogitError(f"There is no model file {name!r}.")
    if not models or models[0] is None:
        remedy = "Store one with logit_fit" + ("." if "stored" in call.arguments else ", or give a formula to fit.")
        remedy += "" if models else " If dbt's --empty left it without rows, build it again."
        raise LogitError(f"{name!r} holds no model: it needs one row with a model column. {remedy}")
    if len(models) > 1:
        raise LogitError(f"{name!r} holds several models. Choose one, with a view or a SELECT as the argument.")
    return models[0]


def _received(call: Call, inbox: Inbox, fed: int, names: list[str]) -> PolarsTable:
    if inbox.n_rows != fed:
        raise LogitError(f"DuckDB sent {inbox.n_rows:,} rows but counted {fed:,}. Copy the source to a table first.")
    frame = inbox.frame(call.in_order) if fed else None
    if frame is None or (call.marks_domain and frame.lazy().filter(FILLER).head(1).collect().is_empty()):
        return PolarsTable.of(pl.DataFrame(schema=dict.fromkeys(names, pl.Null)))
    table = PolarsTable.of(frame if call.marks_domain else frame.drop(FILLER), names).declaring(inbox.orders)
    if call.copy is not None:
        types = REGISTRATIONS[call.connection].copies.named(call.copy).types
        table = table.describing({name: types[name] for name in table.lazy.collect_schema() if name in types})
    formula = call.arguments.get("formula")
    return table if formula is None else table.showing(Needs.of(formula, Options()).shown(names))


def _with_options(model: Model, options: Options) -> Model:
    return replace(model, design=replace(model.design, spec=replace(model.spec, options=options)))


def _result(call: Call, data: Any, models: list[str | None] | None) -> pl.DataFrame:
    formula, options = call.arguments.get("formula"), call.options
    if formula is None:
        model = storage.from_json(_stored_text(call, models), "The stored model")
        if call.result == "to_sql":
            return sql_table(model, call.only(EXPORT_ARGUMENTS))
        given = {name: getattr(options, name) for name in call.only(FILE_OPTIONS)}
        fit = Fit(_with_options(model, replace(model.options, **given)) if given else model)
    else:
        # Rows from the statement have been read and chosen already, but the model records how.
        marked = _MARKED if call.marks_domain and data.height != 0 else None
        left = options if call.file else replace(options, subset=marked, null_values=None)
        fit, data = quiet_fit(data, formula, None, left), None
        model = _with_options(fit.model, options)
        if call.result != "warnings":
            warn(fit.model)
    if call.result == "fit":
        return pl.DataFrame({"formula": [model.spec.formula.text], "model": [storage.to_json(model)]})
    labels = [key.label for key in fit.model.groups.keys]
    if [*labels, *segments_beside(call.by, labels)] != list(call.keys):
        raise LogitError(f"The stored model's groups could not be seen in advance. Name them: group_by := {labels!r}.")
    return fit.frame(call.result, data, **call.only(CHECKS[call.result].arguments if call.result in CHECKS else ()))


def _with_declared_keys(frame: pl.DataFrame, call: Call, orders: dict[str, Any]) -> pl.DataFrame:
    """A key loses its padding, but the statement casts it back to its ENUM, which knows only its own spelling."""
    for key, name in zip(call.keys, frame.columns):
        if "formula" in call.arguments or key in call.by:
            for column in matching([key], list(orders)):
                levels = sorted(orders[column], key=len, reverse=True)  # the least padded comes last, and wins
                frame = frame.with_columns(frame[name].replace({level.strip(PADDING): level for level in levels}))
    return frame


def _as_rows(frame: pl.DataFrame, n_keys: int) -> pa.Array:
    def spelled_out(key: pl.Series) -> pl.Expr:
        zone = "+00" if key.dtype == pl.Datetime else ""
        values = key.unique().drop_nulls()
        texts = pl.Series([spelled(value) + zone for value in values], dtype=pl.String)
        return pl.lit(key.replace_strict(values, texts, default=None, return_dtype=pl.String))

    keys = pl.concat_list(map(spelled_out, frame[:, :n_keys])) if n_keys else pl.lit(None, pl.List(pl.String))
    table = to_arrow(frame[:, n_keys:].with_columns(logit_keys=keys).select("logit_keys", *frame.columns[n_keys:]))
    rows = pa.StructArray.from_arrays([column.combine_chunks() for column in table.columns], table.column_names)
    return pa.ListArray.from_arrays([0, len(rows)], rows)


def finish(token: Column, calls: Column, fed: Column, columns: Column, models: Column) -> pa.Array:
    call, described = Call.from_json(calls[0].as_py()), columns[0].as_py()
    try:
        inbox, names = held(token[0].as_py()).pop(call.id, None) or Inbox(), [name for name, _ in described or ()]
        with closing(inbox), execution.using(**call.execution):
            refuse_swapped_model(call, models[0].as_py(), names)
            data = _received(call, inbox, fed[0].as_py(), names) if described else call.file
            result = _with_declared_keys(_result(call, data, models[0].as_py()), call, inbox.orders)
            rows = _as_rows(result, len(call.keys))
    except LogitError as error:
        if isinstance(error, NotBinary) and not call.file:
            session = REGISTRATIONS[call.connection].session(call.settings)
            error = error.suggesting(session.two_valued_columns(call.arguments["source"]))
        return pa.array([{"problem": str(error), "rows": None}])
    return pa.StructArray.from_arrays([pa.nulls(1, pa.string()), rows], ["problem", "rows"])


def load(token: Column, calls: Column, columns: Column, models: Column) -> pa.Array:
    """Read the model that the statement sees, and say whether it is the one that the query was written for."""
    call = Call.from_json(calls[0].as_py())
    try:
        stored = models[0].as_py()
        refuse_swapped_model(call, stored, [name for name, _ in columns[0].as_py()])
        model, digest = REGISTRATIONS[call.connection].models.read(_stored_text(call, stored))
        foreseen = digest == call.foreseen
        exprs = predictions(model, call.only(PREDICT_ARGUMENTS))
        if set(call.keys) - exprs.keys():
            if model.options.matched and "kind" not in call.arguments:
                raise LogitError("A fit with matched has no probabilities. Give kind := 'log_odds'.")
            endings = column_endings(model, call.arguments)
            remedy = f"Name them: levels := {endings!r}." if endings else "Leave out levels."
            unseen = "variables" if call.arguments.get("kind") == "contributions" else "classes"
            raise LogitError(f"The stored model's {unseen} could not be seen in advance. {remedy}")
        exprs = {name: exprs[name] for name in call.keys}
        copy = call.copy and REGISTRATIONS[call.connection].copies.named(call.copy)
        if copy and not foreseen:
            scorer = partial(_rows_of, _file_scores(call, copy, model, exprs))
        else:
            types = copy.types if copy else {name: ColumnType(kind_of(t), t) for name, t in columns[0].as_py()}
            check_columns(model, list(exprs.values()), Schema(types), call.keys)
            if lacking := unknown_to_sql(call.assumed, Schema(types)):
                raise LogitError(f"The rows need the column {listing(lacking)}, spelled as in the committed model.")
            scorer = partial(_scores, exprs)
        held(token[0].as_py())[call.id] = scorer
    except LogitError as error:
        return pa.array([{"problem": str(error), "foreseen": False}])
    return pa.array([{"problem": None, "foreseen": foreseen}])


def _file_scores(call: Call, copy: Copy, model: Model, exprs: dict[str, Expr]) -> pl.DataFrame:
    """The copy was read without knowing the model, so the scores come from the file itself."""
    with scorable(model, Source(call.file, None, reading_options(model, call.arguments)), exprs) as table:
        scores = table.project(exprs, keep=False).collect()
    if scores.height != pl.scan_parquet(copy.path, glob=False).select(pl.len()).collect().item():
        raise LogitError(
            f"The table in {call.file!r} can be found only by the model's column names, and this model could not be "
            "seen in advance. Store it in a committed table or a file."
        )
    return scores


def _rows_of(scores: pl.DataFrame, numbers: Column) -> pl.DataFrame:
    return scores[numbers.to_numpy()]


def _scores(exprs: dict[str, Expr], rows: Column) -> pl.DataFrame:
    table = pa.Table.from_struct_array(rows)
    used = table.select(matching(columns_in(exprs.values()), table.column_names) or table.column_names[:1])
    named = {f"{FILLER}{i}": expr for i, expr in enumerate(exprs.values())}
    frame = arrow.to_frame(without_extensions(used))
    return PolarsTable.of(frame).project(named, keep=False).collect(engine="in-memory")


def score(address: Column, rows: Column) -> pa.Array:
    """Each new column has its place in both lists, and is null in the one that is not of its type."""
    own, key = addressed(address[0].as_py())
    scored = own[key](rows)

    def listed(dtype: Any) -> pl.Expr:
        return pl.concat_list(pl.nth(i) if s.dtype == dtype else pl.lit(None, dtype) for i, s in enumerate(scored))

    lists = scored.with_columns(numbers=listed(pl.Float64), texts=listed(pl.String))
    return to_arrow(lists["numbers", "texts"]).to_struct_array()


def convert(name: Column, values: Column) -> pa.Array:
    arguments = pl.Series(values).list.to_array(len(values[0])).to_numpy()
    known, results = ~np.isnan(arguments).any(axis=1), np.full(len(arguments), np.nan)
    results[known] = CONVERSIONS[name[0].as_py()](*arguments[known].T)
    return pa.array(results, mask=~known)
