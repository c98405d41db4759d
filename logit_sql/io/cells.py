"""What a column of text cells, from a text file or a sheet, can be read as. Every row has a say."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from logit_sql.design.factors import spelled, to_number
from logit_sql.errors import LogitError
from logit_sql.expr.levels import PADDING

MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "NaN", "nan"]

_PROBE = 50  # cells that usually show what a column is not
_CURRENCY = "$€£¥₹"
_OTHER_MARK = {".": ",", ",": "."}
_GROUPING = " \u00a0\u202f'’"  # between thousands, whatever the decimal mark


def _whole(mark: str) -> str:
    """Digits in groups of three or, as in India, of two and then three."""
    groups = [f"(?:[{between}][0-9]{{3}})+" for between in (_OTHER_MARK[mark], _GROUPING)]
    if mark == ".":
        groups.append("(?:,[0-9]{2})+,[0-9]{3}")
    return f"[1-9][0-9]{{0,2}}(?:{'|'.join(groups)})"


def _number_pattern(mark: str) -> str:
    digits = rf"(?:[0-9]+|{_whole(mark)})(?:[{mark}][0-9]*)?|[{mark}][0-9]+"
    return rf"^[-+]?(?:(?:{digits})(?:[eE][-+]?[0-9]+)?|(?i:inf|infinity))$"


_NUMBER = {mark: _number_pattern(mark) for mark in ".,"}


def _style_patterns(mark: str, decimals: int) -> list[str]:
    """Ways of writing numbers, in each of which a number has only one spelling."""
    positive, fraction = f"(?:[1-9][0-9]{{0,14}}|{_whole(mark)})", f"[{mark}][0-9]*[1-9]"
    styles = (
        f"(?:0|{positive})(?:{fraction})?",  # 0.5 and 1
        f"0|{positive}?{fraction}|{positive}",  # .5 and 1
        f"(?:0|{positive})(?:{fraction}|[{mark}]0)",  # 0.25 and 1.0
        f"(?:0|{positive})[{mark}][0-9]{{{decimals}}}",  # 0.50 and 1.00
    )
    scientific = f"[1-9](?:[{mark}][0-9]+)?[eE][-+][0-9]+|(?i:inf)"
    return [f"^-?(?:{style}|{scientific})$" for style in styles]


def missing_marks(null_values: Sequence[Any] | None, usual: Sequence[str], levels: Collection[str]) -> list[str]:
    """The cells that mean missing. A blank always does, and one of a model's `levels` never."""
    marks = usual if null_values is None else [spelled(value).strip(PADDING) for value in null_values]
    return ["", *(mark for mark in marks if mark not in levels)]


def without_marks(values: pl.Series, marks: Sequence[str]) -> pl.Series:
    """Text is trimmed first. Numbers are compared by value, so that -999 is also -999.0."""
    if values.dtype == pl.String:
        values = values.str.strip_chars(PADDING)
        return values.set(values.is_in(marks), None)
    numbers = [number for number in map(to_number, marks) if number is not None and number == number]
    if numbers and values.dtype.is_numeric():
        return values.set(values.cast(pl.Float64).is_in(numbers), None)
    return values


@dataclass(frozen=True)
class Reading:
    """Facts about some cells, which merge with those about the column's other cells."""

    kinds: frozenset[str] = frozenset()  # integer, boolean, and the decimal marks with which all are numbers
    styles: frozenset[str] = frozenset()  # for codes, the patterns that all follow
    units: frozenset[str] = frozenset()  # % or currency signs, and "" for a number without one
    marked: str | None = None  # the first number with a point or a comma
    odd: str | None = None  # the first cell that is not a number
    long: bool = False  # whether a whole number has more digits than a double holds
    empty: bool = False

    def merged(self, later: "Reading") -> "Reading":
        if self.empty or later.empty:
            return later if self.empty else self
        return Reading(
            self.kinds & later.kinds,
            self.styles & later.styles,
            self.units | later.units,
            self.marked or later.marked,
            self.odd or later.odd,
            self.long or later.long,
        )

    @property
    def marks(self) -> frozenset[str]:
        """The decimal marks with which the cells are numbers on one scale."""
        mixed = len(self.units - {""}) > 1 or self.units >= {"%", ""}
        return frozenset() if mixed else self.kinds & {".", ","}

    @property
    def ambiguous(self) -> bool:
        return self.marked is not None and len(self.marks) == 2

    def fixed_decimals(self, mark: str) -> int | None:
        """For codes, the decimal places that all have, or else 0. None if they follow no style with this mark."""
        decimals = len((self.marked or "").partition(mark)[2])
        *loose, fixed = _style_patterns(mark, decimals)
        return decimals if fixed in self.styles else None if self.styles.isdisjoint(loose) else 0

    def form(self, is_code: bool, file_marks: Collection[str], usual_mark: str | None) -> str:
        """The narrowest form that all the cells have: text, boolean, integer, a decimal mark, or unsettled."""
        if self.empty:
            return "."
        if "boolean" in self.kinds:
            return "boolean"
        if not self.marks or (is_code and not self.styles):
            return "text"
        if "integer" in self.kinds:
            return "integer"
        if self.marked is None:
            return "text" if self.long else "."  # an identifier too long for an integer would be rounded
        if is_code and file_marks and self.marks.isdisjoint(file_marks):
            return "text"  # 1,2 is not a number where the mark is a point
        for marks in (self.marks, file_marks):
            if len(marks) == 1:
                return next(iter(marks))
        in_english = "," in self.marked and not self.units.isdisjoint("$£¥₹")
        return "." if usual_mark and (usual_mark in self.marked or in_english) else "unsettled"


def evident_marks(readings: Iterable[Reading]) -> set[str]:
    """The decimal marks that some column can only be read with."""
    return {mark for found in readings if found.marked and len(found.marks) == 1 for mark in found.marks}


def unsettled(name: str, found: Reading) -> LogitError:
    return LogitError(
        f"In the column {name!r}, {found.marked!r} could have a decimal mark or a thousands separator. "
        "Say which mark is the decimal one: decimal='.' or decimal=','."
    )


def _all_match(cells: pl.Series, pattern: str) -> bool:
    return all(part.str.contains(pattern).all() for part in (cells.head(_PROBE), cells))


def _first(cells: pl.Series, test: pl.Expr) -> str | None:
    """`test` is of the column 'cell'."""
    for part in (cells.head(_PROBE), cells):
        if (found := part.to_frame("cell").filter(test)).height:
            return found.item(0, 0)
    return None


class Cells:
    """One column of a batch of rows."""

    def __init__(self, raw: pl.Series, missing: Sequence[str]) -> None:
        self._raw, self._missing = raw, missing

    @cached_property
    def _text(self) -> pl.Series:
        return without_marks(self._raw, self._missing)

    @cached_property
    def _probe(self) -> "Cells | None":
        return Cells(self._raw.head(_PROBE), self._missing) if len(self._raw) > _PROBE else None

    @cached_property
    def _plain(self) -> pl.Series | None:
        """The numbers, if all are written as programs write them. This is the quick way for most columns."""
        dtypes = [pl.Int64, pl.Float64]
        if self._probe:
            if self._probe._plain is None:
                return None
            dtypes = dtypes[1:] if self._probe._plain.dtype == pl.Float64 else dtypes
        for dtype in dtypes:
            numbers = self._raw.cast(dtype, strict=False)
            gaps = numbers.is_null() if dtype == pl.Int64 else numbers.is_nan().fill_null(True)
            if not gaps.any():
                return numbers
            if self._raw.filter(gaps).is_in(self._missing).all():
                return numbers.set(gaps, None)
            numbers = self._text.cast(dtype, strict=False)
            if numbers.null_count() == self._text.null_count():
                return numbers
        return None

    @cached_property
    def _bare(self) -> pl.Series:
        """Without a unit, and with a plain minus sign."""
        cells = self._text
        if not cells.str.contains(f"[%{_CURRENCY}(−]").any():
            return cells
        cells = cells.str.replace("−", "-", literal=True)
        cells = cells.str.replace(rf"^(?:[{_CURRENCY}]\s*-|-\s*[{_CURRENCY}])$", "0")  # Excel's Accounting format
        cells = cells.str.replace(rf"^\((.*[.,{_CURRENCY}].*)\)$", "-$1")  # as accountants write a debt
        cells = cells.str.replace(rf"^[{_CURRENCY}]\s*\((.*)\)$", "-$1")
        cells = cells.str.replace(rf"^([-+]?)[{_CURRENCY}]\s*", "$1")
        return cells.str.replace(rf"\s*[%{_CURRENCY}]$", "")

    def reading(self, is_code: bool) -> Reading:
        plain = self._plain
        if plain is None and self._probe and (probed := self._probe.reading(False)).odd and not probed.kinds:
            return probed
        if plain is not None and plain.null_count() == len(plain):
            return Reading(empty=True)
        units = frozenset([""] if plain is not None and (plain != 0).any() else [])
        if plain is not None and plain.dtype == pl.Int64:
            shortest = is_code and _all_match(self._text, "^(?:0|-?[1-9][0-9]*)$")
            styles = frozenset(style for mark in ".," for style in _style_patterns(mark, 0)[:2] if shortest)
            return Reading(frozenset({"integer", ".", ","}), styles, units)

        cells = self._bare if plain is None else self._raw
        marks = {mark for mark in ".," if _all_match(cells, _NUMBER[mark])} if plain is None else self._plain_marks()
        if not marks:
            odd = _first(cells, ~pl.col("cell").str.contains("|".join(_NUMBER.values())))
            return Reading(frozenset(["boolean"] if _all_match(cells, "^(?i:true|false)$") else []), odd=odd)
        if plain is None:
            amounts = self._text.filter(cells.str.contains("[1-9]"))  # zero is the same in every unit
            signs = amounts.head(1) if cells is self._text else amounts
            units = frozenset(signs.str.extract(f"([%{_CURRENCY}])").fill_null("").unique())
        marked = _first(cells, pl.col("cell").str.contains("[.,][0-9]|[0-9][.,]"))
        long = marked is None and bool(cells.str.contains("[0-9]{16}").any())
        return Reading(frozenset(marks), self._styles(marks) if is_code else frozenset(), units, marked, long=long)

    def _plain_marks(self) -> set[str]:
        """Plain numbers have a decimal point, unless every one could be a thousands separator, as in 1.234."""
        parts = filter(None, (self._probe, self))
        return {".", ","} if all(part._text.str.contains(_NUMBER[","]).all() for part in parts) else {"."}

    def _styles(self, marks: Collection[str]) -> frozenset[str]:
        first = str(self._text.drop_nulls().first())
        patterns = [p for mark in marks for p in _style_patterns(mark, len(first.partition(mark)[2]))]
        return frozenset(pattern for pattern in patterns if _all_match(self._text, pattern))

    @cached_property
    def written(self) -> pl.Series:
        """As text, in which only an empty cell is null."""
        return self._raw.set(self._raw == "", None).str.strip_chars(PADDING)

    def spelled_otherwise(self, mark: str, decimals: int) -> pl.Series:
        """Which cells spell a number neither as programs do nor with these decimal places, as 042 and 1.10 do."""
        usual = "|".join(["^-?[1-9][0-9]*$", *_style_patterns(mark, decimals)])
        return ~self._text.str.contains(usual).fill_null(True)

    def as_form(self, form: str) -> pl.Series:
        if form in ("text", "unsettled"):
            return self._text
        if form == "boolean":
            return self._text.str.to_lowercase() == "true"
        if form != "," and self._plain is not None:
            numbers = self._plain if form == "integer" else self._plain.cast(pl.Float64)
        else:
            digits = self._bare.str.replace_all(f"[{_OTHER_MARK[form]}{_GROUPING}]", "")
            numbers = digits.str.replace(",", ".", literal=True).cast(pl.Float64)
        return without_marks(numbers, self._missing)
