"""The HTML report, and a fit's view in a notebook."""

import base64
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import polars as pl

from logit_sql.errors import DatabaseError, LogitError, SourceChanged
from logit_sql.explain import publication, summary, wording
from logit_sql.explain.html import Grid, render
from logit_sql.explain.interpretation import sections
from logit_sql.explain.wording import Row, figure, p_figure
from logit_sql.inference import assumptions, performance
from logit_sql.inference.analysis import Analysis
from logit_sql.inference.collinearity import collinearity
from logit_sql.inference.publication import publication_table
from logit_sql.results.model import Model

_MOST_ROWS = 60


class Check(NamedTuple):
    title: str
    reading: str
    compute: Callable[[Analysis], pl.DataFrame]
    columns: dict[str, str]
    models: tuple[str, ...] = ("logit", "probit", "multinomial", "ordinal")


_TEST = {"statistic": "Chi-square", "df": "df", "p_value": "p-value"}
_CHECKS = [
    Check(
        "Sample size",
        "A rule of thumb asks for ten of the rarer outcome for each parameter.",
        assumptions.sample_size,
        {"n": "Rows", "n_parameters": "Parameters", "minimum_n": "Rows needed", "sufficient": "Enough"},
    ),
    Check(
        "Collinearity",
        "Variance inflation above 10 means that a term is hard to tell from the others. "
        "That is expected of squares and interactions.",
        lambda analysis: collinearity(analysis.model),
        {"variable": "Term", "vif": "Inflation", "df": "df", "flagged": "Flag"},
    ),
    Check(
        "Correlations",
        "Pairs of predictors that correlate at 0.90 or more.",
        lambda analysis: assumptions.correlations(analysis).filter("flagged"),
        {"term": "Term", "other_term": "With", "correlation": "Correlation"},
    ),
    Check(
        "Outliers",
        "Values more than 3.29 standard deviations from the mean. About one in a thousand is, by chance.",
        assumptions.outliers,
        {"variable": "Predictor", "max_abs_z": "Largest |z|", "n_flagged": "Rows beyond", "flagged": "Flag"},
    ),
    Check(
        "Linearity",
        "Box and Tidwell's test. A small p-value suggests a curve: try a square or a logarithm.",
        assumptions.linearity,
        {"variable": "Predictor", **_TEST, "flagged": "Flag"},
    ),
    Check(
        "Calibration",
        "Hosmer and Lemeshow's test. A small p-value means that predicted and observed rates differ, "
        "which they nearly always do in very large samples.",
        performance.hosmer_lemeshow,
        _TEST,
        ("logit", "probit"),
    ),
    Check(
        "Proportional odds",
        "Brant's test. A small p-value means that a term's odds ratio differs between cuts.",
        assumptions.proportional_odds,
        {"variable": "Term", **_TEST},
        ("ordinal",),
    ),
]


def _attempt(compute: Callable[[], Any]) -> Any:
    """The result, or the reason that this model or its lack of data does not allow one."""
    try:
        return compute()
    except (SourceChanged, DatabaseError):
        raise
    except LogitError as error:
        return str(error)


def _cell(name: str, value: Any) -> str:
    if isinstance(value, bool):
        return ("look" if value else "") if name == "flagged" else "yes" if value else "no"
    if isinstance(value, int | str):
        return value if isinstance(value, str) else f"{value:,}"
    return p_figure(value) if name == "p_value" else figure(value)


def _check_grid(check: Check, rows: list[Row]) -> Grid | str:
    if not rows:
        return "Nothing to report."
    rows = rows if len(rows) <= _MOST_ROWS else sorted(rows, key=lambda row: not row.get("flagged"))
    cells = [[_cell(name, row[name]) for name in check.columns] for row in rows[:_MOST_ROWS]]
    cells += [[f"{len(rows) - _MOST_ROWS:,} more", *[""] * (len(check.columns) - 1)]] * (len(rows) > _MOST_ROWS)
    return Grid([list(check.columns.values()), *cells], sum(isinstance(rows[0][name], str) for name in check.columns))


def _group_view(model: Model, group: int) -> dict[str, Any]:
    found = {name: wording.rows_of(model, table, group) for name, table in model.tables.items()}
    (statistics,) = found["statistics"]
    tables = [summary.coefficient_cells(model, found["coefficients"], odds) for odds in (model.family.has_odds, False)]
    facts = [] if statistics["n"] is None else [summary.size_line(statistics)]
    return {
        "name": model.groups.describe(group),
        "fitted": model.fitted[group],
        "tables": [Grid(cells, cells[0].index("term") + 1) for cells in tables],
        "facts": [
            line for line in (*facts, *summary.fit_lines(model, group, statistics), summary.method_line(model)) if line
        ],
        "warnings": [warning["message"] for warning in found["warnings"][:_MOST_ROWS]],
    }


def _page(template: str, model: Model, views: list[dict[str, Any]]) -> str:
    described = {"title": wording.title(model), "formula": model.spec.formula.text, "has_odds": model.family.has_odds}
    return render(template, groups=views, left_out=wording.groups_left_out(model), **described)


def notebook_view(model: Model) -> str:
    return _page("notebook.html", model, [_group_view(model, group) for group in wording.shown_groups(model)])


def report(analysis: Analysis) -> str:
    from logit_sql.explain import plots

    def image(plot: plots.Plot) -> str:
        return "data:image/svg+xml;base64," + base64.b64encode(plot.to_bytes("svg")).decode()

    model, views = analysis.model, []
    checks = [(c, _attempt(partial(c.compute, analysis))) for c in _CHECKS if model.options.model in c.models]
    panels = {title: _attempt(partial(prepare, analysis)) for title, prepare in plots.PANELS.values()}
    crude = _attempt(partial(publication_table, analysis)) if model.family.has_odds and model.of_term else None
    for group in wording.shown_groups(model):
        view = _group_view(model, group) | {"sections": sections(model, group)}
        if model.fitted[group]:
            rows = partial(wording.rows_of, model, group=group)
            drawn = {title: panel for title, panel in panels.items() if not isinstance(panel, str)}
            view |= {
                "forest": image(plots.forest_plot(model, [group])) if model.of_term else None,
                "plots": {
                    title: image(plots.panel_plot(model, title, panel, [group])) for title, panel in drawn.items()
                },
                "no_plots": list(dict.fromkeys(panel for panel in panels.values() if isinstance(panel, str))),
                "crude": publication.grid(model, rows(crude)) if isinstance(crude, pl.DataFrame) else crude,
                "checks": [
                    (c, found if isinstance(found, str) else _check_grid(c, rows(found))) for c, found in checks
                ],
            }
        views.append(view)
    return _page("report.html", model, views)
