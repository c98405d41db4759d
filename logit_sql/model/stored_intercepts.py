"""The effects of absorbed and random levels, as JSON values."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from logit_sql.design.factors import Factor, Groups
from logit_sql.design.intercepts import LevelIntercepts
from logit_sql.design.spec import Spec
from logit_sql.model.packing import packed_table, packed_values, unpacked_table, unpacked_values

_ARRAYS = ("effects", "n", "std_errors")


def stored_intercepts(own: LevelIntercepts) -> dict[str, Any]:
    arrays = {name: array.ravel() for name in _ARRAYS if (array := getattr(own, name)) is not None}
    cells = pl.DataFrame(arrays).cast(pl.Float64).fill_nan(None)
    return {"variable": own.variable.source, "levels": packed_values(own.factor.levels), "cells": packed_table(cells)}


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
        found.append(LevelIntercepts(variable, Factor(key, levels), groups.code, **arrays))
    return tuple(found)
