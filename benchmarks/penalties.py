"""Penalised fits, large factors and splines."""

import os
from collections.abc import Iterator
from functools import partial
from typing import Any

import polars as pl

import logit_sql
from benchmarks import data, ours, penalised_peers
from benchmarks.harness import Answer, Case
from benchmarks.peers import Make, Work
from benchmarks.targets import PARQUET, plain_scan

CORES = os.cpu_count() or 1
LASSO = partial(data.skewed, 300_000, 40, (30, 150))
MANY_LEVELS = partial(data.skewed, 2_000_000, 5, (50_000,))
CURVED = partial(data.generate, 5_000_000, 8)
STRENGTH = 5e-6  # about the best for MANY_LEVELS, given the spread from which its effects are drawn
SPLINES = "y ~ ns(x0, 4) + ns(x1, 4) + ns(x2, 4) + x3 + x4 + x5 + x6 + x7"
AGREEMENT = 0.02  # in any slope: loose enough for the peers to stop at their default tolerances


def penalised(make: Make, **options: Any) -> Work:
    source = make()

    def work() -> Answer:
        fit = logit_sql.fit(source, "y ~ .", **options)
        estimate, variable = pl.col("estimate"), pl.col("variable")
        about_mean = estimate - pl.when(pl.len().over(variable) > 1).then(estimate.mean().over(variable)).otherwise(0)
        slopes = fit.frame("coefficients").filter(variable != "(Intercept)").select(about_mean).to_series()
        note = f"{fit.frame('statistics')['passes'][0]} passes"
        if "strength" not in options:
            path = fit.frame("penalty_path")
            note += f", {len(path)} strengths, loss {path['log_loss'].min():.4f}"
        return Answer(slopes.to_numpy(), note)

    return work


def precomputed(make: Make) -> pl.DataFrame:
    frame = make()
    columns = logit_sql.design_matrix(frame, SPLINES).drop("(Intercept)", strict=False).collect()
    return pl.DataFrame([frame["y"], *(c.alias(name) for c, name in zip(columns, data.names(columns.width)))]).rechunk()


def scoring(make: Make, way: str) -> Work:
    con, formula = ours.duckdb_table(make)
    frame = con.table("t").pl().rechunk()
    fit = logit_sql.fit(frame, formula, penalty="ridge", strength=STRENGTH)
    con.execute("CREATE TABLE models AS SELECT ? AS model", [fit.to_json()])
    table = fit.frame("coefficients")
    first, *slopes = table.filter(pl.col("variable") != "f0")["estimate"]
    effects = table.filter(variable="f0").select(f0=pl.col("term").str.extract(r"\[(.*)\]"), effect="estimate")
    con.register("arrow_effects", effects).execute("CREATE TABLE effects AS FROM arrow_effects")
    con.register("arrow_levels", fit.level_effects()).execute("CREATE TABLE levels AS FROM arrow_levels")
    eta = sum((b * pl.col(f"x{j}") for j, b in enumerate(slopes)), first + pl.col("effect").fill_null(0))
    joined = frame.lazy().join(effects.lazy(), on="f0", how="left", maintain_order="left")
    eta_sql = f"{first:e} + coalesce(effect, 0) + " + " + ".join(f"{b:e} * x{j}" for j, b in enumerate(slopes))

    def mean(query: str) -> Answer:
        return Answer(con.execute(query).fetchnumpy()["p"])

    return {
        "predict": lambda: Answer(fit.predict(frame)["probability"][:1000].to_numpy()),
        "a Polars join": lambda: Answer(joined.with_columns(p=1 / (1 + (-eta).exp())).collect()["p"][:1000].to_numpy()),
        "to_sql": lambda: mean(f"SELECT avg({fit.to_sql()}) AS p FROM t"),
        "levels_table": lambda: mean(f"SELECT avg({fit.to_sql(levels_table='levels')}) AS p FROM t"),
        "logit_predict": lambda: mean("SELECT avg(probability) AS p FROM logit_predict('models', 't')"),
        "a SQL join": lambda: mean(f"SELECT avg(1 / (1 + exp(-({eta_sql})))) AS p FROM t LEFT JOIN effects USING (f0)"),
    }[way]


def penalties() -> Iterator[Case]:
    lassos = {
        "adelie": partial(penalised_peers.adelie, LASSO, CORES),
        "adelie on one thread": partial(penalised_peers.adelie, LASSO, 1),
        "cv.glmnet": partial(penalised_peers.glmnet, LASSO, CORES),
        "glum": partial(penalised_peers.glum, LASSO, CORES),
    }
    name = "lasso, 300,000 × 40 numeric + factors of 30 and 150, 5 folds"
    yield Case(name, partial(penalised, LASSO, penalty="lasso"), lassos, "10×", tolerance=AGREEMENT)

    ridge = partial(penalised, MANY_LEVELS, penalty="ridge", strength=STRENGTH)
    solver = partial(penalised_peers.scikit_learn_ridge, MANY_LEVELS, STRENGTH)
    solvers = {  # newton-cholesky would need a dense Hessian of 20 GB
        "scikit-learn's newton-cg": partial(solver, "newton-cg"),
        "newton-cg at a tolerance of 1e-6": partial(solver, "newton-cg", 1e-6),
        "liblinear": partial(solver, "liblinear"),
    }
    yield Case("ridge at one strength, 2M × 5 numeric + 50,000 levels", ridge, solvers, "8×", tolerance=AGREEMENT)
    yield Case("the same ridge", ridge, {"lbfgs, which stops far short": partial(solver, "lbfgs")})

    from_file, scan = partial(penalised, PARQUET, penalty="ridge"), {"scan": partial(plain_scan, PARQUET)}
    yield Case("cross-validated ridge, 20M × 20 Parquet", from_file, scan, "30 scans, 1 GB", True, PARQUET)

    plain = {"precomputed": partial(ours.fit, partial(precomputed, CURVED))}
    yield Case("5M × 8, three as splines", partial(ours.fit, CURVED, SPLINES), plain, "1.5", True, tolerance=1e-6)

    for way in ("predict", "to_sql", "levels_table", "logit_predict"):
        by_hand = "a Polars join" if way == "predict" else "a SQL join"
        name, join = f"scoring 2M rows, 50,000 levels, `{way}`", {by_hand: partial(scoring, MANY_LEVELS, by_hand)}
        yield Case(name, partial(scoring, MANY_LEVELS, way), join, yardstick=True, tolerance=1e-6)
