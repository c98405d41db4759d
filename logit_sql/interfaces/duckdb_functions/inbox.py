"""The rows that a statement sends to Python."""

import threading
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from logit_sql import execution
from logit_sql.engines.duckdb_table import without_extensions
from logit_sql.errors import LogitError
from logit_sql.io import arrow
from logit_sql.io.spool import Spool

_BATCH_ROWS, _BATCH_CELLS = 122_880, 4_000_000
_MOST_SORTED_CELLS = 30_000_000
# Rows that are all in memory are fitted where they lie, and need none of the buffers that reading a file does.
# So they may take this many times the setting's memory, which keeps the process's peak near 1 GB.
_WHOLE = 2


def batch_rows(n_columns: int) -> int:
    return min(_BATCH_ROWS, _BATCH_CELLS // n_columns)


class Inbox:
    """Rows as they arrive from DuckDB's threads, in chunks of a couple of thousand.

    Chunks are joined into batches at once. DuckDB then uses their memory again, and fresh memory is slow.
    """

    def __init__(self) -> None:
        self.n_rows = 0
        self.orders: dict[str, Any] = {}
        self._problem: LogitError | None = None
        self._chunks: list[pa.Array] = []
        self._waiting = 0  # the rows in those chunks
        self._batches: list[pl.DataFrame] = []
        self._lengths: list[int] = []  # of the chunks in those batches
        self._room = _WHOLE * execution.current().memory
        self._spool = Spool()  # takes every batch, once there is no room for them all
        self._arriving, self._keeping = threading.Lock(), threading.Lock()

    def add(self, rows: pa.ChunkedArray) -> None:
        with self._arriving:
            self._chunks += rows.chunks
            self.n_rows, self._waiting = self.n_rows + len(rows), self._waiting + len(rows)
            if self._waiting < batch_rows(rows.type.num_fields):
                return
            chunks, self._chunks, self._waiting = self._chunks, [], 0
        self._store(chunks)

    def add_batch(self, batch: pa.RecordBatch) -> None:
        """For rows that one thread brings, in their own order."""
        self.n_rows += len(batch)
        self._keep(self._as_frame(batch), [])

    def frame(self, in_order: bool) -> pl.DataFrame | pl.LazyFrame:
        chunks, self._chunks = self._chunks, []
        self._store(chunks)
        if self._problem is not None:
            raise self._problem
        if self._room < 0:
            pa.default_memory_pool().release_unused()  # what the batches took before they went to the file
            return self._spool.frame()
        frame, self._batches = pl.concat(self._batches, rechunk=False), []
        if in_order or len(self._lengths) <= 1 or frame.height * frame.width > _MOST_SORTED_CELLS:
            return frame
        return _with_chunks_sorted(frame, self._lengths)

    def close(self) -> None:
        self._chunks, self._batches = [], []
        self._spool.close()

    def _store(self, chunks: list[pa.Array]) -> None:
        if not chunks or self._problem is not None:
            return
        try:
            batch = pa.RecordBatch.from_struct_array(pa.concat_arrays(chunks))
            self._keep(self._as_frame(batch), [len(chunk) for chunk in chunks])
        except LogitError as error:
            self._problem = error

    def _as_frame(self, batch: pa.RecordBatch) -> pl.DataFrame:
        table = without_extensions(pa.table(batch))
        self.orders = self.orders or arrow.dictionaries(table)  # an ENUM's is its declared order
        return arrow.to_frame(table)

    def _keep(self, batch: pl.DataFrame, lengths: list[int]) -> None:
        with self._keeping:  # DuckDB's other threads wait here, and bring no more rows meanwhile
            self._room -= batch.estimated_size()
            if self._room >= 0:
                self._batches.append(batch)
                self._lengths += lengths
                return
            while self._batches:
                self._spool.add(self._batches.pop(0))
        self._spool.add(batch)


def _with_chunks_sorted(frame: pl.DataFrame, lengths: list[int]) -> pl.DataFrame:
    """Threads deliver chunks in any order, and the order of a sum shows in its last bits."""
    starts = np.cumsum([0, *lengths[:-1]])
    order = frame[starts].cast({pl.Categorical: pl.String}).hash_rows().arg_sort()
    return pl.concat([frame.slice(starts[i], lengths[i]) for i in order], rechunk=True)
