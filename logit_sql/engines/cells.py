"""Giving types to columns of text cells, from a CSV file or a spreadsheet. Every row has a say."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import polars as pl

from logit_sql.errors import LogitError
from logit_sql.expr.to_polars import named

MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "NaN", "nan"]


def _number_pattern(point: str, group: str) -> str:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{group}][0-9]{{3}})+)"
    return rf"^[-+]?(?:(?:{whole}(?:[{point}][0-9]*)?|[{point}][0-9]+)(?:[eE][-+]?[0-9]+)?|(?i:inf|infinity))$"


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


class Reading(NamedTuple):
    """What all the cells of a column can be read as."""

    integer: bool
    point: bool
    comma: bool
    boolean: bool
    marked: str | None  # the first cell with a point or a comma
    code_like: bool  # leading zeros or many digits, which a number would lose
    empty: bool
    odd: str | None  # the first cell that is not a number


def cleaned(name: str) -> pl.Expr:
    cell = named(name).str.strip_chars()
    return pl.when(~cell.is_in(MISSING)).then(cell).alias(name)


def readings(frame: pl.DataFrame | pl.LazyFrame, names: Sequence[str]) -> dict[str, Reading]:
    def facts(cell: pl.Expr) -> list[pl.Expr]:
        return [
            (cell.cast(pl.Int64, strict=False).is_null() == cell.is_null()).all(),
            cell.str.contains(_NUMBER["."]).all(),
            cell.str.contains(_NUMBER[","]).all(),
            cell.str.contains("^(?i:true|false)$").all(),
            cell.filter(cell.str.contains("[.,]")).first(),
            cell.str.contains(r"^(?:\+|-?0[0-9]|-?[0-9]{16,}$)").any(),
            cell.is_null().all(),
            cell.filter(~cell.str.contains(_NUMBER["."]) & ~cell.str.contains(_NUMBER[","])).first(),
        ]

    exprs = [fact for name in names for fact in facts(named(name))]
    small = isinstance(frame, pl.DataFrame) and frame.height < 20_000
    query = frame.lazy().select(expr.alias(str(i)) for i, expr in enumerate(exprs))
    row = query.collect(engine="in-memory" if small else "streaming").row(0) if names else ()
    size = len(Reading._fields)
    return {name: Reading(*row[i * size : (i + 1) * size]) for i, name in enumerate(names)}


def evident_mark(found: Collection[Reading]) -> set[str]:
    """The decimal marks that some column can only be read with."""
    return {"." if r.point else "," for r in found if r.marked and r.point != r.comma}


def typed(name: str, found: Reading, marks: set[str], usual_mark: str | None, used: bool) -> pl.Expr:
    """The column as the narrowest type that all its cells have. `marks` are those evident in the file."""
    cell = named(name)
    if found.empty:
        return cell.cast(pl.Float64)
    if found.boolean:
        return cell.str.to_lowercase() == "true"
    if not (found.point or found.comma) or (found.code_like and not used):
        return cell
    if found.integer:
        return cell.cast(pl.Int64)
    if not found.marked and found.code_like:
        return cell  # identifiers too long for an integer would be rounded
    mark = "." if found.point else ","
    if found.point and found.comma and found.marked:
        if len(marks) == 1:
            (mark,) = marks
        elif usual_mark is None or usual_mark not in found.marked:
            if not used:
                return cell
            raise LogitError(
                f"In the column {name!r}, {found.marked!r} could have a decimal mark or a thousands separator. "
                "Say which mark is the decimal one: decimal='.' or decimal=','."
            )
    grouping = "," if mark == "." else "."
    return cell.str.replace_all(grouping, "", literal=True).str.replace(",", ".", literal=True).cast(pl.Float64)
