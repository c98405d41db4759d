"""The conditions that a model and its scores must meet. With groups, the worst group decides."""

import re
from collections.abc import Callable, Iterator, Mapping
from fractions import Fraction
from typing import Any, NamedTuple

import polars as pl

from logit_sql.api.fit import Fit
from logit_sql.errors import LogitError, listing, plural
from logit_sql.interfaces.jobs.scores import Scores
from logit_sql.interfaces.jobs.shift import largest_shift

_UNSCORED_MARGIN = Fraction(5, 100)
# This refusal describes the night's rows. Any other is a mistake in the job, and stops the run.
_CANNOT_BE_MEASURED = re.compile("There are no rows")


class Verdict(NamedTuple):
    gate: str
    subject: str | None  # the group, class, term or variable that has the value
    value: float | None  # None if it could not be measured, which fails
    threshold: float | None
    passed: bool
    message: str


def quality(fit: Fit, gates: Mapping[str, Any], holdout: str | None, con: Any) -> Iterator[Verdict]:
    model, n_fitted = fit.model, int(fit.model.fitted.sum())
    found = f"{plural(n_fitted, 'model')} fitted" if n_fitted else "no model could be fitted"
    yield Verdict("fitted", None, n_fitted, 1, n_fitted > 0, found)
    if gates.get("no_separation"):
        terms = fit.frame("coefficients").filter(status="separated")["term"].unique(maintain_order=True)
        found = f"{listing(terms) or 'no term'} separated"
        yield Verdict("no_separation", None, len(terms), 0, not model.separated.any(), found)
    if "min_n" in gates:
        worst, limit = fit.frame("statistics").sort("n", maintain_order=True).row(0, named=True), gates["min_n"]
        n = worst["n"]
        found = f"{n:,} rows, {'fewer than' if n < limit else 'at least'} {limit:,}"
        yield Verdict("min_n", _subject(fit, worst), n, limit, n >= limit, found)
    if "min_auc" in gates:
        yield _auc(fit, gates["min_auc"], holdout, con)


def _subject(fit: Fit, row: Mapping[str, Any], *more: str | None) -> str | None:
    """A result's row in words, starting with its group."""
    keys = [f"{name}={value}" for name, value in list(row.items())[: len(fit.model.groups.keys)]]
    return ", ".join([*keys, *filter(None, more)]) or None


def _unmeasured(gate: str, limit: float, cause: str | LogitError) -> Verdict:
    if isinstance(cause, LogitError) and not _CANNOT_BE_MEASURED.search(str(cause)):
        raise cause
    return Verdict(gate, None, None, limit, False, f"it could not be measured. {cause}".removesuffix("."))


def _auc(fit: Fit, limit: float, holdout: str | None, con: Any) -> Verdict:
    if not fit.model.fitted.any():
        return _unmeasured("min_auc", limit, "There is no model.")
    try:
        table = fit.frame("classification", holdout, con if holdout else None)
    except LogitError as error:
        if holdout and not _CANNOT_BE_MEASURED.search(str(error)):
            raise LogitError(f"The holdout could not be used. {error}") from error
        return _unmeasured("min_auc", limit, error)
    measured = table.filter(pl.col("auc").is_not_nan())
    if measured.is_empty():
        return _unmeasured("min_auc", limit, "The rows have only one outcome.")
    worst = measured.sort("auc", maintain_order=True).row(0, named=True)
    auc, rows = worst["auc"], "held-out" if holdout else "fitted"
    found = f"AUC {auc:.4f} on the {rows} rows, {'below' if auc < limit else 'at least'} {limit}"
    if n_unscored := worst["n_unscored"]:
        found += f", without {plural(n_unscored, 'row')} that got no score"
    if n_keys := len(fit.model.groups.keys):
        lacking = int(fit.model.fitted.sum()) - measured[:, :n_keys].n_unique()
        found += f", leaving out {plural(lacking, 'group')} without both outcomes" if lacking else ""
    return Verdict("min_auc", _subject(fit, worst, worst["outcome"]), auc, limit, auc >= limit, found)


def shift(fit: Fit, current: Fit, limit: float) -> Verdict:
    worst = largest_shift(fit, current)
    if worst is None:
        found = (
            "no coefficient could be compared, since the current model has other terms or groups. To accept this "
            "model, promote it"
        )
        return Verdict("max_coefficient_shift", None, None, limit, False, found)
    row, moved = worst
    found = f"{row['term']!r} moved by {moved:.4g}, {'more than' if moved > limit else 'at most'} {limit}"
    subject = _subject(fit, row, row["outcome"], row["term"])
    return Verdict("max_coefficient_shift", subject, moved, limit, moved <= limit, found)


def unscored(fit: Fit, scores: Scores, limit: float | None) -> Verdict:
    """Over all groups together. A source with no rows counts as wholly unscored."""
    share = Fraction(scores.n_unscored, scores.n_rows) if scores.n_rows else Fraction(1)
    if limit is not None:
        passed, rule = float(share) <= limit, f"the limit is {100 * limit:g}%"
    else:
        n, n_dropped = (int(fit.frame("statistics")[column].sum()) for column in ("n", "n_dropped"))
        if fit.model.spec.structure == "absorbed":  # the rows of levels that were set aside get no score either
            n_dropped += int(fit.frame("statistics")["n_set_aside"].sum())
        dropped = Fraction(n_dropped, n + n_dropped)
        passed, limit = share <= dropped + _UNSCORED_MARGIN and scores.n_scored > 0, float(dropped + _UNSCORED_MARGIN)
        rule = f"the fit dropped {float(dropped):.1%}" + ("" if passed else "; set this gate to allow more")
    found = f"{float(share):.1%} unscored ({rule}). {scores.summary.removesuffix('.')}"
    return Verdict("max_unscored", None, float(share), limit, passed, found)


def drift(fit: Fit, measure: Callable[[], pl.DataFrame], limit: float) -> list[Verdict]:
    """A verdict for the score and for each predictor. `measure` gives the table of `stability`."""
    if fit.model.distributions is None:
        return [_unmeasured("max_psi", limit, "The model is from an earlier release, and lacks the counts to compare.")]
    try:
        table = measure().filter(pl.col("psi").is_not_nan())
    except LogitError as error:
        return [_unmeasured("max_psi", limit, error)]
    verdicts = []
    for worst in table.sort("psi", descending=True).unique("variable", keep="first", maintain_order=True).to_dicts():
        psi, variable = worst["psi"], worst["variable"]
        found = f"{variable!r} has a PSI of {psi:.4g}, {'more than' if psi > limit else 'at most'} {limit}"
        subject = variable if worst["pooled"] else _subject(fit, worst, worst["outcome"], variable)
        verdicts.append(Verdict("max_psi", subject, psi, limit, psi <= limit, found))
    return verdicts or [_unmeasured("max_psi", limit, "No row could be compared.")]
