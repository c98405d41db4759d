"""From the cells of text files or sheets to a table with types."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import polars as pl

from logit_sql import execution
from logit_sql.aggregate.passes import in_lanes
from logit_sql.engines.polars_table import PolarsTable
from logit_sql.expr.schema import Spelling
from logit_sql.io import cells
from logit_sql.io.as_fitted import NUMBER_FORMS, AsFitted
from logit_sql.io.cells import Cells, Reading
from logit_sql.io.delimited import DelimitedFile
from logit_sql.io.needs import Needs, matching, same_columns
from logit_sql.io.sheets import Sheet
from logit_sql.io.spool import Spool
from logit_sql.io.totals import refuse_totals
from logit_sql.options import Options


def read_cells(files: Sequence[DelimitedFile | Sheet], needs: Needs, options: Options) -> PolarsTable:
    reader = _Reader(files, needs, options)
    table = reader.table()
    if not needs.fitted and not needs.carry_others:
        refuse_totals(table, files, reader.heights, needs, options)
    return table


class _Reader:
    def __init__(self, files: Sequence[DelimitedFile | Sheet], needs: Needs, options: Options) -> None:
        self._files, self._options, self._grid = files, options, files[0].grid
        self.heights: list[int] = []  # of each file, once it is read
        self._all_names = needs.shown(self._grid.names, self._grid.has_row_labels)
        self._names = needs.read(self._all_names)
        self._used = set(needs.used(self._names))
        self._text = set(matching(needs.text, self._names))
        # Whatever passes through to the output may be a code too.
        self._codes = set(self._names) - self._used
        self._codes |= {name for name in matching(needs.codes, self._names) if not needs.as_fitted(name)}
        self._missing = {
            name: cells.missing_marks(options.null_values, cells.MISSING, needs.levels(name))
            for name in self._grid.names
        }
        self._as_fitted = AsFitted(needs, self._names)
        # A sheet's numbers come with a point, whatever the fit's file had.
        self._fitted_comma = isinstance(files[0], DelimitedFile) and any(
            needs.spelling(name).decimal_comma for name in self._used
        )

    def table(self) -> PolarsTable:
        # Rows are kept in the forms that the first batch suggests. If a later one disagrees, the file is read again.
        found = dict.fromkeys(self._names, Reading(empty=True))
        spool: Spool | None = Spool()
        forms = None
        worded: set[str] = set()  # carried columns with a cell such as NA, while they have no other
        for batch, readings in in_lanes(self._examined, self._batches(), min(2, execution.current().cores)):
            found = {name: found[name].merged(readings[name]) for name in self._names}
            empty = {name for name in self._as_fitted.carried if found[name].empty}
            worded = {name for name in empty if name in worded or (batch[name].written != "").any()}
            before, forms = forms, self._forms(found) | dict.fromkeys(worded, "text")
            if spool and before in (None, forms):
                spool.add(self._as_fitted.typed(batch, forms))
            else:
                spool = None
        assert forms is not None
        for name in self._names:
            if forms[name] == "unsettled" and name in self._used:
                raise cells.unsettled(name, found[name])
        if spool is None:
            spool = Spool()
            for batch in self._batches():
                spool.add(self._as_fitted.typed(batch, forms))
        table = self._as_fitted.table(spool.frame(), self._all_names)
        has_comma = self._options.decimal == "," or "," in forms.values()
        if not has_comma and self._grid.separator != "," and not any(reading.marked for reading in found.values()):
            has_comma = self._marks_in_head == {","}
        types = {
            n: replace(table.schema[n], odd_cell=found[n].odd, spelling=self._spelling(n, found[n], form, has_comma))
            for n, form in forms.items()
        }
        return table.describing(types).trimmed()

    def _spelling(self, name: str, found: Reading, form: str, has_comma: bool) -> Spelling:
        is_code = name in self._codes and name in self._used
        if form not in NUMBER_FORMS:
            return Spelling(missing=tuple(self._missing[name]) if is_code else ())
        return Spelling(has_comma, found.fixed_decimals("," if form == "," else ".") if is_code else None)

    def _batches(self) -> Iterator[dict[str, Cells]]:
        """At least one, so that a file with no rows still has columns."""
        is_empty, self.heights = True, [0] * len(self._files)
        for i, file in enumerate(self._files):
            own = same_columns(self._names, file.grid.names, file.path)
            for columns in file.batches([file.grid.names.index(name) for name in own]):
                is_empty = False
                self.heights[i] += len(columns[0])
                yield {name: Cells(raw, self._missing[name]) for name, raw in zip(self._names, columns)}
        if is_empty:
            yield {name: Cells(pl.Series(dtype=pl.String), self._missing[name]) for name in self._names}

    def _examined(self, _lane: int, batch: dict[str, Cells]) -> tuple[dict[str, Cells], dict[str, Reading]]:
        return batch, {n: Reading() if n in self._text else c.reading(n in self._codes) for n, c in batch.items()}

    @cached_property
    def _marks_in_head(self) -> set[str]:
        """Columns that are not read may still cast doubt on the decimal mark."""
        return cells.evident_marks(Cells(raw, self._missing[raw.name]).reading(False) for raw in self._grid.head())

    def _forms(self, found: dict[str, Reading]) -> dict[str, str]:
        shown: set[str] = set()  # by any column
        settled: set[str] = set()
        if self._options.decimal:
            shown = settled = {self._options.decimal}
        elif any(reading.ambiguous for reading in found.values()):
            # In a column that is not used as an amount, 1,2 may be two answers. It raises a doubt, but settles none.
            shown = self._marks_in_head | cells.evident_marks(found.values())
            amounts = cells.evident_marks(found[name] for name in self._used - self._codes)
            settled = amounts if amounts == shown else set()
            if self._fitted_comma and self._grid.separator != "," and "." not in shown:
                shown = settled = {","}
            elif self._fitted_comma and not settled:  # the file may be from another program than the fit's
                shown = {".", ","}
        usual_mark = None if self._grid.separator == ";" or "," in shown else "."

        def form(name: str, reading: Reading) -> str:
            marks = settled if name in self._used else shown
            # Only semicolons make it likely enough that 3.429 is thousands.
            is_known = self._options.decimal or self._fitted_comma
            if not is_known and self._grid.separator != ";" and "." in (reading.marked or ""):
                marks = marks - {","}
            return reading.form(name in self._codes, marks, usual_mark)

        return {name: form(name, reading) for name, reading in found.items()}
