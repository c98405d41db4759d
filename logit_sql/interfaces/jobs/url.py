"""The PostgreSQL URL of a job, which may hold a password."""

import os
import re

from logit_sql.interfaces.jobs.job_file import BadJobFile


def postgres_url(variable: str) -> tuple[str, list[str]]:
    """The URL, and the secrets in it. A malformed one is not quoted: libpq would echo parts of its password."""
    try:
        from psycopg import ProgrammingError
        from psycopg.conninfo import conninfo_to_dict
    except ImportError:
        raise BadJobFile('A PostgreSQL job needs the postgres extra: pip install ".[postgres]".') from None
    if not (url := os.environ.get(variable, "").strip()):
        raise BadJobFile(f"The environment variable {variable} is not set. Set it to a PostgreSQL URL.")
    try:
        if "://" in url and not re.fullmatch(r"postgres(ql)?://([^@/]*@)?[^@]*", url):
            raise ProgrammingError
        parts = conninfo_to_dict(url)
    except (ProgrammingError, ValueError):
        raise BadJobFile(
            f"{variable} does not hold a valid PostgreSQL URL. Percent-encode any @, / or % in its password."
        ) from None
    return url, [
        str(s) for s in (url, parts.get("password"), parts.get("sslpassword"), os.environ.get("PGPASSWORD")) if s
    ]
