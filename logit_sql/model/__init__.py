"""The fitted model: its tables, scoring and storage."""
