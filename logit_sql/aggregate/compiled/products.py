"""Matrix products on a strip of rows. Arrays are passed by address, so nothing is copied.

`table` describes the matrix's term_blocks, the dense ones first. Rows from one entry of `runs` to the next
share a group; where groups change too often there are no runs, and `n_dense` is 0.
"""

import numpy as np

from logit_sql.aggregate.compiled.simd import (
    WIDTH,
    codes_at,
    compiled,
    doubles_at,
    filled,
    load,
    multiply_add,
    prefetch,
    store,
)
from logit_sql.expr.nodes import Array

VALUE, CODE, START = 0, 1, 2  # the rows of a table
STRIP = 1024  # rows that go through every step together
_TILE = 128  # rows whose columns all stay in the first-level cache while every pair is multiplied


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
    last, group = n_dense - 1, codes_at(groups, 0)
    for run in range(len(runs) - 1):
        low = runs[run]
        w, sums = doubles_at(weight, low), doubles_at(out, group[low] * width)
        for j in range(0, n_dense, 4):
            x0, x1 = doubles_at(table[VALUE, j], low), doubles_at(table[VALUE, min(j + 1, last)], low)
            x2, x3 = (doubles_at(table[VALUE, min(j + 2, last)], low), doubles_at(table[VALUE, min(j + 3, last)], low))
            s0 = s1 = s2 = s3 = 0.0
            for i in range(runs[run + 1] - low):
                a, b, c, d = x0[i], x1[i], x2[i], x3[i]
                if magnitudes:
                    a, b, c, d = abs(a), abs(b), abs(c), abs(d)
                s0, s1, s2, s3 = s0 + w[i] * a, s1 + w[i] * b, s2 + w[i] * c, s3 + w[i] * d
            found = (s0, s1, s2, s3)
            for k in range(min(4, n_dense - j)):
                sums[table[START, j + k]] += found[k]
    w = doubles_at(weight, 0)
    for j in range(n_dense, table.shape[1]):
        x0, code, sums = (doubles_at(table[VALUE, j], 0), codes_at(table[CODE, j], 0), doubles_at(out, table[START, j]))
        for i in range(n):
            sums[group[i] * width + code[i]] += w[i] * (abs(x0[i]) if magnitudes else x0[i])


def gram_space(n_dense: int) -> int:
    """The doubles of zeroed working space that each of the Gram products needs."""
    n_triples = (n_dense + 2) // 3
    return (n_dense + 2 * WIDTH) * _TILE + 9 * WIDTH * n_triples * (n_triples + 1) // 2


@compiled
def dense_gram(
    table: Array, n_dense: int, runs: Array, groups: int, weight: int, out: int, width: int, space: int
) -> None:
    """Three columns against three at a time, with the nine sums in vector registers."""
    n_triples, zero = (n_dense + 2) // 3, filled(0.0)
    weighted, plain, sums_at = doubles_at(space, 0), doubles_at(space, 3 * _TILE), 3 * (n_triples + 1) * _TILE
    for run in range(len(runs) - 1):
        for low in range(runs[run], runs[run + 1], _TILE):
            w, n, at = doubles_at(weight, low), min(_TILE, runs[run + 1] - low), sums_at
            whole = n - n % WIDTH
            for a in range(n_triples):
                for k in range(3):
                    x, here = doubles_at(table[VALUE, min(3 * a + k, n_dense - 1)], low), (3 * a + k) * _TILE
                    for i in range(0, whole, WIDTH):
                        prefetch(x, i + STRIP)  # the next strip arrives while this one is multiplied
                        store(plain, here + i, load(x, i))
                        store(weighted, k * _TILE + i, multiply_add(load(w, i), load(x, i), zero))
                    if whole < n:
                        store(plain, here + whole, zero)
                        store(weighted, k * _TILE + whole, zero)
                        for i in range(whole, n):
                            plain[here + i], weighted[k * _TILE + i] = x[i], w[i] * x[i]
                for b in range(a + 1):
                    s, others = doubles_at(space, at), 3 * b * _TILE
                    pu, pv, pz = load(s, 0), load(s, WIDTH), load(s, 2 * WIDTH)
                    qu, qv, qz = load(s, 3 * WIDTH), load(s, 4 * WIDTH), load(s, 5 * WIDTH)
                    ru, rv, rz = load(s, 6 * WIDTH), load(s, 7 * WIDTH), load(s, 8 * WIDTH)
                    for i in range(0, n, WIDTH):
                        p, q, r = load(weighted, i), load(weighted, i + _TILE), load(weighted, i + 2 * _TILE)
                        u, v = load(plain, others + i), load(plain, others + i + _TILE)
                        z = load(plain, others + i + 2 * _TILE)
                        pu, pv, pz = multiply_add(p, u, pu), multiply_add(p, v, pv), multiply_add(p, z, pz)
                        qu, qv, qz = multiply_add(q, u, qu), multiply_add(q, v, qv), multiply_add(q, z, qz)
                        ru, rv, rz = multiply_add(r, u, ru), multiply_add(r, v, rv), multiply_add(r, z, rz)
                    found = (pu, pv, pz, qu, qv, qz, ru, rv, rz)
                    for k in range(9):
                        store(s, k * WIDTH, found[k])
                    at += 9 * WIDTH
        target, at = doubles_at(out, codes_at(groups, 0)[runs[run]] * width * width), sums_at
        for a in range(0, n_dense, 3):
            for b in range(0, a + 1, 3):
                for k in range(9):
                    s, row, column = doubles_at(space, at), a + k // 3, b + k % 3
                    if row < n_dense and column < n_dense:
                        total = 0.0
                        for lane in range(WIDTH):
                            total += s[lane]
                        target[table[START, row] * width + table[START, column]] += total * (0.5 if a == b else 1.0)
                    store(s, 0, zero)
                    at += WIDTH


@compiled
def scattered_gram(
    table: Array, n_dense: int, n_leading: int, groups: int, n_rows: int, weight: int, out: int, width: int, space: int
) -> None:
    """The matrix's first `n_leading` columns lie side by side, so a row adds to them a vector at a time."""
    padded, places = (n_leading + WIDTH - 1) // WIDTH * WIDTH, np.empty(_TILE, np.int64)
    weighted, leading, flat = doubles_at(space, 0), doubles_at(space, _TILE), doubles_at(out, 0)
    for low in range(0, n_rows, _TILE):
        w, g, n = doubles_at(weight, low), codes_at(groups, low), min(_TILE, n_rows - low)
        for b in range(n_leading):
            x = doubles_at(table[VALUE, b], low)
            for i in range(n):
                leading[i * padded + b] = x[i]
        for a in range(n_dense, table.shape[1]):
            x, code, start = doubles_at(table[VALUE, a], low), codes_at(table[CODE, a], low), table[START, a]
            share = 0.5 if a < n_leading else 1.0
            for i in range(n):
                places[i], weighted[i] = (g[i] * width + start + code[i]) * width, share * w[i] * x[i]
            for b in range(0, padded, WIDTH):
                for i in range(n):
                    at = places[i] + b
                    store(flat, at, multiply_add(filled(weighted[i]), load(leading, i * padded + b), load(flat, at)))
            for b in range(n_leading, a + 1):
                x, code = doubles_at(table[VALUE, b], low), codes_at(table[CODE, b], low)
                part, share = doubles_at(out, table[START, b]), 0.5 if a == b else 1.0
                for i in range(n):
                    part[places[i] + code[i]] += share * weighted[i] * x[i]
