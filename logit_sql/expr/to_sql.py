"""The tree as SQL."""

from collections import Counter
from collections.abc import Sequence
from itertools import count
from typing import Any

from logit_sql import execution
from logit_sql.expr.dialects import CLICKHOUSE, DUCKDB, SPARK, Dialect
from logit_sql.expr.dialects.bigquery import BigQuery
from logit_sql.expr.dialects.duckdb import DuckDB
from logit_sql.expr.dialects.postgres import Postgres
from logit_sql.expr.dialects.snowflake import Snowflake
from logit_sql.expr.dialects.sqlite import SQLite
from logit_sql.expr.levels import spelled_out, truth_positions
from logit_sql.expr.lookups import holding_large
from logit_sql.expr.nodes import Expr, column, columns_in, walk
from logit_sql.expr.operations import OPERATIONS
from logit_sql.expr.rewrite import lowered, repeated, repeats_itself, slopes_shared, staged, transformed
from logit_sql.expr.schema import Schema

_LONGEST_CASE = 12
_MOST_COPIES = 500
_COSTLY = ("linear", "squares", "finite", "erfcx")  # each is stated once in a score
_NOT_NUMBERS = {"less", "equal", "and", "or", "not", "has_code", "text_less", "text_equal", "filled_text", "label"}
_NOT_NUMBERS |= {"is_null", "is_missing", "is_finite", "is_text", "falling", "epoch"}
_POSTGRES = Postgres(guards="scores")
SCORING_DIALECTS = {
    "duckdb": DUCKDB,
    "postgres": _POSTGRES,
    "postgresql": _POSTGRES,
    "spark": SPARK,
    "clickhouse": CLICKHOUSE,
    "sqlite": SQLite(),
    "snowflake": Snowflake(),
    "bigquery": BigQuery(),
}


def _bisected(key: str, positions: Sequence[tuple[float, int]], dialect: Dialect) -> str:
    """A binary search among fractions, which have no one spelling that could be hashed."""
    if len(positions) <= _LONGEST_CASE:
        return dialect.case(key, [level for level, _ in positions], [str(i) for _, i in positions])
    middle = len(positions) // 2
    below, above = (_bisected(key, half, dialect) for half in (positions[:middle], positions[middle:]))
    return f"(CASE WHEN {key} < {dialect.double(positions[middle][0])} THEN {below} ELSE {above} END)"


def _trimmed_for(match: Expr) -> Expr | None:
    """The text that is trimmed, if the node looks up trimmed text."""
    while match.op in ("integer", "pick", "code"):
        match = match.args[0]
    return match.args[0] if match.op == "trim" else None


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
            return dialect.let_sole("_k", key, _bisected(dialect.sole("_k"), sorted(zip(levels, count())), dialect))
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
            case "coalesce" if isinstance(dialect, DuckDB) and (text := _trimmed_for(node.args[1])):
                # Outside of a CASE, DuckDB trims every row, and not only those that the exact spelling missed.
                exact, trimmed = map(render, node.args)
                return f"coalesce({exact}, CASE WHEN {render(text)} IS NOT NULL THEN {trimmed} END)"
            case "clipped":
                low, high = dialect.double(-node.value), dialect.double(node.value)
                return f"{dialect.least}({dialect.greatest}({render(first)}, {low}), {high})"
            case "falling":
                return dialect.sorted_down([render(arg) for arg in node.args])
            case "element":
                return dialect.element(render(first), node.value)
            case "label":
                positions, texts = range(len(node.value)), [dialect.level(v) for v in node.value]
                sorts = any(part.op == "falling" for part in walk([first]))
                if sorts and not dialect.binds_only_numbers:  # a CASE may compute its key for each branch
                    return dialect.let_sole("_l", render(first), dialect.case(dialect.sole("_l"), positions, texts))
                return dialect.case(render(first), positions, texts)
        return applied(node)

    def applied(node: Expr) -> str:
        """A guard repeats its operand, so nested guards would grow exponentially. Then the operands get names."""
        operands, names = [render(arg) for arg in node.args], [f"a{i}" for i in range(len(node.args))]
        inner = [copies.get(arg, 1) for arg in node.args]
        fields = [dialect.field("_o", name) for name in names]
        named = dialect.apply(node, fields, schema)
        copies[node] = max(named.count(field) * n for field, n in zip(fields, inner)) if names else 1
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


def _mentions(node: Expr, dialect: Dialect, schema: Schema) -> list[int]:
    """How often the node's spelling states each of its operands."""
    marks = [f"<{i}>" for i in range(len(node.args))]
    return list(map(dialect.apply(node, marks, schema).count, marks)) if node.op in OPERATIONS else [1] * len(marks)


def _is_costly(node: Expr) -> bool:
    """A group's code would otherwise list every group again for each coefficient."""
    return node.op in _COSTLY or (node.op == "code" and len(node.value) > _LONGEST_CASE)


def _stated_once(root: Expr, costly: set[Expr], named: set[Expr], dialect: Dialect, schema: Schema) -> set[Expr]:
    """What else needs a name, so that none of the costly parts is stated twice."""
    nodes, mentions = list(walk([root])), Counter[Expr]()
    holding, needed = set[Expr](), set[Expr]()
    for node in nodes:
        for arg, n in zip(node.args, _mentions(node, dialect, schema)):
            mentions[arg] += n
    for node in nodes:
        if node.args and node not in named and (node in costly or not holding.isdisjoint(node.args)):
            is_number = node.op not in _NOT_NUMBERS
            if mentions[node] > 1:
                needed.update([node] if is_number else holding.intersection(walk([node])) & costly)
            else:
                holding.add(node)
    return needed


def _with_truth_words(roots: Sequence[Expr], dialect: Dialect, schema: Schema) -> list[Expr]:
    """Where the levels are such as Yes and No, the integers 0 and 1 are read as Booleans are elsewhere."""

    def as_words(node: Expr, _done: dict[Expr, Expr]) -> Expr | None:
        if node.op != "column" or schema.kind(node.value) != "text":
            return None
        (name,) = to_sql([node], dialect, schema)
        return Expr("bound", value=f"(CASE +{name} WHEN 0 THEN 'false' WHEN 1 THEN 'true' ELSE {name} END)")

    def rule(node: Expr, _done: dict[Expr, Expr]) -> Expr | None:
        if node.op == "code" and isinstance(node.value[0], str) and truth_positions(node.value):
            return Expr("code", *transformed(node.args, as_words), value=node.value)
        return None

    return transformed(roots, rule)


def to_one_sql(root: Expr, dialect: Dialect, schema: Schema) -> str:
    """A scalar expression. Each linear predictor is stated once, and so is any part that would be repeated often."""
    if root.op == "label" and dialect.binds_only_numbers:
        position = Expr("bound", value=to_one_sql(root.args[0], dialect, schema))
        return to_sql([Expr("label", position, value=root.value)], dialect, schema)[0]
    in_let = any(node.op == "bound" for node in walk([root]))
    root = slopes_shared(root)
    root, *costly = lowered([root, *(node for node in walk([root]) if _is_costly(node))])
    if dialect.integer_booleans:
        root, *costly = _with_truth_words([root, *costly], dialect, schema)
    named = repeated([root]) if repeats_itself(root) or holding_large([root]) else set()
    if dialect.binds_only_numbers:
        named = {node for node in named if node.op not in _NOT_NUMBERS}
    stages, finals = staged([root], schema.prefix, named | _stated_once(root, set(costly), named, dialect, schema))
    in_turn = len(stages) > dialect.deepest_let
    records = [f"{schema.prefix}s{0 if in_turn else i}" for i in range(len(stages))]
    bound = {
        column(name): Expr(
            "bound", value=dialect.field(record, name) if in_turn or len(stage) > 1 else dialect.sole(record)
        )
        for record, stage in zip(records, stages)
        for name in stage
    }

    def render(exprs: Sequence[Expr], outermost: bool) -> list[str]:
        spelling = dialect.expecting_unseen if outermost and not in_let else dialect
        return to_sql(transformed(exprs, lambda node, _: bound.get(node)), spelling, schema)

    (body,) = render(finals, not stages)
    if in_turn:
        steps = [dict(zip(s, render(list(s.values()), i == 0))) for i, s in enumerate(_carrying(stages, finals))]
        return dialect.let_in_turn(records[0], steps, body)
    for record, stage in reversed(list(zip(records, stages))):
        values = render(list(stage.values()), stage is stages[0])
        if len(values) == 1:
            body = dialect.let_sole(record, values[0], body)
        else:
            body = dialect.let(record, dict(zip(stage, values)), body)
    return body
