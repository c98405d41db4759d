import numpy as np
import polars as pl
import pytest
from helpers import generated

import logit_sql
from logit_sql import LogitError

pytestmark = pytest.mark.filterwarnings("ignore::logit_sql.LogitWarning")


@pytest.fixture(scope="module")
def rows():
    return generated(1500)


@pytest.fixture(scope="module")
def fit(rows):
    return logit_sql.fit(rows, "y ~ x * kind + x * z + flag")


def labels(plot):
    return [text.get_text() for text in plot.figure.axes[0].get_legend().get_texts()]


def test_each_level_has_the_adjusted_probabilities_over_its_own_range(fit, rows):
    plot = fit.plot("curve", variable="x", by="kind", at={"z": 0.5})
    levels = sorted(rows["kind"].unique())
    assert labels(plot) == [f"kind = {level}" for level in levels]
    axes = plot.figure.axes[0]
    for level, line, band in zip(levels, axes.lines, axes.collections, strict=True):
        x, own = line.get_xdata(), rows.filter(pl.col("kind") == level)["x"]
        assert (x[0], x[-1]) == pytest.approx((own.min(), own.max()))
        expected = fit.frame("adjusted_probabilities", at={"kind": level, "z": 0.5, "x": x[[0, 30]].tolist()})
        assert line.get_ydata()[[0, 30]] == pytest.approx(expected["estimate"].to_list())
        corners = band.get_paths()[0].vertices
        assert corners[corners[:, 0] == x[30], 1].min() == pytest.approx(expected["conf_low"][1])
    assert "At z = 0.5." in plot.figure.get_supxlabel()


def test_observed_rates_are_those_of_the_level(fit, rows):
    axes = fit.plot("curve", variable="kind", by="flag").figure.axes[0]
    dots = [found.get_offsets()[:, 1] for found in axes.collections[1::2]]
    rates = rows.group_by("flag", "kind").agg(pl.col("y").mean()).sort("flag", "kind")["y"]
    assert np.concatenate(dots).tolist() == pytest.approx(rates.to_list())


def test_a_number_gets_three_values_or_those_named(fit):
    values = [float(label.removeprefix("z = ")) for label in labels(fit.plot("curve", by="z"))]
    assert len(values) == 3 and values[1] - values[0] == pytest.approx(values[2] - values[1])
    assert labels(fit.plot("curve", by="z", at={"z": [1, 2]})) == ["z = 1", "z = 2"]
    assert labels(fit.plot("curve", by="flag")) == ["flag = false", "flag = true"]
    assert fit.plot("curve", by="x").figure.axes[0].get_xlabel() == "z"


def test_odds_ratios_by_a_number_need_no_rows(rows):
    fit = logit_sql.from_json(logit_sql.fit(rows, "y ~ x * z + flag").to_json())
    plot = fit.plot("odds_ratio_curve", variable="x", against=0, by="z", at={"z": [1, 2]})
    b = dict(fit.frame("coefficients").select("term", "estimate").rows())
    for z, line in zip((1, 2), plot.figure.axes[0].lines[1:]):
        assert np.log(line.get_ydata()) == pytest.approx((b["x"] + z * b["x:z"]) * line.get_xdata())
    assert "coincide" not in plot.figure.get_supxlabel()
    assert "coincide" in fit.plot("odds_ratio_curve", by="flag", at={"z": 1}).figure.get_supxlabel()


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("grade ~ x * flag", {"model": "ordinal"}),
        ("y ~ x * flag", {"group_by": "region", "penalty": "ridge", "strength": 0.01}),
        ("y ~ ns(x, 2) * flag", {"missing": "keep", "vcov": "HC1"}),
    ],
)
def test_other_fits(rows, formula, options):
    stored = logit_sql.from_json(logit_sql.fit(rows, formula, **options).to_json())
    plot = stored.plot("curve", by="flag", data=rows)
    assert labels(plot)[-2:] == ["flag = false", "flag = true"]
    assert all(np.isfinite(line.get_ydata()).all() for line in plot.figure.axes[0].lines)


def test_refusals(fit):
    with pytest.raises(LogitError, match="runs along 'x'"):
        fit.plot("curve", variable="x", by="x")
    with pytest.raises(LogitError, match="8 curves"):
        fit.plot("curve", at={"z": range(8)})
    with pytest.raises(LogitError, match="no predictor 'region'"):
        fit.plot("curve", by="region")
    with pytest.raises(LogitError, match="no option 'at'"):
        fit.plot("roc", at={"z": 1})


def test_a_pdf_embeds_truetype_and_names_stay_text(rows, tmp_path):
    odd = rows.with_columns(kind=pl.when("flag").then(pl.lit(r"$\bad{$")).otherwise(pl.lit("_<b>")))
    plot = logit_sql.fit(odd, "y ~ x * kind").plot("curve", tmp_path / "a.pdf", by="kind")
    written = (tmp_path / "a.pdf").read_bytes()
    assert b"/FontFile2" in written and b"/Type3" not in written and written == plot.to_bytes("pdf")
    assert r"kind = $\bad{$" in (svg := plot.to_bytes("svg").decode()) and "_&lt;b&gt;" in svg
