"""The level (other): the one that rare levels are pooled in, and that unseen levels join in scoring."""

from dataclasses import replace

import numpy as np

from logit_sql.design.census import Census, Tabulation
from logit_sql.design.factors import OTHER
from logit_sql.design.spec import Spec
from logit_sql.expr.nodes import Array


def _with_other(seen: Tabulation, rare: Array, is_needed: bool) -> Tabulation:
    """`rare` is (groups, levels). Under a penalty, (other) `is_needed` even without rows: it has no effect."""
    n_values = len(seen.levels) - (seen.levels[-1] is None)
    if "(other)" in seen.levels:  # the data's own
        rare[:, seen.levels.index("(other)")] = True
    rare = rare & (seen.rows > 0)
    if not rare.any() and not is_needed:
        return seen
    sums = np.array([seen.rows, seen.counts, seen.weights])
    sums = np.insert(sums * ~rare, n_values, (sums * rare).sum(axis=2), axis=2)
    kept = sums[0].any(axis=0)
    kept[n_values] = True
    levels = [*seen.levels[:n_values], OTHER, *seen.levels[n_values:]]
    return Tabulation(levels if kept.all() else [levels[i] for i in np.flatnonzero(kept)], *sums[:, :, kept])


def pooled(spec: Spec, census: Census) -> Census:
    """Each group pools its own rare levels. Bins are not pooled, since they need not be neighbours."""
    options = spec.options
    if not options.min_level_rows and not options.penalty:
        return census
    factors = {}
    for variable, seen in census.factors.items():
        fewest = 0 if spec.keys[variable].bins else options.min_level_rows or 0
        factors[variable] = _with_other(seen, seen.counts < fewest, options.penalty is not None)
    return replace(census, factors=factors)
