"""Which rows a large fit starts from."""

import numpy as np

from logit_sql import execution
from logit_sql.aggregate.rows import Sampling
from logit_sql.design.census import Census
from logit_sql.design.design import Design
from logit_sql.design.factors import Factor
from logit_sql.expr.nodes import Array, const, fold, pick

_SAMPLE_CELLS = 12_000_000
_ROWS_A_LEVEL = 1_000


def sampling_of(design: Design, outcome: Factor, census: Census, class_rows: Array) -> Sampling | None:
    """Take more of the rows of rare classes, levels and groups, so that each is estimated."""
    n_rows = int(class_rows.sum())
    if n_rows < execution.current().sample_from:
        return None
    size = min(execution.current().sample_rows, n_rows / 8, _SAMPLE_CELLS / (len(design.inputs) + 2))
    strata = [(outcome.code, class_rows.sum(axis=0), size / (4 * class_rows.shape[1]))]
    for variable, factor in design.factors.items():
        strata.append((factor.code, census.factors[variable].rows.sum(axis=0), _ROWS_A_LEVEL))
    if design.groups.code is not None:
        strata.append((design.groups.code, class_rows.sum(axis=1), 10 * _ROWS_A_LEVEL))
    base = size / n_rows
    rates, share = [const(base)], base
    for code, rows, wanted in strata:
        rate = np.clip(wanted / np.maximum(rows, 1), base, 1)
        if rate.max() > base:
            rates.append(pick(code, rate))
            share += float((rate - base) @ rows) / n_rows
    affordable = share < 0.4 and share * n_rows * (len(design.inputs) + 2) < 2 * _SAMPLE_CELLS
    return Sampling(fold("greatest", rates), share) if affordable else None
