"""The text that print(fit) shows."""

import textwrap

from logit_sql.errors import plural
from logit_sql.explain import wording
from logit_sql.explain.wording import Row, figure, interval, p_clause, p_figure, percent, printable, ratio_figure
from logit_sql.options import Argument
from logit_sql.results.model import OK, Model

SCALE = Argument("text", "show odds ratios or coefficients", ("odds_ratios", "coefficients"))
_MOST_WARNINGS = 12


def wrapped(text: str, indent: str = "") -> list[str]:
    return textwrap.wrap(printable(text), 100, subsequent_indent=indent, break_on_hyphens=False, break_long_words=False)


def coefficient_cells(model: Model, rows: list[Row], odds: bool) -> list[list[str]]:
    """A header, then a row of text for each coefficient."""
    by_class = model.options.model == "multinomial"
    measure = ["odds ratio"] if odds else ["estimate", "std. error", "z"]
    table = [["outcome"] * by_class + ["term", *measure, f"{wording.level_label(model)} interval", "p-value"]]
    for row in rows:
        if row["status"] != OK:
            numbers = [row["status"].replace("_", " ")] + [""] * (len(measure) + 1)
        elif not odds:
            numbers = [figure(row[name]) for name in ("estimate", "std_error", "statistic")]
            numbers += [interval(row["conf_low"], row["conf_high"], ratio=False), p_figure(row["p_value"])]
        elif row["odds_ratio"] is not None:
            numbers = [ratio_figure(row["odds_ratio"]), interval(row["odds_ratio_low"], row["odds_ratio_high"])]
            numbers.append(p_figure(row["p_value"]))
        else:
            continue  # a threshold has no odds ratio
        table.append([row["outcome"]] * by_class + [row["term"], *numbers])
    return table


def size_line(statistics: Row) -> str:
    parts = [plural(statistics["n"], "row")]
    parts += [] if statistics["n_events"] is None else [plural(statistics["n_events"], "event")]
    parts += [f"{statistics['n_dropped']:,} left out as incomplete"] if statistics["n_dropped"] else []
    return ", ".join(parts)


def method_line(model: Model) -> str:
    options = model.options
    if options.cluster:
        return f"Standard errors are clustered by {options.cluster}."
    if options.robust:
        return f"Standard errors are robust ({options.vcov or 'for sampling weights'})."
    return f"Intervals are from the {'penalised ' * options.firth}profile likelihood." if options.profiled else ""


def fit_lines(model: Model, group: int, s: Row) -> list[str]:
    design = model.design
    contrasted = dict.fromkeys(choice.variable for c in design.columns for choice in c.choices if choice.contrast)
    references = [f"{v.label} = {design.factors[v].names[design.references[v][group]]}" for v in contrasted]
    lines = [f"Reference levels: {', '.join(references)}"] if references else []
    if s["log_likelihood"] is not None:
        lines.append(f"Log-likelihood {s['log_likelihood']:,.2f}, AIC {s['aic']:,.2f}, BIC {s['bic']:,.2f}")
    if s["lr_p_value"] is not None:
        lines.append(f"Likelihood-ratio test {s['lr_statistic']:,.2f} on {s['lr_df']} df, {p_clause(s['lr_p_value'])}")
    if s["r2_mcfadden"] is not None and s["r2_nagelkerke"] is not None:
        lines.append(f"Pseudo-R2: McFadden {s['r2_mcfadden']:.3f}, Nagelkerke {s['r2_nagelkerke']:.3f}")
    if s["accuracy"] is not None:
        lines.append(
            f"Accuracy {percent(s['accuracy'])} (always guessing the majority: {percent(s['baseline_accuracy'])})"
        )
    return lines


def summary(model: Model, scale: str, with_warnings: bool = True) -> str:
    odds = SCALE.checked("scale", scale) == "odds_ratios" and model.family.has_odds
    lines = [*wrapped(wording.title(model)), *wrapped(model.spec.formula.text, "  ")]
    for group in wording.shown_groups(model):
        found = {name: wording.rows_of(model, table, group) for name, table in model.tables.items()}
        (statistics,) = found["statistics"]
        lines += ["", *wrapped(model.groups.describe(group))] if model.groups.keys else []
        lines += [] if statistics["n"] is None else [size_line(statistics)]
        if model.fitted[group]:
            cells = coefficient_cells(model, found["coefficients"], odds)
            lines += ["", *wording.aligned(cells, [name in ("outcome", "term") for name in cells[0]]), ""]
            lines += [part for line in fit_lines(model, group, statistics) for part in wrapped(line, "  ")]
        warnings = found["warnings"] if with_warnings or not model.fitted[group] else []
        for warning in warnings[:_MOST_WARNINGS]:
            lines += wrapped(f"Warning: {warning['message']}", "  ")
        lines += [f"{len(warnings) - _MOST_WARNINGS:,} more warnings are in the warnings table."] * (
            len(warnings) > _MOST_WARNINGS
        )
    lines += [*wrapped(method_line(model)), *wrapped(wording.groups_left_out(model))]
    return "\n".join(lines).rstrip()
