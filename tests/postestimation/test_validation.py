"""Cross-validation, and checks on held-out rows."""

import numpy as np
import polars as pl
import pytest
from by_hand import folds_of
from helpers import MODELS, assert_same, column, frame, generated, put_postgres, relation, row

import logit_sql
from logit_sql import LogitError, LogitWarning
from logit_sql.aggregate.kernel import evaluated
from logit_sql.design.folds import Folds
from logit_sql.expr.nodes import const


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("options", [{}, {"cluster": "site"}, {"sampling_weights": "survey"}])
def test_cross_validation_equals_refitting_by_hand(data, model, options):
    rows, formula = data.with_columns(site=pl.col("household") % 5), f"{MODELS[model]} ~ x + kind"
    fit = logit_sql.fit(rows, formula, model=model, **options)
    fold = folds_of(fit)
    assert np.ptp(np.bincount(fold)) <= 1 or rows.select("site", fold=fold).n_unique() == 5
    weights = {name: value for name, value in options.items() if name != "cluster"}
    weight, expected = rows["survey"].to_numpy() if weights else np.ones(len(rows)), np.zeros(3)
    for k in range(5):
        trained = logit_sql.fit(rows.filter(fold != k), formula, model=model, **weights)
        held_out = frame(trained.classification(data=rows.filter(fold == k)))["log_loss", "brier", "accuracy"]
        expected += np.array(held_out.row(0)) * weight[fold == k].sum() / weight.sum()
    found = row(fit.cross_validation())
    assert [found[f"test_{name}"] for name in ("log_loss", "brier", "accuracy")] == pytest.approx(expected)
    assert found["n_unscored"] == 0


@pytest.mark.parametrize("n_folds", [2, 5, 7])
@pytest.mark.parametrize("count", [1, 3, 9, 10, 40, 100_000])
def test_counts_are_split_as_by_a_multinomial_draw(count, n_folds):
    draws, bounds = np.random.default_rng(0).random(40_000), np.linspace(0, 1, n_folds + 1)[None]

    def in_fold(fold):
        return count * evaluated(lambda u: Folds(u, None, bounds, const(count)).held_out(fold), draws)

    parts, share = np.array([in_fold(fold) for fold in range(n_folds)]), 1 / n_folds
    assert np.allclose(parts.sum(axis=0), count) and parts.min() >= 0 and np.allclose(parts, parts.round())
    assert parts.mean(axis=1) == pytest.approx([count * share] * n_folds, abs=0.02 * np.sqrt(count))
    assert np.cov(parts) == pytest.approx(count * share * (np.eye(n_folds) - share), abs=0.04 * count * share)


@pytest.mark.parametrize("pushdown", [False, True])
def test_noise_is_not_predictable_however_it_is_stored(pushdown):
    rng = np.random.default_rng(0)
    noise = pl.DataFrame({"g": rng.integers(0, 100, 4_000), "y": rng.integers(0, 2, 4_000)}).sort("g", "y")
    cells = noise.group_by("g").agg(pl.col("y").sum(), n=pl.len()).sort("g")
    counted = noise.group_by("g", "y").len().sort("g", "y")
    expected = logit_sql.fit(noise, "y ~ C(g)").cross_validation(2 if pushdown else 5)
    # Each parameter costs 1/2n on the rows fitted, and about as much again on new ones.
    gap = row(expected)["test_log_loss"] - row(expected)["train_log_loss"]
    assert pushdown or gap == pytest.approx(1.2 * 100 / 4_000, rel=0.35)
    for rows, options in ((noise, {}), (counted, {"weights": "len"}), (cells, {"trials": "n"})):
        fit = logit_sql.fit(relation(rows), "y ~ C(g)", pushdown=pushdown, **options)
        assert_same(fit.cross_validation(row(expected)["folds"]), expected)


def test_robust_rows_of_counts_stay_whole():
    rng = np.random.default_rng(1)
    rows = pl.DataFrame(rng.normal(size=(80, 10))).with_columns(k=50 * rng.integers(0, 2, 80), n=50)
    split, whole = (row(logit_sql.fit(rows, "k ~ .", trials="n", vcov=v).cross_validation()) for v in (None, "HC0"))
    assert split["test_log_loss"] < np.log(2) < whole["test_log_loss"]


def test_folds_are_never_empty(data):
    rows = data.with_columns(site=pl.when("flag").then(pl.col("household") % 6).otherwise("household"))
    with pytest.raises(LogitError, match="6 clusters, too few to fill 7 folds"):
        logit_sql.fit(rows.filter("flag"), "y ~ x", cluster="site").cross_validation(7)
    with pytest.warns(LogitWarning, match="left out"):
        found = frame(logit_sql.fit(rows, "y ~ x", cluster="site", group_by="flag").cross_validation(7))
    assert found["test_log_loss"].is_null().to_list() == [False, True]
    assert found["n_unscored"].to_list() == [0, rows["flag"].sum()]


@pytest.mark.parametrize("options", [{}, {"firth": True}])
def test_a_fold_leaves_out_what_the_others_cannot_score(data, options):
    odd = data.head(3).with_columns(kind=pl.Series(["one", "two", "two"]), y=pl.Series([0, 0, 1]))
    with pytest.warns(LogitWarning, match="left out"):
        found = row(logit_sql.fit(pl.concat([data, odd]), "y ~ x + kind", **options).cross_validation())
    assert found["n_unscored"] in ((1, 3) if options else (3,)) and found["test_log_loss"] < 0.7


HELD_OUT = ["classification", "roc", "calibration", "hosmer_lemeshow", "best_threshold", "marginal_effects", "outliers"]


@pytest.mark.parametrize("name", HELD_OUT)
def test_held_out_checks_count_what_they_leave_out(data, name):
    rare = data.head(1).with_columns(kind=pl.lit("rare"), y=pl.lit(0, int))
    fit = logit_sql.fit(pl.concat([data, rare]), "y ~ x + z + kind", group_by="flag")
    new = generated(300, seed=3)
    lost = pl.concat(
        [
            rare.with_columns(y=pl.lit(1, int)),
            rare.with_columns(kind=pl.lit("unseen")),
            rare.with_columns(x=pl.lit(None, float)),
        ]
    )
    with pytest.warns(LogitWarning, match="left out 3 rows"):
        found = fit.frame(name, pl.concat([new, lost]))
    assert_same(found, fit.table(name, new), ignore=["n_unscored"])
    assert dict(found["flag", "n_unscored"].rows()) == {rare["flag"][0]: 3, not rare["flag"][0]: 0}
    assert set(fit.frame(name)["n_unscored"]) == {0}


@pytest.mark.parametrize("options", [{"weights": "count"}, {"sampling_weights": "survey", "cluster": "household"}])
def test_held_out_rows_need_no_weights_or_clusters(data, tmp_path, options):
    fit, new = logit_sql.fit(data, "y ~ x + kind", **options), generated(200, seed=3)
    new["y", "x", "kind"].write_csv(tmp_path / "new.csv")
    for name in ("classification", "calibration", "outliers", "marginal_effects"):
        expected = fit.table(name, new.with_columns(count=1, survey=1.0))
        assert_same(fit.table(name, str(tmp_path / "new.csv")), expected)


def test_hosmer_lemeshow_spends_no_degrees_of_freedom_on_held_out_rows(data):
    fit = logit_sql.fit(data, "y ~ x")
    assert [column(fit.hosmer_lemeshow(data=rows), "df")[0] for rows in (None, data, generated(seed=1))] == [8, 8, 10]


def test_classification_and_predict_break_ties_alike():
    for m in range(1, 15):
        rows = pl.DataFrame({"g": ["a"] * 4 * m + ["b"] * 10, "y": [1] * m + [0] * 3 * m + [1] * 7 + [0] * 3})
        fit = logit_sql.fit(rows, "y ~ g")
        found, called = row(fit.classification(0.25)), fit.predict(rows, kind="class", threshold=0.25)["predicted"]
        assert found["true_positives"] + found["false_positives"] == (called == "1").sum() == 10


@pytest.mark.parametrize("engine", ["pushdown", "postgres"])
def test_designs_and_held_out_rows_in_a_database(request, engine):
    rows = generated(300).with_columns(n=pl.col("count") * 5 + 1, split=pl.col("y") * (pl.col("kind") != "c"))
    if engine == "postgres":
        source = {"data": "t", "con": request.getfixturevalue("postgres")}
        put_postgres(source["con"], "t", rows)
    else:
        source = {"data": relation(rows)}

    def both(formula, **options):
        remote = logit_sql.fit(formula=formula, pushdown=engine == "pushdown", **source, **options)
        return remote, logit_sql.fit(rows, formula, **options)

    for options in ({"trials": "n", "vcov": "HC1"}, {"weights": "n"}, {"cluster": "household"}):
        fit, expected = both("y ~ x", **options)
        assert_same(fit.coefficients, expected.coefficients)
        found = row(fit.cross_validation(3))
        assert found["test_log_loss"] == pytest.approx(found["train_log_loss"], rel=0.05) and not found["n_unscored"]
    fit, expected = both("split ~ x + flag + kind")
    assert_same(fit.warnings, expected.warnings)
    assert_same(fit.publication_table(), expected.publication_table())
    assert row(fit.classification(**source))["n_unscored"] == (rows["kind"] == "c").sum()


@pytest.mark.parametrize("options", [{}, {"penalty": "ridge", "strength": 1e-4}])
def test_a_column_far_from_zero_is_not_taken_for_a_changed_source(data, options):
    near, far = (logit_sql.fit(data.with_columns(pl.col("x") + by), "y ~ x + z", **options) for by in (0, 1.7e9))
    assert row(far.performance())["auc"] == pytest.approx(row(near.performance())["auc"], abs=1e-4)


@pytest.mark.parametrize("check", ["performance", "lift"])
def test_refusals_of_held_out_rows_do_not_speak_of_fitting(data, check):
    fit = logit_sql.fit(data, "y ~ x")
    for rows, message in [
        (data.clear(), "no rows to check. The source is empty"),
        (data.with_columns(y=pl.lit(None, pl.Int64)), r"no rows to check. .* most often in 'y'\.$"),
        (data.with_columns(x=np.inf), r"'x' is infinite .* leave the rows out\.$"),
    ]:
        with pytest.raises(LogitError, match=message):
            fit.frame(check, rows)


def test_a_time_that_is_text_is_refused_in_one_line(data):
    with pytest.raises(LogitError, match="'kind' is text") as refusal:
        logit_sql.fit(data, "y ~ x").cross_validation(time="kind")
    assert "\n" not in str(refusal.value)


def test_treating_none_has_no_negative_zero(data):
    assert not np.signbit(logit_sql.fit(data, "y ~ x").frame("decision_curve")["treat_none"].to_numpy()).any()
