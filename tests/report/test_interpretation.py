import numpy as np
import polars as pl
import pytest

import logit_sql


@pytest.fixture(scope="module")
def wide():
    rng = np.random.default_rng(0)
    columns = {f"x{i}": rng.normal(size=3_000) for i in range(40)}
    y = columns["x39"] - columns["x20"] + rng.logistic(size=3_000) > 0
    return pl.DataFrame(columns | {"y": y, "site": [f"s{i}" for i in rng.integers(0, 30, 3_000)]})


def assert_is_a_page(text):
    assert len(text.splitlines()) <= 50 and max(map(len, text.splitlines())) <= 100


@pytest.mark.parametrize("options", [{}, {"penalty": "ridge", "strength": 0.01}])
def test_a_large_model_leads_with_its_clearest_effects_on_one_page(wide, options):
    text = logit_sql.fit(wide, "y ~ .", **options).interpret()
    assert_is_a_page(text)
    assert text.startswith("The predictors") and " in x39 " in text and " in x20 " in text
    assert "coefficients table" in " ".join(text.split())


def test_many_warnings_of_one_kind_do_not_hide_another(wide):
    rows = wide.with_columns(
        *(pl.when(pl.int_range(3_000) != i).then(f"x{i}") for i in range(15)),
        *((2 * pl.col(f"x{i}")).alias(f"copy{i}") for i in range(20, 35)),
        near=pl.col("x16") + pl.col("x17") ** 2 / 100,
        y=pl.col("y") | (pl.col("site") == "s7"),
    )
    text = logit_sql.fit(rows, "y ~ .").interpret()
    assert_is_a_page(text)
    first, _, rest = " ".join(text.split()).partition("The predictors")
    assert all(words in first for words in ("separation", "exact combination", "variance inflation", "14 more like it"))
    assert "is missing in" in rest and "is missing in" not in first and " in x39 " in rest
