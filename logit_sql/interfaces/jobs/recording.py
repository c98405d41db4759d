"""Recording one fit of a run: its last gates, its scores and its tables."""

from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import polars as pl

from logit_sql.api.entry import from_json
from logit_sql.api.fit import Fit
from logit_sql.expr.schema import Schema
from logit_sql.interfaces.jobs import gates
from logit_sql.interfaces.jobs.columns import conform
from logit_sql.interfaces.jobs.job_file import FitStep
from logit_sql.interfaces.jobs.log import Log
from logit_sql.interfaces.jobs.migration import FORMAT_VERSION, SIGNATURES, migrate, refuse_newer
from logit_sql.interfaces.jobs.scores import Scores, held_scores
from logit_sql.interfaces.jobs.store import Part, Stamp, Store
from logit_sql.model.storage import STORED_TABLES

_RUNS = {"failures": pl.String, "format_version": pl.Int64, "n_scored": pl.Int64, "n_unscored": pl.Int64}


@dataclass(frozen=True)
class Recorder:
    step: FitStep
    name: str  # as the store has located it
    store: Store
    log: Log

    def outcome(self) -> bool | None:
        """Whether the run was accepted, or None if it is not yet recorded. Refuses tables that are not the job's."""
        used = {kind: columns for kind, columns in SIGNATURES.items() if kind != "scores" or self.step.scoring}
        self.store.refuse_strangers(self.name, used)
        refuse_newer(self.store, self.name)
        return self.store.read(f"{self.name}_runs", "accepted", self.log.run_id)

    def record(self, fit: Fit, quality_failures: Sequence[str]) -> bool:
        """Whether the model is accepted. Call it inside the store's transaction."""
        step, store, name = self.step, self.store, self.name
        current = store.read(f"{name}_model", "model") if "max_coefficient_shift" in step.gates else None
        failures = [*quality_failures, *gates.shift_failures(fit, current and from_json(current), step.gates)]
        with ExitStack() as cleanup:
            scores = None
            if step.scoring and not failures:
                scores = cleanup.enter_context(held_scores(step, fit.model, store, f"{name}_scores", self._warn))
                self._log_counts(scores)
                failures += gates.unscored_failures(fit, scores, step.gates)
            stamp = self._stamp(accepted=not failures)
            for kind in STORED_TABLES:
                self._append_frame(kind, stamp, fit.frame(kind), n_keys=len(fit.model.groups.keys))
            if stamp.accepted:
                self._append_frame("model", stamp, pl.DataFrame({"formula": [step.formula], "model": [fit.to_json()]}))
                store.name_current(name)
            if stamp.accepted and scores:
                unused = [column for column in scores.columns if not Schema(dict(fit.model.column_types)).find(column)]
                self._append("scores", stamp, scores.rows, scores.columns, amounts=unused)
        counts = (scores.n_scored, scores.n_unscored) if scores else (None, None)
        run = pl.DataFrame([("; ".join(failures), FORMAT_VERSION, *counts)], _RUNS, orient="row")
        self._append_frame("runs", stamp, run)
        for failure in failures:
            self.log("error", f"Gate failed, so the current model stays: {failure}.", fit=step.name)
        return stamp.accepted

    def _warn(self, text: str) -> None:
        self.log("warning", text, fit=self.step.name)

    def _log_counts(self, scores: Scores) -> None:
        counts = {"fit": self.step.name, "n_scored": scores.n_scored, "n_unscored": scores.n_unscored}
        self.log("warning" if scores.n_unscored else "info", scores.summary, **counts)

    def _stamp(self, accepted: bool) -> Stamp:
        # Runs are ordered by their time, so it must rise even where two machines' clocks disagree.
        last = (self.store.read(f"{self.name}_runs", "run_time") or datetime.min).replace(tzinfo=UTC)
        return Stamp(self.log.run_id, max(datetime.now(UTC), last + timedelta(microseconds=1)), accepted)

    def _append_frame(self, kind: str, stamp: Stamp, frame: pl.DataFrame, n_keys: int = 0) -> None:
        with self.store.held(f"{self.name}_{kind}", frame, frame.columns) as rows:
            self._append(kind, stamp, rows, frame.columns, own=frame.columns[n_keys:])

    def _append(
        self,
        kind: str,
        stamp: Stamp,
        rows: Part,
        columns: Sequence[str],
        own: Collection[str] = (),
        amounts: Collection[str] = (),
    ) -> None:
        """`own` are the columns that come from this release, and not from the user's data or choices."""
        table, fit = f"{self.name}_{kind}", self.step.name
        self.log("info", f"Writing {fit}_{kind}.", fit=fit)
        parts = self.store.parts(table)
        for change in sorted({change for part in parts for change in migrate(part, kind, rows, own)}):
            self._warn(f"In {table}, {change}.")
        columns = conform(self.store, table, parts, rows, columns, amounts, self._warn)
        self.store.insert(table, stamp, rows, columns)
