"""The variance of a random intercept."""

from __future__ import annotations

import pyarrow as pa

from logit_sql.api.calling import suggests_keywords
from logit_sql.api.methods.base import FitBase
from logit_sql.api.typedefs import Connection, Data


class VarianceMethods(FitBase):
    @suggests_keywords
    def variance_components(self, *, data: Data | None = None, con: Connection | None = None) -> pa.Table:
        """How much the levels of a random intercept differ, and whether they differ at all. It needs no rows.

        Parameters
        ----------
        data, con : optional
            Accepted as by every check, and not read.

        Returns
        -------
        pyarrow.Table
            One row. The intervals come from the profile likelihood, and may start at a variance of zero.

            - `variable`, `n_levels`: the factor, and its levels in the rows used
            - `std_dev`, `std_dev_low`, `std_dev_high`, `variance`: of the levels' effects on the linear predictor
            - `icc`, `icc_low`, `icc_high`: the levels' share of the variance on the link's latent scale
            - `median_odds_ratio`, `median_odds_ratio_low`, `median_odds_ratio_high`: for logit, the median ratio
              of the higher odds to the lower between like rows of two levels
            - `statistic`, `p_value`: the likelihood-ratio test against the model without the random intercept

        Examples
        --------
        >>> wards = pl.DataFrame({"ward": range(12), "infected": [1, 9, 4, 2, 12, 5, 0, 7, 3, 15, 6, 2], "beds": 20})
        >>> fit = logit_sql.fit(wards, "infected ~ (1 | ward)", trials="beds")
        >>> round(fit.variance_components()["std_dev"][0].as_py(), 1)
        1.2
        """
        return self.table("variance_components", data, con)
