"""The effects of absorbed and random levels, as JSON values."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from logit_sql.design.factors import Factor, Groups
from logit_sql.design.intercepts import LevelIntercepts
from logit_sql.design.spec import Spec
from logit_sql.expr.nodes import Array
from logit_sql.model.packing import packed_table, packed_values, unpacked_table, unpacked_values

_ARRAYS = ("effects", "n", "std_errors", "idle")


def stored_intercepts(own: LevelIntercepts) -> dict[str, Any]:
    arrays = {name: array.ravel() for name in _ARRAYS if (array := getattr(own, name)) is not None}
    entry = {"variable": own.variable.source, "levels": packed_values(own.factor.levels), "cells": _packed(arrays)}
    sets = {str(other): _packed({"set": labels.ravel()}) for other, labels in own.sets.items()}
    return entry | ({"sets": sets} if sets else {})


def _packed(arrays: Mapping[str, Array]) -> Any:
    return packed_table(pl.DataFrame(arrays).cast(pl.Float64).fill_nan(None))


def restored_intercepts(
    entries: Sequence[Mapping[str, Any]], spec: Spec, groups: Groups
) -> tuple[LevelIntercepts, ...]:
    stored, found = {entry["variable"]: entry for entry in entries}, []
    for variable, key in spec.level_keys.items():
        entry = stored[variable.source]
        levels, wanted = unpacked_values(entry["levels"]), {str} if key.kind == "text" else {int, float}
        if not set(map(type, levels)) <= wanted or len(set(levels)) < len(levels):
            raise ValueError(f"the levels of {key.label!r} are not distinct {key.kind} values")
        cells = unpacked_table(entry["cells"], dict.fromkeys(_ARRAYS, pl.Float64()))
        arrays = {name: np.reshape(own.to_numpy(), (len(groups), len(levels))) for name, own in cells.items()}
        sets = {
            int(other): np.reshape(
                unpacked_table(own, {"set": pl.Float64()})["set"].to_numpy(), arrays["effects"].shape
            )
            for other, own in entry.get("sets", {}).items()
        }
        found.append(LevelIntercepts(variable, Factor(key, levels), groups.code, sets=sets, **arrays))
    for a, own in enumerate(found):
        if not all(0 <= b < len(found) and a in found[b].sets for b in own.sets):
            raise ValueError("the connected sets of the absorbed factors do not pair up")
    return tuple(found)
