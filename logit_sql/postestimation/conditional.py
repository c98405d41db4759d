"""Each term's effect as it is reported. Inside an interaction, that is at typical values of its numeric partners.

The coefficient itself is the effect where they are zero, which may be far from any row.
"""

import math
from collections.abc import Iterator
from functools import cache, cached_property

import numpy as np

from logit_sql.aggregate.aggregates import Total
from logit_sql.aggregate.rows import ask
from logit_sql.design.design import DesignColumn
from logit_sql.design.factors import spelled
from logit_sql.estimation.tables import coefficient_grid
from logit_sql.expr.nodes import Array, pick, walk
from logit_sql.expr.rewrite import substitute
from logit_sql.formula.terms import Term, Variable
from logit_sql.model.model import ALIASED, SEPARATED, Model
from logit_sql.postestimation.contrasts import inferred
from logit_sql.postestimation.model_data import ModelData
from logit_sql.postestimation.scenarios import Measure, indicator_levels, without_rows

NUMBERS = ("estimate", "conf_low", "conf_high", "p_value")


def _rounded(mean: float, low: float, high: float, whole: bool) -> float:
    """To about a hundredth of the range, or of the way to its nearer end where the values are skewed."""
    reach = min(high - low, 10 * min(mean - low, high - mean))
    if reach <= 0:
        return mean
    decimals = 1 - math.floor(math.log10(reach))
    return round(mean, min(decimals, 0) if whole else decimals) + 0.0


class ConditionalEffects:
    def __init__(self, model: Model, analysis: ModelData | None = None) -> None:
        """`analysis` has the rows that the intervals of a profile fit need."""
        self.model, self._analysis = model, analysis

    @cached_property
    def _typical(self) -> dict[Variable, Array]:
        """Each group's rounded mean of each numeric variable. Zero for indicators, and where the mean is unknown."""
        model, summary = self.model, self.model.summary
        typical = {variable: np.zeros(len(model.groups)) for variable in model.spec.numeric}
        interacting = {name for term in model.of_term if len(term) > 1 for v in term for name in v.columns}
        for i, variable in enumerate(typical):
            if summary and interacting & set(variable.columns) and not indicator_levels(model, variable):
                whole = model.spec.schema.kind(variable.label) == "integer"
                facts = zip(*(values[:, i].tolist() for values in (summary.mean, summary.low, summary.high)))
                typical[variable] = np.array([_rounded(mean, low, high, whole) for mean, low, high in facts])
        return typical

    def _stated_by(self, variable: Variable) -> list[Variable]:
        """A transform of columns that are in the model follows from their values, so that the two agree."""
        numeric = self.model.spec.numeric
        plain = {expr: v for v, expr in numeric.items() if expr.op == "number"}
        inside = [node for node in walk([numeric[variable]]) if node.op == "number"]
        follows = self.model.summary and inside and all(node in plain for node in inside)
        return [plain[node] for node in inside] if follows else [variable]

    def _value(self, variable: Variable) -> Array:
        model, sources = self.model, self._stated_by(variable)
        if sources == [variable]:
            return self._typical[variable]
        settings = {model.spec.numeric[v]: pick(model.groups.code, self._typical[v]) for v in sources}
        return without_rows(model, ask([Total(substitute(model.spec.numeric[variable], settings))]))[0]

    def _above(self, term: Term) -> list[Term]:
        return [other for other in self.model.of_term if set(term) < set(other)]

    def conditions(self, term: Term, group: int) -> list[str]:
        """Where the term's reported effect holds, such as "age = 44"."""
        model, design, stated = self.model, self.model.design, []
        for variable in (v for other in self._above(term) for v in other if v not in term):
            if variable in design.factors:
                stated.append(
                    f"{variable.label} = {design.factors[variable].names[design.references[variable][group]]}"
                )
                continue
            for source in self._stated_by(variable):
                levels = indicator_levels(model, source)
                stated.append(f"{source.label} = {levels[0] if levels else spelled(self._typical[source][group])}")
        return list(dict.fromkeys(stated))

    def _share(self, own: DesignColumn, others: list[DesignColumn]) -> Array:
        """(groups, others): how much of each coefficient of one higher term belongs to a column's effect."""
        design, chosen = self.model.design, {choice.variable: choice for choice in own.choices}
        share = np.ones((len(design.groups), len(others)))
        for i, (variable, _, _) in enumerate(others[0].choices):
            levels = np.array([other.choices[i].level for other in others])
            at_reference = (levels == design.references[variable][:, None]) * 1.0
            choice = chosen.get(variable)
            share *= at_reference if choice is None else (levels == choice.level) - at_reference * choice.contrast
        return share

    def _measures(self) -> Iterator[tuple[int, Measure]]:
        """For each parameter whose reported effect is not its coefficient."""
        model, parameters = self.model, self.model.parameters
        values = cache(self._value)
        for term, own in model.of_term.items():
            above = [
                (model.of_term[t], [v for v in t if v in model.spec.numeric and v not in term])
                for t in self._above(term)
            ]
            for j in own.tolist() if any(numeric for _, numeric in above) else ():
                gradient = np.zeros(model.theta.shape)
                gradient[:, j] = 1
                for positions, numeric in above:
                    if at := [i for i in positions.tolist() if parameters[i].outcome == parameters[j].outcome]:
                        size = np.reshape(np.prod([values(v) for v in numeric], axis=0), (-1, 1))
                        gradient[:, at] = size * self._share(parameters[j].column, [parameters[i].column for i in at])
                gradient = np.nan_to_num(gradient) * model.shown
                if np.count_nonzero(gradient, axis=1).max() > 1:
                    known = model.sound[:, j] & (model.sound | (gradient == 0)).all(axis=1)
                    yield j, Measure((gradient * model.theta).sum(axis=1), gradient).known_where(known)

    @cached_property
    def grids(self) -> dict[str, Array]:
        """(groups, parameters) for some columns of the coefficient table."""
        model, measures = self.model, dict(self._measures())
        grids = {name: coefficient_grid(model, name) for name in (*NUMBERS, "std_error", "status")}
        for (j, measure), found in zip(measures.items(), inferred(model, list(measures.values()), self._analysis)):
            for name in (*NUMBERS, "std_error"):
                grids[name][:, j] = found[name]
            for status, flags in ((ALIASED, model.aliased), (SEPARATED, model.separated)):
                grids["status"][model.sound[:, j] & (flags & (measure.gradient != 0)).any(axis=1), j] = status
        return grids
