"""The model's columns: R's treatment coding of a formula's terms, given each factor's levels."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import product
from typing import NamedTuple

import numpy as np

from logit_sql import limits
from logit_sql.design.factors import Factor, Groups
from logit_sql.design.spec import Spec
from logit_sql.errors import LogitError
from logit_sql.expr.nodes import ONE, ZERO, Array, Expr, Layout, TermBlock, cell, indicator
from logit_sql.expr.rewrite import substitute
from logit_sql.formula.terms import Term, Variable

INTERCEPT = "(Intercept)"


class Choice(NamedTuple):
    variable: Variable
    level: int
    contrast: bool  # whether the term leaves out this factor's reference level


class DesignColumn(NamedTuple):
    name: str
    term: Term  # empty for the intercept
    level: str | None
    slot: int
    choices: tuple[Choice, ...]


def term_label(term: Term) -> str:
    return ":".join(variable.label for variable in term) or INTERCEPT


@dataclass(frozen=True, eq=False)
class Design:
    spec: Spec
    factors: dict[Variable, Factor]
    groups: Groups
    present: dict[Variable, Array]  # (groups, levels): which levels each group has

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        formula = self.spec.formula
        return ((), *formula.terms) if formula.intercept else formula.terms

    @cached_property
    def _terms_in_layout(self) -> list[Term]:
        """Terms without factors come first, since the kernel is fastest when they lie together."""
        return sorted(self.terms, key=lambda term: any(v in self.factors for v in term))

    @cached_property
    def layout(self) -> Layout:
        """A term block for each term, with a column for every cell, the reference levels' too."""
        term_blocks = []
        for term in self._terms_in_layout:
            factors = [self.factors[v] for v in term if v in self.factors]
            sizes = [len(factor.levels) for factor in factors]
            value = reduce(lambda a, b: a * b, (self.spec.numeric[v] for v in term if v not in self.factors), ONE)
            term_blocks.append(
                TermBlock(value, cell([f.code for f in factors], sizes) if factors else None, math.prod(sizes))
            )
        return Layout(tuple(term_blocks))

    @cached_property
    def starts(self) -> dict[Term, int]:
        return dict(zip(self._terms_in_layout, self.layout.starts))

    def layout_with(self, replacements: Mapping[Expr, Expr]) -> Layout:
        """The layout of rows in which some variables are set to other values."""
        return Layout(
            tuple(
                TermBlock(substitute(s.value, replacements), s.code and substitute(s.code, replacements), s.size)
                for s in self.layout.term_blocks
            )
        )

    def _contrasts(self) -> Iterator[dict[Variable, bool]]:
        """A factor gets contrasts where the rest of its term is within an earlier term, as in R."""
        earlier: set[frozenset[Variable]] = set()
        spans_constant = self.spec.formula.intercept
        if self.spec.options.penalty:  # it gives every level a column, so that no reference matters
            yield from ({v: False for v in term if v in self.factors} for term in self.terms)
            return
        for term in self.terms:
            contrasts = {}
            for variable in (v for v in term if v in self.factors):
                rest = frozenset(term) - {variable}
                contrasts[variable] = spans_constant and (
                    not rest or rest in earlier or any(rest <= other for other in earlier)
                )
                spans_constant = True  # without an intercept, the first factor keeps all its levels
            earlier.add(frozenset(term))
            yield contrasts

    @cached_property
    def columns(self) -> list[DesignColumn]:
        self.refuse_too_large(1)
        columns = []
        for term, contrasts in zip(self.terms, self._contrasts()):
            options = [
                [Choice(v, i, contrast) for i in range(len(self.factors[v].levels)) if i != omitted]
                for v, contrast in contrasts.items()
                for omitted in [self._common_reference(v) if contrast else None]
            ]
            for backwards in product(*reversed(options)):  # the first factor varies fastest
                choices, slot = backwards[::-1], 0
                for choice in choices:
                    slot = slot * len(self.factors[choice.variable].levels) + choice.level
                names = {c.variable: self.factors[c.variable].names[c.level] for c in choices}
                name = ":".join(f"{v.label}[{names[v]}]" if v in names else v.label for v in term) or INTERCEPT
                columns.append(
                    DesignColumn(
                        name, term, ":".join(names.values()) if names else None, self.starts[term] + slot, choices
                    )
                )
        for name, count in Counter(column.name for column in columns).items():
            if count > 1:
                raise LogitError(f"Two terms would be named {name!r}. Rename one of their columns.")
        if not columns:
            raise LogitError("The model has no terms left. Add a predictor or an intercept.")
        return columns

    def refuse_too_large(self, n_equations: int) -> None:
        size = self.layout.width * n_equations
        if self.spec.options.penalty and size > limits.PARAMETERS:
            return
        most_groups = min(limits.HESSIAN_CELLS // size**2, limits.COEFFICIENTS // size) if size else limits.GROUPS
        if size <= limits.PARAMETERS and len(self.groups) <= most_groups:
            return
        widest, _ = max(zip(self._terms_in_layout, self.layout.term_blocks), key=lambda pair: pair[1].size)
        smaller = f"Drop terms or merge levels (the widest term is {term_label(widest)!r})"
        if size > limits.PARAMETERS:
            raise LogitError(
                f"The model has {size:,} columns, so each copy of its Hessian needs {8 * size**2 / 1e9:,.1f} GB. "
                f"The limit is {limits.PARAMETERS:,} columns. {smaller}."
            )
        raise LogitError(
            f"The model has {size:,} columns in each of {len(self.groups):,} groups. At that width the limit is "
            f"{most_groups:,} groups, which keeps memory under 4 GB. {smaller}, or fit part of the groups at a time "
            "with subset."
        )

    @cached_property
    def slots(self) -> Array:
        return np.array([column.slot for column in self.columns])

    @cached_property
    def categorical(self) -> Array:
        return np.array([len(column.choices) == len(column.term) for column in self.columns])

    @cached_property
    def references(self) -> dict[Variable, Array]:
        """Each group's reference level: its first level, where it lacks the chosen one."""
        references = {}
        for variable, has in self.present.items():
            factor = self.factors[variable]
            usual = np.where(has[:, factor.reference], factor.reference, has.argmax(axis=1))
            references[variable] = np.array(factor.group_references) if factor.group_references else usual
        return references

    def _common_reference(self, variable: Variable) -> int | None:
        """A level that needs no column, since it is the reference in every group that has it."""
        references, has = self.references[variable], self.present[variable]
        candidates = (self.factors[variable].reference, int(references[0]))
        return next((level for level in candidates if (references[has[:, level]] == level).all()), None)

    @cached_property
    def in_group(self) -> Array:
        """(groups, columns): the columns that each group would have if it were fitted alone."""
        included = np.ones((len(self.groups), len(self.columns)), bool)
        for j, column in enumerate(self.columns if self.groups.keys else ()):
            for variable, level, contrast in column.choices:
                included[:, j] &= self.present[variable][:, level]
                if contrast:
                    included[:, j] &= self.references[variable] != level
        return included

    @cached_property
    def unseen(self) -> Array:
        """(groups, layout columns): cells with a level that the group lacks."""
        parts = []
        for term in self._terms_in_layout:
            seen = np.ones((len(self.groups), 1), bool)
            for has in (self.present[v] for v in term if v in self.factors):
                seen = (seen[:, :, None] & has[:, None]).reshape(len(seen), -1)
            parts.append(~seen)
        return np.hstack(parts)

    @cached_property
    def inputs(self) -> tuple[Expr, ...]:
        """What the engine computes for each row, beside the outcome and weight."""
        wanted = [*self.spec.numeric.values(), *(f.code for f in self.factors.values()), self.spec.offset]
        return tuple(dict.fromkeys(expr for expr in (*wanted, self.groups.code) if expr not in (None, ZERO) and expr))

    def written_out(self, column: DesignColumn) -> Expr:
        """The column as a number, dummies and all."""
        dummies = [indicator(self.factors[c.variable].code.equals(c.level)) for c in column.choices]
        numbers = [self.spec.numeric[v] for v in column.term if v not in self.factors]
        return reduce(lambda a, b: a * b, [*dummies, *numbers], ONE)
