"""Rows that this process reads as blocks: from memory, or by scanning the source again."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, cached_property
from itertools import chain
from typing import Any

import numpy as np

from logit_sql import execution
from logit_sql.aggregate import clusters, passes
from logit_sql.aggregate.aggregates import Cross, Request
from logit_sql.aggregate.block import Block, copy_rows
from logit_sql.aggregate.kernel import Kernel
from logit_sql.aggregate.kernel_choice import KernelChoice
from logit_sql.aggregate.plan import Plan
from logit_sql.aggregate.rows import Coding, Rows, Sampling, Steps, T
from logit_sql.expr.nodes import ONE, Array, Expr, const, is_code

_INFLATION = Expr("inflation")
Scan = Callable[[], Iterable[Block]]
_RUN = 32  # rows are sampled in short runs, which share cache lines
_CYCLE = 1 << 15  # runs
_GOLDEN = 0.6180339887498949  # its multiples spread evenly between whole numbers
_WORTH_THINNING = 150_000


def block_rows(coding: Coding) -> int:
    """Rows in a block: enough to hide Python's overhead, few enough to share among the cores."""
    most = min(max(6_000_000 // (len(coding.inputs) + 4), 4_096), 262_144)
    n_blocks = execution.current().cores * -(-coding.n_rows // (most * execution.current().cores))
    return max(min(execution.current().small_rows, most), -(-coding.n_rows // max(n_blocks, 1)) + 8)


@cache
def _uniforms() -> Array:
    """Every multiple of 1 / _CYCLE, shuffled. There are two cycles, so that a block can start anywhere in the first."""
    return np.tile((np.random.default_rng(0).permutation(_CYCLE) / _CYCLE).astype(np.float32).repeat(_RUN), 2)


def _drawn(blocks: Iterable[Block], coding: Coding, sampling: Sampling, kind: type[Kernel] = Kernel) -> Block:
    """A sample of the rows, each with the inverse of its chance of being drawn."""
    rate_of, cores = kind(Plan(coding, outputs=[sampling.rate])), execution.current().cores
    lanes = cores if isinstance(blocks, list) else 1  # more would hold more of a stream's blocks
    room, filled = int(1.5 * sampling.share * coding.n_rows) + 1_000, 0
    # One allocation, since the system hands out large ones in fewer and cheaper pages.
    space = np.empty((len(coding.inputs) + 1, room))
    columns = {e: row.view(np.uint32) if is_code(e) else row for e, row in zip((_INFLATION, *coding.inputs), space)}

    def choose(_lane: int, numbered: tuple[int, Block]) -> tuple[Block, Array, Array]:
        number, block = numbered
        # Each block, and a sample of a sample, reads the random numbers from another place.
        start = (number + coding.n_rows) * 7919 % _CYCLE * _RUN
        shift = number * _GOLDEN % 1 / _CYCLE  # so that a rate between two multiples is met on average
        rate = sampling.rate.value if sampling.rate.op == "const" else rate_of.run(block)[0]
        rows = np.flatnonzero(_uniforms()[start : start + block.n_rows] < rate - shift)
        return block, rows, np.broadcast_to(rate, block.n_rows)[rows]

    def choices() -> Iterator[tuple[Block, Array, Array, slice]]:
        nonlocal filled
        for block, rows, rate in passes.in_lanes(choose, enumerate(blocks), lanes):
            count = min(len(rows), room - filled)
            filled += count
            yield block, rows[:count], rate[:count], slice(filled - count, filled)

    def copy(_lane: int, choice: tuple[Block, Array, Array, slice]) -> None:
        block, rows, rate, place = choice
        columns[_INFLATION][place] = 1  # unless these rows are themselves a sample
        kind.copy_rows([block.values[e] for e in coding.inputs], rows, [columns[e][place] for e in coding.inputs])
        columns[_INFLATION][place] /= rate

    deque(passes.in_lanes(copy, choices(), cores), maxlen=0)
    return Block({expr: column[:filled] for expr, column in columns.items()}, filled)


class BlockRows(Rows):
    local = True

    def __init__(self, coding: Coding, blocks: list[Block] | Scan, skim: Scan | None = None) -> None:
        """`skim` reads a sample's worth of rows from all over the source, without a scan."""
        super().__init__(coding)
        self._skim = skim
        self.kernels = KernelChoice(coding)
        self.stable = isinstance(blocks, list)
        self._blocks = blocks
        self._narrowed: tuple[Array, list[Block]] | None = None
        self._apart = False

    def run(self, steps: Steps[T]) -> T:
        with passes.one_blas_thread() if self.coding.n_rows > execution.current().small_rows else nullcontext():
            return super().run(steps)

    def arrange(self, by: Expr) -> None:
        setting = execution.current()
        if self.arranged_by is not None or self._apart or self.coding.n_rows <= setting.small_rows:
            return
        # A copy of a large frame would double the user's memory, so such rows are parted anew in each pass.
        if isinstance(self._blocks, list) and 8 * self.coding.n_rows * len(self.coding.inputs) <= setting.memory:
            number = Kernel(Plan(self.coding, outputs=[by]))
            parts = passes.in_lanes(lambda _, block: list(passes.parted(block, number)), self._blocks, setting.cores)
            self._blocks, self._narrowed, self._apart = list(chain.from_iterable(parts)), None, True
        else:
            self.arranged_by = by

    def close(self) -> None:
        self._blocks, self._narrowed = [], None
        vars(self).pop("sample", None)

    def blocks(self) -> Iterable[Block]:
        return self._blocks if isinstance(self._blocks, list) else self._blocks()

    def add_up(self, requests: Sequence[Request]) -> list[list[Any]]:
        blocks = self._blocks_for(requests)
        n_rows = sum(b.n_rows for b in blocks) if isinstance(blocks, list) else self.coding.n_rows
        kind = self.kernels.choose(n_rows, requests)
        threads = execution.current().threads_for(n_rows)
        states = passes.partial_sums(blocks, requests, self.coding, kind, threads, self.arranged_by)
        return passes.finished(requests, states)

    def _blocks_for(self, requests: Sequence[Request]) -> Iterable[Block]:
        """Leave out finished groups, so that a few slow ones do not cost passes over all rows."""
        group, active = self.coding.group, passes.active_groups(requests, self.coding)
        if group is None or active is None or not isinstance(self._blocks, list):
            return self.blocks()
        held, blocks = np.ones_like(active), self._blocks
        if self._narrowed is not None and not (active & ~self._narrowed[0]).any():
            held, blocks = self._narrowed
        if blocks and active.sum() < 0.3 * held.sum():

            def kept(_lane: int, block: Block) -> Array:
                return np.flatnonzero(active.take(block.values[group]))

            threads = execution.current().threads_for(sum(block.n_rows for block in blocks))
            rows = list(passes.in_lanes(kept, blocks, threads))
            blocks = passes.gathered(blocks, rows, copy_rows, threads).split(block_rows(self.coding))
            self._narrowed = active, blocks
        return blocks

    @cached_property
    def sample(self) -> "BlockRows | None":
        sampling = self.coding.sampling
        if sampling is None:
            return None

        if self._skim and sampling.rate.op == "const":
            drawn = _drawn(self._skim(), self.coding, Sampling(ONE, sampling.share))
            drawn.values[_INFLATION] *= self.coding.n_rows / max(drawn.n_rows, 1)
        else:
            drawn = _drawn(self.blocks(), self.coding, sampling, self.kernels.for_reading())
            self.passes += not self.stable
        n_rows = drawn.n_rows
        nested = _INFLATION in self.coding.inputs
        coding = replace(
            self.coding,
            inputs=self.coding.inputs if nested else (*self.coding.inputs, _INFLATION),
            weight=self.coding.weight if nested else self.coding.weight * _INFLATION,
            n_rows=n_rows,
            total_weight=None,
            sampling=Sampling(const(0.1), 0.1) if n_rows >= _WORTH_THINNING else None,
        )
        sample = BlockRows(coding, drawn.split(block_rows(coding)))
        sample.kernels = self.kernels
        return sample if n_rows else None

    def cluster_gram(self, scores: Sequence[Cross], of_strata: bool = False) -> tuple[Array, Array]:
        def scan() -> Iterable[Block]:
            self.passes += 1
            return self.blocks()

        if not self.stable:
            vars(self).pop("sample", None)  # its memory is wanted for the clusters
        return clusters.cluster_gram(scan, self.coding.clustered(of_strata), scores)

    def cluster_counts(self) -> Array:
        return clusters.cluster_counts(self.blocks(), self.coding)
