"""The matrix products again, compiled, for large inputs. No model's mathematics is here.

Columns are passed by address, so that one compilation serves any number of them without copying.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic

from logit_sql.expr.nodes import Array
from logit_sql.sums.matrix import Column, Matrix

_TILE = 1024  # rows whose columns stay in cache while every pair is multiplied
_WIDEST = 96  # past this many dense columns, BLAS is faster
_SHORTEST_RUN = 24  # groups in shorter runs than this are added row by row


def _kernel(function: Callable[..., Any]) -> Any:
    # Reordering sums lets them vectorise; NaN and infinity must still come through.
    settings = {"nogil": True, "fastmath": {"reassoc", "contract"}, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **settings)(function)
    except RuntimeError:  # no writable cache folder
        return numba.njit(**settings)(function)


def _pointer_to(element: Any) -> Any:
    pointer = types.CPointer(element)

    def typer(_context: Any, address: Any, offset: Any) -> Any:
        def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            return builder.gep(builder.inttoptr(args[0], context.get_value_type(pointer)), [args[1]])

        return pointer(types.int64, types.int64), generate

    return intrinsic(typer)


_doubles, _codes = _pointer_to(types.float64), _pointer_to(types.uint32)
# Rows of the table that describes the columns, of which the first n_dense need no scattering.
VALUE, CODE, START = 0, 1, 2


@_kernel
def _dot(table: Array, n_dense: int, runs: Array, group: Array, beta: Array, result: Array) -> None:
    for run in range(len(runs) - 1):
        b = beta[group[runs[run]]]
        for low in range(runs[run], runs[run + 1], _TILE):
            out = result[low : min(low + _TILE, runs[run + 1])]
            out[:] = 0.0
            for j in range(0, n_dense - 3, 4):
                x0, x1 = _doubles(table[VALUE, j], low), _doubles(table[VALUE, j + 1], low)
                x2, x3 = _doubles(table[VALUE, j + 2], low), _doubles(table[VALUE, j + 3], low)
                b0, b1 = b[table[START, j]], b[table[START, j + 1]]
                b2, b3 = b[table[START, j + 2]], b[table[START, j + 3]]
                for i in range(len(out)):
                    out[i] += b0 * x0[i] + b1 * x1[i] + b2 * x2[i] + b3 * x3[i]
            for j in range(n_dense - n_dense % 4, n_dense):
                x0, b0 = _doubles(table[VALUE, j], low), b[table[START, j]]
                for i in range(len(out)):
                    out[i] += b0 * x0[i]
    for j in range(n_dense, table.shape[1]):
        x0, code, part = _doubles(table[VALUE, j], 0), _codes(table[CODE, j], 0), beta[:, table[START, j] :]
        for i in range(len(result)):
            result[i] += part[group[i], code[i]] * x0[i]


@_kernel
def _cross(table: Array, n_dense: int, runs: Array, group: Array, weight: Array, out: Array) -> None:
    last = n_dense - 1
    for run in range(len(runs) - 1):
        low = runs[run]
        w, sums = weight[low : runs[run + 1]], out[group[low]]
        for j in range(0, n_dense, 4):
            x0, x1 = _doubles(table[VALUE, j], low), _doubles(table[VALUE, min(j + 1, last)], low)
            x2 = _doubles(table[VALUE, min(j + 2, last)], low)
            x3 = _doubles(table[VALUE, min(j + 3, last)], low)
            s0 = s1 = s2 = s3 = 0.0
            for i in range(len(w)):
                s0, s1, s2, s3 = s0 + w[i] * x0[i], s1 + w[i] * x1[i], s2 + w[i] * x2[i], s3 + w[i] * x3[i]
            found = (s0, s1, s2, s3)
            for k in range(min(4, n_dense - j)):
                sums[table[START, j + k]] += found[k]
    for j in range(n_dense, table.shape[1]):
        x0, code, part = _doubles(table[VALUE, j], 0), _codes(table[CODE, j], 0), out[:, table[START, j] :]
        for i in range(len(weight)):
            part[group[i], code[i]] += weight[i] * x0[i]


@_kernel
def _dense_gram(table: Array, n_dense: int, runs: Array, group: Array, weight: Array, out: Array) -> None:
    """Three columns against three at a time, so that nine sums stay in registers."""
    last = n_dense - 1
    scratch = np.empty((3, _TILE + 8))
    for run in range(len(runs) - 1):
        sums = out[group[runs[run]]]
        for low in range(runs[run], runs[run + 1], _TILE):
            w = weight[low : min(low + _TILE, runs[run + 1])]
            for a in range(0, n_dense, 3):
                for k in range(3):
                    x, weighted = _doubles(table[VALUE, min(a + k, last)], low), scratch[k]
                    for i in range(len(w)):
                        weighted[i] = w[i] * x[i]
                p, q, r = scratch[0], scratch[1], scratch[2]
                for b in range(0, a + 1, 3):
                    x, y = _doubles(table[VALUE, b], low), _doubles(table[VALUE, min(b + 1, last)], low)
                    z = _doubles(table[VALUE, min(b + 2, last)], low)
                    px = py = pz = qx = qy = qz = rx = ry = rz = 0.0
                    for i in range(len(w)):
                        px, py, pz = px + p[i] * x[i], py + p[i] * y[i], pz + p[i] * z[i]
                        qx, qy, qz = qx + q[i] * x[i], qy + q[i] * y[i], qz + q[i] * z[i]
                        rx, ry, rz = rx + r[i] * x[i], ry + r[i] * y[i], rz + r[i] * z[i]
                    found, share = (px, py, pz, qx, qy, qz, rx, ry, rz), 0.5 if a == b else 1.0
                    for j in range(min(3, n_dense - a)):
                        for k in range(min(3, n_dense - b)):
                            sums[table[START, a + j], table[START, b + k]] += share * found[3 * j + k]


@_kernel
def _scattered_gram(table: Array, n_dense: int, group: Array, weight: Array, out: Array) -> None:
    width, flat = out.shape[1], out.reshape(-1)
    row, weighted = np.empty(_TILE, np.uint64), np.empty(_TILE)
    for low in range(0, len(weight), _TILE):
        w, g = weight[low : low + _TILE], group[low : low + _TILE]
        for a in range(n_dense, table.shape[1]):
            x, code, start = _doubles(table[VALUE, a], low), _codes(table[CODE, a], low), table[START, a]
            for i in range(len(w)):
                row[i], weighted[i] = (g[i] * width + start + code[i]) * width, w[i] * x[i]
            for b in range(a + 1):
                x, code = _doubles(table[VALUE, b], low), _codes(table[CODE, b], low)
                part, share = flat[table[START, b] :], 0.5 if a == b else 1.0
                for i in range(len(w)):
                    part[row[i] + code[i]] += share * weighted[i] * x[i]


_ZEROS = np.zeros(1 << 17, np.uint32)


class CompiledMatrix(Matrix):
    def __init__(self, columns: list[Column], group: Array | None) -> None:
        super().__init__(columns, group)
        self._zeros = _ZEROS if self.n_rows <= len(_ZEROS) else np.zeros(self.n_rows, np.uint32)
        self._group = self._zeros if group is None else np.require(group, np.uint32, "CW")
        changes = () if group is None else np.flatnonzero(group[1:] != group[:-1]) + 1
        in_runs = len(changes) * _SHORTEST_RUN <= self.n_rows
        self._runs = (
            np.concatenate([[0], changes, [self.n_rows]]).astype(int) if in_runs else np.zeros(1, int)
        )
        self._n_dense = len(self.dense) if in_runs else 0
        ordered, no_code = self.dense + self.coded, self._zeros.ctypes.data
        values = [c.value.ctypes.data for c in ordered]
        codes = [no_code if c.code is None else c.code.ctypes.data for c in ordered]
        self._table = np.array([values, codes, [c.start for c in ordered]], dtype=np.int64)

    @property
    def stacked(self) -> Array:  # type: ignore[override]
        """Not cached, since this matrix outlives a pass."""
        return np.array([c.value for c in self.dense])

    def dot(self, coefficients: Array) -> Array:
        result = np.empty(self.n_rows) if self._n_dense else np.zeros(self.n_rows)
        runs = self._runs if self._n_dense else self._runs[:1]
        _dot(self._table, self._n_dense, runs, self._group, coefficients, result)
        return result

    def add_cross(self, out: Array, weight: Array) -> None:
        _cross(self._table, self._n_dense, self._runs, self._group, _writable(weight), out)

    def add_gram(self, out: Array, weight: Array) -> None:
        weight = _writable(weight)
        if self._n_dense > _WIDEST and self.group is None:
            self.add_dense_gram(out, weight)
        else:
            _dense_gram(self._table, self._n_dense, self._runs, self._group, weight, out)
        if self._n_dense < self._table.shape[1]:
            _scattered_gram(self._table, self._n_dense, self._group, weight, out)


def _writable(array: Array) -> Array:
    # A read-only array is another type to Numba, and would be compiled for again.
    return array if array.flags.writeable else array.copy()
