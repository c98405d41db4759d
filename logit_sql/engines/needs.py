"""Which of a source's columns a job reads, as far as that is known before the source is opened."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from logit_sql.engines.polars_table import condition_expr
from logit_sql.errors import LogitError
from logit_sql.expr.schema import UNREAD, ColumnType, Schema
from logit_sql.formula.parser import parse
from logit_sql.options import Options


@dataclass(frozen=True)
class Needs:
    names: tuple[str, ...] = ()
    all_others: bool = False  # whether the model may use any column
    carry_others: bool = False  # whether unused columns pass through to the output
    fitted: Mapping[str, ColumnType] = field(default_factory=dict)  # when scoring, the columns as the fit read them

    @classmethod
    def of(cls, formula: str, options: Options) -> "Needs":
        # One stand-in column keeps terms such as a:. from vanishing.
        parsed = parse(formula, ["."])
        names = [*parsed.mentions, *options.columns, *subset_columns(options.subset)]
        return cls(tuple(dict.fromkeys(names)), parsed.has_dot)

    @property
    def text(self) -> list[str]:
        """The columns that stay text even if they look like numbers."""
        return [name for name, found in self.fitted.items() if found.kind == "text"]

    def used(self, names: Sequence[str]) -> list[str]:
        return list(names) if self.all_others else matching(self.names, names)

    def read(self, names: Sequence[str]) -> list[str]:
        return list(names) if self.carry_others else self.used(names) or list(names[:1])


def subset_columns(subset: Any) -> list[str]:
    with suppress(LogitError):  # a database may know SQL that Polars does not
        return [] if subset is None else condition_expr(subset).meta.root_names()
    return []


def matching(wanted: Sequence[str], names: Sequence[str]) -> list[str]:
    schema = Schema(dict.fromkeys(names, UNREAD))
    found = set(map(schema.find, wanted))
    return [name for name in names if name in found]
