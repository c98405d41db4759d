"""A model from its stored parts. A part that makes no sense raises an error, which `storage` reports as damage."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from logit_sql.design.deciles import N_BINS
from logit_sql.design.design import Design
from logit_sql.design.factors import OTHER, Factor, Groups
from logit_sql.design.learned import Filling, Learned, inputs_of_variable
from logit_sql.design.spec import Spec
from logit_sql.expr.nodes import Array
from logit_sql.expr.schema import ColumnType, Schema, Spelling
from logit_sql.model.distributions import MOST_GROUPS, Described, Distribution, Distributions
from logit_sql.model.model import ColumnSummary, Model, ResultTables, family_of
from logit_sql.model.packing import unpacked_array, unpacked_table
from logit_sql.model.saving import STORED_TABLES
from logit_sql.model.schemas import POLARS_TYPES, SCHEMAS, result_frame
from logit_sql.model.stored_intercepts import restored_intercepts
from logit_sql.options import Options


def _factor(key: Any, stored: Mapping[str, Any]) -> Factor:
    levels = (*stored["levels"], *[OTHER] * bool(stored.get("other")), *[None] * bool(stored.get("missing")))
    factor = Factor(key, levels, int(stored["reference"]), tuple(stored.get("group_references") or ()))
    wanted = str if key.kind == "text" else (int, float)
    if not all(isinstance(level, wanted) for level in stored["levels"]) or len(set(factor.names)) < len(factor.levels):
        raise ValueError(f"the levels of {key.label!r} are not distinct {key.kind} values")
    if not all(0 <= i < len(factor.levels) for i in (factor.reference, *factor.group_references)):
        raise ValueError(f"the reference level of {key.label!r} is not among its levels")
    return factor


def _spelling(stored: Mapping[str, Any]) -> Spelling:
    decimals = None if stored["code_decimals"] is None else int(stored["code_decimals"])
    return Spelling(bool(stored["decimal_comma"]), decimals, tuple(map(str, stored["missing"])))


def restored_design(body: Mapping[str, Any]) -> Design:
    spellings = {name: _spelling(stored) for name, stored in body.get("spellings", {}).items()}
    names = dict.fromkeys(body.get("single_precision", ()), "Float32")
    schema = Schema(
        {n: ColumnType(kind, names.get(n, kind), spelling=spellings.get(n, Spelling())) for n, kind in body["columns"]}
    )
    options = Options.parse(body["options"])
    spec = Spec.bind(body["expanded_formula"], options, schema, saved=True).described_as(str(body["formula"]))
    groups = Groups(tuple(spec.group_keys), tuple(map(tuple, body["groups"])))
    n_groups = len(groups)
    if any(len(row) != len(groups.keys) for row in groups.values) or len(groups.index) != n_groups or not n_groups:
        raise ValueError("its groups do not match group_by")
    for key, values in zip(groups.keys, zip(*groups.values)):
        if any(value is not None and isinstance(value, str) != (key.kind == "text") for value in values):
            raise ValueError(f"the groups of {key.label!r} are not {key.kind} values")
    if spec.learning:
        spec = replace(spec, learned=_restored_learning(body["learned"], spec, groups))
    spec = replace(spec, intercepts=restored_intercepts(body.get("intercepts", []), spec, groups))
    stored = {entry["variable"]: entry for entry in body["factors"]}
    factors = {variable: _factor(key, stored[variable.source]) for variable, key in spec.keys.items()}
    present = {
        v: unpacked_array(stored[v.source]["present"], bool, n_groups, len(f.levels)) for v, f in factors.items()
    }
    keeps_gaps = spec.options.missing == "keep"
    factors = {v: replace(f, keeps_gaps=keeps_gaps).in_groups(groups.code, present[v]) for v, f in factors.items()}
    return Design(spec, factors, groups, present)


def restored_model(body: Mapping[str, Any]) -> Model:
    design = restored_design(body)
    spec, groups, n_groups = design.spec, design.groups, len(design.groups)
    outcome = _factor(spec.outcome, body["outcome"])
    if len(outcome.levels) < 2 or (spec.options.kind.binary and len(outcome.levels) > 2):
        raise ValueError("its outcome has the wrong number of classes")
    class_weights = unpacked_array(body["class_weights"], float, n_groups, len(outcome.levels))
    shape = n_groups, len(family_of(design, outcome, class_weights).columns)

    def optional(name: str, *sizes: int) -> Array | None:
        return None if body.get(name) is None else unpacked_array(body[name], float, *sizes)

    def optional_table(name: str) -> pl.DataFrame | None:
        return _restored_table(name, body[name], groups) if body.get(name) else None

    distributions = body.get("distributions")
    return Model(
        design,
        outcome,
        class_weights,
        theta=unpacked_array(body["estimates"], float, *shape),
        covariance_factor=optional("covariance_root", *shape, shape[1]),
        separating_directions=[unpacked_array(own, float, *shape) for own in body["separating_directions"]],
        fitted=unpacked_array(body["fitted"], bool, n_groups),
        aliased=unpacked_array(body["aliased"], bool, *shape),
        separated=unpacked_array(body["separated"], bool, *shape),
        plain_covariance_factor=optional("information_root", *shape, shape[1]),
        signature=optional("row_signature", n_groups, len(design.slots)),
        tables=ResultTables({name: _restored_table(name, body["tables"][name], groups) for name in STORED_TABLES}),
        n_clusters=optional("n_clusters", n_groups),
        summary=_restored_summary(body["summary"], n_groups, len(spec.numeric)) if body.get("summary") else None,
        penalty_path=optional_table("penalty_path"),
        distributions=_restored_distributions(distributions, design, outcome) if distributions else None,
        variance_components=optional_table("variance_components"),
        design_df=optional("design_df", n_groups),
    )


def _restored_distributions(stored: Mapping[str, Any], design: Design, outcome: Factor) -> Distributions:
    n_groups = 1 if len(design.groups) > MOST_GROUPS else len(design.groups)

    def restored(own: Mapping[str, Any], factor: Factor | None = None) -> Distribution:
        missing = unpacked_array(own["missing"], float, n_groups)
        if factor is not None:
            levels = np.arange(len(factor.levels))[unpacked_array(own["levels"], int, -1)]
            return Distribution(unpacked_array(own["shares"], float, n_groups, len(levels) + 1), missing, levels=levels)
        cuts = [unpacked_array(of_group, float, -1) for of_group in own["cuts"]]
        if len(cuts) != n_groups or max(map(len, cuts)) >= N_BINS:
            raise ValueError("its bins do not match its groups")
        return Distribution(unpacked_array(own["shares"], float, n_groups, N_BINS), missing, cuts=cuts)

    n_classes, variables = len(outcome.levels), design.spec.formula.predictors
    scores = list(map(restored, stored["scores"]))
    if len(scores) != (1 if design.spec.options.kind.binary else n_classes):
        raise ValueError("its scores do not match its classes")
    predictors = [restored(own, design.factors.get(v)) for v, own in zip(variables, stored["predictors"], strict=True)]
    term_means = unpacked_array(stored["term_means"], float, len(design.groups), -1, len(design.terms))
    return Distributions(Described(scores, predictors, term_means))


def _restored_learning(entries: list[Mapping[str, Any]], spec: Spec, groups: Groups) -> Learned:
    stored, constants, fillings = {entry["variable"]: entry for entry in entries}, {}, {}
    for variable in spec.learning:
        entry, shape = stored[variable.source], (len(groups), len(inputs_of_variable(variable)))
        if variable.transform:
            constants[variable] = unpacked_array(entry["constants"], float, len(groups), -1)
        if spec.fills(variable):
            mean = unpacked_array(entry["filling"]["mean"], float, len(groups))
            by_input = (unpacked_array(entry["filling"][name], float, *shape) for name in ("input_means", "input_gaps"))
            fillings[variable] = Filling(mean, *by_input)
    return Learned(groups.code, constants, fillings)


def _restored_summary(stored: Mapping[str, Any], n_groups: int, n_variables: int) -> ColumnSummary:
    mean, low, high = (unpacked_array(stored[name], float, n_groups, n_variables) for name in ("mean", "low", "high"))
    return ColumnSummary(mean, low, high, unpacked_array(stored["indicator"], bool, n_groups, n_variables))


def _restored_table(name: str, stored: Mapping[str, Any], groups: Groups) -> pl.DataFrame:
    """A column that this release has and the model lacks is null."""
    types = {column: POLARS_TYPES[kind] for column, kind in SCHEMAS[name].items()}
    columns = unpacked_table(stored, types | {"group": pl.Int64})
    return result_frame(name, groups, columns.pop("group").to_numpy(), columns)
