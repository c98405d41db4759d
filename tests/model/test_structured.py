"""Matched sets, absorbed effects and random intercepts: saving, scoring and checks."""

import json

import duckdb
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.special import expit

import logit_sql
from logit_sql import LogitError
from logit_sql.api.checks import CHECKS
from logit_sql.interfaces.cli import main
from logit_sql.io.source import Source
from logit_sql.postestimation.given_rows import may_be_fitted_rows

pytestmark = pytest.mark.filterwarnings("ignore::logit_sql.LogitWarning")

STRUCTURES = {
    "matched": ("", {"matched": "site"}),
    "absorbed": ("", {"absorb": ["site"]}),
    "random": (" + (1 | site)", {}),
}
ARGUMENTS = {
    "contrast": {"terms": {"g[b]": 1, "g[c]": -1}},
    "joint_test": {"terms": ["g"]},
    "odds_ratio_curve": {"variable": "x"},
}


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(5)
    site, x, g = np.arange(720) // 24, rng.normal(size=720), rng.integers(3, size=720)
    y = rng.random(720) < expit(rng.normal(size=30)[site] * 0.8 + 0.7 * x + 0.3 * g - 0.3)
    y[site == 0], y[site == 1] = True, False
    columns = {"y": y * 1, "x": x, "g": np.array(list("abc"))[g], "site": [f"{s:03}" for s in site]}
    return pl.DataFrame(columns | {"z": rng.normal(size=720), "half": np.arange(720) % 2})


def fitted(rows, structure, terms="x + g", **options):
    extra, own = STRUCTURES[structure]
    return logit_sql.fit(rows, f"y ~ {terms}{extra}", **own, **options)


def new_rows():
    return pl.DataFrame({"x": [1.0, 1, 1, 1, 1, None], "g": "a", "site": ["005", "000", "001", "new", None, "000"]})


@pytest.mark.parametrize("group_by", [None, "half"])
@pytest.mark.parametrize("structure", STRUCTURES)
def test_a_saved_model_scores_alike_everywhere(rows, structure, group_by, tmp_path):
    fit = fitted(rows, structure, group_by=group_by)
    loaded, data = logit_sql.from_json(fit.to_json()), pl.concat([rows, new_rows()], how="diagonal_relaxed")
    data = data.with_columns(pl.col("half").fill_null(0))
    expected, name = fit.predict(data, reason=True), "log_odds" if structure == "matched" else "probability"
    assert (expected[name].is_null() == expected["reason"].is_not_null()).all()
    assert loaded.to_json() == fit.to_json()
    assert_frame_equal(loaded.frame("level_effects"), fit.frame("level_effects"))
    assert_frame_equal(loaded.predict(data, reason=True), expected)
    assert_frame_equal(data.select(loaded.expr()), expected.select(name))

    con = duckdb.connect()
    logit_sql.register(con)
    con.register("source", data.to_arrow())
    con.execute("CREATE TABLE t AS FROM source; CREATE TABLE m AS SELECT ? AS model", [fit.to_json()])
    assert_frame_equal(con.sql("FROM logit_predict('m', 't', reason := true)").pl(), expected)
    assert_frame_equal(loaded.predict("t", con=con, reason=True).pl(), expected)
    con.register("effects", loaded.level_effects())
    for table in (None, "effects"):
        found = con.sql(f"SELECT {loaded.to_sql(levels_table=table)} AS {name} FROM t").pl()
        assert_frame_equal(found, expected.select(name))

    rows.write_csv(tmp_path / "rows.csv")  # in which the sites look like numbers
    assert_frame_equal(loaded.predict(tmp_path / "rows.csv").collect().select(name), expected.select(name).head(720))


def test_many_levels_are_saved_compactly_and_read_from_a_table(monkeypatch):
    rng = np.random.default_rng(1)
    data = pl.DataFrame({"site": np.arange(84_000) // 4, "x": rng.normal(size=84_000), "y": rng.random(84_000) < 0.5})
    fit = logit_sql.fit(data, "y ~ x", absorb=["site"])
    assert len(fit.to_json()) < 21_000 * 20
    assert_frame_equal(logit_sql.from_json(fit.to_json()).predict(data), fit.predict(data))
    monkeypatch.setattr(logit_sql.limits, "SQL_LEVELS", 20_000)
    with pytest.raises(LogitError, match="'site' has 21,000 levels"):
        fit.to_sql()
    assert len(fit.to_sql(levels_table="effects")) < 5_000


def test_each_row_is_told_whether_its_random_level_is_known(rows):
    fit = fitted(rows, "random")
    scored, effects = fit.predict(new_rows(), kind="log_odds"), fit.frame("level_effects").filter(variable="site")
    assert scored["level_status"].to_list() == ["known", "known", "known", "new", "new", None]
    plain = fit.frame("coefficients")["estimate"][:2].sum()
    assert scored["log_odds"][:5].to_list() == pytest.approx([*(plain + effects["estimate"][[5, 0, 1]]), plain, plain])
    assert (effects["conf_high"] - effects["estimate"]).to_list() == pytest.approx(1.959964 * effects["std_error"])
    assert set(effects["n"]) == {24}


def test_absorbed_levels_without_an_effect_score_null_or_their_limit(rows):
    fit = fitted(rows, "absorbed")
    reasons = fit.predict(new_rows(), reason=True)["reason"]
    for found, part in zip(reasons[1:], ["set aside", "set aside", "no effect", "'site' is missing", "'x' is missing"]):
        assert part in found
    limits = {"probability": [1, 0], "log_odds": [np.inf, -np.inf], "class": ["1", "0"]}
    for kind, limit in limits.items():
        scored = fit.predict(new_rows(), kind=kind, separated="limit", name="score", reason=True)
        assert scored["score"][1:].to_list() == [*limit, None, None, None]
        assert (scored["score"].is_null() == scored["score_reason"].is_not_null()).all()
    assert fit.frame("level_effects").filter(variable="site")["status"][:3].to_list() == [
        "all_events",
        "no_events",
        "ok",
    ]


@pytest.mark.parametrize("structure", ["absorbed", "matched"])
def test_rows_that_separation_predicts_score_null(rows, structure):
    data = rows.with_columns(sure=((pl.col("y") == 1) & (pl.col("z") > 1.5)).cast(int))
    scored = fitted(data, structure, "x + sure").predict(data.filter(pl.col("site") > "001"), name="score")
    assert (scored["score"].is_null() == (scored["sure"] == 1)).all()


def test_separated_matched_rows_are_offered_no_limit(rows):
    data = rows.with_columns(sure=((pl.col("y") == 1) & (pl.col("z") > 1.5)).cast(int))
    fit = fitted(data, "matched", "x + sure")
    with pytest.warns(UserWarning, match="separation leaves it no finite log-odds") as caught:
        fit.predict(data)
    assert "limit" not in str(caught[0].message)


@pytest.mark.parametrize("asked", [{"kind": "probability"}, {"kind": "class"}, {"kind": "points"}, {"interval": True}])
def test_matched_rows_get_no_probability(rows, asked):
    with pytest.raises(LogitError, match="does not apply to a fit with matched"):
        fitted(rows, "matched").predict(rows, **asked)


@pytest.mark.parametrize("structure", STRUCTURES)
def test_contributions_add_up(rows, structure):
    fit = fitted(rows, structure, "x + g + offset(z)")
    parts = fit.predict(rows, kind="contributions").select("^contribution_.*$").drop_nulls()
    assert parts.sum_horizontal().to_list() == pytest.approx(
        fit.predict(rows, kind="log_odds")["log_odds"].drop_nulls()
    )
    assert parts.drop("contribution_offset", "contribution_baseline").mean().row(0) == pytest.approx(
        [0] * (parts.width - 2), abs=1e-9
    )


@pytest.mark.parametrize("group_by", [None, "half"])
@pytest.mark.parametrize("structure", STRUCTURES)
def test_every_check_runs_or_is_refused_by_name(rows, structure, group_by):
    fit = fitted(rows, structure, group_by=group_by)
    loaded = logit_sql.from_json(fit.to_json())
    given = ARGUMENTS | {"compare": {"smaller": f"y ~ x{STRUCTURES[structure][0]}"}}
    for name, check in CHECKS.items():
        if structure not in check.structures:
            with pytest.raises(LogitError, match=f"{name} does not apply to a fit with"):
                fit.frame(name)
        elif name not in ("penalty_path", "variance_components", "interpret"):
            own, again = fit.frame(name, **given.get(name, {})), loaded.frame(name, rows, **given.get(name, {}))
            assert_frame_equal(own.drop("n_unscored", strict=False), again.drop("n_unscored", strict=False))
    assert fit.frame("stability")["psi"].max() < 0.01
    for refused in (fit.residuals, lambda: fit.plot("curve"), lambda: logit_sql.compare_auc(fit, fit)):
        with pytest.raises(LogitError, match="does not apply to a fit with"):
            refused()


@pytest.mark.parametrize("name", ["odds_ratios", "pairwise", "odds_ratio_curve", "contrast", "nonlinearity"])
def test_absorbed_checks_equal_those_with_dummies(rows, name):
    used, terms = rows.filter(pl.col("site") > "001"), "x * g + ns(z, 3)"
    asked = ARGUMENTS | {check: {"variable": "g", "at": {"x": 1}} for check in ("odds_ratios", "pairwise")}
    asked = (asked | {"nonlinearity": {"test": "wald"}})[name]
    dummies = logit_sql.fit(used, f"y ~ {terms} + C(site)")
    assert_frame_equal(fitted(used, "absorbed", terms).frame(name, **asked), dummies.frame(name, **asked), rel_tol=1e-4)


@pytest.mark.parametrize("structure", STRUCTURES)
def test_crude_ratios_keep_the_structure_and_the_rows(rows, structure):
    data = rows.with_columns(x=pl.when(pl.col("z") < 1).then("x"))
    table = fitted(data, structure, reference={"g": "b"}).frame("publication_table")
    alone = fitted(data.drop_nulls(), structure, "g", reference={"g": "b"})
    expected = alone.frame("coefficients").filter(variable="g")["odds_ratio"]
    assert table.filter(variable="g")["crude_odds_ratio"].drop_nulls().to_list() == pytest.approx(expected)
    assert table.filter(variable="g")["crude_term_p_value"][0] == pytest.approx(alone.frame("term_tests")["p_value"][0])


@pytest.mark.parametrize("structure", STRUCTURES)
def test_likelihood_ratios_keep_the_structure(rows, structure):
    def compared(small, large):
        return logit_sql.compare(fitted(rows, structure, small), fitted(rows, structure, large)).to_pylist()[0]

    found = fitted(rows, structure, "x * g").frame("term_tests", test="likelihood_ratio")
    expected = [compared("g", "x + g"), compared("x", "x + g"), compared("x + g", "x * g")]
    assert found["df"].to_list() == [1, 2, 2]
    assert found["statistic"].to_list() == pytest.approx([row["statistic"] for row in expected], rel=1e-5)
    alone = fitted(rows, structure, "g")
    if structure == "absorbed":
        with pytest.raises(LogitError, match="levels alone"):
            alone.term_tests("likelihood_ratio")
        return
    table = alone.frame("publication_table", test="likelihood_ratio")
    assert table["crude_term_p_value"].to_list() == pytest.approx(table["term_p_value"], rel=1e-5)


@pytest.mark.parametrize("structure", STRUCTURES)
def test_fits_of_different_structures_are_not_compared(rows, structure):
    with pytest.raises(LogitError, match=r"matched|absorb|random intercept"):
        logit_sql.compare(logit_sql.fit(rows, "y ~ x"), fitted(rows, structure))


@pytest.mark.parametrize("structure", ["absorbed", "random"])
def test_performance_has_no_errors_that_take_rows_as_independent(rows, structure):
    fit = fitted(rows, structure)
    scored, found = fit.predict(rows).drop_nulls(), fit.frame("performance").row(0, named=True)
    assert found["brier"] == pytest.approx(((scored["y"] - scored["probability"]) ** 2).mean())
    assert (
        found["auc_std_error"] is found["calibration_slope_low"] is fit.frame("calibration")["observed_low"][0] is None
    )


@pytest.mark.parametrize("structure", STRUCTURES)
def test_a_kept_gap_has_no_crude_ratio(rows, structure):
    fit = fitted(rows.with_columns(x=pl.when(pl.col("z") < 1).then("x")), structure, "x", missing="keep")
    table = fit.frame("publication_table").filter(~pl.col("is_reference"))
    assert table["crude_odds_ratio"].to_list() == [pytest.approx(table["odds_ratio"][0]), None]


@pytest.mark.parametrize("structure", STRUCTURES)
def test_the_command_line_jobs_and_sql_agree_with_python(rows, structure, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows.write_csv("rows.csv")
    fit, (extra, options) = fitted(rows, structure), STRUCTURES[structure]
    formula, expected = f"y ~ x + g{extra}", fit.predict(rows).drop(rows.columns)
    flags = [part for name in options for part in (f"--{name}", "site")]
    assert not main(["fit", "rows.csv", formula, *flags, "--save", "model.json"])
    assert not main(["predict", "model.json", "rows.csv", "--output", "scores.parquet"])
    assert_frame_equal(pl.read_parquet("scores.parquet").drop(rows.columns), expected)

    entry = {"name": "m", "source": "rows.csv", "formula": formula, **options}
    lines = ['database = "jobs.duckdb"', "[[fit]]", *(f"{key} = {json.dumps(value)}" for key, value in entry.items())]
    gates = "max_psi = 0.01, max_coefficient_shift = 0.01" + ", min_auc = 0.6" * (structure != "matched")
    (tmp_path / "job.toml").write_text("\n".join([*lines, "score = {}", f"gates = {{ {gates} }}"]))
    assert not main(["run", "job.toml"])
    assert not main(["run", "job.toml", "--score-only"])
    with duckdb.connect("jobs.duckdb") as con:
        scores = con.sql("FROM m_scores").pl().tail(720)
        assert_frame_equal(scores.select(expected.columns), expected, check_row_order=False, check_exact=False)
        logit_sql.register(con)
        given = "".join(f", {name} := {value!r}" for name, value in options.items())
        effects = con.sql(f"FROM logit_level_effects('rows.csv', '{formula}'{given})").pl()
        assert_frame_equal(effects, fit.frame("level_effects"))


def test_a_bad_segment_is_shown_as_it_was_written(rows):
    with pytest.raises(LogitError) as refusal:
        logit_sql.fit(rows, "y ~ x").performance(by="month(x)")
    assert str(refusal.value).endswith("\n  month(x)\n        ^")


def test_a_design_matrix_refuses_a_random_intercept(rows):
    with pytest.raises(LogitError, match="random intercept"):
        logit_sql.design_matrix(rows, "y ~ x + (1 | site)")


@pytest.mark.parametrize(("structure", "n_unscored"), [("absorbed", 24), ("random", 0)])
def test_held_out_rows_may_have_new_levels(rows, structure, n_unscored):
    fit = fitted(rows.filter(pl.col("site") != "029"), structure)
    for name in ("classification", "performance", "lift", "calibration"):
        assert fit.frame(name, rows.tail(240))["n_unscored"][0] == n_unscored


@pytest.mark.parametrize("structure", STRUCTURES)
def test_the_fitted_rows_are_recognised(rows, structure):
    model = fitted(rows, structure).model
    assert may_be_fitted_rows(model, Source(rows, None, model.options))
    assert not may_be_fitted_rows(model, Source(rows.head(600), None, model.options))
