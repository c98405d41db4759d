"""A fitted model: all that is needed to score rows and to describe the fit, and none of the data."""

from collections import UserDict
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from logit_sql.design.design import Design, DesignColumn, term_label
from logit_sql.design.factors import Factor, Groups
from logit_sql.design.spec import Spec
from logit_sql.errors import LogitError
from logit_sql.expr.nodes import (
    NULL,
    Array,
    Expr,
    Layout,
    columns_in,
    finite,
    fold,
    is_null,
    linear,
    pick,
    pick_by_group,
    where,
)
from logit_sql.expr.schema import ASSUMED, ColumnType, Schema
from logit_sql.families.base import FAR, Family
from logit_sql.formula.terms import Term
from logit_sql.model.distributions import Described, Distributions
from logit_sql.options import Options
from logit_sql.solve.problem import Problem

OK, ALIASED, SEPARATED = "ok", "aliased", "separated"
_CERTAIN = 25  # an absorbed fit keeps no direction: it moves the rows that separation predicts past this logit
MOVED = 0.01  # a separating direction moves a fitted row by at least 1, or by rounding noise


def family_of(design: Design, outcome: Factor, class_weights: Array, n_columns: int | None = None) -> Family:
    spec = design.spec
    return spec.options.kind.response(
        outcome.code,
        design.groups.code,
        class_weights,
        outcome.reference,
        n_columns or len(design.slots),
        spec.intercept,
        spec.options.kind.link,
    )


def problem_of(design: Design, family: Family, fittable: Array) -> Problem:
    free = design.in_group[:, family.columns] & family.estimable() & fittable[:, None]
    return Problem(family, design.layout, design.slots, design.categorical, free, design.spec.offset)


class Parameter(NamedTuple):
    name: str
    variable: str
    outcome: str | None
    column: DesignColumn


class ColumnSummary(NamedTuple):
    """The numeric variables over the rows fitted, in the order of `Spec.numeric`."""

    mean: Array  # (groups, variables), weighted as the fit is
    low: Array
    high: Array
    indicator: Array  # whether every value in the group is 0 or 1


class ResultTables(UserDict[str, Any]):
    """Frames by name. One may be given as a function of numbers already found, which makes it when it is first read."""

    def __getitem__(self, name: str) -> pl.DataFrame:
        table = self.data[name]
        if callable(table):
            table = self.data[name] = table()
        return table


@dataclass(frozen=True, eq=False)
class Model:
    design: Design
    outcome: Factor
    class_weights: Array  # (groups, classes)
    theta: Array  # (groups, parameters); zero where aliased
    covariance_factor: Array | None  # (groups, rank, parameters): R, where the covariance is R'R
    separating_directions: list[Array]  # separating directions
    fitted: Array  # (groups,): whether the group has estimates
    aliased: Array  # (groups, parameters)
    separated: Array
    plain_covariance_factor: Array | None = None  # of the inverse information, where the covariance is robust
    signature: Array | None = None  # (groups, columns): sums by which to tell whether two fits saw the same rows
    tables: ResultTables = field(default_factory=ResultTables)
    n_clusters: Array | None = None  # (groups,); these two are unknown in models of format version 1
    summary: ColumnSummary | None = None
    penalty_path: pl.DataFrame | None = None  # of a penalised fit
    distributions: Distributions | None = None  # unknown in published models, and in those of format version 1
    variance_components: pl.DataFrame | None = None  # of a random intercept
    design_df: Array | None = None  # (groups,): of a survey design

    @property
    def spec(self) -> Spec:
        return self.design.spec

    @property
    def options(self) -> Options:
        return self.spec.options

    @property
    def groups(self) -> Groups:
        return self.design.groups

    @cached_property
    def family(self) -> Family:
        return family_of(self.design, self.outcome, self.class_weights)

    @cached_property
    def problem(self) -> Problem:
        return problem_of(self.design, self.family, self.fitted)

    @property
    def factors(self) -> list[Factor]:
        """Those of the formula's terms, and then those with an intercept for each level."""
        return [*self.design.factors.values(), *(own.factor for own in self.spec.intercepts)]

    @cached_property
    def column_types(self) -> dict[str, ColumnType]:
        """The columns as the fit read them. A text column declares the levels that the model knows."""
        types = {name: self.spec.schema[name] for name in self.spec.columns}
        for name in map(self.spec.schema.resolve, self.spec.formula.outcome.columns):  # a class is matched by value
            types[name] = replace(types[name], spelling=replace(types[name].spelling, code_decimals=None))
        if self.options.decimal == ",":  # all that a model of format version 1 knows of its file
            types = {n: replace(t, spelling=replace(t.spelling, decimal_comma=True)) for n, t in types.items()}
        known = [(factor.key, factor.values) for factor in (self.outcome, *self.factors)]
        for key, values in zip(self.groups.keys, zip(*self.groups.values)):
            known.append((key, tuple(value for value in dict.fromkeys(values) if value is not None)))
        for key, levels in known:
            for name in map(self.spec.schema.resolve, columns_in([key.expr]) if key.kind == "text" else ()):
                types[name] = replace(types[name], declared=levels)
        return types

    @cached_property
    def assumed_schema(self) -> Schema:
        """For SQL that is written before its table is known."""
        return Schema({name: ColumnType(found.kind, ASSUMED) for name, found in self.column_types.items()})

    def described(self, what: str) -> Described:
        """The fitted rows, for a result that compares others with them."""
        if self.distributions is None:
            lacking = "a model saved by an earlier release or by the standalone macros"
            lacking = "a published model" if "published" in self.tables["statistics"]["status"] else lacking
            raise LogitError(
                f"{what} needs the distribution of the fitted rows, which {lacking} lacks. Fit the model again."
            )
        return self.distributions.described

    def log_likelihood(self) -> Expr:
        """A row's, in rows that are known to be complete."""
        value = self.family.row(self.logits).log_likelihood
        present = self.family.present
        return (
            value
            if present.all()
            else where(pick_by_group(self.groups.code, self.outcome.code, present) > 0, value, -FAR)
        )

    @cached_property
    def event(self) -> str | None:
        if not self.options.kind.binary:
            return None
        return self.outcome.key.label if self.options.trials else self.outcome.names[1]

    @cached_property
    def labels(self) -> dict[str, list[Any]]:
        """The `term`, `variable`, `level` and `outcome` of each parameter."""
        design, family, classes = self.design, self.family, self.outcome.names

        def of_parameters(values: list[Any], at: Array = family.columns) -> list[Any]:
            return np.array(values, object)[at].tolist()

        terms, variables = of_parameters(design.names), list(map(term_label, design.terms))
        variables = of_parameters(variables, design.term_numbers[family.columns])
        for j in np.flatnonzero(family.thresholds):
            terms[j], variables[j] = f"{classes[j]}|{classes[j + 1]}", self.outcome.key.label
        outcomes = of_parameters(classes, family.classes) if family.equation_per_class else [None] * len(terms)
        return {"term": terms, "variable": variables, "level": of_parameters(design.level_names), "outcome": outcomes}

    @cached_property
    def parameters(self) -> list[Parameter]:
        columns = [self.design.columns[j] for j in self.family.columns]
        return list(map(Parameter, self.labels["term"], self.labels["variable"], self.labels["outcome"], columns))

    @cached_property
    def shown(self) -> Array:
        """The parameters that each group would have if it were fitted alone."""
        return self.design.in_group[:, self.family.columns] & self.family.estimable()

    @cached_property
    def sound(self) -> Array:
        """The parameters that have a value."""
        return self.shown & self.fitted[:, None] & ~self.aliased & ~self.separated

    @cached_property
    def of_term(self) -> dict[Term, Array]:
        """The positions of each formula term's parameters."""
        numbers = self.design.term_numbers[self.family.columns]
        order = np.argsort(numbers, kind="stable")
        positions = np.split(order, np.searchsorted(numbers[order], np.arange(1, len(self.design.terms))))
        return {term: found for term, found in zip(self.design.terms, positions) if term}

    def spread(self, theta: Array) -> list[Array]:
        """The layout's coefficients in each of the family's scoring predictors."""
        coefficients = self.family.score_coefficients(theta)
        spread = np.zeros((coefficients.shape[1], len(theta), self.design.layout.width))
        spread[:, :, self.design.slots] = coefficients.swapaxes(0, 1)
        return list(spread)

    def linear(self, layout: Layout, coefficients: Array) -> Expr:
        return linear(layout, coefficients, self.groups.code)

    def predictors(self, theta: Array, layout: Layout | None = None) -> list[Expr]:
        return [self.linear(layout or self.design.layout, c) for c in self.spread(theta)]

    def probabilities(self) -> list[Expr]:
        """Each class's probability, in rows that are known to be complete."""
        return self.family.probabilities(*self._own_predictors, self.spec.offset)

    @cached_property
    def _own_predictors(self) -> tuple[list[Expr], list[list[Expr]]]:
        return self.predictors(self.theta), [self.predictors(direction) for direction in self.separating_directions]

    @cached_property
    def logits(self) -> list[Expr]:
        if self.family.ordered:  # its likelihood takes other predictors than its scores do
            return self.problem.logits(self.theta, self.separating_directions)
        return self.family.logits(*self._own_predictors, self.spec.offset)

    @cached_property
    def guarded_predictors(self) -> list[Expr]:
        """Null for a row with a missing input, an unseen level or a group that has no fit."""
        unknown = self.design.unseen | ~self.fitted[:, None]
        spread = [np.where(unknown, np.nan, coefficients) for coefficients in self.spread(self.theta)]
        return [finite(self.linear(self.design.layout, c) + self._signed_offset) for c in spread]

    @property
    def _signed_offset(self) -> Expr:
        offset = self.spec.offset
        return offset * self.family.predictor_sign if self.spec.formula.offsets else offset

    @cached_property
    def at_limit(self) -> Expr | None:
        """Whether separation gives the row a class with no chance at all; None for a fit without separation."""
        if self.spec.structure == "absorbed" and "separation" in self.tables["warnings"]["code"]:
            return abs(self.logits[0]) > _CERTAIN
        moves = [abs(eta) > MOVED for direction in self._own_predictors[1] for eta in direction]
        if moves and not (in_force := self.family.predictors_in_force()).all():
            moves = [move & (pick(self.groups.code, has) > 0) for move, has in zip(moves, cycle(in_force.T))]
        return fold("or", moves) if moves else None

    def guarded(self, expr: Expr) -> Expr:
        """The expression, or null where the row cannot be scored. Most need no guard: null passes through."""
        return where(is_null(self.guarded_predictors[0]), NULL, expr)


def coefficient_grid(model: Model, name: str) -> Array:
    """A column of the coefficient table, as (groups, parameters)."""
    values = model.tables["coefficients"][name]
    grid = np.full(model.theta.shape, np.nan) if values.dtype.is_numeric() else np.full(model.theta.shape, None)
    grid[model.shown] = values.to_numpy()
    return grid
