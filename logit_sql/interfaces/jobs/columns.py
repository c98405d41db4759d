"""Making a run's columns agree with the stored ones, without changing a value of either."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from logit_sql.errors import LogitError, listing
from logit_sql.interfaces.jobs.store import Part, Stamp, Store, StoredType


class _Column(NamedTuple):
    part: Part
    name: str

    @property
    def type(self) -> StoredType:
        return self.part.types[self.name]

    def fits(self, target: StoredType) -> bool:
        if target == self.type:
            return True
        related = target.family is not None and target.family == self.type.family
        return related and target.faithful and self.part.survives(self.name, target)


def spelled_in(part: Part, column: str) -> str | None:
    """The part's column of that name, or else one that differs from it only by case."""
    return column if column in part.types else next((c for c in part.types if c.lower() == column.lower()), None)


def conform(
    store: Store,
    table: str,
    parts: Sequence[Part],
    rows: Part,
    columns: Sequence[str],
    amounts: Collection[str],
    tell: Callable[[str], None],
) -> list[str]:
    """Give the rows' columns the stored spelling, and both sides one type. Returns the columns' names.

    `amounts` are the columns that may be amounts even where this run has them as text.
    """
    if taken := [column for column in columns if column.lower() in Stamp._fields]:
        raise LogitError(
            f"{table} cannot hold the column {listing(taken)}, which marks runs. Rename it or leave it out."
        )
    names, lacking = [], []
    for column in columns:
        name = next(filter(None, (spelled_in(part, column) for part in parts)), column)
        if name in rows.types or name in names:  # two columns that differ by case stay two
            name = column
        else:
            rows.rename(column, name)
        names.append(name)
        if stored := [_Column(part, name) for part in parts if name in part.types]:
            _share_a_type(store, table, stored, _Column(rows, name), column in amounts, tell)
        else:
            lacking.append(name)
    if parts and lacking and not store.takes_any_column:
        raise LogitError(f"The table {table} has no column {listing(lacking)}. Add it, or give the fit another name.")
    return names


def _share_a_type(
    store: Store, table: str, stored: list[_Column], new: _Column, may_be_amount: bool, tell: Callable[[str], None]
) -> None:
    before = stored[0].type
    if all(column.type == new.type for column in stored):
        return
    # A column of nulls fits any type.
    blank = [column for column in (*stored, new) if not column.part.count(column.name)]
    if new in blank and new.type.family == "text" and not may_be_amount:
        blank.remove(new)  # a group key becomes text in every table, also in one that gets no rows
    filled = [column for column in (*stored, new) if column not in blank]
    if new in filled and "text" in (filled[0].type.family, new.type.family):
        _meet_text(store, filled, new, may_be_amount)
    # Version 1 let a folder's files disagree. Those that are unrelated to the newest are left as they are.
    filled = [column for column in filled if column is new or column.type.family == filled[0].type.family]
    candidates = dict.fromkeys([*(column.type for column in (*stored, new)), *store.wide_types])
    # The new rows are tried first, since they are the fewest.
    target = next((t for t in candidates if all(column.fits(t) for column in reversed(filled))), None)
    if target is None:
        raise LogitError(
            f"The column {new.name!r} is stored in {table} as {filled[0].type.native}, and this run has it as "
            f"{new.type.native}. No type holds both unchanged. Cast it in the source, change the stored column, "
            "or give the fit another name."
        )
    for column in (*filled, *blank):
        if column.type != target:
            column.part.retype(column.name, target)
    if target != before:
        tell(f"Widening the column {new.name!r} of {table} from {before.native} to {target.native}.")


def _meet_text(store: Store, filled: list[_Column], new: _Column, may_be_amount: bool) -> None:
    """A file's column is text or not by the values of the day, as with 02134 and 90210, which must not stop a job."""
    others = [column for column in filled if column.type.family not in ("text", None)]
    if may_be_amount and filled[0].type.family == "number" and new.part.spells_amounts(new.name):
        new.part.retype(new.name, store.text_type)  # an enum would give its positions
        new.part.retype(new.name, store.number_type)
        return
    for column in others:
        column.part.retype(column.name, store.text_type)
