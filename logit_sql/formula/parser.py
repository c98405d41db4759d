"""Formula text to terms. The text is only ever parsed: none of it is evaluated or pasted into SQL."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, NoReturn

from logit_sql import limits
from logit_sql.errors import LogitError, listing, suggestion
from logit_sql.expr.nodes import Expr, column, const, log, number
from logit_sql.expr.operations import OPERATIONS
from logit_sql.formula.terms import Formula, Term, TermList, Variable, pointing

_TOKEN = re.compile(
    r"\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?![\w.]))"
    r"|(?P<name>[^\W\d][\w.]*)|(?P<quoted>`(?:[^`]|``)*`)|(?P<symbol>\*\*|[-+*/^:~().])|(?P<other>\S))"
)
_LOG_BASES = {"log2": 2, "log10": 10}
_TEXT_FUNCTIONS = ("lower", "trim")
_OFFERED = [name for name, operation in OPERATIONS.items() if operation.in_formulas]
_FUNCTIONS = (*_OFFERED, *_LOG_BASES, *_TEXT_FUNCTIONS, "C", "I", "offset")
_ARITHMETIC = {"+": "add", "-": "sub", "*": "mul", "/": "quotient"}
_LONGEST_CHAIN = 150
_BACKTICK_HINT = "Put a column name with spaces or symbols in backticks."


class Token(NamedTuple):
    kind: str
    text: str
    start: int

    @property
    def name(self) -> str:
        return self.text[1:-1].replace("``", "`") if self.kind == "quoted" else self.text


def parse(text: str, all_columns: Sequence[str] = ()) -> Formula:
    """`all_columns` are those that a dot may stand for."""
    if not isinstance(text, str):
        raise LogitError(f"The formula must be text such as 'y ~ a + b', not {type(text).__name__}.")
    if len(text) > limits.FORMULA_CHARACTERS:
        raise LogitError(
            f"The formula has {len(text):,} characters; the limit is {limits.FORMULA_CHARACTERS:,}. "
            "Write a dot for all other columns."
        )
    return _Parser(text, all_columns).formula()


class _Parser:
    def __init__(self, text: str, all_columns: Sequence[str]) -> None:
        self.text, self.all_columns = text, all_columns
        found = [(m, m.lastgroup or "") for m in _TOKEN.finditer(text.rstrip())]
        self.tokens = [Token(kind, m[kind], m.start(kind)) for m, kind in found]
        self.tokens.append(Token("end", "", len(text.rstrip())))
        self.at = self.depth = self.operators = 0
        self.mentions: dict[str, int] = {}
        self.has_dot = False

    @property
    def next(self) -> Token:
        return self.tokens[self.at]

    def take(self, *symbols: str) -> str | None:
        if self.next.kind != "symbol" or self.next.text not in symbols:
            return None
        self.at += 1
        return self.tokens[self.at - 1].text

    def fail(self, message: str, token: Token | None = None) -> NoReturn:
        raise LogitError(pointing(message, self.text, (token or self.next).start))

    def expected(self, what: str) -> NoReturn:
        if self.next.text == "`":
            self.fail("This backtick is never closed.")
        if self.next.kind == "end":
            self.fail(f"The formula ends where {what} should be.")
        hint = "Put arithmetic inside I()." if self.next.text in ("^", "**", "/") else _BACKTICK_HINT
        self.fail(f"Expected {what}, but found {self.next.text[:40]!r}. {hint}")

    def close(self) -> None:
        if not self.take(")"):
            self.expected("a closing parenthesis")

    @contextmanager
    def nested(self) -> Iterator[None]:
        self.depth += 1
        if self.depth > limits.FORMULA_NESTING:
            self.fail(f"The formula nests deeper than {limits.FORMULA_NESTING} levels. Compute a column first.")
        yield
        self.depth -= 1

    def formula(self) -> Formula:
        self.outcome = self.variable()
        if self.outcome.role == "offset":
            self.fail("An offset cannot be the outcome.", self.tokens[0])
        if not self.take("~"):
            self.expected("a ~ after the outcome, as in 'y ~ a + b'")
        self.outcome_columns = {name.casefold() for name in self.mentions}
        terms = self.sum()
        if self.next.kind != "end":
            self.expected("+, -, * or :")
        return terms.finished(self.text, self.outcome, self.mentions, self.has_dot)

    def sum(self) -> TermList:
        terms = TermList()
        sign = self.take("+", "-") or "+"
        while sign:
            (terms.add if sign == "+" else terms.remove)(self.product())
            sign = self.take("+", "-") or ""
        return terms

    def product(self) -> TermList:
        terms = self.interaction()
        while self.take("*"):
            right = self.interaction()
            crossed = terms.crossed(right)
            terms.add(right)
            terms.add(crossed)
        return terms

    def interaction(self) -> TermList:
        terms = self.operand()
        while self.take(":"):
            terms = terms.crossed(self.operand())
        return terms

    def operand(self) -> TermList:
        if self.take("("):
            with self.nested():
                terms = self.sum()
            self.close()
            return terms
        if self.take("."):
            self.has_dot = True
            others = [name for name in self.all_columns if name.casefold() not in self.outcome_columns]
            return TermList.of([(Variable.of_column(name),) for name in others])
        if self.next.kind == "number":
            if self.next.text not in ("0", "1"):
                self.fail("Only 0 and 1 can stand alone in a formula. Put arithmetic inside I().")
            self.at += 1
            return TermList(intercept=self.tokens[self.at - 1].text == "1")
        term: Term = (self.variable(),)
        return TermList.of([term])

    def variable(self) -> Variable:
        first = self.at
        self.operators = 0
        if self.next.kind not in ("name", "quoted"):
            self.expected("a column name")
        role = {"C": "categorical", "offset": "offset"}.get(self.next.text, "") if self.at_call() else ""
        if role:
            self.at += 2
            inner = self.at
            expr = self.arithmetic()
            label = self.typed(inner)
            self.close()
        else:
            expr = self.atom()
            label = self.typed(first)
        if role == "offset":
            expr = self.numeric(expr, self.tokens[first])
        variable = Variable(label, expr, role, self.typed(first, quoted=True))
        if not variable.columns:
            self.fail("This term uses no column.", self.tokens[first])
        return variable

    def typed(self, first: int, quoted: bool = False) -> str:
        """The tokens from `first` on, spaced as they were typed."""
        pieces, end = [], self.tokens[first].start
        for token in self.tokens[first : self.at]:
            pieces += [self.text[end : token.start], token.text if quoted else token.name]
            end = token.start + len(token.text)
        return "".join(pieces)

    def at_call(self) -> bool:
        return self.next.kind == "name" and self.tokens[self.at + 1][:2] == ("symbol", "(")

    def numeric(self, expr: Expr, token: Token) -> Expr:
        if expr.op in _TEXT_FUNCTIONS:
            self.fail(f"{expr.op}() gives text, which cannot be used in arithmetic.", token)
        return number(expr.value) if expr.op == "column" else expr

    def arithmetic(self, symbols: tuple[str, str] = ("+", "-")) -> Expr:
        def operand() -> Expr:
            return self.arithmetic(("*", "/")) if "+" in symbols else self.signed()

        token, left = self.next, operand()
        while symbol := self.take(*symbols):
            self.operators += 1
            if self.operators > _LONGEST_CHAIN:
                self.fail(f"A term may hold {_LONGEST_CHAIN} operators. Compute a column first.")
            left, right = self.numeric(left, token), self.numeric(operand(), token)
            by_nonzero = symbol == "/" and right.op == "const" and right.value != 0
            left = Expr("div" if by_nonzero else _ARITHMETIC[symbol], left, right)
        return left

    def signed(self) -> Expr:
        token = self.next
        with self.nested():
            if sign := self.take("-", "+"):
                value = self.numeric(self.signed(), token)
                return -value if sign == "-" else value
            base = self.atom()
            if self.take("^", "**"):
                return Expr("pow", self.numeric(base, token), self.numeric(self.signed(), token))
            return base

    def atom(self) -> Expr:
        token = self.next
        if self.take("("):
            inner = self.arithmetic()
            self.close()
            return inner
        if self.at_call():
            return self.call()
        if token.kind not in ("number", "name", "quoted"):
            self.expected("a column name or a number")
        self.at += 1
        if token.kind == "number":
            if math.isinf(float(token.text)):
                self.fail("This number is too large.", token)
            return const(float(token.text))
        self.mentions.setdefault(token.name, token.start)
        return column(token.name)

    def call(self) -> Expr:
        token, name = self.next, self.next.text
        if name not in _FUNCTIONS:
            known = suggestion(name, _FUNCTIONS) or f" The functions are {listing(_FUNCTIONS, 20)}."
            self.fail(f"There is no function {name[:40]!r}.{known}")
        if name in ("C", "offset"):
            self.fail(f"{name}() must be the outermost part of a term.")
        self.at += 2
        argument = self.arithmetic()
        self.close()
        if name in _TEXT_FUNCTIONS:
            if argument.op not in ("column", *_TEXT_FUNCTIONS):
                self.fail(f"{name}() takes a text column.", token)
            return Expr(name, Expr("text", argument) if argument.op == "column" else argument)
        argument = self.numeric(argument, token)
        if name in _LOG_BASES:
            return log(argument) / math.log(_LOG_BASES[name])
        return argument if name == "I" else Expr(name, argument)
