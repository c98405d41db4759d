"""Running a plan on a block with NumPy."""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from itertools import repeat
from typing import Any

import numpy as np

from logit_sql.aggregate.aggregates import Tally, combined
from logit_sql.aggregate.block import Block, copy_rows
from logit_sql.aggregate.matrix import Column, Matrix
from logit_sql.aggregate.plan import Plan
from logit_sql.aggregate.rows import Coding
from logit_sql.aggregate.whole_matrix import WholeMatrix
from logit_sql.expr import piecewise
from logit_sql.expr.nodes import Array, Expr, Layout
from logit_sql.expr.operations import OPERATIONS

_SMALL_MATRIX = 2_000_000  # cells, up to which a matrix is kept for the next pass
_FEW_CELLS = 100_000  # of all steps' results, which are then not worth dropping early
_CACHED_CELLS = 800_000  # cells that are worked on at a time


@lru_cache(maxsize=8)
def _ones(n: int) -> Array:
    return np.ones(n)


def _doubles(value: Any, n_rows: int) -> Array:
    if isinstance(value, np.ndarray) and value.ndim:
        return np.ascontiguousarray(value, float)
    return _ones(n_rows) if value == 1 else np.full(n_rows, float(value))


class Kernel:
    copy_rows = staticmethod(copy_rows)
    sorted_by = staticmethod(Block.sorted_by)

    def __init__(self, plan: Plan) -> None:
        self.plan, self.coding = plan, plan.coding

    @cached_property
    def _spent(self) -> list[list[int]]:
        return self.plan.spent()

    def add(self, block: Block, states: Sequence[Any]) -> None:
        """Add the block to each aggregate's state."""
        outputs = iter(self.run(block, states))
        for aggregate, state in zip(self.plan.aggregates, states) if self.plan.n_outputs else ():
            if isinstance(aggregate, Tally):
                rows = np.flatnonzero(next(outputs) > 0)
                key, *values = (next(outputs)[rows] for _ in range(1 + len(aggregate.values)))
                group = np.zeros(len(rows)) if self.coding.group is None else block.values[self.coding.group][rows]
                state.append(combined(group.astype(int), key, np.column_stack(values)))

    def run(self, block: Block, states: Sequence[Any] = ()) -> list[Array]:
        """Do the plan's sums, and return its outputs."""
        most_rows = min(max(_CACHED_CELLS // (len(block.values) + 4), 4_096), 65_536)
        with np.errstate(all="ignore"):
            if block.n_rows <= most_rows:
                return self._run(block, states)
            return [np.concatenate(o) for o in zip(*[self._run(part, states) for part in block.split(most_rows)])]

    def _run(self, block: Block, states: Sequence[Any]) -> list[Array]:
        results: list[Any] = []
        outputs = []
        group = None if self.coding.group is None else block.values[self.coding.group]
        steps = self.plan.steps
        dropped = repeat([]) if len(steps) * block.n_rows <= _FEW_CELLS else self._spent
        for (op, arguments, detail), spent in zip(steps, dropped):
            args, result = [results[i] for i in arguments], None
            if op in OPERATIONS:
                result = OPERATIONS[op].numpy_function(*args)
            elif op in ("const", "input"):
                result = detail if op == "const" else block.values[detail]
            elif op == "piecewise":
                result = piecewise.evaluate(args[0], detail)
            elif op == "pick":
                result = detail.take(args[0])
            elif op == "matrix":
                result = block.matrices.get(detail) or self._matrix(detail, args, block, group)
            elif op in ("linear", "squares"):
                result = args[0].dot(detail) if op == "linear" else args[0].squares(detail)
            else:
                values = _doubles(args[-1], block.n_rows)
                if op == "output":
                    outputs.append(values)
                elif op == "gram":
                    if values[0] or values.any():
                        args[0].add_gram(states[detail], values)
                elif op in ("cross", "magnitudes"):
                    args[0].add_cross(states[detail], values, op == "magnitudes")
                elif op == "range":
                    _reduce(np.minimum, states[detail][:, 0], group, values)
                    _reduce(np.minimum, states[detail][:, 1], group, -values)
                else:
                    _reduce(np.add if op == "total" else np.minimum, states[detail], group, values)
            results.append(result)
            for i in spent:
                results[i] = None
        return outputs

    def _matrix(self, layout: Layout, parts: list[Any], block: Block, group: Array | None) -> Matrix:
        remaining, columns = iter(parts), []
        for term_block, start in zip(layout.term_blocks, layout.starts):
            value = _doubles(next(remaining), block.n_rows)
            codes: Any = None if term_block.code is None else next(remaining)
            if term_block.code is not None and term_block.code not in block.values:
                codes = np.broadcast_to(np.clip(codes, 0, term_block.size - 1), block.n_rows).astype(np.uint32)
            columns.append(Column(start, value, codes))
        whole = group is None and WholeMatrix.suits(block.n_rows, layout.width)
        matrix = WholeMatrix(columns, layout.width) if whole else Matrix(columns, group)
        if self.coding.n_rows * len(columns) <= _SMALL_MATRIX:
            if len(block.matrices) >= 4:
                block.matrices.pop(next(iter(block.matrices)))
            block.matrices[layout] = matrix
        return matrix


def _reduce(operation: np.ufunc, state: Array, group: Array | None, values: Array) -> None:
    if group is None:
        state[0] = operation(state[0], operation.reduce(values))
    else:
        operation.at(state, group, values)


def evaluated(function: Callable[[Expr], Expr], values: Array) -> Array:
    """A function that is written as an expression, applied to an array."""
    x = Expr("argument")
    plan = Plan(Coding((x,)), outputs=[function(x)])
    return Kernel(plan).run(Block({x: np.asarray(values, float)}, len(values)))[0]
