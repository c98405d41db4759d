"""What is said of rows that belong together: a survey's design, matched sets, absorbed effects, a random intercept."""

from collections.abc import Callable, Iterator

import numpy as np

from logit_sql.errors import plural
from logit_sql.model.model import Model
from logit_sql.report import wording
from logit_sql.report.wording import Row, figure, p_clause

Naming = Callable[[str], str]  # what to call a column
_RESULTS = ("set_aside", "zero_variance")


def problems(model: Model, group: int, warnings: list[Row]) -> list[Row]:
    """The warnings, but for those that this module tells as results."""
    return [warning for warning in warnings if warning["code"] not in _RESULTS or not model.fitted[group]]


def of_predictors(model: Model, statistics: Row) -> Row:
    """Without the measures that would credit the predictors with what the levels or the matching explain."""
    return statistics | dict.fromkeys(("accuracy", "r2_mcfadden") if model.spec.structure else ())


def within(model: Model, named: Naming = str) -> str:
    """Where the rows are that a coefficient compares."""
    if model.options.matched:
        return "within a matched set"
    names = [named(variable.label) for variable in model.spec.level_keys]
    if model.spec.structure == "random":  # a term may be constant within levels, and so compare different ones
        return f"at the same {names[0]} effect"
    return f"within the same {' and '.join(names)}" if names else ""


def has_survey_design(model: Model) -> bool:
    """Weights alone are a design too, but one with nothing to describe."""
    return model.design_df is not None and bool(model.options.strata or model.options.cluster)


def survey_design(model: Model, statistics: Row, named: Naming = str) -> str:
    """Such as "31 sampling units (psu) in 15 strata (stratum); t on 16 design df"."""
    options, n_strata, df = model.options, statistics["n_strata"], statistics["design_df"]
    units = f"{df + n_strata:,} sampling units ({named(options.cluster) if options.cluster else 'the rows'})"
    strata = ", not stratified"
    if options.strata:
        strata = f" in {n_strata:,} {'stratum' if n_strata == 1 else 'strata'} ({named(options.strata)})"
    return f"{units}{strata}; t on {df:,} design df"


def domain_line(model: Model, statistics: Row) -> str:
    options = model.options
    chosen = [f"the subset {options.subset}" if isinstance(options.subset, str) else "the subset"]
    chosen *= options.subset is not None
    chosen += ["the group"] * bool(model.groups.keys) + ["complete rows"] * bool(statistics["n_dropped"])
    if not chosen:
        return ""
    return f"The fit is of a domain ({'; '.join(chosen)}). Units with no rows in it still count in the design."


def _error_lines(model: Model, group: int, statistics: Row) -> Iterator[str]:
    options = model.options
    if has_survey_design(model):
        yield f"Standard errors follow the survey design: {survey_design(model, statistics)}."
    elif options.cluster and model.n_clusters is not None:
        count = model.n_clusters[group]
        yield f"Standard errors are clustered by {options.cluster} ({count:,.0f} clusters; t on {count - 1:,.0f} df)."
    elif options.cluster:
        yield f"Standard errors are clustered by {options.cluster}. Fit the model again for t intervals."
    elif options.robust:
        df = "" if model.design_df is None else f", with t on {model.design_df[group]:,.0f} design df"
        unit = ", with the matched set as the unit" * bool(options.matched)
        yield f"Standard errors are robust ({options.vcov or 'for sampling weights'}){df}{unit}."
    elif options.profiled:
        yield f"Intervals are from the {'penalised ' * options.firth}profile likelihood."
    if model.design_df is not None and (domain := domain_line(model, statistics)):
        yield domain


def method_lines(model: Model, group: int, statistics: Row) -> Iterator[str]:
    """How the rows are weighted, and how the intervals are found."""
    options = model.options
    if options.weights:
        yield f"Each row of the source is counted {options.weights} times."
    if options.sampling_weights:
        yield f"Estimates and shares are weighted by {options.sampling_weights}; counts of rows are not."
    if not options.penalty:
        yield from _error_lines(model, group, statistics)


def _measures(model: Model) -> str:
    return "Odds ratios" if model.options.kind.odds_ratios else "Coefficients"


def _matched_lines(model: Model, statistics: Row) -> Iterator[str]:
    used, n_aside = plural(statistics["n_sets"], "set"), statistics["n_set_aside"]
    aside = f"Set aside: {plural(n_aside, 'row')} in sets with one outcome." if n_aside else "None is set aside."
    yield f"Matched on {model.options.matched}: {used} with both outcomes. {aside}"
    yield "Odds ratios compare rows of the same set. There is no intercept, and so no baseline probability."


def _absorbed_lines(model: Model, group: int, statistics: Row) -> Iterator[str]:
    used, aside = [], []
    for own in model.spec.intercepts:
        used.append(f"{own.variable.label} ({plural(np.isfinite(own.effects[group]).sum(), 'level')})")
        if n_levels := np.isinf(own.effects[group]).sum():
            aside.append(f"{plural(n_levels, 'level')} of {own.variable.label}")
    yield f"Absorbed, with an effect for each level used: {', '.join(used or model.options.absorb)}."
    if n_aside := statistics["n_set_aside"]:
        rows = plural(n_aside, f"further {wording.observation(model)}")
        yield f"Set aside for having one outcome: {' and '.join(aside) or 'levels'}, with {rows}."
    yield f"{_measures(model)} compare rows {within(model)}. The levels' effects take the intercept's place."


def variance_of(model: Model, group: int) -> Row:
    assert model.variance_components is not None
    (row,) = wording.rows_of(model, model.variance_components, group)
    return row


def stated(model: Model, row: Row, name: str, interval: str = "interval") -> str:
    """An estimate of the variance components, with its interval."""
    middle, low, high = (
        "0" if value == 0 else "infinity" if value == np.inf else figure(value) or "?"
        for value in (row[name + end] for end in ("", "_low", "_high"))
    )
    return f"{middle} ({wording.level_label(model)} {interval} {low} to {high})"


def _random_lines(model: Model, group: int, explained: bool) -> Iterator[str]:
    row = variance_of(model, group)
    if row["std_dev"] is None:
        return
    name, scale = row["variable"], "log-odds" if model.options.kind.log_odds else model.family.link.scale
    start = f"Random intercept for {name} ({plural(row['n_levels'], 'level')})"
    yield f"{start}: standard deviation {stated(model, row, 'std_dev')} on the {scale} scale."
    if row["std_dev"] == 0:
        yield (
            f"A variance of zero is a result: the levels of {name} differ no more than chance would make them, so the "
            "estimates are the plain model's. The interval shows how much variation the data still allow."
        )
        return
    meaning = f": the share of the unexplained variation, on the latent scale, that lies between levels of {name}"
    yield f"Intraclass correlation (ICC) {stated(model, row, 'icc')}{meaning * explained}."
    if row["median_odds_ratio"] is not None:
        meaning = ": for like rows in two levels drawn at random, the median ratio of the higher odds to the lower"
        yield f"Median odds ratio {stated(model, row, 'median_odds_ratio')}{meaning * explained}."
    differ = "differ" if row["p_value"] < 1 - model.options.conf_level else "have not been shown to differ"
    test = f"likelihood ratio {row['statistic']:,.2f} against the plain model, {p_clause(row['p_value'])}"
    yield f"The levels {differ} by more than chance ({test})."
    wider = f" Averaged over the population, they would be nearer to {int(model.options.kind.odds_ratios)}."
    yield f"{_measures(model)} are conditional on the level: they compare rows {within(model)}.{wider * explained}"


def structure_lines(model: Model, group: int, statistics: Row, explained: bool = False) -> Iterator[str]:
    if model.spec.structure == "matched":
        yield from _matched_lines(model, statistics)
    elif model.spec.structure == "absorbed":
        yield from _absorbed_lines(model, group, statistics)
    elif model.spec.structure == "random":
        yield from _random_lines(model, group, explained)
