"""The tree as Polars expressions."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import polars as pl

from logit_sql import execution
from logit_sql.expr.levels import PADDING, spelled_out
from logit_sql.expr.lookups import holding_large
from logit_sql.expr.nodes import Expr, Levels
from logit_sql.expr.operations import OPERATIONS, Operation
from logit_sql.expr.rewrite import lowered, repeats_itself, staged
from logit_sql.expr.schema import ColumnType, Schema

_STAGE = "_logit_stage_"
_SPARSEST, _SMALL_SPAN = 16, 65_536  # whole numbers that lie closer than either are found by their place in an array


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


def _among_texts(key: pl.Expr, levels: Levels, texts: Callable[[], pl.Series]) -> pl.Expr:
    """An Enum is a hash table that is built once, where `replace_strict` would build one for each batch."""
    if "enum" not in levels.derived:
        levels.derived["enum"] = pl.Enum(texts()).to_dtype_expr()  # or each cast would hash the levels again
    return key.cast(levels.derived["enum"], strict=False).to_physical().cast(pl.Int32)


def _among_numbers(key: pl.Expr, levels: Levels) -> pl.Expr:
    values = levels.series
    if len(levels) <= execution.current().literal_levels:
        return key.replace_strict(values, pl.int_range(len(levels), dtype=pl.Int32, eager=True), default=None)

    def digits(number: pl.Expr) -> pl.Expr:
        if values.dtype.is_float():  # equal doubles have equal bits, but for the two zeros
            number = pl.when(number == 0).then(0.0).otherwise(number).reinterpret(dtype=pl.Int64)
        return number.cast(pl.String)

    return _among_texts(digits(key), levels, lambda: pl.select(digits(pl.lit(values))).to_series())


def _among_integers(key: pl.Expr, levels: Levels, source: ColumnType | None) -> pl.Expr:
    values = levels.series
    if "span" not in levels.derived:
        levels.derived["span"] = values.min(), values.max(), values.is_sorted()
    low, high, in_order = levels.derived["span"]
    whole = key.cast(values.dtype, strict=False)
    if not source or source.kind != "integer":  # 2.0 matches the level 2, and 2.5 does not
        whole = pl.when(whole.cast(pl.Float64) == key.cast(pl.Float64)).then(whole)
    if high - low >= max(_SPARSEST * len(levels), _SMALL_SPAN) or values.dtype != pl.Int64:
        return _among_numbers(whole, levels)
    offset = pl.when(whole.is_between(low, high)).then(whole - low if low else whole)
    if in_order and high - low + 1 == len(levels):
        return offset.cast(pl.Int32)
    if "positions" not in levels.derived:
        empty = pl.repeat(None, high - low + 1, dtype=pl.Int32, eager=True)
        levels.derived["positions"] = empty.scatter(values - low, np.arange(len(levels), dtype=np.int32))
    return pl.lit(levels.derived["positions"]).gather(offset)


def _code(key: pl.Expr, levels: Levels, source: ColumnType | None) -> pl.Expr:
    values = levels.series
    if values.dtype == pl.String:
        return _among_texts(key, levels, lambda: values)
    if values.dtype.is_integer():
        return _among_integers(key, levels, source)
    return _among_numbers(key.cast(pl.Float64, strict=False), levels)


def to_polars(
    roots: Sequence[Expr], schema: Schema | None = None, read: Callable[[str], pl.Expr] = named
) -> list[pl.Expr]:
    """`read` gives the expression for a column."""
    done: dict[Expr, pl.Expr] = {}

    def render(node: Expr) -> pl.Expr:
        if node not in done:
            done[node] = build(node, [render(arg) for arg in node.args])
        return done[node]

    def column_under(key: Expr) -> tuple[Expr, ColumnType | None]:
        untrimmed = key.args[0] if key.op == "trim" else key
        origin = untrimmed.args[0] if untrimmed.op == "verbatim" else untrimmed
        return origin, schema[origin.value] if schema and origin.op == "column" and schema.find(origin.value) else None

    def by_category(key: Expr, function: Callable[[pl.Expr], pl.Expr]) -> pl.Expr | None:
        """A function of an Enum's text, computed for each category rather than each row."""
        origin, source = column_under(key)
        if not source or not (categories := source.dictionary or (source.name == "Enum" and source.declared)):
            return None
        texts = pl.lit(pl.Series(categories, dtype=pl.String))
        results = pl.select(function(texts.str.strip_chars(PADDING) if key.op == "trim" else texts)).to_series()
        places = render(origin).to_physical()
        if results.dtype.is_integer() and results.equals(pl.int_range(len(results), eager=True)):
            return places.cast(results.dtype)
        return pl.lit(results).gather(places)

    def coded(key: Expr, levels: Levels) -> pl.Expr:
        found = by_category(key, lambda texts: _code(texts, levels, None)) if isinstance(levels[0], str) else None
        return _code(render(key), levels, column_under(key)[1]) if found is None else found

    def as_code(node: Expr) -> pl.Expr | None:
        """A choice among codes and constants, without a detour through doubles."""
        if node.op in ("const", "null"):
            return pl.lit(node.value and int(node.value), pl.Int32) if abs(node.value or 0) < 2**31 else None
        if node.op not in ("where", "coalesce"):
            return render(node) if node.op == "code" else None
        first, second = map(as_code, node.args[-2:])
        if first is None or second is None:
            return None
        return _applied(OPERATIONS[node.op], [*map(render, node.args[:-2]), first, second])

    def build(node: Expr, args: list[pl.Expr]) -> pl.Expr:
        match node.op:
            case "column":
                return read((schema and schema.find(node.value)) or node.value)
            case "const":
                return pl.lit(node.value, pl.Float64)
            case "literal":
                return pl.lit(node.value, pl.String)
            case "code":
                return coded(node.args[0], node.value)
            case "integer" if (whole := as_code(node.args[0])) is not None:
                return whole
            case "pick":
                return pl.lit(pl.Series(node.value.array)).gather(args[0])
            case "clipped":
                return args[0].clip(-node.value, node.value)
            case "falling":
                return pl.concat_arr(args).arr.sort(descending=True)
            case "element":
                return args[0].arr.get(node.value)
            case "label":
                return pl.lit(pl.Series(node.value)).gather(args[0])
            case "trim" if (trimmed := by_category(node, lambda texts: texts)) is not None:
                return trimmed
            case "verbatim" if schema and schema.kind(node.args[0].value) == "text":
                return args[0]  # Categoricals group and recode faster as they are.
        return _applied(OPERATIONS[node.op], args)

    return [render(root) for root in spelled_out(lowered(roots), schema, exact_first=False)]


def to_one_polars(roots: Mapping[str, Expr], read: Callable[[str], pl.Expr]) -> pl.Expr:
    """A single expression, or a struct of several. A struct's fields stand in for the columns of stages."""
    finals, stages = lowered(roots.values()), list[dict[str, Expr]]()
    if repeats_itself(Expr("together", *finals)) or holding_large(finals):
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
