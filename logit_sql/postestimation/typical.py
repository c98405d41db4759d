"""Values at which to read a curve. They come from what the model holds, so a loaded one needs no rows."""

import math
import re

import numpy as np

from logit_sql.aggregate.kernel import evaluated
from logit_sql.design.learned import transform_name
from logit_sql.errors import LogitError, listing
from logit_sql.expr.nodes import ZERO, Array, integer
from logit_sql.expr.rewrite import substitute
from logit_sql.formula.terms import Variable
from logit_sql.model.model import Model
from logit_sql.postestimation.learned import scaling
from logit_sql.postestimation.predictors import Predictor, gap_markers, model_inputs, moves

_QUARTILE = 0.6745  # of a normal distribution, in standard deviations


def rounded(mean: float, low: float, high: float, whole: bool) -> float:
    """To about a hundredth of the range, or of the way to its nearer end where the values are skewed."""
    reach = min(high - low, 10 * min(mean - low, high - mean))
    if reach <= 0:
        return mean
    decimals = 1 - math.floor(math.log10(reach))
    return round(mean, min(decimals, 0) if whole else decimals) + 0.0


def argument_label(variable: Variable) -> str:
    """log(x), for ns(log(x), 4)."""
    return re.sub(r"^\w+\((.*),[^,\[\]]*(\[[^\[]*\])?\s*\)$", r"\1", variable.label)


def _landmarks(model: Model, variable: Variable) -> Array:
    """(groups, 5): a numeric variable's least value, three that are near its quartiles, and its greatest."""
    assert model.summary
    i, learned = list(model.spec.numeric).index(variable), model.spec.learned
    low, mean, high = (values[:, i] for values in (model.summary.low, model.summary.mean, model.summary.high))
    inner = [(low + mean) / 2, mean, (mean + high) / 2]
    if learned and variable in model.spec.bases:
        constants = learned.constants[variable]
        if variable not in learned.splines:
            inner = [constants[:, 1] + side * _QUARTILE * constants[:, 2] for side in (-1, 0, 1)]
            inner = [np.clip(x, (3 * low + mean) / 4, (mean + 3 * high) / 4) for x in inner]
        elif constants.shape[1] > 2:
            inner = list(np.quantile(np.clip(constants.T, low, high), [0.25, 0.5, 0.75], axis=0))
    return np.column_stack([low, *inner, high])


def _three(model: Model, landmarks: Array, name: str) -> list[float]:
    """One low, middle and high value for all groups, so that their ratios can be compared."""
    own = landmarks[model.fitted] if model.fitted.any() else landmarks
    low, high, whole = own[:, 0].min(), own[:, -1].max(), model.spec.schema.kind(name) == "integer"
    first, middle, last = (rounded(float(x), low, high, whole) for x in np.median(own[:, 1:4], axis=0))
    return [first if first < middle else float(low), middle, last if last > middle else float(high)]


def typical_arguments(model: Model, variable: Variable) -> list[float]:
    """A low, a middle and a high value of a spline's or polynomial's argument."""
    return _three(model, _landmarks(model, variable), argument_label(variable))


def _inverted(model: Model, variable: Variable, predictor: Predictor) -> Array | None:
    """The predictor's landmarks, from those of a variable that only rises or only falls with it."""
    value, wanted, learned = model.spec.numeric[variable], _landmarks(model, variable), model.spec.learned
    if value != predictor.expr and learned and transform_name(variable) == "scale":
        mean, std_dev = scaling(learned, variable)
        value, wanted = learned.argument(variable), mean + std_dev * wanted
    if value == predictor.expr:
        return wanted
    fixed = dict.fromkeys(gap_markers(model, predictor), ZERO)
    if set(model_inputs(model, [value])) - set(fixed) != {predictor.expr}:
        return None
    fixed |= {model.groups.code: integer(ZERO)} if model.groups.code else {}  # it only chooses a gap's mean

    def at(x: Array) -> Array:
        with np.errstate(all="ignore"):
            return evaluated(lambda own: substitute(value, fixed | {predictor.expr: own}), x.ravel()).reshape(x.shape)

    sizes = np.geomspace(1e-12, 1e18, 4_000)
    grid = np.concatenate([-sizes[::-1], sizes])
    grid = grid[np.isfinite(at(grid))]
    steps = np.diff(at(grid))
    if (steps > 0).any() == (steps < 0).any():
        return None
    sign, below, above = np.sign(steps.sum()), np.full(wanted.shape, grid[0]), np.full(wanted.shape, grid[-1])
    for _ in range(60):  # halving on a scale that is logarithmic far from zero
        middle = np.sinh((np.arcsinh(below * 1e12) + np.arcsinh(above * 1e12)) / 2) / 1e12
        past = sign * at(middle) > sign * wanted
        below, above = np.where(past, below, middle), np.where(past, middle, above)
    return np.sort(below, axis=1)


def landmarks_of(model: Model, predictor: Predictor) -> Array:
    """(groups, 5): a numeric predictor's least value, three that are near its quartiles, and its greatest."""
    variables = [v for v in model.spec.numeric if model.summary and moves(model, predictor, v)]
    for variable in sorted(variables, key=lambda v: v not in model.spec.bases):
        if variable.expr.op != "indicator" and (found := _inverted(model, variable, predictor)) is not None:
            return found
    name, made = predictor.name, [v.label for v in model.spec.formula.predictors if moves(model, predictor, v)]
    raise LogitError(
        f"The model does not hold the range of {name!r}. Name the values to compare, as in "
        f"at={{{name!r}: [1, 3]}} with against={{{name!r}: 2}}"
        + (f", or name {listing(made)} as variable." if made else ".")
    )


def typical_values(model: Model, predictor: Predictor) -> list[float]:
    """A low, a middle and a high value."""
    return _three(model, landmarks_of(model, predictor), predictor.name)
