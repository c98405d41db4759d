"""A model together with rows to check it on: those of its fit, or others that the user gave."""

import warnings
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property

import numpy as np

from logit_sql.design.factors import Groups
from logit_sql.design.observations import inputs_of
from logit_sql.design.profile import profile, usable
from logit_sql.design.spec import Spec
from logit_sql.design.table import Grouping, Table
from logit_sql.engines.needs import Needs
from logit_sql.engines.source import Source
from logit_sql.errors import LogitError, LogitWarning, SourceChanged, listing, plural
from logit_sql.expr.nodes import ONE, Expr, floor, is_null, number, walk
from logit_sql.inference.fitting import Fitted, chosen_rows, fit_table, with_hints
from logit_sql.inference.tables import Evidence
from logit_sql.results.model import Model
from logit_sql.results.scoring import check_columns
from logit_sql.sums.aggregates import Total
from logit_sql.sums.rows import Coding, Rows, Steps, T, ask, together

NEEDS_DATA = "This needs data, which a loaded or published model does not hold. Pass it as data=."
CHANGED = (
    "The source has changed since the fit, so this needs data: pass the rows that were fitted as data=, "
    "or fit the model again."
)


class Analysis:
    """Rows are opened on first use, since some results need none."""

    def __init__(self, model: Model, fitted: Fitted | None, source: Source | None, cleanup: ExitStack) -> None:
        """Without `fitted`, the source holds rows that the model may not have seen."""
        self.model, self._fitted, self._source, self._cleanup = model, fitted, source, cleanup
        self._verified = fitted is None
        self.spec = model.spec  # how this source's rows are weighted
        self.n_folds = 0

    @property
    def fitted(self) -> Fitted:
        if self._fitted is None:
            raise LogitError(NEEDS_DATA)
        return self._fitted

    @property
    def evidence(self) -> Evidence:
        return self.fitted.evidence

    @property
    def groups(self) -> Groups:
        return self.model.groups

    @property
    def per_weight(self) -> Expr:
        """What turns a row's weight into its count."""
        return ONE if self.spec.sampling_weight == ONE else 1 / self.spec.sampling_weight

    @property
    def fold(self) -> Expr:
        """Multiples of the golden ratio deal rows out evenly, whatever their order."""
        turns = number(self.spec.schema.prefix + "row") * 0.6180339887498949
        return floor((turns - floor(turns)) * self.n_folds)

    @cached_property
    def rows(self) -> Rows:
        if self._source is None:
            raise LogitError(NEEDS_DATA)
        spec, held_out = self.model.spec, self._fitted is None
        needs = Needs(
            (*spec.columns, *Needs.of(spec.formula.expanded, spec.options).names), fitted=self.model.column_types
        )
        table = self._cleanup.enter_context(self._source.open(needs))
        table, counted = self._held_out(table) if held_out else self._own(table)
        # Effects need the columns that transforms are made of.
        extra = [node for node in walk([*spec.numeric.values(), spec.offset]) if node.op == "number"]
        if self.n_folds:
            table, extra = table.numbered(spec.schema.prefix + "row", spec.columns), [*extra, self.fold]
        if not held_out and counted == self.fitted.observations.counted:
            coding = self.fitted.observations.coding(extra)
        else:
            coding = self._counted_again(table, counted, extra)
        return self._cleanup.enter_context(closing(table.rows(coding)))

    def _own(self, table: Table) -> tuple[Table, bool]:
        observations, spec = self.fitted.observations, self.model.spec
        if any(table.schema.kind(name) != spec.schema.kind(name) for name in spec.columns):
            raise SourceChanged
        table, counted, _ = chosen_rows(table, spec, may_count=observations.counted and not self.n_folds)
        return replace(observations, counted=counted).used(table), counted

    def _held_out(self, table: Table) -> tuple[Table, bool]:
        model, options = self.model, self.model.options
        weights = {name: getattr(options, name) for name in ("weights", "sampling_weights")}
        weights = {name: value if value and table.schema.find(value) else None for name, value in weights.items()}
        with with_hints(table):
            check_columns(
                model, [*model.design.inputs, *([] if options.trials else [model.outcome.code])], table.schema
            )
        spec = self.spec = Spec(
            model.spec.formula, replace(options, subset=None, cluster=None, **weights), table.schema
        )
        table, counted, _ = chosen_rows(table, spec)
        found = profile(table, spec, counted, careful=True)
        values = found.outcome.levels
        as_fitted = [str(value) for value in values] if model.outcome.key.kind == "text" else values
        if unknown := [value for value in as_fitted if value not in model.outcome.levels]:
            raise LogitError(
                f"The outcome {model.outcome.key.label!r} has the values {listing(unknown)}, which the model "
                f"does not know; it has {listing(model.outcome.names)}. Recode them or leave those rows out."
            )
        self._given = found.outcome.counts.sum() + found.dropped.sum()
        return table.where(usable(spec, counted)).where(~is_null(model.guarded_predictors[0])), counted

    def _counted_again(self, table: Table, counted: bool, extra: Sequence[Expr]) -> Coding:
        count = self.spec.count(counted)
        weight = count * self.spec.sampling_weight
        (sums,) = table.aggregate([Grouping([], [("sum", ONE), ("sum", count), ("sum", weight)])])
        n_rows, n, total = sums.fill_null(0).row(0)
        if self._fitted is None:
            if not n:
                raise LogitError("There are no rows that the model can score: each has an unseen level or group.")
            if n < self._given:
                message = f"{plural(self._given - n, 'row')} with a missing value or an unseen level were left out."
                warnings.warn(message, LogitWarning, stacklevel=2)
        inputs = inputs_of(self.model.design, self.model.outcome, [weight, self.spec.sampling_weight, *extra])
        return Coding(inputs, weight, self.groups.code, len(self.groups), int(n_rows), total, None, self.spec.cluster)

    def run(self, steps: Steps[T]) -> T:
        """The first pass over a fit's own source also shows that its rows are still the same."""
        if self._verified:
            return self.rows.run(steps)
        self._verified = True
        return self.rows.run(together([self._verify(), steps]))[1]

    def _verify(self) -> Steps[None]:
        estimate, fitted = self.evidence.estimate, self.model.fitted
        value, weight = yield from ask([Total(self.model.family.row(estimate.logits).log_likelihood), Total(ONE)])
        same_value = np.isclose(value, estimate.log_likelihood, rtol=1e-10, atol=1e-7) | ~fitted
        if not same_value.all() or not np.allclose(weight, self.model.class_weights.sum(axis=1), rtol=1e-10):
            raise SourceChanged

    def other_model(self, formula: str) -> Model:
        """Another formula on the same source, with the same options."""
        self.run(together([]))
        assert self._source is not None
        options = replace(self.model.options, reference={}, ci=None)
        with self._source.open(Needs.of(formula, options)) as table:
            return fit_table(table, formula, options).model

    def refuse_unless(self, models: Sequence[str], what: str) -> None:
        if self.model.options.model not in models:
            raise LogitError(
                f"{what} does not apply to a {self.model.options.model} model, only to {' and '.join(models)}."
            )

    def refuse_sampling_weights(self, what: str, remedy: str = "") -> None:
        if self.model.options.sampling_weights:
            raise LogitError(
                f"{what} rests on the likelihood, so it does not apply with sampling_weights. {remedy}".strip()
            )
