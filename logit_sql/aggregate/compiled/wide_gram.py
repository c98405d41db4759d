"""The Gram matrix of many dense columns, as a sum of the rows' outer products.

`products.dense_gram` holds a vector of partial sums for each pair of columns, which soon outgrows the cache.
Here a vector holds the sums of several pairs, at the price of transposing the rows.
"""

from logit_sql.aggregate.compiled.products import START, TILE, VALUE, transpose
from logit_sql.aggregate.compiled.simd import (
    LINE,
    SIDE,
    WIDTH,
    codes_at,
    compiled,
    doubles_at,
    load_square,
    prefetch,
    store_square,
    with_outer_product,
)
from logit_sql.expr.nodes import Array

WIDE = 160  # dense columns past which the transposition pays
_BAND = SIDE * WIDTH  # columns that are transposed together
_SQUARE = SIDE * _BAND  # the sums of SIDE columns with a band
_STRIDE = TILE + LINE  # between weighted columns; the gap keeps them out of each other's cache sets
_TRANSPOSED, _WEIGHTED = _SQUARE, _SQUARE + _BAND * TILE  # places in the working space, which starts with zeros


def wide_gram_space(n_dense: int) -> int:
    n_bands = -(-n_dense // _BAND)
    return _WEIGHTED + n_bands * _BAND * _STRIDE + _BAND * _BAND * n_bands * (n_bands + 1) // 2


@compiled
def wide_gram(
    table: Array, n_dense: int, runs: Array, groups: int, weight: int, out: int, width: int, space: int
) -> None:
    n_bands = (n_dense + _BAND - 1) // _BAND
    sums_at = _WEIGHTED + n_bands * _BAND * _STRIDE
    for run in range(len(runs) - 1):
        for low in range(runs[run], runs[run + 1], TILE):
            w, n, at, asked = doubles_at(weight, low), min(TILE, runs[run + 1] - low), sums_at, 0
            for first in range(0, n_dense, _BAND):
                for k in range(_BAND):
                    x = doubles_at(table[VALUE, min(first + k, n_dense - 1)], low)
                    weighted = doubles_at(space, _WEIGHTED + (first + k) * _STRIDE)
                    for i in range(n):
                        weighted[i] = w[i] * x[i]
                transpose(table, first, min(first + _BAND, n_dense), low, n, space + 8 * _TRANSPOSED, _BAND)
                for row in range(0, min(first + _BAND, n_dense), SIDE):
                    sums = load_square(doubles_at(space, at if low > runs[run] else 0))
                    for i in range(n):
                        left = doubles_at(space, _WEIGHTED + row * _STRIDE + i)
                        sums = with_outer_product(sums, left, _STRIDE, doubles_at(space, _TRANSPOSED + i * _BAND))
                    store_square(doubles_at(space, at), sums)
                    at += _SQUARE
                    if asked < n_dense:  # the next tile arrives a column at a time while this one is multiplied
                        x = doubles_at(table[VALUE, asked], low + TILE)
                        for i in range(0, n, LINE):
                            prefetch(x, i)
                        asked += 1
        _add_bands(table, n_dense, space + 8 * sums_at, out + 8 * codes_at(groups, 0)[runs[run]] * width * width, width)


@compiled
def _add_bands(table: Array, n_dense: int, bands: int, out: int, width: int) -> None:
    """Each band has a row of sums for every column up to its own last."""
    at = 0
    for first in range(0, n_dense, _BAND):
        end = min(first + _BAND, n_dense)
        for row in range(end):
            sums, target = doubles_at(bands, at), doubles_at(out, table[START, row] * width)
            for column in range(max(first, row), end):
                target[table[START, column]] += (0.5 if column == row else 1.0) * sums[column - first]
            at += _BAND
