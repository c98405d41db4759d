"""Conversions between effect measures. Each takes a number or an array, and returns the same."""

from typing import Any

import numpy as np
from scipy.special import expit, logit

from logit_sql.errors import LogitError

EVENTS_PER_PARAMETER = 10
_LOGISTIC_SD = np.pi / np.sqrt(3)


def _within(values: Any, name: str, low: float = -np.inf, high: float = np.inf) -> Any:
    try:
        array = np.asarray(values, float)
    except (TypeError, ValueError):
        raise LogitError(f"{name} must be a number, not {values!r}.") from None
    if (outside := array[(array < low) | (array > high)]).size:
        allowed = f"{low:g} or more" if high == np.inf else f"from {low:g} to {high:g}"
        raise LogitError(f"{name} must be {allowed}, not {outside[0]:g}.")
    return array[()]


def probability_to_log_odds(probability: Any) -> Any:
    return logit(_within(probability, "A probability", 0, 1))


def log_odds_to_probability(log_odds: Any) -> Any:
    return expit(_within(log_odds, "Log-odds"))


def odds_to_log_odds(odds: Any) -> Any:
    with np.errstate(divide="ignore"):
        return np.log(_within(odds, "Odds", 0))


def log_odds_to_odds(log_odds: Any) -> Any:
    with np.errstate(over="ignore"):
        return np.exp(_within(log_odds, "Log-odds"))


def probability_to_odds(probability: Any) -> Any:
    probability = _within(probability, "A probability", 0, 1)
    with np.errstate(divide="ignore"):
        return probability / (1 - probability)


def odds_to_probability(odds: Any) -> Any:
    return log_odds_to_probability(odds_to_log_odds(odds))


def odds_ratio_to_cohens_d(odds_ratio: Any) -> Any:
    """The shift, in standard deviations, of a logistic variable that underlies the outcome."""
    return odds_to_log_odds(_within(odds_ratio, "An odds ratio", 0)) / _LOGISTIC_SD


def cohens_d_to_odds_ratio(d: Any) -> Any:
    return log_odds_to_odds(_within(d, "Cohen's d") * _LOGISTIC_SD)


def odds_ratio_to_risk_ratio(odds_ratio: Any, baseline_risk: Any) -> Any:
    """The risk ratio where the reference group's risk is `baseline_risk`."""
    odds_ratio, risk = (_within(odds_ratio, "An odds ratio", 0), _within(baseline_risk, "A baseline risk", 0, 1))
    return odds_ratio / (1 - risk + risk * odds_ratio)


def minimum_sample_size(n_predictors: Any, event_rate: Any) -> Any:
    """10k/p, where p is the share of the rarer outcome: the rows that give ten events for each predictor."""
    rate, size = _within(event_rate, "An event rate", 0, 1), _within(n_predictors, "The number of predictors", 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        minimum = np.ceil(EVENTS_PER_PARAMETER * size / np.minimum(rate, 1 - rate) * (1 - 1e-12))
    return int(minimum) if np.ndim(minimum) == 0 and np.isfinite(minimum) else minimum
