"""Docstrings name the real parameters and columns, and their examples run."""

import doctest
import inspect
import re
import shutil

import polars as pl
import pytest
from helpers import ROOT, STUDENTS

import logit_sql
from logit_sql.model.schemas import SCHEMAS

from .public import PUBLIC, parameters

WITH_EXAMPLES = PUBLIC | {"Fit": logit_sql.Fit}


def section(function, title):
    found = re.search(rf"^{title}\n-+\n(.*?)(?=^\w+\n-+$|\Z)", inspect.getdoc(function), re.DOTALL | re.MULTILINE)
    return found[1] if found else ""


def documented_columns(function):
    """Each bullet under Returns starts with the columns that it describes."""
    bullets = re.findall(r"^ +- (.*?): ", section(function, "Returns"), re.MULTILINE)
    return sorted(re.findall(r"`(\w+)`", " ".join(bullets)))


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_examples_give_the_output_shown(name, tmp_path, monkeypatch):
    (tmp_path / "examples").mkdir()
    shutil.copy(ROOT / "examples" / "students.csv", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    text = section(WITH_EXAMPLES[name], "Examples")
    test = doctest.DocTestParser().get_doctest(text, {"logit_sql": logit_sql, "pl": pl}, name, None, 0)
    assert any(example.want for example in test.examples)
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert not runner.run(test).failed


@pytest.mark.parametrize("name", PUBLIC)
def test_every_parameter_and_result_is_described(name):
    function = PUBLIC[name]
    entries = re.findall(r"^(\S.*?)(?: : .*)?$", section(function, "Parameters"), re.MULTILINE)
    expected = ["formula", "options"] if name == "logit.fit" else list(parameters(function))
    assert re.findall(r"\w+", " ".join(entries)) == expected
    assert bool(section(function, "Returns")) == (inspect.signature(function).return_annotation != "None")


@pytest.mark.parametrize("table", sorted(SCHEMAS.keys() - {"interpret"}))  # which is text in Python
def test_returned_columns_are_those_of_the_schema(table):
    assert documented_columns(PUBLIC.get(f"Fit.{table}") or PUBLIC[table]) == sorted(SCHEMAS[table])


def test_the_columns_added_to_rows_are_those_described():
    students = pl.read_csv(STUDENTS)
    fit = logit_sql.fit(students, "result ~ hours", event="Passed")
    requests = [{"interval": True}, {"kind": "log_odds", "interval": True}, {"kind": "class", "reason": True}]
    predicted = {name for request in requests for name in fit.predict(students, **request).columns}
    predicted |= set(logit_sql.fit(students, "result ~ (1 | gender)", event="Passed").predict(students).columns)
    assert documented_columns(fit.predict) == sorted(predicted - set(students.columns))
    assert documented_columns(fit.residuals) == sorted(set(fit.residuals().columns) - set(students.columns))
