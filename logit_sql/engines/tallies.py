"""Counting the values of Enums and small whole numbers, which needs no hashing."""

import math
from collections.abc import Iterable

import numpy as np
import polars as pl

from logit_sql.engines.dictionaries import worth_numbering

_COUNTABLE = (pl.Enum, pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32)
_MOST_CELLS = 1 << 16
_PART_ROWS = 1 << 17  # which stay in cache


def countable(schema: pl.Schema) -> bool:
    return all(dtype in _COUNTABLE for dtype in schema.dtypes())


def tallied(batches: Iterable[pl.DataFrame], schema: pl.Schema) -> pl.DataFrame | None:
    """The distinct rows, then their counts. None if a value is null, negative or large."""
    counts = np.zeros([1] * len(schema), np.int64)
    for keys, n_rows in ((part, batch.height) for batch in batches for part in batch.iter_slices(_PART_ROWS)):
        if any(key.has_nulls() for key in keys):
            return None
        parts = [key.to_physical().to_numpy() for key in keys]
        shape = tuple(max(size, int(part.max()) + 1) for size, part in zip(counts.shape, parts))
        if math.prod(shape) > _MOST_CELLS or any(part.min() < 0 for part in parts):
            return None
        if shape != counts.shape:
            counts = np.pad(counts, [(0, new - old) for new, old in zip(shape, counts.shape)])
        cell = parts[0]
        for part, size in zip(parts[1:], shape[1:]):
            cell = cell * np.int64(size) + part
        if counts.size == 2:  # most outcomes. Each addition to so few counts would wait for the last
            ones = np.count_nonzero(cell)
            counts += np.reshape([len(cell) - ones, ones], shape)
        elif worth_numbering(n_rows):  # bincount is slower, and holds the GIL
            from logit_sql.aggregate.compiled.sorting import count_codes

            count_codes(cell, counts.reshape(-1))
        else:
            counts += np.bincount(cell, minlength=counts.size).reshape(shape)
    seen = [pl.Series(name, codes) for name, codes in zip(schema, counts.nonzero())]
    seen = [codes.cat.to(t) if t == pl.Enum else codes.cast(t) for codes, t in zip(seen, schema.dtypes())]
    return pl.DataFrame([*seen, pl.Series("v0", counts[counts > 0])])
