"""The Python functions that a planned query calls. Each takes and returns Arrow arrays."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from logit_sql.api.checks import CHECKS
from logit_sql.api.entry import quiet_fit
from logit_sql.api.fit import Fit, to_arrow
from logit_sql.design.factors import spelled
from logit_sql.design.levels import NotBinary
from logit_sql.engines import arrow
from logit_sql.engines.duckdb_table import kind_of
from logit_sql.engines.needs import matching
from logit_sql.engines.polars_table import PolarsTable
from logit_sql.errors import LogitError
from logit_sql.expr.nodes import columns_in
from logit_sql.expr.schema import ColumnType, Schema
from logit_sql.interfaces.duckdb_functions.calls import CONVERSIONS, Call
from logit_sql.interfaces.duckdb_functions.planning import FILLER, digest
from logit_sql.interfaces.duckdb_functions.statements import Inbox, Leases
from logit_sql.results import storage
from logit_sql.results.scoring import PREDICT_ARGUMENTS, check_columns, predictions

Column = Any  # an Arrow array
_TRUES = pa.repeat(True, 4_096)


def feed(leases: Leases, token: Column, call_id: Column, rows: Column) -> pa.Array:
    held, key = leases.held(token[0].as_py()), call_id[0].as_py()
    (held.get(key) or held.setdefault(key, Inbox())).add(rows)
    return _TRUES[: len(rows)] if len(rows) <= len(_TRUES) else pa.repeat(True, len(rows))


def _stored_text(call: Call, models: list[str | None] | None) -> str:
    name = call.arguments.get("stored", call.arguments["source"])
    if not models or models[0] is None:
        remedy = "Store one with logit_fit" + ("." if "stored" in call.arguments else ", or give a formula to fit.")
        raise LogitError(f"{name!r} holds no model: it needs one row with a model column. {remedy}")
    if len(models) > 1:
        raise LogitError(f"{name!r} holds several models. Choose one, with a view or a SELECT as the argument.")
    return models[0]


def _received(inbox: Inbox, fed: int, names: list[str]) -> PolarsTable:
    if inbox.n_rows != fed:
        raise LogitError(f"DuckDB sent {inbox.n_rows:,} rows but counted {fed:,}. Copy the source to a table first.")
    if not fed:
        return PolarsTable.of(pl.DataFrame(schema=dict.fromkeys(names, pl.Null)))
    return PolarsTable.of(inbox.frame().drop(FILLER), names).declaring(inbox.orders)


def _result(call: Call, data: Any, models: list[str | None] | None) -> pl.DataFrame:
    formula, options = call.arguments.get("formula"), call.options
    if formula is None:
        stored = storage.from_json(_stored_text(call, models), "The stored model")
        fit = Fit(stored)
    else:
        fit, data = (quiet_fit(data, formula, None, options if call.file else replace(options, subset=None)), None)
    if call.result == "fit":
        # The rows arrived filtered, but the model records how they were chosen.
        design = (
            replace(fit.model.design, spec=replace(fit.model.spec, options=options)) if formula else fit.model.design
        )
        return pl.DataFrame(
            {"formula": [design.spec.formula.text], "model": [storage.to_json(replace(fit.model, design=design))]}
        )
    labels = [key.label for key in fit.model.groups.keys]
    if labels != list(call.keys):
        raise LogitError(f"The stored model's groups could not be seen in advance. Name them: group_by := {labels!r}.")
    return fit.frame(call.result, data, **call.only(CHECKS[call.result].arguments if call.result in CHECKS else ()))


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


def finish(
    leases: Leases,
    two_valued: Callable[[str], list[str]],
    token: Column,
    calls: Column,
    fed: Column,
    columns: Column,
    models: Column,
) -> pa.Array:
    call, described = Call.from_json(calls[0].as_py()), columns[0].as_py()
    try:
        inbox = leases.held(token[0].as_py()).pop(call.id, None) or Inbox()
        with closing(inbox.spool):
            data = _received(inbox, fed[0].as_py(), [name for name, _ in described]) if described else call.file
            rows = _as_rows(_result(call, data, models[0].as_py()), len(call.keys))
    except LogitError as error:
        if isinstance(error, NotBinary) and not call.file:
            error = error.suggesting(two_valued(call.arguments["source"]))
        return pa.array([{"problem": str(error), "rows": None}])
    return pa.StructArray.from_arrays([pa.nulls(1, pa.string()), rows], ["problem", "rows"])


def load(leases: Leases, token: Column, calls: Column, columns: Column, models: Column) -> pa.Array:
    """Read the model that the statement sees, and say whether it is the one that the query was written for."""
    call = Call.from_json(calls[0].as_py())
    try:
        text = _stored_text(call, models[0].as_py())
        model = storage.from_json(text, "The stored model")
        exprs = predictions(model, call.only(PREDICT_ARGUMENTS))
        if set(call.keys) - exprs.keys():
            remedy = "Leave out levels." if model.options.binary else f"Name them: levels := {model.outcome.names!r}."
            raise LogitError(f"The stored model's classes could not be seen in advance. {remedy}")
        schema = Schema({name: ColumnType(kind_of(kind), kind) for name, kind in columns[0].as_py()})
        check_columns(model, list(exprs.values()), schema, call.keys)
        leases.held(token[0].as_py())[call.id] = {name: exprs[name] for name in call.keys}
    except LogitError as error:
        return pa.array([{"problem": str(error), "foreseen": False}])
    return pa.array([{"problem": None, "foreseen": digest(text) == call.foreseen}])


def score(leases: Leases, token: Column, call_id: Column, rows: Column) -> pa.Array:
    exprs = leases.held(token[0].as_py())[call_id[0].as_py()]
    table = pa.Table.from_struct_array(rows)
    used = table.select(matching(columns_in(exprs.values()), table.column_names) or table.column_names[:1])
    named = {f"{FILLER}{i}": expr for i, expr in enumerate(exprs.values())}
    scored = PolarsTable.of(arrow.to_frame(used)).project(named, keep=False).collect(engine="in-memory")
    first = scored.to_series()
    answer = scored.select(
        numbers=pl.lit(None, pl.List(pl.Float64)) if first.dtype == pl.String else pl.concat_list(pl.all()),
        label=first if first.dtype == pl.String else pl.lit(None, pl.String),
    )
    return to_arrow(answer).to_struct_array()


def convert(name: Column, values: Column) -> pa.Array:
    arguments = pl.Series(values).list.to_array(len(values[0])).to_numpy()
    known, results = ~np.isnan(arguments).any(axis=1), np.full(len(arguments), np.nan)
    results[known] = CONVERSIONS[name[0].as_py()](*arguments[known].T)
    return pa.array(results, mask=~known)
