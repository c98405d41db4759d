"""A spline or polynomial in plain language, as one variable. Its coefficients mean nothing singly."""

from collections.abc import Iterator

from logit_sql.design.design import term_label
from logit_sql.errors import listing
from logit_sql.estimation.wald import wald_test
from logit_sql.formula.terms import Term, Variable
from logit_sql.model.model import Model
from logit_sql.report import phrases, wording
from logit_sql.report.findings import Findings
from logit_sql.report.shape import bound, heights, knots_of, parameters_of, shape_words
from logit_sql.report.wording import interval, p_clause, ratio_figure

_MOST_NOTES = 10


def basis_notes(model: Model, group: int) -> Iterator[str]:
    learned = model.spec.learned
    for variable in list(learned.splines)[:_MOST_NOTES] if learned else ():
        knots = list(map(bound, knots_of(model, group, variable)))
        inner = f"knots at {'; '.join(knots[1:-1])}" if len(knots) > 2 else "no inner knots"
        yield f"{variable.label} has {inner}, and is straight below {knots[0]} and above {knots[-1]}."
    if model.spec.bases:
        labels = listing([variable.label for variable in model.spec.bases], 3)
        see = "odds_ratios() or " * model.options.kind.odds_ratios + "plot('curve')"
        see = phrases.where_to_look(model) if model.spec.structure else see
        yield f"The rows of {labels} are parts of a curve, not to be read singly. See {see}."


def _tests(findings: Findings, group: int, variable: Variable, outcome: str | None) -> Iterator[str]:
    model, alpha = findings.model, 1 - findings.model.options.conf_level
    if model.covariance_factor is None:
        return
    if (p := wald_test(model, parameters_of(model, variable, outcome))["p_value"][group]) >= 0:
        verdict = "is clear" if p < alpha else "is uncertain, so its shape may be chance"
        yield f"As a whole, the association {verdict} (Wald test, {p_clause(p)})."
    if (p := findings.nonlinearity(group, variable)) is not None:
        verdict = "departs from" if p < alpha else "has not been shown to depart from"
        scope = " over all outcomes" * (outcome is not None)
        yield f"It {verdict} a straight line (test of non-linearity{scope}, {p_clause(p)})."


def _stated_ratios(findings: Findings, group: int, variable: Variable, outcome: str | None) -> Iterator[str]:
    model = findings.model
    for row in findings.curve_ratios(group, variable):
        if row["outcome"] == outcome:
            ends = interval(row["odds_ratio_low"], row["odds_ratio_high"])
            facts = f"odds ratio {ratio_figure(row['odds_ratio'])}"
            facts += f", {wording.level_label(model)} interval {ends}" if ends else ""
            value, against = (f"{variable.columns[0]} = {row['value']}", row["against"])
            where = f"where {row['at']}, " if row["at"] else ""
            change = phrases.odds_change(row["odds_ratio"])
            yield phrases.as_sentence(f"{where}{value} (compared with {against}) goes with {change} ({facts}).")


def curve_sentence(findings: Findings, group: int, term: Term, outcome: str | None, in_use: set[Term]) -> str:
    """Of any term that has a spline or polynomial in it."""
    model, variable = findings.model, term[0]
    label, at = term_label(term) + phrases.for_class(model, outcome), model.of_term[term]
    see = (
        "See odds_ratios() at chosen values."
        if model.options.kind.odds_ratios
        else f"See {phrases.where_to_look(model)}."
    )
    if model.separated[group, at].any():
        return f"{label} has no estimate: the model predicts some or all rows perfectly (see above)."
    if (model.aliased & model.shown)[group, at].any():
        return f"{label} repeats other terms, wholly or in part, so it has no curve of its own (see above)."
    if len(term) > 1:
        curves = " and ".join(phrases.argument_name(v) for v in term if v in model.spec.bases)
        return f"{label} lets the curve in {curves} change with the rest of that term; term_tests() tests it. {see}"
    name, kind = phrases.argument_name(variable), variable.transform and variable.transform.name
    start = f"{name}{phrases.for_class(model, outcome)} enters as a {'spline' if kind == 'ns' else 'polynomial'}"
    if partners := [term_label(t) for t in model.of_term if t in in_use and findings.moves_with(term, t)]:
        ratios = list(_stated_ratios(findings, group, variable, outcome))[:6]
        return " ".join([f"{start}, and through {listing(partners, 3)}, so no one curve describes it.", *ratios, see])
    grid, y = heights(model, group, variable, outcome)
    subject = "odds" if model.options.kind.odds_ratios else "chances"
    shape = f"{start}. The fitted {subject} of {phrases.target(model, group, outcome)} {shape_words(grid, y, name)}."
    return " ".join(
        [shape, *_tests(findings, group, variable, outcome), *_stated_ratios(findings, group, variable, outcome)]
    )
