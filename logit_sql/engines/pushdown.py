"""Passes as GROUP BY queries: the server sees the rows, and only sums come back."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from logit_sql import execution
from logit_sql.aggregate.aggregates import Aggregate, Cross, Gram, Least, Range, Request, Tallied, Tally, Total
from logit_sql.aggregate.passes import finished
from logit_sql.aggregate.rows import Coding, Rows
from logit_sql.design.table import Grouping
from logit_sql.engines.sql_table import SqlTable
from logit_sql.errors import LogitError, UnexpectedMissing
from logit_sql.expr.nodes import (
    NULL,
    ONE,
    Array,
    Expr,
    Layout,
    TermBlock,
    column,
    const,
    fold,
    indicator,
    is_null,
    where,
)

_MOST_JOINT_CELLS = 5_000  # up to here, one GROUP BY over all factors serves every sum
_MOST_SPARE_SUMS = 500_000  # that a query may return unasked, to save a scan
_SAMPLE_ROWS = 60_000

Placed = tuple[TermBlock, int]


class Piece(NamedTuple):
    """One sum, and the term blocks whose codes say where in an aggregate's state its groups belong."""

    state: Array
    how: str
    value: Expr
    places: tuple[Placed, ...] = ()

    @property
    def codes(self) -> dict[Expr, int]:
        return {term_block.code: term_block.size for term_block, _ in self.places if term_block.code is not None}


def _pieces(aggregate: Aggregate, state: Array, weight: Expr) -> Iterator[Piece]:
    weighted = aggregate.expr * weight
    if isinstance(aggregate, Range):
        yield from (Piece(state[:, 0], "min", aggregate.expr), Piece(state[:, 1], "min", -aggregate.expr))
    elif isinstance(aggregate, Least):
        yield Piece(state, "min", aggregate.expr)
    elif isinstance(aggregate, Cross | Gram):
        placed = list(zip(aggregate.layout.term_blocks, aggregate.layout.starts))
        for i, left in enumerate(placed):
            value = weighted * left[0].value
            if isinstance(aggregate, Cross):
                yield Piece(state, "sum", weighted * abs(left[0].value) if aggregate.magnitudes else value, (left,))
            else:
                yield from (Piece(state, "sum", value * right[0].value, (left, right)) for right in placed[: i + 1])
    else:
        yield Piece(state, "sum", weighted)


def _sharing_a_query(groupings: Sequence[Grouping], n_results: Sequence[int]) -> list[list[int]]:
    """Which groupings go together. GROUPING SETS returns every sum for each set, as for each of a million levels."""
    queries: list[list[int]] = []
    sums = [set(grouping.values) for grouping in groupings]

    def spare(numbers: list[int]) -> int:
        n_sums = len(set().union(*(sums[i] for i in numbers)))
        return sum(n_results[i] * (n_sums - len(sums[i])) for i in numbers)

    if spare(list(range(len(groupings)))) <= _MOST_SPARE_SUMS:
        return [list(range(len(groupings)))]
    for number in sorted(range(len(groupings)), key=lambda i: n_results[i]):
        if queries and spare([*queries[-1], number]) <= _MOST_SPARE_SUMS:
            queries[-1].append(number)
        else:
            queries.append([number])
    return queries


def sample_share(n_rows: int) -> float:
    return min(0.05, _SAMPLE_ROWS / max(n_rows, 1))


class SqlRows(Rows):
    def __init__(self, table: SqlTable, coding: Coding, stable: bool = False) -> None:
        super().__init__(coding)
        self.table, self.stable = table, stable

    def add_up(self, requests: Sequence[Request]) -> list[list[Any]]:
        coding = self.coding
        states = [[a.zero(coding.n_groups) for a in request.aggregates] for request in requests]
        pairs = [pair for request, group in zip(requests, states) for pair in zip(request.aggregates, group)]
        tallies = [(a, state) for a, state in pairs if isinstance(a, Tally)]
        pieces = [p for a, state in pairs if not isinstance(a, Tally) for p in _pieces(a, state, coding.weight)]
        n_gaps = np.zeros(coding.n_groups)
        if self.input_sums is None and coding.inputs:  # the checksum finds NaN, but SQL's sums leave out nulls
            pieces.append(Piece(n_gaps, "sum", indicator(fold("or", list(map(is_null, coding.inputs))))))

        all_codes = {code: size for piece in pieces for code, size in piece.codes.items()}
        jointly = math.prod(all_codes.values()) <= _MOST_JOINT_CELLS
        by_codes: dict[tuple[Expr, ...], list[Piece]] = defaultdict(list)
        for piece in pieces:
            by_codes[tuple(all_codes if jointly else piece.codes)].append(piece)
        group = [] if coding.group is None else [coding.group]
        groupings = [Grouping([*group, *codes], [(p.how, p.value) for p in ps]) for codes, ps in by_codes.items()]
        for tally, _ in tallies:
            key = tally.expr if tally.only is None else where(tally.only, tally.expr, NULL)
            groupings.append(Grouping([*group, key], [("sum", value * coding.weight) for value in tally.values]))
        sizes = [coding.n_groups * math.prod(all_codes[code] for code in codes) for codes in by_codes]
        n_results = [min(size, coding.n_rows or size) for size in sizes] + [coding.n_rows] * len(tallies)
        by_number: dict[int, pl.DataFrame] = {}
        for query in _sharing_a_query(groupings, n_results):
            by_number.update(zip(query, self.table.aggregate([groupings[i] for i in query])))
        frames = [by_number[i] for i in range(len(groupings))]

        for (codes, chosen), frame in zip(by_codes.items(), frames):
            found = frame.get_columns()
            if any(series.null_count() for series in found[: len(group) + len(codes)]):
                raise UnexpectedMissing
            keys = [series.to_numpy().astype(int) for series in found[: len(group) + len(codes)]]
            groups = keys[0] if group else np.zeros(len(frame), int)
            for piece, sums in zip(chosen, found[len(keys) :]):
                _place(piece, groups, dict(zip(codes, keys[len(group) :])), sums)
        if n_gaps.any():
            raise UnexpectedMissing
        for (_, state), frame in zip(tallies, frames[len(by_codes) :]):
            numbers = frame.drop_nulls().to_numpy().astype(float)
            groups = numbers[:, 0].astype(int) if group else np.zeros(len(numbers), int)
            state.append(Tallied(groups, numbers[:, len(group)], numbers[:, len(group) + 1 :]))
        if (report := execution.current().progress) and coding.total_weight:
            report(coding.n_rows, coding.n_rows)
        return finished(requests, states)

    @cached_property
    def sample(self) -> Rows | None:
        share = sample_share(self.coding.n_rows)
        table = self.coding.sampling and self.table.sampled(share)
        if not table:
            return None
        coding = replace(self.coding, weight=self.coding.weight * const(1 / share), total_weight=None, sampling=None)
        # A sample only proposes steps, so it does no harm if other rows come to be in it.
        return SqlRows(table, coding, stable=True)

    def cluster_gram(self, scores: Sequence[Cross], of_strata: bool = False) -> tuple[Array, Array]:
        coding = self.coding.clustered(of_strata)
        keys = list(dict.fromkeys(key for key in (coding.group, coding.stratum, coding.cluster) if key is not None))
        values = [
            value if s.code is None else where(s.code.equals(level), value, 0)
            for score in scores
            for s in score.layout.term_blocks
            for value in [score.expr * coding.weight * s.value]
            for level in range(s.size)
        ]
        if len(values) + len(keys) + 1 > self.table.dialect.widest_result:
            raise LogitError(
                f"{'strata' if of_strata else 'cluster'} needs {len(values):,} sums for each of its values, and this "
                f"database returns at most {self.table.dialect.widest_result:,} columns. "
                "Use a smaller model, or fit it in DuckDB."
            )
        by_cluster = self.table.grouped(keys, values)
        layout = Layout(tuple(TermBlock(column(f"v{i}")) for i in range(len(values))))
        rows = SqlRows(by_cluster, Coding((), ONE, coding.group and column("k0"), coding.n_groups))
        self.passes += 1
        ((gram, n_clusters),) = rows.add_up([Request([Gram(ONE, layout), Total(ONE)])])
        return gram, n_clusters


def _place(piece: Piece, groups: Array, codes: dict[Expr, Array], sums: Any) -> None:
    at: list[Any] = [
        start + (0 if term_block.code is None else codes[term_block.code]) for term_block, start in piece.places
    ]
    if piece.how == "min":
        np.minimum.at(piece.state, groups, sums.fill_null(np.inf).to_numpy())
        return
    on_diagonal = len(piece.places) == 2 and piece.places[0][1] == piece.places[1][1]
    np.add.at(piece.state, (groups, *at), sums.fill_null(0).to_numpy() * (0.5 if on_diagonal else 1))
