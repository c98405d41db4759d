import html
import re

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from helpers import generated, put_postgres
from sklearn.metrics import roc_auc_score

import logit_sql
from logit_sql import LogitError
from logit_sql.api.methods import base
from logit_sql.interfaces.cli import main
from logit_sql.postestimation.given_rows import may_be_fitted_rows

pytestmark = pytest.mark.filterwarnings("ignore::logit_sql.LogitWarning")
ROWS = generated(3000).with_row_index("id")
TRAIN, TEST = ROWS[:2000], ROWS[2000:]


@pytest.fixture(scope="module")
def fit():
    return logit_sql.fit(TRAIN, "y ~ x + z + kind")


@pytest.fixture
def written(tmp_path):
    def written(fit, data, **keywords):
        fit.report(tmp_path / "a.html", data, **keywords)
        page = (tmp_path / "a.html").read_text("utf-8")
        return page.count("<img"), html.unescape(re.sub(r"\s+", " ", re.sub("<[^>]*>", " ", page)))

    return written


def loaded(fit):
    return logit_sql.from_json(fit.to_json())


def test_held_out_rows_get_a_validation_report_without_a_refit(fit, written, monkeypatch):
    monkeypatch.setattr(base, "fit_table", None)
    n_images, text = written(fit, TEST)
    new, old = (roc_auc_score(rows["y"], fit.predict(rows)["probability"]) for rows in (TEST, TRAIN))
    assert n_images == 5 and "Validation: " in text and "all of the 1,000 rows" in text
    assert re.search(rf"The AUC is {new:.3f} .*?, against {old:.3f} on the fitted rows", text)
    assert "spread much as they were" in text and "The predictions are too" not in text


def test_a_stored_model_reports_faults_and_the_rows_left_out(fit, written):
    first = pl.col("id") - 2000
    changed = TEST.with_columns(
        x=pl.when(first >= 7).then(3 * pl.col("x") + 4),
        kind=pl.when(first.is_between(10, 14)).then(pl.lit("new")).otherwise("kind"),
        y=pl.when(~first.is_between(20, 22)).then("y"),
    )
    _, text = written(loaded(fit), pa.RecordBatchReader.from_stream(changed))
    assert "985 of the 1,000 rows" in text and "on the fitted rows:" not in text
    for expected in ("'x' is missing 7 ", "did not see 5 ", "the outcome is missing 3 ", "Observations 985 2,000"):
        assert expected in text
    assert "too extreme" in text and re.search("large shift from the fitted rows in [^.]*'x'", text)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + kind", {"subset": "id % 3 > 0", "sampling_weights": "w", "group_by": "flag"}),
        ("hits ~ x + gappy", {"trials": "tries", "missing": "keep"}),
        ("y ~ gappy", {"weights": "tries", "cluster": "site", "penalty": "ridge", "strength": 0.01}),
        ("grade ~ x", {"model": "multinomial"}),
    ],
)
def test_the_fitted_rows_are_told_from_others(formula, options, written):
    rows = ROWS.with_columns(
        w=1 + pl.col("id") % 7 / 3,
        tries=2 + pl.col("id") % 3,
        hits=pl.col("y") + pl.col("id") % 2,
        gappy=pl.when(pl.col("id") % 11 > 0).then("z"),
        site=pl.col("id") % 40,
    )
    stored = loaded(logit_sql.fit(rows[:2000], formula, **options))
    assert may_be_fitted_rows(stored.model, base.Source(rows[:2000].reverse()))
    n_images, text = written(stored, rows[2000:])
    assert "Validation: " in text and n_images == 5 * len(stored.model.groups)
    assert "Left out." not in text


def test_the_fitted_rows_still_get_the_full_report_and_equal_counts_do_not_deceive(fit, written):
    with duckdb.connect() as con:
        con.register("t", TRAIN.reverse())
        _, text = written(loaded(fit), "t", con=con)
    assert "Assumption checks" in text and "needs data" not in text
    assert "Validation: " in written(loaded(fit), TRAIN.with_columns(pl.col("x") + 1))[1]


def test_rows_in_postgres_give_the_same_report(fit, written, postgres):
    rows = TEST.select("y", "z", "kind", x=pl.when(pl.col("id") % 50 > 0).then("x"))
    put_postgres(postgres, "held_out", rows)
    assert written(loaded(fit), "held_out", con=postgres) == written(loaded(fit), rows)


def test_a_published_model_one_outcome_and_odd_names(written, tmp_path):
    published = logit_sql.from_coefficients("y ~ `<i>$a_{$`", {"(Intercept)": 0, "<i>$a_{$": 1})
    n_images, text = written(published, TEST.rename({"x": "<i>$a_{$"}).filter(y=0))
    assert n_images == 4 and "all have the same outcome" in text and "Left out." in text
    assert "<i>" not in (tmp_path / "a.html").read_text("utf-8")
    with pytest.raises(LogitError, match="'y'"):
        written(published, TEST.rename({"x": "<i>$a_{$"}).drop("y"))


def test_the_command_line(tmp_path):
    TRAIN.write_parquet(train := tmp_path / "train.parquet")
    TEST.write_parquet(test := tmp_path / "test.parquet")
    plots = ["--plot", "performance", tmp_path / "a.svg", "--by", "kind", "--plot", "compare_auc", tmp_path / "b.svg"]
    assert main(list(map(str, ["fit", train, "y ~ x", "--data", test, "--report", tmp_path / "a.html"]))) == 0
    assert main(list(map(str, ["fit", train, "y ~ x", *plots, "--other", "y ~ z"]))) == 0
    assert "Validation: " in (tmp_path / "a.html").read_text("utf-8")
    assert ">kind<" in (tmp_path / "a.svg").read_text("utf-8") and "y ~ z" in (tmp_path / "b.svg").read_text("utf-8")


def test_plots_hold_their_tables(fit):
    areas, _, slopes = fit.plot("performance", by="count", data=TEST).figure.axes
    table = fit.frame("performance", TEST, by="count")
    assert areas.lines[0].get_xydata().tolist() == table.select("count", "auc").to_numpy().tolist()
    assert [bar[0, 1] for bar in slopes.collections[0].get_segments()] == table["calibration_slope_low"].to_list()
    lifts = fit.plot("lift", data=TEST).figure.axes[1]
    assert [bar.get_height() for bar in lifts.patches] == fit.frame("lift", TEST)["lift"].to_list()
    x, y = fit.plot("decision_curve", data=TEST).figure.axes[0].lines[0].get_data()
    assert y.tolist() == fit.frame("decision_curve", TEST, thresholds=x.tolist())["net_benefit"].to_list()
    indices, bins = fit.plot("stability", variable="kind", data=TEST.drop("y")).figure.axes
    assert [bar.get_width() for bar in indices.patches] == sorted(fit.frame("stability", TEST)["psi"], reverse=True)
    assert [label.get_text() for label in bins.get_xticklabels()][:2] == sorted(TRAIN["kind"].unique())[:2]


def test_two_roc_curves_are_on_the_rows_that_both_score(fit):
    other = logit_sql.fit(TRAIN.filter(pl.col("count") > 0), "y ~ z + C(count)")
    both = TEST.filter(pl.col("count") > 0)
    lines = fit.plot("compare_auc", other=other, data=TEST).figure.axes[0].lines
    for model, line in zip((fit, other), lines):
        x, y = line.get_data()
        area = np.diff(x) @ (y[1:] + y[:-1]) / 2
        assert area == pytest.approx(roc_auc_score(both["y"], model.predict(both)["probability"]), abs=3e-4)
    with pytest.raises(LogitError, match="as other="):
        fit.plot("compare_auc")


def test_groups_share_one_performance_plot():
    fits = logit_sql.fit(TRAIN, "y ~ x", group_by="region")
    areas, _, _ = fits.plot("performance", data=TEST).figure.axes
    assert [label.get_text() for label in areas.get_xticklabels()] == sorted(TRAIN["region"].unique())
    with pytest.raises(LogitError, match="Leave group out"):
        fits.plot("performance", group=TRAIN["region"][0])
