"""Checks of what a model assumes."""

from __future__ import annotations

from typing import Literal

import pyarrow as pa

from logit_sql.api.calling import suggests_keywords
from logit_sql.api.methods.base import FitBase
from logit_sql.api.typedefs import Connection, Data


class AssumptionMethods(FitBase):
    @suggests_keywords
    def collinearity(self, *, data: Data | None = None, con: Connection | None = None) -> pa.Table:
        """Each term's generalised variance inflation factor.

        Parameters
        ----------
        data, con : optional
            Every check takes them, but this one reads no rows.

        Returns
        -------
        pyarrow.Table
            A row for each term.

            - `variable`, `df`: the term, and its number of coefficients
            - `vif`: Fox and Monette's generalised factor
            - `flagged`: whether that is above 10 for each of the term's columns

        Examples
        --------
        >>> fit = logit_sql.fit("examples/students.csv", "result ~ hours + gender", event="Passed")
        >>> pl.DataFrame(fit.collinearity()).select("variable", pl.col("vif").round(2), "flagged").rows()
        [('hours', 1.02, False), ('gender', 1.02, False)]
        """
        return self.table("collinearity", data, con)

    @suggests_keywords
    def correlations(self, *, data: Data | None = None, con: Connection | None = None) -> pa.Table:
        """Correlations between the design columns of different terms.

        Parameters
        ----------
        data, con : optional
            Other rows than the fit's own, such as held-out ones, given as to `logit_sql.fit`.

        Returns
        -------
        pyarrow.Table
            A row for each pair.

            - `term`, `other_term`, `correlation`: the columns, and their correlation
            - `flagged`: whether its size is 0.90 or more
            - `n_unscored`: rows of `data` that were left out because they get no score

        Examples
        --------
        >>> fit = logit_sql.fit("examples/students.csv", "result ~ hours + gender", event="Passed")
        >>> pl.DataFrame(fit.correlations()).select("term", "other_term", pl.col("correlation").round(2)).rows()
        [('hours', 'gender[Male]', 0.02)]
        """
        return self.table("correlations", data, con)

    @suggests_keywords
    def outliers(self, *, data: Data | None = None, con: Connection | None = None) -> pa.Table:
        """For each numeric predictor, the values more than 3.29 standard deviations from its mean.

        Parameters
        ----------
        data, con : optional
            Other rows than the fit's own, such as held-out ones, given as to `logit_sql.fit`.

        Returns
        -------
        pyarrow.Table
            A row for each numeric predictor.

            - `variable`, `mean`, `std_dev`: the predictor, and its centre and spread
            - `max_abs_z`: how far out its most extreme value is, in standard deviations
            - `n_flagged`, `flagged`: how many values are beyond 3.29, and whether any is
            - `n_unscored`: rows of `data` that were left out because they get no score

        Examples
        --------
        >>> fit = logit_sql.fit("examples/students.csv", "result ~ hours + attendance", event="Passed")
        >>> pl.DataFrame(fit.outliers()).select("variable", "n_flagged").rows()
        [('hours', 0), ('attendance', 1)]
        """
        return self.table("outliers", data, con)

    @suggests_keywords
    def linearity(self, *, data: Data | None = None, con: Connection | None = None) -> pa.Table:
        """Box and Tidwell's test that each numeric main effect is linear, from a refit with x log x added.

        Parameters
        ----------
        data, con : optional
            The rows that were fitted, given as to `logit_sql.fit`, if the model was loaded or they have moved.

        Returns
        -------
        pyarrow.Table
            A row for each numeric main effect with more than two values, other than a spline or polynomial.

            - `variable`: the predictor
            - `statistic`, `df`, `p_value`: the test of its added term
            - `shift`: what was added to the predictor to make it positive
            - `flagged`: whether the p-value is below 0.05

        Examples
        --------
        >>> fit = logit_sql.fit("examples/students.csv", "result ~ hours + gender", event="Passed")
        >>> pl.DataFrame(fit.linearity()).select("variable", pl.col("p_value").round(2), "flagged").rows()
        [('hours', 0.24, False)]
        """
        return self.table("linearity", data, con)

    @suggests_keywords
    def nonlinearity(
        self,
        test: Literal["likelihood_ratio", "wald"] | None = None,
        *,
        data: Data | None = None,
        con: Connection | None = None,
    ) -> pa.Table:
        """The test of each spline or polynomial against a straight line, in every term that holds it.

        Parameters
        ----------
        test : {"likelihood_ratio", "wald"}, optional
            The default is the likelihood-ratio test, or Wald's with robust errors, with Firth, or without rows.
        data, con : optional
            The rows that were fitted, given as to `logit_sql.fit`, if the model was loaded or they have moved.

        Returns
        -------
        pyarrow.Table
            A row for each spline or polynomial.

            - `variable`: the spline or polynomial
            - `statistic`, `df`, `p_value`: the test that it is a straight line in its argument
            - `test`: which test was used

        Examples
        --------
        >>> fit = logit_sql.fit("examples/students.csv", "result ~ ns(hours, 3)", event="Passed")
        >>> pl.DataFrame(fit.nonlinearity()).select("variable", "df", "test").rows()
        [('ns(hours, 3)', 2, 'likelihood_ratio')]
        """
        return self.table("nonlinearity", data, con, test=test)

    @suggests_keywords
    def learned(self, *, data: Data | None = None, con: Connection | None = None) -> pa.Table:
        """The knots, cuts, means and scales that the formula took from the rows of the fit.

        Parameters
        ----------
        data, con : optional
            Every check takes them, but this one reads no rows.

        Returns
        -------
        pyarrow.Table
            A row for each number.

            - `variable`: the predictor, as the formula has it
            - `kind`: "boundary" or "knot" of a spline, "cut" of bins, "mean" or "std_dev" of `scale`, "centre" or
              "scale" of each degree of a polynomial, or the "fill" that stands in for a missing value
            - `position`, `value`: its place among those of its kind, from 1, and the number

        Examples
        --------
        >>> fit = logit_sql.fit("examples/students.csv", "result ~ ns(hours, knots=[10])", event="Passed")
        >>> pl.DataFrame(fit.learned()).filter(kind="knot").select("position", "value").rows()
        [(1, 10.0)]
        """
        return self.table("learned", data, con)

    @suggests_keywords
    def proportional_odds(self, *, data: Data | None = None, con: Connection | None = None) -> pa.Table:
        """Brant's test that the slopes are the same at every cut of the outcome. Ordinal models only.

        Parameters
        ----------
        data, con : optional
            The rows that were fitted, given as to `logit_sql.fit`, if the model was loaded or they have moved.

        Returns
        -------
        pyarrow.Table
            A row for the whole model, and one for each term.

            - `variable`: what is tested
            - `statistic`, `df`, `p_value`: the test of equal slopes
            - `flagged`: whether the p-value is below 0.05

        Examples
        --------
        >>> students = pl.read_csv("examples/students.csv").with_columns(effort=pl.col("hours") // 7)
        >>> fit = logit_sql.fit(students, "effort ~ attendance + gender", model="ordinal")
        >>> pl.DataFrame(fit.proportional_odds()).select("variable", "flagged").rows()
        [('(Overall)', False), ('attendance', False), ('gender', False)]
        """
        return self.table("proportional_odds", data, con)

    @suggests_keywords
    def sample_size(self, *, data: Data | None = None, con: Connection | None = None) -> pa.Table:
        """The rows that ten events for each slope call for, beside the rows used.

        Parameters
        ----------
        data, con : optional
            The rows that were fitted, given as to `logit_sql.fit`. Only a loaded model with `sampling_weights` and
            several classes needs them.

        Returns
        -------
        pyarrow.Table
            One row.

            - `n`, `n_parameters`, `rate`: the observations, the k slopes, and the share p of the rarer outcome
            - `minimum_n`, `sufficient`: 10k/p, and whether `n` reaches it

        Examples
        --------
        >>> fit = logit_sql.fit("examples/students.csv", "result ~ hours + gender", event="Passed")
        >>> fit.sample_size().select(["n", "minimum_n", "sufficient"]).to_pylist()
        [{'n': 400, 'minimum_n': 88, 'sufficient': True}]
        """
        return self.table("sample_size", data, con)
