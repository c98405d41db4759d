"""Formula text as tokens, and a cursor over them that can point at a mistake."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, NoReturn, TypeVar

from logit_sql import limits
from logit_sql.errors import LogitError
from logit_sql.formula.terms import pointing

_TOKEN = re.compile(
    r"\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?![\w.]))"
    r"|(?P<name>[^\W\d][\w.]*)|(?P<quoted>`(?:[^`]|``)*`)|(?P<text>'(?:[^']|'')*')"
    r"|(?P<symbol>\*\*|[<>=!]=|<>|&&|\|\||%in%|[-+*/^:~().,\[\]<>=!&|])|(?P<other>\S))"
)
_HINTS = {
    **dict.fromkeys(("^", "**", "/"), "Put arithmetic inside I()."),
    **dict.fromkeys(("<", "<=", ">", ">=", "=", "==", "!=", "<>"), "Put a condition inside I()."),
    "|": "For fixed effects use the option absorb, and for a random intercept write (1 | site).",
    '"': "Put text in single quotes, and a column name in backticks.",
}
_BACKTICK_HINT = "Put a column name with spaces or symbols in backticks."
Item = TypeVar("Item")


class Token(NamedTuple):
    kind: str
    text: str
    start: int

    @property
    def name(self) -> str:
        return self.text[1:-1].replace("``", "`") if self.kind == "quoted" else self.text


class Cursor:
    def __init__(self, text: str) -> None:
        self.text = text
        found = [(m, m.lastgroup or "") for m in _TOKEN.finditer(text.rstrip())]
        self.tokens = [Token(kind, m[kind], m.start(kind)) for m, kind in found]
        self.tokens.append(Token("end", "", len(text.rstrip())))
        self.at = self.depth = 0

    @property
    def next(self) -> Token:
        return self.tokens[self.at]

    def ahead(self, steps: int) -> Token:
        return self.tokens[min(self.at + steps, len(self.tokens) - 1)]

    def take(self, *symbols: str) -> str | None:
        if self.next.kind != "symbol" or self.next.text not in symbols:
            return None
        self.at += 1
        return self.tokens[self.at - 1].text

    def at_call(self) -> bool:
        return self.next.kind == "name" and self.ahead(1).text == "("

    def fail(self, message: str, token: Token | None = None) -> NoReturn:
        raise LogitError(pointing(message, self.text, (token or self.next).start))

    def expected(self, what: str, hint: str = "") -> NoReturn:
        if self.next.text in ("`", "'"):
            self.fail(f"This {'backtick' if self.next.text == '`' else 'quote'} is never closed.")
        if self.next.kind == "end":
            self.fail(f"The formula ends where {what} should be.")
        hint = hint or _HINTS.get(self.next.text, _BACKTICK_HINT)
        self.fail(f"Expected {what}, but found {self.next.text[:40]!r}. {hint}")

    def close(self, hint: str = "") -> None:
        if not self.take(")"):
            self.expected("a closing parenthesis", hint)

    @contextmanager
    def nested(self) -> Iterator[None]:
        self.depth += 1
        if self.depth > limits.FORMULA_NESTING:
            self.fail(f"The formula nests deeper than {limits.FORMULA_NESTING} levels. Compute a column first.")
        yield
        self.depth -= 1

    def typed(self, first: int, quoted: bool = False) -> str:
        """The tokens from `first` on, spaced as they were typed."""
        pieces, end = [], self.tokens[first].start
        for token in self.tokens[first : self.at]:
            pieces += [self.text[end : token.start], token.text if quoted else token.name]
            end = token.start + len(token.text)
        return "".join(pieces)

    def number(self, hint: str = "") -> float:
        """A number that is written out, with or without a sign."""
        sign = -1 if self.take("-", "+") == "-" else 1
        if self.next.kind != "number":
            self.expected("a number", hint)
        value = float(self.next.text)
        if math.isinf(value):
            self.fail("This number is too large.")
        self.at += 1
        return sign * value

    def at_list(self) -> bool:
        return self.next.text in ("[", "(") or (self.at_call() and self.next.text == "c")

    def listed(self, item: Callable[[], Item], hint: str) -> list[Item]:
        """The items of [a, b], of SQL's (a, b) or of R's c(a, b)."""
        if not self.at_list():
            self.expected("a list", hint)
        closing = "]" if self.next.text == "[" else ")"
        self.at += 2 if self.at_call() else 1
        items = [item()]
        while self.take(","):
            items.append(item())
        if not self.take(closing):
            self.expected(f"a comma or {closing}", hint)
        return items
