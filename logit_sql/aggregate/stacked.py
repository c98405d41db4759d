"""Sums for many sets of coefficients at once, over rows that are held as one dense matrix.

The sets take the place of groups, each with all the rows. One product of matrices then serves them all.
"""

from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np

from logit_sql import execution
from logit_sql.aggregate.aggregates import Aggregate, Cross, Gram, Least
from logit_sql.aggregate.block import Block
from logit_sql.aggregate.kernel import Kernel
from logit_sql.aggregate.local import BlockRows
from logit_sql.aggregate.plan import Plan
from logit_sql.aggregate.rows import Rows, Steps, T
from logit_sql.expr.nodes import Array, Expr, Layout, indicator
from logit_sql.expr.operations import OPERATIONS

_WIDEST = 64  # columns; past these, a factor's dummies cost more than its codes
_CACHED_CELLS = 16_000  # of one expression, for all sets
_PAIR_CELLS = 250_000
_KEPT_CELLS = 5_000_000  # from one pass to the next
SET = Expr("set")  # stands for the group's code


class StackedRows:
    """It adds up a Total, a Least, or one layout's Cross or Gram, of expressions in the coefficients."""

    def __init__(self, rows: BlockRows, layout: Layout) -> None:
        self._rows = rows
        self._inputs = Block.joined(list(rows.blocks()))
        columns = [
            value if code is None else value * indicator(code.equals(level))
            for value, code, size in layout.term_blocks
            for level in range(size)
        ]
        self._matrix = np.array(Kernel(Plan(rows.coding, outputs=columns)).run(self._inputs))

    @classmethod
    def of(cls, rows: Rows | None, layout: Layout) -> "StackedRows | None":
        """None unless the rows are one group, in memory, and so few that a pass is mostly Python's overhead."""
        if not isinstance(rows, BlockRows) or not rows.stable or rows.coding.group is not None:
            return None
        few = layout.width <= _WIDEST and rows.coding.n_rows <= execution.current().small_rows
        return cls(rows, layout) if few else None

    @cached_property
    def _products(self) -> Array | None:
        width, n_rows = self._matrix.shape
        return _products_of(self._matrix) if width * (width + 1) // 2 * n_rows <= _KEPT_CELLS else None

    def run(self, steps: Steps[T], n_sets: int) -> T:
        width, n_rows = self._matrix.shape
        size = max(min(_CACHED_CELLS // n_sets, 2 * _PAIR_CELLS // width**2), 256)
        folded: dict[Expr, Array] = {}
        parts = [
            _Part(self._inputs, self._matrix, self._products, slice(low, low + size), folded)
            for low in range(0, n_rows, size)
        ]
        results = None
        while True:
            try:
                requests = steps.send(results)  # type: ignore[arg-type]
            except StopIteration as stop:
                return stop.value
            self._rows.passes += 1
            results = [self._add_up(request.aggregates, parts, n_sets) for request in requests]

    def _add_up(self, aggregates: Sequence[Aggregate], parts: list["_Part"], n_sets: int) -> list[Array]:
        width, n_rows = self._matrix.shape
        weighted = [a.expr if isinstance(a, Least) else a.expr * self._rows.coding.weight for a in aggregates]
        # A later pass at the same coefficients mostly builds on these.
        kept = [a.expr for a in aggregates if isinstance(a, Gram | Cross)]
        total: list[Array] = []
        with np.errstate(all="ignore"):
            for part in parts:
                sums = [part.sum(a, expr) for a, expr in zip(aggregates, weighted)]
                total = [a.merge(x, y) for a, x, y in zip(aggregates, total, sums)] if total else sums
                part.forget(kept if len(kept) * n_sets * n_rows <= _KEPT_CELLS else [])
        return [own[:, _pairs(width)[2]] if isinstance(a, Gram) else own for a, own in zip(aggregates, total)]


def _products_of(x: Array) -> Array:
    """(pairs, rows)."""
    products, low = np.empty((len(x) * (len(x) + 1) // 2, x.shape[1])), 0
    for j, column in enumerate(x):
        np.multiply(column, x[j:], out=products[low : low + len(x) - j])
        low += len(x) - j
    return products


@cache
def _pairs(width: int) -> tuple[Array, Array, Array]:
    """The two columns of each distinct pair, and the number of the pair in each cell of a symmetric matrix."""
    first, second = np.triu_indices(width)
    numbers = np.empty((width, width), int)
    numbers[first, second] = numbers[second, first] = np.arange(len(first))
    return first, second, numbers


class _Part:
    """Some of the rows. A value is (sets, rows), or broadcasts to that."""

    def __init__(
        self, inputs: Block, matrix: Array, products: Array | None, rows: slice, folded: dict[Expr, Array]
    ) -> None:
        self._inputs: dict[Expr, Any] = {expr: values[rows] for expr, values in inputs.values.items()}
        self._known = self._inputs.copy()
        self._matrix, self._folded = matrix[:, rows], folded
        self._shared_products = None if products is None else products[:, rows]

    @cached_property
    def _products(self) -> Array:
        return _products_of(self._matrix) if self._shared_products is None else self._shared_products

    def forget(self, but: Sequence[Expr]) -> None:
        self._known = self._inputs | {expr: self._known[expr] for expr in but if expr in self._known}
        vars(self).pop("_products", None)

    def sum(self, aggregate: Aggregate, expr: Expr) -> Array:
        values = self._value(expr)
        if isinstance(aggregate, Gram | Cross):
            return values @ (self._products if isinstance(aggregate, Gram) else self._matrix).T
        return values.min(axis=1) if isinstance(aggregate, Least) else values.sum(axis=1)

    def _value(self, expr: Expr) -> Any:
        value = self._known.get(expr)
        if value is None:
            value = self._known[expr] = self._computed(expr)
        return value

    def _computed(self, expr: Expr) -> Any:
        if expr.op == "const":
            return expr.value
        if expr.op == "pick" and expr.args[0] == SET:
            return expr.value.array[:, None]
        if expr.op == "linear":
            return expr.value.array @ self._matrix
        if expr.op == "squares":
            if expr not in self._folded:  # x'Vx, with each pair of columns once
                root, (first, second, _) = expr.value.array, _pairs(len(self._matrix))
                self._folded[expr] = (root.swapaxes(1, 2) @ root)[:, first, second] * np.where(first == second, 1, 2)
            return self._folded[expr] @ self._products
        return OPERATIONS[expr.op].numpy_function(*map(self._value, expr.args))
