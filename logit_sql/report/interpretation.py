"""A fit in plain language. Odds are only ever called odds, and an association is only ever called that."""

import math
from collections.abc import Iterator

import numpy as np
import polars as pl

from logit_sql.design.design import DesignColumn
from logit_sql.design.learned import as_number
from logit_sql.errors import listing, plural, printable
from logit_sql.expr.derivative import derivative
from logit_sql.expr.nodes import ZERO, Expr, const, walk
from logit_sql.formula.inputs import inputs_in
from logit_sql.formula.terms import Variable
from logit_sql.model.model import OK, Model
from logit_sql.model.schemas import result_frame
from logit_sql.postestimation.model_data import ModelData
from logit_sql.postestimation.predictors import indicator_levels
from logit_sql.report import phrases, wording
from logit_sql.report.curves import curve_sentence
from logit_sql.report.findings import Findings
from logit_sql.report.largest import listed, not_listed
from logit_sql.report.penalty import penalty_lines
from logit_sql.report.shrunken import shrunken_predictors
from logit_sql.report.summary import wrapped
from logit_sql.report.units import sensible_units
from logit_sql.report.wording import Row, figure, interval, p_clause, percent, ratio_figure

_HUGE_SAMPLE = 1_000_000
_MOST_WARNINGS = 10
FIRST = "Read this first"
Section = tuple[str, list[str]]


def _exp(value: float | None, unit: float) -> float | None:
    return None if value is None else math.exp(min(value * unit, 700))


class _Reader:
    def __init__(self, findings: Findings, group: int, tables: dict[str, list[Row]]) -> None:
        model = self.model = findings.model
        self.findings, self.group, self.tables = findings, group, tables
        (self.statistics,) = tables["statistics"]
        self.label, self.classes = model.outcome.key.label, model.outcome.names
        self.alpha = 1 - model.options.conf_level
        self.listed = listed(model, group)
        self.rows = [] if model.options.penalty else findings.terms(group, self.listed)

    def sections(self) -> list[Section]:
        warnings = self.tables["warnings"]
        messages = [warning["message"] for warning in warnings[:_MOST_WARNINGS]]
        messages += [f"The warnings table has {len(warnings) - _MOST_WARNINGS:,} more."] * (
            len(warnings) > _MOST_WARNINGS
        )
        sections = [(FIRST, [*self.unequal_cuts(), *messages])]
        if self.model.fitted[self.group]:
            held = ", with the other predictors held constant" * (len(self.model.of_term) > 1)
            penalised = self.model.options.penalty
            predictors = shrunken_predictors(self.findings, self.group) if penalised else self.predictors()
            sections += [
                (
                    "The model",
                    [self.what_is_modelled(), *wording.method_lines(self.model, self.group), *self.overall()],
                ),
                (f"The predictors{held}", list(predictors)),
                ("How far to trust it", list(self.cautions())),
            ]
        return [section for section in sections if section[1]]

    def unequal_cuts(self) -> Iterator[str]:
        """A failed Brant test undoes the reading of every odds ratio below it."""
        overall, *terms = self.tables.get("brant") or [{"flagged": False}]
        if overall["flagged"]:
            worst = [row["variable"] for row in terms if row["flagged"]]
            which = f", most clearly for {listing(worst, 5)}" if worst else ""
            yield (
                f"The odds ratios differ between the cuts of {self.label}{which} (Brant's test, "
                f"{p_clause(overall['p_value'])}), so one figure for each term may mislead. "
                "See proportional_odds(), or use model='multinomial'."
            )

    def what_is_modelled(self) -> str:
        s, options = self.statistics, self.model.options
        rows = "" if s["n"] is None else f" in {plural(s['n'], 'row')}"
        if options.kind.ordered:
            return f"It describes the odds of a higher {self.label}, ordered {' < '.join(self.classes)},{rows}."
        if options.kind.equation_per_class:
            baseline = phrases.baseline(self.model, self.group)
            return f"It describes the odds of each value of {self.label} rather than {baseline}{rows}."
        measure = "odds" if options.kind.log_odds else "chance"
        other = "" if options.trials else f" rather than {self.classes[0]}"
        text = f"It describes the {measure} of {phrases.target(self.model, self.group)}{other}."
        if not s["n"]:
            return text
        weights = self.model.class_weights[self.group]
        share = percent(weights[1] / weights.sum()) + " once weighted" * bool(options.sampling_weights)
        return (
            f"{text} That happens in {s['n_events']:,} of {plural(s['n'], wording.observation(self.model))} ({share})."
        )

    def overall(self) -> Iterator[str]:
        s, options = self.statistics, self.model.options
        if options.penalty:
            yield from penalty_lines(self.model, self.group, s)
        test, result = self.findings.overall_test(self.group, s)
        if (p := result["p_value"]) is not None:
            verdict = "do better than" if p < self.alpha else "have not been shown to do better than"
            yield f"Together, the predictors {verdict} knowing nothing about a row ({test}, {p_clause(p)})."
        if s["accuracy"] is not None:
            own, baseline = percent(s["accuracy"]), percent(s["baseline_accuracy"])
            gain = s["accuracy"] - s["baseline_accuracy"]
            verdict = "no better than" if own == baseline else "better than" if gain > 0 else "worse than"
            majority = f"always guessing the {baseline} majority"
            start, rows = "Once weighted, it" if options.sampling_weights else "It", wording.observation(self.model)
            yield f"{start} classifies {own} of these {rows}s correctly, which is {verdict} {majority}."

    def predictors(self) -> Iterator[str]:
        yield from self._predictors()
        if rest := not_listed(self.model, self.group, self.model.shown[self.group], len(self.listed)):
            yield rest

    def _predictors(self) -> Iterator[str]:
        numeric, told, curves = self.model.spec.numeric, set(), set()
        terms = {column.term for column, row in self.rows if row["status"] != "aliased"}
        in_use = {v for term in terms for v in term}
        kin = {
            v: [other for other in own if other in in_use and self.findings.are_tied(v, other)]
            for v, own in self.findings.effects.kin.items()
        }
        for column, row in self.rows:
            if any(v in self.model.spec.bases for v in column.term):
                if (column.term, row["outcome"]) not in curves:
                    curves.add((column.term, row["outcome"]))
                    yield curve_sentence(self.findings, self.group, column.term, row["outcome"], terms)
                continue
            own = [v for v in column.term if v in numeric and v.role != "gap"]
            tangled = [v for v in own if not self._has_one_effect(v, kin[v])]
            if row["status"] != OK:
                # Separation leaves every term that it involves without an estimate, whichever one is its cause.
                perfect = "the model predicts some or all rows perfectly"
                reason = perfect if row["status"] == "separated" else "it repeats other terms"
                yield f"{row['term']}{self._for_class(row)} has no estimate: {reason} (see above)."
            elif not tangled and row["estimate"] is None:
                yield (
                    f"The effect of {row['term']}{self._for_class(row)} depends on other values. "
                    "See adjusted_probabilities() at chosen ones."
                )
            elif not tangled:
                yield self.term(column, row)
            for variable in tangled if row["status"] == OK else ():
                if (key := (frozenset(variable.columns), row["outcome"])) not in told:
                    told.add(key)
                    yield (self.curve if len(variable.columns) == 1 else self.mixture)(variable, kin[variable], row)

    def _has_one_effect(self, variable: Variable, kin: list[Variable]) -> bool:
        """Whether it has one figure once other columns are held, as age does beside I(age * smoke)."""
        numeric = self.model.spec.numeric
        x, is_step = numeric[variable], indicator_levels(self.model, variable, self.group)

        def is_straight(other: Expr) -> bool:
            return (rate := derivative(other, x)) != ZERO and x not in walk([rate])

        return all(
            inputs_in([x]) == [x] and len(other.columns) > 1 and (is_step or is_straight(numeric[other]))
            for other in kin
            if other != variable
        )

    def _for_class(self, row: Row) -> str:
        return phrases.for_class(self.model, row["outcome"])

    def mixture(self, variable: Variable, kin: list[Variable], row: Row) -> str:
        others = " and ".join(v.label for v in kin if v != variable)
        return (
            f"{variable.label}{self._for_class(row)} moves with {others}, so it has no figure of its own. "
            "See adjusted_probabilities() at chosen values."
        )

    def curve(self, variable: Variable, variables: list[Variable], row: Row) -> str:
        """Terms made from one column cannot move while the others stay still."""
        name, labels = variable.columns[0], " and ".join(v.label for v in variables)
        text = (
            f"{name}{self._for_class(row)} enters through {labels}, which move together, so no one figure describes it."
        )
        x, *others = (as_number(v.expr) for v in variables)
        parts = [r for c, r in self.rows if set(c.term) & set(variables) and r["outcome"] == row["outcome"]]
        if (
            x.op == "number"
            and others == [Expr("pow", x, const(2))]
            and len(parts) == 2
            and not any(v.transform for v in variables)
            and all(r["coefficient"] for r in parts)
        ):
            text += self._bend(variables[0], *parts)
        return f"{text} See adjusted_probabilities() at chosen values."

    def _bend(self, variable: Variable, straight: Row, square: Row) -> str:
        """A parabola's turning point is told only where there are rows on both sides of it."""
        summary, name, bend = self.model.summary, variable.columns[0], ""
        if square["p_value"] is not None:
            test = "".join(f" ({clause})" for clause in self._test(square))
            bend = f" The bend is {'clear' if self._is_clear(square) else 'uncertain'}{test}."
        if summary is None:
            return bend
        at = self.group, list(self.model.spec.numeric).index(variable)
        low, high, turn = summary.low[at], summary.high[at], -straight["coefficient"] / (2 * square["coefficient"])
        peaks, has_odds = square["coefficient"] < 0, self.model.options.kind.odds_ratios
        subject = "The fitted odds are" if has_odds else "The fitted chance is"
        if low < turn < high:
            return f" {subject} {'highest' if peaks else 'lowest'} at {name} = {figure(turn)}.{bend}"
        direction = "rising" if (turn >= high) == peaks else "falling"
        return f" {subject} {direction} over the whole range of {name}, {low:g} to {high:g}.{bend}"

    def _test(self, row: Row) -> list[str]:
        """A p-value is told only where it comes from the same method as the interval."""
        return [] if wording.tests_apart(self.model) else [p_clause(row["p_value"])]

    def _is_clear(self, row: Row) -> bool:
        if wording.tests_apart(self.model):
            return bool((row["conf_low"] or 0) > 0 or (row["conf_high"] or 0) < 0)
        return bool(row["p_value"] < self.alpha)

    def _reference(self, variable: Variable) -> str:
        return phrases.level_words(self.model, variable, self.model.design.references[variable][self.group])

    def _level(self, variable: Variable, level: int) -> str:
        return phrases.level_phrase(self.model, variable, level)

    def _steps(self, column: DesignColumn, row: Row) -> tuple[list[str], float]:
        """What changes between the two rows that a coefficient compares, and the size of that change."""
        if column.term == self.findings.effects.as_intercepts:
            cell = " and ".join(self._level(c.variable, c.level) for c in column.choices)
            return [f"{cell} (compared with {' and '.join(map(self._reference, column.term))})"], 1.0
        steps, size, levels = [], 1.0, {c.variable: c for c in column.choices}
        units = sensible_units(self.model, self.group, column.term, row)
        for variable in column.term:
            if variable in levels:
                if levels[variable].contrast:
                    steps.append(
                        f"{self._level(variable, levels[variable].level)} (compared with {self._reference(variable)})"
                    )
            else:
                change, own_size = phrases.step(self.model, self.group, variable, units.get(variable, 1))
                steps.append(change)
                size *= own_size
        return steps, size

    def _conditions(self, column: DesignColumn) -> list[str]:
        """A term inside an interaction holds only at stated values of the interaction's other variables."""
        choices = () if column.term == self.findings.effects.as_intercepts else column.choices
        own = [self._level(c.variable, c.level) for c in choices if not c.contrast]
        return own + self.findings.effects.conditions(column.term, self.group)

    def term(self, column: DesignColumn, row: Row) -> str:
        (steps, size), conditions = self._steps(column, row), self._conditions(column)
        where, target = (
            f"where {' and '.join(conditions)}, " if conditions else "",
            phrases.target(self.model, self.group, row["outcome"]),
        )
        has_odds, value = self.model.options.kind.odds_ratios, row["estimate"] * size
        ratio, scale = math.exp(min(value, 700)), self.model.family.link.scale
        if not steps:
            start = f"the odds of {target} are {figure(ratio)}" if has_odds else f"the {scale} score is {figure(value)}"
            text = f"{where}{start} when the other predictors are zero or at their reference."
            return text[0].upper() + text[1:]
        if len(steps) > 1:
            change = (
                f"the odds ratio for {steps[0]} is multiplied by {ratio_figure(ratio)}"
                if has_odds
                else (f"the {scale} coefficient for {steps[0]} changes by {figure(value)}")
            )
            claim, name = (f"{change} with {' and with '.join(steps[1:])}{self._for_class(row)}", "an interaction")
        else:
            claim, name = phrases.goes_with(self.model, value, target)
            claim = f"{steps[0]} {claim}"
        facts, doubt = [name], ""
        if row["p_value"] is not None:
            ends = [row["conf_low"], row["conf_high"]]
            ends = [_exp(end, size) if has_odds else end and end * size for end in ends]
            facts += [
                f"{wording.level_label(self.model)} interval {interval(ends[0], ends[1], has_odds)}",
                *self._test(row),
            ]
            if not self._is_clear(row):
                doubt = " This is uncertain: the data also fit the other direction, so neither is ruled out."
        elif self.model.options.profiled:
            doubt = " odds_ratios() on the fit gives its profile interval at those values." * has_odds
        return phrases.as_sentence(f"{where}{claim} ({', '.join(facts)}).{doubt}")

    def cautions(self) -> Iterator[str]:
        s, kind = self.statistics, self.model.options.kind
        yield "These are associations. The model alone cannot tell what would happen if a predictor were changed."
        if self.model.options.penalty:
            yield "The figures are shrunken, so they tend to understate, and predictors that move together share them."
        if self.model.options.missing == "keep" and self.model.spec.learned and self.model.spec.learned.gap_terms:
            yield "Missing numbers took their mean. That suits prediction, but can bias a predictor's own figure."
        if s["r2_mcfadden"] is not None:
            yield f"McFadden's pseudo-R2 is {s['r2_mcfadden']:.2f}: a rough guide, not a share of variance explained."
        if s["accuracy"] is not None:
            yield "Accuracy is measured on the rows fitted; cross_validation() estimates it for new rows."
        if not kind.odds_ratios:
            yield f"marginal_effects() turns {kind.link.scale} coefficients into percentage points."
        if kind.ordered and not any(self.unequal_cuts()):
            yield "Each odds ratio is assumed to be the same at every cut; proportional_odds() tests that."
        if (s["n"] or 0) >= _HUGE_SAMPLE and not self.model.options.penalty:
            yield (
                f"With {s['n']:,} rows, even tiny differences turn significant, and so does the Hosmer-Lemeshow test. "
                "Judge each term by its size, and calibration by its plot."
            )


def sections(findings: Findings, group: int) -> list[Section]:
    own = {name: wording.rows_of(findings.model, table, group) for name, table in _tables(findings).items()}
    return _Reader(findings, group, own).sections()


def _tables(findings: Findings) -> dict[str, pl.DataFrame]:
    tables = {name: findings.model.tables[name] for name in ("statistics", "warnings")}
    return tables | ({} if findings.brant is None else {"brant": findings.brant})


def _as_text(found: list[Section]) -> str:
    return "\n\n".join(
        "\n".join([heading, *(line for item in items for line in wrapped(f"- {item}", "  "))])
        for heading, items in found
    )


def interpretation(model: Model, analysis: ModelData | None = None) -> str:
    findings, parts = Findings(model, analysis), []
    for group in wording.shown_groups(model):
        parts += [f"== {printable(model.groups.describe(group))} =="] if model.groups.keys else []
        parts.append(_as_text(sections(findings, group)))
    return "\n\n".join([*parts, wording.groups_left_out(model)]).strip()


def interpretation_table(analysis: ModelData) -> pl.DataFrame:
    """A row for every group, however many there are."""
    model, findings = analysis.model, Findings(analysis.model, analysis)
    n_keys, index = len(model.groups.keys), {row: g for g, row in enumerate(model.groups.frame.rows())}
    tables: list[dict[str, list[Row]]] = [{name: [] for name in _tables(findings)} for _ in range(len(model.groups))]
    for name, table in _tables(findings).items():
        for row in table.to_dicts():
            tables[index[tuple(row.values())[:n_keys]] if n_keys else 0][name].append(row)
    texts = [_as_text(_Reader(findings, group, own).sections()) for group, own in enumerate(tables)]
    return result_frame("interpret", model.groups, np.arange(len(texts)), {"text": texts})
