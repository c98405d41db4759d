"""The separation warning is one message that names the real cause."""

import polars as pl
import pytest
from helpers import MODELS, row

import logit_sql


def warning(rows, formula, **options):
    return row(logit_sql.fit(rows, formula, **options).warnings, code="separation")


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("as_text", [False, True])
def test_a_leaked_column_is_named(data, model, as_text):
    rank = pl.col(MODELS[model]).rank("dense")
    leak = (rank > 1).cast(str) if model == "ordinal" else rank.cast(str)
    rows = data.with_columns(leak=leak if as_text else pl.col("x").tanh() / 3 - rank)
    if model == "ordinal" and as_text:
        rows = rows.with_columns(pl.col("grade").clip(0, 5))
    found = warning(rows, f"{MODELS[model]} ~ x + z + leak + kind", model=model)
    assert found["term"] == "leak" and "leak alone predicts" in found["message"]
    assert "combination" not in found["message"]


def test_a_column_that_settles_some_rows(data):
    rows = data.with_columns(refund=(pl.col("y") * pl.col("count") // 3))
    assert "no row with refund above 0 has y = '0'" in warning(rows, "y ~ x + refund")["message"]


def test_an_ordinal_level_of_one_middle_class_is_not_blamed(data):
    kind = pl.when(pl.col("household") > 9).then("kind")
    kind = kind.when(pl.col("grade") == 5).then(pl.lit("middle")).when(pl.col("grade") == 15).then(pl.lit("top"))
    message = warning(data.with_columns(kind=kind.otherwise("kind")), "grade ~ kind", model="ordinal")["message"]
    assert "kind = 'top'" in message and "middle" not in message


def test_a_cell_of_an_interaction_is_named(data):
    rows = data.with_columns(y=pl.col("y") * ((pl.col("kind") != "a") | (pl.col("region") != "west")))
    message = warning(rows, "y ~ kind * region")["message"]
    assert "no row with kind = 'a' and region = 'west' has y = '1'" in message and "combination" not in message


def test_each_of_several_levels_is_named_once(data):
    rows = data.with_columns(y=pl.when(pl.col("count") < 2).then("y").otherwise(pl.col("count") - 2))
    message = warning(rows, "y ~ x + C(count)")["message"]
    assert "count = '2' has y = '1'; no row with count = '3' has y = '0'" in message
