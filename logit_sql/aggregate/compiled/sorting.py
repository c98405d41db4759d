"""A counting sort of rows by a code, which writes each value once, straight to its place."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from logit_sql import execution
from logit_sql.aggregate.block import Block
from logit_sql.aggregate.compiled.simd import LINE, compiled, doubles_at, prefetch
from logit_sql.aggregate.passes import in_lanes
from logit_sql.expr.nodes import Array, Expr


def sorted_by(blocks: Sequence[Block], code: Expr, n_codes: int) -> Block:
    """As `Block.sorted_by`. Each core takes a stretch of the blocks, and has its own places for each code."""
    cores = min(execution.current().cores, len(blocks))
    stretches = [blocks[len(blocks) * i // cores : len(blocks) * (i + 1) // cores] for i in range(cores)]

    def count(_lane: int, stretch: Sequence[Block]) -> Array:
        own = np.zeros(n_codes, np.int64)
        for block in stretch:
            count_codes(block.values[code], own)
        return own

    def move(_lane: int, number: int) -> None:
        next_places = (ends[:, number] - counts[:, number]).astype(np.uint64)
        for block in stretches[number]:
            places = _places(block.values[code], next_places)
            for expr, target in result.values.items():
                _scatter(block.values[expr], places, target)

    counts = np.column_stack(list(in_lanes(count, stretches, cores)))
    ends = counts.cumsum().reshape(counts.shape)
    result = blocks[0].empty(int(counts.sum()))
    deque(in_lanes(move, range(cores), cores), maxlen=0)
    return result


@compiled
def count_codes(codes: Array, counts: Array) -> None:
    for code in codes:
        if code >= len(counts):  # nothing later checks bounds
            raise IndexError
        counts[code] += 1


@compiled
def _places(codes: Array, next_places: Array) -> Array:
    places = np.empty(len(codes), np.uint64)
    for i in range(len(codes)):
        places[i] = next_places[codes[i]]
        next_places[codes[i]] += np.uint64(1)
    return places


@compiled
def _scatter(source: Array, places: Array, target: Array) -> None:
    for i in range(len(places)):
        # The processor cannot follow thousands of runs, so the line after each is asked for.
        prefetch(doubles_at(np.int64(target.ctypes.data) + np.int64(places[i]) * target.itemsize, 0), LINE)
        target[places[i]] = source[i]
