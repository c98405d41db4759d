"""What a variable's expression is made of.

An input is a number that only an engine can compute: a column, a coalesce, a part of a date, or a condition on text,
dates or gaps. The kernels compute everything above the inputs, so effects can set an input to any value.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from logit_sql.expr.calendar import DATE_PARTS
from logit_sql.expr.nodes import Expr, Operand, columns_in, lift, walk

_TEXT_OPERATIONS = ("text", "literal", "lower", "trim", "filled_text")
_INPUT_OPERATIONS = ("number", "filled", "days", *DATE_PARTS)
_ENGINE_TESTS = ("is_null", "is_missing", "has_code", "text_less", "text_equal", "moment")
_READ_AS = {"number": "number", "text": "text", "epoch": "timestamp"}


@dataclass(frozen=True)
class Named:
    """The value of an input's node. Two spellings of one input are equal."""

    name: str = field(compare=False)


def kind_of(expr: Expr) -> str:
    """Of anything but a bare column: text, boolean for a condition, or number."""
    return "text" if expr.op in _TEXT_OPERATIONS else "boolean" if expr.op == "indicator" else "number"


def kinds_used(exprs: Iterable[Expr]) -> dict[str, str]:
    """For each column whose use shows its type: number, text or timestamp, which stands for a date too."""
    return {node.args[0].value: _READ_AS[node.op] for node in walk(exprs) if node.op in _READ_AS}


def texts_compared(exprs: Iterable[Expr], name: str) -> list[str]:
    """The quoted texts that a column is matched with. Like levels, they must be spelled the same in scoring."""
    tests = [node for node in walk(exprs) if node.op == "has_code" and name in columns_in([node])]
    return list(dict.fromkeys(text for test in tests for text in test.args[1].value))


def required_columns(expr: Expr) -> set[str]:
    """The columns in which a gap always leaves the expression without a value."""
    required: dict[Expr, set[str]] = {}
    for node in walk([expr]):
        parts = [required[arg] for arg in node.args]
        if node.op in ("filled", "filled_text", "coalesce", "and", "or"):
            required[node] = set.intersection(*parts)
        elif node.op in ("is_null", "is_missing"):
            required[node] = set()
        else:
            required[node] = {node.value} if node.op == "column" else set().union(*parts)
    return required[expr]


def tolerates_gaps(expr: Expr) -> bool:
    """Whether the expression can have a value where one of its columns has none."""
    return required_columns(expr) != set(columns_in([expr]))


def _is_input(node: Expr) -> bool:
    return node.op in _INPUT_OPERATIONS or isinstance(node.value, Named)


def _down_to_inputs(exprs: Iterable[Expr]) -> list[Expr]:
    seen: dict[Expr, None] = {}
    waiting = list(exprs)[::-1]
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen[node] = None
            waiting += () if _is_input(node) else node.args[::-1]
    return list(seen)


def inputs_in(exprs: Iterable[Expr]) -> list[Expr]:
    """Each once. None is null in a row where the expressions have values."""
    return list(filter(_is_input, _down_to_inputs(exprs)))


def input_name(leaf: Expr) -> str:
    return leaf.value.name if isinstance(leaf.value, Named) else columns_in([leaf])[0]


def filled(x: Expr, value: Operand, name: str | None = None) -> Expr:
    """An input that is x, or the value where x is null or NaN. By default it is named after the first input of x."""
    return Expr("filled", x, lift(value), value=Named(name or input_name(inputs_in([x])[0])))


def condition(test: Expr, name: str) -> Expr:
    """A test as 0 or 1. It is an input if the kernels, which know neither text nor null, cannot decide it."""

    def needs_engine(node: Expr) -> bool:
        if node.op in ("and", "or"):  # one side may decide while the other is null
            return set(inputs_in(node.args[:1])) != set(inputs_in(node.args[1:]))
        return node.op in _ENGINE_TESTS

    return Expr("indicator", test, value=Named(name) if any(map(needs_engine, _down_to_inputs([test]))) else None)
