"""What the text, the forest plot and the report all say of a fit, found once for all its groups."""

import re
from contextlib import ExitStack, suppress
from functools import cached_property

import numpy as np
import polars as pl

from logit_sql.design.design import DesignColumn
from logit_sql.design.learned import inputs_of_variable
from logit_sql.errors import LogitError
from logit_sql.estimation.wald import whole_model_wald
from logit_sql.expr.nodes import Array
from logit_sql.formula.terms import Term, Variable
from logit_sql.model.model import Model
from logit_sql.postestimation.bends import nonlinearity
from logit_sql.postestimation.brant import proportional_odds
from logit_sql.postestimation.conditional import ConditionalEffects
from logit_sql.postestimation.model_data import ModelData
from logit_sql.postestimation.odds import odds_ratios
from logit_sql.report.largest import rows_at
from logit_sql.report.structure import has_survey_design
from logit_sql.report.wording import Row, rows_of

_BETWEEN = re.compile(r"\[(?P<value>[^][]*)\] vs .*\[(?P<against>[^][]*)\]$")


class Findings:
    """With the fit's own rows, these include what needs a further look at them."""

    def __init__(self, model: Model, analysis: ModelData | None = None) -> None:
        self.model, self._analysis = model, analysis
        self._curve_ratios: dict[Variable, pl.DataFrame | None] = {}

    @cached_property
    def _own_rows(self) -> ModelData | None:
        """A fit can still be described once its source has changed or gone."""
        if self._analysis and self._analysis.has_own_rows:
            with suppress(LogitError):
                self._analysis.verify()
                return self._analysis
        return None

    @cached_property
    def effects(self) -> ConditionalEffects:
        needs_rows = self.model.options.profiled and ConditionalEffects(self.model).combines_coefficients
        return ConditionalEffects(self.model, self._own_rows if needs_rows else None)

    @cached_property
    def brant(self) -> pl.DataFrame | None:
        applies = self.model.options.kind.ordered and self.model.of_term
        return proportional_odds(self._own_rows) if applies and self._own_rows else None

    @cached_property
    def _wald(self) -> dict[str, Array]:
        return whole_model_wald(self.model)

    def overall_test(self, group: int, statistics: Row) -> tuple[str, Row]:
        """The name and the result of the test of the whole model that suits the fit."""
        options, parts = self.model.options, ("statistic", "df", "p_value")
        if options.absorb and not options.robust:  # the stored test is of the levels and the predictors together
            return "Wald test of the predictors", {part: _known(self._wald[part][group]) for part in parts}
        if not options.robust:
            name = "penalised " * options.firth + "likelihood-ratio test"
            name += " of the predictors" * bool(self.model.spec.structure)
            return name, {part: statistics[f"lr_{part}"] for part in parts}
        stored = statistics["wald_df"] is not None  # not in a model of format version 1
        test = {part: statistics[f"wald_{part}"] if stored else _known(self._wald[part][group]) for part in parts}
        return f"{'design-based' if has_survey_design(self.model) else 'robust'} Wald test", test

    @cached_property
    def _without_rows(self) -> ModelData:
        return ModelData(self.model, None, None, ExitStack())

    @cached_property
    def _nonlinearity(self) -> pl.DataFrame | None:
        with suppress(LogitError):
            return nonlinearity(self._without_rows, "wald")
        return None

    def nonlinearity(self, group: int, variable: Variable) -> float | None:
        """The p-value of the test that a spline or polynomial is a straight line."""
        rows = [] if self._nonlinearity is None else rows_of(self.model, self._nonlinearity, group)
        return next((row["p_value"] for row in rows if row["variable"] == variable.label), None)

    def curve_ratios(self, group: int, variable: Variable) -> list[Row]:
        """Odds ratios between typical values of a curve's column. There are none where they depend on other numbers."""
        if variable not in self._curve_ratios:
            self._curve_ratios[variable] = None
            analysis = (self.model.options.profiled and self._own_rows) or self._without_rows
            with suppress(LogitError):
                if len(variable.columns) == 1:
                    self._curve_ratios[variable] = odds_ratios(analysis, variable.columns[0])
        frame = self._curve_ratios[variable]
        rows = [] if frame is None else rows_of(self.model, frame, group)
        return [
            row | values.groupdict()
            for row in rows
            if row["odds_ratio"] is not None and (values := _BETWEEN.search(row["term"]))
        ]

    def moves_with(self, term: Term, other: Term) -> bool:
        """Whether another term cannot stay still while this one changes."""
        return other != term and any(self.are_tied(a, b) for a in term for b in other)

    def are_tied(self, a: Variable, b: Variable) -> bool:
        """Numbers are tied by a common input, so x is to log(x), and coalesce(x, 0) is not to I(x is null)."""
        if "gap" in (a.role, b.role) or set(a.columns).isdisjoint(b.columns):
            return False
        if a in self.model.design.factors or b in self.model.design.factors:
            return True
        return not set(inputs_of_variable(a)).isdisjoint(inputs_of_variable(b))

    def terms(self, group: int, positions: Array) -> list[tuple[DesignColumn, Row]]:
        """Those coefficients but for constants and references, each with its effect as it is reported."""
        parameters, grids = self.model.parameters, self.effects.grids
        return [
            (parameters[j].column, row | {name: _known(grid[group, j]) for name, grid in grids.items()})
            for j, row in zip(positions, rows_at(self.model, group, positions))
            if (term := parameters[j].column.term)
            if term != self.effects.as_intercepts or not self.effects.is_reference(parameters[j].column)[group]
        ]


def _known(value: float | str | None) -> float | str | None:
    if isinstance(value, str | None):
        return value
    return None if np.isnan(value) else float(value)
