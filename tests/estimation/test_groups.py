import polars as pl
import pytest
from helpers import MODELS, assert_same, frame, generated, row

import logit_sql


@pytest.fixture(scope="module")
def rows():
    """Groups that are plain, lack a level, lack the reference level, lack a class, or are separated."""
    g, base = pl.col("g"), generated(2_400).with_columns(g=pl.col("household") % 8)
    lacks = ((g == 1) & (pl.col("kind") == "b")) | ((g == 2) & (pl.col("kind") == "a"))
    lacks |= (g == 3) & ((pl.col("grade") == 5) | (pl.col("choice") == "bus"))
    lacks |= (g == 4) & ((pl.col("grade") == 0) | (pl.col("choice") == "walk"))
    lacks |= (
        (g == 5) & (pl.col("kind") == "c") & ((pl.col("y") == 1) | (pl.col("grade") > 0) | (pl.col("choice") == "car"))
    )
    return base.filter(~lacks).with_columns(g=pl.when(g < 7).then(g), x=pl.when(pl.col("household") % 50 > 0).then("x"))


CHECKS = [
    "term_tests",
    "omnibus_tests",
    "marginal_effects",
    "classification",
    "calibration",
    "collinearity",
    "linearity",
    "outliers",
    "correlations",
]


@pytest.mark.parametrize(
    ("model", "options"),
    [
        *((m, {}) for m in MODELS),
        ("logit", {"firth": True}),
        ("ordinal", {"ci": "profile"}),
        ("multinomial", {"cluster": "household"}),
    ],
)
def test_each_group_equals_its_own_fit(rows, model, options):
    formula = f"{MODELS[model]} ~ x + kind + kind:z + z"
    grouped = logit_sql.fit(rows, formula, model=model, group_by=["g"], **options)
    names = [
        "coefficients",
        "statistics",
        *CHECKS,
        *{"logit": ["hosmer_lemeshow", "publication_table"], "ordinal": ["proportional_odds"]}.get(model, []),
    ]
    tables, scored = {name: grouped.frame(name) for name in names}, grouped.predict(rows)
    for key in [*range(7), None]:
        own = pl.col("g").eq_missing(key)
        alone = logit_sql.fit(rows.filter(own), formula, model=model, **options)
        for name, table in tables.items():
            part = table.filter(own).drop("g")
            assert_same(part, alone.table(name), 1e-6)
        expected = alone.predict(rows.filter(own))
        assert_same(scored.filter(own)[expected.columns], expected, 1e-6)
    assert row(grouped.warnings, g=2, code="reference", term="kind")["message"].endswith("the reference level is 'b'.")


def test_a_bad_group_gets_a_status_and_spoils_no_other(data):
    def group(name, rows, **changes):
        return rows.with_columns(g=pl.lit(name), **changes).cast({"y": int, "x": float})

    rows = pl.concat(
        [
            group("fine", data),
            group("one", data, y=0),
            group("tiny", data[2:4]),
            group("split", data, y=pl.col("x") > 0),
            group("empty", data, x=None),
        ]
    )
    fit = logit_sql.fit(rows, "y ~ x + z", group_by="g")
    statuses = dict(frame(fit.statistics)["g", "status"].rows())
    assert statuses == {
        "empty": "too_few_rows",
        "fine": "ok",
        "one": "one_outcome",
        "split": "separated",
        "tiny": "too_few_rows",
    }
    assert row(fit.statistics, g="empty")["n_dropped"] == 600
    assert_same(frame(fit.coefficients).filter(g="fine").drop("g"), logit_sql.fit(data, "y ~ x + z").coefficients)
    assert frame(fit.coefficients).filter(pl.col("g") != "fine")["p_value"].is_null().all()
    assert set(fit.predict(rows, separated="limit").drop_nulls("probability")["g"]) == {"fine", "split"}
    for name in (
        *CHECKS,
        "hosmer_lemeshow",
        "roc",
        "best_threshold",
        "cross_validation",
        "sample_size",
        "publication_table",
        "interpret",
    ):
        assert "fine" in fit.frame(name)["g"], name
    assert "g = tiny" in str(fit)


def test_unknown_groups_and_levels_that_a_group_lacks_score_null(rows):
    fit = logit_sql.fit(rows, "y ~ x + kind", group_by="g")
    new = pl.DataFrame({"g": [0, 1, 2, 99, None], "x": 0.0, "kind": ["b", "b", "a", "a", "a"]})
    assert fit.predict(new)["probability"].is_null().to_list() == [False, True, True, True, False]


def test_100000_groups():
    rows = generated(1_500_000).with_columns(
        a=pl.int_range(pl.len()) % 1_000, b=pl.format("s{}", pl.int_range(pl.len()) // 15_000)
    )
    fit = logit_sql.fit(rows, "y ~ x", group_by=["a", "b"])
    statistics = frame(fit.statistics)
    assert len(statistics) == 100_000 and set(statistics["status"]) == {"ok", "separated", "one_outcome"}
    ends = rows.group_by("a", "b").agg(
        *(
            getattr(pl.col("x").filter(pl.col("y") == y), end)().alias(f"{end}{y}")
            for y in (0, 1)
            for end in ("min", "max")
        )
    )
    apart = ends.filter((pl.col("max0") < pl.col("min1")) | (pl.col("max1") < pl.col("min0")))
    assert set(apart["a", "b"].rows()) == set(statistics.filter(status="separated")["a", "b"].rows())
