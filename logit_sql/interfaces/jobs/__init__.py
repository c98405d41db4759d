"""Scheduled jobs: fit, gate, score and record, as one run."""

import json
import sys
import traceback
import uuid
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from enum import IntEnum
from pathlib import Path
from typing import Any

import polars as pl

from logit_sql.api.entry import from_json, quiet_fit
from logit_sql.api.fit import Fit
from logit_sql.engines.files import names_file
from logit_sql.engines.polars_table import reading
from logit_sql.errors import DatabaseError, LogitError
from logit_sql.explain.wording import printable
from logit_sql.interfaces.jobs import gates
from logit_sql.interfaces.jobs.folder_store import FolderStore
from logit_sql.interfaces.jobs.job_file import BadJobFile, FitStep, Job, read_job
from logit_sql.interfaces.jobs.sql_stores import DuckDBStore, PostgresStore, postgres_url
from logit_sql.interfaces.jobs.store import Stamp, Store
from logit_sql.options import FILE_OPTIONS
from logit_sql.results.scoring import predictions
from logit_sql.results.storage import STORED_TABLES

FORMAT_VERSION = 1


class Exit(IntEnum):
    DONE, REFUSED, BAD_JOB_FILE, GATE_FAILED, DATABASE_ERROR = range(5)


@dataclass
class Log:
    as_json: bool
    run_id: str
    secrets: Sequence[str] = field(default_factory=list)

    def __call__(self, level: str, message: str, **facts: Any) -> None:
        for secret in self.secrets:
            message = message.replace(secret, "***")
        time = datetime.now(UTC).isoformat(timespec="milliseconds")
        if self.as_json:
            line = json.dumps({"time": time, "level": level, "run_id": self.run_id, **facts, "message": message})
        else:
            line = printable(
                f"{time} {level.upper()} {facts['fit'] + ': ' if 'fit' in facts else ''}{message}", keep="\n"
            )
        print(line, file=sys.stderr, flush=True)


def run_job(path: Path, run_id: str | None, check_only: bool, json_logs: bool) -> int:
    log = Log(json_logs, run_id or f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{uuid.uuid4().hex[:8]}")
    try:
        job, url = read_job(path), ""
        if check_only:
            log("info", "The job file is valid.")
            return Exit.DONE
        if job.kind == "database_env":
            url, log.secrets = postgres_url(job.destination)
        with closing(_open_store(job, url)) as store, reading("The results could not be recorded"):
            return Exit.DONE if _run(job.fits, store, log) else Exit.GATE_FAILED
    except LogitError as error:
        log("error", str(error))
        if isinstance(error, BadJobFile | DatabaseError):
            return Exit.BAD_JOB_FILE if isinstance(error, BadJobFile) else Exit.DATABASE_ERROR
        return Exit.REFUSED
    except Exception:  # even a fault of ours goes through the log, which hides passwords
        log("error", traceback.format_exc())
        return Exit.REFUSED


def _open_store(job: Job, url: str) -> Store:
    if job.kind == "output":
        return FolderStore(Path(job.destination), job.lock_timeout)
    if job.kind == "database_env":
        return PostgresStore(url, job.lock_timeout)
    if not Path(job.destination).exists() and not any(names_file(fit.source) or "'" in fit.source for fit in job.fits):
        raise DatabaseError(f"There is no database {job.destination!r}.")
    return DuckDBStore(job.destination, job.lock_timeout)


def _run(steps: Sequence[FitStep], store: Store, log: Log) -> bool:
    """Whether every model passed its gates."""

    def recorded() -> dict[str, bool]:
        found = {step.name: store.read(f"{step.name}_runs", "accepted", log.run_id) for step in steps}
        return {name: accepted for name, accepted in found.items() if accepted is not None}

    fits, done = {}, recorded()
    for step in (step for step in steps if step.name not in done):
        log("info", "Fitting.", fit=step.name)
        fit = quiet_fit(step.source, step.formula, store.con, step.options)
        for message in fit.frame("warnings")["message"].unique(maintain_order=True).head(20):
            log("warning", message, fit=step.name)
        fits[step.name] = fit, list(gates.quality_failures(fit, step.gates))
    with store.transaction([step.name for step in steps], log.run_id):
        outcomes = recorded()  # another attempt may have finished meanwhile
        for step in steps:
            if step.name in outcomes:
                log("info", "This run has already been recorded.", fit=step.name, accepted=outcomes[step.name])
            else:
                outcomes[step.name] = _record(step, *fits[step.name], store, log)
    log("info", f"The run {log.run_id} is complete.")
    return all(outcomes.values())


def _record(step: FitStep, fit: Fit, failures: list[str], store: Store, log: Log) -> bool:
    name = step.name
    if (store.read(f"{name}_runs", "format_version") or 0) > FORMAT_VERSION:
        raise LogitError(f"The tables of {name} were written by a newer release. Upgrade logit_sql.")
    current = store.read(f"{name}_model", "model") if "max_coefficient_shift" in step.gates else None
    failures = [*failures, *gates.shift_failures(fit, current and from_json(current), step.gates)]
    # Runs are ordered by their time, so it must rise even where two machines' clocks disagree.
    last = (store.read(f"{name}_runs", "run_time") or datetime.min).replace(tzinfo=UTC)
    stamp = Stamp(log.run_id, max(datetime.now(UTC), last + timedelta(microseconds=1)), not failures)
    for table in STORED_TABLES:
        log("info", f"Writing {name}_{table}.", fit=name)
        store.append(f"{name}_{table}", stamp, fit.frame(table))
    if stamp.accepted:
        store.append(f"{name}_model", stamp, pl.DataFrame({"formula": [step.formula], "model": [fit.to_json()]}))
        store.name_current(name)
    if stamp.accepted and (scoring := step.scoring):
        log("info", f"Writing {name}_scores.", fit=name)
        file_options = {option: getattr(step.options, option) for option in FILE_OPTIONS}
        scored = fit.predict(scoring.source, con=store.con, **scoring.arguments, **file_options)
        columns = None if scoring.keep is None else [*scoring.keep, *predictions(fit.model, scoring.arguments)]
        store.append(f"{name}_scores", stamp, scored, columns)
    facts = {"failures": "; ".join(failures), "format_version": FORMAT_VERSION}
    store.append(f"{name}_runs", stamp, pl.DataFrame([facts]))
    for failure in failures:
        log("error", f"Gate failed, so the current model stays: {failure}.", fit=name)
    return stamp.accepted
