"""The tree as SQL."""

from collections.abc import Sequence
from itertools import count
from typing import Any

from logit_sql import execution
from logit_sql.expr.dialects import DUCKDB, SPARK, Dialect
from logit_sql.expr.dialects.postgres import Postgres
from logit_sql.expr.levels import spelled_out
from logit_sql.expr.lookups import holding_large
from logit_sql.expr.nodes import Expr, column, columns_in, walk
from logit_sql.expr.rewrite import lowered, repeats_itself, staged, transformed
from logit_sql.expr.schema import Schema

_LONGEST_CASE = 12
_MOST_COPIES = 500
_DEEPEST_LAMBDA = 4  # DuckDB takes twice as long to bind each lambda that is nested in another
_POSTGRES = Postgres(guards="scores")
SCORING_DIALECTS = {"duckdb": DUCKDB, "postgres": _POSTGRES, "postgresql": _POSTGRES, "spark": SPARK}


def _bisected(key: str, positions: Sequence[tuple[float, int]], dialect: Dialect) -> str:
    """A binary search among fractions, which have no one spelling that could be hashed."""
    if len(positions) <= _LONGEST_CASE:
        return dialect.case(key, [level for level, _ in positions], [str(i) for _, i in positions])
    middle = len(positions) // 2
    below, above = (_bisected(key, half, dialect) for half in (positions[:middle], positions[middle:]))
    return f"(CASE WHEN {key} < {dialect.double(positions[middle][0])} THEN {below} ELSE {above} END)"


def to_sql(roots: Sequence[Expr], dialect: Dialect, schema: Schema | None = None) -> list[str]:
    done: dict[Expr, str] = {}
    copies: dict[Expr, int] = {}  # how often a node's text states its most repeated part

    def render(node: Expr) -> str:
        if node not in done:
            done[node] = build(node)
            if node in large and node.op in ("code", "pick", "label"):
                copies[node] = _MOST_COPIES  # so that it is not stated twice
        return done[node]

    def coded(key: str, levels: Sequence[Any]) -> str:
        if isinstance(levels[0], float) and len(levels) > execution.current().literal_levels:
            if all(level.is_integer() and abs(level) < 1e15 for level in levels):
                return dialect.integer_lookup(key, [int(level) for level in levels])
            return dialect.let("_k", {"x": key}, _bisected("_k.x", sorted(zip(levels, count())), dialect))
        if len(levels) <= _LONGEST_CASE or isinstance(levels[0], float):
            return dialect.position(key, levels)
        return dialect.text_lookup(key, levels) if isinstance(levels[0], str) else dialect.integer_lookup(key, levels)

    def build(node: Expr) -> str:
        first = node.args[0] if node.args else node
        match node.op:
            case "column":
                return dialect.identifier((schema and schema.find(node.value)) or node.value)
            case "bound":
                return node.value
            case "const":
                return dialect.double(node.value)
            case "literal":
                return dialect.text(node.value)
            case "code":
                return coded(render(first), node.value)
            case "pick" if first.op == "code" and len(first.value) <= _LONGEST_CASE:
                results = [dialect.double(v) for v in node.value.array.tolist()]
                return dialect.case(render(first.args[0]), first.value, results)
            case "pick":
                return dialect.pick(render(first), node.value.array.tolist())
            case "clipped":
                return f"least(greatest({render(first)}, {dialect.double(-node.value)}), {dialect.double(node.value)})"
            case "falling":
                return dialect.falling.format(", ".join(map(render, node.args)))
            case "element":
                return f"({render(first)})[{node.value + dialect.first_index}]"
            case "label":
                positions, texts = range(len(node.value)), [dialect.level(v) for v in node.value]
                if any(part.op == "falling" for part in walk([first])):  # a CASE may compute its key for each branch
                    return dialect.let("_l", {"x": render(first)}, dialect.case("_l.x", positions, texts))
                return dialect.case(render(first), positions, texts)
        return applied(node)

    def applied(node: Expr) -> str:
        """A guard repeats its operand, so nested guards would grow exponentially. Then the operands get names."""
        operands, names = [render(arg) for arg in node.args], [f"a{i}" for i in range(len(node.args))]
        inner = [copies.get(arg, 1) for arg in node.args]
        named = dialect.apply(node, [f"_o.{name}" for name in names], schema)
        copies[node] = max(named.count(f"_o.{name}") * n for name, n in zip(names, inner)) if names else 1
        if copies[node] <= _MOST_COPIES:
            return dialect.apply(node, operands, schema)
        copies[node] = max(inner)
        return dialect.let("_o", dict(zip(names, operands)), named)

    roots = spelled_out(lowered(roots), schema, exact_first=True)
    large = holding_large(roots)
    return [render(root) for root in roots]


def _carrying(stages: Sequence[dict[str, Expr]], finals: Sequence[Expr]) -> list[dict[str, Expr]]:
    """Each stage, with the earlier stages' columns that are read after it."""
    steps, read = [], set(columns_in(finals))
    for i in reversed(range(len(stages))):
        steps.append({name: column(name) for stage in stages[:i] for name in stage if name in read} | stages[i])
        read.update(columns_in(stages[i].values()))
    return steps[::-1]


def to_one_sql(root: Expr, dialect: Dialect, schema: Schema) -> str:
    """A scalar expression. Where parts are repeated often, each is bound to a name and stated once."""
    (root,) = lowered([root])
    if not repeats_itself(root) and not holding_large([root]):
        return to_sql([root], dialect, schema)[0]
    stages, finals = staged([root], schema.prefix)
    in_turn = dialect is DUCKDB and len(stages) > _DEEPEST_LAMBDA
    records = [f"{schema.prefix}s{0 if in_turn else i}" for i in range(len(stages))]
    bound = {
        column(name): Expr("bound", value=f"{record}.{name}")
        for record, stage in zip(records, stages)
        for name in stage
    }

    def render(exprs: Sequence[Expr]) -> list[str]:
        return to_sql(transformed(exprs, lambda node, _: bound.get(node)), dialect, schema)

    (body,) = render(finals)
    if in_turn:
        steps = [dict(zip(step, render(list(step.values())))) for step in _carrying(stages, finals)]
        return DUCKDB.let_in_turn(records[0], steps, body)
    for record, stage in reversed(list(zip(records, stages))):
        body = dialect.let(record, dict(zip(stage, render(list(stage.values())))), body)
    return body
