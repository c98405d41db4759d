"""What Python holds for a running statement, for exactly as long as the statement runs."""

import itertools
import threading
from typing import Any

import polars as pl
import pyarrow as pa

from logit_sql.engines import arrow
from logit_sql.engines.spool import Spool
from logit_sql.errors import LogitError

_SCHEMA = pa.schema({"token": pa.int64()})
_BATCH_ROWS = 122_880


class Inbox:
    """Rows as they arrive from DuckDB's threads, a couple of thousand at a time."""

    def __init__(self) -> None:
        self.spool, self.n_rows = Spool(), 0
        self.orders: dict[str, Any] = {}
        self.problem: LogitError | None = None
        self._pending: list[pa.Array] = []
        self._waiting = 0
        self._lock = threading.Lock()

    def add(self, rows: pa.ChunkedArray) -> None:
        with self._lock:
            self._pending += rows.chunks
            self.n_rows, self._waiting = self.n_rows + len(rows), self._waiting + len(rows)
            full = self._waiting >= min(_BATCH_ROWS, 4_000_000 // rows.type.num_fields)
        if full:
            self.flush()

    def flush(self) -> None:
        with self._lock:
            chunks, self._pending, self._waiting = self._pending, [], 0
        if chunks and self.problem is None:
            table = pa.table(pa.RecordBatch.from_struct_array(pa.concat_arrays(chunks)))
            try:
                self.orders = self.orders or arrow.dictionaries(table)  # an ENUM's is its declared order
                self.spool.add(arrow.to_frame(table))
            except LogitError as error:
                self.problem = error

    def frame(self) -> pl.DataFrame | pl.LazyFrame:
        self.flush()
        if self.problem is not None:
            raise self.problem
        return self.spool.frame()


class Leases:
    """An Arrow stream of tokens. Each scan of it gets its own, and what is held under it goes when the scan does."""

    def __init__(self) -> None:
        self._held: dict[int, dict[str, Any]] = {}
        self._tokens = itertools.count(1)

    def held(self, token: int) -> dict[str, Any]:
        if token not in self._held:
            raise LogitError("The statement has ended, and its rows have been released. Run it again.")
        return self._held[token]

    def __arrow_c_schema__(self) -> Any:
        return _SCHEMA.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return pa.RecordBatchReader.from_batches(_SCHEMA, _Lease(self._held, next(self._tokens))).__arrow_c_stream__()


class _Lease:
    def __init__(self, held: dict[int, dict[str, Any]], token: int) -> None:
        self._held, self._token = held, token
        # Far more rows than the one that is read, so that the scan stays open; but not endless.
        self._batches = itertools.repeat(
            pl.select(token=pl.repeat(token, 4_096, dtype=pl.Int64)).to_arrow().to_batches()[0], 10_000
        )
        held[token] = {}

    def __iter__(self) -> "_Lease":
        return self

    def __next__(self) -> pa.RecordBatch:
        return next(self._batches)

    def __del__(self) -> None:
        for value in self._held.pop(self._token, {}).values():
            if isinstance(value, Inbox):
                value.spool.close()
