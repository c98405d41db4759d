"""The table of a paper: counts, and crude beside adjusted odds ratios."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from logit_sql.design.design import Design, term_label
from logit_sql.expr.nodes import Array, indicator
from logit_sql.families import Multinomial
from logit_sql.formula.terms import Term
from logit_sql.inference.analysis import Analysis
from logit_sql.inference.assembly import assembled
from logit_sql.inference.fitting import estimate
from logit_sql.results.model import Model, family_of, problem_of
from logit_sql.results.schemas import grid_frame
from logit_sql.sums.aggregates import Cross
from logit_sql.sums.rows import ask, together

_ADJUSTED = ("odds_ratio", "odds_ratio_low", "odds_ratio_high", "p_value")
_CRUDE = ("crude_odds_ratio", "crude_low", "crude_high", "crude_p_value")


def _crude_models(analysis: Analysis) -> dict[Term, Model]:
    """Each main effect on its own, on the same rows and with the same options."""
    model, design = analysis.model, analysis.model.design

    def alone(term: Term) -> Design:
        formula = replace(model.spec.formula, terms=(term,), intercept=True)
        factors = {v: f for v, f in design.factors.items() if v in term}
        return Design(
            replace(model.spec, formula=formula), factors, design.groups, {v: design.present[v] for v in factors}
        )

    designs = {term: alone(term) for term in model.of_term if len(term) == 1}
    problems = [problem_of(d, family_of(d, model.outcome, model.class_weights), model.fitted) for d in designs.values()]
    fits = analysis.run(
        together([estimate(p, analysis.rows, model.options) for p in problems], analysis.evidence.at_once)
    )
    null, observations = analysis.evidence.null_log_likelihood, analysis.fitted.observations
    return {
        term: assembled(d, observations, problem, found, null, analysis.rows)[0]
        for (term, d), problem, found in zip(designs.items(), problems, fits)
    }


class _Lookup:
    """A model's coefficient table, by term name and class."""

    def __init__(self, model: Model) -> None:
        self.index = {(p.name, p.outcome): j for j, p in enumerate(model.parameters)}
        self.grids: dict[str, Array] = {}
        for name in (*_ADJUSTED, "status"):
            grid = self.grids[name] = np.full(
                (len(model.groups), len(self.index) + 1), *((None, object) if name == "status" else (np.nan,))
            )
            grid[:, :-1][model.shown] = model.tables["coefficients"][name].to_numpy()

    def get(self, column: str, name: str, outcome: str | None) -> Array:
        return self.grids[column][:, self.index.get((name, outcome), -1)]


def publication_table(analysis: Analysis) -> pl.DataFrame:
    analysis.refuse_unless(("logit", "multinomial", "ordinal"), "A table of odds ratios")
    model, design, family = analysis.model, analysis.model.design, analysis.model.family
    adjusted, crude = (_Lookup(model), {term: _Lookup(found) for term, found in _crude_models(analysis).items()})
    classes = family.compared if isinstance(family, Multinomial) else [1]
    levels_only = replace(
        design.layout, strands=tuple(s._replace(value=analysis.per_weight) for s in design.layout.strands)
    )
    weights = [indicator(model.outcome.code > -1), *(indicator(model.outcome.code.equals(k)) for k in classes)]
    n, *events = analysis.run(ask([Cross(weight, levels_only) for weight in weights]))
    nothing, every = np.full(len(model.groups), np.nan), np.ones(len(model.groups), bool)

    entries = []  # term, name, level, slot, the groups where it is the reference, the groups that show it
    for term in model.of_term:
        if len(term) == 1 and term[0] in design.factors:
            (variable,), start = term, design.starts[term]
            contrast = any(c.choices[0].contrast for c in design.columns if c.term == term)
            for i, level in enumerate(design.factors[variable].names):
                is_reference = (design.references[variable] == i) & contrast
                entries.append(
                    (term, f"{variable.label}[{level}]", level, start + i, is_reference, design.present[variable][:, i])
                )
        else:
            own = [(j, c) for j, c in enumerate(design.columns) if c.term == term]
            entries += [(term, c.name, c.level, c.slot, ~every, design.in_group[:, j]) for j, c in own]  # type: ignore[misc]
    rows: list[dict[str, Any]] = []
    for k, class_events in zip(classes, events):
        outcome = model.outcome.names[k] if isinstance(family, Multinomial) else None
        has_equation = family.present[:, k] & (family.baselines != k) if isinstance(family, Multinomial) else every
        for term, name, level, slot, is_reference, shown in entries:
            row = {
                "variable": term_label(term),
                "level": level,
                "outcome": outcome,
                "shown": shown & model.fitted & has_equation,
            }
            row |= {"is_reference": is_reference, "n": n[:, slot]}
            row["n_events"] = nothing if model.options.model == "ordinal" else class_events[:, slot]
            row |= {column: adjusted.get(column, name, outcome) for column in (*_ADJUSTED, "status")}
            row |= {
                c: crude[term].get(a, name, outcome) if term in crude else nothing for c, a in zip(_CRUDE, _ADJUSTED)
            }
            rows.append(row)
    columns: dict[str, Any] = {
        name: np.stack([row[name] for row in rows], axis=1)
        if isinstance(first, np.ndarray)
        else [row[name] for row in rows]
        for name, first in (rows[0].items() if rows else ())
    }
    return grid_frame("publication_table", model.groups, columns.pop("shown", np.zeros((len(every), 0), bool)), columns)
