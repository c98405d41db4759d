"""A look at the first rows, to hold a small table in memory or to merge the equal rows of a discrete one."""

import math
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from logit_sql import execution, limits
from logit_sql.design.levels import TooManyLevels, wrong_class_count
from logit_sql.design.spec import Spec
from logit_sql.design.table import Grouping, Table
from logit_sql.engines.dictionaries import as_enum, worth_numbering
from logit_sql.engines.polars_table import PolarsTable
from logit_sql.errors import SourceChanged
from logit_sql.expr.nodes import columns_in, number
from logit_sql.expr.to_polars import to_polars

_MOST_CELLS = 2_000_000


class Shrunk(NamedTuple):
    table: Table
    counted: bool
    complete: bool  # whether there is no sign of missing values so far


def shrink(table: Table, spec: Spec, may_count: bool = True) -> Shrunk:
    if table.remote:
        return Shrunk(table, False, table.seems_complete(spec.columns))
    probe_rows = execution.current().probe_rows
    head = table.head(spec.columns, probe_rows)
    complete = not any(series.null_count() for series in head)
    if head.height < probe_rows:
        return Shrunk(_in_memory(head, table), False, complete)
    _refuse_identifiers(head, spec)
    if may_count and execution.current().merge_equal_rows and _looks_discrete(head, table):
        counted = table.counted(spec.columns, spec.count_column, _MOST_CELLS)
        if table.head(spec.columns, 1).is_empty():
            raise SourceChanged
        if counted.height < _MOST_CELLS:
            return Shrunk(_in_memory(counted, table), True, False)
    return Shrunk(_with_text_numbered(table, spec), False, complete)


def _with_text_numbered(table: Table, spec: Spec) -> Table:
    setting = execution.current()
    if not isinstance(table, PolarsTable) or table.height is None:
        return table
    keys = [spec.outcome, *spec.keys.values(), *spec.level_keys.values(), *spec.group_keys]
    used = map(table.schema.resolve, columns_in([key.expr for key in keys if key.kind == "text"]))
    types = table.lazy.collect_schema()
    names = [name for name in dict.fromkeys(used) if types[name] in (pl.String, pl.Categorical)]
    if not names or not worth_numbering(table.height):
        return table
    if table.filtered:
        if 16 * table.height * len(spec.columns) > setting.memory:
            return table
        table = _in_memory(table.head(spec.columns, table.height), table)
    frame = table.lazy.collect(engine="in-memory")
    enums = [enum for name in names if (enum := as_enum(frame[name])) is not None]
    dictionaries = {e.name: replace(table.schema[e.name], dictionary=tuple(e.dtype.categories)) for e in enums}  # type: ignore[attr-defined]
    return replace(table, lazy=frame.with_columns(enums).lazy()).describing(dictionaries)


def _in_memory(frame: pl.DataFrame, origin: Table) -> PolarsTable:
    return PolarsTable.in_memory(frame, origin.schema)


def _refuse_identifiers(head: pl.DataFrame, spec: Spec) -> None:
    for key in [*spec.keys.values(), *([] if spec.options.trials else [spec.outcome])]:
        values = head.select(to_polars([key.expr], spec.schema)).to_series().drop_nulls().unique()
        if len(values) > (limits.LEVELS if key is spec.outcome else spec.options.most_levels):
            error = TooManyLevels(key, key.ordered(map(key.plain, values)), spec.options)
            raise wrong_class_count(spec, error.names) if key is spec.outcome else error


def _looks_discrete(head: pl.DataFrame, table: Table) -> bool:
    numeric = [series for series in head if series.dtype.is_numeric()]
    if any(series.head(head.height // 8).n_unique() > head.height // 32 for series in numeric):
        return False
    if math.prod(series.n_unique() for series in head) > _MOST_CELLS / 2 and head.n_unique() > 0.5 * head.height:
        return False
    # A column that the rows are sorted by may hold any number of values further on.
    in_order = [series for series in numeric if series.is_sorted() or series.is_sorted(descending=True)]
    if any(not series.dtype.is_integer() for series in in_order):
        return False
    ends = [("min", end) for series in in_order for end in (number(series.name), -number(series.name))]
    bounds = table.aggregate([Grouping([], ends)])[0].fill_null(0).row(0) if ends else ()
    return all(-minus_high - low <= 1_000 for low, minus_high in zip(bounds[::2], bounds[1::2]))
