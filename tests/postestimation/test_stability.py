"""The population stability index, against a count by hand and across engines."""

import pickle

import numpy as np
import polars as pl
import pytest
from helpers import MODELS, ROOT, assert_same, call, frame, generated, put_duckdb, put_postgres, relation, row
from numpy.testing import assert_allclose

import logit_sql
from logit_sql import LogitError, LogitWarning

FORMULA = "y ~ x + z + kind + flag"


def psi(fit, rows, **keywords):
    return dict(frame(fit.stability(rows, **keywords)).select("variable", "psi").rows())


def by_hand(fitted, new):
    cuts = np.quantile(fitted, np.arange(1, 10) / 10)
    expected, actual = (np.bincount(np.searchsorted(cuts, v), minlength=10) / len(v) for v in (fitted, new))
    return ((actual - expected) * np.log(actual / expected)).sum()


def moved(n=3000):
    return generated(n, 1).with_columns(pl.col("x") + 0.4).drop("y", "choice", "grade")


def with_gaps(rows):
    return rows.with_columns(z=pl.when(pl.col("x") < 0.7).then("z"), kind=pl.when(pl.col("count") > 0).then("kind"))


def test_a_shift_is_found_where_it_is():
    fitted, new = generated(3000), moved()
    fit = logit_sql.from_json(logit_sql.fit(fitted, FORMULA).to_json())
    found = psi(fit, new)
    assert found["x"] == pytest.approx(by_hand(fitted["x"], new["x"]), abs=1e-3)
    assert found["(score)"] == pytest.approx(by_hand(*(fit.predict(r)["probability"] for r in (fitted, new))), abs=1e-3)
    assert frame(fit.stability(new))["shift"].to_list()[1:] == ["moderate", "small", "small", "small"]
    bins = frame(fit.stability_bins(new)).group_by("variable").agg(pl.col("expected", "actual", "psi").sum())
    assert_allclose(bins["expected", "actual"].to_numpy(), 1)
    assert dict(bins["variable", "psi"].rows()) == pytest.approx(found)


@pytest.mark.parametrize(
    "options",
    [
        *({"model": model} for model in MODELS),
        {"weights": "count"},
        {"sampling_weights": "survey"},
        {"group_by": "region"},
        {"missing": "keep", "group_by": "region"},
        {"min_level_rows": 150},
        {"penalty": "ridge", "strength": 0.01},
    ],
    ids=str,
)
def test_the_fitted_rows_have_not_moved(data, options):
    rows = data if "weights" in options else with_gaps(data)
    formula = f"{MODELS[options.get('model', 'logit')]} ~ ns(x, 3) + log(z) + kind * flag + qcut(survey, 3)"
    fit = logit_sql.fit(rows, formula, **options)
    assert_allclose(frame(fit.stability(rows))["psi"], 0, atol=1e-12)
    assert_same(fit.stability(), logit_sql.from_json(fit.to_json()).stability(rows))


def test_gaps_and_new_values_have_bins_of_their_own(data):
    fit = logit_sql.fit(data, FORMULA)
    new = data.head(4).with_columns(kind=pl.Series(["a", "a", "new", "new"]), z=None, x=float("inf"))
    bins = frame(fit.stability_bins(new))
    assert row(bins, variable="z", label="(missing)")["actual"] == 1
    assert row(bins, variable="(score)", label="(unscored)")["actual"] == 1
    bins = frame(fit.stability_bins(new.with_columns(z=1.0)))
    assert row(bins, variable="kind", label="(unseen)")["actual"] == 0.5
    assert row(bins, variable="x", label="(not finite)")["actual"] == 1


def test_a_rare_flag_and_a_constant_are_watched(data):
    rows = data.with_columns(rare=pl.int_range(pl.len()) < 6, same=3.0)
    found = psi(logit_sql.fit(rows, "y ~ x + rare + same"), rows.with_columns(rare=pl.col("flag"), same=4.0))
    assert min(found["rare"], found["same"]) > 1


@pytest.mark.parametrize("weighted", [False, True])
def test_a_sample_of_sorted_rows_stands_for_all(weighted, executing):
    rows = generated(60_000).sort("x").with_columns(w=(2 * pl.col("z").log()).exp())
    options = {"sampling_weights": "w"} if weighted else {}
    fit = logit_sql.fit(rows, FORMULA, **options)
    assert max(psi(fit, rows).values()) < 0.003
    assert_same(logit_sql.fit(relation(rows), FORMULA, pushdown=True, **options).stability(rows), fit.stability(rows))
    executing(memory=1_000)
    assert_same(logit_sql.fit(rows.lazy(), FORMULA, **options).stability(rows), fit.stability(rows))


def test_each_group_is_compared_with_its_own_rows(data):
    new = moved().with_columns(pl.col("region").replace("west", "south"))
    with pytest.warns(LogitWarning, match="groups that the fit did not see"):
        found = frame(logit_sql.fit(data, FORMULA, group_by="region").stability(new))
    alone = logit_sql.fit(data.filter(region="east"), FORMULA).stability(new.filter(region="east"))
    assert_same(found.filter(region="east").drop("region"), alone)
    assert found.filter(region="west")["psi"].is_null().all()


def test_many_groups_and_levels_stay_small():
    rows = generated(9000).with_columns(shop=pl.int_range(pl.len()) % 150)
    found = frame(logit_sql.fit(rows, "y ~ x", group_by="shop").stability(rows))
    assert found["shop", "pooled", "n"].rows() == [(None, True, 9000)] * 2
    assert_allclose(found["psi"], 0, atol=1e-12)
    bins = frame(logit_sql.fit(rows, "y ~ C(shop)").stability_bins(rows)).filter(pl.col("variable") != "(score)")
    assert (bins.height, bins["label"][-1]) == (51, "(rarer levels)")


def test_a_pickled_model_holds_no_sample():
    model = logit_sql.fit(generated(5000), FORMULA).model
    assert len(pickle.dumps(model.distributions)) < 5_000


def test_refusals(data):
    fit = logit_sql.fit(data, FORMULA, weights="count")
    for rows, message in [
        (data.clear(), "no rows"),
        (data.drop("z"), "'z'"),
        (data.with_columns(count=-1), "negative"),
    ]:
        with pytest.raises(LogitError, match=message):
            fit.stability(rows)
    with pytest.raises(LogitError, match="needs data"):
        logit_sql.from_json(fit.to_json()).stability()
    with pytest.raises(LogitError, match="earlier release"):
        logit_sql.load(ROOT / "tests" / "stored" / "model_v1_logit.json").stability(data)


OPTIONS = {"group_by": "region", "sampling_weights": "survey", "missing": "keep"}


def test_in_sql(data, con):
    put_duckdb(con, "old", data)
    put_duckdb(con, "new", moved())
    con.execute(f"CREATE TABLE m AS FROM {call('logit_fit', 'old', FORMULA, **OPTIONS)}")
    found = con.sql(f"FROM {call('logit_stability', 'new', stored='m')}").pl()
    assert_same(found, logit_sql.fit(data, FORMULA, **OPTIONS).stability(moved()))


def test_in_postgres(postgres):
    old, new = with_gaps(generated(12_000)), with_gaps(moved())
    put_postgres(postgres, "earlier", old)
    put_postgres(postgres, "later", new)
    found = logit_sql.fit("earlier", FORMULA, con=postgres, **OPTIONS).stability("later", con=postgres)
    expected = logit_sql.fit(old, FORMULA, **OPTIONS).stability(new)
    assert_same(found, expected, ignore=("psi", "shift", "flagged"))
    assert_allclose(found["psi"], expected["psi"], atol=0.03)  # the rows come in another order, so the samples differ


def test_in_spark(spark):
    old, new = generated(10_500), moved()
    found = psi(logit_sql.fit(spark.createDataFrame(old.to_arrow()), FORMULA), spark.createDataFrame(new.to_arrow()))
    assert found == pytest.approx(psi(logit_sql.fit(old, FORMULA), new), abs=0.02)


@pytest.mark.parametrize("options", [{}, {"group_by": "flag"}, {"weights": "count"}])
@pytest.mark.parametrize("n_rare", [0, 14])
def test_gaps_that_were_pooled_as_rare_are_no_drift(options, n_rare):
    i = pl.int_range(pl.len())
    gap = (i < 12) | (pl.col("flag") & (i > 1500) & ("group_by" in options))
    kind = pl.when(gap).then(None).when(i < 12 + n_rare).then(pl.lit("rare")).otherwise("kind")
    rows = generated(2000).with_columns(kind=kind)
    fit = logit_sql.fit(rows, "y ~ x + kind", missing="keep", min_level_rows=60, **options)
    assert fit.frame("stability", rows).filter(variable="kind")["psi"].max() < 1e-12
