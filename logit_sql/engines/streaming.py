"""From an engine's batches to blocks: kept in memory while they fit a budget, scanned again otherwise."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

import numpy as np
import polars as pl

from logit_sql import execution
from logit_sql.aggregate.block import SET_KEYS, Block
from logit_sql.aggregate.block_file import BlockFile, NoRoom
from logit_sql.aggregate.clusters import HASHED_CLUSTER
from logit_sql.aggregate.kernel_choice import KernelChoice
from logit_sql.aggregate.local import BlockRows, Scan, block_rows
from logit_sql.aggregate.rows import Coding
from logit_sql.errors import SourceChanged, UnexpectedMissing
from logit_sql.expr.nodes import Array, Expr, is_code

_SHORT_RUN = 24  # rows of a group that lie together
Batches = Callable[[Sequence[Expr]], Iterable[pl.DataFrame]]


def selected(coding: Coding) -> list[Expr]:
    return [*coding.inputs, *(key for key in (coding.matched, coding.cluster) if key is not None)]


def _set_keys(ids: pl.Series) -> list[Array]:
    if ids.dtype.is_integer() and ids.dtype not in (pl.Int128, pl.UInt128):
        return [ids.to_numpy().astype(np.uint64)]
    ids = ids if ids.dtype.is_numeric() else ids.cast(pl.String)
    return [ids.hash(seed).to_numpy() for seed in (1, 2)]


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
    if coding.matched is not None:
        values |= zip(SET_KEYS, _set_keys(batch.to_series(len(coding.inputs))))
    if coding.cluster is not None:
        ids = batch.to_series(-1)
        values[HASHED_CLUSTER] = (ids if ids.dtype.is_numeric() else ids.cast(pl.String)).hash().to_numpy()
    return Block(values, batch.height)


def _bundles(blocks: Iterable[Block], least_rows: float) -> Iterator[list[Block]]:
    pending: list[Block] = []
    for block in blocks:
        pending.append(block)
        if sum(part.n_rows for part in pending) >= least_rows:
            yield pending
            pending = []
    if pending:
        yield pending


def blocks_of(batches: Iterable[pl.DataFrame], coding: Coding) -> Iterator[Block]:
    size = block_rows(coding)
    for bundle in _bundles((to_block(batch, coding) for batch in batches if batch.height), min(size / 2, 10_000)):
        yield from Block.joined(bundle).split(size)


class LocalRows(BlockRows):
    _onlooker: Callable[[Block], None] | None = None

    def show_once(self, onlooker: Callable[..., None]) -> None:
        """Show it the blocks: all now if they are in memory, and otherwise one by one during the next scan."""
        if self.stable:
            onlooker(*self.blocks())
        else:
            self._onlooker = onlooker

    def blocks(self) -> Iterable[Block]:
        onlooker, self._onlooker = self._onlooker, None
        return super().blocks() if onlooker is None else _shown(super().blocks(), onlooker)


def _shown(blocks: Iterable[Block], onlooker: Callable[[Block], None]) -> Iterator[Block]:
    for block in blocks:
        onlooker(block)
        yield block


def _from_file(blocks: Iterable[Block], coding: Coding) -> Scan:
    file = BlockFile()
    extents = [file.write(block) for block in blocks]
    if sum(extent.n_rows for extent in extents) != coding.n_rows:
        raise SourceChanged
    return lambda: (file.read([extent]) for extent in extents)


def block_source(batches: Batches, coding: Coding, borrowed: int = 0, skim: Batches | None = None) -> LocalRows:
    """`borrowed` inputs are views of memory that the user already holds, and cost nothing."""

    def scan() -> Iterator[Block]:
        return blocks_of(batches(selected(coding)), coding)

    setting = execution.current()
    row_bytes = sum(4 if is_code(expr) else 8 for expr in selected(coding)) - 8 * borrowed
    if coding.reduced and setting.memory / 3 < coding.n_rows * row_bytes <= setting.disk:
        with suppress(NoRoom):
            return LocalRows(coding, _from_file(scan(), coding))
    if coding.n_rows * row_bytes > setting.memory:
        return LocalRows(coding, scan, skim and (lambda: (to_block(b, coding) for b in skim(selected(coding)))))
    blocks = list(scan())
    if sum(block.n_rows for block in blocks) != coding.n_rows:
        raise SourceChanged
    if (
        coding.group is not None
        and coding.n_rows > setting.small_rows
        and coding.n_rows * (row_bytes + 8 * borrowed) < setting.memory
    ):
        blocks = _in_runs(blocks, coding.group, coding)
    return LocalRows(coding, blocks)


def _in_runs(blocks: list[Block], group: Expr, coding: Coding) -> list[Block]:
    """A group's rows are added up several times faster when they lie together."""
    codes = blocks[0].values[group]
    if np.count_nonzero(codes[1:] != codes[:-1]) < len(codes) / _SHORT_RUN:
        return blocks
    return KernelChoice(coding).for_reading().sorted_by(blocks, group, coding.n_groups).split(block_rows(coding))
