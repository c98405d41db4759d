"""What an engine must be able to do with a lazy table."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import polars as pl

from logit_sql.aggregate.rows import Coding, Rows
from logit_sql.expr.nodes import Expr
from logit_sql.expr.schema import Schema


class Grouping(NamedTuple):
    """A GROUP BY. Each value is ("sum" or "min", expression)."""

    keys: Sequence[Expr]
    values: Sequence[tuple[str, Expr]]


class Table(ABC):
    schema: Schema
    remote = False  # whether only sums may leave the engine

    @property
    def threads(self) -> int | None:
        """The engine's own limit, which work on its rows keeps to."""
        return None

    def seems_complete(self, columns: Sequence[str]) -> bool:
        """Whether a remote table should first be assumed to have no gaps in these columns."""
        return False

    def unpadded(self, names: Collection[str]) -> Self:
        """The table with some text columns taken as they are, which saves trimming every row."""
        return replace(self, schema=self.schema.unpadded(names)) if names else self  # type: ignore[type-var]

    @abstractmethod
    def where(self, condition: Expr) -> "Table": ...

    @abstractmethod
    def subset(self, condition: Any) -> "Table":
        """The rows chosen by the user's own condition."""

    @abstractmethod
    def doubled(self, name: str) -> "Table":
        """Each row twice, with a new column that is 0 in one copy and 1 in the other."""

    @abstractmethod
    def numbered(self, name: str, columns: Sequence[str]) -> "Table":
        """With a row number from 0 that is the same in every pass. `columns` may be sorted on to make it so."""

    @abstractmethod
    def aggregate(self, groupings: Sequence[Grouping], most_rows: int | None = None) -> list[pl.DataFrame]:
        """For each grouping, its keys and then its values, from one scan where the engine allows."""

    @abstractmethod
    def head(self, columns: Sequence[str], n_rows: int) -> pl.DataFrame: ...

    @abstractmethod
    def counted(self, columns: Sequence[str], name: str, most_rows: int) -> pl.DataFrame:
        """The distinct rows of some columns, with their counts."""

    @abstractmethod
    def rows(self, coding: Coding) -> Rows: ...

    @abstractmethod
    def project(self, columns: Mapping[str, Expr], keep: bool) -> Any:
        """New columns, after the table's own if `keep`, as the kind of object that the user passed in."""
