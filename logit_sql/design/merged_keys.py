"""Keys are compared as doubles or in microseconds, which could merge long ids or nanosecond timestamps."""

from logit_sql.design.factors import Key
from logit_sql.design.spec import Spec
from logit_sql.design.table import Grouping, Table
from logit_sql.errors import LogitError, listing
from logit_sql.expr.nodes import ONE, column, columns_in, fold, indicator, is_finite, number, where
from logit_sql.expr.precision import is_stored
from logit_sql.expr.schema import ROUNDED, ColumnType

_LONG = 2.0**53  # from here on, neighbouring whole numbers share a double
_MOST_COMPARED = 1_000_000


def _is_decimal(found: ColumnType) -> bool:
    return found.name.lower().startswith(("decimal", "numeric"))


def _may_round(found: ColumnType) -> bool:
    in_clickhouse = found.name.startswith(("DateTime64(7", "DateTime64(8", "DateTime64(9"))
    return _is_decimal(found) or in_clickhouse or found.name in ("Datetime", "TIMESTAMP_NS")


def _merges(table: Table, key: Key, name: str) -> bool:
    if _is_decimal(table.schema[name]):
        value = number(name)
        long = is_finite(value) & ~(abs(value) < _LONG)
        # The values may not be fetched to compare them, and a numeric that was fetched is already a double.
        if table.remote or table.schema[name].name == ROUNDED.name:
            return bool(table.aggregate([Grouping([], [("sum", indicator(long))])])[0].item())
        table = table.where(long)
    (found,) = table.aggregate([Grouping([key.expr, column(name)], [("sum", ONE)])], _MOST_COMPARED)
    return found.to_series().n_unique() < found.height


def _refuse_long_comparisons(table: Table, spec: Spec) -> None:
    """Two columns of ids may differ only in digits that a double lacks."""
    for sides in spec.formula.comparisons:
        names = columns_in(sides)
        if all(map(is_stored, sides)) and all(spec.schema.kind(name) == "integer" for name in names):
            long = fold("and", [abs(side) > _LONG - 1 for side in sides])
            if table.aggregate([Grouping([], [("sum", where(long, 1, 0))])])[0].item():
                raise LogitError(
                    f"The formula compares {listing(names)} as doubles, which blur their values past 9e15. Store "
                    "them as text, or compute the condition in the source."
                )


def refuse_merged_keys(table: Table, spec: Spec) -> None:
    """Of factors, and columns that tie rows together. `table` must be the source, since a copy has rounded them."""
    _refuse_long_comparisons(table, spec)
    options, random = spec.options, spec.formula.random
    names = [*options.unit_columns, *options.group_by, *(random.columns if random else ())]
    names += [v.expr.value for v, key in spec.keys.items() if v.expr.op == "column" and not key.bins]
    for name in dict.fromkeys(filter(None, map(spec.schema.find, names))):
        if _may_round(found := spec.schema[name]) and _merges(table, spec.key_of(name), name):
            cause = "of 16 digits or more" if _is_decimal(found) else "less than a microsecond apart"
            raise LogitError(
                f"{name!r} has values {cause}, and different ones could be taken for the same. "
                "Cast the column to text or to an integer."
            )
