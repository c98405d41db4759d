"""Reading a file's cells as a model's fit read them."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import polars as pl

from logit_sql.engines.polars_table import PolarsTable
from logit_sql.expr.schema import UNREAD, Schema
from logit_sql.expr.to_polars import named
from logit_sql.io.cells import Cells
from logit_sql.io.needs import Needs

NUMBER_FORMS = ("integer", ".", ",")
_UNSEEN = -(2**63) + 1  # stands in for a new code. Null would not do, since a null key may be a group.


class AsFitted:
    """Gives batches of cells their types, keeping apart what the model tells apart."""

    def __init__(self, needs: Needs, names: Collection[str]) -> None:
        used, prefix = needs.used(list(names)), Schema(dict.fromkeys(names, UNREAD)).prefix
        self._blank_is_level = {name for name in used if "" in needs.levels(name)}
        self._decimals = {name: d for name in used if (d := needs.spelling(name).code_decimals) is not None}
        self._twins = {name: f"{prefix}written{i}" for i, name in enumerate(self._decimals)}
        # A word such as NA may be a name, and the model has no say in a column that it does not know.
        self.carried = {name for name in names if needs.scoring and name not in used and not needs.as_fitted(name)}

    def typed(self, batch: Mapping[str, Cells], forms: Mapping[str, str]) -> pl.DataFrame:
        columns = {}
        for name, cells in batch.items():
            form = forms[name]
            if name in self.carried and form in ("text", "unsettled"):
                columns[name] = cells.written.set(cells.written == "", None)
                continue
            columns[name] = values = cells.as_form(form)
            if name in self._blank_is_level and form == "text":
                columns[name] = values.set((cells.written == "").fill_null(False), "")
            elif name in self._twins and form in NUMBER_FORMS:
                is_new = cells.spelled_otherwise("," if form == "," else ".", self._decimals[name])
                columns[name] = values.set(is_new & values.is_not_null(), _UNSEEN)
                columns[self._twins[name]] = cells.written.set(values.is_null(), None)
        return pl.DataFrame(columns)

    def table(self, frame: pl.DataFrame | pl.LazyFrame, all_names: list[str]) -> PolarsTable:
        """A column of numbers that holds a code such as 042 is output as it was written."""
        table = PolarsTable.of(frame, all_names)
        twins = {name: twin for name, twin in self._twins.items() if twin in table.schema.types}
        if not twins:
            return table
        has_new = table.lazy.select((named(name) == _UNSEEN).any() for name in twins).collect(engine="streaming")
        types = {name: found for name, found in table.schema.types.items() if name not in twins.values()}
        types |= {name: replace(types[name], written=twin) for name, twin in twins.items() if has_new[name].item()}
        idle = [twin for name, twin in twins.items() if not types[name].written]
        return replace(table, lazy=table.lazy.drop(idle), schema=Schema(types))
