"""The profile-likelihood interval for the standard deviation, which may reach zero and need not be symmetric."""

import numpy as np

from logit_sql.expr.nodes import Array
from logit_sql.solve.mixed.maximum import LARGEST_STD_DEV, MixedFit, profiled
from logit_sql.solve.mixed.quadrature import MarginalLikelihood

_MOST_STEPS = 30
_CLOSE = 0.02  # in the root of the likelihood ratio. The step that follows leaves about its square.


def std_dev_interval(likelihood: MarginalLikelihood, fit: MixedFit, critical: float, groups: Array) -> list[Array]:
    above_zero = groups & (2 * (fit.log_likelihood - likelihood.plain.log_likelihood) > critical**2)
    low = np.where(groups & ~above_zero, 0, _limit(likelihood, fit, -critical, above_zero))
    return [low, _limit(likelihood, fit, critical, groups)]


def _limit(likelihood: MarginalLikelihood, fit: MixedFit, target: float, active: Array) -> Array:
    """Where the signed root of the likelihood ratio is `target`, by Newton's method inside a bracket."""
    best, limit = fit.std_dev, np.full(len(active), np.nan)
    at = profiled(likelihood, fit.newton.point, active)
    error = 1 / np.sqrt(np.maximum(at.curvature, 1e-2))
    sd = np.where(error < best / 2, best * np.exp(target * error / np.maximum(best, 2 * error)), best + target * error)
    sd = np.clip(sd, best / 3, np.minimum(2 * best + 1, LARGEST_STD_DEV))
    low, high = (best, np.full(len(best), np.inf)) if target > 0 else (np.zeros(len(best)), best)
    coefficients = np.where(fit.at_zero[:, None], likelihood.plain.theta, fit.newton.theta[:, :-1])
    coefficients = coefficients + at.tangent * (sd - best)[:, None]
    for _ in range(_MOST_STEPS):
        if not active.any():
            break
        point = likelihood.levels.rows.run(likelihood.evaluate(np.column_stack([coefficients, sd]), active))
        active = active & point.usable
        at = profiled(likelihood, point, active)
        root = np.copysign(np.sqrt(2 * np.maximum(fit.log_likelihood - at.value, 1e-12)), target)
        trusted = active & (at.value - point.value < 0.01)  # otherwise only the coefficients move
        low, high = np.where(trusted & (root < target), sd, low), np.where(trusted & (root > target), sd, high)
        with np.errstate(all="ignore"):
            newton = sd + (root - target) * root / at.slope
        inside = (newton >= low) & (newton <= np.minimum(high, 2 * sd))
        following = np.minimum(np.where(inside, newton, np.minimum((low + high) / 2, 2 * sd)), LARGEST_STD_DEV)
        done = trusted & ((inside & (np.abs(root - target) < _CLOSE)) | (high - low < 1e-3 * sd))
        limit[done], limit[low >= LARGEST_STD_DEV] = following[done], np.inf
        active = active & np.isnan(limit)
        change = np.where(trusted & active, following - sd, 0)
        coefficients = coefficients + at.step * likelihood.share_to_take(at.step, sd) + at.tangent * change[:, None]
        sd = sd + change
    return limit
