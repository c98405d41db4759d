"""The publication table as text."""

import re

import polars as pl

from logit_sql.errors import printable
from logit_sql.model.model import OK, Model
from logit_sql.report import wording
from logit_sql.report.html import Grid, render
from logit_sql.report.wording import Figures, Row, p_figure

_RATIOS = (
    ("crude_odds_ratio", "crude_low", "crude_high", "crude_p_value"),
    ("odds_ratio", "odds_ratio_low", "odds_ratio_high", "p_value"),
)
_GAP_LEVELS = {"0": "present", "1": "missing"}


def grid(model: Model, rows: list[Row], keys: list[str] | None = None) -> Grid:
    """A name is shown once, on the first of its rows."""
    names = [*(keys or []), *["outcome"] * (model.options.kind.equation_per_class), "variable"]
    counts, level = ["n"] + ["n_events"] * (not model.options.kind.ordered), wording.level_label(model)
    header = [
        *(name if name in (keys or []) else name.capitalize() for name in names),
        "Level",
        *(name + " (unweighted)" * bool(model.options.sampling_weights) for name in ["N", "Events"][: len(counts)]),
    ]
    options = model.options
    method = "clustered " if options.cluster else "robust " if options.robust else "profile " * options.profiled
    measure = f"{'weighted ' * bool(options.sampling_weights)}OR ({level} {method}CI)"
    test = "Wald p" if wording.tests_apart(model) else "p"
    cells = [[*header, f"Crude {measure}", test, f"Adjusted {measure}", test]]
    figures = Figures.resolving(([row[name] for name in own[:3]] for row in rows for own in _RATIOS), ratios=True)
    gaps = {variable.label for variable in model.spec.numeric if variable.role == "gap"}
    before: list[str] = []
    for row in rows:
        now = ["null" if row[name] is None else str(row[name]) for name in names]
        now[-1] += f" (adjusted at {row['at']})" if row["at"] else ""
        line = ["" if now[: i + 1] == before[: i + 1] else name for i, name in enumerate(now)]
        level_name = _GAP_LEVELS.get(row["level"]) if row["variable"] in gaps else row["level"]
        line += [level_name or "", *(f"{row[name]:,}" for name in counts)]
        for ratio, low, high, p in _RATIOS:
            if row[ratio] is not None:
                line += [figures.with_interval(row[ratio], row[low], row[high]), p_figure(row[p])]
            else:
                set_aside = row["status"] if ratio == "odds_ratio" and row["status"] not in (OK, None) else ""
                line += ["reference" if row["is_reference"] else set_aside, ""]
        cells.append(line)
        before = now
    return Grid(cells, len(names) + 1)


def _whole(model: Model, frame: pl.DataFrame) -> Grid:
    return grid(model, frame.to_dicts(), frame.columns[: len(model.groups.keys)])


def as_html(model: Model, frame: pl.DataFrame) -> str:
    return render("table.html", grid=_whole(model, frame))


def as_markdown(model: Model, frame: pl.DataFrame) -> str:
    def line(cells: list[str]) -> str:
        plain = [printable(cell).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;") for cell in cells]
        return "| " + " | ".join(re.sub(r"([\\`*_\[\]|~$])", r"\\\1", cell) for cell in plain) + " |"

    (header, *body), n_left = _whole(model, frame)
    rule = "|" + "|".join(":---" if i < n_left else "---:" for i in range(len(header))) + "|"
    return "\n".join([line(header), rule, *map(line, body)]) + "\n"
