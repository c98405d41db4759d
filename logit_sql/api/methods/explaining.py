"""A fit as a summary, plots and a report."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from logit_sql.api.calling import suggests_keywords
from logit_sql.api.methods.base import FitBase
from logit_sql.api.typedefs import At, Connection, Data, FilePath, Value
from logit_sql.model import storage
from logit_sql.report.summary import summary

if TYPE_CHECKING:
    from logit_sql.report.plots import Plot


class ExplainingMethods(FitBase):
    @suggests_keywords
    def summary(self, scale: Literal["odds_ratios", "coefficients"] = "odds_ratios") -> str:
        """The fit as text, as `print(fit)` shows it.

        Parameters
        ----------
        scale : {"odds_ratios", "coefficients"}, default "odds_ratios"
            What the table shows. A model without odds ratios shows coefficients.

        Returns
        -------
        str
            The estimates, statistics and warnings, of the first ten groups if there are more.

        Examples
        --------
        >>> fit = logit_sql.fit("examples/students.csv", "result ~ hours + gender", event="Passed")
        >>> print(fit.summary("coefficients"))
        Logistic regression of result = Passed (against Failed)
        result ~ hours + gender
        400 rows, 91 events
        ...
        """
        return summary(self.model, scale)

    __str__ = __repr__ = summary

    def _repr_html_(self) -> str:
        from logit_sql.report.report import notebook_view

        return notebook_view(self.model)

    @suggests_keywords
    def plot(
        self,
        kind: Literal[
            "forest", "curve", "odds_ratio_curve", "penalty_path", "roc", "calibration", "thresholds"
        ] = "forest",
        path: FilePath | None = None,
        *,
        variable: str | None = None,
        against: float | None = None,
        by: str | None = None,
        at: At | None = None,
        group: Value | Sequence[Value | None] | None = None,
        data: Data | None = None,
        con: Connection | None = None,
    ) -> Plot:
        """Draw the fit from aggregates.

        Parameters
        ----------
        kind : {"forest", "curve", "odds_ratio_curve", "penalty_path", "roc", "calibration", "thresholds"}
            The estimates (the default), the probability along a predictor, the odds ratio along one, held-out loss
            against a penalty's strength, the ROC curve, observed against predicted rates, or both error rates by
            threshold.
        path : str or path, optional
            Also save the plot here, as .svg, .png or .pdf.
        variable : str, optional
            With either curve, the predictor on the horizontal axis. By default, the first with a spline or polynomial.
        against : float, optional
            With kind="odds_ratio_curve", the value that the others are compared with. By default, a central one.
        by : str, optional
            With either curve, a predictor whose levels get a curve each; a number gets a low, middle and high one.
        at : mapping, optional
            With either curve, values at which other predictors are held. Several values give a curve each.
        group : value or list of values, optional
            The keys of the only group to draw. By default, each of the first six gets a panel.
        data, con : optional
            Other rows than the fit's own, such as held-out ones, given as to `logit_sql.fit`.

        Returns
        -------
        Plot
            It shows in a notebook, and has `save(path)` and the Matplotlib `figure`.

        Examples
        --------
        >>> fit = logit_sql.fit("examples/students.csv", "result ~ hours + gender", event="Passed")
        >>> fit.plot("curve", "curve.svg", variable="hours").figure.axes[0].get_xlabel()
        'hours'
        """
        from logit_sql.report.plots import draw

        given = {"variable": variable, "against": against, "by": by, "at": at}  # other kinds refuse them by name
        arguments = {name: value for name, value in given.items() if value is not None}
        with self._analysis(data, con, other_rows=True) as analysis:
            plot = draw(analysis, kind, group, **arguments)
        if path is not None:
            plot.save(path)
        return plot

    @suggests_keywords
    def report(self, path: FilePath, data: Data | None = None, *, con: Connection | None = None) -> None:
        """Write the interpretation, tables, plots and checks as one HTML file, with no scripts or network requests.

        Parameters
        ----------
        path : str or path
            An existing file is replaced only once the new one is whole.
        data, con : optional
            The rows that were fitted, given as to `logit_sql.fit`, if the model was loaded or they have moved.

        Examples
        --------
        >>> from pathlib import Path
        >>> fit = logit_sql.fit("examples/students.csv", "result ~ hours + gender", event="Passed")
        >>> fit.report("report.html")
        >>> "gender" in Path("report.html").read_text("utf-8")
        True
        """
        from logit_sql.report.report import report

        with self._analysis(data, con) as analysis:
            page = report(analysis)
        with storage.replacing(path) as draft:
            draft.write_text(page, "utf-8")
