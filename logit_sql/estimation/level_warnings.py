"""The warnings about a factor's levels and an outcome's classes."""

from collections.abc import Iterator

import numpy as np

from logit_sql.design.factors import spelled
from logit_sql.design.levels import like_identifier, near_duplicates
from logit_sql.errors import listing
from logit_sql.estimation.record import Estimation, Finding
from logit_sql.expr.precision import in_both_precisions
from logit_sql.model.model import Model
from logit_sql.model.precision import numeric_levels
from logit_sql.options import EXCLUDED_BY_MATCHED, Options

_MANY_LEVELS, _THIN = 20, 10  # levels, and rows for each, from which a factor's dummies bias the other estimates


def doubtful_levels(model: Model, estimation: Estimation) -> Iterator[Finding]:
    """What an unpenalised fit would refuse. It concerns the rows of all groups, so the first one carries it."""
    for variable, factor in model.design.factors.items():
        if message := like_identifier(variable, factor.values, estimation.class_counts.sum()):
            yield 0, "identifier", variable.label, f"{message} If it is one, leave it out with - {variable.source}."
        if message := near_duplicates(variable, factor.key, factor.values):
            yield 0, "similar_levels", variable.label, f"{message} The fit keeps them apart."


def levels_in_two_precisions(model: Model) -> Iterator[Finding]:
    """Stacking a Float32 column on a Float64 one leaves two values for each number."""
    for key, levels in numeric_levels(model):
        if pair := in_both_precisions(levels):
            message = (
                f"{key.label} has the values {pair[0]!r} and {pair[1]!r}, which are one number in double and in single "
                "precision. The fit keeps them apart. Round the column, or cast it to single precision."
            )
            yield 0, "similar_levels", key.label, message


def as_matched(name: str, options: Options) -> str:
    """The options of a conditional logit, with what else must change for it to be allowed."""
    link = "" if options.kind.link.log_odds else " with model='logit'"
    given = [own for own in EXCLUDED_BY_MATCHED if getattr(options, own)]
    return f"matched={name!r}{link}" + (f" in place of {' and '.join(given)}" if given else "")


def thin_levels(model: Model, estimation: Estimation) -> Iterator[Finding]:
    options, n = model.options, estimation.class_counts.sum(axis=1)
    if not options.kind.binary:
        return
    for variable, has in model.design.present.items():
        if has.shape[1] < _MANY_LEVELS:
            continue
        if model.design.factors[variable].key.bins or (variable,) not in model.of_term or len(model.of_term) < 2:
            continue
        # A level that absorbed levels or matched sets explain has no coefficient.
        aliased = model.aliased[:, model.of_term[variable,]].sum(axis=1)
        n_levels, name = has.sum(axis=1) - aliased * bool(model.spec.structure), variable.columns[0]
        for g in np.flatnonzero((n_levels >= _MANY_LEVELS) & (n < _THIN * n_levels)):
            message = (
                f"{variable.label} has {n_levels[g]:,} levels of about {n[g] / n_levels[g]:.2g} rows each. A "
                f"coefficient for each biases the other estimates away from zero. {_thin_remedy(name, model)}"
            )
            yield g, "few_rows_per_level", variable.label, message


def _thin_remedy(name: str, model: Model) -> str:
    if model.spec.structure or model.options.strata or model.options.sampling_weights:
        return "Merge its levels (min_level_rows pools rare ones), or leave it out."
    return (
        f"Use {as_matched(name, model.options)} to compare rows within levels without that bias, or (1 | {name}) for "
        f"a random intercept. absorb=[{name!r}] is this same fit without the levels' coefficients, and suits levels "
        "of many rows."
    )


def changed_levels(model: Model) -> Iterator[Finding]:
    design = model.design
    chosen = [(v.label, factor, design.references[v], design.present[v]) for v, factor in design.factors.items()]
    if model.family.equation_per_class:
        chosen.append((model.outcome.key.label, model.outcome, model.family.baselines, model.family.present))
    for label, factor, references, present in chosen:
        for g in np.flatnonzero(model.fitted & (references != factor.reference)):
            usual, used = f"{label} = {factor.names[factor.reference]!r}", factor.names[references[g]]
            absent = f"No row has {usual}" if factor.pooling is None else f"Too few rows have {usual}"
            cause = f"The rows with {usual} lack an outcome" if present[g, factor.reference] else absent
            yield (g, "reference", label, f"{cause}, so the reference level is {used!r}.")
    if len(model.options.levels) > len(model.outcome.levels):
        known = {name.casefold() for name in model.outcome.names}
        empty = listing(spelled(v) for v in model.options.levels if spelled(v).casefold() not in known)
        message = f"No row has {model.outcome.key.label} = {empty}, so there is no threshold for it."
        yield from ((g, "empty_class", None, message) for g in range(len(model.groups)))
