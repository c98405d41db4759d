"""Writes the sample of the job format in use. Run it from the root with PYTHONPATH=tests, until that is released."""

import os
import shutil
import tempfile
from pathlib import Path

from job_places import ROWS, Warehouse

from logit_sql.interfaces.jobs.migration import FORMAT_VERSION

sample = os.path.relpath(Path(__file__).with_name(f"job_v{FORMAT_VERSION}"))
with tempfile.TemporaryDirectory() as folder:
    warehouse = Warehouse("duckdb", Path(folder))
    warehouse.load(ROWS)
    warehouse.score(ROWS.drop_nulls().head(3))
    assert warehouse.run("old") == 0
    shutil.rmtree(sample, ignore_errors=True)
    warehouse.execute(f"DROP TABLE customers; DROP TABLE active; EXPORT DATABASE '{sample}'")
