"""Text cells as dates and timestamps."""

from dataclasses import replace

import polars as pl

from logit_sql.engines.polars_table import PolarsTable, column_type
from logit_sql.errors import LogitError
from logit_sql.expr.levels import PADDING
from logit_sql.expr.schema import UNREAD
from logit_sql.expr.to_polars import named
from logit_sql.io.needs import Needs, matching
from logit_sql.io.spool import Spool

# Each spelling's pattern, and its format once every separator is a hyphen.
_SPELLINGS = {
    r"[0-9]{4}[-/.][0-9]{1,2}[-/.][0-9]{1,2}": "%Y-%m-%d",
    r"[0-9]{1,2}\.[0-9]{1,2}\.[0-9]{4}": "%d-%m-%Y",
    r"[0-9]{1,2}[- ][A-Za-z]{3,9}[- ][0-9]{4}": "%d-%B-%Y",
    r"[0-9]{1,2}[A-Za-z]{3}[0-9]{4}": "%d%B%Y",
    r"[A-Za-z]{3,9} [0-9]{1,2},? [0-9]{4}": "%B-%d-%Y",
}
_EITHER_ORDER = r"[0-9]{1,2}[-/][0-9]{1,2}[-/][0-9]{4}"
_ORDERS = ("%d-%m-%Y", "%m-%d-%Y")
_DAY = "|".join([*_SPELLINGS, _EITHER_ORDER])
_ZONE = r"Z|UTC|[-+][0-9]{2}(?::?[0-9]{2})?"
_MOMENT = (
    rf"^(?P<day>{_DAY})"
    r"(?:[ T:](?P<hour>[0-9]{1,2})(?P<minute>:[0-9]{2})(?P<second>:[0-9]{2}(?:\.[0-9]+)?)?"
    rf"(?: ?(?P<half>[AaPp])[Mm])? ?(?P<zone>{_ZONE})?)?$"
)
_REMEDY = "Write them as 2024-01-31 or 2024-01-31 09:30:00."


def with_dates(table: PolarsTable, needs: Needs) -> PolarsTable:
    """Text becomes dates or timestamps where the formula needs those, or the fit had them."""
    names = list(table.schema.types)
    required, possible = matching(needs.dates, names), matching(needs.ordered, names)
    readers = []
    for name in (name for name in needs.used(names) if table.schema[name].kind == "text"):
        fitted = (needs.as_fitted(name) or UNREAD).kind
        if fitted in ("date", "timestamp") or name in required or (name in possible and _starts_with_date(table, name)):
            readers.append(_DateReader(table.lazy, name, fitted))
    if not readers:
        return table

    def converted(batch: pl.DataFrame) -> pl.DataFrame:
        return batch.with_columns(reader.read(batch[reader.name]) for reader in readers)

    # The rows are kept as they are read, so that no pass parses them again.
    empty = converted(table.lazy.clear().collect())
    lazy = Spool.of(map(converted, table.lazy.collect_batches()), empty).lazy()
    return replace(table, lazy=lazy).describing({r.name: column_type(empty.schema[r.name]) for r in readers})


def _starts_with_date(table: PolarsTable, name: str) -> bool:
    first = table.lazy.select(named(name).drop_nulls()).head(1).collect().to_series()
    return _parts(first)["day"].is_not_null().any()


def _parts(cells: pl.Series) -> pl.DataFrame:
    """Each distinct cell, with its day, hour, minute, second, half of the day and zone."""
    cell = pl.col("cell").str.strip_chars(PADDING)
    distinct = cells.cast(pl.String).unique(maintain_order=True).to_frame("cell").filter(cell != "")
    return distinct.with_columns(cell.str.extract_groups(_MOMENT).struct.unnest())


def _hour_of_day() -> pl.Expr:
    """Two digits, from 00 to 23. Null for an hour that a twelve-hour clock lacks."""
    hour, half = pl.col("hour").cast(pl.Int32).fill_null(0), pl.col("half").str.to_lowercase()
    from_twelve = pl.when(hour.is_between(1, 12)).then(hour % 12 + 12 * (half == "p"))
    return pl.when(half.is_null()).then(hour).otherwise(from_twelve).cast(pl.String).str.zfill(2)


class _DateReader:
    """Every row has a say in the order of day and month, and in whether the column holds times."""

    def __init__(self, rows: pl.LazyFrame, name: str, fitted: str) -> None:
        self.name, self._fitted = name, fitted
        days: set[str] = set()
        self._has_time, self._has_zone = fitted == "timestamp", False
        for batch in rows.select(named(name)).collect_batches():
            parts = _parts(batch.to_series())
            days.update(parts["day"].drop_nulls().unique())
            self._has_time |= parts["minute"].is_not_null().any()
            self._has_zone |= parts["zone"].is_not_null().any()
        self._days = pl.Series(sorted(days), dtype=pl.String)
        self._iso_days = _dates(self._days, name).cast(pl.String)

    def read(self, cells: pl.Series) -> pl.Series:
        parts = _parts(cells)
        day = pl.col("day").replace_strict(self._days, self._iso_days, default=None, return_dtype=pl.String)
        minute, second = pl.col("minute").fill_null(":00"), pl.col("second").fill_null(":00")
        offset = pl.col("zone").fill_null("Z").str.replace("Z|UTC", "+00").str.replace(":", "").str.pad_end(5, "0")
        whole = parts.select(pl.concat_str(day, pl.lit(" "), _hour_of_day(), minute, second, offset)).to_series()
        moments = whole.str.to_datetime("%Y-%m-%d %H:%M:%S%.f%z", time_unit="us", time_zone="UTC", strict=False)
        if len(odd := parts["cell"].filter(moments.is_null())):
            was_fitted = self._fitted != UNREAD.kind
            use = f"held {self._fitted} values when the model was fitted" if was_fitted else "is used as a date"
            raise LogitError(f"The column {self.name!r} {use}, but {odd[0][:60]!r} is not one in ISO form. {_REMEDY}")
        if not self._has_zone:
            moments = moments.dt.replace_time_zone(None) if self._has_time else moments.dt.date()
        return cells.cast(pl.String).replace_strict(parts["cell"], moments, default=None, return_dtype=moments.dtype)


def _dates(days: pl.Series, name: str) -> pl.Series:
    """Null for a day that does not exist. 01/02/2024 is read only if other cells show which part is the month."""

    def read(pattern: str, form: str) -> pl.Series:
        own = days.set(~days.str.contains(f"^(?:{pattern})$"), None)
        return own.str.replace_all("[/., ]+", "-").str.to_date(form, strict=False)

    day_first, month_first = (read(_EITHER_ORDER, form) for form in _ORDERS)
    only_day_first = days.filter(day_first.is_not_null() & month_first.is_null())
    only_month_first = days.filter(month_first.is_not_null() & day_first.is_null())
    if len(only_day_first) and len(only_month_first):
        raise LogitError(
            f"The column {name!r} has the day first in {only_day_first[0]!r}, but the month first in "
            f"{only_month_first[0]!r}. {_REMEDY}"
        )
    if not len(only_day_first) + len(only_month_first) and len(doubtful := days.filter(day_first != month_first)):
        raise LogitError(
            f"The column {name!r} holds dates, but {doubtful[0]!r} is not one in ISO form, and could have the day or "
            f"the month first. {_REMEDY}"
        )
    readings = [read(*spelling) for spelling in _SPELLINGS.items()]
    return pl.select(pl.coalesce(*readings, day_first if len(only_day_first) else month_first)).to_series()
