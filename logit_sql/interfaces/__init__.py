"""The Polars namespace, DuckDB functions, command line, jobs and dbt."""
