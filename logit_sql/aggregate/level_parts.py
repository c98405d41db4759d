"""Rows parted by ranges of a factor's levels, so that sums by level need hold only one range at a time."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import IO, NamedTuple

import numpy as np

from logit_sql import execution
from logit_sql.aggregate.block import Block
from logit_sql.aggregate.kernel import Kernel
from logit_sql.aggregate.local import BlockRows, block_rows
from logit_sql.aggregate.plan import Plan
from logit_sql.aggregate.rows import Coding
from logit_sql.errors import LogitError, SourceChanged
from logit_sql.expr.nodes import Expr, is_code

_PLACE = Expr("code", value="place in its part")


class LevelPart(NamedTuple):
    rows: BlockRows
    code: Expr  # counts from the part's first level
    levels: slice

    @property
    def size(self) -> int:
        return self.levels.stop - self.levels.start


def level_parts(rows: BlockRows, code: Expr, n_levels: int, most: int, stack: ExitStack) -> list[LevelPart]:
    """Parts of at most `most` levels. Rows past memory go to a temporary file, which `stack` closes."""
    if n_levels <= most:
        return [LevelPart(rows, code, slice(0, n_levels))]
    coding = replace(rows.coding, inputs=(*rows.coding.inputs, _PLACE), total_weight=None, sampling=None)
    record = np.dtype([(str(i), np.uint32 if is_code(e) else float) for i, e in enumerate(coding.inputs)])
    starts = range(0, n_levels, most)
    pieces: list[list[tuple[int, int]]] = [[] for _ in starts]  # the offset and the rows of each
    file = stack.enter_context(tempfile.SpooledTemporaryFile())  # noqa: SIM115
    level_of = Kernel(Plan(rows.coding, outputs=[code]))
    rows.passes += 1
    try:
        if record.itemsize * coding.n_rows > execution.current().memory:
            file.rollover()
        for block in rows.blocks():
            part, place = np.divmod(level_of.run(block)[0].astype(np.uint32), most)
            order, values = np.argsort(part), block.values | {_PLACE: place}
            records = np.rec.fromarrays([values[e].take(order) for e in coding.inputs], record)
            for own, (low, high) in zip(pieces, pairwise([0, *np.cumsum(np.bincount(part)).tolist()])):
                own.append((file.tell() + low * record.itemsize, high - low))
            file.write(records.view(np.uint8).data)
        file.flush()
    except OSError as error:
        raise LogitError(
            f"With so many levels, the rows are sorted into a temporary file, which could not be written ({error}). "
            f"Set TMPDIR to a folder with {record.itemsize * coding.n_rows / 1e9:.2g} GB free."
        ) from None
    sizes = [sum(n_rows for _, n_rows in own) for own in pieces]
    if sum(sizes) != coding.n_rows:
        raise SourceChanged
    parts = []
    for start, own, n_rows in zip(starts, pieces, sizes):
        own_coding = replace(coding, n_rows=n_rows)
        own_rows = BlockRows(own_coding, partial(_read, file, own, record, own_coding))
        own_rows.kernels, own_rows.stable = rows.kernels, True
        parts.append(LevelPart(own_rows, _PLACE, slice(start, min(start + most, n_levels))))
    return parts


def _read(file: IO[bytes], pieces: list[tuple[int, int]], record: np.dtype, coding: Coding) -> Iterator[Block]:
    most, held = block_rows(coding), bytearray()
    for number, (offset, n_rows) in enumerate(pieces, 1):
        file.seek(offset)
        held += file.read(n_rows * record.itemsize)
        if held and (len(held) >= most * record.itemsize or number == len(pieces)):
            records, held = np.frombuffer(held, record), bytearray()
            values = {expr: records[str(i)].copy() for i, expr in enumerate(coding.inputs)}
            yield from Block(values, len(records)).split(most)
