"""The tree as Polars expressions."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl

from logit_sql.expr.levels import spelled_out
from logit_sql.expr.nodes import Expr
from logit_sql.expr.operations import OPERATIONS, Operation
from logit_sql.expr.rewrite import lowered, repeats_itself, staged
from logit_sql.expr.schema import ColumnType, Schema

_STAGE = "_logit_stage_"


def named(name: str) -> pl.Expr:
    # pl.col reads "*" and "^...$" as patterns.
    return pl.selectors.by_name(name).as_expr() if name[:1] in ("*", "^") else pl.col(name)


def _applied(operation: Operation, operands: Sequence[pl.Expr]) -> pl.Expr:
    if operation.polars:
        return operation.polars(*operands)
    function = operation.numpy_function

    def on_batch(columns: Sequence[pl.Series]) -> pl.Series:
        with np.errstate(all="ignore"):
            result = pl.Series(function(*(values.to_numpy() for values in columns)))
        # NumPy was given NaN for null.
        for values in columns:
            if values.has_nulls():
                result = pl.select(pl.when(values.is_not_null()).then(result)).to_series()
        return result

    return pl.map_batches(operands, on_batch, pl.Float64, is_elementwise=True)


@lru_cache(maxsize=32)
def _enum(levels: tuple[str, ...]) -> pl.Enum:
    return pl.Enum(levels)


def _code(key: pl.Expr, levels: tuple[Any, ...], source: ColumnType | None) -> pl.Expr:
    if source and source.name == "Enum" and isinstance(levels[0], str):
        positions = {level: i for i, level in enumerate(levels)}
        return pl.lit(pl.Series([positions.get(v) for v in source.declared], dtype=pl.Int32)).gather(key.to_physical())
    if isinstance(levels[0], str):
        return key.cast(_enum(levels), strict=False).to_physical().cast(pl.Int32)
    first, last = levels[0], levels[-1]
    in_a_row = isinstance(first, int) and 0 <= first <= last < 2**31 and levels == tuple(range(first, last + 1))
    if in_a_row and source and source.kind == "integer":
        small = key.cast(pl.Int32, strict=False)
        return pl.when(small.is_between(first, last)).then(small - first if first else small)
    # Doubles let 2.0 match the level 2; only very large identifiers need integers.
    exact = isinstance(first, int) and max(map(abs, levels)) > 2**53
    values = pl.Series(levels, dtype=pl.Int128 if exact else pl.Float64)
    codes = pl.int_range(len(levels), dtype=pl.Int32, eager=True)
    return key.cast(values.dtype, strict=False).replace_strict(values, codes, default=None)


def to_polars(
    roots: Sequence[Expr], schema: Schema | None = None, read: Callable[[str], pl.Expr] = named
) -> list[pl.Expr]:
    """`read` gives the expression for a column."""
    done: dict[Expr, pl.Expr] = {}

    def render(node: Expr) -> pl.Expr:
        if node not in done:
            done[node] = build(node, [render(arg) for arg in node.args])
        return done[node]

    def build(node: Expr, args: list[pl.Expr]) -> pl.Expr:
        match node.op:
            case "column":
                return read((schema and schema.find(node.value)) or node.value)
            case "const":
                return pl.lit(node.value, pl.Float64)
            case "literal":
                return pl.lit(node.value, pl.String)
            case "code":
                key = node.args[0].args[0] if node.args[0].op == "verbatim" else node.args[0]
                known = schema and key.op == "column" and schema.find(key.value)
                return _code(args[0], node.value, schema[known] if schema and known else None)
            case "pick":
                return pl.lit(pl.Series(node.value.array)).gather(args[0])
            case "label":
                return pl.lit(pl.Series(node.value)).gather(args[0])
            case "verbatim" if schema and schema.kind(node.args[0].value) == "text":
                return args[0]  # Categoricals group and recode faster as they are.
        return _applied(OPERATIONS[node.op], args)

    return [render(root) for root in spelled_out(lowered(roots), schema, exact_first=False)]


def to_one_polars(roots: Mapping[str, Expr], read: Callable[[str], pl.Expr]) -> pl.Expr:
    """A single expression, or a struct of several. A struct's fields stand in for the columns of stages."""
    finals, stages = lowered(roots.values()), list[dict[str, Expr]]()
    if repeats_itself(Expr("together", *finals)):
        stages, finals = staged(finals, _STAGE)

    def fields(exprs: Mapping[str, Expr]) -> list[pl.Expr]:
        rendered = to_polars(list(exprs.values()), None, lambda n: pl.field(n) if n.startswith(_STAGE) else read(n))
        return [expr.alias(name) for name, expr in zip(exprs, rendered)]

    results = fields(dict(zip(roots, finals)))
    if not stages:
        return results[0] if len(results) == 1 else pl.struct(results)
    struct = pl.struct(fields(stages[0]))
    for stage in stages[1:]:
        struct = struct.struct.with_fields(fields(stage))
    result = results[0] if len(results) == 1 else pl.struct(results)
    return struct.struct.with_fields(result.alias(_STAGE)).struct.field(_STAGE)
