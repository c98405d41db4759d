"""Choosing a penalty's strength by cross-validation."""

import numpy as np
import polars as pl
import pytest
from by_hand import folds_of
from helpers import MODELS, assert_same, assert_same_fit, frame, generated, put_postgres, relation, row
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit

import logit_sql
from logit_sql import LogitError, execution
from logit_sql.expr.nodes import ONE
from logit_sql.solve.shrinkage import anchors
from logit_sql.solve.shrinkage.quadratics import Line, Quadratics


def refitted_loss(rows, folds, strength):
    """Ridge on x, z and the levels of kind. The scales are those of all the rows."""
    numbers, y = rows["x", "z"].to_numpy(), rows["y"].to_numpy()
    x = np.column_stack([np.ones(len(y)), numbers / numbers.std(axis=0), rows["kind"].to_dummies().to_numpy()])
    penalised, losses = strength * (np.arange(x.shape[1]) > 0), np.zeros(len(y))

    def objective(b, x, y):
        value = np.mean(np.logaddexp(0, x @ b) - y * (x @ b)) + penalised @ b**2 / 2
        return value, x.T @ (expit(x @ b) - y) / len(y) + penalised * b

    for held in (folds == k for k in range(5)):
        b = minimize(objective, np.zeros(x.shape[1]), (x[~held], y[~held]), jac=True, tol=1e-10).x
        losses[held] = np.logaddexp(0, x[held] @ b) - y[held] * (x[held] @ b)
    return losses.mean()


@pytest.mark.parametrize("options", [{}, {"cluster": "household"}])
def test_held_out_losses_are_those_of_refits(data, options):
    fit = logit_sql.fit(data, "y ~ x + z + kind", penalty="ridge", **options)
    path, folds = frame(fit.penalty_path()), folds_of(fit)
    expected = [refitted_loss(data, folds, strength) for strength in path["strength"][::7]]
    assert_allclose(path["log_loss"][::7], expected, rtol=0, atol=1e-6)
    assert 0 < path["chosen"].arg_max() == path["log_loss"].arg_min() < len(path) - 1
    given = logit_sql.fit(data, "y ~ x + z + kind", penalty="ridge", strength=row(path, chosen=True)["strength"])
    assert_same_fit(fit, given)
    whole = data.select("household", fold=folds).n_unique() == data["household"].n_unique()
    assert whole == bool(options)


@pytest.mark.parametrize(
    ("model", "penalty", "options"),
    [("logit", "lasso", {}), ("cloglog", "ridge", {"weights": "count"}), ("multinomial", "elastic_net", {})],
)
def test_shared_anchors_give_the_losses_of_separate_fits(executing, model, penalty, options):
    executing(kernel="numpy")
    rows, formula = generated(15_000), f"{MODELS[model]} ~ x + z + kind"
    separate = logit_sql.fit(rows, formula, model=model, penalty=penalty, **options)
    executing(anchors_from=0)
    shared = logit_sql.fit(rows, formula, model=model, penalty=penalty, **options)
    a, b = frame(shared.penalty_path()), frame(separate.penalty_path())
    assert ((a["log_loss"] - b["log_loss"]).abs() < 3e-6 + 1e-3 * (b["log_loss"] - b["log_loss"].min())).all()
    assert row(shared.statistics)["passes"] < row(separate.statistics)["passes"] / 3


@pytest.mark.parametrize("sample_from", [np.inf, 0])
def test_anchors_give_way_where_a_few_rows_rule(executing, interpolated, sample_from):
    rare = pl.when(pl.int_range(pl.len()) < 12).then(pl.format("rare{}", pl.int_range(pl.len()) % 3)).otherwise("kind")
    rows = generated(12_000).with_columns(kind=rare, z=(2 * pl.col("z")).exp())
    separate = frame(logit_sql.fit(rows, "y ~ x + z + kind", penalty="ridge").penalty_path())["log_loss"]
    executing(anchors_from=0, sample_from=sample_from)
    shared = frame(logit_sql.fit(rows, "y ~ x + z + kind", penalty="ridge").penalty_path())["log_loss"]
    assert ((shared - separate).abs() < 5e-6 + 2e-3 * (separate - separate.min())).all()


def test_equal_rows_counts_and_trials_have_the_same_folds(executing):
    rng = np.random.default_rng(0)
    rows = pl.DataFrame({"g": rng.integers(0, 30, 3_000)})
    rows = rows.with_columns(y=(rng.random(3_000) < expit(rng.normal(0, 0.3, 30))[rows["g"]]).astype(int))
    expected = logit_sql.fit(rows, "y ~ C(g)", penalty="ridge")
    # The best ridge is the prior that the effects were drawn from.
    assert 1 / 3 < row(expected.statistics)["strength"] * 3_000 * 0.3**2 < 3
    executing(probe_rows=1_000)
    forms = [(rows, {}), (rows.group_by("g", "y").len(), {"weights": "len"})]
    for form, options in [*forms, (rows.group_by("g").agg(pl.col("y").sum(), n=pl.len()), {"trials": "n"})]:
        assert_same(logit_sql.fit(form, "y ~ C(g)", penalty="ridge", **options).penalty_path(), expected.penalty_path())


@pytest.mark.parametrize("engine", ["lazy", "pushdown", "postgres"])
@pytest.mark.parametrize(
    ("formula", "options"), [("y ~ log(z) + kind", {}), ("y ~ flag", {}), ("y ~ x", {"cluster": "site"})]
)
def test_every_engine_and_order_of_rows_has_the_same_folds(request, streamed, engine, formula, options):
    rows = generated(150).with_columns(site=pl.format("site {}", "household"))
    source = {"data": rows.reverse().lazy()}
    if engine == "pushdown":
        source = {"data": relation(rows.reverse()), "pushdown": True}
    elif engine == "postgres":
        source = {"data": "t", "con": request.getfixturevalue("postgres")}
        put_postgres(source["con"], "t", rows.reverse())
    options = options | {"formula": formula, "penalty": "lasso", "strength": 0.01}
    assert_same(
        logit_sql.fit(**source, **options).cross_validation(2), logit_sql.fit(rows, **options).cross_validation(2)
    )


@pytest.mark.parametrize("options", [{}, {"group_by": "region"}, {"model": "multinomial"}])
def test_the_order_of_terms_and_levels_does_not_change_the_folds(options):
    rows, outcome = generated(200), MODELS[options.get("model", "logit")]
    expected = logit_sql.fit(rows, f"{outcome} ~ x + z + kind", penalty="ridge", **options).penalty_path()
    backwards = [pl.col(c).cast(pl.Enum(rows[c].unique().sort(descending=True))) for c in ("kind", "region", "choice")]
    options = options if "model" in options else options | {"event": 0}
    found = logit_sql.fit(rows.with_columns(backwards), f"{outcome} ~ kind + z + x", penalty="ridge", **options)
    losses = [frame(path)["log_loss"].sort() for path in (found.penalty_path(), expected)]
    assert_allclose(*losses, atol=1e-6)


def test_a_ridge_path_takes_little_more_than_a_pass_for_each_strength(data):
    with execution.using(small_rows=100, threads=1):  # on fewer rows a pass costs too little to be worth sharing
        fit = logit_sql.fit(data, "y ~ x + z + kind", penalty="ridge")
    assert row(fit.statistics)["passes"] < 1.4 * len(fit.penalty_path())


@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
def test_the_largest_strength_gives_the_null_model(data, penalty):
    fit = logit_sql.fit(data, "y ~ x + kind", penalty=penalty, strength=1e308)
    assert_allclose(fit.predict(data)["probability"], data["y"].mean())


def test_many_equal_rows_are_found_without_listing_the_keys():
    rng = np.random.default_rng(2)
    rows = pl.DataFrame({"x": rng.normal(size=70_000), "y": rng.integers(0, 2, 70_000)})
    for x, divided in ((pl.col("x"), False), (pl.col("x").clip(2.2), True), (pl.col("x").clip(-2.2), True)):
        with logit_sql.fit(rows.with_columns(x), "y ~ x")._analysis() as analysis:
            assert (analysis.units().count != ONE) == divided


def test_noise_gets_the_null_model_and_separable_rows_a_finite_one():
    rng = np.random.default_rng(1)
    rows = pl.DataFrame(rng.normal(size=(60, 100))).with_columns(y=rng.integers(0, 2, 60))
    path = frame(logit_sql.fit(rows, "y ~ .", penalty="lasso").penalty_path())
    assert path["n_nonzero"][0] == 0 and row(path, chosen=True)["n_nonzero"] < 10 and len(path) < 25
    fit = logit_sql.fit(rows.with_columns(y=pl.col("column_0") > 0), "y ~ column_0 + column_1", penalty="ridge")
    assert row(fit.statistics)["accuracy"] > 0.95 and row(fit.penalty_path(), chosen=True)["log_loss"] < 0.2


def test_too_few_for_five_folds(data):
    with pytest.raises(LogitError, match=r"too few clusters .* at least 5 clusters.* Give strength"):
        logit_sql.fit(data, "y ~ x", penalty="ridge", cluster="region")
    few = pl.concat([data.filter(y=0).head(9), data.filter(y=1).head(1)])
    with pytest.raises(LogitError, match=r"too few rows .* each outcome in more than one fold"):
        logit_sql.fit(few, "y ~ x", penalty="ridge")
    both = pl.concat([data.with_columns(part=0), few.with_columns(part=1)])
    fit = logit_sql.fit(both, "y ~ x", penalty="ridge", group_by="part")
    assert frame(fit.statistics)["status"].to_list() == ["ok", "too_few_for_folds"]
    assert set(frame(fit.penalty_path())["part"]) == {0}


def test_a_class_with_one_row_does_not_stop_the_choice(data):
    rows = pl.concat([data, data.head(1).with_columns(choice=pl.lit("boat"))])
    fit = logit_sql.fit(rows, "choice ~ x + z", model="multinomial", penalty="ridge")
    assert row(fit.statistics)["status"] == "ok" and row(fit.penalty_path(), chosen=True)["log_loss"] < 1.1


def test_cross_validation_chooses_the_strength_within_each_fold(data):
    fit = logit_sql.fit(data, "y ~ x + z + C(household)", penalty="ridge", strength=0.01)
    folds, expected = folds_of(fit), 0
    for k in range(5):
        trained = logit_sql.fit(data.filter(folds != k), "y ~ x + z + C(household)", penalty="ridge", strength=0.01)
        expected += row(trained.classification(data=data.filter(folds == k)))["log_loss"] * np.mean(folds == k)
    assert row(fit.cross_validation())["test_log_loss"] == pytest.approx(expected)
    found = row(logit_sql.fit(data, "y ~ x + z + C(household)", penalty="ridge").cross_validation(3))
    assert found["train_log_loss"] < found["test_log_loss"] < expected + 0.02 and found["n_unscored"] == 0


def test_the_path_is_saved_with_the_model(data, tmp_path):
    fit = logit_sql.fit(data, "y ~ x + z", penalty="lasso")
    fit.save(tmp_path / "model.json")
    assert_same(logit_sql.load(tmp_path / "model.json").penalty_path(), fit.penalty_path(), 0)


def test_rare_events_do_not_lead_the_anchors_astray(executing):
    rng = np.random.default_rng(0)
    x, k = rng.normal(size=9_000), np.minimum(rng.zipf(2.5, 9_000), 7)
    rows = pl.DataFrame({"x": x, "k": k, "y": rng.random(9_000) < expit(x - 5 + 5 * (k % 3 == 0))})
    separate = logit_sql.fit(rows, "y ~ x + C(k)", penalty="lasso")
    executing(anchors_from=0)
    shared = logit_sql.fit(rows, "y ~ x + C(k)", penalty="lasso")
    assert_same(*(frame(fit.penalty_path())["strength", "log_loss"] for fit in (shared, separate)), 1e-3)


def test_a_cluster_may_be_a_date(data):
    rows = data.with_columns(day=pl.col("household").cast(pl.Date))
    folds = folds_of(logit_sql.fit(rows, "y ~ x", penalty="ridge", cluster="day"))
    assert rows.select("day", fold=folds).n_unique() == rows["day"].n_unique() and len(set(folds)) == 5


@pytest.fixture
def interpolated(executing, monkeypatch):
    """Lets a small table take the way of a large one, and lists the quadratics that are interpolated."""
    at, found = Line.at, []
    monkeypatch.setattr(Line, "at", lambda line, t: found.append(t) or at(line, t))
    monkeypatch.setattr(anchors, "_SAMPLED_A_COEFFICIENT", 50)
    executing(kernel="numpy")
    return found


def assert_close_paths(fit, separate):
    a, b = frame(fit.penalty_path()), frame(separate.penalty_path())
    assert ((a["log_loss"] - b["log_loss"]).abs() < 3e-6 + 1e-3 * (b["log_loss"] - b["log_loss"].min())).all()
    assert (b["log_loss"].filter(a["chosen"]) - b["log_loss"].filter(b["chosen"]) < 1e-6).all()


@pytest.mark.parametrize(
    ("model", "penalty", "options"),
    [("logit", "ridge", {"group_by": "half"}), ("probit", "lasso", {"weights": "count"}), ("multinomial", "ridge", {})],
)
def test_interpolated_anchors_give_the_losses_of_separate_fits(executing, interpolated, model, penalty, options):
    rows, formula = generated(54_000 if "group_by" in options else 24_000), f"{MODELS[model]} ~ x + z"
    rows = rows.with_columns(half=pl.int_range(pl.len()) % 2)
    separate = logit_sql.fit(rows, formula, model=model, penalty=penalty, **options)
    executing(anchors_from=0, sample_from=0)
    shared = logit_sql.fit(rows, formula, model=model, penalty=penalty, **options)
    assert len(interpolated) > 20
    assert_close_paths(shared, separate)


def test_the_sample_does_not_decide_the_strength(executing, interpolated):
    rows = generated(40_000)
    executing(anchors_from=0, sample_from=0)
    a, b = (logit_sql.fit(ordered, "y ~ x + z", penalty="ridge") for ordered in (rows, rows.reverse()))
    assert interpolated
    assert_same(a.coefficients, b.coefficients)


def test_a_line_is_exact_for_a_cubic():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(9, 3))

    def exact(theta):
        eta = x @ theta.ravel()
        parts = (eta**3).sum(), 3 * eta**2 @ x, -6 * (x.T * eta) @ x
        return Quadratics(theta, *(np.array([[part]]) for part in parts))

    line, t = Line(*map(exact, rng.normal(size=(2, 1, 1, 3)))), np.array([0.3])
    found = line.at(t)
    for name in ("value", "gradient", "hessian"):
        assert_allclose(getattr(found, name), getattr(exact(found.anchor), name))
    assert line.error(t) < 1e-12
