"""Plots, drawn from aggregates, with a panel for each group."""

import io
import os
import textwrap
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from logit_sql.design.factors import spelled
from logit_sql.errors import LogitError
from logit_sql.model.model import Model
from logit_sql.model.storage import replacing
from logit_sql.options import Argument, checked_arguments
from logit_sql.postestimation import performance
from logit_sql.postestimation.curve import curve
from logit_sql.postestimation.model_data import ModelData
from logit_sql.postestimation.predictors import curved_predictors
from logit_sql.postestimation.scenarios import class_labels
from logit_sql.report import wording
from logit_sql.report.findings import Findings
from logit_sql.report.forest import FAINT, INK, draw_forest, lines_of
from logit_sql.report.model_panels import Panel, legend, odds_ratio_panel, penalty_path_panel
from logit_sql.report.wording import shortened

_MOST_PANELS = 6
# Without a date, the same plot gives the same bytes.
_METADATA: dict[str, Any] = {"svg": {"Date": None}, "png": None, "pdf": {"CreationDate": None}}
_STYLE: Any = {
    "text.parse_math": False,  # a dollar sign in a level's name is a dollar sign
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "logit_sql",
    "pdf.fonttype": 42,  # TrueType: journals refuse the default, Type 3
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#e8eaee",
    "axes.axisbelow": True,
    "legend.frameon": False,
    "axes.prop_cycle": cycler(color=[INK, "#d9730d", "#1b8a5a", "#a23b8f", "#7a5c00", "#0e9aa7", "#555555"]),
}


@contextmanager
def _styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # in SVG, the viewer's fonts supply what this one lacks
        yield


def file_format(path: str | os.PathLike[str]) -> str:
    format = Path(path).suffix.lower().lstrip(".")
    if format not in _METADATA:
        raise LogitError(f"A plot is saved as .svg, .png or .pdf, not as {os.fspath(path)!r}.")
    return format


class Plot:
    """Shows in a notebook. `figure` is the Matplotlib figure."""

    def __init__(self, figure: Figure) -> None:
        self.figure = figure

    def to_bytes(self, format: str) -> bytes:
        """The picture, as "svg", "png" or "pdf"."""
        buffer = io.BytesIO()
        with _styled():
            self.figure.savefig(buffer, format=format, dpi=150, metadata=_METADATA.get(format))
        return buffer.getvalue()

    def _repr_svg_(self) -> str:
        return self.to_bytes("svg").decode()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the picture to a .svg, .png or .pdf file."""
        format = file_format(path)
        with replacing(path) as draft:
            draft.write_bytes(self.to_bytes(format))


def _by_class(model: Model, frame: Any, group: int) -> Iterator[tuple[str, str, dict[str, Any]]]:
    rows = wording.rows_of(model, frame, group)
    for k, outcome in enumerate(class_labels(model)):
        own = [row for row in rows if row["outcome"] == outcome]
        if not own:  # the group lacks this class
            continue
        numbers = [name for name in frame.columns[len(model.groups.keys) :] if name != "outcome"]
        yield (f"C{k}", shortened(outcome or "", 30), {n: np.array([row[n] for row in own], float) for n in numbers})


def _roc(analysis: ModelData) -> Panel:
    model, points, summary = (analysis.model, performance.roc(analysis, 300), performance.classification(analysis))

    def panel(axes: Any, group: int) -> None:
        axes.plot([0, 1], [0, 1], "--", color=FAINT, linewidth=1)
        handles = []
        areas = {colour: s["auc"][0] for colour, _, s in _by_class(model, summary, group)}
        for colour, name, c in _by_class(model, points, group):
            (line,) = axes.plot(c["false_positive_rate"], c["true_positive_rate"], color=colour)
            handles += [(line, f"{name + ': ' if name else ''}AUC {areas[colour]:.3f}")] * bool(
                np.isfinite(areas[colour])
            )
        axes.set(xlabel="False positive rate", ylabel="True positive rate", xlim=(-0.01, 1.01), ylim=(-0.01, 1.01))
        legend(axes, handles, loc="lower right")

    return panel


def _calibration(analysis: ModelData) -> Panel:
    model, bins = analysis.model, performance.calibration(analysis)

    def panel(axes: Any, group: int) -> None:
        handles = [(axes.axline((0, 0), slope=1, linestyle="--", color=FAINT, linewidth=1), "perfect calibration")]
        for colour, name, c in _by_class(model, bins, group):
            axes.vlines(c["predicted"], c["observed_low"], c["observed_high"], color=colour, alpha=0.45)
            (line,) = axes.plot(c["predicted"], c["observed"], "o-", color=colour, markersize=4, linewidth=1)
            intervals = f", with {wording.level_label(model)} intervals" * bool(np.isfinite(c["observed_low"]).any())
            handles.append((line, name or f"tenths of the rows{intervals}"))
        top = min(1.02, max(axes.get_xlim()[1], axes.get_ylim()[1]))
        axes.set(
            xlabel="Predicted probability", ylabel="Observed rate", xlim=(-0.02 * top, top), ylim=(-0.02 * top, top)
        )
        legend(axes, handles, loc="upper left")

    return panel


def _thresholds(analysis: ModelData) -> Panel:
    model, points = analysis.model, performance.roc(analysis, 300)

    def panel(axes: Any, group: int) -> None:
        handles = []
        for colour, name, c in _by_class(model, points, group):
            (alarms,) = axes.plot(c["threshold"], c["false_positive_rate"], color=colour)
            (misses,) = axes.plot(c["threshold"], 1 - c["true_positive_rate"], "--", color=colour if name else "C1")
            handles += [(alarms, name)] if name else [(alarms, "false positive rate"), (misses, "false negative rate")]
        kinds = "" if model.options.kind.binary else " (solid: false positives; dashed: false negatives)"
        axes.set(xlabel="Threshold" + kinds, ylabel="Error rate", xlim=(0, 1), ylim=(-0.01, 1.01))
        legend(axes, handles, loc="best")

    return panel


def _curve(analysis: ModelData, variable: str | None = None) -> Panel:
    model, curved = analysis.model, curved_predictors(analysis.model)
    found = curve(analysis, variable or (curved[0].name if curved else None))
    averaged = ", averaged over the other predictors" * (len(model.of_term) > 1)

    def panel(axes: Any, group: int) -> None:
        handles, sizes = [], 8 + 70 * found.n[group] / max(found.n[group].max(), 1)
        for k, outcome in enumerate(class_labels(model)):
            if outcome is not None and not model.family.present[group, k]:
                continue
            middle, low, high = (found.fitted[name][group, k] for name in ("estimate", "conf_low", "conf_high"))
            if found.levels is None:
                axes.fill_between(found.x, low, high, color=f"C{k}", alpha=0.16, linewidth=0)
            else:
                axes.vlines(found.x, low, high, color=f"C{k}")
            (line,) = axes.plot(found.x, middle, "_" if found.levels else "-", color=f"C{k}", markersize=16)
            dots = axes.scatter(
                found.observed_x[group], found.observed[group, k], sizes, f"C{k}", alpha=0.55, linewidths=0
            )
            handles += (
                [(line, shortened(outcome, 30))] if outcome else [(line, f"fitted{averaged}"), (dots, "observed rate")]
            )
        if found.levels:
            axes.set_xticks(
                found.x[:40], [shortened(level, 20) for level in found.levels[:40]], rotation=45 * (len(found.x) > 5)
            )
        subject = model.outcome.key.label + (f" = {model.event}" if model.event and not model.options.trials else "")
        axes.set(xlabel=shortened(found.name), ylabel=f"Probability of {shortened(subject, 35)}")
        axes.set_ylim(-0.02 * axes.get_ylim()[1], min(1.02, axes.get_ylim()[1]))
        legend(axes, handles, loc="best")

    return panel


PANELS: dict[str, tuple[str, Callable[..., Panel]]] = {
    "curve": ("Fitted probability and observed rates", _curve),
    "roc": ("ROC curve", _roc),
    "calibration": ("Calibration", _calibration),
    "thresholds": ("Error rates by threshold", _thresholds),
    "odds_ratio_curve": ("Odds ratio against a reference value", odds_ratio_panel),
    "penalty_path": ("Cross-validation of the penalty", penalty_path_panel),
}
_VARIABLE = {"variable": Argument("text", "")}
ARGUMENTS = {"curve": _VARIABLE, "odds_ratio_curve": _VARIABLE | {"against": Argument("number", "")}}
KIND = Argument("text", "the plot", ("forest", *PANELS))


def _finished(
    figure: Figure, model: Model, title: str, axes: Any, groups: Sequence[int], hidden: int, weights: str | None
) -> Plot:
    for own, group in zip(axes, groups) if model.groups.keys else ():
        own.set_title(shortened(model.groups.describe(group)), loc="left", fontsize=9)
    title += f", weighted by {weights}" if weights else ""
    title += f" ({hidden:,} more groups are not shown)" if hidden else ""
    figure.suptitle(
        textwrap.fill(shortened(title, 200), int(11 * figure.get_figwidth())), x=0.01, ha="left", fontweight="bold"
    )
    return Plot(figure)


def forest_plot(findings: Findings, groups: Sequence[int], hidden: int = 0) -> Plot:
    model, lines = findings.model, [lines_of(findings, group) for group in groups]
    heights = [0.24 * len(own) + 0.8 for own in lines]
    longest = max((len(shortened(line.label)) for own in lines for line in own), default=0)
    with _styled():
        figure = Figure((6.2 + 0.07 * longest, sum(heights) + 0.4), layout="constrained")
        axes = figure.subplots(len(groups), squeeze=False, height_ratios=heights)[:, 0]
        for own_axes, own_lines in zip(axes, lines):
            draw_forest(own_axes, model, own_lines)
        return _finished(figure, model, wording.title(model), axes, groups, hidden, model.options.sampling_weights)


def panel_plot(analysis: ModelData, title: str, panel: Panel, groups: Sequence[int], hidden: int = 0) -> Plot:
    n_columns = min(len(groups), 2)
    n_rows = -(-len(groups) // n_columns)
    with _styled():
        figure = Figure((4.8 * n_columns, 3.6 * n_rows + 0.2), layout="constrained")
        axes = [figure.add_subplot(n_rows, n_columns, i + 1) for i in range(len(groups))]
        for own, group in zip(axes, groups):
            panel(own, group)
        return _finished(figure, analysis.model, title, axes, groups, hidden, analysis.sampling_weights)


def _chosen_groups(model: Model, group: Any) -> list[int]:
    fitted = np.flatnonzero(model.fitted).tolist()
    if group is not None:
        wanted = [spelled(value) for value in (group if isinstance(group, list | tuple) else [group])]
        fitted = [g for g in fitted if [k.name(v) for k, v in zip(model.groups.keys, model.groups.values[g])] == wanted]
    if not fitted:
        raise LogitError("There is no fitted model to plot" + ("." if group is None else f" for the group {group!r}."))
    return fitted


def draw(analysis: ModelData, kind: str, group: Any = None, **arguments: Any) -> Plot:
    KIND.checked("kind", kind)
    arguments = checked_arguments(arguments, ARGUMENTS.get(kind, {}))
    groups = _chosen_groups(analysis.model, group)
    shown, hidden = groups[:_MOST_PANELS], len(groups[_MOST_PANELS:])
    if kind == "forest":
        return forest_plot(Findings(analysis.model, analysis), shown, hidden)
    title, prepare = PANELS[kind]
    return panel_plot(analysis, title, prepare(analysis, **arguments), shown, hidden)
