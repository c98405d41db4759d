"""Average probabilities at each of a factor's many levels, without a sum over the rows for each.

A factor that is in no interaction only shifts the linear predictor, so all its levels' averages lie on one function
of the shift. That is found at Chebyshev points in panels of width 2, and interpolated. Every link is analytic, and
under 5 in size, within pi / 2 of the real line. So the error is under 4 * 5 * r^-31 / (r - 1) < 3e-16, where
r = pi / 2 + sqrt(1 + pi^2 / 4), by Bernstein's bound. The slopes are analytic there too.

A factor that interacts with other factors or with 0/1 columns shifts each cell of those by its own amount, so each
cell is swept apart.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander

from logit_sql.aggregate.aggregates import Total
from logit_sql.aggregate.rows import Steps, ask, together
from logit_sql.expr.nodes import ONE, Array, Expr, indicator, pick, total, walk
from logit_sql.formula.terms import Term, Variable
from logit_sql.model.model import Model
from logit_sql.postestimation.delta_method import Measure
from logit_sql.postestimation.predictors import Predictor, indicator_levels
from logit_sql.postestimation.scenarios import ProbabilitySums, Scenario, scenarios_at_once

_POINTS = chebpts1(32)
_TO_SERIES = np.linalg.inv(chebvander(_POINTS, len(_POINTS) - 1))
_STEEPEST = 1e3  # the ratio of probabilities within a panel past which the least would lose digits
_UNMOVED = 1e-9  # a level's part in a separating direction that is only rounding

Found = dict[Scenario, list[Measure]]


class _Cell(NamedTuple):
    """Rows that are alike in all that the factor interacts with, so that a level shifts them all equally."""

    rows: Expr  # 1 in these, and 0 in the others
    values: Array  # (terms,): of each term that has the factor; its main effect is first
    slots: Array  # (terms, scenarios, groups)


def _terms_with(model: Model, predictor: Predictor) -> list[Term]:
    """None at all, unless the factor acts through their coefficients alone, on a single linear predictor."""
    design, spec = model.design, model.spec
    if predictor.factor is None or model.family.equation_per_class or (predictor.factor,) not in design.starts:
        return []
    terms = sorted((term for term in design.terms if predictor.factor in term), key=len)
    others = [factor.code for variable, factor in design.factors.items() if variable != predictor.factor]
    curved = any(variable in spec.bases for term in terms for variable in term)
    return [] if curved or predictor.expr in walk([*spec.numeric.values(), *others, spec.offset]) else terms


def _choices(scenario: Scenario, partner: Variable) -> list[tuple[Any, Expr]]:
    """Each level or value that the partner has in a scenario's rows, with what marks those rows. Empty if countless."""
    model = scenario.model
    if partner in scenario.levels:
        return [(np.maximum(scenario.levels[partner], 0), ONE)]
    if factor := model.design.factors.get(partner):
        return [(level, indicator(factor.code.equals(level))) for level in range(len(factor.levels))]
    x = scenario.value(model.spec.numeric[partner])
    if x.op == "const":
        return [(x.value, ONE)]
    return [(value, indicator(x.equals(value))) for value in (0, 1)] if indicator_levels(model, partner) else []


def _cells(predictor: Predictor, chosen: Sequence[Scenario]) -> list[_Cell]:
    """None at all where a sweep is impossible, or would not repay its points."""
    model = chosen[0].model
    design, terms = model.design, _terms_with(model, predictor)
    choices = {v: _choices(chosen[0], v) for term in terms for v in term if v != predictor.factor}
    if not terms or 2 * len(_POINTS) * math.prod(map(len, choices.values())) >= len(chosen):
        return []
    levels, cells = np.array([np.broadcast_to(s.settings[predictor], len(model.groups)) for s in chosen]), []
    for combination in product(*choices.values()):
        at = {predictor.factor: levels} | {v: value for v, (value, _) in zip(choices, combination)}
        values, slots = [], []
        for term in terms:
            factors = [v for v in term if v in design.factors]
            sizes = [len(design.factors[v].levels) for v in factors]
            values.append(math.prod(at[v] for v in term if v not in factors))
            slots.append(design.starts[term] + np.ravel_multi_index([at[v] for v in factors], sizes))
        cells.append(_Cell(math.prod((rows for _, rows in combination), start=ONE), np.array(values), np.array(slots)))
    return cells


def _alike_but_for(predictor: Predictor, chosen: Sequence[Scenario]) -> Iterator[list[Scenario]]:
    alike: dict[Any, list[Scenario]] = defaultdict(list)
    for scenario in chosen:
        if predictor in scenario.settings:
            others = ((p, np.asarray(value).tobytes()) for p, value in scenario.settings.items() if p != predictor)
            alike[frozenset(others)].append(scenario)
    return (own for own in alike.values() if len(own) > 2 * len(_POINTS))


class _Panel:
    """A cell's sums at the points of one panel."""

    def __init__(self, cell: _Cell, anchor: int, at_points: Sequence[ProbabilitySums], places: Array) -> None:
        """`places` has each scenario's shift, less the panel's centre."""
        weights, self.totals, crosses = map(np.array, zip(*at_points))
        self._cell, self._places, self._weight, self._shape = cell, places, weights[0], crosses.shape[1:]
        self._every = np.arange(len(self._weight))
        self._slopes = crosses[:, self._every, :, :, cell.slots[0, anchor]]  # (groups, points, classes, predictors)
        crosses[:, self._every, :, :, cell.slots[:, anchor]] = 0
        self._used = np.flatnonzero(crosses.any(axis=(0, 1, 2, 3)))
        self._rest = crosses[..., self._used]

    def sums(self, scenario: int) -> ProbabilitySums:
        shares, crosses = _shares(self._places[scenario]), np.zeros(self._shape)
        crosses[..., self._used] = np.einsum("gn,ngkaw->gkaw", shares, self._rest)
        slopes = np.einsum("gn,gnka->gka", shares, self._slopes)
        for value, slots in zip(self._cell.values, self._cell.slots[:, scenario]):
            crosses[self._every, :, :, slots] = value * slopes
        return ProbabilitySums(self._weight, np.einsum("gn,ngk->gk", shares, self.totals), crosses)


def _panels(cell: _Cell, chosen: Sequence[Scenario], fewest: int) -> Steps[dict[int, _Panel]]:
    """By scenario. Leaves out separated levels, and those in panels that are steep or hold no more than `fewest`."""
    model, every = chosen[0].model, np.arange(len(chosen[0].model.groups))

    def parts(theta: Array) -> Array:
        return cell.values[:, None, None] * model.spread(theta)[0][every, cell.slots]

    shifts = model.family.predictor_sign * parts(model.theta).sum(axis=0)  # (scenarios, groups)
    plain = np.isfinite(shifts).all(axis=1)
    for direction in model.separating_directions:
        plain &= (np.abs(parts(direction).sum(axis=0)) < _UNMOVED).all(axis=1)
    if not plain.any():
        return {}
    anchor = int(np.where(plain, np.abs(shifts).max(axis=1), np.inf).argmin())
    middle = np.median(shifts[plain], axis=0)
    centres, panel_of = np.unique((middle + 2 * np.rint((shifts - middle) / 2))[plain], axis=0, return_inverse=True)
    found: dict[int, _Panel] = {}
    for number in np.flatnonzero(np.bincount(panel_of.ravel()) > fewest):
        moves = [pick(model.groups.code, centres[number] + point - shifts[anchor]) for point in _POINTS]
        sums = [chosen[anchor].probability_sums(move, cell.rows) for move in moves]
        panel = _Panel(cell, anchor, (yield from together(sums, scenarios_at_once(model))), shifts - centres[number])
        if not (panel.totals.max(axis=0) > _STEEPEST * panel.totals.min(axis=0)).any():
            found |= dict.fromkeys(np.flatnonzero(plain)[panel_of.ravel() == number].tolist(), panel)
    return found


def _swept(cells: Sequence[_Cell], chosen: Sequence[Scenario]) -> Steps[Found]:
    """The scenarios that lie in a panel of every cell."""
    if cells[0].rows != ONE:  # a column that was 0 or 1 in the fit may have other values in these rows
        (outside,) = yield from ask([Total(1 - total(cell.rows for cell in cells))])
        if outside.any():
            return {}
    by_cell = []
    for cell in cells:
        by_cell.append((yield from _panels(cell, chosen, len(_POINTS) * len(cells))))
    found: Found = {}
    for i, scenario in enumerate(chosen):
        if all(i in panels for panels in by_cell):
            weights, totals, crosses = zip(*(panels[i].sums(i) for panels in by_cell))
            sums = ProbabilitySums(weights[0], reduce(np.add, totals), reduce(np.add, crosses))
            found[scenario] = scenario.means_from(sums)
    return found


def _shares(x: Array) -> Array:
    """(groups, points): how much each point's value counts in the value at x, which is between -1 and 1."""
    return np.cos(np.arccos(np.clip(x, -1, 1))[:, None] * np.arange(len(_POINTS))) @ _TO_SERIES


def mean_probabilities(model: Model, chosen: Sequence[Scenario]) -> Steps[list[list[Measure]]]:
    """For each scenario and reported class."""
    found: Found = {}
    for predictor in dict.fromkeys(p for scenario in chosen for p in scenario.settings):
        for alike in _alike_but_for(predictor, [scenario for scenario in chosen if scenario not in found]):
            if cells := _cells(predictor, alike):
                found |= yield from _swept(cells, alike)
    rest = [scenario for scenario in chosen if scenario not in found]
    sums = yield from together([scenario.mean_probabilities() for scenario in rest], scenarios_at_once(model))
    found |= zip(rest, sums)
    return [found[scenario] for scenario in chosen]
