"""A model as versioned JSON. docs/scoring.md describes the format."""

import hashlib
import json
import math
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from logit_sql.design.design import Design
from logit_sql.design.factors import Factor, Groups, spelled
from logit_sql.design.spec import Spec
from logit_sql.errors import LogitError
from logit_sql.expr.nodes import Array
from logit_sql.expr.schema import ColumnType, Schema
from logit_sql.options import Options
from logit_sql.results.model import ColumnSummary, Model, family_of
from logit_sql.results.schemas import POLARS_TYPES, SCHEMAS, result_frame

FORMAT, VERSION = "logit_sql model", 1
STORED_TABLES = ("coefficients", "statistics", "warnings")


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A file to write, which takes the place of `path` only once it is whole."""
    target = Path(os.path.realpath(Path(path).expanduser()))
    draft = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        yield draft
        if target.exists():
            draft.chmod(target.stat().st_mode)
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(target)
    except OSError as error:
        raise LogitError(f"{os.fspath(path)!r} could not be written: {error.strerror or error}") from error
    finally:
        if draft.parent.is_dir():
            draft.unlink(missing_ok=True)


def _canonical(body: Any) -> str:
    return json.dumps(body, sort_keys=True, separators=(",", ":"))


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _stored_options(options: Options) -> dict[str, Any]:
    stored, defaults = {}, Options()
    for name in (field.name for field in fields(options)):
        value = getattr(options, name)
        if isinstance(value, pl.Expr) or value == getattr(defaults, name):
            continue
        if isinstance(value, Mapping):
            value = {column: spelled(level) for column, level in value.items()}
        elif isinstance(value, tuple):
            value = [spelled(item) for item in value]
        stored[name] = spelled(value) if name == "event" else float(value) if name == "conf_level" else value
    return stored


def _stored_table(model: Model, name: str) -> dict[str, list[Any]]:
    frame, n_keys = model.tables[name], len(model.groups.keys)
    group = [0] * frame.height
    if n_keys:
        index = {row: g for g, row in enumerate(model.groups.frame.rows())}
        group = [index[row] for row in frame[:, :n_keys].rows()]
    columns = {series.name: series.to_list() for series in frame[:, n_keys:]}
    for column in (c for c in columns if frame[c].dtype.is_float() and frame[c].is_infinite().any()):
        columns[column] = [str(v) if v is not None and math.isinf(v) else v for v in columns[column]]
    return {"group": group, **columns}


def to_json(model: Model) -> str:
    spec, design = model.spec, model.design
    factors = [
        {"variable": v.source, "levels": f.levels, "reference": f.reference, "present": design.present[v].tolist()}
        for v, f in design.factors.items()
    ]
    body = {
        "formula": spec.formula.text,
        "expanded_formula": spec.formula.expanded,
        "options": _stored_options(spec.options),
        "columns": [[name, spec.schema[name].kind] for name in spec.columns],
        "groups": model.groups.values,
        "factors": factors,
        "outcome": {"levels": model.outcome.levels, "reference": model.outcome.reference},
        "class_weights": model.class_weights.tolist(),
        "parameters": [parameter.name for parameter in model.parameters],
        "estimates": model.theta.tolist(),
        "covariance_root": None if model.root is None else model.root.tolist(),
        "information_root": None if model.plain_root is None else model.plain_root.tolist(),
        "row_signature": None if model.signature is None else model.signature.tolist(),
        "separating_directions": [drift.tolist() for drift in model.drifts],
        "fitted": model.fitted.tolist(),
        "aliased": model.aliased.tolist(),
        "separated": model.separated.tolist(),
        "n_clusters": None if model.n_clusters is None else model.n_clusters.tolist(),
        "summary": model.summary and [part.tolist() for part in model.summary],
        "tables": {name: _stored_table(model, name) for name in STORED_TABLES},
    }
    text = _canonical(body)  # written once, since for many groups it takes longer than the fit
    return f'{{"format":"{FORMAT}","version":{VERSION},"checksum":"{_checksum(text)}","model":{text}}}'


def from_json(text: str | bytes, origin: str = "The model") -> Model:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError, TypeError) as error:
        raise LogitError(f"{origin} is damaged, or is not a saved model: it is not valid JSON.") from error
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise LogitError(f"{origin} is not a model saved by logit_sql.")
    version = document.get("version")
    if isinstance(version, int) and version > VERSION:
        raise LogitError(
            f"{origin} has format version {version}, which is newer than this release reads ({VERSION}). "
            "Upgrade logit_sql."
        )
    try:
        if version != VERSION or document["checksum"] != _checksum(_canonical(document["model"])):
            raise ValueError("its contents do not match their checksum")
        return _restored(document["model"])
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        ArithmeticError,
        AssertionError,
        pl.exceptions.PolarsError,
    ) as error:
        raise LogitError(f"{origin} is damaged: {error}. Restore it from a copy, or fit it again.") from error


def _array(values: Any, dtype: type, *shape: int) -> Array:
    array: Array = np.array(values, dtype).reshape(shape)
    if not np.isfinite(array).all():
        raise ValueError("it holds a number that is not finite")
    return array


def _factor(key: Any, stored: Mapping[str, Any]) -> Factor:
    factor = Factor(key, tuple(stored["levels"]), int(stored["reference"]))
    wanted = str if key.kind == "text" else (int, float)
    if not all(isinstance(level, wanted) for level in factor.levels) or len(set(factor.names)) < len(factor.levels):
        raise ValueError(f"the levels of {key.label!r} are not distinct {key.kind} values")
    if not 0 <= factor.reference < len(factor.levels):
        raise ValueError(f"the reference level of {key.label!r} is not among its levels")
    return factor


def _restored(body: Mapping[str, Any]) -> Model:
    schema = Schema({name: ColumnType(kind, kind) for name, kind in body["columns"]})
    spec = Spec.bind(body["expanded_formula"], Options.parse(body["options"]), schema).described_as(
        str(body["formula"])
    )
    groups = Groups(tuple(spec.group_keys), tuple(map(tuple, body["groups"])))
    n_groups = len(groups)
    if any(len(row) != len(groups.keys) for row in groups.values) or len(groups.index) != n_groups or not n_groups:
        raise ValueError("its groups do not match group_by")
    stored = {entry["variable"]: entry for entry in body["factors"]}
    factors = {variable: _factor(key, stored[variable.source]) for variable, key in spec.keys.items()}
    present = {v: _array(stored[v.source]["present"], bool, n_groups, len(f.levels)) for v, f in factors.items()}
    design, outcome = Design(spec, factors, groups, present), _factor(spec.outcome, body["outcome"])
    if len(outcome.levels) < 2 or (spec.options.binary and len(outcome.levels) > 2):
        raise ValueError("its outcome has the wrong number of classes")
    class_weights = _array(body["class_weights"], float, n_groups, len(outcome.levels))
    shape = n_groups, len(family_of(design, outcome, class_weights).columns)

    def optional(name: str, *sizes: int) -> Array | None:
        return None if body[name] is None else _array(body[name], float, *sizes)

    return Model(
        design,
        outcome,
        class_weights,
        _array(body["estimates"], float, *shape),
        optional("covariance_root", *shape, shape[1]),
        [_array(drift, float, *shape) for drift in body["separating_directions"]],
        _array(body["fitted"], bool, n_groups),
        _array(body["aliased"], bool, *shape),
        _array(body["separated"], bool, *shape),
        optional("information_root", *shape, shape[1]),
        optional("row_signature", n_groups, len(design.columns)),
        {name: _restored_table(name, body["tables"][name], groups) for name in STORED_TABLES},
        None if body.get("n_clusters") is None else _array(body["n_clusters"], float, n_groups),
        body.get("summary") and ColumnSummary(*map(np.array, body["summary"])),
    )


def _restored_table(name: str, stored: Mapping[str, list[Any]], groups: Groups) -> pl.DataFrame:
    def series(column: str, kind: str) -> pl.Series:
        values = [float(v) if isinstance(v, str) else v for v in stored[column]] if kind == "real" else stored[column]
        return pl.Series(list(values), dtype=POLARS_TYPES[kind])

    columns = {column: series(column, kind) for column, kind in SCHEMAS[name].items() if column in stored}
    return result_frame(name, groups, np.array(stored["group"], int), columns)
