"""A small closed expression tree, rendered to NumPy, Polars and SQL."""
