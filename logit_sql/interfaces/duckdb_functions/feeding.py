"""The part of a result's query that brings the rows to Python."""

from dataclasses import replace

from logit_sql.design.segments import segment_formula
from logit_sql.engines.duckdb_table import checked_condition
from logit_sql.expr.dialects import DUCKDB
from logit_sql.interfaces.duckdb_functions.calls import FILLER, Call, template
from logit_sql.interfaces.duckdb_functions.fetching import hashed, is_large_table
from logit_sql.interfaces.duckdb_functions.session import Session, described, relation
from logit_sql.interfaces.duckdb_functions.statements import address
from logit_sql.io.needs import Needs
from logit_sql.options import Argument, Options

text = DUCKDB.text


def feed_query(call: Call, rows: str, session: Session, prefix: str) -> str:
    """A query that leaves the rows in the call's inbox, and returns their number."""
    needed, table = _needed(call, rows), call.arguments["source"]
    fed = template("feed", feed=prefix + "feed", address=address("token", call.id), needed=needed)
    # A subset may hold a query, which must run only once; and a checksum cannot tell the order of the rows.
    if call.options.subset is not None or call.in_order or rows != relation(table):
        return fed
    if not is_large_table(session, table) or (query := hashed(session, needed)) is None:
        return fed
    return template(
        "fetch",
        fetch=prefix + "fetch",
        call=text(replace(call, hashed=query).to_json()),
        hashed=query,
        columns=described(f"({query})"),
        table=table,
        fed=fed,
    )


def _needed(call: Call, rows: str) -> str:
    # Another model may read any column.
    formula, wanted = None if "other" in call.arguments else call.arguments.get("formula"), "true"
    if formula is not None and not (needs := Needs.of(formula, replace(call.options, subset=None))).all_others:
        beside = [*call.by, *filter(None, [Argument("text", "").checked("time", call.arguments.get("time", ""))])]
        names = (*needs.names, *Needs.of(segment_formula(beside), Options()).names)
        # One list, since DuckDB is slow to bind a comparison for each name.
        wanted = f"lower(trim(name)) IN list_transform([{', '.join(map(text, names))}], lambda own: lower(trim(own)))"
    subset = checked_condition(call.options.subset or "true")
    filling = "row_number() OVER () > 0" if call.in_order else "true"  # numbering rows keeps them in one thread
    if call.marks_domain:
        subset, filling = "true", f"{filling} AND (\n{subset}\n)"
    return template("needed", source=rows, wanted=wanted, filler=FILLER, filling=filling, subset=subset)
