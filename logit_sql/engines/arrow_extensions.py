"""Arrow's extension types, which Polars would take for their storage."""

import pyarrow as pa


def unwrapped(values: pa.Array) -> pa.Array:
    """The values of an extension type in a plain one."""
    if values.type == pa.bool8():
        return values.storage.cast(pa.bool_())
    if values.type == pa.uuid():
        return pa.array([value and str(value) for value in values.to_pylist()], pa.string())
    if getattr(values.type, "type_name", "").endswith("hugeint"):  # DuckDB's
        return values.storage.view(pa.decimal128(38, 0))
    return values.storage
