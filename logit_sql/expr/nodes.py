"""The tree. Formulas, likelihoods and scores are all made of these nodes.

operations.py says what each elementwise operation means, and where it may be used.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import polars as pl

Array: TypeAlias = np.ndarray


class Expr:
    """An operation on other expressions. Equal trees compare and hash equal, so shared work is done once."""

    __slots__ = ("_hash", "_twin", "args", "op", "value")

    def __init__(self, op: str, *args: "Expr", value: Any = None) -> None:
        self.op, self.args, self.value = op, args, value
        self._hash = hash((op, args, value))
        self._twin: Expr | None = None  # last found equal, so that shared parts are compared once and not once a path

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Expr) or self._hash != other._hash:
            return False
        if self is other or self._twin is other:
            return True
        same = (self.op, self.args, self.value) == (other.op, other.args, other.value)
        if same and self.args:
            self._twin = other
        return same

    def __reduce__(self) -> tuple[Any, ...]:
        # Text hashes differ between processes, so the hash must not travel.
        return rebuild, (self.op, self.args, self.value)

    def __add__(self, other: "Operand") -> "Expr":
        other = lift(other)
        return self if other == ZERO else other if self == ZERO else Expr("add", self, other)

    def __sub__(self, other: "Operand") -> "Expr":
        other = lift(other)
        return self if other == ZERO else Expr("sub", self, other)

    def __mul__(self, other: "Operand") -> "Expr":
        other = lift(other)
        return self if other == ONE else other if self == ONE else Expr("mul", self, other)

    def __truediv__(self, other: "Operand") -> "Expr":
        other = lift(other)
        return self if other == ONE else Expr("div", self, other)

    def __rsub__(self, other: float) -> "Expr":
        return lift(other) - self

    def __rtruediv__(self, other: float) -> "Expr":
        return lift(other) / self

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Expr":
        return const(-self.value) if self.op == "const" else Expr("neg", self)

    def __abs__(self) -> "Expr":
        return Expr("abs", self)

    def __lt__(self, other: "Operand") -> "Expr":
        return Expr("less", self, lift(other))

    def __gt__(self, other: "Operand") -> "Expr":
        return Expr("less", lift(other), self)

    def __and__(self, other: "Expr") -> "Expr":
        return Expr("and", self, other)

    def __or__(self, other: "Expr") -> "Expr":
        return Expr("or", self, other)

    def __invert__(self) -> "Expr":
        return Expr("not", self)

    def equals(self, other: "Operand") -> "Expr":
        return Expr("equal", self, lift(other))


Operand = Expr | float


def rebuild(op: str, args: Iterable[Expr], value: Any) -> Expr:
    return Expr(op, *args, value=value)


def const(value: float) -> Expr:
    return Expr("const", value=float(value))


def lift(value: Operand) -> Expr:
    return value if isinstance(value, Expr) else const(value)


ZERO, ONE, NULL = const(0), const(1), Expr("null")


class TermBlock(NamedTuple):
    """Design columns of which a row has one non-zero: `value`, in the column numbered `code`."""

    value: Expr
    code: Expr | None = None
    size: int = 1


@dataclass(frozen=True, eq=False)
class Layout:
    """A design matrix that is never built: a factor stays one column of codes."""

    term_blocks: tuple[TermBlock, ...]

    @cached_property
    def starts(self) -> tuple[int, ...]:
        return tuple(accumulate((s.size for s in self.term_blocks), initial=0))

    @property
    def width(self) -> int:
        return self.starts[-1]

    @cached_property
    def parts(self) -> tuple[Expr, ...]:
        return tuple(part for s in self.term_blocks for part in (s.value, s.code) if part is not None)

    def extended(self, term_blocks: Iterable[TermBlock]) -> "Layout":
        return Layout((*self.term_blocks, *term_blocks))


@dataclass(frozen=True, eq=False)
class Numbers:
    """An array inside the tree; it compares by identity."""

    array: Array
    layout: Layout = Layout(())


class Levels(tuple[Any, ...]):
    """The values that a `code` tells apart. There may be a million, so what derives from them is worked out once."""

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return Levels, (tuple(self),)

    @cached_property
    def _hash(self) -> int:
        return hash((len(self), self[:: len(self) // 64 + 1]))

    @cached_property
    def series(self) -> pl.Series:
        if isinstance(self[0], str):
            return pl.Series(self, dtype=pl.String)
        numbers = np.array(self)
        if numbers.dtype.kind == "i":
            return pl.Series(numbers, dtype=pl.Int64)
        return pl.Series(self, dtype=pl.Int128 if all(isinstance(v, int) for v in self) else pl.Float64, strict=False)

    @cached_property
    def derived(self) -> dict[str, Any]:
        """A place for each engine's own form of them."""
        return {}


def column(name: str) -> Expr:
    return Expr("column", value=name)


def number(name: str) -> Expr:
    """A column as a double, so that integer products cannot wrap."""
    return Expr("number", column(name))


def exp(x: Expr) -> Expr:
    return Expr("exp", x)


def clamped_exp(x: Expr) -> Expr:
    return Expr("clamped_exp", x)


def exp_nonpositive(x: Expr) -> Expr:
    return Expr("exp_nonpositive", x)


def log(x: Expr) -> Expr:
    return Expr("log", x)


def sqrt(x: Expr) -> Expr:
    return Expr("sqrt", x)


def floor(x: Expr) -> Expr:
    return Expr("floor", x)


def least(a: Operand, b: Operand) -> Expr:
    return Expr("least", lift(a), lift(b))


def greatest(a: Operand, b: Operand) -> Expr:
    return Expr("greatest", lift(a), lift(b))


def clipped(x: Expr, bound: float) -> Expr:
    """x, or the nearer of -bound and bound. Only engines compute it, and they differ on null and NaN."""
    return Expr("clipped", x, value=float(bound))


def highest(items: Sequence[Expr], count: int) -> list[Expr]:
    """The greatest numbers, in falling order, from one sort. Only engines compute it, as `clipped`."""
    falling = Expr("falling", *items)
    return [Expr("element", falling, value=i) for i in range(min(count, len(items)))]


def where(condition: Expr, then: Operand, otherwise: Operand) -> Expr:
    return Expr("where", condition, lift(then), lift(otherwise))


def coalesce(first: Expr, second: Expr) -> Expr:
    return Expr("coalesce", first, second)


def indicator(condition: Expr) -> Expr:
    return Expr("indicator", condition)


def is_null(x: Expr) -> Expr:
    return Expr("is_null", x)


def is_missing(x: Expr) -> Expr:
    return Expr("is_missing", x)


def is_finite(x: Expr) -> Expr:
    return Expr("is_finite", x)


def finite(x: Expr) -> Expr:
    return Expr("finite", x)


def integer(x: Expr) -> Expr:
    return Expr("integer", x)


def uniform(key: Expr) -> Expr:
    return Expr("uniform", key)


def is_code(expr: Expr) -> bool:
    return expr.op in ("code", "integer")


def code(key: Expr, levels: Sequence[Any]) -> Expr:
    """The position of a key among levels; null where it is none of them."""
    if None not in levels:
        return Expr("code", key, value=levels if isinstance(levels, Levels) else Levels(levels))
    if levels[-1] is not None:
        raise AssertionError("a null level comes last")
    null_code = const(len(levels) - 1)
    return integer(where(is_null(key), null_code, code(key, levels[:-1]) if len(levels) > 1 else NULL))


def cell(codes: Sequence[Expr], sizes: Sequence[int]) -> Expr:
    """One code for a combination of codes; the last varies fastest."""
    combined = codes[0]
    for next_code, size in zip(codes[1:], sizes[1:]):
        combined = combined * size + next_code
    return combined if len(codes) == 1 else integer(combined)


def pick(index: Expr | None, values: Array) -> Expr:
    """values[index]. Without an index, as in an ungrouped model, the only value."""
    if index is None:
        return const(values[0])
    return Expr("pick", index, value=Numbers(np.ascontiguousarray(values, dtype=float)))


def pick_by_group(group: Expr | None, index: Expr, values: Array) -> Expr:
    """values[group, index]."""
    return pick(index if group is None else cell([group, index], values.shape), values.ravel())


def linear(layout: Layout, coefficients: Array, group: Expr | None) -> Expr:
    """x'b, with a row of coefficients for each group."""
    numbers = Numbers(np.ascontiguousarray(coefficients), layout)
    return Expr("linear", *([] if group is None else [group]), value=numbers)


def squares(layout: Layout, root: Array, group: Expr | None) -> Expr:
    """|Rx|^2, which is x'Vx where V = R'R. `root` has the shape (groups, rank, width)."""
    return Expr("squares", *([] if group is None else [group]), value=Numbers(root, layout))


def fold(op: str, items: Sequence[Expr]) -> Expr:
    """Join many expressions pairwise, so that the tree stays shallow."""
    if len(items) == 1:
        return items[0]
    middle = len(items) // 2
    return Expr(op, fold(op, items[:middle]), fold(op, items[middle:]))


def total(items: Iterable[Expr]) -> Expr:
    return fold("add", [item for item in items if item != ZERO] or [ZERO])


def walk(roots: Iterable[Expr]) -> Iterator[Expr]:
    """Each distinct node once, children first."""
    seen: set[Expr] = set()

    def visit(node: Expr) -> Iterator[Expr]:
        seen.add(node)
        parts = node.value.layout.parts if isinstance(node.value, Numbers) else ()
        for child in (*node.args, *parts):
            if child not in seen:
                yield from visit(child)
        yield node

    for root in roots:
        if root not in seen:
            yield from visit(root)


def columns_in(roots: Iterable[Expr]) -> list[str]:
    return [node.value for node in walk(roots) if node.op == "column"]
