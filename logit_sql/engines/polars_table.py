"""Polars as an engine."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, chain, pairwise
from typing import Any, Literal

import numpy as np
import polars as pl

from logit_sql import execution
from logit_sql.aggregate.passes import in_lanes
from logit_sql.aggregate.rows import Coding, Rows
from logit_sql.design.table import Grouping, Table
from logit_sql.engines.ordered_sums import OrderedSums, is_whole
from logit_sql.engines.plain_columns import FEW_ROWS, plain_columns
from logit_sql.engines.streaming import block_source
from logit_sql.engines.tallies import countable, tallied
from logit_sql.errors import LogitError, first_line
from logit_sql.expr.nodes import ONE, Expr, column, columns_in
from logit_sql.expr.rewrite import staged
from logit_sql.expr.schema import UNREAD, ColumnType, Schema
from logit_sql.expr.to_polars import named, to_polars

_SLICES = 32  # from which a large file is sampled
_ORDERED_ROWS = 262_144
_SMALL = 20_000  # rows below which starting the streaming engine costs more than the query


def column_type(dtype: Any) -> ColumnType:
    name = dtype.base_type().__name__
    if isinstance(dtype, pl.Enum):
        return ColumnType("text", name, tuple(dtype.categories.to_list()))
    if dtype.is_integer():
        return ColumnType("integer", name)
    kinds = {"String": "text", "Categorical": "text", "Boolean": "boolean", "Date": "date", "Datetime": "timestamp"}
    return ColumnType("number" if dtype.is_numeric() or name == "Null" else kinds.get(name, "other"), name)


@contextmanager
def reading(what: str = "The data could not be read") -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        if "rt64" in str(error):
            raise LogitError(
                f"The data has more than {2**32 - 2:,} rows, the most that this build of Polars counts. "
                "Run pip install 'polars[rt64]', or pass the data as a DuckDB relation."
            ) from error
        raise LogitError(f"{what}: {first_line(error)}") from error


@contextmanager
def unchanging(verify: Callable[[], None]) -> Iterator[None]:
    """`verify` raises if the source has changed, which is then the cause of whatever else went wrong."""
    try:
        yield
    except (Exception, pl.exceptions.PanicException):
        verify()
        raise
    verify()


def condition_expr(condition: Any) -> pl.Expr:
    with reading(f"The subset {condition!r} is not a SQL condition"):
        return condition if isinstance(condition, pl.Expr) else pl.sql_expr(condition)


def _with_row_numbers(batches: Iterable[pl.DataFrame], name: str) -> Iterator[pl.DataFrame]:
    before = 0
    for batch in batches:
        yield batch.hstack([pl.Series(name, np.arange(before, before + batch.height))])
        before += batch.height


def _chunks(batch: pl.DataFrame) -> list[pl.DataFrame]:
    """NumPy would copy a column that spans chunks, and so hold the rows twice. Tiny chunks are better copied."""
    ends = sorted({0, *(end for series in batch for end in accumulate(series.chunk_lengths()))})
    if len(ends) > 3 + batch.height // _SMALL:
        return [batch]
    return [batch[low:high] for low, high in pairwise(ends)]


def _slices(starts: Sequence[int], n_rows: int, lazy: pl.LazyFrame) -> Iterator[pl.DataFrame]:
    """The first rows of evenly spaced row groups."""
    chosen = [lazy.slice(starts[(2 * i + 1) * len(starts) // (2 * _SLICES)], n_rows // _SLICES) for i in range(_SLICES)]
    for low in range(0, _SLICES, 4):  # each holds a whole row group while it is decoded
        yield from pl.collect_all(chosen[low : low + 4], optimizations=pl.QueryOptFlags(comm_subplan_elim=False))


@dataclass(frozen=True)
class PolarsTable(Table):
    lazy: pl.LazyFrame
    schema: Schema
    height: int | None = None  # known where the rows are in memory
    filtered: bool = False
    row_number: str | None = None  # a column that only coded rows have
    row_groups: Callable[[], list[int]] | None = None  # where each starts, in Parquet files
    native: Callable[[pl.LazyFrame], Any] = lambda lazy: lazy
    # In place of `native`: adds new columns to the user's own object, or to its rows at some positions.
    attach: Callable[[pl.DataFrame, pl.Series | None], Any] | None = None
    positions: pl.LazyFrame | None = None  # of the rows that `subset` chose
    verify: Callable[[], None] = lambda: None  # raises if the files behind the rows have changed
    held: tuple[pl.LazyFrame, pl.DataFrame] | None = None  # a few rows, and the query that gives just them

    @classmethod
    def of(cls, frame: pl.DataFrame | pl.LazyFrame, all_names: Sequence[str] = (), **fields: Any) -> "PolarsTable":
        """`all_names` are the source's columns, where the frame holds only those that are needed."""
        with reading():
            types = {name: column_type(dtype) for name, dtype in frame.collect_schema().items()}
        schema = Schema(dict.fromkeys(all_names, UNREAD) | types)
        if isinstance(frame, pl.DataFrame):
            return cls.in_memory(frame, schema, **fields)
        return cls(frame, schema, **fields)

    @classmethod
    def in_memory(cls, frame: pl.DataFrame, schema: Schema, **fields: Any) -> "PolarsTable":
        lazy = frame.lazy()
        held = (lazy, frame.clone()) if frame.height <= FEW_ROWS else None  # the caller may change theirs in place
        return cls(lazy, schema, frame.height, held=held, **fields)

    def _plain(self, exprs: Sequence[Expr]) -> list[pl.Series] | None:
        """The values, where they can be had without a query."""
        if self.held is None or self.held[0] is not self.lazy:
            return None
        with self._scanning():
            return plain_columns(self.held[1], self.schema, exprs)

    def declaring(self, orders: Mapping[str, Sequence[Any]], unordered: Collection[str] = ()) -> "PolarsTable":
        """With level orders that the frame's own types have lost. Such columns are categorical."""
        if not orders:
            return self
        types = {
            name: ColumnType(
                "text",
                "Categorical",
                tuple(dict.fromkeys(pl.Series(levels).cast(pl.String).drop_nulls())),
                ordered=name not in unordered,
            )
            for name, levels in orders.items()
        }
        as_text = [named(name).cast(pl.String) for name in orders if self.schema[name].kind != "text"]
        return replace(self, lazy=self.lazy.with_columns(as_text)).describing(types)

    def describing(self, types: Mapping[str, ColumnType]) -> "PolarsTable":
        return replace(self, schema=Schema({**self.schema.types, **types}))

    def trimmed(self) -> "PolarsTable":
        """Known to have no padding around its text."""
        text = {name: found for name, found in self.schema.types.items() if found.kind == "text"}
        return self.describing({name: replace(found, padded=False) for name, found in text.items()})

    def showing(self, names: Sequence[str]) -> "PolarsTable":
        return replace(self, schema=Schema({name: self.schema.types[name] for name in names}))

    @property
    def _engine(self) -> Literal["in-memory", "streaming"]:
        return "in-memory" if self.height is not None and self.height <= _SMALL else "streaming"

    @contextmanager
    def _scanning(self) -> Iterator[None]:
        self.verify()
        with reading(), unchanging(self.verify):
            yield

    def _staged(self, exprs: Sequence[Expr]) -> tuple[pl.LazyFrame, list[pl.Expr]]:
        stages, finals = staged(exprs, self.schema.prefix)
        lazy = self.lazy
        for stage in stages:
            lazy = lazy.with_columns(**dict(zip(stage, to_polars(list(stage.values()), self.schema))))
        return lazy, to_polars(finals, self.schema)

    def where(self, condition: Expr) -> "PolarsTable":
        return replace(self, lazy=self.lazy.filter(to_polars([condition], self.schema)), filtered=True)

    def subset(self, condition: Any) -> "PolarsTable":
        expr = condition_expr(condition)
        spelled = {name: self.schema.resolve(name) for name in expr.meta.root_names()}
        aliases = {name: named(actual) for name, actual in spelled.items() if name != actual}
        lazy = self.lazy.with_columns(**aliases).filter(expr).drop(*aliases)
        with reading(f"The subset {condition!r} cannot be applied"):
            lazy.collect_schema()
        position = f"{self.schema.prefix}position"
        positions = self.lazy.with_columns(**aliases).with_row_index(position).filter(expr).select(named(position))
        return replace(self, lazy=lazy, filtered=True, positions=positions)

    def doubled(self, name: str) -> "PolarsTable":
        return replace(
            self, lazy=pl.concat(self.lazy.with_columns(pl.lit(i).alias(name)) for i in (0, 1)), filtered=True
        )

    def numbered(self, name: str, columns: Sequence[str]) -> "PolarsTable":
        return replace(self, row_number=name, row_groups=None)

    def aggregate(self, groupings: Sequence[Grouping], most_rows: int | None = None) -> list[pl.DataFrame]:
        counts_only = all(len(keys) == 1 and list(values) == [("sum", ONE)] for keys, values in groupings)
        if counts_only and (plain := self._plain([keys[0] for keys, _ in groupings])):
            return [key.alias("k0").value_counts(name="v0") for key in plain]
        wanted = list(dict.fromkeys(e for g in groupings for e in (*g.keys, *(value for _, value in g.values))))
        lazy, exprs = self._staged(wanted)
        rendered, queries = dict(zip(wanted, exprs)), []
        if not all(is_whole(value, self.schema) for g in groupings for how, value in g.values if how == "sum"):
            return self._aggregate_in_order(lazy, rendered, groupings, most_rows)
        if (tallies := self._tallies(lazy, rendered, groupings)) is not None:
            return tallies
        for keys, values in groupings:
            sums = [
                (pl.len() if value == ONE else getattr(rendered[value], how)()).alias(f"v{i}")
                for i, (how, value) in enumerate(values)
            ]
            by = [rendered[key].alias(f"k{i}") for i, key in enumerate(keys)]
            query = lazy.group_by(by).agg(sums) if keys else lazy.select(sums)
            queries.append(query if most_rows is None or self._engine == "in-memory" else query.head(most_rows))
        with self._scanning():
            # Sharing one scan pays for a file, but only adds a stage for rows that are in memory.
            shared = pl.QueryOptFlags(comm_subplan_elim=self.height is None)
            return pl.collect_all(queries, engine=self._engine, optimizations=shared)

    def _tallies(
        self, lazy: pl.LazyFrame, rendered: Mapping[Expr, pl.Expr], groupings: Sequence[Grouping]
    ) -> list[pl.DataFrame] | None:
        """Plain counts of columns in memory or in Parquet, if all can be had without a GROUP BY."""
        if self.filtered or not (self.row_groups or (self.height or 0) > _SMALL):
            return None
        if any(not keys or list(values) != [("sum", ONE)] for keys, values in groupings):
            return None
        wanted = [[rendered[key].alias(f"k{i}") for i, key in enumerate(keys)] for keys, _ in groupings]
        if not all(key.meta.is_column_selection(allow_aliasing=True) for key in chain(*wanted)):
            return None

        def tally(_lane: int, keys: pl.LazyFrame) -> pl.DataFrame | None:
            batches = [keys.collect(engine="in-memory")] if self.height else keys.collect_batches(chunk_size=1 << 20)
            return tallied(batches, keys.collect_schema())

        queries = [lazy.select(keys) for keys in wanted]
        with self._scanning():
            if not all(countable(query.collect_schema()) for query in queries):
                return None
            found = list(in_lanes(tally, queries, min(2, execution.current().cores)))
        return None if any(counts is None for counts in found) else found

    def _aggregate_in_order(
        self, lazy: pl.LazyFrame, rendered: Mapping[Expr, pl.Expr], groupings: Sequence[Grouping], most_rows: int | None
    ) -> list[pl.DataFrame]:
        columns = {expr: f"{self.schema.prefix}value{i}" for i, expr in enumerate(rendered)}
        query = lazy.with_columns(**dict(zip(columns.values(), rendered.values()))).select(columns.values())
        sums = [OrderedSums(grouping, columns, most_rows) for grouping in groupings]
        with self._scanning():
            if self._engine == "in-memory":
                batches: Iterable[pl.DataFrame] = [query.collect(engine="in-memory")]
            else:
                batches = chain([query.clear().collect()], query.collect_batches(chunk_size=_ORDERED_ROWS))
            for batch in batches:
                for grouped in sums:
                    grouped.add(batch)
            return [grouped.result() for grouped in sums]

    def head(self, columns: Sequence[str], n_rows: int) -> pl.DataFrame:
        if plain := self._plain(list(map(column, columns))):
            return pl.DataFrame(plain).head(n_rows)
        with self._scanning():
            return self.lazy.select(map(named, columns)).head(n_rows).collect(engine=self._engine)

    def counted(self, columns: Sequence[str], name: str, most_rows: int) -> pl.DataFrame:
        with self._scanning():
            found = self.lazy.group_by(map(named, columns)).len(name).head(most_rows).collect(engine=self._engine)
        # Groups come in any order, and the order of a sum shows in its last bits.
        return found.sort(map(named, columns))

    def _coded(
        self, batches: Callable[[pl.LazyFrame], Iterable[pl.DataFrame]], exprs: Sequence[Expr]
    ) -> Iterator[pl.DataFrame]:
        if plain := self._plain(exprs):
            yield pl.DataFrame([values.alias(str(i)) for i, values in enumerate(plain)])
            return
        wanted = [expr.alias(str(i)) for i, expr in enumerate(to_polars(exprs, self.schema))]
        with self._scanning():
            if self.height is not None:
                query = (self.lazy.with_row_index(self.row_number) if self.row_number else self.lazy).select(wanted)
                if self.height <= _SMALL:
                    yield query.collect(engine="in-memory")
                else:
                    yield from chain.from_iterable(map(_chunks, query.collect_batches()))
                return
            # Coding each batch as it arrives saves a stage in the stream, which would buffer hundreds of MB.
            names = dict.fromkeys(self.schema.find(n) or n for n in columns_in(exprs) if n != self.row_number)
            read = batches(self.lazy.select(map(named, names)))
            read = _with_row_numbers(read, self.row_number) if self.row_number else read
            lanes = min(2, execution.current().cores)
            yield from in_lanes(lambda _, batch: batch.lazy().select(wanted).collect(engine="in-memory"), read, lanes)

    def rows(self, coding: Coding) -> Rows:
        plain = [e.args[0].value for e in coding.inputs if e.op == "number"]
        doubles = sum(self.schema.find(name) is not None and self.schema[name].name == "Float64" for name in plain)
        borrowed = doubles if self.height is not None and not self.filtered else 0
        skim = None
        if coding.sampling and self.row_groups and not self.filtered:
            with self._scanning():
                starts = self.row_groups()
            if len(starts) >= 3 * _SLICES and coding.sampling.share < 0.05:
                skim = partial(self._coded, partial(_slices, starts, int(coding.n_rows * coding.sampling.share)))
        return block_source(partial(self._coded, pl.LazyFrame.collect_batches), coding, borrowed, skim)

    def project(self, columns: Mapping[str, Expr], keep: bool) -> Any:
        lazy, exprs = self._staged(list(columns.values()))
        types = self.schema.types
        kept = [named(found.written or name).alias(name) for name, found in types.items() if keep and found != UNREAD]
        # with_columns, unlike select, gives a constant column the frame's height.
        lazy = lazy.with_columns(**dict(zip(columns, exprs))).select(*kept, *map(named, columns))
        with reading():
            if keep and self.attach:
                positions = None if self.positions is None else self.positions.collect().to_series()
                return self.attach(lazy.collect()[:, len(kept) :], positions)
            return self.native(lazy) if keep else lazy
