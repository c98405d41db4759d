"""Text cells as dates and timestamps."""

from dataclasses import replace

import polars as pl

from logit_sql.engines.polars_table import PolarsTable, column_type
from logit_sql.errors import LogitError
from logit_sql.expr.levels import PADDING
from logit_sql.expr.schema import UNREAD
from logit_sql.expr.to_polars import named
from logit_sql.io.needs import Needs, matching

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
    rf"(?:[ T](?P<minute>[0-9]{{1,2}}:[0-9]{{2}})(?P<second>:[0-9]{{2}}(?:\.[0-9]+)?)? ?(?P<zone>{_ZONE})?)?$"
)
_REMEDY = "Write them as 2024-01-31 or 2024-01-31 09:30:00."


def with_dates(table: PolarsTable, needs: Needs) -> PolarsTable:
    """Text becomes dates or timestamps where the formula needs those, or the fit had them."""
    names = list(table.schema.types)
    required, possible = matching(needs.dates, names), matching(needs.ordered, names)
    for name in (name for name in needs.used(names) if table.schema[name].kind == "text"):
        fitted = (needs.as_fitted(name) or UNREAD).kind
        if fitted in ("date", "timestamp") or name in required or (name in possible and _starts_with_date(table, name)):
            lazy = table.lazy.with_columns(_moments(table.lazy, name, fitted).alias(name))
            table = replace(table, lazy=lazy).describing({name: column_type(lazy.collect_schema()[name])})
    return table


def _starts_with_date(table: PolarsTable, name: str) -> bool:
    first = table.lazy.select(named(name).drop_nulls()).head(1).collect().to_series()
    return bool(first.str.contains(_MOMENT).any())


def _moments(rows: pl.LazyFrame, name: str, fitted: str) -> pl.Expr:
    cells = named(name).str.strip_chars(PADDING)
    parts = cells.str.extract_groups(_MOMENT)
    day, minute, second, zone = (parts.struct.field(part) for part in ("day", "minute", "second", "zone"))
    # There are few distinct days, so each is read once, and the rows look them up.
    summary = rows.select(day=day, has_time=minute.is_not_null(), has_zone=zone.is_not_null()).unique()
    found = summary.collect(engine="streaming")
    days = found["day"].drop_nulls().unique().sort()
    iso = day.replace_strict(days, _dates(days, name).cast(pl.String), default=None, return_dtype=pl.String)
    offset = zone.fill_null("Z").str.replace("Z|UTC", "+00").str.replace(":", "").str.pad_end(5, "0")
    whole = pl.concat_str(iso, pl.lit(" "), minute.fill_null("00:00").str.zfill(5), second.fill_null(":00"), offset)
    moments = whole.str.to_datetime("%Y-%m-%d %H:%M:%S%.f%z", time_unit="us", time_zone="UTC", strict=False)
    odd = rows.filter(moments.is_null() & (cells != "")).select(cells).head(1).collect(engine="streaming")
    if odd.height:
        use = "is used as a date" if fitted == UNREAD.kind else f"held {fitted} values when the model was fitted"
        raise LogitError(f"The column {name!r} {use}, but {odd.item()[:60]!r} is not one in ISO form. {_REMEDY}")
    if found["has_zone"].any():
        return moments
    return moments.dt.replace_time_zone(None) if found["has_time"].any() or fitted == "timestamp" else moments.dt.date()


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
        raise LogitError(f"In the column {name!r}, {doubtful[0]!r} could have the day or the month first. {_REMEDY}")
    readings = [read(*spelling) for spelling in _SPELLINGS.items()]
    return pl.select(pl.coalesce(*readings, day_first if len(only_day_first) else month_first)).to_series()
