"""Cutting the rows into consecutive periods, to train on the past and test on what follows."""

from contextlib import closing
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from logit_sql.aggregate.rows import Coding
from logit_sql.design.factors import Groups
from logit_sql.design.quantiles import quantiles
from logit_sql.design.segments import segment_key
from logit_sql.design.table import Grouping, Table
from logit_sql.errors import LogitError, plural
from logit_sql.expr.nodes import ONE, Expr, finite, indicator, is_null, pick, where
from logit_sql.formula.terms import Variable


class TimeIsText(LogitError):
    pass


def as_days(name: str) -> str:
    """A file's dates are read as dates only where a formula uses them so."""
    return f"days('1970-01-01', {Variable.of_column(name).source})"


@dataclass(frozen=True)
class Timeline:
    table: Table
    time: Expr
    coding: Coding

    @classmethod
    def of(cls, table: Table, text: str, count: Expr, groups: Groups) -> "Timeline":
        key = segment_key(text, table.schema, "time")
        if key.kind == "text":
            raise TimeIsText(f"time takes dates, timestamps or numbers, but {text!r} is text. Cast it to one of them.")
        time = finite(Expr("number", key.expr))
        (sums,) = table.aggregate([Grouping([], [("sum", ONE), ("sum", where(is_null(time), count, 0))])])
        n_rows, n_lacking = sums.fill_null(0).row(0)
        if n_lacking:
            raise LogitError(
                f"{text!r} is missing or infinite in {plural(n_lacking, 'row')}, which no period can hold. "
                "Fill the gaps, or fit with a subset that leaves those rows out."
            )
        inputs = tuple(x for x in dict.fromkeys((time, count, groups.code)) if x is not None and x != ONE)
        return cls(table, time, Coding(inputs, count, groups.code, len(groups), int(n_rows)))

    def splits(self, n_splits: int) -> list[tuple[Expr, Expr]]:
        """Whether a row trains, and whether it tests, in each split. Periods have about equally many observations."""
        with closing(self.table.rows(self.coding)) as rows:
            ends = rows.run(quantiles(self.time, np.arange(1, n_splits + 2) / (n_splits + 1), rows)).values
        by_end = [indicator(~(self.time > pick(self.coding.group, end))) for end in np.nan_to_num(ends).T]
        return [(past, by_next - past) for past, by_next in pairwise(by_end)]
