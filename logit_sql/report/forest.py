"""The forest plot."""

import math
from typing import Any, NamedTuple

import numpy as np
from matplotlib import ticker
from matplotlib.collections import PolyCollection
from matplotlib.transforms import ScaledTranslation

from logit_sql.design.design import term_label
from logit_sql.design.learned import transform_name
from logit_sql.formula.terms import Term
from logit_sql.model.model import OK, Model
from logit_sql.report import wording
from logit_sql.report.findings import Findings
from logit_sql.report.largest import MOST_PENALISED_ROWS, largest, non_zero, rows_at
from logit_sql.report.phrases import exp
from logit_sql.report.structure import within
from logit_sql.report.units import sensible_units, unit_figure
from logit_sql.report.wording import Figures, shortened

INK, FAINT, ALERT = "#1f5fa8", "#6b7280", "#b3261e"
MOST_LINES = 150
_GAP = 7  # points between the plot and the text on either side


class Line(NamedTuple):
    label: str
    note: str = ""
    kind: str = "estimate"  # or heading, reference, curve, set aside
    values: tuple[float | None, ...] = ()  # the estimate and its interval, on the coefficient's scale


def _annotated(lines: list[Line], odds: bool) -> list[Line]:
    entries = {
        i: [v if v is None or not odds else exp(v) for v in line.values] for i, line in enumerate(lines) if line.values
    }
    figures = Figures.resolving(entries.values(), odds)
    return [
        line._replace(note=figures.with_interval(*entries[i])) if i in entries else line for i, line in enumerate(lines)
    ]


def _curve_lines(findings: Findings, group: int, term: Term, outcome: str | None) -> list[Line]:
    """In place of a basis's coefficients, which are not effects."""
    rows = findings.curve_ratios(group, term[0]) if len(term) == 1 else []
    lines = [
        Line(
            f"{term[0].columns[0]} = {row['value']} vs {row['against']}" + (f" at {row['at']}" if row["at"] else ""),
            values=tuple(math.log(v) if (v := row[f"odds_ratio{end}"]) else None for end in ("", "_low", "_high")),
        )
        for row in rows
        if row["outcome"] == outcome
    ]
    return lines or [Line(term_label(term), "a curve", "curve")]


def _penalised_lines(findings: Findings, group: int) -> list[Line]:
    model, lines, last_outcome, told = findings.model, [], None, set()
    positions = largest(model, group, non_zero(model, group), MOST_PENALISED_ROWS)
    for j, row in zip(positions, rows_at(model, group, positions)):
        term = model.design.terms[model.design.term_numbers[model.family.columns[j]]]
        if row["outcome"] != last_outcome:
            lines.append(Line(f"{model.outcome.key.label} = {row['outcome']}", kind="heading"))
            last_outcome = row["outcome"]
        if not any(v in model.spec.bases for v in term):
            unit = math.prod(sensible_units(model, group, term, row).values())
            lines.append(Line(row["term"] + _per(term, unit), values=(row["estimate"] * unit, None, None)))
        elif (term, last_outcome) not in told:
            told.add((term, last_outcome))
            lines += _curve_lines(findings, group, term, last_outcome)
    n_left = np.count_nonzero(model.shown[group] & ~model.family.constants) - len(positions)
    rest = [Line(f"{n_left:,} smaller or zero, not shown", kind="heading")] * bool(n_left)
    odds = model.options.kind.odds_ratios
    for i, line in enumerate(lines):
        if line.values and (value := line.values[0]) is not None:
            lines[i] = line._replace(note=wording.ratio_figure(exp(value)) if odds else wording.figure(value))
    return lines + rest


def _per(term: Term, unit: float) -> str:
    if unit == 1:
        return " (per SD)" if len(term) == 1 and transform_name(term[0]) == "scale" else ""
    return f" (per {unit_figure(unit)})"


def lines_of(findings: Findings, group: int) -> list[Line]:
    model, last_term, last_outcome = findings.model, None, None
    if model.options.penalty:
        return _penalised_lines(findings, group)
    lines = []
    for column, row in findings.terms(group, np.flatnonzero(model.shown[group])):
        if row["outcome"] != last_outcome:
            lines.append(Line(f"{model.outcome.key.label} = {row['outcome']}", kind="heading"))
            last_term, last_outcome = None, row["outcome"]
        if any(v in model.spec.bases for v in column.term):
            lines += _curve_lines(findings, group, column.term, row["outcome"]) if column.term != last_term else []
            last_term = column.term
            continue
        is_contrast = len(column.term) == len(column.choices) == 1 and column.choices[0].contrast
        if column.term != last_term and (is_contrast or column.term == findings.effects.as_intercepts):
            levels = [f"{v.label}[{wording.reference_level(model, v, group)}]" for v in column.term]
            lines.append(Line(":".join(levels), "reference", "reference"))
        last_term = column.term
        if row["status"] != OK:
            lines.append(Line(row["term"], f"set aside: {row['status'].replace('_', ' ')}", "set aside"))
            continue
        if row["estimate"] is None:
            lines.append(Line(row["term"], "depends on other values", "set aside"))
            continue
        unit = math.prod(sensible_units(model, group, column.term, row).values())
        conditions = findings.effects.conditions(column.term, group)
        label = row["term"] + _per(column.term, unit)
        label += f" at {', '.join(conditions)}" if conditions else ""
        values = tuple(row[name] and row[name] * unit for name in ("estimate", "conf_low", "conf_high"))
        lines.append(Line(label, values=values))
    lines = _annotated(lines, model.options.kind.odds_ratios)
    if len(lines) > MOST_LINES:
        return [*lines[:MOST_LINES], Line(f"{len(lines) - MOST_LINES:,} more rows are not shown", kind="heading")]
    return lines


def ratio_ticks(axis: Any, span: float) -> None:
    """Plain numbers on a log axis. `span` is its length, as a difference of logarithms."""
    steps = (1, 1.5, 2, 3, 5, 7) if span < 3 else (1, 2, 5) if span < 6 else (1,)
    even = ticker.MaxNLocator(7, steps=[1, 2, 5, 10])
    axis.set_major_locator(even if span < 1 else ticker.LogLocator(subs=steps, numticks=9))
    axis.set_major_formatter(ticker.FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_locator(ticker.NullLocator())


def draw_forest(axes: Any, model: Model, lines: list[Line]) -> None:
    odds = model.options.kind.odds_ratios
    # One wild interval must not squeeze the others into a point; it ends in an arrow at the edge instead.
    reach = max([3.0, *(1.5 * abs(line.values[0] or 0) for line in lines if line.values)])
    ends = [max(-min(reach, 200), min(v, reach, 200)) for line in lines for v in line.values if v is not None]
    low, high = min([0, *ends]), max([0, *ends])
    margin = 0.06 * (high - low) or 0.5

    def place(value: float) -> float:
        value = max(low - margin, min(value, high + margin))
        return math.exp(value) if odds else value

    axes.axvline(place(0), color=FAINT, linewidth=1, linestyle="--")
    across = axes.get_yaxis_transform()
    stripes = [[(0, y - 0.5), (1, y - 0.5), (1, y + 0.5), (0, y + 0.5)] for y in range(1, len(lines), 2)]
    axes.add_collection(
        PolyCollection(stripes, color="#f3f5f8", linewidth=0, zorder=0, transform=across), autolim=False
    )
    for y, line in enumerate(lines):
        if line.kind == "estimate":
            middle, left, right = line.values
            if left is not None and right is not None:
                axes.plot([place(left), place(right)], [y, y], color=INK, linewidth=1.6, solid_capstyle="butt")
                for end, arrow, is_cut in ((left, "<", left < low - margin), (right, ">", right > high + margin)):
                    if is_cut:
                        axes.plot(place(end), y, arrow, color=INK, markersize=6, clip_on=False)
            axes.plot(place(middle or 0), y, "s", color=INK, markersize=5)
        elif line.kind == "reference":
            axes.plot(place(0), y, "o", color=FAINT, markerfacecolor="white", markersize=5)
        elif line.kind == "set aside":
            backing = {"facecolor": "white", "edgecolor": "none", "pad": 1}
            axes.text(0.5, y, line.note, color=ALERT, ha="center", va="center", transform=across, bbox=backing)
    if odds:
        axes.set_xscale("log")
        ratio_ticks(axes.xaxis, high - low)
    axes.set(xlim=(place(-math.inf), place(math.inf)), ylim=(max(len(lines), 1) - 0.5, -0.5))
    scale = model.family.link.scale.capitalize()
    certainty = "shrunken, so no interval" if model.options.penalty else f"with {wording.level_label(model)} interval"
    certainty += f"\n{shortened(within(model))}" * bool(model.spec.structure)
    axes.set_xlabel(f"{'Odds ratio (log scale)' if odds else scale + ' coefficient'}, {certainty}")
    axes.tick_params(axis="y", left=False, length=0, pad=_GAP)
    axes.set_yticks(range(len(lines)), [shortened(line.label) for line in lines])
    beside = across + ScaledTranslation(_GAP / 72, 0, axes.figure.dpi_scale_trans)
    for y, (label, line) in enumerate(zip(axes.get_yticklabels(), lines)):
        color = {"reference": FAINT, "set aside": ALERT}.get(line.kind, "black")
        label.set(color=color, fontweight="bold" if line.kind == "heading" else "normal")
        note = "no estimate" if line.kind == "set aside" else line.note
        axes.text(1, y, note, color=color, va="center_baseline", transform=beside)
    axes.spines["left"].set_visible(False)
    axes.grid(False)
