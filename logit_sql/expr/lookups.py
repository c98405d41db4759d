"""Look-ups among so many levels or numbers that they must be stated once, and searched by a hash."""

from collections.abc import Callable, Sequence

from logit_sql import execution
from logit_sql.expr.levels import are_plain
from logit_sql.expr.nodes import Expr, column, rebuild, walk
from logit_sql.expr.rewrite import lowered, transformed


def is_large(node: Expr) -> bool:
    most = execution.current().literal_levels
    if node.op == "pick":
        return len(node.value.array) > most
    return node.op == "code" and len(node.value) > most and are_plain(node.value, node.args[0])


def holding_large(roots: Sequence[Expr]) -> set[Expr]:
    """The large look-ups in lowered trees, and all that is computed from them."""
    found: set[Expr] = set()
    for node in walk(roots):
        if is_large(node) or not found.isdisjoint(node.args):
            found.add(node)
    return found


def split_at_lookups(roots: Sequence[Expr], name: Callable[[int], str]) -> tuple[list[Expr], list[Expr]]:
    """The parts that need no large look-up, and the roots in terms of columns that hold those parts."""
    roots = lowered(roots)
    later, parts = holding_large(roots), dict[Expr, Expr]()

    def read(part: Expr) -> Expr:
        return parts.setdefault(part, column(name(len(parts))))

    def rule(node: Expr, done: dict[Expr, Expr]) -> Expr:
        if node not in later:
            return node
        args = [done[arg] if arg in later or arg.op in ("const", "null") else read(arg) for arg in node.args]
        return rebuild(node.op, args, node.value)

    finals = [final if root in later else read(root) for root, final in zip(roots, transformed(roots, rule))]
    return list(parts), finals
