"""A block of coded rows, and the kernel that evaluates expressions and aggregates on it."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from logit_sql.expr.nodes import ONE, Array, Expr, Layout
from logit_sql.sums.aggregates import Aggregate, Cross, Gram, Kept, Least, Tally, combined
from logit_sql.sums.matrix import Column, Matrix
from logit_sql.sums.rows import Coding


def _erfcx(x: Array) -> Array:
    from scipy.special import erfcx

    return erfcx(x)


_OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "pow": np.power,
    "neg": np.negative,
    "abs": np.abs,
    "exp": np.exp,
    "decay": np.exp,
    "log": np.log,
    "log1p": np.log1p,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "erfcx": _erfcx,
    "least": np.minimum,
    "greatest": np.maximum,
    "less": np.less,
    "equal": np.equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
    "where": np.where,
    "indicator": lambda x: np.asarray(x, float),
    "integer": lambda x: np.asarray(x).astype(np.int64),
}


@lru_cache(maxsize=8)
def _ones(n: int) -> Array:
    return np.ones(n)


class Block:
    """The engine's inputs for some rows: doubles, and unsigned 32-bit codes."""

    def __init__(self, values: dict[Expr, Array], n_rows: int) -> None:
        self.values, self.n_rows = values, n_rows
        self.matrices: dict[Layout, Matrix] = {}
        self.runs: Array | None = None  # where each run of one group starts

    def take(self, rows: Array) -> "Block":
        return Block({expr: array.take(rows) for expr, array in self.values.items()}, len(rows))

    def split(self, most_rows: int) -> list["Block"]:
        n_parts = -(-self.n_rows // most_rows)
        size = min(-(-self.n_rows // max(n_parts, 1) // 8) * 8 + 8, most_rows)
        return [
            Block({e: a[low : low + size] for e, a in self.values.items()}, min(size, self.n_rows - low))
            for low in range(0, self.n_rows, size)
        ]

    @staticmethod
    def joined(blocks: Sequence["Block"]) -> "Block":
        if len(blocks) == 1:
            return blocks[0]
        values = {expr: np.concatenate([b.values[expr] for b in blocks]) for expr in blocks[0].values}
        return Block(values, sum(b.n_rows for b in blocks))


class Kernel:
    """One request's work on one block. Each distinct subexpression is computed once."""

    def __init__(self, block: Block, coding: Coding, matrix_type: type[Matrix] = Matrix) -> None:
        self.block, self.coding, self.matrix_type = block, coding, matrix_type
        self.known: dict[Expr, Any] = dict(block.values)
        self.matrices: dict[Layout, Matrix] = {}
        self.group = None if coding.group is None else self.known[coding.group]

    def value(self, expr: Expr) -> Any:
        found = self.known.get(expr)
        if found is None:
            found = self.known[expr] = self._compute(expr)
        return found

    def _compute(self, expr: Expr) -> Any:
        match expr.op:
            case "const":
                return expr.value
            case "linear":
                return self.matrix(expr.value.layout).dot(expr.value.array)
            case "squares":
                return self.matrix(expr.value.layout).squares(expr.value.array)
            case "pick":
                return expr.value.array.take(self.value(expr.args[0]))
        return _OPERATIONS[expr.op](*map(self.value, expr.args))

    def doubles(self, expr: Expr) -> Array:
        value = self.value(expr)
        if np.ndim(value):
            return np.ascontiguousarray(value, float)
        return _ones(self.block.n_rows) if value == 1 else np.full(self.block.n_rows, float(value))

    def _codes(self, expr: Expr, size: int) -> Array:
        if expr in self.block.values:
            return self.block.values[expr]
        # The compiled kernel does not check bounds, so a computed code must be within them.
        codes = np.clip(self.value(expr), 0, size - 1).astype(np.uint32)
        return np.ascontiguousarray(np.broadcast_to(codes, self.block.n_rows))

    def matrix(self, layout: Layout) -> Matrix:
        found = self.matrices.get(layout) or self.block.matrices.get(layout)
        if type(found) is self.matrix_type:
            return found
        columns = [
            Column(start, self.doubles(s.value), s.code and self._codes(s.code, s.size))
            for s, start in zip(layout.strands, layout.starts)
        ]
        matrix = self.matrices[layout] = self.matrix_type(columns, self.group)
        # Keep it for the next pass only where that holds no large copy.
        holds_no_copy = self.matrix_type is not Matrix and all(
            part == ONE or part in self.block.values for part in layout.parts
        )
        if holds_no_copy or self.coding.n_rows * len(columns) <= 2_000_000:
            if len(self.block.matrices) >= 4:
                self.block.matrices.pop(next(iter(self.block.matrices)))
            self.block.matrices[layout] = matrix
        return matrix

    def weighted(self, expr: Expr) -> Array:
        return self.doubles(expr * self.coding.weight)

    def add(self, aggregate: Aggregate, state: Any) -> None:
        if isinstance(aggregate, Gram):
            self.matrix(aggregate.layout).add_gram(state, self.weighted(aggregate.expr))
        elif isinstance(aggregate, Cross):
            self.matrix(aggregate.layout).add_cross(state, self.weighted(aggregate.expr))
        elif isinstance(aggregate, Least):
            self._reduce(np.minimum, state, self.doubles(aggregate.expr))
        elif isinstance(aggregate, Tally):
            self._tally(aggregate, state)
        elif isinstance(aggregate, Kept):
            rows = np.flatnonzero(self.value(aggregate.expr))
            full = None in state[-1:] or len(rows) + sum(b.n_rows for b in state) > Kept.MOST
            if len(rows):
                state.append(None if full else self.block.take(rows))
        else:
            self._reduce(np.add, state, self.weighted(aggregate.expr))

    def _reduce(self, operation: np.ufunc, state: Array, values: Array) -> None:
        if self.group is None:
            state[0] = operation(state[0], operation.reduce(values))
            return
        if self.block.runs is None:
            self.block.runs = np.flatnonzero(np.concatenate([[True], self.group[1:] != self.group[:-1]]))
        operation.at(state, self.group[self.block.runs], operation.reduceat(values, self.block.runs))

    def _tally(self, tally: Tally, state: list[Any]) -> None:
        rows = slice(None) if tally.only is None else np.flatnonzero(self.value(tally.only))
        key = self.doubles(tally.expr)[rows]
        group = np.zeros(len(key), int) if self.group is None else self.group[rows].astype(int)
        state.append(combined(group, key, np.column_stack([self.weighted(v)[rows] for v in tally.values])))
