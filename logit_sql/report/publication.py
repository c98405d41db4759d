"""Laying out the publication tables of one model or several as a journal prints them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import polars as pl

from logit_sql.design.design import term_label
from logit_sql.formula.terms import Term
from logit_sql.model.model import Model
from logit_sql.postestimation.conditional import ConditionalEffects
from logit_sql.postestimation.crude import is_main_effect
from logit_sql.postestimation.labels import Labels
from logit_sql.postestimation.nested import default_test
from logit_sql.report import wording
from logit_sql.report.layout import Cell, Footnotes, Line, PrintedTable
from logit_sql.report.publication_notes import NOT_ESTIMABLE, model_notes, outcome_class, term_notes, whole_test_note
from logit_sql.report.publication_numbers import count_text, needed_digits, p_text, ratio_text
from logit_sql.report.wording import Row

PARTS = ("counts", "crude", "p_values")
_CRUDE = ("crude_odds_ratio", "crude_low", "crude_high", "crude_p_value", "crude_term_p_value")
_ADJUSTED = ("odds_ratio", "odds_ratio_low", "odds_ratio_high", "p_value", "term_p_value")
_MOST_SHARED_DIGITS = 3
_DASH = "\N{EM DASH}"


class _Section(NamedTuple):
    """One equation of one group."""

    n: int
    n_events: int | None
    terms: dict[str, dict[str | None, Row]]  # by variable and level


@dataclass
class ModelTable:
    name: str
    labels: Labels
    frame: pl.DataFrame  # its publication table
    test: str | None = None
    group: int | None = None  # the only one that the rows are of

    @property
    def model(self) -> Model:
        return self.labels.model

    @cached_property
    def rows(self) -> list[Row]:
        return self.frame.to_dicts()

    @cached_property
    def terms(self) -> dict[str, Term]:
        return {term_label(term): term for term in self.model.of_term}

    @cached_property
    def effects(self) -> ConditionalEffects:
        return ConditionalEffects(self.model)

    @cached_property
    def statistics(self) -> dict[int, Row]:
        rows = dict(enumerate(self.model.tables["statistics"].to_dicts()))
        return rows if self.group is None else {self.group: rows[self.group]}

    @cached_property
    def sections(self) -> dict[str, _Section]:
        """By title."""
        model, labels, keys = self.model, self.labels, self.model.groups.keys
        by_group: dict[tuple[Any, ...], list[Row]] = {}
        for row in self.rows:
            by_group.setdefault(tuple(row.values())[: len(keys)], []).append(row)
        found: dict[str, _Section] = {}
        for g, facts in self.statistics.items():
            values = zip(keys, model.groups.values[g]) if keys and self.group is None else ()
            named = [f"{labels.column(k.label)}: {labels.value(k.label, k.name(value))}" for k, value in values]
            if not model.fitted[g]:
                found["; ".join([*named, "no model was fitted"])] = _Section(facts["n"], facts["n_events"], {})
            elif not self.terms:
                found["; ".join(named)] = _Section(facts["n"], facts["n_events"], {})
            for row in by_group.get(tuple(facts.values())[: len(keys)], ()):
                title = named
                if row["outcome"] is not None:
                    classes = model.outcome.names.index(row["outcome"]), model.family.baselines[g]
                    compared = " vs ".join(outcome_class(labels, k) for k in classes)
                    title = [*named, f"{labels.column(model.outcome.key.label)}: {compared}"]
                section = found.setdefault("; ".join(title), _Section(facts["n"], facts["n_events"], {}))
                section.terms.setdefault(row["variable"], {})[row["level"]] = row
        return found

    def has_counts(self, row: Row) -> bool:
        """A slope, a curve or an interaction has no rows of its own."""
        first, *others = self.terms[row["variable"]]
        return row["level"] is not None and not others and first not in self.model.spec.bases


class _Layout:
    def __init__(self, tables: Sequence[ModelTable], show: Collection[str], digits: int | None) -> None:
        self.tables, self.show, self.notes = tables, show, Footnotes()
        self.ratios: list[tuple[str, ...]] = [_CRUDE, _ADJUSTED] if "crude" in show else [_ADJUSTED]
        self.digits = digits
        self._has_dash = False
        self.has_events = any(not table.model.options.kind.ordered for table in tables)
        self.shared_counts = "counts" in show and self._counts_agree()
        self.own_counts = "counts" in show and not self.shared_counts

    def _counts_agree(self) -> bool:
        seen: dict[tuple[str | None, ...], object] = {}
        for table in self.tables:
            for title, (n, n_events, terms) in table.sections.items():
                facts: dict[tuple[str | None, ...], object] = {(title,): (n, n_events)}
                for row in (row for levels in terms.values() for row in levels.values() if table.has_counts(row)):
                    facts[title, row["variable"], row["level"]] = self._counts(table, row)
                if any(seen.setdefault(key, value) != value for key, value in facts.items()):
                    return False
        return True

    def _counts(self, table: ModelTable, row: Row | None) -> list[Cell]:
        texts = ["", ""]
        if row and table.has_counts(row):
            texts = [count_text(row["n"], row["share"]), count_text(row["n_events"], row["event_rate"])]
        return [Cell(text) for text in texts[: 1 + self.has_events]]

    def header(self) -> Iterator[tuple[str, Cell]]:
        counts = [Cell("n (%)"), Cell("Events (%)")][: 1 + self.has_events]
        yield from (("", cell) for cell in [Cell("Variable"), *counts * self.shared_counts])
        for table in self.tables:
            yield from ((table.name, cell) for cell in counts * self.own_counts)
            for own in self.ratios:
                kind = "" if len(self.ratios) == 1 else "Crude " if own is _CRUDE else "Adjusted "
                yield table.name, Cell(f"{kind}OR ({wording.level_label(table.model)} CI)")
                if "p_values" in self.show:
                    yield table.name, Cell("Wald p" if wording.tests_apart(table.model) else "p")

    @cached_property
    def _decimals(self) -> dict[str, int]:
        """For each variable. They agree, except that one on a very fine scale does not lengthen the others."""
        ends: dict[str, list[tuple[float | None, float | None]]] = {}
        for row in (row for table in self.tables for row in table.rows):
            ends.setdefault(row["variable"], []).extend((row[own[1]], row[own[2]]) for own in self.ratios)
        needed = {variable: self.digits or needed_digits(own) for variable, own in ends.items()}
        shared = max((n for n in needed.values() if n <= _MOST_SHARED_DIGITS), default=0)
        return {variable: max(n, shared) for variable, n in needed.items()}

    def _estimate(self, table: ModelTable, row: Row, names: tuple[str, ...]) -> Cell:
        term, is_missing = table.terms[row["variable"]], row[names[0]] is None
        if row["is_reference"]:
            return Cell("reference")
        if (
            is_missing
            and row["status"] in NOT_ESTIMABLE
            and (names is _ADJUSTED or is_main_effect(table.effects, term))
        ):
            return self.notes.cell("not estimable", NOT_ESTIMABLE[row["status"]])
        if is_missing:
            self._has_dash = True
            return Cell(_DASH)
        ratio, low, high = (ratio_text(row[name], self._decimals[row["variable"]]) for name in names[:3])
        ends = "" if row[names[1]] is None and row[names[2]] is None else f" ({low} to {high})"
        at = row["at"] if names is _ADJUSTED else None
        name = " and ".join(map(table.labels.name, term)) if at else ""
        note = f"The odds ratio for {name} holds at {at}, and differs at other values." if at else ""
        return self.notes.cell(ratio + ends, note)

    def _cells(self, table: ModelTable, row: Row | None, whole: Row | None) -> Iterator[Cell]:
        """One model's part of a line. `whole` is a row of the variable, if the line holds its test."""
        yield from self._counts(table, row) * self.own_counts
        for names in self.ratios:
            yield self._estimate(table, row, names) if row else Cell()
            if "p_values" not in self.show:
                continue
            if whole and not row and whole[names[4]] is not None:
                term, test = table.terms[whole["variable"]], table.test or default_test(table.model)
                note = whole_test_note(table.model, term, test, adjusted=names is _ADJUSTED)
                yield self.notes.cell(p_text(whole[names[4]]), note)
            else:
                yield Cell(p_text(row[names[3]]) if row else "")

    def _line(self, name: Cell, rows: list[Row | None], wholes: list[Row | None]) -> list[Cell]:
        table, row = next(((t, row) for t, row in zip(self.tables, rows) if row), (self.tables[0], None))
        own = [cell for parts in zip(self.tables, rows, wholes) for cell in self._cells(*parts)]
        return [name, *self._counts(table, row) * self.shared_counts, *own]

    def _variable(self, variable: str, found: list[dict[str | None, Row]]) -> Iterator[Line]:
        firsts = [next(iter(levels.values()), None) for levels in found]
        having = [(table, row) for table, row in zip(self.tables, firsts) if row]
        notes = [note for table, _ in having for note in term_notes(table.effects, table.terms[variable])]
        name, slopes = self.notes.cell(having[0][1]["label"], *notes), [levels.get(None) for levels in found]
        yield Line("term" if any(slopes) else "heading", self._line(name, slopes, firsts))
        labels = {level: row["level_label"] for levels in found for level, row in levels.items() if level is not None}
        for level, label in labels.items():
            yield Line("level", self._line(Cell(label), [own.get(level) for own in found], [None] * len(found)))

    def _totals(self, sections: list[_Section | None]) -> Iterator[Line]:
        """Under the shared counts, or else under each model's first column."""
        n_counts = 1 + self.has_events
        width = n_counts * self.own_counts + len(self.ratios) * (1 + ("p_values" in self.show))
        totals = [[count_text(n) for n in (section[:2] if section else (None, None))] for section in sections]
        if self.shared_counts:
            texts = [["Total", *max(totals)[:n_counts], *[""] * width * len(totals)]]
        elif self.own_counts:
            texts = [["Total", *(text for own in totals for text in [*own[:n_counts], *[""] * (width - n_counts)])]]
        else:
            names = ["Observations", "Events"][:n_counts]
            texts = [[n, *(t for own in totals for t in [own[i], *[""] * (width - 1)])] for i, n in enumerate(names)]
        return (Line("total", [Cell(text) for text in line]) for line in texts)

    def _places(self) -> dict[str, tuple[int, int, bool, int]]:
        """The order of the formulas, but with one column's terms together, its gaps last, and then the interactions."""
        terms = {name: term for table in self.tables for name, term in table.terms.items()}
        first: dict[frozenset[str], int] = {}
        for i, term in enumerate(terms.values()):
            if len(term) == 1 and term[0].role != "gap":
                first.setdefault(frozenset(term[0].columns), i)
        last = {column: i for columns, i in first.items() for column in columns}
        places = {}
        for i, (name, term) in enumerate(terms.items()):
            is_gap, columns = term[0].role == "gap", term[0].columns
            beside = i if len(term) > 1 else last.get(columns[0], i) if is_gap else first[frozenset(columns)]
            places[name] = len(term), beside, is_gap, i
        return places

    def lines(self) -> Iterator[Line]:
        places = self._places()
        for title in dict.fromkeys(title for table in self.tables for title in table.sections):
            sections = [table.sections.get(title) for table in self.tables]
            terms = [section.terms if section else {} for section in sections]
            yield from [Line("section", [Cell(title)])] * bool(title)
            for variable in sorted({variable for own in terms for variable in own}, key=places.__getitem__):
                yield from self._variable(variable, [own.get(variable, {}) for own in terms])
            yield from self._totals(sections)

    def general_notes(self) -> list[Cell]:
        """What holds for every model is said once."""
        told: dict[str, list[str]] = {}
        for table in self.tables:
            for note in model_notes(table.labels, table.statistics):
                told.setdefault(note, []).append(table.name)
        paragraphs: dict[str, list[str]] = {"": []}
        for note, names in told.items():
            paragraphs.setdefault("" if len(names) == len(self.tables) else f"{', '.join(names)}: ", []).append(note)
        common = paragraphs[""]
        if any(len(table.terms) > 1 for table in self.tables):
            subject = "Adjusted odds ratios" if "crude" in self.show else "Odds ratios"
            where = "their model" if len(self.tables) > 1 else "the table"
            common.append(f"{subject} allow for the other variables in {where}.")
        if any(row["per"] == 1 for table in self.tables for row in table.rows):
            common.append("Continuous variables are per unit unless stated.")
        if "counts" in self.show and self.has_events:
            common.append("Percentages of events are within each row.")
        told_apart = [Cell(start + " ".join(notes)) for start, notes in paragraphs.items() if notes]
        return [
            Cell("CI, confidence interval; OR, odds ratio" + f"; {_DASH}, no estimate" * self._has_dash + "."),
            *told_apart,
        ]


def laid_out(
    tables: Sequence[ModelTable], show: Collection[str] = PARTS, digits: int | None = None, caption: str = ""
) -> PrintedTable:
    layout = _Layout(tables, show, digits)
    above, header = map(list, zip(*layout.header()))
    lines = list(layout.lines())
    return PrintedTable(caption, above, header, lines, [*layout.general_notes(), *layout.notes])


def grid(model: Model, rows: list[Row]) -> PrintedTable | None:
    """One group's table, for the report."""
    if not rows:
        return None
    keys = model.groups.frame.rows() if model.groups.keys else [()]
    group = keys.index(tuple(rows[0].values())[: len(model.groups.keys)])
    return laid_out([ModelTable("", Labels(model), pl.DataFrame(rows, infer_schema_length=None), group=group)])
