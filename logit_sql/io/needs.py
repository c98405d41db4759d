"""Which of a source's columns a job reads, as far as that is known before the source is opened."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from logit_sql.design.spec import refuse_unknown_columns
from logit_sql.design.survey import is_survey
from logit_sql.engines.polars_table import condition_expr
from logit_sql.errors import LogitError, listing
from logit_sql.expr.nodes import Expr, columns_in, walk
from logit_sql.expr.schema import UNREAD, ColumnType, Schema, Spelling
from logit_sql.formula.inputs import kinds_used
from logit_sql.formula.parser import parse
from logit_sql.formula.terms import Formula
from logit_sql.options import Options

# What pandas and R call the row labels that they saved without a name, when they read them back.
_ROW_LABELS = re.compile(r"|Unnamed: 0(\.\d+)?|\.\.\.1|__index_level_\d+__")


@dataclass(frozen=True)
class Needs:
    names: tuple[str, ...] = ()
    all_others: bool = False  # whether the model may use any column
    carry_others: bool = False  # whether unused columns pass through to the output
    fitted: Mapping[str, ColumnType] = field(default_factory=dict)  # when scoring, the columns as the fit read them
    codes: tuple[str, ...] = ()  # columns whose values only name levels, groups or clusters
    numbers: tuple[str, ...] = ()  # columns that are computed with
    events: tuple[str, ...] = ()  # of those, the outcome's, where it counts events
    attended: tuple[str, ...] = ()  # columns that are not terms, or whose codes I(x) asks for as they are
    dates: tuple[str, ...] = ()  # columns that the formula uses as dates
    ordered: tuple[str, ...] = ()  # columns that are compared with each other, so that they may be dates
    quoted: tuple[str, ...] = ()  # columns that only meet text in quotes, and so are text whatever they look like
    scoring: bool = False  # whether the carried columns are output, rather than seen by a subset
    has_counts: bool = False  # whether rows are counts, so that any column of text may label a total
    # For a database, which is asked for no more than these say.
    subset: Any = None  # the condition that will choose the rows
    outside_subset: bool = False  # whether the other rows count too, as in a survey's design
    formula: str | None = None  # one that is yet to be bound
    besides: tuple[str, ...] | None = None  # the columns to compute with, other than that formula's

    @classmethod
    def of(cls, formula: str, options: Options) -> "Needs":
        # One stand-in column keeps terms such as a:. from vanishing.
        parsed = parse(formula, ["."])
        in_subset, numbers = subset_columns(options.subset), _computed_with(parsed, options)
        exprs = _exprs(parsed)
        quoted = _quoted(parsed, numbers)
        return cls(
            tuple(dict.fromkeys([*parsed.mentions, *options.columns, *in_subset])),
            parsed.has_dot,
            codes=(*_codes(parsed, options, numbers), *quoted),
            numbers=numbers,
            events=tuple(parsed.outcome.columns) if options.trials else (),
            attended=(*({*in_subset, *parsed.mentions} - {*parsed.columns, *numbers}), *_as_they_are(parsed)),
            dates=tuple(name for name, kind in kinds_used(exprs).items() if kind == "timestamp"),
            ordered=_untyped_in(exprs, ("less",)),
            quoted=quoted,
            has_counts=bool(options.trials or options.weights),
            subset=options.subset,
            outside_subset=is_survey(options),
            formula=formula,
            besides=options.columns,
        )

    @property
    def text(self) -> list[str]:
        """The columns that stay text even if they look like numbers."""
        fitted = [name for name, found in self.fitted.items() if found.kind in ("text", "date", "timestamp")]
        return [*fitted, *self.dates, *self.quoted]

    @cached_property
    def _fitted_schema(self) -> Schema:
        return Schema(dict(self.fitted))

    def as_fitted(self, name: str) -> ColumnType | None:
        return self._fitted_schema[name] if self._fitted_schema.find(name) else None

    def levels(self, name: str) -> tuple[str, ...]:
        """Those that the model knows."""
        return (self.as_fitted(name) or UNREAD).declared

    def spelling(self, name: str) -> Spelling:
        return (self.as_fitted(name) or UNREAD).spelling

    def shown(self, names: Sequence[str], first_is_unnamed: bool = False) -> list[str]:
        """The columns less any unnamed row labels, which a dot in the formula must not take in."""
        if self.carry_others or not self.all_others:
            return list(names)
        labels = {name for i, name in enumerate(names) if _ROW_LABELS.fullmatch(name) or (first_is_unnamed and not i)}
        hidden = labels - set(matching(self.names, names))
        return [name for name in names if name not in hidden]

    def used(self, names: Sequence[str]) -> list[str]:
        return list(names) if self.all_others else matching(self.names, names)

    def read(self, names: Sequence[str]) -> list[str]:
        return list(names) if self.carry_others else self.used(names) or list(names[:1])

    def uses(self, name: str) -> bool:
        """Whether a column that is read is more than carried to the output."""
        return not self.carry_others or bool(self.used([name]))

    def asked(self, schema: Schema) -> list[str]:
        """As `read`, less the columns that only the subset sees or that the formula removes."""
        names = self.shown(list(schema.types))
        if self.carry_others or self.besides is None:
            return self.read(names)
        wanted = list(self.besides)
        if self.formula is not None:
            reserved = set(map(schema.resolve, self.besides))
            formula = parse(self.formula, [name for name in names if name not in reserved])
            refuse_unknown_columns(formula, schema)  # before any row is paid for
            wanted += formula.columns
        return matching(wanted, names) or names[:1]


def _exprs(formula: Formula) -> list[Expr]:
    return [variable.expr for variable in (formula.outcome, *formula.predictors, *formula.offsets)]


def _untyped_in(exprs: Sequence[Expr], operations: Sequence[str]) -> tuple[str, ...]:
    """The operands whose type only the source can tell."""
    operands = [arg for node in walk(exprs) if node.op in operations for arg in node.args]
    return tuple(name for arg in operands if not kinds_used([arg]) for name in columns_in([arg]))


def _quoted(formula: Formula, numbers: Sequence[str]) -> tuple[str, ...]:
    tests = [node for node in walk(_exprs(formula)) if node.op in ("has_code", "text_less", "filled_text")]
    plain = [v.expr.value for v in formula.predictors if v.expr.op == "column" and not v.role]
    names = columns_in(tests)
    amounts = matching([*numbers, *plain], names)
    return tuple(name for name in names if name not in amounts)


def _computed_with(formula: Formula, options: Options) -> tuple[str, ...]:
    exprs = _exprs(formula)
    counts = [options.weights, options.sampling_weights, options.trials]
    events = formula.outcome.columns if options.trials else []
    return (*columns_in([node for node in walk(exprs) if node.op == "number"]), *filter(None, counts), *events)


def _as_they_are(formula: Formula) -> list[str]:
    variables = (formula.outcome, *formula.predictors)
    return [variable.columns[0] for variable in variables if variable.expr.op == "number"]


def _codes(formula: Formula, options: Options, numbers: Sequence[str]) -> tuple[str, ...]:
    codes, amounts = [*options.group_by, *options.unit_columns], list(numbers)
    codes += formula.random.columns if formula.random else []
    for variable in (formula.outcome, *formula.predictors):
        is_class = variable is formula.outcome and options.kind.equation_per_class
        (codes if variable.role == "categorical" or is_class else amounts).extend(variable.columns)
    also_amounts = matching(amounts, codes)
    return tuple(name for name in codes if name not in also_amounts)


def subset_columns(subset: Any) -> list[str]:
    with suppress(LogitError):  # a database may know SQL that Polars does not
        return [] if subset is None else condition_expr(subset).meta.root_names()
    return []


def matching(wanted: Sequence[str], names: Sequence[str]) -> list[str]:
    schema = Schema(dict.fromkeys(names, UNREAD))
    found = set(map(schema.find, wanted))
    return [name for name in names if name in found]


def refuse_repeated_names(names: Sequence[str], needs: Needs | None = None, source: str = "The data") -> None:
    """With `needs`, only of the columns that are used."""
    twice = [name for name, count in Counter(names).items() if count > 1]
    if twice := needs.used(twice) if needs else twice:
        raise LogitError(f"{source} has two columns named {listing(twice)}. Rename one.")


def same_columns(wanted: Sequence[str], names: Sequence[str], path: Path) -> list[str]:
    """How one of several files spells the columns that are read from all."""
    schema = Schema(dict.fromkeys(names, UNREAD))
    if lacking := [name for name in wanted if schema.find(name) is None]:
        raise LogitError(f"The file {str(path)!r} lacks the columns {listing(lacking)}, which others have.")
    return list(map(schema.resolve, wanted))
