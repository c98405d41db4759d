"""What a formula says: variables, and the terms that multiply them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import NamedTuple

from logit_sql import limits
from logit_sql.errors import LogitError
from logit_sql.expr.nodes import Expr, column, columns_in, walk

SECOND_RANDOM_FACTOR = (
    "A second random factor is not supported, whether crossed or nested. Keep one as (1 | site), and enter the other "
    "as C(x); or absorb both."
)


def pointing(message: str, formula: str, position: int) -> str:
    """The message, then the formula with a caret under the place."""
    start = max(0, position - 50)
    excerpt = "".join(c if c.isprintable() else " " for c in formula[start : position + 30])
    return f"{message}\n  {excerpt}\n  {' ' * (position - start)}^"


class Transform(NamedTuple):
    """A function of a number that is settled only once the rows are known."""

    name: str  # ns, poly, scale, cut or qcut
    size: int = 0  # the degrees of freedom, degree or number of bins; 0 where `points` are given, and for scale
    points: tuple[float, ...] = ()  # the inner knots or cuts that were given, in rising order


@dataclass(frozen=True)
class Variable:
    label: str = field(compare=False)  # its name in results
    expr: Expr
    role: str  # categorical (inside C()), offset, or empty
    source: str = field(compare=False)  # as formula text
    transform: Transform | None = None  # `expr` is then its argument

    @classmethod
    def of_column(cls, name: str) -> "Variable":
        return cls(name, column(name), "", "`" + name.replace("`", "``") + "`")

    @cached_property
    def columns(self) -> list[str]:
        return columns_in([self.expr])


Term = tuple[Variable, ...]


@dataclass(frozen=True)
class Formula:
    text: str
    outcome: Variable
    terms: tuple[Term, ...]
    offsets: tuple[Variable, ...]
    intercept: bool
    mentions: dict[str, int]  # where in the text each column is first named
    has_dot: bool
    random: Variable | None = None  # the factor of a random intercept
    repeats_outcome: bool = False  # among the predictors, in any spelling

    @cached_property
    def predictors(self) -> tuple[Variable, ...]:
        return tuple(dict.fromkeys(variable for term in self.terms for variable in term))

    @cached_property
    def columns(self) -> list[str]:
        variables = (self.outcome, *self.predictors, *self.offsets, *filter(None, [self.random]))
        return list(dict.fromkeys(name for variable in variables for name in variable.columns))

    @cached_property
    def comparisons(self) -> list[tuple[Expr, ...]]:
        """The two sides of each comparison of numbers."""
        nodes = walk(variable.expr for variable in (self.outcome, *self.predictors, *self.offsets))
        return [node.args for node in nodes if node.op in ("less", "equal")]

    @property
    def expanded(self) -> str:
        """Text that gives the same terms without knowing the source's other columns."""
        terms = [":".join(v.source for v in term) for term in self.terms]
        right = ["1" if self.intercept else "0", *terms, *(offset.source for offset in self.offsets)]
        right += [f"(1 | {self.random.source})"] if self.random else []
        return f"{self.outcome.source} ~ {' + '.join(right)}"


@dataclass
class TermList:
    """The terms gathered so far while parsing. a:b and b:a are one term."""

    terms: dict[frozenset[Variable], Term] = field(default_factory=dict)
    intercept: bool | None = None
    resolved: Callable[[Variable], Variable] = field(default=lambda variable: variable, compare=False)
    _spellings: dict[frozenset[Variable], set[frozenset[Variable]]] = field(default_factory=dict)  # of the terms added

    @classmethod
    def of(cls, terms: list[Term]) -> "TermList":
        _refuse_too_many(len(terms))
        return cls({frozenset(term): term for term in terms})

    def add(self, other: "TermList") -> None:
        for key, term in other.terms.items():
            self.terms.setdefault(key, term)
            if (own := frozenset(map(self.resolved, key))) != key:
                self._spellings.setdefault(own, set()).add(key)
        _refuse_too_many(len(self.terms))
        self.intercept = self.intercept if other.intercept is None else other.intercept

    def remove(self, other: "TermList") -> None:
        """However their columns were spelled."""
        for own in (frozenset(map(self.resolved, key)) for key in other.terms):
            for key in (own, *self._spellings.pop(own, ())):
                self.terms.pop(key, None)
        self.intercept = self.intercept if other.intercept is None else not other.intercept

    def crossed(self, other: "TermList") -> "TermList":
        if self.intercept is not None or other.intercept is not None:
            raise LogitError("0 and 1 cannot be part of an interaction. Put arithmetic inside I().")
        _refuse_too_many(len(self.terms) * len(other.terms))
        return TermList.of([_joined(a, b) for a in self.terms.values() for b in other.terms.values()])

    def up_to_order(self, order: int) -> "TermList":
        """These terms, and the products of up to `order` of them."""
        found, newest = dict(self.terms), self.terms
        while newest and order > 1:
            # Terms that overlap can give few products for much work.
            _refuse_too_many(len(newest) * len(self.terms) // limits.FORMULA_NESTING)
            previous, newest, order = newest, {}, order - 1
            for (key, term), (other_key, other) in product(previous.items(), self.terms.items()):
                if (joint := key | other_key) not in found:
                    found[joint] = newest[joint] = _joined(term, other)
                    _refuse_too_many(len(found))
        return TermList(found, self.intercept)

    def finished(self, text: str, outcome: Variable, mentions: dict[str, int], has_dot: bool) -> Formula:
        apart: dict[str, list[Variable]] = {"offset": [], "random": []}
        terms = []
        for term in self.terms.values():
            roles = [variable.role for variable in term if variable.role in apart]
            if not roles:
                terms.append(term)
            elif len(term) == 1:
                apart[roles[0]].append(term[0])
            else:
                what = "An offset" if roles[0] == "offset" else "A random intercept"
                raise LogitError(f"{what} cannot be part of an interaction. Add it with +.")
        random = next(iter(apart["random"]), None)
        if len(apart["random"]) > 1:
            raise LogitError(SECOND_RANDOM_FACTOR)
        if random and has_dot:
            as_term = self.resolved(Variable.of_column(random.label))
            terms = [term for term in terms if as_term not in map(self.resolved, term)]
        ordered, offsets = tuple(sorted(terms, key=len)), tuple(apart["offset"])  # main effects first, as in R
        used = {self.resolved(variable).expr for term in self.terms.values() for variable in term}
        intercept, repeats_outcome = self.intercept is not False, self.resolved(outcome).expr in used
        return Formula(text, outcome, ordered, offsets, intercept, mentions, has_dot, random, repeats_outcome)


def _joined(a: Term, b: Term) -> Term:
    term = tuple(dict.fromkeys(a + b))
    if len(term) > limits.FORMULA_NESTING:
        raise LogitError(f"An interaction may hold {limits.FORMULA_NESTING} variables. Use fewer.")
    return term


def _refuse_too_many(count: int) -> None:
    if count > limits.TERMS:
        raise LogitError(
            f"The formula expands to at least {count:,} terms; the limit is {limits.TERMS:,}. "
            "Name the interactions you need with ':' instead of '*' or '^'."
        )
