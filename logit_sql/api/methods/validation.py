"""The figures by which a prediction model is validated. With several classes, each is judged against the rest."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa

from logit_sql.api.calling import suggests_keywords
from logit_sql.api.methods.base import FitBase
from logit_sql.api.typedefs import Connection, Data, Values


class ValidationMethods(FitBase):
    @suggests_keywords
    def performance(
        self, by: str | Sequence[str] | None = None, *, data: Data | None = None, con: Connection | None = None
    ) -> pa.Table:
        """Discrimination and calibration, with errors that follow the fit's weights and clusters.

        Parameters
        ----------
        by : str or list of str, optional
            Columns, or expressions such as "month(d)". They come first in the result, after any group keys.
        data, con : optional
            Other rows than the fit's own, such as held-out ones, given as to `logit_sql.fit`.

        Returns
        -------
        pyarrow.Table
            A row for each value of `by`. A measure is null where it has no finite value, as with only one outcome.

            - `n`, `n_events`: the observations judged, and the events among them
            - `auc`, `auc_std_error`, `auc_low`, `auc_high`: the area under the ROC curve, with DeLong's error
            - `gini`, `ks`, `average_precision`: 2 AUC - 1, the Kolmogorov-Smirnov distance, and precision over recall
            - `brier`, `log_loss`: mean losses
            - `observed`, `predicted`: the rate of events, and the mean prediction
            - `calibration_intercept`, `calibration_intercept_low`, `calibration_intercept_high`: the shift in
              log-odds that would make those two equal; above 0, the predictions are too low
            - `calibration_slope`, `calibration_slope_low`, `calibration_slope_high`: the outcome's slope on the
              predicted log-odds; below 1, the predictions are too extreme
            - `outcome`: the class, in a model with several
            - `n_unscored`: rows of `data` that were left out because they get no score

        Examples
        --------
        >>> students = pl.read_csv("examples/students.csv")
        >>> fit = logit_sql.fit(students.head(300), "result ~ hours + gender", event="Passed")
        >>> held_out = fit.performance(by="gender", data=students.tail(100))
        >>> pl.DataFrame(held_out).select("gender", "n", pl.col("auc").round(2)).rows()
        [('Female', 53, 0.64), ('Male', 47, 0.79)]
        """
        return self.table("performance", data, con, by=by)

    @suggests_keywords
    def lift(self, bins: int = 10, *, data: Data | None = None, con: Connection | None = None) -> pa.Table:
        """Gains and lift, by quantile of the prediction, highest first.

        Parameters
        ----------
        bins : int, default 10
            The number of parts to cut the rows into. Tied cuts are merged.
        data, con : optional
            Other rows than the fit's own, such as held-out ones, given as to `logit_sql.fit`.

        Returns
        -------
        pyarrow.Table
            A row for each bin.

            - `bin`, `low`, `high`, `n`: its number, its least and greatest prediction, and its observations
            - `predicted`, `observed`, `lift`: the mean prediction, the rate of events, and that over the rate in all
            - `share`, `gain`: the shares of all rows, and of all events, in this bin and those before it
            - `cumulative_lift`: the gain over the share
            - `outcome`: the class, in a model with several
            - `n_unscored`: rows of `data` that were left out because they get no score

        Examples
        --------
        >>> fit = logit_sql.fit("examples/students.csv", "result ~ hours + gender", event="Passed")
        >>> pl.DataFrame(fit.lift(bins=4)).select(pl.col("share", "gain").round(2)).row(0)
        (0.24, 0.42)
        """
        return self.table("lift", data, con, bins=bins)

    @suggests_keywords
    def decision_curve(
        self, thresholds: Values | None = None, *, data: Data | None = None, con: Connection | None = None
    ) -> pa.Table:
        """The net benefit of treating the rows whose probability is above each threshold.

        Parameters
        ----------
        thresholds : list of float, optional
            Between 0 and 1. Without them, 0.01 to 0.99 in steps of 0.01.
        data, con : optional
            Other rows than the fit's own, such as held-out ones, given as to `logit_sql.fit`.

        Returns
        -------
        pyarrow.Table
            A row for each threshold.

            - `threshold`: the probability above which a row is treated
            - `net_benefit`: true positives, less false positives times the threshold's odds, as a share of all rows
            - `treat_all`, `treat_none`: the net benefit of treating every row, and none
            - `treated`: the share of rows above the threshold
            - `avoided`: the net share of rows that are spared a needless treatment, against treating all
            - `outcome`: the class, in a model with several
            - `n_unscored`: rows of `data` that were left out because they get no score

        Examples
        --------
        >>> fit = logit_sql.fit("examples/students.csv", "result ~ hours + gender", event="Passed")
        >>> pl.DataFrame(fit.decision_curve([0.2])).select(pl.col("net_benefit", "treat_all").round(2)).rows()
        [(0.11, 0.03)]
        """
        return self.table("decision_curve", data, con, thresholds=thresholds)
