"""Watching a model in use."""

from __future__ import annotations

import pyarrow as pa

from logit_sql.api.calling import suggests_keywords
from logit_sql.api.methods.base import FitBase
from logit_sql.api.typedefs import Connection, Data


class MonitoringMethods(FitBase):
    @suggests_keywords
    def stability(self, data: Data | None = None, *, con: Connection | None = None) -> pa.Table:
        """How far new rows have moved from the fitted ones: the population stability index (PSI).

        The fitted rows' shares are saved in the model, and the new rows need no outcome. A number is cut at its fitted
        deciles, and a factor by level. Gaps and unseen levels have bins of their own.

        Parameters
        ----------
        data, con : optional
            The new rows, given as to `logit_sql.fit`. Without them, the fit's source as it is now.

        Returns
        -------
        pyarrow.Table
            A row for the score, and one for each predictor.

            - `variable`: "(score)" for the predicted probability, or the predictor
            - `psi`: the sum over the bins of (actual - expected) * log(actual / expected)
            - `shift`, `flagged`: "small", "moderate" from 0.1, or "large" from 0.25, which is flagged
            - `n`, `n_fitted`: the new and the fitted observations
            - `pooled`: whether all groups are compared as one, as they are past 100 groups
            - `outcome`: the class whose probability is the score, in a model with several

        Examples
        --------
        >>> students = pl.read_csv("examples/students.csv")
        >>> fit = logit_sql.fit(students, "result ~ hours + gender", event="Passed")
        >>> keener = students.select(pl.col("hours") + 5, "gender")
        >>> fit.stability(keener)["shift"].to_pylist()
        ['large', 'large', 'small']
        """
        return self.table("stability", data, con)

    @suggests_keywords
    def stability_bins(self, data: Data | None = None, *, con: Connection | None = None) -> pa.Table:
        """The bins behind `stability`, which show where the rows have moved.

        Parameters
        ----------
        data, con : optional
            As in `stability`.

        Returns
        -------
        pyarrow.Table
            A row for each bin that holds fitted or new rows.

            - `variable`, `pooled`, `outcome`: as in `stability`
            - `bin`, `label`: the bin's position from 1, and its range or level
            - `low`, `high`: a number's bin holds the values above `low`, up to `high`
            - `expected`, `actual`: the shares of the fitted and of the new rows
            - `psi`: the bin's part of the index

        Examples
        --------
        >>> fit = logit_sql.fit("examples/students.csv", "result ~ gender", event="Passed")
        >>> bins = pl.DataFrame(fit.stability_bins(pl.DataFrame({"gender": ["Male", "Other"]})))
        >>> bins.filter(variable="gender").select("label", "actual").rows()
        [('Female', 0.0), ('Male', 0.5), ('(unseen)', 0.5)]
        """
        return self.table("stability_bins", data, con)
