"""A fit in plain language, and as a journal's table."""

from __future__ import annotations

from typing import Literal, overload

import pyarrow as pa

from logit_sql.api.calling import suggests_keywords
from logit_sql.api.methods.base import FitBase, to_arrow
from logit_sql.api.typedefs import Connection, Data
from logit_sql.options import Argument

TABLE_FORMAT = Argument("text", "the form of the table", ("arrow", "markdown", "html"))


class PublishingMethods(FitBase):
    def interpret(self) -> str:
        """What the fit says, in plain language.

        Returns
        -------
        str
            Any warning, what is modelled, and each term's direction, size and certainty.

        Examples
        --------
        >>> fit = logit_sql.fit("examples/students.csv", "result ~ hours + gender", event="Passed")
        >>> print(fit.interpret())
        The model
        - It describes the odds of result = Passed rather than Failed...
        """
        from logit_sql.report.interpretation import interpretation

        with self._analysis() as analysis:
            return interpretation(self.model, analysis)

    @overload
    def publication_table(
        self, format: Literal["arrow"] = "arrow", *, data: Data | None = None, con: Connection | None = None
    ) -> pa.Table: ...
    @overload
    def publication_table(
        self, format: Literal["markdown", "html"], *, data: Data | None = None, con: Connection | None = None
    ) -> str: ...
    @suggests_keywords
    def publication_table(
        self,
        format: Literal["arrow", "markdown", "html"] = "arrow",
        *,
        data: Data | None = None,
        con: Connection | None = None,
    ) -> pa.Table | str:
        """Counts, and crude and adjusted odds ratios, as journals print them.

        Parameters
        ----------
        format : {"arrow", "markdown", "html"}, default "arrow"
            A table, or its text.
        data, con : optional
            The rows that were fitted, given as to `logit_sql.fit`, if the model was loaded or they have moved.

        Returns
        -------
        pyarrow.Table or str
            A row for each numeric term and each level, references included.

            - `variable`, `level`, `is_reference`: what the row describes
            - `n`, `n_events`: its observations and events, without sampling weights
            - `crude_odds_ratio`, `crude_low`, `crude_high`, `crude_p_value`: from a fit of the term alone
            - `odds_ratio`, `odds_ratio_low`, `odds_ratio_high`, `p_value`: from the whole model
            - `status`, `outcome`: as in `coefficients`
            - `at`: where the adjusted ratio holds, if it depends on other values

        Examples
        --------
        >>> fit = logit_sql.fit("examples/students.csv", "result ~ hours + gender", event="Passed")
        >>> pl.DataFrame(fit.publication_table()).select("level", "n", pl.col("crude_odds_ratio").round(2)).rows()
        [(None, 400, 1.18), ('Female', 211, None), ('Male', 189, 0.33)]
        """
        from logit_sql.report import publication

        TABLE_FORMAT.checked("format", format)
        frame = self.frame("publication_table", data, con)
        if format == "arrow":
            return to_arrow(frame)
        as_text = publication.as_markdown if format == "markdown" else publication.as_html
        return as_text(self.model, frame)
