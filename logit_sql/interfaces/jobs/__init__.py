"""Scheduled jobs: fit, gate, score and record, as one run."""

import traceback
import uuid
from collections.abc import Sequence
from contextlib import closing
from datetime import UTC, datetime
from enum import IntEnum
from pathlib import Path

from logit_sql.api.entry import quiet_fit
from logit_sql.engines.polars_table import reading
from logit_sql.errors import LogitError, listing
from logit_sql.interfaces.jobs import gates
from logit_sql.interfaces.jobs.folder_store import FolderStore
from logit_sql.interfaces.jobs.job_file import BadJobFile, FitStep, Job, read_job
from logit_sql.interfaces.jobs.log import Log
from logit_sql.interfaces.jobs.recording import Recorder
from logit_sql.interfaces.jobs.retrying import worth_a_retry
from logit_sql.interfaces.jobs.store import Store
from logit_sql.interfaces.jobs.url import postgres_url
from logit_sql.io.files import names_file


class Exit(IntEnum):
    DONE, REFUSED, BAD_JOB_FILE, GATE_FAILED, TRY_AGAIN = range(5)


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
            outcomes = _run(job.fits, store, log)
    except BadJobFile as error:
        log("error", str(error))
        return Exit.BAD_JOB_FILE
    except Exception as error:  # even a fault of ours goes through the log, which hides passwords
        log("error", str(error) if isinstance(error, LogitError) else traceback.format_exc())
        return Exit.TRY_AGAIN if worth_a_retry(error) else Exit.REFUSED
    if failed := [name for name, accepted in outcomes.items() if not accepted]:
        log("error", f"The run {log.run_id} is recorded, but {listing(failed)} failed a gate.")
        return Exit.GATE_FAILED
    log("info", f"The run {log.run_id} is complete.")
    return Exit.DONE


def _open_store(job: Job, url: str) -> Store:
    if job.kind == "output":
        return FolderStore(Path(job.destination), job.lock_timeout)
    if job.kind == "database_env":
        from logit_sql.interfaces.jobs.postgres_store import PostgresStore

        return PostgresStore(url, job.lock_timeout)
    from logit_sql.interfaces.jobs.duckdb_store import DuckDBStore

    if not Path(job.destination).exists() and not any(names_file(fit.source) or "'" in fit.source for fit in job.fits):
        raise LogitError(f"There is no database {job.destination!r}. Paths are relative to the job file.")
    return DuckDBStore(job.destination, job.lock_timeout)


def _run(steps: Sequence[FitStep], store: Store, log: Log) -> dict[str, bool]:
    """For each fit, whether its model passed the gates."""
    recorders = [Recorder(step, store.located(step.name), store, log) for step in steps]
    names = [recorder.name for recorder in recorders]
    if twice := [step.name for step, name in zip(steps, names) if names.count(name) > 1]:
        raise BadJobFile(f"The fits {listing(twice)} would write the same tables. Give them different names.")
    fits = {}
    for step in [recorder.step for recorder in recorders if recorder.outcome() is None]:
        log("info", "Fitting.", fit=step.name)
        fit = quiet_fit(step.source, step.formula, store.con, step.options)
        for message in fit.frame("warnings")["message"].unique(maintain_order=True).head(20):
            log("warning", message, fit=step.name)
        fits[step.name] = fit, list(gates.quality_failures(fit, step.gates))
    outcomes = {}
    with store.transaction(names, log.run_id):
        for recorder in recorders:
            name, accepted = recorder.step.name, recorder.outcome()  # another attempt may have finished meanwhile
            if accepted is None:
                accepted = recorder.record(*fits[name])
            else:
                log("info", "This run has already been recorded.", fit=name, accepted=accepted)
            outcomes[name] = accepted
    return outcomes
