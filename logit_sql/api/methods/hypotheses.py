"""The coefficients' covariance, combinations of them, and joint tests."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import pyarrow as pa

from logit_sql.api.calling import suggests_keywords
from logit_sql.api.methods.base import FitBase
from logit_sql.api.typedefs import At, Connection, Data


class HypothesisMethods(FitBase):
    @suggests_keywords
    def covariance(self, *, data: Data | None = None, con: Connection | None = None) -> pa.Table:
        """The covariance of the estimates, robust where the fit's errors are.

        Parameters
        ----------
        data, con : optional
            Not needed, since the model holds it.

        Returns
        -------
        pyarrow.Table
            A row for each ordered pair of coefficients.

            - `term`, `other_term`: the pair
            - `covariance`, `correlation`: null where either has no standard error
            - `outcome`, `other_outcome`: their classes, in a multinomial model

        Examples
        --------
        >>> fit = logit_sql.fit("examples/students.csv", "result ~ hours + gender", event="Passed")
        >>> pl.DataFrame(fit.covariance()).pivot("other_term", index="term", values="covariance").shape
        (3, 4)
        """
        return self.table("covariance", data, con)

    @suggests_keywords
    def contrast(
        self, terms: Mapping[str, float] | None = None, *, data: Data | None = None, con: Connection | None = None
    ) -> pa.Table:
        """A weighted sum of coefficients, with its test and interval by the fit's own method.

        Parameters
        ----------
        terms : mapping
            Each coefficient's weight. A reference level may be named, and counts as zero. In a multinomial model,
            a class and a colon before each name, as in "car:income", choose the equations.
        data, con : optional
            The rows that were fitted, which a loaded model needs only for profile intervals.

        Returns
        -------
        pyarrow.Table
            One row, or one for each equation of a multinomial model.

            - `term`: the sum, written out
            - `estimate`, `std_error`, `statistic`, `p_value`, `conf_low`, `conf_high`: as in `coefficients`
            - `odds_ratio`, `odds_ratio_low`, `odds_ratio_high`, `outcome`: as in `coefficients`
            - `status`: "ok", or why there is no estimate; "absent" where a group lacks a term

        Examples
        --------
        >>> fit = logit_sql.fit("examples/students.csv", "result ~ hours + gender", event="Passed")
        >>> found = fit.contrast({"hours": 5, "gender[Male]": 1})
        >>> pl.DataFrame(found).select("term", pl.col("odds_ratio").round(2)).row(0)
        ('5 * hours + gender[Male]', 0.72)
        """
        return self.table("contrast", data, con, terms=terms)

    @suggests_keywords
    def pairwise(
        self,
        variable: str | None = None,
        *,
        at: At | None = None,
        data: Data | None = None,
        con: Connection | None = None,
    ) -> pa.Table:
        """Every pair of a factor's levels, with p-values that allow for their number.

        Parameters
        ----------
        variable : str, optional
            The factor. It may be left out if the model has only one.
        at : mapping, optional
            The levels to compare, and values for the predictors that the factor interacts with.
        data, con : optional
            The rows that were fitted, which a loaded model needs only for profile intervals.

        Returns
        -------
        pyarrow.Table
            A row for each pair, within each level of any factor that it interacts with.

            - `term`, `variable`, `level`, `other_level`: the level, and the one that it is compared with
            - `at`, `outcome`: where the comparison holds, and in which equation
            - `estimate`, `std_error`, `statistic`, `p_value`, `conf_low`, `conf_high`: of the difference, unadjusted
            - `p_value_holm`: adjusted by Holm's method, over the pairs that share `at` and `outcome`
            - `odds_ratio`, `odds_ratio_low`, `odds_ratio_high`: where the model has odds ratios

        Examples
        --------
        >>> fit = logit_sql.fit("examples/students.csv", "result ~ cut(hours, [5, 10])", event="Passed")
        >>> fit.pairwise().select(["level", "other_level"]).to_pylist()[-1]
        {'level': '(10, inf)', 'other_level': '(5, 10]'}
        """
        return self.table("pairwise", data, con, variable=variable, at=at)

    @suggests_keywords
    def joint_test(
        self, terms: str | Sequence[str] | None = None, *, data: Data | None = None, con: Connection | None = None
    ) -> pa.Table:
        """The Wald test that several coefficients are all zero.

        Parameters
        ----------
        terms : str or list of str
            Coefficients, or whole terms such as a factor. In a multinomial model each is tested in every equation,
            unless a class and a colon come before it.
        data, con : optional
            Not needed, since the model holds its covariance.

        Returns
        -------
        pyarrow.Table
            One row.

            - `terms`: what was tested
            - `statistic`, `df`, `p_value`: null if one of them is separated or has no standard error

        Examples
        --------
        >>> fit = logit_sql.fit("examples/students.csv", "result ~ hours + I(hours^2) + gender", event="Passed")
        >>> fit.joint_test(["hours", "I(hours^2)"])["df"].to_pylist()
        [2]
        """
        return self.table("joint_test", data, con, terms=terms)
