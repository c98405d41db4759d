"""Numbering text once changes the time of a fit, and nothing else."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import logit_sql
from logit_sql import execution
from logit_sql.engines.dictionaries import as_enum
from logit_sql.engines.tallies import tallied

pytest.importorskip("numba")


@settings(deadline=None, derandomize=True, max_examples=60)
@given(st.lists(st.none() | st.text("ab\0é ", max_size=45), min_size=2), st.integers(0, 1))
def test_any_texts_come_back(texts, offset):
    series = pl.Series("t", [*texts, "z"], pl.String)[offset:]
    assert as_enum(series).to_list() == series.to_list()


def test_texts_whose_views_stop_repeating_come_back():
    texts = pl.Series([f"{k} {'long ' * (k % 5)}" for k in range(6_000)])
    order = np.random.default_rng(0).integers(0, 6_000, 40_000)
    series = pl.concat([texts.gather(order % 50), texts.gather(order) + "", texts.gather(order)], rechunk=True)
    assert as_enum(series).to_list() == series.to_list()


def test_texts_that_differ_in_one_byte_stay_apart():
    texts = [("x" * at + "y").ljust(length, "x") for length in range(70) for at in range(length)]
    series = pl.concat([pl.Series(texts * 9), pl.Series([None, *texts[::-1] * 9])])
    enum = as_enum(series)
    assert enum.to_list() == series.to_list()
    assert enum.dtype.categories.to_list() == sorted(texts)


def test_identifiers_and_empty_columns_are_left_alone():
    assert as_enum(pl.Series(range(40_000)).cast(pl.String)) is None
    assert as_enum(pl.Series([None], dtype=pl.String)) is None


@pytest.mark.parametrize("names", [["flag"], ["rising"], ["enum"], ["rising", "enum", "flag"], ["zero", "flag"]])
@pytest.mark.parametrize("kernel", ["numpy", "compiled"])
def test_tallies_are_those_of_a_group_by(names, kernel, executing):
    executing(kernel=kernel)
    rng, n = np.random.default_rng(0), 300_000
    keys = pl.DataFrame(
        {
            "flag": rng.integers(0, 2, n),
            "zero": np.zeros(n, int),
            "rising": (np.arange(n) // 1_200).astype(np.uint8),
            "enum": pl.Series(["c", "a"], dtype=pl.Enum(["c", "b", "a"])).gather(rng.integers(0, 2, n)),
        }
    )[names]
    assert tallied([keys[:7], keys[7:]], keys.schema).rows() == keys.group_by(names).len().sort(names).rows()


@pytest.mark.parametrize("values", [[1, -1], [1, 2**40], [1, None]])
def test_other_values_are_not_tallied(values):
    keys = pl.DataFrame({"k": values})
    assert tallied([keys], keys.schema) is None


@pytest.mark.parametrize("levels", [[0, 1, 5], [-1, 0, 1], [0, 1, None]])
def test_parquet_is_counted_as_a_lazy_frame_is(frame, tmp_path, levels):
    rows = frame.select("x", y=(pl.col("y") == "yes").cast(int), k=pl.Series(levels * 8_000).sort(nulls_last=True))
    rows.write_parquet(tmp_path / "rows.parquet", row_group_size=5_000)
    for options in ({"formula": "y ~ x + C(k)"}, {"formula": "y ~ x", "group_by": "k"}):
        read, plain = (logit_sql.fit(data, **options) for data in (tmp_path / "rows.parquet", rows.lazy()))
        assert_frame_equal(read.frame("coefficients"), plain.frame("coefficients"), rel_tol=1e-7)


def test_shuffled_groups_fit_as_they_do_alone(frame):
    grouped = logit_sql.fit(frame, "y ~ x + padded", group_by="gaps").frame("coefficients").filter(gaps="v")
    alone = logit_sql.fit(frame.filter(gaps="v"), "y ~ x + padded").frame("coefficients")
    np.testing.assert_allclose(grouped["estimate"], alone["estimate"], atol=1e-8)


@pytest.fixture(scope="module")
def frame():
    rng, n = np.random.default_rng(0), 24_000
    return pl.DataFrame(
        {
            "y": rng.choice(["yes", "no"], n),
            "x": rng.normal(size=n),
            "padded": rng.choice(["b", " b", "a rather long name of a level ", "c"], n),
            "cased": pl.Series(rng.choice(["Z", "z", "a"], n), dtype=pl.Categorical),
            "gaps": pl.Series(["u", None, "v"]).gather(rng.integers(0, 3, n)),
        }
    )


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + padded + C(cased)", {}),
        ("y ~ x + lower(cased) + gaps + I(gaps == 'v'):x", {}),
        ("y ~ x + gaps", {"missing": "keep", "group_by": "padded"}),
        ("y ~ x + padded", {"subset": "padded > 'a' and gaps <> 'none'", "model": "probit"}),
        ("y ~ x", {"absorb": "padded"}),
    ],
)
def test_fits_agree(frame, formula, options):
    with execution.using(kernel="compiled"):
        numbered = logit_sql.fit(frame, formula, **options)
    plain = logit_sql.fit(frame.lazy(), formula, **options)
    assert_frame_equal(numbered.frame("coefficients"), plain.frame("coefficients"), rel_tol=1e-7)
