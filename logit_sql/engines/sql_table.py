"""A table that is a SQL query. Engines differ only in dialect and in how it is run."""

import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import polars as pl

from logit_sql.design.deciles import CYCLE, N_BINS, NUDGE, STRIDE, Tenths
from logit_sql.design.table import Grouping, Table
from logit_sql.errors import LogitError
from logit_sql.expr.dialects import Dialect
from logit_sql.expr.joins import joins
from logit_sql.expr.nodes import (
    NULL,
    ONE,
    ZERO,
    Expr,
    column,
    columns_in,
    floor,
    greatest,
    is_null,
    least,
    number,
    where,
)
from logit_sql.expr.rewrite import staged
from logit_sql.expr.schema import Schema
from logit_sql.expr.to_sql import to_sql

_QUERY = re.compile(r"\s*(\(|--|/\*|(select|with|from|values|table)\s)", re.IGNORECASE)


def is_query(text: str) -> bool:
    return bool(_QUERY.match(text))


def sql_condition(condition: Any) -> str:
    if not isinstance(condition, str):
        raise LogitError("A Polars expression cannot choose rows in a database. Write subset as SQL text.")
    return condition


@dataclass(frozen=True)
class SqlTable(Table):
    dialect: ClassVar[Dialect]

    base: str  # what follows FROM
    schema: Schema
    wrappers: tuple[tuple[str, str], ...] = field(default=(), kw_only=True)  # text before and after the base
    statements: list[str] = field(default_factory=list, kw_only=True)  # each aggregate query that was run

    @abstractmethod
    def fetch(self, query: str) -> pl.DataFrame: ...

    def rough_size(self) -> int:
        """About how many rows there are before any subset, or 0 if the engine cannot tell without a scan."""
        return 0

    def sampled(self, share: float) -> Self | None:
        """About this share of the rows, the same in every pass, if the engine can skip the others."""
        return None

    @property
    def alias(self) -> str:
        return "t"

    @property
    def source(self) -> str:
        source = self.base
        for before, after in self.wrappers:
            source = f"({before} {source}{after}) AS {self.alias}"
        return source

    def _wrapped(self, before: str, after: str = "") -> Self:
        return replace(self, wrappers=(*self.wrappers, (before, after)))

    def render(self, exprs: Sequence[Expr]) -> list[str]:
        return to_sql(exprs, self.dialect, self.schema)

    def listed(self, columns: Mapping[str, Expr]) -> str:
        texts = self.render(list(columns.values()))
        return ", ".join(f"{text} AS {self.dialect.identifier(name)}" for name, text in zip(columns, texts))

    def where(self, condition: Expr) -> Self:
        table, conditions = self._joined([condition], in_order=not self.remote)
        return table._wrapped("SELECT * FROM", f" WHERE {self.render(conditions)[0]}")

    def _joined(self, exprs: Sequence[Expr], in_order: bool) -> tuple[Self, list[Expr]]:
        """The table with the results of large look-ups as columns, and the expressions in terms of those."""
        found = joins(exprs, self.dialect, self.schema, f"{self.schema.prefix}{len(self.wrappers)}_", in_order)
        return replace(self, wrappers=(*self.wrappers, *found.wrappers)), found.exprs

    def subset(self, condition: Any) -> Self:
        table = self._wrapped("SELECT * FROM", f" WHERE (\n{sql_condition(condition)}\n)")
        try:
            table.fetch(f"SELECT 1 AS one FROM {table.source} LIMIT 0")
        except LogitError as error:
            raise LogitError(f"The subset {condition!r} cannot be applied. {error}") from error
        return table

    def doubled(self, name: str) -> Self:
        sides = f"SELECT 0 AS {self.dialect.identifier(name)} UNION ALL SELECT 1"
        return self._wrapped("SELECT * FROM", f" CROSS JOIN ({sides}) AS sides")

    def numbered(self, name: str, columns: Sequence[str]) -> Self:
        order = "ORDER BY " + ", ".join(self.render([column(c) for c in columns])) if self.remote else ""
        return self._wrapped(f"SELECT *, row_number() OVER ({order}) - 1 AS {self.dialect.identifier(name)} FROM")

    def with_stages(
        self, exprs: Sequence[Expr], keep: Sequence[str] = (), in_order: bool = False
    ) -> tuple[Self, list[Expr]]:
        """The table with repeated subexpressions as columns, and the expressions in terms of those."""
        table, exprs = self._joined(exprs, in_order)
        stages, finals = staged(exprs, f"{self.schema.prefix}{len(table.wrappers)}_")
        needed, selections = {*keep, *self._read_by(finals)}, []
        for stage in reversed(stages):
            carried = sorted(needed - stage.keys())
            selections.append({name: column(name) for name in carried} | stage)
            needed = {*carried, *self._read_by(list(stage.values()))}
        for selection in reversed(selections):
            table = table._wrapped(
                f"SELECT {self.listed(selection)}{self.dialect.fence.format(self.schema.prefix + 'fence')} FROM"
            )
        return table, finals

    def _read_by(self, exprs: Sequence[Expr]) -> list[str]:
        return [self.schema.find(name) or name for name in columns_in(exprs)]

    def aggregated(self, how: str, name: str) -> str:
        """The sum or min of a column."""
        return f"{how}({name})"

    def _grouped_query(self, keys: list[Expr], sets: list[tuple[int, ...]], values: list[tuple[str, Expr]]) -> str:
        table, finals = self.with_stages([*keys, *(value for _, value in values)])
        sums, inner = [], {f"k{i}": key for i, key in enumerate(finals[: len(keys)])}
        for i, ((how, _), final) in enumerate(zip(values, finals[len(keys) :])):
            if final != ONE:
                inner[f"v{i}"] = final
            sums.append(f"{'count(*)' if final == ONE else self.aggregated(how, f'v{i}')} AS v{i}")
        source = table._wrapped(f"SELECT {self.listed(inner)} FROM").source if inner else table.source
        names = [f"k{i}" for i in range(len(keys))]
        if len(sets) == 1:
            group_by = f" GROUP BY {', '.join(names)}" if names else ""
        else:
            group_by = " GROUP BY GROUPING SETS ({})".format(
                ", ".join(f"({', '.join(names[i] for i in chosen)})" for chosen in sets)
            )
            sums += [f"grouping({name}) AS without_{name}" for name in names]
        return f"SELECT {', '.join([*names, *sums])} FROM {source}{group_by}"

    def grouped(self, keys: list[Expr], values: list[Expr]) -> Self:
        """A table of the sums v0, v1, ... for each of the keys k0, k1, ..."""
        query = self._grouped_query(keys, [tuple(range(len(keys)))], [("sum", value) for value in values])
        return replace(self, base=f"({query}) AS t", schema=Schema({}), wrappers=())

    def ranked(self, values: Sequence[tuple[Expr, Expr]], group: Expr | None, weight: Expr, step: Expr | None) -> Self:
        """A table of a sample's distinct values x, for each of the `values` j and each group g.

        It has their weight w, and the share of weight that lies below their middle. `design.deciles` has the rules.
        """
        table = self
        if step is not None:
            name = f"{self.schema.prefix}draw"
            counter = f"({self.dialect.row_counter}) % {CYCLE} * {STRIDE} % {CYCLE}"
            table = table._wrapped(f"SELECT *, {counter} AS {self.dialect.identifier(name)} FROM")
            table, weight = table.where((number(name) + 0.5) * step < weight * CYCLE), greatest(weight, step)
        known = [value if has == ONE else where(has > 0, value, NULL) for value, has in values]
        table, finals = table.with_stages([group or ZERO, weight, *known])
        names = ["g", "w", *(f"x{j}" for j in range(len(values)))]
        sample = table._wrapped(f"SELECT {self.listed(dict(zip(names, finals)))} FROM").source
        x = self.dialect.case("j", range(len(values)), names[2:])
        positions = " UNION ALL ".join(f"SELECT {j} AS j" for j in range(len(values)))
        stacked = f"SELECT j, g, w, {x} AS x FROM {sample} CROSS JOIN ({positions}) AS positions"
        distinct = f"SELECT j, g, x, sum(w) AS w FROM ({stacked}) AS t GROUP BY j, g, x"
        counted = "sum(CASE WHEN x IS NULL THEN 0 ELSE w END) OVER (PARTITION BY j, g"
        middle = f"({counted} ORDER BY x) - w / 2) / nullif({counted}), 0)"
        query = f"SELECT j, g, x, w, {middle} AS middle FROM ({distinct}) AS t"
        return replace(self, base=f"({query}) AS t", schema=Schema({}), wrappers=())

    def tenths(
        self, values: Sequence[tuple[Expr, Expr]], group: Expr | None, weight: Expr, step: Expr | None
    ) -> list[Tenths]:
        """For each value, among the rows where its partner is positive. Only ten rows of each leave the engine."""
        found, width = [], self.dialect.widest_result // 4
        x, tenth = column("x"), least(floor(column("middle") * N_BINS + NUDGE), N_BINS - 1)
        keys = [column("j"), column("g"), where(is_null(x), NULL, tenth)]
        for low in range(0, len(values), width):
            part = values[low : low + width]
            grouping = Grouping(keys, [("min", x), ("min", -x), ("sum", column("w"))])
            (frame,) = self.ranked(part, group, weight, step).aggregate([grouping])
            numbers = frame.cast(pl.Float64).drop_nulls().sort("k0", "k1", "k2").to_numpy()
            for j in range(len(part)):
                groups, _, lowest, minus_highest, weights = numbers[numbers[:, 0] == j, 1:].T
                found.append(Tenths(groups.astype(int), lowest, -minus_highest, weights))
        return found

    def aggregate(self, groupings: Sequence[Grouping], most_rows: int | None = None) -> list[pl.DataFrame]:
        found: dict[tuple[int, tuple[str, Expr]], pl.Series] = {}
        key_frames: dict[int, pl.DataFrame] = {}
        for batch in _in_batches(groupings, self.dialect.most_grouping_keys):
            keys = list(dict.fromkeys(key for g in batch.values() for key in g.keys))
            sets = {i: tuple(sorted({keys.index(key) for key in g.keys})) for i, g in batch.items()}
            distinct_sets = list(dict.fromkeys(sets.values()))
            values = list(dict.fromkeys(value for g in batch.values() for value in g.values))
            width = self.dialect.widest_result - 2 * len(keys)
            for low in range(0, len(values), width):
                part = values[low : low + width]
                query = self._grouped_query(keys, distinct_sets, part)
                query += f" LIMIT {most_rows * len(distinct_sets)}" if most_rows else ""
                self.statements.append(query)
                result = self.fetch(query)
                for i, grouping in batch.items():
                    rows = result
                    if len(distinct_sets) > 1:
                        rows = rows.filter(pl.col(f"without_k{k}") == int(k not in sets[i]) for k in range(len(keys)))
                    if sets[i] and len(values) > width:  # the parts of a split result must line up
                        rows = rows.sort([f"k{k}" for k in sets[i]])
                    key_frames[i] = pl.DataFrame(
                        {f"k{j}": rows[f"k{keys.index(k)}"] for j, k in enumerate(grouping.keys)}
                    )
                    found |= {(i, value): rows[f"v{j}"] for j, value in enumerate(part)}
        return [
            pl.DataFrame(
                [*key_frames[i], *(found[i, v].cast(pl.Float64).alias(f"v{j}") for j, v in enumerate(g.values))]
            )
            for i, g in enumerate(groupings)
        ]

    def _plain(self, columns: Sequence[str]) -> str:
        """Columns as they are, but for types that would not survive the trip into Polars."""

        def plain(name: str) -> Expr:
            found = self.schema[name]
            if found.kind == "text" and not found.declared:
                return Expr("verbatim", column(name))
            return number(name) if found.name.upper().startswith("DECIMAL") else column(name)

        return self.listed({name: plain(name) for name in columns})

    def head(self, columns: Sequence[str], n_rows: int) -> pl.DataFrame:
        return self.fetch(f"SELECT {self._plain(columns)} FROM {self.source} LIMIT {n_rows}")

    def counted(self, columns: Sequence[str], name: str, most_rows: int) -> pl.DataFrame:
        positions = ", ".join(str(i + 1) for i in range(len(columns)))
        count = f"count(*) AS {self.dialect.identifier(name)}"
        return self.fetch(
            f"SELECT {self._plain(columns)}, {count} FROM {self.source} GROUP BY {positions} LIMIT {most_rows}"
        )

    def selecting(self, exprs: Sequence[Expr]) -> str:
        table, exprs = self._joined(exprs, in_order=True)
        return f"SELECT {self.listed({f'c{i}': expr for i, expr in enumerate(exprs)})} FROM {table.source}"

    def projecting(self, columns: Mapping[str, Expr], keep: bool) -> str:
        kept = list(self.schema.types) if keep else []
        table, finals = self.with_stages(list(columns.values()), kept, in_order=True)
        selection = {name: column(name) for name in kept} | dict(zip(columns, finals))
        return f"SELECT {self.listed(selection)} FROM {table.source}"


def _in_batches(groupings: Sequence[Grouping], most_keys: int) -> list[dict[int, Grouping]]:
    batches: list[dict[int, Grouping]] = [{}]
    keys: set[Expr] = set()
    for i, grouping in enumerate(groupings):
        if batches[-1] and (not most_keys or (keys and len(keys.union(grouping.keys)) > most_keys)):
            batches.append({})
            keys = set()
        keys.update(grouping.keys)
        batches[-1][i] = grouping
    return batches
