"""The other tools' penalised fits, set up to minimise what logit_sql does.

Each is given standardised numbers and a coded column for every level, prepared outside the timing. A cross-validated
peer is given the strengths on logit_sql's path. Its folds are its own and may favour a neighbouring strength, so the
slopes compared are those of all the rows at the strength that logit_sql chose.
"""

import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

import logit_sql
from benchmarks.harness import Answer, NotInstalled
from benchmarks.peers import Make, Work

PROGRAMS = Path(__file__).parent / "programs"
ADELIE_PYTHON = "ADELIE_PYTHON"  # the variable that names the interpreter of adelie's environment, which has NumPy 1


class Coded(NamedTuple):
    y: np.ndarray
    numbers: np.ndarray  # standardised
    scale: np.ndarray
    codes: list[np.ndarray]
    n_levels: list[int]

    def slopes(self, coefficients: Any) -> np.ndarray:
        """In the data's units, with each factor's effects about their mean, since a lasso barely fixes that mean."""
        numeric, *factors = np.split(np.ravel(coefficients), np.cumsum([len(self.scale), *self.n_levels[:-1]]))
        return np.concatenate([numeric / self.scale, *(effects - effects.mean() for effects in factors)])


def coded(frame: pl.DataFrame) -> Coded:
    numbers = frame.drop("y").select(pl.selectors.numeric()).to_numpy()
    codes = [factor.rank("dense").to_numpy().astype(np.int32) - 1 for factor in frame.select(pl.selectors.string())]
    scale, n_levels = numbers.std(axis=0), [int(code.max()) + 1 for code in codes]
    return Coded(frame["y"].to_numpy(), (numbers - numbers.mean(axis=0)) / scale, scale, codes, n_levels)


def _our_path(frame: pl.DataFrame) -> tuple[list[float], int]:
    path = logit_sql.fit(frame, "y ~ .", penalty="lasso").frame("penalty_path")
    return path["strength"].to_list(), path["chosen"].to_list().index(True)


def _program(command: list[str], make: Make, threads: int) -> Work:
    """The program is given a folder. It reads task.json and `columns`, times its own fit and writes answer.json.

    `columns` holds doubles, a column at a time: the outcome, the numbers, and each factor's codes from 0.
    """
    frame, folder = make(), tempfile.TemporaryDirectory()
    rows, (strengths, chosen) = coded(frame), _our_path(frame)
    np.vstack([rows.y, rows.numbers.T, *rows.codes]).tofile(Path(folder.name, "columns"))
    shape = {"n_rows": len(frame), "n_numeric": len(rows.scale), "n_levels": rows.n_levels}
    task = shape | {"strengths": strengths, "chosen": chosen, "threads": threads}
    Path(folder.name, "task.json").write_text(json.dumps(task))

    def work() -> Answer:
        subprocess.run([*command, folder.name], check=True, stdout=subprocess.DEVNULL)
        answer = json.loads(Path(folder.name, "answer.json").read_text())
        note = f"loss {answer['log_loss']:.4f}{answer.get('note', '')}"
        return Answer(rows.slopes(answer["slopes"]), note, answer["seconds"])

    return work


def adelie(make: Make, threads: int) -> Work:
    if not (python := os.environ.get(ADELIE_PYTHON)):
        raise NotInstalled
    return _program([python, str(PROGRAMS / "adelie_lasso.py")], make, threads)


def glmnet(make: Make, threads: int) -> Work:
    probe = ["Rscript", "-e", "library(glmnet); library(jsonlite)"]
    if not shutil.which("Rscript") or subprocess.run(probe, capture_output=True).returncode:
        raise NotInstalled
    return _program(["Rscript", str(PROGRAMS / "glmnet_lasso.R")], make, threads)


def glum(make: Make, threads: int) -> Work:
    import pandas as pd
    from glum import GeneralizedLinearRegressorCV
    from joblib.externals.loky import get_reusable_executor

    frame = make()
    rows, (strengths, chosen) = coded(frame), _our_path(frame)
    x = pd.DataFrame(rows.numbers).add_prefix("x")
    x = x.assign(**{f"f{i}": pd.Categorical(code) for i, code in enumerate(rows.codes)})

    def work() -> Answer:
        model = GeneralizedLinearRegressorCV(family="binomial", l1_ratio=1, alphas=strengths, cv=5, n_jobs=threads)
        start = time.perf_counter()
        model.fit(x, rows.y)
        seconds = time.perf_counter() - start
        get_reusable_executor().shutdown()  # idle workers would keep this process from ending
        loss = model.deviance_path_.mean(axis=0).min() / 2
        return Answer(rows.slopes(model._refit_coef_path[chosen]), f"loss {loss:.4f}", seconds)

    return work


def scikit_learn_ridge(make: Make, strength: float, solver: str, tol: float = 1e-4) -> Work:
    from scipy import sparse
    from sklearn.linear_model import LogisticRegression

    rows = coded(make())
    n = len(rows.y)
    dummies = [sparse.csr_array((np.ones(n), (np.arange(n, dtype=np.int32), code))) for code in rows.codes]
    x = sparse.hstack([sparse.csr_array(rows.numbers), *dummies], format="csr")
    model = LogisticRegression(C=1 / (n * strength), solver=solver, tol=tol, max_iter=10_000)
    return lambda: Answer(rows.slopes(model.fit(x, rows.y).coef_))
