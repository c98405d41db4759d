"""The model's rows with some predictors set to chosen values, and averages over them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from logit_sql.aggregate.aggregates import Cross, Total
from logit_sql.aggregate.block import Block
from logit_sql.aggregate.local import BlockRows
from logit_sql.aggregate.rows import Coding, Steps, T, ask, together
from logit_sql.design.factors import spelled, to_number
from logit_sql.errors import LogitError, listing, suggestion
from logit_sql.estimation.covariance import MOST_UNSEEN
from logit_sql.estimation.distributions import ratio
from logit_sql.estimation.wald import without_std_error
from logit_sql.expr.derivative import derivative
from logit_sql.expr.nodes import (
    ONE,
    ZERO,
    Array,
    Expr,
    Layout,
    TermBlock,
    columns_in,
    const,
    greatest,
    integer,
    pick,
    walk,
)
from logit_sql.expr.rewrite import substitute
from logit_sql.formula.terms import Variable
from logit_sql.model.model import Model
from logit_sql.postestimation.model_data import ModelData
from logit_sql.solve.linalg import times

_MOST_SCENARIOS = 10_000


class Predictor(NamedTuple):
    """A numeric column or a factor, which can be set to a value."""

    name: str
    expr: Expr  # the column as a number, or the factor's code
    factor: Variable | None = None


def predictors_of(model: Model) -> list[Predictor]:
    found: dict[Expr, Predictor] = {}
    for variable in model.spec.formula.predictors:
        if variable in model.design.factors:
            code = model.design.factors[variable].code
            found[code] = Predictor(variable.label, code, variable)
        else:
            found |= {node: Predictor(node.args[0].value, node) for node in _numbers_in([model.spec.numeric[variable]])}
    return list(found.values())


def _is_boolean(model: Model, variable: Variable) -> bool:
    return variable.expr.op == "column" and model.spec.schema.kind(variable.expr.value) == "boolean"


def indicator_groups(model: Model, variable: Variable) -> Array:
    """The groups in which a variable is Boolean or 0/1, so that it changes by a step and has no slope."""
    numeric = model.spec.numeric
    if variable not in numeric or model.summary is None or _is_boolean(model, variable):
        return np.full(len(model.groups), variable in numeric and _is_boolean(model, variable))
    return model.summary.indicator[:, list(numeric).index(variable)]


def indicator_levels(model: Model, variable: Variable, group: int | None = None) -> tuple[str, str] | None:
    """The names of the two values of a variable that is an indicator in the group, or else in every group."""
    groups = indicator_groups(model, variable)
    if not (groups.all() if group is None else groups[group]):
        return None
    return ("false", "true") if _is_boolean(model, variable) else ("0", "1")


def stepping_groups(model: Model, predictor: Predictor) -> Array:
    """The groups in which a predictor is an indicator."""
    is_boolean = predictor.factor is None and model.spec.schema.kind(predictor.name) == "boolean"
    own = [indicator_groups(model, v) for v, expr in model.spec.numeric.items() if expr == predictor.expr]
    return np.any([np.full(len(model.groups), is_boolean), *own], axis=0)


def is_indicator(model: Model, predictor: Predictor) -> bool:
    return bool(stepping_groups(model, predictor).all())


def _numbers_in(exprs: Sequence[Expr]) -> list[Expr]:
    return [node for node in walk(exprs) if node.op == "number"]


def find_predictor(model: Model, name: str) -> Predictor:
    known = [*predictors_of(model), *(Predictor(n.args[0].value, n) for n in _numbers_in([model.spec.offset]))]
    known += [Predictor(variable.label, expr) for variable, expr in model.spec.numeric.items()]
    for matches in (str.__eq__, lambda a, b: a.casefold() == b.casefold()):
        for predictor in known:
            if matches(predictor.name, name) or (predictor.factor and predictor.factor.columns == [name]):
                return predictor
    names = list(dict.fromkeys(predictor.name for predictor in known))
    raise LogitError(f"The model has no predictor {name!r}.{suggestion(name, names) or f' It has {listing(names)}.'}")


class Measure(NamedTuple):
    """For each group: a value, and its gradient in the parameters."""

    value: Array
    gradient: Array

    def minus(self, other: "Measure") -> "Measure":
        return Measure(self.value - other.value, self.gradient - other.gradient)

    def mapped(self, value: Array, slope: Array) -> "Measure":
        return Measure(value, self.gradient * slope[:, None])

    def known_where(self, groups: Array) -> "Measure":
        return Measure(np.where(groups, self.value, np.nan), self.gradient)

    def std_error(self, model: Model) -> Array:
        if model.covariance_factor is None:
            return np.full(len(self.value), np.nan)
        size = np.linalg.norm(times(model.covariance_factor, self.gradient), axis=1)
        unknown = np.isnan(self.value)
        if model.plain_covariance_factor is not None:  # the clusters may say nothing about this direction
            unknown |= size < 1e-9 * (np.linalg.norm(model.covariance_factor, axis=1) * np.abs(self.gradient)).sum(
                axis=1
            )
            unknown |= (size == 0) & self.gradient.any(axis=1)
            if (lacking := without_std_error(model)).any():
                unseen, whole = (
                    (times(model.plain_covariance_factor, gradient) ** 2).sum(axis=1)
                    for gradient in (self.gradient * lacking, self.gradient)
                )
                unknown |= unseen > MOST_UNSEEN * whole
        return np.where(unknown, np.nan, size)


@dataclass(frozen=True, eq=False)
class Scenario:
    model: Model
    settings: dict[Predictor, Any] = field(default_factory=dict)  # a number, or a level's position in each group

    def setting(self, predictor: Predictor, value: Any) -> "Scenario":
        return Scenario(self.model, self.settings | {predictor: value})

    @cached_property
    def _replacements(self) -> dict[Expr, Expr]:
        def level(value: Any) -> Expr:
            return integer(pick(self.model.groups.code, value) if np.ndim(value) else const(value))

        return {p.expr: const(value) if p.factor is None else level(value) for p, value in self.settings.items()}

    @cached_property
    def layout(self) -> Layout:
        return self.model.design.layout_with(self._replacements) if self.settings else self.model.design.layout

    @cached_property
    def offset(self) -> Expr:
        return substitute(self.model.spec.offset, self._replacements)

    @property
    def needs_rows(self) -> bool:
        ungrouped = {self.model.groups.code or ZERO: ZERO}
        return bool(columns_in(substitute(expr, ungrouped) for expr in (*self.layout.parts, self.offset)))

    def describe(self, without: Predictor | None = None) -> str | None:
        factors = self.model.design.factors
        shown = [
            f"{p.name} = {spelled(value) if p.factor is None else factors[p.factor].names[value]}"
            for p, value in self.settings.items()
            if p != without
        ]
        return ", ".join(shown) or None

    @property
    def possible(self) -> Array:
        """The groups that were fitted and have each level that is set."""
        present, every = self.model.design.present, np.arange(len(self.model.groups))
        has = [present[p.factor][every, value] for p, value in self.settings.items() if p.factor is not None]
        return np.all([self.model.fitted, *has], axis=0)

    @cached_property
    def _arguments(self) -> tuple[list[Expr], list[list[Expr]], Expr]:
        model = self.model
        return (
            model.predictors(model.theta, self.layout),
            [model.predictors(d, self.layout) for d in model.separating_directions],
            self.offset,
        )

    def _gradient(self, crosses: Sequence[Array], weight: Array) -> Array:
        means = (
            np.stack(crosses, axis=1)[:, :, self.model.design.slots] / np.where(weight > 0, weight, 1)[:, None, None]
        )
        return self.model.family.score_gradient(means)

    @cached_property
    def _units(self) -> list[list[Expr]]:
        size = len(self._arguments[0])
        return [[ONE if a == b else ZERO for b in range(size)] for a in range(size)]

    def mean_probabilities(self) -> Steps[list[Measure]]:
        """For each reported class."""
        family, classes = self.model.family, reported_classes(self.model)
        p = family.probabilities(*self._arguments)
        slopes = [family.probability_derivatives(*self._arguments, unit) for unit in self._units]
        wanted = [[Total(greatest(p[k], 1e-200)), *(Cross(s[k], self.layout) for s in slopes)] for k in classes]
        (weight,), *sums = yield from together([ask([Total(ONE)]), *map(ask, wanted)])
        return [
            Measure(ratio(total, weight), self._gradient(rest, weight)).known_where(self.possible)
            for total, *rest in sums
        ]

    def mean_slopes(self, predictor: Predictor) -> Steps[list[Measure]]:
        """For each reported class, the average derivative of its probability in a numeric column."""
        model, family, full = self.model, self.model.family, self.model.design.layout
        term_blocks, slots = [], list[int]()
        for own, now, start in zip(full.term_blocks, self.layout.term_blocks, full.starts):
            if (rate := derivative(own.value, predictor.expr)) != ZERO:
                term_blocks.append(TermBlock(substitute(rate, self._replacements), now.code, own.size))
                slots += range(start, start + own.size)
        moving = Layout(tuple(term_blocks))
        offset_rate = substitute(derivative(model.spec.offset, predictor.expr), self._replacements)
        offset_rate = offset_rate * family.predictor_sign
        change = [model.linear(moving, c[:, slots]) + offset_rate for c in model.spread(model.theta)]
        first = family.probability_derivatives(*self._arguments, change)
        by_unit = [
            (
                family.probability_derivatives(*self._arguments, change, u),
                family.probability_derivatives(*self._arguments, u),
            )
            for u in self._units
        ]
        wanted = [
            [
                Total(first[k]),
                *(c for both, one in by_unit for c in (Cross(both[k], self.layout), Cross(one[k], moving))),
            ]
            for k in reported_classes(model)
        ]
        (weight,), *sums = yield from together([ask([Total(ONE)]), *map(ask, wanted)])
        measures = []
        for total, *crosses in sums:
            for whole, part in zip(crosses[::2], crosses[1::2]):
                whole[:, slots] += part
            measures.append(
                Measure(ratio(total, weight), self._gradient(crosses[::2], weight)).known_where(self.possible)
            )
        return measures

    def mean_row(self) -> Steps[tuple[Array, Array]]:
        """The average of each design column, and of the offset."""
        weight, row, offset = yield from ask([Total(ONE), Cross(ONE, self.layout), Total(self.offset)])
        return ratio(row[:, self.model.design.slots], weight[:, None]), ratio(offset, weight)


def reported_classes(model: Model) -> list[int]:
    return [1] if model.options.kind.binary else list(range(model.family.n_classes))


def class_labels(model: Model) -> list[str | None]:
    return [None] if model.options.kind.binary else list(model.outcome.names)


def value_of(model: Model, predictor: Predictor, value: Any) -> Any:
    if predictor.factor is not None:
        return model.design.factors[predictor.factor].position(value, "at")
    number = {"true": 1.0, "false": 0.0}.get(spelled(value), to_number(spelled(value)))
    if number is None or not np.isfinite(number):
        raise LogitError(f"The option at needs a number for {predictor.name!r}, not {value!r}.")
    return number


def scenarios(model: Model, at: Mapping[str, Any] | None) -> Iterator[Scenario]:
    """Every combination of the values in {column: a value or a list of them}."""
    choices = {}
    for name, given in (at or {}).items():
        predictor = find_predictor(model, name)
        choices[predictor] = [value_of(model, predictor, v) for v in (given if np.ndim(given) else [given])]
    if not 0 < prod(map(len, choices.values())) <= _MOST_SCENARIOS:
        raise LogitError(f"The option at must give between 1 and {_MOST_SCENARIOS:,} combinations of values.")
    return (Scenario(model, dict(zip(choices, values))) for values in product(*choices.values()))


def averaged(analysis: ModelData, chosen: Sequence[Scenario], procedures: Sequence[Steps[T]]) -> list[T]:
    """Run on the data or, where every predictor is set, on one stand-in row for each group."""
    model = analysis.model
    cells = len(model.groups) * model.design.layout.width * model.family.n_classes**2
    steps = together(procedures, int(np.clip(4e6 // cells, 1, 64)))
    return analysis.run(steps) if any(scenario.needs_rows for scenario in chosen) else without_rows(model, steps)


def without_rows(model: Model, steps: Steps[T]) -> T:
    group, n_groups = model.groups.code, len(model.groups)
    block = Block({group: np.arange(n_groups, dtype=np.uint32)} if group else {}, n_groups)
    return BlockRows(Coding(tuple(block.values), ONE, group, n_groups, n_groups), [block]).run(steps)
