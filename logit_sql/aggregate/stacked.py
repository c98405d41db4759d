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
_PAIR_CELLS = 500_000  # products of columns in one part of the rows
_KEPT_CELLS = 5_000_000  # from one pass to the next

SET = Expr("set")  # the set's number, which stands for the group's code


def by_set(values: Sequence[Expr]) -> Expr:
    """One of the values for each set."""
    return Expr("by set", *values)


class StackedRows:
    """It adds up a Total, a Least, or one layout's Cross or Gram, of expressions in the coefficients."""

    def __init__(self, rows: BlockRows, layout: Layout, fixed: Sequence[Expr]) -> None:
        self._rows = rows
        inputs = Block.joined(list(rows.blocks()))
        columns = [
            value if code is None else value * indicator(code.equals(level))
            for value, code, size in layout.term_blocks
            for level in range(size)
        ]
        found = Kernel(Plan(rows.coding, outputs=[*columns, *fixed])).run(inputs)
        self._matrix = np.array(found[: len(columns)])
        self._fixed = dict(zip(fixed, found[len(columns) :])) | inputs.values

    @classmethod
    def of(cls, rows: Rows | None, layout: Layout, fixed: Sequence[Expr]) -> "StackedRows | None":
        """None unless the rows are one group, in memory, and so few that a pass is mostly Python's overhead.

        `fixed` are the values that no coefficient changes, such as an offset. They are computed once.
        """
        if not isinstance(rows, BlockRows) or not rows.stable or rows.coding.group is not None:
            return None
        few = layout.width <= _WIDEST and rows.coding.n_rows <= execution.current().small_rows
        return cls(rows, layout, [*fixed, rows.coding.weight]) if few else None

    @cached_property
    def _products(self) -> Array | None:
        width, n_rows = self._matrix.shape
        return _products_of(self._matrix) if width * (width + 1) // 2 * n_rows <= _KEPT_CELLS else None

    def run(self, steps: Steps[T], n_sets: int) -> T:
        width, n_rows = self._matrix.shape
        size = max(min(_CACHED_CELLS // n_sets, _PAIR_CELLS // width**2), 256)
        common: dict[Expr, Array] = {}
        parts = [_Part(self, slice(low, low + size), n_sets, common) for low in range(0, n_rows, size)]
        results = None
        while True:
            try:
                requests = steps.send(results)  # type: ignore[arg-type]
            except StopIteration as stop:
                return stop.value
            self._rows.passes += 1
            sums = iter(self._add_up([a for request in requests for a in request.aggregates], parts, n_sets))
            results = [[next(sums) for _ in request.aggregates] for request in requests]

    def _add_up(self, aggregates: Sequence[Aggregate], parts: list["_Part"], n_sets: int) -> list[Array]:
        weighted = [a.expr if isinstance(a, Least) else a.expr * self._rows.coding.weight for a in aggregates]
        # A later pass at the same coefficients mostly builds on these.
        kept = [a.expr for a in aggregates if isinstance(a, Gram | Cross)]
        kept = kept if len(kept) * n_sets * self._matrix.shape[1] <= _KEPT_CELLS else []
        total: list[Array] = []
        with np.errstate(all="ignore"):
            for part in parts:
                sums = [part.sum(a, expr) for a, expr in zip(aggregates, weighted)]
                total = [a.merge(x, y) for a, x, y in zip(aggregates, total, sums)] if total else sums
                part.forget(but=kept)
        cells = _pairs(len(self._matrix))[2]
        return [own[:, cells] if isinstance(a, Gram) else own for a, own in zip(aggregates, total)]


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

    def __init__(self, whole: StackedRows, rows: slice, n_sets: int, common: dict[Expr, Array]) -> None:
        self._whole, self._rows, self._n_sets = whole, rows, n_sets
        self._matrix = whole._matrix[:, rows]
        self._common = common  # to all the parts
        self._known: dict[Expr, Any] = {}

    @cached_property
    def _products(self) -> Array:
        kept = self._whole._products
        return _products_of(self._matrix) if kept is None else kept[:, self._rows]

    def forget(self, but: Sequence[Expr]) -> None:
        self._known = {expr: self._known[expr] for expr in but if expr in self._known}
        vars(self).pop("_products", None)

    def sum(self, aggregate: Aggregate, expr: Expr) -> Array:
        """A Gram has each pair of columns once."""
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
        if (fixed := self._whole._fixed.get(expr)) is not None:
            return fixed[self._rows]
        if expr.op in OPERATIONS:
            return OPERATIONS[expr.op].numpy_function(*map(self._value, expr.args))
        if expr.op == "linear":
            return expr.value.array @ self._matrix
        if expr.op == "squares":
            if expr not in self._common:  # x'Vx, with each pair of columns once
                root, (first, second, _) = expr.value.array, _pairs(len(self._matrix))
                self._common[expr] = (root.mT @ root)[:, first, second] * np.where(first == second, 1, 2)
            return self._common[expr] @ self._products
        if expr.op == "pick":
            return expr.value.array.take(self._value(expr.args[0]))
        if expr == SET:
            return np.arange(self._n_sets)[:, None]
        assert expr.op == "by set"
        values = np.empty((len(expr.args), self._matrix.shape[1]))
        for own, x in zip(values, expr.args):
            own[:] = self._value(x)
        return values
