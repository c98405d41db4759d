"""The tree as SQL."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from logit_sql.expr.dialects import DUCKDB, SPARK, Dialect, Postgres
from logit_sql.expr.levels import spelled_out
from logit_sql.expr.nodes import Expr, column
from logit_sql.expr.postgres import ServerDialect
from logit_sql.expr.rewrite import lowered, repeats_itself, staged, transformed
from logit_sql.expr.schema import Schema

_LONGEST_CASE = 12
_ERFCX_CENTRE = 3.75
_POSTGRES = ServerDialect(guards="scores")
SCORING_DIALECTS = {"duckdb": DUCKDB, "postgres": _POSTGRES, "postgresql": _POSTGRES, "spark": SPARK}


@cache
def _erfcx_polynomial() -> list[float]:
    """(1 + 2x) erfcx(x) as a polynomial in (x - c)/(x + c), good to 1e-14 for all x >= 0."""
    from numpy.polynomial import chebyshev
    from scipy.special import erfcx

    def smooth(t: Any) -> Any:
        x = _ERFCX_CENTRE * (1 + t) / (1 - t)
        return (1 + 2 * x) * erfcx(x)

    return chebyshev.cheb2poly(chebyshev.chebinterpolate(smooth, 24)).tolist()


def _erfcx(x: str, dialect: Dialect) -> str:
    # DuckDB, Spark and PostgreSQL 15 have no error function.
    *lower, body = map(dialect.double, _erfcx_polynomial())
    for coefficient in reversed(lower):
        body = f"({coefficient} + _e.t * {body})"
    t = f"(1 - {dialect.double(2 * _ERFCX_CENTRE)} / ({x} + {dialect.double(_ERFCX_CENTRE)}))"
    return f"({dialect.let('_e', {'t': t}, body)} / (1 + 2 * {x}))"


def _is_constant(node: Expr) -> bool:
    return node.op in ("const", "pick", "indicator") or (node.op == "coalesce" and _is_constant(node.args[0]))


def to_sql(roots: Sequence[Expr], dialect: Dialect, schema: Schema | None = None) -> list[str]:
    done: dict[Expr, str] = {}

    def render(node: Expr) -> str:
        if node not in done:
            done[node] = build(node)
        return done[node]

    def kind_of(node: Expr) -> str | None:
        return schema.kind(node.value) if schema and node.op == "column" else None

    def coded(key: str, levels: Sequence[object]) -> str:
        if len(levels) <= _LONGEST_CASE or isinstance(levels[0], float):
            return dialect.case(key, levels, [str(i) for i in range(len(levels))])
        as_text = key if isinstance(levels[0], str) else dialect.whole_as_text(key)
        return dialect.lookup(as_text, [str(level) for level in levels])

    def build(node: Expr) -> str:
        first = node.args[0] if node.args else node
        match node.op:
            case "column":
                return dialect.identifier((schema and schema.find(node.value)) or node.value)
            case "bound":
                return node.value
            case "const":
                return dialect.double(node.value)
            case "code":
                return coded(render(first), node.value)
            case "pick" if first.op == "code" and len(first.value) <= _LONGEST_CASE:
                results = [dialect.double(v) for v in node.value.array.tolist()]
                return dialect.case(render(first.args[0]), first.value, results)
            case "pick":
                return dialect.pick(render(first), node.value.array.tolist())
            case "label":
                return dialect.case(render(first), range(len(node.value)), [dialect.level(v) for v in node.value])
            case "erfcx":
                return _erfcx(render(first), dialect)
            case "lower":
                return dialect.lower(render(first))
            case "mul" | "div" if f"{node.op}_by_constant" in dialect.operations and any(map(_is_constant, node.args)):
                return dialect.operations[f"{node.op}_by_constant"].format(*map(render, node.args))
            case "number" if "input" in dialect.operations and kind_of(first) == "number":
                return dialect.operations["input"].format(dialect.operations["number"].format(render(first)))
            case "number" | "integer" if isinstance(dialect, Postgres) and kind_of(first) == "boolean":
                return dialect.operations[node.op].format(f"CAST({render(first)} AS integer)")
        return dialect.operations[node.op].format(*map(render, node.args))

    return [render(root) for root in spelled_out(lowered(roots), schema, exact_first=True)]


def to_one_sql(root: Expr, dialect: Dialect, schema: Schema) -> str:
    """A scalar expression. Where parts are repeated often, each is bound to a name and stated once."""
    (root,) = lowered([root])
    if not repeats_itself(root):
        return to_sql([root], dialect, schema)[0]
    stages, finals = staged([root], schema.prefix)
    records = [f"{schema.prefix}s{i}" for i in range(len(stages))]
    bound = {
        column(name): Expr("bound", value=f"{record}.{name}")
        for record, stage in zip(records, stages)
        for name in stage
    }

    def render(exprs: Sequence[Expr]) -> list[str]:
        return to_sql(transformed(exprs, lambda node, _: bound.get(node)), dialect, schema)

    (body,) = render(finals)
    for record, stage in reversed(list(zip(records, stages))):
        body = dialect.let(record, dict(zip(stage, render(list(stage.values())))), body)
    return body
