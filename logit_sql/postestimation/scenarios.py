"""The model's rows with some predictors set to chosen values, and averages over them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product, repeat
from math import prod
from typing import Any, NamedTuple

import numpy as np

from logit_sql import limits
from logit_sql.aggregate.aggregates import Cross, Total
from logit_sql.aggregate.block import Block
from logit_sql.aggregate.kernel import Kernel
from logit_sql.aggregate.local import BlockRows
from logit_sql.aggregate.plan import Plan
from logit_sql.aggregate.rows import Coding, Steps, T, ask, together
from logit_sql.design.factors import spelled, to_number
from logit_sql.design.learned import gap_in, inputs_of_variable
from logit_sql.errors import LogitError
from logit_sql.estimation.distributions import ratio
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
    fold,
    greatest,
    integer,
    lift,
    pick,
    total,
)
from logit_sql.expr.rewrite import substitute
from logit_sql.formula.terms import Variable
from logit_sql.model.model import Model
from logit_sql.postestimation.delta_method import Measure
from logit_sql.postestimation.model_data import ModelData
from logit_sql.postestimation.predictors import (
    Predictor,
    find_predictor,
    forms_of,
    gap_markers,
    is_condition,
    model_inputs,
    moved_factors,
    moved_inputs,
    moves,
)

_MOST_SCENARIOS = 10_000
_VALUE = Expr("argument")  # a setting that takes many values at once


def refuse_too_many(count: int, option: str = "at") -> None:
    if not 0 < count <= _MOST_SCENARIOS:
        raise LogitError(f"The option {option} must give between 1 and {_MOST_SCENARIOS:,} combinations of values.")


def refuse_large_factor(model: Model, predictor: Predictor) -> None:
    """Each level costs a pass over the rows, or a contrast as long as the coefficients."""
    if predictor.factor and (size := model.design.present[predictor.factor].any(axis=0).sum()) > limits.LEVELS:
        raise LogitError(
            f"{predictor.name!r} has {size:,} levels, and effects are listed for at most {limits.LEVELS:,}. "
            "Read its coefficients, or name a few levels or other predictors with at in risk_contrasts(), or with "
            "variable in odds_ratios()."
        )


class End(NamedTuple):
    """One side of a comparison between scenarios."""

    row: Array  # (groups, columns): the design's columns, with arbitrary values for whatever is not set
    possible: Array


class ProbabilitySums(NamedTuple):
    weight: Array  # (groups,)
    totals: Array  # (groups, reported classes)
    crosses: Array  # (groups, reported classes, linear predictors, layout columns): the totals' derivatives


@dataclass(frozen=True, eq=False)
class Scenario:
    model: Model
    settings: dict[Predictor, Any] = field(default_factory=dict)  # a number, or a level's position in each group

    def setting(self, predictor: Predictor, value: Any) -> "Scenario":
        return Scenario(self.model, self.settings | {predictor: value})

    @cached_property
    def _numbers(self) -> dict[Predictor, Expr]:
        return {p: lift(value) for p, value in self.settings.items() if p.factor is None}

    def _level_at(self, variable: Variable, argument: Expr) -> Array:
        """In each group, the level that a value falls in; -1 where there is none."""
        model, factor = self.model, self.model.design.factors[variable]
        (keys,) = without_rows(model, ask([Total(argument)]))
        if variable.transform:
            learned = model.spec.learned if variable.transform.name == "qcut" else None
            cuts = learned.cuts(variable) if learned else [np.array(variable.transform.points)] * len(keys)
            keys = np.array([np.nan if np.isnan(x) else np.searchsorted(own, x) for own, x in zip(cuts, keys)])
        positions = {value: i for i, value in enumerate(factor.values)}
        found = np.array([positions.get(key, -1) for key in keys.tolist()])
        seen = model.design.present[variable][np.arange(len(keys)), found] & (found >= 0)
        return np.where(seen, found, -1 if factor.other is None else factor.other)

    @cached_property
    def levels(self) -> dict[Variable, Any]:
        """The factors that are set, and those that follow from a column that is."""
        following = moved_factors(self.model, dict.fromkeys(self.settings, ZERO) | self._numbers)
        own = {p.factor: value for p, value in self.settings.items() if p.factor}
        return {variable: self._level_at(variable, x) for variable, x in following.items()} | own

    @cached_property
    def _replacements(self) -> dict[Expr, Expr]:
        """What stays as it is has an entry too, since the kernels cannot compute its parts."""
        factors, group = self.model.design.factors, self.model.groups.code
        replacements = {code: code for code in (group, *(factor.code for factor in factors.values())) if code}
        for variable, level in self.levels.items():
            position = pick(group, np.maximum(level, 0)) if np.ndim(level) else const(level)
            replacements[factors[variable].code] = integer(position)
        binned = [x for variable in self.levels if variable.transform for x in inputs_of_variable(variable)]
        return replacements | moved_inputs(self.model, self._numbers) | dict.fromkeys(map(gap_in, binned), ZERO)

    @cached_property
    def layout(self) -> Layout:
        return self.model.design.layout_with(self._replacements) if self.settings else self.model.design.layout

    def value(self, expr: Expr) -> Expr:
        return substitute(expr, self._replacements)

    @cached_property
    def offset(self) -> Expr:
        return self.value(self.model.spec.offset)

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
        has = [present[variable][every, level] & (level >= 0) for variable, level in self.levels.items()]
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

    def probability_sums(self, shift: Expr = ZERO, rows: Expr = ONE) -> Steps[ProbabilitySums]:
        """With `shift` added to the offset. Only where `rows` is 1, though the weight is that of all."""
        family, classes = self.model.family, reported_classes(self.model)
        etas, separating, offset = self._arguments
        p = family.probabilities(etas, separating, offset + shift)
        slopes = [family.probability_derivatives(etas, separating, offset + shift, unit) for unit in self._units]
        wanted = [
            [Total(greatest(p[k], 1e-200) * rows), *(Cross(s[k] * rows, self.layout) for s in slopes)] for k in classes
        ]
        (weight,), *sums = yield from together([ask([Total(ONE)]), *map(ask, wanted)])
        totals, crosses = np.array([own[0] for own in sums]), np.array([own[1:] for own in sums])
        return ProbabilitySums(weight, totals.T, crosses.transpose(2, 0, 1, 3))

    def means_from(self, sums: ProbabilitySums) -> list[Measure]:
        weight, possible = sums.weight, self.possible
        return [
            Measure(ratio(total, weight), self._gradient(list(crosses), weight)).known_where(possible)
            for total, crosses in zip(sums.totals.T, sums.crosses.transpose(1, 2, 0, 3))
        ]

    def mean_probabilities(self) -> Steps[list[Measure]]:
        """For each reported class."""
        return self.means_from((yield from self.probability_sums()))

    def mean_slopes(self, predictor: Predictor) -> Steps[list[Measure]]:
        """For each reported class, the average derivative of its probability in a numeric column.

        A row whose value is missing has no slope, and is left out of the average.
        """
        model, family, full = self.model, self.model.family, self.model.design.layout
        term_blocks, slots, forms = [], list[int](), forms_of(model, predictor)
        gaps = [self.value(marker) for marker in gap_markers(model, predictor)]
        has_value = 1 - fold("greatest", gaps) if gaps else ONE

        def slope(expr: Expr) -> Expr:
            rates = [derivative(expr, form, self._replacements) for form in forms]
            rate = total(rate for rate in rates if rate != ZERO)
            return rate if rate == ZERO else self.value(rate) * has_value

        for own, now, start in zip(full.term_blocks, self.layout.term_blocks, full.starts):
            if (rate := slope(own.value)) != ZERO:
                term_blocks.append(TermBlock(rate, now.code, own.size))
                slots += range(start, start + own.size)
        moving = Layout(tuple(term_blocks))
        offset_rate = slope(model.spec.offset) * family.predictor_sign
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
        (weight,), *sums = yield from together([ask([Total(has_value)]), *map(ask, wanted)])
        measures = []
        for summed, *crosses in sums:
            for whole, part in zip(crosses[::2], crosses[1::2]):
                whole[:, slots] += part
            measures.append(
                Measure(ratio(summed, weight), self._gradient(crosses[::2], weight)).known_where(self.possible)
            )
        return measures

    @cached_property
    def end(self) -> End:
        return End(self._rows_at(np.zeros(1))[0], self.possible)

    def along(self, predictor: Predictor, values: Sequence[float]) -> list[End]:
        """The `end` at each value of a numeric predictor."""
        if any(moves(self.model, predictor, factor) for factor in self.model.design.factors):
            return [self.setting(predictor, value).end for value in values]
        moving = self.setting(predictor, _VALUE)
        return list(map(End, moving._rows_at(np.array(values, float)), repeat(moving.possible)))

    def _rows_at(self, values: Array) -> Array:
        """(values, groups, columns), where each value in turn stands for `_VALUE`."""
        model, group, n_groups = self.model, self.model.groups.code, len(self.model.groups)
        rest = {leaf: ZERO if is_condition(leaf) else ONE for leaf in model_inputs(model)}
        rest |= {factor.code: integer(ZERO) for factor in model.design.factors.values()}
        rest |= {group: group} if group else {}
        settings = {old: substitute(new, rest) for old, new in self._replacements.items()}
        inputs = {_VALUE: np.repeat(values, n_groups)}
        inputs |= {group: np.tile(np.arange(n_groups, dtype=np.uint32), len(values))} if group else {}

        def computed(exprs: Sequence[Expr]) -> list[Array]:
            coding, block = Coding(tuple(inputs), ONE, group, n_groups), Block(inputs, len(values) * n_groups)
            return Kernel(Plan(coding, outputs=exprs)).run(block)

        # Bases are costly to rewrite, so their arguments come as a row's inputs.
        arguments = [model.spec.numeric[v] for v in model.spec.bases]
        inputs |= zip(arguments, computed([substitute(x, settings) for x in arguments]))
        settings |= {column: column for columns in model.spec.bases.values() for column in columns}
        layout = model.design.layout_with(settings)
        parts, rows = iter(computed(layout.parts)), np.zeros((len(values) * n_groups, layout.width))
        for (_, code, size), start in zip(layout.term_blocks, layout.starts):
            value, level = next(parts), 0 if code is None else next(parts).clip(0, size - 1).astype(int)
            rows[np.arange(len(rows)), start + level] = value
        return rows[:, model.design.slots].reshape(len(values), n_groups, -1)

    def mean_row(self) -> Steps[tuple[Array, Array]]:
        """The average of each design column, and of the offset."""
        weight, row, offset = yield from ask([Total(ONE), Cross(ONE, self.layout), Total(self.offset)])
        return ratio(row[:, self.model.design.slots], weight[:, None]), ratio(offset, weight)


def reported_classes(model: Model) -> list[int]:
    return [1] if model.options.kind.binary else list(range(model.family.n_classes))


def class_labels(model: Model) -> list[str | None]:
    return [None] if model.options.kind.binary else list(model.outcome.names)


def value_of(model: Model, predictor: Predictor, value: Any, option: str = "at") -> Any:
    if predictor.factor is not None:
        return model.design.factors[predictor.factor].position(value, option)
    number = {"true": 1.0, "false": 0.0}.get(spelled(value), to_number(spelled(value)))
    if number is None or not np.isfinite(number):
        raise LogitError(f"The option {option} needs a number for {predictor.name!r}, not {value!r}.")
    return number


def scenarios(model: Model, at: Mapping[str, Any] | None) -> Iterator[Scenario]:
    """Every combination of the values in {column: a value or a list of them}."""
    choices = {}
    for name, given in (at or {}).items():
        predictor = find_predictor(model, name)
        choices[predictor] = [value_of(model, predictor, v) for v in (given if np.ndim(given) else [given])]
    refuse_too_many(prod(map(len, choices.values())))
    return (Scenario(model, dict(zip(choices, values))) for values in product(*choices.values()))


def scenarios_at_once(model: Model) -> int:
    cells = len(model.groups) * model.design.layout.width * model.family.n_classes**2
    return int(np.clip(4e6 // cells, 1, 64))


def averaged(analysis: ModelData, chosen: Sequence[Scenario], procedures: Sequence[Steps[T]]) -> list[T]:
    """Run on the data or, where every predictor is set, on one stand-in row for each group."""
    model = analysis.model
    steps = together(procedures, scenarios_at_once(model))
    return analysis.run(steps) if any(scenario.needs_rows for scenario in chosen) else without_rows(model, steps)


def without_rows(model: Model, steps: Steps[T]) -> T:
    group, n_groups = model.groups.code, len(model.groups)
    block = Block({group: np.arange(n_groups, dtype=np.uint32)} if group else {}, n_groups)
    return BlockRows(Coding(tuple(block.values), ONE, group, n_groups, n_groups), [block]).run(steps)
