"""On few rows, the folds of a penalty's path are fitted side by side. That must change no answer."""

import numpy as np
import polars as pl
import pytest
from helpers import assert_same

import logit_sql
from logit_sql import execution


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    x, kind = rng.normal(size=(2, 150)), rng.integers(0, 4, 150)
    latent = x[0] + 0.4 * kind + rng.logistic(size=150)
    grade = np.r_[3, np.digitize(latent[1:], [0, 1.5])]  # one fold holds the only row of a class
    columns = {"x": x[0], "year": 2000 + x[1], "kind": kind.astype(str), "count": rng.integers(1, 12, 150)}
    return pl.DataFrame(columns | {"y": latent > 0.5, "grade": grade})


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + year + kind", {"penalty": "lasso"}),
        ("y ~ kind + offset(log(count))", {"penalty": "ridge", "model": "cloglog"}),
        ("y ~ ns(x, 3)", {"penalty": "ridge", "weights": "count"}),
        ("grade ~ x + kind", {"penalty": "lasso", "model": "multinomial"}),
    ],
)
def test_the_path_is_that_of_separate_fits(frame, formula, options):
    stacked = logit_sql.fit(frame, formula, **options)
    with execution.using(small_rows=100, threads=1, kernel="numpy"):
        separate = logit_sql.fit(frame, formula, **options)
    for table in ("penalty_path", "coefficients"):
        assert_same(stacked.frame(table), separate.frame(table), 1e-8)
