"""A formula and options, bound to a source's columns."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from logit_sql.design.factors import Key
from logit_sql.design.intercepts import LevelIntercepts, null_if_unlinked
from logit_sql.design.learned import Learned, as_number, transform_name
from logit_sql.design.strata import Strata
from logit_sql.errors import LogitError, listing, suggestion
from logit_sql.expr.nodes import NULL, ONE, Array, Expr, column, fold, is_missing, is_null, number, total, walk, where
from logit_sql.expr.precision import reads_singles, singles_in
from logit_sql.expr.schema import NUMERIC, Schema
from logit_sql.formula.inputs import inputs_in, kind_of, required_columns, tolerates_gaps
from logit_sql.formula.parser import parse
from logit_sql.formula.terms import Formula, Term, Variable, pointing
from logit_sql.options import EXCLUDED_BY_RANDOM_INTERCEPT, Options


def refuse_unknown_columns(formula: Formula, schema: Schema) -> None:
    for name, position in formula.mentions.items():
        if schema.find(name) is None:
            raise LogitError(pointing(schema.not_found(name), formula.text, position))


@dataclass(frozen=True)
class Spec:
    formula: Formula
    options: Options
    schema: Schema
    learned: Learned | None = None  # until the rows have been read, a transform stands for its argument
    intercepts: tuple[LevelIntercepts, ...] = ()  # of absorbed factors or a random intercept, once they are fitted
    survey: Strata | None = None  # once the source's units are counted; it is not saved

    @classmethod
    def bind(cls, text: str, options: Options, schema: Schema, saved: bool = False) -> "Spec":
        reserved = {schema.resolve(name) for name in options.columns}
        formula = parse(text, [name for name in schema.types if name not in reserved], schema, saved)
        refuse_unknown_columns(formula, schema)
        spec = cls(formula, options, schema)
        spec._check()
        return spec

    def described_as(self, text: str) -> "Spec":
        """The same model, showing the formula as the user wrote it."""
        return replace(self, formula=replace(self.formula, text=text))

    @cached_property
    def columns(self) -> list[str]:
        """The source's columns that the model reads."""
        return list(dict.fromkeys(map(self.schema.resolve, (*self.formula.columns, *self.options.columns))))

    def _check(self) -> None:
        formula, options = self.formula, self.options
        for name in self.columns:
            if self.schema[name].kind == "other":
                raise LogitError(
                    f"The column {name!r} has the type {self.schema[name].name}, which a model cannot use. "
                    "Turn it into a number or text first, or leave it out of the formula."
                )
        for node in walk([*self.numbers.values(), *(key.expr for key in self.keys.values()), self.outcome.expr]):
            if node.op == "number" and self.schema[node.args[0].value].kind not in NUMERIC:
                raise NotNumeric(node.args[0].value, self.schema)
        self._check_units()
        if not formula.intercept and (options.kind.ordered or not (formula.terms or formula.random or options.absorb)):
            needs = "An ordinal model's thresholds are its intercept" if formula.terms else "The model has no terms"
            raise LogitError(f"{needs}. Remove the 0 or -1 from the formula.")
        if formula.offsets and options.kind.equation_per_class:
            raise LogitError("offset() does not apply to model='multinomial'. Enter the column as a predictor.")
        outcome_columns = set(map(self.schema.resolve, formula.outcome.columns))
        if outcome_columns & set(map(self.schema.resolve, options.group_by)):
            raise LogitError(f"group_by names the outcome {formula.outcome.label!r}. Group by another column.")
        binned = [v for v in formula.predictors if transform_name(v) == "qcut"]
        allowed = [*self.keys, *binned, *[formula.outcome] * (options.kind.equation_per_class)]
        for name in options.reference:
            if not any(self._is_called(variable, name) for variable in allowed):
                labels = [variable.label for variable in allowed]
                hint = suggestion(name, labels) or (f" Those are {listing(labels)}." if labels else "")
                raise LogitError(
                    f"The option reference names {name!r}, which is not a categorical predictor.{hint} "
                    "Wrap a numeric column in C(); choose a binary outcome's value with event."
                )

    def _check_units(self) -> None:
        formula, options = self.formula, self.options
        if formula.random:
            options.require("binary", "A random intercept", "Use cluster for errors that allow for its rows.")
            options.refuse(EXCLUDED_BY_RANDOM_INTERCEPT, "a random intercept")
        outcome_columns = set(map(self.schema.resolve, formula.outcome.columns))
        for name in (*options.unit_columns, *(formula.random.columns if formula.random else ())):
            if self.schema.resolve(name) in outcome_columns and name != options.cluster:
                raise LogitError(f"{name!r} is the outcome, so it cannot also say which rows belong together.")

    @property
    def structure(self) -> Literal["matched", "absorbed", "random"] | None:
        """How the likelihood itself ties rows together, if it does."""
        if self.options.matched:
            return "matched"
        return "absorbed" if self.options.absorb else "random" if self.formula.random else None

    @property
    def spans_constant(self) -> bool:
        """Whether the model has a constant, of its own or in the effects of its sets or levels."""
        return self.formula.intercept or self.structure in ("matched", "absorbed")

    @property
    def intercept(self) -> bool:
        """Whether the design has a column for the constant."""
        return self.formula.intercept and self.structure not in ("matched", "absorbed")

    @cached_property
    def level_keys(self) -> dict[Variable, Key]:
        """The factors that get an intercept for each level: the absorbed ones, or that of a random intercept."""
        absorbed = [replace(Variable.of_column(name), role="absorbed") for name in self.options.absorb]
        return {variable: self._key(variable) for variable in (*absorbed, *filter(None, [self.formula.random]))}

    def key_of(self, name: str) -> Key:
        return self._key(Variable.of_column(name))

    def _is_called(self, variable: Variable, name: str) -> bool:
        return name.casefold() in (variable.label.casefold(), variable.source.casefold()) or (
            variable.expr.op in ("column", "lower", "trim")
            and self.schema.find(name) == self.schema.find(variable.columns[0])
        )

    def reference(self, variable: Variable) -> object:
        given = self.options.reference
        return given.get(variable.label, next((v for k, v in given.items() if self._is_called(variable, k)), None))

    def _bins(self, variable: Variable, cuts: list[Array], group: Expr | None) -> Key:
        return Key.of_bins(variable.label, variable.expr, cuts, group, reads_singles(variable.expr, self.schema))

    def _key(self, variable: Variable) -> Key:
        if variable.transform and variable.transform.name == "cut":
            return self._bins(variable, [np.array(variable.transform.points)], None)
        if self.learned and transform_name(variable) == "qcut":
            return self._bins(variable, self.learned.cuts(variable), self.learned.group)
        singles = singles_in(variable.expr, self.schema)
        if variable.expr.op != "column":
            return replace(Key.of(variable.label, variable.expr, kind_of(variable.expr)), singles=singles)
        found = self.schema[variable.expr.value]
        key = Key.of(variable.label, variable.expr, found.kind, found.declared)
        return replace(key, missing=found.spelling.missing, singles=singles)

    @cached_property
    def keys(self) -> dict[Variable, Key]:
        """The categorical predictors."""
        keys = {variable: self._key(variable) for variable in self.formula.predictors}
        keys = {v: key for v, key in keys.items() if key.bins or not v.transform}
        return {v: key for v, key in keys.items() if key.kind == "text" or v.role == "categorical"}

    def fills(self, variable: Variable) -> bool:
        """Whether a mean stands in for a predictor's gaps."""
        return self.options.missing == "keep" and variable not in self.keys and variable.role != "categorical"

    @cached_property
    def learning(self) -> list[Variable]:
        """The predictors that take something from the rows."""
        return [v for v in self.formula.predictors if self.fills(v) or transform_name(v) not in (None, "cut")]

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        """The formula's terms, and after each number whose gaps were kept, a term that marks them."""
        if not self.learned or not (marked := self.learned.gap_terms):
            return self.formula.terms
        terms: list[Term] = []
        for term in self.formula.terms:
            terms += [term, *((marked[v].variable,) for v in term if v in marked)]
        return tuple(sorted(dict.fromkeys(terms), key=len))

    @cached_property
    def numeric(self) -> dict[Variable, Expr]:
        """The numeric predictors. A spline or polynomial has its argument here, and its columns in `bases`."""
        variables = dict.fromkeys(v for term in self.terms for v in term if v not in self.keys)
        return {v: self.learned.value(v) if self.learned else as_number(v.expr) for v in variables}

    @cached_property
    def bases(self) -> dict[Variable, list[Expr]]:
        learned, curved = self.learned, [v for v in self.numeric if transform_name(v) in ("ns", "poly")]
        return {v: learned.basis(v, self.numeric[v]) for v in curved} if learned else {}

    def observed(self, variable: Variable) -> Expr:
        """1 in the rows where a numeric variable has a value of its own, and 0 where a mean stands in."""
        marked = self.learned.gap_terms if self.learned else {}
        return 1 - self.numeric[marked[variable].variable] if variable in marked else ONE

    def _unless_kept(self, value: Expr) -> Expr:
        """A predictor's value, or zero where it has a gap that the fit keeps."""
        if self.options.missing != "keep":
            return value
        return where(fold("or", [is_missing(part) for part in inputs_in([value])]), 0, value)

    @cached_property
    def offset(self) -> Expr:
        value = total(variable.expr for variable in self.formula.offsets) + total(own.value for own in self.intercepts)
        return value + self.link_guard

    @cached_property
    def link_guard(self) -> Expr:
        return null_if_unlinked(self.intercepts)

    @cached_property
    def numbers(self) -> dict[str, Expr]:
        """Everything that must be finite, by its name in messages."""
        options, outcome = self.options, self.formula.outcome
        named = {v.label: self._unless_kept(as_number(v.expr)) for v in self.formula.predictors if v not in self.keys}
        named |= {variable.source: variable.expr for variable in self.formula.offsets}
        for variable, key in self.keys.items():
            if key.kind == "number":
                value = self._unless_kept(as_number(variable.expr))
                named[variable.label] = where(is_missing(value), NULL, 0) if key.bins else value  # bins take infinity
        if options.trials or self.outcome.kind == "number":
            named[outcome.label] = as_number(outcome.expr)
        weights = (options.weights, options.sampling_weights, options.trials)
        return named | {name: number(name) for name in weights if name}

    @property
    def side_column(self) -> str:
        """With trials, each row is read twice: as its non-events (0) and as its events (1)."""
        return self.schema.prefix + "event"

    @property
    def count_column(self) -> str:
        return self.schema.prefix + "count"

    @cached_property
    def outcome(self) -> Key:
        if self.options.trials:
            return Key(self.formula.outcome.label, column(self.side_column), "integer")
        return self._key(self.formula.outcome)

    @cached_property
    def group_keys(self) -> list[Key]:
        return list(map(self.key_of, self.options.group_by))

    @cached_property
    def cluster(self) -> Expr | None:
        return self.key_of(self.options.cluster).expr if self.options.cluster else None

    @property
    def stratum(self) -> Expr | None:
        return self.survey.code if self.survey else None

    def gaps(self, variables: Iterable[Variable], as_scored: bool = False) -> dict[str, Expr]:
        """Whatever leaves one of the variables without a value, by its name in messages.

        In rows that are scored, a column of integers may have become one of doubles, with NaN for its gaps.
        """
        gaps, with_nan = {}, ("number", "integer") if as_scored else ("number",)
        for variable in variables:
            tolerant = tolerates_gaps(variable.expr)
            names = map(self.schema.resolve, required_columns(variable.expr) if tolerant else variable.columns)
            for name in names:
                gaps[name] = is_missing(number(name)) if self.schema[name].kind in with_nan else is_null(column(name))
            if tolerant and kind_of(variable.expr) == "text":
                gaps[variable.label] = is_null(variable.expr)
            elif tolerant:
                gaps[variable.label] = fold("or", [is_missing(part) for part in inputs_in([variable.expr])])
        return gaps

    @cached_property
    def missing(self) -> dict[str, Expr]:
        """For each column whose gaps drop a row, whether the row has one. A null group key is a group."""
        options, formula = self.options, self.formula
        named = [*options.required_columns, *(formula.random.columns if formula.random else ())]
        predictors = () if options.missing == "keep" else formula.predictors
        return self.gaps((formula.outcome, *predictors, *formula.offsets, *map(Variable.of_column, named)))

    @cached_property
    def kept_gaps(self) -> dict[str, Expr]:
        """For each predictor's column whose gaps do not drop a row, whether the row has one."""
        kept = self.gaps(self.formula.predictors) if self.options.missing == "keep" else {}
        return {name: gap for name, gap in kept.items() if name not in self.missing}

    def keeping_would_help(self, name: str) -> bool:
        """Whether missing="keep" would keep the rows that lack this column."""
        return name not in replace(self, options=replace(self.options, missing="keep")).missing

    @cached_property
    def incomplete(self) -> Expr:
        return fold("or", list(self.missing.values()))

    def count(self, counted: bool, of_incomplete_rows: bool = False) -> Expr:
        """How many observations a row stands for."""

        def known(value: Expr, otherwise: float) -> Expr:
            return where(is_missing(value), otherwise, value) if of_incomplete_rows else value

        count = number(self.count_column) if counted else ONE
        if self.options.weights:
            count *= known(number(self.options.weights), 1)
        if self.options.trials:
            events, trials = (known(as_number(self.formula.outcome.expr), 0), known(number(self.options.trials), 1))
            count *= where(column(self.side_column) > 0, events, trials - events)
        return count

    @cached_property
    def sampling_weight(self) -> Expr:
        return number(self.options.sampling_weights) if self.options.sampling_weights else ONE


class NotNumeric(LogitError):
    def __init__(self, name: str, schema: Schema, odd_values: str = "") -> None:
        self.column, self.schema = name, schema
        found = schema[name]
        remedy = (
            "Correct or blank them, and store the column as numbers. In a file, null_values can name them as missing."
            if odd_values
            else "Store it as numbers first."
            if found.kind == "text"
            else f"Take a number from it, as year({name}) or days('2020-01-01', {name}) does; write C({name}) for "
            f"a level each; or leave it out with - {name}."
        )
        holds = f" and holds {odd_values}" if odd_values else ""
        super().__init__(f"The column {name!r} is used as a number, but has the type {found.name}{holds}. {remedy}")
