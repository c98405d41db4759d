"""Parquet and Arrow IPC files, which are scanned where they lie."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, groupby
from pathlib import Path

import polars as pl

from logit_sql.engines.polars_table import PolarsTable, column_type, reading
from logit_sql.errors import LogitError
from logit_sql.expr.schema import NUMERIC
from logit_sql.expr.to_polars import named
from logit_sql.io.needs import Needs, same_columns


def _row_group_starts(paths: Sequence[Path]) -> list[int]:
    from pyarrow.parquet import read_metadata

    sizes = [found.row_group(i).num_rows for found in map(read_metadata, paths) for i in range(found.num_row_groups)]
    return [0, *accumulate(sizes[:-1])]


def scan_columnar(paths: list[Path], kind: str, in_hive: bool, needs: Needs) -> PolarsTable:
    scan = partial(pl.scan_parquet if kind == "parquet" else pl.scan_ipc, glob=False, hive_partitioning=False)
    schemas = {}
    for path in paths:
        with reading(f"{str(path)!r} could not be read"):
            schemas[path] = scan(path).collect_schema()
    lazy = scan(paths, hive_partitioning=in_hive)
    whole = lazy.collect_schema()
    all_names = needs.shown(whole.names())
    if any(schema != schemas[paths[0]] for schema in schemas.values()):
        keys = {name: dtype for name, dtype in whole.items() if name not in schemas[paths[0]]}
        runs = [list(run) for _, run in groupby(paths, schemas.__getitem__)]
        parts = {run[0]: scan(run, hive_partitioning=in_hive, hive_schema=keys or None) for run in runs}
        all_names = needs.shown(list(dict.fromkeys(n for part in parts.values() for n in part.collect_schema())))
        lazy = _stacked(parts, needs.read(all_names), needs.used(all_names))
    elif len(all_names) < len(whole):
        lazy = lazy.select(map(named, all_names))
    if kind == "ipc":
        return PolarsTable.of(lazy, all_names)
    return PolarsTable.of(lazy, all_names, row_groups=partial(_row_group_starts, paths))


def _stacked(parts: dict[Path, pl.LazyFrame], read: list[str], used: list[str]) -> pl.LazyFrame:
    """Files whose columns differ. Those that the model uses must be in all, and hold the same kind of value."""
    first_seen: dict[str, tuple[str, Path]] = {}
    selected = []
    for path, part in parts.items():
        schema = part.collect_schema()
        own = dict(zip(used, same_columns(used, schema.names(), path)))
        for name in (name for name in used if schema[own[name]] != pl.Null):
            kind = column_type(schema[own[name]]).kind
            other, where = first_seen.setdefault(name, (kind, path))
            if kind != other and not {kind, other} <= set(NUMERIC):
                raise LogitError(
                    f"The column {name!r} holds {kind} values in {str(path)!r}, but {other} values in {str(where)!r}. "
                    "Give it one type."
                )
        selected.append(part.select(named(own.get(n, n)).alias(n) for n in read if own.get(n, n) in schema))
    return pl.concat(selected, how="diagonal_relaxed")
