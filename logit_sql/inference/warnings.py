"""Naming every problem that a fit found in the data, each with its remedy."""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import repeat

import numpy as np
import polars as pl

from logit_sql.design.design import term_label
from logit_sql.design.factors import spelled
from logit_sql.design.profile import Profile
from logit_sql.errors import listing, plural
from logit_sql.expr.nodes import ONE, Array, Layout, Strand, indicator
from logit_sql.families import Multinomial, Ordinal
from logit_sql.inference.collinearity import inflation, is_high
from logit_sql.inference.convert import EVENTS_PER_PARAMETER
from logit_sql.inference.tables import Evidence
from logit_sql.results.model import Model
from logit_sql.results.schemas import result_frame
from logit_sql.solve.linalg import any_of
from logit_sql.sums.aggregates import Cross
from logit_sql.sums.rows import Rows, ask

Finding = tuple[int | np.integer, str, str | None, str]  # group, code, term, message

_FAILURES = {
    "one_outcome": "The outcome has only one value, so no model was fitted.",
    "too_few_rows": "There are no more rows than parameters, so no model was fitted. Use fewer terms or larger groups.",
    "not_converged": "The fit did not converge, so no estimates are given. Look for extreme values or a huge offset, "
    "or use fewer terms.",
}


def warning_table(model: Model, evidence: Evidence, profile: Profile, rows: Rows) -> pl.DataFrame:
    findings = [
        *((int(g), evidence.status[g], None, _FAILURES[evidence.status[g]]) for g in np.flatnonzero(~model.fitted)),
        *_separation(model, rows),
        *_aliasing(model, evidence),
        *_missing(profile),
        *_few_events(model, evidence),
        *_collinearity(model),
        *_changed_levels(model),
    ]
    findings.sort(key=lambda finding: finding[0])
    group, code, term, message = map(list, zip(*findings)) if findings else ([], [], [], [])
    return result_frame(
        "warnings", model.groups, np.array(group, int), {"code": code, "term": term, "message": message}
    )


def _described(model: Model, j: int) -> str:
    parameter = model.parameters[j]
    return parameter.name + ("" if parameter.outcome is None else f" for the outcome {parameter.outcome!r}")


def _class_counts_by_level(model: Model, rows: Rows) -> Array:
    """(classes, groups, levels of all factors in turn)."""
    layout = Layout(tuple(Strand(ONE, f.code, len(f.levels)) for f in model.design.factors.values()))
    wanted = [Cross(indicator(model.outcome.code.equals(k)), layout) for k in range(model.family.n_classes)]
    return np.array(rows.run(ask(wanted, any_of(model.separated))))


def _separation(model: Model, rows: Rows) -> Iterator[Finding]:
    if not model.separated.any():
        return
    factors, classes, label = model.design.factors, model.outcome.names, model.outcome.key.label
    levels = [(variable, name) for variable, factor in factors.items() for name in factor.names]
    counts = _class_counts_by_level(model, rows) if factors else np.zeros((len(classes), len(model.groups), 0))
    lacks = (counts == 0) & (counts.sum(axis=0) > 0) & model.family.present.T[:, :, None]
    if isinstance(model.family, Ordinal):
        lacks &= (counts > 0).sum(axis=0) == 1
    remedy = "Merge levels, drop the term" + (
        ", or use firth=True." if model.options.model == "logit" else " or add data."
    )
    for g in np.flatnonzero(any_of(model.separated)):
        involved = np.flatnonzero(model.separated[g]).tolist()
        names = list(dict.fromkeys(model.parameters[j].name for j in involved if not model.family.constants[j]))
        variables = {variable for j in involved for variable in model.parameters[j].column.term}
        culprits = [(levels[i], classes[k]) for k, i in zip(*np.nonzero(lacks[:, g])) if levels[i][0] in variables]
        for j in involved:
            own = [c for c in culprits if c[0][1] == model.parameters[j].column.level] or culprits
            if own:
                (variable, level), absent = own[0]
                cause = f"no row with {variable.label} = {level!r} has {label} = {absent!r}"
            else:
                which = f"a combination of {listing(names, 5)}" if len(names) > 1 else listing(names) or "the model"
                cause = f"{which} predicts {label} perfectly in some or all rows"
            name = model.parameters[j].name
            yield (
                g,
                "separation",
                name,
                f"{_described(model, j)} has no finite estimate: {cause} (separation). {remedy}",
            )


def _aliasing(model: Model, evidence: Evidence) -> Iterator[Finding]:
    basis, columns = evidence.estimate.basis, model.design.columns
    for g, j in zip(*np.nonzero(basis.aliased & model.fitted[:, None])):
        partners = []
        if basis.change is not None:
            effect = np.abs(basis.change[g, :j, j]) * basis.norms[g, :j]
            partners = [columns[i] for i in np.flatnonzero(effect > 1e-8 * basis.norms[g, j])]
        if not any(column.term for column in partners):
            cause = "is the same in every row" if partners else "is zero in every row"
        else:
            cause = f"is an exact combination of {listing([column.name for column in partners], 6)}"
        yield (
            g,
            "aliased",
            columns[j].name,
            f"{columns[j].name} {cause}, so it was set aside. Drop it from the formula.",
        )
    for variable, has in model.design.present.items():
        if has.shape[1] == 1 and not any(column.term == (variable,) for column in columns):
            level = model.design.factors[variable].names[0]
            message = f"{variable.label} is {level!r} in every row, so it was set aside. Drop it from the formula."
            yield from ((g, "aliased", variable.label, message) for g in range(len(has)))


def _missing(profile: Profile) -> Iterator[Finding]:
    for name, counts in profile.missing.items():
        for g in np.flatnonzero(counts):
            yield (g, "missing", name, f"{name} is missing in {plural(counts[g], 'row')}, which the fit leaves out.")


def limiting_count(model: Model, class_counts: Array) -> tuple[Array, Array]:
    """The count that limits precision in each group, and the number of slopes that it must support."""
    slopes = (model.shown & ~model.aliased & ~model.family.constants).sum(axis=1)
    if isinstance(model.family, Ordinal):
        return class_counts.sum(axis=1) - class_counts.max(axis=1), slopes
    present = model.family.present
    return np.where(present, class_counts, np.inf).min(axis=1), slopes // np.maximum(present.sum(axis=1) - 1, 1)


def _few_events(model: Model, evidence: Evidence) -> Iterator[Finding]:
    counts, options = evidence.class_counts, model.options
    fewest, slopes = limiting_count(model, counts)
    remedy = "Use fewer terms or more data" + (
        ", or firth=True." if options.model == "logit" and not options.firth else "."
    )

    @cache  # thousands of groups share a few messages
    def message(count: float, size: int, events_are_rarer: bool) -> str:
        if options.binary:
            what = plural(count, "event" if events_are_rarer else "non-event")
        else:
            what = (
                plural(count, "row")
                + (" outside the largest" if options.model == "ordinal" else " in the smallest")
                + " class"
            )
        return (
            f"The data has {what} for {plural(size, 'parameter')}, fewer than {EVENTS_PER_PARAMETER} each, "
            f"so estimates may be unstable. {remedy}"
        )

    at = np.flatnonzero(model.fitted & (fewest < EVENTS_PER_PARAMETER * slopes))
    facts = fewest[at].tolist(), slopes[at].tolist(), (counts[at, 1] <= counts[at, 0]).tolist()
    return zip(at.tolist(), repeat("few_events"), repeat(None), map(message, *facts))


def _collinearity(model: Model) -> Iterator[Finding]:
    # A square or an interaction is bound to be correlated with its parts, and that does no harm.
    uses = Counter(name for term in model.of_term for name in {c for v in term for c in v.columns})
    terms = list(model.of_term)
    own = np.array([all(uses[name] == 1 for v in term for name in v.columns) for term in terms], bool)
    if len(terms) < 2 or not own.any() or not model.family.intercept:
        return
    vif, df = inflation(model)
    for g, t in zip(*np.nonzero(is_high(vif, df) & own)):
        label = term_label(terms[t])
        message = (
            f"{label} is nearly a combination of the other predictors (variance inflation {vif[g, t]:,.3g}), "
            "so its estimate is imprecise. Drop or combine the predictors that overlap."
        )
        yield g, "collinearity", label, message


def _changed_levels(model: Model) -> Iterator[Finding]:
    chosen = [(v.label, f, model.design.references[v]) for v, f in model.design.factors.items() if model.groups.keys]
    if isinstance(model.family, Multinomial):
        chosen.append((model.outcome.key.label, model.outcome, model.family.baselines))
    for label, factor, references in chosen:
        for g in np.flatnonzero(model.fitted & (references != factor.reference)):
            usual, used = factor.names[factor.reference], factor.names[references[g]]
            yield (g, "reference", label, f"No row has {label} = {usual!r}, so the reference level is {used!r}.")
    if len(model.options.levels) > len(model.outcome.levels):
        known = {name.casefold() for name in model.outcome.names}
        empty = listing(spelled(v) for v in model.options.levels if spelled(v).casefold() not in known)
        message = f"No row has {model.outcome.key.label} = {empty}, so there is no threshold for it."
        yield from ((g, "empty_class", None, message) for g in range(len(model.groups)))
