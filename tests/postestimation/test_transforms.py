"""Checks on models with splines, bins, conditions, kept gaps and penalties. The rows are generated."""

import numpy as np
import polars as pl
import pytest
from scipy.special import logit

import logit_sql
from logit_sql import LogitError
from logit_sql.api.checks import CHECKS


@pytest.fixture(scope="module")
def rows():
    random, n = np.random.default_rng(3), 900
    age, z, flag = random.uniform(20, 80, n).round(1), random.normal(size=n), random.integers(0, 2, n)
    latent = np.sin(age / 12) + 0.5 * z + 0.4 * flag + random.logistic(size=n)
    columns = {"age": age, "z": z, "flag": flag, "y": latent > 0, "grade": np.digitize(latent, [-1, 1])}
    columns |= {"kind": random.choice(["a", "b", "c"], n), "site": random.integers(1, 3, n) / 2}
    frame = pl.DataFrame(columns | {"w": random.integers(1, 4, n), "ward": random.integers(0, 40, n)})
    return frame.with_columns(
        pl.when(pl.Series(random.random(n) > 0.15)).then(pl.col(name)).alias(f"some_{name}") for name in ("age", "flag")
    )


def scored(fit, rows, **values):
    changed = rows.with_columns(**{k: v if isinstance(v, pl.Expr) else pl.lit(v) for k, v in values.items()})
    return pl.DataFrame(fit.predict(changed))["probability"].to_numpy()


CURVES = [
    ("ns(age, 4) * kind + z", "age"),
    ("poly(age, 3) + scale(z)", "age"),
    ("ns(log(age), 3) + z", "age"),
    ("age + cut(age, [40.05, 60.05]) + z", "age"),
    ("scale(age) + I(age > 50.05) + z", "age"),
    ("ns(some_age, 3) + z", "some_age"),
    ("coalesce(some_age, 0) + I(some_age is null)", "some_age"),
    ("log(some_age) + I(some_age > 50.05) + z", "some_age"),
    ("some_age + cut(some_age, [50.05]) + I(some_age > 30.05 and some_age < 60.05)", "some_age"),
]


@pytest.mark.parametrize("options", [{}, {"group_by": "site"}, {"penalty": "ridge", "strength": 1e-4}], ids=str)
@pytest.mark.parametrize(("right", "name"), CURVES)
def test_effects_agree_with_scoring_changed_rows(rows, right, name, options):
    fit = logit_sql.fit(rows, f"y ~ {right}", **options, missing="keep" if "some" in name else "drop")
    own = rows.filter(site=0.5) if "group_by" in options else rows
    known = own.drop_nulls(name)
    up, down = (scored(fit, known, **{name: pl.col(name) + step}) for step in (1e-4, -1e-4))
    slope = fit.frame("marginal_effects").filter(term=name)
    assert slope["estimate"][0] == pytest.approx((up - down).mean() / 2e-4, rel=1e-5)
    assert (slope["std_error"][0] is None) == ("penalty" in options)
    adjusted = fit.frame("adjusted_probabilities", at={name: [30, 65]})["estimate"][:2]
    assert adjusted.to_list() == pytest.approx([scored(fit, own, **{name: x}).mean() for x in (30.0, 65.0)])
    young, old = (logit(scored(fit, own.head(1), kind="a", **{name: x}))[0] for x in (30.0, 65.0))
    ratios = fit.frame("odds_ratios", at={name: 65}, against={name: 30})
    assert (ratios["term"][0], ratios["odds_ratio"][0]) == (
        f"{name}[65] vs {name}[30]",
        pytest.approx(np.exp(old - young)),
    )
    curve = fit.frame("odds_ratio_curve", variable=name, against={name: 30}, at={name: [30, 65]})
    assert curve["odds_ratio"][:2].to_list() == pytest.approx([1, ratios["odds_ratio"][0]])
    values = fit.frame("odds_ratio_curve", variable=name)["value"]
    lowest = 0 if "coalesce" in right else rows[name].min()
    assert (values.min(), values.max()) == pytest.approx((lowest, rows[name].max()), rel=0.01)


@pytest.mark.parametrize("model", ["logit", "probit", "cloglog", "multinomial", "ordinal"])
def test_every_check_gives_a_table_or_a_named_refusal(rows, model):
    outcome = "grade" if model in ("multinomial", "ordinal") else "y"
    right = "ns(some_age, 3) * kind + poly(z, 2) + some_flag + I(age > 50) + qcut(w, 2)"
    fit, refused = logit_sql.fit(rows, f"{outcome} ~ {right}", model=model, missing="keep", group_by="site"), set()
    needs = {
        "odds_ratios": {"variable": "some_age"},
        "pairwise": {"variable": "kind", "at": {"some_age": 50}},
        "contrast": {"terms": {"some_flag": 1}},
        "joint_test": {"terms": ["kind"]},
        "compare_auc": {"other": f"{outcome} ~ z"},
    }
    for name in CHECKS.keys() - {"compare", "penalty_path", "cross_validation", "effective_level", "interpret"}:
        try:
            assert fit.frame(name, **needs.get(name, {})).height or name == "linearity"
        except LogitError as error:
            refused.add(name)
            assert model in str(error) or {"scorecard": "curve", "variance_components": "random"}[name] in str(error)
    assert not refused & {"term_tests", "marginal_effects", "nonlinearity", "learned", "outliers", "collinearity"}


@pytest.mark.parametrize(
    "options", [{}, {"weights": "w"}, {"group_by": "site"}, {"model": "ordinal"}, {"model": "multinomial"}], ids=str
)
@pytest.mark.parametrize("curve", ["ns(age, 4)", "poly(age, 3)"])
def test_nonlinearity_compares_with_a_straight_line(rows, curve, options):
    outcome = "grade" if "model" in options else "y"
    small, large = (logit_sql.fit(rows, f"{outcome} ~ {x} * kind + z", **options) for x in ("age", curve))
    compared, found = pl.DataFrame(logit_sql.compare(small, large)), large.frame("nonlinearity")
    assert found["statistic"].to_list() == pytest.approx(compared["statistic"].to_list())
    assert found["df"].to_list() == compared["df"].to_list() == large.frame("nonlinearity", test="wald")["df"].to_list()


@pytest.mark.parametrize("options", [{}, {"cluster": "ward"}], ids=str)
def test_the_wald_test_of_a_loaded_spline_is_that_of_its_bending_part(rows, options, tmp_path):
    def cube(knot):
        return ((pl.col("age") - knot).clip(0) ** 3 - (pl.col("age") - rows["age"].max()).clip(0) ** 3) / (
            rows["age"].max() - knot
        )

    logit_sql.fit(rows, "y ~ ns(age, knots=[40, 60]) + z", **options).save(tmp_path / "model.json")
    powers = rows.with_columns(a=cube(rows["age"].min()) - cube(60), b=cube(40) - cube(60))
    large = logit_sql.fit(powers, "y ~ age + z + a + b", **options)
    at = [large.model.design.names.index(name) for name in "ab"]
    factor, theta = large.model.covariance_factor[0][:, at], large.model.theta[0, at]
    found = logit_sql.load(tmp_path / "model.json").frame("nonlinearity")
    assert found.select("df", "test").row(0) == (2, "wald")
    assert found["statistic"][0] == pytest.approx(theta @ np.linalg.solve(factor.T @ factor, theta))


@pytest.mark.parametrize(
    ("small", "large", "df"),
    [
        ("scale(age)", "poly(age, 3)", 2),
        ("poly(age, 2)", "poly(age, 3)", 1),
        ("ns(age, 2)", "ns(age, 4)", 2),
        ("cut(age, [40])", "cut(age, [40, 60])", 1),
        ("ns(age, 3)", "ns(age, 4)", None),
        ("poly(age, 2)", "ns(age, 4)", None),
        ("age", "cut(age, [40, 60])", None),
        ("age:kind", "ns(age, 3):kind", None),
    ],
)
def test_nesting(rows, small, large, df):
    fits = [logit_sql.fit(rows, f"y ~ {right}") for right in (small, large)]
    if df:
        assert logit_sql.compare(*fits)["df"].to_pylist() == [df]
    else:
        with pytest.raises(LogitError, match="not nested"):
            logit_sql.compare(*fits)


def test_a_condition_and_a_flag_with_gaps_step_from_0_to_1(rows):
    fit = logit_sql.fit(rows, "y ~ I(age > 50) + some_flag", missing="keep")
    steps = [scored(fit, rows, age=60.0) - scored(fit, rows, age=40.0)]
    steps += [scored(fit, rows, some_flag=1) - scored(fit, rows, some_flag=0)]
    found = fit.frame("marginal_effects")
    assert dict(found.select("term", "estimate").rows()) == pytest.approx(
        {"I(age > 50)": steps[0].mean(), "some_flag": steps[1].mean()}
    )
    counts = fit.frame("publication_table").filter(variable="some_flag")["n"].to_list()
    assert counts == [(rows["some_flag"] == value).sum() for value in (0, 1)]


@pytest.mark.parametrize(
    ("right", "at"),
    [
        ("age + I(age > 50 and z > 0)", {"age": 3}),
        ("kind + z:I(kind = 'a')", {"kind": "b"}),
        ("z + cut(age * z, [0])", {"z": 1}),
    ],
)
def test_what_cannot_follow_is_refused(rows, right, at):
    with pytest.raises(LogitError, match="cannot be changed on its own"):
        logit_sql.fit(rows, f"y ~ {right}").adjusted_probabilities(at=at)


def test_a_spline_is_reported_between_typical_values(rows):
    fit = logit_sql.fit(rows, "y ~ ns(age, 4) * kind + z")
    ratios, table = fit.frame("odds_ratios", variable="age").filter(at="kind = a"), fit.frame("publication_table")
    low, middle, high = np.quantile(rows["age"], [0.25, 0.5, 0.75]).round().astype(int)
    assert ratios["term"].to_list() == [f"age[{x}] vs age[{middle}]" for x in (low, high)]
    own = table.filter(variable="ns(age, 4)")
    assert own["level"].to_list() == [f"age {x} vs {middle}" for x in (low, high)]
    assert own["odds_ratio_low"].to_list() == pytest.approx(ratios["odds_ratio_low"].to_list())
    crude = logit_sql.fit(rows, "y ~ ns(age, 4)").frame("odds_ratios")
    assert own["crude_odds_ratio"].to_list() == pytest.approx(crude["odds_ratio"].to_list())
    level = table.filter(variable="kind", level="b").row(0, named=True)
    there = fit.frame("odds_ratios", variable="kind", at={"age": float(level["at"].removeprefix("age = "))})
    assert level["odds_ratio_high"] == pytest.approx(there["odds_ratio_high"][0])
    assert fit.frame("linearity")["variable"].to_list() == ["z"]
    assert fit.frame("term_tests")["df"].to_list() == [4, 2, 1, 8]


def test_learned_lists_the_constants(rows):
    fit = logit_sql.fit(rows, "y ~ ns(age, 2) + scale(z) + qcut(ward, 2) + some_age", missing="keep")
    expected = [rows["age"].min(), rows["age"].max(), rows["age"].median(), rows["z"].mean(), rows["z"].std()]
    found = fit.frame("learned").filter((pl.col("kind") != "fill") | (pl.col("variable") == "some_age"))
    assert found["kind"].to_list() == ["boundary", "boundary", "knot", "mean", "std_dev", "cut", "fill"]
    assert found["value"].to_list() == pytest.approx([*expected, rows["ward"].median(), rows["some_age"].mean()])
    spread = fit.frame("outliers").filter(variable="some_age")["std_dev"][0]
    assert spread == pytest.approx(rows["some_age"].std())


def test_a_penalised_fit_refuses_tests_and_long_lists():
    random = np.random.default_rng(1)
    rows = pl.DataFrame(
        {"y": random.random(12_000) < 0.4, "x": random.normal(size=12_000), "id": np.arange(12_000) // 2}
    )
    fit = logit_sql.fit(rows, "y ~ x + C(id)", penalty="ridge", strength=0.01)
    for name in (
        "term_tests",
        "omnibus_tests",
        "nonlinearity",
        "linearity",
        "collinearity",
        "sample_size",
        "publication_table",
    ):
        with pytest.raises(LogitError, match=f"{name} does not apply to a fit with a penalty"):
            fit.frame(name)
    for name in ("marginal_effects", "risk_contrasts", "odds_ratios", "correlations"):
        with pytest.raises(LogitError, match="5,000"):
            fit.frame(name)
    ratio = fit.frame("odds_ratios", variable="x").row(0, named=True)
    assert (ratio["odds_ratio"], ratio["odds_ratio_low"]) == (pytest.approx(np.exp(fit.model.theta[0, 1])), None)
