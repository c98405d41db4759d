"""The types of values inside a term, and what comparing or coalescing them means.

A bare column, a quoted literal and a coalesce take their type from their use. Until then a coalesce is a node of the
parser's own, `choice`. A date or time is a moment, as expr/calendar.py has it, and never leaves a function.
"""

import re
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import NoReturn

from logit_sql.expr.calendar import microseconds
from logit_sql.expr.levels import ISO_DATE, PADDING, truth_positions
from logit_sql.expr.nodes import ZERO, Expr, code, columns_in, const, fold, is_missing, is_null, number
from logit_sql.expr.precision import as_it_reads
from logit_sql.expr.rewrite import transformed
from logit_sql.expr.schema import NUMERIC, Schema
from logit_sql.formula.inputs import filled, kind_of
from logit_sql.formula.tokens import Token

_KINDS = {**dict.fromkeys(NUMERIC, "number"), "text": "text", "date": "time", "timestamp": "time"}
_ISO_MOMENT = re.compile(rf"{ISO_DATE}(?:[ T][0-9]{{2}}:.*)?")
_STORE_DATES = "Store it as dates or timestamps first."


def rounded_alike(expr: Expr) -> Expr:
    """For a value that meets a threshold, where the last bit matters."""

    def exact(node: Expr, done: dict[Expr, Expr]) -> Expr | None:
        by_constant = node.op in ("div", "quotient") and columns_in(node.args[:1]) and not columns_in(node.args[1:])
        return Expr("exact_quotient", *(done[arg] for arg in node.args)) if by_constant else None

    return transformed([expr], exact)[0]


def _looks_like_date(value: Expr) -> bool:
    return value.op == "literal" and bool(_ISO_MOMENT.fullmatch(value.value))


def _flattened(values: Sequence[Expr]) -> list[Expr]:
    return [part for value in values for part in (_flattened(value.args) if value.op == "choice" else [value])]


def _related(symbol: str, a: Expr, b: Expr, less: str = "less", equal: str = "equal") -> Expr:
    test = Expr(equal, a, b) if symbol in ("=", "!=") else Expr(less, *((a, b) if symbol in ("<", ">=") else (b, a)))
    return ~test if symbol in ("!=", "<=", ">=") else test


class Values:
    def __init__(self, schema: Schema, fail: Callable[[str, Token], NoReturn]) -> None:
        self.schema, self.fail = schema, fail

    def _column_kind(self, value: Expr) -> str | None:
        return self.schema.kind(value.value) if value.op == "column" else None

    def _own_kind(self, value: Expr) -> str | None:
        if value.op in ("column", "literal"):
            return _KINDS.get(self._column_kind(value) or "")
        return _KINDS[kind_of(value)]

    def common_kind(self, values: Sequence[Expr]) -> str | None:
        """What values that must be alike are read as: number, text or time. None if nothing shows it."""
        parts = _flattened(values)
        kinds = set(map(self._own_kind, parts))
        if kind := next((kind for kind in ("number", "time", "text") if kind in kinds), None):
            return kind
        literals = [part for part in parts if part.op == "literal"]
        return None if not literals else "time" if all(map(_looks_like_date, literals)) else "text"

    def settled(self, value: Expr, token: Token) -> Expr:
        """A whole variable."""
        if value.op != "choice":
            return value
        kind = self.common_kind([value])
        if kind == "time" and any(map(self._column_kind, _flattened([value]))):
            self.fail("This coalesce() gives a date. Use it inside days(), year() or a condition.", token)
        if kind is None:
            return fold("filled", _flattened([value]))  # without a schema, only its columns matter
        return self.number(value, token) if kind == "number" else self.text(value, token)

    def number(self, value: Expr, token: Token) -> Expr:
        """A column of another type is refused later, when its odd values can be shown."""
        if value.op == "choice":
            *firsts, result = (self.number(part, token) for part in self._with_truths(value.args))
            plain = firsts[0].op == "number" and len(columns_in([value])) == 1
            for first in reversed(firsts):
                result = filled(first, result, columns_in([value])[0] if plain else value.value.name)
            return result
        if value.op == "literal":
            self.fail(f"{value.value[:40]!r} is text, but a number is needed. Write a number without quotes.", token)
        if kind_of(value) == "text":
            self.fail(f"{value.op}() gives text, which cannot be used as a number.", token)
        return number(value.value) if value.op == "column" else value

    def text(self, value: Expr, token: Token) -> Expr:
        if value.op == "choice":
            return fold("filled_text", [self.text(part, token) for part in value.args])
        if self._own_kind(value) in ("number", "time"):
            self.fail(f"Text is needed here, but {self._described(value)}.", token)
        return Expr("text", value) if value.op == "column" else value

    def moment(self, value: Expr, token: Token) -> Expr:
        if value.op == "choice":
            return fold("coalesce", [self.moment(part, token) for part in value.args])
        if value.op == "literal":
            try:
                return const(microseconds(datetime.fromisoformat(value.value if _looks_like_date(value) else "")))
            except ValueError:
                self.fail(f"{value.value[:40]!r} is not a date. Write '2024-01-31' or '2024-01-31 09:30:00'.", token)
        if self._own_kind(value) in ("number", "text"):
            remedy = _STORE_DATES if value.op == "column" else "Put a date in quotes, as in '2024-01-31'."
            self.fail(f"A date or timestamp is needed here, but {self._described(value)}. {remedy}", token)
        return Expr("moment", Expr("epoch", value))

    def time_of_day(self, value: Expr, token: Token) -> Expr:
        if self._column_kind(value) == "date":
            self.fail(f"The column {value.value!r} holds dates, which have no hour.", token)
        return self.moment(value, token)

    def truth(self, value: Expr, token: Token) -> Expr:
        if value.op == "indicator":
            return value.args[0]
        if value.op not in ("column", "choice") or self.common_kind([value]) in ("text", "time"):
            self.fail("A condition or a Boolean column is needed here. Write each in full: x = 1 or x = 2.", token)
        return ~self._comparable(self.number(value, token)).equals(ZERO)

    def is_null(self, value: Expr, token: Token) -> Expr:
        if value.op == "choice":
            return fold("and", [self.is_null(part, token) for part in value.args])
        return is_missing(self.number(value, token)) if self._own_kind(value) == "number" else is_null(value)

    def compared(self, symbol: str, left: Expr, right: Expr, token: Token) -> Expr:
        kind, is_ordering = self.common_kind([left, right]), symbol not in ("=", "!=")
        if kind is None:
            return _related(symbol, self.settled(left, token), self.settled(right, token))
        if kind == "text":
            if is_ordering:
                self._refuse_misleading_order(_flattened([left, right]), token)
            elif "literal" in (left.op, right.op):
                test = self.among(*((left, [right]) if right.op == "literal" else (right, [left])), token)
                return test if symbol == "=" else ~test
            return _related(symbol, self.text(left, token), self.text(right, token), "text_less", "text_equal")
        for side, other in ((left, right), (right, left)):
            integers = [part.value for part in _flattened([side]) if self._column_kind(part) == "integer"]
            if integers and other.op == "const" and abs(other.value) >= 2**53:
                message = f"Numbers are compared as doubles, which blur those past 9e15. Store {integers[0]!r} as text."
                self.fail(message, token)
        read = self.number if kind == "number" else self.moment
        a, b = (read(side, token) for side in self._with_truths([left, right]))
        if kind == "number":
            a, b = (as_it_reads(self._comparable(side), other, self.schema) for side, other in ((a, b), (b, a)))
        return _related(symbol, a, b)

    def among(self, value: Expr, listed: Sequence[Expr], token: Token) -> Expr:
        if self.common_kind([value, *listed]) != "text" or any(item.op != "literal" for item in listed):
            return fold("or", [self.compared("=", value, item, token) for item in listed])
        # As a code, text matches what a level would, such as the Boolean that a database made of 'yes'.
        text = self.text(value, token)
        levels = list(dict.fromkeys(item.value for item in listed))
        return Expr("has_code", value if value.op == "column" else text, code(text, levels))

    def _comparable(self, value: Expr) -> Expr:
        return value if value.op in ("const", "indicator") else Expr("known", rounded_alike(value))

    def _with_truths(self, values: Sequence[Expr]) -> list[Expr]:
        """Beside a Boolean column, 'yes' is true: DuckDB loads a column of such words as Boolean."""
        if "boolean" not in map(self._column_kind, values):
            return list(values)
        truths = [truth_positions([value.value]) if value.op == "literal" else {} for value in values]
        return [const("true" in truth) if truth else value for value, truth in zip(values, truths)]

    def _refuse_misleading_order(self, parts: Sequence[Expr], token: Token) -> None:
        literals = [part for part in parts if part.op == "literal"]
        for name in filter(self.schema.find, columns_in(parts)):
            if not literals or any(map(_looks_like_date, literals)):
                remedy = _STORE_DATES if literals else "Store it as numbers or dates first."
                self.fail(f"The column {name!r} is text, which would be compared letter by letter. {remedy}", token)
            declared = [level.strip(PADDING) for level in self.schema[name].declared]
            if declared != sorted(declared):
                self.fail(f"The levels of {name!r} are not in alphabetical order. List them: x in ('a', 'b').", token)

    def _described(self, value: Expr) -> str:
        if value.op == "column":
            return f"the column {value.value!r} has the type {self.schema[value.value].name}"
        return "this is text" if kind_of(value) == "text" else "this is a number"
