"""The inside of a term: arithmetic, conditions and functions. Precedence is SQL's."""

import math

from logit_sql.expr.calendar import DATE_PARTS
from logit_sql.expr.levels import PADDING
from logit_sql.expr.nodes import Expr, column, columns_in, const, log
from logit_sql.expr.operations import OPERATIONS
from logit_sql.expr.schema import Schema
from logit_sql.formula.hints import unknown_function
from logit_sql.formula.inputs import Named, condition
from logit_sql.formula.tokens import Cursor, Token
from logit_sql.formula.transforms import TRANSFORMS
from logit_sql.formula.values import Values

_LOG_BASES = {"log2": 2, "log10": 10}
_TEXT_FUNCTIONS = ("lower", "trim")
_OUTERMOST = (*TRANSFORMS, "C", "offset")
_OFFERED = [name for name, operation in OPERATIONS.items() if operation.in_formulas]
_FUNCTIONS = (*_OFFERED, *_LOG_BASES, *_TEXT_FUNCTIONS, "coalesce", *DATE_PARTS, "days", "I", *_OUTERMOST)
_ARITHMETIC = {"+": "add", "-": "sub", "*": "mul", "/": "quotient"}
_COMPARISONS = {symbol: symbol for symbol in ("=", "!=", "<", "<=", ">", ">=")} | {"==": "=", "<>": "!="}
_CONNECTIVES = {"or": ("|", "||"), "and": ("&", "&&")}
_TRUTHS = {"true": 1, "false": 0}
_LONGEST_CHAIN = 150


class ExpressionParser(Cursor):
    """Keywords count only where no column could stand, so a column may be called `in` or `true`."""

    def __init__(self, text: str, schema: Schema) -> None:
        super().__init__(text)
        self.values = Values(schema, self.fail)
        self.mentions: dict[str, int] = {}
        self.operators = 0

    def take_word(self, word: str) -> bool:
        found = self.next.kind == "name" and self.next.text.lower() == word
        self.at += found
        return found

    def count(self, operators: int = 1) -> None:
        self.operators += operators
        if self.operators > _LONGEST_CHAIN:
            self.fail(f"A term may hold {_LONGEST_CHAIN} operators. Compute a column first.")

    def expression(self, connective: str = "or") -> Expr:
        first = self.at
        left = self.expression("and") if connective == "or" else self.negation()
        while self.take_word(connective) or self.take(*_CONNECTIVES[connective]):
            self.count()
            token, right = self.next, self.expression("and") if connective == "or" else self.negation()
            test = Expr(connective, self.values.truth(left, self.tokens[first]), self.values.truth(right, token))
            left = self.condition(test, first)
        return left

    def condition(self, test: Expr, first: int) -> Expr:
        if not columns_in([test]):
            self.fail("This condition uses no column. Put a column name in backticks, not quotes.", self.tokens[first])
        return condition(test, self.typed(first))

    def negation(self) -> Expr:
        first, after = self.at, self.ahead(1)
        has_operand = after.kind in ("name", "quoted", "number", "text") or after.text in ("(", "!")
        if not (self.take("!") or (has_operand and self.take_word("not"))):
            return self.comparison()
        with self.nested():
            return self.condition(~self.values.truth(self.negation(), after), first)

    def comparison(self) -> Expr:
        first, token, before = self.at, self.next, self.operators
        left = self.arithmetic()
        if symbol := self.take(*_COMPARISONS):
            test = self.values.compared(_COMPARISONS[symbol], left, self.comparand(), token)
        elif self.take_word("is"):
            negated = self.take_word("not")
            if not self.take_word("null"):
                self.expected("null", "Write x is null or x is not null, and compare values with =.")
            test = ~self.values.is_null(left, token) if negated else self.values.is_null(left, token)
        elif self.next.text.lower() in ("in", "%in%") or (self.next.text + self.ahead(1).text).lower() == "notin":
            negated, size = self.take_word("not"), self.operators - before + 1
            self.at += 1
            listed = self.listed(self.comparand, "Write x in (1, 2) or x in ('a', 'b').")
            are_levels = (
                all(item.op == "literal" for item in listed) and self.values.common_kind([left, *listed]) == "text"
            )
            self.count(0 if are_levels else size * (len(listed) - 1))  # each item is compared with a copy of the left
            test = ~self.values.among(left, listed, token) if negated else self.values.among(left, listed, token)
        elif self.next.text.lower() == "between":
            self.fail("There is no between. Write x >= 40 and x <= 60.")
        else:
            return left
        self.count()
        if self.next.text in _COMPARISONS:
            self.fail("Comparisons cannot be chained. Write a < x and x < b.")
        return self.condition(test, first)

    def comparand(self) -> Expr:
        """The right of a comparison, or a later argument of coalesce()."""
        word, after = self.next.text.lower(), self.ahead(1)
        if self.next.kind == "name" and after.text not in (*_ARITHMETIC, "^", "**", "("):
            if word == "null":
                self.fail("A missing value is equal to nothing. Write x is null, or x is not null.")
            if word in _TRUTHS:
                self.at += 1
                return const(_TRUTHS[word])
        return self.arithmetic()

    def arithmetic(self, symbols: tuple[str, str] = ("+", "-")) -> Expr:
        token, left = self.next, self.arithmetic(("*", "/")) if "+" in symbols else self.signed()
        while symbol := self.take(*symbols):
            self.count()
            left, other = self.values.number(left, token), self.next
            right = self.values.number(self.arithmetic(("*", "/")) if "+" in symbols else self.signed(), other)
            by_nonzero = symbol == "/" and right.op == "const" and right.value != 0
            left = Expr("div" if by_nonzero else _ARITHMETIC[symbol], left, right)
        return left

    def signed(self) -> Expr:
        token = self.next
        with self.nested():
            if sign := self.take("-", "+"):
                value = self.values.number(self.signed(), token)
                return -value if sign == "-" else value
            base = self.atom()
            if self.take("^", "**"):
                return Expr("pow", self.values.number(base, token), self.values.number(self.signed(), token))
            return base

    def atom(self) -> Expr:
        token = self.next
        if self.take("("):
            inner = self.expression()
            self.close()
            return inner
        if self.at_call():
            return self.call()
        if token.kind == "number":
            return const(self.number())
        if token.kind not in ("name", "quoted", "text"):
            self.expected("a column name or a number")
        if token.kind == "text" and "\0" in token.text:
            self.fail("This text holds a NUL character, which SQL cannot.")
        self.at += 1
        if token.kind == "text":
            return Expr("literal", value=token.text[1:-1].replace("''", "'").strip(PADDING))
        self.mentions.setdefault(token.name, token.start)
        return column(token.name)

    def call(self) -> Expr:
        first, token, name = self.at, self.next, self.next.text
        if name not in _FUNCTIONS:
            self.fail(unknown_function(name, _FUNCTIONS))
        if name in _OUTERMOST:
            self.fail(f"{name}() must be the outermost part of a term.")
        self.at += 2
        start, argument = self.next, self.expression()
        if name == "coalesce":
            return self.coalesce(argument, first)
        if name == "days":
            if not self.take(","):
                self.expected("a second date", "Write days(from, to), as in days('2020-01-01', d).")
            other, end = self.next, self.expression()
            self.close()
            moments = self.values.moment(argument, start), self.values.moment(end, other)
            return self.from_dates(name, moments, first)
        self.close(f"{name}() takes one argument." if self.next.text == "," else "")
        if name in DATE_PARTS:
            read = self.values.time_of_day if name == "hour" else self.values.moment
            return self.from_dates(name, (read(argument, start),), first)
        if name in _TEXT_FUNCTIONS:
            return self.text_function(name, argument, token)
        argument = self.values.number(argument, token)
        if name in _LOG_BASES:
            return log(argument) / math.log(_LOG_BASES[name])
        return argument if name == "I" else Expr(name, argument)

    def coalesce(self, argument: Expr, first: int) -> Expr:
        arguments = [argument]
        while self.take(","):
            self.count()
            arguments.append(self.comparand())
        if len(arguments) == 1:
            self.expected("a second argument", "Write coalesce(x, 0).")
        if not all(columns_in([earlier]) for earlier in arguments[:-1]):
            self.fail("Only the last argument of coalesce() can be a constant.", self.tokens[first])
        self.close()
        return Expr("choice", *arguments, value=Named(self.typed(first)))

    def from_dates(self, name: str, moments: tuple[Expr, ...], first: int) -> Expr:
        if not columns_in(moments):
            self.fail(f"{name}() needs a column of dates. Put a column name in backticks.", self.tokens[first])
        return Expr(name, *moments, value=Named(self.typed(first)))

    def text_function(self, name: str, argument: Expr, token: Token) -> Expr:
        if argument.op == "column":  # of any type: its values are spelled out
            return Expr(name, Expr("text", argument))
        if argument.op not in ("choice", *_TEXT_FUNCTIONS):
            self.fail(f"{name}() takes a text column.", token)
        return Expr(name, self.values.text(argument, token))
