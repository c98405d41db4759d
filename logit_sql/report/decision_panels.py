"""Panels of what acting on the scores would gain."""

from typing import Any

import numpy as np
from matplotlib import ticker

from logit_sql.postestimation.decisions import decision_curve, lift
from logit_sql.postestimation.model_data import ModelData
from logit_sql.report.forest import FAINT
from logit_sql.report.model_panels import Panel, legend
from logit_sql.report.rate_panels import by_class

_FEW_TREATED = 0.005


def lift_panel(analysis: ModelData) -> Panel:
    model, fine, tenths = analysis.model, lift(analysis, 100), lift(analysis, 10)

    def panel(axes: Any, group: int) -> None:
        gains, lifts = axes
        of_gains, of_lifts = [], []
        for colour, name, c in by_class(model, fine, group):
            (line,) = gains.plot([0, *c["share"]], [0, *c["gain"]], color=colour)
            of_gains.append((line, name or "the model"))
        for colour, name, c in by_class(model, tenths, group):
            (line,) = lifts.plot(c["share"], c["cumulative_lift"], "o-", color=colour, markersize=3.5)
            of_lifts.append((line, name or "all rows up to here"))
            if not name:
                widths = -np.diff([0, *c["share"]])
                style = {"align": "edge", "color": colour, "alpha": 0.3, "edgecolor": "white"}
                of_lifts.append((lifts.bar(c["share"], c["lift"], widths, **style), "each tenth alone"))
        (chance,) = gains.plot([0, 1], [0, 1], "--", color=FAINT, linewidth=1)
        lifts.axhline(1, linestyle="--", color=FAINT, linewidth=1)
        for own in axes:
            own.set(xlabel="Share of the rows, highest scores first", xlim=(-0.01, 1.02))
            own.xaxis.set_major_formatter(ticker.PercentFormatter(1))
        gains.set(ylabel="Share of the events found", ylim=(-0.01, 1.02))
        gains.yaxis.set_major_formatter(ticker.PercentFormatter(1))
        lifts.set(ylabel="Lift (event rate over the average)", ylim=(0, None))
        legend(gains, [*of_gains, (chance, "choosing at random")], loc="lower right")
        legend(lifts, of_lifts, loc="upper right")

    return panel


def decision_curve_panel(analysis: ModelData) -> Panel:
    model, frame = analysis.model, decision_curve(analysis)
    # Where events are rare, all that matters lies at thresholds that whole percentages would step over.
    top = min(0.01 + frame.filter(frame["treated"] > _FEW_TREATED)["threshold"].to_numpy().max(initial=0), 1)
    if top < 0.5:
        frame = decision_curve(analysis, np.linspace(0, top, 101)[1:].tolist())

    def panel(axes: Any, group: int) -> None:
        handles, highest = [], 0.0
        for colour, name, c in by_class(model, frame, group):
            (line,) = axes.plot(c["threshold"], c["net_benefit"], color=colour)
            (everyone,) = axes.plot(c["threshold"], c["treat_all"], "--", color=colour if name else "C1", linewidth=1.1)
            handles += [(line, name)] if name else [(line, "treat by the model"), (everyone, "treat all")]
            highest = np.nanmax([highest, *c["net_benefit"], *c["treat_all"]])
        handles.append((axes.axhline(0, color=FAINT, linewidth=1), "treat none"))
        kinds = "" if model.options.kind.binary else " (solid: the model; dashed: treat all)"
        highest = highest or 0.01
        axes.set(xlabel=f"Threshold probability{kinds}", ylabel="Net benefit")
        axes.set(xlim=(0, top), ylim=(-0.12 * highest, 1.08 * highest))
        legend(axes, handles, loc="upper right")

    return panel
