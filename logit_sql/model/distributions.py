"""How the fitted rows were spread, which new rows are compared with."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

from logit_sql.expr.nodes import Array

MOST_GROUPS = 100  # past these, all groups are described as one
MOST_LEVELS = 50  # past these, a factor's rarer levels share a bin


class Distribution(NamedTuple):
    """Of a score or a predictor. Arrays have a row for each group, or a single one where groups are pooled."""

    shares: Array  # (groups, bins), of the rows that have a value; a factor's last bin holds its other levels
    missing: Array  # (groups,): the share of the source's rows that had none
    cuts: list[Array] | None = None  # between a number's bins, in each group
    levels: Array | None = None  # the positions of the levels that have a bin of their own


class Described(NamedTuple):
    scores: list[Distribution]  # of the event's probability, or of each class's
    predictors: list[Distribution]  # in the formula's order
    term_means: Array  # (groups, scoring predictors, terms): the mean of what each term adds to a linear predictor


class Distributions:
    """Worked out from a sample when first wanted, since most fits are never saved or monitored."""

    def __init__(self, source: Described | Callable[[], Described]) -> None:
        self._source = source

    @cached_property
    def described(self) -> Described:
        source = self._source
        self._source = found = source if isinstance(source, Described) else source()  # which lets the sample go
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        return Distributions, (self.described,)
