"""Naming every problem that a fit found in the data, each with its remedy."""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import repeat

import numpy as np
import polars as pl

from logit_sql.aggregate.rows import Rows
from logit_sql.convert import EVENTS_PER_PARAMETER
from logit_sql.design.census import Census
from logit_sql.design.design import term_label
from logit_sql.design.factors import Groups
from logit_sql.errors import listing, plural
from logit_sql.estimation.collinearity import inflation, is_high, may_be_high
from logit_sql.estimation.covariance import ENOUGH_CLUSTERS, FEWEST_CLUSTERS
from logit_sql.estimation.level_warnings import changed_levels, doubtful_levels, levels_in_two_precisions, thin_levels
from logit_sql.estimation.record import Estimation, Finding
from logit_sql.estimation.separation_causes import separation_messages
from logit_sql.expr.nodes import Array
from logit_sql.formula.terms import Variable
from logit_sql.model.model import Model
from logit_sql.model.schemas import result_frame
from logit_sql.solve.linalg import any_of

_FAILURES = {
    "one_outcome": "The outcome has only one value, so no model was fitted.",
    "too_few_rows": "There are no more rows than parameters, so no model was fitted. Use fewer terms or larger groups.",
    "too_few_clusters": f"There are fewer than {FEWEST_CLUSTERS} clusters or rows of counts, too few for robust "
    "errors, so no estimates are given. Use larger groups.",
    "too_few_for_folds": "There are too few rows, clusters or events to choose the strength by cross-validation, so "
    "no model was fitted. Give strength.",
    "no_variance": "The variance of the random intercept has no finite estimate, so no estimates are given.",
    "not_converged": "The fit did not converge, so no estimates are given. Look for extreme values or a huge offset, "
    "use fewer terms, or raise max_iter.",
}


def warning_table(model: Model, estimation: Estimation, rows: Rows) -> pl.DataFrame:
    return findings_table(model, findings_of(model, estimation, rows))


def findings_of(model: Model, estimation: Estimation, rows: Rows) -> list[Finding]:
    findings: list[Finding] = [
        (int(g), estimation.status[g], None, _FAILURES[estimation.status[g]]) for g in np.flatnonzero(~model.fitted)
    ]
    in_data = [*_missing(model, estimation.observations.census), *_tied_knots(model), *levels_in_two_precisions(model)]
    if model.options.penalty:  # it is itself the remedy for separation, aliasing, collinearity and few events
        findings += [*in_data, *doubtful_levels(model, estimation)]
    else:
        findings += [
            *_separation(model, rows),
            *_aliasing(model, estimation),
            *in_data,
            *_doubtful_errors(model, estimation),
            *thin_levels(model, estimation),
            *_several_peaks(model, estimation),
            *_few_events(model, estimation),
            *_collinearity(model, estimation),
            *changed_levels(model),
        ]
    return findings


@cache
def _no_findings() -> pl.DataFrame:
    return result_frame("warnings", Groups(), np.zeros(0, int), {})


def findings_table(model: Model, findings: list[Finding]) -> pl.DataFrame:
    if not findings and not model.groups.keys:
        return _no_findings().clone()
    findings = sorted(findings, key=lambda finding: finding[0])
    group, code, term, message = map(list, zip(*findings)) if findings else ([], [], [], [])
    return result_frame(
        "warnings", model.groups, np.array(group, int), {"code": code, "term": term, "message": message}
    )


def _separation(model: Model, rows: Rows) -> Iterator[Finding]:
    untested = " With robust errors, no joint test that includes it has a value." if model.options.robust else ""
    for g, term, message in separation_messages(model, rows):
        yield g, "separation", term, message + untested


def _doubtful_errors(model: Model, estimation: Estimation) -> Iterator[Finding]:
    if not model.options.robust:
        return
    units = f"clusters of {model.options.cluster}" if model.options.cluster else "rows of counts"
    if estimation.n_units is not None:
        for g in np.flatnonzero(model.fitted & (estimation.n_units < ENOUGH_CLUSTERS)):
            message = (
                f"The standard errors rest on {estimation.n_units[g]:.0f} {units}. With fewer than {ENOUGH_CLUSTERS} "
                "they tend to be too small, so treat a p-value near your threshold as unproven."
            )
            yield g, "few_clusters", None, message
    lacking = model.sound & estimation.no_std_error
    for g in np.flatnonzero(any_of(lacking)):
        names = list(dict.fromkeys(model.parameters[j].name for j in np.flatnonzero(lacking[g])))
        message = (
            f"There is no robust standard error for {listing(names, 5)}: the model fits the total of each of the "
            f"{'rows' if estimation.n_units is None else units} involved exactly. Drop the term that tells them apart."
        )
        yield g, "no_std_error", names[0] if len(names) == 1 else None, message


def _several_peaks(model: Model, estimation: Estimation) -> Iterator[Finding]:
    if not model.options.firth:
        return
    in_fit = model.fitted & estimation.solution.several_peaks
    for g in np.flatnonzero(in_fit | any_of(estimation.several_peaks)):
        names = [] if in_fit[g] else [model.parameters[j].name for j in np.flatnonzero(estimation.several_peaks[g])]
        what = f"The limits or tests of {listing(names, 5)}" if names else "The estimates"
        message = (
            f"Firth's penalised likelihood has several peaks. {what} rest on the highest that was found, which "
            "cannot be proved the highest of all. A few rows decide them: use fewer terms, or transform skewed ones."
        )
        yield g, "several_peaks", names[0] if len(names) == 1 else None, message


def _aliasing(model: Model, estimation: Estimation) -> Iterator[Finding]:
    basis = estimation.solution.basis
    if not basis.aliased.any() and all(has.shape[1] > 1 for has in model.design.present.values()):
        return
    columns = model.design.columns
    fillings, n = (
        model.spec.learned.fillings if model.spec.learned else {},
        estimation.observations.census.outcome.counts,
    )

    def lacks_values(variable: Variable, g: int) -> bool:
        return variable in fillings and fillings[variable].input_gaps[g].max() >= n[g].sum()

    for g, j in zip(*np.nonzero(basis.aliased & model.fitted[:, None])):
        partners = []
        if basis.change is not None:
            effect = np.abs(basis.change[g, :j, j]) * basis.norms[g, :j]
            partners = [columns[i] for i in np.flatnonzero(effect > 1e-8 * basis.norms[g, j])]
        if any(lacks_values(variable, g) for variable in columns[j].term):
            cause = "is missing in every row"
        elif model.options.absorb and not basis.norms[g, j]:
            cause = "is zero in every row used"
        elif model.options.absorb:
            others = f" and {listing([column.name for column in partners], 6)}" if partners else ""
            cause = f"is explained by the levels of {listing(model.options.absorb)}{others} in the rows used"
        elif not any(column.term for column in partners):
            cause = "is the same in every row" if partners else "is zero in every row"
        else:
            cause = f"is an exact combination of {listing([column.name for column in partners], 6)}"
        # The term that marks a number's gaps is not in the formula, and the terms that it repeats do its work.
        remedy = "" if columns[j].name.endswith("[(missing)]") else " Drop it from the formula."
        yield g, "aliased", columns[j].name, f"{columns[j].name} {cause}, so it was set aside.{remedy}"
    for variable, has in model.design.present.items():
        if has.shape[1] == 1 and not any(column.term == (variable,) for column in columns):
            factor, remedy = model.design.factors[variable], "Drop it from the formula."
            if factor.key.bins and factor.values:
                remedy = "Choose cuts inside its range, with cut()."
            elif factor.other is not None:
                remedy = "Lower min_level_rows, or drop it from the formula."
            message = f"{variable.label} is {factor.names[0]!r} in every row, so it was set aside. {remedy}"
            yield from ((g, "aliased", variable.label, message) for g in range(len(has)))


def _missing(model: Model, census: Census) -> Iterator[Finding]:
    for name, counts in census.missing.items():
        remedy = " missing='keep' would keep them." if model.spec.keeping_would_help(name) else ""
        for g in np.flatnonzero(counts):
            message = f"{name} is missing in {plural(counts[g], 'row')}, which the fit leaves out.{remedy}"
            yield g, "missing", name, message


def _tied_knots(model: Model) -> Iterator[Finding]:
    learned = model.spec.learned
    for variable, spline in learned.splines.items() if learned else ():
        asked = learned.constants[variable].shape[1] - 1 if learned else 0
        has_range = np.isfinite(spline.knots).sum(axis=1) > 1  # a constant or empty column is reported as aliased
        for g in np.flatnonzero(model.fitted & (spline.n_columns < asked) & has_range):
            knots = ", ".join(f"{knot:.6g}" for knot in spline.knots[g] if np.isfinite(knot))
            message = (
                f"Some knots of {variable.label} fall on each other or on a boundary, so it has "
                f"{plural(spline.n_columns[g], 'column')} in place of {asked}. With the boundaries, they are {knots}. "
                "Place them yourself with knots=[...]."
            )
            yield g, "tied_knots", variable.label, message


def limiting_count(model: Model, class_counts: Array) -> tuple[Array, Array]:
    """The count that limits precision in each group, and the number of slopes that it must support."""
    slopes = (model.shown & ~model.aliased & ~model.family.constants).sum(axis=1)
    family = model.family
    n_equations = np.maximum(family.present.sum(axis=1) - 1, 1) if family.equation_per_class else 1
    return family.limiting_count(class_counts), slopes // n_equations


def _few_events(model: Model, estimation: Estimation) -> Iterator[Finding]:
    counts, options = estimation.class_counts, model.options
    fewest, slopes = limiting_count(model, counts)
    if not len(at := np.flatnonzero(model.fitted & (fewest < EVENTS_PER_PARAMETER * slopes))):
        return iter(())
    remedy = "Use fewer terms or more data" + (
        ", or firth=True."
        if options.kind.log_odds and not (options.firth or options.robust or model.spec.structure)
        else "."
    )

    @cache  # thousands of groups share a few messages
    def message(count: float, size: int, events_are_rarer: bool) -> str:
        if options.kind.binary:
            what = plural(count, "event" if events_are_rarer else "non-event")
        else:
            what = (
                plural(count, "row")
                + (" outside the largest" if options.kind.ordered else " in the smallest")
                + " class"
            )
        return (
            f"The data has {what} for {plural(size, 'parameter')}, fewer than {EVENTS_PER_PARAMETER} each, "
            f"so estimates may be unstable. {remedy}"
        )

    facts = fewest[at].tolist(), slopes[at].tolist(), (counts[at, 1] <= counts[at, 0]).tolist()
    return zip(at.tolist(), repeat("few_events"), repeat(None), map(message, *facts))


def _collinearity(model: Model, estimation: Estimation) -> Iterator[Finding]:
    if not model.family.intercept or not len(groups := may_be_high(model, estimation.solution)):
        return
    # A square or an interaction is bound to be correlated with its parts, and that does no harm.
    written = set(model.spec.formula.terms)
    uses = Counter(name for term in written for name in {c for v in term for c in v.columns})
    terms = list(model.of_term)
    own = np.array([term in written and all(uses[c] == 1 for v in term for c in v.columns) for term in terms], bool)
    if len(terms) < 2 or not own.any():
        return
    vif, df = inflation(model, groups)
    for g, t in zip(*np.nonzero(is_high(vif, df) & own)):
        label = term_label(terms[t])
        message = (
            f"{label} is nearly a combination of the other predictors (variance inflation {vif[g, t]:,.3g}), "
            "so its estimate is imprecise. Drop or combine the predictors that overlap."
        )
        yield groups[g], "collinearity", label, message
