"""Thresholds and levels that single-precision numbers meet as they read: 18.3 is held as 18.299999237060547.

Scoring code may be written before its rows' types are known, so one value is matched, whatever holds it.
"""

from collections.abc import Collection, Sequence

import numpy as np

from logit_sql.expr.nodes import Array, Expr, code, columns_in, const, integer, number, pick, walk, where
from logit_sql.expr.rewrite import substitute
from logit_sql.expr.schema import Schema

_DIGITS_OF_DATA = 12  # a double with no more may well be meant as it is, as 1000000.125 is
_LARGEST_SINGLE = float(np.finfo(np.float32).max)
_ALL_WHOLE_BELOW = 2**24  # single precision holds every whole number up to here
_KEEPING_DIGITS = {"column", "number", "const", "known", "filled", "neg", "abs", "where", "is_missing", "null"}


def singles_in(x: Expr, schema: Schema) -> tuple[str, ...]:
    return tuple(name for name in columns_in([x]) if schema.find(name) and schema[name].is_single)


def reads_singles(x: Expr, schema: Schema) -> bool:
    return len(singles_in(x, schema)) == len(columns_in([x]))


def is_stored(x: Expr) -> bool:
    """Whether it has a column's own digits, with no arithmetic on them."""
    return bool(columns_in([x])) and all(node.op in _KEEPING_DIGITS for node in walk([x]))


def as_single(x: Expr) -> Expr:
    """The nearest number of 24 bits, by Veltkamp's splitting, since not every engine has a type to cast to."""
    scaled = x * (2**29 + 1)
    return where(abs(x) < _LARGEST_SINGLE, scaled - (scaled - x), x)


def held(values: Array) -> Array:
    """What single precision holds of each value."""
    with np.errstate(over="ignore"):
        return values.astype(np.float32).astype(float)


def _read(singles: Array) -> Array:
    return singles.astype(np.float32).astype(str).astype(float)


def is_widened(singles: Array) -> Array:
    """Whether a single, as a double, has so many digits that only widening would give it."""
    with np.errstate(all="ignore"):
        # A fraction has as many decimal places as binary ones.
        places = np.maximum(_DIGITS_OF_DATA - 1 - np.floor(np.log10(np.abs(singles))), 0)
        return singles * 2**places % 1 > 0


def readings(values: Array) -> Array:
    """With each widened single as the short number that it stands for."""
    singles = held(values)
    return np.where(singles == values, _read(singles), values)


def twins(thresholds: Array, single: bool) -> Array:
    """For each threshold, the single that reads the same, or else itself.

    Unless the column is known to be `single`, a twin must be a number that only widening a single would give.
    """
    singles = held(thresholds)
    return np.where((_read(singles) == thresholds) & (single | is_widened(singles)), singles, thresholds)


def as_it_reads(x: Expr, other: Expr, schema: Schema) -> Expr:
    """x, for comparing with the other side. Two columns are compared in the lesser of their precisions."""
    if are_stored_fractions([x, other], schema):
        return as_single(x) if reads_singles(x, schema) or reads_singles(other, schema) else x
    if other.op != "const" or x.op in ("const", "indicator"):
        return x
    (twin,) = twins(np.array([other.value]), reads_singles(x, schema))
    return x if twin == other.value else where(x.equals(const(twin)), other, x)


def are_stored_fractions(sides: Sequence[Expr], schema: Schema) -> bool:
    return all(map(is_stored, sides)) and all(schema.kind(name) == "number" for name in columns_in(sides))


def _with_twin(levels: Array) -> Array:
    """Which levels become, in single precision, another number that can stand for nothing else."""
    singles = held(levels)
    _, places, counts = np.unique(singles, return_inverse=True, return_counts=True)
    return (singles != levels) & (counts[places] == 1) & is_widened(singles)


def lost_in_single(levels: Array) -> Array:
    """Which levels `number_code` could not find in a column of single precision."""
    return (held(levels) != levels) & ~_with_twin(levels)


def in_both_precisions(levels: Array) -> tuple[float, float] | None:
    """The first level whose widened single is a level too, and that one."""
    singles = held(levels)
    found = np.flatnonzero((singles != levels) & is_widened(singles) & np.isin(singles, levels))
    return (float(levels[found[0]]), float(singles[found[0]])) if found.size else None


def number_code(key: Expr, levels: Sequence[float], singles: Collection[str]) -> Expr:
    """The position of a number among levels, in either precision. `singles` are columns that were fitted as such."""
    values, found = np.array(levels, float), code(key, levels)
    if is_stored(key):
        if (values == np.floor(values)).all() and np.abs(values).max() < _ALL_WHOLE_BELOW:
            return found
        if (held(values) == values).all() and is_widened(values).any():  # whatever type held them in the fit
            singles = columns_in([key])
    if singles:
        return code(substitute(key, {number(name): as_single(number(name)) for name in singles}), levels)
    if not (twinned := np.flatnonzero(_with_twin(values))).size:
        return found
    either = code(key, [*levels, *held(values[twinned]).tolist()])
    return integer(pick(either, np.concatenate([np.arange(len(values)), twinned])))
