"""Signatures spell out the options and checks, and are held here to the one declaration of each."""

import inspect
import subprocess
import sys
import typing
from types import UnionType
from typing import Any, Literal, get_args, get_origin

import numpy as np
import polars as pl
import pytest
from helpers import STUDENTS

import logit_sql
from logit_sql import LogitError, LogitWarning, convert
from logit_sql.api import typedefs
from logit_sql.api.checks import CHECKS
from logit_sql.api.methods.publishing import TABLE_ARGUMENTS
from logit_sql.expr.to_sql import SCORING_DIALECTS
from logit_sql.model.scoring import PREDICT_ARGUMENTS
from logit_sql.options import FILE_OPTIONS, OPTIONS, Options
from logit_sql.report.plots import KIND, Plot
from logit_sql.report.summary import SCALE

from .public import PUBLIC, parameters

# In Python these have forms of their own: two fits, a choice of format, and text.
CHECK_METHODS = sorted(CHECKS.keys() - {"compare", "compare_auc", "publication_table", "interpret"})


def only(*names):
    return {name: OPTIONS[name] for name in names}


# For each function, the arguments that are declared elsewhere, and those that are its own.
DECLARED = {
    "fit": (OPTIONS, "data formula con"),
    "logit.fit": (OPTIONS, "formula"),
    "from_coefficients": (only("model", "event", "reference"), "formula coefficients"),
    "design_matrix": (
        only("reference", "subset", "missing", "min_level_rows") | FILE_OPTIONS,
        "data formula con outcome",
    ),
    "logit.design_matrix": (only("reference", "subset", "missing", "min_level_rows"), "formula outcome"),
    "Fit.predict": (PREDICT_ARGUMENTS | FILE_OPTIONS, "data con"),
    "logit.predict": (PREDICT_ARGUMENTS, "fit"),
    "Fit.expr": (PREDICT_ARGUMENTS, ""),
    "Fit.to_sql": (PREDICT_ARGUMENTS, "dialect column levels_table"),
    "Fit.summary": ({"scale": SCALE}, ""),
    "Fit.plot": ({"kind": KIND}, "path variable against by at other group data con"),
    "Fit.publication_table": (CHECKS["publication_table"].arguments | TABLE_ARGUMENTS, "path data con"),
    "publication_table": (CHECKS["publication_table"].arguments | TABLE_ARGUMENTS, "fits path data con"),
    **{f"Fit.{name}": (CHECKS[name].arguments, "data con") for name in CHECK_METHODS},
}


def hints(function):
    return typing.get_type_hints(function, localns={"Plot": Plot})  # which the API names without importing Matplotlib


def own_hints(name):
    return hints(PUBLIC["fit" if name == "logit.fit" else name])  # which lends its signature


def choices(hint):
    if get_origin(hint) in (typing.Union, UnionType):
        return {choice for member in get_args(hint) for choice in choices(member)}
    return set(get_args(hint)) if get_origin(hint) is Literal else set()


def has_any(hint):
    # NumPy itself spells an array's unknown shape with Any.
    return hint is Any or (get_origin(hint) is not np.ndarray and any(map(has_any, get_args(hint))))


@pytest.fixture(scope="module")
def students():
    return pl.read_csv(STUDENTS)


@pytest.fixture(scope="module")
def fit(students):
    return logit_sql.fit(students, "result ~ hours + gender", event="Passed")


@pytest.mark.parametrize("name", DECLARED)
def test_keywords_and_their_choices_are_those_declared(name):
    declared, own = DECLARED[name]
    assert set(parameters(PUBLIC[name])) == {*declared, *own.split()}
    found = own_hints(name)
    assert {key: choices(found[key]) for key in declared} == {key: set(a.choices) for key, a in declared.items()}


def test_dialects_are_those_declared():
    assert choices(own_hints("Fit.to_sql")["dialect"]) == set(SCORING_DIALECTS)


@pytest.mark.parametrize("name", DECLARED)
def test_defaults_of_options_are_those_declared(name):
    options = [key for key, argument in DECLARED[name][0].items() if argument is OPTIONS.get(key)]
    found = parameters(PUBLIC[name])
    assert Options.parse({key: found[key].default for key in options}) == Options()


@pytest.mark.parametrize("name", CHECK_METHODS)
def test_a_check_has_the_defaults_of_its_function_and_passes_each_argument_on(name, fit, monkeypatch):
    computing, method = parameters(CHECKS[name].compute), parameters(PUBLIC[f"Fit.{name}"])
    assert [method[key].default for key in CHECKS[name].arguments] == [
        computing[key].default for key in CHECKS[name].arguments
    ]
    monkeypatch.setattr(
        fit, "table", lambda name, data, con, **arguments: (name, {"data": data, "con": con} | arguments)
    )
    marked = {key: object() for key in method}
    assert getattr(fit, name)(**marked) == (name, marked)


@pytest.mark.parametrize("name", ["Fit.predict", "logit.predict", "Fit.expr", "Fit.to_sql"])
def test_defaults_of_predictions_change_nothing(name, fit):
    found = parameters(PUBLIC[name])
    defaults = {key: found[key].default for key in PREDICT_ARGUMENTS}
    assert fit.to_sql(**defaults) == fit.to_sql(**dict.fromkeys(PREDICT_ARGUMENTS))


@pytest.mark.parametrize(
    ("name", "keywords"), [("Fit.predict", typedefs.PredictKeywords), ("design_matrix", typedefs.DesignKeywords)]
)
def test_overloads_take_the_keywords_of_their_function(name, keywords):
    expected = {key: hint for key, hint in own_hints(name).items() if key not in ("data", "formula", "con", "return")}
    assert hints(keywords) == expected


@pytest.mark.parametrize("name", PUBLIC)
def test_everything_is_annotated_and_nothing_as_any(name):
    found = own_hints(name)
    assert found.keys() >= {*parameters(PUBLIC[name]), "return"}
    overloads = typing.get_overloads(PUBLIC[name])
    assert [key for form in (found, *map(hints, overloads)) for key, hint in form.items() if has_any(hint)] == []


def test_every_conversion_is_declared():
    defined = [
        name
        for name, found in vars(convert).items()
        if inspect.isfunction(found) and found.__module__ == convert.__name__
    ]
    assert sorted(name for name in defined if not name.startswith("_")) == sorted(convert.__all__)


@pytest.mark.parametrize("name", DECLARED)
def test_a_misspelt_keyword_gets_a_suggestion(name):
    keyword = max(parameters(PUBLIC[name]), key=len)
    with pytest.raises(LogitError, match=f"no option '{keyword}x'. Did you mean '{keyword}'"):
        PUBLIC[name](**{keyword + "x": None})


def test_none_means_the_default(students, fit):
    nones = dict.fromkeys(OPTIONS) | {"event": "Passed"}
    assert students.logit.fit("result ~ hours + gender", **nones).coefficients.equals(fit.coefficients)
    assert fit.predict(students, **dict.fromkeys(PREDICT_ARGUMENTS | FILE_OPTIONS)).equals(fit.predict(students))
    assert fit.calibration(bins=None).equals(fit.calibration())


def test_warnings_point_at_the_callers_line(students, fit):
    gaps = students.with_columns(hours=pl.when(pl.col("student") > 3).then("hours"))
    calls = [
        lambda: logit_sql.fit(gaps, "result ~ hours", event="Passed"),
        lambda: gaps.logit.fit("result ~ hours", event="Passed"),
        lambda: fit.predict(gaps),
        lambda: gaps.logit.predict(fit),
    ]
    for call in calls:
        with pytest.warns(LogitWarning) as caught:
            call()
        assert [(found.filename, found.lineno) for found in caught] == [(__file__, call.__code__.co_firstlineno)]


def test_naming_a_library_in_a_type_does_not_import_it():
    script = "import sys, logit_sql; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"duckdb", "matplotlib", "pandas", "psycopg", "pyarrow.dataset", "pyspark"} & set(loaded)
