"""Blocks on their way between Spark and Python. This runs on the executors."""

from collections.abc import Collection, Iterable, Iterator
from enum import Enum

import numpy as np
import pyarrow as pa
from pyspark import TaskContext

from logit_sql.aggregate.block import Block
from logit_sql.aggregate.kernel import Kernel
from logit_sql.aggregate.local import block_rows
from logit_sql.aggregate.plan import Plan
from logit_sql.aggregate.rows import Coding
from logit_sql.design.deciles import Sample
from logit_sql.errors import UnexpectedMissing
from logit_sql.expr.nodes import Array, is_code

# Spark sends 10,000 cells at once, and is slow to copy a batch of larger ones.
_CELL_BYTES = 1_024


class Part(Enum):
    ALL = "every_row"
    FOR_START = "for_start"
    FOR_DECILES = "for_deciles"


def with_samples(
    blocks: Iterable[Block], coding: Coding, step: Array | None, parts: Collection[Part]
) -> Iterator[tuple[Part, Block | None]]:
    """Of one task's blocks and then its share of each sample, those that are in `parts`.

    None marks a gap, and is stored as no bytes. Were the task to fail, Spark would log it and try it again.
    """
    try:
        yield from _with_samples(blocks, coding, step, parts)
    except UnexpectedMissing:
        yield from ((part, None) for part in parts)


def _with_samples(
    blocks: Iterable[Block], coding: Coding, step: Array | None, parts: Collection[Part]
) -> Iterator[tuple[Part, Block]]:
    context = TaskContext.get()
    number = context.partitionId() if context else 0
    random, for_start = np.random.default_rng(number), []
    sampling = coding.sampling if Part.FOR_START in parts else None
    rate = sampling and Kernel(Plan(coding, outputs=[sampling.rate]))
    # Each task counts its rows from another place, or the first of each would always be drawn.
    for_deciles = None if step is None or Part.FOR_DECILES not in parts else Sample(coding, step, n_seen=number << 33)
    n_rows = 0
    for block in blocks:
        n_rows += block.n_rows
        if rate:
            for_start.append(block.take(np.flatnonzero(random.random(block.n_rows) < rate.run(block)[0])))
        if for_deciles:
            for_deciles.add(block)
        if Part.ALL in parts:
            yield Part.ALL, block
    if for_start:
        yield Part.FOR_START, Block.joined(for_start)
    if for_deciles and n_rows:
        yield Part.FOR_DECILES, for_deciles.drawn()[0]


def _schema(coding: Coding) -> pa.Schema:
    return pa.schema([("", pa.uint32() if is_code(expr) else pa.float64()) for expr in coding.inputs])


def to_message(block: Block | None, coding: Coding) -> bytes:
    if block is None:
        return b""
    return pa.record_batch([block.values[expr] for expr in coding.inputs], _schema(coding)).serialize().to_pybytes()


def from_messages(messages: Iterable[bytes], coding: Coding) -> Iterator[Block]:
    """Each is an Arrow batch with a column for each input, which is read without a copy."""
    schema, size = _schema(coding), block_rows(coding)
    for message in messages:
        if not message:
            raise UnexpectedMissing
        rows = pa.ipc.read_record_batch(pa.py_buffer(message), schema)
        columns = rows.columns
        if any(column.null_count for column in columns):
            raise UnexpectedMissing
        yield from Block({e: column.to_numpy() for e, column in zip(coding.inputs, columns)}, rows.num_rows).split(size)


def _from_row_major(values: Array, coding: Coding) -> Iterator[Block]:
    rows = values.reshape(-1, len(coding.inputs))
    size = min(block_rows(coding), max(250_000 // len(coding.inputs), 4_096))  # few enough to turn over in the cache
    for low in range(0, len(rows), size):
        columns = np.ascontiguousarray(rows[low : low + size].T)
        inputs = {e: c.astype(np.int32).view(np.uint32) if is_code(e) else c for e, c in zip(coding.inputs, columns)}
        yield Block(inputs, columns.shape[1])


def from_arrays(batches: Iterable[pa.RecordBatch], coding: Coding) -> Iterator[Block]:
    """Each row is one array of its inputs, which mapInArrow delivers faster than separate columns."""
    for batch in batches:
        values = batch.column(0).flatten()
        if values.null_count:
            raise UnexpectedMissing
        yield from _from_row_major(values.to_numpy(), coding)


def to_cells(block: Block | None, coding: Coding) -> pa.Array:
    """Each cell is a few whole rows of doubles, so that cells may arrive in any order and in batches of any size."""
    if block is None:
        return pa.array([b""])
    values = np.array([block.values[expr] for expr in coding.inputs], float).T.ravel()
    row_bytes = 8 * len(coding.inputs)
    starts = np.arange(0, values.nbytes, max(_CELL_BYTES // row_bytes, 1) * row_bytes)
    offsets = np.append(starts, values.nbytes).astype(np.int32)
    return pa.Array.from_buffers(pa.binary(), len(starts), [None, pa.py_buffer(offsets), pa.py_buffer(values)])


def from_cells(batches: Iterable[pa.RecordBatch], coding: Coding) -> Iterator[Block]:
    for batch in batches:
        cells = batch.column(0).cast(pa.large_binary())
        _, offsets, data = cells.buffers()
        bounds = np.frombuffer(offsets, np.int64, len(cells) + 1, 8 * cells.offset)
        if not np.diff(bounds).all():
            raise UnexpectedMissing
        yield from _from_row_major(np.frombuffer(data.slice(bounds[0], bounds[-1] - bounds[0])), coding)
