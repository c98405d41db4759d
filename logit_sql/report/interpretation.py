"""A fit in plain language. Odds are only ever called odds, and an association is only ever called that."""

import math
from collections.abc import Iterator

import numpy as np
import polars as pl

from logit_sql.errors import listing, plural, printable
from logit_sql.model.model import Model
from logit_sql.model.schemas import result_frame
from logit_sql.postestimation.model_data import ModelData
from logit_sql.report import phrases, structure, wording
from logit_sql.report.findings import Findings
from logit_sql.report.page import PAGE, Section, as_text
from logit_sql.report.penalty import penalty_lines
from logit_sql.report.sentences import Sentences
from logit_sql.report.shrunken import shrunken_predictors
from logit_sql.report.wording import Row, p_clause, percent

_HUGE_SAMPLE = 1_000_000
_MOST_WARNINGS, _FEW_WARNINGS = 10, 4
_MILD = ("missing", "tied_knots")  # the warnings that leave every figure true of the rows fitted
FIRST = "Read this first"


def _messages(warnings: list[Row], most: int) -> Iterator[str]:
    """Every kind of warning is told, however many there are of another kind."""
    by_code: dict[str, list[Row]] = {}
    for warning in warnings:
        by_code.setdefault(warning["code"], []).append(warning)
    for own in by_code.values():
        *messages, last = (warning["message"] for warning in own[:most])
        if rest := own[most:]:
            terms = [warning["term"] for warning in rest if warning["term"]]
            last += f" The warnings table has {len(rest):,} more like it" + (
                f", for {listing(terms, 4)}." if terms else "."
            )
        yield from (*messages, last)


class _Reader:
    def __init__(self, findings: Findings, group: int, tables: dict[str, list[Row]]) -> None:
        model = self.model = findings.model
        self.findings, self.group, self.tables = findings, group, tables
        self.statistics = structure.of_predictors(model, *tables["statistics"])
        self.label, self.classes = model.outcome.key.label, model.outcome.names
        self.alpha = 1 - model.options.conf_level

    def sections(self, most_lines: float = math.inf) -> list[Section]:
        """The effects take the lines that the rest leaves. Only what casts doubt on them comes before them."""
        model, group = self.model, self.group
        warnings, fitted = structure.problems(model, group, self.tables["warnings"]), model.fitted[group]
        mild = [warning for warning in warnings if warning["code"] in _MILD and fitted]
        grave = [warning for warning in warnings if warning["code"] not in _MILD or not fitted]
        most = _MOST_WARNINGS if math.isinf(most_lines) or len(warnings) <= _FEW_WARNINGS else 1
        sections = [(FIRST, [*self.unequal_cuts(), *_messages(grave, most)])]
        if fitted:
            described = [
                self.what_is_modelled(),
                *structure.structure_lines(model, group, self.statistics, explained=True),
                *structure.method_lines(model, group, self.statistics),
                *self.overall(),
            ]
            sections += [("The model", described), ("How far to trust it", [*_messages(mild, most), *self.cautions()])]
            room = most_lines - len(as_text(sections).splitlines()) - 2  # for a heading and a blank line
            if self.model.options.penalty:
                effects = shrunken_predictors(self.findings, self.group, room)
            else:
                effects = Sentences(self.findings, self.group).within(room)
            held = ", with the other predictors held constant" * (len(self.model.of_term) > 1)
            where = f", {structure.within(model)}" * bool(model.spec.structure)
            sections.insert(1, (f"The predictors{where}{held}", list(effects)))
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
        if not s["n"] or options.matched:  # the share of events in matched sets is the design's choice
            return text
        weights = self.model.class_weights[self.group]
        share = percent(weights[1] / weights.sum()) + " once weighted" * bool(options.sampling_weights)
        rows = plural(s["n"], wording.observation(self.model)) + " used" * bool(options.absorb)
        return f"{text} That happens in {s['n_events']:,} of {rows} ({share})."

    def overall(self) -> Iterator[str]:
        s, options = self.statistics, self.model.options
        if options.penalty:
            yield from penalty_lines(self.model, self.group, s)
        test, result = self.findings.overall_test(self.group, s)
        if (p := result["p_value"]) is not None:
            verdict = "do better than" if p < self.alpha else "have not been shown to do better than"
            known = "nothing about a row"
            if self.model.spec.structure:
                known = f"only a row's {' and '.join(v.label for v in self.model.spec.level_keys) or 'matched set'}"
            test = test.removesuffix(" of the predictors")
            yield f"Together, the predictors {verdict} knowing {known} ({test}, {p_clause(p)})."
        if s["accuracy"] is not None:
            own, baseline = percent(s["accuracy"]), percent(s["baseline_accuracy"])
            gain = s["accuracy"] - s["baseline_accuracy"]
            verdict = "no better than" if own == baseline else "better than" if gain > 0 else "worse than"
            majority = f"always guessing the {baseline} majority"
            start, rows = "Once weighted, it" if options.sampling_weights else "It", wording.observation(self.model)
            yield f"{start} classifies {own} of these {rows}s correctly, which is {verdict} {majority}."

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
        if self.model.spec.structure == "random":
            yield "The levels' effects are assumed to be normal, and unrelated to the predictors."
        if not kind.odds_ratios and not self.model.spec.structure:
            yield f"marginal_effects() turns {kind.link.scale} coefficients into percentage points."
        if kind.ordered and not any(self.unequal_cuts()):
            yield "Each odds ratio is assumed to be the same at every cut; proportional_odds() tests that."
        if (s["n"] or 0) >= _HUGE_SAMPLE and not self.model.options.penalty:
            if self.model.spec.structure or structure.has_survey_design(self.model):
                yield f"With {s['n']:,} rows, even tiny differences can turn significant. Judge each term by its size."
                return
            yield (
                f"With {s['n']:,} rows, even tiny differences turn significant, and so does the Hosmer-Lemeshow test. "
                "Judge each term by its size, and calibration by its plot."
            )


def sections(findings: Findings, group: int, most_lines: float = math.inf) -> list[Section]:
    own = {name: wording.rows_of(findings.model, table, group) for name, table in _tables(findings).items()}
    return _Reader(findings, group, own).sections(most_lines)


def _tables(findings: Findings) -> dict[str, pl.DataFrame]:
    tables = {name: findings.model.tables[name] for name in ("statistics", "warnings")}
    return tables | ({} if findings.brant is None else {"brant": findings.brant})


def interpretation(model: Model, analysis: ModelData | None = None) -> str:
    findings, parts = Findings(model, analysis), []
    for group in wording.shown_groups(model):
        parts += [f"== {printable(model.groups.describe(group))} =="] if model.groups.keys else []
        parts.append(as_text(sections(findings, group, PAGE)))
    return "\n\n".join([*parts, wording.groups_left_out(model)]).strip()


def interpretation_table(analysis: ModelData) -> pl.DataFrame:
    """A row for every group, however many there are."""
    model, findings = analysis.model, Findings(analysis.model, analysis)
    n_keys, index = len(model.groups.keys), {row: g for g, row in enumerate(model.groups.frame.rows())}
    tables: list[dict[str, list[Row]]] = [{name: [] for name in _tables(findings)} for _ in range(len(model.groups))]
    for name, table in _tables(findings).items():
        for row in table.to_dicts():
            tables[index[tuple(row.values())[:n_keys]] if n_keys else 0][name].append(row)
    texts = [as_text(_Reader(findings, group, own).sections(PAGE)) for group, own in enumerate(tables)]
    return result_frame("interpret", model.groups, np.arange(len(texts)), {"text": texts})
