"""Large look-ups as LEFT JOINs to tables of levels.

A table is written into the query as one text for each column. That needs no right to create anything, leaves nothing
behind, and stays valid as long as the query does. PostgreSQL gets no join: it searches its own compact literals about
as fast, whereas a wrong guess at a row count would make it compare every row with every level.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import chain, count
from typing import NamedTuple

import numpy as np
import polars as pl

from logit_sql.expr.dialects import DUCKDB, SPARK, Dialect
from logit_sql.expr.dialects.base import without_nul
from logit_sql.expr.levels import PADDING
from logit_sql.expr.lookups import holding_large, is_large
from logit_sql.expr.nodes import Expr, column, const, is_code, pick, walk
from logit_sql.expr.rewrite import lowered, transformed
from logit_sql.expr.schema import Schema
from logit_sql.expr.to_sql import to_sql


def _type_of(values: pl.Series, dialect: Dialect) -> str:
    if values.dtype == pl.Int128:
        return "HUGEINT" if dialect is DUCKDB else "DECIMAL(38, 0)"
    return "BIGINT" if values.dtype.is_integer() else "DOUBLE"


def _duckdb_column(values: pl.Series) -> str:
    if values.dtype != pl.String:
        numbers = values.cast(pl.String).str.join(",").item()
        return f"CAST(unnest(string_split('{numbers}', ',')) AS {_type_of(values, DUCKDB)})"
    for level in values.filter(values.str.contains("\0", literal=True)):
        without_nul(level)
    letters = values.str.join("").item()
    separator = next(letter for letter in chain("|~^", map(chr, count(0xE000))) if letter not in letters)
    texts = DUCKDB.text(values.str.join(separator).item())
    return DUCKDB.spell("verbatim", f"unnest(string_split({texts}, '{separator}'))")


def _duckdb_table(table: pl.DataFrame) -> str:
    return "SELECT " + ", ".join(f"{_duckdb_column(values)} AS {values.name}" for values in table)


def _spark_table(table: pl.DataFrame) -> str:
    types = ["STRING" if values.dtype == pl.String else _type_of(values, SPARK) for values in table]
    arrays = [f"from_json({SPARK.text(json.dumps(v.to_list()))}, 'array<{t}>')" for v, t in zip(table, types)]
    return f"SELECT inline(arrays_zip({', '.join(arrays)})) AS ({', '.join(table.columns)})"


class _Spelling(NamedTuple):
    table: Callable[[pl.DataFrame], str]
    hint: str  # follows SELECT, with {0} for the table's name
    keeps_order: bool


_SPELLINGS = {
    DUCKDB.name: _Spelling(_duckdb_table, "", keeps_order=False),
    SPARK.name: _Spelling(_spark_table, " /*+ BROADCAST({0}) */", keeps_order=True),
}


class Joins(NamedTuple):
    wrappers: list[tuple[str, str]]  # for each query around the source, innermost first: the text before and after it
    columns: list[str]  # that they add
    exprs: list[Expr]  # in terms of those columns


def join_key(key: Expr, dialect: Dialect, schema: Schema) -> str:
    """DuckDB trims text more slowly than it joins it, so there only text with padding in it is trimmed."""
    (sql,) = to_sql([key], dialect, schema)
    if dialect is not DUCKDB or key.op != "text":
        return sql
    (verbatim,) = to_sql([Expr("verbatim", *key.args)], dialect, schema)
    padded = " OR ".join(f"contains({verbatim}, chr({ord(letter)}))" for letter in PADDING)
    return sql if sql == verbatim else f"(CASE WHEN {padded} THEN {sql} ELSE {verbatim} END)"


def _picked_by_branch(node: Expr, done: dict[Expr, Expr]) -> Expr | None:
    """Where gaps or unseen levels get fixed codes, their values are constants, and one join serves the rest."""

    def picked(index: Expr) -> Expr | None:
        if index.op in ("null", "code"):
            return index if index.op == "null" else pick(index, node.value.array)
        if index.op == "const":
            return const(node.value.array[int(index.value)])
        if index.op not in ("integer", "where", "coalesce"):
            return None
        conditions = index.args[: index.op == "where"]
        branches = [branch for arg in index.args[len(conditions) :] if (branch := picked(arg))]
        if len(conditions) + len(branches) < len(index.args):
            return None
        return branches[0] if index.op == "integer" else Expr(index.op, *conditions, *branches)

    return picked(done[node.args[0]]) if node.op == "pick" and is_large(node) else None


def joins(roots: Sequence[Expr], dialect: Dialect, schema: Schema, prefix: str, in_order: bool) -> Joins:
    """Keys are distinct in every table, so no row is lost or repeated. New names start with `prefix`."""
    spelling, result = _SPELLINGS.get(dialect.name), Joins([], [], lowered(roots))
    if spelling:
        result.exprs[:] = transformed(result.exprs, _picked_by_branch)
    while spelling and (ready := _next_lookups(result.exprs)):
        found: dict[Expr, Expr] = {}
        for index, lookups in ready.items():
            name = f"{prefix}levels{len(result.wrappers)}"
            key, table = _table(index, lookups, name)
            key_sql = join_key(key, dialect, schema)
            if table.dtypes[0].is_integer() and not is_code(key):
                key_sql = dialect.whole_number(key_sql, _type_of(table.to_series(), dialect))
            joined = f" LEFT JOIN ({spelling.table(table)}) AS {name} ON {key_sql} = {table.columns[0]}"
            result.wrappers.append((f"SELECT{spelling.hint.format(name)} * FROM", joined))
            result.columns.extend(table.columns)
            found |= dict(zip(lookups, map(column, table.columns[1:])))
        result.exprs[:] = transformed(result.exprs, lambda node, _, found=found: found.get(node))  # type: ignore[misc]
    if spelling and result.wrappers and in_order and not spelling.keeps_order:
        result.wrappers.insert(0, (f"SELECT *, row_number() OVER () AS {prefix}place FROM", ""))
        result.wrappers.append(("SELECT * FROM", f" ORDER BY {prefix}place"))
        result.columns.append(f"{prefix}place")
    return result


def _next_lookups(roots: Sequence[Expr]) -> dict[Expr, list[Expr]]:
    """Those that wait for no other, by the position that they share. A code's table serves its own picks too."""
    waiting, by_index = holding_large(roots), defaultdict(list)
    read_elsewhere = {*roots, *(arg for node in waiting if node.op != "pick" for arg in node.args)}
    for node in walk(roots):
        if node.op == "code" and is_large(node) and node.args[0] not in waiting:
            by_index[node] = [node] if node in read_elsewhere else []
        elif node.op == "pick" and (node.args[0] in by_index or (is_large(node) and node.args[0] not in waiting)):
            by_index[node.args[0]].append(node)
    return by_index


def _table(index: Expr, lookups: Sequence[Expr], name: str) -> tuple[Expr, pl.DataFrame]:
    """What a row is matched by, and a table of keys with each look-up's result."""
    if index.op == "code" and is_large(index):
        key, keys = index.args[0], index.value.series
    else:
        key, keys = index, pl.int_range(max(len(node.value.array) for node in lookups), eager=True)
    positions = pl.int_range(len(keys), eager=True)
    results = [positions if node.op == "code" else np.resize(node.value.array, len(keys)) for node in lookups]
    table = pl.DataFrame({f"{name}_{i}": values for i, values in enumerate([keys, *results])})
    # A large look-up's texts are known to differ, and numbers in rising order do.
    distinct = keys.dtype == pl.String or (keys[:-1] < keys[1:]).all()
    return key, table if distinct else table.filter(keys.is_first_distinct())
