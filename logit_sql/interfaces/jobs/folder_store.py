"""Runs as folders of Parquet files."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import polars as pl

from logit_sql.errors import DatabaseError, LogitError
from logit_sql.expr.to_polars import named
from logit_sql.interfaces.jobs.store import Stamp, Store, refuse_clashes


def _stamped(
    table: str, stamp: Stamp, rows: pl.DataFrame | pl.LazyFrame, columns: Sequence[str] | None
) -> pl.LazyFrame:
    columns = columns or rows.collect_schema().names()
    refuse_clashes(table, columns)
    marks = {name: pl.lit(value) for name, value in stamp._asdict().items()}
    return rows.lazy().select(map(named, columns)).with_columns(**marks).select(*marks, *map(named, columns))


class FolderStore(Store):
    """A run is a folder of Parquet files, published by renaming it."""

    def __init__(self, folder: Path, timeout: float) -> None:
        self._runs, self._draft, self._timeout = folder / "runs", folder / ".draft", timeout

    def _folder(self, run_id: str) -> Path:
        return self._runs / quote(run_id, safe="").replace(".", "%2E")

    @contextmanager
    def transaction(self, names: Sequence[str], run_id: str) -> Iterator[None]:
        from filelock import FileLock

        try:
            self._runs.mkdir(parents=True, exist_ok=True)
            with FileLock(self._runs.with_name(".lock"), self._timeout):
                shutil.rmtree(self._draft, ignore_errors=True)  # from a run that was killed
                self._draft.mkdir()
                try:
                    yield
                    self._publish(run_id)
                finally:
                    shutil.rmtree(self._draft, ignore_errors=True)
        except OSError as error:
            raise DatabaseError(f"The results could not be written to {str(self._runs)!r}: {error}") from error

    def _publish(self, run_id: str) -> None:
        drafts = list(self._draft.iterdir())
        if drafts and self._folder(run_id).exists():
            raise LogitError(f"The run {run_id!r} was recorded by another job. Use another run id or output folder.")
        for path in drafts:
            with path.open("rb+") as written:
                os.fsync(written.fileno())
        for path in drafts:
            path.rename(path.with_suffix(".parquet"))
        if drafts:
            self._draft.rename(self._folder(run_id))

    def read(self, table: str, column: str, run_id: str | None = None) -> Any:
        folders = [self._folder(run_id)] if run_id else self._runs.glob("*")
        paths = [path for folder in folders if (path := folder / f"{table}.parquet").exists()]
        scans = [pl.scan_parquet(path, glob=False) for path in paths]
        latest = max(scans, key=lambda scan: scan.select("run_time").collect().item(), default=None)
        return None if latest is None else latest.select(column).collect().item()

    def append(self, table: str, stamp: Stamp, rows: Any, columns: Sequence[str] | None = None) -> None:
        _stamped(table, stamp, rows, columns).sink_parquet(self._draft / f"{table}.partial")
