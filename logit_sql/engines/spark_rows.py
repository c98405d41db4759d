"""Passes in Spark: the block kernel runs on the executors, and the driver merges their sums."""

import gc
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial, reduce
from typing import Any, NamedTuple

from pyspark import cloudpickle

from logit_sql import execution
from logit_sql.aggregate import passes
from logit_sql.aggregate.aggregates import Cross, Request
from logit_sql.aggregate.block import Block
from logit_sql.aggregate.kernel import Kernel
from logit_sql.aggregate.kernel_choice import KernelChoice
from logit_sql.aggregate.local import BlockRows
from logit_sql.aggregate.rows import Coding, Rows, T
from logit_sql.design.deciles import DrawingRows, Sample
from logit_sql.engines.pushdown import SqlRows
from logit_sql.engines.spark_blocks import Part
from logit_sql.engines.spark_stores import Store, store_of
from logit_sql.engines.sql_table import SqlTable
from logit_sql.errors import LogitError
from logit_sql.expr.nodes import Array, Expr


class _Raised(NamedTuple):
    """A task's error. Spark would keep only its text, and so would pickling it whole."""

    kind: type[LogitError]
    args: tuple[Any, ...]
    attributes: dict[str, Any]

    def error(self) -> LogitError:
        error = self.kind.__new__(self.kind, *self.args)
        vars(error).update(self.attributes)
        return error


@cache
def _freeze_libraries(with_numba: bool) -> None:
    """Spark's worker collects garbage after each task, and looking through the libraries takes longer than most tasks.

    The cache runs this once in a worker, and once more if Numba is loaded later.
    """
    gc.collect()
    gc.freeze()


class _Blocks(NamedTuple):
    store: Store
    part: Part

    def each_task(self, function: Callable[[Iterator[Block]], T], alone: bool = False) -> list[T]:
        def task(blocks: Iterator[Block]) -> bytes:
            try:
                outcome: T | _Raised = function(blocks)
            except LogitError as error:
                outcome = _Raised(type(error), error.args, vars(error))
            _freeze_libraries("numba" in sys.modules)
            return cloudpickle.dumps(outcome)

        outcomes = [pickle.loads(found) for found in self.store.run(task, self.part, alone)]
        for outcome in outcomes:
            if isinstance(outcome, _Raised):
                raise outcome.error()
        return outcomes

    def in_one_task(self, function: Callable[[list[Block]], T]) -> T:
        def whole(blocks: Iterator[Block]) -> T:
            with execution.using(threads=1):
                return function(list(blocks))

        return self.each_task(whole, alone=True)[0]

    def add_up(self, requests: Sequence[Request], coding: Coding, arranged_by: Expr | None) -> list[list[Any]]:
        def add(blocks: Iterator[Block]) -> list[list[Any]]:
            kind = KernelChoice(coding).choose(coding.n_rows, requests)
            return passes.partial_sums(blocks, requests, coding, kind, 1, arranged_by)

        empty = passes.partial_sums([], requests, coding, Kernel, threads=1)
        return passes.finished(requests, reduce(partial(passes.merged, requests), self.each_task(add), empty))


class SparkRows(DrawingRows):
    """Rows are coded once and cached, since turning them into Arrow would be most of a pass."""

    def __init__(self, table: SqlTable, coding: Coding, inputs: Any) -> None:
        """`inputs` is a frame with a column for each of the coding's."""
        super().__init__(coding)
        self._table, self._plain, self._inputs = table, replace(coding, cluster=None), inputs
        self._step: Array | None = None

    @cached_property
    def _store(self) -> Store:
        return store_of(self._inputs, self._plain, self._step)

    def add_up(self, requests: Sequence[Request]) -> list[list[Any]]:
        return _Blocks(self._store, Part.ALL).add_up(requests, self._plain, self.arranged_by)

    @cached_property
    def sample(self) -> Rows | None:
        sampling = self.coding.sampling
        if sampling is None or not self._store.cached:
            return None
        weight, n_rows = self.coding.weight / sampling.rate, int(sampling.share * self.coding.n_rows)
        coding = replace(self._plain, weight=weight, n_rows=n_rows, total_weight=None, sampling=None)
        return _SampleRows(_Blocks(self._store, Part.FOR_START), coding)

    def draw_for_deciles(self, step: Array) -> None:
        assert "_store" not in vars(self)
        self._step = step

    def of_deciles_sample(self, function: Callable[[Sample], T]) -> T:
        coding, step = self._plain, self._step
        assert step is not None
        return _Blocks(self._store, Part.FOR_DECILES).in_one_task(lambda drawn: function(Sample(coding, step, drawn)))

    def cluster_gram(self, scores: Sequence[Cross], of_strata: bool = False) -> tuple[Array, Array]:
        self.passes += 1
        return SqlRows(self._table, self.coding).cluster_gram(scores, of_strata)

    def close(self) -> None:
        if "_store" in vars(self):
            self._store.close()


class _SampleRows(Rows):
    stable = True  # it only proposes steps, so it does no harm if other rows come to be in it

    def __init__(self, blocks: _Blocks, coding: Coding) -> None:
        super().__init__(coding)
        self._blocks = blocks

    def add_up(self, requests: Sequence[Request]) -> list[list[Any]]:
        return self._blocks.add_up(requests, self.coding, self.arranged_by)

    def gathered(self, function: Callable[[Rows], T]) -> T:
        coding = self.coding
        return self._blocks.in_one_task(lambda blocks: function(BlockRows(coding, blocks)))

    def cluster_gram(self, scores: Sequence[Cross], of_strata: bool = False) -> tuple[Array, Array]:
        raise NotImplementedError("A sample has no whole clusters.")
