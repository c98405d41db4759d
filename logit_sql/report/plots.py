"""Plots, drawn from aggregates, with a panel for each group."""

import base64
import io
import os
import textwrap
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from logit_sql.design.factors import spelled
from logit_sql.errors import LogitError
from logit_sql.io.replacing import replacing
from logit_sql.model.model import Model
from logit_sql.options import Argument, checked_arguments
from logit_sql.postestimation.model_data import ModelData
from logit_sql.report import rate_panels, wording
from logit_sql.report.decision_panels import decision_curve_panel, lift_panel
from logit_sql.report.findings import Findings
from logit_sql.report.forest import INK, draw_forest, lines_of
from logit_sql.report.level_panel import level_effects_panel
from logit_sql.report.model_panels import AllGroups, Panel, odds_ratio_panel, penalty_path_panel
from logit_sql.report.performance_panels import compare_auc_panel, performance_panel
from logit_sql.report.probability_panel import probability_panel
from logit_sql.report.stability_panel import stability_panel
from logit_sql.report.wording import shortened

_MOST_PANELS = 6
_DPI = 150
# Only savefig reads these settings.
_SAVING: Any = ("savefig.bbox", "savefig.facecolor", "savefig.edgecolor", "savefig.transparent")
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


def _print_svg(figure: Figure, buffer: io.BytesIO) -> None:
    """Lay the figure out as it is drawn, where `savefig` would draw it twice."""
    canvas, dpi = figure.canvas, figure.dpi
    try:
        figure.dpi = _DPI  # of any part that is a bitmap
        FigureCanvasSVG(figure).print_svg(buffer, metadata=_METADATA["svg"])
    finally:
        figure.set_canvas(canvas)
        figure.dpi = dpi


class Plot:
    """Shows in a notebook. `figure` is the Matplotlib figure."""

    def __init__(self, figure: Figure) -> None:
        self.figure = figure

    def to_bytes(self, format: str) -> bytes:
        """The picture, as "svg", "png" or "pdf"."""
        buffer = io.BytesIO()
        with _styled():
            if format == "svg" and all(matplotlib.rcParams[k] == matplotlib.rcParamsDefault[k] for k in _SAVING):
                _print_svg(self.figure, buffer)
            else:
                self.figure.savefig(buffer, format=format, dpi=_DPI, metadata=_METADATA.get(format))
        return buffer.getvalue()

    def as_address(self) -> str:
        """The picture as a data URL, for the `src` of an image in a web page."""
        return "data:image/svg+xml;base64," + base64.b64encode(self.to_bytes("svg")).decode()

    def _repr_svg_(self) -> str:
        return self.to_bytes("svg").decode()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the picture to a .svg, .png or .pdf file."""
        format = file_format(path)
        with replacing(path) as draft:
            draft.write_bytes(self.to_bytes(format))


class Kind(NamedTuple):
    title: str
    prepare: Callable[..., Panel]
    arguments: Mapping[str, Argument] = {}
    parts: int = 1  # with several, a group has a row of axes, and its panel is given them all


_BY = {"by": Argument("text", "")}
_VARIABLE = {"variable": Argument("text", "")}
_ALONG = {**_VARIABLE, **_BY, "at": Argument("mapping", "")}
PANELS = {
    "curve": Kind("Fitted probability", probability_panel, _ALONG),
    "roc": Kind("ROC curve", rate_panels.roc_panel),
    "calibration": Kind("Calibration", rate_panels.calibration_panel),
    "thresholds": Kind("Error rates by threshold", rate_panels.thresholds_panel),
    "odds_ratio_curve": Kind(
        "Odds ratio against a reference value", odds_ratio_panel, _ALONG | {"against": Argument("number", "")}
    ),
    "penalty_path": Kind("Cross-validation of the penalty", penalty_path_panel),
    "level_effects": Kind("Effects of the levels", level_effects_panel, _VARIABLE),
    "performance": Kind("Discrimination and calibration", performance_panel, _BY, parts=3),
    "lift": Kind("Gains and lift", lift_panel, parts=2),
    "decision_curve": Kind("Decision curve", decision_curve_panel),
    "stability": Kind("Stability against the fitted rows", stability_panel, _VARIABLE, parts=2),
    "compare_auc": Kind("ROC curves of two models", compare_auc_panel, {"other": Argument("value", "")}),
}
ARGUMENTS = {name: kind.arguments for name, kind in PANELS.items()}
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


def panel_plot(
    model: Model,
    title: str,
    panel: Panel,
    groups: Sequence[int],
    *,
    parts: int = 1,
    hidden: int = 0,
    weights: str | None = None,
) -> Plot:
    n_columns = min(len(groups), 2) if parts == 1 else parts
    n_rows = -(-len(groups) * parts // n_columns)
    width, height = (4.8 * n_columns, 3.6) if parts == 1 else (9.6, 3.6 if parts == 2 else 3.1)
    with _styled():
        figure = Figure((width, height * n_rows + 0.2), layout="constrained")
        axes = [figure.add_subplot(n_rows, n_columns, i + 1) for i in range(len(groups) * parts)]
        for i, group in enumerate(groups):
            panel(axes[i] if parts == 1 else axes[i * parts : (i + 1) * parts], group)
        titled = [] if isinstance(panel, AllGroups) else axes[::parts]
        return _finished(figure, model, title, titled, groups, hidden, weights)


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
    title, prepare, _, parts = PANELS[kind]
    panel = prepare(analysis, **arguments)
    if isinstance(panel, AllGroups):
        if group is not None:
            raise LogitError(f"This {kind} plot shows all the groups together. Leave group out.")
        shown, hidden = shown[:1], 0
    weights = None if kind == "stability" else analysis.sampling_weights  # it opens the rows in its own way
    return panel_plot(analysis.model, title, panel, shown, parts=parts, hidden=hidden, weights=weights)
