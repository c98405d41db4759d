"""The panel of drift: each variable's population stability index, and the bins of one of them."""

from typing import Any

import numpy as np
import polars as pl

from logit_sql.errors import LogitError, listing, suggestion
from logit_sql.model.model import Model
from logit_sql.postestimation.model_data import ModelData
from logit_sql.postestimation.stability import LARGE, MODERATE, stability, stability_bins
from logit_sql.report import wording
from logit_sql.report.forest import ALERT, INK
from logit_sql.report.model_panels import AllGroups, Panel, caption, legend
from logit_sql.report.wording import Row, shortened

_MOST_BARS = 15
_MOST_BINS = 24
_COLOURS = {"small": INK, "moderate": "#d9730d", "large": ALERT}
_LIMITS = {"moderate": MODERATE, "large": LARGE}


def own_rows(model: Model, frame: pl.DataFrame, group: int) -> list[Row]:
    """Very many groups are compared as one, and then share their rows."""
    return frame.to_dicts() if frame["pooled"].any() else wording.rows_of(model, frame, group)


def variable_name(row: Row) -> str:
    return row["variable"] + (f" for {row['outcome']}" if row["outcome"] else "")


def _draw_indices(axes: Any, rows: list[Row]) -> None:
    rows = sorted((row for row in rows if row["psi"] is not None), key=lambda row: -row["psi"])
    shown = rows[:_MOST_BARS]
    axes.barh(range(len(shown)), [row["psi"] for row in shown], 0.6, color=[_COLOURS[r["shift"]] for r in shown])
    for i, row in enumerate(shown):
        axes.text(1, i, f"{row['psi']:.3f}", transform=axes.get_yaxis_transform(), ha="right", va="center", fontsize=8)
    for name, limit in _LIMITS.items():
        axes.axvline(limit, color=_COLOURS[name], linewidth=1, linestyle=":", zorder=0.9)
    axes.set_yticks(range(len(shown)), [shortened(variable_name(row), 28) for row in shown])
    of_all = f" (the largest {len(shown)} of {len(rows):,})" * (len(rows) > len(shown))
    top = 1.2 * max([LARGE, *(row["psi"] for row in shown)])
    axes.set(xlabel=f"Population stability index{of_all}", xlim=(0, top), ylim=(max(len(shown), 4) - 0.5, -0.5))
    axes.grid(False, axis="y")


def _bin_name(row: Row) -> str:
    if row["low"] is None or np.isinf([row["low"], row["high"]]).all():
        return shortened(row["label"], 22)
    low, high = (f"{x:,.0f}" if 1_000 <= abs(x) < 1e9 else f"{x:.3g}" for x in (row["low"], row["high"]))
    return f"≤ {high}" if np.isinf(row["low"]) else f"> {low}" if np.isinf(row["high"]) else f"{low} to {high}"


def _draw_bins(axes: Any, rows: list[Row]) -> None:
    shown = sorted(sorted(rows, key=lambda row: -(row["psi"] or 0))[:_MOST_BINS], key=lambda row: row["bin"])
    at, handles = np.arange(len(shown)), []
    for shift, name, label, colour in ((-0.2, "expected", "fitted rows", "#b6bcc6"), (0.2, "actual", "new rows", INK)):
        handles.append((axes.bar(at + shift, [row[name] or 0 for row in shown], 0.4, color=colour), label))
    slanted = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if len(shown) > 4 else {}
    axes.set_xticks(at, list(map(_bin_name, shown)), fontsize=8, **slanted)
    of_all = f" (the {len(shown)} most changed of {len(rows):,})" * (len(rows) > len(shown))
    axes.set(xlabel=shortened(variable_name(rows[0]), 40) + of_all, ylabel="Share of the rows")
    axes.set_ylim(0, 1.18 * axes.get_ylim()[1])
    axes.yaxis.set_major_formatter(lambda share, _: wording.percent(share))
    axes.grid(False, axis="x")
    legend(axes, handles, loc="upper center", ncols=2)


def stability_panel(analysis: ModelData, variable: str | None = None) -> Panel:
    model, indices, bins = analysis.model, stability(analysis), stability_bins(analysis)
    names = indices["variable"].unique(maintain_order=True).to_list()
    if variable is not None and variable not in names:
        raise LogitError(
            f"There is no index of {variable!r}.{suggestion(variable, names) or f' See {listing(names)}.'}"
        )
    bins = bins.filter(pl.col("variable") == (variable or names[0]))

    def panel(axes: Any, group: int) -> None:
        _draw_indices(axes[0], own_rows(model, indices, group))
        if rows := own_rows(model, bins, group):
            _draw_bins(axes[1], [row for row in rows if row["outcome"] == rows[0]["outcome"]])
        together = " All the groups are compared as one." * indices["pooled"].any()
        caption(
            axes[0],
            f"An index from {MODERATE} is taken as a moderate shift, and from {LARGE} as a large one.{together}",
        )

    return AllGroups(panel) if indices["pooled"].any() else panel
