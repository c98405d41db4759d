"""From an engine's batches to blocks: kept in memory while they fit a budget, scanned again otherwise."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import polars as pl

from logit_sql.errors import SourceChanged, UnexpectedMissing
from logit_sql.expr.nodes import Expr, is_code
from logit_sql.sums.block import Block
from logit_sql.sums.local import HASHED_CLUSTER, BlockRows, block_rows
from logit_sql.sums.passes import SMALL
from logit_sql.sums.rows import Coding

MEMORY_BUDGET = 300e6  # bytes


def selected(coding: Coding) -> list[Expr]:
    return [*coding.inputs, *([] if coding.cluster is None else [coding.cluster])]


def to_block(batch: pl.DataFrame, coding: Coding) -> Block:
    values = {}
    for expr, series in zip(coding.inputs, batch.get_columns()):
        if series.null_count():
            raise UnexpectedMissing
        array = series.to_numpy()
        if is_code(expr):
            values[expr] = np.ascontiguousarray(array, np.int32).view(np.uint32)
        else:
            values[expr] = np.ascontiguousarray(array, float)
    if coding.cluster is not None:
        ids = batch.to_series(-1)
        values[HASHED_CLUSTER] = (ids if ids.dtype.is_numeric() else ids.cast(pl.String)).hash().to_numpy()
    return Block(values, batch.height)


def blocks_of(batches: Iterable[pl.DataFrame], coding: Coding) -> Iterator[Block]:
    size = block_rows(coding)
    pending: list[Block] = []
    for batch in batches:
        if batch.height:
            pending.append(to_block(batch, coding))
        if sum(block.n_rows for block in pending) >= min(size / 2, 50_000):
            yield from Block.joined(pending).split(size)
            pending = []
    if pending:
        yield Block.joined(pending)


def block_source(
    batches: Callable[[Sequence[Expr]], Iterable[pl.DataFrame]], coding: Coding, borrowed: int = 0
) -> BlockRows:
    """`borrowed` inputs are views of memory that the user already holds, and cost nothing."""

    def scan() -> Iterator[Block]:
        return blocks_of(batches(selected(coding)), coding)

    row_bytes = sum(4 if is_code(expr) else 8 for expr in selected(coding)) - 8 * borrowed
    if coding.n_rows * row_bytes > MEMORY_BUDGET:
        return BlockRows(coding, scan)
    blocks = list(scan())
    if sum(block.n_rows for block in blocks) != coding.n_rows:
        raise SourceChanged
    if (
        coding.group is not None
        and coding.n_rows > SMALL
        and coding.n_rows * (row_bytes + 8 * borrowed) < MEMORY_BUDGET
    ):
        blocks = _sorted_by(coding.group, blocks, coding.n_groups, block_rows(coding))
    return BlockRows(coding, blocks)


def _sorted_by(group: Expr, blocks: list[Block], n_groups: int, size: int) -> list[Block]:
    """A group's rows are added up several times faster when they lie together."""
    codes = np.concatenate([block.values[group] for block in blocks])
    if np.count_nonzero(codes[1:] != codes[:-1]) < max(n_groups, len(codes) / 100):
        return blocks
    order = (
        pl.Series(codes).arg_sort().to_numpy()
        if n_groups > 65_535
        else np.argsort(codes.astype(np.uint16), kind="stable")
    )
    values = {e: np.concatenate([b.values.pop(e) for b in blocks]).take(order) for e in list(blocks[0].values)}
    return Block(values, len(codes)).split(size)
