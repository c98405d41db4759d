"""What a model's intervals and p-values refer to: the normal, or Student's t with clusters or a survey design."""

from statistics import NormalDist

import numpy as np

from logit_sql.expr.nodes import Array
from logit_sql.model.model import Model


def normal_critical_value(conf_level: float) -> float:
    return -NormalDist().inv_cdf((1 - conf_level) / 2)


def covariance_df(model: Model) -> Array | None:
    """For each group, a survey's units less its strata, or else one fewer than the clusters. None for the normal."""
    if model.design_df is not None:
        return np.maximum(model.design_df, 1)
    return None if model.n_clusters is None else np.maximum(model.n_clusters - 1, 1)


def critical_values(model: Model) -> Array:
    """For each group, the number of standard errors from an estimate to the ends of its interval."""
    df, conf_level = covariance_df(model), model.options.conf_level
    if df is None:
        return np.full(len(model.groups), normal_critical_value(conf_level))
    from scipy.special import stdtrit  # slow to import, and scoring seldom needs it

    return -stdtrit(df, (1 - conf_level) / 2)
