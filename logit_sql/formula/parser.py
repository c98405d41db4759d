"""Formula text to terms. The text is only ever parsed: none of it is evaluated or pasted into SQL."""

from collections.abc import Sequence
from dataclasses import replace

from logit_sql import limits
from logit_sql.errors import LogitError
from logit_sql.expr.nodes import column
from logit_sql.expr.rewrite import substitute
from logit_sql.expr.schema import UNREAD, Schema
from logit_sql.formula.expressions import ExpressionParser
from logit_sql.formula.terms import SECOND_RANDOM_FACTOR, Formula, Term, TermList, Variable
from logit_sql.formula.transforms import BINNING, TRANSFORMS, transform_arguments
from logit_sql.formula.values import rounded_alike


def parse(text: str, all_columns: Sequence[str] = (), schema: Schema | None = None, saved: bool = False) -> Formula:
    """`all_columns` are those that a dot may stand for.

    The columns' types settle what a comparison means. Without a `schema`, they are guessed from their use.
    """
    if not isinstance(text, str):
        raise LogitError(f"The formula must be text such as 'y ~ a + b', not {type(text).__name__}.")
    if len(text) > limits.FORMULA_CHARACTERS:
        raise LogitError(
            f"The formula has {len(text):,} characters; the limit is {limits.FORMULA_CHARACTERS:,}. "
            "Write a dot for all other columns."
        )
    formula = _Parser(text, all_columns, schema or Schema({})).formula()
    if formula.repeats_outcome and not saved:  # a model of format version 1 may, in another spelling
        raise LogitError(f"The outcome {formula.outcome.label!r} is also a predictor. Remove it after the ~.")
    return formula


class _Parser(ExpressionParser):
    def __init__(self, text: str, all_columns: Sequence[str], schema: Schema) -> None:
        super().__init__(text, schema)
        self.all_columns = all_columns
        self.has_dot = False
        self.names = schema if schema.types else Schema(dict.fromkeys(all_columns, UNREAD))

    def resolved(self, variable: Variable) -> Variable:
        """With each column under its own name, which may differ from what was typed by case or padding."""
        own = {
            column(name): column(found) for name in variable.columns if (found := self.names.find(name) or name) != name
        }
        return replace(variable, expr=substitute(variable.expr, own)) if own else variable

    def formula(self) -> Formula:
        self.outcome = self.variable()
        if self.outcome.role == "offset":
            self.fail("An offset cannot be the outcome.", self.tokens[0])
        if self.outcome.transform and self.outcome.transform.name != "cut":
            name = self.outcome.transform.name
            self.fail(f"{name}() cannot be the outcome. Use cut() or a condition such as I(x > 0).", self.tokens[0])
        if not self.take("~"):
            self.expected("a ~ after the outcome, as in 'y ~ a + b'")
        terms = self.sum()
        if self.next.kind != "end":
            self.expected("+, -, * or :")
        return terms.finished(self.text, self.outcome, self.mentions, self.has_dot)

    def sum(self) -> TermList:
        terms = TermList(resolved=self.resolved)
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
            self.fail(
                "Here ^ crosses terms, as in (a + b)^2. Put arithmetic inside I(): I(x^2), or use poly(x, 2).", caret
            )
        token, order = self.next, self.number("Write (a + b + c)^2 for main effects and all pairs.")
        if order < 1 or not order.is_integer():
            self.fail("The power of a sum of terms must be a whole number from 1 up. Put arithmetic inside I().", token)
        return terms.up_to_order(int(order))

    def operand(self) -> TermList:
        if self.take("("):
            with self.nested():
                terms = self.sum()
            if self.next.text in ("|", "||"):
                return self.random_intercept(terms)
            self.close()
            return terms
        if self.take("."):
            self.has_dot = True
            outcome_columns = self.resolved(self.outcome).columns
            others = [name for name in self.all_columns if name not in outcome_columns]
            return TermList.of([(Variable.of_column(name),) for name in others])
        if self.next.kind == "number":
            if self.next.text not in ("0", "1"):
                self.fail("Only 0 and 1 can stand alone in a formula. Put arithmetic inside I().")
            self.at += 1
            return TermList(intercept=self.tokens[self.at - 1].text == "1")
        term: Term = (self.variable(),)
        return TermList.of([term])

    def random_intercept(self, before: TermList) -> TermList:
        """The rest of (1 | site), from its bar on."""
        if before.terms or not before.intercept or self.next.text == "||" or self.ahead(1).text == "|":
            self.fail("Random slopes are not supported. Write (1 | site) for a random intercept.")
        self.at += 1
        token, factor = self.next, self.variable()
        if self.next.text in ("/", "+", "*"):
            self.fail(SECOND_RANDOM_FACTOR)
        if self.next.text == ":" or factor.transform or not (factor.expr.op == "column" or factor.expr.op == "lower"):
            self.fail("The factor of a random intercept must be one column. Make that column first.", token)
        self.close()
        return TermList.of([(replace(factor, role="random"),)])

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
            expr = self.values.number(self.expression(), token)
            transform = transform_arguments(self, token.text)
        else:
            expr = self.values.settled(self.expression() if role else self.atom(), self.tokens[inner])
        label = self.typed(inner)
        if role:
            self.close()
        if transform and transform.name in BINNING:
            role, expr = "categorical", rounded_alike(expr)
        if role == "offset":
            expr = self.values.number(expr, self.tokens[first])
        variable = Variable(label, expr, role, self.typed(first, quoted=True), transform)
        if not variable.columns:
            self.fail("This term uses no column.", self.tokens[first])
        return variable
