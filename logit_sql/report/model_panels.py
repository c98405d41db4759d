"""Panels that need only the model: a curve's odds ratios, and the choice of a penalty's strength."""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.transforms import ScaledTranslation

from logit_sql.errors import LogitError
from logit_sql.postestimation.curve import MOST_CURVES, plotted
from logit_sql.postestimation.effects import At
from logit_sql.postestimation.model_data import ModelData
from logit_sql.postestimation.odds_curve import odds_ratio_curve
from logit_sql.postestimation.predictors import curved_predictors
from logit_sql.report import wording
from logit_sql.report.forest import ALERT, FAINT, INK, ratio_ticks
from logit_sql.report.penalty import path_of
from logit_sql.report.wording import Row, shortened

Panel = Callable[[Any, int], None]  # draws one group on some axes
DASHES: list[Any] = ["-", "--", "-.", ":", (0, (8, 2)), (0, (5, 1, 1, 1, 1, 1)), (0, (2, 3))]


@dataclass(frozen=True)
class AllGroups:
    """A panel that shows every group at once."""

    panel: Panel

    def __call__(self, axes: Any, group: int) -> None:
        self.panel(axes, group)


def legend(axes: Any, handles: list[tuple[Any, str]], **where: Any) -> None:
    if handles:  # labels are passed outright, since Matplotlib hides any that starts with an underscore
        axes.legend(*zip(*handles), **where)


def legend_below(axes: Any, handles: list[tuple[Any, str]], title: str | None = None) -> None:
    """Several curves and their bands can fill the axes, and leave no place for a legend inside."""
    n_columns = min(max(58 // (8 + max((len(label) for _, label in handles), default=0)), 1), 4)
    depth = axes.xaxis.get_tightbbox().height / axes.figure.dpi + 0.08  # of the ticks and the label, in inches
    lowered = axes.transAxes + ScaledTranslation(0, -depth, axes.figure.dpi_scale_trans)
    under_label = {"bbox_to_anchor": (0.5, 0), "bbox_transform": lowered}
    legend(axes, handles, loc="upper center", ncols=n_columns, title=title, borderaxespad=0.2, **under_label)


def caption(axes: Any, text: str) -> None:
    """Small print below the panels. It is the same for every group, or else the longest is kept."""
    figure = axes.figure
    lines = textwrap.fill(shortened(text, 400), int(17.5 * figure.get_figwidth()))
    if len(lines) > len(figure.get_supxlabel()):
        figure.supxlabel(lines, x=0.01, ha="left", fontsize=7.5, color=FAINT)


def numbers(rows: list[Row], *names: str) -> list[Any]:
    return [np.array([row[name] for row in rows], float) for name in names]


def odds_ratio_panel(
    analysis: ModelData, variable: str | None = None, against: float | None = None, by: str | None = None, at: At = None
) -> Panel:
    model = analysis.model
    if variable is None and by is None and not curved_predictors(model):
        raise LogitError("The model has no spline or polynomial. Name a numeric predictor with variable=.")
    along, at = plotted(model, variable, by, at)
    name = variable or along.name
    # Each point costs a search in a profile fit, and a copy of the coefficients in any.
    points = 30 if model.options.profiled else int(np.clip(10_000_000 // model.theta.size, 20, 120))
    frame = odds_ratio_curve(analysis, name, None if against is None else {name: against}, at, points)

    def panel(axes: Any, group: int) -> None:
        lines: dict[str, list[Row]] = {}
        for row in wording.rows_of(model, frame, group):
            lines.setdefault(", ".join(filter(None, (row["outcome"], row["at"]))), []).append(row)
        axes.set(xlabel=shortened(name), ylabel="Odds ratio (log scale)", yscale="log")
        axes.axhline(1, color=FAINT, linewidth=1, linestyle="--")
        handles, reach, references, drawn = [], 3.0, set(), []
        for k, (label, rows) in enumerate(list(lines.items())[:MOST_CURVES]):
            x, middle, low, high = numbers(rows, "value", "odds_ratio", "odds_ratio_low", "odds_ratio_high")
            axes.fill_between(x, low, high, color=f"C{k}", alpha=0.16, linewidth=0)
            (line,) = axes.plot(x, middle, color=f"C{k}", linestyle=DASHES[k])
            drawn.append(middle)
            handles += [(line, shortened(label, 40))] if label else []
            reach = max(reach, 1.5 * np.abs(np.log(middle[middle > 0])).max(initial=0))
            references.add(rows[0]["against"])
        for reference in references - {None}:
            (dot,) = axes.plot(reference, 1, "o", color="black", markerfacecolor="white", markersize=6)
            handles.append((dot, f"reference, {reference:,.10g}"))
        # A band that flares where rows are few must not flatten the curve.
        bottom, top = np.clip(np.log(axes.get_ylim()), -min(reach, 200), min(reach, 200))
        axes.set_ylim(np.exp(bottom), np.exp(top))
        ratio_ticks(axes.yaxis, top - bottom)
        hidden = len(lines) - MOST_CURVES
        if len(drawn) > 1:
            legend_below(axes, handles, f"{hidden:,} more are not shown" if hidden > 0 else None)
        else:
            legend(axes, handles, loc="best")
        notes = [f"Bands are {wording.level_label(model)} intervals."] * frame["odds_ratio_low"].is_not_null().any()
        if by and len(drawn) > 1 and np.allclose(drawn, drawn[0], equal_nan=True):
            notes.append(f"The curves coincide: the model has no interaction of {name} with {by}.")
        caption(axes, " ".join(notes))

    return panel


def penalty_path_panel(analysis: ModelData) -> Panel:
    model = analysis.model
    if not model.options.penalty:
        raise LogitError("This plot is of a penalised fit. Fit with a penalty, such as penalty='ridge'.")
    if model.penalty_path is None or model.penalty_path["log_loss"].is_null().all():
        raise LogitError("The strength was given, so there is no path to plot. Leave it out to cross-validate it.")

    def panel(axes: Any, group: int) -> None:
        rows = path_of(model, group)
        strength, loss, error, n_nonzero = numbers(rows, "strength", "log_loss", "log_loss_std_error", "n_nonzero")
        band = axes.fill_between(strength, loss - error, loss + error, color=INK, alpha=0.16, linewidth=0)
        (line,) = axes.plot(strength, loss, "o-", color=INK, markersize=2.5, linewidth=1)
        handles = [((band, line), "loss ± 1 standard error")]
        counts = axes.twinx()
        (steps,) = counts.plot(strength, n_nonzero, color=FAINT, linewidth=1, drawstyle="steps-mid")
        handles.append((steps, "non-zero terms"))
        for row in (row for row in rows if row["chosen"]):
            mark = axes.axvline(row["strength"], color=ALERT, linewidth=1, linestyle="--")
            handles.append((mark, f"chosen, {row['strength']:.3g}"))
        axes.set(xscale="log", xlabel="Strength of the penalty (log scale)", ylabel="Held-out log loss")
        axes.xaxis.set_major_locator(ticker.LogLocator(numticks=6))
        axes.xaxis.set_major_formatter(ticker.FuncFormatter(lambda value, _: f"{value:g}"))
        axes.xaxis.set_minor_locator(ticker.NullLocator())
        counts.set(ylabel="Non-zero terms", ylim=(0, 1.05 * np.nanmax(n_nonzero, initial=1)))
        counts.yaxis.set_major_locator(ticker.MaxNLocator(5, integer=True))
        counts.spines["right"].set_visible(True)
        counts.grid(False)
        above = {"loc": "lower center", "bbox_to_anchor": (0.5, 1.08 if model.groups.keys else 1)}
        legend(axes, handles, ncols=3, fontsize=7.5, columnspacing=1, handlelength=1.4, **above)

    return panel
