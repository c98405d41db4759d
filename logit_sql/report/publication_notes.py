"""What a reader needs to know of a model, under its table."""

from collections.abc import Iterable, Iterator

import numpy as np

from logit_sql.design.factors import OTHER
from logit_sql.errors import plural
from logit_sql.formula.terms import Term
from logit_sql.model.model import Model
from logit_sql.postestimation.conditional import ConditionalEffects
from logit_sql.postestimation.crude import is_main_effect
from logit_sql.postestimation.labels import Labels
from logit_sql.report import structure
from logit_sql.report.wording import MOST_GROUPS_SHOWN, Row, method_name, p_clause, rows_of

NOT_ESTIMABLE = {
    "separated": "There is no finite estimate, because some outcomes are predicted perfectly (separation).",
    "aliased": "There is no estimate, because the term is constant or a combination of others.",
}
# By warning code. A table is read without the fit's warnings, so it carries those that bear on its figures.
_CAUTIONS = {
    "few_events": "There are few events for the number of parameters, so the estimates may be unstable.",
    "several_peaks": "The penalised likelihood has several peaks, and the figures rest on the highest that was found.",
    "collinearity": "Some predictors are nearly combinations of the others, so their adjusted estimates are imprecise.",
    "few_clusters": "The standard errors rest on few independent units, so the intervals may be too narrow.",
    "few_rows_per_level": "With so few observations for each level, the odds ratios are biased away from 1.",
}


def outcome_class(labels: Labels, position: int) -> str:
    return labels.value(labels.model.outcome.key.label, labels.model.outcome.names[position])


def _outcome(labels: Labels) -> str:
    model, options = labels.model, labels.model.options
    name, classes = labels.column(model.outcome.key.label), range(len(model.outcome.names))
    if options.kind.ordered:
        order = " < ".join(outcome_class(labels, k) for k in classes)
        return f"Proportional-odds regression; odds ratios are for a higher category of {name} ({order})."
    if options.kind.equation_per_class:
        return f"Multinomial logistic regression of {name}; events are observations in the category compared."
    method = method_name(model, "Logistic regression")
    if options.trials:
        return f"{method} of {name} out of {labels.column(options.trials)}; n counts trials."
    event, other = outcome_class(labels, 1), outcome_class(labels, 0)
    return f"{method} of {name}" + ("." if event in ("1", "true") else f" ({event} vs {other}).")


def _span(counts: Iterable[float]) -> str:
    """A count, or its range over the groups."""
    ordered = sorted(counts)
    return " to ".join(f"{count:,.0f}" for count in dict.fromkeys(ordered[:1] + ordered[-1:]))


def _variance(labels: Labels, groups: list[int]) -> Iterator[str]:
    model = labels.model
    for group in groups[:MOST_GROUPS_SHOWN]:
        row = structure.variance_of(model, group)
        facts = [f"standard deviation {structure.stated(model, row, 'std_dev', 'CI')}"]
        if row["std_dev"]:
            facts += [f"intraclass correlation {row['icc']:.3f}", f"median odds ratio {row['median_odds_ratio']:.2f}"]
            facts.append(f"likelihood-ratio test against no random intercept, {p_clause(row['p_value'])}")
        which = f" ({model.groups.describe(group)})" * (len(groups) > 1)
        yield f"Random intercept{which}: {'; '.join(facts)}."


def _structure(labels: Labels, statistics: dict[int, Row]) -> Iterator[str]:
    model, options = labels.model, labels.model.options
    groups = [group for group in statistics if model.fitted[group]]
    if not model.spec.structure or not groups:
        return
    n_sets, n_aside = (sum(statistics[g][name] or 0 for g in groups) for name in ("n_sets", "n_set_aside"))
    where, aside = structure.within(model, labels.column), plural(n_aside, "observation")
    factors = [
        f"{labels.column(own.variable.label)} ({_span(np.isfinite(own.effects[groups]).sum(axis=1))} levels)"
        for own in model.spec.intercepts
    ]
    if options.matched:
        sets = f"{labels.column(options.matched)}; {plural(n_sets, 'set')} with both outcomes"
        yield f"All odds ratios are {where} ({sets})."
        yield from [f"The counts include {aside} in sets with one outcome, which add no information."] * bool(n_aside)
    elif options.absorb:
        yield f"All odds ratios are {where}, with fixed effects for {' and '.join(factors)}."
        yield from [f"The counts exclude {aside} in levels with one outcome."] * bool(n_aside)
    else:
        yield f"All odds ratios are conditional on the random intercept for {' and '.join(factors)}."
        yield from _variance(labels, groups)


def _errors(labels: Labels, statistics: dict[int, Row]) -> Iterator[str]:
    model, options = labels.model, labels.model.options
    if structure.has_survey_design(model):
        design = structure.survey_design(model, next(iter(statistics.values())), labels.column)
        yield f"Intervals and p-values allow for the survey design, by linearisation: {design}."
        if any(structure.domain_line(model, row) for row in statistics.values()):
            yield "The observations are analysed as a domain of the whole design."
    elif options.cluster:
        counts = [] if model.n_clusters is None else model.n_clusters[model.fitted].tolist()
        how_many = f" ({_span(counts)} clusters)" if counts else ""
        yield f"Intervals and p-values allow for clustering by {labels.column(options.cluster)}{how_many}."
    elif options.robust:
        yield "Intervals and p-values use robust (sandwich) standard errors."
    if options.firth:
        yield "Estimates use Firth's penalised likelihood."
    if options.profiled:
        yield f"Intervals are from the {'penalised ' * options.firth}profile likelihood."


def _cautions(model: Model, groups: list[int]) -> Iterator[str]:
    """The table is of one group, or of all."""
    warnings = model.tables["warnings"]
    codes = {row["code"] for row in rows_of(model, warnings, groups[0])} if len(groups) == 1 else set(warnings["code"])
    for code, caution in _CAUTIONS.items():
        if code in codes:
            yield caution if len(groups) == 1 else f"In some or all groups, {caution[0].lower()}{caution[1:]}"


def model_notes(labels: Labels, statistics: dict[int, Row]) -> Iterator[str]:
    """`statistics` has a row for each group in the table."""
    n, n_dropped = (sum(row[name] or 0 for row in statistics.values()) for name in ("n", "n_dropped"))
    options, offsets = labels.model.options, labels.model.spec.formula.offsets
    yield _outcome(labels)
    yield from _structure(labels, statistics)
    if offsets:
        yield f"Every estimate allows for {' and '.join(offset.label for offset in offsets)}."
    if options.weights:
        yield f"Records are counted by the frequency weight {labels.column(options.weights)}."
    if options.sampling_weights:
        yield (
            f"Odds ratios and percentages are weighted by {labels.column(options.sampling_weights)}; counts are not. "
            f"N (unweighted) = {n:,}."
        )
    yield from _errors(labels, statistics)
    yield from _cautions(labels.model, list(statistics))
    if n_dropped:
        yield f"{plural(n_dropped, 'observation')} with missing values {'was' if n_dropped == 1 else 'were'} excluded."


def _interaction(effects: ConditionalEffects, term: Term) -> Iterator[str]:
    """A product is a ratio of odds ratios only beside the terms that it multiplies."""
    terms = {frozenset(own) for own in effects.model.of_term}
    lacking = [v for v in term if frozenset(term) - {v} not in terms]
    if not lacking:
        yield "Interaction: each figure is a ratio of odds ratios."
    elif len(term) == 2 and len(lacking) == 1 and lacking[0] in effects.model.design.factors:
        yield "Nested term: each figure is an odds ratio within one level of the factor."
    elif term != effects.as_intercepts:
        yield "Product term: the model lacks some of its main effects or lower interactions."


def term_notes(effects: ConditionalEffects, term: Term) -> Iterator[str]:
    model = effects.model
    if len(term) == 1 and not is_main_effect(effects, term):
        yield "To be read only together with the other terms made from the same variable."
    if len(term) > 1:
        yield from _interaction(effects, term)
    for variable in term:
        factor, least = model.design.factors.get(variable), model.options.min_level_rows
        if variable.transform and variable in model.spec.bases:
            kind = "a natural cubic spline" if variable.transform.name == "ns" else "a polynomial"
            yield f"Modelled as {kind}; odds ratios compare the values shown."
        elif variable.role == "gap":
            yield "Missing values were set to the mean; the adjusted odds ratio compares them with that value."
        elif factor and least and OTHER in factor.levels[-2:]:
            yield f"Levels with fewer than {least:,} observations are pooled."


def whole_test_note(model: Model, term: Term, test: str, adjusted: bool) -> str:
    name = "Wald" if test == "wald" else "Penalised likelihood-ratio" if model.options.firth else "Likelihood-ratio"
    scope = ", over all outcome categories" * model.options.kind.equation_per_class
    scope += ", leaving out its interactions" * (adjusted and any(set(term) < set(t) for t in model.of_term))
    return f"{name} test of the variable as a whole{scope}."
