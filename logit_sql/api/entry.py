"""The functions that make a Fit, and those that need no fit."""

import os
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from logit_sql.api.fit import Fit, to_arrow
from logit_sql.design.census import take_census, usable
from logit_sql.design.levels import NotBinary
from logit_sql.design.observations import design_of
from logit_sql.design.spec import Spec
from logit_sql.errors import LogitError, LogitWarning
from logit_sql.estimation import hints
from logit_sql.estimation.fitting import fit_table, with_hints
from logit_sql.estimation.tables import coefficient_table
from logit_sql.expr.nodes import column
from logit_sql.io.needs import Needs
from logit_sql.io.source import Source
from logit_sql.model import storage
from logit_sql.model.model import Model
from logit_sql.model.published import published_model
from logit_sql.model.schemas import group_frame, result_frame
from logit_sql.options import FILE_OPTIONS, OPTIONS, Options, checked_arguments
from logit_sql.report.wording import printable


def fit(data: Any, formula: str, *, con: Any = None, **options: Any) -> Fit:
    """Fit a model to a file, frame, relation, Arrow object, or a table or SELECT on `con`.

    The options are model, event, reference, levels, subset, weights, sampling_weights, trials, group_by,
    firth, vcov, cluster, ci, conf_level, pushdown, encoding, decimal and sheet: see docs/options.md.
    """
    result = quiet_fit(data, formula, con, Options.parse(options))
    warn(result.model)
    return result


def quiet_fit(data: Any, formula: str, con: Any, options: Options) -> Fit:
    """For interfaces that report the warnings table in their own way."""
    source, needs = Source(data, con, options), Needs.of(formula, options)
    source.refuse_unused_options()
    try:
        with source.open(needs) as table:
            model, estimation = fit_table(table, formula, options)
    except NotBinary as error:
        names = []
        with suppress(LogitError), source.open(replace(needs, carry_others=True)) as table:
            names = hints.two_valued_columns(table if options.subset is None else table.subset(options.subset))
        raise error.suggesting(names) from None
    return Fit(model, estimation, source)


def warn(model: Model) -> None:
    """One Python warning for each kind of problem, so that thousands of groups do not flood the screen."""
    table, n_keys = model.tables["warnings"], len(model.groups.keys)
    for part in table.partition_by("code") if table.height else ():
        messages = part["message"].unique(maintain_order=True)
        text = " ".join(messages[: 1 if n_keys else 5])
        if n_keys:
            text = f"In {part[:, :n_keys].n_unique():,} of {len(model.groups):,} groups, such as this: {text}"
        more = " The warnings table has the rest." if len(messages) > (1 if n_keys else 5) else ""
        warnings.warn(printable(text + more), LogitWarning, stacklevel=3)


def load(path: str | os.PathLike[str]) -> Fit:
    """Read a model that `Fit.save` wrote."""
    return Fit(storage.load(path))


def from_json(text: str) -> Fit:
    """Read a model from `Fit.to_json`, or from the `model` column of a table."""
    return Fit(storage.from_json(text))


def from_coefficients(formula: str, coefficients: Mapping[str, float], **options: Any) -> Fit:
    """A logit or probit model that scores rows with published coefficients, given as {term: value}."""
    allowed = {name: OPTIONS[name] for name in ("model", "event", "reference")}
    model = published_model(formula, coefficients, Options.parse(checked_arguments(options, allowed)))
    described = {"model": model.options.model, "event": model.event, "status": "published"}
    model.tables["coefficients"] = coefficient_table(model)
    model.tables["statistics"] = group_frame("statistics", model.groups, described)
    model.tables["warnings"] = result_frame("warnings", model.groups, np.zeros(0, int), {})
    return Fit(model)


def compare(small: Fit, large: Fit) -> pa.Table:
    """The likelihood-ratio test of a model against a larger one on the same rows; Wald where errors are robust."""
    from logit_sql.postestimation.nested import compare_models

    if not isinstance(small, Fit) or not isinstance(large, Fit):
        raise LogitError("compare takes two fits, the smaller model first.")
    return to_arrow(compare_models(small.model, large.model))


def design_matrix(data: Any, formula: str, *, con: Any = None, **options: Any) -> Any:
    """The dummy-coded predictors of the rows that a fit would use, as a lazy frame or relation.

    With `outcome=True`, the outcome's own column comes first.
    """
    with_outcome = options.pop("outcome", False)
    allowed = {name: OPTIONS[name] for name in ("reference", "subset")} | FILE_OPTIONS
    parsed = Options.parse(checked_arguments(options, allowed))
    with Source(data, con, parsed).open(Needs.of(formula, parsed)) as table:
        with with_hints(table):
            spec = Spec.bind(formula, parsed, table.schema)
        table = table if parsed.subset is None else table.subset(parsed.subset)
        design = design_of(spec, take_census(table, spec, counted=False, careful=True))
        columns = {name: column(name) for name in spec.formula.outcome.columns if with_outcome}
        columns |= {c.name: design.written_out(c) for c in design.columns}
        return table.where(usable(spec, counted=False)).project(columns, keep=False)
