"""Arrow tables, datasets and streams, and pandas frames, handed to Polars a needed column at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import polars as pl
import pyarrow as pa

from logit_sql.engines.polars_table import PolarsTable
from logit_sql.errors import LogitError, first_line
from logit_sql.io.empty_columns import typed_as_fitted
from logit_sql.io.needs import Needs, refuse_repeated_names
from logit_sql.io.spool import Spool, lazy_frame

_SEARCHED_CELLS = 100_000
_TEXT = (pa.string(), pa.large_string(), pa.string_view())


def to_frame(data: pa.Table | pa.RecordBatch) -> pl.DataFrame:
    columns = []
    for name, values in zip(data.schema.names, data.columns):
        field = data.schema.field(name)
        try:
            series = pl.from_arrow(pa.table([values], pa.schema([field])), rechunk=False).to_series()  # type: ignore[union-attr]
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, pa.ArrowException, TypeError) as error:
            raise LogitError(
                f"The column {name!r} has the type {field.type}, which cannot be read. Cast it or leave it out."
            ) from error
        if isinstance(series.dtype, pl.Enum):  # batches may bring different dictionaries
            series = series.cast(pl.Categorical)
        columns.append(series.alias(name))
    return pl.DataFrame(columns)


def _is_ordered(field: pa.Field) -> bool:
    was_enum = any(key.startswith(b"_PL_ENUM") for key in field.metadata or ())
    return pa.types.is_dictionary(field.type) and (field.type.ordered or was_enum)


def dictionaries(table: pa.Table) -> dict[str, Sequence[Any]]:
    coded = [field.name for field in table.schema if pa.types.is_dictionary(field.type)]
    return {name: [v for chunk in table[name].chunks for v in chunk.dictionary.to_pylist()] for name in coded}


def declared_orders(table: pa.Table) -> dict[str, Sequence[Any]]:
    return dictionaries(table.select([field.name for field in table.schema if _is_ordered(field)]))


def _unique_names(names: Sequence[str], needs: Needs) -> list[str]:
    refuse_repeated_names(names, needs)
    return needs.shown(list(dict.fromkeys(names)))


def _read(names: list[str], needs: Needs, n_rows: int, is_text: Callable[[str], bool]) -> list[str]:
    """The columns to convert. A small table of counts also gives those that may label its totals."""
    read = replace(needs, carry_others=False).read(names)
    if needs.has_counts and n_rows * len(names) <= _SEARCHED_CELLS:
        return [name for name in names if name in read or is_text(name)]
    return read


def _rows_at(table: pa.Table, positions: pl.Series) -> pa.Table:
    def taken(values: pa.ChunkedArray) -> pa.ChunkedArray:
        try:
            return values.take(positions.to_arrow())
        except pa.ArrowNotImplementedError:  # Arrow cannot take from its view types, which Polars can
            return pl.Series(values).gather(positions).to_arrow().cast(values.type)

    return pa.table([taken(values) for values in table.columns], table.schema)


def from_table(table: pa.Table, needs: Needs) -> PolarsTable:
    names = _unique_names(table.column_names, needs)

    def is_text(name: str) -> bool:
        found, *others = (field.type for field in table.schema if field.name == name)
        return not others and (found.value_type if pa.types.is_dictionary(found) else found) in _TEXT

    used = table.select(_read(names, needs, table.num_rows, is_text))

    def with_new_columns(added: pl.DataFrame, positions: pl.Series | None) -> pa.Table:
        new, old = added.to_arrow(), table if positions is None else _rows_at(table, positions)
        return pa.table([*old.columns, *new.columns], pa.schema([*table.schema, *new.schema]))

    frame = typed_as_fitted(to_frame(used), needs)
    return PolarsTable.of(frame, names, attach=with_new_columns).declaring(declared_orders(used))


def _plain(series: Any) -> Any:
    """A pandas column in a type that Polars has: dense, with bins and periods as named levels."""
    import pandas as pd

    if isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    if isinstance(series.dtype, pd.IntervalDtype | pd.PeriodDtype):
        series = series.astype("category").cat.as_ordered()
    if series.dtype == "category" and isinstance(series.cat.categories.dtype, pd.IntervalDtype | pd.PeriodDtype):
        series = series.cat.rename_categories(str)
    return series


def from_pandas(frame: Any, needs: Needs) -> PolarsTable:
    from pandas.api.types import infer_dtype

    def is_text(name: str) -> bool:
        series = frame.iloc[:, spelled.index(name)]
        return infer_dtype(series.cat.categories if series.dtype == "category" else series) == "string"

    spelled = [str(name) for name in frame.columns]
    names = _unique_names(spelled, needs)
    columns, orders, unordered = {}, {}, []
    for name in _read(names, needs, len(frame), is_text):
        series = _plain(frame.iloc[:, spelled.index(name)])
        try:
            columns[name] = pa.array(series, from_pandas=series.dtype != float)
        except (pa.ArrowException, OverflowError) as error:
            raise LogitError(f"The column {name!r} mixes types: {first_line(error)}. Give it one type.") from error
        if series.dtype == "category":
            categories = series.cat.categories
            orders[name] = categories.tolist()
            if not series.cat.ordered and not (categories.dtype.kind in "iuf" and categories.is_monotonic_increasing):
                unordered.append(name)

    def with_new_columns(added: pl.DataFrame, positions: pl.Series | None) -> Any:
        old = frame if positions is None else frame.iloc[positions.to_numpy()]
        return old.assign(**{s.name: s.to_numpy() for s in added})

    used = typed_as_fitted(to_frame(pa.table(columns)), needs)
    return PolarsTable.of(used, names, attach=with_new_columns).declaring(orders, unordered)


def from_dataset(dataset: Any, needs: Needs) -> PolarsTable:
    names = _unique_names(dataset.schema.names, needs)
    read = needs.read(names)

    def batches(columns: list[str] | None) -> Iterator[pl.DataFrame]:
        # By default a scan reads ahead without bound.
        scan = dataset.to_batches(columns=columns or read, batch_readahead=1, fragment_readahead=1, use_threads=False)
        return map(to_frame, scan)

    table = PolarsTable.of(lazy_frame(batches, to_frame(dataset.schema.empty_table().select(read)).schema), names)
    ordered = [name for name in read if _is_ordered(dataset.schema.field(name))]
    return table.declaring(declared_orders(dataset.head(1, columns=ordered))) if ordered else table


def from_stream(stream: Any, needs: Needs) -> PolarsTable:
    reader = pa.RecordBatchReader.from_stream(stream)
    names = _unique_names(reader.schema.names, needs)
    read, orders = needs.read(names), {}

    def batches() -> Iterator[pl.DataFrame]:
        for batch in reader:
            batch = batch.select(read)
            orders.update(declared_orders(pa.table(batch)))
            yield to_frame(batch)

    try:
        frame = Spool.of(batches(), to_frame(reader.schema.empty_table().select(read)))
    except (pa.ArrowException, OSError) as error:
        raise LogitError(f"The stream could not be read: {first_line(error)}") from error
    return PolarsTable.of(frame, names).declaring(orders)
