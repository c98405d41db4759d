"""A plan translated into the machine's instructions."""

import ctypes
import threading
from collections.abc import Sequence
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from logit_sql.aggregate.block import Block
from logit_sql.aggregate.compiled import gather, machine, sorting
from logit_sql.aggregate.compiled.machine import STRIP, Op
from logit_sql.aggregate.compiled.products import gram_space
from logit_sql.aggregate.compiled.simd import WIDTH, address_of
from logit_sql.aggregate.compiled.wide_gram import WIDE, wide_gram_space
from logit_sql.aggregate.kernel import Kernel
from logit_sql.aggregate.plan import Plan, Step
from logit_sql.expr.nodes import Array, Expr, is_code
from logit_sql.expr.operations import OPERATIONS

_ZEROS = 0  # the register that holds them
_ADDRESSES: WeakKeyDictionary[Block, tuple[tuple[Expr, ...], Array]] = WeakKeyDictionary()  # of a block's inputs


class _Ufunc(ctypes.Structure):
    """The start of PyUFuncObject, from NumPy's public C interface."""

    _fields_ = (
        ("header", ctypes.c_byte * object.__basicsize__),
        ("counts", ctypes.c_int * 4),
        ("loops", ctypes.POINTER(ctypes.c_ssize_t)),
        ("data", ctypes.POINTER(ctypes.c_ssize_t)),
        ("n_types", ctypes.c_int),
    )


@cache
def _loop(op: str) -> tuple[int, int]:
    """NumPy's own vectorised loop for doubles, and its data. Numba's exp and log take a row at a time."""
    ufunc = OPERATIONS[op].numpy_function
    index, fields = ufunc.types.index("d" * ufunc.nin + "->d"), _Ufunc.from_address(id(ufunc))
    if (*fields.counts[:3], fields.n_types) != (ufunc.nin, ufunc.nout, ufunc.nargs, ufunc.ntypes):
        raise RuntimeError("this NumPy lays out its ufuncs in another way")
    return fields.loops[index], fields.data[index] if fields.data else 0


class CompiledKernel(Kernel):
    copy_rows = staticmethod(gather.copy_rows)
    sorted_by = staticmethod(sorting.sorted_by)

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._offsets: list[int] = []  # of each register in a thread's own space, in doubles
        self._space_size = 0
        self._constants: dict[int, float] = {}
        self._bound: list[tuple[int, str, Any]] = []  # registers that point at states and outputs
        self._inputs: dict[int, Expr] = {}  # and those that point into a block
        self._shared: dict[Any, int] = {}
        self._uncopied: dict[int, Step] = {}  # outputs that are an input or a constant
        self._idle: list[int] = []
        self._instructions: list[Sequence[int]] = []
        self._matrices: list[Sequence[int]] = []
        self._term_blocks: list[Sequence[int]] = []
        self._arrays: list[Array] = []  # kept alive, since instructions hold their addresses
        self._borders: list[tuple[int, int, int, int, Array]] = []  # a state; the offset and shape of more of its sums
        self._implied_squares: list[Array] = []  # for each matrix, the columns whose squares are not added up
        self._local = threading.local()
        self._reserve(STRIP)
        self._group = _ZEROS if plan.coding.group is None else self._input(plan.coding.group)
        self._results: list[int] = []
        self._temporaries: set[int] = set()
        for step, spent in zip(plan.steps, self._spent):
            self._results.append(self._translate(step))
            self._idle += [self._results[i] for i in spent if i in self._temporaries]
        self._tables = [
            np.array(rows, np.int64).reshape(len(rows), width)
            for rows, width in ((self._instructions, 8), (self._matrices, 7), (self._term_blocks, 4))
        ]
        self._active = np.ones(0, bool) if plan.active is None or plan.n_outputs else np.array(plan.active, bool)
        self._strides = np.zeros(len(self._offsets), np.int64)
        self._strides[[register for register, kind, _ in self._bound if kind == "output"]] = 8
        self._input_registers = np.array(list(self._inputs), int)
        self._strides[self._input_registers] = [4 if is_code(expr) else 8 for expr in self._inputs.values()]

    def _reserve(self, size: int) -> int:
        self._offsets.append(self._space_size)
        self._space_size += -(-size // WIDTH) * WIDTH + WIDTH  # the gap keeps strips out of each other's cache sets
        return len(self._offsets) - 1

    def _once(self, key: Any, size: int) -> int:
        if key not in self._shared:
            self._shared[key] = self._reserve(size)
        return self._shared[key]

    def _bind(self, kind: str, detail: Any) -> int:
        self._bound.append((self._reserve(0), kind, detail))
        return self._bound[-1][0]

    def _input(self, expr: Expr) -> int:
        register = self._reserve(0)
        self._inputs[register] = expr
        return register

    def _emit(self, op: Op, result: int, *args: int, address: int = 0, size: int = 0, matrix: int = 0) -> int:
        self._instructions.append((op, result, *args, *[_ZEROS] * (3 - len(args)), address, size, matrix))
        return result

    def _temporary(self) -> int:
        self._temporaries.add(len(self._results))
        return self._idle.pop() if self._idle else self._reserve(STRIP)

    def _numbers(self, step: int) -> int:
        op, _, detail = self.plan.steps[step]
        if op != "input" or not is_code(detail):
            return self._results[step]
        return self._shared.get(step) or self._emit(Op.FROM_CODE, self._once(step, STRIP), self._results[step])

    def _codes(self, step: int, size: int) -> int:
        op, _, detail = self.plan.steps[step]
        if op == "input" and is_code(detail):
            return self._results[step]
        return self._emit(Op.TO_CODE, self._reserve(STRIP), self._results[step], size=size)

    def _held(self, array: Array) -> int:
        self._arrays.append(np.ascontiguousarray(array, float))
        return address_of(self._arrays[-1].ravel())

    def _translate(self, step: Step) -> int:
        op, args, detail = step
        if op == "input":
            return self._input(detail)
        if op == "const":
            self._constants[self._space_size] = detail
            return self._reserve(STRIP)
        if op == "matrix":
            return self._describe(step)
        if op == "piecewise":
            x, table = self._numbers(args[0]), self._held(detail)
            return self._emit(Op.PIECEWISE, self._temporary(), x, address=table, size=len(detail))
        if op == "pick":
            return self._emit(Op.PICK, self._temporary(), self._codes(args[0], len(detail)), address=self._held(detail))
        source = self.plan.steps[args[0]]
        if op == "output" and (source.op == "const" or (source.op == "input" and not is_code(source.detail))):
            self._uncopied[detail] = source
            return _ZEROS
        if op == "output":
            return self._emit(Op.COPY, self._bind(op, detail), self._numbers(args[0]))
        if op in ("total", "minimum", "range"):
            return self._emit(Op[op.upper()], self._bind("state", detail), self._numbers(args[0]))
        if op == "gram":
            return self._gram(detail, self._results[args[0]], self._numbers(args[1]))
        if op in ("cross", "magnitudes"):
            state, weight = self._bind("state", detail), self._numbers(args[1])
            return self._emit(Op[op.upper()], state, weight, matrix=self._results[args[0]])
        if op in ("linear", "squares"):
            rank, spare = (1, _ZEROS) if op == "linear" else (detail.shape[1], self._once("row", STRIP))
            where = {"address": self._held(detail), "size": rank, "matrix": self._results[args[0]]}
            return self._emit(Op[op.upper()], self._temporary(), spare, **where)
        operands, name = [self._numbers(arg) for arg in args], OPERATIONS[op].instruction
        if name:
            return self._emit(Op[name], self._temporary(), *operands)
        loop, data = _loop(op)
        return self._emit(
            Op.UNARY if len(args) == 1 else Op.BINARY, self._temporary(), *operands, address=loop, size=data
        )

    def _gram(self, index: int, matrix: int, weight: int) -> int:
        state = self._bind("state", index)
        first, end, n_dense, n_leading, width, *_ = self._matrices[matrix]
        if self.coding.group is not None or n_dense == end - first:
            return self._emit(Op.GRAM, state, weight, state, size=width, matrix=matrix)
        # Levels' sums with the leading columns are faster in short rows that start on a line of the cache.
        padded = -(-n_leading // WIDTH) * WIDTH
        border = self._reserve(width * padded)
        self._borders.append((index, self._offsets[border], width, padded, self._implied_squares[matrix]))
        return self._emit(Op.GRAM, state, weight, border, size=padded, matrix=matrix)

    def _describe(self, step: Step) -> int:
        layout, parts = step.detail, iter(step.args)
        dense, coded = [], []
        for term_block, start in zip(layout.term_blocks, layout.starts):
            value = self._numbers(next(parts))
            if term_block.code is None:
                dense.append((value, _ZEROS, start))
            else:
                coded.append((value, self._codes(next(parts), term_block.size), start))
        # A vector must not reach past the end of a row of the Gram matrix.
        n_leading = min(sum(start == j for j, (_, _, start) in enumerate(dense)), layout.width // WIDTH * WIDTH)
        # Padding in the working space must stay zero, so only matrices of one shape share it.
        size = (wide_gram_space if len(dense) > WIDE else gram_space)(len(dense))
        spaces = [self._once((kind, len(dense), n_leading), size) for kind in ("dense", "scattered")]
        first, implied = len(self._term_blocks), np.zeros(layout.width, bool)
        ends = {start: start + term_block.size for term_block, start in zip(layout.term_blocks, layout.starts)}
        for j, (value, code, start) in enumerate(dense + coded):
            # A dummy's sum of squares is its sum with the intercept, which `run` copies from the border.
            known = self.coding.group is None and j >= len(dense) and n_leading > 0 and value == dense[0][0]
            implied[start : ends[start]] = known
            self._term_blocks.append((value, code, start, j if known else j + 1))
        self._implied_squares.append(np.flatnonzero(implied))
        self._matrices.append((first, len(self._term_blocks), len(dense), n_leading, layout.width, *spaces))
        return len(self._matrices) - 1

    def _own_registers(self) -> Array:
        if not hasattr(self._local, "starts"):
            space = np.zeros(self._space_size + WIDTH)
            aligned = self._local.space = space[-address_of(space) % (8 * WIDTH) // 8 :]
            for offset, value in self._constants.items():
                aligned[offset : offset + STRIP] = value
            self._local.inputs = None
            self._local.starts = address_of(aligned) + 8 * np.array(self._offsets, np.int64)
        return self._local.starts

    def _point_at(self, block: Block) -> None:
        """Threads queue for the GIL here, so a block that comes again costs no Python for each column."""
        if block not in _ADDRESSES:
            _ADDRESSES[block] = tuple(block.values), np.array(list(map(address_of, block.values.values())), np.int64)
        own, (inputs, addresses) = self._local, _ADDRESSES[block]
        if inputs != own.inputs:
            place = {expr: i for i, expr in enumerate(inputs)}
            own.inputs, own.places = inputs, np.array([place[expr] for expr in self._inputs.values()], int)
        own.starts[self._input_registers] = addresses[own.places]

    def run(self, block: Block, states: Sequence[Any] = ()) -> list[Array]:
        starts, outputs = self._own_registers(), [np.empty(block.n_rows) for _ in range(self.plan.n_outputs)]
        self._point_at(block)
        arrays: dict[str, Any] = {"state": states, "output": outputs}
        for register, kind, detail in self._bound:
            starts[register] = address_of(arrays[kind][detail])
        machine.run(*self._tables, starts, self._strides, self._group, self._active, block.n_rows)
        for index, offset, width, padded, implied in self._borders:
            border = self._local.space[offset : offset + width * padded].reshape(width, padded)
            states[index][0, :, :padded] += border
            if len(implied):
                states[index][0, implied, implied] += 0.5 * border[implied, 0]
            border[:] = 0
        for i, (op, _, detail) in self._uncopied.items():
            outputs[i] = block.values[detail] if op == "input" else np.broadcast_to(detail, block.n_rows)
        return outputs
