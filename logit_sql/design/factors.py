"""Categorical variables: how their values are compared, ordered and named."""

import unicodedata
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import cached_property
from itertools import count, pairwise
from operator import itemgetter
from typing import Any

import numpy as np
import polars as pl

from logit_sql.design.bases import bin_number
from logit_sql.errors import LogitError, listing
from logit_sql.expr.calendar import MOMENTS
from logit_sql.expr.levels import PADDING
from logit_sql.expr.nodes import (
    NULL,
    ONE,
    Array,
    Expr,
    Layout,
    TermBlock,
    cell,
    coalesce,
    code,
    const,
    integer,
    is_missing,
    is_null,
    number,
    pick_by_group,
    where,
)
from logit_sql.expr.precision import held, number_code, readings

_EPOCH = datetime(1970, 1, 1)
OTHER = ...  # the level that rare and unseen values take; None is the one that gaps take
DTYPES: dict[str, Any] = {
    "text": pl.String,
    "integer": pl.Int64,
    "number": pl.Float64,
    "boolean": pl.Boolean,
    "date": pl.Date,
    "timestamp": pl.Datetime("us"),
}


@dataclass(frozen=True)
class Key:
    """A variable whose distinct values matter. They are text, integers or doubles in every engine."""

    label: str
    expr: Expr
    kind: str
    declared: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()  # the cells that were null in the fit's file, and are text in a table loaded from it
    singles: tuple[str, ...] = ()  # of a number's columns, those that the fit read in single precision

    bins: tuple[str, ...] = ()  # where the values number bins, their names
    cuts: tuple[float, ...] = ()  # between those bins, unless each group has its own

    @classmethod
    def of_bins(cls, label: str, x: Expr, cuts: list[Array], group: Expr | None, single: bool) -> "Key":
        number_of_bin = bin_number(x, cuts, group, single)
        if any(not np.array_equal(own, cuts[0]) for own in cuts):
            return cls(
                label, number_of_bin, "number", bins=tuple(f"bin {i + 1}" for i in range(max(map(len, cuts)) + 1))
            )
        short = [f"{cut:.10g}" for cut in cuts[0]]  # an interpolated quantile ends in rounding noise
        ends = ["-inf", *(short if len(set(short)) == len(short) else map(spelled, cuts[0])), "inf"]
        names = [f"({low}, {high}{')' if high == 'inf' else ']'}" for low, high in pairwise(ends)]
        return cls(label, number_of_bin, "number", bins=tuple(names), cuts=tuple(cuts[0].tolist()))

    @classmethod
    def of(cls, label: str, source: Expr, kind: str, declared: tuple[str, ...] = ()) -> "Key":
        is_column = source.op == "column"
        if kind in ("date", "timestamp"):
            source = Expr("epoch", source)
        elif is_column and kind != "integer":
            source = Expr("text", source) if kind == "text" else number(source.value)
        if kind == "number":
            source = where(is_missing(source), NULL, source)
        return cls(label, source, kind, tuple(dict.fromkeys(level.strip(PADDING) for level in declared)))

    @cached_property
    def gap(self) -> Expr:
        """Whether a row has no value. Integers and Booleans may be scored as doubles, with NaN for their gaps."""
        if self.kind == "integer" and self.expr.op == "column":
            return is_missing(number(self.expr.value))
        return is_missing(self.expr) if self.expr.op == "number" else is_null(self.expr)

    def code(self, levels: Sequence[Any]) -> Expr:
        """A row's position among levels, of which the last may be None."""
        values = levels[:-1] if levels[-1] is None else levels
        if self.kind != "number" or self.bins or not values:
            return code(self.expr, levels)
        found = number_code(self.expr, values, self.singles)
        return found if values is levels else integer(where(self.gap, len(values), found))

    def plain(self, value: Any) -> Any:
        """A value as an engine returned it, as it is kept."""
        return int(value) if isinstance(value, Decimal) else value

    def ordered(self, values: Iterable[Any]) -> list[Any]:
        """Declared order, else code-point or numeric order; null last."""
        known = dict.fromkeys(values)  # values that come in order are quick to sort
        null = [known.pop(None)] if None in known else []
        if self.kind in ("date", "timestamp") and any(value not in MOMENTS for value in known):
            raise LogitError(
                f"{self.label!r} has a date that is infinite, or outside the years 1 to 9999. "
                "Replace it, or leave its rows out with subset."
            )
        return ([v for v in self.declared if v in known] or sorted(known)) + null

    def typed(self, value: Any) -> Any:
        """The value as its column holds it."""
        if value is None or self.kind in ("text", "integer", "number"):
            return value
        if self.kind == "boolean":
            return bool(value)
        moment = _EPOCH + timedelta(microseconds=value)
        return moment.date() if self.kind == "date" else moment

    def name(self, value: Any) -> str:
        if value is None or value is OTHER:
            return "(missing)" if value is None else "(other)"
        if self.kind == "number" and self.singles and value % 1 and self.expr.args[-1].op == "number":
            value = readings(np.array(value))
        return self.bins[int(value)] if self.bins else spelled(self.typed(value))

    def series(self, values: Sequence[Any]) -> pl.Series:
        largest = max(map(abs, filter(None, values)), default=0) if self.kind == "integer" else 0
        if largest < 2**63:
            own = values if self.kind in ("text", "integer") else map(self.typed, values)
            return pl.Series(self.label, list(own), DTYPES[self.kind])
        if largest >= 10**38:
            raise LogitError(f"{self.label!r} has a value of over 38 digits, {largest}. Cast the column to text.")
        return pl.Series(self.label, [None if v is None else Decimal(v) for v in values], pl.Decimal(38, 0))


def spelled(value: Any) -> str:
    """One spelling for a value, whichever interface it came through."""
    if hasattr(value, "item"):  # a NumPy scalar
        value = value.item()
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float | Decimal):
        return repr(float(value) + 0.0).removesuffix(".0")
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC).replace(tzinfo=None)
    return value.isoformat() if type(value) is date else str(value)


@dataclass(frozen=True)
class Factor:
    key: Key
    levels: tuple[Any, ...]
    reference: int = 0
    group_references: tuple[int, ...] = ()  # where the fit found that `reference` does not suit every group
    keeps_gaps: bool = False  # whether a gap that has no level of its own joins OTHER
    # Where groups pool different levels: the group, and (groups, levels) the level that stands for each.
    pooling: tuple[Expr, Array] | None = field(default=None, compare=False)

    @cached_property
    def values(self) -> tuple[Any, ...]:
        """The levels that are values of the key. OTHER and None follow them, in that order."""
        return self.levels[: len(self.levels) - sum(level is None or level is OTHER for level in self.levels[-2:])]

    def _place_of(self, special: object) -> int | None:
        last = self.levels[len(self.values) :]
        return len(self.values) + last.index(special) if special in last else None

    @property
    def other(self) -> int | None:
        return self._place_of(OTHER)

    @property
    def missing(self) -> int | None:
        return self._place_of(None)

    @cached_property
    def names(self) -> list[str]:
        plain = self.key.kind in ("text", "integer")
        names = list(map(str if plain else self.key.name, self.values))
        for level in self.levels[len(self.values) :]:
            name = self.key.name(level)
            while name in names:  # the data has the text (missing) as well as gaps
                name = f"({name})"
            names.append(name)
        return names

    @cached_property
    def code(self) -> Expr:
        found = self.key.code(self.values) if self.values else NULL
        if len(self.values) == len(self.levels):
            return found
        if self.other is not None:
            found = coalesce(found, const(self.other))
        of_gap = self.other if self.missing is None and self.keeps_gaps else self.missing
        found = integer(where(self.key.gap, NULL if of_gap is None else of_gap, found))
        return found if self.pooling is None else integer(pick_by_group(self.pooling[0], found, self.pooling[1]))

    def in_groups(self, group: Expr | None, present: Array) -> "Factor":
        """With each group's OTHER standing for the levels that the group lacks."""
        if group is None or self.other is None or not (pooled := ~present & present[:, [self.other]]).any():
            return self
        return replace(self, pooling=(group, np.where(pooled, self.other, np.arange(len(self.levels)))))

    def position(self, value: Any, option: str) -> int:
        """Where the level that a user named is. A command line gives text, so spellings are compared."""
        wanted = spelled(value)
        if wanted in self.names:
            return self.names.index(wanted)
        if self.key.bins:  # a number names the bin that holds it
            x = to_number(wanted) if self.key.cuts else None
            near = [
                i for i, level in enumerate(self.levels) if x is not None and level == bisect_left(self.key.cuts, x)
            ]
        elif self.key.kind in ("integer", "number", "boolean"):
            as_number = {"true": 1.0, "false": 0.0}.get(wanted.lower(), to_number(wanted))
            near = [i for i, level in enumerate(self.values) if level == as_number]
            if not near and self.key.singles and as_number is not None:
                near = [i for i, level in enumerate(self.values) if level == held(np.array(as_number))]
        else:
            near = [i for i, name in enumerate(self.names) if loosely(name) == loosely(wanted)]
        if len(near) == 1:
            return near[0]
        raise LogitError(
            f"The option {option} names {wanted!r}, which {self.key.label!r} does not take in the rows used. "
            f"Choose one of {listing(self.names, 20)}."
        )


def layout_of_levels(factors: Iterable[Factor]) -> Layout:
    """A column for each level of each factor."""
    return Layout(tuple(TermBlock(ONE, factor.code, len(factor.levels)) for factor in factors))


def loosely(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().casefold()


def to_number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


@dataclass(frozen=True)
class Groups:
    """The models that group_by asks for. Without it there is one group, with no keys."""

    keys: tuple[Key, ...] = ()
    values: tuple[tuple[Any, ...], ...] = ((),)

    @classmethod
    def of(cls, keys: Sequence[Key], found: Iterable[tuple[Any, ...]]) -> "Groups":
        if len(keys) == 1:
            return cls(tuple(keys), tuple(zip(keys[0].ordered(map(itemgetter(0), found)))))
        distinct = set(found)
        ranks = [_positions(key.ordered(row[i] for row in distinct)) for i, key in enumerate(keys)]
        return cls(tuple(keys), tuple(sorted(distinct, key=lambda row: [r[v] for r, v in zip(ranks, row)])))

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def index(self) -> dict[tuple[Any, ...], int]:
        return _positions(self.values)

    @cached_property
    def code(self) -> Expr | None:
        """Keys are combined one at a time, so that the numbers stay small however many there are."""
        combined, numbers = None, [0] * len(self)
        for key, values in zip(self.keys, zip(*self.values)):
            distinct = dict.fromkeys(values)
            null = [distinct.pop(None)] if None in distinct else []
            levels = [*distinct, *null]
            own, positions = key.code(levels), _positions(levels)
            if None in positions and (marks := [mark for mark in key.missing if mark not in positions]):
                own = integer(coalesce(own, where(is_null(code(key.expr, marks)), NULL, positions[None])))
            elif None in positions and key.kind in ("integer", "boolean"):
                own = integer(where(key.gap, positions[None], own))
            if len(self.keys) == 1:
                return own
            numbers = [n * len(levels) + positions[value] for n, value in zip(numbers, values)]
            if combined is None:
                combined = own
            else:
                seen = _positions(dict.fromkeys(numbers))
                combined = code(cell([combined, own], [0, len(levels)]), list(seen))
                numbers = [seen[n] for n in numbers]
        return combined

    @cached_property
    def frame(self) -> pl.DataFrame:
        return pl.DataFrame([key.series(values) for key, values in zip(self.keys, zip(*self.values))])

    def describe(self, group: int) -> str:
        pairs = zip(self.keys, self.values[group])
        return ", ".join(f"{key.label} = {'null' if v is None else key.name(v)}" for key, v in pairs)


def _positions(values: Iterable[Any]) -> dict[Any, int]:
    return dict(zip(values, count()))
