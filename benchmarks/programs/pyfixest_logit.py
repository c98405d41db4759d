"""Called by benchmarks/absorbed.py with a file of doubles."""

import json
import sys
import time

import numpy as np
import pandas as pd
import pyfixest

FORMULA = "y ~ x0 + x1 + x2 + x3 + x4 | f0 + f1"
names = ["y", "x0", "x1", "x2", "x3", "x4", "f0", "f1"]
rows = pd.DataFrame(np.fromfile(sys.argv[1]).reshape(len(names), -1).T, columns=names).astype({"f0": int, "f1": int})
pyfixest.feglm(FORMULA, rows[rows["f0"] < 200], family="logit", vcov="iid")  # so that compiling is not timed
start = time.perf_counter()
fit = pyfixest.feglm(FORMULA, rows, family="logit", vcov="iid")
print(json.dumps({"seconds": time.perf_counter() - start, "slopes": fit.coef().tolist()}))
