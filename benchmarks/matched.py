"""The conditional logit of matched sets."""

import json
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks import data, ours
from benchmarks.harness import Answer, Case, NotInstalled
from benchmarks.peers import Make, Work
from benchmarks.penalised_peers import PROGRAMS
from benchmarks.targets import plain_scan

NAMES = data.names(5)
FORMULA = "y ~ " + " + ".join(NAMES)


def study(n_rows: int, size: int, one_case: bool) -> pl.DataFrame:
    """Shuffled sets of one size. Each has one case, or else as many events as its own intercept brings."""
    rng, shape = np.random.default_rng(0), (n_rows // size, size)
    effect, eta, columns = rng.standard_normal((shape[0], 1)), np.zeros(shape), {}
    for name, slope in zip(NAMES, (0.5, -0.4, 0.3, -0.2, 0)):
        x = rng.standard_normal(shape) + 0.5 * effect
        eta += slope * x
        columns[name] = x.ravel()
    if one_case:
        y = (eta + rng.gumbel(size=shape)).argmax(axis=1)[:, None] == np.arange(size)
    else:
        y = eta + effect - 0.5 + rng.logistic(size=shape) > 0
    frame = pl.DataFrame({"y": y.ravel().astype(int), "set": np.arange(y.size) // size, **columns})
    return frame.sample(fraction=1, shuffle=True, seed=0)


def study_file(n_rows: int, size: int, one_case: bool) -> str:
    name = f"matched_{n_rows}_{size}_{one_case}.parquet"
    return data.cached(name, lambda path: study(n_rows, size, one_case).write_parquet(path, compression="snappy"))


def clogit(make: Make) -> Work:
    """The program is given a file of doubles, a column at a time, and their number. It times its own fit."""
    probe = ["Rscript", "-e", "library(survival); library(jsonlite)"]
    if not shutil.which("Rscript") or subprocess.run(probe, capture_output=True).returncode:
        raise NotInstalled
    columns, folder = make().select("y", "set", *NAMES).to_numpy().T, tempfile.TemporaryDirectory()
    columns.tofile(Path(folder.name, "columns"))

    def work() -> Answer:
        command = ["Rscript", PROGRAMS / "clogit.R", Path(folder.name, "columns"), str(columns.size), *NAMES]
        answer = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        return Answer(answer["slopes"], seconds=answer["seconds"])

    return work


def matched() -> Iterator[Case]:
    for name, shape, target in (
        ("500,000 × 5 in sets of 5 with one case", (500_000, 5, True), "10×"),
        ("500,000 × 5 in sets of 5 with any events", (500_000, 5, False), "10×"),
        ("100,000 × 5 in sets of 200 with any events", (100_000, 200, False), ""),
    ):
        make = partial(study, *shape)
        peers = {"survival::clogit": partial(clogit, make)}
        yield Case(f"matched, {name}", partial(ours.fit, make, FORMULA, matched="set"), peers, target, tolerance=1e-6)

    path = partial(study_file, 20_000_000, 5, False)
    from_file, scan = partial(ours.fit, path, FORMULA, matched="set"), {"scan": partial(plain_scan, path)}
    yield Case("matched, 20M × 5 Parquet in shuffled sets of 5", from_file, scan, "1.5 GB", True, path)
