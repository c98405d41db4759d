"""Files as DuckDB relations. Those that are not Parquet go through our own readers, into a Parquet copy."""

import glob
import tempfile
import threading
import uuid
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from logit_sql.engines.polars_table import reading
from logit_sql.errors import LogitError
from logit_sql.expr.dialects import DUCKDB
from logit_sql.expr.schema import ColumnType
from logit_sql.io.files import data_files, in_hive, open_files, versions
from logit_sql.io.needs import Needs
from logit_sql.options import FILE_OPTIONS, Options

ROW_NUMBER = "logit_row_number"
_MOST_COPIES = 8


def parquet_relation(pattern: str, paths: list[Path]) -> str:
    listed = ", ".join(DUCKDB.text(glob.escape(str(path))) for path in paths)
    return f"read_parquet([{listed}], union_by_name = true, hive_partitioning = {in_hive(pattern, paths)})"


class Copy(NamedTuple):
    path: Path
    types: dict[str, ColumnType]  # with what Parquet does not keep, such as the order of labels
    pattern: str
    versions: object

    @property
    def relation(self) -> str:
        return parquet_relation(str(self.path), [self.path])

    def refuse_if_stale(self) -> None:
        if versions(data_files(self.pattern)[0]) != self.versions:
            raise LogitError(f"{self.pattern!r} has changed since the statement was prepared. Prepare it again.")


class Copies:
    """A statement is bound more than once, so the latest copies are kept until their connection goes."""

    def __init__(self) -> None:
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._copies: dict[str, Copy] = {}
        self._lock = threading.Lock()

    def named(self, path: str) -> Copy:
        for copy in list(self._copies.values()):
            if str(copy.path) == path:
                copy.refuse_if_stale()
                return copy
        raise LogitError("The file that this statement read has been released. Prepare it again.")

    def of(self, pattern: str, needs: Needs, options: Options, numbered: bool = False) -> Copy:
        paths, _ = data_files(pattern)
        with reading(f"{pattern!r} could not be read"):
            seen = versions(paths)
        key = repr((paths, seen, needs, numbered, [getattr(options, name) for name in FILE_OPTIONS]))
        with self._lock:
            copy = self._copies.pop(key, None) or self._written(pattern, needs, options, numbered, seen)
            self._copies[key] = copy
            if len(self._copies) > _MOST_COPIES:
                self._copies.pop(next(iter(self._copies))).path.unlink(missing_ok=True)
        return copy

    def _written(self, pattern: str, needs: Needs, options: Options, numbered: bool, seen: object) -> Copy:
        table = open_files(pattern, needs, options)
        with reading(f"The rows could not be written to {tempfile.gettempdir()}; set TMPDIR to a folder with room"):
            self._folder = self._folder or tempfile.TemporaryDirectory(prefix="logit_sql")
            path = Path(self._folder.name, f"{uuid.uuid4().hex}.parquet")
            rows = table.lazy.with_row_index(ROW_NUMBER) if numbered else table.lazy
            rows.sink_parquet(path, compression="lz4", statistics=False)
        # An Enum comes back from DuckDB as text.
        types = {n: replace(t, name="String") if t.declared else t for n, t in table.schema.types.items()}
        return Copy(path, types, pattern, seen)
