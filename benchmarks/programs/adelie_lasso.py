"""adelie's cross-validated lasso. It runs in an environment of its own; penalised_peers.py gives the protocol."""

import json
import sys
import time
from pathlib import Path

import adelie
import numpy as np
from scipy import sparse

folder = Path(sys.argv[1])
task = json.loads((folder / "task.json").read_text())
n_numeric, strengths, threads = task["n_numeric"], np.array(task["strengths"]), task["threads"]
columns = np.fromfile(folder / "columns").reshape(-1, task["n_rows"]).T
numbers = adelie.matrix.dense(columns[:, 1 : 1 + n_numeric], n_threads=threads)
# Its one_hot matrix is only for a group lasso, in which a factor's levels enter together.
dummies = [
    sparse.identity(k, format="csr")[c.astype(int)] for k, c in zip(task["n_levels"], columns.T[1 + n_numeric :])
]
factors = adelie.matrix.sparse(sparse.hstack(dummies, format="csc"), n_threads=threads)
x = adelie.matrix.concatenate([numbers, factors], axis=1, n_threads=threads)
family = adelie.glm.binomial(columns[:, 0].copy())

start = time.perf_counter()
common = {"n_threads": threads, "early_exit": False, "progress_bar": False}
# It takes no list of strengths, but starts its own from the same one and spaces them in the same way.
path = adelie.cv_grpnet(
    x, family, n_folds=5, seed=0, lmda_path_size=len(strengths), min_ratio=strengths[-1] / strengths[0], **common
)
whole = adelie.grpnet(x, family, lmda_path=strengths[: task["chosen"] + 1], **common)
seconds = time.perf_counter() - start

np.testing.assert_allclose(path.lmdas, strengths, rtol=1e-4)
answer = {"seconds": seconds, "slopes": whole.betas[-1].toarray().ravel().tolist(), "log_loss": path.avg_losses.min()}
(folder / "answer.json").write_text(json.dumps(answer))
