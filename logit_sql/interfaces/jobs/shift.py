"""How far coefficients moved between two models."""

import re
from decimal import Decimal
from typing import Any

import polars as pl

from logit_sql.api.fit import Fit

_Label = tuple[Any, ...]  # group keys, outcome and term


def largest_shift(fit: Fit, current: Fit) -> tuple[dict[str, Any], float] | None:
    """The fit's row of `coefficients` that moved most, and by how much. Both models must have an estimate for it."""
    now, before = _estimates(fit), _estimates(current)
    labels = now.columns[2:]
    pairs = now.clear().with_columns(before=pl.col("estimate"))
    if now.schema == before.schema:
        pairs = now.join(before.drop("row").rename({"estimate": "before"}), labels, nulls_equal=True)
        now, before = (a.join(b, labels, "anti", nulls_equal=True) for a, b in ((now, before), (before, now)))
    pairs = pl.concat([pairs.select("row", "estimate", "before"), _respelled(now, before)])
    if pairs.is_empty():
        return None
    shifts = pairs.select("row", moved=(pl.col("estimate") - pl.col("before")).abs())
    row, moved = shifts.filter(pl.col("moved") == pl.col("moved").max()).min().row(0)
    return fit.frame("coefficients").row(row, named=True), moved


def _estimates(fit: Fit) -> pl.DataFrame:
    """The columns `row` and `estimate`, and then those of the label, by position."""
    table = fit.frame("coefficients")
    labels = [*table.columns[: len(fit.model.groups.keys)], "outcome", "term"]
    columns = {"estimate": table["estimate"]} | {f"label_{i}": table[name] for i, name in enumerate(labels)}
    return pl.DataFrame(columns).with_row_index("row").drop_nulls("estimate")


def _respelled(now: pl.DataFrame, before: pl.DataFrame) -> pl.DataFrame:
    """A file's code 01 is the number 1 to an earlier release, and 10 is text only on a day that also brings 01."""
    exact = {row[2:]: row[1] for row in before.iter_rows()}
    labels = {row[2:] for row in now.iter_rows()}
    by_value = {_by_value(label): estimate for label, estimate in exact.items() if label not in labels}
    pairs = [(*row[:2], exact.get(row[2:], by_value.get(_by_value(row[2:])))) for row in now.iter_rows()]
    return pl.DataFrame(pairs, {**now[:, :2].schema, "before": pl.Float64}, orient="row").drop_nulls()


def _by_value(label: _Label) -> _Label:
    """The label with its codes as numbers, including the levels in a term such as plan[01]:x."""
    *codes, term = label
    return tuple(map(_number_or_text, (*codes, *re.split(r"[][]", term))))


def _number_or_text(code: Any) -> Decimal | str:
    text = str(code).lower() if isinstance(code, bool) else str(code)
    return Decimal(text) if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?", text) else text
