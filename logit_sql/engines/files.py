"""Paths, globs and folders, each kind through one reader."""

import glob
import os
from functools import partial
from itertools import accumulate
from pathlib import Path

import polars as pl

from logit_sql.engines.needs import Needs
from logit_sql.engines.polars_table import PolarsTable, reading
from logit_sql.engines.spool import Spool
from logit_sql.engines.sql_table import is_query
from logit_sql.engines.text_files import read_text
from logit_sql.errors import LogitError, listing, suggestion
from logit_sql.expr.to_polars import named
from logit_sql.options import Options

_FORMATS = {
    **dict.fromkeys((".csv", ".tsv", ".txt", ".tab", ".psv"), "csv"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".ipc", ".feather"), "ipc"),
    **dict.fromkeys((".jsonl", ".ndjson"), "jsonl"),
    ".xlsx": "xlsx",
}


def file_format(path: str | Path) -> str | None:
    return _FORMATS.get(Path(str(path).lower().removesuffix(".gz")).suffix)


def names_file(source: str) -> bool:
    """Whether text that might be a table's name or a query is a data file's path."""
    return not is_query(source) and file_format(source) is not None


def _expand(pattern: str) -> list[Path]:
    path = Path(pattern).expanduser()
    if path.is_file():
        return [path]
    if path.is_dir():
        inside = (p for p in path.rglob("*") if not any(part[0] in "._" for part in p.relative_to(path).parts))
        found = [p for p in inside if p.is_file() and file_format(p)]
    else:
        found = [p for p in map(Path, glob.glob(str(path), recursive=True)) if p.is_file()]
    if not found:
        near = suggestion(path.name, os.listdir(path.parent)) if path.parent.is_dir() and not path.exists() else ""
        table = "" if file_format(path) or path.exists() else " For a table in a database, pass con= too."
        raise LogitError(f"There is no data file at {pattern!r}.{near}{table}")
    return sorted(found)


def _row_group_starts(paths: list[Path]) -> list[int]:
    from pyarrow.parquet import read_metadata

    sizes = [found.row_group(i).num_rows for found in map(read_metadata, paths) for i in range(found.num_row_groups)]
    return [0, *accumulate(sizes[:-1])]


def open_files(pattern: str, needs: Needs, options: Options) -> PolarsTable:
    paths = _expand(pattern)
    formats = {file_format(path) for path in paths}
    if None in formats:
        unknown = next(path for path in paths if file_format(path) is None)
        raise LogitError(f"The format of {str(unknown)!r} is unknown. The endings read are {listing(_FORMATS, 20)}.")
    if len(formats) > 1:
        raise LogitError(f"{pattern!r} holds files of several formats. Choose one, as in '*.parquet'.")
    (kind,) = formats
    if kind in ("csv", "xlsx"):
        return read_text(paths, needs, options, is_sheet=kind == "xlsx")
    with reading(f"{pattern!r} could not be read"):
        if kind == "jsonl":
            lines = pl.scan_ndjson([glob.escape(str(path)) for path in paths], infer_schema_length=None)
            names = lines.collect_schema().names()
            wanted = lines.select(map(named, needs.read(names)))
            return PolarsTable.of(Spool.of(wanted.collect_batches(), wanted.clear().collect()), names)
        scan = pl.scan_parquet if kind == "parquet" else pl.scan_ipc
        in_hive = paths != [Path(pattern).expanduser()] and all("=" in path.parent.name for path in paths)
        lazy = scan(paths, glob=False, hive_partitioning=in_hive)
        lazy.collect_schema()
    return PolarsTable.of(lazy, row_groups=partial(_row_group_starts, paths) if kind == "parquet" else None)
