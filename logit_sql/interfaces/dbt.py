"""A dbt-duckdb plugin. Name it in a profile as `plugins: [{module: logit_sql.interfaces.dbt}]`."""

from typing import Any

from dbt.adapters.duckdb.plugins import BasePlugin

import logit_sql


class Plugin(BasePlugin):
    def configure_cursor(self, cursor: Any) -> None:
        # The macros are temporary, so each of dbt's cursors needs its own.
        logit_sql.register(cursor)
