"""Rounding in a separating direction must not make further rows certain."""

import numpy as np
import polars as pl
import pytest
from helpers import row

import logit_sql

X = [
    -0.28313278666290115,
    0.4353118062894529,
    -1.2561805653753602,
    0.10105836058126243,
    0.16091346408330467,
    1.3830257172951648,
    1.9082301555163248,
    -1.8208848348781115,
    2.9463986810647276,
    0.11742248464193009,
    0.45935971466392156,
    -1.1144552035103619,
    -0.3741712773744224,
    0.04029189068304877,
    0.48444816897505494,
    0.6433898507258433,
    -0.47851957711820026,
    1.2668454825611246,
]
DATA = pl.DataFrame(
    {
        "y": np.array(list("000111101000100111"), int),
        "x": X,
        "f": list("aaabcbaaccbababcab"),
        "g": list("262214261146206060"),
        "h": list("410403304300113430"),
    }
)


@pytest.mark.parametrize("terms", ["x + f + g + h", "g + h + x + f"])
def test_one_separated_row_stays_one_in_any_order_of_terms(terms):
    """A linear program finds one separated row in these generated data."""
    fit = logit_sql.fit(DATA, f"y ~ {terms}", model="cloglog")
    assert row(fit.statistics)["log_likelihood"] == pytest.approx(-6.8162584927)
