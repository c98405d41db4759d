"""The panel of the fitted probability along one predictor."""

from typing import Any

import numpy as np
from matplotlib.lines import Line2D

from logit_sql.model.model import Model
from logit_sql.postestimation.curve import Curves, curves
from logit_sql.postestimation.effects import At
from logit_sql.postestimation.model_data import ModelData
from logit_sql.postestimation.scenarios import class_labels
from logit_sql.report import wording
from logit_sql.report.forest import FAINT
from logit_sql.report.model_panels import DASHES, Panel, caption, legend_below
from logit_sql.report.wording import shortened

_MARKERS = "osD^vPX"
_MOST_TICKS = 40


def _notes(model: Model, found: Curves, group: int) -> list[str]:
    notes = [f"At {found.held}."] * bool(found.held) + ["Averaged over the other predictors."] * found.averaged
    if any(np.isfinite(curve.fitted["conf_low"][group]).any() for curve in found.curves):
        notes.append(f"{'Bars' if found.levels else 'Bands'} are {wording.level_label(model)} intervals.")
    if any(curve.observed for curve in found.curves) and (model.options.kind.binary or len(found.curves) == 1):
        notes.append("Pale marks are unadjusted observed rates, sized by their rows.")
    return notes


def probability_panel(analysis: ModelData, variable: str | None = None, by: str | None = None, at: At = None) -> Panel:
    """Colour tells the classes apart if there are several, and otherwise the curves. So do dashes, in grey print."""
    model, found = analysis.model, curves(analysis, variable, by, at)
    binary, n_curves = model.options.kind.binary, len(found.curves)

    def style(j: int, colour: str) -> dict[str, Any]:
        own = {"marker": _MARKERS[j], "markersize": 4.5, "linestyle": ""} if found.levels else {"linestyle": DASHES[j]}
        return own | {"color": colour}

    def panel(axes: Any, group: int) -> None:
        classes = [(k, name) for k, name in enumerate(class_labels(model)) if binary or model.family.present[group, k]]
        most = max([1, *(curve.observed.n[group].max() for curve in found.curves if curve.observed)])
        handles = [(Line2D([], [], color=f"C{k}"), shortened(name, 30)) for k, name in classes if name is not None]
        for j, curve in enumerate(found.curves):
            if not np.isfinite(curve.fitted["estimate"][group]).any():  # the group lacks this level
                continue
            shift = 0.6 * ((j + 0.5) / n_curves - 0.5) if found.levels else 0
            for k, _ in classes:
                colour = f"C{j if binary else k}"
                middle, low, high = (curve.fitted[name][group, k] for name in ("estimate", "conf_low", "conf_high"))
                if found.levels:
                    axes.vlines(curve.x + shift, low, high, color=colour)
                else:
                    axes.fill_between(curve.x, low, high, color=colour, alpha=0.16, linewidth=0)
                axes.plot(curve.x + shift, middle, **style(j, colour))
                if (seen := curve.observed) and (binary or n_curves == 1):
                    x, sizes = seen.x[group] + shift + (0.06 if found.levels else 0), 8 + 70 * seen.n[group] / most
                    axes.scatter(x, seen.rate[group, k], sizes, colour, marker=_MARKERS[j], alpha=0.45, linewidths=0)
            if curve.label:
                handles.append((Line2D([], [], **style(j, f"C{j}" if binary else FAINT)), shortened(curve.label, 40)))
        if found.levels:
            names = [shortened(level, 20) for level in found.levels[:_MOST_TICKS]]
            slanted = {"rotation": 45, "ha": "right"} if len(names) > 5 else {}
            axes.set_xticks(range(len(names)), names, **slanted)
            axes.set_xlim(-0.5, len(found.levels) - 0.5)
        subject = model.outcome.key.label + (f" = {model.event}" if model.event and not model.options.trials else "")
        axes.set(xlabel=shortened(found.name), ylabel=f"Probability of {shortened(subject, 35)}")
        axes.set_ylim(-0.02 * axes.get_ylim()[1], min(1.02, axes.get_ylim()[1]))
        legend_below(axes, handles)
        caption(axes, " ".join(_notes(model, found, group)))

    return panel
