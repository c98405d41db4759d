"""An interpreter for plans, which takes a strip of rows through every step while it is in cache.

It is compiled once for all models, and a whole block is one call that does not hold the GIL.
"""

from enum import IntEnum

import numpy as np

from logit_sql.aggregate.compiled import products, simd
from logit_sql.aggregate.compiled.products import CODE, PARTNERS, START, STRIP, VALUE
from logit_sql.aggregate.compiled.simd import call_loop, codes_at, compiled, doubles_at
from logit_sql.aggregate.compiled.wide_gram import WIDE, wide_gram
from logit_sql.expr.nodes import Array

_SHORTEST_RUN = 24  # groups in shorter runs than this are added row by row
# An instruction's fields. RESULT, A, B and C are registers; the others depend on the operation.
OP, RESULT, A, B, C, ADDRESS, SIZE, MATRIX = range(8)
# A matrix's fields; its term blocks lie from FIRST up to END in the list of all term blocks.
FIRST, END, N_DENSE, N_LEADING, WIDTH, SPACE, OTHER_SPACE = range(7)


class Op(IntEnum):
    ADD, SUB, MUL, DIV, NEG, ABS, LEAST, GREATEST, LESS, EQUAL, NOT, WHERE, COPY = range(13)
    UNARY, BINARY, FROM_CODE, TO_CODE, PICK, PIECEWISE = range(13, 19)
    TOTAL, MINIMUM, RANGE, LINEAR, SQUARES, CROSS, MAGNITUDES, GRAM = range(19, 27)


@compiled
def _elementwise(op: int, result: int, first: int, second: int, third: int, address: int, size: int, n: int) -> None:
    out, a, b, c = doubles_at(result, 0), doubles_at(first, 0), doubles_at(second, 0), doubles_at(third, 0)
    if op == Op.ADD:
        for i in range(n):
            out[i] = a[i] + b[i]
    elif op == Op.SUB:
        for i in range(n):
            out[i] = a[i] - b[i]
    elif op == Op.MUL:
        for i in range(n):
            out[i] = a[i] * b[i]
    elif op == Op.DIV:
        for i in range(n):
            out[i] = a[i] / b[i]
    elif op == Op.NEG or op == Op.ABS or op == Op.COPY:
        for i in range(n):
            out[i] = -a[i] if op == Op.NEG else abs(a[i]) if op == Op.ABS else a[i]
    elif op == Op.LEAST or op == Op.GREATEST:
        for i in range(n):
            x, y = a[i], b[i]
            out[i] = y if (y < x if op == Op.LEAST else y > x) | (x != x) else x
    elif op == Op.LESS or op == Op.EQUAL:
        for i in range(n):
            x, y = a[i], b[i]
            out[i] = 1.0 if (x < y if op == Op.LESS else x == y) else 0.0
    elif op == Op.NOT:
        for i in range(n):
            out[i] = 1.0 - a[i]
    elif op == Op.WHERE:
        for i in range(n):
            x, y = b[i], c[i]
            out[i] = x if a[i] != 0 else y
    elif op == Op.FROM_CODE:
        codes = codes_at(first, 0)
        for i in range(n):
            out[i] = codes[i]
    elif op == Op.TO_CODE:  # nothing later checks bounds, so a code is held within them here
        codes = codes_at(result, 0)
        for i in range(n):
            codes[i] = np.uint32(min(a[i], size - 1.0) if a[i] > 0 else 0.0)
    elif op == Op.PIECEWISE:  # every interval is tried on every row, which vectorises where a look-up would not
        for interval in range(size):
            row = doubles_at(address, 6 * interval)
            above, anchor, constant, slope, square, cube = row[0], row[1], row[2], row[3], row[4], row[5]
            for i in range(n):
                distance, before = a[i] - anchor, out[i]
                value = constant + distance * (slope + distance * (square + distance * cube))
                out[i] = value if (interval == 0) | (a[i] > above) else before
    else:
        codes, values = codes_at(first, 0), doubles_at(address, 0)
        for i in range(n):
            out[i] = values[codes[i]]


@compiled
def _total(runs: Array, groups: int, n: int, values: int, state: int) -> None:
    group, x, out, one = codes_at(groups, 0), doubles_at(values, 0), doubles_at(state, 0), simd.filled(1.0)
    for run in range(len(runs) - 1):
        end, even, odd = runs[run + 1], simd.filled(0.0), simd.filled(0.0)
        for i in range(runs[run], end, 2 * simd.WIDTH):
            even = simd.multiply_add(one, simd.load_until(x, i, end), even)
            odd = simd.multiply_add(one, simd.load_until(x, i + simd.WIDTH, end), odd)
        out[group[runs[run]]] += simd.sum_of(even) + simd.sum_of(odd)
    for i in range(n if len(runs) == 1 else 0):
        out[group[i]] += x[i]


@compiled
def _least(n_ends: int, runs: Array, groups: int, n: int, values: int, state: int) -> None:
    """The least value, and with two ends the least of its negative too."""
    group, x, minus, zero = codes_at(groups, 0), doubles_at(values, 0), simd.filled(-1.0), simd.filled(0.0)
    for run in range(len(runs) - 1):
        start, end, ends = runs[run], runs[run + 1], doubles_at(state, n_ends * group[runs[run]])
        low = high = simd.filled(np.inf)
        for i in range(start, end if end - start >= simd.WIDTH else start, simd.WIDTH):
            some = simd.load(x, min(i, end - simd.WIDTH))  # the last may overlap the one before
            low, high = simd.lesser(low, some), simd.lesser(high, simd.multiply_add(minus, some, zero))
        least, least_negative = simd.least_of(low), simd.least_of(high)
        for i in range(start, end if end - start < simd.WIDTH else start):
            least, least_negative = min(least, x[i]), min(least_negative, -x[i])
        ends[0] = min(ends[0], least)
        if n_ends == 2:
            ends[1] = min(ends[1], least_negative)
    for i in range(n if len(runs) == 1 else 0):
        ends = doubles_at(state, n_ends * group[i])
        ends[0] = min(ends[0], x[i])
        if n_ends == 2:
            ends[1] = min(ends[1], -x[i])


@compiled
def _find_runs(groups: int, n: int, runs: Array) -> int:
    """Fill in the bounds of each run of one group, and return how many there are; 1 if the runs are too short."""
    count = 1
    for low in range(1, n, 32):
        here, before, changes = codes_at(groups, low), codes_at(groups, low - 1), 0
        for i in range(min(32, n - low)):  # this vectorises, and mostly finds none
            changes |= here[i] ^ before[i]
        for i in range(min(32, n - low) if changes else 0):
            if here[i] != before[i]:
                if count == len(runs) - 1:
                    return 1
                runs[count] = low + i
                count += 1
    runs[count] = n
    return count + 1


@compiled
def _alike(runs: Array, groups: int, active: Array) -> Array:
    """The first runs, for as long as all are active or none is."""
    group, count = codes_at(groups, 0), 1
    while count < len(runs) - 1 and active[group[runs[count]]] == active[group[0]]:
        count += 1
    return runs[: count + 1]


@compiled
def _has_weight(weight: int, n: int) -> bool:
    w, count = doubles_at(weight, 0), 0
    if w[0] != 0:
        return True
    for i in range(n):  # counting vectorises
        count += w[i] != 0
    return count > 0


@compiled
def run(
    program: Array,
    matrices: Array,
    term_blocks: Array,
    starts: Array,
    strides: Array,
    group: int,
    active: Array,
    n_rows: int,
) -> None:
    """A register is an address, which moves on by its stride for each row. `group` is a register too.

    `active` marks the groups whose sums are wanted, and is empty if all are.
    """
    at, bounds = np.empty(len(starts), np.int64), np.zeros(STRIP // _SHORTEST_RUN + 2, np.int64)
    tables, call = np.empty(4 * len(term_blocks), np.int64), np.full(7, 8, np.int64)
    low, strip = 0, STRIP if len(term_blocks) <= WIDE else STRIP // 2  # more of a wide strip then stays in cache
    while low < n_rows:
        groups, n = starts[group] + low * strides[group], min(strip, n_rows - low)
        bounds[1] = n
        runs = bounds[: _find_runs(groups, n, bounds) if strides[group] else 2]
        if len(active) and len(runs) > 1:
            runs = _alike(runs, groups, active)
            n = runs[-1]
            if not active[codes_at(groups, 0)[0]]:
                low += n
                continue
        for register in range(len(at)):
            at[register] = starts[register] + low * strides[register]
        low += n
        for k in range(len(program)):
            op, address, size = program[k, OP], program[k, ADDRESS], program[k, SIZE]
            result, a, b = at[program[k, RESULT]], at[program[k, A]], at[program[k, B]]
            if op == Op.UNARY or op == Op.BINARY:
                call[0], call[1], call[2], call[3] = a, result if op == Op.UNARY else b, result, n
                here = np.int64(call.ctypes.data)
                call_loop(address, here, here + 24, here + 32, size)
            elif op < Op.TOTAL:
                _elementwise(op, result, a, b, at[program[k, C]], address, size, n)
            elif op == Op.TOTAL:
                _total(runs, groups, n, a, result)
            elif op < Op.LINEAR:
                _least(2 if op == Op.RANGE else 1, runs, groups, n, a, result)
            elif op < Op.CROSS or _has_weight(a, n):
                matrix = matrices[program[k, MATRIX]]
                table = tables[: 4 * (matrix[END] - matrix[FIRST])].reshape(4, matrix[END] - matrix[FIRST])
                for j in range(table.shape[1]):
                    own = matrix[FIRST] + j
                    table[VALUE, j], table[CODE, j] = at[term_blocks[own, VALUE]], at[term_blocks[own, CODE]]
                    table[START, j], table[PARTNERS, j] = term_blocks[own, START], term_blocks[own, PARTNERS]
                n_dense, width = matrix[N_DENSE] if len(runs) > 1 else 0, matrix[WIDTH]
                if op == Op.LINEAR or op == Op.SQUARES:
                    out, row = doubles_at(result, 0), doubles_at(a, 0)
                    for r in range(size):
                        beta = address + 8 * r * width
                        products.dot(
                            table, n_dense, runs, groups, n, beta, size * width, result if op == Op.LINEAR else a
                        )
                        for i in range(n if op == Op.SQUARES else 0):
                            out[i] = row[i] * row[i] + (out[i] if r else 0.0)
                elif op == Op.GRAM:
                    if n_dense > WIDE:
                        wide_gram(table, n_dense, runs, groups, a, result, width, at[matrix[SPACE]])
                    elif n_dense:
                        products.dense_gram(table, n_dense, runs, groups, a, result, width, at[matrix[SPACE]])
                    if n_dense < table.shape[1]:
                        n_leading, space = matrix[N_LEADING], at[matrix[OTHER_SPACE]]
                        products.scattered_gram(table, n_dense, n_leading, groups, n, a, result, width, space, b, size)
                else:
                    products.cross(table, n_dense, runs, groups, n, a, result, width, op == Op.MAGNITUDES)
