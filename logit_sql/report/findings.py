"""What the text, the forest plot and the report all say of a fit, found once for all its groups."""

from contextlib import suppress
from functools import cached_property

import numpy as np
import polars as pl

from logit_sql.design.design import DesignColumn
from logit_sql.errors import LogitError
from logit_sql.estimation.wald import whole_model_wald
from logit_sql.expr.nodes import Array
from logit_sql.model.model import Model
from logit_sql.postestimation.brant import proportional_odds
from logit_sql.postestimation.conditional import ConditionalEffects
from logit_sql.postestimation.model_data import ModelData
from logit_sql.report.wording import Row


class Findings:
    """With the fit's own rows, these include what needs a further look at them."""

    def __init__(self, model: Model, analysis: ModelData | None = None) -> None:
        self.model, self._analysis = model, analysis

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
        if not options.robust:
            name = "penalised " * options.firth + "likelihood-ratio test"
            return name, {part: statistics[f"lr_{part}"] for part in parts}
        stored = statistics["wald_df"] is not None  # not in a model of format version 1
        test = {part: statistics[f"wald_{part}"] if stored else _known(self._wald[part][group]) for part in parts}
        return "robust Wald test", test

    def terms(self, group: int, coefficients: list[Row]) -> list[tuple[DesignColumn, Row]]:
        """The group's coefficients but for constants and references, each with its effect as it is reported."""
        parameters, grids = self.model.parameters, self.effects.grids
        return [
            (parameters[j].column, row | {name: _known(grid[group, j]) for name, grid in grids.items()})
            for j, row in zip(np.flatnonzero(self.model.shown[group]), coefficients)
            if (term := parameters[j].column.term)
            if term != self.effects.as_intercepts or not self.effects.is_reference(parameters[j].column)[group]
        ]


def _known(value: float | str | None) -> float | str | None:
    if isinstance(value, str | None):
        return value
    return None if np.isnan(value) else float(value)
