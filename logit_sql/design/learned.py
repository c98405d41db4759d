"""What a formula took from the rows of its fit, and the expressions that follow. It is saved with the model."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from logit_sql.design import bases
from logit_sql.expr.nodes import Array, Expr, fold, is_missing, number, pick, where
from logit_sql.expr.rewrite import substitute
from logit_sql.formula.inputs import condition, filled, input_name, inputs_in
from logit_sql.formula.terms import Variable


def as_number(expr: Expr) -> Expr:
    return number(expr.value) if expr.op == "column" else expr


def inputs_of_variable(variable: Variable) -> list[Expr]:
    return inputs_in([as_number(variable.expr)])


def transform_name(variable: Variable) -> str | None:
    return variable.transform and variable.transform.name


def gap_in(value: Expr) -> Expr:
    return condition(is_missing(value), f"{input_name(value)}[(missing)]")


class Filling(NamedTuple):
    """What stands in for a numeric variable's gaps. Arrays have a row for each group."""

    mean: Array  # of the variable, before any transform that is learned
    input_means: Array  # (groups, inputs)
    input_gaps: Array  # (groups, inputs): how many observations lack each


class GapTerm(NamedTuple):
    variable: Variable  # it is 1 where a value is missing
    in_group: Array  # the groups that have such rows


@dataclass(frozen=True, eq=False)
class Learned:
    group: Expr | None
    # (groups, values). For ns, the least value, the knots and the greatest value; for qcut, the quantiles and the
    # greatest value; for poly and scale, the count of observations, and then a centre and a scale for each degree.
    constants: dict[Variable, Array]
    fillings: dict[Variable, Filling]

    @cached_property
    def filled_inputs(self) -> dict[Expr, Expr]:
        means = {
            value: mean
            for variable, filling in self.fillings.items()
            for value, mean in zip(inputs_of_variable(variable), filling.input_means.T)
        }
        return {value: filled(value, pick(self.group, mean)) for value, mean in means.items()}

    def argument(self, variable: Variable) -> Expr:
        """The variable with its gaps filled, before any transform that is learned."""
        value = as_number(variable.expr)
        if variable not in self.fillings or value in self.filled_inputs:
            return self.filled_inputs[value] if variable in self.fillings else value
        # Arithmetic on a mean may be undefined, as log(a - b) is, so the result's own mean stands in.
        any_gap = fold("greatest", [gap_in(part) for part in inputs_of_variable(variable)])
        return where(any_gap > 0, pick(self.group, self.fillings[variable].mean), substitute(value, self.filled_inputs))

    def value(self, variable: Variable) -> Expr:
        """As `argument`, but scaled where the formula says so."""
        if transform_name(variable) != "scale":
            return self.argument(variable)
        n, (standard,) = self.constants[variable][:, 0], self._polynomials(variable, self.argument(variable))
        return standard * pick(self.group, np.sqrt(np.maximum(n - 1, 0) / np.maximum(n, 1)))

    def _polynomials(self, variable: Variable, x: Expr) -> list[Expr]:
        constants = self.constants[variable]
        return bases.polynomials(x, constants[:, 1:].reshape(len(constants), -1, 2), self.group)

    @cached_property
    def splines(self) -> dict[Variable, bases.Spline]:
        return {v: bases.Spline.at(points) for v, points in self.constants.items() if transform_name(v) == "ns"}

    def basis(self, variable: Variable, x: Expr) -> list[Expr]:
        """The columns of a spline or polynomial in x."""
        if variable in self.splines:
            return self.splines[variable].columns(x, self.group)
        unit_length = pick(self.group, 1 / np.sqrt(np.maximum(self.constants[variable][:, 0], 1)))
        return [column * unit_length for column in self._polynomials(variable, x)]

    def cuts(self, variable: Variable) -> list[Array]:
        """A cut is often a row's own value, and engines differ in the last bit of a function such as log."""
        slack = 0 if variable.expr in inputs_of_variable(variable) else 1e-14
        return [bases.distinct_cuts(points + slack * np.abs(points)) for points in self.constants[variable]]

    @cached_property
    def gap_terms(self) -> dict[Variable, GapTerm]:
        """For each variable that had gaps. Variables that lack the same inputs share one."""
        shared: dict[frozenset[Expr], GapTerm] = {}
        terms = {}
        for variable, filling in self.fillings.items():
            lacking = [x for x, gaps in zip(inputs_of_variable(variable), filling.input_gaps.T) if gaps.any()]
            if lacking:
                label = f"{input_name(lacking[0]) if len(lacking) == 1 else variable.label}[(missing)]"
                marker = Variable(label, fold("greatest", list(map(gap_in, lacking))), "gap", label)
                terms[variable] = shared.setdefault(
                    frozenset(lacking), GapTerm(marker, np.asarray(filling.input_gaps.any(axis=1)))
                )
        return terms
