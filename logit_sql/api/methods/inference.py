"""Tests of a fit's terms, and the size of their effects."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

import pyarrow as pa

from logit_sql.api.calling import suggests_keywords
from logit_sql.api.methods.base import FitBase
from logit_sql.api.typedefs import At, Connection, Data


class InferenceMethods(FitBase):
    @suggests_keywords
    def term_tests(
        self,
        test: Literal["likelihood_ratio", "wald"] | None = None,
        *,
        data: Data | None = None,
        con: Connection | None = None,
    ) -> pa.Table:
        """A type II test of each formula term, with all of a factor's levels together.

        Parameters
        ----------
        test : {"likelihood_ratio", "wald"}, optional
            The default is the likelihood-ratio test. With robust errors, only the Wald test applies. With `absorb` or a
            random intercept, Wald is the default, since each likelihood ratio takes a whole new fit.
        data, con : optional
            The rows that were fitted, given as to `logit_sql.fit`, if the model was loaded or they have moved.

        Returns
        -------
        pyarrow.Table
            A row for each term.

            - `variable`: the term
            - `statistic`, `df`, `p_value`: the test that it adds nothing
            - `test`: which test was used

        Examples
        --------
        >>> fit = logit_sql.fit("examples/students.csv", "result ~ hours + gender", event="Passed")
        >>> pl.DataFrame(fit.term_tests()).select("variable", pl.col("statistic").round(1), "df").rows()
        [('hours', 31.7, 1), ('gender', 21.8, 1)]
        """
        return self.table("term_tests", data, con, test=test)

    @suggests_keywords
    def omnibus_tests(self, *, data: Data | None = None, con: Connection | None = None) -> pa.Table:
        """The tests of the whole model against the null model.

        Parameters
        ----------
        data, con : optional
            The rows that were fitted, given as to `logit_sql.fit`, if the model was loaded or they have moved.

        Returns
        -------
        pyarrow.Table
            A row for each test. With robust errors, there is only the Wald test.

            - `test`: "likelihood_ratio", "wald" or "score"
            - `statistic`, `df`, `p_value`: its result

        Examples
        --------
        >>> fit = logit_sql.fit("examples/students.csv", "result ~ hours + gender", event="Passed")
        >>> pl.DataFrame(fit.omnibus_tests()).select("test", pl.col("statistic").round(1)).rows()
        [('likelihood_ratio', 50.8), ('wald', 41.6), ('score', 47.4)]
        """
        return self.table("omnibus_tests", data, con)

    @suggests_keywords
    def marginal_effects(
        self, at: At | None = None, *, data: Data | None = None, con: Connection | None = None
    ) -> pa.Table:
        """Each numeric column's average slope, and each level's average change, in probability.

        Slopes go through transforms and interactions. A Boolean or 0/1 column changes from 0 to 1.

        Parameters
        ----------
        at : mapping, optional
            A value at which to hold each of some predictors. The others are averaged over the rows.
        data, con : optional
            Other rows than the fit's own, such as held-out ones, given as to `logit_sql.fit`.

        Returns
        -------
        pyarrow.Table
            A row for each numeric column and each level but the reference.

            - `term`: the column or level
            - `estimate`, `std_error`, `conf_low`, `conf_high`: its effect, by the delta method
            - `statistic`, `p_value`: the test of no effect
            - `outcome`: the class, in a model with several
            - `n_unscored`: rows of `data` that were left out because they get no score

        Examples
        --------
        >>> fit = logit_sql.fit("examples/students.csv", "result ~ hours + gender", event="Passed")
        >>> pl.DataFrame(fit.marginal_effects()).select("term", pl.col("estimate").round(3)).rows()
        [('hours', 0.027), ('gender[Male]', -0.185)]
        """
        return self.table("marginal_effects", data, con, at=at)

    @suggests_keywords
    def adjusted_probabilities(
        self, at: At | None = None, *, data: Data | None = None, con: Connection | None = None
    ) -> pa.Table:
        """The average probability with some predictors set to chosen values.

        Parameters
        ----------
        at : mapping, optional
            A value or a list of values for each of some predictors. The others are averaged over the rows.
        data, con : optional
            Other rows than the fit's own, such as held-out ones, given as to `logit_sql.fit`.

        Returns
        -------
        pyarrow.Table
            A row for each combination of values.

            - `at`: the combination, as text
            - `estimate`, `std_error`, `conf_low`, `conf_high`: the probability
            - `outcome`: the class, in a model with several
            - `n_unscored`: rows of `data` that were left out because they get no score

        Examples
        --------
        >>> fit = logit_sql.fit("examples/students.csv", "result ~ hours + gender", event="Passed")
        >>> found = fit.adjusted_probabilities(at={"hours": [5, 15]})
        >>> pl.DataFrame(found).select("at", pl.col("estimate").round(2)).rows()
        [('hours = 5', 0.11), ('hours = 15', 0.41)]
        """
        return self.table("adjusted_probabilities", data, con, at=at)

    @suggests_keywords
    def risk_contrasts(
        self, at: At | None = None, *, data: Data | None = None, con: Connection | None = None
    ) -> pa.Table:
        """Adjusted risk differences and risk ratios.

        Parameters
        ----------
        at : mapping, optional
            Values for some predictors. With several combinations, each is compared with the first. Otherwise
            each level is compared with its reference, and each 0/1 column's 1 with its 0.
        data, con : optional
            Other rows than the fit's own, such as held-out ones, given as to `logit_sql.fit`.

        Returns
        -------
        pyarrow.Table
            Two rows for each comparison.

            - `term`: what is compared
            - `measure`: "risk_difference" or "risk_ratio"
            - `estimate`, `std_error`, `conf_low`, `conf_high`: its size, by the delta method
            - `statistic`, `p_value`: the test of equal risks
            - `outcome`: the class, in a model with several
            - `n_unscored`: rows of `data` that were left out because they get no score

        Examples
        --------
        >>> fit = logit_sql.fit("examples/students.csv", "result ~ hours + gender", event="Passed")
        >>> pl.DataFrame(fit.risk_contrasts()).select("term", "measure", pl.col("estimate").round(2)).rows()
        [('gender[Male]', 'risk_difference', -0.19), ('gender[Male]', 'risk_ratio', 0.41)]
        """
        return self.table("risk_contrasts", data, con, at=at)

    @suggests_keywords
    def odds_ratios(
        self,
        variable: str | None = None,
        per: Mapping[str, float] | None = None,
        at: At | None = None,
        against: At | None = None,
        *,
        data: Data | None = None,
        con: Connection | None = None,
    ) -> pa.Table:
        """Odds ratios per chosen unit, between values, and within interactions. Only for models of the log-odds.

        A column in a spline or polynomial has no one ratio per unit. By default, a low and a high value of it are
        compared with a middle one.

        Parameters
        ----------
        variable : str, optional
            The only predictor wanted.
        per : mapping, optional
            The increase in each numeric predictor that its ratio is for. The default is 1.
        at : mapping, optional
            Values of the predictors that it interacts with. Levels of the factor itself are compared with the
            first one named.
        against : mapping, optional
            A value of a predictor, with which each of its values in `at` is compared.
        data, con : optional
            Every check takes them, but the ratios do not depend on other rows.

        Returns
        -------
        pyarrow.Table
            A row for each predictor or level, at each level of a factor that it interacts with.

            - `term`, `at`, `per`: what is compared, where the ratio holds, and the unit if it has one
            - `odds_ratio`, `odds_ratio_low`, `odds_ratio_high`: with a profile interval on a Firth or profile fit
            - `p_value`: the test that the ratio is 1
            - `outcome`: the class that a multinomial ratio compares with the baseline

        Examples
        --------
        >>> fit = logit_sql.fit("examples/students.csv", "result ~ hours + gender", event="Passed")
        >>> found = fit.odds_ratios("hours", per={"hours": 5})
        >>> pl.DataFrame(found).select("term", "per", pl.col("odds_ratio").round(2)).rows()
        [('hours', 5.0, 2.45)]
        """
        return self.table("odds_ratios", data, con, variable=variable, per=per, at=at, against=against)

    @suggests_keywords
    def odds_ratio_curve(
        self,
        variable: str | None = None,
        against: At | None = None,
        at: At | None = None,
        points: int = 50,
        *,
        data: Data | None = None,
        con: Connection | None = None,
    ) -> pa.Table:
        """The odds ratio along a numeric predictor, against one of its values. Only for models of the log-odds.

        Parameters
        ----------
        variable : str, optional
            The predictor. The default is each column in a spline or polynomial, or else each continuous one.
        against : mapping, optional
            The predictor's value at which the ratio is 1. The default is near the middle of its values.
        at : mapping, optional
            Values of the predictors that it interacts with, and of the predictor itself in place of `points`.
        points : int, default 50
            How many evenly spaced values to take from the range that was fitted.
        data, con : optional
            Every check takes them, but the ratios do not depend on other rows.

        Returns
        -------
        pyarrow.Table
            A row for each value, at each level of a factor that the predictor interacts with.

            - `variable`, `value`, `against`, `at`: what is compared, and where the ratio holds
            - `odds_ratio`, `odds_ratio_low`, `odds_ratio_high`: with a profile interval on a Firth or profile fit
            - `outcome`: the class that a multinomial ratio compares with the baseline

        Examples
        --------
        >>> fit = logit_sql.fit("examples/students.csv", "result ~ ns(hours, 3)", event="Passed")
        >>> found = fit.odds_ratio_curve(against={"hours": 10}, at={"hours": [10, 15]})
        >>> pl.DataFrame(found).select("value", pl.col("odds_ratio") > 1).rows()
        [(10.0, False), (15.0, True)]
        """
        return self.table("odds_ratio_curve", data, con, variable=variable, against=against, at=at, points=points)

    @suggests_keywords
    def effective_level(
        self,
        variable: str | None = None,
        probability: float = 0.5,
        at: At | None = None,
        *,
        data: Data | None = None,
        con: Connection | None = None,
    ) -> pa.Table:
        """The value of a predictor at which a probability is reached, such as a median dose. Binary models only.

        Parameters
        ----------
        variable : str, optional
            A numeric predictor. It must be named if the model has several.
        probability : float, default 0.5
            The probability to reach.
        at : mapping, optional
            Values of other predictors. The remaining design columns are at their means.
        data, con : optional
            Other rows than the fit's own, such as held-out ones, given as to `logit_sql.fit`.

        Returns
        -------
        pyarrow.Table
            A row for each combination in `at`.

            - `variable`, `at`, `probability`: what was asked
            - `estimate`, `std_error`, `conf_low`, `conf_high`: the predictor's value
            - `slope`: the change in probability for each unit of the predictor there
            - `n_unscored`: rows of `data` that were left out because they get no score

        Examples
        --------
        >>> fit = logit_sql.fit("examples/students.csv", "result ~ hours + gender", event="Passed")
        >>> found = fit.effective_level("hours", at={"gender": ["Female", "Male"]})
        >>> pl.DataFrame(found).select("at", pl.col("estimate").round(1)).rows()
        [('gender = Female', 14.0), ('gender = Male', 20.8)]
        """
        return self.table("effective_level", data, con, variable=variable, probability=probability, at=at)
