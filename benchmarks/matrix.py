"""Every feature through every interface at three sizes, and shapes of data that have no target."""

import json
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import polars as pl

import logit_sql
from benchmarks import data, ours, peers
from benchmarks.harness import Case, isolated, seconds
from benchmarks.peers import Make, Work
from benchmarks.targets import rivals
from logit_sql.api.checks import CHECKS

SIZES = (400, 100_000, 10_000_000)
FITS: dict[str, dict[str, Any]] = {
    **{model: {"model": model} for model in ("logit", "probit", "multinomial", "ordinal")},
    "firth": {"firth": True, "ci": "wald"},
    "profile": {"ci": "profile"},
    "vcov": {"vcov": "HC1"},
    "cluster": {"cluster": "g"},
    "group_by": {"group_by": ["g"]},
}
_CHECK_SETTINGS = {
    "compare": ({}, {"smaller": "y ~ x0"}),
    "compare_auc": ({}, {"other": "y ~ x0"}),
    "proportional_odds": ({"model": "ordinal"}, {}),
    "effective_level": ({}, {"variable": "x0"}),
    "contrast": ({}, {"terms": {"x0": 2}}),
    "joint_test": ({}, {"terms": ["f0"]}),
    "penalty_path": ({"penalty": "ridge"}, {}),
}
_IN_OWN_SUITE = ("variance_components",)


def rows(n_rows: int, model: str = "logit") -> pl.DataFrame:
    """Eight numeric predictors and a factor of five levels, in groups of 200 rows."""
    n_classes = 3 if model in ("multinomial", "ordinal") else 2
    return data.generate(n_rows, 8, (5,), model, n_classes).with_columns(g=pl.int_range(pl.len()) // 200)


def _file(n_rows: int, model: str) -> str:
    return data.cached(f"matrix_{model}_{n_rows}.parquet", lambda path: rows(n_rows, model).write_parquet(path))


def _best(work: Work | None) -> float | None:
    times: list[float] = []
    while work and len(times) < 20 and sum(times) < (2 if len(times) < 2 else 0.3):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times, default=None)


def _peer(feature: str, n_rows: int, model: str) -> Work | None:
    make, plain = partial(rows, n_rows, model), lambda: rows(n_rows, model).drop("g")
    if feature in ("logit", "vcov") and n_rows > 1_000:
        return peers.glum(plain, robust=feature == "vcov")
    if feature in ("logit", "probit", "multinomial") or (feature == "ordinal" and n_rows < 1e6):
        return peers.statsmodels(plain, model)
    if feature == "cluster":
        return peers.glum(make, clusters=True)
    return peers.polars_ds(lambda: make().to_dummies("f0", drop_first=True)) if feature == "group_by" else None


def _flag(name: str, value: Any) -> str:
    if isinstance(value, dict | list):
        (value,) = (f"{key}={own}" for key, own in value.items()) if isinstance(value, dict) else value
    return f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")


def _cells(n_rows: int, model: str) -> dict[str, list[float | None]]:
    """For each feature of one model: Python, Polars, SQL, the command line, a job, and a peer."""
    warnings.simplefilter("ignore")
    path = _file(n_rows, model)
    frame, (con, formula) = pl.read_parquet(path), ours.duckdb_table(partial(pl.read_parquet, path))
    features = {name: ("coefficients", options, {}) for name, options in FITS.items()}
    features |= {name: (name, *_CHECK_SETTINGS.get(name, ({}, {}))) for name in CHECKS if name not in _IN_OWN_SUITE}
    found = {}
    for feature, (table, options, arguments) in features.items():
        if options.get("model", "logit") == model:
            named = "".join(f", {key} := {value!r}" for key, value in (options | arguments).items())
            flags = [_flag(key, value) for key, value in (options | arguments).items()]
            query = f"FROM {'logit' if table == 'coefficients' else f'logit_{table}'}('t', '{formula}'{named})"
            ways = [
                lambda t=table, o=options, a=arguments: logit_sql.fit(path, formula, **o).table(t, **a),
                lambda t=table, o=options, a=arguments: frame.logit.fit(formula, **o).table(t, **a),
                lambda q=query: con.sql(q).to_arrow_table(),
                ours.command("fit", path, formula, "--table", table, "--format", "csv", *flags),
                ours.job(path, "\n".join(f"{k} = {json.dumps(v)}" for k, v in options.items()))
                if feature in FITS
                else None,
            ]
            found[feature] = [*map(_best, ways), _best(_peer(feature, n_rows, model))]
    if model == "logit":
        fit, saved, scores = (
            frame.logit.fit(formula),
            str(data.FOLDER / "model.json"),
            str(data.FOLDER / "scores.parquet"),
        )
        fit.save(saved)
        ways = [
            lambda: fit.predict(path).select("probability").collect(),
            lambda: frame.logit.predict(fit),
            lambda: con.execute(f"SELECT avg(probability) FROM logit_predict('{saved}', 't')").fetchall(),
            ours.command("predict", saved, path, "--output", scores),
            ours.job(path, "score = { keep = ['g'] }"),
        ]
        found["predict"] = [*map(_best, ways), None]
        page = str(data.FOLDER / "report.html")
        ways = [lambda: logit_sql.fit(path, formula).report(page), lambda: frame.logit.fit(formula).report(page)]
        found["report"] = [
            *map(_best, ways),
            None,
            _best(ours.command("fit", path, formula, "--report", page)),
            None,
            None,
        ]
    return found


def matrix() -> Iterator[str]:
    yield "| feature | Python, Parquet | Polars | SQL | command | job | peer |\n|---|---|---|---|---|---|---|"
    for model in ("logit", "probit", "multinomial", "ordinal"):
        by_size = [isolated(_cells, n_rows, model) for n_rows in SIZES]
        for feature in by_size[0]:
            ways = zip(*(cells[feature] for cells in by_size))
            texts = [
                " / ".join("-" if t is None else seconds(t) for t in times) if any(times) else "" for times in ways
            ]
            yield f"| {feature} | " + " | ".join(texts) + " |"


def with_nulls() -> pl.DataFrame:
    frame = data.generate(3_000_000, 12)
    return frame.with_columns(pl.when(pl.col(name).hash() % 25 > 0).then(name) for name in data.names(12))


def interacting(written_out: bool) -> pl.DataFrame:
    frame = data.generate(2_000_000, 4, (6,))
    products = {f"{x}_{k}": pl.col(x) * (pl.col("f0") == f"level {k:04}") for x in data.names(4) for k in range(1, 6)}
    return frame.with_columns(**products) if written_out else frame


def separated(completely: bool) -> pl.DataFrame:
    frame = data.generate(2_000_000, 10, (20,))
    return frame.with_columns(
        y=(pl.col("x0") > pl.col("x1")).cast(int) if completely else pl.col("y") * (pl.col("f0") != "level 0007")
    )


def csv_file() -> str:
    return data.cached("dense.csv", lambda path: data.generate(2_000_000, 10).write_csv(path))


def read_and_glum() -> Work:
    return lambda: peers.glum(partial(pl.read_csv, csv_file()))()


def _without_slopes(contender: Callable[[Make], Work], make: Make) -> Work:
    work = contender(make)
    return lambda: work() and None


def shapes() -> Iterator[Case]:
    made: dict[str, Make] = {
        "200,000 × 500": partial(data.generate, 200_000, 500),
        "2M × 5 + a factor of 2,000 levels": partial(data.generate, 2_000_000, 5, (2_000,)),
        "5M × 10, 0.1% events": partial(data.generate, 5_000_000, 10, intercept=-7.3),
        "3M × 12, 39% of rows with a null": with_nulls,
        "5M × 10, sorted by the outcome and a predictor": sorted_rows,
    }
    for name, make in made.items():
        yield Case(name, partial(ours.fit, make), rivals(make, "glum", "scikit-learn"))
    written = {
        name: partial(_without_slopes, getattr(peers, name.replace("-", "_")), partial(interacting, True))
        for name in ("glum", "scikit-learn")
    }
    yield Case(
        "2M, 4 numeric × a factor of 6",
        partial(ours.fit, partial(interacting, False), "y ~ (x0 + x1 + x2 + x3) * f0"),
        written,
    )
    for name, make in (
        ("a level with no events", partial(separated, False)),
        ("completely separated", partial(separated, True)),
    ):
        yield Case(
            f"2M × 10 + a factor, {name}",
            partial(ours.fit, make),
            {"glum, which does not notice": partial(_without_slopes, peers.glum, make)},
        )
    groups = partial(data.grouped, 100_000, 50, 3)
    yield Case(
        "100,000 groups × 50 rows × 3",
        partial(ours.fit, groups, group_by="g"),
        {"polars-ds": partial(_without_slopes, peers.polars_ds, groups)},
    )
    yield Case("2M × 10 CSV", partial(ours.fit, csv_file), {"Polars + glum": read_and_glum}, files=csv_file)


def sorted_rows() -> pl.DataFrame:
    return data.generate(5_000_000, 10).sort("y", "x0")


def growth() -> Iterator[Case]:
    """Ten times the rows should take ten times as long at most, in the same memory."""
    work = {"fit": ours.fit, "classification": partial(_check, "classification"), "logit() on a view": _sql_over_view}
    for name, contender in work.items():
        for n_rows in (10_000_000, 100_000_000):
            path = partial(data.dense_parquet, n_rows)
            yield Case(f"{name}, {n_rows // 10**6}M × 20 Parquet", partial(contender, path), {}, files=path)


def _check(name: str, path: Callable[[], str]) -> Work:
    return ours.check(path, name, {})


def _sql_over_view(path: Callable[[], str]) -> Work:
    con, _ = ours.duckdb_table(partial(data.generate, 10, 1))
    con.execute(f"CREATE VIEW v AS FROM '{path()}'; SET memory_limit = '300MB'")
    return lambda: con.execute("FROM logit('v', 'y ~ x0 + x1 + x2 + x3 + x4')").fetchall()
