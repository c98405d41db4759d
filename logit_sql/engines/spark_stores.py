"""Where a Spark session keeps coded rows between passes, and how tasks get at them."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import pyarrow as pa

from logit_sql.aggregate.block import Block
from logit_sql.aggregate.rows import Coding, T
from logit_sql.engines import spark_blocks
from logit_sql.engines.spark_blocks import Part, from_arrays, from_cells, from_messages, with_samples
from logit_sql.engines.spark_session import SessionLost, running
from logit_sql.errors import DatabaseError
from logit_sql.expr.nodes import Array, is_code

_CELLS_A_TASK = 60_000_000
_LARGEST_BATCH = 2**26  # bytes, which is where mapInArrow ends one
Task = Callable[[Iterator[Block]], bytes]
Batches = Iterable[pa.RecordBatch]


class Store(ABC):
    cached = True

    @abstractmethod
    def run(self, task: Task, part: Part, alone: bool) -> list[bytes]:
        """What the task returns for each partition, or for all of them as one if `alone`."""

    @abstractmethod
    def close(self) -> None: ...


def store_of(inputs: Any, coding: Coding, step: Array | None) -> Store:
    """The fastest that the session allows. `inputs` is a frame with a column for each of the coding's."""
    session = inputs.sparkSession
    if context := getattr(session, "_sc", None):  # Spark Connect has no RDDs, and does not say how many cores there are
        with running(session):
            # Starting a task costs as much as adding up a million rows.
            n_tasks = max(context.defaultParallelism, coding.n_rows * len(coding.inputs) // _CELLS_A_TASK)
            inputs = inputs.coalesce(n_tasks)
            batch_rows = int(session.conf.get("spark.sql.execution.arrow.maxRecordsPerBatch"))
        if 0 < 8 * batch_rows * len(coding.inputs) <= _LARGEST_BATCH:
            try:
                return RddStore(inputs, coding, step)
            except DatabaseError as error:  # if the data is at fault, the other store meets that too
                if "cancel" in str(error).lower():
                    raise
    return FrameStore(inputs, coding, step)


class RddStore(Store):
    """Arrow batches that Spark makes and caches without Python. It then sends their bytes as they are.

    A cached frame is copied several times on its way to Python, which makes a pass three times as long.
    """

    def __init__(self, inputs: Any, coding: Coding, step: Array | None) -> None:
        from pyspark import RDD, StorageLevel  # a client for Connect alone lacks RDD
        from pyspark.serializers import NoOpSerializer

        def draw(messages: Iterable[bytes]) -> list[tuple[Part, bytes]]:
            parts = with_samples(from_messages(messages, coding), coding, step, [Part.FOR_START, Part.FOR_DECILES])
            return [(part, spark_blocks.to_message(block, coding)) for part, block in parts]

        self._session, self._coding = inputs.sparkSession, coding
        casts = [f"try_cast(c{i} AS int)" if is_code(e) else f"double(c{i})" for i, e in enumerate(coding.inputs)]
        with self._running(), ExitStack() as on_failure:
            # PySpark does not offer this method, so a Spark without it gets the other store.
            batches = inputs.selectExpr(*casts)._jdf.toArrowBatchRdd().toJavaRDD()
            self._rows = RDD(batches, self._session.sparkContext, NoOpSerializer())
            self._samples = self._rows.mapPartitions(partial(_read_to_the_end, draw))
            on_failure.callback(self.close)
            self._rows.persist(StorageLevel.MEMORY_AND_DISK_DESER)
            self._samples.persist(StorageLevel.MEMORY_AND_DISK)
            batches.count()
            on_failure.pop_all()

    @contextmanager
    def _running(self) -> Iterator[None]:
        """Executors read some of the session's settings, such as how to parse dates, from their job's properties.

        Spark puts them there only for a frame's jobs. Any job of ours may have to compute lost rows again.
        """
        with running(self._session), ExitStack() as stack:
            context = self._session.sparkContext
            for name, value in self._session.conf.getAll.items():
                if name.startswith("spark"):
                    stack.callback(context.setLocalProperty, name, context.getLocalProperty(name))
                    context.setLocalProperty(name, value)
            yield

    def run(self, task: Task, part: Part, alone: bool) -> list[bytes]:
        coding, rows = self._coding, self._rows
        with self._running():
            if part is not Part.ALL:
                rows = self._samples.flatMap(lambda pair: [pair[1]] if pair[0] is part else [])
            rows = rows.repartition(1) if alone else rows
            return rows.mapPartitions(partial(_read_to_the_end, lambda m: [task(from_messages(m, coding))])).collect()

    def close(self) -> None:
        _release(self._session, self._samples)
        _release(self._session, self._rows)


class FrameStore(Store):
    """A cached frame with a binary column for each part, which Spark reads without the others.

    Where the session forbids caching, each pass codes the rows again, and its checksum finds a source that has changed.
    """

    def __init__(self, inputs: Any, coding: Coding, step: Array | None) -> None:
        self._session, self._coding, self._step = inputs.sparkSession, coding, step
        with running(self._session):
            self._arrays = inputs.selectExpr(f"array({', '.join(f'double(c{i})' for i in range(len(coding.inputs)))})")
        try:
            with running(self._session):
                self._cache = self._packed(list(Part)).persist()
        except SessionLost:
            raise
        except DatabaseError:  # caching is refused, in whatever words
            self.cached = False

    def _packed(self, parts: Sequence[Part]) -> Any:
        task = partial(_as_columns, coding=self._coding, step=self._step, parts=parts)
        return self._arrays.mapInArrow(task, ", ".join(f"{part.value} binary" for part in parts))

    def run(self, task: Task, part: Part, alone: bool) -> list[bytes]:
        coding, as_arrays = self._coding, part is Part.ALL and not self.cached

        def in_arrow(batches: Batches) -> Iterator[pa.RecordBatch]:
            blocks = (from_arrays if as_arrays else from_cells)(batches, coding)
            yield pa.record_batch({"outcome": pa.array([task(blocks)], pa.binary())})

        with running(self._session):
            frame = self._arrays
            if not as_arrays:
                frame = (self._cache if self.cached else self._packed([part])).select(part.value).dropna()
            frame = frame.repartition(1) if alone else frame
            return [row[0] for row in frame.mapInArrow(in_arrow, "outcome binary").collect()]

    def close(self) -> None:
        if self.cached:
            _release(self._session, self._cache)


def _read_to_the_end(function: Callable[[Iterable[bytes]], T], messages: Iterable[bytes]) -> T:
    """Spark replaces a worker that leaves some unread, and a new one has to load the libraries again."""
    found = function(messages)
    deque(messages, maxlen=0)
    return found


def _as_columns(batches: Batches, coding: Coding, step: Array | None, parts: Sequence[Part]) -> Batches:
    for part, block in with_samples(from_arrays(batches, coding), coding, step, parts):
        cells = spark_blocks.to_cells(block, coding)
        yield pa.record_batch({p.value: cells if p is part else pa.nulls(len(cells), pa.binary()) for p in parts})


def _release(session: Any, cached: Any) -> None:
    with suppress(DatabaseError), running(session, retry=False):  # a lost session has no cache
        cached.unpersist()
