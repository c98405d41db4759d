"""Formula text to terms. The text is only ever parsed: none of it is evaluated or pasted into SQL."""

import math
from collections.abc import Sequence

from logit_sql import limits
from logit_sql.errors import LogitError, listing, suggestion
from logit_sql.expr.nodes import Expr, column, const, log, number
from logit_sql.expr.operations import OPERATIONS
from logit_sql.formula.terms import Formula, Term, TermList, Variable
from logit_sql.formula.tokens import Cursor, Token
from logit_sql.formula.transforms import BINNING, TRANSFORMS, transform_arguments

_LOG_BASES = {"log2": 2, "log10": 10}
_TEXT_FUNCTIONS = ("lower", "trim")
_OFFERED = [name for name, operation in OPERATIONS.items() if operation.in_formulas]
_FUNCTIONS = (*_OFFERED, *_LOG_BASES, *_TEXT_FUNCTIONS, *TRANSFORMS, "C", "I", "offset")
_ARITHMETIC = {"+": "add", "-": "sub", "*": "mul", "/": "quotient"}
_LONGEST_CHAIN = 150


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


class _Parser(Cursor):
    def __init__(self, text: str, all_columns: Sequence[str]) -> None:
        super().__init__(text)
        self.all_columns = all_columns
        self.operators = 0
        self.mentions: dict[str, int] = {}
        self.has_dot = False

    def formula(self) -> Formula:
        self.outcome = self.variable()
        if self.outcome.role == "offset":
            self.fail("An offset cannot be the outcome.", self.tokens[0])
        if self.outcome.transform and self.outcome.transform.name != "cut":
            name = self.outcome.transform.name
            self.fail(f"{name}() cannot be the outcome. Use cut() or a condition such as I(x > 0).", self.tokens[0])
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
        terms = self.power()
        while self.take(":"):
            terms = terms.crossed(self.power())
        return terms

    def power(self) -> TermList:
        is_dot = self.next.text == "."
        terms = self.operand()
        caret = self.next
        if not self.take("^", "**"):
            return terms
        if len(terms.terms) < 2 and not is_dot:
            self.fail("Here ^ crosses terms, as in (a + b)^2. Put arithmetic inside I(): I(x^2), or use poly(x, 2).", caret)
        token, order = self.next, self.number("Write (a + b + c)^2 for main effects and all pairs.")
        if order < 1 or not order.is_integer():
            self.fail("The power of a sum of terms must be a whole number from 1 up. Put arithmetic inside I().", token)
        return terms.up_to_order(int(order))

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
        self.at += 2 if role else 0
        inner, transform = self.at, None
        if self.at_call() and self.next.text in (BINNING if role == "categorical" else () if role else TRANSFORMS):
            token = self.next
            self.at += 2
            expr = self.numeric(self.arithmetic(), token)
            transform = transform_arguments(self, token.text)
        else:
            expr = self.arithmetic() if role else self.atom()
        label = self.typed(inner)
        if role:
            self.close()
        if transform and transform.name in BINNING:
            role = "categorical"
        if role == "offset":
            expr = self.numeric(expr, self.tokens[first])
        variable = Variable(label, expr, role, self.typed(first, quoted=True), transform)
        if not variable.columns:
            self.fail("This term uses no column.", self.tokens[first])
        return variable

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
        if token.kind == "number":
            return const(self.number())
        self.at += 1
        self.mentions.setdefault(token.name, token.start)
        return column(token.name)

    def call(self) -> Expr:
        token, name = self.next, self.next.text
        if name not in _FUNCTIONS:
            known = suggestion(name, _FUNCTIONS) or f" The functions are {listing(_FUNCTIONS, 20)}."
            self.fail(f"There is no function {name[:40]!r}.{known}")
        if name in ("C", "offset", *TRANSFORMS):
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
