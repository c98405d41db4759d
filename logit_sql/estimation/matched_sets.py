"""A design's matched sets, as batches of differences from each set's first row."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from logit_sql import execution
from logit_sql.aggregate.aggregates import Cross
from logit_sql.aggregate.block import Block
from logit_sql.aggregate.clusters import HASHED_CLUSTER, cluster_gram
from logit_sql.aggregate.kernel import Kernel
from logit_sql.aggregate.local import BlockRows
from logit_sql.aggregate.passes import in_lanes, one_blas_thread
from logit_sql.aggregate.plan import Plan
from logit_sql.aggregate.rows import Coding, Rows
from logit_sql.design.design import Design
from logit_sql.design.observations import Observations
from logit_sql.errors import LogitError
from logit_sql.expr.nodes import ONE, ZERO, Array, Layout, TermBlock
from logit_sql.io.arranged import Arranged, Piece, SetsCrossClusters, SetTooLarge
from logit_sql.solve.conditional import ConditionalSolution, Sets, T, within_columns
from logit_sql.solve.set_likelihood import SetBatch


def coding_with_sets(observations: Observations) -> Coding:
    spec = observations.design.spec
    assert spec.options.matched is not None
    return replace(observations.coding(), matched=spec.key_of(spec.options.matched).expr, sampling=None)


@contextmanager
def arranging(observations: Observations, rows: Rows) -> Iterator[Arranged]:
    """`rows` must have the coding of `coding_with_sets`."""
    assert isinstance(rows, BlockRows)
    design, options = observations.design, observations.design.spec.options
    try:
        arranged = Arranged(rows.blocks(), rows.coding, observations.outcome.code, len(design.slots))
    except SetTooLarge as error:
        raise LogitError(
            f"A matched set of {options.matched!r} has more than {error.most_rows:,} rows, the limit for this model. "
            f"For sets so large, absorb={options.matched!r} gives the same estimates to several digits."
        ) from None
    except SetsCrossClusters:
        raise LogitError(
            f"Some matched sets of {options.matched!r} have rows in more than one cluster of {options.cluster!r}. "
            f"Each set must lie within a cluster: use cluster={options.matched!r}, or a column that holds whole sets."
        ) from None
    with closing(arranged), one_blas_thread():
        yield arranged


class _Built(NamedTuple):
    batch: SetBatch
    squares: Array  # (groups in the batch, columns): roughly, the sums of squares before differences were taken


class DesignSets(Sets):
    def __init__(self, arranged: Arranged, design: Design) -> None:
        self.arranged, self.n_rows, self.passes = arranged, arranged.n_rows, 0
        self._design, coding = design, arranged.coding
        parts = [part for own in design.layout.term_blocks for part in (own.value, own.code) if part is not None]
        self._outputs = [e for e in dict.fromkeys((*parts, coding.weight, design.spec.offset)) if e not in (ONE, ZERO)]
        self._computed = [expr for expr in self._outputs if expr not in coding.inputs]
        self._kernel = Kernel(Plan(coding, outputs=self._computed))
        self._term_blocks = np.searchsorted(design.layout.starts, design.slots, "right") - 1
        self._threads = execution.current().threads_for(self.n_rows)

        # The first pass measures the columns, and keeps as many batches as the budget has room for.
        self._kept: dict[int, SetBatch] = {}
        room, squares = execution.current().memory, np.zeros((coding.n_groups, len(design.slots)))
        for number, built in enumerate(in_lanes(lambda _, piece: self._build(piece), arranged.pieces, self._threads)):
            squares[built.batch.groups] += built.squares
            room -= built.batch.x.nbytes + 16 * built.batch.event.size
            if room >= 0:
                self._kept[number] = built.batch
        self.sizes = np.sqrt(squares)

    def _build(self, piece: Piece) -> _Built:
        block, design, coding = self.arranged.block(piece), self._design, self.arranged.coding
        flat = block.values | dict(zip(self._computed, self._kernel.run(block) if self._computed else ()))
        values = {expr: column.reshape(piece.size, -1) for expr, column in flat.items()}
        event, count = values[self.arranged.outcome] > 0, values.get(coding.weight)
        x = np.empty((len(design.slots), *event.shape))
        for column, slot, at in zip(x, design.slots, self._term_blocks):
            own = design.layout.term_blocks[at]
            column[:] = values.get(own.value, 1)
            if own.code is not None:
                column *= values[own.code] == slot - design.layout.starts[at]

        reverse = ~event[0]
        if not piece.single:
            reverse = ((2.0 * event - 1) * (1 if count is None else count)).sum(axis=0) > 0
        first, offset = x[:, :1].copy(), values.get(design.spec.offset)
        group = np.zeros(event.shape[1], int) if coding.group is None else values[coding.group][0].astype(int)
        with np.errstate(all="ignore"):  # the basis refuses values whose squares overflow
            x -= first
            if reverse.any():
                x *= 1.0 - 2 * reverse
            if offset is not None:
                offset = (offset - offset[0]) * (1.0 - 2 * reverse)
            batch = SetBatch(x, event ^ reverse, None if count is None else count.copy(), offset, group, piece.single)
            return _Built(batch, piece.size * batch.by_group(first[:, 0] ** 2))

    def _each(self, work: Callable[[Piece, SetBatch], T], active: Array | None = None) -> Iterator[T]:
        pieces = self.arranged.pieces
        self.passes += 1

        def on_piece(_lane: int, number: int) -> T:
            with np.errstate(all="ignore"):
                return work(pieces[number], self._kept.get(number) or self._build(pieces[number]).batch)

        wanted = [number for number, piece in enumerate(pieces) if active is None or active[piece.groups].any()]
        return in_lanes(on_piece, wanted, self._threads)

    def each(self, work: Callable[[SetBatch], T], active: Array | None = None) -> Iterator[T]:
        return self._each(lambda _, batch: work(batch), active)

    def release(self) -> None:
        self._kept = {}

    def score_products(self, found: ConditionalSolution) -> tuple[Array, Array]:
        """The sum of s s' over sets, or over clusters of sets, in the solution's layout; and their number."""
        problem, coding = found.problem, self.arranged.coding
        gram, n_units = (self._by_cluster if coding.cluster is not None and self.n_rows else self._by_set)(found)
        placed = np.zeros((coding.n_groups, problem.layout.width, problem.layout.width))
        placed[:, problem.slots[:, None], problem.slots] = gram
        return placed, n_units

    def _by_set(self, found: ConditionalSolution) -> tuple[Array, Array]:
        def products(batch: SetBatch) -> tuple[Array, Array]:
            scores = found.objective.terms(batch, found.theta).scores[:, None]
            return batch.groups, batch.gram(scores, scores)

        gram = np.zeros(found.information.shape)
        for groups, own in self.each(products):
            gram[groups] += own
        return gram, self.arranged.n_sets

    def _by_cluster(self, found: ConditionalSolution) -> tuple[Array, Array]:
        coding, columns = self.arranged.coding, within_columns(found.theta.shape[1])
        labels = [] if coding.group is None else [coding.group]

        def row_for_each_set(piece: Piece, batch: SetBatch) -> Block:
            n_sets, rows = len(batch.group), self.arranged.block(piece).values
            scores = dict(zip(columns, found.objective.terms(batch, found.theta).scores))
            return Block(scores | {key: rows[key][:n_sets] for key in (*labels, HASHED_CLUSTER)}, n_sets)

        of_sets = Coding((*columns, *labels), ONE, coding.group, coding.n_groups, int(self.arranged.n_sets.sum()))
        scores = Cross(ONE, Layout(tuple(map(TermBlock, columns))))
        return cluster_gram(lambda: self._each(row_for_each_set), of_sets, [scores])
