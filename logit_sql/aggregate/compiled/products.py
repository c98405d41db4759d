"""Matrix products on a strip of rows. Arrays are passed by address, so nothing is copied.

`table` describes the matrix's term_blocks, the dense ones first. Rows from one entry of `runs` to the next
share a group; where groups change too often there are no runs, and `n_dense` is 0.
"""

import numpy as np

from logit_sql.aggregate.compiled.simd import (
    LINE,
    SIDE,
    WIDTH,
    codes_at,
    compiled,
    doubles_at,
    filled,
    load,
    load_square,
    load_until,
    magnitude,
    multiply_add,
    prefetch,
    store,
    store_square,
    store_transposed,
    sum_of,
    with_lower_products,
    with_products,
)
from logit_sql.expr.nodes import Array

VALUE, CODE, START, PARTNERS = range(4)  # the rows of a table
STRIP = 1024  # rows that go through every step together
TILE = 128  # rows whose columns all stay in the first-level cache while every pair is multiplied
_PANEL, _SQUARE = SIDE * TILE, SIDE * SIDE * WIDTH  # in doubles


@compiled
def dot(table: Array, n_dense: int, runs: Array, groups: int, n: int, beta: int, stride: int, result: int) -> None:
    """`stride` is the distance between two groups' coefficients."""
    last, group, out = n_dense - 1, codes_at(groups, 0), doubles_at(result, 0)
    for i in range(n):
        out[i] = 0.0
    for run in range(len(runs) - 1):
        low = runs[run]
        b, part = doubles_at(beta, group[low] * stride), doubles_at(result, low)
        for j in range(0, n_dense, 4):
            k, m, q = min(j + 1, last), min(j + 2, last), min(j + 3, last)
            x0, x1 = doubles_at(table[VALUE, j], low), doubles_at(table[VALUE, k], low)
            x2, x3 = doubles_at(table[VALUE, m], low), doubles_at(table[VALUE, q], low)
            b0, b1 = b[table[START, j]], b[table[START, k]] * (k > j)
            b2, b3 = b[table[START, m]] * (m > k), b[table[START, q]] * (q > m)
            if b0 != 0 or b1 != 0 or b2 != 0 or b3 != 0:
                for i in range(runs[run + 1] - low):
                    part[i] += b0 * x0[i] + b1 * x1[i] + b2 * x2[i] + b3 * x3[i]
    for j in range(n_dense, table.shape[1]):
        x0, code, b = (doubles_at(table[VALUE, j], 0), codes_at(table[CODE, j], 0), doubles_at(beta, table[START, j]))
        for i in range(n):
            out[i] += b[group[i] * stride + code[i]] * x0[i]


@compiled
def cross(
    table: Array, n_dense: int, runs: Array, groups: int, n: int, weight: int, out: int, width: int, magnitudes: bool
) -> None:
    last, group, w = n_dense - 1, codes_at(groups, 0), doubles_at(weight, 0)
    for j in range(last // 4 * 4, -1, -4):  # the columns that `dot` read last are the likeliest to be in cache
        x0, x1 = doubles_at(table[VALUE, j], 0), doubles_at(table[VALUE, min(j + 1, last)], 0)
        x2, x3 = doubles_at(table[VALUE, min(j + 2, last)], 0), doubles_at(table[VALUE, min(j + 3, last)], 0)
        for run in range(len(runs) - 1):
            end, sums = runs[run + 1], doubles_at(out, group[runs[run]] * width)
            s0 = s1 = s2 = s3 = filled(0.0)
            for i in range(runs[run], end, WIDTH):
                if i + WIDTH <= end:
                    v, a, b, c, d = load(w, i), load(x0, i), load(x1, i), load(x2, i), load(x3, i)
                else:
                    v, a, b = load_until(w, i, end), load_until(x0, i, end), load_until(x1, i, end)
                    c, d = load_until(x2, i, end), load_until(x3, i, end)
                if magnitudes:
                    a, b, c, d = magnitude(a), magnitude(b), magnitude(c), magnitude(d)
                s0, s1 = multiply_add(v, a, s0), multiply_add(v, b, s1)
                s2, s3 = multiply_add(v, c, s2), multiply_add(v, d, s3)
            found = (sum_of(s0), sum_of(s1), sum_of(s2), sum_of(s3))
            for k in range(4):
                if j + k < n_dense:
                    sums[table[START, j + k]] += found[k]
    for j in range(n_dense, table.shape[1]):
        x0, code, sums = doubles_at(table[VALUE, j], 0), codes_at(table[CODE, j], 0), doubles_at(out, table[START, j])
        for i in range(n):
            sums[group[i] * width + code[i]] += w[i] * (abs(x0[i]) if magnitudes else x0[i])


def gram_space(n_dense: int) -> int:
    """The doubles of zeroed working space that each of the Gram products needs."""
    n_panels = -(-n_dense // SIDE)
    return (n_dense + 2 * WIDTH) * TILE + _SQUARE * (1 + n_panels * (n_panels + 1) // 2)


@compiled
def dense_gram(
    table: Array, n_dense: int, runs: Array, groups: int, weight: int, out: int, width: int, space: int
) -> None:
    """A panel of SIDE columns against another at a time, with their square of sums in vector registers."""
    n_panels, zero = (n_dense + SIDE - 1) // SIDE, filled(0.0)
    asked_at_once = -(-2 * n_dense // (n_panels * (n_panels + 1)))
    weighted, zeros_at = doubles_at(space, 0), (n_panels + 1) * _PANEL
    for run in range(len(runs) - 1):
        target = doubles_at(out, codes_at(groups, 0)[runs[run]] * width * width)
        for low in range(runs[run], runs[run + 1], TILE):
            w, n, at = doubles_at(weight, low), min(TILE, runs[run + 1] - low), zeros_at + _SQUARE
            whole, asked = n - n % WIDTH, 0
            for a in range(n_panels):
                plain = doubles_at(space, (a + 1) * _PANEL)
                for k in range(SIDE):
                    x = doubles_at(table[VALUE, min(SIDE * a + k, n_dense - 1)], low)
                    for i in range(0, whole, WIDTH):
                        values = load(x, i)
                        store(plain, SIDE * i + k * WIDTH, values)
                        store(weighted, SIDE * i + k * WIDTH, multiply_add(load(w, i), values, zero))
                    if whole < n:
                        values = load_until(x, whole, n)
                        store(plain, SIDE * whole + k * WIDTH, values)
                        store(weighted, SIDE * whole + k * WIDTH, multiply_add(load_until(w, whole, n), values, zero))
                for b in range(a + 1):
                    sums, others = load_square(doubles_at(space, at if low > runs[run] else zeros_at)), (b + 1) * _PANEL
                    for i in range(0, SIDE * n if b < a else 0, SIDE * WIDTH):
                        sums = with_products(sums, doubles_at(space, i), doubles_at(space, others + i))
                    for i in range(0, SIDE * n if b == a else 0, SIDE * WIDTH):
                        sums = with_lower_products(sums, doubles_at(space, i), doubles_at(space, others + i))
                    store_square(doubles_at(space, at), sums)
                    at += _SQUARE
                    # The next strip arrives while this one is multiplied, if it is asked for a little at a time.
                    for j in range(asked, min(asked + asked_at_once, n_dense)):
                        x = doubles_at(table[VALUE, j], low + STRIP)
                        for i in range(0, n, LINE):
                            prefetch(x, i)
                    asked += asked_at_once
        for row in range(n_dense):
            a, place = row // SIDE, table[START, row] * width
            first = doubles_at(space, zeros_at + (1 + a * (a + 1) // 2) * _SQUARE + row % SIDE * SIDE * WIDTH)
            for column in range(row + 1):
                total = sum_of(load(first, column // SIDE * _SQUARE + column % SIDE * WIDTH))
                target[place + table[START, column]] += 0.5 * total if column == row else total


@compiled
def transpose(table: Array, first: int, end: int, low: int, n: int, target: int, stride: int) -> None:
    """Copy n rows of some columns, so that each row's values lie side by side."""
    out, whole_rows, whole_columns = doubles_at(target, 0), n - n % WIDTH, end - (end - first) % WIDTH
    for j in range(first, whole_columns, WIDTH):
        columns = np.int64(table.ctypes.data) + 8 * j
        for i in range(0, whole_rows, WIDTH):
            store_transposed(columns, low + i, doubles_at(target, i * stride + j - first), stride)
    for j in range(first, end):
        x = doubles_at(table[VALUE, j], low)
        for i in range(whole_rows if j < whole_columns else 0, n):
            out[i * stride + j - first] = x[i]


@compiled
def scattered_gram(
    table: Array,
    n_dense: int,
    n_leading: int,
    groups: int,
    n_rows: int,
    weight: int,
    out: int,
    width: int,
    space: int,
    border: int,
    border_width: int,
) -> None:
    """The matrix's first `n_leading` columns lie side by side, so a row adds to them a vector at a time.

    Those sums go to `border`, which is either `out` or a narrow matrix that the caller adds to it.
    A term block is multiplied by the first PARTNERS of them, which end with itself unless the caller has that product.
    """
    padded, slots = (n_leading + WIDTH - 1) // WIDTH * WIDTH, np.empty(TILE, np.int64)
    weighted, leading = doubles_at(space, 0), doubles_at(space, TILE)
    for low in range(0, n_rows, TILE):
        w, g, n = doubles_at(weight, low), codes_at(groups, low), min(TILE, n_rows - low)
        transpose(table, 0, n_leading, low, n, space + 8 * TILE, padded)
        for a in range(n_dense, table.shape[1]):
            x, code, start = doubles_at(table[VALUE, a], low), codes_at(table[CODE, a], low), table[START, a]
            share = 0.5 if a < n_leading else 1.0
            for i in range(n):
                slots[i], weighted[i] = g[i] * width + start + code[i], share * w[i] * x[i]
            for b in range(0, padded, WIDTH):
                for i in range(n):
                    sums = doubles_at(border, slots[i] * border_width + b)
                    store(sums, 0, multiply_add(filled(weighted[i]), load(leading, i * padded + b), load(sums, 0)))
            for b in range(n_leading, table[PARTNERS, a]):
                x, code = doubles_at(table[VALUE, b], low), codes_at(table[CODE, b], low)
                part, share = doubles_at(out, table[START, b]), 0.5 if a == b else 1.0
                for i in range(n):
                    part[slots[i] * width + code[i]] += share * weighted[i] * x[i]
