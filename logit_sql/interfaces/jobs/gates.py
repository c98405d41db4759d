"""The conditions that a model must meet to become the current one."""

import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any

import polars as pl

from logit_sql.api.fit import Fit
from logit_sql.errors import listing
from logit_sql.interfaces.jobs.scores import Scores

_Label = tuple[Any, ...]  # group keys, outcome and term
_UNSCORED_MARGIN = Fraction(5, 100)


def quality_failures(fit: Fit, gates: Mapping[str, Any]) -> Iterator[str]:
    """With groups, each gate applies to every group."""
    model = fit.model
    if not model.fitted.any():
        yield "no model could be fitted"
    if gates.get("no_separation") and model.separated.any():
        separated = fit.frame("coefficients").filter(status="separated")["term"].unique(maintain_order=True)
        yield f"no_separation: {listing(separated)} separated"
    if "min_n" in gates and (n := min(fit.frame("statistics")["n"])) < gates["min_n"]:
        yield f"min_n: {n:,} rows, fewer than {gates['min_n']:,}"
    if (
        "min_auc" in gates
        and (auc := min(fit.frame("classification")["auc"].drop_nulls(), default=0)) < gates["min_auc"]
    ):
        yield f"min_auc: AUC {auc:.4f}, below {gates['min_auc']}"


def shift_failures(fit: Fit, current: Fit | None, gates: Mapping[str, Any]) -> Iterator[str]:
    """Terms that only one of the two models has an estimate for are not compared."""
    if current is None or "max_coefficient_shift" not in gates:
        return
    before, now = _estimates(current), _estimates(fit)
    # A file's code 01 is the number 1 to an earlier release, and 10 is text only on a day that also brings 01.
    respelled = {_by_value(label): value for label, value in before.items() if label not in now}
    earlier = {label: before[label] if label in before else respelled.get(_by_value(label)) for label in now}
    shifts = {label: abs(now[label] - value) for label, value in earlier.items() if value is not None}
    worst, limit = max(shifts, key=lambda label: shifts[label], default=None), gates["max_coefficient_shift"]
    if worst is None:
        yield (
            "max_coefficient_shift: no coefficient could be compared, since the current model has other terms or "
            "groups. To accept this model, run once without the gate"
        )
    elif shifts[worst] > limit:
        yield f"max_coefficient_shift: {worst[-1]!r} moved by {shifts[worst]:.4g}, more than {limit}"


def _estimates(fit: Fit) -> dict[_Label, float]:
    frame = fit.frame("coefficients").filter(pl.col("estimate").is_not_null())
    labels = [*frame.columns[: len(fit.model.groups.keys)], "outcome", "term"]
    return dict(zip(frame[labels].rows(), frame["estimate"]))


def _by_value(label: _Label) -> _Label:
    """The label with its codes as numbers, including the levels in a term such as plan[01]:x."""
    *codes, term = label
    return tuple(map(_number_or_text, (*codes, *re.split(r"[][]", term))))


def _number_or_text(code: Any) -> Decimal | str:
    text = str(code).lower() if isinstance(code, bool) else str(code)
    return Decimal(text) if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?", text) else text


def unscored_failures(fit: Fit, scores: Scores, gates: Mapping[str, Any]) -> Iterator[str]:
    """Over all groups together. A source with no rows counts as wholly unscored."""
    share = Fraction(scores.n_unscored, scores.n_rows) if scores.n_rows else Fraction(1)
    if "max_unscored" in gates:
        fails, limit = float(share) > gates["max_unscored"], f"the limit is {100 * gates['max_unscored']:g}%"
    else:
        n, n_dropped = (sum(fit.frame("statistics")[column].drop_nulls()) for column in ("n", "n_dropped"))
        dropped = Fraction(n_dropped, n + n_dropped)
        fails = share > dropped + _UNSCORED_MARGIN or not scores.n_scored
        limit = f"the fit dropped {float(dropped):.1%}; set this gate to allow more"
    if fails:
        yield f"max_unscored: {float(share):.1%} unscored ({limit}). {scores.summary.removesuffix('.')}"
