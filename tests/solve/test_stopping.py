"""The options that stop the solver, and its trace."""

import logging

import numpy as np
import pytest
from helpers import MODELS, column, row
from numpy.testing import assert_allclose

import logit_sql
from logit_sql import LogitError

CASES = [(f"{outcome} ~ x + z", {"model": model}) for model, outcome in MODELS.items()]
CASES.append(("y ~ x + z", {"firth": True, "ci": "wald"}))


@pytest.mark.parametrize(("formula", "options"), CASES)
def test_a_loose_tolerance_stops_sooner_and_within_itself(data, formula, options):
    loose, tight = (logit_sql.fit(data, formula, tol=tol, **options) for tol in (1e-3, 1e-13))
    assert row(loose.statistics)["iterations"] < row(tight.statistics)["iterations"]
    assert_allclose(column(loose.coefficients, "estimate"), column(tight.coefficients, "estimate"), atol=1e-3)


@pytest.mark.parametrize(("formula", "options"), CASES)
def test_too_few_steps_give_no_estimates(data, formula, options):
    fit = logit_sql.fit(data, formula, max_iter=1, tol=1e-11, **options)
    assert set(column(fit.coefficients, "status")) == {"not_converged"}


@pytest.mark.parametrize(
    "bad", [{"tol": 0.5}, {"tol": float("nan")}, {"max_iter": 0}, {"threads": 0}, {"threads": 1.5}]
)
def test_bad_settings_are_refused_by_name(data, bad):
    with pytest.raises(LogitError, match=next(iter(bad))):
        logit_sql.fit(data, "y ~ x", **bad)


def test_numpy_numbers_serve_as_options(data):
    fit = logit_sql.fit(data, "y ~ x", tol=np.float32(1e-4), max_iter=np.int64(50))
    assert logit_sql.from_json(fit.to_json()).model.options.max_iter == 50


def test_the_trace_has_a_line_for_each_step(data, caplog):
    with caplog.at_level(logging.DEBUG, "logit_sql.solve"):
        statistics = row(logit_sql.fit(data, "y ~ x + z").statistics)
    assert len(caplog.messages) == statistics["iterations"]
    assert caplog.messages[-1].endswith("done") and f"{statistics['log_likelihood']:.6f}"[:-1] in caplog.messages[-1]
