"""GPBoost's random intercept, by Laplace's approximation and without errors. random_intercept.py gives the protocol."""

import json
import sys
import time

import gpboost
import numpy as np

rows = np.loadtxt(sys.argv[1], delimiter=",", skiprows=1)
y, site, x = rows[:, 0].copy(), rows[:, 1].astype(int), np.column_stack([np.ones(len(rows)), rows[:, 2:]])
start = time.perf_counter()
model = gpboost.GPModel(group_data=site, likelihood="bernoulli_logit")
model.fit(y=y, X=x)
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "slopes": np.atleast_2d(model.get_coef())[0, 1:].tolist()}))
